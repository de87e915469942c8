import numpy as np
import pytest

import headstart as hs
from support.offline import CONTINUOUS_LOG, CRITICS, TARGET_CRITICS, UNSCALED_OPTIONS, run_first_update


def compute_metrics(state_value, **options):
    algorithm = hs.IQL(
        **UNSCALED_OPTIONS,
        expectile=0.7,
        beta=0.5,
        relative_advantage=False,
        critic_learning_rate=1e-12,
        **options,
    )
    outputs = {
        TARGET_CRITICS: [6, 9],
        CRITICS: [1, 2],
        "actor.network.policy.network": [0],
        "value_network.network.network": [state_value],
    }
    return run_first_update(algorithm, CONTINUOUS_LOG, outputs)[1]


def test_losses_match_hand_computed_values():
    metrics = compute_metrics(state_value=4)  # The advantage is 6 - 4.
    assert metrics["value_loss"] == pytest.approx(0.7 * 4)
    assert compute_metrics(state_value=8)["value_loss"] == pytest.approx(0.3 * 4)
    assert metrics["actor_loss"] == pytest.approx(np.e * (0.5**2 + np.log(2 * np.pi)) / 2)
    assert metrics["critic_loss"] == pytest.approx(2**2 + 1**2)  # Both targets are 3.
    clipped_loss = compute_metrics(state_value=4, max_weight=2)["actor_loss"]
    assert clipped_loss == pytest.approx(metrics["actor_loss"] * 2 / np.e)
