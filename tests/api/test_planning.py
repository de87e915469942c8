"""Validation of the arguments of `reach_goal` and `reach_goal_in`."""

import math

import pytest

import headstart as hs
from support.worlds import create_grid_models, override_members, run_planner


@pytest.mark.parametrize(
    ("planner", "members", "options", "pattern"),
    [
        (hs.CMAX(values="network"), dict(features=None), {}, "`features`.*value network"),
        (
            hs.CMAX(values="network"),
            dict(features=lambda state: [math.nan]),
            {},
            r"features returned \[nan\]",
        ),
        ("residual-dynamics", dict(with_projection=None), {}, "`with_projection`"),
        ("cmax", {}, dict(render="run.gif"), "`render`"),
        ("cmax", dict(render=print), dict(render="run.mp4"), r"--render .*run\.mp4.*\.gif"),
        ("cmax", {}, dict(repetitions=2, reset=None), "repetitions=2 .*reset="),
        ("heuristic", {}, dict(reset=None), "heuristic .*reset="),
        ("cmax", {}, dict(real_cost=lambda *_: -2), "real_cost .*cost=-2"),
        ("sac", {}, {}, "sac .*cmax"),
    ],
)
def test_error_names_missing_or_invalid_argument(planner, members, options, pattern):
    model, true_model = create_grid_models()
    with pytest.raises(hs.InputError, match=pattern):
        run_planner(planner, override_members(model, **members), true_model, (0, 0), **options)


def test_reach_goal_in_rejects_unknown_option():
    with pytest.raises(hs.InputError, match=r"'expansions'.*repetitions"):
        hs.reach_goal_in("cmax", "headstart/IcyGrid-v0", expansions=2)
