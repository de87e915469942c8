"""Lead-lag feedforward from measured disturbances, for given feedback loops."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from headstart.algorithms.pid.frequency_response import compute_channel_responses, find_critical_frequency
from headstart.algorithms.pid.objective import ScenarioReplay
from headstart.algorithms.pid.scenarios import create_disturbance_scenario
from headstart.algorithms.pid.tuning import Feedforward, PIDTuning
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.transfer_function import FloatArray

# The variables of a term: its gain relative to the initial estimate, lead_time / lag_time, and
# log(lag_time · critical frequency).
TERM_BOUNDS = (-3.0, 3.0), (0.0, 4.0), (-2.0, 4.0)
TERM_START = 0.7, 1.0, 0.5
EXCESS_TRAVEL_COST = 10.0
MEDIAN_TO_MEAN = 1.183  # of the absolute value of a normal variable


def design_feedforward(
    tuning: PIDTuning,
    models: Sequence[LinearPlantModel],
    disturbances: FloatArray,
    disturbance_index: int,
    *,
    output_weights: FloatArray,
    travel_weights: FloatArray,
    max_noise_travel: FloatArray,
) -> tuple[Feedforward, ...]:
    """Return a term for each loop's action that minimizes the models' error for one disturbance.

    Args:
        disturbances: The logged signals, starting at 0, [disturbance_count, step_count].
        max_noise_travel: The limit on the mean |action change| that the disturbance's noise causes.
    """
    model, signal = models[0], disturbances[disturbance_index]
    actions, outputs = [loop.action_index for loop in tuning.loops], tuning.output_indices
    channels = [
        model.action_channels[output][action] for output, action in zip(outputs, actions, strict=True)
    ]
    frequency = min(find_critical_frequency(channel, model.period) for channel in channels)
    responses = compute_channel_responses(model.channels, np.array([frequency / 20 + 0j]), model.period)[
        outputs, :, 0
    ].real
    gains = -np.linalg.lstsq(responses[:, actions], responses[:, tuning.action_count + disturbance_index])[0]
    if not (gains.any() and signal.any()):
        return ()
    selected = disturbances * (np.arange(len(disturbances)) == disturbance_index)[:, None]
    replay = ScenarioReplay(create_disturbance_scenario(models, selected), models)
    feedback_cost = replay.compute_cost(tuning, output_weights, travel_weights)
    signal_travel = MEDIAN_TO_MEAN * np.median(abs(np.diff(signal)))
    nyquist_difference = np.array(2 / model.period, dtype=np.complex128)

    def build_terms(variables: FloatArray) -> tuple[Feedforward, ...]:
        return tuple(
            Feedforward(
                disturbance_index=disturbance_index,
                action_index=action,
                gain=float(gain * factor),
                lead_time=float(round(ratio, 6) * np.exp(log_lag) / frequency),
                lag_time=float(np.exp(log_lag) / frequency),
            )
            for action, gain, (factor, ratio, log_lag) in zip(
                actions, gains, variables.reshape(-1, 3), strict=True
            )
        )

    def compute_cost(variables: FloatArray) -> float:
        terms = build_terms(variables)
        cost = replay.compute_cost(replace(tuning, feedforwards=terms), output_weights, travel_weights)
        nyquist_gains = abs(np.array([term.compute_response(nyquist_difference) for term in terms]))
        excess_travel = np.maximum(nyquist_gains * signal_travel / max_noise_travel[actions] - 1, 0)
        return cost / feedback_cost + EXCESS_TRAVEL_COST * float(excess_travel @ excess_travel)

    start, options = np.tile(TERM_START, len(actions)), {"maxiter": 25, "ftol": 1e-3, "eps": 1e-4}
    return build_terms(
        scipy.optimize.minimize(
            compute_cost, start, method="SLSQP", bounds=TERM_BOUNDS * len(actions), options=options
        ).x
    )
