"""headstart evaluate"""

import json
import statistics
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

from headstart.cli.arguments import Parser, add_force, add_supplied, add_task, find_modules_here, policy_named
from headstart.cli.progress import bars, training_bars
from headstart.core.errors import InputError
from headstart.core.settings import env_options, flag, read_config
from headstart.data.options import LogOptions
from headstart.deploy.archive import is_planner
from headstart.envs.camera.options import CameraOptions
from headstart.envs.camera.wrapper import filmed
from headstart.judge.rollouts import Trial


def run(arguments: Sequence[str]) -> None:
    parser = Parser("evaluate")
    parser.add_argument(
        "policy", metavar="RUN|zero|module:function", help="A run, no action, or your controller."
    )
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--env", metavar="ID", help="A Gymnasium id, or module:Id.")
    where.add_argument("--data", nargs="+", action="extend", metavar="LOG", help="Judge it from these logs.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    parser.add_argument(
        "--planner",
        action="store_true",
        help="Act with the planner of a planet run, in place of its distilled policy.",
    )
    parser.add_settings("episodes", Trial)
    parser.add_settings("camera", CameraOptions)
    parser.add_settings("log options, by default those of the run", LogOptions)
    add_supplied(parser)
    add_force(parser)
    add_task(parser)
    options = parser.options(arguments)
    if "env" in options and (unused := LogOptions.share(options)):
        raise InputError(
            f"{flag(next(iter(unused)))} says how to read a log, so it goes with --data, not --env."
        )
    if (unused := CameraOptions.share(options)) and ("data" in options or is_planner(options["policy"])):
        raise InputError(f"{flag(next(iter(unused)))} goes with --env, and with no run of a planning method.")

    find_modules_here(options.get("env", ""), options.get("model", ""))
    trial = Trial(**Trial.share(options))
    with redirect_stdout(sys.stderr):  # whatever the user's code prints is not our result
        result, lines = _in_environment(options, trial) if "env" in options else _on_log(options, trial)
    print(json.dumps(result) if options.get("json") else "\n".join(lines))


def _in_environment(options: dict[str, Any], trial: Trial) -> tuple[dict[str, Any], list[str]]:
    from headstart.api.evaluate import evaluate

    with bars() as show, filmed(options, **env_options(options)) as env:
        result = evaluate(
            policy_named(options),
            env,
            **asdict(trial),
            model=options.get("model"),
            env_option=env_options(options),
            on_episode=lambda done: show("episodes", done / trial.episodes, f"{done} of {trial.episodes}"),
        )
    lines = [f"Mean return over {trial.episodes} episodes: {result.mean_return:.5g}"]
    if trial.episodes > 1:
        lines[0] += f" ± {statistics.stdev(result.returns) / trial.episodes**0.5:.3g} (standard error)"
    if result.success_rate is not None:
        lines.append(f"Success rate: {result.success_rate:.0%}")
    if result.fallback_steps:
        lines.append(f"The guards gave the fallback on {result.fallback_steps} of {result.steps} steps.")
    return {name: value for name, value in asdict(result).items() if value is not None}, lines


def _on_log(options: dict[str, Any], trial: Trial) -> tuple[dict[str, Any], list[str]]:
    from headstart.api.judge import judge_on_log
    from headstart.data.read import read_log
    from headstart.runs.folder import CONFIG

    config, reading = Path(options["policy"], CONFIG), LogOptions.share(options)
    if not reading and config.is_file():
        reading = LogOptions.share(read_config(config))
    log = read_log(options["data"], **reading)
    with training_bars() as on_tick:
        result = judge_on_log(policy_named(options), log, seed=trial.seed, on_tick=on_tick)
    lines = [f"Verdict: {result['verdict']['outcome']}. {result['verdict']['reason']}"]
    lines += [
        f"  {check['status'] if check['passed'] else check['status'].upper():<7}  {check['finding']}"
        for check in result.get("checks", ())
    ]
    return result, [*lines, *result.get("departures", ())]
