"""CQL: conservative Q-learning (Kumar, Zhou, Tucker, Levine 2020; arXiv 2006.04779).

Soft actor-critic with a penalty on the conservative gap: the soft maximum of Q over sampled actions
minus Q of the logged action. With discrete actions the policy is greedy and the soft maximum is
exact. By default the gap's weight is proportional to the critics' squared TD error, because no
fixed weight suits both accurate and inaccurate critics.
"""

from dataclasses import replace
from typing import Any, Literal, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import ALL_ACTIONS, Algorithm, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.offline.value_learning import COMMON_PAPER_OPTIONS, ValueLearningConfig
from headstart.core.config import declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionKind, ActionSpace
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.networks.actors import GaussianActor, GreedyActor
from headstart.networks.critics import CriticEnsemble, compute_critic_loss, gather_action_values
from headstart.networks.encoders import ObservationEncoder
from headstart.networks.optimizer import (
    OptimizerConfig,
    TrainState,
    update_running_mean,
    update_target_network,
)
from headstart.networks.returns import ReturnScaler, blend_min_max
from headstart.policies.base import Policy

BACKUP_SAMPLE_COUNT = 10
MAX_CACHED_ACTIVATIONS = 2**18  # Per layer. Larger batches are split to fit the CPU cache.
GAP_WEIGHT_PER_SQUARED_ERROR = 0.04
MAX_ADAPTIVE_GAP_WEIGHT = 30.0
MAX_LOG_MULTIPLIER = np.log(1e6)
PAPER_OPTIONS = COMMON_PAPER_OPTIONS | dict(
    hidden=(256,) * 3, policy_updates=300_000, policy_bc_steps=40_000, learning_rate=1e-4,
    critic_learning_rate=3e-4, num_random=10, min_q_weight=5.0, temp=1.0, with_lagrange=True,
    deterministic_backup=False, initial_alpha=1.0, entropy_per_command=-1.0,
)  # fmt: skip
CORL_OPTIONS = PAPER_OPTIONS | dict(
    policy_updates=1_000_000, policy_bc_steps=0, learning_rate=3e-5, min_q_weight=10.0, with_lagrange=False,
    deterministic_backup=True,
)  # fmt: skip


class ActionProposals(NamedTuple):
    """Sampled actions for the soft maximum, with the leading axes (batch, proposal)."""

    actions: Array
    log_densities: Array


@register_schema("cql.state")
class CQLState(eqx.Module):
    actor: TrainState[GaussianActor] | None  # None for discrete actions.
    log_alpha: TrainState[Any]  # The log of the entropy weight.
    log_multiplier: TrainState[Any]  # The log of the gap's Lagrange multiplier.
    critics: TrainState[CriticEnsemble]
    target_critics: CriticEnsemble
    mean_squared_td_error: Any  # A running mean, per critic.
    return_scaler: ReturnScaler
    action_space: ActionSpace = eqx.field(static=True)


@final
class CQL(Algorithm[CQLState]):
    name = "cql"
    summary = "Conservative Q-learning: penalizes the values of actions that are not in the log."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.OFFLINE, action_kinds=ALL_ACTIONS)
    presets = {"paper": PAPER_OPTIONS, "corl": CORL_OPTIONS}

    backup_type: Literal["min", "max", "medium", "sampled-max"] = declare_option(
        "min",
        "Next value: the lower critic, the higher, a blend, or the best of 10 sampled actions.",
        key="type_q_backup",
    )
    backup_min_weight: float = declare_option(
        0.75, "Weight of the lower critic in the medium backup.", key="q_backup_lmbda", at_least=0, at_most=1
    )
    deterministic_backup: bool = declare_option(True, "Omit the entropy bonus from the backup.")
    min_q_version: int = declare_option(
        3, "3 importance-weights the sampled actions; 2 does not.", at_least=2, at_most=3
    )
    gap_weight: float | None = declare_option(
        None,
        "Weight of the conservative gap. Default: proportional to the squared TD error.",
        key="min_q_weight",
        at_least=0,
    )
    gap_temperature: float = declare_option(
        1.0, "Temperature of the gap's soft maximum.", key="temp", above=0
    )
    samples_per_proposal: int = declare_option(
        1, "Actions sampled from each of the three proposal distributions.", key="num_random", at_least=1
    )
    with_lagrange: bool = declare_option(
        False, "Tune a Lagrange multiplier that holds the weighted gap at --lagrange-thresh."
    )
    lagrange_threshold: float = declare_option(
        2.0, "Target of the weighted gap under --with-lagrange.", key="lagrange_thresh", at_least=0
    )
    td_loss_weight: float = declare_option(
        1.0, "Weight of the TD loss; the gap gets 2 minus this.", key="explore", at_least=0, at_most=2
    )
    cloning_updates: int = declare_option(
        0, "Initial updates in which the actor clones the log.", key="policy_bc_steps", at_least=0
    )
    entropy_tuning: bool = declare_option(True, "Tune the entropy weight toward a target entropy.")
    initial_alpha: float = declare_option(0.1, "Initial entropy weight; constant without tuning.", above=0)
    target_entropy: float | None = declare_option(
        None, "Total target entropy. Default: derived from --entropy-per-command."
    )
    entropy_per_action: float = declare_option(
        -3.0, "Target entropy per action dimension.", key="entropy_per_command"
    )
    value_learning: ValueLearningConfig = declare_group(
        ValueLearningConfig, policy_updates=12_000, learning_rate=1e-3, critic_learning_rate=3e-3
    )
    optimizer: OptimizerConfig = declare_group(OptimizerConfig)

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> CQLState:
        config, create_train_state = self.value_learning, self.optimizer.create_train_state
        actor = None
        if task.action_space.kind is ActionKind.CONTINUOUS:
            network = GaussianActor(task, config.hidden_sizes, config.activation, rng)
            actor = create_train_state(network, config.learning_rate)
        critics = config.create_twin_critics(task, rng)
        return CQLState(
            actor=actor,
            log_alpha=create_train_state(np.log(self.initial_alpha, dtype=np.float32), config.learning_rate),
            log_multiplier=create_train_state(
                np.zeros((), np.float32), config.effective_critic_learning_rate
            ),
            critics=create_train_state(critics, config.effective_critic_learning_rate),
            target_critics=critics,
            mean_squared_td_error=np.zeros((), np.float32),
            return_scaler=config.create_return_scaler(task),
            action_space=task.action_space,
        )

    def get_phases(self) -> list[TrainingPhase[CQLState]]:
        return [self.value_learning.create_policy_phase(self.update_state)]

    def build_policy(self, state: CQLState) -> Policy:
        if state.actor is not None:
            return state.actor.network
        critic = state.critics.network.select_head(0)
        assert isinstance(critic.encoder, ObservationEncoder)
        return GreedyActor(critic.encoder, critic.network, state.action_space)

    def update_state(
        self, state: CQLState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[CQLState, Metrics]:
        actor_key, backup_key, proposal_key = jax.random.split(key, 3)
        actor_metrics: Metrics = {}
        if state.actor is not None:
            state, actor_metrics = self.update_actor(state, batch, step, actor_key)
        critics, metrics = self._update_critics(state, batch, step, backup_key, proposal_key)
        if self.with_lagrange:
            metrics["multiplier"] = jnp.exp(state.log_multiplier.network)
            state = replace(state, log_multiplier=self._update_multiplier(state, metrics["gap"], step))
        target_rate, squared_td_error = self.value_learning.target_rate, metrics["critic_loss"] / 2
        state = replace(
            state,
            critics=critics,
            target_critics=update_target_network(state.target_critics, critics.network, target_rate),
            mean_squared_td_error=update_running_mean(state.mean_squared_td_error, squared_td_error, step),
        )
        return state, actor_metrics | metrics

    def update_actor(
        self, state: CQLState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[CQLState, Metrics]:
        """Update the entropy weight, then the actor."""
        assert state.actor is not None
        log_alpha = state.log_alpha
        if self.entropy_tuning:
            log_alpha = self._update_entropy_weight(log_alpha, state.actor.network, batch, step, key)
        alpha = jnp.exp(log_alpha.network)

        def compute_loss(actor: GaussianActor) -> tuple[Array, Metrics]:
            distribution = actor.compute_distribution(batch.obs)
            action, log_density = distribution.sample(key)
            objective = state.critics.network(batch.obs, action).min(0)
            if self.cloning_updates:
                is_cloning = step.update_count < self.cloning_updates
                objective = jnp.where(is_cloning, distribution.log_density(batch.action), objective)
            loss = jnp.mean(alpha * log_density - objective)
            return loss, {"actor_loss": loss, "entropy": -log_density.mean(), "alpha": alpha}

        actor, metrics = state.actor.apply_gradient_step(compute_loss, step)
        return replace(state, actor=actor, log_alpha=log_alpha), metrics

    def compute_next_value(
        self, state: CQLState, batch: Transition, key: Array
    ) -> tuple[Array, Array | float]:
        """Return the target critics' value of the next state, and the mean entropy bonus that it includes."""
        obs, target_critics = batch.next_obs, state.target_critics
        is_sampled_max = self.backup_type == "sampled-max"
        min_weight = {"max": 0, "medium": self.backup_min_weight}.get(self.backup_type, 1)
        if state.actor is None:
            values = target_critics.compute_outputs(obs)
            greedy_action = state.critics.network.select_head(0).compute_outputs(obs)[0].argmax(-1)
            best_values = values.max(-1) if is_sampled_max else gather_action_values(values, greedy_action)
            return blend_min_max(best_values, min_weight), 0
        distribution = state.actor.network.compute_distribution(obs)
        if is_sampled_max:
            return target_critics(obs, distribution.sample(key, BACKUP_SAMPLE_COUNT)[0]).max(1).min(0), 0
        action, log_density = distribution.sample(key)
        bonus_weight = 0 if self.deterministic_backup else 1
        entropy_bonus = -jnp.exp(state.log_alpha.network) * log_density * bonus_weight
        return blend_min_max(target_critics(obs, action), min_weight) + entropy_bonus, entropy_bonus.mean()

    def compute_gaps(
        self, critics: CriticEnsemble, batch: Transition, proposals: ActionProposals | None
    ) -> tuple[Array, Array]:
        """Return the logged actions' values, of shape (head, batch), and each head's mean gap."""
        temperature = self.gap_temperature
        if proposals is None:
            values = critics.compute_outputs(batch.obs)
            logged_values = gather_action_values(values, batch.action)
            logits = values.swapaxes(1, 2) / temperature
        else:
            actions, log_densities = (array.swapaxes(0, 1) for array in proposals)
            values = critics(batch.obs, jnp.concatenate([batch.action[None], actions]))
            logged_values, logits = values[:, 0], values / temperature
            if self.min_q_version == 3:
                logits = logits[:, 1:] - log_densities
        return logged_values, (temperature * jax.nn.logsumexp(logits, 1) - logged_values).mean(1)

    def sample_proposals(self, actor: GaussianActor, batch: Transition, key: Array) -> ActionProposals:
        """Sample uniform actions, and the policy's actions at `batch.obs` and at `batch.next_obs`."""
        uniform_key, current_key, next_key = jax.random.split(key, 3)
        shape = (self.samples_per_proposal, *batch.action.shape)
        # The uniform range is all of [-1, 1], unless the log uses only a small part of it.
        scaler = actor.output_scaler
        low, high = (jnp.clip(jnp.tanh(scaler.mean) + offset * scaler.std, -1, 1) for offset in (-2, 2))
        samples = [
            (
                jax.random.uniform(uniform_key, shape, minval=low, maxval=high),
                jnp.full(shape[:-1], -jnp.log(high - low).sum()),
            ),
            actor.compute_distribution(batch.obs).sample(current_key, self.samples_per_proposal),
            actor.compute_distribution(batch.next_obs).sample(next_key, self.samples_per_proposal),
        ]
        actions, log_densities = (jnp.concatenate(arrays) for arrays in zip(*samples, strict=True))
        return ActionProposals(actions.swapaxes(0, 1), log_densities.swapaxes(0, 1))

    def _update_critics(
        self, state: CQLState, batch: Transition, step: UpdateStep, backup_key: Array, proposal_key: Array
    ) -> tuple[TrainState[CriticEnsemble], Metrics]:
        next_value, entropy_bonus = self.compute_next_value(state, batch, backup_key)
        target = state.return_scaler.compute_target(batch, next_value)
        multiplier = jnp.exp(state.log_multiplier.network)
        adaptive_weight = GAP_WEIGHT_PER_SQUARED_ERROR * state.mean_squared_td_error
        adaptive_weight = jnp.minimum(adaptive_weight, MAX_ADAPTIVE_GAP_WEIGHT)
        gap_weight = adaptive_weight if self.gap_weight is None else self.gap_weight
        proposals, actions_per_row = None, 1
        if state.actor is not None:
            proposals = self.sample_proposals(state.actor.network, batch, proposal_key)
            actions_per_row += 3 * self.samples_per_proposal

        def compute_loss(
            critics: CriticEnsemble, microbatch: tuple[Transition, Array, ActionProposals | None]
        ) -> tuple[Array, Metrics]:
            transitions, targets, proposed_actions = microbatch
            logged_values, gaps = self.compute_gaps(critics, transitions, proposed_actions)
            td_loss, weighted_gaps = compute_critic_loss(logged_values, targets), gap_weight * gaps
            loss = (
                self.td_loss_weight * td_loss + (2 - self.td_loss_weight) * multiplier * weighted_gaps.sum()
            )
            value_metrics = state.return_scaler.compute_value_metrics(logged_values, entropy_bonus)
            return loss, {"critic_loss": td_loss, "gap": weighted_gaps.mean()} | value_metrics

        config = self.value_learning
        activation_count = config.batch_size * actions_per_row * max(config.hidden_sizes, default=1)
        microbatch_count = 2 ** (activation_count // MAX_CACHED_ACTIVATIONS).bit_length()
        return state.critics.apply_microbatch_gradient_step(
            compute_loss, (batch, target, proposals), microbatch_count, step
        )

    def _update_multiplier(self, state: CQLState, gap: Array, step: UpdateStep) -> TrainState[Any]:
        excess = gap - self.lagrange_threshold
        updated, _ = state.log_multiplier.apply_gradient_step(
            lambda log_multiplier: (-jnp.exp(log_multiplier) * excess, None), step
        )
        return updated.replace_network(jnp.minimum(updated.network, MAX_LOG_MULTIPLIER))

    def _update_entropy_weight(
        self,
        log_alpha: TrainState[Any],
        actor: GaussianActor,
        batch: Transition,
        step: UpdateStep,
        key: Array,
    ) -> TrainState[Any]:
        # The default target is relative to the range of actions that the log uses.
        default_target = (jnp.log(actor.output_scaler.std) + self.entropy_per_action).sum()
        target_entropy = default_target if self.target_entropy is None else self.target_entropy
        shortfall = actor.compute_distribution(batch.obs).sample(key)[1].mean() + target_entropy
        return log_alpha.apply_gradient_step(lambda value: (-value * shortfall, None), step)[0]
