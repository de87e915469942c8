"""The options of the guards around a policy."""

from collections.abc import Mapping, Sequence
from typing import Self

from headstart.core.config import Config, declare_option
from headstart.core.names import get_column_index
from headstart.core.option_values import Range
from headstart.core.spaces import ActionSpace, Space, get_observation_names


class SafetyConfig(Config):
    """Rate limits, the fallback action and valid ranges. Columns are given by name, or by index from 0."""

    max_change: dict[str, float] = declare_option(
        {}, "Rate limit: the largest change of an action per step.", metavar="ACTION=STEP", above=0
    )
    fallback: dict[str, float] = declare_option(
        {},
        "The action to apply when an input is invalid. Default: the allowed one nearest to zero, "
        "or the log's median for PID loops.",
        metavar="ACTION=VALUE",
    )
    valid: dict[str, Range] = declare_option(
        {},
        "Valid range of an observation. Default: the logged or declared range, widened by a third "
        "on each side, or by twice its width for PID loops.",
        metavar="OBS=LO:HI",
    )

    def resolve_names(self, observation_space: Space, action_space: ActionSpace) -> Self:
        """Return a copy in which every column has the name that its space uses."""
        return self.replace_options(
            max_change=_resolve_keys(self.max_change, action_space.names, "--max-change"),
            fallback=_resolve_keys(self.fallback, action_space.names, "--fallback"),
            valid=_resolve_keys(self.valid, get_observation_names(observation_space), "--valid"),
        )


def _resolve_keys[T](values: Mapping[str, T], names: Sequence[str], flag: str) -> dict[str, T]:
    return {names[get_column_index(name, names, flag)]: value for name, value in values.items()}
