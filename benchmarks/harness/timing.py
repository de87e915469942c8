"""Measurement helpers for workers. The peer libraries use them too, so they don't import headstart."""

import json
import resource
import statistics
import sys
import time

import gymnasium

from tasks.datasets import FIRST_TEST_SEED

TIMEOUT_SECONDS = 300
PENDULUM_EPISODE_STEPS = 200


def measure_seconds_per_call(function, call_count, repeat_count=5):
    """Return the median over `repeat_count` repeats of `call_count` calls, after one warm-up repeat."""
    durations = []
    for _ in range(1 + repeat_count):
        start_time = time.perf_counter()
        for _ in range(call_count):
            function()
        durations.append((time.perf_counter() - start_time) / call_count)
    return statistics.median(durations[1:])


def get_peak_memory_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def compute_pendulum_return(select_actions, episode_count=50):
    """Return the mean return on Pendulum-v1 of a function from a batch of observations to actions."""
    envs = gymnasium.make_vec("Pendulum-v1", episode_count, vectorization_mode="sync")
    obs, mean_return = envs.reset(seed=FIRST_TEST_SEED)[0], 0.0
    for _ in range(PENDULUM_EPISODE_STEPS):
        obs, rewards, *_ = envs.step(select_actions(obs))
        mean_return += rewards.mean()
    return float(mean_return)


class TargetReturnTimer:
    """Measures when a policy first reaches `target_return` on Pendulum, excluding the evaluation time."""

    def __init__(self, target_return):
        self.target_return = target_return
        self.start_time = time.time()
        self.evaluation_seconds = 0.0

    def check_policy(self, select_actions, step_count=0):
        """Evaluate the policy. At the target or the timeout, print the result and exit the process."""
        evaluation_start = time.time()
        is_reached = compute_pendulum_return(select_actions) >= self.target_return
        end_time = evaluation_start - self.evaluation_seconds
        if is_reached or end_time - self.start_time > TIMEOUT_SECONDS:
            print(json.dumps({"is_reached": is_reached, "end_time": end_time, "step_count": step_count}))
            raise SystemExit
        self.evaluation_seconds += time.time() - evaluation_start


def dispatch_job(*functions):
    """Call the function that the command line names with the remaining arguments, and print it as JSON."""
    name, *words = sys.argv[1:]
    function = {function.__name__: function for function in functions}[name]
    print(json.dumps(function(*(int(word) if word.isdecimal() else word for word in words))))
