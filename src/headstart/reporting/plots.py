"""Plots of training progress and of scores. Each function returns a data URL."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from headstart.evaluation.bootstrap import BootstrapInterval
from headstart.reporting.figures import (
    MAX_POINTS,
    MEASURED_COLOR,
    SIMULATED_COLOR,
    WARNING_COLOR,
    create_figure,
    encode_data_url,
    label_axes,
)
from headstart.storage.run_directory import TableRow

COUNTER_COLUMNS = ("phase", "update", "seconds", "real_steps")


def plot_learning_curves(metrics: Sequence[TableRow], x_label: str = "{} updates") -> str:
    """One panel for each metric of each phase. The phase's name is formatted into `x_label`."""
    series: dict[tuple[Any, str], list[tuple[Any, Any]]] = {}
    for row in metrics:
        for name in (name for name in row if name not in COUNTER_COLUMNS):
            series.setdefault((row["phase"], name), []).append((row["update"], row[name]))
    figure, panels = create_figure(len(series), 1.9)
    for axes, ((phase, name), points) in zip(panels, series.items(), strict=True):
        axes.plot(*zip(*points, strict=True), "-" if len(points) > 1 else ".", color=SIMULATED_COLOR)
        label_axes(axes, name, x_label.format(phase))
    return encode_data_url(figure)


def plot_episodes(episodes: Sequence[TableRow], trials: Sequence[TableRow]) -> str:
    """Episode returns and successes, with a moving average. The first trial is the controller's."""
    names = [name for name in ("return", "success") if name in episodes[0]]
    figure, panels = create_figure(len(names), 2.8, column_count=len(names))
    window_size, stride = 1 + len(episodes) // 20, 1 + len(episodes) // MAX_POINTS
    for axes, name in zip(panels, names, strict=True):
        steps, values = np.array([(row["real_steps"], row.get(name, 0)) for row in episodes]).T
        averages = np.convolve(values, np.ones(window_size) / window_size, "valid")
        axes.plot(steps[::stride], values[::stride], ".", color=MEASURED_COLOR, markersize=4)
        axes.plot(steps[window_size - 1 :: stride], averages[::stride], color=SIMULATED_COLOR)
        if trials:
            axes.axhline(float(trials[0][name]), color=WARNING_COLOR, linewidth=1.2)
            axes.plot(
                [row["real_steps"] for row in trials], [row[name] for row in trials], "o", color="black"
            )
        label_axes(axes, name, "real steps")
    return encode_data_url(figure)


def plot_candidate_estimates(estimates: Mapping[str, Mapping[str, float]]) -> str:
    """Each candidate's estimated return with its interval, against the logged return."""
    figure, (axes,) = create_figure(1, 0.8 + 0.3 * len(estimates), column_count=1)
    figure.subplots_adjust(left=0.14)
    for index, estimate in enumerate(estimates.values()):
        axes.plot([estimate["low"], estimate["high"]], [index] * 2, color=SIMULATED_COLOR, linewidth=2)
        axes.plot(estimate["value"], index, "o", color=SIMULATED_COLOR)
    axes.axvline(estimate["logged"], color=MEASURED_COLOR)
    label_axes(axes, "Estimated return and 90% interval; the line is the log's measured return")
    axes.set_yticks(range(len(estimates)), list(estimates))
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    return encode_data_url(figure)


def plot_score_intervals(rows: Sequence[Mapping[str, Any]], measure: str) -> str:
    """For rows of `hs.compare` with a `label`: each score with its interval, and its seeds as dots."""
    figure, (axes,) = create_figure(1, 0.8 + 0.3 * len(rows), column_count=1)
    figure.subplots_adjust(left=0.3)
    for index, row in enumerate(rows):
        axes.plot(row["scores"], [index] * len(row["scores"]), ".", color=MEASURED_COLOR)
        if row["low"] is not None:
            axes.plot([row["low"], row["high"]], [index] * 2, color=SIMULATED_COLOR, linewidth=2)
        axes.plot(row["iqm"], index, "o", color=SIMULATED_COLOR)
    label_axes(axes, measure)
    axes.set_yticks(range(len(rows)), [row["label"][-45:] for row in rows], parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    return encode_data_url(figure)


def plot_return_band(real_steps: ArrayLike, intervals: Sequence[BootstrapInterval]) -> str:
    figure, (axes,) = create_figure(1, 3.2, column_count=1)
    center, low, high = np.array(intervals, float).T
    axes.fill_between(real_steps, low, high, color=SIMULATED_COLOR, alpha=0.25, linewidth=0)
    axes.plot(real_steps, center, color=SIMULATED_COLOR)
    label_axes(axes, "return", "real steps")
    return encode_data_url(figure)
