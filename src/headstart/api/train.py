"""Training: from a method, and a log or an environment or both, to a run folder."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headstart.api.from_log import train_from_log
from headstart.api.methods import method_named
from headstart.api.publish import Run
from headstart.api.request import Request
from headstart.core.errors import InputError
from headstart.core.method import Method
from headstart.core.settings import Range, flag
from headstart.core.team import ALONE, Team
from headstart.data.log import Log
from headstart.data.options import LogOptions
from headstart.data.read import Location, read_log
from headstart.deploy.guards import Guards
from headstart.deploy.supplier import Supplier
from headstart.methods.online.interacting import Interacting
from headstart.methods.online.online import Online
from headstart.methods.planning.planner import Planner
from headstart.methods.residual.residual import Residual
from headstart.methods.world.world import WorldModel
from headstart.runs.auto import Auto
from headstart.runs.budget import Budget
from headstart.runs.folder import RunFolder
from headstart.runs.job import Callback, RunOptions
from headstart.runs.loop import Tick
from headstart.runs.many.cluster import Spreading
from headstart.runs.online.stepping import Stepping

if TYPE_CHECKING:
    from headstart.envs.adapter import AnyEnv


def train(
    method: Method[Any] | Auto | str,
    data: Log | Location | None = None,
    *,
    env: str | AnyEnv | None = None,
    out: Location | None = None,
    seed: int = 0,
    updates: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    history: int | str | Sequence[int] = (),
    judge: bool = True,
    force_onnx: bool = False,
    force: bool = False,
    tensorboard: bool = False,
    max_change: Mapping[Any, float] | None = None,
    fallback: Mapping[Any, float] | None = None,
    valid: Mapping[Any, Range] | None = None,
    bounds: Mapping[Any, Range] | None = None,
    rig: bool = False,
    init: Location | None = None,
    controller: Callable[[Any], Any] | Location | None = None,
    features: Callable[[Any], Any] | str | None = None,
    start_with: str | None = None,
    envs: int | None = None,
    max_steps: int | None = None,
    video: int | None = None,
    callback: Callback | None = None,
    every: int = 1000,
    on_tick: Callable[[Tick], None] = lambda tick: None,
    workers: int | None = None,
    cluster: str | None = None,
    team: Team = ALONE,
) -> Run:
    """Train `method` into the folder `out`. The same call again resumes that run.

    An offline method learns from `data` and is judged on it; `env` then only declares the actions.
    An online method learns in `env`, starting from `controller`, the run `init` or `data` if given.
    `callback` gets the policy after every `every` policy updates. The metrics that it returns are recorded.
    `workers` or a `cluster` train the candidates of `auto` side by side. `team` is for the command.
    """
    learner = method_named(method)() if isinstance(method, str) else method
    if isinstance(learner, Planner):
        raise InputError(
            f"{learner.name} plans in a model: call reach_goal, or reach_goal_in for an environment."
        )
    if isinstance(controller, str | os.PathLike) and Path(controller).exists():  # one of our own runs
        if init is not None:
            raise InputError("--init and --controller each name the first policy. Give one.")
        init, controller = controller, None
        if isinstance(learner, Auto) and not learner.candidates:  # `frugal` refuses those
            learner = Residual(**learner.as_dict())
    if force and init is None:
        raise InputError(
            "--force applies to a run given as --init or --controller. Did you mean --force-onnx?"
        )
    supplier = Supplier.of(controller, features)
    given: Any = dict(locals())  # each group of settings converts and checks its own
    request = Request(
        RunOptions(**RunOptions.share(given)),
        Budget(**Budget.share(given)),
        Guards(**Guards.share(given)),
        None if out is None else RunFolder.at(out, tensorboard),
        callback if team.leads else None,
        on_tick,
        team,
        Spreading(**Spreading.share(given)),
    )
    for name in (name for name in ("tensorboard", "video") if given[name] and out is None):
        raise InputError(f"{flag(name)} writes into the run's folder. Name one with --out.")
    stepping, ranges = Stepping(**Stepping.share(given)), LogOptions(bounds=given["bounds"]).bounds
    log = data if data is None or isinstance(data, Log) else read_log(data)
    log = log and log.bounded(ranges)

    # With a log, auto moves the machine only when it is given leave to.
    asked_to_step = env is not None and (
        log is None or request.budget.steps or stepping.as_dict() or supplier
    )
    if request.spreading.as_dict() and (asked_to_step or not isinstance(learner, Auto)):
        raise InputError(
            "--workers and --cluster spread the candidates of auto on a log. For seeds, add --seeds."
        )
    if isinstance(learner, WorldModel) and env is None and learner.action_repeat > 1:
        raise InputError("--action-repeat needs --env: in a log, each step has its own command.")
    goes_online = isinstance(learner, Interacting) and (
        env is not None or not log or isinstance(learner, Online)
    )
    if goes_online or (isinstance(learner, Auto) and asked_to_step):
        assert isinstance(learner, Interacting | Auto)
        if env is None:
            raise InputError(f"{learner.name} learns in an environment. Give one with --env.")
        from headstart.api.in_environment import train_in_environment

        return train_in_environment(learner, env, log, ranges, stepping, supplier, request)
    if log is None:
        raise InputError(f"{learner.name} learns from a log. Give one with --data.")
    for name in stepping.as_dict() | supplier.names():
        raise InputError(f"{flag(name)} is for learning in an environment: give an online method, and --env.")
    return train_from_log(learner, log, env, request)
