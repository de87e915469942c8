"""Detection of a text table's delimiter, header and first data row from its leading lines."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_high

from headstart.core.errors import InputError
from headstart.core.names import extract_unit, find_matching_indices
from headstart.data.options import LogOptions
from headstart.data.tables.number_parsing import (
    BOOLEAN_LITERALS,
    DECIMAL_COMMA_PATTERN,
    DECIMAL_POINT_PATTERN,
    MISSING_MARKERS,
)

# Matches the start of a number, a timestamp or a boolean, but not of a column name.
VALUE_PATTERN = (
    r"(?i)^\s*(?:[-+−]?[.,]?\d[^a-z]*(?:e[-+]?\d+|[ap]m)?\s*$|[-+]?inf\s*$|\d{8}t\d"
    r"|\d+[-./: ]+\w+[-./:, ]+\d|.*\d:\d\d:\d\d"
    rf"|(?:[a-z]{{3,9}}[,.]? ){{1,2}}\d{{1,2}},? (?:[a-z]{{3,9}} )?\d{{4}}"
    rf"|(?:{'|'.join(BOOLEAN_LITERALS)})\s*$)"
)
UNIT_PATTERN = re.compile(
    r"(?i)\s*(|[\[(].*[\])]|°?[a-zµ%°-]{1,4}[²³23]?(/[a-z]{1,3}[²³23]?)?|.*hh:mm.*|seconds|percent)\s*"
)
COMMENT_PATTERN = re.compile(r"\s*#+(?=[\s_a-zA-Z\"]|$)(?!N/A|DIV/0|(?:VALUE|REF|NUM|NULL)!|NAME\?) *")
TYPICAL_ROW_COUNT = 30

type RowsByLine = dict[int, list[str]]  # the cells of non-empty lines, by zero-based line index


class EmptyTableError(InputError):
    """A table without data rows, such as a logger leaves when it is stopped immediately."""


@dataclass(frozen=True)
class Layout:
    """The structure of a text table."""

    delimiter: str  # " " stands for any run of spaces
    numeric_indices: list[int]  # the columns that contain numbers or timestamps
    missing_markers: frozenset[str]
    column_count: int = 0
    first_data_line: int = 0  # zero-based
    header: list[str] | None = None
    units: list[str] | None = None  # the row below the header, if it contains units
    sample_rows: Sequence[list[str]] = ()

    @property
    def header_with_units(self) -> list[str] | None:
        """The column names, each with its unit from the units row unless it already has one."""
        if not self.header:
            return None
        units = (_get_cell(self.units or [], index).strip("[]()-") for index in range(self.column_count))
        return [
            f"{name} [{unit}]" if name and unit and not extract_unit(name) else name
            for name, unit in zip(self.header, units, strict=False)
        ]

    def is_text(self, cell: str) -> bool:
        """Whether `cell` is neither a value nor a missing-value marker."""
        return not is_value(cell) and not {cell.lower(), cell.lower().lstrip("#")} & self.missing_markers

    def count_values(self, cells: list[str]) -> int:
        """Count the numeric columns in which `cells` has a value."""
        return sum(is_value(_get_cell(cells, index)) for index in self.numeric_indices)

    def count_text_cells(self, cells: list[str]) -> int:
        """Count the numeric columns in which `cells` has text."""
        return sum(self.is_text(_get_cell(cells, index)) for index in self.numeric_indices)


def detect_layout(
    lines: Sequence[str], requested_names: Sequence[str], delimiter: str | None, options: LogOptions
) -> Layout:
    """Detect the layout from a file's leading `lines`. A `delimiter` of None is detected too.

    If several lines could be the header, the one with the most `requested_names` is chosen.
    """
    delimiter = delimiter or _detect_delimiter(lines)
    rows = {index: cells for index, line in enumerate(lines) if any(cells := split_line(line, delimiter))}
    uncommented_rows = {
        index: cells for index, cells in rows.items() if not re.match(r"\s*#+\s", lines[index])
    }
    layout, typical_length = _detect_numeric_columns(uncommented_rows, delimiter, options)

    def is_data_row(cells: list[str]) -> bool:
        value_count = layout.count_values(cells)
        return value_count > layout.count_text_cells(cells) and 2 * value_count > len(layout.numeric_indices)

    def is_sparse_data_row(cells: list[str]) -> bool:
        return layout.count_values(cells) > layout.count_text_cells(cells) and len(cells) >= typical_length

    data_lines = [index for index, cells in uncommented_rows.items() if is_data_row(cells)]
    # A title with a date, or a header of numbers, also looks like a data row.
    definite_header_line = (
        -1 if options.columns else _find_definite_header_line(layout, rows, data_lines, requested_names)
    )
    data_lines = [index for index in data_lines if index > definite_header_line]
    if not data_lines:
        raise EmptyTableError("The file contains no columns of numbers.")
    preamble = {
        index: cells
        for index, cells in rows.items()
        if index < data_lines[0] and (index <= definite_header_line or not is_sparse_data_row(cells))
    }
    row_widths = sorted(_get_row_width(rows[index]) for index in data_lines)
    data_width = row_widths[int(0.9 * (len(row_widths) - 1))]
    layout = replace(layout, first_data_line=data_lines[0], sample_rows=[rows[index] for index in data_lines])

    header_line = _select_header_line(layout, preamble, data_width, requested_names)
    if header_line is None or (options.columns and _get_row_width(rows[header_line]) < data_width):
        names_fit = data_width <= len(options.columns) <= typical_length
        return replace(layout, column_count=len(options.columns) if names_fit else data_width)
    header = rows[header_line][: _get_row_width(rows[header_line])]
    if len(header) < data_width:
        raise InputError(
            f"The header on line {header_line + 1} has {len(header)} names, but the rows have {data_width} "
            "values, so the columns cannot be identified. Name them all with --columns."
        )
    following_lines = [index for index in rows if header_line < index <= data_lines[0]]
    has_units = following_lines[0] in preamble and _is_units_row(rows[following_lines[0]])
    return replace(
        layout,
        column_count=len(header),
        first_data_line=next(index for index in following_lines if index not in preamble),
        header=header,
        units=rows[following_lines[0]] if has_units else None,
    )


def split_line(line: str, delimiter: str) -> list[str]:
    """Split a line into stripped cells. A comment prefix is removed, since the header may be a comment."""
    if comment_prefix := COMMENT_PATTERN.match(line):
        line = line[comment_prefix.end() :]
    reader = csv.reader([line.strip(" \n")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(reader, [])] or [""]


def is_value(cell: str) -> bool:
    """Whether `cell` looks like a number, a timestamp or a boolean."""
    return bool(re.match(VALUE_PATTERN, cell))


def _detect_delimiter(lines: Sequence[str]) -> str:
    if excel_hint := re.fullmatch(r"sep=([\t -~])\s*", lines[0]):
        return excel_hint[1]
    rows = [line for line in lines if re.search(r"\d", line) and not COMMENT_PATTERN.match(line)]
    rows = rows[-TYPICAL_ROW_COUNT:]
    unquoted_rows = [re.sub(r'"[^"]*"', "0", line).strip(" \n").lower() for line in rows]
    candidates = [
        delimiter
        for delimiter in "\t;|, "
        if 2 * sum(delimiter in line for line in unquoted_rows) > len(unquoted_rows)
    ]
    if len(candidates) > 1 and "," in candidates and _are_commas_in_numbers(unquoted_rows[len(rows) // 2 :]):
        candidates.remove(",")
    candidates = [delimiter for delimiter in candidates if delimiter != " "] or candidates
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    import clevercsv  # slow to import, and rarely needed

    dialect = clevercsv.Sniffer().sniff("".join(rows[-10:])[:8000], delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def _are_commas_in_numbers(lines: Sequence[str]) -> bool:
    """Whether most commas are decimal or thousands separators rather than delimiters."""
    cells = [cell for line in lines for cell in re.split(r"[\s;|]", line) if "," in cell]
    number_pattern = f"{DECIMAL_COMMA_PATTERN}|{DECIMAL_POINT_PATTERN}"
    number_count = sum(bool(re.match(number_pattern, cell)) and not cell.endswith(",") for cell in cells)
    return number_count > len(cells) / 2


def _detect_numeric_columns(rows: RowsByLine, delimiter: str, options: LogOptions) -> tuple[Layout, int]:
    """Return a layout with its numeric columns, and the typical number of cells in a data row."""
    # The last rows with values are representative of the data, even if they include a footer.
    typical_rows = [cells for cells in rows.values() if any(map(is_value, cells))][-TYPICAL_ROW_COUNT:]
    if not typical_rows:
        raise EmptyTableError("The file contains no rows of numbers.")
    typical_length = median_high(map(len, typical_rows))
    numeric_indices = [
        index
        for index in range(typical_length)
        if 2 * sum(is_value(_get_cell(cells, index)) for cells in typical_rows) > len(typical_rows)
    ]
    user_markers = (value.lower().lstrip("#") for value in options.missing if isinstance(value, str))
    return Layout(delimiter, numeric_indices, frozenset([*MISSING_MARKERS, *user_markers])), typical_length


def _find_definite_header_line(
    layout: Layout, rows: RowsByLine, data_lines: list[int], requested_names: Sequence[str]
) -> int:
    """Return the first line, up to the third of `data_lines`, that must be a header, or -1 if none is."""
    for index, cells in rows.items():
        if len(data_lines) >= 3 and index > data_lines[2]:
            break
        names = [cell for cell in cells if cell]
        if index in data_lines[:1] and len(names) > 1 and names == list(map(str, range(len(names)))):
            return index  # pandas' default column names
        if requested_names:
            has_all_names = all(find_matching_indices(name, cells) for name in requested_names)
            if has_all_names and any(map(layout.is_text, cells)):
                return index
        elif layout.count_text_cells(cells) == len(layout.numeric_indices) > 1:
            return index
    return -1


def _select_header_line(
    layout: Layout, preamble: RowsByLine, data_width: int, requested_names: Sequence[str]
) -> int | None:
    candidates = [index for index, cells in preamble.items() if 2 * sum(map(bool, cells)) > data_width]

    def rank_line(index: int) -> tuple[int, bool, bool, int, int]:
        cells = preamble[index]
        match_count = sum(bool(find_matching_indices(name, cells)) for name in requested_names)
        follows_header = index - 1 in candidates and len(preamble[index - 1]) >= data_width
        is_units_row = follows_header and _is_units_row(cells)
        distinct_name_count = len(set(filter(layout.is_text, cells)))
        return match_count, _get_row_width(cells) >= data_width, not is_units_row, distinct_name_count, index

    return max(candidates, key=rank_line, default=None)


def _is_units_row(cells: list[str]) -> bool:
    return all(map(UNIT_PATTERN.fullmatch, cells))


def _get_cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _get_row_width(cells: list[str]) -> int:
    """Return the number of cells, excluding the empty ones that trailing delimiters produce."""
    return max(index + 1 for index, cell in enumerate(cells) if cell)
