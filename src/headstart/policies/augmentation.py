"""Augmented observations for online algorithms: history, frame stacks, the timestep and a base action."""

import math
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.history import HistoryLengths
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
from headstart.core.spaces import (
    ActionSpace,
    Box,
    Dict,
    Image,
    Space,
    get_subspaces,
    join_observation,
    split_observation,
)
from headstart.policies.base import Policy
from headstart.policies.state_layout import StateLayout
from headstart.policies.wrappers import INNER_STATE, PolicyWrapper

BASE_POLICY_STATE = "base_policy_state"
# Goals, and inputs that depend on them, have no history, so that hindsight relabeling can replace them.
KEYS_WITHOUT_HISTORY = (ACHIEVED_GOAL, DESIRED_GOAL, BASE_ACTION, USER_FEATURES)


@register_schema("policy.observation_augmenter")
@final
class ObservationAugmenter(eqx.Module):
    """Maps an observation to a dict of its parts plus the keys of `core.observation_keys`.

    With an observation history, each image becomes a stack of frames, oldest first. History lengths
    count earlier steps. Like a policy, it keeps its memory in a flat state that starts at zero.
    """

    base_policy: Policy | None
    observation_space: Space = eqx.field(static=True)
    action_space: ActionSpace = eqx.field(static=True)
    observation_history_length: int = eqx.field(static=True, default=0)
    action_history_length: int = eqx.field(static=True, default=0)
    base_observation_space: Space | None = eqx.field(static=True, default=None)
    includes_timestep: bool = eqx.field(static=True, default=False)

    @property
    def is_identity(self) -> bool:
        """Whether an augmented observation holds only the observation's own parts."""
        has_history = self.observation_history_length or self.action_history_length
        return self.base_policy is None and not has_history and not self.includes_timestep

    @property
    def augmented_space(self) -> Dict:
        subspaces = get_subspaces(self.observation_space)
        frame_count = self.observation_history_length + 1
        for key, image in self._stacked_images.items():
            subspaces[key] = Image((frame_count, *image.shape), image.height_axis + 1, image.dtype)
        segment_sizes = self.state_layout.segment_sizes
        added_sizes = {
            BASE_ACTION: 0 if self.base_policy is None else self.action_space.size,
            ACTION_HISTORY: segment_sizes[ACTION_HISTORY],
            OBSERVATION_HISTORY: segment_sizes[OBSERVATION_HISTORY],
            TIMESTEP: int(self.includes_timestep),
        }
        added = {key: Box(np.full(size, -np.inf), np.inf, key) for key, size in added_sizes.items() if size}
        return Dict(subspaces | added)

    @property
    def state_layout(self) -> StateLayout:
        length = self.observation_history_length
        frame_sizes = {
            _get_frame_segment(key): length * math.prod(image.shape)
            for key, image in self._stacked_images.items()
        }
        return StateLayout(
            {
                TIMESTEP: int(self.includes_timestep or length > 0),
                ACTION_HISTORY: self.action_history_length * self.action_space.size,
                OBSERVATION_HISTORY: length * sum(box.size for box in self._history_boxes.values()),
                **frame_sizes,
                BASE_POLICY_STATE: 0 if self.base_policy is None else self.base_policy.state_size,
            }
        )

    @property
    def state_size(self) -> int:
        return self.state_layout.size

    def augment_observation(self, state: Array, obs: Any) -> tuple[Array, dict[str, Array]]:
        """Return the next state and the augmented observation. `record_applied_action` must follow."""
        augmented = split_observation(self.observation_space, obs)
        if self.is_identity:
            return state, augmented
        segments = self.state_layout.split_state(state)
        if self.includes_timestep:
            augmented[TIMESTEP] = segments[TIMESTEP]
        is_started = segments[TIMESTEP] > 0
        segments[TIMESTEP] = segments[TIMESTEP] + 1

        def pad_at_episode_start(history: Array, current: Array) -> Array:
            padding = jnp.concatenate([current] * self.observation_history_length)
            return jnp.where(is_started, history, padding)

        if self.base_policy is not None:
            segments[BASE_POLICY_STATE], base_action = self.base_policy.compute_action(
                segments[BASE_POLICY_STATE], self._select_base_observation(augmented), None
            )
            augmented[BASE_ACTION] = self.action_space.vectorize_action(base_action)
        if self.action_history_length:
            augmented[ACTION_HISTORY] = segments[ACTION_HISTORY]
            placeholder = jnp.zeros(self.action_space.size)
            segments[ACTION_HISTORY] = _push_front(placeholder, segments[ACTION_HISTORY])
        if segments[OBSERVATION_HISTORY].size:
            current = jnp.concatenate([augmented[key].ravel() for key in self._history_boxes])
            augmented[OBSERVATION_HISTORY] = pad_at_episode_start(segments[OBSERVATION_HISTORY], current)
            segments[OBSERVATION_HISTORY] = _push_front(current, augmented[OBSERVATION_HISTORY])
        for key, image in self._stacked_images.items():
            segment_name, frame = _get_frame_segment(key), augmented[key].astype(jnp.float32).ravel()
            frames = jnp.concatenate([pad_at_episode_start(segments[segment_name], frame), frame])
            segments[segment_name] = frames[frame.size :]
            augmented[key] = frames.reshape(-1, *image.shape).astype(image.dtype)
        return self.state_layout.join_segments(segments), augmented

    def record_applied_action(self, state: Array, action: Array) -> Array:
        """Return the state after the actuator received `action`."""
        state = self.initialize_previous_action(state, action)
        if self.base_policy is None:
            return state
        segments = self.state_layout.split_state(state)
        base_state = self.base_policy.record_applied_action(segments[BASE_POLICY_STATE], action)
        return self.state_layout.join_segments(segments | {BASE_POLICY_STATE: base_state})

    def initialize_previous_action(self, state: Array, action: Array) -> Array:
        """Return the state with `action` as the newest entry of the action history."""
        if not self.action_history_length:
            return state
        segments = self.state_layout.split_state(state)
        older_actions = segments[ACTION_HISTORY][self.action_space.size :]
        segments[ACTION_HISTORY] = jnp.append(self.action_space.vectorize_action(action), older_actions)
        if self.base_policy is not None:
            base_state = segments[BASE_POLICY_STATE]
            segments[BASE_POLICY_STATE] = self.base_policy.initialize_previous_action(base_state, action)
        return self.state_layout.join_segments(segments)

    def extract_observations(self, augmented: dict[str, Any]) -> Any:
        """Return the original observations of a batch of augmented ones."""
        parts = {key: augmented[key] for key in get_subspaces(self.observation_space)}
        newest_frames = {key: augmented[key][:, -1] for key in self._stacked_images}
        return join_observation(self.observation_space, parts | newest_frames)

    def _select_base_observation(self, parts: dict[str, Array]) -> Any:
        space = self.base_observation_space
        assert space is not None
        selected = {key: parts[key].reshape(subspace.shape) for key, subspace in get_subspaces(space).items()}
        return join_observation(space, selected)

    @property
    def _history_boxes(self) -> dict[str, Box]:
        subspaces = get_subspaces(self.observation_space).items()
        return {
            key: box for key, box in subspaces if isinstance(box, Box) and key not in KEYS_WITHOUT_HISTORY
        }

    @property
    def _stacked_images(self) -> dict[str, Image]:
        if not self.observation_history_length:
            return {}
        subspaces = get_subspaces(self.observation_space).items()
        return {key: image for key, image in subspaces if isinstance(image, Image)}


def _get_frame_segment(image_key: str) -> str:
    return f"/{image_key}/"


def _push_front(newest: Array, history: Array) -> Array:
    """Return `history`, which is newest first, with `newest` added and its oldest entry dropped."""
    return jnp.append(newest, history[: history.size - newest.size])


@register_schema("policy.augmented_observation")
@final
class AugmentedObservationPolicy(PolicyWrapper):
    """Passes `policy` the augmented observations that `augmenter` computes."""

    augmenter: ObservationAugmenter

    def get_segment_sizes(self) -> dict[str, int]:
        return {"augmenter": self.augmenter.state_size}

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        segments = self.state_layout.split_state(state)
        segments["augmenter"], augmented = self.augmenter.augment_observation(segments["augmenter"], obs)
        segments[INNER_STATE], action = self.policy.compute_action(segments[INNER_STATE], augmented, key)
        return self.record_applied_action(self.state_layout.join_segments(segments), action), action

    def update_applied_segments(self, segments: dict[str, Array], action: Array) -> dict[str, Array]:
        return {"augmenter": self.augmenter.record_applied_action(segments["augmenter"], action)}

    def update_initial_segments(self, segments: dict[str, Array], action: Array) -> dict[str, Array]:
        return {"augmenter": self.augmenter.initialize_previous_action(segments["augmenter"], action)}

    def get_metadata(self) -> dict[str, Any]:
        augmenter = self.augmenter
        lengths = HistoryLengths(augmenter.observation_history_length, augmenter.action_history_length)
        return ({"history": lengths.to_json()} if any(lengths) else {}) | super().get_metadata()
