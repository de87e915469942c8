"""Whether a simulated controller satisfies its limits, stays in the data's support and terminates rarely."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.data.splits import Blocks, Windows
from headstart.evaluation.checks import Check, CheckName
from headstart.evaluation.model_fitting import FloatArray
from headstart.evaluation.simulator import MIN_REACH_PROBABILITY, PlantSimulator, SimulatedTrajectories
from headstart.evaluation.support import (
    SupportViolation,
    compute_out_of_support_fraction,
    find_support_violations,
    sample_simulated_steps,
)

MAX_OUT_OF_SUPPORT_FRACTION = 0.2
MAX_TERMINATION_RATE_INCREASE = 0.05
# A limit violation this soon after the controller takes over is attributed to the initial state.
HANDOVER_STEPS = 5


class TerminationRates(NamedTuple):
    """The fractions of the windows that end in a costly termination."""

    simulated: float
    logged: float

    def to_check(self) -> Check:
        """A higher return within the horizon may come with terminations that forfeit all later reward."""
        return Check(
            CheckName.TERMINATION_RATE,
            self.simulated <= self.logged + MAX_TERMINATION_RATE_INCREASE,
            f"The policy's episodes terminate from {self.simulated:.0%} of the starts, "
            f"and the log's from {self.logged:.0%}.",
            "Log more runs near where they terminate, or train a method that stays closer to the log.",
        )


@dataclass(frozen=True)
class TrajectoryDiagnostics:
    broken_limits: list[str]
    out_of_support_fraction: float  # of the simulated steps
    support_violations: list[SupportViolation]  # the most frequent first
    termination_rates: TerminationRates | None  # None if the log has no costly termination

    def get_checks(self) -> list[Check]:
        finding = (
            f"The policy spends {self.out_of_support_fraction:.0%} of its simulated steps "
            "far from anything in the log."
        )
        next_step = "Log runs that go where the policy does, if that is safe."
        if self.support_violations:
            next_step = f"{self.support_violations[0].format_finding()} {next_step}"
        is_supported = self.out_of_support_fraction <= MAX_OUT_OF_SUPPORT_FRACTION
        checks = [Check(CheckName.SUPPORT, is_supported, finding, next_step)]
        return [*checks, self.termination_rates.to_check()] if self.termination_rates else checks


def diagnose_trajectories(
    simulator: PlantSimulator, trajectories: SimulatedTrajectories, windows: Windows, training_blocks: Blocks
) -> TrajectoryDiagnostics:
    """Analyze `trajectories`, which were simulated from the held-out `windows`."""
    simulated_steps = sample_simulated_steps(trajectories)
    return TrajectoryDiagnostics(
        find_broken_limits(simulator, trajectories, windows),
        compute_out_of_support_fraction(simulator, simulated_steps, windows, training_blocks),
        find_support_violations(simulator, simulated_steps),
        _compute_termination_rates(simulator, trajectories, windows),
    )


def find_broken_limits(
    simulator: PlantSimulator, trajectories: SimulatedTrajectories, windows: Windows
) -> list[str]:
    """Return the text of each limit that `trajectories` break.

    For a limit on observations alone, windows in which the log breaks it at the handover are
    excluded, unless that excludes them all.
    """
    log = simulator.log
    names = [*simulator.observation_names, *log.action_space.names]

    def build_columns(obs: FloatArray, action: NDArray[Any]) -> dict[str, Any]:
        values = np.concatenate([obs, action.reshape(*obs.shape[:-1], -1)], -1, dtype=float)
        return dict(zip(names, np.moveaxis(values, -1, 0), strict=True))

    dead_time_steps = log.history.lengths[1] if log.history else 0
    handover_rows = windows.get_row_indices()[: HANDOVER_STEPS + dead_time_steps]
    logged = build_columns(simulator.drop_history(log.next_obs[handover_rows]), log.action[handover_rows])
    is_reached = trajectories.compute_reach_probability() > MIN_REACH_PROBABILITY
    broken_limits = []
    for limit in log.limits:
        with np.errstate(all="ignore"):
            is_satisfied = (
                limit.compute_value(build_columns(trajectories.obs[1:], trajectories.action), np) != 0
            )
            is_included = np.broadcast_to(limit.compute_value(logged, np) != 0, handover_rows.shape).all(0)
        if not is_included.any() or limit.columns & set(log.action_space.names):
            is_included = np.ones_like(is_included)
        if (~is_satisfied & is_reached & is_included).any():
            broken_limits.append(limit.text)
    return broken_limits


def _compute_termination_rates(
    simulator: PlantSimulator, trajectories: SimulatedTrajectories, windows: Windows
) -> TerminationRates | None:
    """With a positive mean reward every termination is costly. Otherwise only failures are."""
    if simulator.statistics.mean_reward > 0:
        is_costly_end, end_probability = simulator.log.terminated, 1 - trajectories.survival
    else:
        is_costly_end, end_probability = simulator.log.failed, trajectories.failure
    if not is_costly_end.any():
        return None
    return TerminationRates(
        simulated=float((trajectories.compute_reach_probability() * end_probability).sum(0).mean()),
        logged=float(is_costly_end[windows.start_indices + windows.lengths - 1].mean()),
    )
