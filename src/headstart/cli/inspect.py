"""headstart inspect"""

import json
import shlex
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from headstart.cli.arguments import Parser
from headstart.core.errors import InputError
from headstart.data.audit import audit
from headstart.data.options import LogOptions
from headstart.data.read import are_tables, find, read_log

UNKNOWN = dict.fromkeys(
    ["episodes", "transitions", "terminated", "mean_return", "observations", "actions", "discrete"]
)


def run(arguments: Sequence[str]) -> None:
    parser = Parser("inspect")
    parser.add_argument("logs", nargs="+", metavar="LOG", help="Tables, folders of them, or data sets.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    parser.add_argument("--plot", nargs="?", const="signals.png", metavar="FILE", help="Draw the signals.")
    parser.add_settings("log options", LogOptions)
    options = parser.options(arguments)
    settings, plot = LogOptions(**LogOptions.share(options)), options.get("plot")
    if plot and Path(plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"--plot: {plot} should end in .png, .svg or .pdf.")
    sources, notes = find(options["logs"])

    if not (settings.obs or settings.action) and are_tables(sources, settings):
        found = _survey(sources, settings)
        typed = [word for word in arguments if word != "--json" and word not in options["logs"]]
        proposal = [
            "headstart",
            "inspect",
            *(found.pop("files") or options["logs"]),
            *typed,
            *found.pop("options"),
        ]
        found = UNKNOWN | found | {"proposal": shlex.join(proposal), "notes": notes + found["notes"]}
        found["notes"] += ["--plot needs --obs and --action, as in the proposed command."] * bool(plot)
        print(json.dumps(found) if options.get("json") else _columns_in_words(found))
        return
    log = read_log(options["logs"], **settings.as_dict())
    found = audit(log)
    if plot:
        from headstart.report.signals import draw

        draw(log, Path(plot))
        found["notes"].append(f"The signals are drawn in {plot}.")
    print(json.dumps(found) if options.get("json") else _audit_in_words(found))


def _survey(sources: list[Any], settings: LogOptions) -> dict[str, Any]:
    from headstart.data.tables.sources import open_tables
    from headstart.data.tables.survey import survey

    return survey(open_tables(sources, settings), settings)


def _columns_in_words(found: dict[str, Any]) -> str:
    def row(index: int, column: dict[str, Any]) -> list[Any]:
        remark = "text" if column["low"] is None else "constant" if column["low"] == column["high"] else ""
        remark += " sentinel?" * bool(column["sentinels"])
        return [
            index,
            column["name"],
            column["low"],
            column["high"],
            column["missing"] or None,
            remark.strip(),
        ]

    table = _aligned(["", "column", "lowest", "highest", "missing", ""], *map(row, count(), found["columns"]))
    advice = "\nThe roles are a guess. Correct them, and add the goal with --hold or --reward:\n  "
    advice += found["proposal"]
    return "\n".join([f"{found['rows']:,} rows{_every(found)}\n", table, *_notes(found), advice])


def _audit_in_words(found: dict[str, Any]) -> str:
    lengths = " to ".join(f"{length:,}" for length in dict.fromkeys(found["episode_lengths"]))
    lines = [
        f"{found['transitions']:,} transitions{_every(found)}, from {found['rows']:,} rows",
        f"{found['episodes']:,} episodes of {lengths} steps, {found['terminated']:,} with a true end",
        "No reward"
        if found["mean_return"] is None
        else "Mean return {:.5g}, from {:.5g} to {:.5g}".format(found["mean_return"], *found["return_range"]),
    ]

    def row(name: str) -> list[Any]:
        shares = (
            f"{found[key][name]:.0%}" if name in found[key] else None
            for key in ("saturation", "independence")
        )
        return [
            "command" if name in found["actions"] else "reading",
            name,
            *found["ranges"].get(name, [None] * 2),
            *shares,
        ]

    rows = map(row, [*found["observations"], *found["actions"]])
    return "\n".join(
        [
            *lines,
            "",
            _aligned(["", "", "lowest", "highest", "saturated", "independent"], *rows),
            *_notes(found),
        ]
    )


def _every(found: dict[str, Any]) -> str:
    return f", one every {found['period']:.4g} s" if found["period"] else ""


def _notes(found: dict[str, Any]) -> list[str]:
    return ["", *(f"- {note}" for note in found["notes"])] if found["notes"] else []


def _aligned(*rows: list[Any]) -> str:
    cells = [
        [
            "" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else repr(str(cell))[1:-1]
            for cell in row
        ]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)
