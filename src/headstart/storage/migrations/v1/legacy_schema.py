"""One row of the format-1 name tables."""

from collections.abc import Callable
from typing import Any

type LayoutFields = dict[str, Any]


class LegacySchema:
    """How a schema was stored in format 1, which used Python names.

    Args:
        class_name: The class name in policy files, or "" for a class that only checkpoints hold.
        legacy_fields: {field key: legacy name, or a tuple of alternatives}. In a checkpoint a legacy name
            may be a path fragment such as "moments[1]", or "" for a level of nesting that format 1 lacked.
        restructure: For a structural change in policy files. It receives the migrated fields as JSON, and
            returns the layout that replaces the node: {"schema": identifier, "fields": {...}}.
    """

    def __init__(
        self,
        class_name: str,
        /,
        *,
        restructure: Callable[[LayoutFields], Any] | None = None,
        **legacy_fields: str | tuple[str, ...],
    ) -> None:
        self.class_name, self.restructure = class_name, restructure
        self.legacy_fields = {
            key: (names,) if isinstance(names, str) else names for key, names in legacy_fields.items()
        }
