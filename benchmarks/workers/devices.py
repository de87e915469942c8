"""Whole runs and update rates on a given device."""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import headstart as hs
from harness.timing import dispatch_job
from tasks.datasets import OFFLINE_TASKS
from tasks.workloads import DREAMER_WORKLOADS, generate_random_transitions
from workers.world_models import create_dreamer, create_random_log

DMSD_LOG = OFFLINE_TASKS["DMSD"].log_path


def create_wide_algorithm(name):
    return hs.METHODS[name].preset("paper", hidden=(256, 256), batch_size=256)


def train_offline(name, device, log_path=DMSD_LOG):
    """Return the summary of a default run, or of 20,000 updates of a method named `wide-METHOD`."""
    is_wide = name.startswith("wide-")
    algorithm = create_wide_algorithm(name.removeprefix("wide-")) if is_wide else name
    with tempfile.TemporaryDirectory() as out:
        run = hs.train(algorithm, log_path, device=device, updates=20_000 if is_wide else None, out=out)
    return {key: run.summary[key] for key in ("device", "kept", "verdict")}


def train_online(name, device, step_count):
    algorithm = create_wide_algorithm(name.removeprefix("wide-")) if name.startswith("wide-") else name
    run = hs.train(algorithm, env="Pendulum-v1", steps=step_count, device=device)
    return {"device": run.summary["device"]}


def train_seeds(name, device, seed_count):
    """Return the total seconds, those of the first seed's compilation and updates, and the verdicts."""
    with tempfile.TemporaryDirectory() as out:
        start_time = time.perf_counter()
        summary = hs.train_seeds(name, seeds=seed_count, data=DMSD_LOG, device=device, out=out)
        seconds = time.perf_counter() - start_time
        last_row = Path(out, "seed-0", "metrics.csv").read_text().splitlines()[-1]
    outcomes = [seed["verdict"]["outcome"] for seed in summary["seeds"]]
    return {"seconds": seconds, "update_seconds": float(last_row.split(",")[2]), "outcomes": outcomes}


def measure_update_rate(name, device):
    """Return the median updates per second of the training loop, for a wide method or a Dreamer workload."""
    if workload := DREAMER_WORKLOADS.get(name):
        algorithm, log = create_dreamer(workload), create_random_log(True, np.random.default_rng(0))
    else:
        algorithm, log = create_wide_algorithm(name), hs.Log.from_arrays(*generate_random_transitions())
    events = []
    update_count = 500 if workload else 3000
    hs.train(algorithm, log, updates=update_count, judge=False, device=device, on_progress=events.append)
    return statistics.median(event.updates_per_second for event in events[1:])


if __name__ == "__main__":
    dispatch_job(train_offline, train_online, train_seeds, measure_update_rate)
