"""Observation normalization with running statistics, for algorithms that start without a log."""

from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.observation_keys import (
    ACHIEVED_GOAL,
    ACTION_HISTORY,
    BASE_ACTION,
    DESIRED_GOAL,
    OBSERVATION_HISTORY,
    TIMESTEP,
    USER_FEATURES,
)
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionSpace, Box, Choice, Dict, Image
from headstart.networks.layers import Scaler, concatenate_features
from headstart.networks.observations import (
    RESIDUAL_ACTION_SCALE,
    ActionBounds,
    NormalizedObservation,
    flatten_part,
    get_batch_shape,
    move_channels_last,
)
from headstart.parallel.process_group import (
    all_reduce_mean,
    get_traced_process_count,
)
from headstart.policies.base import Policy

MIN_RELATIVE_STD = 1e-5  # The smallest std / |mean| that float32 distinguishes from rounding error.
MIN_PIXEL_STD = 1e-3
# Another discrete action must exceed the value of a base policy's action by the sum of these two.
# The initial bonus decays to 0 over the handover.
INITIAL_BASE_ACTION_BONUS = 3.0
FINAL_BASE_ACTION_BONUS = 0.05

type AugmentedObservation = dict[str, Array]


def update_moments(moments: Scaler, rows: Array, rate: Array) -> Scaler:
    """Return the mean and std of a mixture: `rows` with weight `rate`, `moments` with `1 - rate`."""
    mean, variance = rows.mean(0), rows.var(0)
    if get_traced_process_count() > 1:
        pooled_mean = all_reduce_mean(mean)
        variance = all_reduce_mean(variance + (mean - pooled_mean) ** 2)
        mean = pooled_mean
    shift = mean - moments.mean
    variance = (1 - rate) * (moments.std**2 + rate * shift**2) + rate * variance
    return Scaler(moments.mean + rate * shift, jnp.sqrt(variance))


@register_schema("network.observation_normalizer")
class ObservationNormalizer(eqx.Module):
    """Converts an augmented observation in the user's units to a `NormalizedObservation`.

    Args:
        max_action_change: The rate limit of each encoded action per step; empty for none.
        clip_limit: The largest magnitude of a standardized number; 0 for none.
        min_std: The smallest std by which a number is divided.
        residual_radii: The largest encoded offset from a base action, at the start and at the end
            of the handover; empty if actions are not offsets.
    """

    vector_moments: Scaler
    image_moments: dict[str, Scaler]
    handover_fraction: Any  # From 0, where actions stay close to a base policy's, to 1.
    observation_space: Dict = eqx.field(static=True)
    action_space: ActionSpace = eqx.field(static=True)
    max_action_change: tuple[float, ...] = eqx.field(static=True)
    clip_limit: float = eqx.field(static=True)
    min_std: float = eqx.field(static=True)
    residual_radii: tuple[float, ...] = eqx.field(static=True)

    def __init__(
        self,
        observation_space: Dict,
        action_space: ActionSpace,
        max_action_change: tuple[float, ...],
        clip_limit: float,
        min_std: float,
        residual_radii: tuple[float, ...],
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.max_action_change = max_action_change
        self.clip_limit = clip_limit
        self.min_std = min_std
        self.residual_radii = residual_radii
        self.handover_fraction = np.zeros((), np.float32)
        size = sum(box.size for box in self.select_parts(Box).values()) + self._goal_size
        self.vector_moments = Scaler(np.zeros(size, np.float32), np.ones(size, np.float32))
        self.image_moments = {
            key: Scaler(np.zeros((), np.float32), np.array(255 if image.dtype == "uint8" else 1, np.float32))
            for key, image in self.select_parts(Image).items()
        }

    def select_parts[PartType](self, part_type: type[PartType]) -> dict[str, PartType]:
        """Return the network inputs of one type. User-defined features replace the observation."""
        parts = {key: part for key, part in self.observation_space.subspaces if key != TIMESTEP}
        if USER_FEATURES in parts:
            parts = {
                key: part
                for key, part in parts.items()
                if key in (USER_FEATURES, BASE_ACTION, ACTION_HISTORY)
            }
        return {key: part for key, part in parts.items() if isinstance(part, part_type)}

    @property
    def vector_size(self) -> int:
        """The length of `NormalizedObservation.vector`."""
        return len(self.vector_moments.mean) + sum(part.size for part in self.select_parts(Choice).values())

    @property
    def has_base_action(self) -> bool:
        return BASE_ACTION in self.select_parts(Box)

    @property
    def action_feature_size(self) -> int:
        """The length of the result of `NormalizedObservation.compute_action_features`."""
        has_action_bounds = (self.has_base_action and self.residual_radii) or self.max_action_change
        return self.action_space.size * (2 if has_action_bounds else 1)

    @property
    def vector_scaler(self) -> Scaler:
        """`vector_moments` with a floor on the std, so a constant input gives 0 and later stays moderate."""
        mean, std = self.vector_moments.mean, self.vector_moments.std
        return Scaler(mean, jnp.maximum(std, MIN_RELATIVE_STD * abs(mean) + max(self.min_std, 1e-12)))

    def find_constant_observations(self) -> list[str]:
        """Return the names of the environment's own observations that have never changed."""
        columns = [(key, name) for key, box in self.select_parts(Box).items() for name in box.names]
        constant_mask = self.vector_moments.std <= MIN_RELATIVE_STD * abs(self.vector_moments.mean)
        return [
            name
            for (key, name), is_constant in zip(columns, constant_mask, strict=False)
            if is_constant and key not in (BASE_ACTION, ACTION_HISTORY, OBSERVATION_HISTORY)
        ]

    def update_statistics(self, obs: AugmentedObservation, rate: Array) -> Self:
        """Return a copy whose moments give the batch `obs` the weight `rate`."""
        vector_moments = self.vector_moments
        if self.select_parts(Box):
            vector_moments = update_moments(vector_moments, self._concatenate_boxes(obs), rate)
        image_moments = {  # Two images contain enough pixels for one mean and one std.
            key: update_moments(moments, obs[key][:2].ravel().astype(jnp.float32), rate)
            for key, moments in self.image_moments.items()
        }
        return eqx.tree_at(
            lambda normalizer: (normalizer.vector_moments, normalizer.image_moments),
            self,
            (vector_moments, image_moments),
        )

    def __call__(self, obs: AugmentedObservation) -> NormalizedObservation:
        images = self.select_parts(Image)
        normalized = NormalizedObservation(
            vector=self._normalize_vector(obs),
            images={key: self._normalize_image(key, image, obs) for key, image in images.items()},
            episode_step=obs[TIMESTEP][..., 0] if TIMESTEP in obs else None,
        )
        match self.action_space:
            case Box() as space:
                return self._add_action_bounds(normalized, obs, space)
            case _ if self.has_base_action:
                remaining_fraction = 1 - self.handover_fraction
                bonus = FINAL_BASE_ACTION_BONUS + INITIAL_BASE_ACTION_BONUS * remaining_fraction**2
                return normalized._replace(base_action_bonus=bonus * obs[BASE_ACTION])
        return normalized

    def decode_action(self, action: Array, obs: AugmentedObservation) -> Array:
        """Convert an encoded action to the user's units. A zero offset gives exactly the base action."""
        match self.action_space:
            case Box() as space if self.has_base_action:
                low, high = space.get_bounds()
                base_action = obs[BASE_ACTION].clip(low, high)
                offset = (action - space.encode_action(base_action)) * (high - low) / 2
                return (base_action + offset).clip(low, high)
        return self.action_space.decode_action(action)

    def compute_rate_limit_bounds(self, previous_action: Array) -> ActionBounds:
        """Return the encoded actions that the rate limit allows after the encoded `previous_action`."""
        max_change = np.array(self.max_action_change, np.float32)
        low = (previous_action - max_change).clip(min=-1)
        high = (previous_action + max_change).clip(max=1)
        return ActionBounds((high + low) / 2, (high - low) / 2, low, high, np.minimum(max_change, 1))

    @property
    def _goal_size(self) -> int:
        """The size of the goal, if the achieved and the desired goal are boxes of equal size; else 0."""
        boxes = self.select_parts(Box)
        if (
            ACHIEVED_GOAL in boxes
            and DESIRED_GOAL in boxes
            and boxes[ACHIEVED_GOAL].size == boxes[DESIRED_GOAL].size
        ):
            return boxes[DESIRED_GOAL].size
        return 0

    def _concatenate_boxes(self, obs: AugmentedObservation) -> Array:
        """Append desired minus achieved goal to the boxes, because networks learn that difference slowly."""
        rows = {key: flatten_part(box, obs[key]) for key, box in self.select_parts(Box).items()}
        goal_offsets = [rows[DESIRED_GOAL] - rows[ACHIEVED_GOAL]] if self._goal_size else []
        return concatenate_features(*rows.values(), *goal_offsets)

    def _normalize_vector(self, obs: AugmentedObservation) -> Array:
        if self.select_parts(Box):
            numbers = self.vector_scaler(self._concatenate_boxes(obs))
        else:
            key, part = self.observation_space.subspaces[0]
            numbers = jnp.zeros((*get_batch_shape(part, obs[key]), 0))
        if self.clip_limit and USER_FEATURES not in obs:
            numbers = numbers.clip(-self.clip_limit, self.clip_limit)
        one_hot_parts = [
            part.compute_features(part.encode_action(obs[key]))
            for key, part in self.select_parts(Choice).items()
        ]
        return concatenate_features(numbers, *one_hot_parts)

    def _normalize_image(self, key: str, image: Image, obs: AugmentedObservation) -> Array:
        moments = self.image_moments[key]
        scaler = replace(moments, std=jnp.maximum(moments.std, MIN_PIXEL_STD))
        return scaler(move_channels_last(image, obs[key]))

    def _add_action_bounds(
        self, normalized: NormalizedObservation, obs: AugmentedObservation, space: Box
    ) -> NormalizedObservation:
        low, high = np.full(space.size, -1, np.float32), np.full(space.size, 1, np.float32)
        bounds = None
        if self.max_action_change:
            bounds = self.compute_rate_limit_bounds(
                space.encode_action(obs[ACTION_HISTORY][..., : space.size])
            )
            low, high = bounds.low, bounds.high
        if not self.has_base_action:
            return normalized._replace(action_bounds=bounds)

        base_action = space.encode_action(obs[BASE_ACTION].clip(*space.get_bounds()))
        if self.max_action_change:
            base_action = base_action.clip(low, high)
        if self.residual_radii:
            initial_radius, final_radius = self.residual_radii
            radius = initial_radius + (final_radius - initial_radius) * self.handover_fraction**2
            bounds = ActionBounds(base_action, radius, low, high, RESIDUAL_ACTION_SCALE)
        return normalized._replace(action_bounds=bounds, base_action=base_action)


@register_schema("policy.normalized_input")
class NormalizedInputPolicy(Policy):
    """A stateless policy whose `actor` maps a `NormalizedObservation` to an encoded action."""

    normalizer: ObservationNormalizer
    actor: Any

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        encoded_action = self.actor(self.normalizer(obs))
        return state, self.normalizer.decode_action(encoded_action, obs)
