"""The verdict on a controller, relative to the behavior in the log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

from headstart.evaluation.checks import Check, CheckStatus
from headstart.evaluation.estimate import ReturnEstimate

ASSUMPTIONS = (
    "This assumes that the plant still behaves as it did in the log, within the same ranges, and that "
    "no unlogged disturbance affected both the actions and the observations."
)
SUPERVISION_ADVICE = "Try it in a simulator, or under supervision, first."
TIMEOUT_ADVICE = "Repeat the command with a higher --minutes: no new log is needed for that."


class Outcome(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    UNPROVEN = "unproven"


class SkipReason(NamedTuple):
    """Why no estimate is made."""

    cause: str
    next_step: str = ""
    verdict_applies: bool = True  # False if more time or data would not give an estimate either


TIMEOUT = SkipReason("--minutes left no time to evaluate the policy.", TIMEOUT_ADVICE)


@dataclass(frozen=True)
class Verdict:
    """The `verdict` of summary.json. The returns are None where no estimate was made."""

    outcome: Outcome
    reason: str
    limits_kept: bool | None  # None if limits were given and not checked
    horizon: int | None = None
    logged_return: float | None = None
    estimated_return: float | None = None
    low: float | None = None
    high: float | None = None
    applies: bool = True  # if False, `outcome` is unproven and the policy counts as not evaluated
    is_complete: bool = True  # False if the evaluation was skipped, or reached its deadline
    cause: str = ""  # with `next_step`, the two parts of `reason`, unless `outcome` is better
    next_step: str = ""

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "outcome": Outcome(stored["outcome"])})

    def get_step_estimate(self) -> ReturnEstimate | None:
        """Return the returns per step, if there are any."""
        returns = self.logged_return, self.estimated_return, self.low, self.high
        values = [value / self.horizon for value in returns if self.horizon and value is not None]
        return ReturnEstimate(*values) if values else None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"outcome": self.outcome.value}


def create_skipped_verdict(reason: SkipReason, has_limits: bool) -> Verdict:
    cause = reason.cause + (" Its limits were not checked." if has_limits else "")
    return Verdict(
        Outcome.UNPROVEN,
        " ".join(filter(None, [cause, reason.next_step, SUPERVISION_ADVICE])),
        limits_kept=None if has_limits else True,
        applies=reason.verdict_applies,
        is_complete=False,
        cause=cause,
        next_step=reason.next_step,
    )


def decide_verdict(
    model_based: ReturnEstimate,
    fitted_q: ReturnEstimate | None,
    checks: Sequence[Check],
    broken_limits: Sequence[str],
    horizon: int,
) -> Verdict:
    """Combine the two estimates over `horizon` steps. `fitted_q` is None if its fit timed out."""
    number_format = _select_number_format(model_based)
    cause = (
        f"Over {horizon} steps from held-out starts the log returned {model_based.logged:{number_format}}, "
        f"and the policy is estimated to return {_format_estimate(model_based, number_format)}."
    )
    outcome = Outcome.UNPROVEN
    if failed_checks := [check for check in checks if check.status is not CheckStatus.PASSED]:
        findings = " ".join(check.finding for check in failed_checks[:2])
        cause, next_step = f"{findings} So the estimate can't be trusted.", failed_checks[0].next_step
    elif fitted_q is None:
        cause, next_step = TIMEOUT.cause, TIMEOUT.next_step
    elif _are_contradictory(model_based, fitted_q):
        cause += f" But fitted Q evaluation says the opposite: {_format_estimate(fitted_q, number_format)}."
        next_step = "Log a supervised trial of the policy to resolve this."
    elif model_based.is_below_logged:
        outcome = Outcome.WORSE
        next_step = "Keep the old controller, or log a wider range of actions and train again."
    elif broken_limits:
        next_step = "Tighten --limit, or log runs that come close to it, and train again."
    elif model_based.is_above_logged:
        return Verdict(Outcome.BETTER, f"{cause} {ASSUMPTIONS}", True, horizon, *model_based)
    else:
        cause += " The difference is not significant."
        next_step = "Log more runs, with larger steps in the actions."
    if broken_limits:
        cause = f"The policy breaks the limit {', '.join(broken_limits)} in simulation. {cause}"
    return Verdict(
        outcome,
        f"{cause} {next_step}",
        not broken_limits,
        horizon,
        *model_based,
        is_complete=fitted_q is not None,
        cause=cause,
        next_step=next_step,
    )


def _are_contradictory(first: ReturnEstimate, second: ReturnEstimate) -> bool:
    return (first.is_above_logged and second.is_below_logged) or (
        first.is_below_logged and second.is_above_logged
    )


def _select_number_format(estimate: ReturnEstimate) -> str:
    """Return one format for all returns: 3 digits of the interval's width, and at most 6 of the largest."""
    scale = max(estimate.high - estimate.low, max(map(abs, estimate)) / 1000)
    decimals = 2 - math.floor(math.log10(scale)) if 0 < scale < math.inf else 0
    return f"z.{max(decimals, 0)}f"


def _format_estimate(estimate: ReturnEstimate, number_format: str) -> str:
    value, low, high = (format(x, number_format) for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"
