"""TD targets, λ-returns, return bounds and reward scaling.

`ReturnScaler` takes its scale from a log. `RewardNormalizer` estimates it during online training.
"""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.task_spec import DatasetStatistics
from headstart.core.transition import Transition
from headstart.core.updates import VALUE_EXCESS, Metrics
from headstart.networks.layers import Scaler
from headstart.networks.normalizers import update_moments
from headstart.parallel.process_group import (
    all_reduce_max,
    all_reduce_min,
)

VALUE_SCALE_STEPS = 10  # A network output of 1 equals this many standard deviations of the reward.
MAX_RANGE_TO_STD_RATIO = 20  # Puts a floor on that deviation, so that one rare reward cannot dominate.


def compute_td_target(
    reward: Array, discount: Array | float, next_value: Array, return_bounds: Any = None
) -> Array:
    """Return `reward + discount * next_value` without gradients, clipped to any (low, high) bounds.

    `reward` and `next_value` have the shape (batch,). `discount` is a scalar or has that shape too.
    """
    assert reward.shape == next_value.shape
    assert jnp.shape(discount) in ((), reward.shape)
    target = reward + discount * next_value
    return jax.lax.stop_gradient(target if return_bounds is None else target.clip(*return_bounds))


def compute_lambda_returns(reward: Array, discount: Array, next_value: Array, td_lambda: float) -> Array:
    """Return `G[t] = reward[t] + discount[t] * ((1 - λ) * next_value[t] + λ * G[t + 1])`.

    All arrays have the shape (time, ...). `discount` is 0 at a terminal step. The last step
    bootstraps from `next_value[-1]`.
    """
    assert reward.shape == discount.shape == next_value.shape

    def accumulate_return(next_return: Array, step: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        step_reward, step_discount, value = step
        step_return = step_reward + step_discount * ((1 - td_lambda) * value + td_lambda * next_return)
        return step_return, step_return

    return jax.lax.scan(accumulate_return, next_value[-1], (reward, discount, next_value), reverse=True)[1]


def blend_min_mean(values: Array, min_weight: float) -> Array:
    """Return `min_weight * min + (1 - min_weight) * mean` over the first axis."""
    return min_weight * values.min(0) + (1 - min_weight) * values.mean(0)


def blend_min_max(values: Array, min_weight: float) -> Array:
    """Return `min_weight * min + (1 - min_weight) * max` over the first axis."""
    return min_weight * values.min(0) + (1 - min_weight) * values.max(0)


@register_schema("returns.return_scaler")
class ReturnScaler(eqx.Module):
    """The fixed reward scale and return bounds of a log. Values are returns of scaled rewards."""

    reward_scale: float = eqx.field(static=True)
    discount: float = eqx.field(static=True)
    return_bounds: tuple[float, float] = eqx.field(static=True)
    typical_return_range: float = eqx.field(static=True)  # The return of one typical reward difference.

    @classmethod
    def from_statistics(cls, statistics: DatasetStatistics, reward_scale: float, discount: float) -> Self:
        low, high = (reward_scale * statistics.compute_return_bounds(discount)).tolist()
        typical_return_range = reward_scale * statistics.reward_scale / (1 - discount)
        return cls(reward_scale, discount, (low, high), typical_return_range)

    def compute_target(self, batch: Transition, next_value: Array) -> Array:
        """Return the one-step TD target. Termination is followed by 0, failure by the lowest return."""
        assert batch.terminated.shape == next_value.shape
        bootstrap = (1 - batch.terminated) * next_value + batch.failed * self.return_bounds[0]
        return compute_td_target(self.reward_scale * batch.reward, self.discount, bootstrap)

    def compute_value_metrics(self, values: Array, entropy_bonus: Array | float = 0) -> Metrics:
        """Return the mean value in the log's units, and the divergence metric `VALUE_EXCESS`.

        `entropy_bonus` is the mean bonus per step, which widens the tolerance beyond the bounds.
        """
        low, high = self.return_bounds
        mean_value = values.mean()
        bonus_return = jnp.abs(entropy_bonus) / (1 - self.discount)
        tolerance = max((high - low) / 2, self.typical_return_range) + bonus_return
        excess = abs(mean_value - mean_value.clip(low, high)) / tolerance
        return {"value": mean_value / self.reward_scale, VALUE_EXCESS: excess}


@register_schema("returns.reward_normalizer")
class RewardNormalizer(NamedTuple):
    """Running reward statistics, used to center values near 0 and scale their differences to about 1.

    The mean reward is subtracted from every step, including the steps after a termination, so
    centering does not change the ranking of policies.
    """

    reward_moments: Scaler  # Of the reward per step.
    centered_moments: Scaler  # Of the centered rewards, in which terminations are outliers.
    min_reward: Any
    max_reward: Any
    has_terminated: Any  # 1 once any episode has terminated.

    @classmethod
    def create_empty(cls) -> Self:
        """Return the statistics before any reward is seen."""
        zero, one, unbounded = (np.array(value, np.float32) for value in (0, 1, 1e30))
        return cls(Scaler(zero, one), Scaler(zero, one), unbounded, -unbounded, zero)

    @property
    def mean_reward(self) -> Array:
        return self.reward_moments.mean

    @property
    def value_scale(self) -> Array:
        """The divisor of centered rewards. For (nearly) constant rewards it is |mean|, or 1 if that is 0."""
        min_std = (self.max_reward - self.min_reward) / MAX_RANGE_TO_STD_RATIO
        scale = VALUE_SCALE_STEPS * jnp.maximum(self.centered_moments.std, min_std)
        magnitude = abs(self.mean_reward)
        return jnp.where(scale > 1e-3 * magnitude, scale, magnitude + (scale == 0))

    def update_statistics(self, batch: Transition, discount: float, rate: Array) -> Self:
        """Return a copy whose moments give the n-step transitions in `batch` the weight `rate`."""
        discounted_step_count = (1 - batch.discount) / (1 - discount)
        step_reward = batch.reward / discounted_step_count
        updated = self._replace(
            reward_moments=update_moments(self.reward_moments, step_reward, rate),
            min_reward=jnp.minimum(self.min_reward, all_reduce_min(step_reward.min())),
            max_reward=jnp.maximum(self.max_reward, all_reduce_max(step_reward.max())),
            has_terminated=jnp.maximum(self.has_terminated, all_reduce_max(batch.terminated.max())),
        )
        centered_reward = updated._center_rewards(batch, discount) / discounted_step_count
        return updated._replace(centered_moments=update_moments(self.centered_moments, centered_reward, rate))

    def normalize_rewards(self, batch: Transition, discount: float) -> tuple[Array, Array]:
        """Return the batch's rewards and the (low, high) return bounds, both centered and scaled."""
        return_bounds = self.compute_return_bounds(discount) - self.mean_reward / (1 - discount)
        return self._center_rewards(batch, discount) / self.value_scale, return_bounds / self.value_scale

    def compute_return_bounds(self, discount: float) -> Array:
        """Return the lowest and highest discounted return that the rewards so far allow, unscaled."""
        reward_bounds = jnp.stack([self.min_reward, self.max_reward])
        bounds_with_zero = jnp.stack([jnp.minimum(self.min_reward, 0), jnp.maximum(self.max_reward, 0)])
        return jnp.where(self.has_terminated > 0, bounds_with_zero, reward_bounds) / (1 - discount)

    def _center_rewards(self, batch: Transition, discount: float) -> Array:
        bootstrap_discount = batch.discount * (1 - batch.terminated)
        return batch.reward - self.mean_reward * (1 - bootstrap_discount) / (1 - discount)
