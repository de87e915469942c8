"""Behavior that the single-episode planners share."""

import numpy as np
import pytest

import headstart as hs
from support.worlds import GoalConditionedPlanarModel, PlanarModel, run_planner

START = np.array([1.0, 1.0])


@pytest.mark.parametrize(
    "planner",
    [
        *(hs.CMAX(values=values) for values in ("table", "network", "kernel")),
        hs.CMAX(values="network", remember=False, hindsight=1),
        hs.CMAXPP(values="network", adaptive="halving"),
        hs.RTAA(values="table"),
        *(hs.ResidualDynamics(correct_with=regressor, radius=0.5) for regressor in ("neighbours", "gp")),
        hs.ResidualDQN(values="table", prior="heuristic"),
    ],
    ids=lambda planner: planner.name,
)
def test_planner_avoids_unmodeled_wall(planner):
    result = run_planner(planner, GoalConditionedPlanarModel(), PlanarModel(has_wall=True), START, 1000)
    assert result.reached
    assert result.steps == len(result.route) - 1 == result.cost >= 20
    assert {state[0] for state, _ in result.mistakes} <= {4, 5, 6}


@pytest.mark.parametrize("cost_scale", [1e-6, 1e6])
@pytest.mark.parametrize("model_class", [PlanarModel, GoalConditionedPlanarModel])
def test_cmax_handles_noisy_states_at_any_cost_scale(model_class, cost_scale):
    rng = np.random.default_rng(0)

    class NoisyModel(PlanarModel):
        def step(self, state, action):
            return super().step(state, action)[0] + rng.normal(0, 0.01, 2), 1

    assert run_planner(
        hs.CMAX(), model_class(cost_scale=cost_scale), NoisyModel(has_wall=True), START
    ).reached
