import dataclasses
import json
import math

import numpy as np
import pytest

from headstart.core.errors import InputError
from headstart.dynamics.identification.historian import reconstruct_signal
from headstart.dynamics.identification.identify import identify_plant
from headstart.dynamics.identification.recording import create_recording
from headstart.dynamics.identification.simulator import select_simulator
from headstart.dynamics.identification.state_space import build_state_space
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import ABSENT_CHANNEL, TransferFunction
from support.identification import LAG_PLANT, PERIOD, compress_by_deadband, sample_steps, simulate_loop


@pytest.fixture(scope="module")
def recording():
    return simulate_loop()


@pytest.fixture(scope="module")
def result(recording):
    return identify_plant([recording], PERIOD)


def assert_response_close(result, plant=LAG_PLANT, tolerance=0.08):
    frequencies = np.array([0.02, 0.05, 0.1])
    expected = plant.compute_sampled_frequency_response(frequencies, PERIOD)
    assert result.is_identifiable
    np.testing.assert_allclose(
        result.model.compute_frequency_response(frequencies)[:, 0, 0], expected, rtol=tolerance
    )


def test_closed_loop_with_loads_gives_narrow_intervals_around_the_truth(result):
    (channel,) = result.channels
    for interval, truth in [(channel.gain, 1.5), (channel.time_constants[0], 30), (channel.dead_time, 9)]:
        assert 0.8 * truth < interval.lower <= truth <= interval.upper < 1.2 * truth
    assert result.valves == (ValveModel(),)
    assert result.model.noise_models[0].measurement_deviation == pytest.approx(0.03, rel=0.15)


@pytest.mark.parametrize(
    ("plant", "tuning"),
    [
        (
            TransferFunction(gain=0.02, time_constants=(6,), dead_time=5, is_integrating=True),
            {"kc": 1.5, "ti": 120},
        ),
        (TransferFunction(gain=-1, time_constants=(14, 10), lead_time=-9), {"kc": -0.4, "ti": 25}),
        (
            TransferFunction(gain=1, oscillation_time_constant=10, damping=0.3, dead_time=3),
            {"kc": 0.15, "ti": 20},
        ),
        (TransferFunction(gain=1, time_constants=(5,) * 6), {"kc": 0.4, "ti": 20}),
        (TransferFunction(gain=2, time_constants=(0.1,), dead_time=41), {"kc": 0.1, "ti": 15}),
    ],
    ids=["integrating", "inverse_response", "oscillatory", "high_order", "pure_delay"],
)
def test_process_type_is_recovered(plant, tuning):
    result = identify_plant([simulate_loop(plant, **tuning)], PERIOD)
    assert_response_close(result, plant)
    assert result.channels[0].transfer_function.is_integrating == plant.is_integrating


def test_samples_depend_only_on_the_seed(result):
    assert result.sample_models(5, seed=1) == result.sample_models(5, seed=1)
    assert not set(result.sample_models(5, seed=1)) & set(result.sample_models(5, seed=2))


def test_constant_setpoint_is_not_identifiable_until_the_proposed_test_is_run():
    result = identify_plant([simulate_loop(setpoint_size=0)], PERIOD)
    assert not result.is_identifiable
    assert result.channels[0].gain.upper == math.inf
    (test,) = result.proposed_tests
    levels = 50 + test.step_size * (np.arange(test.step_count + 1) % 2)
    actions = np.repeat(levels, round(test.step_duration / PERIOD))
    tested = simulate_loop(manual_actions=actions, row_count=len(actions), seed=1)
    assert_response_close(identify_plant([tested], PERIOD), tolerance=0.2)


@pytest.mark.parametrize("change", ["no_setpoints", "rounded", "saturated"])
def test_artefacts_of_a_regulating_loop_are_not_excitation(change):
    loop = simulate_loop(setpoint_size=0, load_size=2, upper_limit=50.3 if change == "saturated" else 100)
    outputs, actions = (
        item.round(1) if change == "rounded" else item for item in (loop.outputs, loop.actions)
    )
    setpoints = None if change == "no_setpoints" else loop.setpoints
    recording = create_recording(outputs=outputs, actions=actions, setpoints=setpoints)
    assert not identify_plant([recording], PERIOD).is_identifiable


def test_constant_signals_are_not_identifiable():
    result = identify_plant([create_recording(outputs=np.ones(60), actions=np.ones(60))], PERIOD)
    assert not result.is_identifiable
    assert result.model.action_channels == ((ABSENT_CHANNEL,),)


def test_unlogged_setpoint_steps_are_excitation(recording):
    assert_response_close(
        identify_plant([create_recording(outputs=recording.outputs, actions=recording.actions)], PERIOD)
    )


def test_several_recordings_with_quantisation_and_a_spike(recording):
    outputs = (recording.outputs * 5).round() / 5
    outputs[700] = 65535
    damaged = dataclasses.replace(recording, outputs=outputs)
    pieces = [damaged.select_rows(*rows) for rows in [(0, 500), (510, 513), (520, 1000), (1100, None)]]
    assert_response_close(identify_plant(pieces, PERIOD), tolerance=0.12)


def test_historian_deadband_is_undone():
    recording = simulate_loop(row_count=4000)
    outputs, is_output_measured = compress_by_deadband(recording.outputs[:, 0], 0.15)
    actions, is_action_measured = compress_by_deadband(recording.actions[:, 0], 0.15)
    compressed = create_recording(
        outputs=outputs,
        actions=actions,
        setpoints=recording.setpoints,
        is_output_measured=is_output_measured,
        is_action_measured=is_action_measured,
    )
    assert_response_close(identify_plant([compressed], PERIOD), tolerance=0.12)


def test_reconstruction_interpolates_a_ramp_and_keeps_a_step():
    values = np.arange(200) / 8 + 30 * (np.arange(200) >= 102)
    reconstructed = reconstruct_signal(*compress_by_deadband(values, 1.0))
    assert reconstructed[:97] == pytest.approx(values[:97])
    assert reconstructed[101] == values[96]


def test_reconstruction_keeps_steps_that_were_stored_on_change():
    values = sample_steps(np.random.default_rng(0), 600, 20)
    assert reconstruct_signal(*compress_by_deadband(values, 1e-9)) == pytest.approx(values)


def test_backlash_is_not_taken_for_dead_time():
    result = identify_plant([simulate_loop(deadband=0.6)], PERIOD)
    assert result.valves[0].deadband == pytest.approx(0.6, rel=0.15)
    assert_response_close(result)


def test_valve_sticks_then_slips():
    valve = ValveModel(deadband=2, slip_jump=1.5)
    assert valve.simulate_positions(np.array([0, 1, 3, 4, 1, 0.0])) == pytest.approx(
        [0, 0, 2.5, 2.5, 2.5, 0.5]
    )


def test_backlash_clips_the_position_row_by_row():
    actions = np.random.default_rng(0).normal(size=301).cumsum()
    expected = [actions[0]]
    for action in actions[1:]:
        expected.append(min(max(expected[-1], action - 4), action + 4))
    assert ValveModel(deadband=4).simulate_positions(actions).tolist() == expected


def test_valve_characteristic_is_linear_outside_its_range():
    valve = ValveModel(curvature=0.1, center=5, position_range=(3, 7))
    assert valve.compute_flows(np.array([5, 7, 8.0])) == pytest.approx([5, 7.2, 8.4])


def test_matrix_plant_with_an_absent_channel_and_a_disturbance():
    rng = np.random.default_rng(0)
    inputs = np.stack([sample_steps(rng, 800, count) for count in (50, 70, 90)], axis=1)
    gains = np.array([[2.0, 0.0, 1.0], [0.7, -1.0, 0.0]])
    responses = dataclasses.replace(LAG_PLANT, gain=1).simulate_response(inputs.T, PERIOD).T
    outputs = responses @ gains.T + 0.02 * rng.normal(size=(800, 2))
    result = identify_plant(
        [create_recording(outputs=outputs, actions=inputs[:, :2], disturbances=inputs[:, 2])], PERIOD
    )
    assert result.is_identifiable
    assert [item.gain.value for item in result.channels] == pytest.approx(gains.ravel(), rel=0.05)


def test_actions_that_move_together_are_not_identifiable(recording):
    doubled = create_recording(
        outputs=recording.outputs, actions=recording.actions * [1, 2], setpoints=recording.setpoints
    )
    assert not identify_plant([doubled], PERIOD).is_identifiable


def test_loads_are_reconstructed(result):
    recording = simulate_loop(load_size=0, seed=1)
    step = np.repeat([0.0, 2.0], 750)[:, None]
    loads = result.reconstruct_loads(dataclasses.replace(recording, outputs=recording.outputs + step))
    assert np.std(loads - step) < 0.12


def test_simulation_recovers_a_state_that_is_not_at_rest(result):
    recording = simulate_loop(load_size=0, seed=1).select_rows(85, None)
    outputs = result.model.simulate_outputs(recording.actions, recording.outputs[:60])
    assert np.sqrt(np.mean((outputs - recording.outputs) ** 2)) < 0.2


def test_state_space_matches_the_transfer_functions_and_estimates_its_state(result):
    integrator = TransferFunction(
        gain=0.1, time_constants=(3,), lead_time=1, dead_time=0.5, is_integrating=True
    )
    model = dataclasses.replace(
        result.model, disturbance_channels=((integrator,),), disturbance_offsets=(0.0,)
    )
    system, inputs = build_state_space(model, 20), np.random.default_rng(0).normal(size=(40, 2))
    inputs[0] = 0
    expected = model.simulate_deviations(inputs) + 3
    state = system.output_estimator @ expected[:20].ravel() + system.input_estimator @ inputs[:20].ravel()
    for row in range(19, 40):
        assert system.output_matrix @ state == pytest.approx(expected[row], abs=0.02)
        state = system.transition @ state + system.input_matrix @ inputs[row]


def test_linear_plant_keeps_the_linear_simulator(result):
    assert select_simulator(result, [simulate_loop(load_size=0)]) is result.model


def test_model_is_plain_data(result):
    assert json.loads(json.dumps(dataclasses.asdict(result.model), allow_nan=False))["period"] == PERIOD


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"actions": np.ones(3)}, r"actions of shape \[4, column_count\]; got \(3,\)"),
        ({"outputs": [1, 2, np.nan, 4]}, "finite outputs; got nan at row 2"),
        ({"setpoints": np.ones((4, 2))}, r"setpoints of shape \(4, 1\); got \(4, 2\)"),
        ({"is_manual": [True]}, r"is_manual of shape \(4,\)"),
    ],
)
def test_invalid_recording_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        create_recording(**{"outputs": np.ones(4), "actions": np.ones(4)} | arguments)


def test_invalid_arguments_are_refused(recording, result):
    with pytest.raises(InputError, match=r"at least 40 measured rows.*got 10"):
        identify_plant([recording.select_rows(0, 10)], PERIOD)
    with pytest.raises(InputError, match="at least one recording"):
        identify_plant([], PERIOD)
    with pytest.raises(InputError, match="period > 0; got 0"):
        identify_plant([recording], 0)
    with pytest.raises(InputError, match="1 to 3 rows of initial_observations; got 4"):
        result.model.simulate_outputs(np.ones(3), np.ones(4))


def test_crosstalk_is_not_reported_as_the_process():
    rng, plant = np.random.default_rng(0), TransferFunction(gain=1, time_constants=(600,))
    setpoints = 5 * sample_steps(rng, 3000, 1000)
    actions = setpoints + rng.normal(size=3000)
    outputs = (
        plant.simulate_response(setpoints, PERIOD)
        - 0.05 * np.r_[0, actions[:-1]]
        + 1e-3 * rng.normal(size=3000)
    )
    result = identify_plant([create_recording(outputs=outputs, actions=actions, setpoints=setpoints)], PERIOD)
    assert not result.is_identifiable or result.channels[0].gain.value > 0.3
