"""Closed-loop recordings of known plants, simulated sample by sample."""

import numpy as np

from headstart.dynamics.identification.recording import Recording, create_recording
from headstart.dynamics.transfer_function import TransferFunction

PERIOD = 2.0
LAG_PLANT = TransferFunction(gain=1.5, time_constants=(30.0,), dead_time=9.0)


def sample_steps(rng: np.random.Generator, row_count: int, hold_count: int) -> np.ndarray:
    """Return levels in ±1 that start at zero and change every `hold_count` rows."""
    levels = np.r_[0, rng.uniform(-1, 1, row_count // hold_count + 1)]
    return np.repeat(levels, hold_count)[hold_count // 2 :][:row_count]


def simulate_loop(
    plant: TransferFunction = LAG_PLANT,
    *,
    kc: float = 0.8,
    ti: float = 40.0,
    setpoint_size: float = 5.0,
    load_size: float = 0.5,
    noise: float = 0.03,
    deadband: float = 0.0,
    upper_limit: float = 100.0,
    manual_actions: np.ndarray | None = None,
    row_count: int = 1500,
    seed: int = 0,
) -> Recording:
    """Run a PI loop around 50% and 20 units. The controller is in manual where `manual_actions` is finite."""
    rng, system = np.random.default_rng(seed), plant.discretize_dynamics(PERIOD)
    setpoints = 20 + setpoint_size * sample_steps(rng, row_count, 150)
    loads = load_size * (sample_steps(rng, row_count, 230) + 0.02 * rng.normal(size=row_count).cumsum())
    outputs, actions = 20 + noise * rng.normal(size=row_count), np.zeros(row_count)
    manual_actions = np.full(row_count, np.nan) if manual_actions is None else manual_actions
    flows = np.zeros(row_count + system.delay_step_count + 1)
    state, action, position, last_error = np.zeros(len(system.readout)), 50.0, 50.0, 0.0
    for row in range(row_count):
        outputs[row] += system.readout @ state
        error = setpoints[row] - outputs[row]
        action = min(action + kc * (error - last_error + PERIOD / ti * error), upper_limit)
        actions[row] = action = action if np.isnan(manual_actions[row]) else manual_actions[row]
        position, last_error = min(max(position, action - deadband), action + deadband), error
        flows[row + system.delay_step_count + 1] = position - 50 + loads[row]
        state = system.transition @ state + system.input_gains @ flows[[row + 1, row]]
    return create_recording(
        outputs=outputs, actions=actions, setpoints=setpoints, is_manual=np.isfinite(manual_actions)
    )


def compress_by_deadband(values: np.ndarray, deadband: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the values that a historian holds, and the rows that it stored."""
    held, is_stored = values.copy(), np.ones(len(values), dtype=bool)
    for row in range(1, len(values)):
        if abs(values[row] - held[row - 1]) < deadband:
            held[row], is_stored[row] = held[row - 1], False
    return held, is_stored
