"""The registry of classes that stored files may contain. Loading constructs these and nothing else.

Files hold a schema's identifier and field keys, so Python classes and fields can be renamed freely.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

REQUIRED: Any = object()  # the default of a field that has none


class SchemaField(NamedTuple):
    name: str  # the Python attribute
    key: str  # its name in files
    default: Any  # used when a file predates the field
    is_static: bool  # in Equinox's sense: configuration, which a checkpoint does not store


class Schema(NamedTuple):
    identifier: str
    python_class: type
    fields: tuple[SchemaField, ...]

    def construct_instance(self, values: Mapping[str, Any]) -> Any:
        """Build an instance from `values` by field name, without running its constructor."""
        if issubclass(self.python_class, tuple):
            return tuple.__new__(self.python_class, [values[field.name] for field in self.fields])
        instance: Any = object.__new__(self.python_class)
        for field in self.fields:
            object.__setattr__(instance, field.name, values[field.name])
        return instance


SCHEMAS_BY_IDENTIFIER: dict[str, Schema] = {}
SCHEMAS_BY_CLASS: dict[type, Schema] = {}


def register_schema[T: type](identifier: str, keys: Mapping[str, str] | None = None) -> Callable[[T], T]:
    """Return a decorator that makes a dataclass, Equinox module or NamedTuple storable.

    `identifier` and the field keys are part of the file format. A key is its field's name unless
    `keys` maps that name to another, which is how a field is renamed. A new field needs a default.
    """

    def register_class(python_class: T) -> T:
        assert identifier not in SCHEMAS_BY_IDENTIFIER, f"the schema {identifier!r} is already registered"
        fields = tuple(
            SchemaField(name, (keys or {}).get(name, name), default, is_static)
            for name, default, is_static in _list_fields(python_class)
        )
        schema = Schema(identifier, python_class, fields)
        SCHEMAS_BY_IDENTIFIER[identifier] = SCHEMAS_BY_CLASS[python_class] = schema
        return python_class

    return register_class


def _list_fields(python_class: Any) -> list[tuple[str, Any, bool]]:
    if not dataclasses.is_dataclass(python_class):
        defaults = python_class._field_defaults
        return [(name, defaults.get(name, REQUIRED), False) for name in python_class._fields]
    return [
        (field.name, _get_default(field), field.metadata.get("static", False))
        for field in dataclasses.fields(python_class)
    ]


def _get_default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return REQUIRED if field.default is dataclasses.MISSING else field.default
