"""Validation of the user's model."""

import math

import pytest

import headstart as hs
from support.worlds import create_grid_models, override_members, run_planner


@pytest.mark.parametrize(
    ("members", "pattern"),
    [
        (dict(step=lambda state, action: (state, -1)), r"step .*cost=-1 .*state=\(0, 0\), action="),
        (dict(step=lambda state, action: (state, math.nan)), "step .*cost=nan"),
        (dict(step=lambda state, action: 3), r"step returned 3.*\(next_state, cost\)"),
        (dict(step=lambda state, action: 1 / 0), r"step .*ZeroDivisionError.*\(0, 0\)"),
        (dict(step_batch=lambda states, actions: ([], [])), "step_batch .*4 states"),
        (dict(heuristic=lambda state: math.nan), "heuristic .*cost=nan"),
        (dict(is_goal=lambda state: state.x), "is_goal .*AttributeError"),
        (dict(heuristic=None), "`heuristic`"),
        (dict(actions=[]), "`actions`"),
    ],
)
def test_invalid_model_error_names_method_and_value(members, pattern):
    model, _ = create_grid_models()
    with pytest.raises(hs.InputError, match=pattern):
        run_planner("cmax", override_members(model, **members), None, (0, 0))


@pytest.mark.parametrize("members", [dict(cost=2.0, key="door"), dict(cost=lambda state, action: 1)])
def test_unrelated_members_with_protocol_names_are_ignored(members):
    model, true_model = create_grid_models()
    assert run_planner("cmax", override_members(model, **members), true_model, (0, 0)).reached
