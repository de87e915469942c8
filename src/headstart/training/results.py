"""Typed results of the runs that train a policy. Each serializes to summary.json."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headstart import __version__
from headstart.data.log import Log
from headstart.evaluation.delivery import Delivery
from headstart.export.deployed_policy import DeployedPolicy
from headstart.storage.run_directory import TableRow
from headstart.storage.run_kind import RunKind


@dataclass(frozen=True, kw_only=True)
class PolicyResult(ABC):
    method_name: str  # as requested, so it may be "auto"
    policy: DeployedPolicy  # whatever its verdict
    delivery: Delivery
    metrics: list[TableRow]
    log: Log  # the training data, or a sample of an online run's experience, to verify the export on
    seed: int
    platform: str = "cpu"  # of the device that made the last update
    notes: Sequence[str]
    episodes: Sequence[TableRow] = ()  # the rows of episodes.csv, for a run in an environment

    @abstractmethod
    def to_summary(self) -> dict[str, Any]:
        """Return the content of summary.json."""

    def _build_summary(self, kind: RunKind, selected_name: str, details: dict[str, Any]) -> dict[str, Any]:
        return {
            "kind": kind.value,
            "method": self.method_name,
            "kept": selected_name,
            **details,
            "policy": self.policy.guarded_policy.policy.get_metadata(),
            **self.delivery.to_summary(),
            "seed": self.seed,
            "device": self.platform,
            "notes": list(self.notes),
            "version": __version__,
        }


@dataclass(frozen=True)
class Run:
    """What `hs.train` returns."""

    candidate: DeployedPolicy  # the trained policy, or the best candidate of `auto`, whatever its verdict
    summary: dict[str, Any]  # the content of summary.json
    metrics: list[TableRow]  # the rows of metrics.csv
    path: Path | None  # the run directory
    episodes: Sequence[TableRow] = ()  # the rows of episodes.csv, for a run in an environment

    @property
    def policy(self) -> DeployedPolicy:
        """The candidate. Like `hs.load`, it raises `InputError` if `auto` delivered no controller."""
        Delivery.from_dict(self.summary["delivery"]).validate_loadable("This run", "use run.candidate")
        return self.candidate
