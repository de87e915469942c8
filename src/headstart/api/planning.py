"""Reaching a goal on a real system with a model of it that may be inaccurate."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from headstart.algorithms.base import AlgorithmConfig
from headstart.algorithms.planning.base import Planner
from headstart.algorithms.registry import METHODS, get_algorithm_class
from headstart.core.errors import InputError
from headstart.experiments.planning_artifacts import publish_planning_result
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from headstart.training.config import parse_run_config
from headstart.training.events import ProgressCallback, ignore_progress
from headstart.training.options import TrainingBudget
from headstart.training.planning.config import DEFAULT_MAX_STEPS, PlanningConfig
from headstart.training.planning.problem import (
    PlanningProblem,
    SystemCallbacks,
    adapt_reset,
    convert_to_start,
)
from headstart.training.planning.result import Journey
from headstart.training.planning.trainer import PlanningTrainer, open_planning_trainer
from headstart.training.runner import run_training

if TYPE_CHECKING:
    from headstart.envs.adapter import Env


def reach_goal(
    method: Planner | str,
    model: Any,
    execute: Callable[[Any], Any],
    start: Any,
    max_steps: int = DEFAULT_MAX_STEPS,
    *,
    reset: Callable[..., Any] | None = None,
    repetitions: int = 1,
    real_cost: Callable[[Any, Any, Any], float] | None = None,
    out: str | os.PathLike[str] | None = None,
    init: str | os.PathLike[str] | Journey | None = None,
    seed: int = 0,
    steps: int | None = None,
    minutes: float | None = None,
    render: str | os.PathLike[str] | None = None,
) -> Journey:
    """Control the real system from `start` until `model.is_goal` holds.

    An exception from the system propagates, with the result so far as its `journey` attribute.

    Args:
        method: A planner, or the name of one with its default options.
        model: Has `actions`, `step(state, action)`, `heuristic(state)` and `is_goal(state)`.
        execute: Applies an action to the real system, and returns its new state.
        start: The system's current state, or a `Start` with a goal.
        max_steps: The step limit of one episode.
        reset: Returns the system to a start, and returns it like `start`. It may take a `seed`.
        repetitions: The goal episodes of this call. More than one needs `reset`.
        real_cost: Maps (state, action, next_state) to the cost of a real step. Default: the model's cost.
        out: The run directory. A later call with the same one continues from what was learned.
        init: A planning run to warm-start from: its directory or its result.
        steps: The budget of real steps over the whole run.
        minutes: The budget of wall time over the whole run.
        render: "show" for the terminal, or the path of a .gif file. The model must have `render(state)`.
    """
    config = parse_run_config(
        {
            "method": _resolve_planner(method),
            "max_steps": max_steps,
            "repetitions": repetitions,
            "out": out,
            "init": init,
            "seed": seed,
            "steps": steps,
            "minutes": minutes,
            "render": str(render) if render else None,
        }
    )
    system = SystemCallbacks(execute, adapt_reset(reset, config.planning.seed) if reset else None, real_cost)
    problem = PlanningProblem(model, system, convert_to_start(start, "`start`"))
    trainer = PlanningTrainer(config, problem, include_previous_episodes=False)
    return run_training(trainer, publish_planning_result)


def reach_goal_in(
    method: Planner | str,
    env: str | Env | None = None,
    model: Any = None,
    *,
    env_option: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    init: str | os.PathLike[str] | Journey | None = None,
    on_progress: ProgressCallback = ignore_progress,
    process_group: ProcessGroup = SINGLE_PROCESS,
    **options: Any,
) -> Journey:
    """Run a planner on a Gymnasium environment, as `headstart train` does.

    Args:
        env: An id or an instance. If None, `model` must have `execute(action)` and `reset()`.
        model: An object or a "module:object" name. Default: the environment's own planning model.
        env_option: Keyword arguments of the environment.
        options: The run's options, such as `seed`, `repetitions`, `max_steps`, `steps` and `minutes`.
            Counts are totals, so repeating the call with the same `out` does only what remains.

    The other arguments are those of `reach_goal`.
    """
    known_keys = [*PlanningConfig.get_declared_options(), *TrainingBudget.get_declared_options()]
    for key in options:
        if key not in known_keys:
            raise InputError(f"reach_goal_in has no option {key!r}; expected one of {', '.join(known_keys)}.")
    options |= {
        "method": _resolve_planner(method),
        "env": env,
        "model": model,
        "env_option": dict(env_option or {}),
        "out": out,
        "init": init,
    }
    config = parse_run_config(options, on_progress=on_progress, process_group=process_group)
    with open_planning_trainer(config) as trainer:
        return run_training(trainer, publish_planning_result)


def _resolve_planner(method: object) -> Planner:
    if isinstance(method, str):
        method = get_algorithm_class(method)()
    if not isinstance(method, Planner):
        name = method.name if isinstance(method, AlgorithmConfig) else method
        planner_names = ", ".join(key for key, algorithm in METHODS.items() if issubclass(algorithm, Planner))
        raise InputError(f"{name} is not a planning method. Choose from {planner_names}.")
    return method
