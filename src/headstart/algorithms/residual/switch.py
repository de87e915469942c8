"""A learned selection, at each step, between two options: the controller and an actor.

One network holds a critic of actions and the values of both options. The critic bootstraps from the
option that would be selected, so it evaluates the combined policy. A relabeled transition did not follow
the controller for its new goal, so option values either regress on the critic or skip such transitions.
"""

from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import CONTINUOUS_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import ExplorationCounters
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import (
    HandoverConfig,
    LearningRateConfig,
    NormalizationConfig,
    TargetUpdateConfig,
)
from headstart.algorithms.online.deterministic_actor import ActionNoiseConfig, ActorLossConfig
from headstart.algorithms.online.off_policy import OffPolicyAlgorithm, OffPolicyState, declare_batch_size
from headstart.algorithms.online.policy_selection import PolicySelectionConfig
from headstart.algorithms.residual.actors import SwitchingActor, SwitchingCritic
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
from headstart.core.updates import TD_ERRORS, Metrics, UpdateStep
from headstart.networks.actors import ContinuousActor
from headstart.networks.critics import gather_action_values
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import TrainState
from headstart.replay.config import ReplayConfig

PAPER_PRESET = REFERENCE_OPTIONS | dict(
    target_every=40, target_rate=0.05, option_values="unrelabelled", epoch_updates=2000
)
ACTION_TOLERANCE = 1e-5  # An encoded action this close to the base action counts as the controller's.


@register_schema("switch.networks")
class SwitchNetworks(NamedTuple):
    actor: TrainState[ContinuousActor]
    critic: TrainState[SwitchingCritic]
    target: SwitchingActor
    warmup_state: CriticWarmupState


@final
class Switch(OffPolicyAlgorithm[SwitchNetworks]):
    name = "switch"
    summary = "Learns an actor, and at which steps it should take over from your controller."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.RESIDUAL, action_kinds=CONTINUOUS_ACTIONS)
    presets = {"paper": PAPER_PRESET}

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
    target_update: TargetUpdateConfig = declare_group(TargetUpdateConfig)
    has_residual_actor: bool = declare_option(
        False, "Make the actor a correction to the controller, with burn-in.", key="correcting"
    )
    option_target: Literal["critic", "unrelabelled"] = declare_option(
        "critic",
        "Option value target: the critic at each option's action, or TD on steps with their real goal.",
        key="option_values",
    )
    option_epsilon: float = declare_option(
        0.1, "Probability of a random option during exploration.", at_least=0, at_most=1
    )

    def get_policy_selection(self) -> PolicySelectionConfig:
        return self.policy_selection

    @property
    def residual_radii(self) -> tuple[float, ...]:
        return self.handover.radii if self.has_residual_actor else ()

    def create_networks(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> SwitchNetworks:
        actor = self.network.create_actor(normalizer, rng)
        critic = self._create_critic(normalizer, rng)
        is_actor_frozen = self.has_residual_actor and self.critic_warmup.is_enabled
        return SwitchNetworks(
            actor=self.optimizer.create_train_state(actor, self.learning_rates.actor_rate),
            critic=self.optimizer.create_train_state(critic, self.learning_rates.critic_rate),
            target=SwitchingActor(actor, critic),
            warmup_state=CriticWarmupState.create_initial(is_actor_frozen),
        )

    def _create_critic(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> SwitchingCritic:
        create_mlp = self.network.create_value_mlp
        encoder = self.network.create_encoder(normalizer, rng)
        width, *head_sizes = self.network.hidden_sizes
        stream_width = max(width // 2, 1)
        action_head_sizes = [width + normalizer.action_feature_size, *(head_sizes or [width]), 1]
        return SwitchingCritic(
            encoder=encoder,
            action_head=create_mlp(action_head_sizes, rng, output_gain=0.1),
            shared_layer=create_mlp([encoder.output_size, width], rng, output_gain=1),
            option_layer=create_mlp([width, width], rng, output_gain=1),
            value_head=create_mlp([width, stream_width, 1], rng, output_gain=0),
            advantage_head=create_mlp([width, stream_width, 2], rng, output_gain=0),
        )

    def normalize_batch(
        self, state: OffPolicyState[SwitchNetworks], batch: Transition, weight: Any
    ) -> NormalizedBatch:
        normalized = super().normalize_batch(state, batch, weight)
        return self.goal_distance.add_distance_cost(normalized, batch, self.replay.discount)

    def update_networks(
        self, networks: SwitchNetworks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[SwitchNetworks, Metrics]:
        critic, critic_metrics = networks.critic.apply_gradient_step(
            lambda network: self.compute_critic_loss(network, networks, batch), step
        )
        actor, actor_metrics = self.actor_loss.update_actor(
            networks.actor, networks.critic.network.compute_action_value, batch, step
        )
        metrics, warmup_state = critic_metrics | actor_metrics, networks.warmup_state
        actor = warmup_state.revert_if_frozen(networks.actor, actor)
        online = SwitchingActor(actor.network, critic.network)
        target = self.target_update.update_targets(networks.target, online, step)
        if self.has_residual_actor:
            warmup_state = self.critic_warmup.update_warmup_state(warmup_state, metrics, step)
        return SwitchNetworks(actor, critic, target, warmup_state), metrics

    def compute_critic_loss(
        self, critic: SwitchingCritic, networks: SwitchNetworks, batch: NormalizedBatch
    ) -> tuple[Array, Metrics]:
        """Return the TD loss of the action values plus the loss of the option values, and metrics."""
        obs, next_obs, target_critic = batch.obs, batch.next_obs, networks.target.critic
        next_uses_actor = self.get_actor(networks).prefers_actor(next_obs)
        next_action = jnp.where(next_uses_actor, networks.target.actor(next_obs), next_obs.base_action)
        value = critic.compute_action_value(obs, batch.action)
        option_values = critic.compute_option_values(obs)
        td_error = value - batch.compute_target(target_critic.compute_action_value(next_obs, next_action))
        if self.option_target == "critic":
            option_actions = obs.base_action, networks.actor.network(obs)
            targets = jnp.stack([critic.compute_action_value(obs, action) for action in option_actions], -1)
            option_losses = ((option_values - jax.lax.stop_gradient(targets)) ** 2).mean(-1)
        else:
            used_actor = (abs(batch.action - obs.base_action) > ACTION_TOLERANCE).any(-1)
            option_value = gather_action_values(option_values, used_actor)
            next_value = gather_action_values(
                target_critic.compute_option_values(next_obs), next_uses_actor[:, 0]
            )
            option_losses = (option_value - batch.compute_target(next_value)) ** 2
            if batch.is_relabeled is not None:
                option_losses *= ~batch.is_relabeled
        critic_loss = jnp.mean(batch.weight * td_error**2)
        option_loss = jnp.mean(batch.weight * option_losses)
        return critic_loss + option_loss, {
            "critic_loss": critic_loss,
            "option_loss": option_loss,
            "value": value.mean(),
            "actor_share": next_uses_actor.mean(),
            TD_ERRORS: abs(td_error),
        }

    def sample_actions(
        self, networks: SwitchNetworks, obs: NormalizedObservation, counters: ExplorationCounters, key: Array
    ) -> Array:
        policy = self.get_actor(networks)
        choice_sample, option_sample = jax.random.uniform(
            jax.random.fold_in(key, 1), (2, len(obs.base_action), 1)
        )
        is_random = choice_sample < self.option_epsilon
        uses_actor = jnp.where(is_random, option_sample < 0.5, policy.prefers_actor(obs))
        actor_action = self.action_noise.add_action_noise(policy.actor.compute_normalized_action(obs), key)
        noisy_actions = jnp.where(uses_actor, obs.map_action(actor_action), obs.base_action)
        is_greedy = self.critic_warmup.is_exploration_disabled(networks.warmup_state, counters)
        return jnp.where(is_greedy, policy(obs), noisy_actions)

    def get_actor(self, networks: SwitchNetworks) -> SwitchingActor:
        return SwitchingActor(networks.actor.network, networks.critic.network)
