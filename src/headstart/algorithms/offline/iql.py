"""IQL: implicit Q-learning (Kostrikov, Nair, Levine 2021; arXiv 2110.06169).

A state-value function regresses on an upper expectile of the logged actions' values, so no action
outside the log is evaluated. The policy clones the log, weighted by each action's advantage. By
default advantages are standardized, which makes β independent of the reward's unit.
"""

from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import ALL_ACTIONS, Algorithm, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.offline.value_learning import (
    COMMON_PAPER_OPTIONS,
    ValueLearningConfig,
    update_critics_on_log,
)
from headstart.core.config import declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.networks.actors import CategoricalActor, CloningActor, create_actor
from headstart.networks.critics import CriticEnsemble, gather_action_values
from headstart.networks.distributions import LOG_STD_RANGE
from headstart.networks.optimizer import (
    LearningRateSchedule,
    OptimizerConfig,
    TrainState,
    update_target_network,
)
from headstart.networks.returns import ReturnScaler
from headstart.policies.base import Policy

PAPER_OPTIONS = COMMON_PAPER_OPTIONS | dict(
    expectile=0.7, beta=3.0, max_weight=100.0, relative_advantage=False, reward_scale="returns",
    actor_schedule="cosine",
)  # fmt: skip


@register_schema("iql.actor")
class IQLActor(NamedTuple):
    """A policy and, for continuous actions, the state-independent log std of a Gaussian around it."""

    policy: CloningActor
    log_std: Any

    def compute_log_likelihood(self, obs: Any, action: Array) -> Array:
        policy = self.policy
        if isinstance(policy, CategoricalActor):
            return gather_action_values(jax.nn.log_softmax(policy.compute_logits(obs)), action)
        error = (action.clip(-1, 1) - policy.compute_encoded_action(obs)) / policy.output_scaler.std
        return jax.scipy.stats.norm.logpdf(error, 0, jnp.exp(self.log_std.clip(*LOG_STD_RANGE))).sum(-1)


@register_schema("iql.state")
class IQLState(NamedTuple):
    actor: TrainState[IQLActor]
    value_network: TrainState[CriticEnsemble]
    critics: TrainState[CriticEnsemble]
    target_critics: CriticEnsemble
    return_scaler: ReturnScaler


@final
class IQL(Algorithm[IQLState]):
    name = "iql"
    summary = "Implicit Q-learning: advantage-weighted cloning that evaluates only logged actions."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.OFFLINE, action_kinds=ALL_ACTIONS)
    presets = {"paper": PAPER_OPTIONS}

    expectile: float = declare_option(0.8, "Expectile of the state value; 0.5 is the mean.", above=0, below=1)
    beta: float = declare_option(3.0, "Inverse temperature of the advantage weights.", at_least=0)
    max_weight: float = declare_option(100.0, "Upper limit of the advantage weights.", at_least=1)
    relative_advantage: bool = declare_option(True, "Standardize the advantages within each batch.")
    actor_schedule: LearningRateSchedule | None = declare_option(
        None, "Learning rate schedule of the actor. Default: --schedule."
    )
    value_learning: ValueLearningConfig = declare_group(ValueLearningConfig, policy_updates=12_000)
    optimizer: OptimizerConfig = declare_group(OptimizerConfig)

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> IQLState:
        config = self.value_learning
        policy = create_actor(task, config.hidden_sizes, config.activation, rng)
        actor = IQLActor(policy, np.zeros(task.action_space.size, np.float32))
        value_network = config.create_state_value_network(task, rng)
        critics = config.create_twin_critics(task, rng)
        actor_optimizer = self.optimizer.replace_options(
            schedule=self.actor_schedule or self.optimizer.schedule
        )
        critic_learning_rate = config.effective_critic_learning_rate
        return IQLState(
            actor=actor_optimizer.create_train_state(actor, config.learning_rate),
            value_network=self.optimizer.create_train_state(value_network, critic_learning_rate),
            critics=self.optimizer.create_train_state(critics, critic_learning_rate),
            target_critics=critics,
            return_scaler=config.create_return_scaler(task),
        )

    def get_phases(self) -> list[TrainingPhase[IQLState]]:
        return [self.value_learning.create_policy_phase(self.update_state)]

    def build_policy(self, state: IQLState) -> Policy:
        return state.actor.network.policy

    def update_state(
        self, state: IQLState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[IQLState, Metrics]:
        action_value = state.target_critics(batch.obs, batch.action).min(0)
        value_network, (advantage, value_metrics) = state.value_network.apply_gradient_step(
            lambda network: self.compute_value_loss(network, batch, action_value), step
        )
        actor, actor_metrics = state.actor.apply_gradient_step(
            lambda network: self.compute_actor_loss(network, batch, advantage), step
        )
        next_value = value_network.network(batch.next_obs)[0]
        critics, critic_metrics = update_critics_on_log(
            state.critics, state.return_scaler, batch, next_value, step
        )
        target_rate = self.value_learning.target_rate
        target_critics = update_target_network(state.target_critics, critics.network, target_rate)
        state = IQLState(actor, value_network, critics, target_critics, state.return_scaler)
        return state, value_metrics | actor_metrics | critic_metrics

    def compute_value_loss(
        self, value_network: CriticEnsemble, batch: Transition, action_value: Array
    ) -> tuple[Array, tuple[Array, Metrics]]:
        """Return the expectile loss, and as auxiliary outputs the advantages and the metrics."""
        advantage = action_value - value_network(batch.obs)[0]
        loss = jnp.mean(jnp.where(advantage > 0, self.expectile, 1 - self.expectile) * advantage**2)
        return loss, (advantage, {"value_loss": loss})

    def compute_actor_loss(
        self, actor: IQLActor, batch: Transition, advantage: Array
    ) -> tuple[Array, Metrics]:
        if self.relative_advantage:
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-6)
        weight = jnp.exp(jnp.minimum(self.beta * advantage, np.log(self.max_weight)))
        loss = -jnp.mean(weight * actor.compute_log_likelihood(batch.obs, batch.action))
        return loss, {"actor_loss": loss}
