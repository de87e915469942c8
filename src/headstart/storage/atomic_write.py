"""Crash-safe file replacement."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from headstart.storage.file_errors import wrap_write_errors


@contextmanager
def stage_files(files: Mapping[Path, bytes]) -> Iterator[None]:
    """Write and sync `files` under temporary names, run the block, then rename them in order."""
    staged_paths = {path: path.with_name(f".{path.name}.draft") for path in files}
    try:
        for path, staged_path in staged_paths.items():
            with wrap_write_errors(path), staged_path.open("wb") as file:
                file.write(files[path])
                file.flush()
                os.fsync(file.fileno())
        yield
        for path, staged_path in staged_paths.items():
            with wrap_write_errors(path):
                staged_path.replace(path)
    finally:
        for staged_path in staged_paths.values():
            with suppress(OSError):
                staged_path.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path`. After a crash at any moment it holds either its old content or all of the new."""
    with stage_files({path: content}):
        pass


def remove_staged_files(directory: Path) -> None:
    """Delete the temporary files that a killed process left in `directory`."""
    for staged_path in directory.glob(".*.draft"):
        staged_path.unlink()
