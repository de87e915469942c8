"""DQN (Mnih et al. 2015), with an ensemble of any size whose lowest estimate is the target.

`--order max-min` is the target of Maxmin Q-learning (Lan et al. 2020; arXiv 2002.06487).
"""

from typing import final

import numpy as np
from jax import Array

from headstart.algorithms.base import DISCRETE_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import ExplorationCounters, UpdateScheduleConfig
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import NetworkConfig
from headstart.algorithms.online.epsilon_greedy import EpsilonGreedyConfig
from headstart.algorithms.online.off_policy import OffPolicyAlgorithm, declare_batch_size
from headstart.algorithms.online.presets import COMMON_PAPER_OPTIONS, Q_ENSEMBLE_OPTIONS
from headstart.algorithms.online.q_learning import GreedyBackupConfig, QLearningConfig, QLearningNetworks
from headstart.core.config import declare_group
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.q_networks import EnsembleGreedyActor, QEnsemble

THREE_HEADS_PRESET = COMMON_PAPER_OPTIONS | Q_ENSEMBLE_OPTIONS | dict(
    heads=3, double=False, convolutions=("16:5:2:2", "32:5:2:2", "64:3:2:1", "128:3:2:1"), hidden=(256, 256),
    activation="celu", learning_rate=5e-6, weight_decay=1e-6, capacity=500_000, action_repeat=4,
    update_between_episodes=True, episode_updates=(1000, 1000), warmup_steps=1,
    first_epsilon=0.5, epsilon=0, epsilon_span=100, epsilon_by="episode", epsilon_jitter=0.1,
)  # fmt: skip
PAPER_PRESET = THREE_HEADS_PRESET | dict(heads=2, rate_drops=(100_000, 200_000, 400_000))


@final
class DQN(OffPolicyAlgorithm[QLearningNetworks]):
    name = "dqn"
    summary = "Deep Q-learning, with double Q-learning, dueling heads and an ensemble of any size."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.ONLINE, action_kinds=DISCRETE_ACTIONS)
    presets = {"paper": PAPER_PRESET, "three-heads": THREE_HEADS_PRESET}

    network: NetworkConfig = declare_group(NetworkConfig, hidden=(128, 64))
    batch_size: int = declare_batch_size(64)
    update_schedule: UpdateScheduleConfig = declare_group(
        UpdateScheduleConfig, updates_per_step=0.5, warmup_steps=500
    )
    q_learning: QLearningConfig = declare_group(QLearningConfig)
    backup: GreedyBackupConfig = declare_group(GreedyBackupConfig)
    epsilon_greedy: EpsilonGreedyConfig = declare_group(EpsilonGreedyConfig)

    def create_networks(
        self, normalizer: ObservationNormalizer, rng: np.random.Generator
    ) -> QLearningNetworks:
        return self.q_learning.create_networks(self.network, self.optimizer, normalizer, rng)

    def update_networks(
        self, networks: QLearningNetworks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[QLearningNetworks, Metrics]:
        return self.q_learning.update_networks(networks, batch, step, key, self.compute_target)

    def compute_target(
        self, online: QEnsemble, target: QEnsemble, batch: NormalizedBatch
    ) -> tuple[Array, Metrics]:
        """Return the TD target of each transition."""
        next_outputs = self.backup.select_next_outputs(online, target, batch.next_obs)
        return batch.compute_target(target.compute_expected_values(next_outputs)), {}

    def sample_actions(
        self,
        networks: QLearningNetworks,
        obs: NormalizedObservation,
        counters: ExplorationCounters,
        key: Array,
    ) -> Array:
        return self.epsilon_greedy.sample_actions(networks.online.network, obs, counters, key)

    def get_actor(self, networks: QLearningNetworks) -> EnsembleGreedyActor:
        return EnsembleGreedyActor(networks.online.network.members)
