"""Sweeps. A worker gets all that a trial reads and sends back all that it writes, so no disk is shared."""

import json
import shutil
import statistics
import tempfile
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from headstart import __version__
from headstart.api.compare import evaluated, over_seeds, summary_of
from headstart.api.from_options import Options, log_of, method_of, require_known, train_as
from headstart.api.load import opened
from headstart.core.errors import HeadstartError, InputError
from headstart.core.settings import env_options, read_config
from headstart.data.files import blaming
from headstart.data.log import Log
from headstart.data.options import LogOptions
from headstart.data.read import Location
from headstart.deploy.archive import is_planner, write_atomically
from headstart.judge.estimate import CONFIDENCE
from headstart.runs.folder import CHECKPOINT, CONFIG, POLICY, REPORT, SUMMARY, RunFolder, stored_policy
from headstart.runs.many.cluster import Spreading, pool
from headstart.runs.many.plan import Plan, name_of

Files = dict[str, bytes]
TASK_OPTIONS = "env", "env_option", "max_steps", "data", "reward", "hold", "period", "terminal", "failure"


class Trial(NamedTuple):
    options: Options
    log: Log | None
    runs: dict[str, Files]  # that it starts from, by option


def sweep(
    plan: Location | Mapping[str, Any],
    out: Location,
    *,
    cluster: str | None = None,
    workers: int | None = None,
    on_trial: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, Any]:
    """Run those trials of a sweep's file or table that `out` doesn't hold yet. It gives the summary.

    Workers import the main script, so call it under `if __name__ == "__main__":`.
    """
    table, source = (plan, "The sweep") if isinstance(plan, Mapping) else (read_config(Path(plan)), plan)
    planned, folder = Plan.of(table, source), RunFolder(Path(out))
    spreading = Spreading(cluster=cluster, workers=workers)
    trials, names = _trials(planned, source)
    with folder.locked_for_many("a sweep"):
        left = {name: trial for name, trial in trials.items() if not (folder.path / name / SUMMARY).exists()}
        errors: dict[str, str] = {}
        # Workers that can't be had are refused before any progress is shown.
        with pool(spreading, len(left)) if left else nullcontext() as spread:
            on_trial(done := len(trials) - len(left), len(trials))
            if spread:
                heavy = {
                    id(each): each for trial in left.values() for each in (trial.log, trial.runs) if each
                }
                shared = {key: spread.shared(each) for key, each in heavy.items()}
                calls = {
                    name: (options, shared.get(id(log)), shared.get(id(runs), {}), planned.search.episodes)
                    for name, (options, log, runs) in left.items()
                }
                for name, result in spread.each(run_trial, calls):
                    if isinstance(result, Exception):
                        errors[name] = str(result) if isinstance(result, HeadstartError) else repr(result)
                    else:
                        _store(folder.path / name, result)
                    on_trial(done := done + 1, len(trials))
        summary = _ranked(planned, names, errors, folder.path)
        from headstart.report.many import sweep_page

        folder.write_summary(summary)
        folder.write(REPORT, sweep_page(summary))
    return summary


def run_trial(options: Options, log: Log | None, runs: dict[str, Files], episodes: int) -> Files:
    """On a worker. A trial that learned in an environment is scored there, on the same episodes as all."""
    with tempfile.TemporaryDirectory() as scratch:
        out, starts = Path(scratch, "run"), {name: Path(scratch, name) for name in runs}
        for name, path in starts.items():
            _store(path, runs[name])
        summary = train_as({**options, "out": out} | {name: str(path) for name, path in starts.items()}, log)
        folder = RunFolder(out)
        if "env" in options and "data" not in summary:
            score = evaluated(out, options["env"], episodes, 0, options)
            folder.write_summary(summary | {"evaluation": asdict(score)})
        folder.write_config(
            read_config(out / CONFIG) | {"init": None} | {name: options[name] for name in runs}
        )
        return {
            path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*") if path.is_file()
        }


def _trials(plan: Plan, source: Any) -> tuple[dict[str, Trial], list[list[str]]]:
    """By name, and the names for each setting. Whatever can be checked is, before any trial starts."""
    logs: dict[str, tuple[Log | None, str | None]] = {}
    trials, names, starts = {}, list[list[str]](), cache(_starts)
    for setting in plan.settings:
        names.append([])
        for options in plan.trials(setting):
            if "method" not in options or "out" in options or options.get("rig"):
                raise InputError(
                    f"{source} must name a `method`, and no `out`. It can't share a `rig` among workers."
                )
            require_known(options, source)
            family = method_of(options).family
            options |= {"env_option": env_options(options)} if "env_option" in options else {}
            reading = json.dumps([options.get("data"), LogOptions.share(options)], default=str)
            if reading not in logs:
                log = log_of(options)
                logs[reading] = log, log.content_hash() if log else None
            log, content = logs[reading]
            force = bool(options.get("force"))
            runs = starts(options.get("init"), options.get("controller"), family == "world", force)
            policies = (name_of(files[POLICY]) for files in runs.values())
            episodes = plan.search.episodes if "env" in options else None
            names[-1].append(name_of(options, content, episodes, *policies))
            trials[names[-1][-1]] = Trial(options, log, runs)
    # Each setting's first seed comes before any second, so workers don't compile the same program at once.
    return {name: trials[name] for runs in zip(*names, strict=True) for name in runs}, names


def _starts(
    init: Location | None, controller: Location | None, is_world_model: bool, force: bool
) -> dict[str, Files]:
    """What a worker needs of the runs that a trial starts from. A world model goes on from a checkpoint."""
    named = {"init": init, "controller": controller if controller and Path(controller).exists() else None}
    runs = {name: {POLICY: stored_policy(run).read_bytes()} for name, run in named.items() if run}
    for run in named.values():
        if run and not force and not is_planner(run):
            opened(run)  # refuses a run that delivered no controller, before any trial starts
    if init and is_world_model:
        with blaming(checkpoint := Path(init, CHECKPOINT)):
            runs["init"][CHECKPOINT] = checkpoint.read_bytes()
    return runs


def _store(folder: Path, files: Files) -> None:
    """The summary comes last, as it marks the trial as finished."""
    shutil.rmtree(folder, ignore_errors=True)
    for name in sorted(files, key=lambda name: name == SUMMARY):
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, files[name])


def _ranked(plan: Plan, names: list[list[str]], errors: Mapping[str, str], out: Path) -> dict[str, Any]:
    rows: list[dict[str, Any]] = []
    for setting, runs in zip(plan.settings, names, strict=True):
        row: dict[str, Any] = {"setting": setting, "runs": runs, "rank_by": None, "fault": ""}
        if failed := [errors[name] for name in runs if name in errors]:
            rows.append(row | {"fault": "failed", "error": failed[0]})
            continue
        summaries = [summary_of(out / name) for name in runs]
        if "evaluation" in summaries[0]:
            scores = [each["evaluation"]["mean_return"] for each in summaries]
            row |= over_seeds(summaries, scores, f"mean return over {plan.search.episodes} episodes")
        else:
            row |= over_seeds(summaries)
        judged = [each for each in summaries if "data" in each]
        row |= _as_judged(judged) if judged else {"rank_by": row["iqm"]}
        if "reached" in summaries[0]:  # an attempt that is cut short costs less
            row["success"] = statistics.mean(
                each.get("evaluation", {}).get("success_rate", each["reached"]) for each in summaries
            )
            row["fault"] = "" if row["success"] else "it never reached the goal"
        rows.append(row)
    rows.sort(
        key=lambda row: (
            row["rank_by"] is None,
            bool(row["fault"]),
            -row.get("success", 1),
            -(row["rank_by"] or 0),
        )
    )
    best = rows[0] if rows[0]["rank_by"] is not None and not rows[0]["fault"] else None
    finding = _finding(best and summary_of(out / best["runs"][0]), len(rows))
    if unlike := _unlike([row for row in rows if row["rank_by"] is not None]):
        best, finding = None, f"None is the best, as their scores don't compare: they differ in {unlike}."
    return {
        "best": best and best["runs"][0],
        "finding": finding,
        "failed": len(errors),
        "settings": rows,
        "version": __version__,
    }


def _unlike(rows: list[dict[str, Any]]) -> str:
    """What makes these settings' scores measure different things, if anything."""
    if len({(row["measure"].endswith("estimates it"), "success" in row) for row in rows}) > 1:
        return "how they are scored"
    varied = (name for name in TASK_OPTIONS if len({repr(row["setting"].get(name)) for row in rows}) > 1)
    return ", ".join(varied)


def _as_judged(summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """As `auto` ranks: by the lower end of the judge's interval, less the log's own return."""
    verdicts = [each["verdict"] for each in summaries]
    if any(verdict["low"] is None for verdict in verdicts):
        return {"fault": "it was not judged"}
    faults = ["it breaks a limit" for verdict in verdicts if verdict["limits_kept"] is False]
    faults += [
        f"it does not pass the check {c['name']!r}"
        for each in summaries
        for c in each["checks"]
        if not c["passed"]
    ]
    gains = [verdict["low"] - verdict["logged_return"] for verdict in verdicts]
    return {"rank_by": statistics.mean(gains), "fault": faults[0] if faults else ""}


def _finding(best: Mapping[str, Any] | None, settings: int) -> str:
    """The best of many looks better than it is, so its verdict must hold with a wider interval."""
    if best is None:
        return "No setting finished with a score that can be trusted."
    if "data" not in best:
        return f"It is the best of {settings} on these episodes, so expect a little less on others."
    verdict, tail, normal = best["verdict"], (1 - CONFIDENCE) / 2, statistics.NormalDist()
    widening = normal.inv_cdf(tail / settings) / normal.inv_cdf(tail)
    low = verdict["estimated_return"] - widening * (verdict["estimated_return"] - verdict["low"])
    if verdict["outcome"] != "better":
        message = best.get("delivery", {}).get("message", "")  # absent before 0.4.0
        return f"Its verdict is {verdict['outcome']}. {message}".strip()
    if low > verdict["logged_return"]:
        return f"It is better than the log, even allowing for its being the best of {settings}."
    return f"By itself it would be better than the log, but as the best of {settings} it is unproven."
