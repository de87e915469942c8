"""Inspection of tables without options: column statistics, and a proposal for each column's role."""

import re
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.names import find_matching_indices, normalize_name, strip_unit
from headstart.data.options import LogOptions
from headstart.data.signals import find_sentinels
from headstart.data.tables.number_parsing import parse_numbers
from headstart.data.tables.rows import read_rows
from headstart.data.tables.table import Table
from headstart.data.tables.timestamps import DateOrderError

type Floats = NDArray[np.float64]

TIME_NAME_PATTERN = re.compile(r"time|date|datum|zeit|stamp|^t$")
ACTION_NAME_PATTERN = re.compile(
    r"^[qu]\d*$|^mv|^op$|^act(?!ual)|heater|pump|valve|pwm|torque|power|command|cmd|duty"
    r"|\bf?out(?!let|side|door)|force|drive"
)
COLUMN_NAMES_BY_FLAG = {
    "--reward": ("reward",),
    "--terminal": ("terminated", "terminal", "done"),
    "--episode": ("episode", "run", "batch"),
}
MAX_PROPOSED_OBSERVATIONS = 20
SAMPLE_ROW_COUNT = 100


class ColumnSummary(TypedDict):
    """One entry of "columns" in `inspect --json`. `low`, `high` and `missing` are None unless numeric."""

    name: str
    low: float | None
    high: float | None
    missing: int | None  # count of missing values
    moves: float  # fraction of rows in which the value changes
    sentinels: list[float]


def infer_schema(tables: Sequence[Table], options: LogOptions) -> dict[str, Any]:
    """Summarize the tables that have the same columns as the first, and propose flags to read them with.

    Returns a JSON-serializable dict. "options" is the list of proposed command-line arguments, and "files"
    lists the summarized files if others were excluded.
    """
    names = tables[0].column_names
    notes = list(tables[0].skipped_file_notes)
    excluded_tables = [table for table in tables if table.column_names != names]
    tables = [table for table in tables if table.column_names == names]
    notes += [
        f"{table.source_name} has different columns, and is excluded here." for table in excluded_tables
    ]
    columns, sample = _read_all_columns(tables)
    notes += [f"{table.source_name}: {note}" for table in tables for note in table.notes]
    summaries = [_summarize_column(name, values) for name, values in zip(names, columns, strict=True)]
    labels = [_get_column_label(index, names) for index in range(len(names))]

    time_index: int | None
    if options.time:
        time_index = tables[0].get_column_index(options.time, "--time")
    else:
        time_index = _find_time_column(columns, summaries, sample)
    arguments, period = [], None
    if time_index is not None:
        arguments = ["--time", labels[time_index]]
        try:
            rows = read_rows(tables, {}, options.replace_options(time=labels[time_index]))
        except DateOrderError as error:  # the column is still the time
            notes.append(str(error))
        except InputError as error:
            notes.append(str(error))
            arguments = []
        else:
            period = rows.period
            if rows.common_period:
                arguments += ["--period", f"{rows.common_period:.2g}"]
    signal_indices = [
        index for index, values in enumerate(columns) if index != time_index and not _is_counter(values)
    ]
    return {
        "files": [table.source_name for table in tables] if excluded_tables else None,
        "rows": len(columns[0]),
        "columns": summaries,
        "period": period,
        "options": arguments + _propose_role_arguments(labels, summaries, signal_indices),
        "notes": notes,
    }


def _read_all_columns(tables: Sequence[Table]) -> tuple[list[Floats], pl.DataFrame]:
    """Return every column as floats, with NaN for non-numbers, and a sample of the unparsed rows."""
    column_chunks: list[list[Floats]] = [[] for _ in tables[0].column_names]
    sample = pl.DataFrame()
    for table in tables:
        for chunk in table.iterate_chunks(set()):
            if sample.is_empty():
                sample = chunk.head(SAMPLE_ROW_COUNT)
            for index, chunks in enumerate(column_chunks):
                chunks.append(_coerce_to_floats(chunk[str(index)], table.has_decimal_comma))
    return [np.concatenate(chunks or [np.empty(0)]) for chunks in column_chunks], sample


def _coerce_to_floats(cells: pl.Series, has_decimal_comma: bool | None) -> Floats:
    if cells.dtype == pl.String:
        cells, _ = parse_numbers(cells, has_decimal_comma)
    if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
        return np.full(len(cells), np.nan)
    values = cells.cast(pl.Float64).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)


def _summarize_column(name: str, values: Floats) -> ColumnSummary:
    numbers = values[~np.isnan(values)]
    is_numeric = 2 * len(numbers) > len(values) or len(numbers) > 10
    return ColumnSummary(
        name=name,
        low=float(numbers.min()) if is_numeric else None,
        high=float(numbers.max()) if is_numeric else None,
        missing=len(values) - len(numbers) if is_numeric else None,
        moves=float(np.mean(numbers[1:] != numbers[:-1])) if len(numbers) > 1 else 0.0,
        sentinels=find_sentinels(numbers),
    )


def _get_column_label(index: int, names: Sequence[str]) -> str:
    """Return the first unambiguous one of: the name without its unit, the full name, and the index."""
    for label in (strip_unit(names[index]), names[index]):
        if find_matching_indices(label, names) == [index]:
            return label
    return str(index)


def _get_base_name(summary: ColumnSummary) -> str:
    return normalize_name(strip_unit(summary["name"]))


def _find_time_column(
    columns: Sequence[Floats], summaries: Sequence[ColumnSummary], sample: pl.DataFrame
) -> int | None:
    """Try the columns that are named like a time, and then the first column."""
    candidates = [
        index for index, summary in enumerate(summaries) if TIME_NAME_PATTERN.search(_get_base_name(summary))
    ]
    # A date column, which has few distinct values, ranks after a time-of-day column.
    candidates.sort(key=lambda index: 2 * sample[str(index)].n_unique() <= len(sample))
    for index in (*candidates, 0):
        is_text = summaries[index]["low"] is None
        if _has_timestamps(sample[str(index)]) if is_text else _is_counter(columns[index]):
            return index
    return None


def _has_timestamps(cells: pl.Series) -> bool:
    return cells.dtype.is_temporal() or cells.cast(pl.String).str.contains(r"^\D*\d+\D+\d|\d{8}").any()


def _is_counter(values: Floats) -> bool:
    """Whether `values` increase at a steady rate, apart from occasional restarts."""
    increments = np.diff(values[~np.isnan(values)])
    is_steady = np.isclose(increments[1:], increments[:-1], rtol=0.3)
    return bool(increments.size > 1 and np.mean(increments > 0) > 0.9 and is_steady.mean() > 0.7)


def _propose_role_arguments(
    labels: Sequence[str], summaries: Sequence[ColumnSummary], signal_indices: Sequence[int]
) -> list[str]:
    """Propose actions by name, or else the signal that changes least often. The others are observations."""
    names = [_get_base_name(summary) for summary in summaries]
    arguments = []
    for flag, flag_names in COLUMN_NAMES_BY_FLAG.items():
        if matches := [label for label, name in zip(labels, names, strict=True) if name in flag_names]:
            arguments += [flag, matches[0]]
    reserved_names = {"truncated"}.union(*COLUMN_NAMES_BY_FLAG.values())
    varying_indices = [
        index
        for index in signal_indices
        if summaries[index]["low"] != summaries[index]["high"]
        and names[index] not in reserved_names
        and not TIME_NAME_PATTERN.search(names[index])
    ]
    action_indices = [index for index in varying_indices if ACTION_NAME_PATTERN.search(names[index])]
    if not action_indices:
        action_indices = sorted(varying_indices, key=lambda index: summaries[index]["moves"])[:1]
    obs_indices = [index for index in varying_indices if index not in action_indices][
        :MAX_PROPOSED_OBSERVATIONS
    ]
    if not obs_indices:
        return arguments
    arguments += ["--obs", *(labels[index] for index in obs_indices)]
    arguments += ["--action", *(labels[index] for index in action_indices)]
    sentinels = dict.fromkeys(
        f"{value:g}" for index in obs_indices for value in summaries[index]["sentinels"]
    )
    return [*arguments, "--missing", *sentinels] if sentinels else arguments
