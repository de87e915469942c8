from functools import reduce
from itertools import permutations

import jax.numpy as jnp
import numpy as np
import pytest

import headstart as hs
from headstart.core.history import History
from headstart.policies.augmentation import AugmentedObservationPolicy, ObservationAugmenter
from headstart.policies.base import Policy
from headstart.policies.constant import ConstantPolicy
from headstart.policies.history import HistoryPolicy
from headstart.policies.state_layout import StateLayout
from headstart.policies.wrappers import ActionRepeatPolicy, find_policy, replace_policy

BOX = hs.Box([-10], [10])
WRAPPERS = {
    "history": lambda policy: HistoryPolicy(policy, History((1, 1), (True,), (0.0,)), BOX, BOX),
    "augmented": lambda policy: AugmentedObservationPolicy(
        policy, ObservationAugmenter(None, BOX, BOX, 1, 1)
    ),
    "repeat": lambda policy: ActionRepeatPolicy(policy, BOX, 2),
}


class RecordingPolicy(Policy):
    """Its state holds its step count, the last applied action and the last initial action."""

    state_size = 3

    def compute_action(self, state, obs, key):
        return state.at[0].add(1), state[:1] + 1

    def record_applied_action(self, state, action):
        return state.at[1].set(action[0])

    def initialize_previous_action(self, state, action):
        return state.at[2].set(action[0])

    def get_metadata(self):
        return {"inner": True}


@pytest.mark.parametrize(
    "names", [["history"], ["augmented"], ["repeat"], *permutations(["history", "repeat"])]
)
def test_wrappers_forward_state_actions_and_metadata(names):
    policy = reduce(lambda inner, name: WRAPPERS[name](inner), names, RecordingPolicy())
    state = policy.initialize_previous_action(jnp.zeros(policy.state_size), jnp.array([7.0]))
    state, action = policy.compute_action(state, jnp.ones(1), None)
    state = policy.record_applied_action(state, jnp.array([5.0]))
    assert (state.size, state[-3:].tolist(), action.tolist()) == (policy.state_size, [1, 5, 7], [1])
    assert policy.get_metadata()["inner"]


def test_action_repeat_queries_the_policy_every_second_step():
    policy, actions = WRAPPERS["repeat"](RecordingPolicy()), []
    state = jnp.zeros(policy.state_size)
    for _ in range(5):
        state, action = policy.compute_action(state, jnp.ones(1), None)
        actions += action.tolist()
    assert actions == [1, 1, 2, 2, 3]


def test_find_and_replace_reach_wrapped_policies_but_not_base_policies():
    inner, constant = RecordingPolicy(), ConstantPolicy(np.zeros(1))
    policy = WRAPPERS["repeat"](AugmentedObservationPolicy(inner, ObservationAugmenter(constant, BOX, BOX)))
    assert find_policy(policy, RecordingPolicy) is inner
    assert find_policy(policy, ConstantPolicy) is None
    assert find_policy(replace_policy(policy, inner, constant), ConstantPolicy) is constant


def test_state_layout_splits_and_joins_in_declared_order():
    layout = StateLayout({"second": 2, "empty": 0, "first": 1})
    segments = layout.split_state(jnp.arange(3.0))
    assert [segment.tolist() for segment in segments.values()] == [[0, 1], [], [2]]
    assert layout.join_segments(dict(sorted(segments.items()))).tolist() == [0, 1, 2]
