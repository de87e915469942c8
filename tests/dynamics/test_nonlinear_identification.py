import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from headstart.dynamics.identification.identify import identify_plant
from headstart.dynamics.identification.linear_model import LinearPlantModel, NoiseModel
from headstart.dynamics.identification.nonlinear_model import NonlinearPlantModel
from headstart.dynamics.identification.nonlinear_start import convert_linear_model
from headstart.dynamics.identification.recording import create_recording
from headstart.dynamics.identification.simulator import select_simulator
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import TransferFunction
from support.identification import PERIOD, sample_steps


def simulate_tank(seed):
    """Return a recording of a tank with a square-root outflow, which overflows at a level of 6."""
    rng = np.random.default_rng(seed)
    actions, levels = 1.8 + 1.2 * sample_steps(rng, 800, 30), [3.24]
    for action in actions[:-1]:
        levels.append(min(levels[-1] + 0.4 * (action - np.sqrt(levels[-1])), 6))
    return create_recording(outputs=np.minimum(levels + 0.01 * rng.normal(size=800), 6), actions=actions)


def test_nonlinear_model_is_selected_for_a_tank_and_generalises():
    training, test = simulate_tank(0), simulate_tank(1)
    result = identify_plant([training], PERIOD)
    model = select_simulator(result, [training])
    assert isinstance(model, NonlinearPlantModel)
    linear_error, error = (
        np.std(item.simulate_outputs(test.actions, test.outputs[:10]) - test.outputs)
        for item in (result.model, model)
    )
    assert error < 0.4 * linear_error


def test_chains_start_as_the_linear_model_and_step_with_a_flat_state():
    lagging = TransferFunction(gain=2, time_constants=(40, 12), lead_time=-8, dead_time=7)
    integrating = TransferFunction(gain=-0.02, time_constants=(10,), dead_time=3, is_integrating=True)
    oscillating = TransferFunction(gain=1, oscillation_time_constant=30, damping=0.6, dead_time=4)
    linear = LinearPlantModel(
        period=PERIOD,
        action_channels=((lagging,), (oscillating,)),
        disturbance_channels=((integrating,), (dataclasses.replace(lagging, lead_time=0),)),
        noise_models=(NoiseModel(),) * 2,
        output_offsets=(10.0, -5.0),
        action_offsets=(0.0,),
        disturbance_offsets=(0.0,),
        valves=(ValveModel(deadband=0.2, slip_jump=0.1),),
    )
    rng = np.random.default_rng(0)
    inputs = np.stack([sample_steps(rng, 200, count) for count in (20, 30)], axis=1)
    expected = linear.simulate_from_rest(inputs[:, :1], inputs[:, 1:])
    recording = create_recording(outputs=expected, actions=inputs[:, :1], disturbances=inputs[:, 1:])
    model = convert_linear_model(linear, [recording], seed=0)
    state = jax.jit(model.estimate_state)(jnp.asarray(expected[:15]), jnp.asarray(inputs[:15]))
    assert state.shape == (model.state_size,)
    _, outputs = jax.lax.scan(
        lambda state, row: (model.advance_state(state, row), model.compute_outputs(state)), state, inputs[14:]
    )
    assert np.asarray(outputs) == pytest.approx(expected[14:], abs=0.05)
