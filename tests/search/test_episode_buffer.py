"""Hindsight relabeling."""

from itertools import pairwise

import numpy as np
import pytest

from headstart.search.config import ValueNetworkConfig
from headstart.search.graph import SearchTransition
from support.worlds import GoalConditionedPlanarModel, create_graph_cache


def test_hindsight_uses_future_goals_and_recomputes_goal_dependent_values():
    cache = create_graph_cache(GoalConditionedPlanarModel(), np.zeros(2))
    nodes = [cache.start_node.graph.get_node(np.array([0.0, y])) for y in range(5)]
    buffer = ValueNetworkConfig(hindsight=4).create_buffer(cache, np.random.default_rng(0))
    buffer.add_episode([SearchTransition(node, 2, 1.0, child, child) for node, child in pairwise(nodes)])
    relabeled = [transition for transition in buffer.sample_transitions(500) if transition.node.graph.goal]
    assert len(relabeled) == pytest.approx(400, abs=30)
    for transition in relabeled:
        node = transition.node
        distance = node.graph.goal[1] - node.state[1]
        assert distance >= 1
        assert (node.heuristic, node.features[3]) == (distance - 1, distance)
        assert transition.next_node.is_terminal == (distance == 1)
