"""The result of a run on a log, and the rule that a rerun never loses a finished verdict."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from headstart.core.errors import InputError
from headstart.data.audit import collect_warnings
from headstart.evaluation.checks import CheckName, create_not_run_check
from headstart.evaluation.closed_loop.report import ClosedLoopReport
from headstart.evaluation.decision import TIMEOUT, Verdict, create_skipped_verdict
from headstart.evaluation.delivery import Delivery
from headstart.evaluation.evidence import Evidence
from headstart.evaluation.report import EvaluationReport
from headstart.export.deployed_policy import DeployedPolicy
from headstart.storage.run_directory import POLICY_FILE, RunDirectory, TableRow
from headstart.storage.run_kind import RunKind
from headstart.training.config import RunConfig, RunMode
from headstart.training.offline.task import OfflineTask
from headstart.training.policy_loading import load_policy
from headstart.training.results import PolicyResult
from headstart.training.selection.ranking import CandidateResult

RETAINED_NOTE = (
    "A rerun had no time for the evaluation, so the earlier policy and its verdict are kept. Any further "
    "training is in the checkpoint: repeat the command with a higher --minutes to evaluate it."
)


@dataclass(frozen=True, kw_only=True)
class OfflineResult(PolicyResult):
    verdict: Verdict
    evidence: Evidence  # empty if no estimate was made in this invocation
    update_count: int
    seconds: float
    candidates: Sequence[CandidateResult] = ()  # of `auto`
    build_clone_policy: Callable[[], DeployedPolicy] | None = None  # of `auto`: its behavior-cloning baseline
    is_retained: bool = False  # whether the policy and verdict are those of an earlier invocation
    retained_summary: dict[str, Any] = field(default_factory=dict)  # that invocation's, if it is readable
    notices: Sequence[str] = ()  # about this invocation; the command prints them

    @property
    def report(self) -> EvaluationReport | None:
        return self.evidence.offline_report

    @property
    def closed_loop_report(self) -> ClosedLoopReport | None:
        return self.evidence.closed_loop_report

    def to_summary(self) -> dict[str, Any]:
        verdict, log = self.verdict, self.log
        details = {
            "updates": self.update_count,
            "real_steps": 0,
            "seconds": round(self.seconds, 2),
            "verdict": verdict.to_dict(),
            **self.evidence.to_summary(),
            "candidates": [candidate.to_summary() for candidate in self.candidates],
            "data": {"transitions": len(log), "episodes": log.episode_count, "mean_return": log.mean_return},
        }
        if "tuning" in self.policy.metadata and self.delivery.is_loadable:
            details["tuning"] = self.policy.metadata["tuning"]
        if self.notices:
            details["notices"] = list(self.notices)
        if verdict.applies and verdict.estimated_return is None and not self.closed_loop_report:
            details["checks"] = [
                create_not_run_check(CheckName.ALL, verdict.cause, verdict.next_step).to_dict()
            ]
        summary = self._build_summary(RunKind.OFFLINE, self.policy.metadata["method"], details)
        if not self.is_retained:
            return summary
        summary |= self.retained_summary | self.delivery.to_summary() | {"verdict": verdict.to_dict()}
        return summary | {"notes": list(dict.fromkeys([*summary["notes"], RETAINED_NOTE]))}


def create_offline_result(
    config: RunConfig,
    task: OfflineTask,
    policy: DeployedPolicy,
    evidence: Evidence,
    *,
    metrics: list[TableRow],
    update_count: int,
    seconds: float,
) -> OfflineResult:
    """Decide what is delivered. An incomplete evaluation never replaces a complete one in the directory."""
    has_limits = bool(task.log.limits)
    verdict = evidence.verdict or create_skipped_verdict(task.skip_reason or TIMEOUT, has_limits)
    directory = config.directory if config.process_group.is_primary else None
    retained_policy = None if verdict.is_complete else load_evaluated_policy(directory, task)
    if retained_policy:
        policy, verdict, evidence = (
            retained_policy,
            Verdict.from_dict(retained_policy.metadata["verdict"]),
            Evidence(),
        )
    result = OfflineResult(
        method_name=config.algorithm.name,
        policy=policy,
        delivery=record_verdict(policy, verdict, config, task),
        metrics=metrics,
        log=task.source_log,
        seed=task.learning.seed,
        notes=collect_warnings(task.log),
        verdict=verdict,
        evidence=evidence,
        update_count=update_count,
        seconds=seconds,
        is_retained=retained_policy is not None,
    )
    if retained_policy and directory:
        with suppress(InputError):  # a missing or damaged summary is rebuilt
            return replace(result, retained_summary=directory.read_summary())
    return result


def record_verdict(
    policy: DeployedPolicy, verdict: Verdict, config: RunConfig, task: OfflineTask
) -> Delivery:
    """Store `verdict` and the resulting delivery decision in the policy's metadata, and return that."""
    delivery = Delivery.from_verdict(verdict, config.mode is RunMode.SELECTION, config.output.force_onnx)
    policy.metadata |= {
        "verdict": verdict.to_dict(),
        "delivery": delivery.to_dict(),
        "limits": _list_limits(task),
    }
    return delivery


def load_evaluated_policy(directory: RunDirectory | None, task: OfflineTask) -> DeployedPolicy | None:
    """Return the policy in `directory`, if it has a complete evaluation under the limits of `task`."""
    if directory is None or task.skip_reason or not (directory.path / POLICY_FILE).is_file():
        return None
    try:
        policy = load_policy(directory.path, force=True)
    except InputError:  # a damaged file is rebuilt from the checkpoint
        return None
    verdict, limits = policy.metadata.get("verdict", {}), _list_limits(task)
    is_complete = verdict.get("estimated_return") is not None and verdict.get("is_complete", True)
    return policy if is_complete and policy.metadata.get("limits", limits) == limits else None


def _list_limits(task: OfflineTask) -> list[str]:
    return sorted(limit.text for limit in task.log.limits)
