import numpy as np
import pytest
from safetensors.numpy import load_file

import headstart as hs
from support.offline import (
    CONTINUOUS_LOG,
    CRITICS,
    TARGET_CRITICS,
    UNSCALED_OPTIONS,
    create_state,
    run_first_update,
)
from support.toys import create_level_log, create_small_offline_algorithm


def test_losses_match_hand_computed_values():
    algorithm = hs.PLAS(**UNSCALED_OPTIONS, twin_mix=0.75, critic_learning_rate=1e-12)
    _, metrics = run_first_update(algorithm, CONTINUOUS_LOG, {TARGET_CRITICS: [16, 0], CRITICS: [-2, 1]})
    assert metrics["critic_loss"] == pytest.approx(5**2 + 2**2)  # Both targets are 3.
    assert (metrics["actor_loss"], metrics["perturbation"]) == pytest.approx((2, 0))


def test_perturbation_is_bounded_and_absent_at_zero():
    def compute_actions(perturbation, outputs=None):
        algorithm = hs.PLAS(**UNSCALED_OPTIONS, perturbation=perturbation)
        policy = algorithm.build_policy(create_state(algorithm, CONTINUOUS_LOG, outputs))
        return policy.compute_encoded_actions(CONTINUOUS_LOG.obs)

    action, decoded = compute_actions(0.05, {"actor.network.perturbation_network": [100]})
    np.testing.assert_allclose(action - decoded, 0.05, rtol=1e-5)
    np.testing.assert_array_equal(compute_actions(0)[0], decoded)


def test_policy_phase_leaves_the_vae_unchanged(tmp_path):
    checkpoints = []
    for update_count in (1, 50):
        hs.train(
            create_small_offline_algorithm("plas"), create_level_log(), out=tmp_path, updates=update_count
        )
        checkpoints.append(load_file(tmp_path / "checkpoint/state.safetensors"))
    before, after = checkpoints
    changed_fields = {name.split("/")[1] for name in before if (before[name] != after[name]).any()}
    assert changed_fields == {"actor", "critics", "target_actor", "target_critics"}
