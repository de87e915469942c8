"""Parquet logs: a plain table with one row per time step, and metadata that makes it self-describing.

Each episode ends with a row for its final observation, in which the action, reward and flags are null.
Polars neither writes nor verifies Parquet's page checksums, so the metadata has a CRC-32 of the whole file.
"""

import io
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headstart.core.errors import InputError
from headstart.core.spaces import Image, get_subspaces
from headstart.data.formats.metadata import (
    build_metadata,
    insert_final_observations,
    parse_metadata,
    restore_log,
)
from headstart.data.log import Log
from headstart.data.tables.sources import read_parquet

METADATA_KEY = "headstart"
CHECKSUM_PREFIX = b"headstart crc32 "
CHECKSUM_DIGITS = 8  # hexadecimal
FOOTER_SEARCH_BYTES = 2**20


def is_parquet_log(path: Path) -> bool:
    """Whether headstart wrote `path`. The footer is searched first, since a damaged file can crash Polars."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - FOOTER_SEARCH_BYTES, 0))
        return CHECKSUM_PREFIX in file.read() or METADATA_KEY in pl.read_parquet_metadata(path.absolute())


def encode_log(log: Log) -> bytes:
    """Return the content of the Parquet file for `log`."""
    observations, is_final = insert_final_observations(log)
    transition_indices = pl.Series(np.cumsum(~is_final) - 1).scatter(np.flatnonzero(is_final), None)
    columns: dict[str, pl.Series] = {}

    def add_column(name: str, values: Any) -> str:
        """Add a column, and return its name, made unique with trailing underscores."""
        while name in columns:
            name += "_"
        columns[name] = pl.Series(values)
        return name

    def add_transition_column(name: str, values: Any) -> str:
        return add_column(name, pl.Series(values).gather(transition_indices))

    column_map: dict[str, Any] = {"observations": {}}
    for key, subspace in get_subspaces(log.observation_space).items():
        rows = observations[key].reshape(len(is_final), -1)
        if isinstance(subspace, Image):
            names = [add_column(key, rows)]
        else:
            names = [add_column(name, values) for name, values in zip(subspace.names, rows.T, strict=True)]
        column_map["observations"][key] = {"shape": subspace.shape, "columns": names}
    actions = zip(log.action_space.names, log.action.reshape(len(log), -1).T, strict=True)
    column_map["actions"] = [add_transition_column(name, values) for name, values in actions]
    column_map["rewards"] = [] if log.reward is None else [add_transition_column("reward", log.reward)]
    column_map["terminations"] = [add_transition_column("terminated", log.terminated)]
    add_transition_column("truncated", log.find_segment_ends() & ~log.terminated)
    add_column("episode", np.cumsum(is_final) - is_final)

    metadata = {
        METADATA_KEY: json.dumps(build_metadata(log) | {"columns": column_map}),
        "checksum": CHECKSUM_PREFIX.decode() + "0" * CHECKSUM_DIGITS,
    }
    file = io.BytesIO()
    pl.DataFrame(columns).write_parquet(file, metadata=metadata)
    checksum_range, checksum = _compute_checksum(file.getvalue())
    file.getbuffer()[checksum_range] = checksum
    return file.getvalue()


def read_dataset(path: Path) -> Log:
    """Verify and read a file that `encode_log` produced."""
    _verify_checksum(path.read_bytes())
    metadata = parse_metadata(pl.read_parquet_metadata(path.absolute())[METADATA_KEY])
    frame, column_map = read_parquet(path), metadata["columns"]
    is_final = frame[column_map["terminations"][0]].is_null()

    def stack_columns(names: list[str], row_mask: pl.Series | bool = True) -> Any:
        return np.column_stack([frame.select(name).filter(row_mask)[name].to_numpy() for name in names])

    episode_starts = is_final.arg_true().to_numpy()[:-1] + 1
    observations = {
        key: np.split(stack_columns(entry["columns"]).reshape(-1, *entry["shape"]), episode_starts)
        for key, entry in column_map["observations"].items()
    }
    step_arrays = {
        name: stack_columns(column_map[name], ~is_final)
        for name in ("actions", "rewards", "terminations")
        if column_map[name]
    }
    return restore_log(metadata, observations, step_arrays)


def _compute_checksum(content: bytes) -> tuple[slice, bytes]:
    """Return the byte range of the stored checksum, and the checksum of all other bytes."""
    start = content.rindex(CHECKSUM_PREFIX) + len(CHECKSUM_PREFIX)
    stop, view = start + CHECKSUM_DIGITS, memoryview(content)
    checksum = zlib.crc32(view[stop:], zlib.crc32(view[:start]))
    return slice(start, stop), f"{checksum:0{CHECKSUM_DIGITS}x}".encode()


def _verify_checksum(content: bytes) -> None:
    if content.rfind(CHECKSUM_PREFIX) < 0:  # earlier releases wrote no checksum
        return
    checksum_range, checksum = _compute_checksum(content)
    if content[checksum_range] != checksum:
        stored = content[checksum_range].decode(errors="replace")
        raise InputError(
            f"The file fails its checksum (expected {stored!r}, computed {checksum.decode()!r}), so it is "
            "damaged or another program has rewritten it. Restore it from a copy, or read it as a table with "
            "--obs and --action."
        )
