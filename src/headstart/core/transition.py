"""The batch of transitions that every algorithm learns from."""

from typing import Any, NamedTuple


class Transition(NamedTuple):
    """A batch of steps. Actions are encoded by their space; everything else is in the user's units."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any  # repeats `obs` where a log lacks the observation after a termination
    terminated: Any  # 1 at a terminal state; 0 at a time limit, which keeps the bootstrap
    failed: Any = None  # 1 at terminations after which min(worst reward, 0) repeats forever
    next_action: Any = None  # continuous actions only; NaN where the log has none
    has_full_history: Any = None  # with a history: 0 where part of it is padding

    # From a replay buffer, where one transition may sum the rewards of n steps:
    discount: Any = None  # over those n steps, ignoring termination
    sampling_probability: Any = None  # unnormalized; None for uniform sampling
    replay_index: Any = None
    is_relabeled: Any = None  # with hindsight: whether the goal was replaced
    original_obs: Any = None  # with hindsight: `obs` before relabeling
    is_first: Any = None  # in a sequence: whether `next_obs` starts an episode
