"""--device. A stub, or a second CPU device, takes the place of the GPU."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import headstart as hs
from headstart.parallel.devices import get_cpu
from headstart.training import device_selection
from headstart.training.device_selection import Workload, select_device
from support.toys import create_level_log

GPU = object()
# 12,000 updates of `iql`, with its default networks and with 256-wide ones.
SMALL_WORKLOAD = Workload(12_000 * 30, 12_000 * 40e6)
LARGE_WORKLOAD = Workload(12_000 * 30, 12_000 * 540e6)

TWO_DEVICE_SCRIPT = """
import sys
import jax, numpy as np
import headstart as hs
from headstart.parallel.devices import get_default_device
from headstart.training import compiled_phase, device_selection
from headstart.training.online import learner
from support.toys import LevelEnv, create_level_log

device_selection.find_gpu = lambda: jax.devices()[1]
apply_update, device_ids = compiled_phase.apply_update, []

def record_device(*arguments, **keywords):
    device_ids.append(get_default_device().id)
    return apply_update(*arguments, **keywords)

compiled_phase.apply_update = learner.apply_update = record_device
algorithm, log = hs.BC(hidden=(4,)), create_level_log(200)
hs.train(algorithm, log, updates=5, judge=False, device="gpu", out=sys.argv[1])
resumed = hs.train(algorithm, log, updates=10, judge=False, device="cpu", out=sys.argv[1])
uninterrupted = hs.train(algorithm, log, updates=10, judge=False, device="auto")
np.testing.assert_array_equal(resumed.policy.act(log.obs), uninterrupted.policy.act(log.obs))
for device in ("gpu", "auto"):
    hs.train(hs.DDPG(hidden=(4,), warmup_steps=10, capacity=99), env=LevelEnv(), steps=20, device=device)
print(*device_ids)
"""


@pytest.fixture
def stub_gpu(monkeypatch):
    """A machine with a GPU and 16 cores."""
    monkeypatch.setattr(device_selection, "find_gpu", lambda: GPU)
    monkeypatch.setattr(device_selection, "get_available_cpus", lambda: range(16))
    monkeypatch.setattr(os, "cpu_count", lambda: 16)


def fail_if_traced():
    pytest.fail("An update was traced unnecessarily.")
    yield


@pytest.mark.usefixtures("stub_gpu")
def test_auto_selects_the_gpu_only_for_large_work():
    assert select_device("auto", [SMALL_WORKLOAD]) is get_cpu()
    assert select_device("auto", [Workload(30, 540e6)]) is get_cpu()  # one large update
    assert select_device("auto", [SMALL_WORKLOAD, LARGE_WORKLOAD]) is GPU
    assert select_device("auto", [SMALL_WORKLOAD], seed_count=64) is GPU


def test_updates_are_traced_only_for_auto_with_a_gpu(monkeypatch):
    monkeypatch.setattr(device_selection, "find_gpu", lambda: None)
    assert select_device("auto", fail_if_traced()) is get_cpu()
    monkeypatch.setattr(device_selection, "find_gpu", lambda: GPU)
    assert select_device("cpu", fail_if_traced()) is get_cpu()
    assert select_device("gpu", fail_if_traced()) is GPU


def test_workload_counts_the_products_in_nested_loops():
    def apply_layer(inputs, weight):
        return jax.lax.scan(
            lambda carry, _: (jax.jit(jax.numpy.matmul)(carry, weight), None), inputs, length=5
        )

    workload = Workload.from_update(10, apply_layer, np.ones((7, 3)), np.ones((3, 3)))
    assert workload == (10 * 5, 10 * 5 * 2 * 7 * 3 * 3)


@pytest.mark.parametrize("device", ["gpu", "tpu"])
def test_missing_or_unknown_device_is_refused_before_any_file_is_written(device, monkeypatch, tmp_path):
    monkeypatch.setattr(device_selection, "find_gpu", lambda: None)
    with pytest.raises(hs.InputError, match="--device"):
        hs.train("bc", create_level_log(200), device=device, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_updates_run_on_the_selected_device_and_a_run_resumes_on_another(tmp_path):
    python_path = os.pathsep.join([str(Path(hs.__file__).parents[1]), str(Path(__file__).parents[1])])
    variables = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": python_path}
    command = [sys.executable, "-c", TWO_DEVICE_SCRIPT, tmp_path]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    # `auto` traces each update twice: to count its operations, and to compile it.
    assert result.stdout.split() == ["1", "0", "0", "0", "1", "0", "0"]
    assert '"device": "cpu"' in (tmp_path / "summary.json").read_text()
    assert "device" not in (tmp_path / "config.toml").read_text()
