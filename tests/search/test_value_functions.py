"""Action values, against hand-computed results."""

import numpy as np
import pytest

from headstart.search.config import ValueNetworkConfig
from headstart.search.graph import SearchTransition
from headstart.search.value_functions import ActionValueFunction, stack_heuristics
from support.worlds import create_detour_model, create_graph_cache


def test_double_q_targets_and_loss_match_hand_computed_values():
    cache = create_graph_cache(create_detour_model(), 0)
    zero, one, two, goal = map(cache.start_node.graph.get_node, range(4))
    transitions = [SearchTransition(zero, 0, 1.0, one, one), SearchTransition(two, 1, 5.0, goal, goal)]

    def predict_constants(inputs, use_target_network=False):
        return np.tile([[7.0], [9.0]] if use_target_network else [[3.0], [2.0]], (len(inputs), 1, 1))

    targets = ActionValueFunction(predict_constants, stack_heuristics).compute_double_q_targets(transitions)
    assert targets.tolist() == [1 + 1 + 9, 5]
    network = ValueNetworkConfig(value_unit=0.4).create_network(cache, np.random.default_rng(0), 2)
    loss = ActionValueFunction(network, stack_heuristics).fit_targets(transitions, targets, max_residual=6)
    assert loss == pytest.approx((6**2 + 4**2) / 2)
