import numpy as np
import polars as pl
import pytest

import headstart as hs
from headstart.data.compression import find_measured_values
from headstart.data.prepare import prepare_log
from headstart.data.tables.scan_grid import find_scan_grid
from support.loop_logs import LOOP_OPTIONS, create_compressed_export, create_loop_frame, find_stored_rows

FRAME = create_loop_frame()
STORED_ROWS = find_stored_rows(FRAME["PV"].to_numpy(), 0.15)
EXPORT_OPTIONS = LOOP_OPTIONS | {"long": ["Tag", "Value"], "hold": {"PV": "SP"}, "exogenous": ["FLOW"]}


def find_measured_rows(log):
    return np.flatnonzero(find_measured_values(log)[:, 1])


@pytest.mark.parametrize(("period", "min_scan_count"), [(10, 1), (0.25, 1), (7.5, 3), (1 / 3, 2)])
def test_scan_grid_is_found_despite_jitter(period, min_scan_count):
    rng = np.random.default_rng(0)
    scans = [np.cumsum(rng.integers(min_scan_count, 12, 300)) for _ in range(3)]
    times = [1e6 + period * (indices + rng.uniform(0, 0.08, 300)) for indices in scans]
    grid = find_scan_grid(times)
    assert grid.period == pytest.approx(period, rel=1e-4)
    np.testing.assert_allclose(np.diff(grid.snap_times(times[0])) / grid.period, np.diff(scans[0]), atol=1e-6)


def test_regular_and_random_timestamps_have_no_scan_grid():
    assert find_scan_grid([np.arange(100.0), 5 * np.arange(20.0)]) is None
    assert find_scan_grid([np.cumsum(np.random.default_rng(0).uniform(5, 60, 500))]) is None


def test_compressed_export_has_the_scan_period_and_marks_stored_rows():
    log = hs.read_log(create_compressed_export(FRAME), **EXPORT_OPTIONS)
    assert log.period == 10
    rows = find_measured_rows(log)
    np.testing.assert_array_equal(rows, STORED_ROWS[: len(rows)])
    np.testing.assert_allclose(log.obs[rows, 1], FRAME["PV"].to_numpy()[rows], rtol=1e-6)


def test_resampled_export_is_modeled_at_its_scan_period():
    log = prepare_log(hs.read_log(create_compressed_export(FRAME), **EXPORT_OPTIONS, period=30))
    assert (log.period, log.steps_per_period) == (30, 3)
    np.testing.assert_array_equal(find_measured_rows(log)[:100], STORED_ROWS[:100])


def test_held_and_interpolated_values_are_detected_in_a_wide_table():
    rows, stored_rows = np.arange(len(FRAME)), np.arange(0, len(FRAME), 7)
    values = FRAME["PV"].to_numpy()
    held = values[STORED_ROWS[np.searchsorted(STORED_ROWS, rows, side="right") - 1]]
    held_log = hs.read_log(FRAME.with_columns(PV=held), **LOOP_OPTIONS)
    np.testing.assert_array_equal(find_measured_rows(held_log), STORED_ROWS[len(held_log) > STORED_ROWS])
    interpolated = np.interp(rows, stored_rows, values[stored_rows]).round(4)
    knots = find_measured_rows(hs.read_log(FRAME.with_columns(PV=interpolated), **LOOP_OPTIONS))
    assert set(knots[:-1]) <= set(stored_rows)
    assert len(knots) > 0.9 * len(stored_rows)


def test_quantized_sensor_is_not_taken_for_compression():
    frame = FRAME.with_columns((pl.col("PV") / 0.3).round() * 0.3)
    assert find_measured_values(hs.read_log(frame, **LOOP_OPTIONS)).all()
