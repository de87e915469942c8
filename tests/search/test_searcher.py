"""Value learning from searches."""

import numpy as np
import pytest

import headstart as hs
from support.worlds import create_detour_model, create_graph_cache, run_planner


@pytest.mark.parametrize(
    ("options", "roots_only", "residuals"),
    [
        ({}, False, [3, 2, 1]),  # the goal costs 4 from the root, and each heuristic is 1
        ({}, True, [3]),
        ({"backup_weight": 2}, False, [7, 5, 3]),
        ({"residual_limit": 0.4}, False, [2, 2, 1]),  # the largest step cost is 5
    ],
)
def test_first_residual_loss_matches_hand_computed_value(options, roots_only, residuals):
    cache = create_graph_cache(create_detour_model(), 0)
    planner = hs.CMAX(values="network", value_unit=2, **options)
    searcher = planner.create_searcher(cache, np.random.default_rng(0))
    searcher.run_rollouts([cache.start_node], 1)
    output_scale = 2 * 2.5  # 2.5 is the median cost of the start's edges
    expected_loss = np.mean(np.square(residuals)) / output_scale**2
    assert searcher.update_residual(roots_only) == pytest.approx(expected_loss)


class LowHeuristicLattice:
    actions = tuple((axis, direction) for axis in range(6) for direction in (-1, 1))

    def step(self, cell, action):
        return tuple(x + action[1] * (axis == action[0]) for axis, x in enumerate(cell)), 1

    def heuristic(self, cell):
        return sum(map(abs, cell)) / 50

    def is_goal(self, cell):
        return not any(cell)


@pytest.mark.parametrize(("weight", "expected_reached"), [("auto", True), (1, False)])
def test_automatic_weight_compensates_for_low_heuristic(weight, expected_reached):
    planner, model = hs.CMAX(expansions=5, heuristic_weight=weight), LowHeuristicLattice()
    assert run_planner(planner, model, model, (9,) * 6, 150).reached == expected_reached
