"""policy.safetensors: a policy's arrays, and a JSON layout of the registered schemas that hold them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headstart.core.errors import InputError
from headstart.core.schema import REQUIRED, SCHEMAS_BY_CLASS, SCHEMAS_BY_IDENTIFIER
from headstart.storage.archive import ArchiveKind, encode_archive, read_archive
from headstart.storage.file_errors import wrap_file_errors
from headstart.storage.migrations import v1


def encode_policy(policy: Any, metadata: Mapping[str, Any]) -> bytes:
    arrays: dict[str, Any] = {}
    layout = describe_layout(policy, "", arrays)
    return encode_archive(ArchiveKind.POLICY, arrays, {"layout": layout, "metadata": metadata})


def read_policy(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return the policy and its metadata. The modules that register its schemas must be imported."""
    arrays, description, format_version = read_archive(path, ArchiveKind.POLICY)
    with wrap_file_errors(path, Exception):
        layout = v1.migrate_layout(description["layout"]) if format_version == 1 else description["layout"]
        return build_node(layout, arrays), description["metadata"]


def describe_layout(node: Any, path: str, arrays: dict[str, Any]) -> Any:
    """Return `node` as JSON, and add its arrays to `arrays` under their paths."""

    def describe_children(children: Mapping[str, Any]) -> dict[str, Any]:
        return {key: describe_layout(child, f"{path}/{key}", arrays) for key, child in children.items()}

    if schema := SCHEMAS_BY_CLASS.get(type(node)):
        fields = {field.key: getattr(node, field.name) for field in schema.fields}
        return {"schema": schema.identifier, "fields": describe_children(fields)}
    if isinstance(node, dict):
        return {"dict": describe_children(node)}
    if isinstance(node, tuple):
        return [describe_layout(child, f"{path}/{index}", arrays) for index, child in enumerate(node)]
    if isinstance(node, str | int | float | None):
        return node
    assert hasattr(node, "dtype"), f"{type(node).__name__} at {path} needs @register_schema"
    arrays[path] = node
    return {"array": path}


def build_node(layout: Any, arrays: Mapping[str, Any]) -> Any:
    """Invert `describe_layout`."""
    match layout:
        case {"schema": identifier, "fields": stored_fields}:
            schema = SCHEMAS_BY_IDENTIFIER.get(identifier)
            if schema is None:
                raise InputError(f"This headstart doesn't know the schema {identifier!r}. Upgrade headstart.")
            if unknown := sorted(stored_fields.keys() - {field.key for field in schema.fields}):
                raise InputError(f"This headstart doesn't know {identifier}.{unknown[0]}. Upgrade headstart.")
            values = {
                field.name: build_node(stored_fields[field.key], arrays)
                if field.key in stored_fields or field.default is REQUIRED
                else field.default
                for field in schema.fields
            }
            return schema.construct_instance(values)
        case {"dict": children}:
            return {key: build_node(child, arrays) for key, child in children.items()}
        case {"array": path}:
            return arrays[path]
        case list():
            return tuple(build_node(child, arrays) for child in layout)
    return layout
