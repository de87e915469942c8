"""--seeds and `compare`, with real worker processes."""

import json

import numpy as np
import psutil
import pytest

import headstart as hs
from headstart.storage.run_directory import RunDirectory
from support.runs import read_summary
from support.worker_tasks import CRASHING_GRID, LINE_MODEL, LineModel


@pytest.mark.plots
def test_each_seed_equals_a_single_run_and_compare_lists_both(run_cli, tmp_path):
    arguments = "train", "sac", "--env", "Pendulum-v1", "--steps", 400
    arguments += "--hidden", 8, "--warmup-steps", 390, "--capacity", 999
    seeds_path, single_path = tmp_path / "<b>[red]", tmp_path / "single"
    assert run_cli(*arguments, "--seeds", 2, "--workers", 1, "--out", seeds_path)[0] == 0  # in one process
    run_cli(*arguments, "--seed", 1, "--out", single_path)
    summary = read_summary(seeds_path)
    assert [seed["run"] for seed in summary["seeds"]] == ["seed-0", "seed-1"]
    assert summary["scores"][0] != summary["scores"][1] == read_summary(single_path)["recent_return"]
    assert (summary["iqm"], summary["real_steps"]) == (np.mean(summary["scores"]), 800)
    assert (seeds_path / "report.html").read_text().count("<img") == 2
    assert "already holds" in run_cli(*arguments, "--seeds", 2, "--out", single_path)[2]

    scoring_flags = "--env", "Pendulum-v1", "--episodes", 2, "--json"
    rows = json.loads(run_cli("compare", seeds_path, single_path, *scoring_flags)[1])
    expected = json.loads(run_cli("evaluate", single_path, *scoring_flags)[1])["mean_return"]
    assert rows[0]["scores"][1] == rows[1]["iqm"] == expected
    assert "<b>[red]" in run_cli("compare", seeds_path, single_path, "--report", tmp_path / "both.html")[1]
    assert "<b>" not in (tmp_path / "both.html").read_text()
    assert run_cli("compare", tmp_path)[0] == 2


def test_input_error_in_a_worker_is_one_message(run_cli, tmp_path):
    status, _, stderr = run_cli("train", "cmax", "--env", "Nowhere-v0", "--seeds", 1, "--out", tmp_path)
    assert (status, stderr.count("Nowhere-v0"), "Traceback" in stderr) == (2, 1, False)


def test_seeds_do_not_overwrite_a_single_run_made_after_their_interruption(tmp_path):
    with RunDirectory(tmp_path).lock_collection("seeds of rtaa"):
        pass
    hs.reach_goal_in("rtaa", model=LineModel(), out=tmp_path)
    with pytest.raises(hs.InputError, match="already holds a single run"):
        hs.train_seeds("rtaa", seeds=1, out=tmp_path, model=LINE_MODEL)


def test_killed_seed_does_not_stop_the_others_or_leave_a_worker(tmp_path):
    previous_children = set(psutil.Process().children())
    options = {"env": CRASHING_GRID, "env_option": {"marker_path": tmp_path / "marker"}}
    with pytest.raises(hs.HeadstartError, match=r"1 of 2 seeds failed\. Seed 0: .*was killed"):
        hs.train_seeds("cmax", seeds=2, workers=1, out=tmp_path / "out", **options)
    assert read_summary(tmp_path / "out/seed-1")["reached"]
    new_children = set(psutil.Process().children()) - previous_children
    assert all("resource_tracker" in " ".join(child.cmdline()) for child in new_children)
