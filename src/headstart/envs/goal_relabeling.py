"""Rewards and terminations of an episode's steps under goals that the episode achieved later."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.observation_keys import ACHIEVED_GOAL, DESIRED_GOAL
from headstart.core.spaces import Box, Space, get_subspaces
from headstart.envs.environment_batch import EnvironmentBatch

type GoalFunction = Callable[[Any, Any, Mapping[str, Any]], Any]  # (achieved goal, desired goal, info)


class GoalTransition(NamedTuple):
    """The goals after one step, with that step's `terminated` and `info`."""

    achieved_goal: NDArray[np.float32]
    desired_goal: NDArray[np.float32]
    terminated: bool
    info: Mapping[str, Any]


class GoalRelabeler(NamedTuple):
    """The environment's goal functions. Each call passes one goal, since they need not accept batches."""

    compute_reward: GoalFunction
    compute_terminated: GoalFunction | None

    @classmethod
    def from_environments(cls, environments: EnvironmentBatch, observation_space: Space) -> Self | None:
        """Return None unless the environment is goal-conditioned and has `compute_reward`."""
        subspaces = get_subspaces(observation_space)
        if not all(isinstance(subspaces.get(key), Box) for key in (ACHIEVED_GOAL, DESIRED_GOAL)):
            return None
        compute_reward = environments.get_method("compute_reward")
        return cls(compute_reward, environments.get_method("compute_terminated")) if compute_reward else None

    def is_terminated_at_goal(self, step: GoalTransition) -> bool:
        """Return whether `step` shows that reaching the goal terminates an episode."""
        return step.terminated and self._is_goal_reached(step, step.desired_goal)

    def relabel_episode(
        self, steps: Sequence[GoalTransition], future_steps: NDArray[Any], terminates_at_goal: bool
    ) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
        """Return the new goals, rewards and terminations, each with the leading axes [step, goal].

        Args:
            future_steps: [step, goal] indices of the steps whose achieved goals become the desired ones.
            terminates_at_goal: Whether reaching a goal ends an episode. `compute_terminated` overrides it.
        """
        goals = np.stack([step.achieved_goal for step in steps])[future_steps]

        def is_terminal(step: GoalTransition, goal: Any) -> bool:
            if self.compute_terminated:
                return bool(self.compute_terminated(step.achieved_goal, goal, step.info))
            return terminates_at_goal and self._is_goal_reached(step, goal)

        rewards, terminations = np.empty((2, *future_steps.shape), np.float32)
        for index, step in enumerate(steps):
            is_failure = step.terminated and not is_terminal(step, step.desired_goal)  # under every goal
            distinct_goals = dict(zip(future_steps[index], goals[index], strict=True))
            outcomes = {
                source: (self._compute_finite_reward(step, goal), is_failure or is_terminal(step, goal))
                for source, goal in distinct_goals.items()
            }
            rewards[index], terminations[index] = np.transpose(
                [outcomes[source] for source in future_steps[index]]
            )
        return goals, rewards, terminations

    def _compute_finite_reward(self, step: GoalTransition, goal: Any) -> float:
        reward = np.asarray(self.compute_reward(step.achieved_goal, goal, step.info), float).item()
        if not np.isfinite(reward):
            raise InputError(
                f"env.compute_reward() returned {reward} for the goal {goal}; expected a finite number."
            )
        return reward

    def _is_goal_reached(self, step: GoalTransition, goal: Any) -> bool:
        return self._compute_finite_reward(step, goal) >= self._compute_finite_reward(
            step, step.achieved_goal
        )


def sample_future_steps(
    length: int, count: int, rng: np.random.Generator, max_distinct_count: int | None = None
) -> NDArray[Any]:
    """Return [length, count] step indices, each no earlier than its row.

    With `max_distinct_count`, they come from that many steps, which are stratified over the episode and
    include the last.
    """
    candidates = np.arange(length)
    if max_distinct_count and max_distinct_count < length:
        stratum_count = max_distinct_count - 1
        positions = (np.arange(stratum_count) + rng.random(stratum_count)) * (length - 1) / stratum_count
        candidates = np.concatenate([positions.astype(int), [length - 1]])
    first_indices = np.searchsorted(candidates, np.arange(length))[:, None]
    return candidates[rng.integers(first_indices, len(candidates), (length, count))]
