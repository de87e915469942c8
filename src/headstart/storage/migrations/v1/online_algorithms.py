"""Format-1 names of the online, residual and world-model algorithms, and of the latent dynamics model."""

from headstart.storage.migrations.v1.legacy_schema import LegacySchema

RETIRED_OPTIONS = {"psdp": ("n_step", "averaging", "distance_cost", "imagined")}

SCHEMAS = {
    "online.off_policy_state": LegacySchema(
        "",
        networks="nets",
        normalizer="perception",
        reward_normalizer="rewards",
        rollout_state="dream",
        averaged_actor="averaged",
        selection_state="trials",
    ),
    "online.model_rollout_state": LegacySchema(
        "",
        ensemble="models",
        change_moments="changes",
        obs_bounds="extremes",
        mean_model_loss="unexplained",
        obs="views",
        is_initialized="going",
    ),
    "online.policy_selection_state": LegacySchema(
        "",
        selected_policy="kept",
        selected_trial_index="kept_number",
        finished_trial_count="number",
        episode_index="place",
        episodes_per_trial="size",
        first_trial_step_count="length",
        next_trial_step="next_at",
    ),
    "td3.networks": LegacySchema("", swap_state="gate"),
    "td3.target_swap_state": LegacySchema(
        "", mode="turn", test_episode_count="trials", last_test_step="last_test", last_swap_step="last_swap"
    ),
    "residual.networks": LegacySchema("", warmup_state="burn"),
    "residual.critic_warmup_state": LegacySchema(
        "", is_actor_frozen="frozen", loss_sum="total", previous_mean_loss="previous"
    ),
    "switch.networks": LegacySchema("", critic="judgement", warmup_state="burn"),
    "switch.critic": LegacySchema(
        "Judgement",
        encoder="senses",
        shared_layer="shared",
        action_head="critic",
        option_layer="branch",
        value_head="value",
        advantage_head="advantages",
    ),
    "switch.actor": LegacySchema("Switcher", critic="judgement"),
    "psdp.networks": LegacySchema(
        "", next_step_networks="later", initial_networks="first", time_indexed_actor="staged"
    ),
    "psdp.actor": LegacySchema("Staged", stacked_networks="actors"),
    "world_model.state": LegacySchema(
        "", normalizer="perception", reward_normalizer="rewards", update_count="age", networks="nets"
    ),
    "dreamer.networks": LegacySchema(
        "", value_network="value", target_value_network="slow_value", return_std="spread"
    ),
    "planet.networks": LegacySchema("", action_cache="labels"),
    "planet.action_cache": LegacySchema("", step_id="name", update_number="made", normalized_action="move"),
    "latent.rssm": LegacySchema(
        "RSSM",
        input_layer="cause",
        gate_layer="gates",
        prior_network="prior_net",
        embedding_layer="evidence",
        belief_layer="expectation",
        posterior_layer="posterior_net",
    ),
    "latent.image_decoder": LegacySchema("Painter", input_layer="seed", feature_map_shapes="shapes"),
    "latent.autoencoder": LegacySchema(
        "Codec",
        vector_encoder="reader",
        feature_extractor="senses",
        vector_decoder="teller",
        image_decoders="painters",
        embedding_size="size",
    ),
    "latent.dynamics_model": LegacySchema("Model", autoencoder="codec"),
    "latent.world_model": LegacySchema(
        "World",
        normalizer="perception",
        reward_scaler="pay",
        reward_bounds="pay_range",
        has_terminated="ends",
        has_failures="fails",
        uses_symlog="symlog",
    ),
    "latent.actor": LegacySchema("Actor", network="net", is_stochastic="spread"),
    "latent.cem_planner": LegacySchema(
        "CrossEntropy",
        iteration_count="iterations",
        candidate_count="candidates",
        elite_count="elites",
        noise_correlation="smoothness",
        is_guided="guided",
        samples_states="sampled",
    ),
    "policy.latent_state": LegacySchema("Believing", world_model="world", uses_planner="plans"),
}
