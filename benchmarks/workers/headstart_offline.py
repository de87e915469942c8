"""headstart's offline scores and speed."""

import os
import statistics
import tempfile
from collections import defaultdict

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # must be set before onnxruntime loads

import jax
import numpy as np
import onnxruntime

import headstart as hs
from harness.timing import TargetReturnTimer, dispatch_job, measure_seconds_per_call
from tasks.datasets import FIRST_TEST_SEED, RANDOM_PENDULUM_LOG, TRAINING_SEEDS
from tasks.workloads import (
    ACTION_SIZE,
    OBSERVATION_SIZE,
    OFFLINE_TARGET_RETURN,
    OFFLINE_UPDATE_COUNTS,
    generate_random_transitions,
)

EVALUATION_INTERVALS = {"moose": 100, "iql": 250}  # policy updates


def train_to_target_return(algorithm_name, seed):
    timer = TargetReturnTimer(OFFLINE_TARGET_RETURN)
    hs.train(
        algorithm_name,
        RANDOM_PENDULUM_LOG,
        seed=seed,
        every=EVALUATION_INTERVALS[algorithm_name],
        callback=lambda policy: timer.check_policy(policy.act),
    )
    return {"is_reached": False}


def score_seeds(algorithm_name, log_path, env_id, episode_count):
    """Return the mean returns and the training seconds, with one entry per seed."""
    runs = [hs.train(algorithm_name, log_path, seed=seed, judge=False) for seed in TRAINING_SEEDS]
    returns = [
        hs.evaluate(run.policy, env_id, episodes=episode_count, seed=FIRST_TEST_SEED).mean_return
        for run in runs
    ]
    return returns, [run.summary["seconds"] for run in runs]


def measure_action_latency(layer_width):
    """Return the seconds per action of `policy.act`, of the ONNX file and within a batch."""
    log = hs.Log.from_arrays(*generate_random_transitions())
    with tempfile.TemporaryDirectory() as run_directory:
        hs.train(hs.BC(hidden=(layer_width, layer_width)), log, out=run_directory, updates=10, judge=False)
        policy = hs.load(run_directory)
        session = onnxruntime.InferenceSession(f"{run_directory}/policy.onnx")
    obs, inputs, batch = log.obs[0], {"obs": log.obs[:1]}, np.array(log.obs[:10_000])
    return {
        "act": measure_seconds_per_call(lambda: policy.act(obs), 5000),
        "onnx": measure_seconds_per_call(lambda: session.run(None, inputs), 5000),
        "batch": measure_seconds_per_call(lambda: policy.act(batch), 5) / len(batch),
    }


def record_progress(algorithm, log, **options):
    """Train without offline evaluation, and return the progress events."""
    events = []
    hs.train(algorithm, log, judge=False, on_progress=events.append, **options)
    return events


def measure_throughput():
    """Return the updates per second of behavior cloning and of each phase of MOOSE."""
    log, rates = hs.Log.from_arrays(*generate_random_transitions()), defaultdict(list)
    cloning = hs.BC(hidden=(256, 256), activation="relu", max_gradient_norm=0, policy_updates=3000)
    rates["cloning"] = [event.updates_per_second for event in record_progress(cloning, log)]
    for event in record_progress(hs.MOOSE(), log):
        rates[event.phase_name].append(event.updates_per_second)
    median_rates = {name: statistics.median(values) for name, values in rates.items()}
    return {"device": jax.devices()[0].device_kind} | median_rates


def measure_update_rates():
    """Return the updates per second of the published algorithms, with the same networks as d3rlpy."""
    obs, action, reward, next_obs = generate_random_transitions()
    action_space = hs.Box([-1] * ACTION_SIZE, 1)
    continuous_log = hs.Log.from_arrays(obs, action, reward, next_obs, action_space=action_space)
    discrete_log = hs.Log.from_arrays(obs, action.argmax(1), reward, next_obs)
    overrides = {
        "cql": {"policy_bc_steps": 0},
        "plas": {"actor_hidden": (256, 256), "vae_hidden": (256, 256), "vae_updates": 1, "perturbation": 0},
    }
    rates = {}
    for name, update_count in OFFLINE_UPDATE_COUNTS.items():
        options = {"hidden": (256, 256), "batch_size": 256} | overrides.get(name, {})
        log = discrete_log if name == "bcq" else continuous_log
        events = record_progress(hs.METHODS[name].preset("paper", **options), log, updates=2 * update_count)
        rates[name] = statistics.median(event.updates_per_second for event in events[2:])
    return rates


def measure_streaming_rate(row_count):
    """Return IQL's update rate and verdict on a log that may exceed device memory. No suite runs this."""
    obs = np.random.default_rng(0).standard_normal((row_count + 1, OBSERVATION_SIZE), np.float32)
    action, reward = np.tanh(obs[:-1, :ACTION_SIZE]), obs[1:, 0]
    terminated, truncated = np.zeros(row_count, bool), np.arange(row_count) % 1000 == 999
    log, events = hs.Log.from_arrays(obs[:-1], action, reward, obs[1:], terminated, truncated), []
    run = hs.train("iql", log, updates=3000, on_progress=events.append)
    rates = [event.updates_per_second for event in events if event.phase_name == events[0].phase_name]
    return statistics.median(rates), run.summary["verdict"]["outcome"]


if __name__ == "__main__":
    dispatch_job(
        train_to_target_return, score_seeds, measure_action_latency, measure_throughput,
        measure_update_rates, measure_streaming_rate,
    )  # fmt: skip
