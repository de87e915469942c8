"""The targets, the losses and the exploration of DQN."""

import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.online.base import ExplorationCounters
from headstart.core.updates import TD_ERRORS, UpdateStep
from support.off_policy import DISCRETE_BATCH, OBS, create_batch, create_networks, run_update, set_q_values


@pytest.mark.parametrize(
    ("options", "next_value"),
    [
        ({"double": False}, 6),  # the lowest of 8, 6 and 7
        ({"double": False, "order": "max-min"}, 4),  # the higher of 2 and 4
        ({"double": True}, 2),  # each online head picks its target's worse action: 4, 2 and 5
        ({"double": True, "order": "max-min"}, 2),  # the online heads' lowest values favor action 0
    ],
)
def test_dqn_target_follows_double_and_order(options, next_value):
    algorithm, networks = create_networks(hs.DQN, heads=3, dueling=False, **options)
    online, target = (
        set_q_values(networks.target, [1, 2], [3, 0], [5, 4]),
        set_q_values(networks.target, [8, 4], [2, 6], [5, 7]),
    )
    assert algorithm.compute_target(online, target, DISCRETE_BATCH)[0].tolist() == [1 + next_value / 2, 2]


@pytest.mark.parametrize(("loss", "expected_losses"), [("squared", [100**2, 0.25]), ("huber", [199, 0.25])])
def test_loss_is_weighted_and_large_errors_keep_a_gradient(loss, expected_losses):
    algorithm, networks = create_networks(
        hs.DQN, heads=2, dueling=False, loss=loss, max_gradient=1, target_rate=0.25
    )
    online = set_q_values(networks.target, [101, 2.5], [101, 2.5])
    networks = networks._replace(
        online=networks.online.replace_network(online), target=set_q_values(networks.target, [0, 0], [0, 0])
    )
    after, metrics = run_update(algorithm, networks, create_batch(DISCRETE_BATCH.action, [0.5, 1]))
    assert metrics["critic_loss"] == pytest.approx(2 * (0.5 * expected_losses[0] + expected_losses[1]) / 2)
    assert metrics[TD_ERRORS].tolist() == [100, 0.5]
    biases = [
        ensemble.members[0].streams[0].layers[-1].bias[0] for ensemble in (after.online.network, after.target)
    ]
    assert biases[0] < 101
    assert biases[1] == pytest.approx(biases[0] / 4)


def test_dueling_head_subtracts_mean_advantage():
    _, networks = create_networks(hs.DQN, heads=1)
    assert set_q_values(networks.target, [10, 1, 5]).compute_values(OBS)[0, 0].tolist() == [8, 12]


def test_epsilon_decays_by_step_or_episode_with_a_random_floor():
    by_step = hs.DQN(first_epsilon=1, epsilon=0.2, epsilon_span=100)
    assert [
        by_step.epsilon_greedy.compute_epsilon(ExplorationCounters(n, None)) for n in (50, 900)
    ] == pytest.approx([0.6, 0.2])
    episodes = np.r_[50, 100:300]
    first, later = (
        hs.DQN.preset("paper").epsilon_greedy.compute_epsilon(ExplorationCounters(n, episodes))
        for n in (0, 7)
    )
    assert first[0] == 0.25
    assert 0 <= first[1:].min() < 0.01 < 0.09 < first[1:].max() <= 0.1
    np.testing.assert_array_equal(first, later)


def test_learning_rate_drops_at_given_updates():
    multipliers = [
        hs.DQN.preset("paper").optimizer.compute_rate_multiplier(UpdateStep(n, 0))
        for n in (99_999, 100_000, 400_000)
    ]
    assert multipliers == pytest.approx([1, 1 / 3, 1 / 27])


def test_gradient_clipping_precedes_weight_decay():
    algorithm = hs.DQN(
        optimiser="sgd", schedule="constant", max_gradient_norm=0, max_gradient=1, weight_decay=0.5
    )
    train_state = algorithm.optimizer.create_train_state(np.float32([2, 2]), 0.1)
    after, _ = train_state.apply_gradient_step(lambda w: (w @ np.float32([100, 0.2]), None), UpdateStep(0, 0))
    np.testing.assert_allclose(after.network, [2 - 0.1 * (1 + 1), 2 - 0.1 * (0.2 + 1)], 1e-6)
