"""Search in a corrected model."""

import numpy as np
import pytest

import headstart as hs
from support.worlds import PlanarModel, run_planner


@pytest.mark.parametrize("regressor", ["neighbours", "gp", "network"])
def test_correction_learns_drift(regressor):
    planner, start = hs.ResidualDynamics(correct_with=regressor), np.array([1.0, 1.0])
    result = run_planner(planner, PlanarModel((9, 5)), PlanarModel(drift=(0, 0.4)), start, repetitions=4)
    node = result.graph_cache.start_node.graph.get_node(result.route[2])
    (edges,) = result.runner.agent.search_graph.get_edges([node])
    assert result.reached
    assert min(np.linalg.norm(child.state - result.route[3]) for _, _, child in edges) < 0.1
