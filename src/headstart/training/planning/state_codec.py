"""A JSON encoding of graph nodes, user-defined states and schema classes.

Decoding imports and runs nothing. It constructs only registered schemas and the user's classes that it is
given. JSON scalars and lists stand for themselves, and every other value is a tagged object:

    {"node": index}                                  a row of the document's "nodes"
    {"tuple": [...]}, {"dict": [[key, value], ...]}  likewise the other containers below
    {"schema": identifier, "fields": {key: ...}}     a class of this library
    {"class": name, "fields" | "items" | "member"}   a user's record, named tuple or enum
    {"array", "dtype", "shape"}, {"bytes"}, {"complex"}
"""

import base64
import copy
import dataclasses
from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from typing import Any

import jax
import numpy as np

from headstart.algorithms.planning.base import EpisodeOutcome, EpisodePurpose
from headstart.core.errors import InputError
from headstart.core.schema import REQUIRED, SCHEMAS_BY_CLASS, SCHEMAS_BY_IDENTIFIER
from headstart.search.graph import GoalGraph, GraphCache, Node
from headstart.search.states import get_attributes

type Document = dict[str, Any]  # JSON with the keys "goals", "nodes" and "content"

SEQUENCE_TYPES = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
MAPPING_TYPES = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}


class StateEncoder:
    """Encodes one document.

    Attributes:
        user_classes: The user's classes that it has encountered, by name.
    """

    def __init__(self) -> None:
        self.user_classes: dict[str, type] = {}
        self._node_indices: dict[Node, int] = {}

    def encode_document(self, content: Any) -> Document:
        """Encode `content`, with the nodes that it refers to as (goal index, state), and their goals."""
        encoded_content = self.encode_value(content)
        graph_indices: dict[GoalGraph, int] = {}
        nodes = [
            [graph_indices.setdefault(node.graph, len(graph_indices)), self.encode_value(node.state)]
            for node in self._node_indices
        ]
        goals = [self.encode_value(graph.goal) for graph in graph_indices]
        return {"goals": goals, "nodes": nodes, "content": encoded_content}

    def encode_value(self, value: Any) -> Any:
        value_type = type(value)
        if value is None or value_type in (bool, int, float, str):
            return value
        if value_type is Node:
            return {"node": self._node_indices.setdefault(value, len(self._node_indices))}
        if value_type is list:
            return list(map(self.encode_value, value))
        if value_type in SEQUENCE_TYPES.values():
            return {value_type.__name__: list(map(self.encode_value, value))}
        if value_type in MAPPING_TYPES.values():
            return {value_type.__name__: [list(map(self.encode_value, item)) for item in value.items()]}
        if schema := SCHEMAS_BY_CLASS.get(value_type):
            fields = {field.key: self.encode_value(getattr(value, field.name)) for field in schema.fields}
            return {"schema": schema.identifier, "fields": fields}
        if value_type in (EpisodeOutcome, EpisodePurpose):
            return value.value
        if value_type is complex:
            return {"complex": [value.real, value.imag]}
        if isinstance(value, np.generic):
            return self.encode_value(value.item())
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            return {
                "array": self.encode_value(value.tobytes()),
                "dtype": value.dtype.str,
                "shape": value.shape,
            }
        if isinstance(value, bytes):
            return {"bytes": base64.b64encode(value).decode()}
        return self._encode_user_object(value)

    def _encode_user_object(self, value: Any) -> dict[str, Any]:
        class_name = type(value).__qualname__
        self.user_classes[class_name] = type(value)
        if isinstance(value, Enum):
            return {"class": class_name, "member": value.name}
        if isinstance(value, tuple):
            return {"class": class_name, "items": list(map(self.encode_value, value))}
        attributes = get_attributes(value)
        is_plain_record = attributes and not callable(value) and not isinstance(value, Collection)
        if is_plain_record or dataclasses.is_dataclass(value):
            fields = {name: self.encode_value(attribute) for name, attribute in attributes.items()}
            return {"class": class_name, "fields": fields}
        raise InputError(
            f"A state contains {value!r:.60}, which can't be saved. "
            "Build states from numbers, strings, arrays, tuples, lists, dicts, enums and plain records."
        )


class StateDecoder:
    """Decodes a document into nodes of `graph_cache`.

    It can construct the user's classes that occur in the start state and its goal, and the enums, named
    tuples and dataclasses among `candidate_classes`.
    """

    def __init__(self, graph_cache: GraphCache, candidate_classes: Iterable[Any]) -> None:
        self._graph_cache = graph_cache
        encoder = StateEncoder()
        encoder.encode_value([graph_cache.start_node.state, graph_cache.start_node.graph.goal])
        record_classes = filter(_is_record_class, candidate_classes)
        self._user_classes = {record.__qualname__: record for record in record_classes} | encoder.user_classes
        self._nodes: list[Node] = []

    def decode_document(self, document: Document) -> Any:
        graphs = [self._graph_cache.get_goal_graph(self.decode_value(goal)) for goal in document["goals"]]
        self._nodes = [graphs[index].get_node(self.decode_value(state)) for index, state in document["nodes"]]
        return self.decode_value(document["content"])

    def decode_value(self, encoded: Any) -> Any:
        match encoded:
            case list():
                return list(map(self.decode_value, encoded))
            case {"node": index}:
                return self._nodes[index]
            case {"schema": identifier, "fields": fields}:
                return self._decode_schema_instance(identifier, fields)
            case {"complex": [real, imaginary]}:
                return complex(real, imaginary)
            case {"array": buffer, "dtype": dtype, "shape": shape}:
                return np.frombuffer(self.decode_value(buffer), dtype).reshape(shape).copy()
            case {"bytes": text}:
                return base64.b64decode(text)
            case {"class": class_name}:
                return self._decode_user_object(class_name, encoded)
            case dict():
                ((type_name, encoded_items),) = encoded.items()
                items = self.decode_value(encoded_items)
                if type_name in SEQUENCE_TYPES:
                    return SEQUENCE_TYPES[type_name](items)
                return MAPPING_TYPES[type_name](dict(items))
        return encoded

    def _decode_schema_instance(self, identifier: str, fields: Mapping[str, Any]) -> Any:
        if (schema := SCHEMAS_BY_IDENTIFIER.get(identifier)) is None:
            raise InputError(f"The stored run has the unknown schema {identifier!r}. Upgrade headstart.")
        values = {}
        for field in schema.fields:
            if field.key in fields:
                values[field.name] = self.decode_value(fields[field.key])
            elif field.default is not REQUIRED:
                values[field.name] = copy.copy(field.default)  # a default list must not be shared
            else:
                raise InputError(f"The stored run's {identifier!r} lacks the required field {field.key!r}.")
        return schema.construct_instance(values)

    def _decode_user_object(self, class_name: str, encoded: dict[str, Any]) -> Any:
        user_class: Any = self._user_classes.get(class_name)
        if user_class is None:
            raise InputError(
                f"The stored run's states contain the class {class_name}, which is neither in this model's "
                "start state nor in its module."
            )
        if "member" in encoded:
            return user_class[encoded["member"]]
        if "items" in encoded:
            return tuple.__new__(user_class, self.decode_value(encoded["items"]))
        instance = object.__new__(user_class)
        for name, value in encoded["fields"].items():
            object.__setattr__(instance, name, self.decode_value(value))
        return instance


def _is_record_class(candidate: Any) -> bool:
    return isinstance(candidate, type) and (
        issubclass(candidate, Enum | tuple) or dataclasses.is_dataclass(candidate)
    )
