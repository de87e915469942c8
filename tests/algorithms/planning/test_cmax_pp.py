"""CMAX++ and its adaptive variant."""

import pytest

import headstart as hs
from headstart.algorithms.planning.base import EpisodeOutcome, PlanningEpisode
from support.worlds import GraphModel, run_planner


@pytest.mark.parametrize(
    ("planner", "expected_steps"),
    [
        (hs.CMAX(expansions=9), [1, 5, 5]),
        (hs.CMAXPP(expansions=9), [1, 1, 1]),
        (hs.CMAXPP(expansions=9, adaptive="halving", margin=16), [1, 5, 5, 1, 1]),
    ],
)
def test_only_cmax_pp_reuses_mispredicted_shortcut(planner, expected_steps):
    """The model predicts that action 0 leads from state 0 to 1. It really leads to the goal, 6."""
    long_path = [[state + 1] * 2 for state in range(2, 6)]
    model = GraphModel([[1, 2], [6, 6], *long_path, [6, 6]], 6)
    true_model = GraphModel([[6, 2], [6, 6], *long_path, [6, 6]], 6)
    result = run_planner(planner, model, true_model, 0, repetitions=len(expected_steps))
    assert [episode.steps for episode in result.attempts] == expected_steps


def test_sweep_with_value_network_runs_before_first_discrepancy():
    model = GraphModel([[1], [2], [2]], 2)
    assert run_planner(hs.CMAXPP(values="network", sweep=5, rehearsals=0), model, model, 0).reached


def test_margin_schedules_match_hand_computed_values():
    outcomes = [EpisodeOutcome.REACHED] * 2 + [EpisodeOutcome.STEP_LIMIT] * 5
    episodes = [PlanningEpisode(outcome, 0, 0, 0, 0) for outcome in outcomes]
    expected = dict(geometric=100 * 0.9**7, linear=96.5, harmonic=12.5, steps=97.5, halving=25, off=0)
    margins = {name: hs.CMAXPP(adaptive=name, margin=100).compute_margin(episodes) for name in expected}
    assert margins == pytest.approx(expected)
