"""Rendering the Jinja templates, with every value escaped."""

from functools import cache
from typing import Any

import jinja2

from headstart.reporting.formatting import format_duration, format_fit, format_number


def render_template(name: str, /, **context: Any) -> str:
    return _create_environment().get_template(name).render(**context)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("headstart.reporting"), autoescape=True)
    environment.filters["number"] = _format_number
    environment.filters["percent"] = "{:.0%}".format
    environment.filters |= {"rounded": format_number, "duration": format_duration, "fit": format_fit}
    return environment


def _format_number(value: float | None, digit_count: int = 4) -> str:
    """Round to significant digits, without an exponent below a million."""
    return "none" if value is None else f"{float(f'{value:.{digit_count}g}'):g}"
