"""SheepRL's DreamerV1 at the same sizes as headstart's. It reuses one batch, so sampling is not timed."""

import gymnasium
import hydra
import numpy as np
import sheeprl  # noqa: F401 (it registers its configurations)
import torch
from lightning import Fabric
from omegaconf import OmegaConf
from sheeprl.algos.dreamer_v1.agent import build_agent
from sheeprl.algos.dreamer_v1.dreamer_v1 import train
from sheeprl.utils.utils import dotdict

from harness.timing import dispatch_job, measure_seconds_per_call
from tasks.workloads import ACTION_SIZE, DREAMER_WORKLOADS, OBSERVATION_SIZE


def create_config(workload):
    image_keys, vector_keys = ("[obs]", "[]") if workload.channel_count else ("[]", "[obs]")
    options = {
        "dense_units": workload.layer_width,
        "mlp_layers": 2,
        "critic.mlp_layers": 2,
        "per_rank_batch_size": workload.batch_size,
        "per_rank_sequence_length": workload.sequence_length,
        "world_model.stochastic_size": workload.state_size,
        "world_model.recurrent_model.recurrent_state_size": workload.belief_size,
        "world_model.transition_model.hidden_size": workload.layer_width,
        "world_model.representation_model.hidden_size": workload.layer_width,
        "world_model.encoder.cnn_channels_multiplier": workload.channel_count or 1,
        "cnn_keys.encoder": image_keys,
        "cnn_keys.decoder": image_keys,
        "mlp_keys.encoder": vector_keys,
        "mlp_keys.decoder": vector_keys,
    }
    overrides = ["exp=dreamer_v1", "env=gym", "run_name=timed"]
    overrides += [f"algo.{key}={value}" for key, value in options.items()]
    with hydra.initialize_config_module("sheeprl.configs", version_base="1.3"):
        return dotdict(OmegaConf.to_container(hydra.compose("config", overrides), resolve=True))


def measure_update_rate(workload):
    config, fabric = create_config(workload), Fabric(devices=1)
    torch.distributions.Distribution.set_default_validate_args(False)
    if workload.channel_count:
        space, obs_scale = gymnasium.spaces.Box(0, 255, (3, 64, 64), np.uint8), 255
    else:
        space, obs_scale = gymnasium.spaces.Box(0, 255, (OBSERVATION_SIZE,)), 1
    *networks, _ = build_agent(fabric, (ACTION_SIZE,), True, config, gymnasium.spaces.Dict(obs=space))
    optimizers = fabric.setup_optimizers(
        *(torch.optim.Adam(network.parameters(), 1e-4) for network in networks)
    )
    shape = workload.sequence_length, workload.batch_size
    batch = {name: torch.zeros(*shape, 1) for name in ("rewards", "terminated", "truncated", "is_first")}
    batch["actions"] = torch.rand(*shape, ACTION_SIZE)
    batch["obs"] = torch.rand(*shape, *space.shape) * obs_scale
    batch = fabric.to_device(batch)

    def run_update():
        train(fabric, *networks, *optimizers, dict(batch), None, config)
        next(networks[-1].parameters()).sum().item()  # synchronizes a GPU

    return 1 / measure_seconds_per_call(run_update, workload.update_count, 3)


def measure_update_rates():
    return {name: measure_update_rate(workload) for name, workload in DREAMER_WORKLOADS.items()}


if __name__ == "__main__":
    dispatch_job(measure_update_rates)
