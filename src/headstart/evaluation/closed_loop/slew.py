"""Whether a tuning depends on actuators that move faster than the log shows they can.

A log of gentle moves can't tell a slow actuator from dead time. A much tighter loop then saturates the
actuator's rate, which adds phase lag and can make the loop cycle.
"""

import numpy as np

from headstart.algorithms.pid.controller import PIDController
from headstart.algorithms.pid.frequency_response import find_action_frequencies
from headstart.algorithms.pid.problem import ControlProblem
from headstart.algorithms.pid.tuning import PIDTuning
from headstart.algorithms.pid.validation import resolve_output_weights
from headstart.evaluation.closed_loop.profile import simulate_step_responses

# The whole phase lag at the critical frequency may be slewing that lasts this many times 1 / frequency.
SLEW_DURATION = 2.0
MAX_OVERSHOOT = 1.0  # of the step; at this size the response no longer approaches the setpoint


def find_required_rate_limits(tuning: PIDTuning, problem: ControlProblem) -> dict[str, float]:
    """Return the slowest rates that the log allows, by action name, if `tuning` rings on such actuators.

    The result is empty if it doesn't. Actions that have a --max-change keep it.
    """
    model, recordings, limits = problem.nominal_model, problem.recordings, problem.limits
    frequencies = find_action_frequencies(model, resolve_output_weights(recordings, problem.output_weights))
    step_counts = np.maximum(np.round(SLEW_DURATION / frequencies / problem.period), 1).astype(int)
    rates = np.array(
        [
            max(
                abs(item.actions[count:, index] - item.actions[:-count, index]).max(initial=0)
                for item in recordings
            )
            / count
            for index, count in enumerate(step_counts)
        ]
    )
    is_unknown = np.isinf(limits.max_change) & (rates > 0)
    responses = simulate_step_responses(
        PIDController(tuning, limits, len(problem.roles.output_names), len(problem.roles.disturbance_names)),
        [model],
        recordings,
        limits,
        frequency=float(frequencies.min()),
        max_slew=np.where(is_unknown, rates, np.inf),
    )
    if all(response.overshoot.value <= MAX_OVERSHOOT for response in responses):
        return {}
    return {
        problem.roles.action_names[index]: float(f"{rates[index]:.3g}")
        for index in np.flatnonzero(is_unknown)
    }
