"""The public logs, and the seeds that all benchmarks share."""

import os
from pathlib import Path
from typing import NamedTuple

TRAINING_SEEDS = (0, 1, 2)
FIRST_TEST_SEED = 1000

DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
DATA_DIRECTORY = Path(os.environ.get("HEADSTART_DATA", DEFAULT_DATA_DIRECTORY))


class OfflineTask(NamedTuple):
    log_path: Path
    env_id: str  # scores the policy
    episode_count: int


OFFLINE_TASKS = {
    "DMSD": OfflineTask(DATA_DIRECTORY / "neorl2/DMSD-high-100000-train.npz", "tasks.dmsd:DMSD-v0", 500),
    "Pendulum, random": OfflineTask(DATA_DIRECTORY / "d3rlpy/pendulum_random_v1.1.0.h5", "Pendulum-v1", 50),
    "Pendulum, expert": OfflineTask(DATA_DIRECTORY / "d3rlpy/pendulum_v1.1.0.h5", "Pendulum-v1", 50),
    "CartPole": OfflineTask(DATA_DIRECTORY / "d3rlpy/cartpole_v1.1.0.h5", "CartPole-v1", 50),
}
RANDOM_PENDULUM_LOG = OFFLINE_TASKS["Pendulum, random"].log_path
