"""The updates of behavior cloning and MOOSE in eager PyTorch, with the data already on the device.

The sizes are headstart's. Learning-rate schedules, gradient clipping, and MOOSE's behavior clone and
uncertainty penalty are omitted, so this does somewhat less work.
"""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from harness.timing import dispatch_job, measure_seconds_per_call
from tasks.workloads import ACTION_SIZE, OBSERVATION_SIZE, ROW_COUNT, generate_random_transitions

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MEMBER_COUNT, HORIZON, ROLLOUT_COUNT, DISCOUNT, TD_LAMBDA = 3, 20, 32, 0.99, 0.95
PAIR_SIZE = OBSERVATION_SIZE + ACTION_SIZE  # of a concatenated observation and action


class StackedLinear(nn.Module):
    def __init__(self, input_size, output_size):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(MEMBER_COUNT, input_size, output_size) / input_size**0.5)
        self.bias = nn.Parameter(torch.zeros(MEMBER_COUNT, 1, output_size))

    def forward(self, x):
        return torch.baddbmm(self.bias, x, self.weight)


def create_mlp(input_size, output_size, width=64, linear=nn.Linear, activation=nn.SiLU):
    layers = [
        part
        for sizes in pairwise([input_size, width, width, output_size])
        for part in (linear(*sizes), activation())
    ]
    return nn.Sequential(*layers[:-1]).to(DEVICE)


def create_adam_step(*networks):
    adam = torch.optim.Adam(nn.ModuleList(networks).parameters(), fused=True)

    def apply_gradient_step(loss):
        adam.zero_grad()
        loss.backward()
        adam.step()

    return apply_gradient_step


def measure_rate(update, call_count):
    def run_updates():
        for _ in range(call_count):
            update()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    return call_count / measure_seconds_per_call(run_updates, 1)


def measure_throughput():
    data = [torch.tensor(array, device=DEVICE) for array in generate_random_transitions()]
    clone, actor = (
        create_mlp(OBSERVATION_SIZE, ACTION_SIZE, 256, activation=nn.ReLU),
        create_mlp(OBSERVATION_SIZE, ACTION_SIZE),
    )
    dynamics, rewards = (
        create_mlp(PAIR_SIZE, OBSERVATION_SIZE, linear=StackedLinear),
        create_mlp(PAIR_SIZE + OBSERVATION_SIZE, 1, linear=StackedLinear),
    )
    encoder, decoder, value = (
        create_mlp(PAIR_SIZE, 2 * PAIR_SIZE),
        create_mlp(PAIR_SIZE, PAIR_SIZE),
        create_mlp(OBSERVATION_SIZE, 1),
    )
    step_clone, step_models, step_vae = (
        create_adam_step(clone),
        create_adam_step(dynamics, rewards),
        create_adam_step(encoder, decoder),
    )
    step_actor, step_value = create_adam_step(actor), create_adam_step(value)

    def sample_batch(*shape):
        rows = torch.randint(ROW_COUNT, shape, device=DEVICE)
        return [array[rows] for array in data]

    def update_clone():
        obs, action, *_ = sample_batch(256)
        step_clone(functional.mse_loss(clone(obs).tanh(), action))

    def update_models():
        obs, action, reward, next_obs = sample_batch(MEMBER_COUNT, 128)
        loss = functional.huber_loss(dynamics(torch.cat([obs, action], -1)), next_obs - obs)
        step_models(
            loss + functional.mse_loss(rewards(torch.cat([obs, action, next_obs], -1))[..., 0], reward)
        )

    def update_vae():
        obs_action = torch.cat(sample_batch(256)[:2], -1)
        mean, log_std = encoder(obs_action).chunk(2, -1)
        kl = (mean**2 + (2 * log_std).exp() - 1 - 2 * log_std).mean() / 2
        step_vae(
            functional.mse_loss(decoder(mean + log_std.exp() * torch.randn_like(mean)), obs_action) + kl / 2
        )

    def update_policy():
        state, steps = sample_batch(ROLLOUT_COUNT)[0].expand(MEMBER_COUNT, -1, -1), []
        for _ in range(HORIZON):
            obs_action = torch.cat([state, actor(state).tanh()], -1)
            state = (state + dynamics(obs_action)).clamp(-5, 5)
            steps.append(torch.cat([obs_action, state], -1))
        trajectory = torch.stack(steps, 1)
        reward, values = (
            rewards(trajectory.flatten(1, 2)).view(MEMBER_COUNT, HORIZON, -1),
            value(trajectory[..., PAIR_SIZE:])[..., 0],
        )
        penalty = (
            (decoder(encoder(trajectory[..., :PAIR_SIZE])[..., :PAIR_SIZE]) - trajectory[..., :PAIR_SIZE])
            .abs()
            .mean()
        )
        returns = [values[:, -1]]
        for step_index in reversed(range(HORIZON)):
            returns.append(
                reward[:, step_index] + DISCOUNT * torch.lerp(values[:, step_index], returns[-1], TD_LAMBDA)
            )
        step_actor(penalty - (returns[-1].amin(0) + returns[-1].mean(0)).mean() / 2)
        targets = torch.stack(returns[:0:-2], 1).detach()
        step_value(
            functional.mse_loss(value(trajectory[:, ::2, :, :OBSERVATION_SIZE].detach())[..., 0], targets)
        )

    rates = {
        "cloning": measure_rate(update_clone, 300),
        "model": measure_rate(update_models, 300),
        "support": measure_rate(update_vae, 300),
    }
    for network in (dynamics, rewards, encoder, decoder):
        network.requires_grad_(False)
    return rates | {"policy": measure_rate(update_policy, 30)}


if __name__ == "__main__":
    dispatch_job(measure_throughput)
