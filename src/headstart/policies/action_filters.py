"""Pure filters between a policy and the actuators. Training, evaluation and export share one chain."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.spaces import ActionSpace, Choice, Space, get_subspaces


class FilterResult(NamedTuple):
    """An unbatched action in the user's units, and the conditions under which it may be applied."""

    action: Array
    conditions: tuple[Array, ...] = ()  # boolean arrays of any shape

    @property
    def ok(self) -> Array:
        """Whether every condition holds. One reduction covers them all, which keeps the graph small."""
        match self.conditions:
            case (condition,) if condition.ndim == 0:
                return condition
        return jnp.concatenate([condition.ravel() for condition in self.conditions]).all()


class ActionFilter(eqx.Module):
    """One stage of the chain, which may change the action and add conditions."""

    @abstractmethod
    def filter_action(
        self, obs: Mapping[str, Array], previous_action: Array | None, proposal: FilterResult
    ) -> FilterResult:
        """Return the input of the next stage.

        Args:
            obs: The observation's parts, under the keys of `get_subspaces`.
            previous_action: The action applied at the previous step. None without a rate limit.
            proposal: The result of the previous stage.
        """


@final
class ValidationFilter(ActionFilter):
    """Requires observations in their valid ranges and an action that is not NaN."""

    valid_ranges: dict[str, Any]
    sentinel_values: Any
    observation_space: Space = eqx.field(static=True)

    def filter_action(
        self, obs: Mapping[str, Array], previous_action: Array | None, proposal: FilterResult
    ) -> FilterResult:
        conditions = [*proposal.conditions]
        for key, subspace in get_subspaces(self.observation_space).items():
            value = obs[key]
            if isinstance(subspace, Choice):
                conditions.append((value == np.array(subspace.ids, np.int32)).any())
            elif subspace.dtype == "float32":
                low, high = self.valid_ranges[key]
                conditions += [value >= low, value <= high]  # false for NaN and infinity
                conditions += [value != sentinel for sentinel in self.sentinel_values]
        # A policy's bounds already exclude infinity.
        return FilterResult(proposal.action, (*conditions, proposal.action == proposal.action))


@final
class RateLimitFilter(ActionFilter):
    """Clips a continuous action to within `max_change` of the previous one, and then to its bounds."""

    max_change: Any
    action_space: ActionSpace = eqx.field(static=True)

    def filter_action(
        self, obs: Mapping[str, Array], previous_action: Array | None, proposal: FilterResult
    ) -> FilterResult:
        assert previous_action is not None
        action = proposal.action.clip(previous_action - self.max_change, previous_action + self.max_change)
        conditions = (*proposal.conditions, jnp.isfinite(previous_action))
        return FilterResult(self.action_space.clip_action(action), conditions)


@final
class FallbackFilter(ActionFilter):
    """Substitutes `fallback_action` if a condition fails. It comes last, so no rate limit delays it."""

    fallback_action: Any

    def filter_action(
        self, obs: Mapping[str, Array], previous_action: Array | None, proposal: FilterResult
    ) -> FilterResult:
        ok = proposal.ok
        return FilterResult(jnp.where(ok, proposal.action, self.fallback_action), (ok,))
