"""The whole workflow on a simulated plant: log a detuned controller, learn from the file, compare."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

from headstart.core.controller import CallableController
from headstart.core.errors import InputError
from headstart.envs import adapter, bath
from headstart.evaluation.rollouts import Evaluation, RolloutConfig, iterate_episode
from headstart.experiments.execution import execute_policy_run
from headstart.experiments.scoring import score_policy
from headstart.storage.atomic_write import write_atomically
from headstart.training.config import parse_run_config
from headstart.training.events import ProgressCallback
from headstart.training.results import Run

ENVIRONMENT_ID = "headstart/Bath-v0"
LOGGED_EPISODE_COUNT = 40
TEST_CONFIG = RolloutConfig(episodes=50, seed=1000)
TRAINING_OPTIONS = {
    "method": "auto",
    "time": "time",
    "obs": bath.OBSERVATION_NAMES,
    "action": ["power"],
    "bounds": {"power": (0, 100)},
    "hold": {"bath": "setpoint"},
    "minutes": 1.5,
}


class DemoResult(NamedTuple):
    log_path: Path
    run_path: Path
    run: Run
    old_evaluation: Evaluation  # of the logged controller, on the true plant
    new_evaluation: Evaluation


def run_demo(output_directory: Path, on_progress: ProgressCallback) -> DemoResult:
    log_path, run_path = output_directory / "bath.csv", output_directory / "run"
    content = generate_log_table().encode()
    if log_path.exists() and log_path.read_bytes() != content:
        raise InputError(f"{log_path} exists, and is not the demo's log. Choose another --out.")
    output_directory.mkdir(parents=True, exist_ok=True)
    write_atomically(log_path, content)

    options = TRAINING_OPTIONS | {"data": log_path, "out": run_path}
    run = execute_policy_run(parse_run_config(options, on_progress=on_progress))
    old_evaluation = score_policy(bath.DetunedPI(), ENVIRONMENT_ID, TEST_CONFIG)
    new_evaluation = score_policy(run.candidate, ENVIRONMENT_ID, TEST_CONFIG)
    return DemoResult(log_path, run_path, run, old_evaluation, new_evaluation)


def generate_log_table(episode_count: int = LOGGED_EPISODE_COUNT) -> str:
    """Return the CSV that a data logger would keep of the old controller, with one episode an hour."""
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["time", *bath.OBSERVATION_NAMES, "power"])
    with adapter.open_environment(ENVIRONMENT_ID) as environment:
        for episode_index in range(episode_count):
            steps = iterate_episode(CallableController(bath.DetunedPI()), environment, episode_index)
            for step_index, step in enumerate(steps):
                seconds = 3600 * episode_index + bath.PERIOD * step_index
                writer.writerow([seconds, *(f"{value:.2f}" for value in (*step.obs, *step.action))])
    return table.getvalue()
