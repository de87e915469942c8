"""The column summary and the proposed command that `inspect` prints when given no options."""

import json
import shlex

import numpy as np
import polars as pl
import pytest

NOISE = np.random.default_rng(0).normal(0, 0.3, 100)


def run_json_command(run_cli, *arguments):
    _, stdout, _ = run_cli(*arguments, "--json")
    return json.loads(stdout)


def test_inspect_summarizes_columns_and_proposes_a_valid_command(run_cli, tmp_path):
    columns = {"time": np.arange(100) / 2, "tank level (cm)": NOISE.copy(), "valve": -NOISE, "spare": 888.8}
    columns["tank level (cm)"][50] = -9999
    pl.DataFrame(columns).write_csv(path := tmp_path / "my log.csv")
    schema = run_json_command(run_cli, "inspect", path)
    assert (schema["rows"], schema["period"], schema["columns"][0]["high"]) == (100, 0.5, 49.5)
    assert "constant sentinel" in run_cli("inspect", path)[1]

    _, *arguments = shlex.split(schema["proposal"])
    report = run_json_command(run_cli, *arguments, "--plot", tmp_path / "plot.png")
    assert (report["observations"], report["actions"], report["discrete"]) == (
        ["tank level"],
        ["valve"],
        False,
    )
    assert (report["episodes"], report["transitions"], report["terminated"]) == (2, 97, 0)
    assert report["mean_return"] is None
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert "Dropped 1 row" in run_cli(*arguments)[1]


@pytest.mark.parametrize(
    ("header", "label", "expected_period"),
    [("Date,Time", "14.03.2024", 1), ("timezone,Time", "UTC", 1), ("rig,remark", "rig 2", None)],
)
def test_date_or_label_column_is_not_proposed_as_time(run_cli, tmp_path, header, label, expected_period):
    rows = (f"{label},12:00:{second:02},{NOISE[second]},{second // 4 % 2}" for second in range(20))
    (path := tmp_path / "log.csv").write_text("\n".join([f"{header},level,valve", *rows]))
    _, *arguments = shlex.split(run_json_command(run_cli, "inspect", path)["proposal"])
    report = run_json_command(run_cli, *arguments)
    assert (report["transitions"], report["period"]) == (19, expected_period)
