"""Slippery push (Silver et al. 2018; arXiv 1812.06298), and a controller tuned for a friction of 1."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

FRICTION = (0.18, 0.005, 0.0001)  # sliding, torsional and rolling, for every geom
# In meters:
APPROACH_OFFSET, PUSH_HEIGHT, CLEARANCE = 0.075, 0.005, 0.1
POSITION_TOLERANCE = math.sqrt(1e-3)


def create_slippery_push(**options: Any) -> gymnasium.Env[Any, Any]:
    """Return Gymnasium-Robotics' FetchPush, with a sparse reward and low friction."""
    env: Any = gymnasium.make("gymnasium_robotics:FetchPush-v4", **options).unwrapped
    env.model.geom_friction[:] = FRICTION
    return env


def scripted_push(obs: Mapping[str, NDArray[Any]]) -> NDArray[np.float64]:
    """Move the gripper over the cube, lower it behind the cube, and push toward the goal."""
    gripper = obs["observation"][:3].tolist()
    cube, goal = obs["achieved_goal"].tolist(), obs["desired_goal"].tolist()

    def move_to(target: list[float], gain: float) -> NDArray[np.float64]:
        return np.array([*(gain * np.subtract(target, gripper)), 0])

    def compute_goal_bearing(position: list[float]) -> float:
        return math.atan2(goal[1] - position[1], goal[0] - position[0])

    if math.dist(cube, goal) < POSITION_TOLERANCE:
        return np.zeros(4)
    bearing = compute_goal_bearing(cube)
    x = cube[0] - APPROACH_OFFSET * math.cos(bearing)
    y = cube[1] - APPROACH_OFFSET * math.sin(bearing)
    z = cube[2] + PUSH_HEIGHT
    is_aligned = abs(math.remainder(compute_goal_bearing(gripper) - bearing, math.tau)) < math.pi / 4
    is_behind_cube = math.dist(cube[:2], goal[:2]) < math.dist(gripper[:2], goal[:2])
    if abs(gripper[2] - z) < POSITION_TOLERANCE and is_aligned and is_behind_cube:
        return move_to([*goal[:2], gripper[2]], gain=5)
    is_above_target = math.dist(gripper[:2], (x, y)) < POSITION_TOLERANCE
    return move_to([x, y, z if is_above_target else z + CLEARANCE], gain=10)
