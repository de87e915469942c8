"""Print the tables of docs/reference/devices.md. Run it on an idle machine with an NVIDIA GPU.

python benchmarks/gpu.py [BENCHMARK ...]    # by default all of them

Each measurement is a new process with an empty compilation cache.
"""

import argparse
import tempfile
import time
from pathlib import Path

from harness.processes import run_peer_worker, run_worker
from harness.tables import print_table
from tasks.generated_logs import write_linear_log

DEVICES = "cpu", "gpu", "auto"
# name: (job, method, the arguments after the device)
RUNS = {
    "`moose` on DMSD": ("train_offline", "moose", ()),
    "256-wide `iql` on DMSD, 20,000 updates": ("train_offline", "wide-iql", ()),
    "`sac` on Pendulum, 3,000 steps": ("train_online", "sac", (3000,)),
    "256-wide `sac` on Pendulum, 10,000 steps": ("train_online", "wide-sac", (10_000,)),
}


def time_run(job, method, device, *arguments):
    """Return the seconds of the whole process, with the device that made the updates."""
    start_time = time.perf_counter()
    summary = run_worker("devices", job, method, device, *arguments)
    return f"{time.perf_counter() - start_time:.0f} s ({summary['device']})"


def report_runs():
    rows = (
        [name, *(time_run(job, method, device, *arguments) for device in DEVICES)]
        for name, (job, method, arguments) in RUNS.items()
    )
    print_table("Whole runs", ["run", *DEVICES], rows)


def report_million_rows():
    with tempfile.TemporaryDirectory() as directory:
        write_linear_log(log_path := Path(directory, "log.npz"), 1_000_000)
        row = [time_run("train_offline", "auto", device, log_path) for device in DEVICES]
    print_table("`auto` on a million rows", DEVICES, [row])


def report_seeds():
    def measure_row(device, seed_count):
        result = run_worker("devices", "train_seeds", "iql", device, seed_count)
        return [device, str(seed_count), f"{result['update_seconds']:.0f} s", f"{result['seconds']:.0f} s"]

    rows = (measure_row(*case) for case in [("gpu", 1), ("gpu", 64), ("cpu", 64)])
    print_table("Seeds of `iql` on DMSD", ["device", "seeds", "updates of the first seed", "total"], rows)


def report_update_rates():
    def measure_row(name, peer_rate):
        rate = run_worker("devices", "measure_update_rate", name, "gpu")
        return [name, f"{rate:.0f}", f"{peer_rate:.0f}", f"{rate / peer_rate:.2f}"]

    peer_rates = run_peer_worker("peer_torch_graphs", "measure_update_rates")
    rows = (measure_row(*entry) for entry in peer_rates.items())
    print_table("Updates per second", ["work", "headstart", "PyTorch with CUDA graphs", "ratio"], rows)


BENCHMARKS = {
    "runs": report_runs,
    "million": report_million_rows,
    "seeds": report_seeds,
    "updates": report_update_rates,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmarks", nargs="*", choices=BENCHMARKS)
    for benchmark in parser.parse_args().benchmarks or BENCHMARKS:
        BENCHMARKS[benchmark]()
