"""Residual policy learning (Silver et al. 2018; arXiv 1812.06298): a bounded correction to a controller.

TD3, DDPG or SAC learns the correction. The critic takes the executed action, so a transition stays
valid when it is relabeled with a goal for which the controller would have acted differently.
"""

from functools import cached_property
from typing import Any, Literal, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import CONTINUOUS_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import ExplorationCounters
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import (
    HandoverConfig,
    LearningRateConfig,
    NetworkConfig,
    NormalizationConfig,
)
from headstart.algorithms.online.ddpg import DDPG
from headstart.algorithms.online.deterministic_actor import ActionNoiseConfig, ActorLossConfig
from headstart.algorithms.online.off_policy import OffPolicyAlgorithm, OffPolicyState, declare_batch_size
from headstart.algorithms.online.policy_selection import PolicySelectionConfig
from headstart.algorithms.online.sac import SAC
from headstart.algorithms.online.td3 import TD3
from headstart.algorithms.residual.critic_warmup import CriticWarmupConfig, CriticWarmupState
from headstart.algorithms.residual.defaults import (
    ACTION_NOISE_DEFAULTS,
    HANDOVER_DEFAULTS,
    NORMALIZATION_DEFAULTS,
    REFERENCE_OPTIONS,
    REPLAY_DEFAULTS,
)
from headstart.algorithms.residual.goal_distance import GoalDistanceConfig
from headstart.core.config import declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.replay.config import ReplayConfig

LEARNER_CLASSES: dict[str, type[OffPolicyAlgorithm[Any]]] = {"td3": TD3, "ddpg": DDPG, "sac": SAC}
PAPER_PRESET = REFERENCE_OPTIONS | dict(
    learn_with="ddpg", target_every=40, target_rate=0.05, epoch_updates=2000, refreeze=True
)


@register_schema("residual.networks")
class ResidualNetworks(NamedTuple):
    learner: Any  # The networks of the algorithm that `learner_name` selects.
    warmup_state: CriticWarmupState


@final
class Residual(OffPolicyAlgorithm[ResidualNetworks]):
    name = "residual"
    summary = "Learns a bounded correction to your controller, starting from zero."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.RESIDUAL, action_kinds=CONTINUOUS_ACTIONS)
    presets = {"paper": PAPER_PRESET}

    network: NetworkConfig = declare_group(NetworkConfig, hidden=(128, 128))
    batch_size: int = declare_batch_size(256)
    replay: ReplayConfig = declare_group(ReplayConfig, **REPLAY_DEFAULTS)
    normalization: NormalizationConfig = declare_group(NormalizationConfig, **NORMALIZATION_DEFAULTS)
    handover: HandoverConfig = declare_group(HandoverConfig, **HANDOVER_DEFAULTS)
    learning_rates: LearningRateConfig = declare_group(LearningRateConfig, learning_rate=1e-3)
    actor_loss: ActorLossConfig = declare_group(ActorLossConfig)
    action_noise: ActionNoiseConfig = declare_group(ActionNoiseConfig, **ACTION_NOISE_DEFAULTS)
    goal_distance: GoalDistanceConfig = declare_group(GoalDistanceConfig)
    policy_selection: PolicySelectionConfig = declare_group(PolicySelectionConfig)
    critic_warmup: CriticWarmupConfig = declare_group(CriticWarmupConfig)
    learner_name: Literal["td3", "ddpg", "sac"] = declare_option(
        "td3", "Algorithm that learns the correction.", key="learn_with", is_common=True
    )
    target_rate: float = declare_option(0.04, "Polyak coefficient of each target update.", above=0, at_most=1)
    target_interval: int = declare_option(
        1, "ddpg: updates per target update.", key="target_every", at_least=1
    )
    policy_noise: float = declare_option(0.05, "td3: std of the target smoothing noise.", at_least=0)
    critic_input: Literal["action", "correction"] = declare_option(
        "action",
        "Input of the critic. The reference code uses the correction, which is wrong for relabeled steps.",
        key="critic_takes",
    )

    def resolve_options(self, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("learn_with") == "sac":  # Its entropy bonus can take values outside the bounds.
            return options | {"bound_values": False}
        return options

    @cached_property
    def learner(self) -> OffPolicyAlgorithm[Any]:
        """The algorithm that learns the correction. It receives each option that both declare."""
        return LEARNER_CLASSES[self.learner_name].from_options(self.get_options())

    def get_policy_selection(self) -> PolicySelectionConfig:
        return self.policy_selection

    def create_networks(
        self, normalizer: ObservationNormalizer, rng: np.random.Generator
    ) -> ResidualNetworks:
        warmup_state = CriticWarmupState.create_initial(self.critic_warmup.is_enabled)
        return ResidualNetworks(self.learner.create_networks(normalizer, rng), warmup_state)

    def normalize_batch(
        self, state: OffPolicyState[ResidualNetworks], batch: Transition, weight: Any
    ) -> NormalizedBatch:
        normalized = super().normalize_batch(state, batch, weight)
        normalized = self.goal_distance.add_distance_cost(normalized, batch, self.replay.discount)
        if self.critic_input == "action":
            return normalized
        original_obs = batch.obs if batch.original_obs is None else batch.original_obs
        correction = batch.action - state.normalizer(original_obs).base_action
        return normalized._replace(
            obs=normalized.obs.mask_absolute_action(),
            action=correction + normalized.obs.base_action,
            next_obs=normalized.next_obs.mask_absolute_action(),
        )

    def update_networks(
        self, networks: ResidualNetworks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[ResidualNetworks, Metrics]:
        previous, warmup_state = networks
        updated, metrics = self.learner.update_networks(previous, batch, step, key)
        updated = updated._replace(actor=warmup_state.revert_if_frozen(previous.actor, updated.actor))
        if self.learner_name != "sac":  # The target actor has moved toward the reverted update.
            target_actor = warmup_state.revert_if_frozen(previous.target_actor, updated.target_actor)
            updated = updated._replace(target_actor=target_actor)
        next_warmup_state = self.critic_warmup.update_warmup_state(warmup_state, metrics, step)
        metrics |= {"burning_in": warmup_state.is_actor_frozen}
        return ResidualNetworks(updated, next_warmup_state), metrics

    def sample_actions(
        self,
        networks: ResidualNetworks,
        obs: NormalizedObservation,
        counters: ExplorationCounters,
        key: Array,
    ) -> Array:
        noisy_actions = self.learner.sample_actions(networks.learner, obs, counters, key)
        is_greedy = self.critic_warmup.is_exploration_disabled(networks.warmup_state, counters)
        return jnp.where(is_greedy, self.get_actor(networks)(obs), noisy_actions)

    def get_actor(self, networks: ResidualNetworks) -> Any:
        return self.learner.get_actor(networks.learner)
