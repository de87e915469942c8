"""Q-learning on top of a model lookahead."""

import numpy as np
import pytest

import headstart as hs
from support.worlds import GoalConditionedPlanarModel, GraphModel, PlanarModel, run_planner


class MirroredModel(PlanarModel):
    def step(self, state, action):
        return super().step(state, (-action[0], action[1]))


def test_network_learns_swapped_actions():
    model, start = GoalConditionedPlanarModel(), np.array([1.0, 1.0])
    result = run_planner(hs.ResidualDQN(), model, MirroredModel(), start, repetitions=6)
    assert result.reached
    nodes = [result.graph_cache.start_node.graph.get_node(np.array([x, 1.0])) for x in (2, 4, 6, 8)]
    greedy_actions = [model.actions[np.argmin(result.runner.agent.get_action_values(node))] for node in nodes]
    assert greedy_actions.count((-1, 0)) >= 3


@pytest.mark.parametrize(("prior", "expected"), [("model", [1 + 1, 1.5]), ("heuristic", [1 + 0.25, 0.5])])
def test_tabular_update_matches_hand_computed_values(prior, expected):
    model = GraphModel([[1, 0], [2, 0], [2, 2]], 2, [0.5, 0.25, 0])
    result = run_planner(hs.ResidualDQN(epsilon=0, prior=prior), model, model, 0, 1)
    assert result.runner.agent.get_action_values(result.graph_cache.start_node) == expected
