"""Naming the arrays of a training state by their paths through registered schemas.

A checkpoint stores arrays only. It is restored into a freshly initialized state, the template.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from headstart.core.schema import REQUIRED, SCHEMAS_BY_CLASS


class PathSegment(NamedTuple):
    key: str | int  # a field key, a dict key or a tuple index
    schema_identifier: str | None = None  # of the parent, if `key` is a field key
    has_default: bool = False


type StatePath = tuple[PathSegment, ...]


def format_path(path: StatePath) -> str:
    """Return the name of the array at `path` in the current format."""
    return "".join(f"/{segment.key}" for segment in path)


def map_arrays(function: Callable[[StatePath, Any], Any], node: Any, path: StatePath = ()) -> Any:
    """Return a copy of the tree `node` with each array replaced by `function(path, array)`."""
    if schema := SCHEMAS_BY_CLASS.get(type(node)):
        values = {field.name: getattr(node, field.name) for field in schema.fields}
        for field in schema.fields:
            if not field.is_static:
                segment = PathSegment(field.key, schema.identifier, field.default is not REQUIRED)
                values[field.name] = map_arrays(function, values[field.name], (*path, segment))
        return schema.construct_instance(values)
    if type(node) is dict:
        return {key: map_arrays(function, child, (*path, PathSegment(key))) for key, child in node.items()}
    if type(node) in (tuple, list):
        children = (map_arrays(function, child, (*path, PathSegment(i))) for i, child in enumerate(node))
        return type(node)(children)
    if node is None:
        return None
    assert hasattr(node, "dtype"), f"{type(node).__name__} at {format_path(path)} needs @register_schema"
    return function(path, node)


def collect_arrays(state: Any) -> dict[str, Any]:
    """Return the arrays of `state` by name."""
    arrays: dict[str, Any] = {}
    map_arrays(lambda path, array: arrays.setdefault(format_path(path), array), state)
    return arrays
