"""The built-in planning tasks."""

import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import headstart as hs
from headstart.envs.planning.arm import BrokenArm, compute_link_positions
from headstart.envs.planning.grid import GridModel, IcyGrid
from headstart.envs.planning.lift import HeavyLift
from headstart.envs.planning.moving_ai import MovingAI
from headstart.envs.planning.pushing import PushingEnvironment

MAP_TEXT = "type octile\nheight 3\nwidth 4\nmap\n.@..\n.T.G\n....\n"


def solve_task(method, task, seed=0, max_steps=1000, **options):
    start = task.start_episode(seed)
    options |= {"reset": task.start_episode, "real_cost": task.real_cost}
    return hs.reach_goal(method, task.planning_model, task.execute, start, max_steps, **options)


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize(
    "name", ["IcyGrid", "BrokenArm", "HeavyLift", "ObstaclePush", "OpenPush", "SpherePush"]
)
def test_task_passes_the_gymnasium_checker(name):
    check_env(gymnasium.make(f"headstart/{name}-v0", render_mode="rgb_array").unwrapped)


def test_ice_reverses_x_moves_and_a_monotone_path_stays_free():
    grid = GridModel(5, ice={(2, 2)})
    assert [grid.step((2, 2), action)[0] for action in grid.actions] == [(3, 2), (2, 3), (2, 1), (1, 2)]
    task = IcyGrid(ice=1, blocked=True, size=30)
    for seed in range(10):
        (x, y), (goal_x, goal_y) = start = task.start_episode(seed)
        result = hs.reach_goal(hs.CMAX(expansions=900), task.true_model, task.execute, start)
        assert result.steps == goal_x - x + goal_y - y >= 10


def test_moving_ai_costs_match_the_published_lengths(public_data):
    map_paths = sorted(public_data.glob("movingai/*.map"))
    assert map_paths
    for task in map(MovingAI, map_paths):
        seeds = range(0, len(task.problems), 5)
        costs = [solve_task(hs.CMAX(expansions=10**6), task, seed).cost for seed in seeds]
        assert len(costs) > 20
        np.testing.assert_allclose(costs, [task.problems[seed].optimal_length for seed in seeds], rtol=1e-5)


def test_moving_ai_reads_bom_and_crlf_and_cuts_no_corner(tmp_path):
    (path := tmp_path / "a b.map").write_bytes(b"\xef\xbb\xbf" + MAP_TEXT.replace("\n", "\r\n\r\n").encode())
    assert solve_task("cmax", MovingAI(path)).reached
    (tmp_path / "a b.map.scen").write_text("version 1\n0\ta b.map\t4\t3\t0\t0\t3\t0\t6.41421\n")
    assert solve_task(hs.CMAX(expansions=99), MovingAI(path)).cost == pytest.approx(5 + math.sqrt(2))
    result = solve_task("cmax", MovingAI(path, known=False))
    assert (result.reached, bool(result.mistakes)) == (True, True)


@pytest.mark.parametrize(
    ("map_text", "scenario_text", "message"),
    [
        (MAP_TEXT.replace("width 4\n", ""), "", "header.*width"),
        (MAP_TEXT.replace(".T.G", ".T."), "", "row 2"),
        (MAP_TEXT + "....", "", "4 rows"),
        (MAP_TEXT, "version 1\n0 a.map 4 3 1 0 3 0 2", "line 2"),
    ],
)
def test_moving_ai_error_locates_the_defect(map_text, scenario_text, message, tmp_path):
    (tmp_path / "a.map").write_text(map_text)
    (tmp_path / "a.map.scen").write_text(scenario_text)
    with pytest.raises(hs.InputError, match=message):
        MovingAI(tmp_path / "a.map")


def test_arm_preserves_link_lengths_and_reaches_the_goal_without_the_broken_joint():
    positions = [(0, 0, 0), *compute_link_positions((3, 14, 1, 5, 9, 2, 6), 20)]
    link_lengths = list(map(math.dist, positions, positions[1:], strict=False))
    np.testing.assert_allclose(link_lengths, [0.1, 0, 0.4, 0, 0.321, 0, 0.18])
    result = solve_task("cmax", BrokenArm(), max_steps=300)
    assert result.reached
    assert {action[0] for _, action in result.mistakes} == {1}
    assert len({joints[1] for joints in result.route}) == 1


def test_cmax_pp_improves_over_lift_repetitions_and_beats_cmax():
    task = HeavyLift()
    cmax_pp, cmax = (solve_task(name, task, repetitions=20) for name in ("cmax-pp", "cmax"))
    assert cmax_pp.reached
    assert cmax_pp.attempts[-1].steps < cmax_pp.attempts[0].steps / 2
    assert cmax_pp.steps < cmax.steps / 2


def test_cmax_pushes_the_cube_around_the_obstacle():
    task = PushingEnvironment()
    start = task.start_episode(0)
    for _ in range(5):
        task.execute((-1, 0))
    assert task.state[1] == pytest.approx(1.30, abs=0.002)  # one more step would touch the obstacle
    result = solve_task("cmax", task)
    assert result.reached
    assert result.mistakes
    assert math.dist(result.route[-1][3:5], start.goal) < 0.05
