"""Recognition of a controller's mode column by its values, and of the action that it belongs to."""

import re
from collections.abc import Sequence

import polars as pl

from headstart.data.tables.table import Table

# In these modes the loop's own algorithm does not set the action.
MANUAL_LABELS = frozenset(
    {
        "man",
        "manual",
        "manu",
        "manuell",
        "m",
        "hand",
        "iman",
        "rman",
        "rout",
        "lo",
        "track",
        "trk",
        "tracking",
    }
)
AUTOMATIC_LABELS = frozenset(
    {"auto", "aut", "automatic", "automatik", "a", "cas", "casc", "cascade", "c", "rcas", "bcas", "prd"}
)
MODE_LABELS = MANUAL_LABELS | AUTOMATIC_LABELS
AMBIGUOUS_LABELS = frozenset({"m", "a", "c", "lo", "track"})  # these indicate a mode only under such a name
MIN_MODE_FRACTION = 0.5  # of the non-empty cells; the rest may be states such as "O/S"
SAMPLE_ROW_COUNT = 5000
MODE_WORD_PATTERN = re.compile(r"mode|modus|status|state|blk|actual|control(ler)?|ctrl|loop|[\W_]")


def normalize_labels(cells: pl.Series) -> pl.Series:
    """Return `cells` as lowercase text without surrounding spaces. A missing cell becomes ""."""
    return cells.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")


def find_mode_columns(table: Table) -> list[str]:
    """Return the names of the columns whose first rows contain controller modes."""
    note_count = len(table.notes)
    sample = next(table.iterate_chunks(set()), pl.DataFrame()).head(SAMPLE_ROW_COUNT)
    del table.notes[note_count:]  # the full pass records them again
    return [
        name
        for index, name in enumerate(table.column_names)
        if len(sample) and table.column_names.count(name) == 1 and _contains_modes(name, sample[str(index)])
    ]


def find_mode_tags(frames: Sequence[pl.DataFrame]) -> list[str]:
    """Return the tags that contain controller modes, given frames with the columns "tag" and "value"."""
    tags = []
    for frame in frames:
        if frame["value"].dtype.is_numeric():
            continue
        is_mode = normalize_labels(frame["value"]).is_in(list(MODE_LABELS))
        for tag in frame["tag"].filter(is_mode).drop_nulls().unique().sort():
            if _contains_modes(tag, frame["value"].filter(frame["tag"] == tag)):
                tags.append(tag)
    return list(dict.fromkeys(tags))


def find_action_mode(action_name: str, mode_names: Sequence[str]) -> str | None:
    """Return the mode column of an action's loop: TIC101.MODE for TIC101.OP, or Mode2 for OP2.

    A sole mode column applies to any action, unless both names identify loops and these differ.
    """
    action = re.sub(r"[\W_]", "", action_name.casefold())
    loops = {name: MODE_WORD_PATTERN.sub("", name.casefold()) for name in mode_names}
    matches = [
        name for name, loop in loops.items() if loop and re.search(rf"(?<!\d){re.escape(loop)}(?!\d)", action)
    ]
    if matches:
        return max(matches, key=lambda name: len(loops[name]))
    if len(mode_names) == 1 and not (re.search(r"\d", action) and re.search(r"\d", mode_names[0])):
        return mode_names[0]
    return None


def _contains_modes(name: str, cells: pl.Series) -> bool:
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return False
    labels = normalize_labels(cells)
    known_labels = MODE_LABELS if "mod" in name.casefold() else MODE_LABELS - AMBIGUOUS_LABELS
    return int(labels.is_in(list(known_labels)).sum()) > MIN_MODE_FRACTION * int((labels != "").sum())
