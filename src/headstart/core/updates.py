"""The types of a gradient update, shared by networks, algorithms and the update loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from headstart.core.transition import Transition

if TYPE_CHECKING:
    from jax import Array

Metrics = dict[str, Any]  # scalar arrays by name

# A metric: how far values lie outside the feasible returns. Training stops when it exceeds 1.
VALUE_EXCESS = "value_excess"
# Returned among the metrics, and removed before logging: per-transition errors for prioritized replay.
TD_ERRORS = "errors"


class UpdateStep(NamedTuple):
    """The position of an update within its phase."""

    update_count: Array | int  # updates before this one
    progress: Array | float  # from 0 to 1 over the planned length, for schedules


@dataclass(frozen=True)
class TrainingPhase[State]:
    """A sequence of updates with one update function. An algorithm's last phase trains its policy."""

    name: str
    update_count: int  # the planned length; a budget moves the end of a run, never its schedules
    batch_shape: tuple[int, ...]
    update_state: Callable[[State, Transition, UpdateStep, Array], tuple[State, Metrics]]
