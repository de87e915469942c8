"""The run directory. Every file in it is replaced atomically, by one process at a time."""

import csv
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from headstart.core.config_file import format_config_file
from headstart.core.errors import InputError
from headstart.storage.archive import ArchiveKind, is_archive_of_kind
from headstart.storage.atomic_write import remove_staged_files, stage_files, write_atomically
from headstart.storage.file_errors import wrap_file_errors
from headstart.storage.migrations.v1.training import infer_run_kind
from headstart.storage.run_kind import RunKind

POLICY_FILE = "policy.safetensors"
ONNX_FILE = "policy.onnx"
MODEL_FILE = "model.safetensors"
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
METRICS_FILE = "metrics.csv"
CONFIG_FILE = "config.toml"
EPISODES_FILE = "episodes.csv"
EXPERIENCE_FILE = "experience.parquet"
CHECKPOINT_FILE = "checkpoint/state.safetensors"
RESULT_FILES = (
    MODEL_FILE, POLICY_FILE, ONNX_FILE, SUMMARY_FILE, REPORT_FILE, METRICS_FILE, CONFIG_FILE, EPISODES_FILE,
    EXPERIENCE_FILE,
)  # fmt: skip
COLLECTION_LABEL_FILE = ".runs/kind"  # marks a directory of several runs

type TableRow = dict[str, float | str]


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def checkpoint_path(self) -> Path:
        return self.path / CHECKPOINT_FILE

    @contextmanager
    def lock_run(self) -> Iterator[None]:
        """Lock the directory for one run. It is refused if it holds results but no checkpoint."""
        if not self.checkpoint_path.exists() and (existing := self._list_result_files()):
            raise InputError(
                f"{self.path} already holds {existing[0]}, but no checkpoint to resume from. "
                "Nothing is overwritten: choose another --out."
            )
        with self._acquire_lock(self.checkpoint_path.with_name("lock")):
            yield

    @contextmanager
    def lock_collection(self, label: str) -> Iterator[None]:
        """Lock the directory for several seeds or a sweep. It must be empty or have the same `label`."""
        label_path, contents = self.path / COLLECTION_LABEL_FILE, self._list_result_files()
        if self.checkpoint_path.exists():
            contents = ["a single run"]
        elif label_path.exists():
            contents = [label_path.read_text("utf-8")]
        if contents and contents != [label]:
            raise InputError(
                f"{self.path} already holds {contents[0]}. Nothing is overwritten: choose another --out."
            )
        with self._acquire_lock(label_path.with_name("lock")):
            write_atomically(label_path, label.encode())
            yield

    @contextmanager
    def lock_model(self) -> Iterator[None]:
        """Lock the directory for an identification, which may replace only an earlier identification."""
        contents = self._list_result_files()
        if is_archive_of_kind(self.path / MODEL_FILE, ArchiveKind.MODEL):
            contents = [name for name in contents if name not in (MODEL_FILE, SUMMARY_FILE, REPORT_FILE)]
        contents += [name for name in (CHECKPOINT_FILE, COLLECTION_LABEL_FILE) if (self.path / name).exists()]
        if contents:
            raise InputError(
                f"{self.path} already holds {contents[0]}. Nothing is overwritten: choose another --out."
            )
        with self._acquire_lock(self.path / ".lock"):
            yield

    def write_model(self, model: bytes, summary: Mapping[str, Any], report: str) -> None:
        """Replace an identified model and the files that describe it, in the order of `write_policy`."""
        contents = {MODEL_FILE: model, SUMMARY_FILE: _encode_summary(summary), REPORT_FILE: report.encode()}
        with stage_files({self.path / name: content for name, content in contents.items()}):
            for name in (SUMMARY_FILE, REPORT_FILE):
                (self.path / name).unlink(missing_ok=True)

    def write_file(self, name: str, content: str | bytes) -> None:
        write_atomically(self.path / name, content.encode() if isinstance(content, str) else content)

    def write_policy(
        self,
        policy: bytes,
        onnx: bytes | None = None,
        summary: Mapping[str, Any] | None = None,
        report: str | None = None,
    ) -> None:
        """Replace the policy, and the files that describe it. Those that are not given are deleted.

        The old files are deleted after the new ones are on disk, and before the policy is replaced. So a
        full disk loses nothing, and no file is ever beside another policy's verdict.
        """
        contents = {
            POLICY_FILE: policy,
            ONNX_FILE: onnx,
            SUMMARY_FILE: _encode_summary(summary) if summary else None,
            REPORT_FILE: report.encode() if report else None,
        }
        with stage_files({self.path / name: content for name, content in contents.items() if content}):
            for name in (ONNX_FILE, SUMMARY_FILE, REPORT_FILE):
                (self.path / name).unlink(missing_ok=True)

    def write_config(self, options: Mapping[str, Any]) -> None:
        self.write_file(CONFIG_FILE, format_config_file(options))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        self.write_file(SUMMARY_FILE, _encode_summary(summary))

    def read_summary(self) -> dict[str, Any]:
        """Return summary.json, whose `kind` is a `RunKind`."""
        path = self.path / SUMMARY_FILE
        if not path.is_file():
            raise InputError(f"{self.path} is not a finished run: it has no {SUMMARY_FILE}.")
        with wrap_file_errors(path, Exception):
            summary = json.loads(path.read_text("utf-8"))
            return summary | {"kind": RunKind(summary.get("kind") or infer_run_kind(summary))}

    def write_table(self, name: str, rows: Sequence[TableRow]) -> None:
        """Write `rows` as CSV, with the union of their keys as columns."""
        columns = list(dict.fromkeys(column for row in rows for column in row))
        table = io.StringIO()
        # A callback names its own metrics, and a spreadsheet must not interpret one as a formula.
        csv.writer(table).writerow(
            f"'{column}" if column.startswith(tuple("=+-@\t\r")) else column for column in columns
        )
        csv.DictWriter(table, columns).writerows(rows)
        self.write_file(name, table.getvalue())

    def _list_result_files(self) -> list[str]:
        return [name for name in RESULT_FILES if (self.path / name).exists()]

    @contextmanager
    def _acquire_lock(self, lock_path: Path) -> Iterator[None]:
        lock = filelock.FileLock(lock_path, blocking=False)
        try:
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is using {self.path}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.path} can't be written to: {error.strerror}. Choose another --out."
            ) from None
        try:
            remove_staged_files(self.path)
            remove_staged_files(lock_path.parent)
            yield
        finally:
            lock.release()


def get_policy_path(run: str | os.PathLike[str]) -> Path:
    """Return the policy file of `run`, which is a run directory or that file itself."""
    return Path(run, POLICY_FILE) if Path(run).is_dir() else Path(run)


def find_policy_file(run: str | os.PathLike[str]) -> Path:
    """Like `get_policy_path`, but raise `InputError` if the file does not exist."""
    path = get_policy_path(run)
    if path.is_file():
        return path
    if (path.parent / CHECKPOINT_FILE).exists():
        hint = "Repeat its `train` command to finish the run."
    elif (path.parent / MODEL_FILE).exists():
        hint = "That directory holds a plant model, which hs.load_model reads."
    elif nested_path := min(Path(run).glob(f"*/{POLICY_FILE}"), default=None):
        hint = f"Give one of the runs in that directory, such as {nested_path.parent}."
    else:
        hint = "Give the --out directory of a run."
    raise InputError(f"{path}: there is no such policy. {hint}")


def is_planner_run(run: str | os.PathLike[str]) -> bool:
    return is_archive_of_kind(get_policy_path(run), ArchiveKind.PLANNER)


def _encode_summary(summary: Mapping[str, Any]) -> bytes:
    return (json.dumps(summary, indent=2) + "\n").encode()
