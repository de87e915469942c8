"""Critic warm-up ("burn-in"): the actor is frozen until the critic has converged.

The gradients of an untrained critic would otherwise degrade a good controller.
"""

from typing import Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.online.base import ExplorationCounters
from headstart.core.config import Config, declare_option
from headstart.core.schema import register_schema
from headstart.core.updates import Metrics, UpdateStep


@register_schema("residual.critic_warmup_state")
class CriticWarmupState(NamedTuple):
    is_actor_frozen: Any
    loss_sum: Any  # Of the monitored loss in the current epoch.
    previous_mean_loss: Any  # In the previous epoch.

    @classmethod
    def create_initial(cls, is_actor_frozen: bool) -> Self:
        return cls(np.array(is_actor_frozen), np.zeros((), np.float32), np.zeros((), np.float32))

    def revert_if_frozen[Tree](self, previous: Tree, updated: Tree) -> Tree:
        """Return `previous` if the actor is frozen. A zero learning rate would still change Adam's state."""
        return jax.tree.map(lambda old, new: jnp.where(self.is_actor_frozen, old, new), previous, updated)


class CriticWarmupConfig(Config):
    """The convergence test that ends the warm-up."""

    criterion: Literal["actor-loss", "critic-loss", "off"] = declare_option(
        "actor-loss",
        "Freeze the actor while the change of the actor loss per epoch, or the critic loss, is large.",
        key="burn_in",
    )
    threshold: float = declare_option(1.0, "Threshold of --burn-in.", key="burn_in_threshold", above=0)
    epoch_updates: int = declare_option(
        1000, "Updates between burn-in tests. The actor is always frozen in the first epoch.", at_least=1
    )
    allows_refreeze: bool = declare_option(False, "Let a later test freeze the actor again.", key="refreeze")
    noise_toggle_unit: Literal["episode", "step"] = declare_option(
        "episode", "During burn-in, disable exploration for a random half of these.", key="coin"
    )

    @property
    def is_enabled(self) -> bool:
        return self.criterion != "off"

    def update_warmup_state(
        self, state: CriticWarmupState, metrics: Metrics, step: UpdateStep
    ) -> CriticWarmupState:
        """Add the monitored loss in `metrics` to the epoch, and run the test if the epoch ends."""
        if not self.is_enabled:
            return state
        monitors_actor = self.criterion == "actor-loss"
        loss_sum = state.loss_sum + metrics["actor_loss" if monitors_actor else "critic_loss"]
        mean_loss = loss_sum / self.epoch_updates
        statistic = mean_loss - state.previous_mean_loss if monitors_actor else mean_loss
        is_frozen = (abs(statistic) > self.threshold) & (state.is_actor_frozen | self.allows_refreeze)
        is_epoch_end = (step.update_count + 1) % self.epoch_updates == 0
        return jax.tree.map(
            lambda at_epoch_end, within_epoch: jnp.where(is_epoch_end, at_epoch_end, within_epoch),
            CriticWarmupState(is_frozen, 0.0, mean_loss),
            state._replace(loss_sum=loss_sum),
        )

    def is_exploration_disabled(self, state: CriticWarmupState, counters: ExplorationCounters) -> Array:
        """Return an (environment, 1) mask of noise-free actions, from which the critic learns their value."""
        seeds = counters.episode_index
        if self.noise_toggle_unit == "step":
            seeds = jnp.broadcast_to(counters.step_count, seeds.shape)
        is_drawn = jax.vmap(lambda seed: jax.random.bernoulli(jax.random.key(seed, impl="philox4x32")))(seeds)
        return (state.is_actor_frozen & is_drawn)[:, None]
