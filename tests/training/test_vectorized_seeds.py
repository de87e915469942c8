"""Offline seeds in one program. The CPU takes the place of the GPU."""

import jax
import numpy as np
import pytest

import headstart as hs
from headstart.core.errors import DivergedError
from headstart.core.updates import TrainingPhase
from headstart.data.write import write_log
from headstart.experiments import multi_seed
from headstart.parallel.devices import get_cpu
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from headstart.replay.samplers import UniformSampler
from headstart.storage.run_directory import RunDirectory
from headstart.training import device_selection
from headstart.training.checkpoint import StoredCheckpoint
from headstart.training.compiled_phase import CompiledPhase
from headstart.training.config import parse_run_config
from headstart.training.offline import vectorized_seeds
from headstart.training.offline.trainer import OfflineTrainer
from headstart.training.options import TrainingBudget
from headstart.training.update_loop import LoopState
from support.runs import read_summary
from support.toys import create_level_log

OPTIONS = {"hidden": [4], "batch_size": 8, "judge": False}


@pytest.fixture
def log_path(tmp_path, monkeypatch):
    """The path of a log. Workers run in this process, and vectorization is always selected."""

    def run_seeds_serially(calls, options, on_seed):
        for (seed_options,) in calls.values():
            multi_seed.train_seed(seed_options)

    monkeypatch.setattr(multi_seed, "_run_seeds", run_seeds_serially)
    monkeypatch.setattr(multi_seed, "disable_gpus", lambda: None)
    monkeypatch.setattr(multi_seed, "find_gpu", get_cpu)
    monkeypatch.setattr(device_selection, "find_gpu", get_cpu)
    monkeypatch.setattr(vectorized_seeds, "is_gpu_selected", lambda trainer, seed_count: True)
    write_log(create_level_log(200), path := tmp_path / "log.parquet")
    return path


@pytest.fixture
def seed_groups(monkeypatch):
    """The seeds of each vectorized program."""
    groups, run_phases = [], vectorized_seeds.run_phases

    def record_seeds(phases, start, sampler, seeds, *arguments, **keywords):
        groups.append(seeds)
        return run_phases(phases, start, sampler, seeds, *arguments, **keywords)

    monkeypatch.setattr(vectorized_seeds, "run_phases", record_seeds)
    return groups


def read_checkpoint(run_path):
    return StoredCheckpoint(RunDirectory(run_path).checkpoint_path)


def test_seeds_resume_from_different_updates_and_equal_single_runs(log_path, seed_groups, tmp_path):
    seeds_path = tmp_path / "seeds"
    hs.train_seeds("bc", seeds=2, out=seeds_path, data=log_path, updates=100, **OPTIONS)
    hs.train_seeds("bc", seeds=4, out=seeds_path, data=log_path, updates=150, **OPTIONS)
    assert seed_groups == [(0, 1), (0, 1), (2, 3)]
    for seed in (1, 2):
        run_path, single_path = seeds_path / f"seed-{seed}", tmp_path / f"single-{seed}"
        algorithm = hs.BC(hidden=(4,), batch_size=8)
        hs.train(algorithm, log_path, seed=seed, updates=150, judge=False, out=single_path)
        actual, expected = read_checkpoint(run_path), read_checkpoint(single_path)
        for name, array in expected.arrays.items():
            np.testing.assert_allclose(actual.arrays[name], array, atol=1e-4, strict=True)
        for row, expected_row in zip(actual.metrics, expected.metrics, strict=True):
            assert (row["phase"], row["update"]) == (expected_row["phase"], expected_row["update"])
            assert row["cloning_loss"] == pytest.approx(expected_row["cloning_loss"], rel=1e-3)
        assert (read_summary(run_path)["seed"], read_summary(run_path)["updates"]) == (seed, 150)
        assert (run_path / "policy.onnx").exists()


def test_interrupt_keeps_the_updates_of_every_seed(log_path, monkeypatch, tmp_path):
    run_phases = vectorized_seeds.run_phases

    def interrupt_after_one_block(*arguments, **keywords):
        yield next(run_phases(*arguments, **keywords))
        raise KeyboardInterrupt

    monkeypatch.setattr(vectorized_seeds, "run_phases", interrupt_after_one_block)
    with pytest.raises(KeyboardInterrupt):
        hs.train_seeds("bc", seeds=2, out=tmp_path / "seeds", data=log_path, **OPTIONS)
    checkpoints = [read_checkpoint(tmp_path / "seeds" / f"seed-{seed}") for seed in (0, 1)]
    assert [checkpoint.progress["update_count"] for checkpoint in checkpoints] == [1, 1]


def test_seeds_continue_separately_after_a_divergence(log_path, monkeypatch, tmp_path):
    def raise_divergence(*arguments, **keywords):
        raise DivergedError("Training diverged.")

    monkeypatch.setattr(vectorized_seeds, "run_phases", raise_divergence)
    hs.train_seeds("bc", seeds=2, out=tmp_path / "seeds", data=log_path, updates=5, **OPTIONS)
    assert read_summary(tmp_path / "seeds" / "seed-1")["updates"] == 5


def test_divergence_of_one_seed_names_its_update():
    def compute_loss(state, batch, step, key):
        return state - 1, {"loss": 1 / state}

    phase, initial_states = TrainingPhase("policy", 10, (1,), compute_loss), np.array([50, 3], np.float32)
    sampler = UniformSampler(create_level_log(200).build_transitions())
    with pytest.raises(DivergedError, match="loss is not finite at update 4 "):
        list(
            vectorized_seeds.run_phases([phase], LoopState(initial_states), sampler, (0, 1), TrainingBudget())
        )


@pytest.mark.parametrize("name", ["moose", "iql", "cql", "td3-bc", "bcq", "plas", "dreamer"])
def test_updates_of_every_offline_method_can_be_vectorized(name, monkeypatch, tmp_path):
    def trace_function(self, function, *arguments):
        output_shapes.append(jax.eval_shape(function, *arguments)[2].shape)

    def trace_phases(phases, start, sampler, seeds, *arguments, **keywords):
        for index, phase in enumerate(phases):
            CompiledPhase(phase, index, seeds, start.algorithm_state, sampler, SINGLE_PROCESS)
        yield from ()

    output_shapes = []
    monkeypatch.setattr(ProcessGroup, "compile_function", trace_function)
    monkeypatch.setattr(vectorized_seeds, "run_phases", trace_phases)
    log = create_level_log(400, discrete=name == "bcq")
    template = OfflineTrainer.from_config(parse_run_config({"method": name, "data": log}))
    directories = {seed: RunDirectory(tmp_path / str(seed)) for seed in (0, 1)}
    vectorized_seeds.train_vectorized_seeds(template, directories)
    assert output_shapes == [(2,)] * len(template.algorithm.get_phases())
