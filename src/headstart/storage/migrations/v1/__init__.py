"""Reading format 1 (release 0.3.0 and earlier), which stored Python class names, field names and paths.

Only this package holds those names, and it imports no model class. Each of its modules may define:

- `SCHEMAS`: {schema identifier: LegacySchema}, or a tuple of them where classes were merged.
- `RETIRED_OPTIONS`: {algorithm name: keys that stored settings and config.toml may hold, now removed}.
- `PATH_REWRITES`: (pattern, replacement) pairs, for a structural change in checkpoints. They are applied
  in turn to a derived array name that the file lacks.
"""

import pkgutil
import re
from collections.abc import Container, Iterator, Mapping
from functools import cache
from importlib import import_module
from itertools import product
from typing import Any

from headstart.storage.migrations.v1.legacy_schema import LegacySchema
from headstart.storage.state_tree import PathSegment, StatePath


def migrate_layout(layout: Any) -> Any:
    """Translate the JSON layout of a format-1 policy. Array names are opaque, and stay."""
    match layout:
        case {"class": class_name, "fields": legacy_fields}:
            identifier, legacy = _get_schemas_by_class_name()[class_name]
            keys = {name: key for key, names in legacy.legacy_fields.items() for name in names}
            fields = {keys.get(name, name): migrate_layout(child) for name, child in legacy_fields.items()}
            if legacy.restructure:
                return legacy.restructure(fields)
            return {"schema": identifier, "fields": fields}
        case {"dict": children}:
            return {"dict": {key: migrate_layout(child) for key, child in children.items()}}
        case list():
            return list(map(migrate_layout, layout))
    return layout


def find_array_name(path: StatePath, stored_names: Container[str]) -> str | None:
    """Return the name under which a format-1 checkpoint holds the array at `path`, if it does."""
    for fragments in product(*map(_list_legacy_fragments, path)):
        name = "".join(fragments)
        for pattern, replacement in _get_path_rewrites():
            if name not in stored_names:
                name = re.sub(pattern, replacement, name)
        if name in stored_names:
            return name
    return None


def drop_retired_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored `options` without the keys that their method no longer has."""
    method = str(options.get("method"))
    retired = {key for table in _iterate_tables("RETIRED_OPTIONS") for key in table.get(method, ())}
    return {key: value for key, value in options.items() if key not in retired}


def _list_legacy_fragments(segment: PathSegment) -> list[str]:
    """Return the ways in which `jax.tree_util.keystr` may have spelled one step of a path."""
    if segment.schema_identifier is None:
        return [f"[{segment.key!r}]"]
    key = str(segment.key)
    schemas = _get_schemas().get(segment.schema_identifier, ())
    names = [name for legacy in schemas for name in legacy.legacy_fields.get(key, [key])]
    return [name if name[:1] in ("", "[") else f".{name}" for name in dict.fromkeys(names or [key])]


@cache
def _get_schemas() -> dict[str, tuple[LegacySchema, ...]]:
    return {
        identifier: entry if isinstance(entry, tuple) else (entry,)
        for table in _iterate_tables("SCHEMAS")
        for identifier, entry in table.items()
    }


@cache
def _get_schemas_by_class_name() -> dict[str, tuple[str, LegacySchema]]:
    return {
        legacy.class_name: (identifier, legacy)
        for identifier, entries in _get_schemas().items()
        for legacy in entries
    }


@cache
def _get_path_rewrites() -> list[tuple[str, str]]:
    return [rewrite for table in _iterate_tables("PATH_REWRITES") for rewrite in table]


def _iterate_tables(table_name: str) -> Iterator[Any]:
    for module in pkgutil.iter_modules(__path__):
        if table := vars(import_module(f"{__name__}.{module.name}")).get(table_name):
            yield table
