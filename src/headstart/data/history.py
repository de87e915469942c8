"""Augmentation of a log's observations with their recent history."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.history import History, HistoryLengths
from headstart.core.spaces import Box, flatten_observation, get_observation_names, is_numeric
from headstart.data.log import Log
from headstart.storage.file_errors import validate_unpacked_size


def add_history(log: Log, lengths: HistoryLengths) -> Log:
    """Flatten each observation to a vector, and append a `History` vector unless both `lengths` are 0.

    A history never crosses the start of a segment: it is padded with zero differences and the mean action.
    """
    space = log.observation_space
    if not is_numeric(space):
        raise InputError("--history needs continuous observations; this log has images or discrete ones.")
    names = get_observation_names(space)
    obs, next_obs = flatten_observation(space, log.obs), flatten_observation(space, log.next_obs)
    history = None
    if any(lengths):
        actions = log.action_space.compute_features(log.action_space.encode_action(log.action))
        mean_action = actions.mean(0)
        history = History(
            lengths=(lengths.observations, lengths.actions),
            endogenous_mask=tuple(name not in log.exogenous for name in names),
            mean_action=tuple(mean_action.tolist()),
        )
        validate_unpacked_size(16 * len(log) * history.size, "With that --history the log")
        differences, offsets = next_obs - obs, log.compute_segment_offsets()
        vectors = np.hstack(
            [
                _delay_rows(differences * history.endogenous_mask, lag, offsets, 0)
                for lag in range(1, lengths.observations + 1)
            ]
            + [_delay_rows(actions, lag, offsets, mean_action) for lag in range(1, lengths.actions + 1)]
        )
        obs = np.hstack([obs, vectors])
        next_obs = np.hstack([next_obs, history.push_step(vectors, differences, actions, np)])
        names += [f"(past {index})" for index in range(history.size)]
    flat_space = Box(np.full(len(names), -np.inf), np.inf, names)
    return replace(log, obs=obs, next_obs=next_obs, observation_space=flat_space, history=history)


def _delay_rows(
    values: NDArray[Any], lag: int, offsets: NDArray[np.intp], padding: Any
) -> NDArray[np.float32]:
    """Return `values[t - lag]` for each row t, or `padding` where that precedes the row's segment."""
    return np.where((offsets >= lag)[:, None], np.roll(values, lag, axis=0), padding).astype(np.float32)
