from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from headstart.algorithms.pid.controller import create_law_parameters
from headstart.algorithms.pid.tuning import Feedforward, create_action_limits
from headstart.core.errors import InputError
from headstart.policies.pid_law import compute_action, get_state_size, record_applied_action
from support.pid_loops import create_tuning

LIMITS = create_action_limits(0, 100)


def run_law(tuning, rows, previous_action=50.0, limits=LIMITS, applied_action=None):
    """Return the actions for rows of (measurement, setpoint, disturbances...)."""
    parameters = create_law_parameters(tuning, limits, len(rows[0]) - 2)
    state, actions = np.zeros(get_state_size(parameters)), []
    if previous_action is not None:
        state = record_applied_action(parameters, state, np.array([previous_action]), np)
    for row in np.array(rows, float):
        state, action = compute_action(parameters, state, row[:1], row[1:2], row[2:], np)
        actions.append(action[0])
        if applied_action is not None:
            state = record_applied_action(parameters, state, np.array([applied_action]), np)
    return actions


def test_setpoint_step_is_weighted_and_integrated():
    tuning = create_tuning(2, ti=10, td=3, proportional_weight=0.5)
    assert run_law(tuning, [(0, 0), (0, 1), (0, 1)]) == pytest.approx([50, 51.2, 51.4])


def test_derivative_of_measurement_is_filtered():
    tuning = create_tuning(2, ti=np.inf, td=3, filter_time=1)
    assert run_law(tuning, [(0, 0), (1, 0), (1, 0)]) == pytest.approx([50, 45, 46.5])


def test_takeover_adds_only_one_integral_step():
    assert run_law(create_tuning(2, td=3), [(70, 75)], previous_action=20) == pytest.approx([21])


def test_start_without_previous_action_is_proportional_around_mid_range():
    assert run_law(create_tuning(2, td=3), [(70, 75)], previous_action=None) == pytest.approx([61])


def test_rate_limit_counts_from_previous_action():
    limits = create_action_limits(0, 100, max_change=1)
    assert run_law(create_tuning(2), [(0, 0), (0, 9), (0, 9)], limits=limits) == pytest.approx([50, 51, 52])


def test_action_leaves_saturation_when_error_changes_sign():
    *_, saturated, released = run_law(create_tuning(2), [(0, 20)] * 500 + [(21, 20)])
    assert (saturated, released) == pytest.approx((100, 97.8))


def test_integral_tracks_applied_action():
    assert run_law(create_tuning(2), [(0, 1)] * 500, applied_action=30)[-1] == pytest.approx(32.2)


def test_feedforward_is_a_lead_lag():
    term = Feedforward(disturbance_index=0, action_index=0, gain=2, lead_time=3, lag_time=1)
    tuning = replace(create_tuning(1), feedforwards=(term,))
    assert run_law(tuning, [(0, 0, 7), (0, 0, 8), (0, 0, 8)]) == pytest.approx([50, 54, 53])


@pytest.mark.parametrize("disturbance_count", [0, 2])
def test_jax_in_float32_matches_numpy(disturbance_count):
    terms = [Feedforward(disturbance_index=1, action_index=0, gain=2, lead_time=3, lag_time=1)]
    tuning = replace(
        create_tuning(2, count=2, td=3, filter_time=1), feedforwards=tuple(terms[:disturbance_count])
    )
    parameters = create_law_parameters(tuning, create_action_limits([0, 0], 100, 5), disturbance_count)
    compute_with_jax = jax.jit(lambda *arguments: compute_action(*arguments, jnp))
    state = jax_state = np.zeros((3, get_state_size(parameters)))
    for row in np.random.default_rng(0).normal(size=(20, 3, 4 + disturbance_count)):
        signals = np.split(row, [2, 4], axis=1)
        state, expected = compute_action(parameters, state, *signals, np)
        jax_state, actual = compute_with_jax(parameters, jax_state, *signals)
        np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("arguments", [(1, 0), (0, np.inf), (0, 1, 0)])
def test_invalid_limits_are_refused(arguments):
    with pytest.raises(InputError, match="lower < upper"):
        create_action_limits(*arguments)
