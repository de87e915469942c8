"""Reader for D4RL's flat HDF5 files."""

from dataclasses import replace

import numpy as np

from headstart.core.errors import InputError
from headstart.data import arrays
from headstart.data.formats.hdf5 import HDF5ArrayReader
from headstart.data.formats.next_observations import build_log_from_steps
from headstart.data.log import Log


def read_dataset(reader: HDF5ArrayReader, discrete: bool | None, max_episode_steps: int | None) -> Log:
    """Read a D4RL file. If it has no "timeouts", they are derived from `max_episode_steps`."""
    obs, action, reward = reader["observations"], reader["actions"], reader["rewards"]
    terminals = arrays.to_scalar_column("terminals", reader["terminals"]) > 0
    timeouts = np.zeros(len(terminals), bool)
    if "timeouts" in reader:
        timeouts = arrays.to_scalar_column("timeouts", reader["timeouts"]) > 0
        arrays.get_common_length({"terminals": terminals, "timeouts": timeouts})
    elif max_episode_steps:
        rows = np.arange(len(terminals))
        episode_starts = np.maximum.accumulate(np.where(np.roll(terminals, 1), rows, 0))
        timeouts = (rows - episode_starts + 1) % max_episode_steps == 0
    elif "next_observations" not in reader:
        raise InputError(
            "The file has neither 'timeouts' nor 'next_observations', so its truncations are unknown. "
            "Give the environment's step limit with --episode-steps."
        )
    if "next_observations" not in reader:
        return build_log_from_steps(obs, action, reward, terminals, terminals | timeouts, discrete)
    log = Log.from_arrays(
        obs, action, reward, reader["next_observations"], terminals, timeouts, discrete=discrete, copy=False
    )
    if "timeouts" in reader or max_episode_steps:
        return log
    note = "The file has no timeouts, so episodes are truncated where next_obs is not the following obs."
    return replace(log, truncated=log.find_segment_ends() & ~log.terminated, notes=(note,))
