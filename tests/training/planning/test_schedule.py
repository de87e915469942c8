"""Repetitions, epochs and step limits, which are totals over the invocations of a command."""

import base64
import json
import re

import headstart as hs

ICY_GRID = "headstart/IcyGrid-v0"


def read_summary(run_directory):
    return json.loads((run_directory / "summary.json").read_text())


def test_cli_resumes_exactly_and_repeats_from_config(run_cli, tmp_path):
    command = "train", "cmax", "--env", ICY_GRID, "--env-option", "ice=0.5", "size=30", "--repetitions", 2
    complete, resumed, repeated = (tmp_path / name for name in ("complete", "resumed", "repeated"))
    status, stdout, _ = run_cli(*command, "--seed", 3, "--out", complete, "--render", tmp_path / "run.gif")
    assert status == 0
    assert "2 of 2" in stdout
    assert run_cli(*command, "--seed", 3, "--out", resumed, "--steps", 7)[0] == 0
    assert (read_summary(resumed)["real_steps"], read_summary(resumed)["reached"]) == (7, False)
    for _ in range(2):
        run_cli(*command, "--seed", 3, "--out", resumed)
    run_cli("train", "--config", complete / "config.toml", "--out", repeated)
    expected = read_summary(complete)
    assert read_summary(resumed)["attempts"] == read_summary(repeated)["attempts"] == expected["attempts"]
    assert expected["model_steps"] > expected["real_steps"] == expected["steps"]
    assert run_cli(*command, "--seed", 4, "--out", resumed)[0] == 2

    report = (complete / "report.html").read_text()
    map_svg = base64.b64decode(re.search(r'base64,(.*?)"', report)[1]).decode()
    assert map_svg.count("stroke: #c62828") > expected["wrong_places"] > 0
    arguments = "--env", ICY_GRID, "--env-option", "ice=0", "size=30", "--episodes", 2, "--json"
    assert json.loads(run_cli("evaluate", complete, *arguments)[1])["success_rate"] == 1


def test_training_resumes_with_more_epochs(run_cli, tmp_path):
    command = "train", "heuristic", "--env", ICY_GRID, "--env-option", "ice=0", "size=12", "--cycles", 1
    for epoch_count in 1, 2, 2:
        assert run_cli(*command, "--epochs", epoch_count, "--out", tmp_path)[0] == 0
    summary = read_summary(tmp_path)
    assert (summary["updates"], summary["reached"], len(summary["attempts"])) == (20, True, 2)


def test_raised_step_limit_continues_episode(run_cli, tmp_path):
    for max_steps in 5, 5000:
        run_cli("train", "cmax", "--env", ICY_GRID, "--max-steps", max_steps, "--out", tmp_path)
    assert read_summary(tmp_path)["attempts"] == hs.reach_goal_in("cmax", ICY_GRID).summary["attempts"]
