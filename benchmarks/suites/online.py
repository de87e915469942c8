"""Online training: scores, and speed compared with Stable-Baselines3 and SBX."""

import math
import tempfile
import time
from itertools import islice, product
from statistics import mean
from typing import NamedTuple

from harness.processes import evaluate_run, map_on_cpus, run_headstart, run_peer_worker, run_worker
from harness.tables import format_peer_rate, format_seed_values, print_table
from tasks.datasets import TRAINING_SEEDS

PEER_LABELS = {"sbx": "SBX SAC", "stable_baselines3": "SB3 SAC"}


class OnlineTask(NamedTuple):
    algorithm_name: str
    env_id: str
    step_count: int
    test_episode_count: int
    seeds: tuple[int, ...] = TRAINING_SEEDS


ONLINE_TASKS = [
    OnlineTask("rainbow", "MinAtar/Breakout-v1", 500_000, 100, seeds=(0,)),
    OnlineTask("auto", "Pendulum-v1", 1500, 50),
    *(OnlineTask(name, "CartPole-v1", 50_000, 50) for name in ("dqn", "rainbow", "soft-q")),
    *(OnlineTask(name, "gymnasium_robotics:FetchReach-v4", 5000, 100) for name in ("ddpg", "td3", "sac")),
    OnlineTask("sac", "HalfCheetah-v5", 50_000, 10, seeds=(0,)),
]


def report_time_to_return():
    def measure_run(job, cpu):
        name, seed = job
        start_time = time.time()
        if name in PEER_LABELS:
            result = run_peer_worker("peer_sb3", "train_to_target_return", name, seed, cpu=cpu)
        else:
            result = run_worker("headstart_online", "train_to_target_return", name, seed, cpu=cpu)
        if not result["is_reached"]:
            return math.inf, math.inf
        return result["end_time"] - start_time, result["step_count"]

    names = "sac", "auto", *PEER_LABELS
    results = map_on_cpus(measure_run, product(names, TRAINING_SEEDS))
    seconds, step_counts = {}, {}
    for name in names:
        seconds[name], step_counts[name] = zip(*islice(results, len(TRAINING_SEEDS)), strict=True)
    best_peer_seconds = min(mean(seconds[name]) for name in PEER_LABELS)
    rows = [
        (
            PEER_LABELS.get(name, name),
            format_seed_values(step_counts[name], 0),
            format_seed_values(seconds[name]),
            f"{best_peer_seconds / mean(seconds[name]):.1f}",
        )
        for name in names
    ]
    print_table("Time to a return of -200 on Pendulum", ["method", "real steps", "seconds", "speedup"], rows)


def report_final_scores():
    def measure_run(job, cpu):
        task, seed = job
        with tempfile.TemporaryDirectory() as run_directory:
            flags = "--env", task.env_id, "--steps", task.step_count, "--seed", seed, "--out", run_directory
            seconds = run_headstart("train", task.algorithm_name, *flags, cpu=cpu).seconds
            evaluation = evaluate_run(run_directory, task.env_id, task.test_episode_count, cpu=cpu)
        if "success_rate" in evaluation:
            return 100 * evaluation["success_rate"], seconds
        return evaluation["mean_return"], seconds

    def iterate_rows():
        results = map_on_cpus(measure_run, [(task, seed) for task in ONLINE_TASKS for seed in task.seeds])
        for task in ONLINE_TASKS:
            scores, seconds = zip(*islice(results, len(task.seeds)), strict=True)
            labels = task.env_id.split(":")[-1], task.algorithm_name, f"{task.step_count:,}"
            yield *labels, format_seed_values(scores), f"{mean(seconds):.0f}"

    print_table("Final policies", ["task", "method", "real steps", "score", "seconds"], iterate_rows())


def report_sbx_score():
    env_id, step_count = "HalfCheetah-v5", 50_000
    score, seconds = run_peer_worker("peer_sb3", "train_and_score", "sbx", env_id, step_count, 10, cpu=0)
    row = env_id, f"{step_count:,}", f"{score:.1f}", f"{seconds:.0f}"
    print_table("SBX's SAC", ["task", "real steps", "score", "seconds"], [row])


def report_matched_step_rates():
    batched_rates = run_worker("headstart_online", "measure_step_rates", 10)
    unbatched_rates = run_worker("headstart_online", "measure_step_rates", 1)
    peers = [run_peer_worker("peer_sb3", "measure_step_rates", name) for name in ("stable_baselines3", "sbx")]
    rows = [
        (
            name,
            f"{batched_rates[name]:.0f}",
            f"{unbatched_rates[name]:.0f}",
            *(format_peer_rate(peer, batched_rates, name) for peer in peers),
        )
        for name in batched_rates
    ]
    print_table("Steps per second", ["workload", "headstart", "with --round-steps 1", "SB3", "SBX"], rows)


def report_frame_storage():
    def measure_row(capacity, step_count):
        memory_gb, microseconds = run_worker(
            "headstart_online", "measure_frame_storage", capacity, step_count
        )
        return f"{capacity:,}", f"{memory_gb:.2f}", f"{microseconds:.0f}"

    rows = (measure_row(*sizes) for sizes in ((1000, 20_000), (100_000, 100_000)))
    print_table("Stacks of four 84 by 84 frames", ["capacity", "GB", "microseconds per step"], rows)
