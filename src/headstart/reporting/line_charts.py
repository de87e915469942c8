"""The geometry of the line charts that components.html draws as inline SVG.

Importing Matplotlib and drawing with it would take longer than the rest of a PID report together.
"""

import math
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from headstart.dynamics.transfer_function import FloatArray
from headstart.reporting.formatting import format_number, select_time_unit

VIEW_SIZE = 1000  # the width and height of the plot area's viewBox
MAX_POINT_COUNT = 600
MAX_TICK_COUNT = 6
PADDING = 0.06  # of the value range, at each end


class SeriesStyle(StrEnum):
    """The values are CSS classes."""

    MEASURED = "series-measured"
    OLD = "series-old"
    NEW = "series-new"
    SETPOINT = "series-setpoint"


class Series(NamedTuple):
    """`times` and `values` are [point_count]. `band` holds the lower and upper ends, [2, point_count]."""

    style: SeriesStyle
    times: FloatArray
    values: FloatArray
    band: FloatArray | None = None


class Shape(NamedTuple):
    """A series as SVG `points` attributes. `band` is empty if there is none."""

    style: SeriesStyle
    line: str
    band: str


class Tick(NamedTuple):
    percentage: float  # from the left or from the top
    label: str


class LineChart(NamedTuple):
    title: str
    time_unit: str
    shapes: list[Shape]
    time_ticks: list[Tick]
    value_ticks: list[Tick]


def create_line_chart(
    title: str, series: Sequence[Series], has_period: bool, max_magnitude: float = math.inf
) -> LineChart:
    """Scale `series` to common axes. Values beyond ±`max_magnitude`, or not finite, leave the plot area."""
    start, stop = min(item.times[0] for item in series), max(item.times[-1] for item in series)
    duration = (stop - start) or 1.0
    lower, upper = _find_value_range(series, max_magnitude)

    def format_points(times: FloatArray, values: FloatArray) -> list[str]:
        rows = _select_extreme_rows(values)
        span = upper - lower
        clipped = np.clip(np.nan_to_num(values[rows], nan=np.inf), lower - span, upper + span)
        points = zip((times[rows] - start) / duration, (upper - clipped) / span, strict=True)
        return [f"{x * VIEW_SIZE:.1f},{y * VIEW_SIZE:.0f}" for x, y in points]

    shapes = []
    for style, times, values, band in series:
        outline = [] if band is None else format_points(times, band[0]) + format_points(times, band[1])[::-1]
        shapes.append(Shape(style, " ".join(format_points(times, values)), " ".join(outline)))
    unit = select_time_unit(duration, has_period)
    time_ticks = _create_ticks(start / unit.seconds, (start + duration) / unit.seconds)
    value_ticks = [
        Tick(round(100 - percentage, 2), label) for percentage, label in _create_ticks(lower, upper)
    ]
    return LineChart(title, unit.symbol, shapes, time_ticks, value_ticks)


def _find_value_range(series: Sequence[Series], max_magnitude: float) -> tuple[float, float]:
    bands = [item.band.ravel() for item in series if item.band is not None]
    values = np.concatenate([*(item.values for item in series), *bands])
    values = np.clip(values[np.isfinite(values)], -max_magnitude, max_magnitude)
    lower, upper = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    is_constant = math.isclose(lower, upper, rel_tol=1e-6, abs_tol=1e-12)
    padding = PADDING * (max(abs(upper), 1.0) if is_constant else upper - lower)
    return lower - padding, upper + padding


def _select_extreme_rows(values: FloatArray) -> list[int]:
    """Return about MAX_POINT_COUNT rows: each block's minimum and maximum, so that no peak is lost."""
    if len(values) <= MAX_POINT_COUNT:
        return list(range(len(values)))
    block_size = math.ceil(2 * len(values) / MAX_POINT_COUNT)
    blocks = np.pad(values, (0, -len(values) % block_size), "edge").reshape(-1, block_size)
    starts = block_size * np.arange(len(blocks))
    return sorted({0, len(values) - 1, *starts + blocks.argmin(axis=1), *starts + blocks.argmax(axis=1)})


def _create_ticks(lower: float, upper: float) -> list[Tick]:
    """Return ticks at multiples of 1, 2 or 5 times a power of 10, with percentages from `lower`."""
    min_spacing = (upper - lower) / MAX_TICK_COUNT
    power = 10.0 ** math.floor(math.log10(min_spacing))
    spacing = next((power * factor for factor in (1, 2, 5) if power * factor >= min_spacing), 10 * power)
    values = [spacing * index for index in range(math.ceil(lower / spacing), math.floor(upper / spacing) + 1)]
    return [
        Tick(round(100 * (value - lower) / (upper - lower), 2), format_number(value, 6)) for value in values
    ]
