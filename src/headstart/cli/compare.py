"""headstart compare"""

import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from headstart.api.compare import compare
from headstart.cli.arguments import Parser, add_force, add_supplied, add_task, find_modules_here
from headstart.core.settings import env_options
from headstart.deploy.archive import write_atomically


def run(arguments: Sequence[str]) -> None:
    parser = Parser("compare")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="Each of one seed, or of several.")
    parser.add_argument("--env", metavar="ID", help="Score every policy there, and not by its own summary.")
    parser.add_argument("--episodes", metavar="N", help="Of that. Default: 10.")
    parser.add_argument("--seed", metavar="N", help="Episode i is reset with this seed plus i.")
    parser.add_argument("--max-steps", metavar="N", help="Cut episodes here.")
    add_task(parser)
    add_supplied(parser)
    add_force(parser)
    parser.add_argument("--report", metavar="FILE.html", help="Also write a page.")
    parser.add_argument("--json", action="store_true", help="Print a JSON list.")
    options = parser.options(arguments)
    runs, report, as_json = (options.pop(name, None) for name in ("runs", "report", "json"))
    find_modules_here(":")
    options["env_option"] = env_options(options)
    with redirect_stdout(sys.stderr):  # whatever the user's code prints is not our result
        rows = compare(*runs, **options)
    if report:
        from headstart.report.many import comparison_page

        write_atomically(Path(report), comparison_page(rows).encode())
    if as_json:
        print(json.dumps(rows))
    else:
        print_table(rows)


def print_table(rows: Sequence[Mapping[str, Any]]) -> None:
    table = Table(
        "", "method", "seeds", "score", "90% interval", "real steps", "outcome", box=None, pad_edge=False
    )
    for row in rows:
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in Counter(row["outcomes"]).items())
        table.add_row(
            row["run"],
            row["method"],
            str(len(row["scores"])),
            "none" if row["iqm"] is None else f"{row['iqm']:.4g}",
            "" if row["low"] is None else f"{row['low']:.4g} to {row['high']:.4g}",
            f"{row['real_steps']:,}",
            row.get("fault") or outcomes,
        )
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
    measures = list(dict.fromkeys(row["measure"] for row in rows if row["iqm"] is not None))
    if measures[1:]:
        print(
            f"These scores don't compare, as they measure different things: {'; '.join(measures)}. Try --env."
        )
    elif measures:
        print(f"Score: the interquartile mean over seeds of the {measures[0]}.")
