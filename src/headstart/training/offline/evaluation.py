"""Running the offline evaluator, whose networks are fitted by the same loop as any algorithm's."""

import math
import time
from contextlib import closing
from typing import Any

from headstart.core.controller import Controller
from headstart.core.updates import TrainingPhase
from headstart.evaluation.checks import Check
from headstart.evaluation.closed_loop.evaluator import evaluate_on_plant_models
from headstart.evaluation.closed_loop.prediction import check_explained_variation
from headstart.evaluation.confounding import check_loop_confounding
from headstart.evaluation.dataset_checks import check_target_coverage
from headstart.evaluation.decision import TIMEOUT, Verdict, create_skipped_verdict
from headstart.evaluation.evaluator import OfflineEvaluator
from headstart.evaluation.evidence import Evidence
from headstart.evaluation.model_fitting import FitTimeoutError
from headstart.replay.samplers import Sampler
from headstart.training.events import ProgressCallback
from headstart.training.offline.task import OfflineTask
from headstart.training.options import TrainingBudget
from headstart.training.update_loop import LoopState, run_phases

# A partial fit proves nothing, so an evaluation may overrun --minutes, up to this multiple of it.
EVALUATION_TIMEOUT_FACTOR = 2


def create_evaluator(
    task: OfflineTask, has_validation: bool, deadline: float, on_progress: ProgressCallback
) -> OfflineEvaluator:
    """A fit that is unfinished at `deadline`, on the monotonic clock, raises `FitTimeoutError`."""

    def fit_phase(phase: TrainingPhase[Any], state: Any, sampler: Sampler) -> Any:
        if time.monotonic() > deadline:
            raise FitTimeoutError(phase.name)
        with closing(run_phases([phase], LoopState(state), sampler, seed, TrainingBudget())) as blocks:
            for block in blocks:
                on_progress(block.event)
                if not block.loop_state.is_phase_complete and time.monotonic() > deadline:
                    raise FitTimeoutError(phase.name)
        return block.loop_state.algorithm_state

    seed, split = task.learning.seed, task.get_split(has_validation)
    assert split is not None
    problem = task.regulation_problem
    return OfflineEvaluator(
        task.log,
        split,
        task.required_history.dynamics,
        seed,
        fit_phase,
        task.inferred_range_names,
        has_disturbance_model=problem is not None
        and problem.is_identifiable
        and not problem.has_unexplained_moves,
    )


def check_control_log(task: OfflineTask) -> list[Check]:
    """Return the checks of the log that complete the closed-loop evaluation of a PID."""
    problem, checks = task.control_problem, check_target_coverage(task.log)
    if problem and problem.is_identifiable:
        if problem.has_unexplained_moves:
            checks.append(check_loop_confounding(task.log, task.required_history.dynamics))
        checks += filter(None, [check_explained_variation(problem)])
    return checks


def collect_evidence(controller: Controller, task: OfflineTask, evaluator: OfflineEvaluator) -> Evidence:
    """Evaluate `controller` on the test split and, for a regulation problem, in closed loop too."""
    report, problem = evaluator.evaluate_test_split(controller), task.regulation_problem
    return Evidence(report, evaluate_on_plant_models(controller, problem, ()) if problem else None)


def evaluate_controller(
    controller: Controller, task: OfflineTask, on_progress: ProgressCallback, is_pid: bool = False
) -> tuple[Verdict, Evidence]:
    """Evaluate any controller on the task's log, with no time limit. `is_pid` marks a design of `pi`."""
    evidence = Evidence()
    if is_pid and task.control_problem:
        report = evaluate_on_plant_models(
            controller, task.control_problem, check_control_log(task), is_pid=True
        )
        evidence = Evidence(closed_loop_report=report)
    elif not task.skip_reason:
        evidence = collect_evidence(controller, task, create_evaluator(task, False, math.inf, on_progress))
    return evidence.verdict or create_skipped_verdict(
        task.skip_reason or TIMEOUT, bool(task.log.limits)
    ), evidence
