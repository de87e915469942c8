"""A physical model of the TCLab heater, fitted to its logs without using headstart."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import dlsim

from tasks.datasets import DATA_DIRECTORY

LOG_PATHS = sorted(DATA_DIRECTORY.glob("tclab/notre_dame/*.csv"))
LOG_FLAGS = "--time Time --period 10 --obs T1 T2 --action Q1 --bounds Q1=0:100 --hold T1=45 --limit T1<55"
SETPOINT, AMBIENT_TEMPERATURE, SENSOR_RESOLUTION = 45, 22.0, 0.322  # °C
CONTROL_PERIOD = 10  # seconds


class StateSpaceModel(NamedTuple):
    """A discrete-time model with a step of one second. Temperatures are relative to ambient."""

    state_matrix: np.ndarray
    input_matrix: np.ndarray
    output_matrix: np.ndarray
    feedthrough_matrix: np.ndarray


def build_energy_balance(power_gain, first_loss, exchange_rate, sensor_rate, second_loss):
    """Model two heaters that exchange heat, each with a lagging sensor. Rates are per second."""
    rates = [
        [-first_loss - exchange_rate, 0, exchange_rate, 0],
        [sensor_rate, -sensor_rate, 0, 0],
        [exchange_rate, 0, -second_loss - exchange_rate, 0],
        [0, 0, sensor_rate, -sensor_rate],
    ]
    input_matrix = np.array([[power_gain], [0], [0], [0]])
    return StateSpaceModel(np.eye(4) + rates, input_matrix, np.eye(4)[1::2], np.zeros((2, 1)))


def fit_heater_model():
    """Return the model, and its root mean squared error in °C over whole logs."""
    logs = [np.loadtxt(path, delimiter=",", skiprows=1) for path in LOG_PATHS]  # Time, T1, T2, Q1, ...

    def compute_residuals(log_parameters):
        system = *build_energy_balance(*np.exp(log_parameters)), 1
        return np.vstack([dlsim(system, log[:, 3])[1] + log[0, 1:3] - log[:, 1:3] for log in logs]).ravel()

    fit = least_squares(compute_residuals, np.log([0.004, 0.005, 0.002, 0.05, 0.005]), max_nfev=15)
    return build_energy_balance(*np.exp(fit.x)), np.sqrt(np.mean(fit.fun**2))


def simulate_cold_start(policy, model, gain, minutes=30):
    """Return T1 at each second under `policy`, with the heater's power multiplied by `gain`."""
    state, temperatures = np.zeros(4), []
    policy.reset()
    for second in range(60 * minutes):
        temperatures.append(AMBIENT_TEMPERATURE + model.output_matrix @ state)
        if second % CONTROL_PERIOD == 0:
            power = policy.act(np.round(temperatures[-1] / SENSOR_RESOLUTION) * SENSOR_RESOLUTION)
        state = model.state_matrix @ state + gain * model.input_matrix @ power
    return np.array(temperatures)[:, 0]
