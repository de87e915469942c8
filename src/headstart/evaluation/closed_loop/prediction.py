"""The evidence that a log without setpoint changes needs.

Its plant is identified from action moves that feedback doesn't explain. Those may be a test signal, or the
feedforward of an unlogged load. Feedforward cancels its own effect on the output, so the model then comes
out with too low a gain, and explains little of the output's variation.
"""

import numpy as np

from headstart.algorithms.pid.problem import ControlProblem
from headstart.evaluation.checks import Check, CheckName

HORIZON = 25  # steps, unless the plant responds more slowly
MIN_SKILL = 0.3


def check_explained_variation(problem: ControlProblem) -> Check | None:
    """Return None if setpoint changes or manual moves identify the plant, which feedforward can't mimic."""
    recordings, model = problem.recordings, problem.nominal_model
    if any(
        np.ptp(np.nan_to_num(item.setpoints), axis=0).any() or item.is_manual.any() for item in recordings
    ):
        return None
    loads = [item.outputs - model.simulate_from_rest(item.actions, item.disturbances) for item in recordings]
    skills = []
    for name in problem.roles.setpoints:
        index = problem.roles.output_names.index(name)
        response_time = max(channel.residence_time for channel in model.action_channels[index])
        horizon = max(HORIZON, round(response_time / problem.period))
        horizon = min(horizon, max(item.row_count for item in recordings) // 4)
        # The first `horizon` rows of a recording are skipped, because its initial state is unknown.
        output_changes, load_changes = (
            np.concatenate(
                [signal[2 * horizon :, index] - signal[horizon:-horizon, index] for signal in signals]
            )
            for signals in ([item.outputs for item in recordings], loads)
        )
        skills.append(1 - load_changes.std() / (output_changes.std() or 1))
    skill = max(min(skills), 0)
    return Check(
        CheckName.PREDICTION,
        bool(skill >= MIN_SKILL),
        f"The setpoint never changes, and the actions explain {skill:.0%} of the output's variation.",
        "Log setpoint steps, or any signal that the controller reacts to as --exogenous.",
    )
