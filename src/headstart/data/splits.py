"""Training, validation and test splits of a log: by episode, or by time block if episodes are few."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from headstart.data.log import Log

type Indices = NDArray[np.intp]

TARGET_BLOCK_COUNT = 30  # long episodes are divided until there are about this many blocks
MIN_BLOCK_COUNT = 10
MIN_BLOCK_LENGTH_LIMIT, MAX_BLOCK_LENGTH_LIMIT = 20, 1000  # steps
MIN_HORIZON_PERIODS = 10  # control periods
MAX_HORIZON_STEPS = 200  # exceeded only to reach MIN_HORIZON_PERIODS
TEST_FRACTION, VALIDATION_FRACTION = 0.2, 0.15  # of the usable blocks
MIN_HELD_OUT_BLOCKS, MAX_HELD_OUT_BLOCKS = 3, 200  # in each of the validation and test sets


class Windows(NamedTuple):
    """Row ranges of `horizon` steps. A window is shorter only if its episode terminates."""

    start_indices: Indices
    lengths: Indices
    block_indices: Indices
    horizon: int

    def get_row_indices(self) -> Indices:
        """Return log rows, shape (horizon, window_count). Short windows are padded with earlier rows."""
        steps = np.arange(self.horizon)[:, None]
        padding_offsets = steps % np.maximum(self.lengths - 1, 1)
        return self.start_indices + np.where(steps < self.lengths, steps, padding_offsets)

    def get_valid_mask(self) -> NDArray[np.bool_]:
        """Return a mask of shape (horizon, window_count) that is false for padding."""
        return np.arange(self.horizon)[:, None] < self.lengths

    def select_windows(self, selection: Indices | NDArray[np.bool_]) -> Windows:
        """Return the windows chosen by an index array or a boolean mask."""
        return Windows(
            self.start_indices[selection],
            self.lengths[selection],
            self.block_indices[selection],
            self.horizon,
        )


@dataclass(frozen=True)
class Blocks:
    """Contiguous row ranges of a log. None crosses an episode end or a gap."""

    start_indices: Indices
    lengths: Indices
    is_terminal: NDArray[np.bool_]  # whether the block's last transition is terminated

    def __len__(self) -> int:
        return len(self.start_indices)

    def select_blocks(self, selection: Indices | NDArray[np.bool_]) -> Self:
        """Return the blocks chosen by an index array or a boolean mask."""
        return type(self)(self.start_indices[selection], self.lengths[selection], self.is_terminal[selection])

    def get_row_indices(self) -> Indices:
        """Return the log rows of all blocks, concatenated in block order."""
        output_starts = self.lengths.cumsum() - self.lengths
        return np.arange(self.lengths.sum()) + np.repeat(self.start_indices - output_starts, self.lengths)

    def skip_initial_steps(self, step_counts: Indices) -> Self:
        """Remove the first `step_counts[i]` rows of block i."""
        return type(self)(self.start_indices + step_counts, self.lengths - step_counts, self.is_terminal)

    def create_windows(self, horizon: int, max_count: int) -> Windows:
        """Return at most `max_count` evenly spaced, non-overlapping windows of `horizon` steps."""
        counts = np.where(self.is_terminal, -(-self.lengths // horizon), self.lengths // horizon)
        # Beyond the longest block, a surviving episode would have been truncated. Keeping the terminations
        # in that range would bias the sample, so they are excluded too.
        counts = np.minimum(counts, max(int(self.lengths.max()) // horizon, 1))
        block_indices = np.repeat(np.arange(len(self)), counts)
        offsets = horizon * (np.arange(len(block_indices)) - (counts.cumsum() - counts)[block_indices])
        windows = Windows(
            start_indices=self.start_indices[block_indices] + offsets,
            lengths=np.minimum(self.lengths[block_indices] - offsets, horizon),
            block_indices=block_indices,
            horizon=horizon,
        )
        window_count = len(block_indices)
        selection = np.linspace(0, window_count - 1, min(max_count, window_count)).astype(int)
        return windows.select_windows(selection)


@dataclass(frozen=True)
class DataSplit:
    """Candidates are selected on `validation_blocks`, and the winner is evaluated on `test_blocks`."""

    training_blocks: Blocks
    validation_blocks: Blocks
    test_blocks: Blocks
    horizon: int  # evaluation horizon, in log steps

    def merge_validation_into_training(self) -> Self:
        """Return the split for a run with a single candidate, which needs no validation set."""
        training, validation = self.training_blocks, self.validation_blocks
        merged = Blocks(
            np.append(training.start_indices, validation.start_indices),
            np.append(training.lengths, validation.lengths),
            np.append(training.is_terminal, validation.is_terminal),
        )
        return replace(self, training_blocks=merged, validation_blocks=validation.select_blocks(np.arange(0)))


def create_blocks(log: Log) -> Blocks:
    """Divide each contiguous segment of `log` into blocks of nearly equal length."""
    max_length = int(np.clip(len(log) // TARGET_BLOCK_COUNT, MIN_BLOCK_LENGTH_LIMIT, MAX_BLOCK_LENGTH_LIMIT))
    max_length = max(max_length, 2 * MIN_HORIZON_PERIODS * log.steps_per_period)
    offsets = log.compute_segment_offsets()
    segment_lengths = np.diff(np.flatnonzero(offsets == 0), append=len(log))
    block_counts = -(-segment_lengths // max_length)
    row_block_counts = np.repeat(block_counts, segment_lengths)
    row_segment_lengths = np.repeat(segment_lengths, segment_lengths)
    # A block starts wherever offset * block_count / segment_length passes an integer.
    start_indices = np.flatnonzero(offsets * row_block_counts % row_segment_lengths < row_block_counts)
    lengths = np.diff(start_indices, append=len(log))
    return Blocks(start_indices, lengths, log.terminated[start_indices + lengths - 1])


def _exclude_manual_blocks(log: Log, blocks: Blocks, block_indices: Indices) -> Indices:
    """Held-out blocks give the old controller's score, so they exclude manual mode if enough others exist."""
    if log.is_manual is None:
        return block_indices
    is_manual = log.is_manual[:, ~log.is_manual.all(axis=0)].any(axis=1)
    automatic_indices = block_indices[~np.logical_or.reduceat(is_manual, blocks.start_indices)[block_indices]]
    return automatic_indices if len(automatic_indices) >= MIN_BLOCK_COUNT else block_indices


def split_log(log: Log) -> DataSplit | None:
    """Split `log` independently of the run's seed. Return None if it is too short or too fragmented."""
    blocks = create_blocks(log)
    min_horizon = MIN_HORIZON_PERIODS * log.steps_per_period
    # A terminated block supports any horizon, because its outcome is known.
    supported_horizons = np.where(blocks.is_terminal, blocks.lengths.max(), blocks.lengths)
    horizon = int(np.quantile(supported_horizons, 0.1, weights=blocks.lengths, method="inverted_cdf"))
    horizon = min(horizon, max(MAX_HORIZON_STEPS, min_horizon))
    horizon -= horizon % log.steps_per_period

    usable_indices = np.random.default_rng(0).permutation(np.flatnonzero(supported_horizons >= horizon))
    usable_indices = _exclude_manual_blocks(log, blocks, usable_indices)
    if len(usable_indices) < MIN_BLOCK_COUNT:
        return None
    if horizon < min_horizon and not blocks.is_terminal[usable_indices].all():
        return None
    test_count, validation_count = (
        int(np.clip(fraction * len(usable_indices), MIN_HELD_OUT_BLOCKS, MAX_HELD_OUT_BLOCKS))
        for fraction in (TEST_FRACTION, VALIDATION_FRACTION)
    )
    test_indices = np.sort(usable_indices[:test_count])
    validation_indices = np.sort(usable_indices[test_count : test_count + validation_count])
    training_indices = np.setdiff1d(np.arange(len(blocks)), [*test_indices, *validation_indices])
    return DataSplit(
        training_blocks=blocks.select_blocks(training_indices),
        validation_blocks=blocks.select_blocks(validation_indices),
        test_blocks=blocks.select_blocks(test_indices),
        horizon=max(horizon, 1),
    )
