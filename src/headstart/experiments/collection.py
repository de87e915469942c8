"""Recording a controller's episodes in an environment as a log."""

import sys
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from headstart.core.config import Config, declare_option
from headstart.core.errors import InputError
from headstart.core.spaces import MAX_MAGNITUDE, ActionSpace, Space
from headstart.data.log import Log
from headstart.data.write import write_log_with_fallback
from headstart.envs import adapter
from headstart.evaluation.rollouts import EnvStep, iterate_episode
from headstart.experiments.controllers import PolicyLike, create_environment_controller


class CollectionConfig(Config):
    step_count: int = declare_option(1, "The exact number of environment steps.", key="steps", at_least=1)
    seed: int = declare_option(0, "Episode i is reset with this seed plus i.", at_least=0)


def collect_log(
    policy: PolicyLike,
    env: str | adapter.Env,
    config: CollectionConfig,
    output_path: Path | None,
    on_step: Callable[[int], None],
) -> Log:
    """Implement `hs.collect`."""
    steps: list[EnvStep] = []
    with adapter.open_environment(env) as environment:
        controller = create_environment_controller(policy, environment, config.seed)
        spaces = adapter.get_observation_space(environment), adapter.get_action_space(environment)
        spaces[1].validate_bounded()
        try:
            for seed in count(config.seed):
                for step in iterate_episode(controller, environment, seed, config.step_count - len(steps)):
                    _validate_finite(step, len(steps) + 1)
                    steps.append(step)
                    on_step(len(steps))
                if len(steps) == config.step_count:
                    break
        finally:
            if steps:
                log = _build_log(steps, *spaces)
                if output_path is not None:
                    write_log_with_fallback(log, output_path)
                    if error := sys.exception():
                        error.add_note(f"The steps that were taken are saved in {output_path}.")
    return log


def _validate_finite(step: EnvStep, step_number: int) -> None:
    for obs in (step.obs, step.next_obs):
        for values in obs.values() if isinstance(obs, dict) else [obs]:
            if not (np.abs(np.asarray(values, float)) < MAX_MAGNITUDE).all():
                raise InputError(
                    f"The environment returned an observation that is not finite at step {step_number}: "
                    f"{values!r:.80}."
                )


def _build_log(steps: Sequence[EnvStep], observation_space: Space, action_space: ActionSpace) -> Log:
    def stack_observations(rows: Any) -> Any:
        return {key: [row[key] for row in rows] for key in rows[0]} if isinstance(rows[0], dict) else rows

    obs, action, reward, next_obs, terminated, truncated, _ = zip(*steps, strict=True)
    return Log.from_arrays(
        stack_observations(obs),
        np.reshape(action, (len(steps), -1)),
        reward,
        stack_observations(next_obs),
        terminated,
        truncated,
        observation_space=observation_space,
        action_space=action_space,
    )
