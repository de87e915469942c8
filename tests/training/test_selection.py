"""Candidate selection by `auto`, and its report as a browser displays it."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from urllib.parse import unquote

import pytest

import headstart as hs
from support.toys import LagPlant

NAME = "<img src=x onerror=document.body.remove()>$x^$"
EVALUATOR_PHASES = "judge's models", "judge's values"
AUTO = hs.Auto(candidates=["pi", "iql"])


def create_log_with_markup_name():
    plant = LagPlant(load=1)
    table = plant.simulate_table(plant.compute_detuned_action).rename({"level": NAME})
    return hs.read_log(table, obs=[NAME, "setpoint"], action="valve", episode="run", hold={NAME: "setpoint"})


@pytest.fixture(scope="module")
def run(tmp_path_factory, scale_update_counts):
    with scale_update_counts(0.1, *EVALUATOR_PHASES):  # they evaluate only the learned candidates
        return hs.train(AUTO, create_log_with_markup_name(), updates=200, out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def discrete_run(tmp_path_factory):
    """A PID can't have discrete actions, so this run selects a learned policy."""
    plant = LagPlant(load=1)
    table = plant.simulate_table(lambda *_: plant.rng.choice([20, 80])).rename({"level": NAME})
    log = hs.read_log(table, obs=NAME, action="valve", episode="run", hold={NAME: 50}, discrete=True)
    method = hs.Auto(candidates=["iql"], hidden=(32, 32), batch_size=64)
    return hs.train(method, log, updates=2000, out=tmp_path_factory.mktemp("discrete"))


def test_selected_candidate_outperforms_the_log_on_the_true_plant(run):
    summary = json.loads((run.path / "summary.json").read_text())
    statuses = {row["method"]: row["fate"] for row in summary["candidates"]}
    assert (list(statuses), statuses["bc"], statuses["pi"]) == (["bc", "iql", "pi"], "outranked", "kept")
    assert summary["verdict"]["outcome"] == hs.load(run.path).metadata["verdict"]["outcome"] == "better"
    assert abs(LagPlant().simulate_levels(hs.load(run.path), setpoint=62)[-1] - 62) < 0.2


def test_rerun_trains_no_candidate_and_writes_the_same_policy(run, tmp_path, scale_update_counts):
    shutil.copytree(run.path, tmp_path, dirs_exist_ok=True)
    phases = set()
    with scale_update_counts(0.1, *EVALUATOR_PHASES):
        hs.train(
            AUTO,
            create_log_with_markup_name(),
            updates=200,
            out=tmp_path,
            on_progress=lambda event: phases.add(event.phase_name),
        )
    assert phases == {"pi design", *EVALUATOR_PHASES}
    assert (tmp_path / "policy.onnx").read_bytes() == (run.path / "policy.onnx").read_bytes()


def test_log_without_excitation_delivers_no_controller():
    log = LagPlant(load=5).create_log(lambda level, setpoint, load: 50 + 2 * (setpoint - level), setpoint=50)
    summary = (run := hs.train("auto", log, updates=200)).summary
    assert (summary["onnx_withheld"], summary["verdict"]["outcome"]) == (True, "unproven")
    assert {check["name"]: check["status"] for check in summary["checks"]}["identification"] == "failed"
    assert "valve" in summary["verdict"]["next_step"]
    assert [row["method"] for row in summary["candidates"]] == ["pi"]
    assert run.candidate.metadata["method"] == summary["kept"]


def test_log_without_a_reward_selects_behavior_cloning():
    summary = hs.train(
        "auto", replace(LagPlant().create_log(), reward=None, reward_expression=None), updates=10
    ).summary
    assert (summary["kept"], summary["verdict"]["estimated_return"]) == ("bc", None)


def test_selection_supports_discrete_actions(discrete_run):
    run = discrete_run
    assert (run.summary["kept"], run.summary["verdict"]["outcome"]) == ("iql", "better")
    levels = LagPlant().simulate_table(lambda level, *_: run.policy.act(level), episode_count=1)["level"]
    assert (levels[20:] - 50).abs().max() < 6  # one step moves it by 5


def test_incompatible_candidate_is_refused():
    with pytest.raises(hs.InputError, match=r"bcq.*discrete"):
        hs.train(hs.Auto(candidates=["bcq"]), LagPlant().create_log())


@pytest.mark.plots
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
@pytest.mark.parametrize(
    ("fixture_name", "min_image_count", "headings"),
    [
        ("run", 2, ["Step responses", "Tuning"]),  # its other charts are inline SVG
        ("discrete_run", 4, ["in closed loop", "leaves the data"]),
    ],
    ids=["pid", "learned"],
)
def test_browser_displays_the_whole_report_with_names_as_text(
    fixture_name, min_image_count, headings, request, tmp_path
):
    run = request.getfixturevalue(fixture_name)
    # The page allows no script of its own, so an outer page inspects it.
    shutil.copy(run.path / "report.html", tmp_path)
    (tmp_path / "outer.html").write_text(
        """<iframe src="report.html" width="400" onload="
        const page = this.contentDocument;
        document.title = encodeURIComponent(JSON.stringify({
            text: page.body.innerText,
            images: [...page.images].map(image => image.naturalWidth),
            loaded: this.contentWindow.performance.getEntriesByType('resource').length,
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth}))"></iframe>"""
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync "
    flags += (
        f"disable-component-update allow-file-access-from-files dump-dom {'no-sandbox' * (os.geteuid() == 0)}"
    )
    arguments = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.check_output(
        ["chromium", *arguments, (tmp_path / "outer.html").as_uri()], text=True, timeout=120
    )
    page = json.loads(unquote(re.search("<title>(.*)</title>", dom)[1]))
    assert (page["loaded"], page["overflow"]) == (0, 0)
    assert len(page["images"]) >= min_image_count
    assert all(page["images"])
    for part in ("Verdict: better", NAME, "Candidates", "sensor fails", "curves", *headings):
        assert part in page["text"]
