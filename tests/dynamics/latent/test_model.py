"""The prediction heads of the world model."""

from dataclasses import replace

import numpy as np
import pytest

import headstart as hs
from headstart.networks.layers import Scaler
from support.world_models import TINY_OPTIONS, create_world_model, set_head_outputs


def test_absorbing_reward_is_lowest_reward_only_after_failure():
    world_model = set_head_outputs(create_world_model(hs.Dreamer(**TINY_OPTIONS))[1], 50, 0, 0)
    world_model = replace(world_model, reward_scaler=Scaler(np.float32(1), np.float32(2)), has_terminated=1.0)
    assert world_model.predict_heads(np.zeros(8)) == pytest.approx(((9 - 1) / 2, 0.5, -0.5))
    assert replace(world_model, has_failures=True).predict_heads(
        np.zeros(8)
    ).absorbing_reward == pytest.approx((-9 / 2 - 1) / 2)
    assert replace(world_model, has_terminated=0.0).predict_heads(np.zeros(8)).continue_probability == 1
