"""Evaluation trials that select the returned policy, for algorithms that improve a controller.

The first trial evaluates the untrained policy, which equals the controller. All trials use the same
initial states. Their episodes count toward the run's budget, and are added to the replay buffer.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from headstart.algorithms.online.base import EpisodeRecord, TrialPosition
from headstart.core.config import Config, declare_option
from headstart.core.schema import register_schema
from headstart.policies.base import Policy

MIN_TRIAL_EPISODES = 3
MAX_TRIAL_EPISODES = 200
DEFAULT_TRIAL_STEPS = 1000
GAP_DIVISOR = 15  # The steps between trials are at least the run's steps so far, divided by this.
BETWEEN_TRIALS = -1
CANDIDATE_ROW, CONTROLLER_ROW, BEST_ROW = range(3)


@register_schema("online.policy_selection_state")
class PolicySelectionState(NamedTuple):
    candidate: Policy  # A snapshot from the start of the current trial.
    selected_policy: Policy
    selected_trial_index: Any
    finished_trial_count: Any
    episode_index: Any  # Of the next episode within the current trial, or `BETWEEN_TRIALS`.
    episodes_per_trial: Any  # 0 until the first trial has ended.
    first_trial_step_count: Any
    next_trial_step: Any  # The real step after which the next trial starts.
    returns: Any  # By episode, in the rows `CANDIDATE_ROW`, `CONTROLLER_ROW` and `BEST_ROW`.

    @classmethod
    def from_policy(cls, untrained_policy: Policy) -> Self:
        """Return the state at the start of the first trial."""
        zero, returns = np.zeros((), np.int32), np.zeros((3, MAX_TRIAL_EPISODES), np.float32)
        return cls(untrained_policy, untrained_policy, zero, zero, zero, zero, zero, zero, returns)

    @property
    def is_in_trial(self) -> Any:
        return self.episode_index >= 0

    @property
    def trial_position(self) -> TrialPosition | None:
        if not self.is_in_trial:
            return None
        return TrialPosition(int(self.finished_trial_count), int(self.episode_index))


class PolicySelectionConfig(Config):
    """The length and the frequency of the trials."""

    episode_count: int | None = declare_option(
        None,
        "Episodes per evaluation trial. Default: enough for 1000 steps, and at least 3.",
        key="trial_episodes",
        at_least=1,
        at_most=MAX_TRIAL_EPISODES,
    )
    gap_factor: float = declare_option(
        2.0, "Steps between trials, in trial lengths. The gap grows in long runs.", key="trial_gap", above=0
    )

    def record_episode(
        self, state: PolicySelectionState, episode: EpisodeRecord, latest_policy: Policy
    ) -> PolicySelectionState:
        """Start a trial of `latest_policy` if one is due, or add `episode` to the current trial."""
        step_count = episode.real_step_count
        if not state.is_in_trial:
            is_due = step_count >= state.next_trial_step
            return state._replace(candidate=latest_policy, episode_index=0) if is_due else state

        returns = np.array(state.returns)
        returns[CANDIDATE_ROW, state.episode_index] = episode.total_reward
        state = state._replace(returns=returns, episode_index=state.episode_index + 1)
        if not self._is_trial_complete(state, step_count):
            return state
        if not state.episodes_per_trial:
            state = state._replace(episodes_per_trial=state.episode_index, first_trial_step_count=step_count)
        gap = max(self.gap_factor * state.first_trial_step_count, step_count / GAP_DIVISOR)
        return _select_policy(state)._replace(
            finished_trial_count=state.finished_trial_count + 1,
            episode_index=BETWEEN_TRIALS,
            next_trial_step=step_count + gap,
        )

    def _is_trial_complete(self, state: PolicySelectionState, step_count: int) -> bool:
        episode_count = int(state.episode_index)
        if required_count := int(state.episodes_per_trial) or self.episode_count:
            return episode_count == required_count
        is_long_enough = step_count >= DEFAULT_TRIAL_STEPS and episode_count >= MIN_TRIAL_EPISODES
        return is_long_enough or episode_count == MAX_TRIAL_EPISODES


def _select_policy(state: PolicySelectionState) -> PolicySelectionState:
    """Select the candidate unless it is below the controller, or a standard error below the best trial.

    A statistical tie goes to the candidate, which was trained on more data.
    """
    all_returns = np.array(state.returns)
    returns = all_returns[:, : state.episodes_per_trial]
    if state.finished_trial_count == 0:
        returns[[CONTROLLER_ROW, BEST_ROW]] = returns[CANDIDATE_ROW]
    candidate_returns, controller_returns, best_returns = returns
    standard_error = (candidate_returns - best_returns).std() / np.sqrt(state.episodes_per_trial)
    if candidate_returns.mean() < max(controller_returns.mean(), best_returns.mean() - standard_error):
        return state._replace(returns=all_returns)
    if candidate_returns.mean() > best_returns.mean():
        returns[BEST_ROW] = candidate_returns
    return state._replace(
        returns=all_returns, selected_policy=state.candidate, selected_trial_index=state.finished_trial_count
    )


def summarize_trials(state: PolicySelectionState, episodes: Sequence[EpisodeRecord]) -> dict[str, Any]:
    """Return the entries of the run's summary that describe the finished trials."""
    trial_episodes = (record for record in episodes if 0 <= record.trial_index < state.finished_trial_count)
    trials = [
        _summarize_trial(list(records))
        for _, records in groupby(trial_episodes, lambda record: record.trial_index)
    ]
    if not trials:
        outcome = "The run ended before the controller's own trial did, so the policy is the controller."
        return {"trials": [], "outcome": outcome}
    selected_index = int(state.selected_trial_index)
    controller, selected = trials[0], trials[selected_index]
    baseline = (
        f"the controller's mean return was {controller['return']:.4g} over {controller['episodes']} episodes"
    )
    if selected_index:
        outcome = f"From the same initial states, {baseline}, and this policy's {selected['return']:.4g}."
    else:
        outcome = f"No trial improved on it, so the policy is the controller: {baseline}. Raise --steps."
    return {
        "controller_return": controller["return"],
        "trials": trials,
        "kept_trial": selected_index,
        "shares": {"controller": selected["controller_share"], "actor": 1 - selected["controller_share"]},
        "outcome": outcome,
    }


def _summarize_trial(episodes: list[EpisodeRecord]) -> dict[str, Any]:
    success_rate = float(np.mean([episode.success for episode in episodes]))
    base_step_count = sum(episode.base_step_count for episode in episodes)
    return {
        "real_steps": episodes[-1].real_step_count,
        "episodes": len(episodes),
        "return": float(np.mean([episode.total_reward for episode in episodes])),
        **({} if np.isnan(success_rate) else {"success": success_rate}),
        "controller_share": base_step_count / sum(episode.length for episode in episodes),
    }
