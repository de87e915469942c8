"""headstart methods"""

import json
from collections.abc import Sequence

from headstart.algorithms.registry import METHODS
from headstart.cli.parser import CommandParser


def run_command(arguments: Sequence[str]) -> None:
    parser = CommandParser("methods")
    parser.add_argument("--json", action="store_true", help="Print a JSON list.")
    as_json = parser.parse_options(arguments).get("json")
    rows = [
        {
            "name": method.name,
            "family": method.capabilities.family,
            "actions": method.capabilities.action_kinds,
            "summary": method.summary,
        }
        for method in METHODS.values()
    ]
    if as_json:
        print(json.dumps(rows))
        return
    for row in rows:
        print(f"{row['name']:<19}{row['family']:<10}{', '.join(row['actions']):<22}{row['summary']}")
