"""Opening a table in a text file."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import charset_normalizer
import polars as pl

from headstart.core.errors import InputError
from headstart.data.options import LogOptions
from headstart.data.tables.layout import EmptyTableError, Layout, detect_layout
from headstart.data.tables.number_parsing import detect_decimal_comma
from headstart.data.tables.row_parsing import iterate_text_chunks
from headstart.data.tables.table import Table, resolve_column_names

# A table has too few letters for statistical detection, which misreads a header such as "m³/h". The first of
# these encodings that decodes the file is therefore used. cp1252 is last because it accepts almost any bytes.
PREFERRED_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# These rank after the preferred ones, in the order of the detector's score.
OTHER_ENCODINGS = [
    "utf_16_le", "utf_16_be", "cp1250", "cp1251", "cp1256", "cp437", "cp850", "cp852", "cp866", "cp932",
    "cp949", "gb18030", "mac_roman",
]  # fmt: skip
MAX_CHAOS = 0.2  # the detector's score for implausible text, above which OTHER_ENCODINGS are rejected
MAX_NUL_FRACTION = 0.01  # a higher fraction means binary data, or the wrong encoding
SAMPLE_BYTES = 2**18
SAMPLE_LINE_COUNT = 400
MAX_LINE_LENGTH = 2**17  # characters


def open_text_file(path: Path, options: LogOptions, requested_names: Sequence[str]) -> Table:
    """Detect the encoding and layout of `path`. `requested_names` help to identify the header."""
    open_stream = partial(path.open, encoding=_detect_encoding(path), errors="replace")
    return open_text_stream(open_stream, str(path), options, requested_names)


def open_text_stream(
    open_stream: Callable[[], IO[str]],
    source_name: str,
    options: LogOptions,
    requested_names: Sequence[str],
    delimiter: str | None = None,
) -> Table:
    """Detect the layout of a text table. `open_stream` is called again whenever the rows are read."""
    with open_stream() as stream:
        lines = list(islice(iter(partial(stream.readline, MAX_LINE_LENGTH), ""), SAMPLE_LINE_COUNT))
    if not lines:
        raise EmptyTableError("The file is empty.")
    if any(len(line) == MAX_LINE_LENGTH for line in lines):
        raise InputError(f"The file has a line of over {MAX_LINE_LENGTH} characters; expected a table.")
    layout = detect_layout(lines, requested_names, delimiter, options)
    column_names = resolve_column_names(layout.header_with_units, layout.column_count, options)
    has_decimal_comma = _resolve_decimal_comma(lines, layout, options)

    preamble = [line for line in lines[: layout.first_data_line] if line.strip(layout.delimiter + " \n")]
    skipped_count = len(preamble) - bool(layout.header) - bool(layout.units)
    notes = [f"Lines skipped above the data, besides any header: {skipped_count}."] if skipped_count else []

    def iterate_chunks(float_indices: set[int]) -> Iterator[pl.DataFrame]:
        if has_decimal_comma:  # Polars would read the thousands separator in 1.234 as a decimal point
            float_indices = set()
        with open_stream() as stream:
            yield from iterate_text_chunks(stream, source_name, layout, float_indices, notes)

    return Table(source_name, column_names, iterate_chunks, has_decimal_comma, notes=notes)


def _detect_encoding(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
    if len(sample) == SAMPLE_BYTES and (line_end := max(map(sample.rfind, b"\r\n"))) > 0:
        sample = sample[: line_end + line_end % 2]  # end on a character boundary, in UTF-16 too
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=PREFERRED_ENCODINGS + OTHER_ENCODINGS, threshold=1
    )
    encodings = [
        encoding
        for match in matches
        if str(match).rstrip("\0").count("\0") <= MAX_NUL_FRACTION * len(sample)
        for encoding in match.could_be_from_charset
        if encoding in PREFERRED_ENCODINGS or match.chaos < MAX_CHAOS
    ]
    if not encodings:
        raise InputError(
            "The file is not a text table, nor another known format. Unpack it, or save it as UTF-8 CSV."
        )
    encoding = next((name for name in PREFERRED_ENCODINGS if name in encodings), encodings[0])
    return "utf_8_sig" if encoding == "utf_8" else encoding


def _resolve_decimal_comma(lines: Sequence[str], layout: Layout, options: LogOptions) -> bool | None:
    if options.decimal:
        return options.decimal == "comma"
    has_decimal_comma = detect_decimal_comma(pl.Series([cell for row in layout.sample_rows for cell in row]))
    has_commas = any("," in line for line in lines[layout.first_data_line :])
    if has_decimal_comma is None and layout.delimiter == ";" and has_commas:
        return True  # locales with a decimal comma use semicolons as delimiters
    return has_decimal_comma
