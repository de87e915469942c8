"""Detecting discrepancies, and their neighborhoods."""

import numpy as np
import pytest

from headstart.search.discrepancies import PenaltyConfig
from headstart.search.graph import SearchTransition
from support.worlds import PlanarModel, create_graph_cache, override_members, run_planner


@pytest.mark.parametrize(("metric", "diagonal_actions"), [("euclidean", {2}), ("manhattan", set())])
def test_discrepancy_covers_ball_for_its_own_action(metric, diagonal_actions):
    cache = create_graph_cache(PlanarModel(), np.zeros(2))
    discrepancies, start = (
        PenaltyConfig(radius=1, metric=metric).create_discrepancy_set(cache),
        cache.start_node,
    )
    discrepancies.add_transition(SearchTransition(start, 2, 1.0, start, start))
    nodes = [start.graph.get_node(np.array(point)) for point in ([0.9, 0], [0.6, 0.6], [1.1, 0])]
    assert discrepancies.find_actions(nodes) == [{2}, diagonal_actions, set()]


class CartModel:
    actions = (0.01, -0.01)

    def step(self, state, velocity):
        return (state[0] + state[1], velocity), 1

    def heuristic(self, state):
        return 0

    def is_goal(self, state):
        return state[0] > 0.5

    def project(self, state):
        return state[:1]


def test_default_tolerance_detects_errors_of_system_that_starts_at_rest():
    stuck_cart = override_members(CartModel(), step=lambda state, velocity: ((0.0, velocity), 1))
    assert run_planner("cmax", CartModel(), stuck_cart, (0.0, 0.0), 5).mistakes
