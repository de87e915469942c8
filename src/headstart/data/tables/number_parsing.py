"""Parsing of numbers with decimal commas, thousands separators and missing-value markers."""

from collections.abc import Iterable

import polars as pl

MISSING_MARKERS = ["", "-", "--", "---", "?", "nan", "na", "n/a", "#n/a", "null", "none", "<na>", "nat"]
MISSING_MARKERS += ["#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"]  # spreadsheet errors
BOOLEAN_LITERALS = {"true": "1", "false": "0", "on": "1", "off": "0", "yes": "1", "no": "0"}


def _build_number_pattern(decimal: str, thousands: str) -> str:
    return rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)([{decimal}]\d*)?(e[+-]?\d+)?$"


DECIMAL_POINT_PATTERN = _build_number_pattern(decimal=".", thousands=",")
DECIMAL_COMMA_PATTERN = _build_number_pattern(decimal=",", thousands=".")


def detect_decimal_comma(cells: pl.Series) -> bool | None:
    """Whether most unambiguous cells have a decimal comma. None if undecided: 1,234 could be either."""
    text = _normalize_cells(cells)
    fits_point, fits_comma = (
        text.str.contains(DECIMAL_POINT_PATTERN),
        text.str.contains(DECIMAL_COMMA_PATTERN),
    )
    comma_count, point_count = int((fits_comma & ~fits_point).sum()), int((fits_point & ~fits_comma).sum())
    return None if comma_count == point_count else comma_count > point_count


def parse_numbers(
    cells: pl.Series, has_decimal_comma: bool | None, missing_markers: Iterable[str] = ()
) -> tuple[pl.Series, pl.Series]:
    """Parse a string column. Return its values, with null where missing, and the indices of invalid cells.

    `has_decimal_comma` describes the whole table, and applies only if this column's cells are ambiguous.
    `missing_markers` extends `MISSING_MARKERS`.
    """
    text = cells.str.strip_chars()
    if has_decimal_comma and text.str.contains(".", literal=True).any():
        # A point may be a thousands separator here, so no cell can take the fast path.
        numbers = pl.Series([None] * len(text), dtype=pl.Float64)
    else:
        with_points = text.str.replace(",", ".", literal=True) if has_decimal_comma else text
        numbers = with_points.cast(pl.Float64, strict=False)
    remaining_indices = (numbers.is_null() & text.is_not_null()).arg_true()
    if remaining_indices.is_empty():
        return numbers, remaining_indices

    remaining_cells = text.gather(remaining_indices)
    if (column_has_decimal_comma := detect_decimal_comma(remaining_cells)) is not None:
        has_decimal_comma = column_has_decimal_comma
    normalized = _normalize_cells(remaining_cells)
    values = _parse_formatted_numbers(normalized, has_decimal_comma)
    markers = [*MISSING_MARKERS, *_normalize_cells(pl.Series(list(missing_markers), dtype=pl.String))]
    invalid_indices = remaining_indices.filter(values.is_null() & ~normalized.is_in(markers))
    return numbers.scatter(remaining_indices, values), invalid_indices


def _normalize_cells(cells: pl.Series) -> pl.Series:
    """Lowercase, use an ASCII minus, remove spaces and apostrophes between thousands, and map booleans."""
    text = cells.str.strip_chars().str.to_lowercase().str.replace("−", "-", literal=True)
    return text.str.replace_all(r"[\s'’](\d{3})\b", "$1").replace(BOOLEAN_LITERALS)


def _parse_formatted_numbers(cells: pl.Series, has_decimal_comma: bool | None) -> pl.Series:
    cell = pl.col("cell")
    from_point = pl.when(cell.str.contains(DECIMAL_POINT_PATTERN)).then(
        cell.str.replace_all(",", "", literal=True)
    )
    from_comma = pl.when(cell.str.contains(DECIMAL_COMMA_PATTERN)).then(
        cell.str.replace_many([".", ","], ["", "."])
    )
    canonical: pl.Expr
    if has_decimal_comma is None:
        canonical = pl.when(~cell.str.contains(",", literal=True)).then(cell)
    elif has_decimal_comma:
        canonical = pl.coalesce(from_comma, from_point, cell)
    else:
        canonical = pl.coalesce(from_point, from_comma, cell)
    return pl.DataFrame({"cell": cells}).select(canonical.cast(pl.Float64, strict=False)).to_series()
