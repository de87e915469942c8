"""Stable-Baselines3's and SBX's side of the online comparisons. `library` is the module name of either."""

import importlib
import time

import gymnasium

from harness.timing import TargetReturnTimer, dispatch_job
from tasks.datasets import FIRST_TEST_SEED
from tasks.workloads import ONLINE_TARGET_RETURN, ONLINE_WORKLOADS, REPLAY_CAPACITY, WARMUP_STEPS


def create_default_sac(library, env_id, seed):
    return importlib.import_module(library).SAC("MlpPolicy", env_id, seed=seed)


def train_to_target_return(library, seed):
    timer = TargetReturnTimer(ONLINE_TARGET_RETURN)
    model = create_default_sac(library, "Pendulum-v1", seed)
    while True:
        model.learn(250, reset_num_timesteps=False)
        timer.check_policy(lambda obs: model.predict(obs, deterministic=True)[0], model.num_timesteps)


def train_and_score(library, env_id, step_count, episode_count):
    """Return SAC's mean return and its training seconds."""
    start_time = time.perf_counter()
    model = create_default_sac(library, env_id, 0).learn(step_count)
    seconds = time.perf_counter() - start_time
    env, total_reward = gymnasium.make(env_id), 0.0
    for episode_index in range(episode_count):
        obs, terminated, truncated = env.reset(seed=FIRST_TEST_SEED + episode_index)[0], False, False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, _ = env.step(model.predict(obs, deterministic=True)[0])
            total_reward += float(reward)
    return total_reward / episode_count, seconds


def measure_step_rates(library):
    """Return the steps per second, at one update per step."""
    rates = {}
    for name, workload in ONLINE_WORKLOADS.items():
        if name == "atari" and library == "sbx":
            continue
        model = getattr(importlib.import_module(library), workload.algorithm_name.upper())(
            "CnnPolicy" if name == "atari" else "MlpPolicy",
            workload.create_env(),
            buffer_size=REPLAY_CAPACITY,
            learning_starts=WARMUP_STEPS,
            batch_size=workload.batch_size,
            train_freq=1,
            policy_kwargs={} if name == "atari" else {"net_arch": list(workload.hidden_sizes)},
        )
        model.learn(WARMUP_STEPS + workload.step_count // 4)
        start_time = time.perf_counter()
        model.learn(workload.step_count, reset_num_timesteps=False)
        rates[name] = workload.step_count / (time.perf_counter() - start_time)
    return rates


def train_seed(seed, step_count):
    create_default_sac("stable_baselines3", "Pendulum-v1", seed).learn(step_count)


if __name__ == "__main__":
    dispatch_job(train_to_target_return, train_and_score, measure_step_rates, train_seed)
