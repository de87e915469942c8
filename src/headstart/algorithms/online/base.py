"""The interface between an online algorithm and the loop that steps an environment.

A step is one decision of the policy, which lasts `action_repeat` steps of the environment.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import Algorithm
from headstart.core.config import Config, declare_group, declare_option
from headstart.core.errors import InputError
from headstart.core.task_spec import TaskSpec
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.config import ReplayConfig
from headstart.replay.samplers import Sampler

# Running statistics give most of their weight to the latest 1 / RECENCY_FACTOR of all updates.
RECENCY_FACTOR = 5


class ExplorationCounters(NamedTuple):
    """The progress of a run, on which exploration schedules depend."""

    step_count: Any  # Summed over all environments.
    episode_index: Any  # Of each environment's current episode, with the shape (environment,).
    update_count: Any = 1


class EpisodeRecord(NamedTuple):
    """The summary of one finished episode."""

    real_step_count: int  # Environment steps of the whole run when the episode ended.
    length: int
    total_reward: float
    success: float  # NaN if the environment reports none.
    fallback_step_count: int
    base_step_count: int = 0  # Steps on which the action equaled the base policy's.
    trial_index: int = -1  # Of the evaluation trial that the episode belonged to; -1 for none.


class TrialPosition(NamedTuple):
    """The position of an episode in the evaluation trials."""

    trial_index: int
    episode_index: int  # Within the trial. It seeds the reset, so all trials have the same initial states.


class UpdateScheduleConfig(Config):
    """When updates run, relative to the steps."""

    planned_update_count: int = declare_option(
        100_000, "Planned number of updates, which schedules refer to.", key="policy_updates", at_least=1
    )
    warmup_steps: int = declare_option(200, "Steps of random actions before the first update.", at_least=1)
    updates_per_step: float = declare_option(1.0, "Gradient updates per step.", is_common=True, above=0)
    round_steps: int = declare_option(10, "Steps between two rounds of updates.", at_least=1)
    update_between_episodes: bool = declare_option(
        False, "Run the updates at the end of each episode, as --rig does."
    )
    episode_updates: tuple[int, ...] = declare_option(
        (), "With updates between episodes: their minimum and maximum per episode.", "LO HI", at_least=0
    )

    def validate_options(self) -> None:
        bounds = self.episode_updates
        if bounds and (len(bounds) != 2 or bounds[0] > bounds[1]):
            raise InputError(f"--episode-updates: expected two numbers LO HI with LO <= HI, got {bounds}.")


class OnlineAlgorithm[State](Algorithm[State]):
    """An algorithm with one training phase, which also selects the actions that fill its replay buffer."""

    update_schedule: UpdateScheduleConfig = declare_group(UpdateScheduleConfig)
    replay: ReplayConfig = declare_group(ReplayConfig)
    action_repeat: int = declare_option(1, "Environment steps for which each action is held.", at_least=1)

    @abstractmethod
    def select_actions(
        self,
        state: State,
        policy_states: Array,
        obs: dict[str, Array],
        counters: ExplorationCounters,
        key: Array,
    ) -> tuple[Array, Array]:
        """Return the next policy states, and exploratory actions in the user's units.

        `policy_states`, the augmented observation `obs` and both results have a leading environment axis.
        """

    @abstractmethod
    def create_sampler(self, replay: ReplayBuffer, state: State, update_count: Array) -> Sampler:
        """Return the source of the batch for the update that follows `update_count` updates."""

    @property
    def pretraining_update_count(self) -> int:
        """The number of updates on a log before the first step."""
        return 0

    @property
    def handles_episode_end(self) -> bool:
        """Whether the trainer must call `handle_episode_end`."""
        return False

    def handle_episode_end(self, state: State, episode: EpisodeRecord, rng: np.random.Generator) -> State:
        """Return the state for the next episode. It runs on the host, outside compiled code."""
        return state

    def get_trial_position(self, state: State) -> TrialPosition | None:
        """Return the position of the next episode, if it belongs to an evaluation trial."""
        return None

    def summarize_trials(self, state: State, episodes: Sequence[EpisodeRecord]) -> dict[str, Any]:
        """Return the entries that the evaluation trials add to the run's summary."""
        return {}

    def get_planned_update_count(self, task: TaskSpec) -> int:
        """Return the length of a run that has no budget."""
        return self.update_schedule.planned_update_count


def compute_statistics_rate(update_count: Any) -> Array:
    """Return the weight of one batch in the running statistics, after `update_count` updates."""
    return RECENCY_FACTOR / (update_count + jnp.float32(RECENCY_FACTOR))
