"""Minari datasets: a reader for the HDF5, Arrow and Parquet variants, and a writer for HDF5."""

import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from headstart.core.errors import InputError
from headstart.core.spaces import Dict
from headstart.data.formats.hdf5 import HDF5ArrayReader
from headstart.data.formats.metadata import (
    SpacePath,
    build_metadata,
    flatten_space,
    format_subspace_key,
    insert_final_observations,
    parse_metadata,
    restore_log,
)
from headstart.data.log import Log
from headstart.storage.file_errors import validate_unpacked_size

type EpisodeReader = Callable[..., Any]  # maps a field name and a path of nested keys to one episode's rows

STEP_FIELDS = ("actions", "rewards", "terminations")
MINARI_FORMAT_VERSION = "0.5.3"


def read_dataset(data_directory: Path) -> Log:
    """Read the dataset whose metadata.json is in `data_directory`."""
    metadata = parse_metadata((data_directory / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise InputError("metadata.json does not describe the spaces. Save it again with a current Minari.")
    if (action_type := json.loads(metadata["action_space"])["type"]) not in ("Box", "Discrete"):
        raise InputError(f"The action space is a {action_type}; expected Box or Discrete.")
    subspaces = flatten_space(json.loads(metadata["observation_space"]))
    observations, step_arrays = _read_episodes(data_directory, subspaces)
    episode_count = len(step_arrays["actions"])
    if episode_count != metadata["total_episodes"] or not episode_count:
        raise InputError(
            f"The dataset contains {episode_count} of its {metadata['total_episodes']} episodes."
        )
    if stored := metadata.get("headstart_checksum"):  # excludes episodes that Minari has appended since
        fields = [*step_arrays.values(), *observations.values()]
        checksum = _compute_checksum(rows for episodes in fields for rows in episodes[: stored["episodes"]])
        if checksum != stored["crc32"]:
            raise InputError(
                f"The arrays fail their checksum (expected {stored['crc32']}, computed {checksum}), so the "
                "dataset is damaged. Restore it from a copy."
            )
    return restore_log(
        metadata,
        {format_subspace_key(path): episodes for path, episodes in observations.items()},
        {name: np.concatenate(episodes) for name, episodes in step_arrays.items()},
    )


def write_dataset(log: Log, directory: Path, dataset_name: str) -> None:
    """Write `log` to the new `directory`, with one episode per segment."""
    observations, _ = insert_final_observations(log)
    is_segment_end = log.find_segment_ends()
    step_arrays = {
        "actions": log.action,
        "rewards": np.zeros(len(log)) if log.reward is None else log.reward.astype(float),
        "terminations": log.terminated,
        "truncations": is_segment_end & ~log.terminated,
    }
    episode_stops = (np.flatnonzero(is_segment_end) + 1).tolist()
    has_keys = isinstance(log.observation_space, Dict)
    (directory / "data").mkdir(parents=True)
    path = directory / "data/main_data.hdf5"
    # The file is built in memory, because HDF5 crashes the process if the disk fills up.
    with h5py.File(path, "w", "core", backing_store=False, track_order=True) as file:
        start = 0
        for episode_index, stop in enumerate(episode_stops):
            group = file.create_group(f"episode_{episode_index}")
            group.attrs.update(id=episode_index, total_steps=stop - start)
            for name, values in step_arrays.items():
                group[name] = values[start:stop]
            observation_rows = slice(start + episode_index, stop + episode_index + 1)
            for key, values in observations.items():
                group[f"observations/{key}" if has_keys else "observations"] = values[observation_rows]
            start = stop
        file.flush()
        path.write_bytes(file.id.get_file_image())
    dataset_id = re.sub(r"[^\w-]", "_", dataset_name)
    metadata = {
        "dataset_id": dataset_id if re.search(r"-v\d+$", dataset_id) else f"{dataset_id}-v0",
        "total_episodes": len(episode_stops),
        "total_steps": len(log),
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "minari_version": MINARI_FORMAT_VERSION,
        "headstart_checksum": {
            "episodes": len(episode_stops),
            "crc32": _compute_checksum(
                [*(step_arrays[name] for name in STEP_FIELDS), *observations.values()]
            ),
        },
    }
    (directory / "data/metadata.json").write_text(json.dumps(metadata | build_metadata(log)))


def _read_episodes(
    data_directory: Path, subspaces: dict[SpacePath, Any]
) -> tuple[dict[SpacePath, list[Any]], dict[str, list[Any]]]:
    """Return one array per episode: for each of `subspaces`, and for each of `STEP_FIELDS`."""
    observations: dict[SpacePath, list[Any]] = {path: [] for path in subspaces}
    step_arrays: dict[str, list[Any]] = {name: [] for name in STEP_FIELDS}
    element_count = 0.0
    is_hdf5 = (data_directory / "main_data.hdf5").exists()
    iterate_episodes = _iterate_hdf5_episodes if is_hdf5 else _iterate_table_episodes
    for episode_index, read_field in enumerate(iterate_episodes(data_directory)):
        for name in STEP_FIELDS:
            step_arrays[name].append(read_field(name))
        length = len(step_arrays["actions"][-1])
        for path, subspace in subspaces.items():
            element_count += (length + 1) * np.prod(subspace.get("shape", 1), dtype=float)
            validate_unpacked_size(element_count)
            observations[path].append(_decode_observations(read_field("observations", *path), subspace))
        step_counts = {len(episodes[-1]) for episodes in step_arrays.values()}
        observation_counts = {len(episodes[-1]) for episodes in observations.values()}
        if step_counts != {length} or observation_counts - {length + 1}:
            raise InputError(
                f"Episode {episode_index} is misaligned: expected {length} steps and {length + 1} "
                f"observations; got {sorted(step_counts)} and {sorted(observation_counts)}."
            )
    return observations, step_arrays


def _compute_checksum(arrays: Iterable[Any]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def _iterate_hdf5_episodes(data_directory: Path) -> Iterator[EpisodeReader]:
    with h5py.File(data_directory / "main_data.hdf5") as file:
        reader = HDF5ArrayReader(file)

        def read_field(episode_id: int, *path: str | int) -> Any:
            keys = (f"_index_{key}" if isinstance(key, int) else key for key in path)
            return reader["/".join([f"episode_{episode_id}", *keys])]

        for episode_id in sorted(int(name.removeprefix("episode_")) for name in file):
            yield partial(read_field, episode_id)


def _iterate_table_episodes(data_directory: Path) -> Iterator[EpisodeReader]:
    import polars as pl

    from headstart.data.tables.sources import read_parquet

    def read_field(frame: pl.DataFrame, name: str, *path: str | int) -> Any:
        column = frame[name]
        for key in path:
            column = column.struct.field(str(key))
        values = column.to_numpy()
        return values if name == "observations" else values[:-1]  # the other fields end with a padding row

    columns = ["observations", *STEP_FIELDS]
    episode_directories = [path for path in data_directory.iterdir() if path.name.isdecimal()]
    for directory in sorted(episode_directories, key=lambda path: int(path.name)):
        paths = sorted(path for path in directory.iterdir() if path.suffix in (".arrow", ".parquet"))
        frame = pl.concat(
            read_parquet(path, columns)
            if path.suffix == ".parquet"
            else pl.read_ipc(path.read_bytes(), columns=columns)
            for path in paths
        )
        yield partial(read_field, frame)


def _decode_observations(rows: Any, encoded_space: dict[str, Any]) -> Any:
    """Reshape `rows` to the space. Rows whose size does not match it are JPEG images."""
    if encoded_space["type"] == "Text":
        raise InputError("The observations contain a Text space, which is not supported.")
    if "shape" not in encoded_space:
        return rows
    if rows.dtype != object and rows[0].size == np.prod(encoded_space["shape"]):
        return rows.reshape(len(rows), *encoded_space["shape"])
    from PIL import Image

    frames = [np.asarray(Image.open(io.BytesIO(bytes(row)), formats=["JPEG"])) for row in rows]
    return np.stack(frames).reshape(-1, *encoded_space["shape"])
