"""The base of PlaNet and Dreamer: each update fits the world model, then improves an actor in it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import CONTINUOUS_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import (
    ExplorationCounters,
    OnlineAlgorithm,
    UpdateScheduleConfig,
    compute_statistics_rate,
)
from headstart.algorithms.world_models.model_learning import WorldModelConfig, WorldModelLossConfig
from headstart.core.config import Config, declare_group, declare_option
from headstart.core.errors import InputError
from headstart.core.observation_keys import get_frame_age_key
from headstart.core.schema import register_schema
from headstart.core.spaces import Dict, Image, get_subspaces
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.dynamics.latent.actor import WorldModelActor
from headstart.dynamics.latent.model import LatentDynamicsModel, NormalizedWorldModel
from headstart.dynamics.latent.policy import LatentStatePolicy
from headstart.networks.layers import MLP, Scaler, concatenate_features
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.optimizer import OptimizerConfig, TrainState
from headstart.networks.returns import MAX_RANGE_TO_STD_RATIO, RewardNormalizer
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.config import ReplayConfig
from headstart.replay.samplers import Sampler
from headstart.replay.sequences import ReplaySequenceSampler

OBSERVATION_CLIP_LIMIT = 10.0
DEFAULT_ACTION_REPEAT = 2
# The options that the PlaNet and Dreamer papers share.
COMMON_PAPER_OPTIONS: dict[str, Any] = dict(
    belief_size=200, state_size=30, model_width=200, embedding=(100, 100, 100), activation="relu",
    convolutions=("32:4:2", "64:4:2", "128:4:2", "256:4:2"),
    deconvolutions=("32:6:2", "64:6:2", "128:5:2", "1024:5:2"),
    image_bits=5, image_weight=0, decoded_share=1, batch_size=50, sequence_length=50, standardise=False,
    kl_scale=1, kl_balance=0.5, free_nats=3, overshooting_distance=50, symlog=False,
    schedule="constant", variance_decay=0.999, noise=0.3, noise_decay=0, warmup_steps=2500,
    update_between_episodes=True, episode_updates=(100, 100), policy_updates=100_000,
)  # fmt: skip
# Sequences are sampled uniformly and unchanged, so only the capacity of the buffer is an option.
FIXED_REPLAY_OPTIONS = dict(discount=0.99, n_step=3, reward_limit=0, priority_exponent=0, hindsight=0)


@register_schema("world_model.state")
class WorldModelState[Networks](eqx.Module):
    model: TrainState[LatentDynamicsModel]
    normalizer: ObservationNormalizer
    reward_normalizer: RewardNormalizer
    update_count: Any  # Includes the updates of any run that this one was initialized from.
    networks: Networks
    has_failures: bool = eqx.field(static=True)  # Whether a termination can be a failure.


class RolloutInitialStates(NamedTuple):
    """The posterior latents of a batch, flattened to one leading axis, from which the actor learns."""

    latent: Array
    previous_action: Array  # Encoded.
    is_usable: Array  # False at a termination and during the burn-in.
    step_id: Array  # Identifies the step in the replay buffer or the log.


class DecayingNoiseConfig(Config):
    """Gaussian action noise whose std may decay with the episodes."""

    min_std: float = declare_option(
        0.15, "Smallest std of the exploration noise, in half ranges.", key="noise", at_least=0
    )
    decay_per_episode: float = declare_option(
        0.1, "If positive, the std starts at 1 and falls by this per episode.", key="noise_decay", at_least=0
    )

    def compute_std(self, episode_index: Any) -> Array:
        initial_std = 1 if self.decay_per_episode else 0
        return jnp.maximum(initial_std - self.decay_per_episode * episode_index, self.min_std)


class WorldModelAlgorithm[Networks](OnlineAlgorithm[WorldModelState[Networks]]):
    """`Networks` is the subclass's state: everything that it trains except the world model."""

    capabilities = AlgorithmCapabilities(
        family=AlgorithmFamily.WORLD_MODEL,
        action_kinds=CONTINUOUS_ACTIONS,
        learns_from_sequences=True,
        has_recurrent_policy=True,
    )

    update_schedule: UpdateScheduleConfig = declare_group(UpdateScheduleConfig, policy_updates=10_000)
    replay: ReplayConfig = declare_group(ReplayConfig, fixed=FIXED_REPLAY_OPTIONS)
    action_repeat: int = declare_option(
        0, "Environment steps for which each action is held. 0: two where possible, else one.", at_least=0
    )
    optimizer: OptimizerConfig = declare_group(
        OptimizerConfig, schedule="inverse-root", max_gradient_norm=10.0
    )
    model: WorldModelConfig = declare_group(WorldModelConfig)
    model_loss: WorldModelLossConfig = declare_group(WorldModelLossConfig)
    action_noise: DecayingNoiseConfig = declare_group(DecayingNoiseConfig)
    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes of the policy.", key="hidden", is_common=True, at_least=1
    )
    learning_rate: float = declare_option(1e-3, "Peak learning rate of the policy.", is_common=True, above=0)
    batch_size: int = declare_option(16, "Sequences per update.", is_common=True, at_least=1)
    sequence_length: int = declare_option(24, "Steps per sequence.", at_least=2, at_most=1000)
    burn_in_steps: int = declare_option(
        0, "Initial steps of a sequence from which the policy does not learn.", key="burn_in", at_least=0
    )
    standardizes_inputs: bool = declare_option(
        True, "Standardize observations and rewards by their running mean and std.", key="standardise"
    )
    log_update_count: int = declare_option(
        3000, "With --data and --env: updates before the first step.", key="log_updates", at_least=0
    )

    @abstractmethod
    def create_networks(self, world_model: NormalizedWorldModel, rng: np.random.Generator) -> Networks: ...

    @abstractmethod
    def update_networks(
        self,
        networks: Networks,
        world_model: NormalizedWorldModel,
        initial_states: RolloutInitialStates,
        step: UpdateStep,
        key: Array,
    ) -> tuple[Networks, Metrics]:
        """Run one update of `networks` in the fixed `world_model`."""

    @abstractmethod
    def build_policy(self, state: WorldModelState[Networks]) -> LatentStatePolicy: ...

    def build_exploration_policy(self, state: WorldModelState[Networks]) -> LatentStatePolicy:
        """Return the policy to whose actions the exploration noise is added."""
        return self.build_policy(state)

    @property
    def pretraining_update_count(self) -> int:
        return self.log_update_count

    def validate_options(self) -> None:
        if self.burn_in_steps >= self.sequence_length:
            raise InputError(
                f"--burn-in must be less than --sequence-length ({self.sequence_length}), "
                f"got {self.burn_in_steps}."
            )

    def validate_task(self, task: TaskSpec) -> None:
        super().validate_task(task)
        if task.history:
            raise InputError(f"{self.name} has a recurrent state in place of a history. Leave --history out.")

    def create_actor(
        self, world_model: NormalizedWorldModel, is_stochastic: bool, rng: np.random.Generator
    ) -> TrainState[WorldModelActor]:
        output_size = world_model.normalizer.action_space.size * (2 if is_stochastic else 1)
        layer_sizes = [world_model.model.rssm.latent_size, *self.hidden_sizes, output_size]
        actor = WorldModelActor(MLP(layer_sizes, self.model.activation, rng, output_gain=0.1), is_stochastic)
        return self.optimizer.create_train_state(actor, self.learning_rate)

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> WorldModelState[Networks]:
        normalizer = _create_normalizer(task, OBSERVATION_CLIP_LIMIT if self.standardizes_inputs else 0.0)
        model = self.model.create_model(normalizer, rng)
        state: WorldModelState[Any] = WorldModelState(
            model=self.optimizer.create_train_state(model, self.model.learning_rate),
            normalizer=normalizer,
            reward_normalizer=RewardNormalizer.create_empty(),
            update_count=np.zeros((), np.int32),
            networks=None,
            has_failures=bool(task.statistics.has_failures),
        )
        return replace(state, networks=self.create_networks(self.build_world_model(state), rng))

    def build_world_model(self, state: WorldModelState[Networks]) -> NormalizedWorldModel:
        """Combine the model's current weights with the current statistics."""
        rewards = state.reward_normalizer
        if self.standardizes_inputs:
            reward_scaler = _create_reward_scaler(rewards)
        else:
            reward_scaler = Scaler(np.zeros((), np.float32), np.ones((), np.float32))
        return NormalizedWorldModel(
            model=state.model.network,
            normalizer=state.normalizer,
            reward_scaler=reward_scaler,
            reward_bounds=jnp.stack([rewards.min_reward, rewards.max_reward]),
            has_terminated=rewards.has_terminated,
            has_failures=state.has_failures,
            uses_symlog=self.model.uses_symlog,
            image_bits=self.model.image_bits,
        )

    def get_phases(self) -> Sequence[TrainingPhase[WorldModelState[Networks]]]:
        batch_shape = self.sequence_length, self.batch_size
        update_count = self.update_schedule.planned_update_count
        return (TrainingPhase("policy", update_count, batch_shape, self.update_state),)

    def create_sampler(
        self, replay: ReplayBuffer, state: WorldModelState[Networks], update_count: Array
    ) -> Sampler:
        return ReplaySequenceSampler(replay)

    def update_state(
        self, state: WorldModelState[Networks], batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[WorldModelState[Networks], Metrics]:
        """Update the statistics, the model and the networks on sequences with the axes (time, batch)."""
        state = self._update_statistics(state, batch)
        model_key, networks_key = jax.random.split(key)
        world_model = self.build_world_model(state)
        model, (latents, losses) = state.model.apply_gradient_step(
            lambda network: self.model_loss.compute_loss(
                replace(world_model, model=network), batch, model_key
            ),
            step,
        )
        initial_states = self.collect_initial_states(latents, batch)
        networks, metrics = self.update_networks(
            state.networks, world_model, initial_states, step, networks_key
        )
        state = replace(state, model=model, networks=networks, update_count=state.update_count + 1)
        return state, losses | metrics

    def _update_statistics(
        self, state: WorldModelState[Networks], batch: Transition
    ) -> WorldModelState[Networks]:
        transitions = _merge_leading_axes(batch._replace(discount=0 * batch.reward))
        normalizer, rate = state.normalizer, compute_statistics_rate(state.update_count)
        if self.standardizes_inputs:
            obs = transitions.next_obs
            normalizer = normalizer.update_statistics(obs if isinstance(obs, dict) else {"obs": obs}, rate)
        reward_normalizer = state.reward_normalizer.update_statistics(transitions, 0, rate)
        return replace(state, normalizer=normalizer, reward_normalizer=reward_normalizer)

    def collect_initial_states(self, latents: Array, batch: Transition) -> RolloutInitialStates:
        step_indices = np.arange(len(latents))[:, None]
        steps_since_reset = step_indices - jax.lax.cummax(step_indices * batch.is_first)
        is_usable = (batch.is_first | (batch.terminated == 0)) & (steps_since_reset >= self.burn_in_steps)
        # The high bits distinguish a step from one with the same index in another run's buffer.
        checksum = jax.lax.bitcast_convert_type(batch.action[..., 0] + batch.reward, jnp.int32)
        step_id = (2 * batch.replay_index + batch.is_first) ^ (checksum << 16)
        previous_action = batch.action * ~batch.is_first[..., None]
        return _merge_leading_axes(RolloutInitialStates(latents, previous_action, is_usable, step_id))

    def select_actions(
        self,
        state: WorldModelState[Networks],
        policy_states: Array,
        obs: dict[str, Array],
        counters: ExplorationCounters,
        key: Array,
    ) -> tuple[Array, Array]:
        state_key, noise_key = jax.random.split(key)
        policy = self.build_exploration_policy(state)
        latent, normalized_obs, greedy_action = policy.compute_normalized_action(
            policy_states, obs, state_key
        )
        noise_std = self.action_noise.compute_std(counters.episode_index)[:, None]
        noisy_action = greedy_action + noise_std * jax.random.normal(noise_key, greedy_action.shape)
        random_action = jax.random.uniform(noise_key, greedy_action.shape, minval=-1)
        is_untrained = state.update_count == 0
        action = normalized_obs.map_action(jnp.where(is_untrained, random_action, noisy_action.clip(-1, 1)))
        return concatenate_features(latent, action), state.normalizer.action_space.decode_action(action)


def _create_normalizer(task: TaskSpec, clip_limit: float) -> ObservationNormalizer:
    """Return a normalizer that centers pixels and omits frame ages, which a model cannot predict."""
    subspaces = get_subspaces(task.observation_space)
    age_keys = [get_frame_age_key(key) for key, subspace in subspaces.items() if isinstance(subspace, Image)]
    space = Dict({key: subspace for key, subspace in subspaces.items() if key not in age_keys})
    normalizer = ObservationNormalizer(
        space, task.action_space, task.max_action_change, clip_limit, min_std=0, residual_radii=()
    )
    if not normalizer.image_moments:
        return normalizer
    centered_moments = {
        key: Scaler(np.float32(moments.std // 2), moments.std)
        for key, moments in normalizer.image_moments.items()
    }
    return eqx.tree_at(lambda node: node.image_moments, normalizer, centered_moments)


def _create_reward_scaler(rewards: RewardNormalizer) -> Scaler:
    """Return the reward's mean and a floored std. For constant rewards it is |mean|, or 1 if that is 0."""
    mean = rewards.mean_reward
    std = jnp.maximum(
        rewards.reward_moments.std, (rewards.max_reward - rewards.min_reward) / MAX_RANGE_TO_STD_RATIO
    )
    return Scaler(mean, jnp.where(std > 1e-3 * abs(mean), std, abs(mean) + (std == 0)))


def _merge_leading_axes[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)
