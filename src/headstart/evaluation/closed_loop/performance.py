"""The paired comparison of a policy with the controller that made the log."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from headstart.algorithms.pid.tuning import ActionLimits
from headstart.algorithms.pid.validation import resolve_output_weights, resolve_travel_weights
from headstart.algorithms.pid.windows import select_automatic_windows, simulate_valves
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.transfer_function import FloatArray
from headstart.evaluation.closed_loop.intervals import compare_block_means
from headstart.evaluation.closed_loop.results import Performance
from headstart.evaluation.closed_loop.simulator import BatchedPolicy, ClosedLoopSimulator

# Maps observations and actions, each [row_count, column_count], to one value for each row.
type RowFunction = Callable[[FloatArray, FloatArray], ArrayLike]

BLOCK_DURATION = 20.0  # in units of 1 / critical frequency, so that blocks are nearly independent
MIN_BLOCK_COUNT, MAX_BLOCK_COUNT = 4, 20
MIN_WINDOW_ROW_COUNT, MAX_WINDOW_ROW_COUNT = 6000, 20_000
MAX_TOTAL_ROW_COUNT = 60_000
MAX_NEW_VIOLATION_FRACTION = 0.002  # of the rows
DIVERGED_VALUE = 1e30  # replaces NaN


@dataclass(frozen=True, kw_only=True, eq=False)
class Objective:
    """What the comparison counts.

    Attributes:
        output_weights: [output_count]; see `resolve_output_weights`.
        action_change_cost: The cost of one unit of |action change|; a scalar or [action_count].
        compute_extra_cost: A further cost for each row, such as a negated reward.
        check_limits: Whether each row is within the user's limits.
    """

    output_weights: ArrayLike | None = None
    action_change_cost: ArrayLike = 0.0
    compute_extra_cost: RowFunction | None = None
    check_limits: RowFunction | None = None


def compare_performance(
    policy: BatchedPolicy,
    models: Sequence[LinearPlantModel],
    recordings: Sequence[Recording],
    limits: ActionLimits,
    *,
    objective: Objective,
    frequency: float,
) -> Performance | None:
    """Replay the rows in automatic mode under `policy`, or return None if they are too few.

    Args:
        frequency: The lowest critical frequency, in rad/s.
    """
    output_weights = resolve_output_weights(recordings, objective.output_weights)
    travel_weights = resolve_travel_weights(objective.action_change_cost, len(limits.span))
    block_row_count = BLOCK_DURATION / frequency / models[0].period
    window_row_count = int(np.clip(10 * block_row_count, MIN_WINDOW_ROW_COUNT, MAX_WINDOW_ROW_COUNT))
    windows = select_automatic_windows(recordings, window_row_count, MAX_TOTAL_ROW_COUNT)
    row_count = sum(window.row_count for window in windows)
    block_count = min(int(row_count / block_row_count), MAX_BLOCK_COUNT)
    if block_count < MIN_BLOCK_COUNT:
        return None
    output_count = len(output_weights)
    held = np.flatnonzero(np.isfinite([window.setpoints[0] for window in windows]).all(axis=0))
    context = np.vstack([np.hstack([window.setpoints, window.disturbances]) for window in windows])
    window_starts = np.cumsum([0, *(window.row_count for window in windows[:-1])])
    block_edges = np.linspace(0, row_count, block_count + 1).astype(int)

    def compute_block_means(outputs: FloatArray, actions: FloatArray) -> FloatArray:
        """Return [(cost, time within limits, errors, travels), block_count]."""
        observations = np.hstack([outputs, context])
        errors = abs(context[:, :output_count] - outputs)[:, held]
        travels = abs(np.diff(actions, axis=0, prepend=actions[:1]))
        travels[window_starts] = 0
        cost = errors @ output_weights[held] + travels @ travel_weights
        if objective.compute_extra_cost:
            cost += objective.compute_extra_cost(observations, actions)
        rows = np.column_stack([cost, check_rows(outputs, actions), errors, travels])
        return np.add.reduceat(np.nan_to_num(rows, nan=DIVERGED_VALUE), block_edges[:-1]).T / np.diff(
            block_edges
        )

    def check_rows(outputs: FloatArray, actions: FloatArray) -> BoolArray:
        observations = np.hstack([outputs, context])
        is_within = objective.check_limits(observations, actions) if objective.check_limits else True
        return np.broadcast_to(is_within, row_count).astype(bool)

    logged = np.vstack([w.outputs for w in windows]), np.vstack([w.actions for w in windows])
    old, was_within = compute_block_means(*logged), check_rows(*logged)
    runs = list(zip(*replay_windows(policy, models, windows, limits), strict=True))
    violation_fractions = [np.mean(was_within & ~check_rows(*run)) for run in runs]
    new = np.stack([compute_block_means(*run) for run in runs], axis=1)
    cost, time_within_limits, *comparisons = map(compare_block_means, old, new, strict=True)
    return Performance(
        cost=cost,
        errors=dict(zip(held.tolist(), comparisons, strict=False)),
        travels=tuple(comparisons[len(held) :]),
        time_within_limits=time_within_limits if objective.check_limits else None,
        keeps_limits=bool(np.median(violation_fractions) <= MAX_NEW_VIOLATION_FRACTION),
        row_count=row_count,
    )


def replay_windows(
    policy: BatchedPolicy,
    models: Sequence[LinearPlantModel],
    windows: Sequence[Recording],
    limits: ActionLimits,
) -> tuple[FloatArray, FloatArray]:
    """Return the outputs and actions had `policy` taken over at the start of each window.

    Each is [model_count, row_count, column_count], with the windows' rows one after another.
    """
    results: dict[int, tuple[FloatArray, FloatArray]] = {}
    # Windows run in one batch if their lengths are within a factor of 4, which bounds the padding.
    size_classes = np.array([window.row_count.bit_length() // 2 for window in windows])
    for size_class in np.unique(size_classes):
        indices = np.flatnonzero(size_classes == size_class).tolist()
        group = [windows[index] for index in indices]
        observations = _stack_padded([np.hstack([w.outputs, w.setpoints, w.disturbances]) for w in group])
        positions = np.stack(
            [_stack_padded([simulate_valves(w.actions, model.valves) for w in group]) for model in models],
            axis=1,
        )
        simulator = ClosedLoopSimulator(policy, models, limits, positions[0, 0], has_stiction=True)
        outputs, actions = simulator.run_steps(observations, positions)
        for run, (index, window) in enumerate(zip(indices, group, strict=True)):
            results[index] = outputs[: window.row_count, :, run], actions[: window.row_count, :, run]
    all_outputs, all_actions = zip(*(results[index] for index in range(len(windows))), strict=True)
    return np.concatenate(all_outputs).swapaxes(0, 1), np.concatenate(all_actions).swapaxes(0, 1)


def _stack_padded(signals: Sequence[FloatArray]) -> FloatArray:
    row_count = max(map(len, signals))
    return np.stack(
        [np.pad(signal, ((0, row_count - len(signal)), (0, 0)), "edge") for signal in signals], axis=1
    )
