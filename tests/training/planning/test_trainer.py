"""Saving, resuming and warm-starting planning runs."""

import json

import numpy as np
import pytest

import headstart as hs
from support.worlds import (
    FakeSystem,
    GoalConditionedPlanarModel,
    GraphModel,
    PlanarModel,
    create_grid_models,
    override_members,
    run_planner,
)

START = np.array([1.0, 1.0])


def test_keyed_run_resumes_from_perturbed_start(tmp_path):
    model = override_members(PlanarModel(), key=np.round)
    for noise in 0.01, 0.02:
        result = run_planner("cmax", model, PlanarModel(has_wall=True), START + noise, out=tmp_path)
    assert (result.reached, result.attempts[0].discrepancy_count) == (True, 0)


@pytest.mark.parametrize("name", ["cmax", "cmax-pp", "rtaa", "residual-dynamics", "residual-dqn"])
@pytest.mark.parametrize("error", [OSError("connection lost"), KeyboardInterrupt()])
def test_learned_state_survives_exception_from_system(name, error, tmp_path):
    model, true_model = create_grid_models()
    system = FakeSystem(true_model, (0, 0))
    planner = hs.ResidualDQN(epsilon=0) if name == "residual-dqn" else name

    def execute_until_failure(action):
        if len(system.actions) == 12:
            raise error
        return system.execute(action)

    with pytest.raises(type(error)) as raised:
        hs.reach_goal(planner, model, execute_until_failure, (0, 0), out=tmp_path)
    assert raised.value.journey.mistakes
    assert json.loads((tmp_path / "summary.json").read_text())["outcome"] == "stopped"
    sources = dict(init=raised.value.journey), dict(init=tmp_path), dict(out=tmp_path), {}
    from_result, from_policy, from_checkpoint, from_scratch = (
        run_planner(planner, model, true_model, (0, 0), 1000, **source).route for source in sources
    )
    assert from_result == from_policy == from_checkpoint != from_scratch


def test_exception_from_progress_callback_stores_stopped_episode(tmp_path):
    def interrupt_run(event):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        hs.reach_goal_in("cmax", "headstart/IcyGrid-v0", out=tmp_path, on_progress=interrupt_run)
    assert [episode.outcome for episode in raised.value.journey.attempts] == ["stopped"]
    assert json.loads((tmp_path / "summary.json").read_text())["attempts"][0]["outcome"] == "stopped"


@pytest.mark.parametrize(
    "planner", [hs.CMAX(), hs.CMAXPP(adaptive="linear"), hs.ResidualDQN()], ids=lambda planner: planner.name
)
def test_networks_resume_exactly(planner, tmp_path):
    model, system = GoalConditionedPlanarModel(), FakeSystem(PlanarModel(has_wall=True), START)
    uninterrupted = run_planner(planner, model, system.true_model, START, 24)
    for _ in range(2):
        resumed = hs.reach_goal(planner, model, system.execute, system.state, 12, out=tmp_path)
    if planner.name != "cmax-pp":  # whose margin decays with each episode
        np.testing.assert_array_equal(resumed.route, uninterrupted.route[12:])
    assert resumed.summary["updates"] == uninterrupted.summary["updates"] > 0
    assert [row["update"] for row in resumed.metrics] == [1, 2]


def test_changed_goal_refuses_resume_but_transfers_discrepancies(tmp_path):
    first = run_planner("cmax", *create_grid_models(), (0, 0), out=tmp_path)
    with pytest.raises(hs.InputError, match="another goal"):
        run_planner("cmax", *create_grid_models(goal=(9, 2)), (0, 0), out=tmp_path)
    with pytest.raises(hs.InputError, match=r"--expansions .*None.* 2"):
        run_planner(hs.CMAX(expansions=2), *create_grid_models(), (0, 0), out=tmp_path)
    with pytest.raises(hs.InputError, match="init="):
        hs.load(tmp_path)
    second = run_planner(hs.RTAA(expansions=999), *create_grid_models(goal=(9, 2)), (0, 0), init=tmp_path)
    assert (second.steps, second.mistakes, len(second.notes)) == (9 + 8 + 6, first.mistakes, 1)


def test_unserializable_state_is_rejected_before_first_step(tmp_path):
    model = GraphModel({(len,): [0], 0: [0]}, 0, {(len,): 1})
    with pytest.raises(hs.InputError, match="built-in function len"):
        hs.reach_goal("cmax", model, None, (len,), out=tmp_path)


def test_training_completes_over_several_small_step_budgets(tmp_path):
    system, model = FakeSystem(PlanarModel(), START), GoalConditionedPlanarModel()
    planner = hs.Heuristic(epochs=1, episode_steps=10, test_episodes=1, cycle_updates=2)
    for step_budget in range(60, 400, 60):
        result = hs.reach_goal(
            planner,
            model,
            system.execute,
            START,
            reset=system.reset_randomly,
            out=tmp_path,
            steps=step_budget,
        )
        assert result.real_steps <= step_budget
    assert (result.reached, result.summary["updates"]) == (True, 20)
