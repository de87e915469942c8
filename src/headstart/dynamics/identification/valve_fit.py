"""Estimates stiction and the flow characteristic of one actuator from all outputs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from headstart.dynamics.identification.optimizer import orthonormalize_rows, remove_span
from headstart.dynamics.identification.output_data import Signal
from headstart.dynamics.identification.prediction_error import OutputFit, refine_fit
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import FloatArray

# The drop in cost that each nonlinearity must achieve.
BACKLASH_PENALTY = 12.0
SLIP_PENALTY = 15.0
CURVATURE_PENALTY = 9.0
MAX_ROUND_COUNT = 3
MIN_ROUND_GAIN = 3.0
RELATIVE_DEADBANDS = np.geomspace(0.01, 1.5, 14)  # of the action's standard deviation
# Of the equivalent backlash. Errors in the jump accumulate, so its minimum is only about 2% wide.
RELATIVE_SLIP_JUMPS = np.geomspace(0.2, 2.5, 140)
MAX_GAIN_CHANGE = 0.8
MIN_DISTINCT_FRACTION = 0.6


@dataclass(frozen=True, eq=False)
class ValveProblem:
    """The fit of one valve, with the linear models of the outputs linearized and projected out."""

    fits: Sequence[OutputFit]
    action_index: int
    actions: Signal

    @cached_property
    def bases(self) -> list[FloatArray]:
        """The derivatives by all parameters but the channel's gain, which each valve gets afresh."""
        bases = []
        for fit in self.fits:
            blocks = list(fit.jacobian_blocks)
            blocks[self.action_index] = remove_span(
                blocks[self.action_index][1:], orthonormalize_rows(blocks[self.action_index][:1])
            )
            bases.append(orthonormalize_rows(np.vstack(blocks)))
        return bases

    @cached_property
    def targets(self) -> list[FloatArray]:
        increments = [fit.load_increments + fit.responses[self.action_index] for fit in self.fits]
        weighted = map(OutputFit.weight_increments, self.fits, increments, strict=True)
        return list(map(remove_span, weighted, self.bases, strict=True))

    def compute_residuals(self, valve: ValveModel) -> FloatArray:
        flows, pieces = [valve.simulate_flows(values) for values in self.actions], []
        for fit, basis, target in zip(self.fits, self.bases, self.targets, strict=True):
            response = remove_span(fit.weight_increments(fit.simulate_input(self.action_index, flows)), basis)
            pieces.append(target - response * (response @ target) / (response @ response + 1e-150))
        return np.concatenate(pieces)

    def compute_cost(self, valve: ValveModel) -> float:
        return float(np.sum(self.compute_residuals(valve) ** 2))


def fit_valves(
    fits: list[OutputFit], actions: Sequence[Signal], valves: Sequence[ValveModel]
) -> tuple[list[OutputFit], tuple[ValveModel, ...]]:
    """Improve the `valves` that `fits` were made with, and return them with the refitted outputs."""
    valves = list(valves)
    for action_index, signal in enumerate(actions):
        for round_index in range(MAX_ROUND_COUNT):
            current = valves[action_index]
            # The scan for a slip jump is slow, and needs a linear model that already allows for backlash.
            should_scan_slip = round_index < 2 and current.deadband > 0 and not current.slip_jump
            options = [(fits, current)] + [
                (_refit_outputs(fits, action_index, list(map(valve.simulate_flows, signal))), valve)
                for valve in _propose_valves(fits, action_index, signal, current, should_scan_slip)
                if valve != current
            ]
            criteria = [sum(fit.cost for fit in item) + _compute_penalty(valve) for item, valve in options]
            fits, valves[action_index] = options[np.argmin(criteria)]
            if criteria[0] - min(criteria) < MIN_ROUND_GAIN:
                break
    return fits, tuple(valves)


def _compute_penalty(valve: ValveModel) -> float:
    return (
        BACKLASH_PENALTY * bool(valve.deadband)
        + SLIP_PENALTY * bool(valve.slip_jump)
        + CURVATURE_PENALTY * bool(valve.curvature)
    )


def _refit_outputs(fits: Sequence[OutputFit], action_index: int, flows: Signal) -> list[OutputFit]:
    inputs = [*fits[0].inputs[:action_index], flows, *fits[0].inputs[action_index + 1 :]]
    return [refine_fit(replace(fit, inputs=inputs), 5) for fit in fits]


def _propose_valves(
    fits: Sequence[OutputFit], action_index: int, actions: Signal, current: ValveModel, should_scan_slip: bool
) -> list[ValveModel]:
    """Return the valves that look best while the linear models are only linearized."""
    fits = [fit for fit in fits if fit.channels[action_index].get_value("gain")]
    if not fits:
        return [ValveModel()]
    problem = ValveProblem(fits, action_index, actions)
    smooth = replace(_create_ideal_valve(actions), curvature=current.curvature)
    if current.slip_jump:
        proposals = [_search_stick_slip(problem, smooth, [(current.deadband, current.slip_jump)])]
    else:
        proposals = [_search_backlash(problem, smooth)]
    if should_scan_slip:
        # Stick-slip with a jump J averages to a backlash of deadband − J/2.
        jumps = (current.deadband * RELATIVE_SLIP_JUMPS).tolist()
        proposals.append(_search_stick_slip(problem, smooth, [(current.deadband + j / 2, j) for j in jumps]))
    proposals = [_fit_curvature(problem, valve) for valve in proposals]
    return [valve if valve.deadband or valve.curvature else ValveModel() for valve in proposals]


def _search_backlash(problem: ValveProblem, smooth: ValveModel) -> ValveModel:
    deadbands = RELATIVE_DEADBANDS * np.concatenate(problem.actions).std()
    valve = min((replace(smooth, deadband=float(value)) for value in deadbands), key=problem.compute_cost)
    for ratio in (1.2, 1.1, 1.05):
        neighbors = [replace(valve, deadband=valve.deadband * ratio**power) for power in (0, -1, 1)]
        valve = min(neighbors, key=problem.compute_cost)
    gain = problem.compute_cost(smooth) - problem.compute_cost(valve)
    return valve if gain > BACKLASH_PENALTY / 2 else smooth


def list_valve_sensitivities(actions: Signal, valve: ValveModel) -> Sequence[Signal]:
    """Return the changes in flow for more deadband and for more curvature.

    Backlash resembles dead time, so both widen the intervals even if they were not detected.
    """
    ideal = _create_ideal_valve(actions)
    base = replace(valve, center=ideal.center, position_range=ideal.position_range)
    step = max(0.3 * valve.deadband, 0.1 * float(np.concatenate(actions).std()))
    variants = [replace(base, curvature=base.curvature + 1)]
    if not valve.slip_jump:  # a detected jump fixes the deadband precisely
        variants.append(replace(base, deadband=base.deadband + step))
    flows, changes = list(map(base.simulate_flows, actions)), []
    basis = orthonormalize_rows(np.concatenate([flow - flow.mean() for flow in flows])[None])
    for variant in variants:
        change = [variant.simulate_flows(values) - flow for values, flow in zip(actions, flows, strict=True)]
        centered = np.concatenate([values - values.mean() for values in change])
        # On an action with two levels, either one only rescales the gain.
        if remove_span(centered, basis).std() > MIN_DISTINCT_FRACTION * centered.std() + 1e-9 * step:
            changes.append(change)
    return changes


def _create_ideal_valve(actions: Signal) -> ValveModel:
    values = np.concatenate(actions)
    return ValveModel(center=float(values.mean()), position_range=(float(values.min()), float(values.max())))


def _search_stick_slip(
    problem: ValveProblem, smooth: ValveModel, starts: Sequence[tuple[float, float]]
) -> ValveModel:
    """Refine the best (deadband, slip jump) of `starts` by a pattern search, because the cost is rugged."""

    def select_best(pairs: Sequence[tuple[float, float]]) -> ValveModel:
        valves = (replace(smooth, deadband=max(deadband, jump), slip_jump=jump) for deadband, jump in pairs)
        return min(valves, key=problem.compute_cost)

    valve = select_best(starts)
    for radius in (0.1, 0.05, 0.025):
        factors = itertools.product((1, 1 - radius, 1 + radius), (1, 1 - radius / 12, 1 + radius / 12))
        valve = select_best([(valve.deadband * a, valve.slip_jump * b) for a, b in factors])
    return valve


def _fit_curvature(problem: ValveProblem, valve: ValveModel) -> ValveModel:
    straight = replace(valve, curvature=0.0)
    max_curvature = MAX_GAIN_CHANGE / max(abs(limit - valve.center) for limit in valve.position_range)
    residuals = problem.compute_residuals(straight)
    direction = 10 * (residuals - problem.compute_residuals(replace(valve, curvature=max_curvature / 10)))
    fraction = np.clip(direction @ residuals / (direction @ direction + 1e-9), -1, 1)
    curved = replace(valve, curvature=float(fraction * max_curvature))
    return curved if residuals @ residuals - problem.compute_cost(curved) > CURVATURE_PENALTY else straight
