"""--render, to a GIF file and to the terminal."""

import numpy as np
from PIL import Image

from support.worlds import GraphModel, run_planner


def test_gif_has_one_frame_per_state_and_report_escapes_states(tmp_path):
    states = ["<script>", "<b>", "end"]
    model = GraphModel({0: [0], "<script>": ["end"], "<b>": ["end"]}, "end", dict.fromkeys(states, 1))
    true_model = GraphModel({0: [0], "<script>": ["<b>"], "<b>": ["end"]}, "end")
    model.render = lambda state: np.full((4, 4, 3), 100 * states.index(state))
    run_planner("cmax", model, true_model, "<script>", out=tmp_path, render=tmp_path / "video/run.gif")
    report = (tmp_path / "report.html").read_text()
    assert "<script>" not in report
    assert "&lt;script&gt;" in report
    with Image.open(tmp_path / "video/run.gif") as gif:
        assert gif.n_frames == 3


def test_render_without_target_draws_in_terminal(run_cli, tmp_path):
    arguments = "--env", "headstart/IcyGrid-v0", "--max-steps", 1, "--out", tmp_path, "--render"
    status, _, stderr = run_cli("train", "cmax", *arguments)
    assert status == 0
    assert stderr.count("▀") > 100
