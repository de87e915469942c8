"""d3rlpy's side of the offline comparisons, with its documented settings."""

import time
from functools import partial

import d3rlpy
import numpy as np
import torch

from harness.timing import TargetReturnTimer, dispatch_job, measure_seconds_per_call
from tasks.datasets import RANDOM_PENDULUM_LOG
from tasks.workloads import OFFLINE_TARGET_RETURN, OFFLINE_UPDATE_COUNTS, generate_random_transitions

HAS_GPU = torch.cuda.is_available()
NO_LOGGING = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}


def create_random_dataset(is_discrete=False):
    obs, action, reward, _ = generate_random_transitions()
    action = action.argmax(1) if is_discrete else action
    return d3rlpy.dataset.MDPDataset(obs, action, reward, np.arange(len(obs)) % 1000 == 999)


def train_to_target_return(seed):
    timer = TargetReturnTimer(OFFLINE_TARGET_RETURN)
    d3rlpy.seed(seed)
    with RANDOM_PENDULUM_LOG.open("rb") as file:
        episodes = d3rlpy.dataset.load_v1(file)
        dataset = d3rlpy.dataset.ReplayBuffer(d3rlpy.dataset.InfiniteBuffer(), episodes=episodes)
    # Without this scaler, its actions are limited to [-1, 1].
    iql = d3rlpy.algos.IQLConfig(action_scaler=d3rlpy.preprocessing.MinMaxActionScaler()).create()
    for _ in iql.fitter(dataset, n_steps=10**7, n_steps_per_epoch=250, save_interval=10**7, **NO_LOGGING):
        timer.check_policy(iql.predict)


def measure_action_latency(layer_width):
    dataset = create_random_dataset()
    encoder_factory = d3rlpy.models.VectorEncoderFactory([layer_width, layer_width])
    configs = {
        "iql": d3rlpy.algos.IQLConfig(actor_encoder_factory=encoder_factory),
        "bc": d3rlpy.algos.BCConfig(encoder_factory=encoder_factory),
    }
    obs, latencies = dataset.episodes[0].observations[:1], {}
    for name, config in configs.items():
        algorithm = config.create()
        algorithm.build_with_dataset(dataset)
        latencies[name] = measure_seconds_per_call(partial(algorithm.predict, obs), 5000)
    return latencies


def measure_update_rate(config, update_count, is_discrete=False):
    epoch_updates = update_count // 6
    epochs = config.create(HAS_GPU).fitter(
        create_random_dataset(is_discrete), update_count, n_steps_per_epoch=epoch_updates, **NO_LOGGING
    )
    return epoch_updates / np.median(np.diff([time.perf_counter() for _ in epochs]))


def measure_throughput():
    return {"cloning": measure_update_rate(d3rlpy.algos.BCConfig(batch_size=256), 3000)}


def measure_update_rates():
    """Its default networks have two layers of 256 units."""
    configs = {
        "cql": d3rlpy.algos.CQLConfig(batch_size=256, n_action_samples=10),
        "iql": d3rlpy.algos.IQLConfig(batch_size=256),
        "td3-bc": d3rlpy.algos.TD3PlusBCConfig(batch_size=256),
        "plas": d3rlpy.algos.PLASConfig(batch_size=256, warmup_steps=0),
        "bcq": d3rlpy.algos.DiscreteBCQConfig(batch_size=256),
    }
    return {
        name: measure_update_rate(configs[name], update_count, is_discrete=name == "bcq")
        for name, update_count in OFFLINE_UPDATE_COUNTS.items()
    }


if __name__ == "__main__":
    dispatch_job(train_to_target_return, measure_action_latency, measure_throughput, measure_update_rates)
