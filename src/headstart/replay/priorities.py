"""Prioritized experience replay (Schaul et al. 2016; arXiv 1511.05952), on a wide sum tree."""

import math
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema

BRANCHING_FACTOR = 16
ERROR_OFFSET = 1e-6  # added to each TD error, so that every transition can be sampled


@register_schema("replay.priority_tree")
class PriorityTree(eqx.Module):
    """A sum tree over the slots of a buffer. Sums are recomputed on each write, so they never drift."""

    levels: tuple[Any, ...]  # from the leaves to the root, each [node count, BRANCHING_FACTOR]
    max_priority: Any  # the highest so far, which new transitions get
    exponent: float = eqx.field(static=True)

    @classmethod
    def create_empty(cls, capacity: int, exponent: float) -> Self:
        node_counts = [math.ceil(capacity / BRANCHING_FACTOR)]
        while node_counts[-1] > 1:
            node_counts.append(math.ceil(node_counts[-1] / BRANCHING_FACTOR))
        levels = tuple(np.zeros((count, BRANCHING_FACTOR), np.float32) for count in node_counts)
        return cls(levels, np.ones((), np.float32), exponent)

    def set_priorities(self, slots: Array, priorities: Array) -> Self:
        """Write `priorities`. A slot that occurs more than once gets the highest of its values."""
        values = jnp.where(slots[:, None] == slots, priorities, 0).max(1)
        max_priority = jnp.maximum(self.max_priority, values.max())
        levels, indices = [], slots
        for level in self.levels:
            indices, child_indices = jnp.divmod(indices, BRANCHING_FACTOR)
            levels.append(level.at[indices, child_indices].set(values))
            values = levels[-1][indices].sum(-1)
        return replace(self, levels=tuple(levels), max_priority=max_priority)

    def initialize_priorities(self, slots: Array, is_valid: Array) -> Self:
        """Give new transitions the highest priority. Entries where `is_valid` is false are padding."""
        last_valid_slot = slots[jnp.where(is_valid, jnp.arange(len(slots)), 0).max()]
        slots = jnp.where(is_valid, slots, last_valid_slot)
        priorities = jnp.full(len(slots), self.max_priority)
        # A loop of zero or one iterations, since `cond` would copy the tree.
        return jax.lax.fori_loop(
            0, is_valid.any().astype(int), lambda _, tree: tree.set_priorities(slots, priorities), self
        )

    def record_errors(self, slots: Array, errors: Array) -> Self:
        """Set the priorities of `slots` from their absolute TD errors."""
        return self.set_priorities(slots, (jnp.nan_to_num(errors, posinf=0) + ERROR_OFFSET) ** self.exponent)

    def sample_slots(self, key: Array, count: int) -> tuple[Array, Array]:
        """Return `count` slots, drawn in proportion to their priorities, and those priorities."""
        return self.find_slots(jax.random.uniform(key, (len(self.levels), count)))

    def find_slots(self, fractions: Array) -> tuple[Array, Array]:
        """Descend the tree by `fractions` [level, sample] of each node's total, from the root.

        Returns the slots and their priorities. Rounding errors can't select an empty slot.
        """
        slots = jnp.zeros(fractions.shape[1], jnp.int32)
        for level, fraction in zip(self.levels[::-1], fractions, strict=True):
            children = level[slots]
            prefix_sums = children @ np.triu(np.ones((BRANCHING_FACTOR, BRANCHING_FACTOR), np.float32), 1)
            is_reached = (prefix_sums <= (fraction * children.sum(-1))[:, None]) & (children > 0)
            slots = slots * BRANCHING_FACTOR + jnp.where(is_reached, jnp.arange(BRANCHING_FACTOR), 0).max(-1)
        return slots, self.levels[0][jnp.divmod(slots, BRANCHING_FACTOR)]
