"""Policy inputs that the user's Python computes: a base controller's action, and features."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, final

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headstart.core.controller import Controller
from headstart.core.errors import InputError
from headstart.core.observation_keys import BASE_ACTION, USER_FEATURES
from headstart.core.spaces import ActionKind, ActionSpace, Box, Dict, Space, get_subspaces, join_observation
from headstart.data.log import Log
from headstart.runtime.controllers import ControllerWrapper
from headstart.runtime.external_function import ExternalInputFunction
from headstart.runtime.named_inputs import match_observation

OPTION_KEYS = {BASE_ACTION: "controller", USER_FEATURES: "features"}  # by observation key


@dataclass(frozen=True)
class ExternalInputs:
    """The user's functions, by the observation key that each one supplies."""

    functions: dict[str, ExternalInputFunction]
    is_dict_observation: bool = False  # whether the environment's own observations are dicts

    @classmethod
    def from_options(cls, controller: Any, features: Any) -> Self:
        values = {BASE_ACTION: controller, USER_FEATURES: features}
        return cls(
            {
                key: ExternalInputFunction.from_option(value, OPTION_KEYS[key])
                for key, value in values.items()
                if value is not None
            }
        )

    @property
    def is_empty(self) -> bool:
        return not self.functions

    @property
    def has_controller(self) -> bool:
        return BASE_ACTION in self.functions

    def get_names(self) -> dict[str, str]:
        """Return each function's name by option key."""
        return {function.option_key: function.name for function in self.functions.values()}

    def resolve_sizes(
        self, observation_space: Space, action_space: ActionSpace, gymnasium_space: Any
    ) -> Self:
        """Return a copy with output sizes. Features are computed on a sample of `gymnasium_space`."""
        if conflicts := OPTION_KEYS.keys() & get_subspaces(observation_space).keys():
            raise InputError(
                f"The name {min(conflicts)!r} is reserved by headstart. Rename that observation key."
            )
        if self.has_controller and action_space.kind is ActionKind.DISCRETE:
            raise InputError(
                "--controller needs continuous actions. For discrete ones, clone it with bc and give --init."
            )
        sizes = {BASE_ACTION: action_space.size}
        if USER_FEATURES in self.functions:
            sampling_space = copy.deepcopy(gymnasium_space)
            sampling_space.seed(0)
            sizes[USER_FEATURES] = self.functions[USER_FEATURES].compute_output(sampling_space.sample()).size
        return self.replace_sizes(sizes, isinstance(observation_space, Dict))

    def replace_sizes(self, sizes: Mapping[str, int], is_dict_observation: bool) -> Self:
        functions = {
            key: function._replace(output_size=sizes[key]) for key, function in self.functions.items()
        }
        return replace(self, functions=functions, is_dict_observation=is_dict_observation)

    def extend_space(self, observation_space: Space) -> Space:
        """Return `observation_space` with a subspace for each function."""
        added = {
            key: Box(np.full(function.output_size or 0, -np.inf), np.inf, key)
            for key, function in self.functions.items()
        }
        return Dict(get_subspaces(observation_space) | added) if added else observation_space

    def restrict_space(self, extended_space: Space) -> Space:
        """The inverse of `extend_space`."""
        subspaces = {
            key: subspace
            for key, subspace in get_subspaces(extended_space).items()
            if key not in self.functions
        }
        return Dict(subspaces) if self.is_dict_observation else subspaces["obs"]

    def remove_from_log(self, log: Log) -> Log:
        """Return a log of extended observations with only those that the environment returned."""
        if self.is_empty:
            return log
        space = self.restrict_space(log.observation_space)
        obs, next_obs = (
            join_observation(space, {key: parts[key] for key in get_subspaces(space)})
            for parts in (log.obs, log.next_obs)
        )
        return replace(log, obs=obs, next_obs=next_obs, observation_space=space)

    def reset_functions(self) -> None:
        for function in self.functions.values():
            function.reset_state()

    def compute_inputs(self, obs: Any) -> dict[str, NDArray[np.float64]]:
        return {key: function.compute_output(obs) for key, function in self.functions.items()}

    def get_metadata(self) -> dict[str, Any]:
        """Return the entries of a policy's metadata that identify the functions."""
        names = {
            function.option_key: [function.name, function.qualified_name]
            for function in self.functions.values()
        }
        return {"supplied": names, "observes_dict": self.is_dict_observation} if names else {}

    def validate_matches(self, metadata: Mapping[str, Any], run: object) -> None:
        """Require the functions that `run` was trained on. Stored names are compared, never imported."""
        stored_names, actual_names = metadata.get("supplied", {}), self.get_metadata().get("supplied", {})
        for key in OPTION_KEYS.values():
            stored, actual = stored_names.get(key), actual_names.get(key)
            if stored and not actual:
                raise InputError(f"{run} needs the {key} that it was trained on. Give --{key} {stored[0]}.")
            if actual and not stored:
                raise InputError(f"{run} was trained on no Python {key}. Omit --{key}.")
            if actual and not any(_is_same_function(first, second) for first in stored for second in actual):
                raise InputError(f"{run} was trained on the {key} {stored[0]}, not on {actual[0]}.")


def _is_same_function(first_name: str, second_name: str) -> bool:
    """Compare `module:function` names. `__main__` matches any module, since a script can be imported."""
    first_module, first_function = first_name.split(":")
    second_module, second_function = second_name.split(":")
    is_same_module = first_module == second_module or "__main__" in (first_module, second_module)
    return is_same_module and first_function == second_function


@final
class ExternalInputController(ControllerWrapper):
    """Adds the external inputs to each observation. `extended_space` is the one that `controller` takes."""

    def __init__(
        self, controller: Controller, inputs: ExternalInputs, extended_space: Space, is_dict_observation: bool
    ) -> None:
        super().__init__(controller)
        subspaces = get_subspaces(extended_space)
        sizes = {key: subspaces[key].shape[0] for key in inputs.functions}
        self._inputs = inputs.replace_sizes(sizes, is_dict_observation)
        self.observation_space = self._inputs.restrict_space(extended_space)

    @property
    def supports_batches(self) -> bool:
        return False

    def reset_state(self, previous_action: ArrayLike | None = None) -> None:
        self._inputs.reset_functions()
        super().reset_state(previous_action)

    def select_action(self, observation: Any) -> Any:
        obs = match_observation(observation, self.observation_space)
        external = self._inputs.compute_inputs(obs)
        parts = dict(obs) if self._inputs.is_dict_observation else {"obs": obs}
        action = self.controller.select_action(parts | external)
        if BASE_ACTION not in external:
            return action
        # Where the policy leaves the base action unchanged, it keeps its float64 precision.
        base_action = external[BASE_ACTION]
        return np.where(action == base_action.astype(np.float32), base_action, action)
