"""A closed-loop evaluation as a verdict, checks and entries of summary.json."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from headstart.algorithms.pid.forms import create_tuning_records
from headstart.algorithms.pid.margins import compute_margins
from headstart.algorithms.pid.problem import ControlProblem
from headstart.algorithms.pid.tuning import PIDTuning
from headstart.data.signals import is_open_loop
from headstart.evaluation.checks import Check
from headstart.evaluation.closed_loop import findings
from headstart.evaluation.closed_loop.results import (
    Cause,
    ClosedLoopVerdict,
    ControllerProfile,
    Estimate,
    Performance,
)
from headstart.evaluation.decision import Outcome, Verdict

HORIZON = 100  # steps; the verdict's returns are the mean reward per step times this


@dataclass(frozen=True, kw_only=True, eq=False)
class ClosedLoopReport:
    """A verdict with all of its evidence."""

    verdict: Verdict
    checks: list[Check]
    problem: ControlProblem
    result: ClosedLoopVerdict | None  # None if the plant is not identifiable
    tuning: PIDTuning | None  # if the controller is a PID

    def to_summary(self) -> dict[str, Any]:
        """Return this report's entries of summary.json, apart from the verdict and the new tuning."""
        summary: dict[str, Any] = {"checks": [check.to_dict() for check in self.checks]}
        if self.problem.old_tuning:
            summary["old_tuning"] = summarize_tuning(self.problem.old_tuning, self.problem)
        if self.result:
            summary["closed_loop"] = _replace_infinities(self._summarize_result(self.result))
        return summary

    def _summarize_result(self, result: ClosedLoopVerdict) -> dict[str, Any]:
        roles, performance = self.problem.roles, result.performance

        def summarize_profile(profile: ControllerProfile | None) -> dict[str, Any] | None:
            if profile is None:
                return None
            return {
                roles.output_names[step.output_index]: {
                    "overshoot": asdict(step.overshoot),
                    "settling_time": asdict(step.settling_time),
                }
                for step in profile.step_responses
            }

        summary = {
            "cause": result.cause.value,
            "stability": asdict(result.stability),
            "step_responses": {"old": summarize_profile(result.old), "new": summarize_profile(result.new)},
        }
        if performance is None:
            return summary
        return summary | {
            "mean_error": {roles.output_names[i]: asdict(item) for i, item in performance.errors.items()},
            "actuator_travel": dict(zip(roles.action_names, map(asdict, performance.travels), strict=True)),
            "time_within_limits": performance.time_within_limits and asdict(performance.time_within_limits),
        }


def summarize_tuning(tuning: PIDTuning, problem: ControlProblem) -> list[dict[str, Any]]:
    """Return one record for each loop, with its margins on the nominal model."""
    roles = problem.roles
    return create_tuning_records(
        tuning,
        compute_margins(tuning, [problem.nominal_model])[0],
        output_names=roles.output_names,
        action_names=roles.action_names,
        disturbance_names=roles.disturbance_names,
    )


def create_closed_loop_report(
    problem: ControlProblem,
    result: ClosedLoopVerdict | None,
    dataset_checks: Sequence[Check],
    tuning: PIDTuning | None,
) -> ClosedLoopReport:
    checks = [findings.check_identification(problem), *dataset_checks]
    is_trusted = all(check.passed for check in checks)
    if result:
        checks += findings.check_closed_loop(result, problem)
    performance = result.performance if result else None
    comparison = findings.describe_comparison(performance, problem) if performance else ""
    if is_open_loop(problem.log) and performance:
        comparison += " The log is an open-loop test, so no controller is being compared with."
    limits_kept = None if problem.log.limits else True
    if performance:
        limits_kept = performance.keeps_limits
    return_fields = _compute_returns(performance, problem) if performance else {}
    failed = next((check for check in checks if not check.passed), None)
    if failed is None:
        reason = f"{comparison} {checks[-2].finding} {findings.ASSUMPTIONS}"
        verdict = Verdict(Outcome.BETTER, reason, limits_kept, **return_fields)
    else:
        is_worse = is_trusted and result is not None and result.cause in (Cause.UNSTABLE, Cause.HIGHER_COST)
        cause = f"{failed.finding} {comparison}".strip()
        verdict = Verdict(
            Outcome.WORSE if is_worse else Outcome.UNPROVEN,
            f"{cause} {failed.next_step}",
            limits_kept,
            cause=cause,
            next_step=failed.next_step,
            **return_fields,
        )
    return ClosedLoopReport(verdict=verdict, checks=checks, problem=problem, result=result, tuning=tuning)


def _compute_returns(performance: Performance, problem: ControlProblem) -> dict[str, Any]:
    """Return the verdict's return fields. Without stated weights, the cost is the plain sum of the errors."""
    has_weights = problem.has_extra_reward or problem.output_weights is not None
    costs = [performance.cost] if has_weights else performance.errors.values()
    logged = sum(cost.old.value for cost in costs)
    change = Estimate(
        *(sum(values) for values in zip(*(vars(c.change).values() for c in costs), strict=True))
    )
    return {
        "horizon": HORIZON,
        "logged_return": -HORIZON * logged,
        "estimated_return": -HORIZON * (logged + change.value),
        "low": -HORIZON * (logged + change.upper),
        "high": -HORIZON * (logged + change.lower if has_weights else max(logged + change.lower, 0)),
    }


def _replace_infinities(value: Any) -> Any:
    """Return `value` with None for each number that JSON can't represent."""
    if isinstance(value, dict):
        return {key: _replace_infinities(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
