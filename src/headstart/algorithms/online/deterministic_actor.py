"""The exploration noise and the policy gradient step of a deterministic actor."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.algorithms.online.batch import NormalizedBatch
from headstart.core.config import Config, declare_option
from headstart.core.updates import Metrics, UpdateStep
from headstart.networks.actors import ContinuousActor
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import TrainState

SATURATION_THRESHOLD = 2.5  # The pre-tanh output at which tanh is within 1.4% of its limit.


class ActionNoiseConfig(Config):
    """Gaussian action noise, mixed with uniformly random actions."""

    std: float = declare_option(
        0.2, "Std of the noise on actions scaled to [-1, 1].", key="exploration_noise", at_least=0
    )
    random_action_probability: float = declare_option(
        0.1, "Probability of a uniformly random action.", key="random_share", at_least=0, at_most=1
    )

    def add_action_noise(self, normalized_action: Array, key: Array) -> Array:
        """Return exploratory actions in [-1, 1], with the shape (..., action)."""
        # All three random quantities come from one draw, which is uniform in (-1, 1).
        noise_sample, random_action, choice_sample = jax.random.uniform(
            key, (3, *normalized_action.shape), minval=-1 + 1e-7, maxval=1
        )
        noisy_action = (normalized_action + self.std * np.sqrt(2) * jax.lax.erf_inv(noise_sample)).clip(-1, 1)
        is_random = choice_sample[..., :1] < 2 * self.random_action_probability - 1
        return jnp.where(is_random, random_action, noisy_action)


class ActorLossConfig(Config):
    """The regularizers of the deterministic policy gradient."""

    action_penalty: float = declare_option(0.01, "Weight of the actor's mean squared output.", at_least=0)
    saturation_penalty: float = declare_option(
        0.01, "Weight of the penalty on outputs that saturate the actor's tanh.", at_least=0
    )

    def update_actor(
        self,
        actor: TrainState[ContinuousActor],
        compute_q_value: Callable[[NormalizedObservation, Array], Array],
        batch: NormalizedBatch,
        step: UpdateStep,
        compute_extra_loss: Callable[[Array], Array] | None = None,
    ) -> tuple[TrainState[ContinuousActor], Metrics]:
        """Take one gradient step that raises `compute_q_value(obs, encoded action)`.

        `compute_extra_loss` maps the batch's actions in [-1, 1] to an additional scalar loss.
        """

        def compute_loss(network: ContinuousActor) -> tuple[Array, Metrics]:
            pre_tanh = network.compute_pre_tanh(batch.obs)
            normalized_action = jnp.tanh(pre_tanh)
            q_value = compute_q_value(batch.obs, batch.obs.map_action(normalized_action))
            loss = self.action_penalty * jnp.mean(normalized_action**2) - jnp.mean(batch.weight * q_value)
            loss += self.saturation_penalty * jnp.mean(jax.nn.relu(abs(pre_tanh) - SATURATION_THRESHOLD) ** 2)
            if compute_extra_loss is not None:
                loss += compute_extra_loss(normalized_action)
            return loss, {"actor_loss": loss}

        return actor.apply_gradient_step(compute_loss, step)
