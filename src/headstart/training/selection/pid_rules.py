"""When `auto` looks beyond its PID design, and when a learned policy replaces that."""

from headstart.algorithms.auto import Auto
from headstart.evaluation.closed_loop.report import ClosedLoopReport
from headstart.evaluation.decision import Outcome
from headstart.evaluation.evidence import Evidence
from headstart.training.selection.ranking import CandidateResult

# The fraction of the PID's cost that a learned policy must save, at the pessimistic end of its interval.
MIN_LEARNED_POLICY_GAIN = 0.1


def needs_learned_candidates(auto: Auto, report: ClosedLoopReport) -> bool:
    """Whether they were requested, or the objective has a part that PID design does not optimize."""
    problem = report.problem
    if auto.candidates:
        return set(auto.candidates) != {"pi"}
    if not problem.is_regulation:
        return True
    is_better = report.verdict.outcome is Outcome.BETTER
    has_unmet_objective = problem.has_extra_reward or report.verdict.limits_kept is False
    return problem.is_identifiable and has_unmet_objective and not is_better


def is_learned_policy_preferred(learned: Evidence, pid: ClosedLoopReport) -> bool:
    """A learned policy must be `better`, and clearly better than a PID that is."""
    verdict = learned.verdict
    if verdict is None or verdict.outcome is not Outcome.BETTER:
        return not (pid.problem.is_regulation or pid.verdict.outcome is Outcome.BETTER)
    if pid.verdict.outcome is not Outcome.BETTER:
        return True
    verdict = learned.closed_loop_report.verdict if learned.closed_loop_report else verdict
    learned_estimate, pid_estimate = verdict.get_step_estimate(), pid.verdict.get_step_estimate()
    assert learned_estimate is not None
    assert pid_estimate is not None
    margin = MIN_LEARNED_POLICY_GAIN * abs(pid_estimate.value)
    return learned_estimate.low - learned_estimate.logged > pid_estimate.value - pid_estimate.logged + margin


def create_pid_result(report: ClosedLoopReport, learned: Evidence) -> CandidateResult:
    """Return the PID's row among the candidates, with returns over the same horizon as theirs."""
    estimate, horizon = report.verdict.get_step_estimate(), (learned.verdict or report.verdict).horizon
    return CandidateResult("pi", 0, estimate and estimate.scale_returns(horizon or 1))
