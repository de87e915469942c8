"""Comparing simulated steps with the support of the log: the states and actions that it contains."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.data.splits import Blocks, Windows
from headstart.evaluation.model_fitting import FloatArray
from headstart.evaluation.simulator import MIN_REACH_PROBABILITY, PlantSimulator, SimulatedTrajectories

MAX_REFERENCE_STEPS, MAX_QUERY_STEPS = 20_000, 2000  # of the nearest-neighbor search
# A step is out of support if its distance from the training data exceeds both this multiple of the
# held-out steps' 95th percentile, and this many standard deviations.
DISTANCE_FACTOR, MIN_DISTANCE = 2.0, 1.0
BIN_COUNT, MIN_STEPS_PER_BIN = 16, 20
ACTION_TOLERANCE = 0.1  # the fraction of its logged range by which an action may leave a bin's range
MIN_VIOLATION_FRACTION, MAX_VIOLATION_COUNT = 0.01, 3  # for a violation to be reported


class StepSample(NamedTuple):
    obs: FloatArray  # [step, observation], without the history
    action: NDArray[Any]


class SupportViolation(NamedTuple):
    """One action against one observation: the logged range in each bin, and the policy's steps."""

    observation_name: str
    action_name: str
    bin_edges: FloatArray  # of the observation
    logged_ranges: FloatArray  # [bin, 2]: the lowest and highest action, or NaN in a sparse bin
    points: FloatArray  # [step, 2]: the simulated observation and action
    is_outside: NDArray[np.bool_]  # [step]

    def format_finding(self) -> str:
        """Describe the bin with the most violations."""
        bin_indices = np.digitize(self.points[:, 0], self.bin_edges[1:-1])
        worst_bin = np.bincount(bin_indices[self.is_outside]).argmax()
        low, high = self.logged_ranges[worst_bin]
        action = np.median(self.points[self.is_outside & (bin_indices == worst_bin), 1])
        logged_range = f"at {low:.4g}" if low == high else f"within {low:.4g} to {high:.4g}"
        bin_low, bin_high = self.bin_edges[worst_bin : worst_bin + 2]
        return (
            f"With {self.observation_name!r} from {bin_low:.4g} to {bin_high:.4g}, "
            f"the log kept {self.action_name!r} {logged_range}, and the policy gives {action:.4g}."
        )


def sample_simulated_steps(trajectories: SimulatedTrajectories) -> StepSample:
    """Return a fixed random subset of the steps that are likely to be reached."""
    is_reached = trajectories.compute_reach_probability() > MIN_REACH_PROBABILITY
    indices = _subsample_values(np.arange(is_reached.sum()), MAX_QUERY_STEPS)
    return StepSample(trajectories.obs[:-1][is_reached][indices], trajectories.action[is_reached][indices])


def compute_out_of_support_fraction(
    simulator: PlantSimulator, simulated: StepSample, held_out_windows: Windows, training_blocks: Blocks
) -> float:
    """Return the fraction of `simulated` that is much further from the training data than held-out steps."""

    def compute_model_inputs(steps: StepSample) -> FloatArray:
        obs = steps.obs * simulator.statistics.input_mask
        return np.hstack([obs, simulator.compute_action_features(steps.action)])

    training_rows = _subsample_values(training_blocks.get_row_indices(), MAX_REFERENCE_STEPS)
    held_out_rows = held_out_windows.get_row_indices()[held_out_windows.get_valid_mask()]
    references = compute_model_inputs(_get_logged_steps(simulator, training_rows))
    held_out = _get_logged_steps(simulator, _subsample_values(held_out_rows, MAX_QUERY_STEPS))
    held_out_distances = _compute_nearest_distances(compute_model_inputs(held_out), references)
    threshold = max(DISTANCE_FACTOR * float(np.quantile(held_out_distances, 0.95)), MIN_DISTANCE)
    return float((_compute_nearest_distances(compute_model_inputs(simulated), references) > threshold).mean())


def find_support_violations(simulator: PlantSimulator, simulated: StepSample) -> list[SupportViolation]:
    """Return the (observation, action) pairs in which `simulated` leaves the log, most frequent first."""
    logged = _get_logged_steps(simulator, np.arange(len(simulator.log)))
    logged_actions, actions = (steps.action.reshape(len(steps.action), -1) for steps in (logged, simulated))
    violations = []
    for observation_index, observation_name in enumerate(simulator.observation_names):
        logged_values, values = logged.obs[:, observation_index], simulated.obs[:, observation_index]
        edges = np.histogram_bin_edges(logged_values, BIN_COUNT)
        logged_bins, bins = np.digitize(logged_values, edges[1:-1]), np.digitize(values, edges[1:-1])
        ranges = np.full((BIN_COUNT, 2, logged_actions.shape[1]), np.nan, np.float32)
        for bin_index in np.flatnonzero(np.bincount(logged_bins) >= MIN_STEPS_PER_BIN):
            bin_actions = logged_actions[logged_bins == bin_index]
            ranges[bin_index] = bin_actions.min(0), bin_actions.max(0)
        excess = np.fmax(ranges[bins, 0] - actions, actions - ranges[bins, 1]) / np.ptp(
            logged_actions, axis=0
        )
        violations += [
            SupportViolation(
                observation_name,
                action_name,
                edges,
                ranges[..., action_index],
                np.c_[values, actions[:, action_index]],
                excess[:, action_index] > ACTION_TOLERANCE,
            )
            for action_index, action_name in enumerate(simulator.log.action_space.names)
        ]
    frequent = [violation for violation in violations if violation.is_outside.mean() > MIN_VIOLATION_FRACTION]
    return sorted(frequent, key=lambda violation: -violation.is_outside.mean())[:MAX_VIOLATION_COUNT]


def _get_logged_steps(simulator: PlantSimulator, rows: NDArray[np.intp]) -> StepSample:
    return StepSample(simulator.drop_history(simulator.log.obs[rows]), simulator.log.action[rows])


def _subsample_values(values: NDArray[Any], max_count: int) -> NDArray[Any]:
    return np.random.default_rng(0).permutation(values)[:max_count]


def _compute_nearest_distances(queries: FloatArray, references: FloatArray) -> FloatArray:
    """Return the Euclidean distance from each query to its nearest reference, in standard deviations."""
    mean, scale = references.mean(0), np.where(np.ptp(references, axis=0) > 0, references.std(0), np.inf)
    queries, references = (queries - mean) / scale, (references - mean) / scale
    squared_norms = (references**2).sum(1)
    squared_distances = [
        (squared_norms - 2 * chunk @ references.T).min(1) + (chunk**2).sum(1)
        for chunk in np.array_split(queries, 10)  # chunks bound the memory
    ]
    return np.sqrt(np.maximum(np.hstack(squared_distances), 0))
