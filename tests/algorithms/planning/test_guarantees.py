"""The guarantees of CMAX and CMAX++ on finite problems, checked on random graphs."""

import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from support.worlds import FakeSystem, GraphModel, run_planner

SEEDS = range(400)


def generate_problem(seed, errors_are_self_loops=False):
    """Return a model, the true model, and the (state, action) pairs on which they differ. The start is 0."""
    rng = np.random.default_rng(seed)
    size = int(rng.integers(4, 10))
    predicted = rng.integers(size, size=(size, 3))
    alternatives = np.arange(size)[:, None] if errors_are_self_loops else rng.integers(size, size=(size, 3))
    actual = np.where(rng.random((size, 3)) < 0.25, alternatives, predicted)
    model, heuristic_scale = GraphModel(predicted.tolist(), size - 1), rng.choice([0, 0.5, 1])
    model.heuristics = [heuristic_scale * min(distance, size) for distance in model.compute_distances()]
    discrepancies = set(map(tuple, np.argwhere(actual != predicted).tolist()))
    return model, GraphModel(actual.tolist(), size - 1), discrepancies


def run_if_cmax_assumption_holds(planner, model, true_model, radius):
    """Return the result if at each step the model had a path that avoids the known discrepancies."""
    system, excluded_edges, states = FakeSystem(true_model, 0), set(), range(len(model.successors))
    has_path = [model.compute_distances()[0] < math.inf]

    def execute_and_check(action):
        previous = system.state
        if system.execute(action) != model.successors[previous][action]:
            excluded_edges.update((state, action) for state in states if abs(state - previous) <= radius)
        has_path.append(model.compute_distances(excluded_edges)[system.state] < math.inf)
        return system.state

    result = hs.reach_goal(planner, model, execute_and_check, 0, 100)
    return result if all(has_path) else None


@pytest.mark.parametrize(
    ("planner", "radius"),
    [
        *((hs.CMAX(expansions=expansions), 0) for expansions in (1, 2, 9)),
        (hs.CMAX(expansions=2, search_again=True), 0),
        *((hs.CMAX(expansions=expansions, radius=1), 1) for expansions in (1, 9)),
        (hs.CMAXPP(expansions=2, adaptive="geometric", margin=1e9), 0),
    ],
)
def test_cmax_reaches_goal_within_step_bounds(planner, radius):
    nontrivial_count = 0
    for model, true_model, discrepancies in map(generate_problem, SEEDS):
        if result := run_if_cmax_assumption_holds(planner, model, true_model, radius):
            size = len(model.successors)
            nontrivial_count += bool(result.mistakes)
            assert result.reached
            assert result.steps <= size**2
            if planner.search.max_expansions >= size:
                # The discrepancies that it found lie outside each other's balls, so they bound a cover.
                assert result.steps <= size * (len(result.mistakes) + 1) <= size * (len(discrepancies) + 1)
    assert nontrivial_count > 20


def is_optimistic(model, true_model):
    """Return whether the model never overestimates, and predicts one optimal action per state no worse."""
    distances, true_distances = model.compute_distances(), true_model.compute_distances()
    return max(true_distances) < math.inf and all(
        distances[state] <= true_distances[state]
        and any(
            true_distances[predicted] <= true_distances[actual] == true_distances[state] - 1
            for predicted, actual in zip(model.successors[state], true_model.successors[state], strict=True)
        )
        for state in range(len(true_distances) - 1)
    )


@pytest.mark.parametrize(
    "planner",
    [
        hs.CMAXPP(expansions=1),
        hs.CMAXPP(expansions=3),
        hs.CMAXPP(expansions=3, raise_only=True, sweep=20),
        hs.CMAXPP(expansions=3, adaptive="linear", margin_repetitions=10),
    ],
)
def test_cmax_pp_completes_every_repetition_and_converges_to_shortest_path(planner):
    nontrivial_count = 0
    for model, true_model, _ in (generate_problem(*case) for case in product(SEEDS[:250], (False, True))):
        if is_optimistic(model, true_model):
            result = run_planner(planner, model, true_model, 0, len(model.successors) ** 3, repetitions=30)
            nontrivial_count += bool(result.mistakes)
            assert result.reached
            assert result.attempts[-1].steps == true_model.compute_distances()[0]
    assert nontrivial_count > 20


def test_cmax_pp_can_fail_with_only_optimistic_distances():
    model = GraphModel([[0, 1], [0, 2], [2, 2]], 2, [2, 1, 0])
    true_model = GraphModel([[0, 1], [2, 0], [2, 2]], 2)
    assert not run_planner(hs.CMAXPP(expansions=2), model, true_model, 0, 27).reached


def test_cmax_values_never_decrease_and_stay_consistent():
    for model, true_model, _ in map(generate_problem, SEEDS[:100]):
        previous_values, system, result = list(model.heuristics), FakeSystem(true_model, 0), None
        for _ in range(12):
            result = hs.reach_goal(hs.CMAX(expansions=2), model, system.execute, system.state, 1, init=result)
            agent, graph = result.runner.agent, result.graph_cache.start_node.graph
            nodes = list(map(graph.get_node, range(len(previous_values))))
            values = agent.searcher.compute_values(nodes)
            assert all(new >= old - 1e-6 for new, old in zip(values[:-1], previous_values, strict=False))
            for value, edges in zip(values, agent.search_graph.get_edges(nodes), strict=True):
                assert all(value <= cost + values[child.state] + 1e-6 for _, cost, child in edges)
            previous_values = values


@given(st.integers(0, 10**6), st.integers(1, 9))
def test_planners_agree_on_accurate_model(seed, expansions):
    model = generate_problem(seed)[0]
    cmax, cmax_pp, rtaa = (
        run_planner(planner_class(expansions=expansions), model, model, 0, 100)
        for planner_class in (hs.CMAX, hs.CMAXPP, hs.RTAA)
    )
    assert cmax.route == cmax_pp.route == rtaa.route
    assert cmax.mistakes == cmax_pp.mistakes == rtaa.mistakes == []
    if expansions >= len(model.successors):
        assert (cmax.steps if cmax.reached else math.inf) == model.compute_distances()[0]


@given(st.integers(0, 10**6), st.sampled_from([2.0**-40, 2.0**40]))
def test_trajectory_is_invariant_to_cost_scale(seed, scale):
    model, true_model, _ = generate_problem(seed)
    heuristics = [scale * heuristic for heuristic in model.heuristics]
    scaled_model = GraphModel(model.successors, model.goal, heuristics, [[scale] * 3] * 9)
    for planner in hs.CMAX(), hs.CMAXPP(adaptive="harmonic"), hs.RTAA(), hs.ResidualDQN():
        expected = run_planner(planner, model, true_model, 0, 50).route
        assert run_planner(planner, scaled_model, true_model, 0, 50).route == expected
