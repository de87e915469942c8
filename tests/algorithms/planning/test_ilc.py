"""The line search of iterative learning control."""

import numpy as np
import pytest

import headstart as hs
from headstart.algorithms.planning.base import EpisodePurpose
from support.worlds import FakeSystem, PlanarModel, ZeroHeuristicPlanarModel, run_planner

START = np.array([1.0, 1.0])


def test_line_search_accepts_only_lower_costs_and_improves():
    system, model = FakeSystem(PlanarModel(stride=1.25, drift=(0.1, 0)), START), ZeroHeuristicPlanarModel()
    planner = hs.ILC(epochs=4, starts=5, episode_steps=20, batch_size=32, cycles=8, dynamics_updates=100)
    result = hs.reach_goal(planner, model, system.execute, START, 40, reset=system.reset_randomly)
    epoch_rows = [row for row in result.metrics if "step_size" in row]
    episodes = result.runner.history.episodes
    trial_costs = [episode.cost for episode in episodes if episode.purpose is EpisodePurpose.TRIAL]
    mean_costs = iter(np.reshape(trial_costs, (-1, 5)).mean(1))
    for row in epoch_rows:
        baseline_cost = next(mean_costs)
        candidate_costs = [next(mean_costs) for step_size in (1, 0.5, 0.25) if step_size >= row["step_size"]]
        assert row["cost_before"] == baseline_cost
        assert row["cost_after"] == (candidate_costs[-1] if row["step_size"] else baseline_cost)
        assert row["cost_after"] <= baseline_cost
    assert epoch_rows[-1]["cost_after"] < 0.7 * epoch_rows[0]["cost_before"]
    assert epoch_rows[-1]["dynamics_loss"] < 0.15


def test_reset_that_ignores_seed_is_rejected():
    system, seeds = FakeSystem(PlanarModel(), START), iter(range(999))
    planner = hs.ILC(epochs=1, cycles=1, cycle_updates=1, episode_steps=3, dynamics_updates=1, starts=1)

    def reset_without_seed():
        return system.reset_randomly(next(seeds))

    with pytest.raises(hs.InputError, match=r"seed=\d+ reset"):
        hs.reach_goal(planner, ZeroHeuristicPlanarModel(), system.execute, START, reset=reset_without_seed)


@pytest.mark.parametrize("step_budget", [None, 14])
def test_rejected_or_pending_step_is_reverted(step_budget):
    def train_on_stuck_system(**options):
        planner = hs.ILC(
            epochs=1, starts=2, episode_steps=5, cycles=2, ties="reject", correct_dynamics=False, **options
        )
        model, true_model = ZeroHeuristicPlanarModel(), PlanarModel(stride=0)
        result = run_planner(planner, model, true_model, START, 1, steps=step_budget)
        (start_value,) = result.runner.agent.searcher.compute_values([result.graph_cache.start_node])
        return start_value, result.real_steps

    assert train_on_stuck_system(smallest_step=0.1) == (0, step_budget or 10 * (1 + 4) + 1)
    start_value, real_steps = train_on_stuck_system(planning_only=True)
    assert start_value > 0
    assert real_steps == 11
