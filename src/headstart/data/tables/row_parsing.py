"""Parsing of a text table's data rows, skipping blank lines, comments, repeated headers and footers."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import IO

import numpy as np
import polars as pl

from headstart.core.errors import InputError
from headstart.data.tables.layout import COMMENT_PATTERN, VALUE_PATTERN, Layout, is_value, split_line
from headstart.data.tables.table import LINE_COLUMN, SEGMENT_COLUMN

CHUNK_CHARACTERS = 2**21
MAX_FOOTER_LINES = 20
MAX_QUOTED_CELL_LINES = 100
SUMMARY_LABEL_PATTERN = re.compile(r"(?i)(grand )?(total|sum|summe|mean|average|avg|min|max|count):?")


class LineType(Enum):
    DATA = auto()
    BLANK = auto()  # skipped
    TEXT = auto()  # skipped, and starts a new segment
    INCOMPLETE = auto()  # has too few cells, so all its values count as missing


def iterate_text_chunks(
    stream: IO[str], source_name: str, layout: Layout, float_indices: set[int], notes: list[str]
) -> Iterator[pl.DataFrame]:
    """Yield the data rows in chunks, and append to `notes` what was skipped.

    Columns are text, except that those in `float_indices` are floats in chunks where they all parse directly.
    """
    for _ in range(layout.first_data_line):
        stream.readline()
    first_line_number = layout.first_data_line + 1
    segment_breaks: list[int] = []
    line = pl.col(LINE_COLUMN)
    next_text = _read_chunk_text(stream)
    while text := next_text:
        next_text = _read_chunk_text(stream)
        try:
            chunk, text = _parse_chunk(text, layout, float_indices)
            line_types = _find_non_data_lines(chunk, text, layout, is_last_chunk=not next_text)
        except (InputError, csv.Error, pl.exceptions.PolarsError) as error:
            raise InputError(f"{source_name}, at or after line {first_line_number}: {error}") from None
        blank_lines, text_lines, incomplete_lines = (
            [first_line_number + index for index in line_types if line_types[index] is line_type]
            for line_type in (LineType.BLANK, LineType.TEXT, LineType.INCOMPLETE)
        )
        chunk = chunk.with_row_index(LINE_COLUMN, first_line_number)
        first_line_number += len(chunk)
        segment_breaks += text_lines
        if line_types:
            chunk = chunk.filter(~line.is_in(blank_lines + text_lines))
            complete_cells = pl.when(~line.is_in(incomplete_lines)).then(pl.exclude(LINE_COLUMN))
            chunk = chunk.with_columns(complete_cells.name.keep())
        notes += [
            f"Line {number} has too few values to assign to columns." for number in incomplete_lines[:3]
        ]
        overlong_lines = chunk[LINE_COLUMN].filter(chunk[str(layout.column_count)].str.contains(r"\S"))
        if not overlong_lines.is_empty():
            raise InputError(
                f"{source_name}, line {overlong_lines[0]}: the row has more than the expected "
                f"{layout.column_count} values, so its columns cannot be identified. Correct that line."
            )
        yield chunk.with_columns(
            pl.Series(SEGMENT_COLUMN, np.searchsorted(segment_breaks, chunk[LINE_COLUMN]))
        )
    if segment_breaks:
        notes.append(
            f"Lines of text skipped among or below the data: {len(segment_breaks)}, "
            f"from line {segment_breaks[0]}."
        )


def _read_chunk_text(stream: IO[str]) -> str:
    text = stream.read(CHUNK_CHARACTERS) + stream.readline()
    for _ in range(MAX_QUOTED_CELL_LINES):  # do not end inside a quoted cell
        if '"' not in text or text.count('"') % 2 == 0:
            break
        text += stream.readline()
    return text.replace("\0", "").rstrip("\x1a")  # NUL bytes from a power failure, and DOS's end-of-file mark


def _parse_chunk(text: str, layout: Layout, float_indices: set[int]) -> tuple[pl.DataFrame, str]:
    """Return the cells, and the text normalized to exactly one line per row."""
    if layout.delimiter != " ":
        with suppress(pl.exceptions.PolarsError):
            chunk = _parse_csv(text, layout, float_indices)
            if '"' not in text or len(chunk) == text.removesuffix("\n").count("\n") + 1:
                return chunk, text
    text = _normalize_csv(text, layout)
    return _parse_csv(text, layout, float_indices), text


def _parse_csv(text: str, layout: Layout, float_indices: set[int]) -> pl.DataFrame:
    """Parse `text` with Polars, with one extra column that detects overlong rows."""
    header = layout.delimiter.join(map(str, range(layout.column_count + 1)))
    # Without the final newline, Polars panics on a file that is truncated after an opening quote.
    content = "\n".join([header, text.removesuffix("\n"), ""]).encode()
    read_csv = partial(
        pl.read_csv, content, separator=layout.delimiter, infer_schema=False, truncate_ragged_lines=True
    )
    # Most chunks contain only plain numbers, which parse much faster as floats. Column 0 stays text, since
    # it identifies comments and footers.
    with suppress(pl.exceptions.PolarsError):
        return read_csv(schema_overrides={str(index): pl.Float64 for index in float_indices if index})
    return read_csv()


def _normalize_csv(text: str, layout: Layout) -> str:
    """Rewrite runs of spaces, stray quotes and multiline cells, which only Python's CSV reader tolerates."""
    output = io.StringIO()
    writer = csv.writer(output, delimiter=layout.delimiter, lineterminator="\n")
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text))
    for cells in csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True):
        for quoted_line in (line for cell in cells for line in cell.split("\n")[1:]):
            quoted_cells = quoted_line.split(layout.delimiter)
            if len(quoted_cells) >= layout.column_count and is_value(quoted_cells[layout.numeric_indices[0]]):
                raise InputError(f"an unclosed quote extends over the row {quoted_line[:40]!r}. Remove it.")
        writer.writerow(cell.replace("\n", " ") for cell in cells)
    return output.getvalue()


def _find_non_data_lines(
    chunk: pl.DataFrame, text: str, layout: Layout, is_last_chunk: bool
) -> dict[int, LineType]:
    """Return the types of non-data lines by row index. They are rare, so a vectorized filter runs first."""
    last_numeric_index = layout.numeric_indices[-1]
    first_cells = chunk["0"].str.strip_chars()
    if 0 in layout.numeric_indices:
        starts_like_data = first_cells.str.contains(VALUE_PATTERN)
    else:
        starts_like_data = ~first_cells.str.starts_with("#")
    is_candidate = (~starts_like_data | first_cells.is_in(layout.header or [])).fill_null(False)
    if not (is_last_chunk or is_candidate.any() or chunk[str(last_numeric_index)].has_nulls()):
        return {}
    lines = pl.Series(text.split("\n")[: len(chunk)])
    is_candidate |= lines.str.count_matches(layout.delimiter, literal=True) < last_numeric_index
    is_candidate |= ~lines.str.contains(r"\w")
    line_types = {index: _classify_line(lines[index], layout) for index in is_candidate.arg_true()}
    if is_last_chunk:
        for index in reversed(range(max(0, len(lines) - MAX_FOOTER_LINES), len(lines))):
            if line_types.get(index) in (LineType.BLANK, LineType.TEXT):
                continue
            if not _is_footer(split_line(lines[index], layout.delimiter), layout):
                break
            line_types[index] = LineType.TEXT
    return {index: line_type for index, line_type in line_types.items() if line_type is not LineType.DATA}


def _classify_line(line: str, layout: Layout) -> LineType:
    cells = split_line(line, layout.delimiter)
    if not any(cells):
        return LineType.BLANK
    if layout.header and set(filter(None, cells)) == set(filter(None, layout.header)):
        if cells[: layout.column_count] != layout.header:
            raise InputError("the header repeats with its columns in another order. Split the file there.")
        return LineType.TEXT
    value_count = layout.count_values(cells)
    if COMMENT_PATTERN.match(line) and (not value_count or line.lstrip("#").startswith(" ")):
        # A commented-out data row leaves a gap, whereas an ordinary comment does not.
        return LineType.TEXT if value_count == len(layout.numeric_indices) else LineType.BLANK
    if not value_count and any(map(layout.is_text, cells)):
        return LineType.TEXT
    return LineType.DATA if len(cells) > layout.numeric_indices[-1] else LineType.INCOMPLETE


def _is_footer(cells: list[str], layout: Layout) -> bool:
    if SUMMARY_LABEL_PATTERN.fullmatch(cells[0]) or (
        0 in layout.numeric_indices and layout.is_text(cells[0])
    ):
        return True
    return len(cells) < layout.column_count and layout.count_text_cells(cells) > 0
