import csv
import html
import json
import tomllib
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import headstart as hs
from headstart.training.checkpoint import StoredCheckpoint
from support.toys import LevelEnv, create_level_log, create_small_offline_algorithm

LOG = create_level_log(row_count=200)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.plots
def test_run_directory_holds_the_documented_files(tmp_path):
    hs.train("bc", LOG, out=tmp_path, updates=250, seed=3, judge=False)
    assert {path.name for path in tmp_path.iterdir()} == {
        "policy.safetensors", "policy.onnx", "summary.json", "report.html",
        "metrics.csv", "config.toml", "checkpoint",
    }  # fmt: skip
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["method"], summary["updates"], summary["real_steps"]) == ("bc", 250, 0)
    assert (summary["verdict"]["outcome"], summary["verdict"]["estimated_return"]) == ("unproven", None)
    rows = list(csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines()))
    assert [row["update"] for row in rows] == ["100", "200", "250"]
    assert (
        tomllib.loads((tmp_path / "config.toml").read_text()).items() >= {"seed": 3, "updates": 250}.items()
    )


def test_callback_runs_at_its_interval_and_its_metrics_are_recorded(tmp_path):
    def compute_metrics(policy):
        return {"=valve": policy.act(LOG.obs[0])[0]}

    run = hs.train(hs.BC(), LOG, out=tmp_path, updates=120, callback=compute_metrics, every=40)
    recorded = {row["update"]: row["=valve"] for row in run.metrics if "=valve" in row}
    assert list(recorded) == [40, 80, 120]
    assert recorded[120] == run.policy.act(LOG.obs[0])[0] != recorded[40]
    assert ",'=valve" in (tmp_path / "metrics.csv").read_text()


@pytest.mark.plots
def test_report_escapes_names(tmp_path):
    name = "<script>$x^$</script>"
    log = replace(LOG, action_space=hs.Box(10, 30, [name]))
    hs.train(hs.BC(), log, out=tmp_path, updates=1, every=1, callback=lambda policy: {name: 1})
    page = (tmp_path / "report.html").read_text()
    assert html.escape(name) in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": hs.BC(hidden=(8,))}, r"--hidden.*\[64, 64\].*\[8\]"),
        ({"method": hs.MOOSE()}, "method.*bc.*moose"),
        ({"seed": 1}, "--seed.*0.*1"),
        ({"max_change": {0: 1}}, "--max-change"),
        ({"data": replace(LOG, reward=LOG.reward + 1)}, "data hash"),
        ({"data": LOG.apply_action_bounds({"0": (0, 100)})}, "data hash"),
    ],
)
def test_resuming_with_other_settings_is_refused_and_changes_no_file(tmp_path, change, message):
    arguments = {"method": hs.BC(), "data": LOG, "out": tmp_path, "updates": 5}
    hs.train(**arguments)
    before = read_files(tmp_path)
    with pytest.raises(hs.InputError, match=message):
        hs.train(**arguments | change)
    assert read_files(tmp_path) == before


def test_lower_budget_undoes_no_update(tmp_path):
    hs.train(hs.BC(), LOG, out=tmp_path, updates=20, judge=False)
    policy = (tmp_path / "policy.onnx").read_bytes()
    assert hs.train(hs.BC(), LOG, out=tmp_path, updates=10, judge=False).summary["updates"] == 20
    assert (tmp_path / "policy.onnx").read_bytes() == policy
    assert "updates = 20\n" in (tmp_path / "config.toml").read_text()


def test_unrelated_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(hs.InputError, match=r"config\.toml"):
        hs.train(hs.BC(), LOG, out=tmp_path)
    assert list(read_files(tmp_path).values()) == [b"mine"]


def test_locked_directory_refuses_a_second_run(tmp_path):
    def start_second_run(policy):
        hs.train(hs.BC(), LOG, out=tmp_path)

    with pytest.raises(hs.InputError, match="Another run"):
        hs.train(hs.BC(), LOG, out=tmp_path, callback=start_second_run, every=1)


def test_damaged_checkpoint_error_names_the_field(tmp_path):
    hs.train(hs.BC(), LOG, out=tmp_path, updates=5)
    path = tmp_path / "checkpoint/state.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + b"\x55" * 4)
    with pytest.raises(hs.InputError, match=r"field '/optimizer_state/\w+'"):
        hs.train(hs.BC(), LOG, out=tmp_path)


def test_nonfinite_loss_stops_the_run_and_keeps_the_last_finite_checkpoint(tmp_path, monkeypatch):
    (phase,) = hs.BC().get_phases()

    def update_with_nan(state, batch, step, key):
        obs = jnp.where(step.update_count == 149, jnp.nan, batch.obs)
        return phase.update_state(state, batch._replace(obs=obs), step, key)

    monkeypatch.setattr(hs.BC, "get_phases", lambda self: (replace(phase, update_state=update_with_nan),))
    with pytest.raises(hs.DivergedError, match=r"cloning_loss.*update 150.*policy"):
        hs.train(hs.BC(), LOG, out=tmp_path)
    stored = StoredCheckpoint(tmp_path / "checkpoint/state.safetensors")
    assert 100 <= stored.progress["update_count"] < 150
    assert all(np.isfinite(array).all() for array in stored.arrays.values())
    assert not (tmp_path / "policy.onnx").exists()


def test_minimal_time_budget_gives_a_usable_policy(tmp_path):
    run = hs.train(create_small_offline_algorithm("plas"), LOG, out=tmp_path, minutes=1e-6, updates=10**9)
    assert run.summary["updates"] == 1
    assert 10 <= hs.load(tmp_path).act(LOG.obs[0])[0] <= 30


def test_offline_run_takes_bounds_from_an_environment_without_stepping_it():
    log, env = hs.Log.from_arrays([990, 1010], [19.0, 21.0], None, [990, 1010]), LevelEnv()
    env.step = env.reset = None
    assert hs.train(hs.BC(), log, env=env, updates=1).policy.metadata["bounds"] == {"action_0": [10, 30]}
    with pytest.raises(hs.InputError, match="shape"):
        hs.train(hs.BC(), LOG, env=env)
