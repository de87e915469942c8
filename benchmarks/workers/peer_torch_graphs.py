"""IQL and pixel Dreamer in PyTorch, with each whole update replayed as one CUDA graph.

The sizes are headstart's, the data is on the device, Adam is fused, and matrix products use TF32 as JAX's
do. Schedules, running statistics and metrics are omitted, so this does somewhat less work.
"""

import copy
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from harness.timing import dispatch_job, measure_seconds_per_call
from tasks.workloads import (
    ACTION_SIZE,
    DREAMER_WORKLOADS,
    OBSERVATION_SIZE,
    ROW_COUNT,
    generate_random_transitions,
)

BATCH_SIZE, DISCOUNT, TD_LAMBDA, HORIZON, FRAME_COUNT = 256, 0.99, 0.95, 15, 500


def create_mlp(*sizes, activation=nn.SiLU):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def create_gradient_step(*networks, max_norm=None):
    parameters = list(nn.ModuleList(networks).parameters())
    optimizer = torch.optim.Adam(parameters, 3e-4, fused=True, capturable=True)

    def apply_gradient_step(loss):
        optimizer.zero_grad()
        loss.backward(inputs=parameters)
        if max_norm:
            nn.utils.clip_grad_norm_(parameters, max_norm)
        optimizer.step()

    return apply_gradient_step


@torch.no_grad()
def update_target_network(target, online):
    torch._foreach_lerp_(list(target.parameters()), list(online.parameters()), 0.005)


def create_iql_update():
    data = [torch.tensor(array) for array in generate_random_transitions()]

    def create_network(input_size, output_size):
        return create_mlp(input_size, 256, 256, output_size, activation=nn.ReLU)

    actor, value_network = create_network(OBSERVATION_SIZE, ACTION_SIZE), create_network(OBSERVATION_SIZE, 1)
    critics = nn.ModuleList(create_network(OBSERVATION_SIZE + ACTION_SIZE, 1) for _ in range(2))
    target_critics, log_std = copy.deepcopy(critics), nn.ParameterList([torch.zeros(ACTION_SIZE)])
    step_actor = create_gradient_step(actor, log_std)
    step_value, step_critics = create_gradient_step(value_network), create_gradient_step(critics)

    def apply_update():
        rows = torch.randint(ROW_COUNT, (BATCH_SIZE,))
        obs, action, reward, next_obs = (array[rows] for array in data)
        pair = torch.cat([obs, action], -1)
        with torch.no_grad():
            action_value = torch.minimum(*(critic(pair) for critic in target_critics))
        advantage = action_value - value_network(obs)
        step_value((torch.where(advantage > 0, 0.7, 0.3) * advantage**2).mean())
        error = (action - actor(obs).tanh()) / log_std[0].exp()
        step_actor(((3 * advantage.detach()).exp().clamp(max=100) * (error**2 / 2 + log_std[0])).mean())
        with torch.no_grad():
            target = reward[:, None] + DISCOUNT * value_network(next_obs)
        step_critics(sum(functional.mse_loss(critic(pair), target) for critic in critics))
        update_target_network(target_critics, critics)

    return apply_update


def sample_gaussian(outputs):
    """Return a sample, the mean and the std."""
    mean, raw_std = outputs.chunk(2, -1)
    std = functional.softplus(raw_std) + 0.1
    return mean + std * torch.randn_like(mean), mean, std


def create_autoencoder(latent_size, channels):
    encoder, decoder = nn.Sequential(), nn.Sequential(nn.Linear(latent_size, 32 * channels))
    for pair in pairwise([3, channels, 2 * channels, 4 * channels, 8 * channels]):
        encoder.extend([nn.Conv2d(*pair, 4, 2), nn.SiLU()])
    decoder.append(nn.Unflatten(1, (-1, 1, 1)))
    pairs = pairwise([32 * channels, 4 * channels, 2 * channels, channels, 3])
    for pair, kernel_size in zip(pairs, (5, 5, 6, 6), strict=True):
        decoder.extend([nn.SiLU(), nn.ConvTranspose2d(*pair, kernel_size, 2)])
    encoder.append(nn.Flatten())
    return encoder.to(memory_format=torch.channels_last), decoder.to(memory_format=torch.channels_last)


def create_dreamer_update(workload):
    belief_size, state_size, width, channels, batch_size, length, _ = workload
    latent_size = belief_size + state_size
    frames = torch.randint(256, (FRAME_COUNT, 64, 64, 3), dtype=torch.uint8)
    actions, rewards = torch.rand(FRAME_COUNT, ACTION_SIZE), torch.rand(FRAME_COUNT)
    encoder, decoder = create_autoencoder(latent_size, channels)
    input_layer, cell = nn.Linear(state_size + ACTION_SIZE, width), nn.GRUCell(width, belief_size)
    prior = create_mlp(belief_size, width, 2 * state_size)
    posterior = create_mlp(belief_size + 32 * channels, width, 2 * state_size)
    heads, actor, value_network = (create_mlp(latent_size, width, width, n) for n in (3, 2 * ACTION_SIZE, 1))
    target_network = copy.deepcopy(value_network)
    step_model = create_gradient_step(
        encoder, decoder, input_layer, cell, prior, posterior, heads, max_norm=1
    )
    step_actor, step_value = (create_gradient_step(network, max_norm=1) for network in (actor, value_network))

    def update_belief(latent, action):
        belief, state = latent.split([belief_size, state_size], -1)
        return cell(functional.silu(input_layer(torch.cat([state, action], -1))), belief)

    def update_model():
        rows = torch.randint(FRAME_COUNT - length, (batch_size,)) + torch.arange(length)[:, None]
        images = (frames[rows.flatten()] / 255 - 0.5).permute(0, 3, 1, 2)
        latent, steps = torch.zeros(batch_size, latent_size), []
        for action, embedding in zip(actions[rows], encoder(images).unflatten(0, rows.shape), strict=True):
            belief = update_belief(latent, action)
            state, mean, std = sample_gaussian(posterior(torch.cat([belief, embedding], -1)))
            latent = torch.cat([belief, state], -1)
            steps.append((latent, mean, std))
        latents, mean, std = map(torch.cat, zip(*steps, strict=True))
        _, prior_mean, prior_std = sample_gaussian(prior(latents[:, :belief_size]))
        kl = (std**2 + (mean - prior_mean) ** 2) / (2 * prior_std**2) - (std / prior_std).log() - 0.5
        reward_loss = functional.mse_loss(heads(latents)[:, 0], rewards[rows.flatten()])
        step_model(functional.mse_loss(decoder(latents), images) + reward_loss + kl.sum(-1).clamp(1).mean())
        return latents.detach()

    def apply_update():
        steps = [update_model()]
        for _ in range(HORIZON):
            belief = update_belief(steps[-1], sample_gaussian(actor(steps[-1]))[0].tanh())
            steps.append(torch.cat([belief, sample_gaussian(prior(belief))[0]], -1))
        latents = torch.stack(steps)
        values = target_network(latents[1:])[..., 0].unbind()
        returns = [values[-1]]
        for reward, value in zip(heads(latents[1:])[..., 0].unbind()[::-1], values[::-1], strict=True):
            returns.append(reward + DISCOUNT * torch.lerp(value, returns[-1], TD_LAMBDA))
        targets = torch.stack(returns[:0:-1])
        step_actor(-targets.mean())
        step_value(functional.mse_loss(value_network(latents[:-1].detach())[..., 0], targets.detach()))
        update_target_network(target_network, value_network)

    return apply_update


def measure_graph_rate(apply_update, update_count):
    with torch.cuda.stream(torch.cuda.Stream()):  # a capture needs its warm-up on a side stream
        for _ in range(3):
            apply_update()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        apply_update()

    def replay_updates():
        for _ in range(update_count):
            graph.replay()
        torch.cuda.synchronize()

    return update_count / measure_seconds_per_call(replay_updates, 1)


def measure_update_rates():
    torch.set_default_device("cuda")
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    return {"iql": measure_graph_rate(create_iql_update(), 100)} | {
        name: measure_graph_rate(create_dreamer_update(workload), 20)
        for name, workload in DREAMER_WORKLOADS.items()
        if workload.channel_count
    }


if __name__ == "__main__":
    dispatch_job(measure_update_rates)
