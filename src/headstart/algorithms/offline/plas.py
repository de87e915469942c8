"""PLAS: policy in the latent action space (Zhou, Bajracharya, Held 2020; arXiv 2011.07213).

A conditional VAE learns the logged actions in each state. The policy outputs a bounded latent for
the frozen decoder, so it stays within the data's support without a penalty. An optional
perturbation network adds a small offset to the decoded action.
"""

from dataclasses import replace
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import CONTINUOUS_ACTIONS, Algorithm, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.offline.vae_config import VAEConfig
from headstart.algorithms.offline.value_learning import (
    COMMON_PAPER_OPTIONS,
    ValueLearningConfig,
    update_critics_on_log,
)
from headstart.core.config import declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionSpace
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.networks.critics import CriticEnsemble
from headstart.networks.encoders import ObservationEncoder
from headstart.networks.layers import MLP, concatenate_features
from headstart.networks.optimizer import OptimizerConfig, TrainState, update_target_network
from headstart.networks.returns import ReturnScaler, blend_min_max
from headstart.networks.vae import VAE
from headstart.policies.base import Policy

PAPER_OPTIONS = COMMON_PAPER_OPTIONS | dict(
    hidden=(256,) * 3, actor_hidden=(400, 300), batch_size=100, policy_updates=500_000, learning_rate=1e-4,
    critic_learning_rate=1e-3, twin_mix=0.75, max_latent=2.0, perturbation=0.05, vae_hidden=(750, 750),
    vae_batch_size=100, vae_updates=500_000, vae_learning_rate=1e-4, kl_weight=0.5,
)  # fmt: skip


@register_schema("network.latent_actor")
class LatentActor(eqx.Module):
    """The part of the policy that the policy phase trains."""

    latent_network: MLP
    perturbation_network: MLP | None
    max_latent: float = eqx.field(static=True)
    max_perturbation: float = eqx.field(static=True)


@register_schema("policy.latent_action")
class LatentPolicy(Policy):
    """Decodes the actor's latent with the VAE, and adds the actor's perturbation."""

    encoder: ObservationEncoder
    vae: VAE
    actor: LatentActor
    action_space: ActionSpace = eqx.field(static=True)

    def compute_encoded_actions(self, obs: Any) -> tuple[Array, Array]:
        """Return the action in [-1, 1], and the same before the perturbation."""
        actor, vae, features = self.actor, self.vae, self.encoder(obs)
        decoded = vae.decode_latent(features, actor.max_latent * jnp.tanh(actor.latent_network(features)))
        if actor.perturbation_network is None:
            return decoded, decoded
        inputs = concatenate_features(features, vae.action_scaler(decoded))
        direction = jnp.tanh(actor.perturbation_network(inputs))
        return (decoded + actor.max_perturbation * vae.output_scaler.std * direction).clip(-1, 1), decoded

    def compute_action(self, state: Array, obs: Any, key: Array | None) -> tuple[Array, Array]:
        return state, self.action_space.decode_action(self.compute_encoded_actions(obs)[0])


@register_schema("plas.state")
class PLASState(eqx.Module):
    behavior_model: TrainState[tuple[ObservationEncoder, VAE]]
    actor: TrainState[LatentActor]
    critics: TrainState[CriticEnsemble]
    target_actor: LatentActor
    target_critics: CriticEnsemble
    return_scaler: ReturnScaler
    action_space: ActionSpace = eqx.field(static=True)

    def build_policy(self, actor: LatentActor) -> LatentPolicy:
        return LatentPolicy(*self.behavior_model.network, actor, self.action_space)


@final
class PLAS(Algorithm[PLASState]):
    name = "plas"
    summary = "Learns a policy in the latent space of a VAE of the logged actions."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.OFFLINE, action_kinds=CONTINUOUS_ACTIONS)
    presets = {"paper": PAPER_OPTIONS}

    actor_hidden_sizes: tuple[int, ...] = declare_option(
        (), "Hidden layer sizes of the actor. Default: --hidden.", key="actor_hidden", at_least=1
    )
    max_latent: float = declare_option(2.0, "Bound on each latent, in standard deviations.", above=0)
    max_perturbation: float = declare_option(
        0.0, "Largest offset added to a decoded action in [-1, 1].", key="perturbation", at_least=0
    )
    min_critic_weight: float = declare_option(
        1.0, "Weight of the lower critic in the TD target.", key="twin_mix", at_least=0, at_most=1
    )
    value_learning: ValueLearningConfig = declare_group(
        ValueLearningConfig,
        policy_updates=12_000,
        learning_rate=3e-4,
        critic_learning_rate=3e-3,
        target_rate=0.02,
    )
    vae: VAEConfig = declare_group(VAEConfig)
    optimizer: OptimizerConfig = declare_group(OptimizerConfig)

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> PLASState:
        config, activation = self.value_learning, self.value_learning.activation
        encoder = ObservationEncoder(task, rng)
        feature_size, action_size = encoder.output_size, task.action_space.size
        latent_size = 2 * action_size
        vae = VAE(
            feature_size,
            task.statistics.action,
            latent_size,
            is_conditional=True,
            hidden_sizes=self.vae.hidden_sizes,
            activation=activation,
            rng=rng,
        )
        critics = config.create_twin_critics(task, rng)
        hidden_sizes = self.actor_hidden_sizes or config.hidden_sizes
        latent_network = MLP([feature_size, *hidden_sizes, latent_size], activation, rng, output_gain=0.1)
        perturbation_network = None
        if self.max_perturbation:
            layer_sizes = [feature_size + action_size, *hidden_sizes, action_size]
            perturbation_network = MLP(layer_sizes, activation, rng, output_gain=0.1)
        actor = LatentActor(latent_network, perturbation_network, self.max_latent, self.max_perturbation)
        return PLASState(
            behavior_model=self.optimizer.create_train_state((encoder, vae), self.vae.learning_rate),
            actor=self.optimizer.create_train_state(actor, config.learning_rate),
            critics=self.optimizer.create_train_state(critics, config.effective_critic_learning_rate),
            target_actor=actor,
            target_critics=critics,
            return_scaler=config.create_return_scaler(task),
            action_space=task.action_space,
        )

    def get_phases(self) -> list[TrainingPhase[PLASState]]:
        return [
            self.vae.create_support_phase(self.update_behavior_model),
            self.value_learning.create_policy_phase(self.update_state),
        ]

    def build_policy(self, state: PLASState) -> LatentPolicy:
        return state.build_policy(state.actor.network)

    def update_behavior_model(
        self, state: PLASState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[PLASState, Metrics]:
        def compute_loss(networks: tuple[ObservationEncoder, VAE]) -> tuple[Array, Metrics]:
            encoder, vae = networks
            return vae.compute_loss(encoder(batch.obs), batch.action, self.vae.kl_weight, key)

        behavior_model, metrics = state.behavior_model.apply_gradient_step(compute_loss, step)
        return replace(state, behavior_model=behavior_model), metrics

    def update_state(
        self, state: PLASState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[PLASState, Metrics]:
        next_action, _ = state.build_policy(state.target_actor).compute_encoded_actions(batch.next_obs)
        next_value = blend_min_max(state.target_critics(batch.next_obs, next_action), self.min_critic_weight)
        critics, metrics = update_critics_on_log(state.critics, state.return_scaler, batch, next_value, step)

        def compute_actor_loss(actor: LatentActor) -> tuple[Array, Metrics]:
            action, decoded = state.build_policy(actor).compute_encoded_actions(batch.obs)
            loss = -critics.network.evaluate_first_head(batch.obs, action).mean()
            return loss, {"actor_loss": loss, "perturbation": abs(action - decoded).mean()}

        actor, actor_metrics = state.actor.apply_gradient_step(compute_actor_loss, step)
        target_rate = self.value_learning.target_rate
        state = replace(
            state,
            actor=actor,
            critics=critics,
            target_actor=update_target_network(state.target_actor, actor.network, target_rate),
            target_critics=update_target_network(state.target_critics, critics.network, target_rate),
        )
        return state, metrics | actor_metrics
