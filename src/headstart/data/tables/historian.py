"""Exports with one row per time, tag and value, in which a value stands until the next is logged."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from headstart.core.errors import InputError
from headstart.core.names import position
from headstart.data.options import LogOptions
from headstart.data.tables import clock
from headstart.data.tables.rows import Rows
from headstart.data.tables.table import LINE, Table


class Historian:
    """All files are merged by time, since an export may give each tag a file of its own."""

    def __init__(self, tables: Sequence[Table], options: LogOptions) -> None:
        self.tables, self.options, (tag, value) = tables, options, options.long
        asked = {"tag": (tag, "--long"), "value": (value, "--long"), "time": (str(options.time), "--time")}
        frames = [
            table.read({}, {role: table.position(*ask) for role, ask in asked.items()}, options)[1]
            for table in tables
        ]
        times, self.notes = clock.seconds(tables, frames, options)
        tags = pl.col("tag").cast(pl.String).str.strip_chars()
        self.frames = [frame.with_columns(tags, time=time) for frame, time in zip(frames, times, strict=True)]
        self.tags: list[str] = (
            pl.concat([frame["tag"] for frame in self.frames]).drop_nulls().unique().sort().to_list()
        )

    def rows(self, wanted: Mapping[str, str], events: Collection[str]) -> Rows:
        """A row for each moment at which a wanted tag was logged. `events` count once, and don't stand."""
        series = {
            name: self._series(self.tags[position(name, self.tags, flag)]) for name, flag in wanted.items()
        }
        heard = np.unique(np.concatenate([frame["time"].drop_nans().to_numpy() for frame in self.frames]))
        pauses = np.diff(heard) if len(heard) > 1 else np.ones(1)
        own = [np.median(np.diff(time)) for time, _ in series.values() if len(time) > 1]
        period = self.options.period or float(f"{min(own, default=1):.4g}")
        longest = self.options.max_gap or max(
            100 * period, 10 * float(np.quantile(pauses, 0.9, method="lower"))
        )
        # Values stand right up to a fault, so the moment before each one is a row too.
        faults = np.concatenate([time[np.isnan(values)] for time, values in series.values()])
        heard = np.union1d(heard, faults - period / 1000)
        linked = np.append(np.diff(heard) <= longest, False)

        columns = {}
        for name, (time, values) in series.items():
            latest = np.searchsorted(time, heard, side="right") - 1
            # Nothing is known before a tag's first row.
            columns[name] = np.concatenate([values, [np.nan]])[latest]
            if name in events:
                columns[name] = np.where(np.isin(heard, time), columns[name], 0)
        logged = np.concatenate([time for time, _ in series.values()])
        unused = sum(map(len, self.frames)) - len(logged)
        dropped = +Counter({"another tag, no time, or a later row with the same time": unused})
        notes = [*self.notes, *(f"{table.origin}: {note}" for table in self.tables for note in table.notes)]
        if silences := int((~linked).sum()) - 1:
            notes.append(f"Episodes are cut at silences of over {longest:g} s ({silences:,} found).")
        weights = np.bincount(np.searchsorted(heard, logged), minlength=len(heard))
        return Rows(columns, heard, linked, {"": period}, dropped, tuple(notes), weights)

    def _series(self, tag: str) -> tuple[np.ndarray, np.ndarray]:
        pieces = [frame.filter(pl.col("tag") == tag, pl.col("time").is_not_nan()) for frame in self.frames]
        time = np.concatenate([piece["time"].to_numpy() for piece in pieces])
        values = [
            table.numbers(piece["value"], piece[LINE], tag, self.options)
            for table, piece in zip(self.tables, pieces, strict=True)
        ]
        for table, piece in zip(self.tables, pieces, strict=True):
            if (row := _restart(piece["time"].to_numpy())) is not None:
                raise InputError(
                    f"{table.origin}, {table.row_word} {piece[LINE][row]}: "
                    f"the time of {tag!r} starts again, as at "
                    "a clock change or a new run. Export times with their offsets, "
                    "or convert each part by itself."
                )
        order = np.argsort(time, kind="stable")
        time, value = time[order], np.concatenate(values)[order]
        repeated = np.append(np.diff(time) == 0, False)[: len(time)]
        if (repeated & (value != np.roll(value, -1))).sum() > max(2, len(time) / 10):
            raise InputError(
                f"{tag!r} often has two values for one time, so these rows hold more than one run. "
                "Convert each by itself."
            )
        return time[~repeated], value[~repeated]


def _restart(time: np.ndarray) -> int | None:
    """Where rows that are otherwise in order go back, and stay back. One late row is no restart."""
    back = np.flatnonzero(np.diff(time) < 0) + 1
    if len(back) > max(1, len(time) / 20):  # they are in no order, or newest first
        return None
    return next((int(row) for row in back if row + 1 < len(time) and time[row + 1] <= time[row - 1]), None)
