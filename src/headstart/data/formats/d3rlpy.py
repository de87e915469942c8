"""Reader for d3rlpy's HDF5 files: version 1 has flat arrays, and version 2 has arrays per episode."""

from typing import Any

import numpy as np

from headstart.core.errors import InputError
from headstart.data.formats.hdf5 import HDF5ArrayReader
from headstart.data.formats.next_observations import build_log_from_steps
from headstart.data.log import Log


def is_d3rlpy_dataset(reader: HDF5ArrayReader) -> bool:
    return any(key in reader for key in ("num_episodes", "episode_terminals", "discrete_action"))


def read_dataset(reader: HDF5ArrayReader, discrete: bool | None) -> Log:
    """Read either version. If `discrete` is None, the file or the dtype of its actions decides."""
    return (
        _read_version_2(reader, discrete) if "num_episodes" in reader else _read_version_1(reader, discrete)
    )


def _read_version_1(reader: HDF5ArrayReader, discrete: bool | None) -> Log:
    episode_ends = reader["episode_terminals" if "episode_terminals" in reader else "terminals"]
    if discrete is None and "discrete_action" in reader:
        discrete = bool(reader["discrete_action"])
    return build_log_from_steps(
        reader["observations"],
        reader["actions"],
        reader["rewards"],
        reader["terminals"],
        episode_ends,
        discrete,
    )


def _read_version_2(reader: HDF5ArrayReader, discrete: bool | None) -> Log:
    episode_indices = range(int(reader["num_episodes"]))
    episode_actions = [reader[f"actions_{index}"] for index in episode_indices]
    episode_lengths = list(map(len, episode_actions))

    def concatenate_episodes(key_template: str) -> Any:
        episodes = [reader[key_template.format(index)] for index in episode_indices]
        for index, (episode, length) in enumerate(zip(episodes, episode_lengths, strict=True)):
            if len(episode) != length:
                raise InputError(
                    f"The arrays are misaligned: {key_template.format(index)} has {len(episode)} rows, "
                    f"and actions_{index} has {length}."
                )
        return np.concatenate(episodes)

    obs: Any
    if tuple_indices := [key.rpartition("_")[2] for key in reader.file if key.startswith("observations_0_")]:
        obs = {f"obs{index}": concatenate_episodes("observations_{}_" + index) for index in tuple_indices}
    else:
        obs = concatenate_episodes("observations_{}")
    action = np.concatenate(episode_actions)
    last_rows = np.cumsum(episode_lengths) - 1
    episode_ends, terminals = np.zeros((2, len(action)), bool)
    episode_ends[last_rows] = True
    terminals[last_rows] = [reader[f"terminated_{index}"] for index in episode_indices]
    if discrete is None:  # version 2 does not store the action type
        discrete = action.dtype.kind in "iu" and action.size == len(action)
    return build_log_from_steps(
        obs, action, concatenate_episodes("rewards_{}"), terminals, episode_ends, discrete
    )
