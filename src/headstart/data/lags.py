"""Selection of history lengths by the cross-validated prediction error of ridge regressions.

The regressions are linear in the history, with random Fourier features of the current observation and action.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.core.history import HistoryLengths
from headstart.core.spaces import get_observation_names
from headstart.data.history import add_history
from headstart.data.log import Log
from headstart.data.splits import Blocks

OBSERVATION_LAG_CANDIDATES = (0, 1, 2, 4, 8)
ACTION_LAG_CANDIDATES = (0, 1, 2, 4, 6, 8, 12, 16, 24, 32)
MAX_HISTORY_SIZE = 64  # elements per observation
MAX_TOTAL_HISTORY_SIZE = 2e7  # elements over the whole log
MAX_FITTED_ROWS = 30_000
MAX_RANDOM_FEATURES = 256
FOLD_COUNT = 3
MAX_ROLLOUTS_PER_FOLD = 200
MAX_ROLLOUT_STEPS = 20
MAX_SQUARED_ERROR = 4  # clips outliers and diverging rollouts
# A longer history must reduce the error by more than the relative plus the absolute tolerance.
RELATIVE_TOLERANCE = 0.12
ROLLOUT_TOLERANCE = 0.01  # standard deviations of the observations
ONE_STEP_TOLERANCE = 0.05  # standard deviations of their one-step changes
MAX_SMALL_PLANT_SIZE = 4  # endogenous observations


class RequiredHistoryLengths(NamedTuple):
    """The history lengths for a policy and for a dynamics model.

    Under feedback, a model with autocorrelated errors misestimates the plant's gain. For a small plant, where
    history is cheap, the dynamics model's history must therefore also minimize the one-step error.
    """

    policy: HistoryLengths = HistoryLengths()
    dynamics: HistoryLengths = HistoryLengths()


class PredictionErrors(NamedTuple):
    """Normalized root-mean-square errors on held-out rows."""

    rollout: float
    one_step: float


class Fold(NamedTuple):
    """The normal equations of a fold's training rows, and the rows at which its held-out rollouts start."""

    gram_matrix: NDArray[np.float64]
    cross_moments: NDArray[np.float64]
    start_indices: NDArray[np.intp]


def select_history_lengths(log: Log, blocks: Blocks) -> RequiredHistoryLengths:
    """Return the shortest histories whose cross-validated error on `blocks` is close to the lowest."""
    observation_size = len(get_observation_names(log.observation_space))
    max_size = min(MAX_HISTORY_SIZE, MAX_TOTAL_HISTORY_SIZE / len(log))
    max_lag = np.median(log.compute_segment_offsets()) / 2
    candidates = [
        HistoryLengths(observation_lag, action_lag)
        for observation_lag, action_lag in product(OBSERVATION_LAG_CANDIDATES, ACTION_LAG_CANDIDATES)
        if observation_lag * observation_size + action_lag * log.action_space.size <= max_size
        and max(observation_lag, action_lag) <= max_lag
    ]
    if len(candidates) == 1:
        return RequiredHistoryLengths()
    order = np.random.default_rng(0).permutation(len(blocks))
    blocks = blocks.select_blocks(np.sort(order[blocks.lengths[order].cumsum() <= MAX_FITTED_ROWS]))
    max_lengths = HistoryLengths(*np.max(candidates, 0).tolist())
    models = RidgeLagModels(log.select_rows(np.sort(blocks.get_row_indices())), max_lengths)
    errors = {lengths: models.compute_errors(lengths) for lengths in candidates}

    def select_shortest(scores: dict[HistoryLengths, float], tolerance: float) -> HistoryLengths:
        threshold = min(scores.values()) * (1 + RELATIVE_TOLERANCE) + tolerance
        acceptable = [lengths for lengths, score in scores.items() if score <= threshold]
        return min(acceptable, key=lambda lengths: (sum(lengths), errors[lengths]))

    rollout_errors = {lengths: error.rollout for lengths, error in errors.items()}
    policy_lengths = select_shortest(rollout_errors, ROLLOUT_TOLERANCE)
    if observation_size - len(log.exogenous) > MAX_SMALL_PLANT_SIZE:
        return RequiredHistoryLengths(policy_lengths, policy_lengths)
    one_step_errors = {
        lengths: error.one_step
        for lengths, error in errors.items()
        if np.all(np.array(lengths) >= policy_lengths)
    }
    return RequiredHistoryLengths(policy_lengths, select_shortest(one_step_errors, ONE_STEP_TOLERANCE))


def _compute_column_scales(columns: NDArray[Any]) -> NDArray[Any]:
    """Return each column's standard deviation, or infinity if it is constant, so that division zeroes it."""
    return np.where(np.ptp(columns, axis=0) > 0, columns.std(0), np.inf)


class RidgeLagModels:
    """Ridge regressions for all history lengths up to `max_lengths`, which share their normal equations."""

    def __init__(self, log: Log, max_lengths: HistoryLengths) -> None:
        log = add_history(log, max_lengths)
        assert log.history is not None
        self.history = log.history
        self.observation_size = len(log.history.endogenous_mask)
        self.action_size = log.action_space.size
        self.obs = log.obs  # with history
        self.next_obs = log.next_obs[:, : self.observation_size]  # without history
        self.actions = log.action_space.compute_features(log.action_space.encode_action(log.action))

        # Setpoints do not affect the plant, so they get zero weight.
        task = log.build_task_spec()
        is_plant_input = [True] * self.action_size
        is_plant_input += [
            name not in task.setpoints for name in get_observation_names(log.observation_space)
        ]
        inputs = np.hstack([self.actions, self.obs])
        self.input_mean = inputs.mean(0)
        self.input_weights = is_plant_input / _compute_column_scales(inputs)

        rng = np.random.default_rng(0)
        input_size = self.observation_size + self.action_size
        feature_count = min(MAX_RANDOM_FEATURES, len(log) // 50)
        self.projection = rng.normal(0, input_size**-0.5, (input_size, feature_count))
        self.phases = rng.normal(size=feature_count)

        changes = self.next_obs - self.obs[:, : self.observation_size]
        self.change_scales = _compute_column_scales(changes)
        offsets, max_lag = log.compute_segment_offsets(), max(max_lengths)
        is_usable = (offsets >= max_lag) & ~log.terminated
        self.horizon = 1
        if is_usable.any():
            self.horizon = int(np.clip(np.median(offsets[is_usable]) - max_lag, 1, MAX_ROLLOUT_STEPS))
        self.folds = self._create_folds(changes, offsets, is_usable)

    def _create_folds(
        self, changes: NDArray[Any], offsets: NDArray[np.intp], is_usable: NDArray[np.bool_]
    ) -> list[Fold]:
        """Assign five interleaved, contiguous row ranges to each fold."""
        rows = np.arange(len(changes))
        fold_indices = rows * (5 * FOLD_COUNT) // len(rows) % FOLD_COUNT
        features = self._compute_features(self.obs, self.actions)
        last_rows = np.minimum(rows + self.horizon - 1, len(rows) - 1)
        is_start = is_usable & is_usable[last_rows] & (offsets[last_rows] == offsets + self.horizon - 1)
        folds = []
        for fold_index in range(FOLD_COUNT):
            is_training = is_usable & (fold_indices != fold_index)
            design = features[is_training]
            start_indices = np.flatnonzero(is_start & (fold_indices == fold_index))
            stride = len(start_indices) // MAX_ROLLOUTS_PER_FOLD + 1
            folds.append(Fold(design.T @ design, design.T @ changes[is_training], start_indices[::stride]))
        return folds

    def _compute_features(self, obs: NDArray[Any], actions: NDArray[Any]) -> NDArray[np.float64]:
        """Return the columns: intercept, random features, action, observation, history."""
        inputs = (np.hstack([actions, obs]) - self.input_mean) * self.input_weights
        angles = inputs[:, : len(self.projection)] @ self.projection + self.phases
        return np.hstack([np.ones((len(inputs), 1)), np.sin(angles.astype(np.float32)), inputs])

    def _fit_weights(self, fold: Fold, lengths: HistoryLengths) -> NDArray[np.float64]:
        """Solve the ridge regression. History features beyond `lengths` get zero weight."""
        history, random_feature_count = self.history, len(self.phases)
        observation_lag, action_lag = lengths
        is_active = np.r_[
            np.ones(1 + random_feature_count + self.action_size + self.observation_size, bool),
            np.arange(history.differences_size) < observation_lag * self.observation_size,
            np.arange(history.size - history.differences_size) < action_lag * self.action_size,
        ]
        linear_feature_count = is_active.sum() - 1 - random_feature_count
        penalties = np.r_[1e-6, np.ones(random_feature_count), np.full(linear_feature_count, 1e-2)]
        weights = np.zeros_like(fold.cross_moments)
        weights[is_active] = np.linalg.solve(
            fold.gram_matrix[np.ix_(is_active, is_active)] + np.diag(penalties), fold.cross_moments[is_active]
        )
        return weights

    def compute_errors(self, lengths: HistoryLengths) -> PredictionErrors:
        """Fit each fold with a history of `lengths`, and roll it out open loop on its held-out rows."""
        history, size = self.history, self.observation_size
        observation_weights = self.input_weights[self.action_size : self.action_size + size]
        rollout_squares, one_step_squares = [np.zeros(1)], [np.zeros(1)]
        for fold in self.folds:
            weights = self._fit_weights(fold, lengths)
            obs = self.obs[fold.start_indices]
            for step in range(self.horizon):
                rows = fold.start_indices + step
                current, past = obs[:, :size], obs[:, size:]
                actions, target = self.actions[rows], self.next_obs[rows]
                predicted_change = self._compute_features(obs, actions) @ weights
                change = np.where(history.endogenous_mask, predicted_change, target - current)
                obs = np.hstack([current + change, history.push_step(past, change, actions, np)])
                error = current + change - target
                rollout_squares.append(_compute_clipped_mse(error * observation_weights))
                if step == 0:
                    one_step_squares.append(_compute_clipped_mse(error / self.change_scales))
        endogenous_fraction = max(np.mean(history.endogenous_mask), 1e-9)
        return PredictionErrors(
            rollout=float(np.sqrt(np.hstack(rollout_squares).mean() / endogenous_fraction)),
            one_step=float(np.sqrt(np.hstack(one_step_squares).mean() / endogenous_fraction)),
        )


def _compute_clipped_mse(errors: NDArray[Any]) -> NDArray[np.float64]:
    return np.minimum(errors**2, MAX_SQUARED_ERROR).mean(1)
