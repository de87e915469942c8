"""A table of named columns, read in chunks so that only the requested columns are kept in memory."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.names import get_column_index
from headstart.core.spaces import MAX_MAGNITUDE
from headstart.data.options import LogOptions
from headstart.data.tables.number_parsing import parse_numbers

# Every chunk has these two columns in addition to the table's own, which are named "0", "1" and so on.
LINE_COLUMN = "line"
SEGMENT_COLUMN = "segment"  # changes wherever a line of text separated two data rows


@dataclass(frozen=True)
class Table:
    source_name: str  # for messages: a path, or "Frame 1"
    column_names: list[str]
    # Takes the indices of the columns that may be returned as floats instead of text.
    iterate_chunks: Callable[[set[int]], Iterator[pl.DataFrame]]
    has_decimal_comma: bool | None = None
    row_label: str = "line"  # the term for a row in messages
    skipped_file_notes: tuple[str, ...] = ()  # about empty files that were given together with this one
    notes: list[str] = field(default_factory=list)  # complete only after all chunks have been read

    def get_column_index(self, name: str, flag: str) -> int:
        """Return the index of the column `name`. `flag` is the option to cite in an error."""
        return get_column_index(name, self.column_names, f"{self.source_name}: {flag}")

    def format_location(self, line_number: int) -> str:
        return f"{self.source_name}, {self.row_label} {line_number}"

    def read_columns(
        self,
        numeric_indices: Mapping[str, int],
        raw_indices: Mapping[str, int],
        options: LogOptions,
        float32_names: Collection[str] = (),
    ) -> tuple[dict[str, NDArray[Any]], pl.DataFrame]:
        """Read columns, given as mappings from output name to column index.

        Returns:
            The numeric columns as float64 arrays (float32 for `float32_names`), and a frame with the raw
            columns, `LINE_COLUMN` and `SEGMENT_COLUMN`.
        """
        dtypes = {name: np.float32 if name in float32_names else np.float64 for name in numeric_indices}
        buffers = {name: bytearray() for name in numeric_indices}  # these grow in place
        raw_selection = {name: str(index) for name, index in raw_indices.items()}
        raw_chunks = []
        for chunk in self.iterate_chunks(set(numeric_indices.values()) - set(raw_indices.values())):
            for name, index in numeric_indices.items():
                values = self.parse_column(chunk[str(index)], chunk[LINE_COLUMN], name, options)
                buffers[name] += values.astype(dtypes[name]).data
            raw_chunks.append(chunk.select(LINE_COLUMN, SEGMENT_COLUMN, **raw_selection))
        if not sum(map(len, raw_chunks)):
            raise InputError(f"{self.source_name} contains no rows.")
        columns = {name: np.frombuffer(buffer, dtypes[name]) for name, buffer in buffers.items()}
        return columns, pl.concat(raw_chunks)

    def parse_column(
        self, cells: pl.Series, line_numbers: pl.Series, name: str, options: LogOptions
    ) -> NDArray[Any]:
        """Convert `cells` to float64, with NaN for missing, non-finite and sentinel values."""
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null)):
            missing_markers = [value for value in options.missing if isinstance(value, str)]
            text = cells.dt.to_string() if cells.dtype == pl.Duration else cells.cast(pl.String)
            cells, invalid_rows = parse_numbers(text, self.has_decimal_comma, missing_markers)
            if not invalid_rows.is_empty():
                row = invalid_rows[0]
                location = self.format_location(line_numbers[row])
                raise InputError(f"{location}: {name!r} contains {_describe_invalid_cell(text[row])}")
        values = cells.cast(pl.Float64).to_numpy(writable=True)
        values[~(np.abs(values) < MAX_MAGNITUDE)] = np.nan
        for sentinel in options.sentinel_values:  # the logger may have stored it as float32
            values[(values == sentinel) | (values == float(np.float32(sentinel)))] = np.nan
        return values


def _describe_invalid_cell(cell: str) -> str:
    _, invalid_rows = parse_numbers(pl.Series([cell]), has_decimal_comma=True)
    if invalid_rows.is_empty():
        return f"{cell[:40]!r}, whose comma may separate decimals or thousands. Specify which with --decimal."
    return f"{cell[:40]!r}, which is not a number. Correct it or, if it marks a fault, list it in --missing."


def resolve_column_names(header: list[str] | None, column_count: int, options: LogOptions) -> list[str]:
    """Return the names from --columns, or else from `header`. Unnamed columns become "column_<index>"."""
    if options.columns and len(options.columns) != column_count:
        raise InputError(
            f"--columns gives {len(options.columns)} names; expected {column_count}, one for each column."
        )
    names = options.columns or header or [""] * column_count
    return [name or f"column_{index}" for index, name in enumerate(names)]
