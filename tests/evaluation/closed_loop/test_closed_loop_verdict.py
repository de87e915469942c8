from dataclasses import replace

import numpy as np
import pytest

from headstart.algorithms.pid.margins import compute_margins
from headstart.core.errors import InputError
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import TransferFunction
from headstart.evaluation.closed_loop.intervals import compare_block_means, summarize_samples
from headstart.evaluation.closed_loop.performance import Objective, replay_windows
from headstart.evaluation.closed_loop.profile import simulate_step_responses
from headstart.evaluation.closed_loop.results import Cause, Estimate
from headstart.evaluation.closed_loop.simulator import ClosedLoopSimulator
from headstart.evaluation.closed_loop.verdict import evaluate_closed_loop
from headstart.evaluation.decision import Outcome
from support.pid_loops import (
    compute_mean_error,
    create_controller,
    create_lag,
    create_limits,
    create_model,
    create_tuning,
    mark_manual,
    record_closed_loop,
)

MODEL = create_model([create_lag()])
OLD_TUNING, GOOD_TUNING = create_tuning(0.2), create_tuning(0.7)
RECORDING = record_closed_loop(MODEL, OLD_TUNING)
ULTIMATE_GAIN = compute_margins(create_tuning(1), [MODEL])[0].loops[0].gain_margin


@pytest.fixture(autouse=True)
def shorten_stability_test(monkeypatch):
    monkeypatch.setattr("headstart.evaluation.closed_loop.stability.MAX_DOUBLING_COUNT", 1)


class FunctionPolicy:
    def __init__(self, function):
        self.select_actions = function

    def reset_state(self, previous_actions):
        pass


def run_evaluation(policy, models=(MODEL,) * 5, recording=RECORDING, is_identifiable=True, **options):
    if not isinstance(policy, FunctionPolicy):
        policy = create_controller(models[0], policy)
    limits = create_limits(models[0])
    return evaluate_closed_loop(
        policy, models, [recording], limits, is_identifiable=is_identifiable, **options
    )


def test_simulator_matches_the_open_loop_model():
    oscillator = TransferFunction(
        gain=1, oscillation_time_constant=2, damping=0.3, lead_time=-1, dead_time=0.4
    )
    integrator = TransferFunction(gain=0.1, is_integrating=True, dead_time=5.5)
    models = [
        create_model([create_lag(), oscillator], [integrator, TransferFunction(gain=2, dead_time=1)]),
        create_model([integrator, create_lag(0)], [oscillator, create_lag(-1, 3, 0)]),
    ]
    actions = np.random.default_rng(0).normal(size=(40, 2))
    rows = iter(actions)
    policy = FunctionPolicy(lambda observations: np.tile(next(rows), (2, 1)))
    simulator = ClosedLoopSimulator(policy, models, create_limits(models[0]), np.zeros((1, 2)))
    outputs, _ = simulator.run_steps(np.zeros((40, 1, 4)), np.zeros((40, 1, 2)))
    for index, model in enumerate(models):
        np.testing.assert_allclose(outputs[:, index, 0], model.simulate_deviations(actions), atol=1e-9)


@pytest.mark.parametrize("valves", [(), (ValveModel(deadband=0.1, slip_jump=0.04),)])
def test_replay_recovers_what_another_controller_would_have_done(valves):
    model = replace(MODEL, valves=valves)
    old, expected = record_closed_loop(model, OLD_TUNING), record_closed_loop(model, GOOD_TUNING)
    windows = [old, old.select_rows(0, 50), old.select_rows(0, 1100)]
    outputs, _ = replay_windows(create_controller(model, GOOD_TUNING), [model], windows, create_limits(model))
    np.testing.assert_allclose(outputs[0], expected.outputs[np.r_[:1200, :50, :1100]], atol=1e-9)


def test_good_tuning_is_better_and_its_intervals_cover_the_truth():
    verdict = run_evaluation(GOOD_TUNING, old_tuning=OLD_TUNING, new_tuning=GOOD_TUNING)
    assert verdict.outcome is Outcome.BETTER
    error = verdict.performance.errors[0]
    assert error.old.value == pytest.approx(compute_mean_error(RECORDING), rel=0.01)
    assert error.new.lower < compute_mean_error(record_closed_loop(MODEL, GOOD_TUNING)) < error.new.upper
    assert (
        verdict.new.step_responses[0].settling_time.upper < verdict.old.step_responses[0].settling_time.lower
    )
    assert verdict.new.margins[0].gain_margin.value == pytest.approx(ULTIMATE_GAIN / 0.7, rel=0.05)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (OLD_TUNING, Cause.NO_GAIN),
        (create_tuning(0.08), Cause.HIGHER_COST),
        (create_tuning(0.8 * ULTIMATE_GAIN), Cause.INSUFFICIENT_MARGIN),
        (create_tuning(1.2 * ULTIMATE_GAIN), Cause.UNSTABLE),
        (create_tuning(-0.002), Cause.UNSTABLE),
        (FunctionPolicy(lambda rows: np.clip(50 * (rows[:, 1:] - rows[:, :1]), -1, 1)), Cause.UNSTABLE),
        (FunctionPolicy(lambda rows: np.full((len(rows), 1), np.nan)), Cause.UNSTABLE),
    ],
    ids=["same", "sluggish", "marginal", "oscillating", "slow runaway", "limit cycle", "nan"],
)
def test_policy_without_a_safe_gain_is_not_better(policy, expected):
    assert run_evaluation(policy).cause is expected


def test_one_unstable_model_leaves_the_gain_unproven():
    verdict = run_evaluation(GOOD_TUNING, [MODEL] * 5 + [create_model([create_lag(dead_time=20)])])
    assert (verdict.outcome, verdict.cause) == (Outcome.UNPROVEN, Cause.POSSIBLY_UNSTABLE)
    assert verdict.stability.stable_count == 5


def test_unidentified_plant_needs_step_tests():
    verdict = run_evaluation(GOOD_TUNING, is_identifiable=False)
    assert verdict.outcome is Outcome.UNPROVEN


def test_manual_rows_do_not_count():
    performance = run_evaluation(GOOD_TUNING, recording=mark_manual(RECORDING, 800, None)).performance
    assert performance.row_count == 800
    assert performance.errors[0].old.value == pytest.approx(
        compute_mean_error(RECORDING.select_rows(0, 800)), rel=0.01
    )
    assert run_evaluation(GOOD_TUNING, recording=mark_manual(RECORDING, 50, None)).cause is Cause.NO_BASELINE


def test_more_time_outside_limits_prevents_better():
    limit = abs(RECORDING.actions).max()
    verdict = run_evaluation(
        GOOD_TUNING, objective=Objective(check_limits=lambda _, actions: abs(actions[:, 0]) <= limit)
    )
    assert verdict.cause is Cause.LIMIT_VIOLATED
    assert verdict.performance.time_within_limits.old.value == 1


@pytest.mark.parametrize(
    "objective",
    [
        Objective(action_change_cost=20),
        Objective(compute_extra_cost=lambda _, actions: 20 * actions[:, 0] ** 2),
    ],
)
def test_other_costs_can_outweigh_the_error(objective):
    assert run_evaluation(GOOD_TUNING, objective=objective).cause is Cause.HIGHER_COST


def test_one_output_may_lose_only_with_stated_weights():
    model = create_model([create_lag(), create_lag(0)], [create_lag(0), create_lag()])
    old, slower = create_tuning(0.2, count=2), create_tuning(0.17, count=2)
    tuning = replace(old, loops=(GOOD_TUNING.loops[0], slower.loops[1]))
    arguments = tuning, [model] * 5, record_closed_loop(model, old)
    assert run_evaluation(*arguments).cause is Cause.OUTPUT_DEGRADED
    assert run_evaluation(*arguments, objective=Objective(output_weights=[1, 0.1])).cause is Cause.LOWER_COST


@pytest.mark.parametrize("has_setpoint_inputs", [True, False])
def test_step_response_metrics(has_setpoint_inputs):
    # The error is multiplied by −0.5 in each step, so it is within 5% after five.
    model = create_model([TransferFunction(gain=1, is_integrating=True)])
    policy = FunctionPolicy(lambda rows: 1.5 * (rows[:, 1:] - rows[:, :1]))
    recording = replace(RECORDING, actions=0 * RECORDING.actions)
    (response,) = simulate_step_responses(
        policy,
        [model],
        [recording],
        create_limits(model),
        frequency=1,
        has_setpoint_inputs=has_setpoint_inputs,
    )
    assert (response.overshoot.value, response.settling_time.value) == pytest.approx((0.5, 5))


def test_wrong_action_shape_is_refused():
    with pytest.raises(InputError, match=r"shape \(60, 1\); got \(60, 2\)"):
        run_evaluation(FunctionPolicy(lambda rows: rows))


def test_interval_uses_order_statistics():
    assert summarize_samples(np.arange(1, 100)) == Estimate(50, 5, 95)
    assert summarize_samples([1, 2, np.inf]) == Estimate(2, 1, np.inf)


def test_interval_of_the_change_has_its_nominal_coverage():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(400):
        old = rng.normal(10, 2, 6)
        change = compare_block_means(old, old[None] + rng.normal(-1, 1, 6)).change
        covered_count += change.lower < -1 < change.upper
    assert covered_count / 400 == pytest.approx(0.9, abs=0.04)
