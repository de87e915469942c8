import equinox as eqx
import jax
import numpy as np
import pytest

import headstart as hs
from support.offline import (
    ACTOR,
    CONTINUOUS_LOG,
    CRITICS,
    KEY,
    TARGET_ACTOR,
    TARGET_CRITICS,
    UNSCALED_OPTIONS,
    create_state,
    run_first_update,
    run_update,
)


def test_losses_match_hand_computed_values():
    algorithm = hs.TD3BC(**UNSCALED_OPTIONS, balance="value", alpha=2.5, critic_learning_rate=1e-12)
    outputs = {TARGET_CRITICS: [6, 4], CRITICS: [-2, 1], ACTOR: [0]}
    _, metrics = run_first_update(algorithm, CONTINUOUS_LOG, outputs)
    assert metrics["critic_loss"] == pytest.approx(5**2 + 2**2)  # Both targets are 3.
    assert metrics["actor_loss"] == pytest.approx(0.25 + 2.5)  # Q / |Q| is -1.


def test_critic_penalty_subtracts_the_distance_from_the_next_logged_action():
    algorithm = hs.TD3BC(**UNSCALED_OPTIONS, critic_penalty=8, target_noise=0)
    state = create_state(algorithm, CONTINUOUS_LOG, {TARGET_CRITICS: [6, 4], TARGET_ACTOR: [0]})
    next_value = algorithm.compute_next_value(state, CONTINUOUS_LOG.build_transitions(), KEY)
    np.testing.assert_allclose(next_value, [4 - 8 * 0.25, 4])


def test_actor_and_targets_change_only_on_every_second_update():
    algorithm = hs.TD3BC(**UNSCALED_OPTIONS)
    state = jax.device_put(create_state(algorithm, CONTINUOUS_LOG))
    for update_count, is_unchanged in enumerate([False, True]):
        updated, _ = run_update(algorithm, state, CONTINUOUS_LOG.build_transitions(), update_count)
        assert eqx.tree_equal(updated.actor, state.actor) == is_unchanged
        assert eqx.tree_equal(updated.target_critics, state.target_critics) == is_unchanged
