"""The plot of `inspect --plot`: each signal of a log against the step, with the episode boundaries."""

import math
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from headstart.data.log import Log

MAX_SIGNALS, MAX_POINTS = 24, 4000
MAX_FULL_HEIGHT_BOUNDARIES = 300
OBSERVATION_COLOR, ACTION_COLOR = "#1f5f8b", "#b3541e"
TRUNCATION_COLOR, TERMINATION_COLOR = "#9aa5b1", "#c62828"


def plot_signals(log: Log, path: Path) -> None:
    action_names = set(log.action_space.names)
    observations = [(name, values) for name, values in log.iterate_columns() if name not in action_names]
    actions = [(name, values) for name, values in log.iterate_columns() if name in action_names]
    plotted_actions = actions[: MAX_SIGNALS // 2]
    plotted_observations = observations[: MAX_SIGNALS - len(plotted_actions)]
    signals = [*plotted_observations, *plotted_actions]
    if log.reward is not None:
        signals.append(("reward", log.reward))
    boundaries = np.flatnonzero(log.terminated | log.truncated)[:-1]
    boundary_height = 1 if len(boundaries) <= MAX_FULL_HEIGHT_BOUNDARIES else 0.06
    # In a long log each point shows the range of many steps, so that no spike is lost.
    steps = np.arange(0, len(log), math.ceil(len(log) / MAX_POINTS))

    figure = Figure(figsize=(12, 0.8 + 1.25 * len(signals)), layout="constrained")
    panels = figure.subplots(len(signals), sharex=True, squeeze=False)[:, 0]
    for axes, (name, values) in zip(panels, signals, strict=True):
        low, high = np.minimum.reduceat(values, steps), np.maximum.reduceat(values, steps)
        signal_color = ACTION_COLOR if name in action_names else OBSERVATION_COLOR
        axes.fill_between(steps, low, high, step="post", color=signal_color, linewidth=0.8)
        for is_terminal, color in ((False, TRUNCATION_COLOR), (True, TERMINATION_COLOR)):
            positions = boundaries[log.terminated[boundaries] == is_terminal] + 0.5
            axes.vlines(
                positions, 0, boundary_height, color, linewidth=0.7, transform=axes.get_xaxis_transform()
            )
        axes.set_title(name, loc="left", fontsize=9, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0)
    panels[-1].set_xlabel(
        f"step ({len(plotted_observations)} of {len(observations)} observations; "
        "gray lines are truncations, and red lines terminations)"
    )
    figure.savefig(path, dpi=110)
