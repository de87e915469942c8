"""Robust PID design. Derivative, decoupling and feedforward terms are added only if they lower the cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from headstart.algorithms.pid.config import PIDConfig
from headstart.algorithms.pid.feedback import Candidate, FeedbackOptimizer
from headstart.algorithms.pid.feedforward import design_feedforward
from headstart.algorithms.pid.frequency_response import find_action_frequencies, find_critical_frequency
from headstart.algorithms.pid.objective import ScenarioReplay
from headstart.algorithms.pid.pairing import Pairing, propose_pairings
from headstart.algorithms.pid.scenarios import create_logged_scenario, create_step_scenario
from headstart.algorithms.pid.tuning import ActionLimits, PIDTuning
from headstart.algorithms.pid.validation import check_shapes, resolve_output_weights, resolve_travel_weights
from headstart.algorithms.pid.windows import select_automatic_windows
from headstart.core.errors import InputError
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.recording import Recording

COST_MODEL_COUNT = 3
MIN_ROW_BUDGET, MAX_ROW_BUDGET = 6000, 40_000  # logged rows on which the cost is computed
ROW_BUDGET_DURATION = 500.0  # in units of 1 / critical frequency
# The exponent of the standard steps' cost. It keeps load rejection in a design whose log has no loads.
STEP_SCENARIO_WEIGHT = 0.1
# The minimum decrease in ln(cost) for which each optional term is added.
MIN_DERIVATIVE_IMPROVEMENT = 0.02
MIN_FEEDFORWARD_IMPROVEMENT = 0.02
MIN_DECOUPLER_IMPROVEMENT = 0.1


@dataclass(frozen=True, kw_only=True)
class Design:
    """The result of `design_controller`.

    Attributes:
        is_feasible: False if no tuning was found that satisfies the constraints on every model.
    """

    tuning: PIDTuning
    is_feasible: bool


def design_controller(
    models: Sequence[LinearPlantModel],
    recordings: Sequence[Recording],
    limits: ActionLimits,
    config: PIDConfig | None = None,
    output_weights: ArrayLike | None = None,
) -> Design:
    """Design PID loops that minimize the absolute error in the log's own setpoints, loads and noise.

    Args:
        models: The nominal model, then about 60 plausible ones. The constraints hold on all of them.
        recordings: The log. The outputs that have setpoints are controlled.
        config: Its `max_sensitivity` holds for 95% of the models, and 1.3 times it for the rest.
        output_weights: [output_count]; see `resolve_output_weights`.
    """
    config = config or PIDConfig()
    check_shapes(models, recordings, limits)
    model, cost_models = models[0], models[:COST_MODEL_COUNT]
    output_weights = resolve_output_weights(recordings, output_weights)
    travel_weights = resolve_travel_weights(config.action_change_cost, len(limits.span))
    max_noise_travel = np.minimum(config.max_noise_travel * limits.span, limits.max_change / 2)
    pairings = propose_pairings(model, output_weights, limits.span)
    if not pairings[0]:
        raise InputError("Expected an action that moves an output with a setpoint; all such gains are 0.")

    slowest_frequency = find_action_frequencies(model, output_weights)[[a for _, a in pairings[0]]].min()
    row_budget = int(
        np.clip(ROW_BUDGET_DURATION / slowest_frequency / model.period, MIN_ROW_BUDGET, MAX_ROW_BUDGET)
    )
    windows = select_automatic_windows(recordings, row_budget // 2, row_budget)
    scenario = create_logged_scenario(windows, model.valves) if windows else None
    logged_replay = ScenarioReplay(scenario, cost_models) if scenario and scenario.errors.any() else None

    def compute_logged_cost(tuning: PIDTuning) -> float:
        return (
            math.log(logged_replay.compute_cost(tuning, output_weights, travel_weights))
            if logged_replay
            else 0.0
        )

    def design_feedback(pairing: Pairing) -> tuple[Candidate, FeedbackOptimizer]:
        channels = [model.action_channels[output][action] for output, action in pairing]
        frequencies = np.array([find_critical_frequency(channel, model.period) for channel in channels])
        step_replay = ScenarioReplay(
            create_step_scenario(model, pairing, frequencies, output_weights), [model]
        )
        step_weight = STEP_SCENARIO_WEIGHT if logged_replay else 1.0

        def compute_cost(tuning: PIDTuning) -> float:
            step_cost = step_replay.compute_cost(tuning, output_weights, travel_weights)
            return compute_logged_cost(tuning) + step_weight * math.log(step_cost)

        optimizer = FeedbackOptimizer(
            models,
            pairing,
            frequencies,
            compute_cost,
            max_sensitivity=config.max_sensitivity,
            max_noise_travel=max_noise_travel,
            action_spans=limits.span,
        )
        return optimizer.optimize_loops(config.allow_derivative), optimizer

    best, optimizer = min(map(design_feedback, pairings), key=lambda result: result[0].rank)
    if best.tuning.has_derivative:
        best = _select_candidate(optimizer.remove_derivative(best), best, MIN_DERIVATIVE_IMPROVEMENT)
    if config.allow_decoupler and len(best.tuning.loops) > 1:
        best = _select_candidate(best, optimizer.add_decoupler(best), MIN_DECOUPLER_IMPROVEMENT)

    tuning = best.tuning
    if scenario and config.allow_feedforward:
        for index in range(len(scenario.disturbances)):
            terms = design_feedforward(
                best.tuning,
                cost_models,
                scenario.disturbances,
                index,
                output_weights=output_weights,
                travel_weights=travel_weights,
                max_noise_travel=max_noise_travel,
            )
            extended = replace(tuning, feedforwards=tuning.feedforwards + terms)
            if compute_logged_cost(extended) < compute_logged_cost(tuning) - MIN_FEEDFORWARD_IMPROVEMENT:
                tuning = extended
    if tuning.feedforwards:
        best = optimizer.add_feedforwards(best, tuning.feedforwards)
    return Design(tuning=best.tuning, is_feasible=not best.violation)


def _select_candidate(simple: Candidate, extended: Candidate, min_improvement: float) -> Candidate:
    return extended if (extended.violation, extended.cost + min_improvement) < simple.rank else simple
