"""The JSON metadata of Parquet and Minari logs: Minari's space entries, and a "headstart" entry.

Every key is written out here and is part of the file format. None is derived from a Python name.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.expressions import Expression
from headstart.core.spaces import (
    MAX_MAGNITUDE,
    ActionSpace,
    Box,
    Choice,
    Dict,
    Image,
    Space,
    Subspace,
    get_subspaces,
    join_observation,
    split_observation,
)
from headstart.data.arrays import infer_subspace
from headstart.data.log import Log
from headstart.data.objective import parse_log_objective
from headstart.data.options import LogOptions
from headstart.data.prepare import has_fast_loop

type Json = Mapping[str, Any]
type SpacePath = tuple[str | int, ...]  # the dict keys and tuple indices that lead to a nested space

FORMAT_VERSION = 1
MAX_DISCRETE_SIZE = 10**6
FAST_LOOP_ERROR = (
    "The actions were averaged over a faster feedback loop, which biases a model. Train on the original log."
)


def build_metadata(log: Log) -> dict[str, Any]:
    """Return everything besides the arrays that is needed to restore `log`."""
    subspaces = get_subspaces(log.observation_space)
    encoded_subspaces = {key: _encode_space(subspace) for key, subspace in subspaces.items()}
    if isinstance(log.observation_space, Dict):
        observation_space = {"type": "Dict", "subspaces": encoded_subspaces}
    else:
        observation_space = encoded_subspaces["obs"]
    facts: dict[str, Any] = {
        "logged_bounds": log.actions_with_inferred_bounds,
        "period": log.period,
        "missing": log.sentinel_values,
        "unpaired_reward": log.unpaired_reward,
    }
    if log.action_repeat > 1:
        facts["held"] = log.action_repeat
    if log.reward_expression and log.reward_expression.hold_targets:
        facts["hold"] = dict(log.reward_expression.hold_targets)
    if log.is_manual is not None:  # for each action, the steps at which it enters or leaves manual mode
        facts["mode_changes"] = [
            np.flatnonzero(np.diff(column, prepend=False)).tolist() for column in log.is_manual.T
        ]
    validation_errors = list(log.validation_errors)
    if has_fast_loop(log):  # the native-rate log, which training would use, is not stored
        validation_errors.append(FAST_LOOP_ERROR)
    return {
        "observation_space": json.dumps(observation_space),
        "action_space": json.dumps(_encode_space(log.action_space)),
        "headstart": {
            "format_version": FORMAT_VERSION,
            "parts": {
                key: subspace.height_axis if isinstance(subspace, Image) else subspace.names
                for key, subspace in subspaces.items()
            },
            "actions": log.action_space.names,
            "choices": log.action_space.describe_actions().get("choices"),
            "has_reward": log.reward is not None,
            "failed_steps": np.flatnonzero(log.failed).tolist(),
            "goal": {
                "reward": log.reward_expression.text if log.reward_expression else None,
                "limit": [limit.text for limit in log.limits],
                "exogenous": log.exogenous,
            },
            "facts": facts,
            "objections": validation_errors,
        },
    }


def parse_metadata(text: str | bytes) -> dict[str, Any]:
    """Parse the JSON and check its version, before any other entry is interpreted."""
    metadata = json.loads(text)
    version = metadata.get("headstart", {}).get("format_version", 0)
    if version > FORMAT_VERSION:
        raise InputError(
            f"The log was written by a newer headstart (format {version}; expected <= {FORMAT_VERSION}). "
            "Upgrade headstart."
        )
    return metadata


def restore_log(metadata: Json, observations: Mapping[str, list[Any]], step_arrays: Mapping[str, Any]) -> Log:
    """Build a log from `metadata`, whose "headstart" entry is optional, and from Minari-style arrays.

    Args:
        observations: By subspace key, one array per episode, with one more row than the episode has steps.
        step_arrays: "actions", "rewards" and "terminations", concatenated over all episodes.
    """
    extension = metadata.get("headstart", {})
    encoded_space = json.loads(metadata["observation_space"])
    subspaces = {}
    for path, encoded_subspace in flatten_space(encoded_space).items():
        key = format_subspace_key(path)
        subspaces[key] = _decode_subspace(
            key, encoded_subspace, observations[key][0], extension.get("parts", {})
        )
    space: Space = Dict(subspaces) if "subspaces" in encoded_space else subspaces["obs"]
    actions = step_arrays["actions"]
    action_space, inferred_names = _decode_action_space(
        json.loads(metadata["action_space"]), actions, extension
    )

    def concatenate_episodes(rows: slice) -> Any:
        arrays = {
            key: np.concatenate([episode[rows] for episode in observations[key]], dtype=subspace.dtype)
            for key, subspace in subspaces.items()
        }
        return join_observation(space, arrays)

    episode_lengths = [len(episode) - 1 for episode in next(iter(observations.values()))]
    is_episode_end = np.zeros(len(actions), bool)
    is_episode_end[np.cumsum(episode_lengths) - 1] = True
    log = Log.from_arrays(
        obs=concatenate_episodes(slice(-1)),
        action=actions.reshape(-1, *action_space.shape),
        reward=step_arrays["rewards"] if extension.get("has_reward", True) else None,
        next_obs=concatenate_episodes(slice(1, None)),
        terminated=step_arrays["terminations"],
        truncated=is_episode_end,
        observation_space=space,
        action_space=action_space,
        copy=False,
    )
    if not extension:
        return replace(log, actions_with_inferred_bounds=inferred_names)
    return _apply_extension(log, extension)


def flatten_space(encoded_space: Json, path: SpacePath = ()) -> dict[SpacePath, Any]:
    """Return the leaves of a Minari space, which may nest dicts and tuples, by path."""
    if encoded_space["type"] not in ("Dict", "Tuple"):
        return {path: encoded_space}
    subspaces = encoded_space["subspaces"]
    leaves: dict[SpacePath, Any] = {}
    for key, subspace in subspaces.items() if encoded_space["type"] == "Dict" else enumerate(subspaces):
        leaves |= flatten_space(subspace, (*path, key))
    return leaves


def format_subspace_key(path: SpacePath) -> str:
    """Join a path to a key: ("arm", 0) gives "arm.obs0", and () gives "obs"."""
    return ".".join(f"obs{key}" if isinstance(key, int) else key for key in path) or "obs"


def insert_final_observations(log: Log) -> tuple[dict[str, Any], NDArray[np.bool_]]:
    """Return `obs` by key, with each segment's last `next_obs` inserted, and a mask of the inserted rows."""
    last_rows = np.flatnonzero(log.find_segment_ends())
    obs = split_observation(log.observation_space, log.obs)
    next_obs = split_observation(log.observation_space, log.next_obs)
    observations = {key: np.insert(obs[key], last_rows + 1, next_obs[key][last_rows], axis=0) for key in obs}
    return observations, np.insert(np.zeros(len(log), bool), last_rows + 1, True)


def _apply_extension(log: Log, extension: Json) -> Log:
    facts, goal = extension["facts"], extension["goal"]
    # The stored expressions are parsed like any user input, so they cannot run code.
    options = LogOptions(reward=goal.get("reward"), limit=goal.get("limit"), exogenous=goal.get("exogenous"))
    log = replace(
        log,
        failed=np.isin(np.arange(len(log)), extension["failed_steps"]),
        validation_errors=tuple(extension["objections"]),
        actions_with_inferred_bounds=tuple(facts.get("logged_bounds", ())),
        period=facts.get("period"),
        sentinel_values=tuple(facts.get("missing", ())),
        unpaired_reward=facts.get("unpaired_reward", 0.0),
        action_repeat=facts.get("held", 1),
    )
    if mode_changes := facts.get("mode_changes"):
        change_counts = [np.searchsorted(steps, np.arange(len(log)), side="right") for steps in mode_changes]
        log = replace(log, is_manual=np.column_stack(change_counts) % 2 == 1)
    objective = parse_log_objective(log, options)
    if objective.reward and (targets := facts.get("hold")):
        reward = Expression.from_targets(targets)
        if reward.text != objective.reward.text:
            reward = replace(objective.reward, hold_targets=reward.hold_targets)
        objective = replace(objective, reward=reward)
    return objective.attach_to_log(log)


def _encode_space(space: Subspace) -> dict[str, Any]:
    bounds: tuple[Any, Any]
    match space:
        case Choice(ids=ids):
            return {"type": "Discrete", "dtype": "int64", "start": ids[0], "n": ids[-1] - ids[0] + 1}
        case Box():
            bounds = space.low, space.high
        case Image():
            bounds = (0, 255) if space.dtype == "uint8" else (-np.inf, np.inf)
    low, high = (np.resize(bound, space.shape).tolist() for bound in bounds)
    return {"type": "Box", "dtype": space.dtype, "shape": space.shape, "low": low, "high": high}


def _decode_subspace(key: str, encoded_space: Json, values: Any, annotations: Json) -> Subspace:
    """`annotations` is the "parts" entry: by key, an image's height axis or the names of the elements."""
    if encoded_space["type"] == "Discrete":
        return Choice(_decode_ids(encoded_space), *annotations.get(key, [key]))
    if key not in annotations:
        return infer_subspace(key, values[:1])
    if isinstance(annotations[key], int):
        return Image(values.shape[1:], annotations[key], encoded_space["dtype"])
    return Box(np.full(values.shape[1:], -np.inf), np.inf, annotations[key])


def _decode_ids(encoded_space: Json) -> Any:
    size = encoded_space["n"]
    if size > MAX_DISCRETE_SIZE:
        raise InputError(
            f"The dataset declares a Discrete space of {size:,}; the limit is {MAX_DISCRETE_SIZE:,}."
        )
    return encoded_space["start"] + np.arange(size)


def _decode_action_space(
    encoded_space: Json, actions: Any, extension: Json
) -> tuple[ActionSpace, tuple[str, ...]]:
    """Return the space, with the logged range for unbounded actions, and the names of those actions."""
    if encoded_space["type"] == "Discrete":
        return Choice(
            extension.get("choices") or _decode_ids(encoded_space), *extension.get("actions", [])
        ), ()
    low, high = np.ravel(encoded_space["low"]), np.ravel(encoded_space["high"])
    is_bounded = (low > -MAX_MAGNITUDE) & (high < MAX_MAGNITUDE)
    actions = actions.reshape(len(actions), -1)
    if is_bounded.all():
        actions = actions[:1]  # the logged range is unused, so skip the full scan
    box = Box(
        np.where(is_bounded, low, actions.min(0)),
        np.where(is_bounded, high, actions.max(0)),
        extension.get("actions", "action"),
    )
    return box, tuple(name for name, has_bounds in zip(box.names, is_bounded, strict=True) if not has_bounds)
