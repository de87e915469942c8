"""Opening a table from a text file, a workbook, a Parquet file, or a Polars or pandas frame."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import polars as pl
import python_calamine

from headstart.core.errors import InputError
from headstart.data.options import LogOptions
from headstart.data.tables.layout import EmptyTableError
from headstart.data.tables.number_parsing import detect_decimal_comma
from headstart.data.tables.table import LINE_COLUMN, SEGMENT_COLUMN, Table, resolve_column_names
from headstart.data.tables.text import open_text_file, open_text_stream
from headstart.storage.file_errors import get_unpacked_size, validate_unpacked_size, wrap_file_errors

MAX_VECTOR_LENGTH = 1000
SAMPLE_ROW_COUNT = 100
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")


def open_tables(sources: Sequence[Any], options: LogOptions) -> list[Table]:
    """Open each path or frame in `sources`. Empty files are skipped, unless all are empty."""
    tables, empty_file_notes = [], []
    for source_number, source in enumerate(sources, start=1):
        try:
            if isinstance(source, Path):
                tables.append(_open_file(source, options))
            else:
                tables.append(_open_frame(source, f"Frame {source_number}", options))
        except EmptyTableError as error:
            empty_file_notes.append(str(error))
    if not tables:
        raise InputError(empty_file_notes[0])
    return [replace(tables[0], skipped_file_notes=tuple(empty_file_notes)), *tables[1:]]


def read_parquet(path: Path, columns: list[str] | None = None) -> pl.DataFrame:
    """Read a Parquet file, after checking its decompressed size as estimated from the first rows."""
    frame = pl.scan_parquet(path, glob=False).select(columns or pl.all())
    try:
        sample = frame.head(SAMPLE_ROW_COUNT).collect()
        row_count = frame.select(pl.len()).collect().item()
        validate_unpacked_size(
            row_count * max(sample.estimated_size() / max(len(sample), 1), 4 * sample.width)
        )
        return frame.collect()
    except pl.exceptions.PanicException as error:  # not a subclass of Exception
        raise pl.exceptions.ComputeError(str(error)) from None


def _open_file(path: Path, options: LogOptions) -> Table:
    requested_names = [
        *(options.long or (*options.obs, *options.action)),
        *filter(None, [options.time, options.episode]),
    ]
    with wrap_file_errors(path, pl.exceptions.PolarsError, python_calamine.CalamineError, csv.Error):
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return _open_workbook(path, options, requested_names)
        if path.suffix.lower() == ".parquet":
            return _create_table(read_parquet(path), str(path), options)
        return open_text_file(path, options, requested_names)


def _open_frame(frame: Any, source_name: str, options: LogOptions) -> Table:
    is_polars = isinstance(frame, pl.DataFrame | pl.LazyFrame)
    columns = frame.lazy().collect() if is_polars else _convert_pandas_frame(frame)
    return _create_table(columns, source_name, options)


def _open_workbook(path: Path, options: LogOptions, requested_names: Sequence[str]) -> Table:
    """Convert the longest sheet to CSV, so that the text reader detects its title, units and footer."""
    validate_unpacked_size(get_unpacked_size(path))
    with python_calamine.CalamineWorkbook.from_path(path) as workbook:
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names]
        longest_sheet = max(sheets, key=lambda sheet: sheet.height)
        rows = longest_sheet.to_python(skip_empty_area=False)
    first_column = min(map(_count_leading_empty_cells, rows), default=0)
    content = io.StringIO()
    csv.writer(content, lineterminator="\n").writerows(map(_format_cell, row[first_column:]) for row in rows)
    table = open_text_stream(
        lambda: io.StringIO(content.getvalue()), str(path), options, requested_names, ","
    )
    if sum(sheet.height > 0 for sheet in sheets) > 1:
        table.notes.append(f"Read only the longest sheet, {longest_sheet.name!r}.")
    return table


def _count_leading_empty_cells(row: Sequence[Any]) -> int:
    return next((index for index, cell in enumerate(row) if cell != ""), len(row))


def _format_cell(cell: Any) -> str:
    text = str(cell)
    if not isinstance(cell, float):
        return text.replace("\n", " ")
    if text[-4:-3] == ".":
        return text + "0"  # so that 1.125 is not read as having a thousands separator
    return text.removesuffix(".0")  # an integer may be a column name or a timestamp


def _create_table(columns: Iterable[pl.Series], source_name: str, options: LogOptions) -> Table:
    """Wrap in-memory columns. Their names may repeat, as in a text file."""
    scalar_columns = [element for column in columns for element in _flatten_column(column)]
    names = resolve_column_names([column.name for column in scalar_columns], len(scalar_columns), options)
    frame = pl.DataFrame({str(index): column for index, column in enumerate(scalar_columns)})

    def iterate_chunks(float_indices: set[int]) -> Iterator[pl.DataFrame]:
        yield frame.with_row_index(LINE_COLUMN).with_columns(pl.lit(0).alias(SEGMENT_COLUMN))

    has_decimal_comma: bool | None
    if options.decimal:
        has_decimal_comma = options.decimal == "comma"
    else:
        cells = [
            cell for column in frame.head(SAMPLE_ROW_COUNT) if column.dtype == pl.String for cell in column
        ]
        has_decimal_comma = detect_decimal_comma(pl.Series(cells, dtype=pl.String))
    return Table(source_name, names, iterate_chunks, has_decimal_comma, row_label="row")


def _flatten_column(column: pl.Series) -> list[pl.Series]:
    """Expand a vector column "x" to "x_0", "x_1" and so on. Columns of unsupported types become null."""
    if isinstance(column.dtype, pl.Array | pl.List) and not column.dtype.inner.is_nested():
        vectors = column.cast(pl.List(column.dtype.inner))
        length = cast(int, vectors.list.len().max() or 0)
        if length <= MAX_VECTOR_LENGTH:
            return [
                vectors.list.get(index, null_on_oob=True).alias(f"{column.name}_{index}")
                for index in range(length)
            ]
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        return [pl.Series(column.name, [None] * len(column), pl.Float32)]
    return [column]


def _convert_pandas_frame(frame: Any) -> list[pl.Series]:
    """Return the columns of `frame`, including its index if that is named or temporal."""
    if any(frame.index.names) or frame.index.dtype.kind in "mM":
        frame = frame.reset_index(allow_duplicates=True)
    return [_convert_pandas_series(series).alias(str(name)) for name, series in frame.items()]


def _convert_pandas_series(series: Any) -> pl.Series:
    """Convert through NumPy, because `pl.from_pandas` would require pyarrow."""
    if series.dtype.kind in "mM":
        return pl.Series(series.to_numpy(f"{series.dtype.kind}8[us]"))
    if series.dtype.kind in "iu" and not series.hasnans:
        return pl.Series(series.to_numpy("int64"))
    if series.dtype.kind in "biuf":
        return pl.Series(series.to_numpy(float, na_value=float("nan")))
    cells = [
        None if is_missing else str(value) for value, is_missing in zip(series, series.isna(), strict=True)
    ]
    return pl.Series(cells, dtype=pl.String)
