"""Checks the verdicts of `auto` against true returns, on logs whose plant is known."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import headstart as hs
from harness.timing import dispatch_job
from headstart.envs import bath
from headstart.experiments.demo import generate_log_table
from tasks.datasets import FIRST_TEST_SEED, OFFLINE_TASKS
from tasks.first_order_plant import BehaviorController, FirstOrderPlant, collect_table_log
from tasks.generated_logs import MUJOCO_LOGS, MUJOCO_TEST_EPISODE_COUNT, write_mujoco_log

BUDGET_MINUTES = 1.5


class CalibrationCase(NamedTuple):
    log: hs.Log
    env: Any
    episode_count: int
    compute_behavior_return: Callable[[], float] | None = None  # by default, the log's mean return


def compute_true_return(policy, env, episode_count):
    return hs.evaluate(policy, env, episodes=episode_count, seed=FIRST_TEST_SEED).mean_return


def create_public_case(name, episode_count):
    task = OFFLINE_TASKS[name]
    return CalibrationCase(hs.read_log(task.log_path), task.env_id, episode_count)


def create_mujoco_case(spec):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "log.npz")
        write_mujoco_log(path, spec)
        return CalibrationCase(hs.read_log(path), spec.env_id, MUJOCO_TEST_EPISODE_COUNT)


def create_bath_case():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "bath.csv")
        path.write_text(generate_log_table())
        objective = {"hold": {"bath": "setpoint"}, "bounds": {"power": (0, 100)}}
        log = hs.read_log(path, time="time", obs=bath.OBSERVATION_NAMES, action="power", **objective)
    env_id = "headstart/Bath-v0"
    return CalibrationCase(log, env_id, 50, partial(compute_true_return, bath.DetunedPI(), env_id, 50))


def create_first_order_case(controller_options, episode_count=20, period=1, **plant_options):
    """The behavior controller acts at every step, and the learned one every `period` steps."""
    plant = FirstOrderPlant(**plant_options)
    controller = BehaviorController(plant, **controller_options)
    log = collect_table_log(plant, controller, episode_count, period if period > 1 else None)
    env = FirstOrderPlant(**plant_options, action_repeat=period)
    return CalibrationCase(log, env, 50, lambda: compute_true_return(controller, plant, 50) / period)


DETUNED = {"proportional_gain": 0.3, "integral_gain": 0.01, "dither_std": 5}
FEEDFORWARD = DETUNED | {"dither_std": 3, "feedforward_gain": 1}
DELAYED_FEEDFORWARD = FEEDFORWARD | {"feedforward_gain": 0.7, "feedforward_delay": 2}
TUNED = {"proportional_gain": 6, "integral_gain": 0.5}
UNDITHERED = {"proportional_gain": 2, "integral_gain": 0.1}
create_regulation_case = partial(create_first_order_case, setpoint_change_rate=0)
CASE_FACTORIES = {
    "DMSD": partial(create_public_case, "DMSD", 200),
    "Pendulum, random": partial(create_public_case, "Pendulum, random", 50),
    "Pendulum, expert": partial(create_public_case, "Pendulum, expert", 200),
    "CartPole": partial(create_public_case, "CartPole", 20),
    **{name: partial(create_mujoco_case, spec) for name, spec in MUJOCO_LOGS.items()},
    "bath": create_bath_case,
    "dead time": partial(create_first_order_case, DETUNED, dead_time=6),
    "noisy sensor": partial(create_first_order_case, DETUNED, sensor_std=2.0),
    "400 rows": partial(create_first_order_case, DETUNED, episode_count=2),
    "well tuned": partial(create_first_order_case, TUNED | {"dither_std": 1}, load_std=4),
    "no excitation": partial(create_regulation_case, UNDITHERED, load_std=8, load_correlation=0.8),
    "fast loop": partial(
        create_regulation_case, TUNED | {"dither_std": 3}, period=10, load_std=10, episode_steps=1000
    ),
    "unlogged load": partial(create_regulation_case, FEEDFORWARD, load_std=15, load_correlation=0.9),
    "unlogged load, late": partial(create_first_order_case, DELAYED_FEEDFORWARD, load_std=15),
}
TABLE_HEADER = [
    "log", "behavior", "bc", "moose", "auto", "selected", "verdict", "seconds", "auto − bc", "available gain",
]  # fmt: skip


def measure_case(name):
    """Return a table row. Its last two cells are fractions of the range from random to the best return."""
    case = CASE_FACTORIES[name]()
    score_policy = partial(compute_true_return, env=case.env, episode_count=case.episode_count)
    start_time = time.monotonic()
    run = hs.train("auto", case.log, minutes=BUDGET_MINUTES)
    seconds = time.monotonic() - start_time

    baseline_name = "moose" if isinstance(case.log.action_space, hs.Box) else "iql"
    bc_return = score_policy(hs.train("bc", case.log, judge=False).policy)
    baseline_return = score_policy(hs.train(baseline_name, case.log, judge=False).policy)
    behavior_return = case.compute_behavior_return() if case.compute_behavior_return else case.log.mean_return
    auto_return = score_policy(run.candidate)
    returns = behavior_return, bc_return, baseline_return, auto_return
    return_range = max(returns) - score_policy("random")

    outcome = run.summary["verdict"]["outcome"]
    if outcome == "better" and auto_return <= behavior_return:
        outcome += " (wrong)"
    return (
        name,
        *(f"{value:.0f}" for value in returns),
        run.summary["kept"],
        outcome,
        f"{seconds:.0f}",
        f"{(auto_return - bc_return) / return_range:+.0%}",
        f"{(max(returns) - behavior_return) / return_range:+.0%}",
    )


if __name__ == "__main__":
    dispatch_job(measure_case)
