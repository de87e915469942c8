"""Conversion of option values to their annotated types. Invalid values raise `ValueError`."""

import math
import operator
import re
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal

Range = tuple[float, float]  # (low, high); written LO:HI on the command line

_COMPARISONS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}


def convert_value(value: Any, annotation: Any) -> Any:
    """Convert `value`, which may be command-line text, to the type that `annotation` describes."""
    if isinstance(annotation, typing.TypeAliasType):
        return convert_value(value, annotation.__value__)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Union:
        return _convert_union(value, arguments)
    if origin is Literal:
        choices = get_literal_choices(annotation)
        if value not in choices:
            raise ValueError(f"{value!r} is not one of {', '.join(choices)}")
        return value
    if origin is dict:
        pairs = value.items() if isinstance(value, Mapping) else map(_parse_pair, wrap_in_list(value))
        return {str(name): convert_value(item, arguments[1]) for name, item in pairs}
    if annotation == Range:
        return _parse_range(value)
    if origin is tuple:
        return tuple(convert_value(item, arguments[0]) for item in wrap_in_list(value))
    if annotation is bool:
        if value not in (True, False):
            raise ValueError(f"{value!r} is neither true nor false")
        return bool(value)
    return str(value) if annotation is str else _parse_number(value, annotation)


def get_literal_choices(annotation: Any) -> tuple[str, ...]:
    """Return the strings that a `Literal` allows, looking through aliases and unions."""
    if isinstance(annotation, str):
        return (annotation,)
    if isinstance(annotation, typing.TypeAliasType):
        return get_literal_choices(annotation.__value__)
    if typing.get_origin(annotation) not in (Literal, typing.Union):
        return ()
    return tuple(choice for member in typing.get_args(annotation) for choice in get_literal_choices(member))


def validate_limits(value: Any, limits: Mapping[str, float]) -> None:
    """Check that each number in `value` is finite and satisfies `limits`, such as {"above": 0}."""
    if not limits:
        return
    for number in value.values() if isinstance(value, dict) else wrap_in_list(value):
        if isinstance(number, str):  # a keyword such as "auto"
            continue
        if not math.isfinite(number):
            raise ValueError(f"{number} is not finite")
        for comparison, limit in limits.items():
            if not _COMPARISONS[comparison](number, limit):
                raise ValueError(f"{number:g} must be {comparison.replace('_', ' ')} {limit:g}")


def wrap_in_list(value: Any) -> list[Any]:
    """Return the items of an iterable, [] for None, and [value] for a string or a scalar."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _convert_union(value: Any, members: tuple[Any, ...]) -> Any:
    if value is None and types.NoneType in members:
        return None
    messages = []
    for member in (member for member in members if member is not types.NoneType):
        try:
            return convert_value(value, member)
        except ValueError as error:
            messages.append(str(error))
    raise ValueError(", and ".join(messages))


def _parse_pair(text: Any) -> tuple[str, str]:
    name, _, value = str(text).rpartition("=")
    if not name or not value:
        raise ValueError(f"{text!r} should have the form NAME=VALUE")
    return name.strip(), value.strip()


def _parse_range(value: Any) -> Range:
    bounds = value.split(":") if isinstance(value, str) else wrap_in_list(value)
    if len(bounds) != 2:
        raise ValueError(f"{value!r} should have the form LO:HI")
    low, high = (_parse_number(bound, float) for bound in bounds)
    if low >= high:
        raise ValueError(f"the range {low:g}:{high:g} is empty; give the lower end first")
    return low, high


def _parse_number(value: Any, number_type: type) -> Any:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError:
        number = math.nan
    except OverflowError:
        raise ValueError("the number is too large") from None
    if math.isnan(number):
        hint = "; write decimals with a point" if re.fullmatch(r"-?\d+,\d+", str(value)) else ""
        raise ValueError(f"{value!r} is not a number{hint}")
    if number_type is int and not number.is_integer():
        raise ValueError(f"{value!r} is not a whole number")
    return number_type(number)
