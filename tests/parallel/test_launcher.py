"""One learner distributed over real processes, on the loopback interface."""

import re
import shutil
import subprocess
import sys
import time
from unittest.mock import patch

import numpy as np
import psutil
import pytest

import headstart as hs
from headstart.parallel import launcher
from headstart.parallel.launcher import DistributedConfig
from headstart.storage.run_directory import CHECKPOINT_FILE
from headstart.training.checkpoint import StoredCheckpoint
from support.runs import read_summary
from support.toys import create_level_log
from support.worker_tasks import list_listening_addresses

TRAIN_COMMAND = sys.executable, "-m", "headstart", "train"
BATH_FLAGS = "--env", "headstart/Bath-v0", "--hidden", 16, "--batch-size", 16, "--capacity", 5000
SECONDARY_DIRECTORY = "checkpoint/process-1"
PER_PROCESS_FIELDS = "rollout_state/obs", "rollout_state/is_initialized"


def read_arrays(run_path):
    return StoredCheckpoint(run_path / CHECKPOINT_FILE).arrays


def read_update_count(run_path):
    return StoredCheckpoint(run_path / CHECKPOINT_FILE).progress["update_count"]


def assert_synchronized_learners(run_path):
    assert read_update_count(run_path) == read_update_count(run_path / SECONDARY_DIRECTORY) > 0
    secondary_arrays = read_arrays(run_path / SECONDARY_DIRECTORY)
    for name, array in read_arrays(run_path).items():
        if not any(field in name for field in PER_PROCESS_FIELDS):
            np.testing.assert_array_equal(array, secondary_arrays[name], name)


def test_two_processes_under_mpirun_match_one_with_a_doubled_batch(run_cli, tmp_path):
    # mpirun listens on every interface, so it runs in a network namespace that has only loopback.
    namespace = "unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"
    if not shutil.which("mpirun") or subprocess.run([*namespace, "true"], capture_output=True).returncode:
        pytest.skip("requires Open MPI's mpirun and a network namespace")
    hs.write_log(create_level_log(), log_path := tmp_path / "log.parquet")
    arguments = "bc", "--data", str(log_path), "--no-judge", "--updates", "150", "--out"
    mpirun = "mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"
    command = [*namespace, *mpirun, *TRAIN_COMMAND, *arguments, tmp_path / "mpi", "--batch-size", "32"]
    subprocess.run(command, check=True, timeout=120)
    mpi_arrays, max_differences = read_arrays(tmp_path / "mpi"), {}
    for batch_size in 32, 64:
        run_cli("train", *arguments, tmp_path / str(batch_size), "--batch-size", batch_size)
        arrays = read_arrays(tmp_path / str(batch_size))
        max_differences[batch_size] = max(abs(mpi_arrays[name] - arrays[name]).max() for name in mpi_arrays)
    assert max_differences[64] < 1e-4 < 1e-2 < max_differences[32]


def test_residual_processes_share_a_learner_and_split_the_steps(run_cli, tmp_path):
    arguments = "train", "residual", *BATH_FLAGS, "--controller", "headstart.envs.bath:DetunedPI"
    arguments += "--updates-per-step", 0.3, "--max-steps", 20, "--trial-episodes", 2
    arguments += "--warmup-steps", 20, "--epoch-updates", 20, "--out", tmp_path
    # With an odd budget, one process stops while the other is in an episode.
    assert run_cli(*arguments, "--steps", 599, "--processes", 2)[0] == 0
    assert_synchronized_learners(tmp_path)
    summary = read_summary(tmp_path)
    assert (summary["real_steps"], summary["episodes"], len(summary["trials"])) == (599, 29, 3)
    primary_log, secondary_log = (
        hs.read_log(path / "experience.parquet") for path in (tmp_path, tmp_path / SECONDARY_DIRECTORY)
    )
    assert (len(primary_log), len(secondary_log)) == (300, 299)
    assert not np.allclose(primary_log.obs[0], secondary_log.obs[0])
    assert "--processes is 2, not None" in run_cli(*arguments)[2]


def test_killed_process_stops_the_run_which_then_resumes(run_cli, tmp_path):
    arguments = [*map(str, ("sac", *BATH_FLAGS, "--warmup-steps", 50, "--processes", 2, "--out", tmp_path))]
    command = [*TRAIN_COMMAND, *arguments, "--minutes", "3"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as parent:
        while not (tmp_path / "metrics.csv").exists() or not read_update_count(tmp_path):
            assert parent.poll() is None, parent.stderr.read()
            time.sleep(0.2)
        children = psutil.Process(parent.pid).children()
        addresses = list_listening_addresses(children)
        count_before_kill = read_update_count(tmp_path)
        children[1].kill()
        stderr = parent.communicate(timeout=60)[1]
    assert (parent.returncode, "was lost" in stderr) == (1, True)
    assert addresses
    assert all(address.endswith("127.0.0.1") for address in addresses)
    assert (update_count := read_update_count(tmp_path)) >= count_before_kill
    assert run_cli("train", *arguments, "--updates", update_count + 100)[0] == 0
    assert read_summary(tmp_path)["updates"] == update_count + 100
    assert_synchronized_learners(tmp_path)


def test_ilc_processes_share_the_training_episodes(run_cli, tmp_path):
    arguments = "train", "ilc", "--env", "headstart/IcyGrid-v0", "--env-option", "size=12", "ice=0"
    arguments += "--episode-steps", 5, "--starts", 3, "--cycles", 2
    arguments += "--dynamics-updates", 2, "--smallest-step", 1, "--epochs", 1
    assert run_cli(*arguments, "--processes", 2, "--out", tmp_path / "distributed")[0] == 0
    assert run_cli(*arguments, "--out", tmp_path / "single")[0] == 0
    summary = read_summary(tmp_path / "distributed")
    assert summary["real_steps"] - summary["steps"] == 2 * 3 * 5
    assert summary["updates"] == read_summary(tmp_path / "single")["updates"]


@pytest.mark.parametrize(
    ("variables", "rank_variable"),
    [
        ({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}, "SLURM_PROCID"),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),  # a batch script without srun
        ({"PMI_RANK": "0", "PMI_SIZE": "1"}, None),
    ],
)
def test_launcher_is_detected_from_environment_variables(variables, rank_variable, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    detected = DistributedConfig().detect_launcher()
    assert (detected.rank if detected else None) == rank_variable
    assert DistributedConfig(processes=1).detect_launcher() is None


@pytest.mark.parametrize(
    ("gpu_count", "expected_updates"), [(0, []), (1, [("jax_platforms", "cpu")]), (2, [])]
)
def test_group_with_too_few_gpus_uses_the_cpu(gpu_count, expected_updates, monkeypatch):
    monkeypatch.setenv("HEADSTART_RANK", "1")
    monkeypatch.setenv("HEADSTART_SIZE", "2")
    monkeypatch.setattr(launcher, "count_gpus", lambda: gpu_count)
    with patch("jax.config.update") as update_config:
        assert launcher._select_local_gpu(launcher.BUILTIN_LAUNCHER) == [1]
    assert [call.args for call in update_config.call_args_list] == expected_updates


def test_unsupported_distributed_options_are_rejected(run_cli, tmp_path, monkeypatch):
    arguments = "train", "sac", *BATH_FLAGS, "--out", tmp_path
    assert "--rig" in run_cli(*arguments, "--rig", "--processes", 2)[2]
    monkeypatch.setenv("PMI_RANK", "0")
    monkeypatch.setenv("PMI_SIZE", "2")
    assert "--coordinator HOST:PORT" in run_cli(*arguments)[2]
    assert re.search(r"--processes is 3\b.*\b2\b", run_cli(*arguments, "--processes", 3)[2])
