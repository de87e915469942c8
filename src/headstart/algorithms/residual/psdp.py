"""Policy search by dynamic programming (Bagnell et al. 2003), with one correction per step of an episode.

Stages are trained backward from the last step, without a discount or target networks. A plant's dynamics
are the same at every step, so by default each stage learns from all transitions and starts from the
weights of the stage after it. After the first step's stage, training restarts from the last.
"""

import math
from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import CONTINUOUS_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import ExplorationCounters, UpdateScheduleConfig
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import (
    HandoverConfig,
    LearningRateConfig,
    NormalizationConfig,
    WeightAveragingConfig,
)
from headstart.algorithms.online.deterministic_actor import ActionNoiseConfig, ActorLossConfig
from headstart.algorithms.online.model_rollouts import ModelRolloutConfig
from headstart.algorithms.online.off_policy import OffPolicyAlgorithm, OffPolicyState
from headstart.algorithms.online.policy_selection import PolicySelectionConfig
from headstart.algorithms.residual.actors import TimeIndexedActor
from headstart.algorithms.residual.defaults import (
    ACTION_NOISE_DEFAULTS,
    NORMALIZATION_DEFAULTS,
    REFERENCE_OPTIONS,
    REPLAY_DEFAULTS,
)
from headstart.core.config import declare_group, declare_option
from headstart.core.errors import InputError
from headstart.core.schema import register_schema
from headstart.core.spaces import has_images
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.actors import ContinuousActor
from headstart.networks.critics import CriticEnsemble, update_critics
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import TrainState
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.config import ReplayConfig
from headstart.replay.samplers import Sampler, TimestepSampler

PAPER_PRESET = {
    key: value
    for key, value in REFERENCE_OPTIONS.items()
    if key not in ("n_step", "averaging", "distance_cost")
} | dict(stage_updates=20_000, learn_from="stage", warm_start=False)
MAX_STAGE_COUNT = 1000
# The default run is this multiple of one pass over the stages, plus this many steps for its trial.
RUN_LENGTH_FACTOR = 1.1
FINAL_TRIAL_STEPS = 5000


class ConstantRadiusConfig(HandoverConfig):
    """A handover whose radius is constant, because a growing one would change the finished stages."""

    initial_radius: float = declare_option(
        2.0, "No effect: the largest correction is --reach from the start.", key="first_reach", at_least=2
    )
    final_radius: float = declare_option(
        0.5, "Largest correction, in half ranges; 2 allows every action.", key="reach", above=0, at_most=2
    )


@register_schema("psdp.networks")
class PSDPNetworks(NamedTuple):
    actor: TrainState[ContinuousActor]  # Of the current stage.
    critic: TrainState[CriticEnsemble]
    next_step_networks: tuple[ContinuousActor, CriticEnsemble]  # Of the most recently finished stage.
    initial_networks: tuple[ContinuousActor, CriticEnsemble]
    time_indexed_actor: TimeIndexedActor


@final
class PSDP(OffPolicyAlgorithm[PSDPNetworks]):
    name = "psdp"
    summary = "Learns a correction to your controller for each step of an episode, from the last backward."
    capabilities = AlgorithmCapabilities(
        family=AlgorithmFamily.RESIDUAL, action_kinds=CONTINUOUS_ACTIONS, observes_timestep=True
    )
    presets = {"paper": PAPER_PRESET}

    update_schedule: UpdateScheduleConfig = declare_group(UpdateScheduleConfig, policy_updates=30_000)
    replay: ReplayConfig = declare_group(ReplayConfig, fixed={"n_step": 1}, **REPLAY_DEFAULTS)
    normalization: NormalizationConfig = declare_group(NormalizationConfig, **NORMALIZATION_DEFAULTS)
    weight_averaging: WeightAveragingConfig = declare_group(WeightAveragingConfig, fixed={"averaging": 0})
    handover: HandoverConfig = declare_group(ConstantRadiusConfig, handover_updates=3000)
    model_rollout: ModelRolloutConfig = declare_group(ModelRolloutConfig, fixed={"imagined": 0})
    learning_rates: LearningRateConfig = declare_group(LearningRateConfig)
    actor_loss: ActorLossConfig = declare_group(ActorLossConfig)
    action_noise: ActionNoiseConfig = declare_group(ActionNoiseConfig, **ACTION_NOISE_DEFAULTS)
    policy_selection: PolicySelectionConfig = declare_group(PolicySelectionConfig)
    target_rate: float = declare_option(0.02, "No effect: psdp has no target networks.", above=0, at_most=1)
    stage_updates: int | None = declare_option(
        None, "Updates per stage. Default: --policy-updates divided by the number of stages.", at_least=1
    )
    learn_from: Literal["all", "stage"] = declare_option(
        "all", "Learn from all steps, or explore and learn only at the current stage's step."
    )
    warm_start: bool = declare_option(True, "Start each stage from the networks of the stage after it.")

    def get_policy_selection(self) -> PolicySelectionConfig:
        return self.policy_selection

    def validate_task(self, task: TaskSpec) -> None:
        super().validate_task(task)
        if not 0 < (task.max_episode_steps or 0) <= MAX_STAGE_COUNT:
            raise InputError(
                f"psdp needs episodes of a known length of at most {MAX_STAGE_COUNT} steps, but the time "
                f"limit is {task.max_episode_steps or 'unknown'}. Give --max-steps."
            )
        if has_images(task.observation_space):
            raise InputError("psdp stores one network per step, and does not support images. Use residual.")
        if self.learn_from == "stage" and self.replay.priority_exponent:
            raise InputError(
                "--learn-from stage samples one stage's steps uniformly, but --priority-exponent is "
                f"{self.replay.priority_exponent:g}. Give --priority-exponent 0."
            )

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> OffPolicyState[PSDPNetworks]:
        stage_count = self._count_stages(task)

        def is_time_indexed(node: Any) -> bool:
            return isinstance(node, TimeIndexedActor)

        def repeat_stages(node: Any) -> Any:
            if not is_time_indexed(node):
                return node
            return jax.tree.map(lambda leaf: leaf.repeat(stage_count, 0), node)

        return jax.tree.map(repeat_stages, super().initialize_state(task, rng), is_leaf=is_time_indexed)

    def create_networks(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> PSDPNetworks:
        """Create the networks with a single stage, which `initialize_state` repeats."""
        actor = self.network.create_actor(normalizer, rng)
        critic = self.network.create_critics(normalizer, rng, head_count=1)
        return PSDPNetworks(
            actor=self.optimizer.create_train_state(actor, self.learning_rates.actor_rate),
            critic=self.optimizer.create_train_state(critic, self.learning_rates.critic_rate),
            next_step_networks=(actor, critic),
            initial_networks=(actor, critic),
            time_indexed_actor=TimeIndexedActor(jax.tree.map(lambda leaf: leaf[None], actor.network)),
        )

    def get_planned_update_count(self, task: TaskSpec) -> int:
        stage_count = self._count_stages(task)
        training_updates = RUN_LENGTH_FACTOR * stage_count * self._get_updates_per_stage(stage_count)
        return int(training_updates + FINAL_TRIAL_STEPS * self.update_schedule.updates_per_step)

    def create_sampler(
        self, replay: ReplayBuffer, state: OffPolicyState[PSDPNetworks], update_count: Array
    ) -> Sampler:
        if self.learn_from == "all":
            return replay
        stage_count, schedule = state.networks.time_indexed_actor.stage_count, self.update_schedule
        stage_index, stage_update_count = self._locate_update(stage_count, update_count)
        stage_step_count = (stage_update_count / schedule.updates_per_step).astype(int)
        return TimestepSampler(replay, stage_index, stage_step_count + schedule.round_steps + stage_count)

    def update_statistics(
        self, state: OffPolicyState[PSDPNetworks], batch: Transition, step: UpdateStep
    ) -> OffPolicyState[PSDPNetworks]:
        """Freeze the moments after the first stage, which was trained on them. Reward bounds still grow."""
        updated = super().update_statistics(state, batch, step)
        stage_count = state.networks.time_indexed_actor.stage_count
        is_first_stage = step.update_count < self._get_updates_per_stage(stage_count)

        def freeze_after_first_stage[Tree](new: Tree, old: Tree) -> Tree:
            return jax.tree.map(lambda *leaves: jnp.where(is_first_stage, *leaves), new, old)

        new_rewards, old_rewards = updated.reward_normalizer, state.reward_normalizer
        return updated._replace(
            normalizer=freeze_after_first_stage(updated.normalizer, state.normalizer),
            reward_normalizer=new_rewards._replace(
                reward_moments=freeze_after_first_stage(
                    new_rewards.reward_moments, old_rewards.reward_moments
                ),
                centered_moments=freeze_after_first_stage(
                    new_rewards.centered_moments, old_rewards.centered_moments
                ),
            ),
        )

    def normalize_batch(
        self, state: OffPolicyState[PSDPNetworks], batch: Transition, weight: Any
    ) -> NormalizedBatch:
        """Scale the rewards without centering or discounting. `return_bounds` are those of a single step."""
        reward_scale = self.normalization.reward_scale
        scale = 1 / state.reward_normalizer.value_scale if reward_scale == "auto" else reward_scale
        reward_bounds = state.reward_normalizer.compute_return_bounds(discount=0)
        normalized = super().normalize_batch(state, batch, weight)
        reward = batch.reward
        if batch.failed is not None:  # A failure receives the lowest reward for each remaining stage.
            last_stage_index = state.networks.time_indexed_actor.stage_count - 1
            remaining_stage_count = jnp.maximum(last_stage_index - normalized.obs.episode_step, 0)
            reward += batch.failed * remaining_stage_count * reward_bounds[0]
        return normalized._replace(
            reward=scale * reward,
            discount=1 - batch.terminated,
            return_bounds=scale * reward_bounds if self.normalization.clips_targets else None,
        )

    def update_networks(
        self, networks: PSDPNetworks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[PSDPNetworks, Metrics]:
        stage_count = networks.time_indexed_actor.stage_count
        stage_index, stage_update_count = self._locate_update(stage_count, step.update_count)
        is_new_stage = (stage_update_count == 0) & (step.update_count > 0)
        networks = jax.lax.cond(is_new_stage, self._start_stage, lambda unchanged: unchanged, networks)

        remaining_step_count = stage_count - stage_index
        if batch.return_bounds is not None:
            batch = batch._replace(return_bounds=remaining_step_count * batch.return_bounds)
        if self.learn_from == "stage":
            batch = batch._replace(weight=batch.weight * (batch.obs.episode_step == stage_index))
        next_actor, next_critic = networks.next_step_networks
        next_value = next_critic.evaluate_first_head(batch.next_obs, next_actor(batch.next_obs))
        target = batch.compute_target((remaining_step_count > 1) * next_value)
        critic, critic_metrics = update_critics(
            networks.critic, batch.obs, batch.action, target, step, batch.weight
        )
        actor, actor_metrics = self.actor_loss.update_actor(
            networks.actor, networks.critic.network.evaluate_first_head, batch, step
        )

        # The policy receives a stage's actor only at its last update. An out-of-range index writes nothing.
        is_last_update = stage_update_count == self._get_updates_per_stage(stage_count) - 1
        write_index = jnp.where(is_last_update, stage_index, stage_count)
        stacked_networks = jax.tree.map(
            lambda stacked, leaf: stacked.at[write_index].set(leaf, mode="drop"),
            networks.time_indexed_actor.stacked_networks,
            actor.network.network,
        )
        networks = networks._replace(
            actor=actor, critic=critic, time_indexed_actor=TimeIndexedActor(stacked_networks)
        )
        return networks, critic_metrics | actor_metrics | {"stage": stage_index}

    def sample_actions(
        self, networks: PSDPNetworks, obs: NormalizedObservation, counters: ExplorationCounters, key: Array
    ) -> Array:
        normalized_action = networks.actor.network.compute_normalized_action(obs)
        noisy_actions = obs.map_action(self.action_noise.add_action_noise(normalized_action, key))
        if self.learn_from == "all":
            return noisy_actions
        stage_index, _ = self._locate_update(networks.time_indexed_actor.stage_count, counters.update_count)
        is_current_stage = (obs.episode_step == stage_index)[:, None]
        return jnp.where(is_current_stage, noisy_actions, networks.time_indexed_actor(obs))

    def get_actor(self, networks: PSDPNetworks) -> TimeIndexedActor:
        return networks.time_indexed_actor

    def _count_stages(self, task: TaskSpec) -> int:
        """Return the number of decisions in an episode."""
        return math.ceil((task.max_episode_steps or 1) / self.action_repeat)

    def _get_updates_per_stage(self, stage_count: int) -> int:
        return self.stage_updates or max(self.update_schedule.planned_update_count // stage_count, 1)

    def _locate_update(self, stage_count: int, update_count: Any) -> tuple[Any, Any]:
        """Return the index of the stage that is trained after `update_count` updates, and its own count."""
        finished_stage_count, stage_update_count = divmod(
            update_count, self._get_updates_per_stage(stage_count)
        )
        return stage_count - 1 - finished_stage_count % stage_count, stage_update_count

    def _start_stage(self, networks: PSDPNetworks) -> PSDPNetworks:
        networks = networks._replace(next_step_networks=(networks.actor.network, networks.critic.network))
        if self.warm_start:
            return networks
        initial_actor, initial_critic = networks.initial_networks
        # Zeros reset the optimizer states.
        actor, critic = jax.tree.map(jnp.zeros_like, (networks.actor, networks.critic))
        return networks._replace(
            actor=actor.replace_network(initial_actor), critic=critic.replace_network(initial_critic)
        )
