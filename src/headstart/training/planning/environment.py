"""Planning problems from a built-in task, a Gymnasium environment or a model with its own system."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium

from headstart.core.errors import InputError
from headstart.core.imports import import_object
from headstart.core.initial_condition import Start
from headstart.core.observation_keys import DESIRED_GOAL
from headstart.envs.adapter import Env, open_environment
from headstart.envs.planning.base import PlanningEnvironment
from headstart.search.states import copy_state, make_hashable
from headstart.training.planning.config import DEFAULT_MAX_STEPS, PlanningConfig
from headstart.training.planning.problem import (
    PlanningProblem,
    SystemCallbacks,
    adapt_reset,
    convert_to_start,
)


@contextmanager
def open_problem(
    env: str | Env | None, model: Any, env_options: Mapping[str, Any], config: PlanningConfig
) -> Iterator[PlanningProblem]:
    """Open the real system, and reset it with `config.seed`.

    Args:
        env: The real system. If None, `model` must have `execute` and `reset`.
        model: An object or a "module:object" name. If None, the environment's `planning_model`.
    """
    names = {key: value for key, value in (("env", env), ("model", model)) if isinstance(value, str)}
    source_options = names | {"env_option": dict(env_options)}
    if isinstance(model, str):
        model = import_object(model)
    if env is None:
        yield _create_problem_from_model(model, config.seed, source_options)
        return
    render_options = {"render_mode": "rgb_array"} if config.render_target else {}
    with open_environment(env, **render_options | dict(env_options)) as environment:
        unwrapped = environment.unwrapped
        if (model := model or getattr(unwrapped, "planning_model", None)) is None:
            raise InputError(f"{env} has no planning_model. Give your model with --model module:object.")
        task = unwrapped if isinstance(unwrapped, PlanningEnvironment) else None
        system = (
            _create_task_callbacks(task) if task else GymnasiumSystemAdapter(environment, model).callbacks
        )
        assert system.reset is not None
        can_render = task is not None or environment.render_mode == "rgb_array"
        step_limit = environment.spec.max_episode_steps if environment.spec else None
        yield PlanningProblem(
            model=model,
            system=system,
            start=convert_to_start(system.reset(config.seed), "reset"),
            source_options=source_options,
            render_frame=(lambda state: unwrapped.render()) if can_render else None,
            environment=task,
            default_max_steps=step_limit or DEFAULT_MAX_STEPS,
        )


def _create_problem_from_model(model: Any, seed: int, source_options: Mapping[str, Any]) -> PlanningProblem:
    if not (hasattr(model, "execute") and hasattr(model, "reset")):
        raise InputError(
            "Name the real system with --env, or give a --model that has execute(action) and reset()."
        )
    reset = adapt_reset(model.reset, seed)
    system = SystemCallbacks(model.execute, reset, getattr(model, "real_cost", None))
    return PlanningProblem(model, system, convert_to_start(reset(None), "reset"), source_options)


def _create_task_callbacks(task: PlanningEnvironment) -> SystemCallbacks:
    def set_state(state: Any) -> None:
        task.state = state

    return SystemCallbacks(task.execute, task.start_episode, task.real_cost, set_state)


class GymnasiumSystemAdapter:
    """Presents a Gymnasium environment as the real system.

    The model's action i is the environment's i-th discrete action, unless the model's actions are already
    members of the environment's action space.
    """

    def __init__(self, env: Env, model: Any) -> None:
        self._env = env
        self._convert_observation = getattr(model, "state_of", _select_state)
        self._model_accepts_goals = hasattr(model, "with_goal")
        self._env_actions = _map_discrete_actions(list(getattr(model, "actions", ())), env.action_space)
        self._seed: int | None = None
        self._is_episode_over = self._is_terminated = False
        self.callbacks = SystemCallbacks(
            execute=self._execute_action,
            reset=self._reset_environment,
            real_cost=getattr(model, "real_cost", None),
            is_episode_over=lambda: self._is_episode_over,
            is_terminated=lambda: self._is_terminated,
        )

    def _reset_environment(self, seed: int | None) -> Start:
        if seed is not None:
            self._seed = seed
        self._is_episode_over = False
        obs = self._env.reset(seed=self._seed)[0]
        goal = obs[DESIRED_GOAL] if _has_goal(obs) and self._model_accepts_goals else None
        return Start(self._convert_observation(obs), goal)

    def _execute_action(self, action: Any) -> Any:
        env_action = self._env_actions[make_hashable(action)] if self._env_actions else copy_state(action)
        obs, _, terminated, truncated, _ = self._env.step(env_action)
        self._is_episode_over, self._is_terminated = terminated or truncated, terminated
        return self._convert_observation(obs)


def _map_discrete_actions(model_actions: list[Any], space: gymnasium.Space[Any]) -> dict[Hashable, int]:
    """Return the environment's action for each of the model's, or {} if no translation is needed."""
    if not isinstance(space, gymnasium.spaces.Discrete) or all(map(space.contains, model_actions)):
        return {}
    if len(model_actions) != space.n:
        raise InputError(f"The model has {len(model_actions)} actions, and the environment has {space.n}.")
    return {make_hashable(action): int(space.start) + index for index, action in enumerate(model_actions)}


def _has_goal(obs: Any) -> bool:
    return isinstance(obs, Mapping) and DESIRED_GOAL in obs


def _select_state(obs: Any) -> Any:
    return obs["observation"] if _has_goal(obs) else obs
