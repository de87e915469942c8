"""Conversion of timestamps in common formats to seconds."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.names import extract_unit
from headstart.data.options import CANONICAL_SPELLINGS, SECONDS_PER_UNIT, LogOptions
from headstart.data.tables.number_parsing import MISSING_MARKERS, parse_numbers
from headstart.data.tables.table import LINE_COLUMN, Table

type Seconds = NDArray[np.float64]

SECONDS_PER_DAY = 86400
SPREADSHEET_DAY_RANGE = (36526, 58441)  # serial day numbers of the years 2000 to 2060
MONTH_NUMBERS = {
    "jan": "1", "feb": "2", "mar": "3", "apr": "4", "may": "5", "jun": "6",
    "jul": "7", "aug": "8", "sep": "9", "oct": "10", "nov": "11", "dec": "12",
    "mär": "3", "mrz": "3", "mai": "5", "okt": "10", "dez": "12",
}  # fmt: skip
# date_1 to date_3 are the date's fields in written order.
TIMESTAMP_PATTERN = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?:(?<days>\d+) days?,?)?"
    r"(?:(?<date_1>\d{4}|\d\d?|\pL{3,9})[-./ ]+(?<date_2>\d\d?|\pL{3,9})[-./, ]+(?<date_3>\d{4}|\d\d?))?"
    r"[ t,_:-]*"
    r"(?:(?<hour>\d+)[:.](?<minute>[0-5]?\d)(?:[:.](?<second>[0-5]?\d|60)(?:[.,:](?<fraction>\d+))?)?"
    r" ?(?<meridiem>[ap]m)?)? ?(?<zone>[a-z]{1,4})?"
    r" ?(?:(?<zone_sign>[+-])(?<zone_hour>\d\d?):?(?<zone_minute>\d\d)?)?$"
).replace(r"\d", "[0-9]")  # non-ASCII digits cannot be cast
DAYLIGHT_SAVING_PATTERN = r"^(?:[a-z]{1,2}dt|[a-z]est|bst|mesz)$"
COMPACT_DATE_PATTERN = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])([0-2]\d|3[01])"  # 20170705
COMPACT_TIMESTAMP_PATTERN = COMPACT_DATE_PATTERN + r"(?:[ t_]?[0-2]\d:?[0-5]\d(?::?[0-5]\d\D*.*)?)?$"
MINUTES_SECONDS_PATTERN = r"^(\d\d?:\d\d[.,]\d)$"  # the spreadsheet format mm:ss.0
# Substitutions that convert other formats to one that TIMESTAMP_PATTERN matches.
NORMALIZATION_RULES = {
    r"\s+": " ",
    r"([ap])\. ?m\.": "${1}m",
    COMPACT_DATE_PATTERN + r"[ t_]?(\d\d):?(\d\d):?(\d\d)": "$1-$2-$3 $4:$5:$6",
    COMPACT_DATE_PATTERN + r"[ t_]?(\d\d):?(\d\d)": "$1-$2-$3 $4:$5",
    COMPACT_DATE_PATTERN + "$": "$1-$2-$3",
    r"^\pL{3} (\pL{3} \d\d?) ([\d:.]+(?: \pL+)?) (\d{4})$": "$1 $3 $2",  # Mon Jan 15 12:00:00 2024
    MINUTES_SECONDS_PATTERN: "0:$1",
}


class DateOrderError(InputError):
    """An ambiguous or invalid timestamp that --date-order may resolve."""


class TimestampFields(NamedTuple):
    """Timestamps split into the groups of `TIMESTAMP_PATTERN`, before the date order is known."""

    table: Table
    fields: pl.DataFrame  # also has the columns "text" and LINE_COLUMN


def parse_timestamps(
    tables: Sequence[Table], frames: Sequence[pl.DataFrame], options: LogOptions
) -> tuple[list[Seconds], list[str]]:
    """Convert the "time" column of each table's frame to seconds, with NaN for empty cells.

    Also returns notes on the inferred unit and date order.
    """
    notes: list[str] = []
    columns = [
        _parse_time_column(table, frame, options, notes) for table, frame in zip(tables, frames, strict=True)
    ]
    unresolved = [column for column in columns if isinstance(column, TimestampFields)]
    is_day_first = options.date_order == "day" if options.date_order else _infer_day_first(unresolved, notes)
    times = [
        _combine_fields(column.table, column.fields, is_day_first)
        if isinstance(column, TimestampFields)
        else column
        for column in columns
    ]
    return times, list(dict.fromkeys(notes))


def _parse_time_column(
    table: Table, frame: pl.DataFrame, options: LogOptions, notes: list[str]
) -> Seconds | TimestampFields:
    cells = frame["time"]
    if cells.dtype in (pl.Datetime, pl.Date):
        return cells.dt.epoch("us").to_numpy() / 1e6
    if cells.dtype == pl.Duration:
        return cells.dt.total_microseconds().to_numpy() / 1e6
    if not cells.dtype.is_float():
        cells = cells.cast(pl.String)
        sample = cells.drop_nulls().head(20).str.strip_chars().str.to_lowercase()
        _, non_numeric_indices = parse_numbers(sample, has_decimal_comma=True)
        is_compact = (
            sample.str.contains(COMPACT_TIMESTAMP_PATTERN).mean() == 1
            and cells.str.contains(COMPACT_DATE_PATTERN).all()
        )
        if is_compact or 2 * len(non_numeric_indices) > len(sample):
            return _parse_text_timestamps(table, cells, frame[LINE_COLUMN], sample[0])
    return _parse_numeric_timestamps(table, cells, frame[LINE_COLUMN], options, notes)


def _parse_numeric_timestamps(
    table: Table, cells: pl.Series, line_numbers: pl.Series, options: LogOptions, notes: list[str]
) -> Seconds:
    name = table.column_names[table.get_column_index(str(options.time), "--time")]
    times = table.parse_column(cells, line_numbers, name, LogOptions())
    if options.time_unit:
        return times * SECONDS_PER_UNIT[options.time_unit]
    name_suffix = name.rpartition("_")[2].lower() if "_" in name else ""
    unit = extract_unit(name) or name_suffix
    unit = CANONICAL_SPELLINGS.get(unit, unit)
    if unit in SECONDS_PER_UNIT:
        if unit != "s":
            notes.append(f"Times are in {unit}, according to the column name {name!r}.")
    elif _are_spreadsheet_days(times):
        raise InputError(
            f"{table.source_name}: {name!r} may contain spreadsheet dates, which count days. "
            "Confirm that with --time-unit d, or give --time-unit s."
        )
    return times * SECONDS_PER_UNIT.get(unit, 1)


def _parse_text_timestamps(
    table: Table, cells: pl.Series, line_numbers: pl.Series, example: str
) -> Seconds | TimestampFields:
    if re.match(r"\d{4}-", example):  # ISO 8601 is the common case, and parses much faster than the pattern
        separator = "T" if "t" in example else " "
        datetimes = cells.str.to_datetime(f"%Y-%m-%d{separator}%H:%M:%S%.f", strict=False)
        if datetimes.null_count() == cells.null_count():
            return datetimes.dt.epoch("us").to_numpy() / 1e6
    text = cells.str.strip_chars().str.to_lowercase().replace(MISSING_MARKERS, None)
    normalized = text
    for pattern, replacement in NORMALIZATION_RULES.items():
        normalized = normalized.str.replace_all(pattern, replacement)
    fields = normalized.str.extract_groups(TIMESTAMP_PATTERN).struct.unnest()
    fields = fields.with_columns(line_numbers, text=text)
    # In a date such as 24-03-01, the year is the outer field with fewer distinct values.
    first, last = fields["date_1"], fields["date_3"]
    has_two_digit_year = first.str.len_chars().max() == 2 == last.str.len_chars().max()
    if has_two_digit_year and first.drop_nulls().n_unique() < last.drop_nulls().n_unique():
        fields = fields.with_columns(date_1="20" + pl.col("date_1"))
    return TimestampFields(table, fields)


def _are_spreadsheet_days(times: Seconds) -> bool:
    """Whether the values are in `SPREADSHEET_DAY_RANGE` and their step is not a round number of seconds."""
    times = np.unique(times[:1000][~np.isnan(times[:1000])])  # a --long table repeats its times
    first_day, last_day = SPREADSHEET_DAY_RANGE
    if len(times) < 2 or not first_day < times.min() <= times.max() < last_day:
        return False
    step = float(np.median(np.diff(times)))
    return 0 < step < 0.05 and abs(step / float(f"{step:.1g}") - 1) > 0.005


def _parse_date_field(name: str) -> pl.Expr:
    abbreviation = pl.col(name).str.replace(r"^(\pL{3})\pL+", "$1")
    return abbreviation.replace(MONTH_NUMBERS).cast(pl.Int64, strict=False)


def _infer_day_first(columns: Sequence[TimestampFields], notes: list[str]) -> bool:
    """Infer the date order of all files together, from a field that is too large to be a month."""
    is_order_unknown = pl.col("date_1").str.contains(r"^\d\d?$") & pl.col("date_2").str.contains(r"^\d")

    def find_example(condition: pl.Expr) -> str | None:
        for table, fields in columns:
            if len(rows := fields.filter(is_order_unknown).filter(condition)):
                return f"{rows['text'][0]!r} in {table.source_name}"
        return None

    first, second = _parse_date_field("date_1"), _parse_date_field("date_2")
    day_first_example, month_first_example = find_example(first > 12), find_example(second > 12)
    if day_first_example and month_first_example:
        raise InputError(
            f"The date orders disagree: {day_first_example} has the day first, and {month_first_example} "
            "the month. Export them in one order."
        )
    if example := day_first_example or month_first_example:
        notes.append(f"Dates have the {'day' if day_first_example else 'month'} first, as {example} shows.")
    elif example := find_example(first != second):
        raise DateOrderError(
            f"The date {example} is ambiguous. Specify which comes first with --date-order day or "
            "--date-order month."
        )
    return day_first_example is not None


def _build_date_expression(is_day_first: bool) -> pl.Expr:
    """Return the seconds from the epoch to the start of each date."""
    first, second, third = map(_parse_date_field, ("date_1", "date_2", "date_3"))
    is_year_first = pl.col("date_1").str.contains(r"^\d{4}")
    is_first_named, is_second_named = (pl.col(name).str.contains(r"^\pL") for name in ("date_1", "date_2"))
    is_month_second = is_year_first | is_second_named | (~is_first_named & is_day_first)
    year = pl.when(is_year_first).then(first).when(third < 100).then(third + 2000).otherwise(third)
    month = pl.when(is_month_second).then(second).otherwise(first)
    day = pl.when(is_year_first).then(third).when(is_month_second).then(first).otherwise(second)
    return pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False).dt.epoch("s")


def _build_time_expression() -> pl.Expr:
    """Return the seconds from the start of the date, corrected for the UTC offset or daylight saving."""
    days, hour, minute, second, zone_hour, zone_minute = (
        pl.col(name).cast(pl.Int64, strict=False).fill_null(0)
        for name in ("days", "hour", "minute", "second", "zone_hour", "zone_minute")
    )
    meridiem, zone_sign = pl.col("meridiem"), pl.col("zone_sign")
    hour = pl.when(meridiem.is_null()).then(hour).otherwise(hour % 12 + 12 * (meridiem == "pm"))
    is_daylight_saving = pl.col("zone").str.contains(DAYLIGHT_SAVING_PATTERN).fill_null(False)
    hour += 24 * days - (is_daylight_saving & zone_sign.is_null())
    sign = pl.when(zone_sign == "-").then(-1).otherwise(1)
    fraction = ("0." + pl.col("fraction")).cast(pl.Float64).fill_null(0)
    return 3600 * (hour - sign * zone_hour) + 60 * (minute - sign * zone_minute) + second + fraction


def _combine_fields(table: Table, fields: pl.DataFrame, is_day_first: bool) -> Seconds:
    has_dates = fields["date_1"].is_not_null().any()
    if has_dates:
        timestamp = _build_date_expression(is_day_first) + _build_time_expression()
    else:
        timestamp = pl.when(pl.col("hour").is_not_null()).then(_build_time_expression())
    times = fields.select(timestamp).to_series()
    invalid_rows = fields.filter(times.is_null() & fields["text"].is_not_null())
    if len(invalid_rows):
        raise DateOrderError(
            f"{table.format_location(invalid_rows[LINE_COLUMN][0])}: {invalid_rows['text'][0][:40]!r} is not "
            "a valid timestamp. Correct it, or check --time and --date-order."
        )
    if not has_dates:  # times of day wrap around at midnight, and mm:ss at each hour
        cycle_seconds = (
            3600 if fields["text"].str.contains(MINUTES_SECONDS_PATTERN).all() else SECONDS_PER_DAY
        )
        wrap_counts = (times.forward_fill().diff() < -0.9 * cycle_seconds).fill_null(False).cum_sum()
        times += cycle_seconds * wrap_counts
    return times.cast(pl.Float64).to_numpy()
