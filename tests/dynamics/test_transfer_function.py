import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from headstart.core.errors import InputError
from headstart.dynamics.transfer_function import TransferFunction

STABLE_CHANNELS = st.builds(
    TransferFunction,
    gain=st.floats(0.1, 10),
    time_constants=st.lists(st.floats(0.05, 5), min_size=1, max_size=3).map(tuple),
    lead_time=st.floats(-3, 3),
    oscillation_time_constant=st.sampled_from([0.0, 0.7, 2.0]),
    damping=st.floats(0.3, 1.5),
    dead_time=st.floats(0, 5),
)


def test_fractional_dead_time_gives_the_continuous_step_response():
    channel = TransferFunction(gain=2, time_constants=(4,), dead_time=2.5)
    expected = [0, 0, 2 * (1 - math.exp(-1.5 / 4)), 2 * (1 - math.exp(-3.5 / 4))]
    assert channel.simulate_response(np.ones(4), period=2) == pytest.approx(expected)


def test_integrator_ramps_in_units_per_second():
    channel = TransferFunction(gain=0.5, dead_time=1, is_integrating=True)
    assert channel.simulate_response(np.ones(4), period=4) == pytest.approx([0, 1.5, 3.5, 5.5])


def test_static_gain_is_measured_one_row_later():
    assert TransferFunction(gain=3).simulate_response([1, 2, 0], period=1) == pytest.approx([0, 3, 6])


def test_dead_time_beyond_the_input_gives_zeros():
    assert not TransferFunction(gain=1, dead_time=9).simulate_response(np.ones(5), period=1).any()


def test_every_factor_matches_scipy():
    channel = TransferFunction(
        gain=2,
        time_constants=(3,),
        lead_time=-2,
        oscillation_time_constant=2,
        damping=0.3,
        dead_time=0.3,
        is_integrating=True,
    )
    _, expected = signal.step(([-4, 2], np.polymul([3, 1, 0], [4, 1.2, 1])), T=0.1 * np.arange(100))
    assert channel.simulate_response(np.ones(11), period=1)[1:] == pytest.approx(expected[7::10])


def test_frequency_response_at_the_corner_frequency():
    channel = TransferFunction(gain=2, time_constants=(10,), dead_time=5 * math.pi)
    assert channel.compute_frequency_response(0.1) == pytest.approx(-1 - 1j)


def test_slow_repeated_lags_keep_their_gain():
    channel = TransferFunction(gain=1, time_constants=(2000,) * 6)
    assert channel.simulate_response(np.ones(80_000), period=1)[-1] == pytest.approx(1, abs=1e-6)


@given(STABLE_CHANNELS)
def test_sampled_frequency_response_is_the_transform_of_the_impulse_response(channel):
    impulse_response = channel.simulate_response(np.eye(1, 512)[0], period=1)
    response = channel.compute_sampled_frequency_response(2 * np.pi * np.fft.rfftfreq(512), period=1)
    np.testing.assert_allclose(response, np.fft.rfft(impulse_response), atol=1e-7)
    assert response[0] == pytest.approx(channel.gain)


@pytest.mark.parametrize(
    "fields", [{"time_constants": (0,)}, {"dead_time": -1}, {"lead_time": 1}, {"damping": math.nan}]
)
def test_invalid_parameters_are_refused(fields):
    with pytest.raises(InputError, match="got"):
        TransferFunction(gain=1, **fields)
