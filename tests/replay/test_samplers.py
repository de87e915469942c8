"""Samplers that select among the transitions of a replay buffer."""

import jax
import numpy as np

import headstart as hs
from headstart.core.observation_keys import TIMESTEP
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.config import ReplayConfig
from headstart.replay.records import ReplayRecord
from headstart.replay.samplers import TimestepSampler
from support.replay import add_records


def test_timestep_sampler_returns_one_step_of_recent_episodes():
    space, timesteps = hs.Dict({TIMESTEP: hs.Box(0, 9)}), np.tile(np.float32([[0], [1], [2]]), (4, 1))
    obs = {TIMESTEP: timesteps}
    records = ReplayRecord(
        obs, timesteps, np.arange(12.0), obs, np.zeros(12), np.zeros(12, int), np.full(12, -1)
    )
    buffer = ReplayBuffer.create_empty(ReplayConfig(capacity=20), space, hs.Box(-1, 1), 1, False)
    sampler = TimestepSampler(add_records(buffer, records, 12), timestep=1, recent_count=6)
    assert set(sampler.sample_batch(jax.random.key(0), (50,)).reward.tolist()) == {7, 10}
