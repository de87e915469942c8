"""Reading run directories."""

import json
from pathlib import Path

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "files/format-1"


def read_summary(run_directory):
    return json.loads(Path(run_directory, "summary.json").read_text())
