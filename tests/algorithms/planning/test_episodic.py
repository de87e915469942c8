"""The planners that train a value network over many goals."""

import numpy as np
import pytest

import headstart as hs
from support.worlds import FakeSystem, PlanarModel, ZeroHeuristicPlanarModel

START = np.array([1.0, 1.0])


def measure_steps_on_unseen_goals(init=None, planner=None):
    system, model = FakeSystem(PlanarModel(), START), ZeroHeuristicPlanarModel()
    planner = planner or hs.CMAX(values="network", expansions=2, rehearsals=0, remember=False)
    results = [
        hs.reach_goal(planner, model, system.execute, system.reset_randomly(seed), 40, init=init)
        for seed in range(12)
    ]
    return np.mean([result.steps for result in results])


@pytest.mark.parametrize(
    "planner",
    [
        hs.Heuristic(epochs=4, episode_steps=20, batch_size=32, test_episodes=6),
        hs.Heuristic(epochs=5, episode_steps=20, cycle_updates=20, targets="model-free", test_episodes=6),
        hs.ModelPretrain(epochs=4, episode_steps=20, batch_size=32, dynamics_updates=20, test_episodes=6),
    ],
    ids=["heuristic", "model-free", "model-pretrain"],
)
def test_learned_values_shorten_shallow_search_on_unseen_goals(planner):
    system, model = FakeSystem(PlanarModel(), START), ZeroHeuristicPlanarModel()
    trained = hs.reach_goal(planner, model, system.execute, START, 40, reset=system.reset_randomly)
    assert trained.real_steps == len(system.actions) > trained.steps
    untrained_steps, greedy_dqn = measure_steps_on_unseen_goals(), hs.ResidualDQN(epsilon=0, round_steps=99)
    assert measure_steps_on_unseen_goals(trained) < untrained_steps / 2
    assert measure_steps_on_unseen_goals(trained, greedy_dqn) < untrained_steps / 2
