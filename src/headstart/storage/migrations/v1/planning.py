"""The migration of planner policies and checkpoints from format 1.

Both hold a JSON document in the encoding of `training.planning.state_codec`. Format 1 stored this library's
records as dicts, as positional tuples and under Python class names. Each function below converts the record
at one known position. Users' states, goals and containers are passed through, so their classes keep their
names.
"""

from collections.abc import Callable
from typing import Any

type Json = Any

DOCUMENT_ARRAY_NAME = "lessons"


def migrate_planner_document(document: dict[str, Json]) -> dict[str, Json]:
    """Return the format-2 equivalent of a format-1 planner document.

    For a checkpoint it adds the key "metrics": the rows that format 2 keeps in the file's description.
    """
    content = _read_dict(document["content"])
    components = _read_dict(content["parts"])
    reference_keys = "node", "state", "heuristic", "is_terminal"
    state = _create_record(
        "planning.planner_state",
        start_node=content["start"],
        action_count=content["actions"],
        reference_states=[
            _name_items("planning.reference_state", reference_keys, landmark["tuple"])
            for landmark in content["landmarks"]
        ],
        discrepancies=_migrate_transitions(content["mistakes"]),
        components={"dict": [_migrate_component(name, part) for name, part in components.items()]},
        resume=_migrate_resume_state(content) if "record" in content else None,
    )
    has_value_network = "NetworkResidual" in _read_dict(components["values"])
    migrated = document | {"content": state, "has_value_network": has_value_network}
    if "record" in content:
        migrated["metrics"] = list(map(_read_dict, _read_dict(content["record"])["rows"]))
    return migrated


def _migrate_component(legacy_name: str, legacy_state: Json) -> list[Json]:
    name, migrate_state = _COMPONENTS[legacy_name]
    return [name, migrate_state(legacy_state)]


def _migrate_resume_state(content: dict[str, Json]) -> Json:
    record = _read_dict(content["record"])
    episode_keys = "outcome", "steps", "cost", "final_heuristic", "discrepancy_count", "purpose"
    history = _create_record(
        "planning.history",
        episodes=[
            _name_items("planning.episode", episode_keys, attempt["tuple"]) for attempt in record["attempts"]
        ],
        last_trajectory=record["route"],
        first_trajectory=record.get("first_route", []),
        real_step_count=record["real_steps"],
        completed_epoch_count=record["epochs"],
        elapsed_seconds=record["seconds"],
    )
    model_step_count, max_step_cost = content["counts"]["tuple"]
    return _create_record(
        "planning.resume_state",
        history=history,
        model_step_count=model_step_count,
        max_step_cost=max_step_cost,
        rng_state=content["rng"],
    )


def _migrate_transitions(steps: list[Json]) -> list[Json]:
    keys = "node", "action", "cost", "next_node", "predicted_node", "is_discrepancy"
    return [_name_items("planning.transition", keys, step["items"]) for step in steps]


def _migrate_buffer(episodes: list[Json]) -> list[Json]:
    return list(map(_migrate_transitions, episodes))


def _migrate_searcher(legacy_state: Json) -> Json:
    legacy = _read_dict(legacy_state)
    keys = {
        "table": "table",
        "KernelResidual": "kernel_targets",
        "cost_share": "cost_scale",
        "calibrates": "is_calibration_pending",
        "updates": "update_count",
    }
    fields = {key: legacy[legacy_key] for legacy_key, key in keys.items() if legacy_key in legacy}
    network = _migrate_regressor(legacy.get("NetworkResidual"))
    return _create_record("planning.searcher_state", network=network, **fields)


def _migrate_action_value_table(legacy_state: Json) -> Json:
    legacy = _read_dict(legacy_state)
    return _create_record(
        "planning.action_value_table_state",
        table=legacy["table"],
        recent_transitions=_migrate_transitions(legacy.get("latest", [])),
    )


def _migrate_correction(legacy_state: Json) -> Json:
    legacy, sample_keys = _read_dict(legacy_state), ("projection", "action", "error")
    return _create_record(
        "planning.correction_state",
        samples=[_name_items("planning.error_sample", sample_keys, row["tuple"]) for row in legacy["rows"]],
        network=_migrate_regressor(legacy.get("network")),
    )


def _migrate_training_progress(legacy_state: Json) -> Json:
    legacy = _read_dict(legacy_state)
    fields = {"latest_network": _migrate_regressor(legacy["latest"]), "round_index": legacy["round"]}
    if legacy["best"] is not None:
        rank, fit = legacy["best"]["tuple"]
        score_keys = "negative_success_count", "mean_cost", "mean_final_heuristic"
        fields["best_score"] = _name_items("planning.evaluation_score", score_keys, rank["tuple"])
        fields["best_parameters"] = _migrate_regressor_parameters(fit)
    return _create_record("planning.training_progress", **fields)


def _migrate_regressor(legacy_state: Json | None) -> Json | None:
    if legacy_state is None:
        return None
    legacy = _read_dict(legacy_state)
    target_network, optimizer_leaves, update_count = legacy["optimising"]["tuple"]
    return _create_record(
        "network.regressor_state",
        parameters=_migrate_regressor_parameters(legacy["fit"]),
        output_scale=legacy["unit"],
        row_count=legacy["rows"],
        target_network=_migrate_mlp(target_network),
        optimizer_leaves=optimizer_leaves,
        update_count=update_count,
    )


def _migrate_regressor_parameters(fit: Json) -> Json:
    network, mean, variance = fit["tuple"]
    return _create_record(
        "network.regressor_parameters",
        network=_migrate_mlp(network),
        input_mean=mean,
        input_variance=variance,
    )


def _migrate_mlp(network: Json) -> Json:
    fields = network["fields"]
    layers = [_create_record("network.linear", **layer["fields"]) for layer in fields["layers"]["tuple"]]
    return _create_record("network.mlp", **fields | {"layers": {"tuple": layers}})


def _read_dict(encoded: Json) -> dict[str, Json]:
    """Unpack one level of an encoded dict with string keys."""
    return dict(encoded["dict"])


def _name_items(identifier: str, keys: tuple[str, ...], items: list[Json]) -> Json:
    return _create_record(identifier, **dict(zip(keys, items, strict=True)))


def _create_record(identifier: str, /, **fields: Json) -> Json:
    return {"schema": identifier, "fields": fields}


# Format-1 name: (format-2 name, the migration of its state).
_COMPONENTS: dict[str, tuple[str, Callable[[Json], Json]]] = {
    "values": ("value_function", _migrate_searcher),
    "rehearsals": ("value_buffer", _migrate_buffer),
    "cautious_values": ("cmax_value_function", _migrate_searcher),
    "cautious_rehearsals": ("cmax_value_buffer", _migrate_buffer),
    "wrong_actions": ("discrepancy_value_table", _migrate_action_value_table),
    "wrong_action_network": ("discrepancy_value_network", _migrate_regressor),
    "action_table": ("action_value_table", _migrate_action_value_table),
    "action_network": ("action_value_network", _migrate_regressor),
    "real_steps": ("real_buffer", _migrate_buffer),
    "correction": ("dynamics_correction", _migrate_correction),
    "dynamics": ("learned_dynamics", _migrate_correction),
    "training": ("training_progress", _migrate_training_progress),
}
