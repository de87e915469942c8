"""Small replay buffers, filled with given observations."""

import jax
import numpy as np

import headstart as hs
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.config import ReplayConfig
from headstart.replay.records import ReplayRecord

SCALAR_SPACE = hs.Box(-np.inf, np.inf)
FRAME_STACK_SPACE = hs.Image((3, 8, 8, 1), 1)

add_records = jax.jit(ReplayBuffer.add_records)
sample_batch = jax.jit(ReplayBuffer.sample_batch, static_argnums=2)


def create_buffer(space=SCALAR_SPACE, key="obs", uses_hindsight=False, logged_count=0, **options):
    config = ReplayConfig(**options)
    return ReplayBuffer.create_empty(
        config, hs.Dict({key: space}), hs.Choice(2), 1, uses_hindsight, logged_count
    )


def fill_buffer(buffer, *episodes, terminates=False, batch_size=4):
    """Each episode is a list of observations. A step's reward is the maximum of its next observation."""
    (key,), records = buffer.records.obs, []
    for episode_index, episode in enumerate(episodes):
        observations = np.array(episode, np.uint8) if buffer.frame_stores else np.float32(episode)[:, None]
        for step in range(len(observations) - 1):
            record = ReplayRecord(
                obs={key: observations[step]},
                action=np.int32(0),
                reward=np.float32(observations[step + 1].max()),
                next_obs={key: observations[step + 1]},
                terminated=np.float32(terminates and step == len(observations) - 2),
                episode_index=np.int32(episode_index),
                previous_id=np.int32(len(records) - 1 if step else -1),
            )
            records.append(record)
    for start in range(0, len(records), batch_size):
        batch = records[start : start + batch_size]
        padded_batch = (batch * batch_size)[:batch_size]
        buffer = add_records(
            buffer, jax.tree.map(lambda *values: np.stack(values), *padded_batch), len(batch)
        )
    return buffer
