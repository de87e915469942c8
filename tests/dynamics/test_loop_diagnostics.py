import math

import numpy as np
import pytest
from scipy.signal import lfilter

from headstart.core.errors import InputError
from headstart.dynamics.identification.controller import identify_controllers
from headstart.dynamics.identification.diagnostics import detect_oscillation, diagnose_loops
from headstart.dynamics.identification.recording import create_recording
from headstart.dynamics.identification.valve import ValveModel
from support.identification import PERIOD, sample_steps, simulate_loop


@pytest.fixture(scope="module")
def interrupted_recording():
    manual_actions = np.where(np.arange(1500) // 150 == 4, 47.0, np.nan)
    return simulate_loop(upper_limit=51, manual_actions=manual_actions)


def test_pi_is_recovered_despite_saturation_and_manual_rows(interrupted_recording):
    (pid,) = identify_controllers([interrupted_recording], PERIOD)
    assert (pid.kc, pid.ti, pid.td, pid.proportional_weight, pid.fit) == pytest.approx((0.8, 40, 0, 1, 1))


def test_weights_filter_feedforward_and_pairing_are_recovered():
    rng = np.random.default_rng(0)
    outputs, disturbances = rng.normal(size=(600, 2)).cumsum(axis=0), rng.normal(size=600)
    setpoints = 5 * np.stack([sample_steps(rng, 600, count) for count in (50, 70)], axis=1)
    y, r = outputs[:, 1], setpoints[:, 1]
    # td = 5 s and filter_time = 6 s, at a period of 2 s.
    derivative = lfilter([5, -5], [8, -6], 0.3 * r - y + y[0])
    first = -2 * (0.6 * r - y + np.cumsum(r - y) * PERIOD / 25 + derivative) + 0.7 * disturbances
    actions = np.stack([first, 3 * (setpoints - outputs)[:, 0], rng.normal(size=600)], axis=1)
    recording = create_recording(
        outputs=outputs, actions=actions, setpoints=setpoints, disturbances=disturbances
    )
    pid, proportional, unexplained = identify_controllers([recording], PERIOD)
    assert (pid.output_index, pid.kc, pid.ti, pid.td, pid.filter_time) == pytest.approx(
        (1, -2, 25, 5, 6), rel=1e-3
    )
    assert (pid.proportional_weight, pid.derivative_weight, *pid.feedforward_gains) == pytest.approx(
        (0.6, 0.3, 0.7), rel=1e-3
    )
    assert (proportional.output_index, proportional.kc, proportional.ti) == pytest.approx((0, 3, math.inf))
    assert unexplained is None


def test_constant_setpoint_need_not_be_logged():
    loop = simulate_loop(setpoint_size=0)
    (pid,) = identify_controllers([create_recording(outputs=loop.outputs, actions=loop.actions)], PERIOD)
    assert (pid.kc, pid.ti) == pytest.approx((0.8, 40), rel=1e-3)


@pytest.mark.parametrize("bounds", [None, [[0], [51]]])
def test_actuator_fractions_are_counted(interrupted_recording, bounds):
    (actuator,) = diagnose_loops(
        [interrupted_recording], PERIOD, [ValveModel(deadband=0.5)], bounds
    ).actuators
    assert actuator.manual_fraction == 0.1
    assert actuator.saturated_fraction == np.mean(interrupted_recording.actions == 51) > 0
    assert actuator.has_stiction


def test_reversed_bounds_are_refused(interrupted_recording):
    with pytest.raises(InputError, match="lower < upper"):
        identify_controllers([interrupted_recording], PERIOD, [[100], [0]])


def test_cycle_is_detected_in_noise_and_not_in_a_drift():
    noise = np.random.default_rng(0).normal(size=2000)
    cycle = detect_oscillation(noise + 2 * np.sin(2 * np.pi * np.arange(2000) / 35), PERIOD, 0)
    assert (cycle.period, cycle.amplitude, cycle.decay_ratio) == pytest.approx((70, 2, 1), rel=0.05)
    assert detect_oscillation(noise, PERIOD, 0) is None
    assert detect_oscillation(lfilter([1], [1, -0.95], noise), PERIOD, 0) is None
