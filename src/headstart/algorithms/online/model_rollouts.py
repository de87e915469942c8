"""Synthetic transitions from a learned ensemble (after MBPO: Janner et al. 2019; arXiv 1906.08253).

A batch of rollouts advances one step with each update, so there is no buffer of stale synthetic data.
A transition's loss weight falls with the ensemble's training error and with its members' disagreement.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.online.base import compute_statistics_rate
from headstart.core.config import Config, declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.spaces import flatten_observation, get_subspaces, unflatten_observation
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, UpdateStep
from headstart.dynamics.base import DynamicsModel, StepPrediction
from headstart.dynamics.config import EnsembleConfig
from headstart.dynamics.ensemble import Ensemble
from headstart.networks.layers import Scaler
from headstart.networks.normalizers import ObservationNormalizer, update_moments
from headstart.networks.optimizer import OptimizerConfig, TrainState, update_running_mean
from headstart.networks.returns import RewardNormalizer
from headstart.parallel.process_group import all_reduce_max, all_reduce_min

RANGE_MARGIN = 0.02  # The fraction of the real observations' range by which predictions may exceed it.
# A rollout restarts from a real observation unless its step exceeds both of these.
MIN_SURVIVAL_PROBABILITY = 0.5
MIN_ROLLOUT_WEIGHT = 0.1


@register_schema("online.model_rollout_state")
class ModelRolloutState(NamedTuple):
    ensemble: TrainState[Ensemble]
    change_moments: Scaler  # Of the change of the flattened observation over one real step.
    obs_bounds: Any  # The minimum and maximum of the real observations, with the shape (2, observation).
    mean_model_loss: Any  # Over recent updates.
    obs: dict[str, Any]  # The current observation of each rollout.
    is_initialized: Any  # False until `obs` has been set from a real batch.


class MixedBatch(NamedTuple):
    """Real transitions, followed by one synthetic transition per rollout."""

    transitions: Transition
    weight: Array  # The loss weight of each transition, with mean 1.
    mean_rollout_weight: Array  # Of the synthetic transitions, relative to a real one.


class ModelRolloutConfig(Config):
    """Options of the rollouts and of the ensemble that simulates them."""

    rollout_count: int = declare_option(
        0, "Synthetic transitions from learned models that are added to a batch.", key="imagined", at_least=0
    )
    horizon: int = declare_option(50, "Maximum model steps from one real observation.", at_least=1)
    error_tolerance: float = declare_option(
        0.1,
        "Squared model error, in variances, at which a synthetic transition's weight is 1/e.",
        key="model_tolerance",
        above=0,
    )
    uncertainty_penalty: float = declare_option(
        1.0, "Penalty on the members' disagreement, in reward stds.", key="model_pessimism", at_least=0
    )
    ensemble: EnsembleConfig = declare_group(
        EnsembleConfig, model_batch_size=64, model_learning_rate=5e-3, model_weight_decay=0.0
    )

    @property
    def real_row_count(self) -> int:
        """The one-step real transitions that each update needs, to fit the ensemble and restart rollouts."""
        if not self.rollout_count:
            return 0
        return max(self.rollout_count, self.ensemble.member_count * self.ensemble.batch_size)

    def initialize_state(
        self, task: TaskSpec, optimizer: OptimizerConfig, rng: np.random.Generator
    ) -> ModelRolloutState:
        # No failure output, so that the shape of a checkpoint does not depend on the log's failures.
        task = replace(task, statistics=replace(task.statistics, has_failures=False))
        ensemble = self.ensemble.create_train_state(task, optimizer, rng)
        obs = {
            key: np.zeros((self.rollout_count, *subspace.shape), np.float32)
            for key, subspace in get_subspaces(task.observation_space).items()
        }
        return ModelRolloutState(
            ensemble=ensemble,
            change_moments=ensemble.network.change_scaler,
            obs_bounds=np.outer([1e30, -1e30], ensemble.network.state_scaler.std).astype(np.float32),
            mean_model_loss=np.ones((), np.float32),
            obs=obs,
            is_initialized=np.zeros(self.rollout_count, bool),
        )

    def update_ensemble(
        self,
        state: ModelRolloutState,
        normalizer: ObservationNormalizer,
        reward_normalizer: RewardNormalizer,
        batch: Transition,
        step: UpdateStep,
    ) -> tuple[ModelRolloutState, Metrics]:
        """Refresh the ensemble's statistics, and take one gradient step on the last rows of `batch`."""
        state = _update_statistics(state, normalizer, reward_normalizer, batch, step)
        batch_shape = member_count, batch_size = self.ensemble.batch_shape
        member_batches = jax.tree.map(
            lambda leaf: leaf[-member_count * batch_size :].reshape(*batch_shape, *leaf.shape[1:]), batch
        )
        ensemble, metrics = self.ensemble.update_ensemble(state.ensemble, member_batches, step)
        has_varying_reward = reward_normalizer.reward_moments.std > 0
        loss = metrics["dynamics_loss"] + metrics["end_loss"] + metrics["reward_loss"] * has_varying_reward
        mean_loss = update_running_mean(state.mean_model_loss, loss, step)
        return state._replace(ensemble=ensemble, mean_model_loss=mean_loss), metrics

    def advance_rollouts(
        self,
        state: ModelRolloutState,
        action: Array,
        real_batch: Transition,
        batch_size: int,
        step: UpdateStep,
    ) -> tuple[ModelRolloutState, MixedBatch]:
        """Apply one encoded `action` per rollout, each in its own ensemble member.

        The mixed batch starts with the first `batch_size` rows of `real_batch`. Rollouts restart from
        its last `rollout_count` rows.
        """
        ensemble, rollout_indices = state.ensemble.network, np.arange(self.rollout_count)
        model_state, predictions = _predict_in_all_members(ensemble, state.obs, action)
        change_variance = ensemble.change_scaler(predictions.next_state - model_state).var(0, ddof=1).mean(-1)
        disagreement = change_variance + ensemble.reward_scaler(predictions.reward).var(0, ddof=1)
        rollout_weight = state.is_initialized * jnp.exp(
            -(state.mean_model_loss + disagreement) / self.error_tolerance
        )

        member_indices = rollout_indices % ensemble.member_count
        next_state, reward, survival, _ = (array[member_indices, rollout_indices] for array in predictions)
        reward -= self.uncertainty_penalty * ensemble.reward_scaler.std * jnp.sqrt(disagreement)
        next_obs = unflatten_observation(ensemble.observation_space, ensemble.decode_observation(next_state))
        synthetic_batch = Transition(
            state.obs,
            action,
            reward,
            next_obs,
            terminated=1 - survival,
            failed=_estimate_failure_probability(1 - survival, real_batch),
            discount=real_batch.discount[-self.rollout_count :],
        )
        transitions = jax.tree.map(
            lambda real, synthetic: jnp.concatenate([real[:batch_size], synthetic]),
            real_batch._replace(replay_index=None, is_relabeled=None, original_obs=None),
            synthetic_batch,
        )
        weight = jnp.concatenate([jnp.ones(batch_size), rollout_weight])

        is_within_horizon = (rollout_indices + step.update_count) % self.horizon > 0
        continues = (
            is_within_horizon & (survival > MIN_SURVIVAL_PROBABILITY) & (rollout_weight > MIN_ROLLOUT_WEIGHT)
        )

        def continue_or_restart(predicted: Array, real: Array) -> Array:
            mask = continues.reshape(-1, *[1] * (predicted.ndim - 1))
            return jnp.where(mask, predicted, real[-self.rollout_count :])

        state = state._replace(
            obs=jax.tree.map(continue_or_restart, next_obs, real_batch.obs),
            is_initialized=jnp.ones_like(continues),
        )
        return state, MixedBatch(transitions, weight / weight.mean(), rollout_weight.mean())


def _predict_in_all_members(model: DynamicsModel, obs: Any, action: Array) -> tuple[Array, StepPrediction]:
    """Return the model state of `obs` and its prediction, both with the leading axes (member, rollout)."""
    state, features = model.encode_observation(obs), model.action_space.compute_features(action)
    state = jnp.broadcast_to(state, (model.member_count, *state.shape))
    return state, model.predict_step(state, jnp.broadcast_to(features, (model.member_count, *features.shape)))


def _estimate_failure_probability(termination_probability: Array, real_batch: Transition) -> Array | None:
    """Assume that a synthetic termination is a failure as often as a termination in `real_batch` is."""
    if real_batch.failed is None:
        return None
    return termination_probability * real_batch.failed.sum() / jnp.maximum(real_batch.terminated.sum(), 1)


def _update_statistics(
    state: ModelRolloutState,
    normalizer: ObservationNormalizer,
    reward_normalizer: RewardNormalizer,
    batch: Transition,
    step: UpdateStep,
) -> ModelRolloutState:
    """Add `batch` to the running statistics, and copy them into the ensemble's scalers and bounds."""
    obs = flatten_observation(normalizer.observation_space, batch.obs, jnp)
    next_obs = flatten_observation(normalizer.observation_space, batch.next_obs, jnp)
    rate = compute_statistics_rate(step.update_count)
    change_moments = update_moments(state.change_moments, next_obs - obs, rate)
    state_scaler = jax.tree.map(lambda moment: moment[: obs.shape[-1]], normalizer.vector_scaler)
    all_obs = jnp.concatenate([obs, next_obs])
    low = jnp.minimum(state.obs_bounds[0], all_reduce_min(all_obs.min(0)))
    high = jnp.maximum(state.obs_bounds[1], all_reduce_max(all_obs.max(0)))
    margin = RANGE_MARGIN * (high - low)
    network = eqx.tree_at(
        lambda ensemble: (
            ensemble.state_scaler,
            ensemble.change_scaler,
            ensemble.reward_scaler,
            ensemble.state_bounds,
            ensemble.reward_bounds,
            ensemble.transition_count,
        ),
        state.ensemble.network,
        (
            state_scaler,
            Scaler(change_moments.mean / state_scaler.std, change_moments.std / state_scaler.std),
            reward_normalizer.reward_moments,
            state_scaler(jnp.stack([low - margin, high + margin])),
            jnp.stack([reward_normalizer.min_reward, reward_normalizer.max_reward]),
            step.update_count + 1.0,
        ),
    )
    return state._replace(
        ensemble=state.ensemble.replace_network(network),
        change_moments=change_moments,
        obs_bounds=jnp.stack([low, high]),
    )
