"""Metrics as TensorBoard event files."""

from collections.abc import Sequence
from pathlib import Path

from headstart.core.errors import InputError
from headstart.core.extras import describe_missing_extra
from headstart.storage.run_directory import TableRow


class TensorBoardWriter:
    """Its first write replaces the event files of earlier invocations with the whole run's rows."""

    def __init__(self, directory: Path) -> None:
        try:
            from tensorboard.summary import Writer
        except ImportError:
            raise InputError(describe_missing_extra("--tensorboard", "tensorboard")) from None
        self._writer_class, self._directory, self._written_row_count = Writer, directory, 0

    def write_rows(self, rows: Sequence[TableRow]) -> None:
        """Write those of the run's `rows` that are new since the last call."""
        if len(rows) <= self._written_row_count:
            return
        if not self._written_row_count:
            for stale_file in self._directory.glob("events.out.tfevents.*"):
                stale_file.unlink()
        writer = self._writer_class(str(self._directory))
        for row in rows[self._written_row_count :]:
            for name in row.keys() - {"phase", "update", "real_steps"}:
                writer.add_scalar(f"{row['phase']}/{name}", row[name], row.get("real_steps", row["update"]))
        writer.close()
        self._written_row_count = len(rows)
