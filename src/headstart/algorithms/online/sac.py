"""SAC: soft actor-critic with a learned temperature (Haarnoja et al. 2018; arXiv 1812.05905).

The policy is a tanh-Gaussian or a Beta distribution. The defaults use small networks with layer
normalization, n-step returns and higher learning rates; `--preset paper` restores the paper's options.
"""

from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import CONTINUOUS_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import ExplorationCounters, UpdateScheduleConfig
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import LearningRateConfig, NetworkConfig, NormalizationConfig
from headstart.algorithms.online.off_policy import OffPolicyAlgorithm
from headstart.algorithms.online.presets import COMMON_PAPER_OPTIONS
from headstart.core.config import declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.actors import ContinuousActor
from headstart.networks.critics import CriticEnsemble, update_critics
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import TrainState, update_target_network

PAPER_PRESET = COMMON_PAPER_OPTIONS | dict(
    hidden=(256, 256), batch_size=256, learning_rate=3e-4, warmup_steps=10_000, temperature=1.0
)


@register_schema("sac.networks")
class SACNetworks(NamedTuple):
    actor: TrainState[ContinuousActor]
    critics: TrainState[CriticEnsemble]
    target_critics: CriticEnsemble
    log_temperature: TrainState[Any]


@final
class SAC(OffPolicyAlgorithm[SACNetworks]):
    name = "sac"
    summary = "Soft actor-critic: a stochastic actor that maximizes reward plus entropy."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.ONLINE, action_kinds=CONTINUOUS_ACTIONS)
    presets = {"paper": PAPER_PRESET}

    network: NetworkConfig = declare_group(NetworkConfig, hidden=(96, 96))
    update_schedule: UpdateScheduleConfig = declare_group(UpdateScheduleConfig, warmup_steps=1000)
    normalization: NormalizationConfig = declare_group(NormalizationConfig, bound_values=False)
    learning_rates: LearningRateConfig = declare_group(LearningRateConfig, learning_rate=2e-3)
    target_rate: float = declare_option(0.02, "Polyak coefficient of each target update.", above=0, at_most=1)
    distribution: Literal["gaussian", "beta"] = declare_option("gaussian", "Action distribution.")
    min_concentration: float = declare_option(
        1.0,
        "Beta: smallest concentration. Below 1, the density can peak at the bounds.",
        key="least_concentration",
        above=0,
    )
    initial_temperature: float = declare_option(
        0.1, "Initial entropy coefficient, in units of normalized value.", key="temperature", above=0
    )
    tune_temperature: bool = declare_option(True, "Learn the entropy coefficient to reach --target-entropy.")
    target_entropy: float = declare_option(-1.0, "Target entropy per action dimension scaled to [-1, 1].")

    def create_networks(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> SACNetworks:
        actor = self.network.create_actor(normalizer, rng, self.distribution, self.min_concentration)
        critics = self.network.create_critics(normalizer, rng)
        log_temperature = np.array(np.log(self.initial_temperature), np.float32)
        return SACNetworks(
            actor=self.optimizer.create_train_state(actor, self.learning_rates.actor_rate),
            critics=self.optimizer.create_train_state(critics, self.learning_rates.critic_rate),
            target_critics=critics,
            log_temperature=self.optimizer.create_train_state(
                log_temperature, self.learning_rates.actor_rate
            ),
        )

    def update_networks(
        self, networks: SACNetworks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[SACNetworks, Metrics]:
        action_key, next_action_key = jax.random.split(key)
        temperature = jnp.exp(networks.log_temperature.network)
        next_value, _ = _sample_soft_value(
            networks.actor.network, networks.target_critics, batch.next_obs, temperature, next_action_key
        )
        critics, critic_metrics = update_critics(
            networks.critics, batch.obs, batch.action, batch.compute_target(next_value), step, batch.weight
        )

        def compute_actor_loss(actor: ContinuousActor) -> tuple[Array, Metrics]:
            value, entropy = _sample_soft_value(actor, critics.network, batch.obs, temperature, action_key)
            loss = -jnp.mean(batch.weight * value)
            return loss, {"actor_loss": loss, "entropy": entropy.mean()}

        actor, actor_metrics = networks.actor.apply_gradient_step(compute_actor_loss, step)
        log_temperature = networks.log_temperature
        if self.tune_temperature:
            excess_entropy = actor_metrics["entropy"] - self.target_entropy * batch.action.shape[-1]
            log_temperature, _ = log_temperature.apply_gradient_step(
                lambda parameter: (parameter * excess_entropy, None), step
            )
        target_critics = update_target_network(networks.target_critics, critics.network, self.target_rate)
        metrics = critic_metrics | actor_metrics | {"temperature": temperature}
        return SACNetworks(actor, critics, target_critics, log_temperature), metrics

    def sample_actions(
        self, networks: SACNetworks, obs: NormalizedObservation, counters: ExplorationCounters, key: Array
    ) -> Array:
        normalized_action, _ = networks.actor.network.compute_distribution(obs).sample(key)
        return obs.map_action(normalized_action)

    def get_actor(self, networks: SACNetworks) -> ContinuousActor:
        return networks.actor.network


def _sample_soft_value(
    actor: ContinuousActor,
    critics: CriticEnsemble,
    obs: NormalizedObservation,
    temperature: Array,
    key: Array,
) -> tuple[Array, Array]:
    """Return one-sample estimates of `min Q + temperature * entropy` and of the entropy."""
    normalized_action, log_density = actor.compute_distribution(obs).sample(key)
    return critics(obs, obs.map_action(normalized_action)).min(0) - temperature * log_density, -log_density
