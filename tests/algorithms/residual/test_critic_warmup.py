"""Freezing the actor until the critic has converged."""

import jax
import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.online.base import ExplorationCounters
from headstart.algorithms.residual.critic_warmup import CriticWarmupState
from headstart.core.updates import UpdateStep
from support.off_policy import has_changed
from support.residual import KEY, create_batch, create_state


def test_actor_and_optimizer_are_frozen_during_warmup():
    algorithm, state = create_state(hs.Residual)
    update = jax.jit(algorithm.update_networks)
    for frozen in (True, False):
        before = state.networks._replace(warmup_state=CriticWarmupState.create_initial(frozen))
        after, _ = update(before, create_batch(state), UpdateStep(1, 0.0), KEY)
        assert has_changed(before.learner.critics, after.learner.critics)
        assert has_changed(before.learner.actor, after.learner.actor) != frozen
        assert has_changed(before.learner.target_actor, after.learner.target_actor) != frozen


@pytest.mark.parametrize(
    ("options", "frozen"),
    [
        ({"refreeze": True}, [True, False, True, False, True]),
        ({"refreeze": False}, [True, False, False, False, False]),
        ({"refreeze": True, "burn_in": "critic-loss"}, [True, True, True, True, False]),
    ],
)
def test_warmup_criterion_is_tested_at_epoch_end(options, frozen):
    algorithm, warmup_state, actual = (
        hs.Residual(epoch_updates=2, **options),
        CriticWarmupState.create_initial(True),
        [],
    )
    for update_count, loss in enumerate(np.repeat([5, 5.5, 8, 8, 0.5], 2)):
        warmup_state = algorithm.critic_warmup.update_warmup_state(
            warmup_state, {"actor_loss": loss, "critic_loss": loss}, UpdateStep(update_count, 0)
        )
        actual += [bool(warmup_state.is_actor_frozen)] * (update_count % 2)
    assert actual == frozen


def test_exploration_is_disabled_half_the_time_only_during_warmup():
    episodes = np.arange(400)
    by_episode = [
        hs.Residual().critic_warmup.is_exploration_disabled(
            CriticWarmupState.create_initial(True), ExplorationCounters(step, episodes)
        )
        for step in (0, 1)
    ]
    assert (by_episode[0] == by_episode[1]).all()
    assert by_episode[0].mean() == pytest.approx(0.5, abs=0.08)
    by_step = {
        bool(
            hs.Residual(coin="step").critic_warmup.is_exploration_disabled(
                CriticWarmupState.create_initial(True), ExplorationCounters(n, episodes)
            )[0, 0]
        )
        for n in range(9)
    }
    assert by_step == {True, False}
    assert (
        not hs.Residual()
        .critic_warmup.is_exploration_disabled(
            CriticWarmupState.create_initial(False), ExplorationCounters(0, episodes)
        )
        .any()
    )
