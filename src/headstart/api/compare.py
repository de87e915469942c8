"""Runs side by side, each of one seed or of several."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headstart.core.errors import InputError
from headstart.data.files import blaming
from headstart.judge.spread import Spread
from headstart.runs.folder import SUMMARY

if TYPE_CHECKING:
    from headstart.judge.rollouts import Evaluation

LONGEST = 100_000  # steps, at which an episode that would never end is cut
Summary = Mapping[str, Any]


def compare(
    *runs: str | os.PathLike[str], env: str | None = None, episodes: int = 10, seed: int = 0, **supplied: Any
) -> list[dict[str, Any]]:
    """A row for each run. With `env`, every policy is scored afresh there, on the same episodes.

    `supplied` is the `controller` or the `features` that some were trained on, a planner's `model`,
    or the `env_option` and `max_steps` of `evaluate`, or the `force` of `load`.
    """
    if supplied.get("force") and not env:
        raise InputError("--force loads policies to score them, so it goes with --env.")
    rows = []
    for run in map(Path, runs):
        folders = _folders(run, summary_of(run))
        summaries, scores = list(map(summary_of, folders)), None
        if env:
            scores = [evaluated(folder, env, episodes, seed, supplied).mean_return for folder in folders]
        measure = f"mean return over {episodes} episodes of {env}"
        rows.append({"run": str(run)} | over_seeds(summaries, scores, measure))
    return rows


def over_seeds(summaries: Sequence[Summary], scores: Any = None, measure: str = "") -> dict[str, Any]:
    """By default, of what each run says of itself. A seed without a score leaves the whole without one."""
    if scores is None:
        scores, measure = [score_of(each)[0] for each in summaries], score_of(summaries[0])[1]
    spread = dict.fromkeys(Spread._fields) if None in scores else Spread.of(scores)._asdict()
    outcomes = [each["verdict"]["outcome"] for each in summaries if "verdict" in each]
    return {
        "method": summaries[0]["method"],
        "measure": measure,
        **spread,
        "scores": scores,
        "outcomes": outcomes or [each["outcome"] for each in summaries if "reached" in each],
        **{name: sum(each[name] for each in summaries) for name in ("updates", "real_steps", "seconds")},
    }


def score_of(summary: Summary) -> tuple[float | None, str]:
    """More is better. It comes with what it measures."""
    if "reached" in summary:
        return -summary["cost"], "negated cost of the attempts"
    if "episodes" in summary:
        return summary["recent_return"], "return of the latest episodes, while exploring"
    verdict = summary["verdict"]
    measure = f"return over {verdict['horizon'] or 'some'} steps, as the judge estimates it"
    return verdict["estimated_return"], measure


def summary_of(run: Path) -> dict[str, Any]:
    if not (path := run / SUMMARY).is_file():
        raise InputError(f"{run} is not a finished run: it has no {SUMMARY}.")
    with blaming(path, Exception):
        summary = json.loads(path.read_text("utf-8"))
        if "settings" in summary:
            raise InputError("The run is a sweep. Name some of its trials.")
        # Whatever will be asked of it is asked here, where a fault names the file.
        _folders(run, summary)
        if "seeds" not in summary:
            over_seeds([summary])
    return summary


def _folders(run: Path, summary: Summary) -> list[Path]:
    """One for each seed."""
    return [run / each["run"] for each in summary["seeds"]] if "seeds" in summary else [run]


def evaluated(run: Path, env: str, episodes: int, seed: int, supplied: Mapping[str, Any]) -> Evaluation:
    from headstart.api.evaluate import evaluate
    from headstart.api.load import load, opened
    from headstart.deploy.archive import is_planner

    if is_planner(run):
        task = {name: supplied[name] for name in ("model", "env_option") if name in supplied}
        return evaluate(run, env, episodes=episodes, seed=seed, max_steps=supplied.get("max_steps"), **task)
    needed: dict[str, Any] = {
        name: supplied.get(name)
        for name in ("controller", "features")
        if opened(run, force=True).metadata["settings"].get(name)
    }
    task = {"max_steps": supplied.get("max_steps", LONGEST), "env_option": supplied.get("env_option")}
    policy = load(run, **needed, force=bool(supplied.get("force")))
    return evaluate(policy, env, episodes=episodes, seed=seed, **task)
