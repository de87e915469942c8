"""The options of `auto`. On a log `training.selection` runs it; online it stands for a default algorithm."""

from typing import Any, Literal, Self, final

from headstart.algorithms.base import ALL_ACTIONS, AlgorithmCapabilities, AlgorithmConfig, AlgorithmFamily
from headstart.algorithms.pid.config import PIDConfig
from headstart.core.config import declare_group, declare_option
from headstart.core.errors import InputError

type CandidateName = Literal["moose", "pi", "iql", "td3-bc", "bcq", "cql", "plas"]


@final
class Auto(AlgorithmConfig):
    name = "auto"
    summary = "On a log, selects the method best shown to beat it. Online, the most sample-efficient one."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.OFFLINE, action_kinds=ALL_ACTIONS)

    candidates: tuple[CandidateName, ...] = declare_option(
        (), "The methods to try besides behavior cloning. Default: all that fit the log.", "METHOD"
    )
    hidden: tuple[int, ...] = declare_option((), "Hidden layer sizes of the candidates.", at_least=1)
    batch_size: int | None = declare_option(None, "Batch size of the candidates.", at_least=1)
    pid: PIDConfig = declare_group(PIDConfig)

    def get_network_options(self) -> dict[str, Any]:
        """Return the given options that a learned candidate takes."""
        return {
            key: value for key, value in self.get_active_options().items() if key in ("hidden", "batch_size")
        }

    @classmethod
    def preset(cls, name: str, **options: Any) -> Self:
        raise InputError(
            f"--preset: auto has no preset {name!r}. Train a method by itself for its published settings."
        )
