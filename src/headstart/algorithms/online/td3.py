"""TD3 (Fujimoto, van Hoof, Meger 2018; arXiv 1802.09477), with options for ablations of its targets.

The target smoothing noise is a clipped Gaussian or a scaled Beta distribution, which needs no clipping.
"""

from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.base import CONTINUOUS_ACTIONS, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.online.base import EpisodeRecord, ExplorationCounters
from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import LearningRateConfig
from headstart.algorithms.online.deterministic_actor import ActionNoiseConfig, ActorLossConfig
from headstart.algorithms.online.off_policy import OffPolicyAlgorithm, OffPolicyState
from headstart.algorithms.online.presets import COMMON_PAPER_OPTIONS
from headstart.algorithms.online.target_swap import EpisodeMode, TargetSwapConfig, TargetSwapState
from headstart.core.config import declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.actors import ContinuousActor
from headstart.networks.beta import sample_beta
from headstart.networks.critics import CriticEnsemble, update_critics
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import TrainState, update_target_network

PAPER_PRESET = COMMON_PAPER_OPTIONS | dict(
    hidden=(400, 300), batch_size=100, learning_rate=1e-3, warmup_steps=10_000,
    exploration_noise=0.1, random_share=0, action_penalty=0, saturation_penalty=0,
)  # fmt: skip


@register_schema("td3.networks")
class TD3Networks(NamedTuple):
    actor: TrainState[ContinuousActor]
    critics: TrainState[CriticEnsemble]
    target_actor: ContinuousActor
    target_critics: CriticEnsemble
    actor_loss: Any  # Of the latest actor update, which is reported until the next one.
    swap_state: TargetSwapState | None


@final
class TD3(OffPolicyAlgorithm[TD3Networks]):
    name = "td3"
    summary = "Twin delayed DDPG: a deterministic actor and two critics, with smoothed and delayed targets."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.ONLINE, action_kinds=CONTINUOUS_ACTIONS)
    presets = {"paper": PAPER_PRESET, "beta": PAPER_PRESET | dict(target_noise="beta")}

    learning_rates: LearningRateConfig = declare_group(LearningRateConfig)
    actor_loss: ActorLossConfig = declare_group(ActorLossConfig)
    action_noise: ActionNoiseConfig = declare_group(ActionNoiseConfig)
    target_swap: TargetSwapConfig = declare_group(TargetSwapConfig)
    target_rate: float = declare_option(
        0.04, "Polyak coefficient of the target update after each actor update.", above=0, at_most=1
    )
    target_noise: Literal["gaussian", "beta"] = declare_option(
        "gaussian", "Distribution of the target smoothing noise."
    )
    policy_noise: float = declare_option(
        0.2, "Gaussian smoothing noise: its std, for actions scaled to [-1, 1].", at_least=0
    )
    noise_concentration: float = declare_option(4.0, "Beta smoothing noise: both of its parameters.", above=0)
    noise_clip: float = declare_option(0.5, "Largest magnitude of the smoothing noise.", at_least=0)
    policy_delay: int = declare_option(
        2, "Critic updates per update of the actor and the targets.", key="policy_freq", at_least=1
    )
    target_distance_weight: float = declare_option(
        0.0, "Weight of the squared distance between the actor's and its target's actions.", at_least=0
    )
    use_target_q: bool = declare_option(True, "Bootstrap from the target critics, not the online critics.")
    update_target_q: bool = declare_option(True, "Apply Polyak updates to the target critics.")
    update_target_actor: bool = declare_option(True, "Apply Polyak updates to the target actor.")
    act_with: Literal["online", "target"] = declare_option("online", "Actor that explores and is returned.")

    def create_networks(self, normalizer: ObservationNormalizer, rng: np.random.Generator) -> TD3Networks:
        actor = self.network.create_actor(normalizer, rng)
        critics = self.network.create_critics(normalizer, rng)
        return TD3Networks(
            actor=self.optimizer.create_train_state(actor, self.learning_rates.actor_rate),
            critics=self.optimizer.create_train_state(critics, self.learning_rates.critic_rate),
            target_actor=actor,
            target_critics=critics,
            actor_loss=np.zeros((), np.float32),
            swap_state=self.target_swap.initialize_state(actor) if self.target_swap.is_enabled else None,
        )

    def update_networks(
        self, networks: TD3Networks, batch: NormalizedBatch, step: UpdateStep, key: Array
    ) -> tuple[TD3Networks, Metrics]:
        next_action = networks.target_actor.compute_normalized_action(batch.next_obs)
        next_action = (next_action + self.sample_smoothing_noise(key, batch.action.shape)).clip(-1, 1)
        bootstrap_critics = networks.target_critics if self.use_target_q else networks.critics.network
        next_value = bootstrap_critics(batch.next_obs, batch.next_obs.map_action(next_action)).min(0)
        critics, metrics = update_critics(
            networks.critics, batch.obs, batch.action, batch.compute_target(next_value), step, batch.weight
        )
        # Only the fields that the delayed update changes pass through `cond`.
        actor, target_actor, target_critics, actor_loss = jax.lax.cond(
            (step.update_count + 1) % self.policy_delay == 0,
            lambda: self._update_actor_and_targets(networks, critics.network, batch, step),
            lambda: (networks.actor, networks.target_actor, networks.target_critics, networks.actor_loss),
        )
        networks = TD3Networks(actor, critics, target_actor, target_critics, actor_loss, networks.swap_state)
        return networks, metrics | {"actor_loss": actor_loss}

    def _update_actor_and_targets(
        self, networks: TD3Networks, critics: CriticEnsemble, batch: NormalizedBatch, step: UpdateStep
    ) -> tuple[TrainState[ContinuousActor], ContinuousActor, CriticEnsemble, Array]:
        def compute_distance_loss(normalized_action: Array) -> Array:
            target_action = networks.target_actor.compute_normalized_action(batch.obs)
            return self.target_distance_weight * jnp.mean((normalized_action - target_action) ** 2)

        compute_extra_loss = compute_distance_loss if self.target_distance_weight else None
        actor, metrics = self.actor_loss.update_actor(
            networks.actor, critics.evaluate_first_head, batch, step, compute_extra_loss
        )
        is_ungated = networks.swap_state is None or networks.swap_state.mode == EpisodeMode.UNGATED
        critics_track = is_ungated | (not self.target_swap.copies_critics)
        actor_rate = (self.target_rate if self.update_target_actor else 0.0) * is_ungated
        critic_rate = (self.target_rate if self.update_target_q else 0.0) * critics_track
        target_actor = update_target_network(networks.target_actor, actor.network, actor_rate)
        target_critics = update_target_network(networks.target_critics, critics, critic_rate)
        return actor, target_actor, target_critics, metrics["actor_loss"]

    def sample_smoothing_noise(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Return zero-mean noise within `±noise_clip`."""
        if self.target_noise == "beta":
            sample = sample_beta(key, shape, self.noise_concentration, self.noise_concentration)
            return self.noise_clip * (2 * sample - 1)
        return (self.policy_noise * jax.random.normal(key, shape)).clip(-self.noise_clip, self.noise_clip)

    def sample_actions(
        self, networks: TD3Networks, obs: NormalizedObservation, counters: ExplorationCounters, key: Array
    ) -> Array:
        ungated_action = self.get_actor(networks).compute_normalized_action(obs)
        if networks.swap_state is None:
            return obs.map_action(self.action_noise.add_action_noise(ungated_action, key))
        mode = networks.swap_state.mode
        target_action = networks.target_actor.compute_normalized_action(obs)
        exploring_action = jnp.select(
            [mode == EpisodeMode.UNGATED, mode == EpisodeMode.EXPLORE_TARGET],
            [ungated_action, target_action],
            networks.actor.network.compute_normalized_action(obs),
        )
        action = jnp.select(
            [mode == EpisodeMode.TEST_CANDIDATE, mode == EpisodeMode.TEST_TARGET],
            [networks.swap_state.candidate.compute_normalized_action(obs), target_action],
            self.action_noise.add_action_noise(exploring_action, key),
        )
        return obs.map_action(action)

    def get_actor(self, networks: TD3Networks) -> ContinuousActor:
        return networks.target_actor if self.act_with == "target" else networks.actor.network

    @property
    def averages_weights(self) -> bool:
        # With target swaps, the returned actor must have the weights that were tested.
        return super().averages_weights and not self.target_swap.is_enabled

    @property
    def handles_episode_end(self) -> bool:
        return self.target_swap.is_enabled

    def handle_episode_end(
        self, state: OffPolicyState[TD3Networks], episode: EpisodeRecord, rng: np.random.Generator
    ) -> OffPolicyState[TD3Networks]:
        return state._replace(networks=self.apply_target_swap(state.networks, episode, rng))

    def apply_target_swap(
        self, networks: TD3Networks, episode: EpisodeRecord, rng: np.random.Generator
    ) -> TD3Networks:
        """Record `episode`. If it ends a test, swap in a better actor, or reset one that timed out."""
        assert networks.swap_state is not None
        config, step_count = self.target_swap, episode.real_step_count
        swap_state, has_passed = config.record_episode(networks.swap_state, networks.actor.network, episode)
        if has_passed is None:
            return networks._replace(swap_state=swap_state)
        if config.copies_critics:
            networks = networks._replace(target_critics=networks.critics.network)
        if has_passed:
            networks = networks._replace(target_actor=swap_state.candidate)
            swap_state = swap_state._replace(last_swap_step=step_count)
        elif step_count - swap_state.last_swap_step >= config.timeout_steps:
            actor = jax.tree.map(lambda leaf: rng.normal(leaf, config.reset_noise_std), networks.target_actor)
            networks = networks._replace(actor=networks.actor.replace_network(actor))
            swap_state = swap_state._replace(last_swap_step=step_count)
        return networks._replace(swap_state=swap_state)
