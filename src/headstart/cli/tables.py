"""Aligned tables and lists of notes for the terminal."""

from collections.abc import Sequence
from typing import Any


def format_notes(notes: Sequence[str]) -> list[str]:
    return ["", *(f"- {note}" for note in notes)] if notes else []


def format_table(rows: Sequence[Sequence[Any]]) -> str:
    cells = [list(map(_format_cell, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.6g}"
    return repr(str(value))[1:-1]  # escapes control characters
