"""A PID design as a deployable policy, with its evaluation."""

from collections.abc import Generator
from typing import Any, NamedTuple

from headstart.algorithms.pid.policy_builder import build_pid_policy
from headstart.core.errors import InputError
from headstart.evaluation.closed_loop.evaluator import evaluate_on_plant_models
from headstart.evaluation.closed_loop.findings import check_identification
from headstart.evaluation.closed_loop.report import summarize_tuning
from headstart.evaluation.closed_loop.slew import find_required_rate_limits
from headstart.evaluation.evidence import Evidence
from headstart.export.deployed_policy import DeployedPolicy
from headstart.policies.guards import create_guarded_policy
from headstart.training.events import ProgressEvent
from headstart.training.offline.evaluation import check_control_log
from headstart.training.offline.task import OfflineTask

REDESIGN_NOTE = (
    "This run was made with an earlier PID tuner, whose training can't be continued. "
    "The controller was designed anew from the log, and replaces the stored one."
)
INFEASIBLE_NOTE = (
    "No tuning keeps --max-sensitivity and --max-noise-travel on every plausible model. "
    "This one exceeds them least: check its margins."
)
RATE_LIMIT_NOTE = (
    "The loop would oscillate if the actuators were no faster than the log shows, so the controller limits "
    "the change per step of {}. Keep that limit if you copy its settings. If they are faster, give "
    "--max-change."
)
PHASE_NAME = "pi design"


class PIDCandidate(NamedTuple):
    policy: DeployedPolicy
    evidence: Evidence  # empty under --no-judge
    notices: list[str]


def design_pid_candidate(
    task: OfflineTask, settings: dict[str, Any]
) -> Generator[ProgressEvent, None, PIDCandidate]:
    """Identify, design and evaluate, with an event before each stage. `settings` go into the metadata.

    Nothing is designed on a plant that the log does not identify. The policy is then the old controller, if
    that is a PID, and otherwise a constant.
    """
    problem, is_evaluated = task.control_problem, task.learning.enable_offline_evaluation
    assert problem is not None
    yield ProgressEvent(PHASE_NAME, 0)
    is_identifiable = problem.is_identifiable
    if not (is_identifiable or is_evaluated):
        check = check_identification(problem)
        raise InputError(f"{check.finding} {check.next_step}")

    yield ProgressEvent(PHASE_NAME, 0.4)
    metadata: dict[str, Any] = {"method": "pi", "settings": settings, "period": task.log.period}
    notices = []
    if is_identifiable:
        design = problem.create_design()
        if rate_limits := find_required_rate_limits(design.tuning, problem):
            problem = problem.add_rate_limits(rate_limits)
            design = problem.create_design()
            notices.append(RATE_LIMIT_NOTE.format(", ".join(f"{k} to {v:g}" for k, v in rate_limits.items())))
        tuning = design.tuning
        notices += [] if design.is_feasible else [INFEASIBLE_NOTE]
        metadata["tuning"] = [
            loop | {"max_change": problem.max_change.get(loop["action"])}
            for loop in summarize_tuning(tuning, problem)
        ]
    else:
        tuning = problem.old_tuning or problem.create_inactive_tuning()
    pid = build_pid_policy(tuning, problem)
    # A fallback of 0 would drive many plants out of their valid range, from where the guards never recover.
    fallback = dict(zip(problem.roles.action_names, pid.parameters.initial_action.tolist(), strict=True))
    safety = task.safety.replace_options(fallback=fallback | task.safety.fallback)
    guarded_policy = create_guarded_policy(pid, safety, task.spec, task.log.sentinel_values, is_linear=True)
    policy, report = DeployedPolicy(guarded_policy, metadata), None

    yield ProgressEvent(PHASE_NAME, 0.7)
    if is_evaluated:
        report = evaluate_on_plant_models(
            policy.create_controller(), problem, check_control_log(task), tuning, is_pid=True
        )
    yield ProgressEvent(PHASE_NAME, 1)
    return PIDCandidate(policy, Evidence(closed_loop_report=report), notices)
