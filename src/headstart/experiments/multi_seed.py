"""--seeds: one run for each seed, on local workers. On a GPU, offline seeds first train together."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

from headstart import __version__
from headstart.core.config import Config, declare_option
from headstart.core.errors import HeadstartError, InputError
from headstart.experiments.execution import execute_run
from headstart.experiments.run_scores import RunScore, aggregate_scores
from headstart.experiments.worker_errors import convert_to_plain_errors
from headstart.parallel.cpu_affinity import get_available_cpus
from headstart.parallel.devices import disable_gpus, find_gpu
from headstart.parallel.executor_config import ExecutorConfig
from headstart.storage.run_directory import REPORT_FILE, RunDirectory
from headstart.storage.run_kind import RunKind
from headstart.training.config import RunMode, create_algorithm, parse_run_config
from headstart.training.options import LearningConfig

# With these options the user's objects may keep state or hold a device, so each seed gets a new process.
STATEFUL_KEYS = "controller", "features", "model", "rig"
MAX_SEEDS_PER_WORKER = 20
PER_SEED_SUMMARY_KEYS = "verdict", "delivery", "onnx_withheld"


class MultiSeedConfig(Config):
    seed_count: int | None = declare_option(
        None,
        "The number of runs, in RUN/seed-0 and so on, with seeds that count up from --seed.",
        key="seeds",
        at_least=1,
        at_most=1000,
    )


def train_multiple_seeds(
    options: Mapping[str, Any], directory: RunDirectory, on_seed: Callable[[int], None]
) -> dict[str, Any]:
    """Train or resume every seed, and return the summary. `on_seed` gets the number that have finished."""
    from headstart.reporting.comparison import render_seeds_report  # slow to import

    algorithm, seed_count = create_algorithm(options), MultiSeedConfig.from_options(options).seed_count or 1
    if ExecutorConfig.from_options(options).cluster_address:
        raise InputError("--seeds runs on this machine. For a cluster, write a sweep with `seeds`.")
    first_seed = LearningConfig(seed=options.get("seed", 0)).seed
    paths = {seed: directory.path / f"seed-{seed}" for seed in range(first_seed, first_seed + seed_count)}
    run_options = {key: value for key, value in options.items() if key not in ("workers", "seeds")}
    with directory.lock_collection(f"seeds of {algorithm.name}"):
        on_seed(0)
        run_options |= _vectorize_seeds(run_options, paths)
        calls = {seed: (run_options | {"seed": seed, "out": path},) for seed, path in paths.items()}
        _run_seeds(calls, options, on_seed)
        runs = {seed: RunScore.from_directory(path) for seed, path in paths.items()}
        summary = {
            "kind": RunKind.SEEDS.value,
            **aggregate_scores(list(runs.values())),
            "version": __version__,
        }
        summary["seeds"] = [
            {"run": paths[seed].name, "seed": seed, "score": run.score}
            | {key: run.summary[key] for key in PER_SEED_SUMMARY_KEYS if key in run.summary}
            for seed, run in runs.items()
        ]
        directory.write_config({**options, "seeds": seed_count})
        directory.write_summary(summary)
        directory.write_file(REPORT_FILE, render_seeds_report(summary, directory.path))
    return summary


def train_seed(options: Mapping[str, Any]) -> None:
    """Runs on a worker."""
    with convert_to_plain_errors():
        if options.get("device") == "cpu":
            disable_gpus()
        execute_run(parse_run_config(options))


def _vectorize_seeds(options: Mapping[str, Any], paths: Mapping[int, Path]) -> dict[str, str]:
    """Make the updates of an offline method in one program, if --device selects the GPU for that.

    Return the options to override for the workers, which need no GPU unless updates are left for one.
    """
    has_time_budget = "minutes" in options  # which is for each seed by itself
    if len(paths) == 1 or has_time_budget or options.get("device") == "cpu" or find_gpu() is None:
        return {}
    from headstart.algorithms.base import Algorithm
    from headstart.training.offline.trainer import OfflineTrainer
    from headstart.training.offline.vectorized_seeds import is_gpu_selected, train_vectorized_seeds

    # If a seed diverges or the GPU's memory runs out, the workers resume each seed and report its own error.
    with suppress(HeadstartError, jax.errors.JaxRuntimeError), jax.default_device("cpu"):
        config = parse_run_config({**options} | {"out": next(iter(paths.values()))})
        if config.mode is RunMode.OFFLINE and isinstance(config.algorithm, Algorithm):
            template = OfflineTrainer.from_config(config)
            if is_gpu_selected(template, len(paths)):
                train_vectorized_seeds(template, {seed: RunDirectory(path) for seed, path in paths.items()})
            return {"device": "cpu"}
    return {}


def _run_seeds(
    calls: Mapping[int, tuple[Any, ...]], options: Mapping[str, Any], on_seed: Callable[[int], None]
) -> None:
    """A seed that fails stops no other. The first failure is raised when all have finished."""
    from headstart.parallel.local_executor import LocalExecutor

    worker_count = ExecutorConfig.from_options(options).worker_count or len(get_available_cpus())
    worker_count = 1 if options.get("rig") else min(worker_count, len(calls))  # a rig is one machine
    max_calls = 1 if any(map(options.get, STATEFUL_KEYS)) else MAX_SEEDS_PER_WORKER
    errors: dict[int, BaseException] = {}
    with LocalExecutor(worker_count, max_calls_per_worker=max_calls) as executor:
        for finished_count, (seed, error) in enumerate(executor.map_unordered(train_seed, calls), start=1):
            if error:
                errors[seed] = error
            on_seed(finished_count)
    if errors:
        seed, error = min(errors.items())
        prefix = (
            f"{len(errors)} of {len(calls)} seeds failed. Seed {seed}: " if len(errors) < len(calls) else ""
        )
        raise (InputError if isinstance(error, InputError) else HeadstartError)(f"{prefix}{error}")
