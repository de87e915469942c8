"""The limits, failures and period that the log options state reach the algorithm."""

import numpy as np
import polars as pl
import pytest

import headstart as hs
from headstart.data.prepare import prepare_log

SMALL_MOOSE = hs.MOOSE(model_updates=1000, vae_updates=200, policy_updates=400)


def simulate_lag(controller, row_count, disturbance_std=0.0):
    rng, level, rows = np.random.default_rng(0), 5.0, []
    for step in range(row_count):
        valve = controller(level, step, rng)
        rows.append((step, level, valve))
        level += 0.2 * (valve - level) + rng.normal(0, disturbance_std)
    return pl.DataFrame(np.array(rows), ["t", "level", "valve"])


def train_and_simulate(judge=True, **objective):
    """Return the levels under a policy that was trained to hold 9, and its verdict."""
    table = simulate_lag(lambda level, step, rng: 5 + 4 * np.sin(step / 15) + rng.normal(), 3000)
    log = hs.read_log(table, obs="level", action="valve", hold={"level": 9}, **objective)
    run = hs.train(SMALL_MOOSE, log, judge=judge)
    return simulate_lag(lambda level, step, rng: run.policy.act(level)[0], 60)["level"], run.summary[
        "verdict"
    ]


def test_limit_overrides_a_setpoint_beyond_it(scale_update_counts):
    with scale_update_counts(0, "judge's values"):  # limits are checked in the models alone
        levels, verdict = train_and_simulate(limit=["2 < level < 7"])
    assert 6.3 < levels[-1] <= levels.max() < 7
    assert verdict["limits_kept"] is True


def test_failure_is_avoided_although_terminating_would_end_the_costs():
    levels, _ = train_and_simulate(judge=False, failure="level > 7")
    assert 5.5 < levels[-1] <= levels.max() < 7


def test_fast_loop_is_modeled_at_its_native_rate_where_averaging_hides_the_gain(tmp_path):
    table = simulate_lag(
        lambda level, step, rng: -4 * level + rng.normal(0, 0.5), 20_000, disturbance_std=0.3
    )
    log = hs.read_log(table, obs="level", action="valve", time="t", period=10, hold={"level": 0})
    averaged_gain = np.linalg.lstsq(np.c_[log.action, log.obs], log.next_obs)[0][0, 0]
    ensemble = hs.fit_ensemble(log, model_updates=1000)
    low_response, high_response = ensemble.predict(np.zeros((2, 1)), [[-0.5], [0.5]]).next_obs.mean(0)
    assert averaged_gain < 0.2
    assert high_response[0] - low_response[0] == pytest.approx(1 - 0.8**10, abs=0.25)
    assert (prepare_log(log).period, prepare_log(log).steps_per_period) == (10, 10)

    hs.write_log(log, tmp_path / "averaged.parquet")
    with pytest.raises(hs.InputError, match="original log"):
        hs.train("moose", tmp_path / "averaged.parquet")
