import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from headstart.data.splits import split_log


@given(st.lists(st.integers(1, 400), min_size=1, max_size=40))
def test_splits_partition_the_log_and_windows_stay_within_episodes(lengths):
    steps = np.arange(sum(lengths))
    truncated = np.isin(steps + 1, np.cumsum(lengths))
    log = hs.Log.from_arrays(steps, steps / 2, steps, steps + 1, truncated=truncated)
    if split := split_log(log):
        parts = split.training_blocks, split.validation_blocks, split.test_blocks
        np.testing.assert_array_equal(np.sort(np.hstack([part.get_row_indices() for part in parts])), steps)
        rows = split.test_blocks.create_windows(split.horizon, 50).get_row_indices()
        assert np.isin(rows, split.test_blocks.get_row_indices()).all()
        assert not log.truncated[rows[:-1]].any()
    else:
        assert sum(length for length in lengths if length >= 20) < 400
