"""The backups of soft Q-learning."""

import numpy as np
import pytest

import headstart as hs
from support.off_policy import DISCRETE_BATCH, create_networks, set_q_values


def test_expected_backup_of_identical_heads_is_log_sum_exp():
    algorithm, networks = create_networks(hs.SoftQ, alpha=2, dueling=False)
    ensemble = set_q_values(networks.target, [1, 3], [1, 3])
    soft_value = 2 * np.log(np.exp(0.5) + np.exp(1.5))
    np.testing.assert_allclose(
        algorithm.compute_target(ensemble, ensemble, DISCRETE_BATCH)[0], [1 + soft_value / 2, 2], 1e-6
    )


@pytest.mark.parametrize("alpha", [0, 2])
def test_max_backup_adds_entropy_of_online_policy(alpha):
    algorithm, networks = create_networks(
        hs.SoftQ, soft_backup="max", alpha=alpha, temperature=1, dueling=False
    )
    online, target = (
        set_q_values(networks.target, [50, 0], [0, 9]),
        set_q_values(networks.target, [8, 4], [2, 6]),
    )
    np.testing.assert_allclose(
        algorithm.compute_target(online, target, DISCRETE_BATCH)[0], [4 + alpha * np.log(2) / 2, 2], 1e-5
    )
