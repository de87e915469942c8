"""Batches of environments that are stepped together. Each environment runs one episode after another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, NamedTuple, final

import gymnasium
import numpy as np
from gymnasium.experimental.functional import FuncEnv
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from headstart.core.errors import InputError
from headstart.envs.adapter import Env, cast_action, needs_render_mode, open_environment


class StepResult(NamedTuple):
    obs: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]


class ActionRepeat(NamedTuple):
    """An action is held for `step_count` steps, or until an observation is invalid."""

    step_count: int
    is_valid_observation: Callable[[Any], bool]


class EnvironmentBatch(ABC):
    """An environment is reset only when it is about to be stepped."""

    controls_resets: ClassVar[bool]  # whether the caller seeds each episode, and may end one early

    def __init__(self, env: Any, count: int) -> None:
        self.env, self.count = env, count  # `env` is the first environment, or the vector environment
        self.step_count = 0  # completed steps, summed over the environments

    @property
    def name(self) -> str:
        return self.env.spec.id if self.env.spec else type(self.env.unwrapped).__name__

    @property
    def is_reproducible(self) -> bool:
        """Whether a seed and the same actions may reproduce an episode. With a live camera they can't."""
        return self.controls_resets and not self.env.has_wrapper_attr("is_live")

    @abstractmethod
    def start_episodes(self, seeds: Mapping[int, int]) -> Iterator[tuple[int, Any]]:
        """Yield (index, first observation) for each environment in `seeds` that can start an episode now."""

    @abstractmethod
    def step_environments(
        self, actions: Sequence[Any], repeat: ActionRepeat
    ) -> Iterator[tuple[int, StepResult]]:
        """Yield (index, result) for each environment that takes a step, rather than an automatic reset."""

    @abstractmethod
    def get_method(self, name: str) -> Callable[..., Any] | None:
        """Return the environment's own method `name`, or None if it has none."""


@final
class SequentialEnvironmentBatch(EnvironmentBatch):
    """Plain environments, stepped one after another."""

    controls_resets = True

    def __init__(self, envs: Sequence[Env]) -> None:
        super().__init__(envs[0], len(envs))
        self.envs, self._action_space = envs, envs[0].action_space

    def start_episodes(self, seeds: Mapping[int, int]) -> Iterator[tuple[int, Any]]:
        return ((index, self.envs[index].reset(seed=seed)[0]) for index, seed in seeds.items())

    def step_environments(
        self, actions: Sequence[Any], repeat: ActionRepeat
    ) -> Iterator[tuple[int, StepResult]]:
        return ((index, self.repeat_action(index, action, repeat)) for index, action in enumerate(actions))

    def repeat_action(self, index: int, action: Any, repeat: ActionRepeat) -> StepResult:
        """Hold `action` in the environment `index`. Return the last result, with the sum of the rewards."""
        total_reward = 0.0
        for remaining_steps in reversed(range(repeat.step_count)):
            env_action = cast_action(action, self._action_space)
            obs, reward, terminated, truncated, info = self.envs[index].step(env_action)
            total_reward += np.asarray(reward, float).item()
            self.step_count += 1
            if terminated or truncated or (remaining_steps and not repeat.is_valid_observation(obs)):
                break
        return StepResult(obs, total_reward, bool(terminated), bool(truncated), info)

    def get_method(self, name: str) -> Callable[..., Any] | None:
        return self.env.get_wrapper_attr(name) if self.env.has_wrapper_attr(name) else None


@final
class VectorEnvironmentAdapter(EnvironmentBatch):
    """A Gymnasium vector environment, in any of its three autoreset modes."""

    controls_resets = False

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env, env.num_envs)
        self._action_space = env.single_action_space
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._observations: list[Any] = []  # the latest of each environment
        self._needs_reset = np.zeros(self.count, bool)
        self._final_observations: dict[int, Any] = {}  # of each environment's previous episode

    def start_episodes(self, seeds: Mapping[int, int]) -> Iterator[tuple[int, Any]]:
        if not self._observations:
            self._observations = self._split_observations(self.env.reset(seed=seeds[0])[0])
        elif self._mode == AutoresetMode.DISABLED and self._needs_reset.any():
            obs, _ = self.env.reset(options={"reset_mask": self._needs_reset.copy()})
            self._observations = self._split_observations(obs)
            self._needs_reset[:] = False
        return ((index, self._observations[index]) for index in seeds if not self._needs_reset[index])

    def step_environments(
        self, actions: Sequence[Any], repeat: ActionRepeat
    ) -> Iterator[tuple[int, StepResult]]:
        env_actions = [cast_action(action, self._action_space) for action in actions]
        obs, rewards, terminated, truncated, infos = self.env.step(
            np.array(env_actions, self.env.action_space.dtype)
        )
        stepped_indices = np.flatnonzero(~self._needs_reset).tolist()
        self._observations = self._split_observations(obs)
        self.step_count += len(stepped_indices)
        has_ended = np.logical_or(terminated, truncated)
        is_reset_already = self._mode == AutoresetMode.SAME_STEP
        self._needs_reset = has_ended & (not is_reset_already)
        for index in stepped_indices:
            next_obs, step_infos = self._observations[index], infos
            if is_reset_already and has_ended[index]:
                next_obs, step_infos = infos["final_obs"][index], infos["final_info"]
                self._validate_final_observation(next_obs, index)
            flags = bool(terminated[index]), bool(truncated[index])
            yield index, StepResult(next_obs, float(rewards[index]), *flags, _select_info(step_infos, index))

    def get_method(self, name: str) -> Callable[..., Any] | None:
        call = getattr(self.env.unwrapped, "call", None)
        if call is None or not call("has_wrapper_attr", name)[0]:
            return None
        return lambda *arguments: call(name, *arguments)[0]

    def _validate_final_observation(self, obs: Any, index: int) -> None:
        """Detect an array that `reset` reuses: Gymnasium resets without copying the final observation."""
        is_reused = isinstance(obs, np.ndarray) and obs is self._final_observations.get(index)
        if is_reused and np.array_equal(obs, self._observations[index]):
            raise InputError(
                "The environment's reset() overwrites the array of its final observation, which the "
                "same-step mode then loses. Return a copy from step(), or use another autoreset_mode."
            )
        self._final_observations[index] = obs

    def _split_observations(self, obs: Any) -> list[Any]:
        return list(iterate(self.env.observation_space, obs))


def _select_info(infos: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return one environment's info. A vector environment marks each key's presence in the mask `_key`."""
    present_keys = (key for key in infos if f"_{key}" in infos and infos[f"_{key}"][index])
    return {
        key: _select_info(infos[key], index) if isinstance(infos[key], dict) else infos[key][index]
        for key in present_keys
    }


@contextmanager
def open_environment_batch(
    env: Any, count: int, is_hardware: bool, records_video: bool = False
) -> Iterator[EnvironmentBatch]:
    """Open `count` copies of `env`: a Gymnasium id, environment, vector environment or `FuncEnv`."""
    if is_hardware and (count > 1 or isinstance(env, VectorEnv)):
        raise InputError("--rig takes one plain environment: a vector environment resets automatically.")
    if isinstance(env, FuncEnv):
        from gymnasium.envs.functional_jax_env import FunctionalJaxEnv

        with ExitStack() as stack:
            envs: list[Env] = [stack.enter_context(FunctionalJaxEnv(env)) for _ in range(count)]
            yield SequentialEnvironmentBatch(envs)
    elif count > 1 and not isinstance(env, str):
        raise InputError("--envs makes copies from an id. Give one, or a vector environment without --envs.")
    elif isinstance(env, VectorEnv):
        yield VectorEnvironmentAdapter(env)
    elif isinstance(env, str | gymnasium.Env):
        options = {"render_mode": "rgb_array"} if records_video and needs_render_mode(env) else {}
        with ExitStack() as stack:
            envs = [stack.enter_context(open_environment(env, **options)) for _ in range(count)]
            yield SequentialEnvironmentBatch(envs)
    else:
        raise InputError(f"--env is {env!r:.60}; expected a Gymnasium id or environment.")
