"""The options of `pi`. It has no gradient updates: `training.pid` identifies the plant and designs it."""

from typing import final

from headstart.algorithms.base import (
    CONTINUOUS_ACTIONS,
    AlgorithmCapabilities,
    AlgorithmConfig,
    AlgorithmFamily,
)
from headstart.algorithms.pid.config import PIDConfig
from headstart.core.config import declare_group


@final
class PI(AlgorithmConfig):
    name = "pi"
    summary = "Robust PID loops for --hold objectives, designed on an identified plant model."
    capabilities = AlgorithmCapabilities(
        family=AlgorithmFamily.OFFLINE, action_kinds=CONTINUOUS_ACTIONS, supports_held_actions=True
    )

    pid: PIDConfig = declare_group(PIDConfig)
