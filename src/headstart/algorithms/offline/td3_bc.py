"""TD3+BC (Fujimoto, Gu 2021; arXiv 2106.06860), and ReBRAC (Tarasov et al. 2023; arXiv 2305.09836).

TD3 on a log, with a behavior cloning term in the actor's loss. The paper normalizes the value term
by the mean |Q|, which changes if a constant is added to the reward. By default it is normalized by
the gradient of Q in the action, and the cloning term is the root mean squared distance from the
logged actions. The policy then deviates further where the logged actions vary more.
"""

from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from headstart.algorithms.base import CONTINUOUS_ACTIONS, Algorithm, AlgorithmCapabilities, AlgorithmFamily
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
from headstart.networks.actors import DeterministicActor
from headstart.networks.critics import CriticEnsemble
from headstart.networks.optimizer import OptimizerConfig, TrainState, update_target_network
from headstart.networks.returns import ReturnScaler
from headstart.policies.base import Policy

PAPER_OPTIONS = COMMON_PAPER_OPTIONS | dict(
    balance="value", alpha=2.5, target_noise=0.2, noise_limit=0.5, policy_delay=2
)
REBRAC_OPTIONS = PAPER_OPTIONS | dict(
    hidden=(256,) * 3, layer_norm=True, batch_size=1024, learning_rate=1e-3,
    alpha=1.0, actor_penalty=0.01, critic_penalty=0.01, penalty_over_commands="sum", actor_critic="min",
)  # fmt: skip


@register_schema("td3_bc.state")
class TD3BCState(NamedTuple):
    actor: TrainState[DeterministicActor]
    critics: TrainState[CriticEnsemble]
    target_actor: DeterministicActor
    target_critics: CriticEnsemble
    actor_loss: Any  # Of the latest actor update, reported also by the updates in between.
    return_scaler: ReturnScaler


@final
class TD3BC(Algorithm[TD3BCState]):
    name = "td3-bc"
    summary = "TD3 with a behavior cloning term that keeps the policy near the logged actions."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.OFFLINE, action_kinds=CONTINUOUS_ACTIONS)
    presets = {"paper": PAPER_OPTIONS, "rebrac": REBRAC_OPTIONS}

    value_normalization: Literal["slope", "value"] = declare_option(
        "slope", "Divide the actor's value term by the action gradient of Q, or by |Q|.", key="balance"
    )
    alpha: float = declare_option(
        0.8, "Weight of the value term. With --balance slope, 1 removes the constraint.", at_least=0
    )
    actor_penalty: float = declare_option(1.0, "Weight of the actor's distance from the log.", at_least=0)
    critic_penalty: float = declare_option(
        0.0, "Weight of the next action's distance from the log, in the TD target.", at_least=0
    )
    distance_reduction: Literal["mean", "sum"] = declare_option(
        "mean", "Reduction of squared distances over action dimensions.", key="penalty_over_commands"
    )
    actor_objective: Literal["first", "min"] = declare_option(
        "first", "The actor maximizes the first critic, or the minimum of both.", key="actor_critic"
    )
    target_noise: float = declare_option(
        0.2, "Standard deviation of the target policy's smoothing noise, in [-1, 1].", at_least=0
    )
    noise_limit: float = declare_option(0.5, "Largest magnitude of the smoothing noise.", at_least=0)
    policy_delay: int = declare_option(2, "Critic updates per actor and target update.", at_least=1)
    value_learning: ValueLearningConfig = declare_group(ValueLearningConfig)
    optimizer: OptimizerConfig = declare_group(OptimizerConfig)

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> TD3BCState:
        config = self.value_learning
        actor = DeterministicActor(task, config.hidden_sizes, config.activation, rng)
        critics = config.create_twin_critics(task, rng)
        return TD3BCState(
            actor=self.optimizer.create_train_state(actor, config.learning_rate),
            critics=self.optimizer.create_train_state(critics, config.effective_critic_learning_rate),
            target_actor=actor,
            target_critics=critics,
            actor_loss=np.zeros((), np.float32),
            return_scaler=config.create_return_scaler(task),
        )

    def get_phases(self) -> list[TrainingPhase[TD3BCState]]:
        return [self.value_learning.create_policy_phase(self.update_state)]

    def build_policy(self, state: TD3BCState) -> Policy:
        return state.actor.network

    def update_state(
        self, state: TD3BCState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[TD3BCState, Metrics]:
        next_value = self.compute_next_value(state, batch, key)
        critics, metrics = update_critics_on_log(state.critics, state.return_scaler, batch, next_value, step)
        state = jax.lax.cond(
            step.update_count % self.policy_delay == 0,
            lambda current: self._update_actor_and_targets(current, batch, step),
            lambda current: current,
            state._replace(critics=critics),
        )
        return state, metrics | {"actor_loss": state.actor_loss}

    def compute_next_value(self, state: TD3BCState, batch: Transition, key: Array) -> Array:
        """Return the lower target critic's value of the smoothed target action, minus `critic_penalty`."""
        actor = state.target_actor
        noise = self.target_noise * jax.random.normal(key, batch.action.shape)
        noise = noise.clip(-self.noise_limit, self.noise_limit) * actor.output_scaler.std
        action = (actor.compute_encoded_action(batch.next_obs) + noise).clip(-1, 1)
        value = state.target_critics(batch.next_obs, action).min(0)
        if not self.critic_penalty:
            return value
        # `next_action` is NaN at the last step of an episode.
        distance = jnp.nan_to_num(self._compute_squared_distance(actor, action, batch.next_action))
        return value - self.critic_penalty * distance

    def compute_actor_loss(
        self, actor: DeterministicActor, critics: CriticEnsemble, batch: Transition
    ) -> tuple[Array, Array]:
        """Return the loss, and the loss again as the auxiliary output."""
        action = actor.compute_encoded_action(batch.obs)
        if self.actor_objective == "first":
            critics = critics.select_head(0)
        value, pullback = jax.vjp(lambda actions: critics(batch.obs, actions).min(0), stop_gradient(action))
        (action_gradient,) = pullback(jnp.ones_like(value))
        # This equals the mean value and has its gradient, without a second pass through the critics.
        objective = jnp.mean((action_gradient * (action - stop_gradient(action))).sum(-1) + value)
        distance = self._compute_squared_distance(actor, action, batch.action).mean()
        if self.value_normalization == "value":
            normalizer = abs(value).mean()
        else:
            rms_gradient = jnp.sqrt(jnp.mean((action_gradient * actor.output_scaler.std) ** 2))
            normalizer = rms_gradient * action.shape[-1]
            objective, distance = objective - value.mean(), jnp.sqrt(distance + 1e-12)
        loss = self.actor_penalty * distance - self.alpha * objective / (normalizer + 1e-12)
        return loss, loss

    def _update_actor_and_targets(self, state: TD3BCState, batch: Transition, step: UpdateStep) -> TD3BCState:
        critics, target_rate = state.critics.network, self.value_learning.target_rate
        actor, actor_loss = state.actor.apply_gradient_step(
            lambda network: self.compute_actor_loss(network, critics, batch), step
        )
        return state._replace(
            actor=actor,
            target_actor=update_target_network(state.target_actor, actor.network, target_rate),
            target_critics=update_target_network(state.target_critics, critics, target_rate),
            actor_loss=actor_loss,
        )

    def _compute_squared_distance(
        self, actor: DeterministicActor, action: Array, logged_action: Array
    ) -> Array:
        squares = ((action - logged_action.clip(-1, 1)) / actor.output_scaler.std) ** 2
        return squares.sum(-1) if self.distance_reduction == "sum" else squares.mean(-1)
