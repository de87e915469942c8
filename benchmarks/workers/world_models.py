"""The world models' final scores, action latency and update rate."""

import itertools
import os
import tempfile
import time
from functools import partial

import gymnasium
import jax
import numpy as np

import headstart as hs
from harness.timing import dispatch_job, get_peak_memory_gb, measure_seconds_per_call
from headstart.parallel.process_group import SINGLE_PROCESS
from headstart.replay.sequences import LogSequenceSampler
from headstart.training.compiled_phase import CompiledPhase
from tasks.datasets import FIRST_TEST_SEED
from tasks.workloads import ACTION_SIZE, DREAMER_WORKLOADS, OBSERVATION_SIZE

os.environ.setdefault("MUJOCO_GL", "disable")

# name: (environment id, training steps, test episodes)
TASKS = {
    "no velocity": ("tasks.partial_pendulum:PositionOnlyPendulum-v0", 10_000, 50),
    "pixels": ("tasks.partial_pendulum:PixelPendulum-v0", 10_000, 50),
    "cartpole": ("shimmy:dm_control/cartpole-swingup-v0", 100_000, 10),
}


def train_and_score(task_name, algorithm_name, seed):
    """Return the measurements, keyed by table column."""
    env_id, step_count, episode_count = TASKS[task_name]
    with tempfile.TemporaryDirectory() as run_directory:
        start_time = time.perf_counter()
        hs.train(algorithm_name, env=env_id, steps=step_count, seed=seed, out=run_directory)
        seconds = time.perf_counter() - start_time
        measurements = {"steps": step_count, "seconds": seconds, "GB": get_peak_memory_gb()}
        policies_by_prefix = {"": hs.load(run_directory)}
        if algorithm_name == "planet":
            policies_by_prefix["planner's "] = hs.load(run_directory, planner=True)
    obs = gymnasium.make(env_id).reset(seed=0)[0]
    for prefix, policy in policies_by_prefix.items():
        evaluation = hs.evaluate(policy, env_id, episodes=episode_count, seed=FIRST_TEST_SEED)
        measurements[f"{prefix}return"] = evaluation.mean_return
        measurements[f"{prefix}microseconds"] = 1e6 * measure_seconds_per_call(partial(policy.act, obs), 100)
    return measurements


def create_random_log(has_images, rng, row_count=500):
    if has_images:
        obs = rng.integers(256, size=(row_count + 1, 64, 64, 3), dtype=np.uint8)
    else:
        obs = rng.random((row_count + 1, OBSERVATION_SIZE))
    action, reward = rng.random((row_count, ACTION_SIZE)), rng.random(row_count)
    is_done = np.zeros(row_count, bool)
    return hs.Log.from_arrays(obs[:-1], action, reward, obs[1:], is_done, is_done)


def create_dreamer(workload):
    """Return Dreamer with the same architecture as SheepRL's."""
    channels, hidden_sizes = workload.channel_count or 1, (workload.layer_width,) * 2
    decoder_layers = (1, 6), (2, 6), (4, 5), (32, 5)  # channel multiplier, kernel size
    return hs.Dreamer(
        belief_size=workload.belief_size,
        state_size=workload.state_size,
        model_width=workload.layer_width,
        embedding=hidden_sizes,
        hidden=hidden_sizes,
        convolutions=[f"{channels * multiplier}:4:2" for multiplier in (1, 2, 4, 8)],
        deconvolutions=[f"{channels * multiplier}:{kernel}:2" for multiplier, kernel in decoder_layers],
        decoded_share=1,
        horizon=15,
        rollouts=workload.batch_size * workload.sequence_length,
        batch_size=workload.batch_size,
        sequence_length=workload.sequence_length,
    )


def measure_update_rate(workload):
    """Return Dreamer's updates per second, including batch sampling."""
    rng = np.random.default_rng(0)
    log, algorithm = create_random_log(workload.channel_count > 0, rng), create_dreamer(workload)
    sampler = LogSequenceSampler.from_transitions(
        log.build_transitions(), log.find_segment_ends(), np.arange(len(log))
    )
    state, sampler = jax.device_put((algorithm.initialize_state(log.build_task_spec(), rng), sampler))
    (phase,) = algorithm.get_phases()
    compiled_phase = CompiledPhase(phase, 0, 0, state, sampler, SINGLE_PROCESS)
    first_updates = itertools.count(0, workload.update_count)

    def run_updates():
        compiled_phase.run_updates(state, sampler, next(first_updates), workload.update_count, 0)

    return workload.update_count / measure_seconds_per_call(run_updates, 1, 3)


def measure_update_rates():
    return {name: measure_update_rate(workload) for name, workload in DREAMER_WORKLOADS.items()}


if __name__ == "__main__":
    dispatch_job(train_and_score, measure_update_rates)
