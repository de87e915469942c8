"""User-defined state types, through searching, saving and resuming."""

import json
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from support.worlds import create_grid_models, run_planner


class SlottedState:
    __slots__ = ("cell",)

    def __init__(self, cell):
        self.cell = cell


@dataclass
class Position:
    x: int
    y: int


@pytest.mark.parametrize(
    ("to_state", "to_cell"),
    [
        (lambda cell: {str(cell): 1}, lambda state: tuple(json.loads(f"[{next(iter(state))[1:-1]}]"))),
        (lambda cell: ("name", 0.5, SlottedState(cell)), lambda state: state[2].cell),
        (lambda cell: complex(*cell), lambda state: (int(state.real), int(state.imag))),
        (deque, tuple),
    ],
)
def test_states_are_compared_by_content(to_state, to_cell, tmp_path):
    def wrap_model(grid):
        return SimpleNamespace(
            actions=grid.actions,
            step=lambda state, action: (to_state(grid.step(to_cell(state), action)[0]), 1),
            heuristic=lambda state: grid.heuristic(to_cell(state)),
            is_goal=lambda state: grid.is_goal(to_cell(state)),
        )

    first, second = (
        run_planner("cmax", *map(wrap_model, create_grid_models()), to_state((0, 0)), out=tmp_path)
        for _ in range(2)
    )
    assert list(map(to_cell, first.route)) == run_planner("cmax", *create_grid_models(), (0, 0)).route
    assert second.attempts[0].discrepancy_count == 0 < first.attempts[0].discrepancy_count


@pytest.mark.parametrize(
    ("to_state", "to_cell"),
    [
        (list, tuple),
        (np.array, lambda state: tuple(state.tolist())),
        (lambda cell: Position(*cell), lambda state: (state.x, state.y)),
    ],
)
def test_model_may_mutate_states_in_place(to_state, to_cell, tmp_path):
    def wrap_model(grid):
        def step_in_place(state, action):
            next_cell = grid.step(to_cell(state), action)[0]
            if isinstance(state, Position):
                state.x, state.y = next_cell
            else:
                state[:] = next_cell
            return state, 1

        return SimpleNamespace(
            actions=grid.actions,
            step=step_in_place,
            heuristic=lambda state: grid.heuristic(to_cell(state)),
            is_goal=lambda state: grid.is_goal(to_cell(state)),
        )

    first, second = (
        run_planner("rtaa", *map(wrap_model, create_grid_models()), to_state((0, 0)), out=tmp_path)
        for _ in range(2)
    )
    expected_first = run_planner("rtaa", *create_grid_models(), (0, 0))
    expected_second = run_planner("rtaa", *create_grid_models(), (0, 0), init=expected_first)
    assert list(map(to_cell, first.route)) == expected_first.route
    assert list(map(to_cell, second.route)) == expected_second.route
