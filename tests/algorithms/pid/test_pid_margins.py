import json
import math
from dataclasses import replace

import numpy as np
import pytest

from headstart.algorithms.pid.forms import convert_to_parallel, convert_to_series, create_tuning_records
from headstart.algorithms.pid.margins import compute_margins
from headstart.algorithms.pid.pairing import compute_relative_gains, propose_pairings
from headstart.dynamics.transfer_function import ABSENT_CHANNEL, TransferFunction
from support.pid_loops import compute_mean_error, create_lag, create_model, create_tuning, record_closed_loop

INTEGRATOR = create_model([TransferFunction(gain=1, is_integrating=True)])


def test_margins_of_proportional_control_of_an_integrator():
    # L = 0.5 / (z − 1), which has unit gain at 2·asin(0.25) and equals −0.25 at z = −1.
    (loop,) = compute_margins(create_tuning(0.5, ti=math.inf), [INTEGRATOR])[0].loops
    crossover = 2 * math.asin(0.25)
    phase_margin = (math.pi - crossover) / 2
    assert loop.max_sensitivity == pytest.approx(4 / 3, rel=1e-3)
    assert loop.gain_margin == pytest.approx(4, rel=1e-3)
    assert loop.phase_margin == pytest.approx(math.degrees(phase_margin), rel=1e-3)
    assert loop.delay_margin == pytest.approx(phase_margin / crossover, rel=1e-3)


def test_stability_matches_the_closed_loop_poles():
    rng = np.random.default_rng(0)
    for _ in range(40):
        delay, pole = rng.integers(0, 30), rng.uniform(0.1, 0.99)
        kc, ti = rng.choice([-1, 1, 1, 1]) * rng.lognormal(-0.5, 1), rng.lognormal(2.5, 1)
        model = create_model([create_lag(1, -1 / math.log(pole), delay)])
        characteristic = np.polyadd(
            np.r_[np.poly([1, pole]), np.zeros(delay)], kc * (1 - pole) * np.array([1 + 1 / ti, -1])
        )
        expected = abs(np.roots(characteristic)).max() < 1
        assert compute_margins(create_tuning(kc, ti), [model])[0].is_stable == expected


def test_slow_multivariable_instability_is_detected():
    model = create_model([create_lag(1), create_lag(1.1)], [create_lag(1.1), create_lag(1)])
    assert not compute_margins(create_tuning(0.1, count=2), [model])[0].is_stable


@pytest.mark.parametrize("size", [2, 3])
def test_multivariable_sensitivity_does_not_depend_on_units(size):
    gains = np.eye(size) + np.random.default_rng(0).uniform(-0.4, 0.4, (size, size))

    def compute_sensitivity(scales):
        model = create_model(
            *[[create_lag(gain) for gain in row] for row in gains * scales[:, None] / scales]
        )
        margins = compute_margins(create_tuning(1, count=size), [model])[0]
        assert margins.max_sensitivity >= max(loop.max_sensitivity for loop in margins.loops)
        return margins.max_sensitivity

    assert compute_sensitivity(30.0 ** np.arange(size)) == pytest.approx(
        compute_sensitivity(np.ones(size)), rel=1e-2
    )


def test_gain_margin_is_where_the_simulated_loop_diverges():
    model = create_model([create_lag(dead_time=3.4)])
    margin = compute_margins(create_tuning(1, td=1), [model])[0].loops[0].gain_margin
    below, above = (
        record_closed_loop(model, create_tuning(factor * margin, td=1)) for factor in (0.95, 1.05)
    )
    assert compute_mean_error(below) < 1 < compute_mean_error(above)


def test_relative_gains_of_the_wood_berry_column():
    assert compute_relative_gains(np.array([[12.8, -18.9], [6.6, -19.4]]))[0] == pytest.approx(
        [2.009, -1.009], abs=1e-3
    )


@pytest.mark.parametrize(
    ("gains", "weights", "expected"),
    [
        ([[0.2, 1], [1, 0.3]], [1, 1], ((0, 1), (1, 0))),
        ([[0.1, 0.2, 1], [1, 0.1, 0.3]], [1, 1], ((0, 2), (1, 0))),
        ([[0.2], [1]], [1, 1], ((1, 0),)),
        ([[0.2], [1]], [1, 0], ((0, 0),)),
        ([[1, 0], [0, 0]], [1, 1], ((0, 0),)),
    ],
)
def test_pairing_follows_relative_gains(gains, weights, expected):
    model = create_model(*[[create_lag(gain) if gain else ABSENT_CHANNEL for gain in row] for row in gains])
    assert propose_pairings(model, np.array(weights), np.ones(len(gains[0]))) == [expected]


def test_all_forms_have_the_same_response():
    (loop,) = create_tuning(-2, ti=30, td=4, filter_time=0.5).loops
    parallel, series, s = convert_to_parallel(loop), convert_to_series(loop), 1j * np.geomspace(0.01, 10, 7)
    expected = loop.compute_responses(s)[0]
    assert parallel.kp + parallel.ki / s + parallel.kd * s / (1 + parallel.filter_time * s) == pytest.approx(
        expected
    )
    lead_lag = (1 + series.td * s) / (1 + series.filter_time * s)
    assert series.kc * (1 + 1 / (series.ti * s)) * lead_lag == pytest.approx(expected)
    assert convert_to_series(replace(loop, ti=10)) is None


def test_records_are_strict_json():
    tuning = create_tuning(0.5, ti=math.inf)
    margins = compute_margins(tuning, [INTEGRATOR])[0]
    records = create_tuning_records(tuning, margins, output_names=["level"], action_names=["valve"])
    (record,) = json.loads(json.dumps(records, allow_nan=False))
    assert (record["observation"], record["action"], record["kc"], record["ti"]) == (
        "level",
        "valve",
        0.5,
        None,
    )
    assert record["margins"]["gain_margin"] == pytest.approx(4, rel=1e-3)
