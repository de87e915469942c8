"""Actor networks.

The offline actors are policies with their own `ObservationEncoder`. `ContinuousActor` takes a
`NormalizedObservation`, and becomes a policy inside a `NormalizedInputPolicy`.
"""

from collections.abc import Sequence
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.spaces import ActionKind, ActionSpace
from headstart.core.task_spec import ColumnStatistics, TaskSpec
from headstart.core.updates import Metrics
from headstart.networks.beta import Beta
from headstart.networks.distributions import TanhGaussian
from headstart.networks.encoders import FeatureExtractor, ObservationEncoder
from headstart.networks.layers import MLP, Activation, Scaler
from headstart.networks.observations import NormalizedObservation
from headstart.policies.base import Policy

type DistributionType = Literal["none", "gaussian", "beta"]


def estimate_used_range_fraction(action_std: Any) -> Any:
    """Return the fraction of each action's range that a log uses, from the std of its encoded actions."""
    return (4 * action_std).clip(max=1)


def create_pre_tanh_scaler(action_statistics: ColumnStatistics) -> Scaler:
    """Return the scaler from network outputs to tanh inputs, matched to the logged actions.

    It matters when a log uses only a small part of an action's range.
    """
    mean = np.arctanh(action_statistics.mean.clip(-0.99, 0.99))
    return Scaler(mean, estimate_used_range_fraction(action_statistics.std))


def _create_encoder_and_network(
    task: TaskSpec,
    outputs_per_action: int,
    hidden_sizes: Sequence[int],
    activation: Activation,
    rng: np.random.Generator,
) -> tuple[ObservationEncoder, MLP]:
    encoder = ObservationEncoder(task, rng)
    layer_sizes = [encoder.output_size, *hidden_sizes, outputs_per_action * task.action_space.size]
    return encoder, MLP(layer_sizes, activation, rng, output_gain=0.1)


@register_schema("policy.deterministic_actor")
class DeterministicActor(Policy):
    """A tanh-squashed continuous policy. It starts near the log's mean action."""

    encoder: ObservationEncoder
    network: MLP
    output_scaler: Scaler
    action_space: ActionSpace = eqx.field(static=True)

    def __init__(
        self, task: TaskSpec, hidden_sizes: Sequence[int], activation: Activation, rng: np.random.Generator
    ) -> None:
        self.encoder, self.network = _create_encoder_and_network(task, 1, hidden_sizes, activation, rng)
        self.output_scaler = create_pre_tanh_scaler(task.statistics.action)
        self.action_space = task.action_space

    def apply_head(self, features: Array) -> Array:
        """Map the encoder's features to an encoded action in [-1, 1]."""
        return jnp.tanh(self.output_scaler.denormalize_values(self.network(features)))

    def compute_encoded_action(self, obs: Any) -> Array:
        return self.apply_head(self.encoder(obs))

    def compute_cloning_loss(self, obs: Any, action: Array) -> tuple[Array, Metrics]:
        """Return the mean squared error to the encoded `action`, relative to the range that the log uses."""
        error = self.compute_encoded_action(obs) - action.clip(-1, 1)
        loss = jnp.mean((error / self.output_scaler.std) ** 2)
        return loss, {"cloning_loss": loss}

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        return state, self.action_space.decode_action(self.compute_encoded_action(obs))


@register_schema("policy.gaussian_actor")
class GaussianActor(Policy):
    """A tanh-Gaussian policy with a state-dependent std. Its deterministic action is tanh(mean)."""

    encoder: ObservationEncoder
    network: MLP
    output_scaler: Scaler
    action_space: ActionSpace = eqx.field(static=True)

    def __init__(
        self, task: TaskSpec, hidden_sizes: Sequence[int], activation: Activation, rng: np.random.Generator
    ) -> None:
        self.encoder, self.network = _create_encoder_and_network(task, 2, hidden_sizes, activation, rng)
        self.output_scaler = create_pre_tanh_scaler(task.statistics.action)
        self.action_space = task.action_space

    def compute_distribution(self, obs: Any) -> TanhGaussian:
        return TanhGaussian.from_outputs(self.network(self.encoder(obs)), self.output_scaler)

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        distribution = self.compute_distribution(obs)
        action = distribution.deterministic_action if key is None else distribution.sample(key)[0]
        return state, self.action_space.decode_action(action)


@register_schema("policy.categorical_actor")
class CategoricalActor(Policy):
    """A softmax policy over discrete actions. Its deterministic action is the most probable one."""

    encoder: ObservationEncoder
    network: MLP
    action_space: ActionSpace = eqx.field(static=True)

    def __init__(
        self, task: TaskSpec, hidden_sizes: Sequence[int], activation: Activation, rng: np.random.Generator
    ) -> None:
        self.encoder, self.network = _create_encoder_and_network(task, 1, hidden_sizes, activation, rng)
        self.action_space = task.action_space

    def compute_logits(self, obs: Any) -> Array:
        return self.network(self.encoder(obs))

    def compute_cloning_loss(self, obs: Any, action: Array) -> tuple[Array, Metrics]:
        """Return the cross-entropy to the action indices `action`."""
        loss = optax.softmax_cross_entropy_with_integer_labels(self.compute_logits(obs), action).mean()
        return loss, {"cloning_loss": loss}

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        logits = self.compute_logits(obs)
        index = logits.argmax(-1) if key is None else jax.random.categorical(key, logits)
        return state, self.action_space.decode_action(index)


type CloningActor = DeterministicActor | CategoricalActor


def create_actor(
    task: TaskSpec, hidden_sizes: Sequence[int], activation: Activation, rng: np.random.Generator
) -> CloningActor:
    """Create the actor whose head fits the task's action space."""
    match task.action_space.kind:
        case ActionKind.CONTINUOUS:
            return DeterministicActor(task, hidden_sizes, activation, rng)
        case ActionKind.DISCRETE:
            return CategoricalActor(task, hidden_sizes, activation, rng)


@register_schema("policy.greedy_actor")
class GreedyActor(Policy):
    """Selects the discrete action with the highest value.

    With an `imitation_network`, it considers only actions whose probability, divided by the highest
    probability, exceeds `threshold`.
    """

    encoder: ObservationEncoder
    q_network: MLP
    action_space: ActionSpace = eqx.field(static=True)
    imitation_network: MLP | None = None
    threshold: float = eqx.field(static=True, default=0.0)

    def select_action_index(self, features: Array) -> Array:
        values = self.q_network(features)
        if self.imitation_network is not None and self.threshold:
            logits = self.imitation_network(features)
            log_ratio = logits - logits.max(-1, keepdims=True)
            is_allowed = (log_ratio > np.log(self.threshold)) | (log_ratio == 0)
            values = jnp.where(is_allowed, values, -np.inf)
        return values.argmax(-1)

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        return state, self.action_space.decode_action(self.select_action_index(self.encoder(obs)))


@register_schema("network.continuous_actor")
class ContinuousActor(eqx.Module):
    """The online algorithms' continuous actor.

    It outputs a normalized action in [-1, 1], which `NormalizedObservation.map_action` maps to an
    encoded action. `min_concentration` applies to the Beta distribution.
    """

    encoder: FeatureExtractor
    network: MLP
    distribution_type: DistributionType = eqx.field(static=True, default="none")
    min_concentration: float = eqx.field(static=True, default=1.0)

    def compute_distribution(self, obs: NormalizedObservation) -> TanhGaussian | Beta:
        outputs = self.network(self.encoder(obs))
        if self.distribution_type == "beta":
            return Beta.from_outputs(outputs, -1, 1, self.min_concentration)
        return TanhGaussian.from_outputs(outputs)

    def compute_pre_tanh(self, obs: NormalizedObservation) -> Array:
        """Return the output before tanh of an actor without a distribution."""
        return self.network(self.encoder(obs))

    def compute_normalized_action(self, obs: NormalizedObservation) -> Array:
        """Return the deterministic action in [-1, 1]."""
        if self.distribution_type == "none":
            return jnp.tanh(self.compute_pre_tanh(obs))
        return self.compute_distribution(obs).deterministic_action

    def __call__(self, obs: NormalizedObservation) -> Array:
        """Return the deterministic encoded action."""
        return obs.map_action(self.compute_normalized_action(obs))
