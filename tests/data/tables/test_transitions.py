"""Conversion of rows to transitions: alignment, gaps, terminations and resampling."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from support.toys import assert_same_transitions

NAN = np.nan


def read_columns(columns, **options):
    frame = pl.DataFrame({name: np.array(values) for name, values in columns.items()})
    return hs.read_log(frame, **{"obs": ["x"], "action": ["u"]} | options)


def get_obs_pairs(log):
    return list(zip(log.obs[:, 0].tolist(), log.next_obs[:, 0].tolist(), strict=True))


def test_reward_uses_next_observation_and_current_action_or_reward_column():
    columns = {"x": [0, 1, 2, 3], "u": [10, 20, 30, 40], "other": [0, 100, 200, 300]}
    log = read_columns(columns, reward="x + u + other")
    assert (get_obs_pairs(log), log.reward.tolist(), log.reward_expression) == (
        [(0, 1), (1, 2), (2, 3)],
        [111, 222, 333],
        None,
    )
    assert (log.terminated.any(), log.truncated.tolist()) == (False, [False, False, True])
    logged_reward_log = read_columns(columns, reward="other")
    assert (logged_reward_log.reward.tolist(), logged_reward_log.mean_return) == ([0, 100, 200], 600)
    assert "as logged" in logged_reward_log.notes[-1]


def test_setpoint_column_is_exogenous():
    log = read_columns(
        {"x": [0, 1, 2], "set point": [5, 5, 1], "u": [1, 2, 3]},
        obs=["x", "set point"],
        hold={"X": "Set point"},
    )
    assert (log.reward.tolist(), log.exogenous, log.reward_expression.text) == (
        [-4, -1],
        ("set point",),
        "-abs(x - `set point`)",
    )


def test_missing_and_sentinel_values_truncate_and_are_counted():
    log = read_columns(
        {"x": ["0", "1", "888,8", "3", "4", "", "6", "Bad", "8", "9"], "u": range(10)},
        missing=["888,8", "bad"],
    )
    assert (get_obs_pairs(log), log.terminated.any(), log.sentinel_values) == (
        [(0, 1), (3, 4), (8, 9)],
        False,
        (888.8,),
    )
    assert list(log.dropped_row_counts.values()) == [3, 1]


def test_row_without_action_provides_next_obs():
    assert get_obs_pairs(read_columns({"x": [0, 1, 2, 3], "u": [1, NAN, 2, NAN]})) == [(0, 1), (2, 3)]


def test_jitter_is_kept_duplicates_are_dropped_and_time_gaps_truncate():
    columns = {
        "t": [0, 1.1, 1.1, 1.9, 3, 9, 10, 4, 5],
        "x": [0, 1, 1, 2, 3, 4, 5, 6, 7],
        "u": [0, 1, 1, *range(6)],
    }
    log = read_columns(columns, time="t")
    assert get_obs_pairs(log) == [(0, 1), (1, 2), (2, 3), (4, 5), (6, 7)]
    assert (log.dropped_row_counts, log.episode_count) == ({"a later row has the same time": 1}, 3)
    assert read_columns(columns, time="t", max_gap=6).episode_count == 2


def test_time_units_and_reverse_order_are_detected():
    columns = {"t (ms)": [200, 100, 0], "x": [2, 1, 0], "u": [0, 1, 2]}
    assert (get_obs_pairs(log := read_columns(columns, time="t")), log.period) == ([(0, 1), (1, 2)], 0.1)
    assert read_columns(columns, time="t", time_unit="minutes").period == 6000


def test_coarse_timestamps_are_rejected():
    with pytest.raises(hs.InputError, match="coarser"):
        read_columns({"t": np.arange(20) // 4, "x": range(20), "u": range(20)}, time="t")


def test_terminal_flag_applies_to_its_own_row():
    log = read_columns({"x": [0, 100, 200, 201], "u": range(4), "done": [1, 1, 0, 1]}, terminal="done")
    assert (get_obs_pairs(log), log.terminated.tolist()) == (
        [(0, 0), (100, 100), (200, 201), (201, 201)],
        [1, 1, 0, 1],
    )


def test_episode_ids_identify_the_final_observation_after_a_flag():
    columns = {
        "x": [0, 1, 2, 10, 11, 20, 21],
        "u": range(7),
        "done": [0, 1, 0, 0, 1, 0, 0],
        "id": list("aaabbcc"),
    }
    log = read_columns(columns, terminal="done", episode="id")
    assert get_obs_pairs(log) == [(0, 1), (1, 2), (10, 11), (11, 11), (20, 21)]
    assert (log.terminated.tolist(), log.dropped_row_counts) == ([0, 1, 0, 1, 0], {})


def test_interleaved_episodes_are_grouped_by_id():
    log = read_columns({"x": [0, 10, 1, 11, 2, 12], "u": range(6), "rig": [1, 2] * 3}, episode="rig")
    assert get_obs_pairs(log) == [(0, 1), (1, 2), (10, 11), (11, 12)]


def test_no_transition_starts_from_a_terminal_state():
    log = read_columns({"x": [0, 5, 9, 9.5, 1, 2], "u": range(6)}, failure="x > 8", hold={"x": 0})
    assert (get_obs_pairs(log), log.terminated.tolist(), log.failed.tolist()) == (
        [(0, 5), (5, 9), (1, 2)],
        [0, 1, 0],
        [0, 1, 0],
    )


def test_termination_survives_missing_values_and_duplicate_times():
    for x, u in (([0, 1, 2, 10, 11], [1, 2, NAN, 1, 2]), ([0, 1, NAN, 10, 11], [1, 2, 1, 1, 2])):
        log = read_columns({"x": x, "u": u, "trip": [0, 0, 1, 0, 0]}, failure="trip")
        assert (log.obs[:, 0].tolist(), log.failed.tolist()) == ([0, 1, 10], [0, 1, 0])
    log = read_columns(
        {"t": [0, 1, 1, 2], "x": [0, 1, 10, 11], "u": range(4), "done": [0, 1, 0, 0]},
        time="t",
        terminal="done",
    )
    assert get_obs_pairs(log) == [(0, 1), (1, 1), (10, 11)]


def test_resampling_to_the_native_period_keeps_jittered_rows():
    time = np.arange(50) + np.random.default_rng(0).uniform(-0.02, 0.02, 50)
    log = read_columns({"t": time, "x": range(50), "u": np.arange(50) % 2}, time="t", period=1)
    assert get_obs_pairs(log) == [(x, x + 1) for x in range(49)]
    np.testing.assert_allclose(log.action[:, 0], np.arange(49) % 2, atol=0.05)


@pytest.mark.parametrize(
    ("timestamps", "period"),
    [
        (["2024-03-31 01:59:00 CET", "2024-03-31 03:00:00 CEST"], 60),
        (["0 days 23:59:59", "1 days 00:00:01"], 2),
        (["11:59:00 a.m.", "12:00:00 p.m."], 60),
        (["31. Okt 2024 13:00", "1. Nov 2024 13:00"], 86400),
        ([20240131, 20240201], 86400),
        ([202401291259, 202401291300], 60),
    ],
)
def test_uncommon_timestamp_formats_give_the_period(timestamps, period):
    assert read_columns({"t": timestamps, "x": [0, 1], "u": [0, 1]}, time="t").period == period


def test_historian_infers_tag_period_and_rejects_merged_runs():
    times = np.repeat(np.arange(6) * 10.0, 2) + [0, 0.01] * 6
    run = pl.DataFrame({"t": times, "tag": ["x", "u"] * 6, "value": np.arange(12.0)})
    options = {"obs": "x", "action": "u", "time": "t", "long": ["tag", "value"]}
    assert hs.read_log(run, **options).period == 10
    second_run = run.with_columns(pl.col("value") + 100)
    for source, pattern in (
        ([run, second_run], "more than one run"),
        (pl.concat([run, second_run]), "restarts"),
    ):
        with pytest.raises(hs.InputError, match=pattern):
            hs.read_log(source, **options)


def test_resampling_matches_hand_computed_values():
    columns = {"t": [0, 1, 2.5, 3.2, 4, 5, 6, 7], "x": range(8), "u": [0, 2, 8, 1, 1, 4, 9, 9], "r": [1] * 8}
    log = read_columns(columns, time="t", period=3, reward="r")
    assert get_obs_pairs(log) == [(0, 2), (2, 6)]  # at 3 s the latest observation is from 2.5 s
    np.testing.assert_allclose(
        log.action[:, 0], [(1.5 * 2 + 0.5 * 8) / 3, (0.2 * 8 + 1.8 * 1 + 4) / 3], rtol=1e-6
    )
    assert (log.reward.tolist(), log.period, sum(log.dropped_row_counts.values())) == ([3, 3], 3, 1)
    assert read_columns(columns, time="t", period=3, discrete=True).action.tolist() == [0, 8]


def test_resampling_keeps_a_termination_within_a_period():
    columns = {"t": range(6), "x": range(6), "u": range(6), "done": [0, 0, 0, 0, 1, 0]}
    for options, final_obs in (({"terminal": "done"}, 4), ({"terminal": "x == 5"}, 5)):
        log = read_columns(columns, time="t", period=3, **options)
        assert (get_obs_pairs(log), log.terminated.tolist()) == ([(0, 3), (3, final_obs)], [0, 1])


@given(st.integers(0, 1000), st.floats(3.3, 9), st.booleans())
def test_resampling_is_causal_and_accounts_for_every_row(seed, period, has_missing_values):
    rng = np.random.default_rng(seed)
    time = np.append(0, rng.uniform(0.7, 1.3, 79)).cumsum()
    log = read_columns(
        {
            "t": time + 1.5e9,
            "x": np.where(has_missing_values & (rng.random(80) < 0.03), NAN, time),
            "u": time,
        },
        time="t",
        period=period,
    )
    for rows in np.split(np.arange(len(log)), np.flatnonzero(log.truncated)[:-1] + 1):
        start_times = log.obs[rows[0], 0] + period * np.arange(len(rows))
        assert ((start_times - 1.3 < log.obs[rows, 0]) & (log.obs[rows, 0] <= start_times + 1e-4)).all()
        assert (log.action[rows, 0] < start_times + period).all()
    is_spanned = (log.obs - 1e-4 <= time) & (time <= log.next_obs + 1e-4)
    assert is_spanned.any(0).sum() + sum(log.dropped_row_counts.values()) == log.source_row_count == 80


@pytest.mark.parametrize("order", ["time", "tag"])
def test_historian_export_equals_the_wide_table(order):
    wide_columns = {
        "t": np.arange(12.0),
        "x": [1, 1, 1, 2, 2, -999, -999, 3, 3, 3, 3, 4],
        "u": [0] * 3 + [5] * 6 + [7] * 3,
    }
    long_frame = (
        pl.DataFrame(wide_columns)
        .unpivot(index="t", variable_name="tag")
        .with_columns(pl.col("tag").str.to_uppercase())
    )
    long_frame = long_frame.filter((pl.col("value").diff().over("tag") != 0).fill_null(True)).sort(
        "t" if order == "time" else "tag"
    )
    options = {"obs": ["x"], "action": ["u"], "time": "t", "period": 1, "missing": [-999]}
    log = hs.read_log(long_frame, long=["tag", "value"], **options)
    assert_same_transitions(log, read_columns(wide_columns, **options))


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"hold": {"x": 1}, "terminal": "x > 1"}, "--hold.*--terminal"),
        ({"reward": "log(x - 1)"}, "-inf where x=1"),
        ({"reward": "__import__('os')"}, "not allowed"),
        ({"limit": ["t < 3"]}, "--limit.*'t'.*--obs"),
        ({"exogenous": ["u"]}, "'u'.*--exogenous"),
        ({"obs": ["x", "u"]}, "'u'.*twice"),
        ({"time": "t", "period": 0.1}, r"--period 0\.1.*--max-gap"),
        ({"time": "t", "period": 100}, "--period of 100"),
        ({"long": ["x", "u"]}, "--time"),
    ],
)
def test_invalid_options_raise_with_flag_and_value(options, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        read_columns({"t": range(4), "x": range(4), "u": range(4)}, **options)


def test_training_rejects_undeclared_sentinels_and_mixed_periods():
    columns = {"x": [20, 21, -9999, 22, 23, 24], "u": range(6)}
    with pytest.raises(hs.InputError, match="--missing -9999"):
        hs.train("bc", read_columns(columns))
    assert (
        read_columns(columns, missing=["none"]).validation_errors
        == read_columns(columns, missing=[-9999]).validation_errors
        == ()
    )
    frames = [pl.DataFrame({"t": np.arange(9) * step, "x": range(9), "u": range(9)}) for step in (1, 2)]
    with pytest.raises(hs.InputError, match=r"different periods.*--period 2"):
        hs.train("bc", hs.read_log(frames, obs="x", action="u", time="t"))
