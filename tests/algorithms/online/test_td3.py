"""TD3's losses, delayed updates and target swaps."""

import jax
import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.online.base import EpisodeRecord
from headstart.algorithms.online.target_swap import EpisodeMode
from headstart.core.updates import UpdateStep
from support.off_policy import CONTINUOUS_BATCH, KEY, OBS, create_constant_networks, has_changed, run_update


@pytest.mark.parametrize(("use_target_q", "first_target"), [(True, 1 + 6 / 2), (False, 1 + 3 / 2)])
def test_losses_match_analytic_values(use_target_q, first_target):
    options = {"use_target_q": use_target_q, "target_distance_weight": 2, "action_penalty": 0}
    algorithm, networks = create_constant_networks(hs.TD3, [3, 5], [8, 6], **options)
    squares = [(value - target) ** 2 for value in (3, 5) for target in (first_target, 2)]
    assert run_update(algorithm, networks, CONTINUOUS_BATCH)[1]["critic_loss"] == pytest.approx(
        sum(squares) / 2
    )
    for actor, distance in ((networks.actor.network, 0.25), (networks.target_actor, 0)):
        metrics = run_update(
            algorithm,
            networks._replace(actor=networks.actor.replace_network(actor)),
            CONTINUOUS_BATCH,
            update_count=1,
        )[1]
        assert metrics["actor_loss"] == pytest.approx(
            2 * distance - 3, abs=0.01
        )  # the critic has taken a step


@pytest.mark.parametrize("disabled_option", ["update_target_q", "update_target_actor"])
def test_delayed_update_skips_disabled_targets(disabled_option):
    algorithm, networks = create_constant_networks(hs.TD3, [3, 5], [8, 6], **{disabled_option: False})
    update = jax.jit(algorithm.update_networks)
    for update_count, is_due in ((6, False), (7, True)):
        after, _ = update(networks, CONTINUOUS_BATCH, UpdateStep(update_count, 0.0), KEY)
        assert has_changed(networks.actor.network, after.actor.network) == is_due
        assert has_changed(networks.target_actor, after.target_actor) == (
            is_due and disabled_option != "update_target_actor"
        )
        assert has_changed(networks.target_critics, after.target_critics) == (
            is_due and disabled_option != "update_target_q"
        )


@pytest.mark.parametrize(("distribution", "std"), [("beta", 0.5 / 3), ("gaussian", 0.198)])
def test_target_noise_is_bounded(distribution, std):
    noise = hs.TD3(target_noise=distribution).sample_smoothing_noise(KEY, (20_000,))
    assert abs(noise).max() <= 0.5
    assert (noise.mean(), noise.std()) == pytest.approx((0, std), abs=0.004)


def test_act_with_selects_actor():
    for actor_name, action in (("online", 0.5), ("target", 0)):
        algorithm, networks = create_constant_networks(
            hs.TD3, [0, 0], [0, 0], act_with=actor_name, exploration_noise=0, random_share=0
        )
        np.testing.assert_allclose(
            [algorithm.get_actor(networks)(OBS), algorithm.sample_actions(networks, OBS, None, KEY)],
            action,
            1e-6,
        )


@pytest.mark.parametrize(
    ("criterion", "candidate", "expected"),
    [
        ("t-test", [-90, -91, -89], True),
        ("t-test", [-10, -160, -100], False),
        ("mean", [-10, -160, -100], True),
        ("mean", [-101] * 3, False),
        ("margin", [-96] * 3, False),
        ("margin", [-94] * 3, True),
        ("always", [-900] * 3, True),
    ],
)
def test_swap_criteria_handle_negative_returns(criterion, candidate, expected):
    assert (
        hs.TD3(gate=criterion).target_swap.is_improvement(
            np.float32(candidate), np.float32([-99, -100, -101])
        )
        == expected
    )


@pytest.mark.parametrize("candidate_return", [1, -1])
def test_target_swap_accepts_better_actor_and_resets_after_timeout(candidate_return):
    options = dict(gate="mean", gate_from=20, gate_every=30, gate_episodes=2, gate_patience=70)
    algorithm, networks = create_constant_networks(
        hs.TD3, [3, 5], [8, 6], gate_copies_critics=True, **options
    )
    modes, rng = [], np.random.default_rng(0)
    for step_count in range(10, 100, 10):
        modes.append(networks.swap_state.mode)
        if step_count == 60:
            assert not has_changed(
                networks.target_actor, run_update(algorithm, networks, CONTINUOUS_BATCH, 1)[0].target_actor
            )
        if modes[-1] >= EpisodeMode.TEST_CANDIDATE:  # Test episodes have no noise.
            action = 0.5 * (modes[-1] == EpisodeMode.TEST_CANDIDATE)
            np.testing.assert_allclose(algorithm.sample_actions(networks, OBS, None, KEY), action, 1e-6)
        episode_return = candidate_return * (modes[-1] == EpisodeMode.TEST_CANDIDATE)
        networks = algorithm.apply_target_swap(
            networks, EpisodeRecord(step_count, 10, episode_return, np.nan, 0), rng
        )
    assert (
        modes
        == [EpisodeMode.UNGATED] * 2
        + [EpisodeMode.EXPLORE_ONLINE, EpisodeMode.EXPLORE_TARGET, EpisodeMode.EXPLORE_ONLINE]
        + [EpisodeMode.TEST_CANDIDATE, EpisodeMode.TEST_TARGET] * 2
    )
    expected = 0.5 * (candidate_return > 0)
    np.testing.assert_allclose([networks.target_actor(OBS), networks.actor.network(OBS)], expected, atol=0.1)
    assert not has_changed(networks.target_critics, networks.critics.network)
