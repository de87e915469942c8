"""Properties that all offline temporal-difference algorithms share."""

from dataclasses import replace

import numpy as np
import pytest

import headstart as hs
from support.offline import DISCRETE_LOG, UNSCALED_OPTIONS, create_state, run_update
from support.toys import create_level_log


@pytest.mark.parametrize("name", ["bcq", "cql", "iql"])
def test_td_error_of_100_has_a_gradient(name):
    algorithm = hs.METHODS[name].preset("paper", **UNSCALED_OPTIONS)
    batch = DISCRETE_LOG.build_transitions()._replace(reward=np.float32([100, 100]))
    state, first = run_update(algorithm, create_state(algorithm, DISCRETE_LOG), batch)
    _, second = run_update(algorithm, state, batch, update_count=1)
    assert second["value"] > first["value"]


@pytest.mark.parametrize(
    ("name", "is_discrete"),
    [("iql", 0), ("iql", 1), ("td3-bc", 0), ("plas", 0), ("cql", 0), ("cql", 1), ("bcq", 1)],
)
def test_level_control_is_learned_from_random_actions_with_shifted_rewards(name, is_discrete):
    log = create_level_log(discrete=is_discrete)
    algorithm = hs.METHODS[name](policy_updates=1500, batch_size=128, discount=0.8)
    policy = hs.train(algorithm, replace(log, reward=1e4 * log.reward + 3e5)).policy
    offsets = policy.act(np.float32([[980, 0], [990, 0], [1010, 0], [1020, 0]])).ravel() - 20
    assert (offsets * [1, 1, -1, -1] > 3).all()


def test_diverging_values_raise_diverged_error():
    rng = np.random.default_rng(0)
    obs = rng.normal(size=(500, 1))
    log = hs.Log.from_arrays(obs, obs[:, 0] > 0, rng.random(500), 30 * obs, discrete=True)
    algorithm = hs.BCQ(threshold=0, bound_values=False, layer_norm=False, activation="relu", target_rate=1)
    with pytest.raises(hs.DivergedError, match=r"value estimates.*update \d+.*actions"):
        hs.train(algorithm, log, updates=3000)
