"""A seven-joint arm whose second joint is stuck (Vemula et al. 2020). In the model, that joint moves.

A state holds the discretized angle of each joint. The goal is a position of the end effector.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.initial_condition import Start
from headstart.envs.planning.base import (
    FLOOR_COLOR,
    GoalConditionedModel,
    MapImage,
    PlanningEnvironment,
    Point,
)

type JointCells = tuple[int, ...]
type Position = tuple[float, float, float]

# Per joint: rotation axis, range in radians, and length of the next link in meters. Approximately a PR2.
KINEMATIC_CHAIN = (
    (2, (-2.1, 0.6), 0.1), (1, (-0.4, 1.3), 0.0), (0, (-3.7, 0.6), 0.4), (1, (-2.1, -0.15), 0.0),
    (0, (-math.pi, math.pi), 0.321), (1, (-2.0, -0.1), 0.0), (0, (-math.pi, math.pi), 0.18),
)  # fmt: skip
BROKEN_JOINT = 1
MIN_PATH_LENGTH = 10
MIN_PROGRESS = 0.001  # meters; a step that changes the goal distance by less costs 1
MAX_SAMPLING_ATTEMPTS = 1000  # a coarse discretization may have no suitable instance


@lru_cache(100_000)
def compute_link_positions(joints: JointCells, cell_count: int) -> tuple[Position, ...]:
    """Return the end position of each link, by forward kinematics."""
    position = (0.0, 0.0, 0.0)
    axes = [(1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)]
    positions = []
    for cell, (axis, (low, high), length) in zip(joints, KINEMATIC_CHAIN, strict=True):
        angle = low + (high - low) * (cell + 0.5) / cell_count
        cosine, sine = math.cos(angle), math.sin(angle)
        (u, v, w), (x, y, z) = axes[axis - 2], axes[axis - 1]
        axes[axis - 2] = (cosine * u + sine * x, cosine * v + sine * y, cosine * w + sine * z)
        axes[axis - 1] = (cosine * x - sine * u, cosine * y - sine * v, cosine * z - sine * w)
        x, y, z = axes[0]
        position = (position[0] + length * x, position[1] + length * y, position[2] + length * z)
        positions.append(position)
    return tuple(positions)


class ArmModel(GoalConditionedModel):
    actions = tuple((joint, direction) for joint in range(len(KINEMATIC_CHAIN)) for direction in (-1, 1))
    goal: Position = (0.6, 0.0, 0.0)

    def __init__(self, cell_count: int, tolerance: float, broken_joint: int | None = None) -> None:
        self.cell_count = cell_count
        self.tolerance = tolerance
        self.broken_joint = broken_joint

    def step(self, joints: JointCells, action: tuple[int, int]) -> tuple[JointCells, float]:
        joint, direction = action
        increment = 0 if joint == self.broken_joint else direction
        cell = min(max(joints[joint] + increment, 0), self.cell_count - 1)
        next_joints = (*joints[:joint], cell, *joints[joint + 1 :])
        return next_joints, self.cost(joints, action, next_joints)

    def cost(self, joints: JointCells, action: Any, next_joints: JointCells) -> float:
        if (distance := self.compute_goal_distance(next_joints)) <= self.tolerance:
            return 0.0
        return 1.0 if abs(distance - self.compute_goal_distance(joints)) < MIN_PROGRESS else distance

    def achieved(self, joints: JointCells) -> Position:
        return compute_link_positions(joints, self.cell_count)[-1]

    def compute_goal_distance(self, joints: JointCells) -> float:
        return math.dist(self.achieved(joints), self.goal)

    def heuristic(self, joints: JointCells) -> float:
        return math.floor(100 * self.compute_goal_distance(joints)) / 100

    def is_goal(self, joints: JointCells) -> bool:
        return self.compute_goal_distance(joints) <= self.tolerance

    def features(self, joints: JointCells) -> tuple[float, ...]:
        return *joints, *np.subtract(self.goal, self.achieved(joints)), self.compute_goal_distance(joints)

    def project(self, joints: JointCells) -> JointCells:
        return joints

    def with_projection(self, joints: JointCells, projection: NDArray[Any]) -> JointCells:
        return tuple(projection.round().clip(0, self.cell_count - 1).astype(int).tolist())


class BrokenArm(PlanningEnvironment):
    """Each instance is solvable without the broken joint, but the model's greedy path uses that joint."""

    def __init__(self, cells: int = 20, tolerance: float = 0.1, render_mode: str | None = None) -> None:
        super().__init__(ArmModel(cells, tolerance), render_mode)

    def sample_instance(self, rng: np.random.Generator, seed: int) -> tuple[ArmModel, Start]:
        model = self.planning_model
        for _ in range(MAX_SAMPLING_ATTEMPTS):
            start, end = rng.integers(model.cell_count, size=(2, len(KINEMATIC_CHAIN))).tolist()
            end[BROKEN_JOINT] = start[BROKEN_JOINT]
            goal = model.achieved(tuple(end))
            path = _find_greedy_path(model.with_goal(goal), tuple(start))
            if len(path) > MIN_PATH_LENGTH and len({joints[BROKEN_JOINT] for joints in path}) > 1:
                break
        return ArmModel(model.cell_count, model.tolerance, BROKEN_JOINT), Start(tuple(start), goal)

    def render_map(self) -> MapImage:
        return MapImage(np.full((1, 1, 3), FLOOR_COLOR, np.uint8), (-1.05, 1.05, -1.05, 1.05))

    def get_marker_positions(self, state: JointCells) -> list[Point]:
        positions = compute_link_positions(state, self.true_model.cell_count)
        return [(0, 0), *(position[:2] for position in positions)]


def _find_greedy_path(model: ArmModel, joints: JointCells) -> list[JointCells]:
    path: list[JointCells] = []
    while not model.is_goal(joints) and joints not in path:
        path.append(joints)
        successors = (model.step(joints, action)[0] for action in model.actions)
        joints = min(successors, key=model.compute_goal_distance)
    return path
