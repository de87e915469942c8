"""PlaNet: planning in a latent model (Hafner et al. 2019; arXiv 1811.04551), distilled into a policy.

The policy collects data, and the planner labels the visited steps with its own actions. Labels are cached
by step, but latents are always recomputed, because stored latents become stale as the model changes.
"""

from typing import Any, Literal, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.world_models.base import (
    COMMON_PAPER_OPTIONS,
    RolloutInitialStates,
    WorldModelAlgorithm,
    WorldModelState,
)
from headstart.core.config import Config, declare_group, declare_option
from headstart.core.errors import InputError
from headstart.core.schema import register_schema
from headstart.core.updates import Metrics, UpdateStep
from headstart.dynamics.latent.actor import WorldModelActor
from headstart.dynamics.latent.cem import CEMPlanner
from headstart.dynamics.latent.model import NormalizedWorldModel
from headstart.dynamics.latent.policy import LatentStatePolicy
from headstart.networks.optimizer import TrainState, update_target_network
from headstart.replay.buffer import ReplayBuffer
from headstart.replay.samplers import Sampler
from headstart.replay.sequences import ReplaySequenceSampler

PAPER_PRESET = COMMON_PAPER_OPTIONS | dict(
    hidden=(200, 200, 200), model_learning_rate=1e-3, learning_rate=1e-3, adam_epsilon=1e-4,
    max_gradient_norm=1000, horizon=12, iterations=10, candidates=1000, elites=100, smoothness=0,
    guided_plans=False, sampled_plans=True, labels=5, latest_share=0.5, latest_steps=500,
)  # fmt: skip
CACHE_SIZE = 2**16
MAX_LABEL_AGE_FRACTION = 0.3  # Of the updates so far. An older label came from too inaccurate a model.


@register_schema("planet.action_cache")
class PlannerActionCache(NamedTuple):
    """A direct-mapped cache of the planner's actions, indexed by `step_id % CACHE_SIZE`."""

    step_id: Any
    update_number: Any  # Of the update that wrote the entry, from 1; 0 for no entry.
    normalized_action: Any

    def get_entries(self, step_ids: Array) -> PlannerActionCache:
        """Return the entries of `step_ids`. On a cache miss, `update_number` is 0."""
        entries: PlannerActionCache = jax.tree.map(lambda column: column[step_ids % CACHE_SIZE], self)
        return entries._replace(update_number=entries.update_number * (entries.step_id == step_ids))

    def insert_entries(self, entries: PlannerActionCache) -> PlannerActionCache:
        indices = entries.step_id % CACHE_SIZE
        return jax.tree.map(lambda column, values: column.at[indices].set(values), self, entries)


@register_schema("planet.networks")
class PlaNetNetworks(NamedTuple):
    actor: WorldModelActor
    student: TrainState[WorldModelActor]  # The copy of `actor` that receives the gradient steps.
    action_cache: PlannerActionCache


class CEMConfig(Config):
    """The options of `CEMPlanner`."""

    horizon: int = declare_option(28, "Steps of a plan.", at_least=1, at_most=1000)
    iteration_count: int = declare_option(2, "Iterations of the planner.", key="iterations", at_least=1)
    candidate_count: int = declare_option(32, "Plans sampled per iteration.", key="candidates", at_least=2)
    elite_count: int = declare_option(
        4, "Best plans that each iteration is fitted to.", key="elites", at_least=1
    )
    noise_correlation: float = declare_option(
        0.8, "Correlation of a plan's successive actions.", key="smoothness", at_least=0, below=1
    )
    is_guided: bool = declare_option(
        True, "Plan corrections to the policy, whose feedback stabilizes each plan.", key="guided_plans"
    )
    samples_states: bool = declare_option(
        False, "Sample the predicted states, in place of using their means.", key="sampled_plans"
    )

    def validate_options(self) -> None:
        if self.elite_count > self.candidate_count:
            raise InputError(
                f"--elites must not exceed --candidates ({self.candidate_count}), got {self.elite_count}."
            )

    def create_planner(self) -> CEMPlanner:
        return CEMPlanner(
            self.horizon,
            self.iteration_count,
            self.candidate_count,
            self.elite_count,
            self.noise_correlation,
            self.is_guided,
            self.samples_states,
        )


@final
class PlaNet(WorldModelAlgorithm[PlaNetNetworks]):
    name = "planet"
    summary = (
        "Plans in a world model of images or partial observations, and distills the plans into a policy."
    )
    presets = {"paper": PAPER_PRESET}

    learning_rate: float = declare_option(3e-3, "Peak learning rate of the policy.", is_common=True, above=0)
    planner: CEMConfig = declare_group(CEMConfig)
    collect_with: Literal["policy", "planner"] = declare_option("policy", "What acts during training.")
    label_count: int = declare_option(
        6, "Latents that the planner labels per update.", key="labels", at_least=1
    )
    imitation_updates: int = declare_option(
        100, "Updates of the policy's training copy between two blends.", at_least=1
    )
    blend_rate: float = declare_option(
        0.5,
        "Fraction by which a blend moves the policy toward that copy.",
        key="blend",
        at_least=0,
        at_most=1,
    )
    latest_fraction: float = declare_option(
        0.0,
        "Fraction of each batch that comes from the latest steps.",
        key="latest_share",
        at_least=0,
        at_most=1,
    )
    latest_steps: int = declare_option(200, "Number of latest steps, such as one episode's.", at_least=1)

    def validate_options(self) -> None:
        super().validate_options()
        batch_step_count = self.batch_size * self.sequence_length
        if self.label_count > batch_step_count:
            raise InputError(
                f"--labels must not exceed --batch-size times --sequence-length ({batch_step_count}), "
                f"got {self.label_count}."
            )

    def create_networks(self, world_model: NormalizedWorldModel, rng: np.random.Generator) -> PlaNetNetworks:
        student = self.create_actor(world_model, is_stochastic=False, rng=rng)
        zeros = np.zeros(CACHE_SIZE, np.int32)
        actions = np.zeros((CACHE_SIZE, world_model.normalizer.action_space.size), np.float32)
        return PlaNetNetworks(student.network, student, PlannerActionCache(zeros, zeros, actions))

    def build_policy(self, state: WorldModelState[PlaNetNetworks]) -> LatentStatePolicy:
        return LatentStatePolicy(
            self.build_world_model(state), state.networks.actor, self.planner.create_planner()
        )

    def build_exploration_policy(self, state: WorldModelState[PlaNetNetworks]) -> LatentStatePolicy:
        policy = self.build_policy(state)
        return policy.enable_planning() if self.collect_with == "planner" else policy

    def create_sampler(
        self, replay: ReplayBuffer, state: WorldModelState[PlaNetNetworks], update_count: Array
    ) -> Sampler:
        return ReplaySequenceSampler(replay, self.latest_fraction, self.latest_steps)

    def update_networks(
        self,
        networks: PlaNetNetworks,
        world_model: NormalizedWorldModel,
        initial_states: RolloutInitialStates,
        step: UpdateStep,
        key: Array,
    ) -> tuple[PlaNetNetworks, Metrics]:
        action_cache = self._refresh_labels(networks, world_model, initial_states, step, key)
        labels = action_cache.get_entries(initial_states.step_id)
        is_recent = labels.update_number > (1 - MAX_LABEL_AGE_FRACTION) * step.update_count
        # A higher number comes from the run that this one was initialized from.
        is_labeled = initial_states.is_usable & is_recent & (labels.update_number <= step.update_count + 1)

        def compute_imitation_loss(actor: WorldModelActor) -> tuple[Array, Metrics]:
            actions = actor.compute_normalized_action(initial_states.latent)
            errors = ((actions - labels.normalized_action) ** 2).mean(-1)
            loss = (is_labeled * errors).sum() / jnp.maximum(is_labeled.sum(), 1)
            return loss, {"imitation_loss": loss}

        student, metrics = networks.student.apply_gradient_step(compute_imitation_loss, step)
        return self.blend_actor(PlaNetNetworks(networks.actor, student, action_cache), step), metrics

    def _refresh_labels(
        self,
        networks: PlaNetNetworks,
        world_model: NormalizedWorldModel,
        initial_states: RolloutInitialStates,
        step: UpdateStep,
        key: Array,
    ) -> PlannerActionCache:
        """Run the planner on the `label_count` usable latents whose labels are missing or oldest."""
        tie_break_key, planner_key = jax.random.split(key)
        tie_break = jax.random.uniform(tie_break_key, initial_states.step_id.shape)
        priority = tie_break - networks.action_cache.get_entries(initial_states.step_id).update_number
        _, indices = jax.lax.top_k(jnp.where(initial_states.is_usable, priority, -jnp.inf), self.label_count)
        selected = jax.tree.map(lambda leaf: leaf[indices], initial_states)
        actions = self.planner.create_planner().plan_action(
            world_model, networks.student.network, selected.latent, selected.previous_action, planner_key
        )
        entries = PlannerActionCache(selected.step_id, step.update_count + 1, actions)
        return networks.action_cache.insert_entries(entries)

    def blend_actor(self, networks: PlaNetNetworks, step: UpdateStep) -> PlaNetNetworks:
        """Every `imitation_updates`, move the actor toward the student, and reset the student to it."""
        is_due = (step.update_count + 1) % self.imitation_updates == 0
        actor = update_target_network(networks.actor, networks.student.network, self.blend_rate * is_due)
        reset_student = jax.tree.map(jnp.zeros_like, networks.student).replace_network(actor)
        student = jax.tree.map(lambda new, old: jnp.where(is_due, new, old), reset_student, networks.student)
        return PlaNetNetworks(actor, student, networks.action_cache)
