"""Discrete SAC without an actor: the policy is the mean of the softmaxes of the Q-networks.

Christodoulou's version (arXiv 1910.07207) has an actor and learns its temperature. The `max` backup
adds the entropy to the highest value: a heuristic that overestimates each step by up to α log |A|.
"""

from typing import Literal, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import DISCRETE_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import ExplorationCounters, UpdateScheduleConfig
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import NetworkConfig, NormalizationConfig
from headstart.algorithms.online.off_policy import OffPolicyAlgorithm, declare_batch_size
from headstart.algorithms.online.presets import COMMON_PAPER_OPTIONS, Q_ENSEMBLE_OPTIONS
from headstart.algorithms.online.q_learning import QLearningConfig, QLearningNetworks
from headstart.core.config import declare_group, declare_option
from headstart.core.errors import InputError
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.q_networks import EnsembleGreedyActor, QEnsemble

PAPER_PRESET = COMMON_PAPER_OPTIONS | Q_ENSEMBLE_OPTIONS | dict(
    hidden=(256, 256), alpha=1.0, reward_scale=10, learning_rate=1e-3, target_rate=0.001, batch_size=100
)  # fmt: skip
MAX_BACKUP_PRESET = PAPER_PRESET | dict(
    soft_backup="max", convolutions=("32:5:2:2", "32:5:2:2", "16:3:2:1"), hidden=(256,),
    learning_rate=3e-4, target_rate=0.005, action_repeat=4,
)  # fmt: skip


@final
class SoftQ(OffPolicyAlgorithm[QLearningNetworks]):
    name = "soft-q"
    summary = "Discrete SAC: Q-learning with an entropy bonus and a softmax policy over the Q-values."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.ONLINE, action_kinds=DISCRETE_ACTIONS)
    presets = {"paper": PAPER_PRESET, "max": MAX_BACKUP_PRESET}

    network: NetworkConfig = declare_group(NetworkConfig, hidden=(128, 64))
    batch_size: int = declare_batch_size(64)
    update_schedule: UpdateScheduleConfig = declare_group(
        UpdateScheduleConfig, updates_per_step=0.5, warmup_steps=500
    )
    normalization: NormalizationConfig = declare_group(NormalizationConfig, bound_values=False)
    q_learning: QLearningConfig = declare_group(QLearningConfig)
    soft_backup: Literal["expected", "max"] = declare_option(
        "expected", "How the next Q-values are reduced before the entropy is added."
    )
    entropy_coefficient: float = declare_option(
        0.01, "Entropy coefficient, in units of normalized value.", key="alpha", at_least=0
    )
    temperature_override: float | None = declare_option(
        None, "Softmax temperature. Default: --alpha.", key="temperature", above=0
    )

    def validate_options(self) -> None:
        super().validate_options()
        if not self.temperature:
            raise InputError("--alpha 0 makes the softmax temperature 0; expected > 0. Give --temperature.")

    @property
    def temperature(self) -> float:
        return self.temperature_override or self.entropy_coefficient

    def create_networks(
        self, normalizer: ObservationNormalizer, rng: np.random.Generator
    ) -> QLearningNetworks:
        return self.q_learning.create_networks(self.network, self.optimizer, normalizer, rng)

    def update_networks(
        self, networks: QLearningNetworks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[QLearningNetworks, Metrics]:
        return self.q_learning.update_networks(networks, batch, step, key, self.compute_target)

    def compute_log_policy(self, values: Array, obs: NormalizedObservation) -> Array:
        """Map Q-values of shape (member, batch, action) to log probabilities of shape (batch, action)."""
        member_log_policies = jax.nn.log_softmax(obs.add_base_action_bonus(values) / self.temperature)
        return jax.nn.logsumexp(member_log_policies, 0, b=1 / len(values))

    def compute_target(
        self, online: QEnsemble, target: QEnsemble, batch: NormalizedBatch
    ) -> tuple[Array, Metrics]:
        """Return the soft TD target of each transition, and the policy's mean entropy."""
        values = target.compute_values(batch.next_obs)
        if self.soft_backup == "expected":
            log_policy = self.compute_log_policy(values, batch.next_obs)
            next_values = (jnp.exp(log_policy) * values).sum(-1)
        else:
            log_policy = self.compute_log_policy(online.compute_values(batch.next_obs), batch.next_obs)
            next_values = values.max(-1)
        entropy = -(jnp.exp(log_policy) * log_policy).sum(-1)
        soft_value = self.entropy_coefficient * entropy + next_values.min(0)
        return batch.compute_target(soft_value), {"entropy": entropy.mean()}

    def sample_actions(
        self,
        networks: QLearningNetworks,
        obs: NormalizedObservation,
        counters: ExplorationCounters,
        key: Array,
    ) -> Array:
        values = networks.online.network.compute_values(obs)
        return jax.random.categorical(key, self.compute_log_policy(values, obs))

    def get_actor(self, networks: QLearningNetworks) -> EnsembleGreedyActor:
        return EnsembleGreedyActor(networks.online.network.members, self.temperature)
