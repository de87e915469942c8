"""Planner files of format 1, and their migration to format 2."""

import json
import shutil
from pathlib import Path

import pytest

import headstart as hs
from headstart.storage.archive import ArchiveKind, read_archive
from headstart.storage.migrations.v1.planning import migrate_planner_document
from headstart.training.planning.planner_file import read_planner_file, unpack_document

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "files/format-1/planning"
FORMAT_1_RUNS = sorted(path.name for path in FORMAT_1_DIRECTORY.iterdir())


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_text())


@pytest.mark.parametrize("name", FORMAT_1_RUNS)
def test_format_1_run_warm_starts_and_resumes(name, run_cli, tmp_path):
    run_directory = shutil.copytree(FORMAT_1_DIRECTORY / name, tmp_path / "run")
    stored = read_summary(run_directory)
    warm_started = hs.reach_goal_in(
        "rtaa", "headstart/IcyGrid-v0", env_option={"size": 10}, init=run_directory, max_steps=0
    )
    assert len(warm_started.mistakes) == stored["wrong_places"] > 0

    arguments = "--config", run_directory / "config.toml", "--repetitions", 2, "--steps", 1000
    assert run_cli("train", *arguments, "--out", run_directory)[0] == 0
    *earlier_attempts, _ = read_summary(run_directory)["attempts"]
    if stored["outcome"] == "stopped":  # that episode is continued
        assert earlier_attempts[-1]["steps"] > stored["attempts"][-1]["steps"]
    else:
        assert earlier_attempts == stored["attempts"]
    assert (run_directory / "metrics.csv").read_text().count("\nattempt,") == 2
    checkpoint_path = run_directory / "checkpoint/state.safetensors"
    checkpoint = read_archive(checkpoint_path, ArchiveKind.CHECKPOINT)
    assert checkpoint.format_version == 2
    document = unpack_document(checkpoint_path, checkpoint.arrays, checkpoint.format_version)
    assert '"class"' not in json.dumps(document)  # the states are tuples, so any class would be ours


@pytest.mark.parametrize(("name", "expected"), [("cmax", False), ("cmax-network", True), ("ilc", True)])
def test_migration_detects_value_network(name, expected):
    assert read_planner_file(FORMAT_1_DIRECTORY / name).document["has_value_network"] is expected


def test_migration_keeps_user_classes_that_have_legacy_names():
    state = {"class": "Step", "items": ["NetworkResidual", {"class": "MLP", "fields": {"layers": 1}}]}
    content = {
        "start": {"node": 0},
        "actions": 2,
        "landmarks": [{"tuple": [{"node": 0}, state, 1.0, False]}],
        "mistakes": [],
        "parts": {"dict": [["values", {"dict": [["table", {"dict": []}]]}]]},
    }
    legacy = {"goals": [None], "nodes": [[0, state]], "content": {"dict": list(map(list, content.items()))}}
    migrated = migrate_planner_document(json.loads(json.dumps(legacy)))
    assert migrated["nodes"] == [[0, state]]
    assert migrated["content"]["fields"]["reference_states"][0]["fields"]["state"] == state
    assert migrated["has_value_network"] is False
