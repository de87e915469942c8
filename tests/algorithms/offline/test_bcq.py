import equinox as eqx
import numpy as np
import pytest

import headstart as hs
from support.offline import DISCRETE_LOG, UNSCALED_OPTIONS, create_state, run_first_update, run_update

Q_NETWORK, IMITATION_NETWORK = "actor.network.q_network", "actor.network.imitation_network"


@pytest.mark.parametrize(("threshold", "next_value"), [(0, 20), (0.3, 20), (0.34, 10), (1, 10)])
def test_losses_match_hand_computed_values(threshold, next_value):
    """The online network prefers the second action, whose relative probability is 1/3."""
    algorithm = hs.BCQ(**UNSCALED_OPTIONS, threshold=threshold, huber_delta=1, bound_values=False)
    outputs = {Q_NETWORK: [0, 2.5], IMITATION_NETWORK: [np.log(3), 0], "target_actor.q_network": [10, 20]}
    _, metrics = run_first_update(algorithm, DISCRETE_LOG, outputs)
    assert metrics["critic_loss"] == pytest.approx((1 + next_value / 2 - 0.5 + 0.5**2 / 2) / 2)
    assert metrics["cloning_loss"] == pytest.approx(-np.log(0.75 * 0.25) / 2)


def test_policy_excludes_an_improbable_action_of_any_value():
    algorithm = hs.BCQ(**UNSCALED_OPTIONS)
    state = create_state(algorithm, DISCRETE_LOG, {Q_NETWORK: [-1e30, 1e30], IMITATION_NETWORK: [9, 0]})
    _, actions = algorithm.build_policy(state).compute_action(np.zeros(0), DISCRETE_LOG.obs, None)
    assert actions.tolist() == [0, 0]


def test_target_is_copied_at_the_configured_interval():
    algorithm = hs.BCQ(**UNSCALED_OPTIONS, target_every=3)
    state, is_copied = create_state(algorithm, DISCRETE_LOG), []
    for update_count in range(6):
        state, _ = run_update(algorithm, state, DISCRETE_LOG.build_transitions(), update_count)
        is_copied.append(bool(eqx.tree_equal(state.target_actor, state.actor.network)))
    assert is_copied == [False, False, True] * 2


def test_rewarded_action_is_learned_from_images():
    rng = np.random.default_rng(0)
    best_action, action = rng.integers(0, 2, (2, 400))
    images = rng.integers(0, 30, (400, 2, 36, 36), np.uint8)
    images[np.arange(400), :, 4 + 20 * best_action] = 255
    log = hs.Log.from_arrays(images, action, best_action == action, images, np.ones(400))
    algorithm = hs.BCQ(convolutions="nature", threshold=0.05, policy_updates=150, batch_size=32, discount=0)
    np.testing.assert_array_equal(hs.train(algorithm, log).policy.act(images[:50]), best_action[:50])
