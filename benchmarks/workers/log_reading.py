"""Reading logs with headstart, Polars and Minari. Each job has its own process, for its peak memory."""

import importlib
import time
from pathlib import Path

import numpy as np
import polars as pl

import headstart as hs
from harness.timing import dispatch_job, get_peak_memory_gb

COLUMNS = ["time", *(f"x{index}" for index in range(16)), "u0", "u1", "u2"]
LOG_OPTIONS = {"time": "time", "obs": COLUMNS[1:17], "action": COLUMNS[17:], "hold": {"x0": 45}}
CHUNK_ROWS = 100_000


def write_csv(path, row_count):
    rng = np.random.default_rng(0)
    with Path(path).open("wb") as file:
        for first_row in range(0, row_count, CHUNK_ROWS):
            chunk = np.c_[first_row + np.arange(CHUNK_ROWS), rng.normal(45, 10, (CHUNK_ROWS, 19))]
            pl.DataFrame(chunk, COLUMNS).write_csv(file, include_header=first_row == 0, float_precision=4)


def write_minari_dataset(path, episode_count, episode_steps):
    row_count = episode_count * episode_steps
    obs = np.random.default_rng(0).normal(size=(row_count + 1, 17))
    truncated = np.arange(row_count) % episode_steps == episode_steps - 1
    hs.write_log(hs.Log.from_arrays(obs[:-1], obs[1:, :6], obs[1:, 0], obs[1:], None, truncated), path)


def measure_read(read_data):
    """Return the result of `read_data()` and its cost. The time includes any import on first use."""
    start_time = time.perf_counter()
    data = read_data()
    return data, {"seconds": time.perf_counter() - start_time, "peak_gb": get_peak_memory_gb()}


def time_headstart_csv(path):
    log, cost = measure_read(lambda: hs.read_log(path, **LOG_OPTIONS))
    return cost | {"array_gb": sum(getattr(log, name).nbytes for name in log.ARRAY_FIELDS) / 1e9}


def time_polars_csv(path):
    return measure_read(lambda: pl.read_csv(path))[1]


def import_minari_readers():
    """Import both libraries' readers before the timing starts, and return the `minari` module."""
    importlib.import_module("headstart.data.formats.minari")
    return importlib.import_module("minari")


def time_headstart_dataset(path):
    import_minari_readers()
    return measure_read(lambda: hs.read_log(path))[1]


def time_minari_dataset(path):
    minari = import_minari_readers()
    return measure_read(lambda: list(minari.MinariDataset(f"{path}/data").iterate_episodes()))[1]


if __name__ == "__main__":
    dispatch_job(
        write_csv, write_minari_dataset, time_headstart_csv, time_polars_csv,
        time_headstart_dataset, time_minari_dataset,
    )  # fmt: skip
