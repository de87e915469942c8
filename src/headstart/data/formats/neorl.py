"""Reader for the npz files of NeoRL and NeoRL-2."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.lib.npyio import NpzFile

from headstart.core.errors import InputError
from headstart.core.names import format_names
from headstart.data import arrays
from headstart.data.log import Log
from headstart.storage.file_errors import get_unpacked_size, validate_unpacked_size

REQUIRED_KEYS = ("obs", "action", "reward", "next_obs", "done")
OPTIONAL_KEYS = ("truncated", "index")


def read_dataset(path: Path, discrete: bool | None) -> Log:
    """Read the known members of an npz file. No member is ever unpickled."""
    with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
        if missing_keys := [key for key in REQUIRED_KEYS if key not in file]:
            raise InputError(
                f"The file lacks {format_names(missing_keys)}; expected {format_names(REQUIRED_KEYS)}."
            )
        validate_unpacked_size(get_unpacked_size(path))
        obs, action, reward, next_obs, done = (_read_member(file, key) for key in REQUIRED_KEYS)
        truncated, boundaries = (_read_member(file, key) if key in file else None for key in OPTIONAL_KEYS)
        other_keys = [key for key in file if key not in (*REQUIRED_KEYS, *OPTIONAL_KEYS)]
    notes = [f"Skipped these members without reading them: {format_names(other_keys)}."] if other_keys else []

    if truncated is None:
        # NeoRL 1 sets `done` at timeouts too. Its "index" has the episodes' starts, or their exclusive ends.
        done = arrays.to_flag_column("done", arrays.to_scalar_column("done", done), len(done))
        truncated = done | np.isin(np.arange(1, len(done) + 1), [] if boundaries is None else boundaries)
        truncated[-1] = True
        last_rows = np.flatnonzero(truncated)
        lengths = np.diff(last_rows, prepend=-1)
        timeout_rows = last_rows[(lengths == lengths.max()) & done[last_rows]]
        if len(timeout_rows) > 1:
            done[timeout_rows] = False
            notes.append(
                f"{len(timeout_rows)} episodes are done after exactly {lengths.max()} steps, the maximum "
                "length. That is treated as a time limit, not a termination."
            )
    log = Log.from_arrays(obs, action, reward, next_obs, done, truncated, discrete=discrete, copy=False)
    return log.add_notes(*notes)


def _read_member(file: Any, key: str) -> Any:
    try:
        return file[key]
    except ValueError:
        if _has_object_dtype(file, key):
            raise InputError(
                f"{key!r} is pickled, and unpickling could run code. Save it as an array of numbers."
            ) from None
        raise


def _has_object_dtype(file: Any, key: str) -> bool:
    with file.zip.open(key if key in file.zip.namelist() else f"{key}.npy") as member:
        is_version_1 = npy_format.read_magic(member) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
        _, _, dtype = read_header(member)
    return dtype.hasobject
