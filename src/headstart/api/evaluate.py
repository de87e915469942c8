"""`hs.evaluate`"""

from collections.abc import Callable, Mapping
from typing import Any

from headstart.envs.adapter import Env
from headstart.evaluation.rollouts import Evaluation, RolloutConfig
from headstart.experiments.controllers import PolicyLike
from headstart.experiments.scoring import score_policy


def evaluate(
    policy: PolicyLike,
    env: str | Env,
    *,
    episodes: int = 10,
    seed: int = 0,
    epsilon: float = 0,
    max_steps: int | None = None,
    model: Any = None,
    env_option: Mapping[str, Any] | None = None,
    on_episode: Callable[[int], None] = lambda episode_count: None,
) -> Evaluation:
    """Run episodes in a Gymnasium environment, and return their returns.

    Args:
        policy: A run directory, "zero", "random", or a callable from an observation to an action.
            A callable's `reset()`, if it has one, is called before each episode.
        seed: Episode i is reset with `seed + i`.
        epsilon: The probability of a random action at each step.
        max_steps: Truncate episodes here.
        model: For the run of a planning method: its model, unless the environment has one.
        env_option: Keyword arguments of the environment.
    """
    config = RolloutConfig(episodes=episodes, seed=seed, epsilon=epsilon, max_steps=max_steps)
    return score_policy(policy, env, config, model, env_option, on_episode)
