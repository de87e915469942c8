"""The graph cache."""

import numpy as np

import headstart as hs
from support.worlds import GoalConditionedPlanarModel, PlanarModel, create_graph_cache, run_planner


def test_goals_share_model_steps_if_model_has_cost_function():
    cache = create_graph_cache(GoalConditionedPlanarModel(), np.zeros(2))
    cache.expand_nodes([cache.get_goal_graph((x, 5)).get_node(np.zeros(2)) for x in range(9)])
    assert cache.model_step_count == 4


def test_node_count_is_bounded_with_fitted_values(monkeypatch):
    monkeypatch.setattr("headstart.search.graph.MAX_CACHED_NODES", 50)
    model, true_model = GoalConditionedPlanarModel(), PlanarModel(has_wall=True, drift=(0, 0.01))
    result = run_planner(hs.CMAX(remember=False), model, true_model, np.array([1.0, 1]), 500)
    assert result.reached
    assert len(result.graph_cache.start_node.graph.nodes) < result.model_steps / 20
