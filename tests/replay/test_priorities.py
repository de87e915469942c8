"""Prioritized sampling from the sum tree."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from headstart.replay.priorities import PriorityTree
from support.replay import create_buffer, fill_buffer, sample_batch

KEY = jax.random.key(0)
record_errors, find_slots = jax.jit(PriorityTree.record_errors), jax.jit(PriorityTree.find_slots)


def test_samples_follow_priorities_and_new_slots_get_the_highest():
    buffer = fill_buffer(create_buffer(capacity=40, priority_exponent=0.5), [0, 1, 2, 3])
    slots = sample_batch(buffer, KEY, (9000,)).replay_index
    np.testing.assert_allclose(np.bincount(slots) / 9000, 1 / 3, atol=0.02)
    tree = buffer.priorities.record_errors(jnp.array([0, 1, 1, 2]), jnp.array([1.0, 9, 4, 16]))  # 1 repeats
    slots, priorities = tree.sample_slots(KEY, 9000)
    np.testing.assert_allclose(np.bincount(slots) / 9000, np.array([1, 3, 4]) / 8, atol=0.02)
    np.testing.assert_allclose(priorities, np.array([1, 3, 4])[slots], rtol=1e-5)
    tree = tree.initialize_priorities(jnp.array([3, 4]), jnp.array([True, False]))
    assert tree.levels[0][0, 3:5].tolist() == [4, 0]


@given(st.lists(st.lists(st.sampled_from([0, 1e-9, 0.1, 1e8, np.nan]), min_size=3, max_size=3), min_size=1))
def test_rounding_never_selects_an_empty_slot_and_sums_never_drift(error_batches):
    tree, used_slots = PriorityTree.create_empty(300, 0.6), np.array([5, 17, 290])
    for errors in error_batches:
        tree = record_errors(tree, used_slots, np.float32(errors))
    slots, priorities = find_slots(tree, np.tile(np.float32([0, 0.5, 1]), (len(tree.levels), 1)))
    assert np.isin(slots, used_slots).all()
    assert ((priorities > 0) & np.isfinite(priorities)).all()
    np.testing.assert_allclose(tree.levels[-1].sum(), tree.levels[0].sum(), 1e-6)
