"""The limited-expansion search, against hand-computed results."""

import math

import numpy as np
import pytest

from headstart.search.rtaa import SearchGraph
from support.worlds import GraphModel, PlanarModel, create_detour_model, create_graph_cache


@pytest.mark.parametrize(
    ("expansions", "value", "closed"),
    [(1, 2, {0: 0}), (2, 3, {0: 0, 1: 1}), (3, 4, {0: 0, 1: 1, 2: 2}), (99, 4, {0: 0, 1: 1, 2: 2})],
)
def test_search_matches_hand_computed_result(expansions, value, closed):
    cache = create_graph_cache(create_detour_model(), 0)
    (result,) = SearchGraph(cache).run_searches([cache.start_node], {}, expansions)
    assert (result.action, result.value) == (0, value)
    assert {node.state: cost for node, cost in result.closed.items()} == closed
    assert cache.model_step_count == 2 * len(closed)


@pytest.mark.parametrize(
    ("heuristics", "costs", "expected_action"), [([0, 2, 1, 0], [1, 2], 1), ([0, 1, 1, 0], [1, 1], 0)]
)
def test_ties_break_by_value_then_by_insertion_order(heuristics, costs, expected_action):
    cache = create_graph_cache(GraphModel([[1, 2], [3, 3], [3, 3], [3, 3]], 3, heuristics, [costs] * 4), 0)
    assert SearchGraph(cache).run_searches([cache.start_node], {}, 1)[0].action == expected_action


@pytest.mark.parametrize(
    ("model", "value"), [(GraphModel([[0]], 0), 0), (GraphModel([[1], [0], [2]], 2), math.inf)]
)
def test_search_returns_no_action_at_goal_or_dead_end(model, value):
    cache = create_graph_cache(model, 0)
    (result,) = SearchGraph(cache).run_searches([cache.start_node], {}, 5)
    assert (result.action, result.value) == (None, value)


def test_batched_searches_match_single_searches_with_fewer_model_calls():
    batch_sizes = []

    class BatchedModel(PlanarModel):
        def step_batch(self, states, actions):
            batch_sizes.append(len(states))
            return zip(*map(self.step, states, actions, strict=True), strict=True)

    def compute_values(nodes):
        return [node.projection[1] for node in nodes]

    def run_searches(model, is_batched):
        cache = create_graph_cache(model, np.zeros(2))
        roots = list(map(cache.start_node.graph.get_node, np.random.default_rng(0).uniform(0, 4, (20, 2))))
        batches, graph = [roots] if is_batched else [[root] for root in roots], SearchGraph(cache)
        results = [result for batch in batches for result in graph.run_searches(batch, compute_values, 4)]
        return [(result.action, result.value) for result in results]

    assert run_searches(BatchedModel(), is_batched=True) == run_searches(PlanarModel(), is_batched=False)
    assert len(batch_sizes) == 1 + 4
