"""headstart's online speed and memory use."""

import tempfile
import time

import numpy as np

import headstart as hs
from harness.timing import TargetReturnTimer, dispatch_job, get_peak_memory_gb
from headstart.algorithms.online.presets import COMMON_PAPER_OPTIONS
from tasks.workloads import (
    ONLINE_TARGET_RETURN,
    ONLINE_WORKLOADS,
    REPLAY_CAPACITY,
    WARMUP_STEPS,
    FrameStackEnv,
)

PLAIN_DQN_OPTIONS = {
    "heads": 1,
    "double": False,
    "dueling": False,
    "max_gradient_norm": 10,
    "target_every": 1000,
    "target_rate": 1,
    "convolutions": ("32:8:4", "64:4:2", "64:3:1"),
}


def train_to_target_return(algorithm_name, seed):
    """Evaluate about every 250 environment steps, like the peers."""
    timer, step_count = TargetReturnTimer(ONLINE_TARGET_RETURN), 0

    def record_step_count(event):
        nonlocal step_count
        step_count = event.real_steps

    hs.train(
        algorithm_name,
        env="Pendulum-v1",
        seed=seed,
        every=2500 if algorithm_name == "auto" else 250,  # in updates; auto makes 10 per step
        on_progress=record_step_count,
        callback=lambda policy: timer.check_policy(policy.act, step_count),
    )
    return {"is_reached": False}


def measure_step_rate(workload, round_steps):
    options = COMMON_PAPER_OPTIONS | {
        "hidden": workload.hidden_sizes,
        "batch_size": workload.batch_size,
        "round_steps": round_steps,
        "warmup_steps": WARMUP_STEPS,
        "capacity": REPLAY_CAPACITY,
    }
    if workload.algorithm_name == "dqn":
        options |= PLAIN_DQN_OPTIONS
    first_update, last_update = 100, 100 + workload.step_count
    times_by_update = {}
    hs.train(
        hs.METHODS[workload.algorithm_name](**options),
        env=workload.create_env(),
        updates=last_update,
        on_progress=lambda event: times_by_update.setdefault(event.update_count, time.perf_counter()),
    )
    return workload.step_count / (times_by_update[last_update] - times_by_update[first_update])


def measure_step_rates(round_steps):
    """Return the steps per second, at one update per step, of the plain algorithms on the peers' networks."""
    return {name: measure_step_rate(workload, round_steps) for name, workload in ONLINE_WORKLOADS.items()}


def measure_frame_storage(capacity, step_count):
    """Return the growth of peak memory in GB, and the microseconds per step, of a run without updates."""
    algorithm, samples = hs.DQN(capacity=capacity, warmup_steps=10**9), []
    hs.train(algorithm.replace_options(capacity=100), env=FrameStackEnv(), steps=200)
    baseline_gb = get_peak_memory_gb()
    with tempfile.TemporaryDirectory() as run_directory:
        hs.train(
            algorithm,
            env=FrameStackEnv(),
            steps=step_count,
            out=run_directory,
            on_progress=lambda event: samples.append((time.perf_counter(), event.real_steps)),
        )
    seconds, step_counts = np.diff(samples[1:-1], axis=0).T
    return get_peak_memory_gb() - baseline_gb, 1e6 * np.median(seconds / step_counts)


if __name__ == "__main__":
    dispatch_job(train_to_target_return, measure_step_rates, measure_frame_storage)
