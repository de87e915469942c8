"""Reader for the state and action columns of LeRobot datasets, versions 2 and 3."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headstart.core.errors import InputError
from headstart.core.names import get_column_index
from headstart.core.spaces import Box
from headstart.data.formats.next_observations import build_log_from_steps
from headstart.data.log import Log
from headstart.data.options import LogOptions
from headstart.data.tables.sources import read_parquet
from headstart.storage.file_errors import validate_unpacked_size

OPTIONAL_FEATURES = ("next.reward", "next.done", "next.truncated")


def read_dataset(directory: Path, options: LogOptions) -> Log:
    """Read the numeric features that `options.obs` and `options.action` name, or else the standard ones."""
    info = json.loads((directory / "meta/info.json").read_bytes())
    if not re.match(r"v[23]\.", info["codebase_version"]):
        raise InputError(f"The dataset has LeRobot format {info['codebase_version']}; expected v2 or v3.")
    features = info["features"]
    obs_keys, action_keys = _select_features(features, options)
    frame = _read_frames(directory, info, [*obs_keys, *action_keys])

    def stack_features(keys: list[str]) -> Any:
        return np.column_stack([_flatten_to_matrix(frame[key]) for key in keys])

    def read_flag(key: str) -> Any:
        return stack_features([key])[:, 0] != 0 if key in features else np.zeros(len(frame), bool)

    is_discontinuous = (np.diff(frame["episode_index"]) != 0) | (np.diff(frame["frame_index"]) != 1)
    action = stack_features(action_keys)
    log = build_log_from_steps(
        obs=stack_features(obs_keys),
        action=action,
        reward=stack_features(["next.reward"]) if "next.reward" in features else None,
        terminals=read_flag("next.done") & ~read_flag("next.truncated"),
        episode_ends=np.append(is_discontinuous, True),
        discrete=options.discrete or (action.dtype.kind in "iu" and action.shape[1] == 1),
    )

    if image_keys := [key for key, feature in features.items() if feature["dtype"] in ("video", "image")]:
        log = log.add_notes(f"Skipped the video or images in {', '.join(image_keys)}.")
    if len(frame) != info["total_frames"]:
        log = log.add_notes(f"The files contain {len(frame)} of the dataset's {info['total_frames']} frames.")
    observation_names = [name for key in obs_keys for name in _get_element_names(key, features[key])]
    action_names = [name for key in action_keys for name in _get_element_names(key, features[key])]
    return replace(
        log,
        observation_space=Box(np.full(len(observation_names), -np.inf), np.inf, observation_names),
        action_space=log.action_space.replace_names(action_names),
        actions_with_inferred_bounds=tuple(action_names),
        period=1 / info["fps"],
    )


def _select_features(features: dict[str, Any], options: LogOptions) -> tuple[list[str], list[str]]:
    """Return the keys of the observation features and of the action features."""
    keys = [key for key, feature in features.items() if re.match("float|u?int|bool", feature["dtype"])]
    obs_keys = [keys[get_column_index(name, keys, "--obs")] for name in options.obs]
    obs_keys = obs_keys or [key for key in keys if key.startswith("observation.")]
    action_keys = [keys[get_column_index(name, keys, "--action")] for name in options.action or ["action"]]
    if not obs_keys:
        raise InputError(
            "The dataset has no state columns, and video is not read. Name its observations with --obs."
        )
    return obs_keys, action_keys


def _read_frames(directory: Path, info: dict[str, Any], keys: list[str]) -> pl.DataFrame:
    """Read the features in `keys`, and those of `OPTIONAL_FEATURES` that exist, in time order."""
    features = info["features"]
    optional_keys = [key for key in OPTIONAL_FEATURES if key in features]
    columns = list(dict.fromkeys(["episode_index", "frame_index", *keys, *optional_keys]))
    elements_per_frame = sum(np.prod(features[key]["shape"], dtype=float) for key in columns)
    validate_unpacked_size(4 * info["total_frames"] * elements_per_frame)
    paths = sorted(directory.glob(re.sub(r"\{.*?\}", "*", info["data_path"]).lstrip("/")))
    if not paths:
        raise InputError(f"The dataset has no files at {info['data_path']}. Download them too.")
    return pl.concat(read_parquet(path, columns) for path in paths).sort("episode_index", "frame_index")


def _flatten_to_matrix(column: pl.Series) -> Any:
    elements = column
    while elements.dtype.is_nested():
        elements = elements.explode()
    return elements.to_numpy().reshape(len(column), -1)


def _get_element_names(key: str, feature: dict[str, Any]) -> list[str]:
    """Return names such as "state.shoulder". The "names" entry may be absent, a list, or a list in a dict."""
    size, prefix = int(np.prod(feature["shape"])), key.removeprefix("observation.")
    names = feature.get("names")
    if isinstance(names, dict):
        names = next(iter(names.values()), None)
    if isinstance(names, list) and len(set(map(str, names))) == size:
        return [f"{prefix}.{name}" for name in names]
    return [f"{prefix}_{index}" for index in range(size)]
