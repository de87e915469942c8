"""Deduplicated storage of image frames."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from support.replay import FRAME_STACK_SPACE, create_buffer, fill_buffer, sample_batch


def create_frame_stacks(first_value, step_count):
    """Frame t is filled with `first_value + t`. The first frame pads the earliest stacks."""
    values = first_value + np.maximum(np.arange(step_count + 1)[:, None] + np.arange(-2, 1), 0)
    return np.broadcast_to(values[..., None, None, None], (step_count + 1, *FRAME_STACK_SPACE.shape))


def test_each_frame_is_stored_once():
    episodes = create_frame_stacks(0, 6), create_frame_stacks(50, 3)
    store = fill_buffer(create_buffer(FRAME_STACK_SPACE, capacity=20), *episodes).frame_stores["obs"]
    assert store.total_count == 7 + 4
    assert store.frames.dtype == np.uint8


@given(
    st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=25), st.sampled_from([0, 0.6])
)
def test_sampled_images_are_intact_when_frames_are_overwritten(episode_specs, exponent):
    rng = np.random.default_rng(0)
    episodes = [
        create_frame_stacks(10 * index, step_count)
        if is_stacked
        else rng.integers(0, 256, (step_count + 1, *FRAME_STACK_SPACE.shape))
        for index, (step_count, is_stacked) in enumerate(episode_specs)
    ]
    expected_pairs = np.concatenate([np.stack([images[:-1], images[1:]], 1) for images in episodes])
    buffer = create_buffer(FRAME_STACK_SPACE, capacity=12, n_step=1, priority_exponent=exponent)
    buffer = fill_buffer(buffer, *episodes)
    batch = sample_batch(buffer, jax.random.key(0), (64,))
    ids = np.array(buffer.oldest_id + (batch.replay_index - buffer.oldest_id) % 12)
    np.testing.assert_array_equal(np.stack([batch.obs["obs"], batch.next_obs["obs"]], 1), expected_pairs[ids])


@pytest.mark.parametrize("image", [hs.Image((4, 84, 84), 1), hs.Image((84, 84, 4), 0)])
def test_100_000_atari_transitions_take_under_a_gigabyte(image):
    buffer = create_buffer(image, capacity=100_000, priority_exponent=0.5)
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(buffer)) < 0.8e9
    assert len(buffer.frame_stores["obs"].frames) > 101_000
