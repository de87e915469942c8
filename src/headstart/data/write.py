"""Writing a log as a Parquet file or a Minari dataset."""

import tempfile
from contextlib import suppress
from pathlib import Path

from headstart.core.errors import InputError
from headstart.data.formats.datasets import DATASET_SUFFIXES
from headstart.data.log import Log
from headstart.data.read import TABLE_SUFFIXES, PathLike
from headstart.storage.file_errors import wrap_write_errors


def validate_output_path(output_path: PathLike) -> Path:
    """Raise `InputError` unless a new log can be written to `output_path`. Creates its parent directory."""
    path = Path(output_path)
    if path.suffix.lower() in {*TABLE_SUFFIXES, *DATASET_SUFFIXES} - {".parquet"}:
        raise InputError(
            f"{path}: cannot write a log as {path.suffix}; expected FILE.parquet or a Minari directory."
        )
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists, and logs are never overwritten. Choose another --out.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another --out.") from None
    return path


def write_log(log: Log, out: PathLike) -> None:
    """Write `log` atomically: as one table if `out` ends in .parquet, and otherwise as a Minari directory."""
    path = validate_output_path(out)
    with (
        wrap_write_errors(path),
        tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as staging_directory,
    ):
        staged_path = Path(staging_directory) / "log"
        if path.suffix.lower() == ".parquet":
            from headstart.data.formats import parquet

            staged_path.write_bytes(parquet.encode_log(log))
        else:
            from headstart.data.formats import minari

            minari.write_dataset(log, staged_path, path.name)
        staged_path.replace(validate_output_path(path))  # another process may have created it meanwhile


def write_log_with_fallback(log: Log, output_path: PathLike) -> None:
    """Write a log that exists only in memory.

    If that fails, the log is written to a temporary file, and the error is raised with a note that names it.
    """
    try:
        write_log(log, output_path)
    except (InputError, OSError) as error:
        with suppress(InputError, OSError):
            fallback_path = Path(tempfile.mkdtemp(prefix="headstart-"), "log.parquet")
            write_log(log, fallback_path)
            error.add_note(f"The log is saved in {fallback_path} instead.")
        raise
