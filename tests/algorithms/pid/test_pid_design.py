from dataclasses import replace

import numpy as np
import pytest

from headstart.algorithms.pid.config import PIDConfig
from headstart.algorithms.pid.design import design_controller
from headstart.algorithms.pid.margins import compute_margins
from headstart.algorithms.pid.objective import ScenarioReplay
from headstart.algorithms.pid.scenarios import create_logged_scenario
from headstart.algorithms.pid.tuning import Feedforward
from headstart.algorithms.pid.windows import select_automatic_windows
from headstart.core.errors import InputError
from headstart.dynamics.transfer_function import TransferFunction
from headstart.evaluation.closed_loop.simulator import ClosedLoopSimulator
from support.pid_loops import (
    NOISE_DEVIATION,
    compute_mean_error,
    create_controller,
    create_lag,
    create_limits,
    create_model,
    create_tuning,
    mark_manual,
    record_closed_loop,
)

MODEL = create_model([create_lag()])
RECORDING = record_closed_loop(MODEL, create_tuning(0.2))
COUPLED_MODEL = create_model([create_lag(2), create_lag(1.6)], [create_lag(1.4), create_lag(2)])


def run_design(models=(MODEL,), recording=RECORDING, output_weights=None, **options):
    limits = create_limits(models[0])
    return design_controller(models, [recording], limits, PIDConfig(**options), output_weights)


def test_fft_replay_matches_simulation():
    rows = (
        [create_lag(2), create_lag(0.5, 7, 1.5), create_lag(1)],
        [create_lag(-1), create_lag(2), create_lag(1, 5)],
    )
    model = create_model(*rows, disturbance_count=1)
    tuning = create_tuning(
        0.6, count=2, td=1, filter_time=0.5, proportional_weight=0.6, derivative_weight=0.3
    )
    tuning = replace(
        tuning,
        loops=(replace(tuning.loops[0], decoupling=((1, 0.3),)), tuning.loops[1]),
        feedforwards=(Feedforward(disturbance_index=0, action_index=1, gain=-0.4, lead_time=4, lag_time=2),),
    )
    old, new = record_closed_loop(model, create_tuning(0.2, count=2)), record_closed_loop(model, tuning)
    replay = ScenarioReplay(create_logged_scenario([old], ()), [model])
    assert replay.compute_cost(tuning, np.ones(2), np.zeros(2)) == pytest.approx(
        compute_mean_error(new), rel=1e-3
    )
    expected = compute_mean_error(new) + abs(np.diff(new.actions[:, 1])).mean()
    assert replay.compute_cost(tuning, np.ones(2), np.array([0, 1])) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    "channel",
    [
        create_lag(),
        create_lag(2, 0.2, 9),
        TransferFunction(gain=0.1, dead_time=2.5, is_integrating=True),
        TransferFunction(gain=1, time_constants=(5, 4), lead_time=-3),
    ],
)
def test_design_reaches_the_sensitivity_limit_and_beats_a_grid_of_pi_loops(channel):
    model = create_model([channel])
    recording = record_closed_loop(model, create_tuning(0.2, ti=60))
    design = run_design([model], recording)
    assert design.is_feasible
    assert compute_margins(design.tuning, [model])[0].max_sensitivity == pytest.approx(1.6, abs=0.02)
    replay, weights = (
        ScenarioReplay(create_logged_scenario([recording], ()), [model]),
        (np.ones(1), np.zeros(1)),
    )
    grid = [create_tuning(kc, ti) for kc in np.geomspace(0.05, 2, 6) for ti in np.geomspace(2, 100, 4)]
    robust = [tuning for tuning in grid if compute_margins(tuning, [model])[0].max_sensitivity <= 1.6]
    assert replay.compute_cost(design.tuning, *weights) < min(
        replay.compute_cost(item, *weights) for item in robust
    )


def test_design_follows_the_sign_and_units_of_the_plant():
    recording = replace(RECORDING, actions=-RECORDING.actions / 4)
    (expected,), (actual,) = (
        design.tuning.loops
        for design in (
            run_design(),
            run_design([create_model([create_lag(-8)])], recording, max_noise_travel=0.0025),
        )
    )
    assert (-4 * actual.kc, actual.ti, actual.td) == pytest.approx(
        (expected.kc, expected.ti, expected.td), rel=0.02
    )


def test_sensitivity_limit_holds_on_every_model():
    models = [MODEL, create_model([create_lag(3)]), create_model([create_lag(dead_time=6)])]
    margins = compute_margins(run_design(models, max_sensitivity=1.4).tuning, models)
    assert max(item.max_sensitivity for item in margins) == pytest.approx(1.4, abs=0.01)


def test_outlier_model_gets_a_looser_limit():
    outlier = create_model([create_lag(5)])
    tuning = run_design([MODEL] * 20 + [outlier]).tuning
    assert compute_margins(tuning, [outlier])[0].max_sensitivity == pytest.approx(1.3 * 1.6, abs=0.02)


def test_models_of_opposite_sign_are_infeasible():
    assert not run_design([MODEL, create_model([create_lag(-2)])]).is_feasible


def test_noise_travel_limit_holds_in_simulation():
    tuning = run_design(max_noise_travel=1e-4).tuning
    observations = np.random.default_rng(0).normal(0, [NOISE_DEVIATION, 0], (4000, 1, 2))
    simulator = ClosedLoopSimulator(
        create_controller(MODEL, tuning), [MODEL], create_limits(MODEL), np.zeros((1, 1))
    )
    _, actions = simulator.run_steps(observations, np.zeros((4000, 1, 1)))
    assert abs(np.diff(actions, axis=0)).mean() == pytest.approx(1e-4 * 100, rel=0.05)


def test_action_change_cost_reduces_travel():
    free, costly = (record_closed_loop(MODEL, run_design(action_change_cost=cost).tuning) for cost in (0, 5))
    assert abs(np.diff(costly.actions, axis=0)).mean() < abs(np.diff(free.actions, axis=0)).mean() / 2


def test_feedforward_cancels_a_measured_disturbance():
    model = create_model([create_lag(2), create_lag(3)], disturbance_count=1)
    (term,) = run_design([model], record_closed_loop(model, create_tuning(0.2))).tuning.feedforwards
    assert term.gain == pytest.approx(-1.5, rel=0.05)


def test_feedforward_that_the_log_contradicts_is_dropped():
    model, wrong_model = (
        create_model([create_lag(2), create_lag(gain)], disturbance_count=1) for gain in (1, -1)
    )
    assert not run_design([wrong_model], record_closed_loop(model, create_tuning(0.2))).tuning.feedforwards


def test_decoupler_is_used_only_for_strong_coupling():
    weakly_coupled_model = create_model([create_lag(2), create_lag(0.05)], [create_lag(0.05), create_lag(2)])
    for model, expected in (COUPLED_MODEL, True), (weakly_coupled_model, False):
        design = run_design([model], record_closed_loop(model, create_tuning(0.2, count=2)), derivative=False)
        assert design.is_feasible
        assert design.tuning.has_decoupler == expected
        assert not design.tuning.has_derivative


def test_output_without_setpoint_is_not_controlled():
    recording = record_closed_loop(COUPLED_MODEL, create_tuning(0.2, count=2))
    design = run_design([COUPLED_MODEL], replace(recording, setpoints=recording.setpoints * [np.nan, 1]))
    assert design.is_feasible
    assert [(loop.output_index, loop.action_index) for loop in design.tuning.loops] == [(1, 1)]


def test_log_in_manual_is_designed_on_standard_steps():
    tuning = run_design(recording=mark_manual(RECORDING, 0, None)).tuning
    assert compute_mean_error(record_closed_loop(MODEL, tuning)) < 0.5 * compute_mean_error(RECORDING)


def test_windows_skip_manual_rows_and_keep_to_the_budget():
    recordings = [mark_manual(RECORDING, 100, 400)]
    assert [window.row_count for window in select_automatic_windows(recordings, 500, 2000)] == [100, 400, 400]
    assert [window.row_count for window in select_automatic_windows(recordings, 500, 450)] == [400]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_sensitivity": 1}, "--max-sensitivity"),
        ({"max_noise_travel": 0}, "--max-noise-travel"),
        ({"action_change_cost": -1}, "--action-change-cost"),
        ({"output_weights": [1, 1]}, "1 finite output_weights"),
        ({"models": [COUPLED_MODEL]}, r"\(2, 2, 0\); got \(1, 1, 0\)"),
        ({"models": [create_model([create_lag(0)])]}, "gains are 0"),
        ({"recording": replace(RECORDING, setpoints=RECORDING.setpoints * np.nan)}, "Expected a setpoint"),
    ],
)
def test_invalid_arguments_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        run_design(**options)
