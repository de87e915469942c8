"""Numbers, durations and intervals as the process-control reports show them."""

import math
from collections.abc import Callable
from typing import NamedTuple

MAX_SECONDS, MAX_MINUTES = 300, 600  # a longer duration is shown in the next unit


class TimeUnit(NamedTuple):
    symbol: str
    seconds: float  # 1 for steps

    def format_duration(self, duration: float) -> str:
        return f"{format_number(duration / self.seconds)} {self.symbol}"


class Quantity(NamedTuple):
    """A formatted value, and its 90% interval if that is informative."""

    value: str
    interval: str = ""


def format_number(value: float, digit_count: int = 3) -> str:
    """Round to `digit_count` significant digits. There is no exponent from 0.0001 to a million."""
    if math.isnan(value):
        return "undefined"
    text = f"{float(f'{value:.{digit_count}g}'):zg}".replace("inf", "∞")
    return text.replace("-", "−")


def format_percentage(fraction: float) -> str:
    return f"{fraction:z.0%}".replace("-", "−")


def format_fit(fit: float) -> str:
    if math.isnan(fit):
        return "undefined"
    return "below 0%" if fit < 0 else format_percentage(fit)


def format_quantity(
    value: float, lower: float, upper: float, format_value: Callable[[float], str] = format_number
) -> Quantity:
    lower_text, upper_text = format_value(lower), format_value(upper)
    if lower_text == upper_text:
        return Quantity(format_value(value))
    if lower_text.partition(" ")[2] == upper_text.partition(" ")[2]:  # a common unit is given once
        lower_text = lower_text.partition(" ")[0]
    return Quantity(format_value(value), f"{lower_text} to {upper_text}")


def select_time_unit(duration: float, has_period: bool) -> TimeUnit:
    """Return the unit that suits `duration`, which is in seconds, or in steps unless `has_period`."""
    if not has_period:
        return TimeUnit("steps", 1)
    if duration <= MAX_SECONDS:
        return TimeUnit("s", 1)
    return TimeUnit("min", 60) if duration <= 60 * MAX_MINUTES else TimeUnit("h", 3600)


def format_duration(duration: float, has_period: bool) -> str:
    return select_time_unit(duration, has_period).format_duration(duration)
