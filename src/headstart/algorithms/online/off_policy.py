"""The base of the model-free online algorithms: it normalizes each batch, then calls their update."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.online.base import (
    EpisodeRecord,
    ExplorationCounters,
    OnlineAlgorithm,
    TrialPosition,
    compute_statistics_rate,
)
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import (
    HandoverConfig,
    NetworkConfig,
    NormalizationConfig,
    WeightAveragingConfig,
)
from headstart.algorithms.online.model_rollouts import ModelRolloutConfig, ModelRolloutState
from headstart.algorithms.online.policy_selection import (
    PolicySelectionConfig,
    PolicySelectionState,
    summarize_trials,
)
from headstart.core.config import declare_group, declare_option
from headstart.core.errors import InputError
from headstart.core.observation_keys import BASE_ACTION
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionKind, ActionSpace, Dict, get_subspaces
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.networks.normalizers import NormalizedInputPolicy, ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import OptimizerConfig
from headstart.networks.returns import RewardNormalizer
from headstart.policies.base import Policy
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.samplers import MixedHorizonSampler, Sampler


@register_schema("online.off_policy_state")
class OffPolicyState[Networks](NamedTuple):
    networks: Networks
    normalizer: ObservationNormalizer
    reward_normalizer: RewardNormalizer
    rollout_state: ModelRolloutState | None  # None without model rollouts.
    averaged_actor: Any  # None without weight averaging.
    selection_state: PolicySelectionState | None = None  # None without evaluation trials.


def declare_batch_size(default: int) -> int:
    return declare_option(default, "Transitions per update.", is_common=True, at_least=1)


class OffPolicyAlgorithm[Networks](OnlineAlgorithm[OffPolicyState[Networks]]):
    """A subclass implements the four abstract methods, and redeclares groups to change their defaults."""

    network: NetworkConfig = declare_group(NetworkConfig)
    batch_size: int = declare_batch_size(128)
    optimizer: OptimizerConfig = declare_group(
        OptimizerConfig, schedule="inverse-root", max_gradient_norm=0.0
    )
    importance_exponent: float = declare_option(
        0.4,
        "Initial β of prioritized replay, which rises to 1 over --policy-updates.",
        key="weight_exponent",
        at_least=0,
        at_most=1,
    )
    normalization: NormalizationConfig = declare_group(NormalizationConfig)
    weight_averaging: WeightAveragingConfig = declare_group(WeightAveragingConfig)
    handover: HandoverConfig = declare_group(HandoverConfig)
    model_rollout: ModelRolloutConfig = declare_group(ModelRolloutConfig)

    @abstractmethod
    def create_networks(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> Networks: ...

    @abstractmethod
    def update_networks(
        self, networks: Networks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[Networks, Metrics]:
        """Run one update. The metrics include `TD_ERRORS`."""

    @abstractmethod
    def sample_actions(
        self, networks: Networks, obs: NormalizedObservation, counters: ExplorationCounters, key: Array
    ) -> Array:
        """Return encoded exploratory actions for a batch of observations."""

    @abstractmethod
    def get_actor(self, networks: Networks) -> Any:
        """Return a storable module that maps a `NormalizedObservation` to the greedy encoded action."""

    def get_policy_selection(self) -> PolicySelectionConfig | None:
        """Override to return the policy that trials against a base controller select, not the latest one."""
        return None

    @property
    def averages_weights(self) -> bool:
        return self.weight_averaging.fraction > 0

    @property
    def residual_radii(self) -> tuple[float, ...]:
        """The argument of `ObservationNormalizer`; empty if actions are not offsets from a base action."""
        return self.handover.radii

    def validate_options(self) -> None:
        if self.model_rollout.rollout_count and self.replay.priority_exponent:
            raise InputError(
                "--imagined needs uniform replay sampling, but --priority-exponent is "
                f"{self.replay.priority_exponent:g}. Give --priority-exponent 0."
            )

    def validate_task(self, task: TaskSpec) -> None:
        super().validate_task(task)
        if self.get_policy_selection() and BASE_ACTION not in get_subspaces(task.observation_space):
            raise InputError(
                f"{self.name} improves a controller. Give one with --controller, or a run with --init."
            )

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> OffPolicyState[Networks]:
        assert isinstance(task.observation_space, Dict), "expected the space of augmented observations"
        normalizer = ObservationNormalizer(
            task.observation_space,
            task.action_space,
            task.max_action_change,
            self.normalization.clip_limit,
            self.normalization.min_std,
            self.residual_radii,
        )
        networks = self.create_networks(normalizer, rng)
        rollout_state = None
        if self.model_rollout.rollout_count:
            rollout_state = self.model_rollout.initialize_state(task, self.optimizer, rng)
        averaged_actor = self.get_actor(networks) if self.averages_weights else None
        reward_normalizer = RewardNormalizer.create_empty()
        state = OffPolicyState(networks, normalizer, reward_normalizer, rollout_state, averaged_actor)
        if self.get_policy_selection() is None:
            return state
        return state._replace(
            selection_state=PolicySelectionState.from_policy(self._build_latest_policy(state))
        )

    def get_phases(self) -> Sequence[TrainingPhase[OffPolicyState[Networks]]]:
        batch_shape = (self.batch_size + self.model_rollout.real_row_count,)
        update_count = self.update_schedule.planned_update_count
        return (TrainingPhase("policy", update_count, batch_shape, self.update_state),)

    def build_policy(self, state: OffPolicyState[Networks]) -> Policy:
        if state.selection_state is None:
            return self._build_latest_policy(state)
        return state.selection_state.selected_policy

    def create_sampler(
        self, replay: ReplayBuffer, state: OffPolicyState[Networks], update_count: Array
    ) -> Sampler:
        return MixedHorizonSampler(replay, self.batch_size) if self.model_rollout.rollout_count else replay

    def select_actions(
        self,
        state: OffPolicyState[Networks],
        policy_states: Array,
        obs: dict[str, Array],
        counters: ExplorationCounters,
        key: Array,
    ) -> tuple[Array, Array]:
        normalizer = state.normalizer
        normalized_obs = normalizer(obs)
        actions = self.sample_actions(state.networks, normalized_obs, counters, key)
        if not normalizer.has_base_action:  # Actions are uniformly random until the first update.
            random_actions = _sample_uniform_actions(normalizer.action_space, normalized_obs, actions, key)
            actions = jnp.where(counters.update_count == 0, random_actions, actions)
        actions = normalizer.decode_action(actions, obs)
        if (selection_state := state.selection_state) is not None:
            _, candidate_actions = selection_state.candidate.compute_action(jnp.zeros(0), obs, None)
            actions = jnp.where(selection_state.is_in_trial, candidate_actions, actions)
        return policy_states, actions

    def update_state(
        self, state: OffPolicyState[Networks], batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[OffPolicyState[Networks], Metrics]:
        """Update the statistics, any ensemble, the networks and the averaged actor on one batch."""
        state = self.update_statistics(state, batch, step)
        weight = self.compute_importance_weights(batch, step)
        model_metrics: Metrics = {}
        if (rollout_state := state.rollout_state) is not None:
            key, action_key = jax.random.split(key)
            actions = self._sample_rollout_actions(state, rollout_state, step, action_key)
            rollout_state, model_metrics = self.model_rollout.update_ensemble(
                rollout_state, state.normalizer, state.reward_normalizer, batch, step
            )
            rollout_state, (batch, weight, model_metrics["trust"]) = self.model_rollout.advance_rollouts(
                rollout_state, actions, batch, self.batch_size, step
            )
        normalized_batch = self.normalize_batch(state, batch, weight)
        networks, metrics = self.update_networks(state.networks, normalized_batch, step, key)
        state = state._replace(networks=networks, rollout_state=rollout_state)
        if state.averaged_actor is not None:
            actor = self.weight_averaging.update_average(state.averaged_actor, self.get_actor(networks), step)
            state = state._replace(averaged_actor=actor)
        return state, metrics | model_metrics | {"reward": state.reward_normalizer.mean_reward}

    def update_statistics(
        self, state: OffPolicyState[Networks], batch: Transition, step: UpdateStep
    ) -> OffPolicyState[Networks]:
        """Add `batch` to the observation and reward statistics, and advance the handover."""
        normalizer, rate = state.normalizer, compute_statistics_rate(step.update_count)
        if self.normalization.standardizes_observations:
            normalizer = normalizer.update_statistics(batch.obs, rate)
        return state._replace(
            normalizer=self.handover.update_fraction(normalizer, step),
            reward_normalizer=state.reward_normalizer.update_statistics(batch, self.replay.discount, rate),
        )

    def normalize_batch(
        self, state: OffPolicyState[Networks], batch: Transition, weight: Any
    ) -> NormalizedBatch:
        """Normalize observations and rewards. `weight` is each transition's loss weight."""
        reward_normalizer, discount = state.reward_normalizer, self.replay.discount
        if batch.failed is not None:  # Added here, so that the reward statistics and models exclude it.
            lowest_return = reward_normalizer.compute_return_bounds(discount)[0]
            batch = batch._replace(reward=batch.reward + batch.failed * batch.discount * lowest_return)
        reward_scale = self.normalization.reward_scale
        if reward_scale == "auto":
            reward, return_bounds = reward_normalizer.normalize_rewards(batch, discount)
        else:
            reward = reward_scale * batch.reward
            return_bounds = reward_scale * reward_normalizer.compute_return_bounds(discount)
        return NormalizedBatch(
            obs=state.normalizer(batch.obs),
            action=batch.action,
            reward=reward,
            discount=batch.discount * (1 - batch.terminated),
            next_obs=state.normalizer(batch.next_obs),
            weight=weight,
            return_bounds=return_bounds if self.normalization.clips_targets else None,
            is_relabeled=batch.is_relabeled,
        )

    def compute_importance_weights(self, batch: Transition, step: UpdateStep) -> Any:
        """Return the weights that correct for prioritized sampling. The largest in the batch is 1."""
        if batch.sampling_probability is None:
            return 1.0
        exponent = self.importance_exponent + (1 - self.importance_exponent) * step.progress
        return (batch.sampling_probability.min() / batch.sampling_probability) ** exponent

    @property
    def handles_episode_end(self) -> bool:
        return self.get_policy_selection() is not None

    def handle_episode_end(
        self, state: OffPolicyState[Networks], episode: EpisodeRecord, rng: np.random.Generator
    ) -> OffPolicyState[Networks]:
        selection = self.get_policy_selection()
        if selection is None or state.selection_state is None:
            return state
        updated = selection.record_episode(state.selection_state, episode, self._build_latest_policy(state))
        return state if updated is state.selection_state else state._replace(selection_state=updated)

    def get_trial_position(self, state: OffPolicyState[Networks]) -> TrialPosition | None:
        return None if state.selection_state is None else state.selection_state.trial_position

    def summarize_trials(
        self, state: OffPolicyState[Networks], episodes: Sequence[EpisodeRecord]
    ) -> dict[str, Any]:
        return {} if state.selection_state is None else summarize_trials(state.selection_state, episodes)

    def _build_latest_policy(self, state: OffPolicyState[Networks]) -> Policy:
        actor = self.get_actor(state.networks) if state.averaged_actor is None else state.averaged_actor
        return NormalizedInputPolicy(state.normalizer, actor)

    def _sample_rollout_actions(
        self, state: OffPolicyState[Networks], rollout_state: ModelRolloutState, step: UpdateStep, key: Array
    ) -> Array:
        counters = ExplorationCounters(
            step_count=step.update_count / self.update_schedule.updates_per_step,
            episode_index=np.zeros(self.model_rollout.rollout_count, np.int32),
        )
        return self.sample_actions(state.networks, state.normalizer(rollout_state.obs), counters, key)


def _sample_uniform_actions(
    action_space: ActionSpace, obs: NormalizedObservation, template: Array, key: Array
) -> Array:
    """Return uniformly random encoded actions with the shape and the dtype of `template`."""
    sample = jax.random.uniform(key, template.shape)
    if action_space.kind is ActionKind.CONTINUOUS:
        return obs.map_action(2 * sample - 1).astype(template.dtype)
    return (sample * action_space.size).astype(template.dtype)
