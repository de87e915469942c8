"""Calling a user's Python function of the observation, with checks on its behavior."""

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.imports import import_callable, is_import_name
from headstart.core.spaces import MAX_MAGNITUDE


class ExternalInputFunction(NamedTuple):
    """A function whose result is an input of a policy."""

    function: Callable[[Any], Any]
    option_key: str  # "controller" or "features"
    name: str  # the import name as given, or else `qualified_name`
    output_size: int | None = None  # None accepts any size above 0

    @classmethod
    def from_option(cls, value: Any, option_key: str) -> Self:
        """`value` is a callable, a class of callables, or a `module:function` name."""
        if isinstance(value, str) and is_import_name(value):
            return cls(import_callable(value), option_key, value)
        if not callable(value):
            raise InputError(
                f"--{option_key}: got {value!r}; expected a function, module:function, or a run directory."
            )
        function = value() if isinstance(value, type) else value
        return cls(function, option_key, _get_qualified_name(function))

    @property
    def qualified_name(self) -> str:
        return _get_qualified_name(self.function)

    def reset_state(self) -> None:
        """Call the function's `reset()`, if it has one."""
        try:
            if reset := getattr(self.function, "reset", None):
                reset()
        except Exception as error:
            raise InputError(f"The reset() of {self.name} raised {error!r}.") from error

    def compute_output(self, obs: Any) -> NDArray[np.float64]:
        """Return the function's result for one observation, as a vector."""
        argument, subject = _copy_observation(obs), f"The {self.option_key} {self.name}"
        try:
            result = self.function(argument)
        except Exception as error:
            raise InputError(f"{subject} raised {error!r}, on the observation {obs!r:.200}.") from error
        if not _is_identical(argument, obs):
            raise InputError(f"{subject} changed the observation that it was given. Have it work on a copy.")
        try:
            values = np.array(result, np.float64).ravel()
        except TypeError, ValueError:
            values = np.zeros(0)
        if not values.size or self.output_size not in (None, values.size):
            raise InputError(
                f"{subject} returned {result!r:.80}; expected {self.output_size or 'one or more'} numbers."
            )
        is_output_finite = math.hypot(*values.tolist()) < MAX_MAGNITUDE
        if not is_output_finite and _is_finite(obs):  # the guards handle a non-finite observation
            raise InputError(
                f"{subject} returned NaN or infinity, {result!r:.80}, for the observation {obs!r:.200}."
            )
        return values


def _get_qualified_name(function: Any) -> str:
    definition = function if hasattr(function, "__qualname__") else type(function)
    return f"{definition.__module__}:{definition.__qualname__}"


def _copy_observation(obs: Any) -> Any:
    if isinstance(obs, np.ndarray):
        return obs.copy()
    if isinstance(obs, dict):
        return {key: _copy_observation(value) for key, value in obs.items()}
    return copy.copy(obs)


def _is_identical(first: Any, second: Any) -> bool:
    """Compare observations by representation, so that NaN equals NaN."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(_is_identical(first[key], second[key]) for key in first)
    if isinstance(first, np.ndarray):
        return first.tobytes() == second.tobytes()
    return repr(first) == repr(second)


def _is_finite(obs: Any) -> bool:
    return all(map(_is_finite, obs.values())) if isinstance(obs, Mapping) else bool(np.isfinite(obs).all())
