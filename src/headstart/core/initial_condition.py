"""The initial condition of a planning episode."""

from typing import Any, NamedTuple


class Start(NamedTuple):
    """An initial state, and a goal for the model's `with_goal`. Goal None means the model's own goal."""

    state: Any
    goal: Any = None
