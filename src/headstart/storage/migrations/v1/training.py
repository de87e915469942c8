"""Format-1 checkpoint descriptions and summaries."""

from collections.abc import Mapping
from typing import Any

from headstart.storage.run_kind import RunKind

_LOOP_STATE_KEYS = {"phase": "phase_index", "done": "update_count", "ended": "is_phase_complete"}
_CANDIDATE_STATUSES = {
    "": [],
    "its training diverged": ["diverged"],
    "it breaks a limit": ["breaks_limit"],
    "it leaves the data": ["leaves_support"],
    "its runs end early": ["terminates_early"],
    "it leaves the data and its runs end early": ["leaves_support", "terminates_early"],
}
_SUMMARY_MARKERS = {
    "settings": RunKind.SWEEP,
    "seeds": RunKind.SEEDS,
    "reached": RunKind.PLANNING,
    "episodes": RunKind.ONLINE,
}


def migrate_checkpoint_description(description: Mapping[str, Any]) -> dict[str, Any]:
    """Return the format-2 description. An online run's `progress` keeps its keys, for its own migration."""
    position = description.get("position", {})
    progress = {_LOOP_STATE_KEYS.get(key, key): value for key, value in position.items()}
    metrics = description.get("rows", [])
    if "experience" in description:
        progress = description["progress"]
    elif description["settings"]["method"] == "auto":  # its rows were the first round's results
        progress["candidates"], metrics = list(map(_migrate_candidate, metrics)), []
    return {
        "settings": description["settings"],
        "fingerprint": {"v1_hash": description.get("data_hash")},
        "progress": progress,
        "metrics": metrics,
        "pages": description.get("experience", {}),
    }


def infer_run_kind(summary: Mapping[str, Any]) -> RunKind:
    """Return the kind of a summary that was written without `kind`."""
    return next((kind for key, kind in _SUMMARY_MARKERS.items() if key in summary), RunKind.OFFLINE)


def _migrate_candidate(row: Mapping[str, Any]) -> dict[str, Any]:
    estimate = {key: row[key] for key in ("logged", "value", "low", "high")} if "value" in row else None
    return {
        "method": row["method"],
        "updates": row["updates"],
        "estimate": estimate,
        "disqualifications": _CANDIDATE_STATUSES[row["fault"]],
    }
