import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.offline import moose
from headstart.core.transition import Transition
from headstart.core.updates import UpdateStep
from headstart.replay.samplers import UniformSampler
from headstart.training.options import TrainingBudget
from headstart.training.update_loop import LoopState, run_phases
from support.offline import ACTOR, CRITICS, KEY, SIGNS, TARGET_ACTOR, TARGET_CRITICS, create_state
from support.toys import LevelEnv, create_level_log, create_small_offline_algorithm

BASE_OPTIONS = {"members": 2, "horizon": 2, "discount": 0.5, "caution": 0, "relative_penalty": False}


def create_constant_state(algorithm, termination_logit=-50.0):
    """Return a state whose networks have constant outputs, and a batch of two initial states.

    Standardization is the identity. The two members predict no change, and the rewards 0.5 and 1.
    The actor and the VAE's decoder output 0, and the critics 1 (and 1.5, if there are two).
    """
    log = hs.Log.from_arrays(SIGNS, SIGNS, SIGNS, SIGNS[::-1], terminated=[0, 1])
    values = [0.5] if algorithm.mode == "search" else [0.5, 0.75]  # In units of 1 / (1 - discount).
    outputs = {
        "ensemble.network.dynamics_network": [0, 0],
        "ensemble.network.outcome_network": [[0.5, termination_logit], [1, termination_logit]],
        "vae.network.decoder": [0, 0],
        "behavior_clone.network.network": [0],
        ACTOR: [0],
        TARGET_ACTOR: [0],
        CRITICS: values,
        TARGET_CRITICS: values,
    }
    state = create_state(algorithm, log, outputs)
    state = eqx.tree_at(lambda state: state.ensemble.network.linear.weight, state, replace_fn=np.zeros_like)
    return state, Transition(np.float32([[0.4], [0.8]]), np.float32([[1], [0]]), None, None, None)


def compute_search_loss(termination_logit=-50.0, **options):
    algorithm = hs.MOOSE(**BASE_OPTIONS, **options)
    state, batch = create_constant_state(algorithm, termination_logit)
    return algorithm.compute_search_loss(state, batch, state.actor.network)[0]


def test_search_loss_is_the_penalty_minus_the_pessimistic_return():
    # The returns are 0.75 and 1.5, so half the minimum plus half the mean is 0.9375.
    # The reconstruction error of [s, 0] is |s| / 2: 0.3 on average, at each of two steps.
    assert compute_search_loss(terminal_value=False, penalty_weight=2) == pytest.approx(-0.9375 + 2 * 0.6)
    assert compute_search_loss(terminal_value=False, penalty_weight=0, pessimism=1) == pytest.approx(-0.75)
    squared_error_loss = compute_search_loss(terminal_value=False, penalty_weight=2, support_error="squared")
    assert squared_error_loss == pytest.approx(-0.9375 + 2 * 0.4)


def test_simulated_steps_are_weighted_by_survival_probability():
    loss = compute_search_loss(termination_logit=0.0, terminal_value=False, penalty_weight=2)
    assert loss == pytest.approx(-0.625 * 1.25 + 2 * 0.45)


def test_terminal_value_is_added_unless_the_episode_terminated():
    assert compute_search_loss(trace=1, penalty_weight=0) == pytest.approx(-0.9375 - 0.25 * 1)
    assert compute_search_loss(termination_logit=50.0, trace=1, penalty_weight=0) == pytest.approx(-0.625)


def test_critic_target_starts_with_the_logged_action_and_bootstraps_at_the_horizon():
    algorithm = hs.MOOSE(**BASE_OPTIONS, mode="critic", penalty_weight=1)
    # The penalties are (0.7, 0.2) from the first initial state and (0.4, 0.4) from the second.
    bootstrap = 0.25 * (0.75 * 1 + 0.25 * 1.5)
    target, _ = algorithm.compute_critic_target(*create_constant_state(algorithm))
    np.testing.assert_allclose(target, 0.9375 + bootstrap - np.array([0.7 + 0.1, 0.4 + 0.2]), rtol=1e-6)
    terminal_target, _ = algorithm.compute_critic_target(*create_constant_state(algorithm, 50.0))
    np.testing.assert_allclose(terminal_target, 0.625 - np.array([0.7, 0.4]), rtol=1e-5)


def test_critics_regress_on_the_rollout_target():
    algorithm = hs.MOOSE(**BASE_OPTIONS, mode="critic", penalty_weight=0, first_action_noise=0)
    _, metrics = jax.jit(algorithm.update_in_critic_mode)(
        *create_constant_state(algorithm), UpdateStep(0, 0), KEY
    )
    target = 0.9375 + 0.28125
    assert metrics["critic_loss"] == pytest.approx(((1 - target) ** 2 + (1.5 - target) ** 2) / 4)


def test_member_disagreement_raises_uncertainty_and_its_penalties():
    algorithm = hs.MOOSE(**BASE_OPTIONS | {"caution": 1})
    state, batch = create_constant_state(algorithm)
    rollouts = state.ensemble.network.rollout(batch.obs, lambda states, step_index: 0 * states, 2)
    assert algorithm.penalize_uncertainty(state, rollouts)[2] == pytest.approx(0, abs=1e-6)

    offsets = np.float32([-1, 1])[:, None, None] * moose.REFERENCE_DISAGREEMENT / np.sqrt(2)
    divergent_rollouts = rollouts._replace(next_state=rollouts.next_state + offsets)
    adjusted, penalty, uncertainty = algorithm.penalize_uncertainty(state, divergent_rollouts)
    assert uncertainty == pytest.approx(0.5, abs=1e-3)
    # Four times the threshold doubles the tolerated disagreement.
    noisy_state = state._replace(mean_dynamics_loss=4 * moose.NOISE_LOSS_THRESHOLD)
    assert algorithm.penalize_uncertainty(noisy_state, adjusted)[2] == pytest.approx(1 / 65, abs=1e-3)
    survival = np.exp(-moose.HAZARD_RATE * 0.5 * penalty)
    np.testing.assert_allclose(adjusted.survival, survival, rtol=1e-4)
    np.testing.assert_allclose(adjusted.reward, survival * rollouts.reward + (1 - survival) * -2, rtol=1e-4)
    cloning_cost = algorithm.compute_cloning_cost(state, batch.obs, batch.action, 0.5)
    np.testing.assert_allclose(cloning_cost, [moose.CLONING_WEIGHT / 2, 0])


def train_phases(algorithm, log, phase_count=None):
    """Return the state at the end of each phase."""
    phases, sampler = algorithm.get_phases()[:phase_count], UniformSampler(log.build_transitions())
    blocks = run_phases(phases, LoopState(create_state(algorithm, log)), sampler, 0, TrainingBudget())
    return [block.loop_state.algorithm_state for block in blocks if block.loop_state.is_phase_complete]


def create_suboptimal_log():
    """The logged action is about half the observation, although the action 1 has the highest reward."""
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (2000, 1))
    action = obs / 2 + rng.normal(0, 0.05, obs.shape)
    return hs.Log.from_arrays(obs, action, action, obs, action_space=hs.Box(-1, 1))


@pytest.mark.parametrize("support", ["joint", "conditional"])
def test_penalty_is_higher_outside_the_support(support):
    log, algorithm = (
        create_suboptimal_log(),
        create_small_offline_algorithm("moose", support=support, vae_updates=500),
    )
    _, state = train_phases(algorithm, log, phase_count=2)
    states = state.ensemble.network.encode_observation(log.obs)

    def compute_mean_penalty(actions):
        vae, moments = state.vae.network, state.support_error_moments
        return algorithm.support_penalty.compute_penalty(vae, moments, states, actions).mean()

    assert compute_mean_penalty(-log.action) > 10 * compute_mean_penalty(log.action)


def test_penalty_weight_keeps_the_policy_near_the_logged_actions():
    log, deviations = create_suboptimal_log(), []
    for weight in (0.01, 10):
        algorithm = create_small_offline_algorithm(
            "moose", penalty_weight=weight, caution=0, vae_updates=500, policy_updates=300
        )
        _, before, after = train_phases(algorithm, log)
        deviations.append(abs(after.actor.network.compute_action(None, log.obs, None)[1] - log.action).mean())
    assert deviations[1] < 0.25 < 0.5 < deviations[0]
    assert eqx.tree_equal(
        (before.ensemble, before.vae, before.behavior_clone),
        (after.ensemble, after.vae, after.behavior_clone),
    )


@pytest.mark.parametrize(("mode", "update_count"), [("search", 400), ("critic", 2000)])
def test_level_control_is_learned_from_random_actions(mode, update_count):
    log = create_level_log()
    log = hs.Log.from_arrays(log.obs[:, :1], log.action, log.reward, log.next_obs[:, :1])
    sizes = dict.fromkeys(["hidden", "model_hidden", "vae_hidden"], (32, 32))
    algorithm = hs.MOOSE(mode=mode, model_updates=1000, vae_updates=300, policy_updates=update_count, **sizes)
    policy = hs.train(algorithm, log).policy
    best_return = hs.evaluate(lambda obs: 20 + 2 * (1000 - obs), LevelEnv()).mean_return
    idle_return = hs.evaluate(lambda obs: [20], LevelEnv()).mean_return
    assert hs.evaluate(policy, LevelEnv()).mean_return > best_return - 0.05 * (best_return - idle_return)


def test_unsupported_logs_raise_input_error():
    with pytest.raises(hs.InputError, match=r"moose.*continuous"):
        hs.train(hs.MOOSE(), create_level_log(discrete=True))
    images, action = np.zeros((4, 8, 8), np.uint8), jnp.arange(4.0)
    with pytest.raises(hs.InputError, match="images"):
        hs.train(hs.MOOSE(), hs.Log.from_arrays(images, action, action, images))
    with pytest.raises(hs.InputError, match="--reward"):
        hs.train(hs.MOOSE(), hs.Log.from_arrays(action, action, None, action))
