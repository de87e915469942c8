"""Logs that are generated on demand: from stored MuJoCo policies, and from a linear plant."""

from typing import NamedTuple

import gymnasium
import h5py
import numpy as np
from scipy.signal import lfilter

from tasks.datasets import DATA_DIRECTORY

MUJOCO_TEST_EPISODE_COUNT = 10


class MujocoLogSpec(NamedTuple):
    env_id: str
    weights_file: str
    iterations: tuple[int, ...]  # of the TRPO snapshots that act


MUJOCO_LOGS = {
    "Hopper, narrow": MujocoLogSpec("Hopper-v5", "log_Hopper-v1_4.h5", (40,)),
    "Hopper, wide": MujocoLogSpec("Hopper-v5", "log_Hopper-v1_4.h5", (0, 20, 40, 60)),
    "HalfCheetah, narrow": MujocoLogSpec("HalfCheetah-v5", "log_HalfCheetah-v1_2.h5", (60,)),
}


def write_mujoco_log(path, spec, step_count=100_000):
    """Log the stochastic TRPO policies of `spec`, each for an equal fraction of `step_count`."""
    rng, rows = np.random.default_rng(0), []
    weights_path = DATA_DIRECTORY / "mujoco_policies" / spec.weights_file
    with h5py.File(weights_path) as file, gymnasium.make(spec.env_id) as env:
        while len(rows) < step_count:
            iteration = spec.iterations[len(rows) * len(spec.iterations) // step_count]
            sample_action = _load_trpo_policy(file[f"snapshots/iter{iteration:07d}"], rng)
            obs, terminated, truncated = env.reset(seed=len(rows))[0], False, False
            while not (terminated or truncated):
                action = sample_action(obs)
                next_obs, reward, terminated, truncated, _ = env.step(action)
                rows.append((obs, action, reward, next_obs, terminated, truncated))
                obs = next_obs
    names = ("obs", "action", "reward", "next_obs", "done", "truncated")
    columns = map(np.float32, zip(*rows, strict=True))
    np.savez(path, **dict(zip(names, columns, strict=True)))


def write_linear_log(path, step_count):
    """Log random actions on a stable linear plant: 17 observations, 6 actions, episodes of 1,000 steps."""
    rng = np.random.default_rng(0)
    action = rng.uniform(-1, 1, (step_count // 1000, 1001, 6))
    obs = np.float32(lfilter([0, 0.1], [1, -0.9], action @ rng.normal(size=(6, 17)), axis=1))
    arrays = {"obs": obs[:, :-1], "action": np.float32(action[:, :-1]), "next_obs": obs[:, 1:]}
    arrays = {name: values.reshape(step_count, -1) for name, values in arrays.items()}
    reward, truncated = -abs(arrays["next_obs"]).mean(1), np.arange(step_count) % 1000 == 999
    np.savez(path, **arrays, reward=reward, done=np.zeros(step_count), truncated=truncated)


def _load_trpo_policy(snapshot, rng):
    policy = snapshot["GaussianPolicy"]
    *hidden_layers, (output_weight, output_bias) = (
        (policy[f"{layer}/AffineLayer/W"][()], policy[f"{layer}/AffineLayer/b"][()].ravel())
        for layer in ("hidden/FeedforwardNet/layer_0", "hidden/FeedforwardNet/layer_2", "out")
    )
    mean, mean_square = (policy[f"obsnorm/Standardizer/{name}_1_D"][0] for name in ("mean", "meansq"))
    std = np.sqrt(np.maximum(mean_square - mean**2, 0)) + 1e-6
    action_std = np.exp(policy["logstdevs_1_Da"][0])

    def sample_action(obs):
        features = (obs - mean) / std
        for weight, bias in hidden_layers:
            features = np.tanh(features @ weight + bias)
        return np.clip(rng.normal(features @ output_weight + output_bias, action_std), -1, 1)

    return sample_action
