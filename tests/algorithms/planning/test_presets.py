"""The presets of all planners."""

import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.planning.base import Planner
from support.worlds import GoalConditionedPlanarModel, PlanarModel, run_planner

PLANNER_CLASSES = {
    name: algorithm for name, algorithm in hs.METHODS.items() if issubclass(algorithm, Planner)
}
SMALL_OPTIONS = dict(
    epochs=1, cycles=1, cycle_updates=1, episode_steps=3, test_episodes=1, dynamics_updates=1, starts=1,
    batch_size=4, hidden=(64, 64), dynamics_hidden=(64, 64),
)  # fmt: skip


@pytest.mark.parametrize(
    ("name", "preset"),
    [(name, preset) for name, planner in PLANNER_CLASSES.items() for preset in planner.presets],
)
def test_preset_runs_to_step_limit(name, preset):
    planner_class = PLANNER_CLASSES[name]
    planner = planner_class.preset(preset, **planner_class.select_options(SMALL_OPTIONS))
    model, true_model = GoalConditionedPlanarModel(), PlanarModel(has_wall=True)
    assert run_planner(planner, model, true_model, np.array([4.0, 1]), 4).steps == 4
