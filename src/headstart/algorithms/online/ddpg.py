"""DDPG (Lillicrap et al. 2016; arXiv 1509.02971), as used with hindsight replay (arXiv 1802.09464).

It has one critic, whose targets are clipped to the feasible returns, and an action penalty. The actor's
and the critic's gradients are taken at the same parameters.
"""

from typing import NamedTuple, final

import numpy as np
from jax import Array

from headstart.algorithms.base import CONTINUOUS_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import ExplorationCounters
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import LearningRateConfig, TargetUpdateConfig
from headstart.algorithms.online.deterministic_actor import ActionNoiseConfig, ActorLossConfig
from headstart.algorithms.online.off_policy import OffPolicyAlgorithm
from headstart.algorithms.online.presets import COMMON_PAPER_OPTIONS
from headstart.core.config import declare_group
from headstart.core.schema import register_schema
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.actors import ContinuousActor
from headstart.networks.critics import CriticEnsemble, update_critics
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import TrainState

# One cycle is two episodes of 50 steps, then 40 updates, then one target update.
PAPER_PRESET = COMMON_PAPER_OPTIONS | dict(
    hidden=(256,) * 3, batch_size=256, learning_rate=1e-3, discount=0.98, bound_values=True,
    standardise=True, reading_limit=5, reading_floor=0.01, action_penalty=1.0, random_share=0.3,
    warmup_steps=1, round_steps=100, updates_per_step=0.4, target_every=40, target_rate=0.05,
    saturation_penalty=0,
)  # fmt: skip


@register_schema("ddpg.networks")
class DDPGNetworks(NamedTuple):
    actor: TrainState[ContinuousActor]
    critic: TrainState[CriticEnsemble]
    target_actor: ContinuousActor
    target_critic: CriticEnsemble


@final
class DDPG(OffPolicyAlgorithm[DDPGNetworks]):
    name = "ddpg"
    summary = "Deep deterministic policy gradient: a deterministic actor and one critic."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.ONLINE, action_kinds=CONTINUOUS_ACTIONS)
    presets = {"paper": PAPER_PRESET}

    learning_rates: LearningRateConfig = declare_group(LearningRateConfig)
    target_update: TargetUpdateConfig = declare_group(TargetUpdateConfig)
    actor_loss: ActorLossConfig = declare_group(ActorLossConfig)
    action_noise: ActionNoiseConfig = declare_group(ActionNoiseConfig)

    def create_networks(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> DDPGNetworks:
        actor = self.network.create_actor(normalizer, rng)
        critic = self.network.create_critics(normalizer, rng, head_count=1)
        return DDPGNetworks(
            actor=self.optimizer.create_train_state(actor, self.learning_rates.actor_rate),
            critic=self.optimizer.create_train_state(critic, self.learning_rates.critic_rate),
            target_actor=actor,
            target_critic=critic,
        )

    def update_networks(
        self, networks: DDPGNetworks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[DDPGNetworks, Metrics]:
        next_action = networks.target_actor(batch.next_obs)
        target = batch.compute_target(networks.target_critic.evaluate_first_head(batch.next_obs, next_action))
        critic, critic_metrics = update_critics(
            networks.critic, batch.obs, batch.action, target, step, batch.weight
        )
        actor, actor_metrics = self.actor_loss.update_actor(
            networks.actor, networks.critic.network.evaluate_first_head, batch, step
        )
        target_actor, target_critic = self.target_update.update_targets(
            (networks.target_actor, networks.target_critic), (actor.network, critic.network), step
        )
        return DDPGNetworks(actor, critic, target_actor, target_critic), critic_metrics | actor_metrics

    def sample_actions(
        self, networks: DDPGNetworks, obs: NormalizedObservation, counters: ExplorationCounters, key: Array
    ) -> Array:
        normalized_action = networks.actor.network.compute_normalized_action(obs)
        return obs.map_action(self.action_noise.add_action_noise(normalized_action, key))

    def get_actor(self, networks: DDPGNetworks) -> ContinuousActor:
        return networks.actor.network
