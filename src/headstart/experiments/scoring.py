"""Scoring a policy, a controller or a planner's run in an environment."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from headstart.core.errors import InputError
from headstart.envs.adapter import Env, open_environment
from headstart.evaluation.rollouts import Evaluation, RolloutConfig, score_controller
from headstart.experiments.controllers import PolicyLike, create_environment_controller, load_run_policy
from headstart.runtime.controllers import EpsilonRandomController
from headstart.storage.run_directory import is_planner_run

DEFAULT_MAX_STEPS = 100_000  # for comparisons, where an episode might never end


def score_policy(
    policy: PolicyLike,
    env: str | Env,
    config: RolloutConfig,
    model: Any = None,
    env_options: Mapping[str, Any] | None = None,
    on_episode: Callable[[int], None] = lambda episode_count: None,
) -> Evaluation:
    """Implement `hs.evaluate`."""
    if not callable(policy) and is_planner_run(policy):
        return _score_planner(policy, env, config, model, env_options or {}, on_episode)
    if model is not None:
        raise InputError("--model is for the run of a planning method.")
    with open_environment(env, **env_options or {}) as environment:
        controller = create_environment_controller(policy, environment, config.seed)
        if config.epsilon:
            random_controller = create_environment_controller("random", environment, config.seed)
            controller = EpsilonRandomController(controller, random_controller, config.epsilon, config.seed)
        return score_controller(controller, environment, config, on_episode)


def score_run(run: Path, env: str, episode_count: int, seed: int, options: Mapping[str, Any]) -> Evaluation:
    """Score a run, taking from `options` only the `controller`, `features` or `model` that it needs."""
    from headstart.training.policy_loading import load_policy

    env_options = options.get("env_option")
    if is_planner_run(run):
        config = RolloutConfig(episodes=episode_count, seed=seed, max_steps=options.get("max_steps"))
        return score_policy(run, env, config, options.get("model"), env_options)
    settings = load_policy(run, force=True).metadata["settings"]
    controller, features = (
        options.get(key) if settings.get(key) else None for key in ("controller", "features")
    )
    policy = load_run_policy(run, controller, features, force=bool(options.get("force")))
    config = RolloutConfig(
        episodes=episode_count, seed=seed, max_steps=options.get("max_steps", DEFAULT_MAX_STEPS)
    )
    return score_policy(policy, env, config, env_options=env_options)


def _score_planner(
    run: str | os.PathLike[str],
    env: str | Env,
    config: RolloutConfig,
    model: Any,
    env_options: Mapping[str, Any],
    on_episode: Callable[[int], None],
) -> Evaluation:
    from headstart.training.planning.config import PlanningConfig
    from headstart.training.planning.environment import open_problem
    from headstart.training.planning.evaluation import evaluate_planner_file
    from headstart.training.planning.planner_file import read_planner_file

    if config.epsilon:
        raise InputError(f"--epsilon {config.epsilon:g} is for policies, and {run} is a planner's run.")
    planner_file = read_planner_file(run)
    with open_problem(env, model, env_options, PlanningConfig(seed=config.seed)) as problem:
        return evaluate_planner_file(planner_file, problem, config, on_episode)
