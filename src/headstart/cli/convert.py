"""headstart convert"""

import sys
from collections.abc import Sequence

from headstart.cli.parser import CommandParser
from headstart.data.audit import collect_warnings
from headstart.data.options import LogOptions
from headstart.data.read import read_log
from headstart.data.write import validate_output_path, write_log


def run_command(arguments: Sequence[str]) -> None:
    parser = CommandParser("convert")
    parser.add_argument("logs", nargs="+", metavar="LOG", help="Tables, directories of them, or data sets.")
    parser.add_argument(
        "--out", metavar="LOG", required=True, help="FILE.parquet, or a directory for Minari."
    )
    parser.add_config_group("more log options", LogOptions)
    options = parser.parse_options(arguments)
    output_path = validate_output_path(options["out"])
    log = read_log(options["logs"], **LogOptions.select_options(options))
    write_log(log, output_path)
    for note in collect_warnings(log):
        print(f"note: {note}", file=sys.stderr)
    print(f"Wrote {len(log):,} transitions to {output_path}.")
