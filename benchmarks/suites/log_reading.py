"""The speed and memory use of `hs.read_log`, compared with Polars and Minari."""

import tempfile
from pathlib import Path

from harness.processes import run_worker
from harness.tables import print_table


def measure_best_of_three(job, path):
    results = [run_worker("log_reading", job, path) for _ in range(3)]
    return min(results, key=lambda result: result["seconds"])


def measure_csv_row(row_count):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        run_worker("log_reading", "write_csv", file.name, row_count)
        own = measure_best_of_three("time_headstart_csv", file.name)
        peer = measure_best_of_three("time_polars_csv", file.name)
    memory = f"{own['peak_gb']:.2f} ({own['peak_gb'] / own['array_gb']:.1f}x)"
    return (
        f"{row_count:,}",
        f"{own['seconds']:.2f}",
        f"{peer['seconds']:.2f}",
        f"{own['array_gb']:.2f}",
        memory,
    )


def measure_minari_row(episode_count, episode_steps):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "dataset")
        run_worker("log_reading", "write_minari_dataset", path, episode_count, episode_steps)
        own_seconds = measure_best_of_three("time_headstart_dataset", path)["seconds"]
        peer_seconds = measure_best_of_three("time_minari_dataset", path)["seconds"]
    comparison = f"{peer_seconds:.2f} ({peer_seconds / own_seconds:.1f}x)"
    return f"{episode_count:,} of {episode_steps:,}", f"{own_seconds:.2f}", comparison


def report_log_reading():
    header = ["rows", "read_log, s", "polars.read_csv, s", "the Log's arrays, GB", "peak GB"]
    print_table("A CSV of 20 columns", header, map(measure_csv_row, (10**5, 10**6, 10**7)))
    rows = (measure_minari_row(*shape) for shape in ((5000, 50), (1000, 1000)))
    print_table("A Minari dataset", ["episodes", "read_log, s", "Minari, s"], rows)
