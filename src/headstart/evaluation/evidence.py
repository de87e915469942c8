"""The reports on one controller, and the verdict that they support together."""

from dataclasses import dataclass, replace
from typing import Any

from headstart.evaluation.closed_loop.report import ClosedLoopReport
from headstart.evaluation.decision import Outcome, Verdict
from headstart.evaluation.report import EvaluationReport


@dataclass(frozen=True)
class Evidence:
    """A PID design has only the closed-loop report. A learned policy on a regulation problem needs both."""

    offline_report: EvaluationReport | None = None
    closed_loop_report: ClosedLoopReport | None = None
    preface: str = ""  # precedes the verdict's cause

    @property
    def verdict(self) -> Verdict | None:
        """`better` only if every report says so. None without a report."""
        if verdict := self._combine_verdicts():
            return replace(verdict, reason=self.preface + verdict.reason, cause=self.preface + verdict.cause)
        return None

    def _combine_verdicts(self) -> Verdict | None:
        if self.closed_loop_report is None:
            return self.offline_report.verdict if self.offline_report else None
        closed_loop = self.closed_loop_report.verdict
        if self.offline_report is None:
            return closed_loop
        offline = self.offline_report.verdict
        if offline.outcome is Outcome.BETTER and closed_loop.outcome is Outcome.BETTER:
            return offline
        if offline.outcome is Outcome.BETTER or closed_loop.outcome is Outcome.WORSE:
            limits_kept = offline.limits_kept and closed_loop.limits_kept
            return replace(closed_loop, limits_kept=limits_kept, is_complete=offline.is_complete)
        return offline

    def to_summary(self) -> dict[str, Any]:
        """Return the reports' entries of summary.json, apart from the verdict."""
        summaries = [
            report.to_summary() for report in (self.offline_report, self.closed_loop_report) if report
        ]
        checks = [check for summary in summaries for check in summary["checks"]]
        merged = {key: value for summary in summaries for key, value in summary.items()}
        return merged | {"checks": checks} if summaries else {}
