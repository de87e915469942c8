"""The speed of offline training and of inference, compared with d3rlpy and PyTorch."""

import math
import tempfile
import time
from statistics import mean

from harness.processes import PEER_PYTHON, map_on_cpus, run_headstart, run_peer_worker, run_worker
from harness.tables import format_peer_rate, format_seed_values, print_table
from tasks.datasets import TRAINING_SEEDS
from tasks.generated_logs import write_linear_log


def report_time_to_return():
    def measure_seconds(launch_worker, module, *arguments):
        start_time = time.time()
        result = launch_worker(module, "train_to_target_return", *arguments)
        return result["end_time"] - start_time if result["is_reached"] else math.inf

    durations = {
        name: [measure_seconds(run_worker, "headstart_offline", name, seed) for seed in TRAINING_SEEDS]
        for name in ("moose", "iql")
    }
    peer_seconds = [measure_seconds(run_peer_worker, "peer_d3rlpy", seed) for seed in TRAINING_SEEDS]
    durations["d3rlpy IQL"] = peer_seconds
    rows = [
        (name, format_seed_values(seconds), f"{mean(peer_seconds) / mean(seconds):.1f}")
        for name, seconds in durations.items()
    ]
    print_table("Time to a return of -180 on Pendulum", ["method", "seconds", "speedup"], rows)


def report_action_latency():
    def measure_row(layer_width):
        own = run_worker("headstart_offline", "measure_action_latency", layer_width)
        peer = run_peer_worker("peer_d3rlpy", "measure_action_latency", layer_width)
        return (
            f"{layer_width}, {layer_width}",
            *(f"{1e6 * own[name]:.1f}" for name in ("act", "onnx", "batch")),
            *(f"{1e6 * peer[name]:.1f} ({peer[name] / own['act']:.1f}x)" for name in ("iql", "bc")),
        )

    header = ["layers", "policy.act", "policy.onnx", "in a batch of 10,000", "d3rlpy IQL", "d3rlpy BC"]
    print_table("Microseconds per action", header, map(measure_row, (64, 256)))


def report_update_throughput():
    own_rates = run_worker("headstart_offline", "measure_throughput")
    peers = {"PyTorch": run_peer_worker("peer_torch", "measure_throughput")}
    if PEER_PYTHON.exists():
        peers["d3rlpy"] = run_peer_worker("peer_d3rlpy", "measure_throughput")
    rows = [
        (
            name,
            f"{own_rates[name]:.0f}",
            *(format_peer_rate(peer, own_rates, name) for peer in peers.values()),
        )
        for name in ("cloning", "model", "support", "policy")
    ]
    print_table(f"Updates per second on {own_rates['device']}", ["update", "headstart", *peers], rows)


def report_matched_update_rates():
    own_rates = run_worker("headstart_offline", "measure_update_rates")
    rows = [
        (name, f"{own_rates[name]:.1f}", f"{peer_rate:.1f}", f"{own_rates[name] / peer_rate:.1f}")
        for name, peer_rate in run_peer_worker("peer_d3rlpy", "measure_update_rates").items()
    ]
    print_table("Updates per second on matched workloads", ["method", "headstart", "d3rlpy", "ratio"], rows)


def report_large_log_cost():
    def measure_row(arguments, cpu):
        with tempfile.TemporaryDirectory() as run_directory:
            flags = "--data", log_file.name, "--out", run_directory
            result = run_headstart("train", *arguments.split(), *flags, cpu=cpu)
        return arguments, f"{result.seconds:.0f}", f"{result.peak_gb:.2f}"

    with tempfile.NamedTemporaryFile(suffix=".npz") as log_file:
        write_linear_log(log_file.name, step_count=10**6)
        rows = map_on_cpus(measure_row, ("cql", "auto --minutes 1.5"))
        print_table("A million transitions", ["train", "seconds", "peak GB"], rows)
