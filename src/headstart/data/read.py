"""Reading a log: resolving its sources, and dispatching to the table reader or a dataset reader."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from headstart.core.errors import InputError
from headstart.core.names import format_names
from headstart.data.formats.datasets import DATASET_SUFFIXES, is_dataset, read_datasets
from headstart.data.log import Log
from headstart.data.options import LogOptions
from headstart.storage.file_errors import validate_unpacked_size

type PathLike = str | os.PathLike[str]

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".log", ".tab", ".xlsx", ".xlsm", ".parquet")
DOCUMENTATION_STEMS = ("readme", "license", "licence", "notes")


def read_log(source: PathLike | Sequence[Any] | Any, **options: Any) -> Log:
    """Read tables or datasets as one `Log`.

    Args:
        source: A file, a directory, a Polars or pandas frame, or a sequence of those.
        **options: The fields of `LogOptions`, such as `obs`, `action`, `time` and `reward`.
    """
    log_options = LogOptions(**options)
    sources, notes = resolve_sources(source)
    if are_tables(sources, log_options):
        from headstart.data.tables.sources import open_tables
        from headstart.data.tables.transitions import build_log

        log = build_log(open_tables(sources, log_options), log_options)
    else:
        log = read_datasets(sources, log_options)
    paths = [str(path.absolute()) for path in sources if isinstance(path, Path)]
    read_options = ({"data": paths} if len(paths) == len(sources) else {}) | log_options.get_active_options()
    return replace(log.apply_action_bounds(log_options.bounds).add_notes(*notes), read_options=read_options)


def resolve_sources(source: Any) -> tuple[list[Any], list[str]]:
    """Expand `source` to frames, files and dataset directories. Also return notes on skipped entries."""
    sources: list[Any] = []
    notes = []
    for item in source if isinstance(source, list | tuple | Iterator) else [source]:
        if _is_data_frame(item):
            sources.append(item)
        elif not isinstance(item, str | os.PathLike):
            raise InputError(
                f"Expected a path or a Polars or pandas frame as the log; got {type(item).__name__}. "
                "For arrays, use Log.from_arrays."
            )
        elif not (path := Path(item)).exists():
            raise InputError(f"{path}: no such file or directory.")
        elif path.is_file() or is_dataset(path):
            sources.append(path)
        else:
            log_paths, skipped_names = _list_directory(path)
            sources += log_paths
            if skipped_names:
                notes.append(f"Skipped {format_names(skipped_names)} in {path}.")
    if not sources:
        raise InputError("No log was given.")
    paths = [path.resolve() for path in sources if isinstance(path, Path)]
    if len(set(paths)) < len(paths):
        duplicate = next(path for path in paths if paths.count(path) > 1)
        raise InputError(f"{duplicate} is given twice. Give each file once.")
    validate_unpacked_size(sum(path.stat().st_size for path in paths), "The log")
    return sources, notes


def are_tables(sources: Sequence[Any], options: LogOptions) -> bool:
    """Whether `sources` are all tables rather than all datasets. A mixture raises `InputError`."""
    is_dataset_flags = {isinstance(source, Path) and is_dataset(source, options) for source in sources}
    if len(is_dataset_flags) > 1:
        raise InputError(
            "These logs mix tables with datasets. Give one kind, or `headstart convert` the tables first."
        )
    return not is_dataset_flags.pop()


def _is_data_frame(value: object) -> bool:
    """Detect a Polars or pandas frame without importing either library."""
    return hasattr(type(value), "lazy") or hasattr(type(value), "iterrows")


def _list_directory(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the log files in natural order (run2 before run10), and the names of the other entries."""
    entries = [path for path in directory.iterdir() if not path.name.startswith((".", "~$"))]
    entries.sort(key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))
    log_paths = [path for path in entries if _is_log_file(path)]
    other_names = [path.name for path in entries if not _is_log_file(path)]
    if not log_paths:
        raise InputError(
            f"{directory} contains no tables or datasets at its top level; "
            f"found {format_names(other_names) or 'nothing'}."
        )
    return log_paths, other_names


def _is_log_file(path: Path) -> bool:
    has_log_suffix = path.suffix.lower() in (*TABLE_SUFFIXES, *DATASET_SUFFIXES)
    return has_log_suffix and path.is_file() and path.stem.lower() not in DOCUMENTATION_STEMS
