"""The replay buffer's n-step windows, failure flags and in-place updates."""

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.config import ReplayConfig
from headstart.replay.records import ReplayRecord
from headstart.replay.sequences import ReplaySequenceSampler
from support.replay import FRAME_STACK_SPACE, create_buffer, fill_buffer, sample_batch

KEY = jax.random.key(0)


def test_window_stops_at_truncation_and_is_discounted_by_its_length():
    buffer = fill_buffer(create_buffer(capacity=8, n_step=3, discount=0.5), [0, 1, 1], [7, 100])
    batch = buffer.get_n_step_transitions(jnp.array([0, 1]))
    np.testing.assert_allclose(
        [batch.reward, batch.discount, batch.terminated], [[1.5, 1], [0.25, 0.5], [0, 0]]
    )
    assert batch.next_obs["obs"].ravel().tolist() == [1, 1]


def test_only_windows_that_reach_a_terminal_state_are_terminated():
    for n_step, expected_flags in ((1, [0, 0, 1]), (2, [0, 1, 1])):
        buffer = fill_buffer(create_buffer(capacity=8, n_step=n_step), [0, 1, 2, 3], terminates=True)
        assert buffer.get_n_step_transitions(jnp.arange(3)).terminated.tolist() == expected_flags


@given(st.lists(st.integers(1, 12), min_size=1, max_size=5), st.sampled_from([4, 11]))
def test_windows_are_consecutive_wherever_the_ring_wraps(lengths, batch_size):
    episodes = [100 * index + np.arange(length + 1) for index, length in enumerate(lengths)]
    buffer = fill_buffer(create_buffer(capacity=8, n_step=3, discount=0.5), *episodes, batch_size=batch_size)
    batch = sample_batch(buffer, KEY, (200,))
    starts, ends = np.ravel(batch.obs["obs"]), np.ravel(batch.next_obs["obs"])
    assert set(starts) == set(np.hstack([episode[:-1] for episode in episodes])[-8:])
    episode_ends = np.array([episode[-1] for episode in episodes])[starts.astype(int) // 100]
    np.testing.assert_array_equal(ends, np.minimum(starts + 3, episode_ends))
    expected_rewards = [
        sum(0.5**step * (start + 1 + step) for step in range(int(end - start)))
        for start, end in zip(starts, ends, strict=True)
    ]
    np.testing.assert_allclose(batch.reward, expected_rewards)


def test_half_of_a_batch_excludes_the_log():
    buffer = fill_buffer(create_buffer(capacity=8, logged_count=40, n_step=1), np.zeros(41), [1, 1])
    assert 0.5 <= sample_batch(buffer, KEY, (200,)).obs["obs"].mean() < 0.6


def test_reward_limit_clips_each_step():
    buffer = fill_buffer(create_buffer(capacity=8, n_step=2, discount=0.5, reward_limit=1), [0, 9, -9])
    assert buffer.get_n_step_transitions(jnp.array([0])).reward == 0.5


def test_adding_and_sampling_copy_no_array_of_the_buffer():
    def add_and_sample(buffer, records):
        def update_priorities(index, buffer):
            batch = buffer.sample_batch(jax.random.fold_in(KEY, index), (8,))
            return buffer.update_priorities(batch, batch.reward + batch.obs["obs"].mean())

        extended = buffer.add_records(records, buffer.oldest_id)
        return jax.lax.fori_loop(0, buffer.total_count, update_priorities, extended)

    buffer = create_buffer(FRAME_STACK_SPACE, capacity=200_000, priority_exponent=0.5)
    lowered = jax.jit(add_and_sample, donate_argnums=0).lower(buffer, buffer.get_records(np.arange(4)))
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 200_000


def test_windows_and_sequences_carry_the_failure_flag_until_it_is_overwritten():
    config, space = ReplayConfig(capacity=2, n_step=2), hs.Dict({"obs": hs.Box(0, 9)})
    buffer = ReplayBuffer.create_empty(config, space, hs.Choice(2), 1, False, 3, failure_ids=(2,))
    obs, ids = {"obs": np.zeros((3, 1), np.float32)}, np.arange(3, dtype=np.int32)
    records = ReplayRecord(obs, 0 * ids, np.ones(3), obs, np.float32([0, 0, 1]), 0 * ids, ids - 1)
    buffer = jax.tree.map(jnp.asarray, buffer).add_records(records, 3)
    assert buffer.get_n_step_transitions(ids).failed.tolist() == [0, 1, 1]
    sequences = ReplaySequenceSampler(buffer).sample_batch(KEY, (4, 8))
    np.testing.assert_array_equal(sequences.failed, sequences.terminated)
    for first_id in (3, 6):
        buffer = buffer.add_records(records._replace(previous_id=np.int32([-1, first_id, first_id + 1])), 3)
    assert buffer.get_n_step_transitions(ids + 5).failed.tolist() == [0, 0, 0]
