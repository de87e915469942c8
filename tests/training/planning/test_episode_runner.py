"""Episodes on the real system: outcomes, costs and goals."""

import math

import pytest

import headstart as hs
from support.worlds import FakeSystem, GraphModel, create_grid_models, override_members, run_planner

SINGLE_EPISODE_PLANNERS = ["cmax", "cmax-pp", "rtaa", "residual-dynamics", "residual-dqn"]
FULL_WALL = {(5, y) for y in range(10)}


@pytest.mark.parametrize("name", SINGLE_EPISODE_PLANNERS)
def test_outcomes_at_goal_at_step_limit_and_without_path(name):
    model, true_model = create_grid_models()
    at_goal = run_planner(name, model, None, (9, 0))
    assert (at_goal.reached, at_goal.steps, at_goal.cost) == (True, 0, 0)
    truncated = run_planner(name, model, true_model, (0, 0), 3)
    assert (truncated.reached, truncated.steps, truncated.outcome) == (False, 3, "capped")
    _, blocked_model = create_grid_models(FULL_WALL)
    blocked = run_planner(name, blocked_model, blocked_model, (0, 0), 10**9)
    assert (blocked.reached, blocked.outcome) == (False, "unreachable")
    assert blocked.steps <= 128


@pytest.mark.parametrize(("name", "expected_outcome"), [("cmax", "capped"), ("rtaa", "unreachable")])
def test_outcome_if_only_real_system_is_blocked(name, expected_outcome):
    assert run_planner(name, *create_grid_models(FULL_WALL), (0, 0), 2000).outcome == expected_outcome


@pytest.mark.parametrize("name", ["cmax", "cmax-pp", "rtaa", "residual-dqn"])
def test_infinite_cost_forbids_action(name):
    model = GraphModel([[2, 1], [None, 2], [2, 2]], 2, costs=[[math.inf, 1]] * 3)
    assert run_planner(name, model, model, 0).route == [0, 1, 2]


def test_result_reports_real_cost():
    models = create_grid_models(walls=())
    assert run_planner("cmax", *models, (0, 0), real_cost=lambda _, __, next_state: next_state[0]).cost == 45


@pytest.mark.parametrize("name", ["cmax", "cmax-pp", "rtaa"])
def test_zero_cost_region_is_not_local_minimum(name):
    model, _ = create_grid_models()
    original_step = model.step
    override_members(
        model,
        step=lambda cell, action: (original_step(cell, action)[0], float(cell[0] >= 3)),
        heuristic=lambda cell: min(9 - cell[0], 6),
    )
    assert run_planner(name, model, model, (0, 0)).cost == 6


def test_reset_without_goal_keeps_goal_of_start():
    model, true_model = create_grid_models(walls=())
    system, start = FakeSystem(true_model, (0, 0)), hs.Start((0, 0), (2, 2))
    result = hs.reach_goal("cmax", model, system.execute, start, reset=system.reset, repetitions=2)
    assert (result.steps, result.route[-1]) == (8, (2, 2))
