"""Stopping a run in which the guards replace most actions with the fallback, so that nothing is learned."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from headstart.core.errors import InputError
from headstart.core.spaces import Box, Choice, get_subspaces, split_observation
from headstart.policies.guards import GuardedPolicy
from headstart.training.online.counters import OnlineCounters
from headstart.training.online.experience import build_experience_log
from headstart.training.online.learner import CompiledLearner

# The fallback steps per environment below which a majority is treated as a transient fault:
MIN_FALLBACKS_MID_EPISODE = 100
MIN_FALLBACKS_AT_EPISODE_END = 5
MIN_FALLBACKS_IF_NONE_VALID = 3  # at an episode's end
DIAGNOSED_STEP_COUNT = 500  # the latest steps per environment, which are searched for invalid observations


class Violation(NamedTuple):
    step_count: int
    description: str


class FallbackMonitor:
    """Counts the steps with `ok` false. An action that a rate limit clips is not one of them.

    The fraction is cumulative, so an excursion after a period of valid observations does not stop a run.
    """

    def __init__(self, learner: CompiledLearner, counters: OnlineCounters) -> None:
        self._learner = learner
        self._step_count = self._fallback_count = 0
        # Valid steps from before a resume count. Earlier fallbacks don't, as their cause may be fixed.
        surplus = sum(
            episode.length - 2 * episode.fallback_step_count for episode in counters.finished_episodes
        )
        self._earlier_valid_surplus = max(surplus, 0)

    def record_steps(self, step_count: int, fallback_count: int) -> None:
        self._step_count += step_count
        self._fallback_count += fallback_count

    def check_fallback_fraction(
        self, has_episode_ended: bool, flush_steps: Callable[[], None] = lambda: None
    ) -> None:
        """Raise `InputError` if most steps were fallbacks. `flush_steps` stores any queued steps."""
        step_count, fallback_count, task = self._step_count, self._fallback_count, self._learner.task
        if 2 * fallback_count <= step_count + self._earlier_valid_surplus:
            return
        min_count = MIN_FALLBACKS_MID_EPISODE
        if has_episode_ended:
            is_none_valid = fallback_count == step_count
            min_count = MIN_FALLBACKS_IF_NONE_VALID if is_none_valid else MIN_FALLBACKS_AT_EPISODE_END
        if fallback_count < min_count * task.environment_count:
            return
        self._step_count = self._fallback_count = 0
        flush_steps()
        max_count = min(step_count, DIAGNOSED_STEP_COUNT * task.environment_count)
        log = build_experience_log(self._learner.state.buffer, task.augmenter, max_count)
        # Without a violation the actions were NaN, which the divergence check reports.
        if violations := list(_find_violations(task.guards, log.obs)):
            most_frequent = max(violations, key=lambda violation: violation.step_count)
            raise InputError(
                f"The guards replaced the action with the fallback on {fallback_count} of {step_count} "
                f"steps, so the policy can't learn. {most_frequent.description}"
            )


def _find_violations(guards: GuardedPolicy, obs: Any) -> Iterator[Violation]:
    """Yield one violation for each observation and each check that it fails in the batch `obs`."""
    batches = split_observation(guards.observation_space, obs)
    for key, space in get_subspaces(guards.observation_space).items():
        rows = np.reshape(batches[key], (len(batches[key]), -1))
        if isinstance(space, Choice):
            if (invalid := rows[~np.isin(rows, space.ids)]).size:
                yield Violation(
                    invalid.size,
                    f"The observation {space.names[0]!r} was {invalid[-1]}, outside its choices "
                    f"{space.ids[0]} to {space.ids[-1]}. Correct the environment's observation_space.",
                )
        elif isinstance(space, Box):
            lows, highs = np.reshape(guards.valid_ranges[key], (2, -1))
            for index, (name, values) in enumerate(zip(space.names, rows.T, strict=True)):
                if (invalid := values[(values < lows[index]) | (values > highs[index])]).size:
                    yield Violation(
                        invalid.size,
                        f"The observation {name!r} was {invalid[-1]:g}, outside its valid range "
                        f"{lows[index]:g}:{highs[index]:g} (its space is "
                        f"{space.low[index]:g}:{space.high[index]:g}). Correct the environment or its "
                        f"observation_space, or set the range with --valid {name}=LO:HI and a new --out.",
                    )
                if (invalid := values[np.isin(values, guards.sentinel_values)]).size:
                    yield Violation(
                        invalid.size,
                        f"The observation {name!r} was {invalid[-1]:g}, which --missing marks as missing.",
                    )
