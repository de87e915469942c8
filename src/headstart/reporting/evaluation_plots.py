"""Plots of the offline evaluator's simulations, in the user's units. Each function returns a data URL."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.core.spaces import get_observation_names
from headstart.data.splits import Windows
from headstart.evaluation.simulator import MIN_REACH_PROBABILITY, PlantSimulator, SimulatedTrajectories
from headstart.evaluation.support import SupportViolation
from headstart.reporting.figures import (
    MAX_COLUMNS,
    MAX_POINTS,
    MEASURED_COLOR,
    SIMULATED_COLOR,
    WARNING_COLOR,
    create_figure,
    encode_data_url,
    label_axes,
)

MAX_OBSERVATIONS, MAX_ACTIONS = 4, 2


class _Signal(NamedTuple):
    name: str
    logged: NDArray[Any]  # [time, window]
    simulated: NDArray[Any]  # [time, member, window]
    setpoint: NDArray[Any] | None = None  # [time, window]


def plot_trajectories(
    simulator: PlantSimulator, windows: Windows, trajectories: SimulatedTrajectories, is_closed_loop: bool
) -> str:
    """One row per signal, and one column for each of a few windows, from a poor logged return to a good one.

    With `is_closed_loop`, actions and setpoints are plotted too.
    """
    log, window_indices = simulator.log, np.argsort(simulator.compute_logged_returns(windows))
    if len(window_indices) > MAX_COLUMNS:
        quantiles = np.linspace(0, len(window_indices) - 1, MAX_COLUMNS + 2)[1:-1]
        window_indices = window_indices[quantiles.round().astype(int)]
    signals = _collect_signals(simulator, windows, trajectories, is_closed_loop)
    is_reached = trajectories.compute_reach_probability() > MIN_REACH_PROBABILITY
    time = (log.period / log.steps_per_period if log.period else 1) * np.arange(1, windows.horizon + 1)
    time_unit = "seconds" if log.period else "steps"

    figure, panels = create_figure(len(signals) * len(window_indices), 1.75, len(window_indices))
    for index, axes in enumerate(panels):
        row, column = divmod(index, len(window_indices))
        signal, window = signals[row], window_indices[column]
        length, is_shown = windows.lengths[window], is_reached[:, :, window].all(1)
        members = signal.simulated[is_shown, :, window]
        axes.plot(time[:length], signal.logged[:length, window], color=MEASURED_COLOR, linewidth=1.2)
        axes.fill_between(
            time[is_shown], members.min(1), members.max(1), color=SIMULATED_COLOR, alpha=0.25, linewidth=0
        )
        axes.plot(time[is_shown], np.median(members, 1), color=SIMULATED_COLOR, linewidth=1.4)
        if signal.setpoint is not None:
            axes.plot(time, signal.setpoint[:, window], ":", color="black", linewidth=1)
        label_axes(axes, signal.name, time_unit if row == len(signals) - 1 else "")
    return encode_data_url(figure)


def plot_support_violations(violations: Sequence[SupportViolation]) -> str:
    """The policy's actions as dots, over bars of the logged action range in each bin of an observation."""
    figure, panels = create_figure(len(violations), 2.8)
    for axes, violation in zip(panels, violations, strict=True):
        edges, (low, high) = violation.bin_edges, violation.logged_ranges.T
        style: dict[str, Any] = {"color": "#dde3e9", "edgecolor": MEASURED_COLOR, "linewidth": 0.5}
        axes.bar(edges[:-1], high - low, np.diff(edges), low, align="edge", **style)
        axes.use_sticky_edges = False
        points, is_outside = violation.points[:MAX_POINTS], violation.is_outside[:MAX_POINTS]
        axes.plot(*points[~is_outside].T, ".", color=SIMULATED_COLOR, markersize=2.5)
        axes.plot(*points[is_outside].T, ".", color=WARNING_COLOR, markersize=2.5)
        label_axes(axes, violation.action_name, violation.observation_name)
    return encode_data_url(figure)


def _collect_signals(
    simulator: PlantSimulator, windows: Windows, trajectories: SimulatedTrajectories, is_closed_loop: bool
) -> list[_Signal]:
    log, rows = simulator.log, windows.get_row_indices()
    names = get_observation_names(log.observation_space)
    targets = log.build_task_spec().hold_targets if is_closed_loop else {}

    def get_setpoint(name: str) -> NDArray[Any] | None:
        if (target := targets.get(name)) is None:
            return None
        return (
            log.next_obs[rows, names.index(target)]
            if isinstance(target, str)
            else np.full(rows.shape, target)
        )

    is_monitored = simulator.monitored_mask
    columns = sorted(np.flatnonzero(simulator.endogenous_mask), key=lambda column: not is_monitored[column])
    signals = [
        _Signal(names[i], log.next_obs[rows, i], trajectories.obs[1:, ..., i], get_setpoint(names[i]))
        for i in columns[:MAX_OBSERVATIONS]
    ]
    if is_closed_loop:
        logged = log.action[rows].reshape(*rows.shape, -1)
        simulated = trajectories.action.reshape(*trajectories.reward.shape, -1)
        action_names = log.action_space.names[:MAX_ACTIONS]
        signals += [_Signal(name, logged[..., i], simulated[..., i]) for i, name in enumerate(action_names)]
    return signals
