"""Option groups that the off-policy algorithms share."""

from collections.abc import Sequence
from typing import Any, Literal

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from headstart.core.config import Config, declare_option
from headstart.core.updates import UpdateStep
from headstart.networks.actors import ContinuousActor, DistributionType
from headstart.networks.critics import CriticEnsemble
from headstart.networks.encoders import FeatureExtractor
from headstart.networks.layers import MLP, Activation
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.optimizer import update_target_network


class NetworkConfig(Config):
    """The architecture of the actor and the value networks."""

    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes.", key="hidden", is_common=True, at_least=1
    )
    activation: Activation = declare_option("silu", "Activation function of every network.")
    layer_norm: bool = declare_option(True, "Use layer normalization in the value networks.")
    convolutions: tuple[str, ...] = declare_option(
        (), "Layers that encode images. Default: chosen by image size.", "CHANNELS:KERNEL:STRIDE[:PADDING]"
    )

    def create_encoder(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> FeatureExtractor:
        return FeatureExtractor(normalizer, self.convolutions, self.activation, rng)

    def create_value_mlp(
        self, layer_sizes: Sequence[int], rng: np.random.Generator, output_gain: float, member_count: int = 0
    ) -> MLP:
        """Create an MLP for a value network, to which `layer_norm` applies."""
        return MLP(layer_sizes, self.activation, rng, output_gain, member_count, self.layer_norm)

    def create_actor(
        self,
        normalizer: ObservationNormalizer,
        rng: np.random.Generator,
        distribution_type: DistributionType = "none",
        min_concentration: float = 1,
    ) -> ContinuousActor:
        """Create an actor whose output is 0, so that with a base policy it starts as that policy."""
        encoder = self.create_encoder(normalizer, rng)
        output_size = normalizer.action_space.size * (1 if distribution_type == "none" else 2)
        network = MLP([encoder.output_size, *self.hidden_sizes, output_size], self.activation, rng, 0)
        return ContinuousActor(encoder, network, distribution_type, min_concentration)

    def create_critics(
        self, normalizer: ObservationNormalizer, rng: np.random.Generator, head_count: int = 2
    ) -> CriticEnsemble:
        """Create Q-functions of continuous actions on one shared encoder."""
        encoder = self.create_encoder(normalizer, rng)
        layer_sizes = [encoder.output_size + normalizer.action_feature_size, *self.hidden_sizes, 1]
        return CriticEnsemble(encoder, self.create_value_mlp(layer_sizes, rng, 0.1, head_count))


class LearningRateConfig(Config):
    """The peak learning rates of an actor and its critics."""

    actor_rate: float = declare_option(
        3e-3, "Peak learning rate.", key="learning_rate", is_common=True, above=0
    )
    critic_rate_override: float | None = declare_option(
        None, "Peak rate of the critics. Default: --learning-rate.", key="critic_learning_rate", above=0
    )

    @property
    def critic_rate(self) -> float:
        return self.critic_rate_override or self.actor_rate


class TargetUpdateConfig(Config):
    """Periodic Polyak averaging of target networks."""

    rate: float = declare_option(
        0.02, "Polyak coefficient of each target update.", key="target_rate", above=0, at_most=1
    )
    interval: int = declare_option(1, "Updates per target update.", key="target_every", at_least=1)

    def update_targets[Network](self, target: Network, online: Network, step: UpdateStep) -> Network:
        """Return `target`, moved toward `online` if a target update is due at `step`."""
        is_due = (step.update_count + 1) % self.interval == 0
        return update_target_network(target, online, self.rate * is_due)


class NormalizationConfig(Config):
    """The scaling of observations, rewards and TD targets."""

    standardizes_observations: bool = declare_option(
        True, "Standardize observations by their running mean and std.", key="standardise"
    )
    clip_limit: float = declare_option(
        10.0, "Clip standardized observations to this size; 0 disables.", key="reading_limit", at_least=0
    )
    min_std: float = declare_option(
        0.0, "Smallest std by which an observation is divided.", key="reading_floor", at_least=0
    )
    reward_scale: Literal["auto"] | float = declare_option(
        "auto", "Multiplier of the rewards; auto centers and standardizes them.", "auto|N", above=0
    )
    clips_targets: bool = declare_option(
        True, "Clip TD targets to the returns that the rewards so far allow.", key="bound_values"
    )


class HandoverConfig(Config):
    """How the allowed deviation from a base policy grows during training."""

    initial_radius: float = declare_option(
        0.1, "With a base policy: initial largest correction, in half ranges.", key="first_reach", at_least=0
    )
    final_radius: float = declare_option(
        2.0, "Largest correction after the handover; 2 allows every action.", key="reach", above=0
    )
    update_count: int = declare_option(
        20_000, "Updates of the handover from the base policy.", key="handover_updates", at_least=1
    )

    @property
    def radii(self) -> tuple[float, float]:
        """The largest encoded correction at the start and at the end of the handover."""
        return min(self.initial_radius, self.final_radius), self.final_radius

    def update_fraction(self, normalizer: ObservationNormalizer, step: UpdateStep) -> ObservationNormalizer:
        """Return `normalizer` with the `handover_fraction` that applies at `step`."""
        if not normalizer.has_base_action:
            return normalizer
        fraction = jnp.minimum(step.update_count / self.update_count, 1)
        return eqx.tree_at(lambda node: node.handover_fraction, normalizer, fraction)


class WeightAveragingConfig(Config):
    """Averaging of the actor's weights for the returned policy."""

    fraction: float = declare_option(
        0.05,
        "Average the policy's weights over about this fraction of the updates; 0 uses the latest weights.",
        key="averaging",
        at_least=0,
        at_most=1,
    )

    def update_average(self, averaged_actor: Any, actor: Any, step: UpdateStep) -> Any:
        return update_target_network(averaged_actor, actor, 1 / (1 + self.fraction * step.update_count))
