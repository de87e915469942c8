"""Planning in a world model with the cross-entropy method (CEM)."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.dynamics.latent.actor import WorldModelActor
from headstart.dynamics.latent.model import NormalizedWorldModel


@register_schema("latent.cem_planner")
class CEMPlanner(eqx.Module):
    """Samples action sequences from a Gaussian, and refits it to the elites in each iteration."""

    horizon: int = eqx.field(static=True)
    iteration_count: int = eqx.field(static=True)
    candidate_count: int = eqx.field(static=True)
    elite_count: int = eqx.field(static=True)
    noise_correlation: float = eqx.field(static=True)  # Between successive actions of a candidate.
    is_guided: bool = eqx.field(static=True)  # Whether candidates are offsets from the actor's actions.
    samples_states: bool = eqx.field(static=True)  # Whether predicted states are sampled, or are means.

    def plan_action(
        self,
        world_model: NormalizedWorldModel,
        actor: WorldModelActor,
        latent: Array,
        previous_action: Array,
        key: Array,
    ) -> Array:
        """Return the first normalized action of the best plan, for one latent or a batch.

        If `is_guided`, the result may lie outside [-1, 1], which makes an imitating actor saturate.
        """
        latents = latent[..., None, :].repeat(self.candidate_count, -2)
        previous_actions = previous_action[..., None, :].repeat(self.candidate_count, -2)
        compute_base_action = actor.compute_normalized_action if self.is_guided else lambda latent: 0

        def refit_distribution(moments: tuple[Array, Array], key: Array) -> tuple[tuple[Array, Array], Array]:
            mean, std = moments
            action_key, state_key = jax.random.split(key)
            white_noise = jax.random.normal(action_key, (self.horizon, *previous_actions.shape))
            plans = mean + std * jnp.tensordot(self._create_correlation_factor(), white_noise, 1)
            if not self.is_guided:  # Offsets stay unclipped: a mean of clipped ones never reaches a bound.
                plans = plans.clip(-1, 1)
            noise_key = state_key if self.samples_states else None
            noise = world_model.model.rssm.sample_noise(noise_key, *plans.shape[:-1])
            returns = predict_returns(
                world_model, compute_base_action, latents, previous_actions, plans, noise
            )
            _, elite_indices = jax.lax.top_k(returns, self.elite_count)
            elites = jnp.take_along_axis(plans, elite_indices[None, ..., None], -2)
            return (elites.mean(-2, keepdims=True), elites.std(-2, keepdims=True)), elites[0].mean(-2)

        zeros = jnp.zeros((self.horizon, *previous_action.shape[:-1], 1, previous_action.shape[-1]))
        keys = jax.random.split(key, self.iteration_count)
        _, first_actions = jax.lax.scan(refit_distribution, (zeros, zeros + 1), keys)
        return compute_base_action(latent) + first_actions[-1]

    def _create_correlation_factor(self) -> Any:
        """Return the matrix that maps white noise to noise of equal variance, correlated over time."""
        steps = np.arange(self.horizon)
        return np.linalg.cholesky(self.noise_correlation ** abs(steps - steps[:, None])).astype(np.float32)


def predict_returns(
    world_model: NormalizedWorldModel,
    compute_base_action: Callable[[Array], Any],
    latent: Array,
    previous_action: Array,
    plans: Array,
    noise: Any,
) -> Array:
    """Return the predicted undiscounted return of each plan.

    `plans` has the shape (time, ..., action), and holds offsets from `compute_base_action(latent)`.
    """

    def simulate_step(carry: Any, inputs: tuple[Array, Any]) -> tuple[Any, None]:
        latent, previous_action, reach_probability, total_reward, absorbing_reward = carry
        offset, step_noise = inputs
        action = world_model.map_action((compute_base_action(latent) + offset).clip(-1, 1), previous_action)
        latent = world_model.model.rssm.compute_prior_step(latent, action, step_noise)
        prediction = world_model.predict_heads(latent)
        total_reward += reach_probability * prediction.reward + absorbing_reward
        termination_probability = reach_probability * (1 - prediction.continue_probability)
        absorbing_reward += termination_probability * prediction.absorbing_reward
        reach_probability *= prediction.continue_probability
        return (latent, action, reach_probability, total_reward, absorbing_reward), None

    zeros = jnp.zeros(latent.shape[:-1])
    initial_carry = latent, previous_action, zeros + 1, zeros, zeros
    (_, _, _, total_reward, _), _ = jax.lax.scan(simulate_step, initial_carry, (plans, noise))
    return total_reward
