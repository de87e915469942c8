"""The reports on several runs: seeds, a sweep, and a comparison."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.evaluation.bootstrap import BootstrapInterval
from headstart.reporting import plots
from headstart.reporting.templating import render_template
from headstart.storage.run_directory import EPISODES_FILE

MAX_PLOTTED_ROWS = 30
CURVE_POINT_COUNT = 20

type ScoreRow = Mapping[str, Any]  # a row of `hs.compare`


def render_seeds_report(summary: Mapping[str, Any], directory: Path) -> str:
    run_names = [seed["run"] for seed in summary["seeds"]]
    withheld_messages = [
        f"{seed['run']}: {seed['delivery']['message']}"
        for seed in summary["seeds"]
        if "delivery" in seed and not seed["delivery"]["is_deployable"]
    ]
    return _render_scores(
        f"{len(run_names)} seeds of {summary['method']}",
        [{**summary, "label": summary["method"], "runs": run_names}],
        curve=_plot_returns_over_seeds([directory / name / EPISODES_FILE for name in run_names]),
        finding=" ".join(withheld_messages),
    )


def render_sweep_report(summary: Mapping[str, Any]) -> str:
    rows = [row | {"label": format_setting(row["setting"])} for row in summary["settings"]]
    return _render_scores("A sweep, from the best setting down", rows, finding=summary["finding"])


def render_comparison_report(rows: Sequence[ScoreRow]) -> str:
    return _render_scores("Comparison of runs", [{**row, "label": row["run"]} for row in rows])


def format_setting(setting: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in setting.items()
    )


def _render_scores(title: str, rows: Sequence[ScoreRow], **context: Any) -> str:
    scored_rows = [row for row in rows if row.get("iqm") is not None]
    measures = list(dict.fromkeys(row["measure"] for row in scored_rows))
    bars = (
        plots.plot_score_intervals(scored_rows[:MAX_PLOTTED_ROWS], measures[0]) if len(measures) == 1 else ""
    )
    return render_template("comparison.html", title=title, rows=rows, measures=measures, bars=bars, **context)


def _plot_returns_over_seeds(episode_files: Sequence[Path]) -> str:
    """Plot the range of real steps that every seed covers. Return "" unless each has two episodes."""
    if not all(file.exists() for file in episode_files):
        return ""
    curves = list(map(_read_returns, episode_files))
    if min(len(steps) for steps, _ in curves) < 2:
        return ""
    first_step, last_step = max(steps[0] for steps, _ in curves), min(steps[-1] for steps, _ in curves)
    grid = np.linspace(first_step, last_step, CURVE_POINT_COUNT)

    def resample_smoothed(steps: NDArray[Any], returns: NDArray[Any]) -> NDArray[Any]:
        window_size = 1 + len(returns) // CURVE_POINT_COUNT
        kernel = np.ones(window_size) / window_size
        return np.interp(grid, np.convolve(steps, kernel, "valid"), np.convolve(returns, kernel, "valid"))

    returns_by_step = np.array([resample_smoothed(*curve) for curve in curves]).T
    return plots.plot_return_band(grid, list(map(BootstrapInterval.from_scores, returns_by_step)))


def _read_returns(episode_file: Path) -> NDArray[np.float64]:
    """Return the real steps and the returns of the episodes, as [2, episode_count]."""
    rows = csv.DictReader(episode_file.read_text("utf-8").splitlines())
    return np.array([(row["real_steps"], row["return"]) for row in rows], float).reshape(-1, 2).T
