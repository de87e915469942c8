"""ε-greedy exploration with a linear schedule."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from headstart.algorithms.online.base import ExplorationCounters
from headstart.core.config import Config, declare_option
from headstart.networks.observations import NormalizedObservation
from headstart.networks.q_networks import QEnsemble

MAX_EPSILON_WITH_BASE_POLICY = 0.05


class EpsilonGreedyConfig(Config):
    """The schedule of ε, the probability of a uniformly random action."""

    initial_epsilon: float = declare_option(
        1.0, "Initial probability of a random action.", key="first_epsilon", at_least=0, at_most=1
    )
    final_epsilon: float = declare_option(
        0.02, "Final probability of a random action.", key="epsilon", at_least=0, at_most=1
    )
    decay_length: int = declare_option(
        10_000, "Steps or episodes over which epsilon decays linearly.", key="epsilon_span", at_least=1
    )
    decay_unit: Literal["step", "episode"] = declare_option(
        "step", "Unit of --epsilon-span.", key="epsilon_by"
    )
    max_random_floor: float = declare_option(
        0.0,
        "Each episode draws a lower bound for epsilon, uniformly up to this value.",
        key="epsilon_jitter",
        at_least=0,
        at_most=1,
    )

    def compute_epsilon(self, counters: ExplorationCounters) -> Array:
        """Return ε: a scalar, or one value per environment if it depends on the episode."""
        elapsed = counters.step_count if self.decay_unit == "step" else counters.episode_index
        progress = jnp.minimum(elapsed / self.decay_length, 1)
        epsilon = self.initial_epsilon + progress * (self.final_epsilon - self.initial_epsilon)
        if not self.max_random_floor:
            return epsilon
        samples = jax.vmap(lambda index: jax.random.uniform(jax.random.key(index)))(counters.episode_index)
        return jnp.maximum(epsilon, self.max_random_floor * samples)

    def sample_actions(
        self, ensemble: QEnsemble, obs: NormalizedObservation, counters: ExplorationCounters, key: Array
    ) -> Array:
        """Return one action index per observation. Greedy actions maximize the sum over the members."""
        noisy_ensemble = ensemble.sample_noisy_weights(jax.random.fold_in(key, 1))
        values = obs.add_base_action_bonus(noisy_ensemble.compute_values(obs)).sum(0)
        choice_sample, action_sample = jax.random.uniform(key, (2, len(values)))
        epsilon = self.compute_epsilon(counters)
        if obs.base_action_bonus is not None:
            epsilon = jnp.minimum(epsilon, MAX_EPSILON_WITH_BASE_POLICY)
        random_actions = (action_sample * values.shape[-1]).astype(jnp.int32)
        return jnp.where(choice_sample < epsilon, random_actions, values.argmax(-1))
