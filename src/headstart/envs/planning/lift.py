"""Lifting a load that is heavier than modeled (after Vemula et al. 2021; arXiv 2009.09942).

A state is the radial, lateral and vertical cell of the gripper. The goal is on a shelf. The true load can be
raised only near the base, where it also moves laterally, so every path uses incorrectly modeled transitions.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.initial_condition import Start
from headstart.envs.planning.base import (
    ICE_COLOR,
    WALL_COLOR,
    GoalConditionedModel,
    MapImage,
    PlanningEnvironment,
    Point,
    render_cell_map,
)

type GripperCell = tuple[int, int, int]
CELL_COUNT, LATERAL_CELL_COUNT = 10, 3
SHELF_RADIUS, SHELF_HEIGHT = 7, 4  # the shelf extends from this radius outward
COLLISION_COST = 1000.0


class LiftModel(GoalConditionedModel):
    """If `max_lift_radius` is set, the load can be raised only within that radius."""

    actions = ((1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1))
    goal: GripperCell = (CELL_COUNT - 1, LATERAL_CELL_COUNT - 1, SHELF_HEIGHT + 1)

    def __init__(self, max_lift_radius: int | None = None) -> None:
        self.max_lift_radius = max_lift_radius

    def step(self, cell: GripperCell, action: GripperCell) -> tuple[GripperCell, float]:
        radius, lateral, height = (index + offset for index, offset in zip(cell, action, strict=True))
        is_inside = (
            0 <= radius < CELL_COUNT and 0 <= lateral < LATERAL_CELL_COUNT and 0 <= height < CELL_COUNT
        )
        if not is_inside or (radius >= SHELF_RADIUS and height == SHELF_HEIGHT):
            return cell, COLLISION_COST
        if self.max_lift_radius is not None and action[2] > 0:
            return (radius, abs(lateral - 1), height) if radius <= self.max_lift_radius else cell, 1.0
        return (radius, lateral, height), 1.0

    def heuristic(self, cell: GripperCell) -> float:
        return sum(abs(index - goal_index) for index, goal_index in zip(cell, self.goal, strict=True))

    def is_goal(self, cell: GripperCell) -> bool:
        return cell == self.goal

    def features(self, cell: GripperCell) -> tuple[int, ...]:
        return *cell, *self.goal

    def project(self, cell: GripperCell) -> GripperCell:
        return cell

    def with_projection(self, cell: GripperCell, projection: NDArray[Any]) -> GripperCell:
        max_cell = (CELL_COUNT - 1, LATERAL_CELL_COUNT - 1, CELL_COUNT - 1)
        return tuple(projection.round().clip(0, max_cell).astype(int).tolist())


class HeavyLift(PlanningEnvironment):
    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(LiftModel(), render_mode)

    def sample_instance(self, rng: np.random.Generator, seed: int) -> tuple[LiftModel, Start]:
        low = (1, 5, 0, SHELF_RADIUS, 0)
        high = (3, CELL_COUNT, LATERAL_CELL_COUNT, CELL_COUNT, LATERAL_CELL_COUNT)
        max_lift_radius, radius, lateral, goal_radius, goal_lateral = rng.integers(low, high).tolist()
        goal = (goal_radius, goal_lateral, SHELF_HEIGHT + 1)
        return LiftModel(max_lift_radius), Start((radius, lateral, 0), goal)

    def render_map(self) -> MapImage:
        """Draw a side view in which the cells that allow lifting are tinted."""
        radius, height = np.indices((CELL_COUNT, CELL_COUNT))
        shelf_mask = (radius >= SHELF_RADIUS) & (height == SHELF_HEIGHT)
        lift_mask = radius <= self.true_model.max_lift_radius
        return render_cell_map((lift_mask, ICE_COLOR), (shelf_mask, WALL_COLOR))

    def get_marker_positions(self, state: GripperCell) -> list[Point]:
        return [(state[0], state[2])]

    def get_goal_position(self) -> Point:
        return self.get_marker_positions(self.true_model.goal)[0]
