"""Help, `methods` and `demo`."""

import json
import re
import subprocess
import sys

import pytest

import headstart as hs
from headstart.cli.main import COMMANDS


def test_help_does_not_import_numpy():
    program = (
        "import sys; from headstart.cli.main import main; main(['--help']); assert 'numpy' not in sys.modules"
    )
    process = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert b"evaluate" in process.stdout


def test_each_command_and_method_prints_help(run_cli, capsys):
    for arguments in [*([name] for name in COMMANDS), *(["train", name] for name in hs.METHODS)]:
        with pytest.raises(SystemExit, match="0"):
            run_cli(*arguments, "--help")
        assert capsys.readouterr().out.startswith(f"usage: headstart {' '.join(arguments)}")


def test_methods_lists_the_registry(run_cli):
    entries = json.loads(run_cli("methods", "--json")[1])
    assert [entry["name"] for entry in entries] == list(hs.METHODS)
    assert all(entry.keys() == {"name", "family", "actions", "summary"} for entry in entries)
    assert "moose" in run_cli("methods")[1]


def test_demo_beats_the_logged_controller(run_cli, tmp_path, scale_update_counts):
    with scale_update_counts(0.4, "model", "judge's models", "judge's values"):
        status, stdout, _ = run_cli("demo", "--out", tmp_path)
    logged_error, learned_error = map(float, re.findall(r"controller: ([\d.]+) °C", stdout))
    assert (status, learned_error < 0.6 * logged_error) == (0, True)
    assert hs.load(tmp_path / "run").metadata["observations"] == ["jacket", "bath", "setpoint"]
