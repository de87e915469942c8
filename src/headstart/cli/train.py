"""headstart train"""

import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

from headstart.api.from_options import log_of, method_of, require_known, run_options, train_as
from headstart.api.methods import METHODS, method_named
from headstart.api.seeds import Seeding, train_seeds
from headstart.cli.arguments import Parser, add_supplied, add_task, find_modules_here
from headstart.cli.compare import print_table
from headstart.cli.delivery import format_delivery
from headstart.cli.progress import bars, training_bars
from headstart.core.errors import HeadstartError, InputError
from headstart.core.settings import env_options, flag, read_config
from headstart.core.team import Team
from headstart.data.options import LogOptions
from headstart.envs.camera.options import CameraOptions
from headstart.envs.camera.wrapper import filmed
from headstart.judge.delivery import Delivery
from headstart.methods.planning.planner import Planner
from headstart.runs.folder import POLICY, REPORT
from headstart.runs.many.children import end_children_on_termination
from headstart.runs.many.cluster import Spreading
from headstart.runs.many.teams import Teaming, joined, launch

MANY = (Seeding, Teaming, Spreading)


def run(arguments: Sequence[str]) -> int | None:
    options = _options(arguments)
    method = method_of(options)
    if "out" not in options:
        raise InputError("Name the run's folder with --out.")
    find_modules_here(*(options.get(name, "") for name in ("env", "model", "controller", "features")))
    teaming, out = Teaming(**Teaming.share(options)), Path(options["out"])
    launches = not teaming.launcher() and (teaming.processes or 1) > 1
    if launches or teaming.launcher():
        for name in (name for name in ("seeds", "rig", "camera", "workers", "cluster") if options.get(name)):
            raise InputError(
                f"{flag(name)} doesn't go with several processes for one learner. Give --processes 1."
            )
    for name in (name for name in ("seeds", "envs") if name in options and CameraOptions.share(options)):
        raise InputError(f"A camera sees one machine in one run, so it doesn't go with {flag(name)}.")
    if launches or "seeds" in options:
        end_children_on_termination()
    if launches:
        return launch(["train", *arguments], teaming.processes or 1)
    if "seeds" in options:
        _train_seeds(options, out)
        return None
    if isinstance(method, Planner) and Spreading.share(options):
        raise InputError("--workers runs several seeds at a time, so it goes with --seeds.")
    with joined(teaming, out) as team:
        summary = _train(options, team)
        if team.leads:
            _print_result(summary, out)
    return None


def _train(options: dict[str, Any], team: Team) -> dict[str, Any]:
    log, silent = log_of(options), options.get("render") == "show" or not team.leads
    try:
        with (
            nullcontext(lambda _: None) if silent else training_bars() as on_tick,
            redirect_stdout(sys.stderr),  # an environment may print
            filmed(options) as env,
        ):
            return train_as(options | ({"env": env} if env else {}), log, on_tick, team)
    except Exception as error:
        if isinstance(error, HeadstartError | OSError) or not hasattr(error, "journey"):
            raise
        notes = getattr(error, "__notes__", ())  # only a team's first process has any
        raise HeadstartError(" ".join([f"The run stopped on {error!r}.", *notes])) from error


def _train_seeds(options: dict[str, Any], out: Path) -> None:
    count = Seeding(seeds=options["seeds"]).seeds or 1
    given = {name: value for name, value in options.items() if name not in ("config", *Teaming.names())}
    with bars() as show:
        summary = train_seeds(**given, on_seed=lambda done: show("seeds", done / count, f"{done} of {count}"))
    print_table([summary | {"run": str(out)}])
    print(f"Report:  {out / REPORT}")
    for seed in summary["seeds"]:
        if "delivery" in seed:  # a planner has none
            for line in format_delivery(seed, out / seed["run"]):
                print(f"{seed['run']}: {line}")


def _print_result(summary: dict[str, Any], out: Path) -> None:
    for note in summary["notes"]:
        print(f"note: {note}", file=sys.stderr)
    if "finding" in summary:
        print(*_planned(summary), f"Learned: {out / POLICY}", sep="\n")
    else:
        print(*(_in_environment if "episodes" in summary else _from_log)(summary), sep="\n")
    print(f"Report:  {out / REPORT}")
    if "delivery" in summary:
        print(*format_delivery(summary, out), sep="\n")


def _from_log(summary: dict[str, Any]) -> list[str]:
    method, transitions = summary["method"], summary["data"]["transitions"]
    delivery, verdict = Delivery.from_dict(summary["delivery"]), summary["verdict"]
    kept = f", which kept {summary['kept']}," if summary["kept"] != method and delivery.is_loadable else ""
    reason = f" {verdict['reason']}" if delivery.is_loadable else ""  # otherwise the last lines give it
    return [
        f"Trained {method}{kept} on {transitions:,} transitions in {summary['seconds']:.0f} s.",
        f"Verdict: {delivery.evaluation}.{reason}",
    ]


def _in_environment(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"Trained {summary['method']} on {summary['real_steps']:,} real steps in {summary['seconds']:.0f} s."
    ]
    if summary["episodes"]:
        lines.append(
            f"The latest episodes earned {summary['recent_return']:.4g} on average, while exploring."
        )
    if "outcome" in summary:
        lines.append(summary["outcome"])
    return lines


def _planned(summary: dict[str, Any]) -> list[str]:
    return [
        summary["finding"],
        f"In all: {summary['real_steps']:,} real steps and {summary['model_steps']:,} in the model, "
        f"in {summary['seconds']:.1f} s. Places where the model was wrong: {summary['wrong_places']:,}.",
    ]


def _options(arguments: Sequence[str]) -> dict[str, Any]:
    """The config file's options under the flags. The method decides what flags there are."""
    first_look = Parser("train", add_help=False)
    first_look.add_argument("--config")
    config = first_look.options(arguments, allow_others=True).get("config")
    options = read_config(Path(config)) if config else {}
    if arguments and not arguments[0].startswith("-"):
        options["method"], *arguments = arguments
    flags = _parser(options.get("method")).options(arguments, allow_others="method" not in options)
    if "method" not in options:
        raise InputError(f"Name a method first: `headstart train {'|'.join(METHODS)} ...`.")
    plans = issubclass(method_named(str(options["method"])), Planner)
    require_known(options, config, *MANY, *([] if plans else [CameraOptions]))
    options |= flags
    return options | ({"env_option": env_options(options)} if "env_option" in options else {})


def _parser(method: str | None) -> Parser:
    parser, kind = Parser("train"), method_named(str(method or "auto"))
    plans = issubclass(kind, Planner)
    source = "[--env ID] [--model module:object]" if plans else "[--data LOG...] [--env ID]"
    parser.usage = f"headstart train {method or '|'.join(METHODS)} {source} --out RUN [options]"
    parser.epilog = None if method else "`headstart train METHOD --help` adds that method's options."
    parser.add_argument("--out", metavar="RUN", help="The run's folder. Using it again resumes the run.")
    parser.add_argument(
        "--env",
        metavar="ID",
        help="A Gymnasium id to learn in. For an offline method it only declares the actions.",
    )
    parser.add_argument("--preset", metavar="paper", help="The published settings instead of our defaults.")
    parser.add_argument("--config", metavar="FILE.toml", help="The same options from a file. Flags win.")
    if plans:
        add_task(parser)
        parser.add_argument("--init", metavar="RUN", help="Start from what another planning run learned.")
    else:
        parser.add_argument("--data", nargs="+", action="extend", metavar="LOG", help="Tables, or data sets.")
        add_supplied(parser)
        parser.add_settings("log options", LogOptions)
        parser.add_settings("camera", CameraOptions)
    parser.add_settings("run options", *run_options(kind)[1])
    parser.add_settings("several processes", *MANY)
    if method:
        parser.add_settings(f"{kind.name} options", kind)
    return parser
