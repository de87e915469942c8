"""Maps and scenarios in the format of the Moving AI benchmarks (Sturtevant 2012).

The grid is eight-connected, without corner cutting. A diagonal move costs √2.
"""

import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.initial_condition import Start
from headstart.envs.planning.base import WALL_COLOR, MapImage, PlanningEnvironment, Point, render_cell_map
from headstart.envs.planning.grid import Cell, DiscreteGridModel

type FilePath = str | os.PathLike[str]
PASSABLE_SYMBOLS = ".GS"  # water (W) cannot be entered from the ground
TERRAIN_SYMBOLS = ".GS@OTW"


class ScenarioProblem(NamedTuple):
    start: Cell
    goal: Cell
    optimal_length: float


class OctileGridModel(DiscreteGridModel):
    actions = tuple((x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y)

    def __init__(self, free_mask: NDArray[np.bool_]) -> None:
        self.free_cells = set(map(tuple, np.argwhere(free_mask).tolist()))
        self.goal = (0, 0)

    def step(self, cell: Cell, action: Cell) -> tuple[Cell, float]:
        x, y, free_cells = cell[0] + action[0], cell[1] + action[1], self.free_cells
        is_passable = (x, y) in free_cells and (x, cell[1]) in free_cells and (cell[0], y) in free_cells
        return (x, y) if is_passable else cell, math.hypot(*action)

    def heuristic(self, cell: Cell) -> float:
        dx, dy = abs(cell[0] - self.goal[0]), abs(cell[1] - self.goal[1])
        return max(dx, dy) + (math.sqrt(2) - 1) * min(dx, dy)


class MovingAI(PlanningEnvironment):
    """Path planning on the map file `map`.

    Seed i selects problem i of `scenario`, which defaults to `<map>.scen`. Without a scenario, it selects two
    connected cells. The model is exact unless `known` is false, in which case it has no walls.
    """

    def __init__(
        self,
        map: FilePath | None = None,
        scenario: FilePath | None = None,
        known: bool = True,
        render_mode: str | None = None,
    ) -> None:
        if map is None:
            raise InputError("MovingAI needs a map file: --env-option map=FILE.")
        self._free_mask = read_map(map)
        if not scenario and (default_scenario := Path(f"{map}.scen")).exists():
            scenario = default_scenario
        self.problems = read_scenario(scenario, self._free_mask) if scenario else []
        self._exact_model = OctileGridModel(self._free_mask)
        model = self._exact_model if known else OctileGridModel(np.ones_like(self._free_mask))
        super().__init__(model, render_mode)

    def sample_instance(self, rng: np.random.Generator, seed: int) -> tuple[OctileGridModel, Start]:
        if self.problems:
            problem = self.problems[seed % len(self.problems)]
            return self._exact_model, Start(problem.start, problem.goal)
        from scipy.ndimage import label

        components = label(self._free_mask)[0]
        start = tuple(rng.choice(np.argwhere(self._free_mask)).tolist())
        goal = tuple(rng.choice(np.argwhere(components == components[start])).tolist())
        return self._exact_model, Start(start, goal)

    def render_map(self) -> MapImage:
        return render_cell_map((~self._free_mask, WALL_COLOR))

    def get_marker_positions(self, state: Cell) -> list[Point]:
        return [state]


def read_map(path: FilePath) -> NDArray[np.bool_]:
    """Return the mask of free cells, indexed [x, y]."""
    lines = [line.strip() for line in _read_lines(path) if line.strip()]
    try:
        header_length = [line.lower() for line in lines].index("map")
        header = dict(line.lower().split() for line in lines[:header_length])
        width, height = int(header["width"]), int(header["height"])
    except KeyError, ValueError:
        raise InputError(f"{path}: expected the header lines type, height, width and map.") from None
    rows = lines[header_length + 1 :]
    for row_number, row in enumerate(rows, 1):
        if len(row) != width or set(row) - set(TERRAIN_SYMBOLS):
            raise InputError(f"{path}: expected {width} symbols of {TERRAIN_SYMBOLS} in row {row_number}.")
    free_mask = np.array([[symbol in PASSABLE_SYMBOLS for symbol in row] for row in rows]).T
    if len(rows) != height or not free_mask.any():
        raise InputError(
            f"{path} has {len(rows)} rows and {free_mask.sum()} free cells; "
            f"expected {height} rows and at least 1 free cell."
        )
    return free_mask


def read_scenario(path: FilePath, free_mask: NDArray[np.bool_]) -> list[ScenarioProblem]:
    problems = []
    for line_number, line in enumerate(_read_lines(path), 1):
        if not (fields := line.split()) or fields[0].lower() == "version":
            continue
        try:
            x, y, goal_x, goal_y = coordinates = list(map(int, fields[-5:-1]))
            is_valid = min(coordinates) >= 0 and free_mask[x, y] and free_mask[goal_x, goal_y]
            problems.append(ScenarioProblem((x, y), (goal_x, goal_y), float(fields[-1])))
        except IndexError, OverflowError, ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(
                f"{path}: expected line {line_number} to end with two free cells of the map and a length."
            )
    return problems


def _read_lines(path: FilePath) -> list[str]:
    try:
        return Path(path).read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}.") from None
