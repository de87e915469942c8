"""headstart sweep"""

import sys
from collections.abc import Sequence
from pathlib import Path

from headstart.api.sweep import sweep
from headstart.cli.arguments import append_working_directory
from headstart.cli.parser import CommandParser
from headstart.cli.progress import open_counter_bar
from headstart.cli.summaries import print_score_table
from headstart.core.errors import HeadstartError
from headstart.parallel.executor_config import ExecutorConfig
from headstart.parallel.subprocesses import terminate_children_on_sigterm
from headstart.reporting.comparison import format_setting
from headstart.storage.run_directory import REPORT_FILE

MAX_PRINTED_SETTINGS = 10


def run_command(arguments: Sequence[str]) -> None:
    parser = CommandParser("sweep")
    parser.add_argument(
        "plan", metavar="SWEEP.toml", help="The options of `train`, and a [grid] or [random] table."
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="Using it again skips finished trials.")
    parser.add_config_group("workers", ExecutorConfig)
    options = parser.parse_options(arguments)
    append_working_directory()
    terminate_children_on_sigterm()
    with open_counter_bar("trials") as update_counter:
        summary = sweep(**options, on_trial=update_counter)

    output_directory, finished_rows = Path(options["out"]), []
    for row in summary["settings"]:
        if "error" in row:
            print(f"failed: {format_setting(row['setting'])}: {row['error']}", file=sys.stderr)
        else:
            finished_rows.append(row | {"run": format_setting(row["setting"])})
    if not finished_rows:
        raise HeadstartError("Every setting failed.")
    print_score_table(finished_rows[:MAX_PRINTED_SETTINGS])
    best = f"Best:    {output_directory / summary['best']}. " if summary["best"] else ""
    print(f"{best}{summary['finding']}\nReport:  {output_directory / REPORT_FILE}")
