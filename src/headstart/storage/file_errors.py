"""The input size limit, and error messages that name the file at fault."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from headstart.core.errors import InputError

MAX_UNPACKED_BYTES = 8 * 2**30  # about 40 million rows of 20 columns as text


def validate_unpacked_size(byte_count: float, subject: str = "It") -> None:
    """Raise `InputError` above `MAX_UNPACKED_BYTES`. `subject` starts the message."""
    if byte_count > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{subject} is {byte_count / 2**30:,.1f} GiB unpacked, and the limit is "
            f"{MAX_UNPACKED_BYTES / 2**30:g} GiB. Give a part of the log, or a coarser one."
        )


def get_unpacked_size(zip_path: Path) -> int:
    with zipfile.ZipFile(zip_path) as archive:
        return sum(member.file_size for member in archive.infolist())


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Make an `OSError` name `path`, and not the temporary file at which it arose."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


@contextmanager
def wrap_file_errors(path: Path, *error_types: type[Exception]) -> Iterator[None]:
    """Convert I/O errors and `error_types` into one `InputError` that names `path`."""
    caught: tuple[type[Exception], ...] = (OSError, EOFError, zipfile.BadZipFile, zlib.error, *error_types)
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except caught as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if isinstance(error, KeyError):
            cause = cause.strip("'\"") if " " in cause else f"it lacks {cause}"
        raise InputError(
            f"{path} can't be read: {cause}. It may be truncated, or in another format."
        ) from None
