"""A checkpoint: one file that holds or references all that resuming needs, so its parts can't disagree."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from headstart.core.config import format_flag
from headstart.core.errors import InputError
from headstart.storage.archive import ArchiveKind, encode_archive, read_archive
from headstart.storage.array_pages import read_pages, write_pages
from headstart.storage.atomic_write import write_atomically
from headstart.storage.file_errors import wrap_file_errors
from headstart.storage.migrations import v1
from headstart.storage.migrations.v1.training import migrate_checkpoint_description
from headstart.storage.run_directory import TableRow
from headstart.storage.state_tree import StatePath, collect_arrays, format_path, map_arrays

PAGES_DIRECTORY = "experience"


@dataclass
class RunIdentity:
    """What must be unchanged for a run to resume. Values are normalized to their JSON form."""

    settings: dict[str, Any]  # options by public key, with `method`; budgets are not among them
    fingerprint: dict[str, Any] = field(default_factory=dict)  # of the data and the environment, by subject
    v1_fingerprint: str | None = None  # the same, as the one hash that format 1 stored

    def __post_init__(self) -> None:
        # Environment options may be NumPy scalars or paths.
        self.settings, self.fingerprint = json.loads(
            json.dumps([self.settings, self.fingerprint], default=_convert_to_json)
        )


@dataclass(frozen=True)
class Checkpoint:
    """A trainer's state, to be written."""

    state: Any = None  # a tree of arrays and registered schemas
    progress: Mapping[str, Any] = field(default_factory=dict)  # JSON, under explicit keys
    paged_state: Any = None  # a tree of large arrays, of which only changed pages are written


def write_checkpoint(
    path: Path, checkpoint: Checkpoint, identity: RunIdentity, metrics: Sequence[TableRow]
) -> None:
    description = {
        "settings": identity.settings,
        "fingerprint": identity.fingerprint,
        "progress": checkpoint.progress,
        "metrics": metrics,
        "pages": {},
    }
    with ExitStack() as stack:
        if checkpoint.paged_state is not None:
            pages = write_pages(path.parent / PAGES_DIRECTORY, collect_arrays(checkpoint.paged_state))
            description["pages"] = stack.enter_context(pages)
        arrays = collect_arrays(checkpoint.state)
        write_atomically(path, encode_archive(ArchiveKind.CHECKPOINT, arrays, description))


class StoredCheckpoint:
    """A checkpoint file of any format version. Its arrays are restored into a newly initialized state."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.arrays, description, self.format_version = read_archive(path, ArchiveKind.CHECKPOINT)
        with wrap_file_errors(path, Exception):
            if self.format_version == 1:
                description = migrate_checkpoint_description(description)
            self.settings: dict[str, Any] = v1.drop_retired_options(description["settings"])
            self.progress: dict[str, Any] = description["progress"]
            self.metrics: list[TableRow] = description["metrics"]
            self._fingerprint, self._pages = description["fingerprint"], description["pages"]

    def validate_identity(self, identity: RunIdentity) -> None:
        """Raise `InputError` unless `identity` describes the stored run.

        Only stored keys are compared: an option that is newer than the file defaults to the old behavior.
        """
        run_path = self.path.parent.parent
        for key, stored in self.settings.items():
            if (given := identity.settings.get(key)) != stored:
                option = "the method" if key == "method" else format_flag(key)
                raise InputError(
                    f"{run_path} holds a run in which {option} is {stored}, not {given}. "
                    "Repeat its settings to resume it, or choose another --out."
                )
        fingerprint = identity.fingerprint | {"v1_hash": identity.v1_fingerprint}
        for subject, stored in self._fingerprint.items():
            if (given := fingerprint.get(subject)) != stored:
                raise InputError(
                    f"{run_path} holds a run on other data or another environment, or on this data read "
                    f"with other options: its {subject} is {stored!s:.300}, not {given!s:.300}. "
                    "Give the same to resume it, or choose another --out."
                )

    def restore_state[State](self, template: State) -> State:
        """Return `template` with the stored arrays. A field that has a default may be absent."""
        shapes = {name: array.shape for name, array in self.arrays.items()}

        def restore_array(path: StatePath, array: Any) -> Any:
            name = self._find_array(path, array.shape, shapes)
            return array if name is None else self.arrays[name]

        return map_arrays(restore_array, template)

    def restore_paged_state(self, template: Any) -> None:
        """Fill the NumPy arrays of `template` in place."""
        shapes = {name: tuple(entry["shape"]) for name, entry in self._pages.items()}

        def restore_array(path: StatePath, array: Any) -> None:
            if name := self._find_array(path, array.shape, shapes):
                read_pages(self.path.parent / PAGES_DIRECTORY, name, self._pages[name], array)

        map_arrays(restore_array, template)

    def _find_array(
        self, path: StatePath, shape: tuple[int, ...], shapes: Mapping[str, tuple[int, ...]]
    ) -> str | None:
        """Return the stored name of the array at `path`, or None if its field is newer than the file."""
        name = v1.find_array_name(path, shapes) if self.format_version == 1 else format_path(path)
        if name not in shapes and any(segment.has_default for segment in path):
            return None
        if name is None or shapes.get(name) != shape:
            raise InputError(
                f"{self.path} doesn't fit this run: the field {format_path(path)!r} should have the shape "
                f"{shape}, and has {shapes.get(name or '')}. Give the method and sizes that created it."
            )
        return name


def _convert_to_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
