"""Is a policy better than the controller that made the log?"""

from collections.abc import Sequence

import numpy as np

from headstart.algorithms.pid.controller import PIDController
from headstart.algorithms.pid.frequency_response import find_action_frequencies
from headstart.algorithms.pid.tuning import ActionLimits, PIDTuning
from headstart.algorithms.pid.validation import check_shapes, resolve_output_weights
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.recording import Recording
from headstart.evaluation.closed_loop.performance import Objective, compare_performance
from headstart.evaluation.closed_loop.perturbation import add_structural_errors
from headstart.evaluation.closed_loop.profile import estimate_margins, simulate_step_responses
from headstart.evaluation.closed_loop.results import (
    Cause,
    ClosedLoopVerdict,
    ControllerProfile,
    Performance,
    Stability,
)
from headstart.evaluation.closed_loop.simulator import BatchedPolicy
from headstart.evaluation.closed_loop.stability import check_stability

UNSTABLE_FRACTION = 0.9  # of the models, for a policy to be called unstable
MIN_GAIN = 0.03  # of the old weighted error; a smaller change is within the errors that all models share
MAX_OUTPUT_ERROR_RATIO = 1.05


def evaluate_closed_loop(
    policy: BatchedPolicy,
    models: Sequence[LinearPlantModel],
    recordings: Sequence[Recording],
    limits: ActionLimits,
    *,
    is_identifiable: bool,
    objective: Objective | None = None,
    old_tuning: PIDTuning | None = None,
    new_tuning: PIDTuning | None = None,
    has_setpoint_inputs: bool = True,
) -> ClosedLoopVerdict:
    """Test `policy` for stability, and compare it with the log.

    Args:
        models: Plausible models that the policy was not designed on; 20 or more.
        is_identifiable: Whether the log determines the effect of every action.
        old_tuning: The controller of the log, if it is a PID. It gives the old step responses and
            margins, and has no part in the decision.
        new_tuning: The tuning that `policy` runs, if it is a PID. It gives the new margins.
        has_setpoint_inputs: False if the policy ignores the setpoint columns, because its targets are fixed.
    """
    objective = objective or Objective()
    check_shapes(models, recordings, limits)
    output_weights = resolve_output_weights(recordings, objective.output_weights)
    frequencies = np.median([find_action_frequencies(model, output_weights) for model in models[:5]], axis=0)
    frequency, models = float(frequencies.min()), add_structural_errors(models, frequencies)

    def create_profile(controller: BatchedPolicy, tuning: PIDTuning | None) -> ControllerProfile:
        responses = simulate_step_responses(
            controller,
            models,
            recordings,
            limits,
            frequency=frequency,
            has_setpoint_inputs=has_setpoint_inputs,
        )
        return ControllerProfile(
            step_responses=responses, margins=estimate_margins(tuning, models) if tuning else ()
        )

    stability = check_stability(policy, models, recordings, limits, frequencies)
    performance = compare_performance(
        policy, models, recordings, limits, objective=objective, frequency=frequency
    )
    if not is_identifiable:
        cause = Cause.UNIDENTIFIED_CHANNEL
    elif stability.robust_count < stability.model_count:
        cause = _classify_instability(stability)
    elif performance is None:
        cause = Cause.NO_BASELINE
    else:
        old_error = sum(
            output_weights[index] * error.old.value for index, error in performance.errors.items()
        )
        cause = _classify_performance(performance, objective, MIN_GAIN * old_error)
    counts = len(output_weights), recordings[0].disturbances.shape[1]
    return ClosedLoopVerdict(
        cause=cause,
        stability=stability,
        performance=performance,
        old=create_profile(PIDController(old_tuning, limits, *counts), old_tuning) if old_tuning else None,
        new=create_profile(PIDController(new_tuning, limits, *counts) if new_tuning else policy, new_tuning),
    )


def _classify_instability(stability: Stability) -> Cause:
    if stability.model_count - stability.stable_count >= UNSTABLE_FRACTION * stability.model_count:
        return Cause.UNSTABLE
    return (
        Cause.POSSIBLY_UNSTABLE
        if stability.stable_count < stability.model_count
        else Cause.INSUFFICIENT_MARGIN
    )


def _classify_performance(performance: Performance, objective: Objective, min_gain: float) -> Cause:
    change = performance.cost.change
    if change.lower > min_gain:
        return Cause.HIGHER_COST
    if change.upper >= -min_gain:
        is_close = change.value >= -2 * min_gain and change.upper - change.lower < 6 * min_gain
        return Cause.NO_GAIN if is_close else Cause.UNCERTAIN_GAIN
    # An output may lose only where the user has stated what to trade it for.
    has_tradeoff = (
        objective.output_weights is not None
        or np.any(objective.action_change_cost)
        or objective.compute_extra_cost
    )
    errors = performance.errors.values()
    if not has_tradeoff and any(
        error.ratio and error.ratio.upper > MAX_OUTPUT_ERROR_RATIO for error in errors
    ):
        return Cause.OUTPUT_DEGRADED
    if not performance.keeps_limits:
        return Cause.LIMIT_VIOLATED
    return Cause.LOWER_COST
