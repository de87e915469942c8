"""The icy grid of Vemula et al. 2020 (arXiv 2003.04394). Its model is the empty grid."""

from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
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

type Cell = tuple[int, int]
MIN_GOAL_DISTANCE = 10  # Manhattan distance from the initial cell
MAX_GRID_SIZE = 2000


class DiscreteGridModel(GoalConditionedModel):
    """A model whose states and goals are grid cells."""

    goal: Cell

    def is_goal(self, cell: Cell) -> bool:
        return cell == self.goal

    def achieved(self, cell: Cell) -> Cell:
        return cell

    def features(self, cell: Cell) -> tuple[int, ...]:
        return *cell, *self.goal, self.goal[0] - cell[0], self.goal[1] - cell[1]

    def project(self, cell: Cell) -> Cell:
        return cell

    def with_projection(self, cell: Cell, projection: NDArray[Any]) -> Cell:
        return round(projection[0]), round(projection[1])


class GridModel(DiscreteGridModel):
    """A four-connected grid. `ice` reverses moves along x. A move into `walls` or the edge has no effect."""

    actions = ((-1, 0), (0, 1), (0, -1), (1, 0))

    def __init__(self, size: int, ice: Container[Cell] = (), walls: Container[Cell] = ()) -> None:
        self.size = size
        self.ice = ice
        self.walls = walls
        self.goal = (size - 1, size - 1)

    def step(self, cell: Cell, action: Cell) -> tuple[Cell, float]:
        x = cell[0] + (-action[0] if cell in self.ice else action[0])
        y = cell[1] + action[1]
        is_free = 0 <= x < self.size and 0 <= y < self.size and (x, y) not in self.walls
        return (x, y) if is_free else cell, 1.0

    def heuristic(self, cell: Cell) -> float:
        return abs(cell[0] - self.goal[0]) + abs(cell[1] - self.goal[1])

    def with_projection(self, cell: Cell, projection: NDArray[Any]) -> Cell:
        return super().with_projection(cell, projection.clip(0, self.size - 1))


class IcyGrid(PlanningEnvironment):
    """A grid whose cells are icy with probability `ice`, except along one monotone path to the goal.

    With `blocked`, those cells are walls instead.
    """

    def __init__(
        self, ice: float = 0.4, blocked: bool = False, size: int = 100, render_mode: str | None = None
    ) -> None:
        if not (0 <= ice <= 1 and MIN_GOAL_DISTANCE <= size <= MAX_GRID_SIZE):
            raise InputError(
                f"IcyGrid expects 0 <= ice <= 1 and {MIN_GOAL_DISTANCE} <= size <= {MAX_GRID_SIZE}; "
                f"got ice={ice} and size={size}."
            )
        self._ice_probability = ice
        self._has_walls = blocked
        self._size = size
        super().__init__(GridModel(size), render_mode)

    def sample_instance(self, rng: np.random.Generator, seed: int) -> tuple[GridModel, Start]:
        self._ice_mask = rng.random((self._size, self._size)) < self._ice_probability
        while True:
            start, goal = rng.integers(self._size, size=(2, 2))
            if (goal > start).all() and (goal - start).sum() >= MIN_GOAL_DISTANCE:
                break
        corner = start.copy()
        while (corner < goal).any():
            axis, (x, y) = rng.integers(2), corner
            corner[axis] += rng.integers(goal[axis] - corner[axis] + 1)
            self._ice_mask[x : corner[0] + 1, y : corner[1] + 1] = False
        cells = set(map(tuple, np.argwhere(self._ice_mask).tolist()))
        model = GridModel(self._size, walls=cells) if self._has_walls else GridModel(self._size, ice=cells)
        return model, Start(tuple(start.tolist()), tuple(goal.tolist()))

    def render_map(self) -> MapImage:
        return render_cell_map((self._ice_mask, WALL_COLOR if self._has_walls else ICE_COLOR))

    def get_marker_positions(self, state: Cell) -> list[Point]:
        return [state]
