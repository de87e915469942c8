"""Matching user-supplied column names, and formatting names for messages."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from headstart.core.errors import InputError

MAX_LISTED_NAMES = 30
UNIT_SUFFIX = re.compile(r"(?<=\S)(?:\s*\[([^\[\]]*)\]|\s*\(([^()]*)\)|\s+/\s*(\S+))\s*$")


def format_names(names: Sequence[object]) -> str:
    """Return `names` quoted and comma-separated, truncated after `MAX_LISTED_NAMES`."""
    listed = ", ".join(f"{name!r:.60}" for name in names[:MAX_LISTED_NAMES])
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed


def normalize_name(name: str) -> str:
    """Return `name` without differences of letter case, spaces and underscores."""
    return "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def strip_unit(name: str) -> str:
    return UNIT_SUFFIX.sub("", name)


def extract_unit(name: str) -> str:
    """Return the normalized unit of a name such as "T1 (°C)", "T1 [°C]" or "T1 / °C", or ""."""
    match = UNIT_SUFFIX.search(name)
    return re.sub("^(°|deg)", "", normalize_name("".join(match.groups("")))) if match else ""


def find_matching_indices(requested_name: str, names: Sequence[str]) -> list[int]:
    """Return the indices of `names` that match, under the strictest comparison that matches any."""
    normalized = normalize_name(requested_name)
    comparisons: list[Callable[[str], bool]] = [
        lambda name: name == requested_name,
        lambda name: name.strip().casefold() == requested_name.strip().casefold(),
        lambda name: normalize_name(name) == normalized,
        # One side may omit the unit. If both have one, they are different columns.
        lambda name: (
            normalize_name(strip_unit(name)) == normalized
            or normalize_name(name) == normalize_name(strip_unit(requested_name))
        ),
    ]
    for is_match in comparisons:
        if indices := [index for index, name in enumerate(names) if is_match(name)]:
            return indices
    return []


def get_column_index(requested_name: str, names: Sequence[str], flag: str) -> int:
    """Return the index of the one column that `requested_name` identifies, by name or 0-based index.

    `flag` is the option that supplied the name, for error messages.
    """
    indices = find_matching_indices(requested_name, names)
    if len(indices) == 1:
        return indices[0]
    if indices:
        raise InputError(
            f"{flag}: {requested_name!r} could be any of {format_names([names[i] for i in indices])}. "
            f"Use a full name, or one of the indices {indices}."
        )
    if requested_name.isdecimal() and int(requested_name) < len(names):
        return int(requested_name)
    raise InputError(f"{flag}: there is no column {requested_name!r}. Choose from {format_names(names)}.")
