"""What a trainer reports while it runs."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple


class CheckpointPermission(Enum):
    FORBIDDEN = auto()  # such as during an episode on hardware
    ALLOWED = auto()  # saved if the checkpoint interval has elapsed
    REQUIRED = auto()


class ProgressEvent(NamedTuple):
    phase_name: str
    fraction: float  # of the phase's updates, steps or time, whichever is furthest spent
    update_count: int = 0
    updates_per_second: float = 0.0
    real_steps: int = 0
    recent_return: float | None = None  # the mean over the latest episodes in an environment
    checkpoint: CheckpointPermission = CheckpointPermission.ALLOWED
    is_callback_due: bool = False  # the callback's metrics are added to the latest row


type ProgressCallback = Callable[[ProgressEvent], None]


def ignore_progress(event: ProgressEvent) -> None:
    """The default `ProgressCallback`."""
