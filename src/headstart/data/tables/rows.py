"""The rows of all tables as one run of columns, in order of time, with the places where it breaks."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.names import unit
from headstart.data.options import LogOptions
from headstart.data.tables import clock
from headstart.data.tables.table import STRETCH, Table

GAP = 2.5  # usual pauses
SAME_PERIOD = 1.25  # files whose periods differ by a smaller factor count as one rate


@dataclass(frozen=True)
class Rows:
    columns: dict[str, NDArray[np.float64]]  # NaN where a value is missing
    time: NDArray[np.float64] | None  # seconds
    linked: NDArray[np.bool_]  # whether the following row is the next moment of the same run
    periods: dict[str, float] = field(default_factory=dict)  # the usual pause, by file
    dropped: Counter[str] = field(default_factory=Counter)  # rows of the files that aren't here, by reason
    notes: tuple[str, ...] = ()
    weights: NDArray[Any] | None = None  # how many rows of the files each stands for, if not one

    def __len__(self) -> int:
        return len(self.linked)

    @property
    def in_files(self) -> int:
        return (len(self) if self.weights is None else int(self.weights.sum())) + self.dropped.total()

    @property
    def period(self) -> float | None:
        return median_low(self.periods.values()) if self.periods else None

    @property
    def common_period(self) -> float | None:
        """The longest of the files' periods, if they differ."""
        periods = sorted(self.periods.values())
        return periods[-1] if periods and periods[-1] > SAME_PERIOD * periods[0] else None

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        if len(pieces) == 1:
            return pieces[0]
        times = [piece.time for piece in pieces if piece.time is not None]
        return cls(
            {
                name: np.concatenate([piece.columns.pop(name) for piece in pieces])
                for name in list(pieces[0].columns)
            },
            np.concatenate(times) if times else None,
            np.concatenate([piece.linked for piece in pieces]),
            {origin: period for piece in pieces for origin, period in piece.periods.items()},
            sum((piece.dropped for piece in pieces), Counter()),
            tuple(note for piece in pieces for note in piece.notes),
        )


def gather(
    tables: Sequence[Table],
    wanted: Mapping[str, str],
    options: LogOptions,
    single: Collection[str] = (),
    flags: Collection[str] = (),
) -> Rows:
    """`wanted` maps each column's name to the option that asked for it.

    `single` ones are kept in float32, and `flags` mark the ends of episodes.
    """
    places = [{name: table.position(name, flag) for name, flag in wanted.items()} for table in tables]
    _require_same_units(tables, places)
    labels = {role: name for role in ("time", "episode") if (name := getattr(options, role))}
    columns, frames = [], []
    for table, numeric in zip(tables, places, strict=True):
        raw = {role: table.position(name, f"--{role}") for role, name in labels.items()}
        values, frame = table.read(numeric, raw, options, single)
        columns.append(values)
        frames.append(frame)
    times: Sequence[Any] = [None] * len(tables)
    notes: list[str] = []
    if options.time:
        times, notes = clock.seconds(tables, frames, options)
    rows = Rows.joined(
        [_in_order(*each, flags, options) for each in zip(tables, columns, frames, times, strict=True)]
    )
    return replace(rows, notes=(*notes, *rows.notes))


def _require_same_units(tables: Sequence[Table], places: Sequence[Mapping[str, int]]) -> None:
    for name in places[0]:
        headings = {
            table.names[place[name]]: table.origin for table, place in zip(tables, places, strict=True)
        }
        if len({unit(heading) for heading in headings} - {""}) > 1:
            where = "; ".join(f"{heading!r} in {origin}" for heading, origin in headings.items())
            raise InputError(f"The files give {name!r} in different units: {where}. Convert them to one.")


def _in_order(
    table: Table,
    columns: dict[str, Any],
    frame: pl.DataFrame,
    time: Any,
    flags: Collection[str],
    options: LogOptions,
) -> Rows:
    """One file's rows. Within a run they are never sorted: a step back in time cuts it."""
    notes, dropped, periods = list(table.notes), Counter[str](), {}
    runs = frame[STRETCH].to_numpy().astype(np.int64)

    def keep(rows: Any) -> None:
        nonlocal runs, time
        columns.update({name: values[rows] for name, values in columns.items()})
        runs, time = runs[rows], None if time is None else time[rows]

    if options.episode:
        ids = _episode_numbers(frame["episode"])
        runs = runs * (len(ids) + 1) + ids
        if np.mean(np.diff(ids, prepend=0) != 0) > 0.5 and 2 * ids.max() <= len(ids):
            keep(np.argsort(ids, kind="stable"))
            notes.append("The episodes are interleaved, so the rows are grouped by id.")
    if time is not None:
        pauses = np.diff(time)[np.diff(runs) == 0]
        if (pauses < 0).sum() > 2 * (pauses > 0).sum():
            keep(slice(None, None, -1))
            notes.append("The newest row comes first, so the rows are read backwards.")
        repeated = np.append((np.diff(time) == 0) & (np.diff(runs) == 0), False)
        for flag in flags:  # the next episode may begin at the moment at which one ends
            repeated &= np.nan_to_num(columns[flag]) <= np.roll(np.nan_to_num(columns[flag]), -1)
        if repeated.any():
            _require_fine_stamps(table, columns, repeated)
            dropped["a later row has the same time"] = int(repeated.sum())
            keep(~repeated)

    linked = np.append(np.diff(runs) == 0, False)
    if time is not None:
        pauses = np.concatenate([np.diff(time), [np.nan]])
        if (forward := pauses[linked & (pauses > 0)]).size:
            periods[table.origin] = period = float(f"{np.quantile(forward, 0.5, method='lower'):.4g}")
            longest = options.max_gap or max(GAP * period, options.period or 0)
            for cuts, what in (
                (pauses > longest * (1 + 1e-6), f"gaps of over {longest:.4g} s"),
                (pauses < 0, "steps back in time"),
            ):
                if count := int((cuts & linked).sum()):
                    notes.append(f"Episodes are cut at {what} ({count:,} found).")
                linked &= ~cuts
        linked &= pauses > 0
    return Rows(columns, time, linked, periods, dropped, tuple(f"{table.origin}: {note}" for note in notes))


def _episode_numbers(ids: pl.Series) -> NDArray[Any]:
    """Counted from 1. A row without an id has that of the row above, as under a merged cell."""
    given = ids.cast(pl.String).str.strip_chars().replace(["", "NaN", "nan"], None)
    return given.forward_fill().fill_null("").rank("dense").to_numpy()


def _require_fine_stamps(table: Table, columns: Mapping[str, Any], repeated: NDArray[np.bool_]) -> None:
    rows = np.flatnonzero(repeated)
    differ = np.any([values[rows] != values[rows + 1] for values in columns.values()], axis=0)
    if differ.sum() > max(3, len(repeated) / 4):
        raise InputError(
            f"{table.origin}: {differ.sum()} rows share their time with a different row, so the stamps are "
            "coarser than the rows. If those are evenly spaced, give --period without --time. "
            "If each holds one tag, use --long."
        )
