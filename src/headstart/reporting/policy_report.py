"""report.html of a run that trained a policy."""

import re
from collections.abc import Mapping
from typing import Any

from headstart.data.audit import audit
from headstart.evaluation.report import EvaluationReport
from headstart.reporting.closed_loop import create_closed_loop_sections
from headstart.reporting.sensor_faults import measure_fault_responses
from headstart.reporting.templating import render_template
from headstart.training.offline.result import OfflineResult
from headstart.training.results import PolicyResult


def render_policy_report(result: PolicyResult, summary: Mapping[str, Any]) -> str:
    is_offline = isinstance(result, OfflineResult)
    report = result.report if isinstance(result, OfflineResult) else None
    closed_loop = result.closed_loop_report if isinstance(result, OfflineResult) else None
    has_figures = not closed_loop or report or result.metrics
    return render_template(
        "closed_loop.html" if closed_loop else "policy.html",
        summary=summary,
        policy=result.policy.metadata,
        report=report,
        closed_loop=create_closed_loop_sections(closed_loop, summary) if closed_loop else None,
        audit=audit(result.log) if is_offline else None,
        fault_responses=measure_fault_responses(result.policy, result.log),
        **(_plot_figures(result, report, summary) if has_figures else {"images": {}}),
    )


def replace_delivery(page: str, summary: Mapping[str, Any]) -> str:
    """Return a stored report with the delivery message of `summary` in place of its own."""
    page = re.sub(r'<p class="verdict (?:withheld|delivery)">.*?</p>', "", page)
    return page.replace("</h1>", "</h1>" + render_template("delivery.html", summary=summary), 1)


def _plot_figures(
    result: PolicyResult, report: EvaluationReport | None, summary: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the template's `images` and `prediction`. A PID's report has neither, and skips Matplotlib."""
    from headstart.reporting import open_loop_prediction, plots  # slow to import

    images = {"curves": plots.plot_learning_curves(result.metrics)}
    if result.episodes:
        images["episodes"] = plots.plot_episodes(result.episodes, summary.get("trials", ()))
    if report:
        images |= _plot_evaluation(report)
    estimates = {row["method"]: row["estimate"] for row in summary.get("candidates", ()) if row["estimate"]}
    if estimates:
        images["candidates"] = plots.plot_candidate_estimates(estimates)
    prediction = None
    if summary["updates"]:
        prediction = open_loop_prediction.predict_longest_episode(result.policy.guarded_policy, result.log)
    if prediction:
        images["signals"] = open_loop_prediction.plot_predicted_signals(prediction)
        images["frames"] = open_loop_prediction.plot_predicted_frames(prediction) if prediction.frames else ""
    return {"images": images, "prediction": prediction}


def _plot_evaluation(report: EvaluationReport) -> dict[str, str]:
    from headstart.reporting.evaluation_plots import plot_support_violations, plot_trajectories

    simulator, closed_loop, open_loop = report.simulator, report.model_based, report.prediction_validation
    images = {}
    if simulator.endogenous_mask.any():
        images["closed_loop"] = plot_trajectories(
            simulator, closed_loop.windows, closed_loop.trajectories, True
        )
        images["prediction"] = plot_trajectories(simulator, open_loop.windows, open_loop.trajectories, False)
    if violations := closed_loop.diagnostics.support_violations:
        images["support_violations"] = plot_support_violations(violations)
    return images
