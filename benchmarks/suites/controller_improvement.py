"""Improving an existing controller online."""

import math
from itertools import islice
from statistics import mean

from harness.processes import map_on_cpus, run_worker
from harness.tables import format_seed_values, print_table
from tasks.datasets import TRAINING_SEEDS

PUSH_STEP_COUNT = 150_000
PUSH_SEEDS = {"residual": TRAINING_SEEDS, "ddpg": (0,), "switch": (0,), "psdp": (0,)}


def run_job(job, cpu):
    return run_worker("controller_improvement", *job, cpu=cpu)


def report_slippery_push():
    def iterate_rows():
        jobs = [
            ("train_on_push", name, seed, PUSH_STEP_COUNT) for name in PUSH_SEEDS for seed in PUSH_SEEDS[name]
        ]
        results = map_on_cpus(run_job, [("measure_push_success",), *jobs])
        yield "the script", "", f"{next(results):.1f}", "", "", "", ""
        for name, seeds in PUSH_SEEDS.items():
            success_rates, *columns = zip(*islice(results, len(seeds)), strict=True)
            cells = ["" if math.isnan(value) else f"{value:.1f}" for value in map(mean, columns)]
            yield name, f"{PUSH_STEP_COUNT:,}", format_seed_values(success_rates), *cells

    header = [
        "method",
        "real steps",
        "success, %",
        "minutes",
        "peak GB",
        "utilization, %",
        "scripted steps, %",
    ]
    print_table("Slippery push", header, iterate_rows())


def report_bath_control():
    jobs = [("score_bath_baselines",), *(("train_on_bath", seed) for seed in TRAINING_SEEDS)]
    (detuned_return, tuned_return), *results = map_on_cpus(run_job, jobs)
    returns, worst_windows, worst_episodes = zip(*results, strict=True)
    gaps_closed = [100 * (value - detuned_return) / (tuned_return - detuned_return) for value in returns]
    row = (
        f"{detuned_return:.0f}",
        f"{tuned_return:.0f}",
        *(format_seed_values(values, 0) for values in (returns, gaps_closed, worst_windows, worst_episodes)),
    )
    header = [
        "detuned PI",
        "tuned PID",
        "residual",
        "gap closed, %",
        "worst 5 episodes, %",
        "worst episode, %",
    ]
    print_table("The bath", header, [row])
