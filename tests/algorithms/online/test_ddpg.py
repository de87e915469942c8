"""DDPG's losses."""

import numpy as np
import pytest

import headstart as hs
from support.off_policy import CONTINUOUS_BATCH, create_constant_networks, has_changed, run_update


def test_target_is_clipped_and_actions_are_penalized():
    algorithm, networks = create_constant_networks(hs.DDPG, [3], [100], action_penalty=2, target_every=2)
    after, metrics = run_update(
        algorithm, networks, CONTINUOUS_BATCH._replace(return_bounds=np.float32([-10, 7]))
    )
    assert metrics["critic_loss"] == pytest.approx(((3 - 7) ** 2 + (3 - 2) ** 2) / 2)
    assert metrics["actor_loss"] == pytest.approx(2 * 0.25 - 3)
    assert not has_changed(networks[2:], after[2:])
