"""The conditions that an offline estimate must meet to be trusted."""

from enum import StrEnum
from typing import Any, NamedTuple


class CheckName(StrEnum):
    EXCITATION = "excitation"
    TARGET_COVERAGE = "target"
    EXOGENOUS_RANGE = "conditions"
    CONFOUNDING = "nothing unlogged"
    PREDICTION = "prediction"
    SUPPORT = "on the data"
    TERMINATION_RATE = "lasting"
    CONVERGENCE = "convergence"
    IDENTIFICATION = "identification"
    STABILITY = "stability"
    IMPROVEMENT = "improvement"
    ALL = "all"  # stands for every check where the evaluation was skipped


class CheckStatus(StrEnum):
    """A check that does not apply to a log is omitted, and has no status."""

    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not run"  # for lack of time or data


class Check(NamedTuple):
    name: CheckName
    passed: bool
    finding: str
    next_step: str = ""  # what to log next, if it failed
    has_run: bool = True

    @property
    def status(self) -> CheckStatus:
        if not self.has_run:
            return CheckStatus.NOT_RUN
        return CheckStatus.PASSED if self.passed else CheckStatus.FAILED

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name.value,
            "status": self.status.value,
            "passed": self.status is CheckStatus.PASSED,
            "finding": self.finding,
        }


def create_not_run_check(name: CheckName, finding: str, next_step: str) -> Check:
    return Check(name, False, finding, next_step, has_run=False)
