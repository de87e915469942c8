"""The actuator between the logged action and the linear plant."""

from dataclasses import dataclass

import numpy as np

from headstart.core.schema import register_schema
from headstart.dynamics.transfer_function import FloatArray


@register_schema("identification.valve")
@dataclass(frozen=True, kw_only=True)
class ValveModel:
    """Stiction followed by a quadratic flow characteristic, in action units. The default is ideal.

    Attributes:
        deadband: The stem stays still until the action is further from it than this.
        slip_jump: It then stops `deadband − slip_jump` short of the action; 0 is pure backlash.
        curvature: The relative change in gain per unit of position.
        center: The position at which the relative gain is 1.
        position_range: The positions that the characteristic was fitted on. It is linear outside them.
    """

    deadband: float = 0.0
    slip_jump: float = 0.0
    curvature: float = 0.0
    center: float = 0.0
    position_range: tuple[float, float] = (0.0, 0.0)

    def simulate_positions(self, actions: FloatArray) -> FloatArray:
        """Return the stem positions for `actions`, [step_count], starting at the first action."""
        if not self.deadband:
            return actions
        if not self.slip_jump:
            return _simulate_backlash(actions, self.deadband)
        # Most rows leave the stem still, so the loop records only the slips.
        deadband, shortfall = self.deadband, self.deadband - self.slip_jump
        rows, positions = [0], [float(actions[0])]
        lower, upper = positions[0] - deadband, positions[0] + deadband
        for row, action in enumerate(actions.tolist()):
            if action > upper or action < lower:
                position = action - shortfall if action > upper else action + shortfall
                lower, upper = position - deadband, position + deadband
                rows.append(row)
                positions.append(position)
        return np.repeat(positions, np.diff([*rows, len(actions)]))

    def compute_flows(self, positions: FloatArray) -> FloatArray:
        """Return the linear plant's input at `positions`."""
        if not self.curvature:
            return positions.copy()
        offsets = np.clip(positions, *self.position_range) - self.center
        return np.asarray(positions + self.curvature * offsets * (positions - self.center - offsets / 2))

    def simulate_flows(self, actions: FloatArray) -> FloatArray:
        """Return the linear plant's input for `actions`, [step_count]."""
        return self.compute_flows(self.simulate_positions(actions))

    def compute_relative_gain(self, position: float) -> float:
        """Return the slope of the flow characteristic at `position`."""
        return 1 + self.curvature * (float(np.clip(position, *self.position_range)) - self.center)


def _simulate_backlash(actions: FloatArray, deadband: float) -> FloatArray:
    """Return the stem positions by a prefix scan. Each row clips the position, and clips compose."""
    lower, upper = actions - float(deadband), actions + float(deadband)
    lower[0] = upper[0] = actions[0]
    span = 1
    while span < len(actions) and (lower < upper).any():
        lower[span:], upper[span:] = (
            np.minimum(np.maximum(bound[:-span], lower[span:]), upper[span:]) for bound in (lower, upper)
        )
        span *= 2
    return lower
