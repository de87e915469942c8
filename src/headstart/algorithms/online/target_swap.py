"""TD3's gated target swap: the target actor is replaced only by an actor that outperforms it in a test.

Test episodes count toward the run's budget, and are added to the replay buffer.
"""

from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy

from headstart.algorithms.online.base import EpisodeRecord
from headstart.core.config import Config, declare_option
from headstart.core.schema import register_schema
from headstart.networks.actors import ContinuousActor

SIGNIFICANCE_LEVEL = 0.05
RELATIVE_MARGIN = 0.05


class EpisodeMode(IntEnum):
    """Which actor acts in the current episode. Checkpoints store the values."""

    UNGATED = 0  # Before `TargetSwapConfig.start_step`, while the target actor still tracks the online one.
    EXPLORE_ONLINE = 1
    EXPLORE_TARGET = 2
    TEST_CANDIDATE = 3
    TEST_TARGET = 4


@register_schema("td3.target_swap_state")
class TargetSwapState(NamedTuple):
    mode: Any  # The value of an `EpisodeMode`.
    candidate: ContinuousActor  # A snapshot of the online actor from the start of the test.
    returns: Any  # Of the test's episodes: the candidate's at even indices, the target's at odd ones.
    test_episode_count: Any
    last_test_step: Any  # In real steps.
    last_swap_step: Any

    def replace_mode(self, mode: EpisodeMode) -> TargetSwapState:
        return self._replace(mode=np.int32(mode))


class TargetSwapConfig(Config):
    """When the online actor is tested against the target actor, and by which criterion."""

    criterion: Literal["off", "t-test", "mean", "margin", "always"] = declare_option(
        "off", "Test that the online actor must pass to replace the target actor.", key="gate"
    )
    start_step: int = declare_option(
        100_000, "Real step at which the target actor's Polyak updates stop.", key="gate_from", at_least=0
    )
    interval_steps: int = declare_option(5000, "Real steps between tests.", key="gate_every", at_least=1)
    episode_count: int = declare_option(10, "Episodes per actor in a test.", key="gate_episodes", at_least=2)
    timeout_steps: int = declare_option(
        20_000, "Real steps without a swap after which the actor is reset.", key="gate_patience", at_least=1
    )
    reset_noise_std: float = declare_option(
        0.01,
        "A reset copies the target actor, and adds noise of this std to each weight.",
        key="gate_reset_noise",
        at_least=0,
    )
    copies_critics: bool = declare_option(
        False, "Copy the critics to their targets at each test, and only then.", key="gate_copies_critics"
    )

    @property
    def is_enabled(self) -> bool:
        return self.criterion != "off"

    def initialize_state(self, actor: ContinuousActor) -> TargetSwapState:
        zero, returns = np.zeros((), np.int32), np.zeros(2 * self.episode_count, np.float32)
        return TargetSwapState(np.array(EpisodeMode.UNGATED, np.int32), actor, returns, zero, zero, zero)

    def is_improvement(self, candidate_returns: Any, target_returns: Any) -> bool:
        """Apply `criterion` to two arrays of episode returns."""
        if self.criterion == "always":
            return True
        if self.criterion == "t-test" and np.ptp(candidate_returns) + np.ptp(target_returns) > 0:
            result = scipy.stats.ttest_ind_from_stats(
                *_describe_sample(candidate_returns),
                *_describe_sample(target_returns),
                equal_var=False,
                alternative="greater",
            )
            return bool(result.pvalue < SIGNIFICANCE_LEVEL)
        margin = RELATIVE_MARGIN * abs(target_returns.mean()) if self.criterion == "margin" else 0
        return bool(candidate_returns.mean() - target_returns.mean() > margin)

    def record_episode(
        self, state: TargetSwapState, actor: ContinuousActor, episode: EpisodeRecord
    ) -> tuple[TargetSwapState, bool | None]:
        """Return the next state, and whether the candidate passed, or `None` if no test just ended."""
        mode, step_count = EpisodeMode(int(state.mode)), episode.real_step_count
        if mode is EpisodeMode.UNGATED:
            if step_count < self.start_step:
                return state, None
            state = state._replace(last_test_step=step_count, last_swap_step=step_count)
            return state.replace_mode(EpisodeMode.EXPLORE_ONLINE), None
        if mode in (EpisodeMode.TEST_CANDIDATE, EpisodeMode.TEST_TARGET):
            return self._record_test_episode(state, episode)
        if step_count - state.last_test_step >= self.interval_steps:
            state = state._replace(candidate=actor, test_episode_count=0)
            return state.replace_mode(EpisodeMode.TEST_CANDIDATE), None
        if mode is EpisodeMode.EXPLORE_ONLINE:
            return state.replace_mode(EpisodeMode.EXPLORE_TARGET), None
        return state.replace_mode(EpisodeMode.EXPLORE_ONLINE), None

    def _record_test_episode(
        self, state: TargetSwapState, episode: EpisodeRecord
    ) -> tuple[TargetSwapState, bool | None]:
        returns, episode_count = np.array(state.returns), state.test_episode_count + 1
        returns[state.test_episode_count] = episode.total_reward
        state = state._replace(returns=returns, test_episode_count=episode_count)
        if episode_count < len(returns):
            next_mode = EpisodeMode.TEST_TARGET if episode_count % 2 else EpisodeMode.TEST_CANDIDATE
            return state.replace_mode(next_mode), None
        state = state._replace(last_test_step=episode.real_step_count)
        has_passed = self.is_improvement(candidate_returns=returns[::2], target_returns=returns[1::2])
        return state.replace_mode(EpisodeMode.EXPLORE_ONLINE), has_passed


def _describe_sample(values: Any) -> tuple[float, float, int]:
    return values.mean(), values.std(ddof=1), len(values)
