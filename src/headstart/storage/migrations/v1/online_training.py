"""Format-1 names of the replay buffer, and the progress and fingerprint of an online run."""

import hashlib
from collections.abc import Mapping
from typing import Any

from headstart.core.spaces import Box, Choice, Dict, Image, Space
from headstart.storage.migrations.v1.legacy_schema import LegacySchema

SCHEMAS = {
    "online.experience": LegacySchema("", buffer="[0]", compiled_episodes="[1]"),
    "online.batched_episode_state": LegacySchema(
        "",
        environment_state="state",
        obs="view",
        episode_index="episode",
        last_transition_id="latest",
        fallback_step_count="fallback_steps",
        started_count="begun",
        has_nonfinite_value="faulty",
    ),
    "replay.buffer": LegacySchema(
        "",
        records="rows",
        next_ids="following",
        frame_stores="frames",
        oldest_id="oldest",
        total_count="count",
    ),
    "replay.record": LegacySchema("", episode_index="episode", previous_id="earlier"),
    "replay.frame_store": LegacySchema("", frames="ring", total_count="count"),
    "replay.priority_tree": LegacySchema("", max_priority="highest"),
    "replay.hindsight_store": LegacySchema("", transitions="others", transition_ids="numbers"),
}
# A compiled environment's state is now a dict, whose keys are the paths that format 1 appended.
PATH_REWRITES = [(r"""^\[1\]\.state\[(['"])(.*)\1\]$""", r"[1].state\2")]

_COUNTER_KEYS = {
    "real_steps": "real_step_count",
    "decisions": "decision_count",
    "episodes": "started_episode_count",
    "updates": "update_count",
    "due": "scheduled_update_count",
    "paid_at": "last_scheduled_decision_count",
    "seconds": "seconds",
    "replayed_steps": "replayed_step_count",
    "ends_at_goal": "terminates_at_goal",
}
_EPISODE_KEYS = (
    "real_step_count", "length", "total_reward", "success", "fallback_step_count", "base_step_count",
    "trial_index",
)  # fmt: skip


def migrate_online_progress(progress: Mapping[str, Any]) -> dict[str, Any]:
    """Return the format-2 progress. It is empty, as it was, for a run that has not started."""
    if not progress:
        return {}
    return {
        **{key: progress[legacy_key] for legacy_key, key in _COUNTER_KEYS.items() if legacy_key in progress},
        "finished_episodes": [
            dict(zip(_EPISODE_KEYS, values, strict=False)) for values in progress.get("finished", ())
        ],
        "unfinished_episodes": [
            _migrate_unfinished_episode(values) if values else None
            for values in progress.get("unfinished", ())
        ],
    }


def compute_v1_fingerprint(
    environment_name: str,
    environment_count: int,
    observation_space: Space,
    action_space: Space,
    data_hash: str | None,
) -> str:
    """Return the hash by which format 1 identified a run: that of the `repr` of a tuple of these values."""
    spaces = f"{_format_space(observation_space)}, {_format_space(action_space)}"
    text = f"({environment_name!r}, {environment_count!r}, {spaces}, {data_hash!r})"
    return hashlib.sha256(text.encode()).hexdigest()


def _migrate_unfinished_episode(values: list[Any]) -> dict[str, Any]:
    episode_index, length, fallback_step_count, *policy_state = values
    return {
        "episode_index": episode_index,
        "length": length,
        "fallback_step_count": fallback_step_count,
        "policy_state": policy_state,
    }


def _format_space(space: Space) -> str:
    """Return the `repr` that `space` had in format 1."""
    match space:
        case Box():
            return (
                f"Box(low={space.low!r}, high={space.high!r}, names={space.names!r}, shape={space.shape!r})"
            )
        case Choice():
            return f"Choice(ids={space.ids!r}, names={space.names!r})"
        case Image():
            return f"Image(shape={space.shape!r}, height_axis={space.height_axis!r}, dtype={space.dtype!r})"
        case Dict():
            pairs = [f"({key!r}, {_format_space(subspace)})" for key, subspace in space.subspaces]
            trailing_comma = "," if len(pairs) == 1 else ""
            return f"Dict(parts=({', '.join(pairs)}{trailing_comma}))"
