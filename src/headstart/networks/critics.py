"""The critic ensemble and its regression step, shared by offline, model-based and online algorithms."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.updates import TD_ERRORS, Metrics, UpdateStep
from headstart.networks.encoders import FeatureExtractor, ObservationEncoder
from headstart.networks.layers import MLP, Scaler, concatenate_features
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import TrainState


@register_schema("network.critic_ensemble")
class CriticEnsemble(eqx.Module):
    """Independent value heads on one encoder. Every result has a leading head axis.

    Attributes:
        encoder: Maps observations to features; `None` if the inputs already are features.
        network: A stacked MLP with one member per head.
        output_scaler: Maps network outputs to values; `None` for the identity.
        action_scaler: Standardizes continuous actions; `None` leaves them encoded.
        has_discrete_actions: The network has one output per action, and no action input.
    """

    encoder: ObservationEncoder | FeatureExtractor | None
    network: MLP
    output_scaler: Scaler | None = None
    action_scaler: Scaler | None = None
    has_discrete_actions: bool = eqx.field(static=True, default=False)

    def __call__(self, obs: Any, action: Array | None = None) -> Array:
        """Return Q(obs, action), or V(obs) without an action, with the shape (head, ...).

        Continuous actions may have additional leading axes, to evaluate several per observation.
        """
        if action is None:
            return self._apply_network(self._encode_observation(obs), output_shape=())
        if self.has_discrete_actions:
            return gather_action_values(self.compute_outputs(obs), action)
        features = self._encode_observation(obs)
        features = jnp.broadcast_to(features, (*action.shape[:-1], features.shape[-1]))
        inputs = concatenate_features(features, self._encode_action(obs, action))
        return self._apply_network(inputs)[..., 0]

    def compute_outputs(self, obs: Any) -> Array:
        """Return all outputs of a network without an action input, with the shape (head, ..., output)."""
        return self._apply_network(self._encode_observation(obs))

    def select_head(self, index: int) -> Self:
        """Return an ensemble of only the head `index`, which is cheaper to evaluate."""
        return replace(self, network=self.network.select_member(index))

    def evaluate_first_head(self, obs: Any, action: Array) -> Array:
        """Return the first head's Q(obs, action), without a head axis."""
        return self.select_head(0)(obs, action)[0]

    def _encode_observation(self, obs: Any) -> Array:
        return obs if self.encoder is None else self.encoder(obs)

    def _encode_action(self, obs: Any, action: Array) -> Array:
        if isinstance(obs, NormalizedObservation):
            return obs.compute_action_features(action)
        return action if self.action_scaler is None else self.action_scaler(action)

    def _apply_network(self, inputs: Array, output_shape: tuple[int, ...] = (-1,)) -> Array:
        outputs = self.network(inputs.reshape(1, -1, inputs.shape[-1]))
        outputs = outputs.reshape(len(outputs), *inputs.shape[:-1], *output_shape)
        return outputs if self.output_scaler is None else self.output_scaler.denormalize_values(outputs)


def gather_action_values(values: Array, action_indices: Array) -> Array:
    """Select one entry of the last axis. It uses a mask, whose gradient is far cheaper than a gather's."""
    return jnp.where(action_indices[..., None] == jnp.arange(values.shape[-1]), values, 0).sum(-1)


def compute_critic_loss(
    values: Array, target: Array, weight: Array | float = 1.0, error_scale: Array | float = 1.0
) -> Array:
    """Return `mean(weight * ((values - target) / error_scale)²)`, summed over the leading head axis."""
    assert values.shape[1:] == target.shape
    return jnp.mean(weight * ((values - target) / error_scale) ** 2) * len(values)


def compute_td_metrics(values: Array, target: Array) -> Metrics:
    """Return the mean value, and each transition's absolute TD error for prioritized replay."""
    return {"value": values.mean(), TD_ERRORS: abs(values - target).mean(0)}


def update_critics(
    critics: TrainState[CriticEnsemble],
    obs: Any,
    action: Array | None,
    target: Array,
    step: UpdateStep,
    weight: Array | float = 1.0,
    *,
    error_scale: Array | float = 1.0,
    compute_metrics: Callable[[Array, Array], Metrics] = compute_td_metrics,
) -> tuple[TrainState[CriticEnsemble], Metrics]:
    """Take one gradient step of every head toward `target`.

    Args:
        action: The encoded actions, or `None` for a state-value critic.
        weight: The loss weight of each transition.
        error_scale: The divisor of the errors, which makes the loss independent of the value's unit.
        compute_metrics: Maps the values before the step and `target` to metrics besides "critic_loss".
    """
    target = jax.lax.stop_gradient(target)

    def compute_loss(network: CriticEnsemble) -> tuple[Array, Metrics]:
        values = network(obs, action)
        loss = compute_critic_loss(values, target, weight, error_scale)
        return loss, {"critic_loss": loss} | compute_metrics(values, target)

    return critics.apply_gradient_step(compute_loss, step)
