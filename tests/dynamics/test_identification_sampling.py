import dataclasses

import numpy as np
import pytest

from headstart.dynamics.identification import sampled_log
from headstart.dynamics.identification.alignment import estimate_output_delay
from headstart.dynamics.identification.decimation import decimate_recording, select_excited_rows
from headstart.dynamics.identification.identify import identify_plant
from headstart.dynamics.identification.recording import create_recording
from headstart.dynamics.transfer_function import TransferFunction
from support.identification import LAG_PLANT, PERIOD, sample_steps, simulate_loop

SLOW_PLANT = TransferFunction(gain=1.5, time_constants=(80.0,), dead_time=60.0)


def delay_outputs(recording, row_count):
    shortened = recording.select_rows(row_count, None)
    return dataclasses.replace(shortened, outputs=recording.outputs[: shortened.row_count])


@pytest.mark.parametrize("row_count", [0, 1, 2, 3])
def test_output_delay_is_estimated(row_count):
    assert estimate_output_delay([delay_outputs(simulate_loop(), row_count)]) == row_count


def test_late_outputs_do_not_bias_the_fit():
    result = identify_plant([delay_outputs(simulate_loop(), 1)], PERIOD)
    assert result.output_delay == 1
    assert result.channels[0].gain.value == pytest.approx(LAG_PLANT.gain, rel=0.08)
    assert result.channels[0].dead_time.value == pytest.approx(LAG_PLANT.dead_time, rel=0.1)


def test_fast_plant_under_dither_has_no_output_delay():
    rng = np.random.default_rng(0)
    setpoints, actions, outputs = sample_steps(rng, 1000, 100), rng.normal(size=1000), np.zeros(1001)
    for row in range(1000):
        actions[row] += 0.5 * (setpoints[row] - outputs[row])
        outputs[row + 1] = 0.5 * outputs[row] + actions[row] + 0.1 * rng.normal()
    recording = create_recording(outputs=outputs[:-1], actions=actions, setpoints=setpoints)
    assert estimate_output_delay([recording]) == 0


def test_long_log_is_decimated_and_the_model_keeps_its_period(monkeypatch):
    monkeypatch.setattr(sampled_log, "MAX_FITTED_ROW_COUNT", 800)
    result = identify_plant([simulate_loop(SLOW_PLANT, kc=0.4, ti=80, row_count=4000)], PERIOD)
    assert (result.decimation_factor, result.fitted_fraction, result.model.period) == (5, 1, PERIOD)
    frequencies = [0.005, 0.02]
    expected = SLOW_PLANT.compute_sampled_frequency_response(frequencies, PERIOD)
    for model in [result.model, *result.sample_models(3, seed=0)]:
        np.testing.assert_allclose(
            model.compute_frequency_response(frequencies)[:, 0, 0], expected, rtol=0.06
        )
    assert result.model.noise_models[0].measurement_deviation == pytest.approx(0.03, rel=0.15)


def test_decimation_does_not_create_excitation(monkeypatch):
    monkeypatch.setattr(sampled_log, "MAX_FITTED_ROW_COUNT", 800)
    recording = simulate_loop(SLOW_PLANT, kc=0.4, ti=80, setpoint_size=0, row_count=4000)
    assert not identify_plant([recording], PERIOD).is_identifiable


def test_long_log_of_a_fast_plant_is_windowed_instead(monkeypatch):
    monkeypatch.setattr(sampled_log, "MAX_FITTED_ROW_COUNT", 800)
    sampled = sampled_log.sample_log([simulate_loop(row_count=4000)], PERIOD)
    assert (sampled.factor, sampled.fitted_fraction) == (1, 0.2)


def test_windows_with_setpoint_changes_are_selected():
    rows = np.arange(1000.0)
    recording = create_recording(outputs=rows, actions=np.sin(rows), setpoints=rows > 730)
    windows = select_excited_rows([recording], 200)
    assert sum(item.row_count for item in windows) == 200
    assert any(730 in item.outputs for item in windows)


def test_decimation_averages_blocks_without_spikes():
    rows = np.arange(403.0)
    recording = create_recording(outputs=np.where(rows == 9, 65535, rows), actions=rows, is_manual=rows == 5)
    decimated = decimate_recording(recording, 4)
    assert decimated.outputs[:, 0] == pytest.approx(1.5 + 4 * np.arange(100))
    assert decimated.actions == pytest.approx(decimated.outputs)
    assert np.flatnonzero(decimated.is_manual).tolist() == [1]
