"""The PID controller that produces a case's log."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from tasks.process_plants.channels import Array

# Maps observations [batch, outputs + setpoints + disturbances] to actions [batch, actions].
type Controller = Callable[[Array], Array]
# Maps the previous actions [batch, actions] to a controller in its initial state.
type ControllerFactory = Callable[[Array], Controller]


class OldTuning(StrEnum):
    DETUNED = "detuned"
    OSCILLATORY = "oscillatory"
    WELL_TUNED = "well_tuned"


@dataclass(frozen=True)
class Pid:
    """Velocity-form PID loops with the derivative on the measurement. Output `i` drives `pairing[i]`.

    The parameters have shape [outputs] or [batch, outputs].
    """

    kc: Array
    ti: Array
    td: Array
    pairing: NDArray[np.intp]
    period: float
    bounds: Array
    filter_time: Array | float = 0.0  # of the derivative term

    def create_controller(self, previous_action: Array) -> Controller:
        count, pole = len(self.pairing), self.filter_time / (self.filter_time + self.period)
        action, memory = previous_action.copy(), None

        def select_action(observation: Array) -> Array:
            nonlocal action, memory
            output, error = observation[:, :count], observation[:, count : 2 * count] - observation[:, :count]
            last_output, last_error, last_slope = memory or (output, error, 0 * output)
            slope = pole * last_slope + (1 - pole) * (output - last_output) / self.period
            change = error - last_error + self.period / self.ti * error - self.td * (slope - last_slope)
            action[:, self.pairing] += self.kc * change
            action, memory = np.clip(action, *self.bounds), (output, error, slope)
            return action.copy()

        return select_action

    def compute_response(self, frequencies: Array) -> NDArray[np.complex128]:
        """Return the feedback gain [frequencies, actions, outputs]."""
        difference = (1 - np.exp(-1j * frequencies * self.period))[:, None] / self.period
        derivative = self.td * difference / (1 + self.filter_time * difference)
        response = np.zeros((len(frequencies), len(self.pairing), len(self.pairing)), complex)
        response[:, self.pairing, np.arange(len(self.pairing))] = self.kc * (
            1 + 1 / (self.ti * difference) + derivative
        )
        return response
