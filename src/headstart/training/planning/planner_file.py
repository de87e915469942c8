"""The files of a planning run. Each holds one JSON document as an array of UTF-8 bytes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.storage.archive import ArchiveKind, encode_archive, read_archive
from headstart.storage.file_errors import wrap_file_errors
from headstart.storage.migrations.v1 import planning as v1
from headstart.storage.run_directory import find_policy_file
from headstart.storage.state_tree import collect_arrays
from headstart.training.planning.state_codec import Document

DOCUMENT_ARRAY_NAME = "/document"  # as `collect_arrays` names the result of `pack_document`


class PlannerFile(NamedTuple):
    document: Document
    settings: dict[str, Any]  # the planner's options by public key, with `method`


def pack_document(document: Document) -> dict[str, NDArray[np.uint8]]:
    text = json.dumps(document, separators=(",", ":"))
    return {"document": np.frombuffer(text.encode(), np.uint8)}


def unpack_document(path: Path, arrays: Mapping[str, NDArray[Any]], format_version: int) -> Document:
    """Return the document among the arrays of the file at `path`, in the current format."""
    with wrap_file_errors(path, Exception):
        if format_version == 1:
            return v1.migrate_planner_document(json.loads(arrays[v1.DOCUMENT_ARRAY_NAME].tobytes()))
        return json.loads(arrays[DOCUMENT_ARRAY_NAME].tobytes())


def encode_planner_file(document: Document, settings: Mapping[str, Any]) -> bytes:
    """Return the content of policy.safetensors."""
    return encode_archive(
        ArchiveKind.PLANNER, collect_arrays(pack_document(document)), {"settings": settings}
    )


def read_planner_file(run: str | os.PathLike[str]) -> PlannerFile:
    """Read the policy.safetensors of a planning run. `run` is its directory, or that file."""
    path = find_policy_file(run)
    archive = read_archive(path, ArchiveKind.PLANNER)
    document = unpack_document(path, archive.arrays, archive.format_version)
    return PlannerFile(document, archive.description["settings"])
