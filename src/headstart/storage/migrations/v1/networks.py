"""Format-1 names of the networks, the dynamics ensemble and the offline algorithms' states."""

from typing import Any

from headstart.storage.migrations.v1.legacy_schema import LayoutFields, LegacySchema


def _migrate_unpadded_conv(fields: LayoutFields) -> Any:
    """Format 1 stored the kernel size in strides, as `span`."""
    linear, stride = fields["linear"], fields["stride"]
    migrated = {"linear": linear, "stride": stride, "kernel_size": stride * fields["span"], "padding": 0}
    return {"schema": "network.conv", "fields": migrated}


def _migrate_padded_conv(fields: LayoutFields) -> Any:
    """Format 1 wrapped an unpadded convolution, which is already migrated in `fields`."""
    migrated = fields["conv"]["fields"] | {"kernel_size": fields["kernel"], "padding": fields["padding"]}
    return {"schema": "network.conv", "fields": migrated}


_ACTOR_FIELDS = {"network": "net", "output_scaler": "output", "action_space": "space"}

# The options of the gradient-based tuner. A stored run of `pi` is designed anew when it is trained further.
RETIRED_OPTIONS = {
    "pi": (
        "optimiser", "schedule", "momentum", "variance_decay", "max_gradient_norm", "max_gradient",
        "weight_decay", "adam_epsilon", "rate_warmup", "rate_drops", "rate_drop_factor", "activation",
        "members", "model_hidden", "model_batch_size", "model_updates", "model_learning_rate", "model_loss",
        "model_weight_decay", "horizon", "batch_size", "policy_updates", "learning_rate", "gain_margin",
        "load", "overshoot_cost", "move_cost",
    )
}  # fmt: skip

SCHEMAS = {
    "network.scaler": LegacySchema("Scaler"),
    "network.linear": LegacySchema("Linear"),
    "network.mlp": LegacySchema("MLP"),
    "network.conv": (
        LegacySchema("Conv", restructure=_migrate_unpadded_conv),
        LegacySchema("PaddedConv", restructure=_migrate_padded_conv, linear="conv.linear"),
    ),
    "network.box_encoder": LegacySchema("BoxEncoder"),
    "network.discrete_encoder": LegacySchema("ChoiceEncoder"),
    "network.image_encoder": LegacySchema("ImageEncoder", output_size="size"),
    "network.observation_encoder": LegacySchema("Encoder"),
    "network.feature_extractor": LegacySchema("Senses", convolutions="eyes", output_size="size"),
    "network.observation_normalizer": LegacySchema(
        "Perception",
        vector_moments="numbers",
        image_moments="pixels",
        handover_fraction="freedom",
        observation_space="space",
        max_action_change="max_change",
        clip_limit="limit",
        min_std="floor",
        residual_radii="reach",
    ),
    "network.continuous_actor": LegacySchema(
        "Steerer",
        encoder="senses",
        network="net",
        distribution_type="spread",
        min_concentration="least_concentration",
    ),
    # Three classes were merged, none of which a policy file could hold.
    "network.critic_ensemble": (
        LegacySchema("", network="net", output_scaler="output", action_scaler="actions"),  # Values
        LegacySchema("", encoder="senses", network="net"),  # Critics
        LegacySchema("", network="net", output_scaler="returns"),  # Critic
    ),
    "network.q_network": LegacySchema("Tower", encoder="senses", is_dueling="dueling"),
    "network.q_ensemble": LegacySchema("", members="towers", noise_stds="noise"),
    "network.ensemble_greedy_actor": LegacySchema("Chooser", members="towers"),
    "network.vae": LegacySchema(
        "VAE", action_scaler="actions", output_scaler="output", is_conditional="conditional"
    ),
    "network.latent_actor": LegacySchema(
        "LatentActor",
        latent_network="latent",
        perturbation_network="perturber",
        max_perturbation="perturbation",
    ),
    # The optimizer state was the second element of an `optax.chain`.
    "optimizer.train_state": LegacySchema("", network="net", optimizer_state="moments[1]"),
    "returns.reward_normalizer": LegacySchema(
        "",
        reward_moments="steps",
        centered_moments="centred",
        min_reward="low",
        max_reward="high",
        has_terminated="ends",
    ),
    "dynamics.ensemble": LegacySchema(
        "",
        dynamics_network="dynamics",
        outcome_network="outcome",
        state_scaler="states",
        change_scaler="changes",
        action_scaler="actions",
        reward_scaler="rewards",
        state_bounds="state_range",
        reward_bounds="reward_range",
        transition_count="rows",
    ),
    "policy.normalized_input": LegacySchema("Perceiving", normalizer="perception", actor="chooser"),
    "policy.deterministic_actor": LegacySchema("DeterministicActor", restructure=None, **_ACTOR_FIELDS),
    "policy.gaussian_actor": LegacySchema("GaussianActor", restructure=None, **_ACTOR_FIELDS),
    "policy.categorical_actor": LegacySchema("CategoricalActor", network="net", action_space="space"),
    "policy.greedy_actor": LegacySchema(
        "GreedyActor", q_network="values", action_space="space", imitation_network="imitation"
    ),
    "policy.latent_action": LegacySchema("LatentPolicy", action_space="space"),
    "policy.pid": LegacySchema(
        "PID",
        measurement_selector="held",
        setpoint_selector="targets",
        constant_setpoints="constants",
        action_space="space",
    ),
    "bcq.state": LegacySchema("", actor="model", target_actor="target", value_scaler="output"),
    "cql.state": LegacySchema("", mean_squared_td_error="squared_error"),
    "iql.state": LegacySchema("", value_network="value"),
    "moose.state": LegacySchema(
        "",
        mean_dynamics_loss="unexplained",
        support_error_moments="logged_error",
        behavior_clone="clone",
        critics="critic",
        target_critics="target_critic",
        return_bounds="target_critic.possible",
    ),
    "plas.state": LegacySchema("", behavior_model="behaviour"),
}
