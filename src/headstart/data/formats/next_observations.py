"""Reconstruction of `next_obs` for formats that store one observation per action."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.spaces import join_observation
from headstart.data import arrays
from headstart.data.log import Log


def build_log_from_steps(
    obs: Any, action: Any, reward: Any, terminals: Any, episode_ends: Any, discrete: bool | None
) -> Log:
    """Build a log whose `next_obs` is the following row's observation. All arrays have one row per step.

    The last step of an episode has no next observation. If it terminates, it is kept with `next_obs = obs`,
    since nothing is bootstrapped from it. Otherwise it is dropped. `terminals` counts only at `episode_ends`.
    """
    space = arrays.infer_observation_space(obs)
    observations = arrays.conform_observations("observations", obs, space)
    columns = {
        "action": arrays.to_finite_array("actions", action),
        "terminals": arrays.to_scalar_column("terminals", terminals),
        "episode ends": arrays.to_scalar_column("episode ends", episode_ends),
    }
    if reward is not None:
        columns["rewards"] = arrays.to_scalar_column("rewards", reward)
    row_count = arrays.get_common_length(
        columns | arrays.label_observations("observations", observations, space)
    )
    is_last = arrays.to_flag_column("episode ends", columns["episode ends"], row_count)
    is_terminal = is_last & arrays.to_flag_column("terminals", columns["terminals"], row_count)
    is_last[-1] = True
    is_dropped = is_last & ~is_terminal
    rows = np.flatnonzero(~is_dropped)
    if not rows.size:
        raise InputError("No step has a next observation: every episode is one step long.")

    def select_observations(indices: NDArray[np.intp]) -> Any:
        return join_observation(space, {key: values[indices] for key, values in observations.items()})

    next_rows = np.where(is_terminal[rows], rows, rows + 1)
    rewards = columns.get("rewards")
    log = Log.from_arrays(
        obs=select_observations(rows),
        action=columns["action"][rows],
        reward=None if rewards is None else rewards[rows],
        next_obs=select_observations(next_rows),
        terminated=is_terminal[rows],
        truncated=is_dropped[next_rows],
        discrete=discrete,
        copy=False,
    )
    reason = "the last of each cut episode has no next observation"  # a key in JSON output
    return replace(
        log,
        source_row_count=row_count,
        dropped_row_counts={reason: int(is_dropped.sum())} if is_dropped.any() else {},
        unpaired_reward=0.0 if rewards is None else float(rewards[is_dropped].sum(dtype=np.float64)),
    )
