import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import trim_mean

from headstart.evaluation.bootstrap import BootstrapInterval


def test_interquartile_mean_ignores_outliers_and_one_score_has_no_interval():
    assert BootstrapInterval.from_scores([1000, 1, 2, 3, 4, 5, 6, -1000]).iqm == 3.5
    assert BootstrapInterval.from_scores([7]) == (7, None, None)


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=20))
def test_interval_lies_within_the_range_of_the_scores(scores):
    iqm, low, high = BootstrapInterval.from_scores(scores)
    assert iqm == pytest.approx(trim_mean(scores, 0.25), abs=1e-6)
    assert min(scores) - 1e-6 <= low <= high <= max(scores) + 1e-6


def test_interval_has_about_90_percent_coverage():
    intervals = map(BootstrapInterval.from_scores, np.random.default_rng(0).normal(size=(200, 20)))
    assert 0.83 < np.mean([low < 0 < high for _, low, high in intervals]) < 0.96
