"""Rainbow (Hessel et al. 2018; arXiv 1710.02298): DQN with six extensions.

The default support is dense near zero and sparse far from it, so it suits dense and sparse rewards.
The preset `twin` is simpler: prioritized replay and two dueling networks, whose minimum is the target.
"""

from typing import Literal, final

import jax
import jax.numpy as jnp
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
from headstart.core.config import declare_group, declare_option
from headstart.core.errors import InputError
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.q_networks import EnsembleGreedyActor, QEnsemble
from headstart.replay.config import ReplayConfig

PAPER_PRESET = COMMON_PAPER_OPTIONS | dict(
    convolutions=("32:8:4", "64:4:2", "64:3:1"), hidden=(), stream_hidden=(512,), batch_size=32,
    learning_rate=6.25e-5, adam_epsilon=1.5e-4, n_step=3, reward_limit=1, atoms=51, value_limit=10,
    spacing="even", noise=0.5, first_epsilon=0, epsilon=0, priority_exponent=0.5, warmup_steps=20_000,
    updates_per_step=0.25, round_steps=4, target_every=2000, target_rate=1, policy_updates=12_500_000,
)  # fmt: skip
TWIN_PRESET = COMMON_PAPER_OPTIONS | Q_ENSEMBLE_OPTIONS | dict(
    convolutions=("32:4:2", "32:5:2:2", "32:7:7"), hidden=(128,), stream_hidden=(128,), activation="celu",
    dueling=True, atoms=0, noise=0, priority_exponent=0.6, learning_rate=3e-5, weight_decay=1e-6,
    rate_drops=(10**8,), rate_drop_factor=2, capacity=500_000, first_epsilon=0.05, epsilon=0.05,
    reward_scale=10, update_between_episodes=True, episode_updates=(100, 500), warmup_steps=1,
)  # fmt: skip
LINEAR_SUPPORT_RADIUS = 0.3  # Within this distance of zero, a "widening" support is about evenly spaced.


@final
class Rainbow(OffPolicyAlgorithm[QLearningNetworks]):
    name = "rainbow"
    summary = "DQN with n-step returns, a return distribution, noisy layers and prioritized replay."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.ONLINE, action_kinds=DISCRETE_ACTIONS)
    presets = {"paper": PAPER_PRESET, "twin": TWIN_PRESET}

    network: NetworkConfig = declare_group(NetworkConfig, hidden=(128, 64))
    batch_size: int = declare_batch_size(64)
    update_schedule: UpdateScheduleConfig = declare_group(
        UpdateScheduleConfig, updates_per_step=0.25, warmup_steps=500
    )
    replay: ReplayConfig = declare_group(ReplayConfig, priority_exponent=0.5)
    q_learning: QLearningConfig = declare_group(QLearningConfig, heads=1)
    backup: GreedyBackupConfig = declare_group(GreedyBackupConfig)
    epsilon_greedy: EpsilonGreedyConfig = declare_group(EpsilonGreedyConfig)
    atom_count: int = declare_option(
        51, "Atoms of the return distribution; 0 for scalar values.", key="atoms", at_least=0
    )
    value_limit: float = declare_option(20.0, "Largest atom, in units of normalized value.", above=0)
    spacing: Literal["widening", "even"] = declare_option("widening", "Spacing of the atoms.")
    noise_std: float = declare_option(
        0.1, "Initial noise scale of the noisy layers; 0 disables them.", key="noise", at_least=0
    )

    def validate_options(self) -> None:
        super().validate_options()
        if self.atom_count == 1:
            raise InputError("--atoms: expected at least 2, or 0 for scalar values; got 1.")

    def create_networks(
        self, normalizer: ObservationNormalizer, rng: np.random.Generator
    ) -> QLearningNetworks:
        grid = np.linspace(-1, 1, self.atom_count)
        if self.spacing == "widening":
            support = LINEAR_SUPPORT_RADIUS * np.sinh(
                grid * np.arcsinh(self.value_limit / LINEAR_SUPPORT_RADIUS)
            )
        else:
            support = self.value_limit * grid
        return self.q_learning.create_networks(
            self.network, self.optimizer, normalizer, rng, tuple(support.tolist()), self.noise_std
        )

    def update_networks(
        self, networks: QLearningNetworks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[QLearningNetworks, Metrics]:
        compute_losses = compute_kl_losses if self.atom_count else None
        return self.q_learning.update_networks(
            networks, batch, step, key, self.compute_target, compute_losses
        )

    def compute_target(
        self, online: QEnsemble, target: QEnsemble, batch: NormalizedBatch
    ) -> tuple[Array, Metrics]:
        """Return the target probabilities, with the shape (batch, atom), or scalar targets without atoms."""
        next_outputs = self.backup.select_next_outputs(online, target, batch.next_obs)
        if not self.atom_count:
            return batch.compute_target(target.compute_expected_values(next_outputs)), {}
        support = np.array(target.members[0].support, np.float32)

        def shift_atom(atom: Array) -> Array:
            return batch.compute_target(jnp.full_like(batch.reward, atom))

        returns = jax.vmap(shift_atom, out_axes=1)(jnp.asarray(support))
        return project_distribution(returns, jax.nn.softmax(next_outputs), support), {}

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


def compute_kl_losses(logits: Array, target: Array) -> tuple[Array, Array]:
    """Return KL(target ‖ softmax(logits)) over the atoms, as the losses and as the error magnitudes."""
    divergence = (jax.scipy.special.xlogy(target, target) - target * jax.nn.log_softmax(logits)).sum(-1)
    return divergence, abs(divergence)


def project_distribution(returns: Array, probabilities: Array, support: np.ndarray) -> Array:
    """Split each return's probability between the two nearest atoms of `support`, preserving the mean."""
    gaps = np.diff(support)
    gap_below = np.concatenate(([1], gaps), dtype=np.float32)
    gap_above = np.concatenate((gaps, [1]), dtype=np.float32)
    distance = returns.clip(support[0], support[-1])[..., None] - support
    weights = jax.nn.relu(1 - jnp.maximum(distance * (1 / gap_above), distance * (-1 / gap_below)))
    return (probabilities[..., None] * weights).sum(-2)
