"""Reward shaping by the distance to the goal. It affects learning only: trials use the real reward."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.online.batch import NormalizedBatch
from headstart.core.config import Config, declare_option
from headstart.core.observation_keys import ACHIEVED_GOAL, DESIRED_GOAL
from headstart.core.transition import Transition

MAX_RELATIVE_DISTANCE = 2.5  # In mean goal distances; the cost does not grow beyond it.


class GoalDistanceConfig(Config):
    """The weight of the shaping term."""

    step_cost: float = declare_option(
        0.0,
        "Goal environments: shaping cost of a step at the mean distance from the goal.",
        key="distance_cost",
        at_least=0,
    )

    def add_distance_cost(
        self, normalized_batch: NormalizedBatch, batch: Transition, discount: float
    ) -> NormalizedBatch:
        """Subtract the cost from the rewards of `normalized_batch`, which was derived from `batch`.

        A termination incurs the cost of all later steps too, so that terminating gains nothing.
        """
        if not self.step_cost or batch.original_obs is None:
            return normalized_batch
        mean_distance = _compute_goal_distance(batch.original_obs).mean() + 1e-12
        distance = jnp.minimum(_compute_goal_distance(batch.next_obs) / mean_distance, MAX_RELATIVE_DISTANCE)
        infinite_horizon_cost = self.step_cost / (1 - discount)
        reward = normalized_batch.reward - infinite_horizon_cost * distance * (1 - normalized_batch.discount)
        return_bounds = normalized_batch.return_bounds
        if return_bounds is not None:
            return_bounds = return_bounds - infinite_horizon_cost * np.array([MAX_RELATIVE_DISTANCE, 0])
        return normalized_batch._replace(reward=reward, return_bounds=return_bounds)


def _compute_goal_distance(obs: dict[str, Array]) -> Array:
    offset = obs[DESIRED_GOAL] - obs[ACHIEVED_GOAL]
    return jnp.linalg.norm(offset.reshape(len(offset), -1), axis=-1)
