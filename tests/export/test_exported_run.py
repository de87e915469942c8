"""The policy files of a trained run with a rate limit."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from support.guarded import LOG, VALID_OBS
from support.toys import run_onnx_policy


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    return hs.train(hs.BC(), LOG, out=output_directory, updates=300, max_change={0: 2}, judge=False).path


@pytest.fixture(scope="module")
def policy(run_directory):
    return hs.load(run_directory)


@given(st.floats(-100, 100, width=32), st.lists(st.floats(-50, 80, width=32) | st.just(np.nan), max_size=12))
def test_actions_keep_bounds_and_valid_steps_keep_rate_limit(policy, last_action, levels):
    policy.reset([last_action, 0])
    previous_action = np.clip(last_action, 10, 30)
    for level in levels:
        action = policy.act([level, 5000])[0]
        assert 10 <= action <= 30
        assert abs(action - previous_action) <= 2 + 1e-5 if policy.ok else action == 10
        previous_action = action


def test_onnx_starts_from_last_action_and_carries_its_state(run_directory):
    obs, last_action = np.float32([[30, 5000], [30, 5000]]), np.float32([[12, 0], [np.nan, 0]])
    first = run_onnx_policy(
        run_directory, obs=obs, state=np.zeros((2, 3), np.float32), last_action=last_action
    )
    assert list(first) == ["action", "ok", "next_state"]
    assert (first["action"][:, 0].tolist(), first["ok"].tolist()) == ([14, 10], [True, False])
    second = run_onnx_policy(run_directory, obs=obs, state=first["next_state"], last_action=first["action"])
    assert second["action"][:, 0].tolist() == [16, 12]


def test_non_finite_state_gives_the_fallback_once(run_directory):
    inputs = {"obs": np.float32([VALID_OBS]), "last_action": np.float32([[20, 0]])}
    outputs = run_onnx_policy(run_directory, state=np.full((1, 3), np.nan, np.float32), **inputs)
    assert (outputs["ok"].tolist(), outputs["action"].tolist()) == ([False], [[10, 0]])
    assert run_onnx_policy(run_directory, state=outputs["next_state"], **inputs)["ok"].all()


def test_onnx_metadata_holds_names_bounds_and_verdict(run_directory):
    entries = onnx.load(run_directory / "policy.onnx").metadata_props
    metadata = {entry.key: json.loads(entry.value) for entry in entries}
    assert metadata["observations"] == ["obs_0", "obs_1"]
    assert metadata["bounds"] == {"action_0": [10, 30], "action_1": [-1, 1]}
    assert metadata["valid"]["obs_0"] == [-10, 40]
    assert (metadata["period"], metadata["verdict"]["outcome"]) == (None, "unproven")


def rewrite_archive(path, removed_array=None, **header_updates):
    with safetensors.safe_open(path, "numpy") as file:
        header = file.metadata()
    arrays = safetensors.numpy.load_file(path)
    arrays.pop(removed_array, None)
    return safetensors.numpy.save(arrays, header | header_updates)


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: b"", "damaged"),
        (lambda path: path.read_bytes()[:-9], "damaged"),
        (lambda path: path.read_bytes()[:-1] + b"\x55", "fails its checksum"),
        (lambda path: path.read_bytes().replace(b"silu", b"relu"), "(settings|description).*checksum"),
        (lambda path: rewrite_archive(path, "/fallback_action"), "'/fallback_action' is missing"),
        (lambda path: rewrite_archive(path, format_version="99"), "newer"),
        (lambda path: safetensors.numpy.save({"weights": np.ones(2)}), "not a headstart policy"),
    ],
)
def test_corrupt_policy_file_is_rejected_with_its_cause(run_directory, tmp_path, corrupt_file, message):
    (tmp_path / "policy.safetensors").write_bytes(corrupt_file(run_directory / "policy.safetensors"))
    with pytest.raises(hs.InputError, match=message):
        hs.load(tmp_path)


def test_example_control_loop_needs_only_onnxruntime_and_numpy(run_directory):
    example = Path(__file__).parents[2] / "examples/control_loop.py"
    program = "import runpy, sys; sys.modules.update(headstart=None, jax=None, onnx=None); sys.argv.pop(0); "
    command = [sys.executable, "-c", program + "runpy.run_path(sys.argv[0], run_name='__main__')", example]
    output = subprocess.check_output(
        [*command, run_directory / "policy.onnx"], input=b"9,5000\n20,5000\n,5000\n9,5000"
    )
    policy = hs.load(run_directory)
    expected = [policy.act([level, 5000]) for level in (9, 20, np.nan, 9)]
    np.testing.assert_allclose(np.loadtxt(output.splitlines(), delimiter=","), expected, 1e-6)
