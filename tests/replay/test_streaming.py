import jax
import numpy as np

import headstart as hs
from headstart.replay import streaming
from headstart.replay.samplers import SubsetSampler
from support.toys import create_level_log


def test_log_that_exceeds_device_memory_is_streamed_and_resumes_exactly(monkeypatch, tmp_path):
    log, algorithm = create_level_log(), hs.BC(batch_size=32)

    def train_and_act(updates=400, **options):
        return hs.train(algorithm, log, updates=updates, judge=False, **options).policy.act(log.obs)

    def count_bytes(transitions):
        return sum(leaf.nbytes for leaf in jax.tree.leaves(transitions))

    transitions, in_memory_actions = log.build_transitions(), train_and_act()
    monkeypatch.setattr(streaming, "get_device_memory_bytes", lambda: count_bytes(transitions))
    block = streaming.create_sampler_source(SubsetSampler(transitions, np.arange(10)), 10**6, 0)(0, 0)
    assert count_bytes(block.transitions) <= 0.2 * count_bytes(transitions)
    assert set(np.asarray(block.transitions.reward).tolist()) == set(transitions.reward[:10].tolist())

    streamed_actions = train_and_act()
    assert 0 < abs(streamed_actions - in_memory_actions).mean() < 0.2 * log.action.std()
    train_and_act(150, out=tmp_path)
    np.testing.assert_array_equal(train_and_act(out=tmp_path), streamed_actions)
