import numpy as np

from headstart.envs.goal_relabeling import sample_future_steps


def test_few_distinct_future_steps_cover_a_whole_episode():
    future_steps = sample_future_steps(50, 8, np.random.default_rng(0), max_distinct_count=5)
    assert len(np.unique(future_steps)) == 5
    assert (future_steps >= np.arange(50)[:, None]).all()
