"""Input conversion and state handling for controllers that run a guarded policy on reusable buffers."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headstart.core.errors import InputError
from headstart.core.names import format_names
from headstart.core.spaces import ActionSpace, Dict, Space, get_observation_names, get_subspaces
from headstart.runtime.named_inputs import match_names, match_observation

# (states [batch, state_size], applied actions [batch, *shape]) -> corrected states
type AppliedActionRecorder = Callable[[NDArray[np.float32], NDArray[Any]], ArrayLike]


class PolicySignature(NamedTuple):
    """What a controller needs to know about a guarded policy, apart from its graph."""

    observation_space: Space
    action_space: ActionSpace
    fallback_action: NDArray[Any]
    state_size: int
    is_rate_limited: bool


class BufferedController(ABC):
    """A `Controller` whose backend reads and writes one array per input and output of the policy.

    Reusing the arrays makes a single step several times faster than a call into JAX. An instance is
    not thread-safe: use one per control loop.
    """

    supports_batches = True

    def __init__(self, signature: PolicySignature, record_applied: AppliedActionRecorder | None) -> None:
        self.signature, self._record_applied = signature, record_applied
        self._subspaces = get_subspaces(signature.observation_space)
        self._is_dict_observation = isinstance(signature.observation_space, Dict)
        self._is_stateful = signature.state_size > 0
        self._set_batch_shape(())
        self.reset_state()

    @abstractmethod
    def _allocate_buffers(self, row_count: int) -> dict[str, NDArray[Any]]:
        """Return a zeroed array [row_count, ...] for each input and output, which `_run_step` then uses."""

    @abstractmethod
    def _run_step(self) -> None:
        """Compute the output buffers from the input buffers."""

    @property
    def ok(self) -> Any:
        return self._ok.copy() if self._batch_shape else bool(self._ok)

    @property
    def state(self) -> NDArray[np.float32]:
        if not self._is_stateful:
            return np.zeros((*self._batch_shape, 0), np.float32)
        return self._buffers["next_state"].copy()

    def reset_state(self, previous_action: ArrayLike | None = None) -> None:
        previous_action = match_names(previous_action, self.signature.action_space, "last_action")
        self._initial_action = (
            self.signature.fallback_action
            if previous_action is None
            else np.array(previous_action, np.float32)
        )
        self._is_started = False
        self._ok[...] = True

    def select_action(self, observation: Any) -> Any:
        # The fast path takes NumPy arrays that match the buffers. It makes as few calls as it can.
        for key, buffer in self._observation_buffers:
            value = observation
            if self._is_dict_observation:
                value = observation.get(key) if isinstance(observation, dict) else None
            if (
                type(value) is not np.ndarray
                or value.shape != buffer.shape
                or value.dtype.kind != buffer.dtype.kind
            ):
                return self._convert_and_select_action(observation)
            buffer[...] = value
        if self._is_stateful:
            self._load_state()
        self._run_step()
        return self._action.copy()[()]

    def record_applied_action(self, action: ArrayLike) -> None:
        space = self.signature.action_space
        action = match_names(action, space, "The applied action")
        if not self._is_started:
            return
        if self._record_applied is None:
            raise InputError("This controller has only the exported graph, which takes no applied action.")
        states = self._buffers["next_state"].reshape(-1, self.signature.state_size)
        actions = np.reshape(action, (len(states), *space.shape)).astype(space.dtype)
        states[...] = self._record_applied(states, actions)

    def _convert_and_select_action(self, obs: Any) -> Any:
        """Convert `obs` to the buffers' types, and resize the buffers to its batch size."""
        if type(obs) is not list:
            obs = match_observation(obs, self.signature.observation_space)
        parts = {key: self._get_part(obs, key) for key in self._subspaces}
        arrays = {key: self._convert_part(key, value) for key, value in parts.items()}
        batch_shapes = {
            array.shape[: array.ndim - len(self._subspaces[key].shape)] for key, array in arrays.items()
        }
        if len(batch_shapes) > 1:
            raise InputError(
                f"The parts of the observation have different batch sizes: {sorted(batch_shapes)}."
            )
        if (batch_shape := batch_shapes.pop()) != self._batch_shape:
            if self._is_started:
                raise InputError(
                    f"The batch shape changed from {self._batch_shape} to {batch_shape}, but this policy "
                    "has a state for each row. Call reset() before changing the batch size."
                )
            self._set_batch_shape(batch_shape)
        action = self.select_action(arrays if self._is_dict_observation else arrays["obs"])
        jax = sys.modules.get("jax")  # a caller who passes JAX arrays has imported it
        if jax and any(isinstance(value, jax.Array) for value in parts.values()):
            return jax.numpy.asarray(action)
        return action

    def _get_part(self, obs: Any, key: str) -> Any:
        if not self._is_dict_observation:
            return obs
        if not isinstance(obs, Mapping) or key not in obs:
            actual = f"a dict without {key!r}" if isinstance(obs, Mapping) else type(obs).__name__
            raise InputError(
                f"This policy takes a dict with the keys {format_names(list(self._subspaces))}; got {actual}."
            )
        return obs[key]

    def _convert_part(self, key: str, value: Any) -> NDArray[Any]:
        subspace = self._subspaces[key]
        is_float = subspace.dtype == "float32"
        try:
            array = np.asarray(value, np.float32 if is_float else None)
        except TypeError, ValueError:
            raise InputError(f"The observation must be numbers; got {value!r:.60}.") from None
        if array.ndim == 0 and subspace.shape == (1,):
            array = array.reshape(1)
        if subspace.shape not in (array.shape, array.shape[1:]) or not array.size:
            names = [key] if self._is_dict_observation else get_observation_names(subspace)
            raise InputError(
                f"The observation has the shape {array.shape}, but this policy takes {subspace.shape}, "
                f"or a batch of those, holding {format_names(names)}."
            )
        converted = array.astype(subspace.dtype, copy=False)
        if not is_float and (array.dtype.kind == "f" or (converted != array).any()):
            raise InputError(
                f"{key!r} must have the type {subspace.dtype}, as in training; got {array.dtype}."
            )
        return converted

    def _set_batch_shape(self, batch_shape: tuple[int, ...]) -> None:
        """`batch_shape` is () for a single observation, whose buffers are views of a batch of one."""
        buffers = self._allocate_buffers(batch_shape[0] if batch_shape else 1)
        self._batch_shape = batch_shape
        self._buffers = {name: rows if batch_shape else rows[0, ...] for name, rows in buffers.items()}
        self._observation_buffers = [(key, self._buffers[key]) for key in self._subspaces]
        self._action, self._ok = self._buffers["action"], self._buffers["ok"]

    def _load_state(self) -> None:
        """Fill the `state` input and, at the start of an episode, `last_action`."""
        if self._is_started:
            self._buffers["state"][...] = self._buffers["next_state"]
            return
        self._buffers["state"][...] = 0
        if self.signature.is_rate_limited:
            try:
                self._buffers["last_action"][...] = self._initial_action
            except ValueError:
                raise InputError(
                    f"last_action has the shape {self._initial_action.shape}; expected {self._action.shape}."
                ) from None
        self._is_started = True
