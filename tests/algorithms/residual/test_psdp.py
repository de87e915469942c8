"""The stages of `psdp`."""

import itertools
from dataclasses import replace

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import headstart as hs
from headstart.core.task_spec import TaskSpec
from headstart.core.updates import UpdateStep
from support.plants import (
    create_small_algorithm,
)
from support.residual import (
    KEY,
    create_batch,
    create_state,
)
from support.toys import set_constant_output


class LadderEnv(gymnasium.Env):
    """Three levels. The action sets the probability of a costly climb, else the level gives a reward."""

    observation_space, action_space = spaces.Discrete(3), spaces.Box(-1, 1, (1,))

    @staticmethod
    def compute_transition(level, climbs):
        return (min(level + 1, 2), -0.5) if climbs else (level, (0.0, 1.0, 2.0)[level])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level = int(self.np_random.integers(3))
        return self.level, {}

    def step(self, action):
        self.level, reward = self.compute_transition(self.level, self.np_random.uniform(-1, 1) < action[0])
        return self.level, reward, False, False, {}


@pytest.mark.parametrize("options", [{}, {"learn_from": "stage", "warm_start": False}])
def test_policy_equals_backward_induction(options):
    values, best = np.zeros(3), []
    for _ in range(4):
        q_values = np.array(
            [
                [(after := LadderEnv.compute_transition(level, up))[1] + values[after[0]] for up in (0, 1)]
                for level in range(3)
            ]
        )
        values, best = q_values.max(1), [q_values.argmax(1).tolist(), *best]
    assert best[0] != best[-1]  # So no time-independent policy is optimal.

    trials = {"trial_episodes": 30, "trial_gap": 80}  # the second follows one pass over the stages
    algorithm = create_small_algorithm(
        "psdp", stage_updates=2400, reach=1, action_penalty=0.02, random_share=0.7, **trials | options
    )
    policy = hs.train(
        algorithm, env=LadderEnv(), controller=lambda level: [0], max_steps=4, steps=9840
    ).policy
    for step, level in itertools.product(range(4), range(3)):
        policy.reset()
        assert ([policy.act(level) for _ in range(step + 1)][-1] > 0) == best[step][level]


def test_planned_updates_depend_on_decision_count():
    task = TaskSpec.from_spaces(hs.Box(-1, 1), hs.Box(-1, 1))
    held, unheld = (
        hs.PSDP(stage_updates=1000, action_repeat=repeat).get_planned_update_count(
            replace(task, max_episode_steps=steps)
        )
        for repeat, steps in ((4, 18), (1, 5))
    )
    assert held == unheld


def test_stage_bootstraps_from_next_stage_and_writes_only_itself():
    algorithm, state = create_state(hs.PSDP, stage_updates=10, learn_from="stage")
    critic = state.networks.critic.network
    next_step_networks = (
        state.networks.actor.network,
        type(critic)(critic.encoder, set_constant_output(critic.network, 6)),
    )
    networks = state.networks._replace(
        critic=state.networks.critic.replace_network(
            type(critic)(critic.encoder, set_constant_output(critic.network, 0))
        ),
        next_step_networks=next_step_networks,
    )
    update, steps = (
        jax.jit(algorithm.update_networks),
        create_batch(state)._replace(discount=np.ones(2, np.float32)),
    )
    assert (
        update(networks, steps, UpdateStep(5, 0.0), KEY)[1]["critic_loss"] == 2**2 / 2
    )  # the last step's own reward
    assert update(networks, steps, UpdateStep(15, 0.0), KEY)[1]["critic_loss"] == (1 + 6) ** 2 / 2
    after, _ = update(state.networks, steps, UpdateStep(19, 0.0), KEY)
    assert (after.time_indexed_actor.stacked_networks.layers[-1].bias != 0).ravel().tolist() == [
        False,
        True,
        False,
    ]
