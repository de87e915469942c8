"""The description of a task that an algorithm is initialized from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from headstart.core.expressions import Expression
from headstart.core.history import History
from headstart.core.spaces import (
    MAX_MAGNITUDE,
    ActionSpace,
    Box,
    Space,
    get_observation_names,
    get_subspaces,
)


class ColumnStatistics(NamedTuple):
    """Per-column statistics of logged values."""

    mean: NDArray[np.float32]
    std: NDArray[np.float32]
    low: NDArray[np.float32]
    high: NDArray[np.float32]

    @classmethod
    def from_rows(cls, rows: NDArray[Any]) -> Self:
        """Compute the statistics over the first axis. A constant column has a `std` of exactly 0."""
        low, high = rows.min(0), rows.max(0)
        std = np.where(high > low, rows.std(0, dtype=np.float64), 0)
        return cls(*(np.asarray(x, np.float32) for x in (rows.mean(0, dtype=np.float64), std, low, high)))

    @classmethod
    def from_bounds(cls, low: Any, high: Any) -> Self:
        """Return placeholder statistics with mean 0 and standard deviation 1."""
        low, high = (np.clip(x, -MAX_MAGNITUDE, MAX_MAGNITUDE).astype(np.float32) for x in (low, high))
        return cls(np.zeros_like(low), np.ones_like(low), low, high)


@dataclass(frozen=True)
class DatasetStatistics:
    """The scales of a log, which let one set of defaults work in any units."""

    transition_count: int
    obs: dict[str, ColumnStatistics]  # by subspace, for boxes (flattened) and images (over all pixels)
    obs_difference: dict[str, ColumnStatistics]  # of next_obs - obs, for boxes
    action: ColumnStatistics  # of the action features
    reward: ColumnStatistics | None
    return_range: float  # the best episode's return minus the worst's
    has_terminations: bool
    has_failures: bool
    lacks_terminal_obs: bool  # whether `next_obs` is a placeholder at terminations

    @property
    def reward_scale(self) -> float:
        """A typical difference in reward. With terminations, the mean reward counts as one too."""
        assert self.reward is not None
        survival_scale = abs(float(self.reward.mean)) / 5 if self.has_terminations else 0.0
        return max(float(self.reward.std), survival_scale) or 1.0

    def compute_return_bounds(self, discount: float) -> NDArray[np.float32]:
        """Return the lowest and the highest discounted return that the logged rewards allow."""
        assert self.reward is not None
        rewards = [float(self.reward.low), float(self.reward.high)]
        if self.has_terminations:
            rewards.append(0)
        return np.array([min(rewards), max(rewards)], np.float32) / np.float32(1 - discount)


@dataclass(frozen=True)
class TaskSpec:
    observation_space: Space
    action_space: ActionSpace
    statistics: DatasetStatistics
    reward_expression: Expression | None = None  # where the reward is a known function of the columns
    exogenous: tuple[str, ...] = ()  # observations that actions do not affect
    steps_per_period: int = 1  # logged steps for which the policy's action is held
    history: History | None = None  # the layout of the history that ends each observation
    max_action_change: tuple[float, ...] = ()  # encoded, per step, for an agent acting under a rate limit
    max_episode_steps: int | None = None

    @classmethod
    def from_spaces(cls, observation_space: Space, action_space: ActionSpace) -> Self:
        """Describe a task with no data yet: the bounds stand in for logged ranges, and every scale is 1."""
        obs = {
            key: ColumnStatistics.from_bounds(subspace.low, subspace.high)
            for key, subspace in get_subspaces(observation_space).items()
            if isinstance(subspace, Box)
        }
        statistics = DatasetStatistics(
            transition_count=1,
            obs=obs,
            obs_difference=obs,
            action=ColumnStatistics.from_bounds(-np.ones(action_space.size), np.ones(action_space.size)),
            reward=ColumnStatistics.from_bounds(-1, 1),
            return_range=0,
            has_terminations=True,
            has_failures=False,
            lacks_terminal_obs=False,
        )
        return cls(observation_space, action_space, statistics)

    @property
    def hold_targets(self) -> dict[str, float | str]:
        return find_hold_targets(self.reward_expression, self.observation_space, self.exogenous)

    @property
    def setpoints(self) -> set[str]:
        """The exogenous observations that are targets, and so have no effect on the plant."""
        targets = {target for target in self.hold_targets.values() if isinstance(target, str)}
        return targets & set(self.exogenous)


def find_hold_targets(
    reward_expression: Expression | None, observation_space: Space, exogenous: Sequence[str]
) -> dict[str, float | str]:
    """Return {controlled observation: target}, where a target is a constant or another observation."""
    names, targets = get_observation_names(observation_space), {}
    for name, target in (reward_expression.find_targets() if reward_expression else {}).items():
        if name in exogenous and isinstance(target, str):
            name, target = target, name
        if name in names and (not isinstance(target, str) or target in names):
            targets[name] = target
    return targets
