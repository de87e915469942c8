"""Safetensors files with a kind, a format version, a JSON description and checksums."""

import json
import re
import zlib
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from headstart.core.errors import InputError

FORMAT_VERSION = 2


class ArchiveKind(StrEnum):
    POLICY = "policy"
    CHECKPOINT = "checkpoint"
    MODEL = "model"  # an identified plant
    PLANNER = "planner"  # what a planning algorithm learned, stored in place of a policy


class Archive(NamedTuple):
    arrays: dict[str, NDArray[Any]]
    description: dict[str, Any]
    format_version: int


def encode_archive(kind: ArchiveKind, arrays: Mapping[str, Any], description: Mapping[str, Any]) -> bytes:
    tensors = {name: np.array(array, order="C") for name, array in arrays.items()}
    checksums = {name: _compute_checksum(tensor) for name, tensor in tensors.items()}
    content = json.dumps({"description": description, "checksums": checksums})
    header = {
        "format": f"headstart {kind}",
        "format_version": str(FORMAT_VERSION),
        "content": content,
        "checksum": str(zlib.crc32(content.encode())),
    }
    return safetensors.numpy.save(tensors, header)


def read_archive(path: Path, kind: ArchiveKind) -> Archive:
    """Read and verify an archive. `InputError` names any damage, and refuses a newer format."""

    def create_damage_error(detail: str) -> InputError:
        return InputError(
            f"{path} is damaged, or is not a headstart {kind}: {detail}. Restore it from a copy."
        )

    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            version = header.get("format_version", "")
            if header.get("format") != f"headstart {kind}" or not re.fullmatch("[0-9]{1,9}", version):
                raise create_damage_error(f"its header has format={header.get('format')!r:.40}")
            if int(version) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, which is newer than this headstart "
                    f"reads ({FORMAT_VERSION}). Upgrade headstart."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # the last two: unknown dtypes
        raise create_damage_error(str(error)) from None
    if str(zlib.crc32(header.get("content", "").encode())) != header.get("checksum"):
        raise create_damage_error("its settings fail their checksum")
    content = json.loads(header["content"])
    for name, checksum in content["checksums"].items():
        if name not in tensors or _compute_checksum(tensors[name]) != checksum:
            raise create_damage_error(f"the field {name!r} is missing or fails its checksum")
    return Archive(tensors, content["description"], int(version))


def is_archive_of_kind(path: Path, kind: ArchiveKind) -> bool:
    """Read only the header. A missing or damaged file gives False."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return (file.metadata() or {}).get("format") == f"headstart {kind}"
    except OSError, safetensors.SafetensorError:
        return False


def _compute_checksum(tensor: NDArray[Any]) -> int:
    return zlib.crc32(tensor.tobytes(), zlib.crc32(f"{tensor.dtype}{tensor.shape}".encode()))
