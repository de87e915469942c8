"""Detection of dataset formats, and reading of one or more datasets as one log."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from headstart.core.config import format_flag
from headstart.core.errors import InputError
from headstart.core.spaces import ActionKind, get_subspaces, join_observation, split_observation
from headstart.data.log import Log
from headstart.data.objective import apply_objective
from headstart.data.options import LogOptions
from headstart.storage.file_errors import wrap_file_errors

DATASET_SUFFIXES = (".npz", ".h5", ".hdf5")
DATASET_OPTIONS = frozenset(
    {"bounds", "discrete", "exogenous", "reward", "hold", "limit", "terminal", "failure", "episode_steps"}
)
LEROBOT_OPTIONS = DATASET_OPTIONS | {"obs", "action"}


def is_dataset(path: Path, options: LogOptions | None = None) -> bool:
    """Whether `path` is in a self-describing format. With --obs, a Parquet log counts as a plain table."""
    if path.is_dir():
        return _is_lerobot_dataset(path) or _find_minari_directory(path) is not None
    if path.suffix.lower() == ".parquet" and not (options and options.obs):
        import polars as pl

        from headstart.data.formats import parquet

        with wrap_file_errors(path, pl.exceptions.PolarsError):
            return parquet.is_parquet_log(path)
    return path.suffix.lower() in DATASET_SUFFIXES or _find_minari_directory(path) is not None


def read_datasets(paths: list[Path], options: LogOptions) -> Log:
    """Read and concatenate the datasets at `paths`, and apply the objective in `options`."""
    allowed_keys = LEROBOT_OPTIONS if _is_lerobot_dataset(paths[0]) else DATASET_OPTIONS
    if invalid_keys := options.get_active_options().keys() - allowed_keys:
        raise InputError(
            f"{format_flag(min(invalid_keys))} is for tables, and {paths[0]} is a self-describing dataset."
        )
    logs: list[Log] = []
    for path in paths:
        with wrap_file_errors(path, Exception):  # invalid metadata can raise any exception
            logs.append(_read_dataset(path, options))
            _validate_compatible(logs[-1], logs[0], paths[0])
    log = logs[0] if len(logs) == 1 else _concatenate_logs(logs)
    if options.discrete and log.action_space.kind is ActionKind.CONTINUOUS:
        raise InputError(f"--discrete: {paths[0]} declares continuous actions.")
    return apply_objective(log, options)


def _is_lerobot_dataset(path: Path) -> bool:
    return (path / "meta/info.json").is_file()


def _find_minari_directory(path: Path) -> Path | None:
    """Return a Minari dataset's `data` directory, given that directory, its parent, or a file in it."""
    if path.name in ("main_data.hdf5", "metadata.json"):
        path = path.parent
    for directory in (path, path / "data"):
        if (directory / "metadata.json").is_file() and (
            (directory / "main_data.hdf5").exists() or (directory / "0").is_dir()
        ):
            return directory
    return None


def _read_dataset(path: Path, options: LogOptions) -> Log:
    """Readers are imported on demand, because each depends on a large library."""
    discrete = options.discrete or None
    if directory := _find_minari_directory(path):
        from headstart.data.formats import minari

        return minari.read_dataset(directory)
    if path.is_dir():
        from headstart.data.formats import lerobot

        return lerobot.read_dataset(path, options)
    if path.suffix.lower() == ".parquet":
        from headstart.data.formats import parquet

        return parquet.read_dataset(path)
    if path.suffix.lower() == ".npz":
        from headstart.data.formats import neorl

        return neorl.read_dataset(path, discrete)
    import h5py

    from headstart.data.formats import d3rlpy, d4rl, hdf5

    with h5py.File(path) as file:
        reader = hdf5.HDF5ArrayReader(file)
        if d3rlpy.is_d3rlpy_dataset(reader):
            return d3rlpy.read_dataset(reader, discrete)
        return d4rl.read_dataset(reader, discrete, options.episode_steps)


def _get_task_signature(log: Log) -> dict[str, Any]:
    """Return what concatenated datasets must share, by its name in error messages."""
    return {
        "observation space": log.observation_space,
        "action names and shape": (log.action_space.names, log.action_space.shape),
        "presence of rewards": log.reward is not None,
        "period": log.period,
        "action repeat": log.action_repeat,
        "reward expression": log.reward_expression,
        "limits": log.limits,
    }


def _validate_compatible(log: Log, first_log: Log, first_path: Path) -> None:
    expected = _get_task_signature(first_log)
    for name, actual in _get_task_signature(log).items():
        if actual != expected[name]:
            raise InputError(
                f"The dataset differs from {first_path} in its {name}: "
                f"expected {expected[name]!r:.200}, got {actual!r:.200}."
            )


def _concatenate_logs(logs: list[Log]) -> Log:
    space = logs[0].observation_space

    def concatenate_field(name: str) -> Any:
        values = [log.get_arrays()[name] for log in logs]
        if name not in ("obs", "next_obs"):
            return None if values[0] is None else np.concatenate(values)
        batches = [split_observation(space, batch) for batch in values]
        return join_observation(
            space, {key: np.concatenate([batch[key] for batch in batches]) for key in get_subspaces(space)}
        )

    action_spaces: list[Any] = [log.action_space for log in logs]  # all of the same kind
    manual_masks = [
        np.zeros((len(log), len(log.action_space.names)), bool) if log.is_manual is None else log.is_manual
        for log in logs
    ]
    return replace(
        logs[0],
        is_manual=np.vstack(manual_masks) if any(map(np.any, manual_masks)) else None,
        **{name: concatenate_field(name) for name in Log.ARRAY_FIELDS},
        action_space=action_spaces[0].merge_spaces(action_spaces[1:]),
        sentinel_values=tuple(dict.fromkeys(value for log in logs for value in log.sentinel_values)),
        source_row_count=sum(log.source_row_count or len(log) for log in logs),
        dropped_row_counts=dict(sum((Counter(log.dropped_row_counts) for log in logs), Counter())),
        unpaired_reward=sum(log.unpaired_reward for log in logs),
        notes=tuple(note for log in logs for note in log.notes),
        validation_errors=tuple(error for log in logs for error in log.validation_errors),
    )
