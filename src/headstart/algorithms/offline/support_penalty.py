"""The penalty of `moose` for simulated steps outside the log's support, measured by a VAE."""

from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from headstart.core.config import Config, declare_option
from headstart.core.task_spec import TaskSpec
from headstart.networks.layers import Activation
from headstart.networks.vae import VAE

PENALTY_THRESHOLD_STDS = 1.3  # A relative penalty starts this many stds above the log's mean error.


class SupportPenaltyConfig(Config):
    weight: float = declare_option(
        0.5, "Weight of the penalty for leaving the data's support.", key="penalty_weight", at_least=0
    )
    vae_type: Literal["joint", "conditional"] = declare_option(
        "joint", "The VAE reconstructs observations and actions, or only actions.", key="support"
    )
    error_type: Literal["absolute", "squared"] = declare_option(
        "absolute", "The reconstruction error that is penalized.", key="support_error"
    )
    is_relative: bool = declare_option(
        True, "Penalize only error beyond that of logged steps.", key="relative_penalty"
    )
    latent_size_rule: Literal["per-input", "twice-actions"] = declare_option(
        "per-input", "Size of the VAE's latent vector.", key="vae_latents"
    )

    def create_vae(
        self,
        task: TaskSpec,
        state_size: int,
        hidden_sizes: tuple[int, ...],
        activation: Activation,
        rng: np.random.Generator,
    ) -> VAE:
        action_size = task.action_space.size
        latent_size = state_size + action_size if self.latent_size_rule == "per-input" else 2 * action_size
        is_conditional = self.vae_type == "conditional"
        return VAE(
            state_size, task.statistics.action, latent_size, is_conditional, hidden_sizes, activation, rng
        )

    def compute_error(self, vae: VAE, states: Array, actions: Array) -> Array:
        """Return the mean reconstruction error of each step."""
        error = vae.compute_reconstruction_error(states, actions)
        return (abs(error) if self.error_type == "absolute" else error**2).mean(-1)

    def compute_penalty(self, vae: VAE, error_moments: Any, states: Array, actions: Array) -> Array:
        """Return each step's unweighted penalty. `error_moments` is the error's (mean, std) on the log."""
        error = self.compute_error(vae, states, actions)
        if not self.is_relative:
            return error
        mean, std = error_moments
        return jax.nn.relu(error - mean - PENALTY_THRESHOLD_STDS * std) / (mean + 1e-6)
