import json
import subprocess
import sys

import numpy as np
import pytest

import headstart as hs
from support.loop_logs import LOOP_OPTIONS, create_compressed_export, create_loop_frame

FRAME = create_loop_frame(manual_rows=range(400, 500))
OBSERVATIONS, ACTIONS = FRAME.select("SP", "PV", "FLOW").to_numpy(), FRAME.select("OP").to_numpy()
FLAGS = ["--time", "Time", "--obs", "SP", "PV", "FLOW", "--action", "OP", "--exogenous", "FLOW"]
RUN_WITHOUT_JAX = """
import sys, headstart as hs
from headstart.cli.main import main
assert main(sys.argv[2:]) == 0 and hs.load_model(sys.argv[1]).is_identifiable
assert "jax" not in sys.modules
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("model")


@pytest.fixture(scope="module")
def model(directory):
    log = hs.read_log(FRAME, **LOOP_OPTIONS, exogenous=["FLOW"], where="Mode == 'AUTO'")
    return hs.identify_model(log, out=directory)


def test_channels_have_the_true_parameters_within_their_intervals(model):
    action, disturbance = model.channels
    assert [(item["input"], item["output"]) for item in model.channels] == [("OP", "PV"), ("FLOW", "PV")]
    assert action["gain"] == pytest.approx(2, rel=0.02)
    assert disturbance["gain"] == pytest.approx(-0.5, rel=0.05)
    assert action["time_constants"] == pytest.approx([50], rel=0.05)
    assert action["dead_time_interval"][0] <= 20 <= action["dead_time_interval"][1]
    assert action["is_integrating"] is False


def test_summary_has_the_setpoint_the_old_controller_and_the_time_in_manual(model):
    summary = model.summary
    assert summary["setpoints"] == {"PV": "SP"}
    (loop,) = summary["old_tuning"]
    assert (loop["kc"], loop["ti"]) == pytest.approx((0.3, 60), rel=0.01)
    assert summary["diagnostics"]["actuators"][0]["manual_fraction"] == pytest.approx(100 / 899)
    assert summary["fit"][0]["simulation_rmse"] < 0.15


def test_simulation_has_every_observation_and_holds_exogenous_ones(model):
    held = model.simulate_outputs(ACTIONS, OBSERVATIONS[:20])
    assert held.shape == OBSERVATIONS.shape
    np.testing.assert_array_equal(held[19:, ::2], np.tile(OBSERVATIONS[19, ::2], (len(held) - 19, 1)))
    simulated = model.simulate_outputs(ACTIONS, OBSERVATIONS[:20], {"FLOW": OBSERVATIONS[:, 2], "SP": 7})
    assert np.std(simulated[:, 1] - OBSERVATIONS[:, 1]) < 0.05
    assert (simulated[:, 0] == 7).all()


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ((OBSERVATIONS, OBSERVATIONS[:2]), "actions"),
        ((ACTIONS, OBSERVATIONS[:2, :1]), "initial_observations"),
        ((ACTIONS[:1], OBSERVATIONS[:2]), "initial_observations"),
        ((ACTIONS, OBSERVATIONS[:2], {"PV": 1}), "'PV'"),
        ((ACTIONS, OBSERVATIONS[:2], {"FLOW": [1, 2]}), "FLOW"),
    ],
)
def test_simulation_refuses_invalid_arguments(model, arguments, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        model.simulate_outputs(*arguments)


def test_stored_model_simulates_identically(model, directory):
    loaded = hs.load_model(directory)
    assert loaded.summary == model.summary == json.loads((directory / "summary.json").read_text())
    np.testing.assert_array_equal(
        loaded.simulate_outputs(ACTIONS, OBSERVATIONS[:5]), model.simulate_outputs(ACTIONS, OBSERVATIONS[:5])
    )
    assert "FLOW" in (directory / "report.html").read_text()


def test_missing_and_damaged_models_are_refused(model, directory, tmp_path):
    with pytest.raises(hs.InputError, match="identify"):
        hs.load_model(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((directory / "model.safetensors").read_bytes()[:-50])
    with pytest.raises(hs.InputError, match="damaged"):
        hs.load_model(tmp_path)


def test_command_prints_a_table_without_importing_jax(tmp_path):
    FRAME.write_csv(tmp_path / "log.csv")
    arguments = [tmp_path / "out", "identify", tmp_path / "log.csv", *FLAGS, "--out", tmp_path / "out"]
    process = subprocess.run(
        [sys.executable, "-c", RUN_WITHOUT_JAX, *arguments], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert any(line.split()[:2] == ["OP", "PV"] for line in process.stdout.splitlines())


def test_constant_setpoint_gives_a_step_test_in_strict_json(run_cli, tmp_path):
    create_loop_frame(400, setpoint_step=0).write_csv(tmp_path / "log.csv")
    status, output, _ = run_cli("identify", tmp_path / "log.csv", *FLAGS, "--out", tmp_path / "out", "--json")
    summary = json.loads(output, parse_constant=pytest.fail)
    assert (status, summary["is_identifiable"]) == (0, False)
    assert summary["proposed_tests"][0]["action"] == "OP"
    assert summary["channels"][0]["gain_interval"] == [None, None]
    assert summary["diagnostics"]["actuators"][0]["has_stiction"] is None


def test_command_does_not_overwrite_another_kind_of_run(run_cli, tmp_path):
    FRAME.write_csv(tmp_path / "log.csv")
    (tmp_path / "summary.json").write_text("{}")
    status, _, error = run_cli("identify", tmp_path / "log.csv", *FLAGS, "--out", tmp_path)
    assert status == 2
    assert "--out" in error
    assert (tmp_path / "summary.json").read_text() == "{}"


def test_resampled_compressed_export_gives_the_same_plant_at_its_own_period():
    export = create_compressed_export(create_loop_frame(1800))
    log = hs.read_log(export, **LOOP_OPTIONS, long=["Tag", "Value"], exogenous=["FLOW"], period=20)
    model = hs.identify_model(log)
    assert model.channels[0]["gain"] == pytest.approx(2, rel=0.1)
    simulated = model.simulate_outputs(log.action, log.obs[:10], {"FLOW": log.obs[:, 2]})
    assert np.std(simulated[:, 1] - log.obs[:, 1]) < 0.1 * np.std(log.obs[:, 1])
