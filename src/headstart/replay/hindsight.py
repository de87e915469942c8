"""Hindsight experience replay (Andrychowicz et al. 2017; arXiv 1707.01495).

The reward function is the user's Python code, so the host computes a few alternative goals for each step
when its episode ends. The sampler then substitutes one of them on the device.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.transition import Transition

GOALS_PER_STEP = 8


@register_schema("replay.relabeled_transitions")
class RelabeledTransitions(NamedTuple):
    """Steps under alternative goals, [step, goal, ...]. Observations hold only the goal-dependent keys."""

    obs: dict[str, Any]
    next_obs: dict[str, Any]
    reward: Any
    terminated: Any


@register_schema("replay.hindsight_store")
class HindsightStore(eqx.Module):
    """The alternative goals of each slot of a replay buffer."""

    transitions: RelabeledTransitions
    transition_ids: Any  # of the transition that each slot's goals belong to, or -1
    relabel_probability: float = eqx.field(static=True)

    @classmethod
    def create_empty(cls, shapes: Mapping[str, tuple[int, ...]], capacity: int, ratio: float) -> Self:
        """`shapes` has the goal-dependent observations. `ratio` is relabeled samples per original one."""

        def create_zeros(*shape: int) -> Any:
            return np.zeros((capacity, GOALS_PER_STEP, *shape), np.float32)

        transitions = RelabeledTransitions(
            obs={key: create_zeros(*shape) for key, shape in shapes.items()},
            next_obs={key: create_zeros(*shape) for key, shape in shapes.items()},
            reward=create_zeros(),
            terminated=create_zeros(),
        )
        return cls(transitions, np.full(capacity, -1, np.int32), ratio / (ratio + 1))

    def add_transitions(self, ids: Array, transitions: RelabeledTransitions) -> Self:
        """Store the alternatives of the transitions `ids`. Rows whose id is -1 are padding."""
        capacity = len(self.transition_ids)
        slots = jnp.where(ids < 0, capacity, ids % capacity)
        stored_transitions, stored_ids = jax.tree.map(
            lambda stored, new: stored.at[slots].set(new, mode="drop"),
            (self.transitions, self.transition_ids),
            (transitions, ids),
        )
        return replace(self, transitions=stored_transitions, transition_ids=stored_ids)

    def sample_goals(self, key: Array, ids: Array) -> tuple[Array, RelabeledTransitions]:
        """Return a mask of the transitions to relabel, and one alternative for each of `ids`."""
        slots = ids % len(self.transition_ids)
        # One draw decides both: below 1 the transition is relabeled, and the value selects the goal.
        draws = jax.random.uniform(key, ids.shape) / self.relabel_probability
        goal_indices = jnp.minimum(draws * GOALS_PER_STEP, GOALS_PER_STEP - 1).astype(jnp.int32)
        is_relabeled = (draws < 1) & (self.transition_ids[slots] == ids)
        return is_relabeled, jax.tree.map(lambda values: values[slots, goal_indices], self.transitions)


def relabel_batch(batch: Transition, is_relabeled: Array, alternatives: RelabeledTransitions) -> Transition:
    """Return `batch` with the rows where `is_relabeled` is true taken from `alternatives`."""

    def select_rows(new: Array, old: Array) -> Array:
        return jnp.where(is_relabeled.reshape(-1, *[1] * (old.ndim - 1)), new, old)

    def merge_observations(new: dict[str, Array], old: dict[str, Array]) -> dict[str, Array]:
        return old | {key: select_rows(values, old[key]) for key, values in new.items()}

    return batch._replace(
        obs=merge_observations(alternatives.obs, batch.obs),
        next_obs=merge_observations(alternatives.next_obs, batch.next_obs),
        reward=select_rows(alternatives.reward, batch.reward),
        terminated=select_rows(alternatives.terminated, batch.terminated),
        is_relabeled=is_relabeled,
        original_obs=batch.obs,
    )
