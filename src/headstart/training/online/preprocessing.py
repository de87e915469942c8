"""From a raw observation to an augmented one: validation, the user's functions, then the augmenter."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.observation_keys import ACHIEVED_GOAL, BASE_ACTION, DESIRED_GOAL, USER_FEATURES
from headstart.core.spaces import MAX_MAGNITUDE, Dict, Image, get_subspaces, join_observation
from headstart.training.online.task import OnlineTask

type AugmentedObservation = dict[str, Any]


class ObservationPreprocessor:
    """Its `process_*` methods return an augmented observation and the augmenter's next state.

    Their argument `location`, such as "at real step 7", is for error messages.
    """

    def __init__(self, task: OnlineTask) -> None:
        augmenter, guards, external_inputs = task.augmenter, task.guards, task.external_inputs
        self._task, self._external_inputs = task, external_inputs
        self._is_identity = augmenter.is_identity
        self._is_dict_observation = isinstance(task.observation_space, Dict)
        if not external_inputs.is_empty:  # they make any observation space a `Dict`
            self._is_dict_observation = external_inputs.is_dict_observation
        self._raw_subspaces = {
            key: (subspace, jax.dtypes.canonicalize_dtype(subspace.dtype))
            for key, subspace in get_subspaces(task.observation_space).items()
            if key not in external_inputs.functions
        }
        augmented_keys = get_subspaces(augmenter.augmented_space)
        # Computed inputs that change if the goal does.
        self.goal_dependent_keys = [key for key in (BASE_ACTION, USER_FEATURES) if key in augmented_keys]

        def augment_first(obs: Any) -> tuple[Array, AugmentedObservation]:
            state = jnp.zeros(augmenter.state_size)
            if guards.is_rate_limited:
                state = augmenter.initialize_previous_action(state, guards.fallback_action)
            return augmenter.augment_observation(state, obs)

        def augment_next(state: Array, action: Array, obs: Any) -> tuple[Array, AugmentedObservation]:
            return augmenter.augment_observation(augmenter.record_applied_action(state, action), obs)

        def check_guards(parts: dict[str, Any]) -> Array:
            return guards.compute_outputs(guards.create_example_inputs() | parts)["ok"]

        self._augment_first, self._augment_next = jax.jit(augment_first), jax.jit(augment_next)
        self._check_guards = jax.jit(check_guards)

    def process_reset(self, obs: Any, location: str) -> tuple[AugmentedObservation, Any]:
        self._external_inputs.reset_functions()
        return self._process_observation(self._augment_first, obs, f"env.reset() {location}")

    def process_step(
        self, state: Any, action: Any, obs: Any, location: str
    ) -> tuple[AugmentedObservation, Any]:
        return self._process_observation(
            lambda obs: self._augment_next(state, action, obs), obs, f"env.step() {location}"
        )

    def precompile_functions(self) -> None:
        raw_subspaces = self._raw_subspaces.items()
        self._check_guards({key: np.zeros(space.shape, dtype) for key, (space, dtype) in raw_subspaces})
        if self._is_identity:
            return
        subspaces = get_subspaces(self._task.observation_space).items()
        parts = {key: np.zeros(subspace.shape, subspace.dtype) for key, subspace in subspaces}
        obs = join_observation(self._task.observation_space, parts)
        self._augment_next(self._augment_first(obs)[0], self._task.guards.fallback_action, obs)

    def is_valid_observation(self, obs: Any) -> bool:
        """Return whether the guards accept the raw observation `obs`."""
        try:
            return bool(self._check_guards(self._convert_observation(obs, "")))
        except InputError:  # it is raised again when the step is recorded
            return False

    def is_base_action(self, action: Any, obs: AugmentedObservation) -> bool:
        """Return whether `action` is the one that the controller or base policy proposed in `obs`."""
        space = self._task.action_space
        return bool((space.vectorize_action(np.asarray(action)) == space.clip_action(obs[BASE_ACTION])).all())

    def recompute_for_goals(
        self, raw_observations: Sequence[Any], actions: Sequence[Any], future_steps: NDArray[Any]
    ) -> dict[str, Any]:
        """Return the goal-dependent inputs of an episode, as [obs or next_obs, step, goal, ...].

        `future_steps` [step, goal] has the steps whose achieved goals are the new ones. The controller is
        rerun from the start of the episode for each of them, since it may have a state.
        """
        goal_steps, goal_indices = np.unique(future_steps, return_inverse=True)
        subspaces = get_subspaces(self._task.augmenter.augmented_space)
        inputs = {
            key: np.zeros((len(goal_steps), len(raw_observations), *subspaces[key].shape), np.float32)
            for key in self.goal_dependent_keys
        }
        for goal_index, goal_step in enumerate(goal_steps):
            goal = raw_observations[goal_step + 1][ACHIEVED_GOAL]
            relabeled = [{**obs, DESIRED_GOAL: goal} for obs in raw_observations[: goal_step + 2]]
            for step, augmented in enumerate(self._reprocess_episode(relabeled, actions)):
                for key, values in inputs.items():
                    values[goal_index, step] = augmented[key]
        steps = np.arange(len(future_steps))[:, None] + np.arange(2)[:, None, None]
        return {
            key: values[goal_indices.reshape(future_steps.shape), steps] for key, values in inputs.items()
        }

    def _reprocess_episode(
        self, raw_observations: Sequence[Any], actions: Sequence[Any]
    ) -> Iterator[AugmentedObservation]:
        """Yield at least the goal-dependent inputs for observations that were validated earlier."""
        if self._is_identity:
            self._external_inputs.reset_functions()
            yield from map(self._external_inputs.compute_inputs, raw_observations)
            return
        augmented, state = self.process_reset(raw_observations[0], "in hindsight")
        yield augmented
        for action, obs in zip(actions, raw_observations[1:], strict=False):
            augmented, state = self.process_step(state, action, obs, "in hindsight")
            yield augmented

    def _process_observation(
        self, augment: Callable[[Any], tuple[Array, AugmentedObservation]], obs: Any, source: str
    ) -> tuple[AugmentedObservation, Any]:
        parts = self._convert_observation(obs, source)
        for key, values in self._external_inputs.compute_inputs(obs).items():
            parts[key] = values.astype(np.float32)
        if self._is_identity:
            return parts, None
        state, augmented = augment(join_observation(self._task.observation_space, parts))
        return {key: np.asarray(values) for key, values in augmented.items()}, state

    def _convert_observation(self, obs: Any, source: str) -> dict[str, Any]:
        """Validate `obs` and return a copy of each part, since an environment may reuse its arrays."""
        try:
            raw_parts = obs if self._is_dict_observation else {"obs": obs}
            parts = {
                key: np.array(raw_parts[key], dtype).reshape(subspace.shape)
                for key, (subspace, dtype) in self._raw_subspaces.items()
            }
        except KeyError, IndexError, TypeError, ValueError:
            shapes = {key: subspace.shape for key, (subspace, _) in self._raw_subspaces.items()}
            raise InputError(
                f"{source} returned {obs!r:.80}, which is not in its observation space; "
                f"expected the shapes {shapes}."
            ) from None
        for key, values in parts.items():
            if values.dtype.kind == "f" and not abs(values).max() < MAX_MAGNITUDE:
                index = int(np.argmin(abs(values.ravel()) < MAX_MAGNITUDE))
                subspace = self._raw_subspaces[key][0]
                name = key if isinstance(subspace, Image) else subspace.names[index]
                value = str(values.ravel()[index]).replace("nan", "NaN")
                raise InputError(f"{source} returned {value} for {name!r}; expected a finite observation.")
        return parts
