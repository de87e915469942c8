"""The results of runs, as text for the terminal."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from headstart.evaluation.delivery import Delivery
from headstart.storage.run_directory import ONNX_FILE, POLICY_FILE, REPORT_FILE
from headstart.storage.run_kind import RunKind

type Summary = Mapping[str, Any]


def format_run_summary(summary: Summary, run_path: Path) -> list[str]:
    report_line = f"Report:  {run_path / REPORT_FILE}"
    if summary["kind"] == RunKind.PLANNING:
        return [*_format_planning_run(summary), f"Learned: {run_path / POLICY_FILE}", report_line]
    lines = _format_online_run(summary) if summary["kind"] == RunKind.ONLINE else _format_offline_run(summary)
    return [*lines, report_line, *format_delivery(summary, run_path)]


def format_delivery(summary: Summary, run_path: Path) -> list[str]:
    """Return the last lines of a command that trained a policy."""
    delivery = Delivery.from_dict(summary["delivery"])
    lines = [f"Policy:  {run_path / ONNX_FILE}"] if delivery.writes_onnx else []
    if message := delivery.format_message():
        lines.append(message)
    if not delivery.is_loadable:
        verdict = summary["verdict"]
        lines.append(f"Cause:   {verdict['cause'] or verdict['reason']}")  # format 1 has no `cause`
        if verdict["next_step"]:
            lines.append(f"Next:    {verdict['next_step']}")
    return lines


def print_score_table(rows: Sequence[Summary]) -> None:
    """Print rows of `hs.compare`."""
    columns = "", "method", "seeds", "score", "90% interval", "real steps", "outcome"
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        outcome_counts: Counter[str] = Counter(row["outcomes"])
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items())
        table.add_row(
            row["run"],
            row["method"],
            str(len(row["scores"])),
            "none" if row["iqm"] is None else f"{row['iqm']:.4g}",
            "" if row["low"] is None else f"{row['low']:.4g} to {row['high']:.4g}",
            f"{row['real_steps']:,}",
            row.get("fault") or outcomes,
        )
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 1000).print(
        table
    )
    measures = list(dict.fromkeys(row["measure"] for row in rows if row["iqm"] is not None))
    if len(measures) > 1:
        print(
            f"These scores don't compare, as they measure different things: {'; '.join(measures)}. Try --env."
        )
    elif measures:
        print(f"Score: the interquartile mean over seeds of the {measures[0]}.")


def _format_offline_run(summary: Summary) -> list[str]:
    delivery, method = Delivery.from_dict(summary["delivery"]), summary["method"]
    is_selected = summary["kept"] != method and delivery.is_loadable
    subject = f"{method}, which selected {summary['kept']}," if is_selected else method
    reason = summary["verdict"]["reason"] if delivery.is_loadable else ""  # or else the last lines give it
    return [
        f"Trained {subject} on {summary['data']['transitions']:,} transitions in {summary['seconds']:.0f} s.",
        *summary.get("notices", ()),
        f"Verdict: {delivery.evaluation}. {reason}".strip(),
        *map(_format_loop, summary.get("tuning", ()) if delivery.is_deployable else ()),
    ]


def _format_loop(loop: Summary) -> str:
    terms = {"Kc": loop["kc"], "Ti": loop["ti"], "Td": loop["td"], "filter": loop["filter_time"]}
    settings = ", ".join(f"{name} {value:.3g}" for name, value in terms.items() if value)
    extras = [f"setpoint weight {loop['proportional_weight']:.2g}"]
    extras += [f"feedforward from {term['observation']}" for term in loop["feedforward"]]
    extras += [f"decoupling to {term['action']}" for term in loop["decoupling"]]
    return f"Loop:    {loop['observation']} by {loop['action']}: {settings}; {', '.join(extras)}"


def _format_online_run(summary: Summary) -> list[str]:
    lines = [
        f"Trained {summary['method']} on {summary['real_steps']:,} real steps in {summary['seconds']:.0f} s."
    ]
    if summary["episodes"]:
        lines.append(
            f"The latest episodes returned {summary['recent_return']:.4g} on average, while exploring."
        )
    if policy_selection_outcome := summary.get("outcome"):
        lines.append(policy_selection_outcome)
    return lines


def _format_planning_run(summary: Summary) -> list[str]:
    return [
        summary["finding"],
        f"In total: {summary['real_steps']:,} real steps and {summary['model_steps']:,} in the model, in "
        f"{summary['seconds']:.1f} s. Mispredicted state-action pairs: {summary['wrong_places']:,}.",
    ]
