"""Large arrays on disk as content-addressed pages, so that a checkpoint writes only the changed ones."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.storage.atomic_write import write_atomically

PAGE_BYTES = 2**21
MAX_INLINE_BYTES = 4096  # a page with no more than this before its trailing zeros is stored in the index


@contextmanager
def write_pages(directory: Path, arrays: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Write `arrays` and yield their index. After the block has stored it, unreferenced pages are deleted."""
    directory.mkdir(exist_ok=True)
    index = {
        name: {
            "shape": array.shape,
            "pages": [_store_page(directory, page) for page in _split_pages(np.asarray(array))],
        }
        for name, array in arrays.items()
    }
    yield index
    referenced = {page.get("file") for entry in index.values() for page in entry["pages"]}
    for file in directory.iterdir():
        if file.name not in referenced:
            file.unlink()


def read_pages(directory: Path, name: str, entry: Mapping[str, Any], array: NDArray[Any]) -> None:
    """Fill `array` in place from the index `entry` of the array called `name`."""
    for page, location in zip(_split_pages(array), entry["pages"], strict=True):
        content = base64.b64decode(location.get("bytes", ""))
        if "file" in location:
            file = directory / Path(location["file"]).name
            if not file.is_file() or _hash_content(content := file.read_bytes()) != file.name:
                raise InputError(
                    f"{file}, of the field {name!r}, is missing or damaged. Restore it from a copy."
                )
        page[: len(content)] = np.frombuffer(content, np.uint8)
        if page[len(content) :].any():  # zero pages that are never written take no memory
            page[len(content) :] = 0


def _split_pages(array: NDArray[Any]) -> list[NDArray[np.uint8]]:
    flat = array.reshape(-1).view(np.uint8)
    return [flat[start : start + PAGE_BYTES] for start in range(0, len(flat), PAGE_BYTES)]


def _store_page(directory: Path, page: NDArray[np.uint8]) -> dict[str, str]:
    content = page.tobytes().rstrip(b"\0") if page.max() else b""
    if len(content) <= MAX_INLINE_BYTES:
        return {"bytes": base64.b64encode(content).decode()}
    file = directory / _hash_content(content)
    if not file.exists():
        write_atomically(file, content)
    return {"file": file.name}


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
