import equinox as eqx
import jax
import numpy as np
import pytest

import headstart as hs
from headstart.core.updates import UpdateStep
from support.offline import (
    ACTOR,
    CONTINUOUS_LOG,
    CRITICS,
    DISCRETE_LOG,
    KEY,
    TARGET_CRITICS,
    UNSCALED_OPTIONS,
    create_state,
    run_first_update,
    run_update,
)


@pytest.mark.parametrize(
    ("backup_type", "min_weight", "expected"),
    [
        ("min", 0, 4),
        ("max", 1, 8),
        ("medium", 0.75, 5),
        ("medium", 1, 4),
        ("medium", 0, 8),
        ("sampled-max", 0, 4),
    ],
)
@pytest.mark.parametrize("log", [CONTINUOUS_LOG, DISCRETE_LOG], ids=["continuous", "discrete"])
def test_backup_combines_the_target_critics(backup_type, min_weight, expected, log):
    algorithm = hs.CQL(**UNSCALED_OPTIONS, type_q_backup=backup_type, q_backup_lmbda=min_weight)
    state = create_state(algorithm, log, {TARGET_CRITICS: np.repeat([8, 4], log.action_space.size)})
    np.testing.assert_allclose(algorithm.compute_next_value(state, log.build_transitions(), KEY)[0], expected)


def test_stochastic_backup_includes_the_entropy_bonus():
    algorithm = hs.CQL(**UNSCALED_OPTIONS, deterministic_backup=False, initial_alpha=2)
    state = create_state(algorithm, CONTINUOUS_LOG, {TARGET_CRITICS: [8, 4]})
    batch = CONTINUOUS_LOG.build_transitions()
    log_density = state.actor.network.compute_distribution(batch.next_obs).sample(KEY)[1]
    next_value, _ = algorithm.compute_next_value(state, batch, KEY)
    np.testing.assert_allclose(next_value, 4 - 2 * log_density, rtol=1e-5)


def test_continuous_gaps_match_hand_computed_values():
    algorithm, batch = hs.CQL(**UNSCALED_OPTIONS, temp=2, num_random=3), CONTINUOUS_LOG.build_transitions()
    state = create_state(algorithm, CONTINUOUS_LOG, {CRITICS: [7, -1]})
    proposals = algorithm.sample_proposals(state.actor.network, batch, KEY)
    _, gaps = algorithm.replace_options(min_q_version=2).compute_gaps(state.critics.network, batch, proposals)
    np.testing.assert_allclose(gaps, 2 * np.log(3 * 3 + 1), rtol=1e-5)
    densities = np.exp(proposals.log_densities.T)
    np.testing.assert_allclose(densities[:3], 0.5)
    _, gaps = algorithm.compute_gaps(state.critics.network, batch, proposals)
    np.testing.assert_allclose(gaps, 2 * np.log((1 / densities).sum(0)).mean(), rtol=1e-5)


def test_discrete_gaps_match_hand_computed_values():
    algorithm = hs.CQL(**UNSCALED_OPTIONS, temp=2)
    state = create_state(algorithm, DISCRETE_LOG, {CRITICS: [[0, 2 * np.log(3)], [1, 1]]})
    _, gaps = algorithm.compute_gaps(state.critics.network, DISCRETE_LOG.build_transitions(), None)
    np.testing.assert_allclose(gaps, [2 * np.log(4) - np.log(3), 2 * np.log(2)], rtol=1e-5)


@pytest.mark.parametrize(("threshold", "direction"), [(3.4, 1), (3.5, -1)])
def test_multiplier_rises_only_if_the_gap_exceeds_the_threshold(threshold, direction):
    algorithm = hs.CQL(**UNSCALED_OPTIONS, min_q_weight=5, with_lagrange=True, lagrange_thresh=threshold)
    state, metrics = run_first_update(algorithm, DISCRETE_LOG, {CRITICS: np.zeros(4)})
    assert metrics["gap"] == pytest.approx(5 * np.log(2))
    assert np.sign(state.log_multiplier.network) == direction


def test_default_gap_weight_is_proportional_to_the_td_error():
    algorithm = hs.CQL(**UNSCALED_OPTIONS, critic_learning_rate=1e-12)
    outputs = {CRITICS: np.zeros(4), TARGET_CRITICS: np.zeros(4)}
    state, first = run_first_update(algorithm, DISCRETE_LOG, outputs)
    _, second = run_update(algorithm, state, DISCRETE_LOG.build_transitions(), update_count=1)
    assert (first["gap"], second["gap"]) == pytest.approx((0, 0.04 * (1 + 9) / 2 * np.log(2)))


@pytest.mark.parametrize(("explore", "ignored_options"), [(0, {"reward_scale": 9}), (2, {"min_q_weight": 9})])
def test_explore_at_either_limit_disables_one_loss(explore, ignored_options):
    algorithm = hs.CQL(**UNSCALED_OPTIONS, explore=explore, min_q_weight=1, optimiser="sgd")

    def compute_updated_critics(**options):
        return run_first_update(algorithm.replace_options(**options), DISCRETE_LOG)[0].critics.network

    critics = compute_updated_critics()
    assert eqx.tree_equal(critics, compute_updated_critics(**ignored_options))
    assert not eqx.tree_equal(critics, compute_updated_critics(explore=1))


@pytest.mark.parametrize(
    ("options", "direction"),
    [({"target_entropy": 5}, 1), ({"target_entropy": -5}, -1), ({"entropy_tuning": False}, 0)],
)
def test_entropy_weight_moves_toward_the_target_entropy(options, direction):
    _, metrics = run_first_update(hs.CQL(**UNSCALED_OPTIONS, initial_alpha=1, **options), CONTINUOUS_LOG)
    assert np.sign(metrics["alpha"] - 1) == direction


def test_actor_clones_during_warmup_and_then_maximizes_the_value():
    algorithm = hs.CQL(**UNSCALED_OPTIONS, policy_bc_steps=1, entropy_tuning=False, initial_alpha=1e-9)
    state = create_state(algorithm, CONTINUOUS_LOG, {ACTOR: [0, 0], CRITICS: [7, 3]})
    update_actor, batch = jax.jit(algorithm.update_actor), CONTINUOUS_LOG.build_transitions()
    during, after = (update_actor(state, batch, UpdateStep(count, 0), KEY)[1] for count in (0, 1))
    cloning_loss = (np.arctanh(0.5) ** 2 + np.log(2 * np.pi)) / 2 + np.log(0.75)
    assert (during["actor_loss"], after["actor_loss"]) == pytest.approx((cloning_loss, -3))


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"type_q_backup": "mni"}, "--type-q-backup.*min, max, medium, sampled-max"),
        ({"optimiser": "adamw"}, "--optimiser.*adam, radam, sgd"),
        ({"explore": 2.1}, "--explore.*at most 2"),
    ],
)
def test_invalid_option_error_lists_the_valid_values(options, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        hs.CQL(**options)
