"""The score of a finished run, read from its summary, and its aggregate over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from headstart.core.errors import InputError
from headstart.evaluation.bootstrap import BootstrapInterval
from headstart.storage.file_errors import wrap_file_errors
from headstart.storage.run_directory import SUMMARY_FILE, RunDirectory
from headstart.storage.run_kind import RunKind

TOTALED_KEYS = ("updates", "real_steps", "seconds")


@dataclass(frozen=True)
class RunScore:
    """One single run. A higher `score` is better, and `measure` says what it is."""

    kind: RunKind
    summary: Mapping[str, Any]
    score: float | None
    measure: str
    outcome: str | None  # the verdict, or how a planner's last episode ended

    @classmethod
    def from_directory(cls, path: Path) -> Self:
        summary = RunDirectory(path).read_summary()
        with wrap_file_errors(path / SUMMARY_FILE, Exception):
            kind, verdict = summary["kind"], summary.get("verdict")
            outcome = verdict["outcome"] if verdict else None
            match kind:
                case RunKind.PLANNING:
                    score, outcome = -summary["cost"], summary["outcome"]
                    measure = "negated cost of the attempts"
                case RunKind.ONLINE:
                    score = summary["recent_return"]
                    measure = "return of the latest episodes, while exploring"
                case RunKind.OFFLINE:
                    score = summary["verdict"]["estimated_return"]
                    horizon = summary["verdict"]["horizon"] or "some"
                    measure = f"return over {horizon} steps, by offline evaluation"
                case RunKind.IDENTIFICATION:
                    raise InputError("Expected a run of `train`; got a plant model, which has no score.")
                case _:
                    raise InputError(
                        f"Expected a single run; got the kind {kind.value!r}. Give its subdirectories."
                    )
            run_score = cls(kind, summary, score, measure, outcome)
            aggregate_scores([run_score])  # a damaged summary must fail here, where the error names the file
        return run_score

    def replace_score(self, score: float, measure: str) -> Self:
        return replace(self, score=score, measure=measure)


def list_seed_directories(path: Path) -> list[Path]:
    """Return the single runs that `path` stands for: its seeds, or itself."""
    summary = RunDirectory(path).read_summary()
    with wrap_file_errors(path / SUMMARY_FILE, Exception):
        return (
            [path / seed["run"] for seed in summary["seeds"]] if summary["kind"] is RunKind.SEEDS else [path]
        )


def aggregate_scores(runs: Sequence[RunScore]) -> dict[str, Any]:
    """Return a row of `compare`, as JSON. If one seed has no score, the aggregate has none."""
    scores = [run.score for run in runs]
    known_scores = [score for score in scores if score is not None]
    interval: dict[str, Any] = dict.fromkeys(BootstrapInterval._fields)
    if len(known_scores) == len(scores):
        interval = BootstrapInterval.from_scores(known_scores)._asdict()
    return {
        "method": runs[0].summary["method"],
        "measure": runs[0].measure,
        **interval,
        "scores": scores,
        "outcomes": [run.outcome for run in runs if run.outcome],
        **{key: sum(run.summary[key] for run in runs) for key in TOTALED_KEYS},
    }
