"""The kinds of result that a run directory can hold."""

from enum import StrEnum


class RunKind(StrEnum):
    """Stored as `kind` in summary.json."""

    OFFLINE = "offline"
    ONLINE = "online"
    PLANNING = "planning"
    IDENTIFICATION = "identification"
    SEEDS = "seeds"
    SWEEP = "sweep"
