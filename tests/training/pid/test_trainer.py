"""`pi` and `auto` on closed-loop logs of a plant with dead time and unlogged loads."""

import json
from collections import deque

import numpy as np
import polars as pl
import pytest

import headstart as hs

PERIOD, GAIN, TIME_CONSTANT, DELAY_STEP_COUNT = 2.0, 0.8, 30.0, 4


class PIController:
    def __init__(self, kc, ti):
        self.kc, self.ti, self.integral = kc, ti, 50.0

    def reset(self):
        self.integral = 50.0

    def __call__(self, observation):
        error = observation[1] - observation[0]
        self.integral += self.kc * error * PERIOD / self.ti
        return [self.integral + self.kc * error]


def simulate_plant(controller, seed=0, setpoint_amplitude=5.0, row_count=2000):
    rng, pole = np.random.default_rng(seed), np.exp(-PERIOD / TIME_CONSTANT)
    setpoints = 60 + np.repeat(rng.uniform(-1, 1, row_count // 200), 200) * setpoint_amplitude
    loads = np.repeat(rng.uniform(-1, 1, row_count // 170 + 1), 170)
    output, delayed_actions, rows = 0.0, deque([50.0] * DELAY_STEP_COUNT), []
    controller.reset()
    for step, setpoint in enumerate(setpoints):
        measurement = 60 + output + rng.normal(0, 0.03)
        delayed_actions.append(action := float(np.clip(controller([measurement, setpoint])[0], 0, 100)))
        rows.append((PERIOD * step, measurement, setpoint, action))
        output = pole * output + (1 - pole) * GAIN * (delayed_actions.popleft() - 50 + loads[step])
    return pl.DataFrame(rows, ["time", "PV", "SP", "OP"], orient="row")


def create_log(controller=None, setpoint_amplitude=5.0, row_count=2000, **options):
    table = simulate_plant(controller or PIController(0.4, 60), 0, setpoint_amplitude, row_count)
    roles = {"time": "time", "obs": ["PV", "SP"], "action": "OP", "hold": {"PV": "SP"}}
    return hs.read_log(table, bounds={"OP": (0, 100)}, **roles | options)


def measure_error(controller, seed):
    table = simulate_plant(controller, seed)
    return (table["PV"] - table["SP"]).abs().mean()


def get_check_statuses(summary):
    return {check["name"]: check["status"] for check in summary["checks"]}


@pytest.fixture(scope="module")
def auto_run(tmp_path_factory):
    return hs.train("auto", create_log(), out=tmp_path_factory.mktemp("run"))


def test_auto_delivers_a_pid_that_is_better_on_the_true_plant(auto_run):
    assert (auto_run.summary["kept"], auto_run.summary["verdict"]["outcome"]) == ("pi", "better")
    assert (auto_run.path / "policy.onnx").exists()
    assert measure_error(hs.load(auto_run.path), seed=1) < 0.5 * measure_error(PIController(0.4, 60), seed=1)


def test_estimated_error_covers_the_true_one(auto_run):
    estimate = auto_run.summary["closed_loop"]["mean_error"]["PV"]["new"]
    assert estimate["lower"] < measure_error(auto_run.policy, seed=0) < estimate["upper"]


def test_summary_has_the_old_and_the_new_tuning(auto_run):
    summary = json.loads((auto_run.path / "summary.json").read_text())
    (old,), (new,) = summary["old_tuning"], summary["tuning"]
    assert (old["kc"], old["ti"]) == pytest.approx((0.4, 60), rel=0.02)
    assert (new["observation"], new["action"]) == ("PV", "OP")
    assert 1.3 < new["margins"]["max_sensitivity"] <= 1.6
    # The stated parameters, run by the textbook formula, give the exported policy's response to a step in PV.
    policy = auto_run.policy
    policy.reset()
    before, after = policy.act([60, 60])[0], policy.act([59, 60])[0]
    derivative = new["td"] / (new["filter_time"] + PERIOD)
    assert after - before == pytest.approx(new["kc"] * (1 + PERIOD / new["ti"] + derivative), rel=1e-4)


def test_guards_of_a_pid_admit_an_excursion_but_no_sensor_fault(auto_run):
    policy, flags = auto_run.policy, []
    for measurement in 72, 0, 999, np.nan:
        policy.act([measurement, 60])
        flags.append(bool(policy.ok))
    assert flags == [True, False, False, False]


def test_loop_recovers_from_a_long_sensor_dropout(auto_run):
    class DropoutController:
        def reset(self):
            self.step_count = 0
            auto_run.policy.reset()

        def __call__(self, observation):
            self.step_count += 1
            return auto_run.policy([np.nan, 60] if 100 < self.step_count < 300 else observation)

    table = simulate_plant(DropoutController(), row_count=400)
    assert (table["PV"] - 60).abs().max() < 10
    assert abs(table["PV"][-1] - table["SP"][-1]) < 0.3


def simulate_level(controller, max_slew, row_count=3000):
    """An integrating plant, whose valve moves at most `max_slew` per step."""
    rng, level, position, rows = np.random.default_rng(0), 50.0, 50.0, []
    controller.reset()
    for step, setpoint in enumerate(np.repeat(rng.uniform(44, 56, row_count // 500), 500)):
        measurement = level + rng.normal(0, 0.02)
        rows.append(
            (PERIOD * step, measurement, setpoint, action := float(controller([measurement, setpoint])[0]))
        )
        level += 0.01 * (position - 50)
        position += np.clip(action - position, -max_slew, max_slew)
    return pl.DataFrame(rows, ["time", "PV", "SP", "OP"], orient="row")


def test_design_does_not_rely_on_a_faster_valve_than_the_log_shows():
    roles = {"time": "time", "obs": ["PV", "SP"], "action": "OP", "hold": {"PV": "SP"}}
    old_table = simulate_level(PIController(0.25, 1200), max_slew=0.4)
    run = hs.train("pi", hs.read_log(old_table, bounds={"OP": (0, 100)}, **roles))
    new_table = simulate_level(run.policy, max_slew=0.4)
    old_error, new_error = ((table["PV"] - table["SP"]).abs().mean() for table in (old_table, new_table))
    assert run.summary["tuning"][0]["max_change"] < 2
    assert new_error < 0.6 * old_error


def test_stored_pid_is_evaluated_in_closed_loop_on_a_log(auto_run):
    result = hs.judge_on_log(auto_run.path, create_log())
    assert (result["verdict"]["outcome"], get_check_statuses(result)["stability"]) == ("better", "passed")


def test_constant_setpoint_delivers_nothing_and_proposes_a_test(tmp_path):
    summary = hs.train("auto", create_log(setpoint_amplitude=0), out=tmp_path).summary
    assert summary["verdict"]["outcome"] == "unproven"
    assert get_check_statuses(summary)["identification"] == "failed"
    assert "'OP'" in summary["verdict"]["next_step"]
    assert "tuning" not in summary
    assert not (tmp_path / "policy.onnx").exists()


@pytest.mark.parametrize("ti", [60, np.inf])
def test_late_measurements_under_a_constant_setpoint_are_not_mistaken_for_excitation(ti):
    table = simulate_plant(PIController(0.4, ti), setpoint_amplitude=0).with_columns(pl.col("PV").shift(1))
    log = hs.read_log(table[1:], time="time", obs="PV", action="OP", hold={"PV": 60}, bounds={"OP": (0, 100)})
    assert get_check_statuses(hs.train("auto", log).summary)["identification"] == "failed"


def test_well_tuned_loop_is_kept():
    summary = hs.train("auto", create_log(PIController(2.6, 30))).summary
    assert not summary["delivery"]["is_deployable"]
    assert get_check_statuses(summary)["improvement"] == "failed"


def test_options_constrain_the_design(auto_run):
    def design_loop(**options):
        return hs.train(hs.PI(**options), create_log(), judge=False).summary["tuning"][0]

    cautious = design_loop(max_sensitivity=1.25, derivative=False)
    assert (cautious["margins"]["max_sensitivity"] <= 1.25, cautious["td"]) == (True, 0)
    assert design_loop(action_change_cost=20)["kc"] < 0.7 * auto_run.summary["tuning"][0]["kc"]


def test_limits_and_rate_limit_hold_on_the_true_plant():
    run = hs.train("pi", create_log(limit=["OP < 58"]), max_change={"OP": 1})
    assert run.summary["delivery"]["is_deployable"]
    run.policy.reset(50)
    actions = [run.policy.act([55, 64])[0] for _ in range(30)]
    assert (max(actions) < 58, np.abs(np.diff(actions, prepend=50)).max() <= 1.001) == (True, True)


def test_only_the_controlled_observation_is_modeled_among_many():
    table, rng = simulate_plant(PIController(0.4, 60)), np.random.default_rng(0)
    others = {f"x{index}": rng.normal(size=len(table)) for index in range(20)}
    roles = {"time": "time", "obs": [*others, "PV", "SP"], "action": "OP", "hold": {"PV": "SP"}}
    run = hs.train("pi", hs.read_log(table.with_columns(**others), bounds={"OP": (0, 100)}, **roles))
    assert run.summary["verdict"]["outcome"] == "better"
    assert [loop["observation"] for loop in run.summary["tuning"]] == ["PV"]


def test_unstable_controller_is_worse(scale_update_counts):
    with scale_update_counts(0.02):
        result = hs.judge_on_log(PIController(8, 10), create_log(row_count=1000))
    assert (result["verdict"]["outcome"], get_check_statuses(result)["stability"]) == ("worse", "failed")


@pytest.mark.parametrize("method", [hs.PI(), hs.Auto(max_sensitivity=1.3)], ids=["pi", "auto"])
def test_pid_design_needs_a_setpoint(method):
    with pytest.raises(hs.InputError, match="--hold"):
        hs.train(method, create_log(hold={}, reward="-OP"))
