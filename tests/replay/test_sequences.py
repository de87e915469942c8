"""Sequences are consecutive steps of one episode, and cover every eligible step."""

import jax
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import headstart as hs
from headstart.core.transition import Transition
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.config import ReplayConfig
from headstart.replay.records import ReplayRecord
from headstart.replay.sequences import LogSequenceSampler, ReplaySequenceSampler
from support.replay import add_records

sample_sequences = jax.jit(lambda sampler: sampler.sample_batch(jax.random.key(0), (6, 400)))


def collect_validated_indices(sampler, episode_indices):
    """Assert that sequences are consecutive, and return the indices of the sampled steps.

    Observations count the steps, and each reward equals the observation that follows it.
    """
    batch = jax.device_get(sample_sequences(sampler))
    step_counts, is_continued = batch.next_obs["obs"][..., 0], ~batch.is_first
    assert batch.is_first[0].all()
    assert (batch.reward == step_counts)[is_continued].all()
    is_same_episode = np.diff(episode_indices[batch.replay_index], axis=0) == 0
    assert ((np.diff(step_counts, axis=0) == 1) & is_same_episode)[is_continued[1:]].all()
    return set(batch.replay_index[is_continued].tolist())


@settings(max_examples=15)
@given(st.lists(st.booleans(), min_size=29, max_size=29), st.integers(0, 20))
def test_log_sequences_stay_in_their_segments_and_cover_the_given_rows(segment_ends, gap_start):
    segment_ends, steps = np.array([*segment_ends, True]), np.arange(30, dtype=np.float32)
    obs, next_obs = ({"obs": (steps + offset)[:, None]} for offset in (0, 1))
    rows = np.delete(np.arange(30), slice(gap_start, gap_start + 5))
    transitions = Transition(obs, steps, steps + 1, next_obs, 0 * steps)
    sampler = LogSequenceSampler.from_transitions(transitions, segment_ends, rows)
    assert collect_validated_indices(sampler, np.concatenate([[0], segment_ends.cumsum()])) == set(
        rows.tolist()
    )


def test_replay_sequences_follow_one_environment_across_the_wrap_and_can_be_recent():
    space, ids = hs.Dict({"obs": hs.Box([-1, -1], 1)}), np.arange(80, dtype=np.int32)
    buffer = ReplayBuffer.create_empty(ReplayConfig(capacity=50), space, hs.Box([-1], 1), 2, False)
    steps, episode_indices = np.float32(ids // 2 % 10), ids % 2 + ids // 20 * 2
    obs, next_obs = ({"obs": np.stack([steps + offset] * 2, -1)} for offset in (0, 1))
    previous_ids = np.where(steps > 0, ids - 2, -1)
    records = ReplayRecord(obs, steps[:, None], steps + 1, next_obs, 0 * steps, episode_indices, previous_ids)
    buffer = add_records(buffer, records, 80)
    assert collect_validated_indices(ReplaySequenceSampler(buffer), episode_indices) == set(range(30, 80))
    recent_sampler = ReplaySequenceSampler(buffer, recent_fraction=1.0, recent_count=20)
    assert collect_validated_indices(recent_sampler, episode_indices) == set(range(60, 80))
