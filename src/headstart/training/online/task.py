"""What stays fixed while an algorithm learns in an environment: its inputs, guards and random streams."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.observation_keys import ACTION_HISTORY
from headstart.core.spaces import ActionSpace, Box, Space, split_observation
from headstart.core.task_spec import TaskSpec
from headstart.envs.goal_relabeling import GoalRelabeler
from headstart.export.deployed_policy import DeployedPolicy
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from headstart.policies.augmentation import AugmentedObservationPolicy, ObservationAugmenter
from headstart.policies.base import Policy
from headstart.policies.constant import ConstantPolicy
from headstart.policies.guards import GuardedPolicy, create_guarded_policy
from headstart.policies.safety_config import SafetyConfig
from headstart.policies.wrappers import ActionRepeatPolicy
from headstart.runtime.external_inputs import ExternalInputs
from headstart.training.options import EnvironmentConfig


class RandomStream(IntEnum):
    """Independent streams of random numbers. The values are part of every seed."""

    UPDATES = 0
    ACTIONS = 1
    RESETS = 2
    HOST = 3
    TRIALS = 4


@dataclass(frozen=True)
class OnlineTask:
    augmenter: ObservationAugmenter
    guards: GuardedPolicy  # around a placeholder policy
    seed: int = 0
    environment: EnvironmentConfig = field(default_factory=EnvironmentConfig)
    environment_count: int = 1
    max_episode_steps: int | None = None  # the lower of --max-steps and the environment's own limit
    external_inputs: ExternalInputs = field(default_factory=lambda: ExternalInputs({}))
    goal_relabeler: GoalRelabeler | None = None
    process_group: ProcessGroup = SINGLE_PROCESS

    @classmethod
    def from_spaces(
        cls,
        observation_space: Space,
        action_space: ActionSpace,
        *,
        safety: SafetyConfig | None = None,
        sentinel_values: Sequence[float] = (),
        history: Sequence[str | int] = (),
        has_base_policy: bool = False,
        includes_timestep: bool = False,
        **fields: Any,
    ) -> Self:
        """Build the augmenter and the guards.

        Args:
            observation_space: Including the subspaces of any external inputs.
            history: The value of --history.
            has_base_policy: Reserve an input for its action. `replace_base_policy` must follow.
            fields: The other fields of the task.
        """
        if "auto" in history:
            raise InputError("--history auto needs a log. In an environment, give a number of steps.")
        observation_history, action_history = (int(history[0]), int(history[-1])) if history else (0, 0)
        placeholder = ConstantPolicy(action_space.get_neutral_action())
        spec = TaskSpec.from_spaces(observation_space, action_space)
        guards = create_guarded_policy(placeholder, safety or SafetyConfig(), spec, sentinel_values)
        if guards.is_rate_limited:  # the previous action is then part of the Markov state
            action_history = max(action_history, 1)
        augmenter = ObservationAugmenter(
            base_policy=placeholder if has_base_policy else None,
            observation_space=observation_space,
            action_space=action_space,
            observation_history_length=observation_history,
            action_history_length=action_history,
            includes_timestep=includes_timestep,
        )
        return cls(augmenter, guards, **fields)

    @property
    def observation_space(self) -> Space:
        return self.augmenter.observation_space

    @property
    def action_space(self) -> ActionSpace:
        return self.augmenter.action_space

    @property
    def spec(self) -> TaskSpec:
        """The task as the algorithm sees it, with augmented observations."""
        space = self.action_space
        spec = TaskSpec.from_spaces(self.augmenter.augmented_space, space)
        spec = replace(spec, max_episode_steps=self.max_episode_steps)
        if not self.guards.is_rate_limited:
            return spec
        assert isinstance(space, Box)
        ranges = np.maximum(np.subtract(space.high, space.low), 1e-30)
        encoded_limits = np.maximum(2 * self.guards.max_change / ranges, 1e-6)
        return replace(spec, max_action_change=tuple(encoded_limits.tolist()))

    def replace_base_policy(self, base_policy: DeployedPolicy, action_repeat: int) -> Self:
        """It is queried every `action_repeat` steps, so its own repeat count is divided by that."""
        policy = base_policy.guarded_policy.policy
        if isinstance(policy, ActionRepeatPolicy):
            if policy.repeat_count % action_repeat:
                raise InputError(
                    f"--action-repeat is {action_repeat}; expected a divisor of {policy.repeat_count}, "
                    "the action repeat of the --init run."
                )
            policy = replace(policy, repeat_count=policy.repeat_count // action_repeat)
        augmenter = replace(
            self.augmenter, base_policy=policy, base_observation_space=base_policy.observation_space
        )
        return replace(self, augmenter=augmenter)

    def get_key_data(self, stream: RandomStream) -> NDArray[np.uint32]:
        return np.array([self.seed, self._get_stream_index(stream)], np.uint32)

    def compute_reset_seed(self, episode_index: int, stream: RandomStream = RandomStream.RESETS) -> int:
        """Return a seed of at least 2^30, far above those that are used for evaluation."""
        sequence = np.random.SeedSequence([self.seed, self._get_stream_index(stream), episode_index])
        return 2**30 + int(sequence.generate_state(1)[0]) // 8

    def filter_actions(self, actions: Array, augmented_obs: dict[str, Array]) -> tuple[Array, Array]:
        """Pass a batch of actions through the guards. Return the applied actions and their `ok` flags."""

        def filter_action(obs: Any, action: Array, previous_action: Array | None) -> tuple[Array, Array]:
            result = self.guards.apply_filters(obs, action, previous_action)
            return result.action, result.ok

        obs = split_observation(self.observation_space, self.augmenter.extract_observations(augmented_obs))
        previous_actions = None
        if self.guards.is_rate_limited:
            previous_actions = augmented_obs[ACTION_HISTORY][:, : self.action_space.size]
        return jax.vmap(filter_action)(obs, actions, previous_actions)

    def wrap_policy(self, policy: Policy, action_repeat: int) -> GuardedPolicy:
        """Return an algorithm's `policy` inside the augmentation, action repeat and guards of training."""
        policy = AugmentedObservationPolicy(policy, self.augmenter)
        if action_repeat > 1:
            policy = ActionRepeatPolicy(policy, self.action_space, action_repeat)
        return replace(self.guards, policy=policy)

    def _get_stream_index(self, stream: RandomStream) -> int:
        """Each process has its own streams."""
        return stream + len(RandomStream) * self.process_group.rank
