"""The closed-loop evaluation of any controller on a setpoint-control problem."""

from collections.abc import Sequence

import numpy as np

from headstart.algorithms.pid.problem import EVALUATION_STREAM, ControlProblem
from headstart.algorithms.pid.tuning import PIDTuning
from headstart.core.controller import Controller
from headstart.dynamics.transfer_function import FloatArray
from headstart.evaluation.checks import Check
from headstart.evaluation.closed_loop.adapter import (
    ControllerAdapter,
    can_run_in_batches,
    evaluate_on_signals,
)
from headstart.evaluation.closed_loop.findings import UNCOPYABLE_CONTROLLER_CHECK, UNMODELED_OBSERVATION_CHECK
from headstart.evaluation.closed_loop.performance import Objective
from headstart.evaluation.closed_loop.report import ClosedLoopReport, create_closed_loop_report
from headstart.evaluation.closed_loop.verdict import evaluate_closed_loop

EVALUATION_MODEL_COUNT = 24


def evaluate_on_plant_models(
    controller: Controller,
    problem: ControlProblem,
    dataset_checks: Sequence[Check],
    tuning: PIDTuning | None = None,
    is_pid: bool = False,
) -> ClosedLoopReport:
    """Test `controller`, guards included, on plausible models that no design has used.

    Args:
        dataset_checks: Further conditions for a verdict of `better`.
        tuning: The PID loops that `controller` runs, if any. They give its margins.
        is_pid: Whether it is a design of `pi`, which reads only modeled observations.
    """
    obstacles = [] if can_run_in_batches(controller) else [UNCOPYABLE_CONTROLLER_CHECK]
    obstacles += [UNMODELED_OBSERVATION_CHECK] if problem.unmodeled_names and not is_pid else []
    if obstacles or not problem.is_identifiable:
        return create_closed_loop_report(problem, None, [*dataset_checks, *obstacles], None)
    result = evaluate_closed_loop(
        ControllerAdapter(controller, problem),
        problem.sample_models(EVALUATION_MODEL_COUNT, EVALUATION_STREAM),
        problem.recordings,
        problem.limits,
        is_identifiable=True,
        objective=_create_objective(problem),
        old_tuning=problem.old_tuning,
        new_tuning=tuning,
        has_setpoint_inputs=all(isinstance(target, str) for target in problem.roles.setpoints.values()),
    )
    return create_closed_loop_report(problem, result, dataset_checks, tuning)


def _create_objective(problem: ControlProblem) -> Objective:
    log, roles, weights = problem.log, problem.roles, problem.output_weights
    output_count = len(roles.output_names)

    def compute_extra_cost(signals: FloatArray, actions: FloatArray) -> FloatArray:
        """Return the part of the negated reward that the weighted control errors don't account for."""
        assert log.reward_expression is not None
        errors = np.nan_to_num(abs(signals[:, output_count : 2 * output_count] - signals[:, :output_count]))
        rewards = evaluate_on_signals([log.reward_expression], roles, signals, actions)[0]
        return -rewards - errors @ weights

    def check_limits(signals: FloatArray, actions: FloatArray) -> FloatArray:
        return evaluate_on_signals(log.limits, roles, signals, actions).all(axis=0)

    if problem.has_extra_reward and weights is None:
        weights = np.array([float(name in roles.setpoints) for name in roles.output_names])
    return Objective(
        output_weights=weights,
        action_change_cost=problem.config.action_change_cost,
        compute_extra_cost=compute_extra_cost if problem.has_extra_reward else None,
        check_limits=check_limits if log.limits else None,
    )
