"""Running and scoring a controller in an environment."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from headstart.core.config import Config, declare_option
from headstart.core.controller import Controller
from headstart.core.errors import InputError
from headstart.envs.adapter import Env, conform_action, get_action_space


class EnvStep(NamedTuple):
    obs: Any
    action: Any
    reward: float
    next_obs: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class RolloutConfig(Config):
    """Options for scoring a controller in an environment."""

    episode_count: int = declare_option(10, "Number of episodes.", key="episodes", at_least=1)
    seed: int = declare_option(0, "Episode i is reset with this seed plus i.", at_least=0)
    epsilon: float = declare_option(
        0.0, "Probability of a random action at each step.", at_least=0, at_most=1
    )
    max_steps: int | None = declare_option(None, "Truncate episodes after this many steps.", at_least=1)


@dataclass(frozen=True)
class Evaluation:
    """The result of `hs.evaluate`. Returns are undiscounted."""

    mean_return: float
    returns: list[float]
    steps: int
    fallback_steps: int  # steps at which a guard replaced the action with the fallback
    success_rate: float | None  # at the last step, if the environment reports success


def iterate_episode(
    controller: Controller, env: Env, seed: int, max_steps: int | None = None
) -> Iterator[EnvStep]:
    """Reset `env` with `seed` and yield each step of one episode.

    Observations are copied, because an environment may reuse its arrays and a controller may modify them.
    """
    get_action_space(env)  # rejects an unsupported space before the plant is touched
    obs = copy.deepcopy(env.reset(seed=seed)[0])
    controller.reset_state()
    for step_count in count(1):
        action = conform_action(controller.select_action(copy.deepcopy(obs)), env)
        next_obs, reward, terminated, truncated, info = env.step(copy.copy(action))
        next_obs, truncated = copy.deepcopy(next_obs), truncated or step_count == max_steps
        reward = np.asarray(reward, float).item()
        if not np.isfinite(reward):
            raise InputError(
                f"env.step() returned reward={reward} at step {step_count} after a reset with seed {seed}; "
                "expected a finite number."
            )
        yield EnvStep(obs, action, reward, next_obs, bool(terminated), bool(truncated), info)
        if terminated or truncated:
            return
        obs = next_obs


def score_controller(
    controller: Controller, env: Env, config: RolloutConfig, on_episode: Callable[[int], None]
) -> Evaluation:
    """Run `config.episode_count` episodes. `on_episode` receives the number completed so far.

    `config.epsilon` is not applied here: wrap `controller` in an `EpsilonRandomController`.
    """
    returns, successes, step_count, fallback_count = [], [], 0, 0
    for episode_index in range(config.episode_count):
        episode_return = 0.0
        for step in iterate_episode(controller, env, config.seed + episode_index, config.max_steps):
            episode_return += step.reward
            step_count += 1
            if not controller.ok:
                fallback_count += 1
        returns.append(episode_return)
        if (success := step.info.get("is_success", step.info.get("success"))) is not None:
            successes.append(bool(success))
        on_episode(episode_index + 1)
    success_rate = sum(successes) / config.episode_count if successes else None
    return Evaluation(float(np.mean(returns)), returns, step_count, fallback_count, success_rate)
