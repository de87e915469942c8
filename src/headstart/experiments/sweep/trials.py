"""The trials of a sweep: naming them, running one on a worker, and storing its files."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from headstart.algorithms.base import AlgorithmFamily
from headstart.core.config_file import parse_env_options, read_config_file
from headstart.core.errors import InputError
from headstart.data.log import Log
from headstart.data.options import LogOptions
from headstart.experiments.execution import execute_run
from headstart.experiments.sweep.spec import SweepSpec
from headstart.experiments.worker_errors import convert_to_plain_errors
from headstart.storage.atomic_write import write_atomically
from headstart.storage.file_errors import wrap_file_errors
from headstart.storage.run_directory import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    POLICY_FILE,
    SUMMARY_FILE,
    RunDirectory,
    find_policy_file,
    is_planner_run,
)
from headstart.storage.run_kind import RunKind
from headstart.training.config import (
    create_algorithm,
    parse_run_config,
    read_data_option,
    validate_option_keys,
)

type RunFiles = dict[str, bytes]  # by path within a run directory


class SweepTrial(NamedTuple):
    name: str  # of its directory
    options: Mapping[str, Any]
    log: Log | None
    initial_runs: dict[str, RunFiles]  # by the option that names each


def create_trials(spec: SweepSpec, source: object) -> list[list[SweepTrial]]:
    """Return the trials of each setting, by seed. All input is read and validated here, once."""
    logs: dict[str, tuple[Log | None, str | None]] = {}  # with their hashes, by their options
    read_initial_runs = cache(_read_initial_runs)

    def create_trial(options: dict[str, Any]) -> SweepTrial:
        if "method" not in options or "out" in options or options.get("rig"):
            raise InputError(
                f"{source} must name a `method`, and no `out`. It can't share a `rig` among workers."
            )
        validate_option_keys(options, source)
        is_world_model = create_algorithm(options).capabilities.family is AlgorithmFamily.WORLD_MODEL
        if "env_option" in options:
            options["env_option"] = parse_env_options(options)
        log_key = json.dumps([options.get("data"), LogOptions.select_options(options)], default=str)
        if log_key not in logs:
            log = read_data_option(options)
            logs[log_key] = log, log.content_hash() if log else None
        log, log_hash = logs[log_key]
        initial_runs = read_initial_runs(
            options.get("init"), options.get("controller"), is_world_model, bool(options.get("force"))
        )
        policy_hashes = (_compute_trial_name(files[POLICY_FILE]) for files in initial_runs.values())
        episode_count = spec.config.episode_count if "env" in options else None
        name = _compute_trial_name(options, log_hash, episode_count, *policy_hashes)
        return SweepTrial(name, options, log, initial_runs)

    return [list(map(create_trial, spec.list_trial_options(setting))) for setting in spec.settings]


def run_trial(
    options: Mapping[str, Any], log: Log | None, initial_runs: dict[str, RunFiles], episode_count: int
) -> RunFiles:
    """Runs on a worker. A trial that learned in an environment is scored there, on common episodes."""
    with convert_to_plain_errors(), tempfile.TemporaryDirectory() as scratch:
        directory = RunDirectory(Path(scratch, "run"))
        local_options = {**options, "data": log, "out": directory.path}
        for key, files in initial_runs.items():
            store_run_files(Path(scratch, key), files)
            local_options[key] = str(Path(scratch, key))
        summary = execute_run(parse_run_config(local_options))
        if "env" in options and summary["kind"] != RunKind.OFFLINE:
            from headstart.experiments.scoring import score_run  # imports Gymnasium

            evaluation = score_run(directory.path, options["env"], episode_count, 0, options)
            directory.write_summary(summary | {"evaluation": asdict(evaluation)})
        original_paths = {"init": None} | {key: options[key] for key in initial_runs}
        directory.write_config(read_config_file(directory.path / CONFIG_FILE) | original_paths)
        paths = filter(Path.is_file, directory.path.rglob("*"))
        return {path.relative_to(directory.path).as_posix(): path.read_bytes() for path in paths}


def store_run_files(directory: Path, files: RunFiles) -> None:
    """The summary is written last, because it marks the trial as finished."""
    shutil.rmtree(directory, ignore_errors=True)
    for name in sorted(files, key=lambda name: name == SUMMARY_FILE):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(directory / name, files[name])


def _compute_trial_name(*identity: Any) -> str:
    """Whatever changes a trial's result changes its name. Stored sweeps depend on these inputs."""
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()
    return f"trial-{digest[:10]}"


def _read_initial_runs(
    init: str | None, controller: str | None, is_world_model: bool, force: bool
) -> dict[str, RunFiles]:
    """Return the files that a worker needs of the runs that a trial starts from."""
    paths = {"init": init, "controller": controller if controller and Path(controller).exists() else None}
    runs = {key: {POLICY_FILE: find_policy_file(path).read_bytes()} for key, path in paths.items() if path}
    for path in paths.values():
        if path and not force and not is_planner_run(path):
            from headstart.training.policy_loading import load_policy

            load_policy(path)  # refuses a run that delivered no controller, before any trial starts
    if init and is_world_model:  # which continues from a checkpoint
        with wrap_file_errors(checkpoint_path := Path(init, CHECKPOINT_FILE)):
            runs["init"][CHECKPOINT_FILE] = checkpoint_path.read_bytes()
    return runs
