"""Dreamer: a policy trained by backpropagating through imagined rollouts (Hafner et al. 2020; 1912.01603).

It maximizes λ-returns or, without a value head, the rewards within its horizon. The target value network
and the division of returns by their std come from DreamerV3 (arXiv 2301.04104).
"""

from typing import Any, NamedTuple, final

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
from headstart.core.config import declare_option
from headstart.core.schema import register_schema
from headstart.core.updates import Metrics, UpdateStep
from headstart.dynamics.latent.actor import WorldModelActor
from headstart.dynamics.latent.model import HeadPrediction, NormalizedWorldModel
from headstart.dynamics.latent.policy import LatentStatePolicy
from headstart.dynamics.latent.rssm import DiagonalGaussian
from headstart.networks.layers import MLP
from headstart.networks.optimizer import TrainState, update_running_mean, update_target_network
from headstart.networks.returns import compute_lambda_returns

PAPER_PRESET = COMMON_PAPER_OPTIONS | dict(
    activation="celu", hidden=(400, 400, 400), model_learning_rate=6e-4, learning_rate=8e-5,
    value_learning_rate=8e-5, max_gradient_norm=100, rollouts=2500, horizon=15, discount=0.99,
    target_rate=1, scale_returns=False, entropy=0,
)  # fmt: skip
VALUE_SCALE = 10.0  # The return, in standardized rewards, for which the value network outputs 1.


@register_schema("dreamer.networks")
class DreamerNetworks(NamedTuple):
    actor: TrainState[WorldModelActor]
    value_network: TrainState[MLP] | None
    target_value_network: MLP | None
    return_std: Any  # A running mean over recent updates.


class ValueTargets(NamedTuple):
    """The value network's training data, with the leading axes (time, rollout)."""

    latents: Array
    returns: Array
    weights: Array  # The discounted probability of reaching each latent.


@final
class Dreamer(WorldModelAlgorithm[DreamerNetworks]):
    name = "dreamer"
    summary = "Learns a world model from images or partial observations, and a policy in imagined rollouts."
    presets = {"paper": PAPER_PRESET}

    horizon: int = declare_option(12, "Steps of each imagined rollout.", at_least=1, at_most=1000)
    rollout_count: int = declare_option(96, "Imagined rollouts per update.", key="rollouts", at_least=1)
    has_value_head: bool = declare_option(
        True, "Learn a value function for the return beyond the horizon.", key="value_head"
    )
    value_learning_rate: float = declare_option(2e-3, "Peak learning rate of the value head.", above=0)
    discount: float = declare_option(0.98, "Discount per step, with a value head.", at_least=0, below=1)
    td_lambda: float = declare_option(
        0.95,
        "λ of the returns: 0 bootstraps after one step, 1 at the horizon.",
        key="return_mix",
        at_least=0,
        at_most=1,
    )
    target_rate: float = declare_option(
        0.05, "Polyak coefficient of the target value head.", above=0, at_most=1
    )
    scale_returns: bool = declare_option(True, "Divide returns by their std, if it exceeds 1.")
    entropy_coefficient: float = declare_option(
        1e-3, "Weight of the policy's entropy in imagined rollouts.", key="entropy", at_least=0
    )

    def create_networks(self, world_model: NormalizedWorldModel, rng: np.random.Generator) -> DreamerNetworks:
        actor, return_std = (
            self.create_actor(world_model, is_stochastic=True, rng=rng),
            np.ones((), np.float32),
        )
        if not self.has_value_head:
            return DreamerNetworks(actor, None, None, return_std)
        layer_sizes = [world_model.model.rssm.latent_size, *self.hidden_sizes, 1]
        value_network = MLP(layer_sizes, self.model.activation, rng, output_gain=0)
        train_state = self.optimizer.create_train_state(value_network, self.value_learning_rate)
        return DreamerNetworks(actor, train_state, value_network, return_std)

    def build_policy(self, state: WorldModelState[DreamerNetworks]) -> LatentStatePolicy:
        return LatentStatePolicy(self.build_world_model(state), state.networks.actor.network)

    def update_networks(
        self,
        networks: DreamerNetworks,
        world_model: NormalizedWorldModel,
        initial_states: RolloutInitialStates,
        step: UpdateStep,
        key: Array,
    ) -> tuple[DreamerNetworks, Metrics]:
        subset_key, rollout_key = jax.random.split(key)
        if self.rollout_count < len(initial_states.latent):
            indices = jax.random.randint(subset_key, (self.rollout_count,), 0, len(initial_states.latent))
            initial_states = jax.tree.map(lambda leaf: leaf[indices], initial_states)
        actor, (targets, metrics) = networks.actor.apply_gradient_step(
            lambda network: self.compute_actor_loss(
                network, networks, world_model, initial_states, rollout_key
            ),
            step,
        )
        return_std = update_running_mean(networks.return_std, targets.returns.std(), step)
        if networks.value_network is None:
            return DreamerNetworks(actor, None, None, return_std), metrics
        value_network, value_metrics = networks.value_network.apply_gradient_step(
            lambda network: compute_value_loss(network, targets), step
        )
        target_network = update_target_network(
            networks.target_value_network, value_network.network, self.target_rate
        )
        return DreamerNetworks(actor, value_network, target_network, return_std), metrics | value_metrics

    def simulate_rollouts(
        self,
        actor: WorldModelActor,
        world_model: NormalizedWorldModel,
        initial_states: RolloutInitialStates,
        key: Array,
    ) -> tuple[Array, Array]:
        """Return each step's next latent and action entropy (up to a constant), by (time, rollout)."""
        rssm = world_model.model.rssm

        def simulate_step(carry: tuple[Array, Array], noise: tuple[Array, Array]) -> tuple[Any, Any]:
            (latent, previous_action), (action_noise, state_noise) = carry, noise
            mean, std = DiagonalGaussian.from_outputs(actor.network(latent))
            pre_tanh = mean + std * action_noise
            action = world_model.map_action(jnp.tanh(pre_tanh), previous_action)
            next_latent = rssm.compute_prior_step(latent, action, state_noise)
            entropy = jnp.log(std) - 2 * jnp.logaddexp(pre_tanh, -pre_tanh)
            return (next_latent, action), (next_latent, entropy)

        action_key, state_key = jax.random.split(key)
        action_shape = self.horizon, *initial_states.previous_action.shape
        noise = jax.random.normal(action_key, action_shape), rssm.sample_noise(state_key, *action_shape[:2])
        initial_carry = initial_states.latent, initial_states.previous_action
        _, (next_latents, entropy) = jax.lax.scan(simulate_step, initial_carry, noise)
        return next_latents, entropy.sum(-1)

    def compute_actor_loss(
        self,
        actor: WorldModelActor,
        networks: DreamerNetworks,
        world_model: NormalizedWorldModel,
        initial_states: RolloutInitialStates,
        key: Array,
    ) -> tuple[Array, tuple[ValueTargets, Metrics]]:
        next_latents, entropy = self.simulate_rollouts(actor, world_model, initial_states, key)
        prediction = world_model.predict_heads(next_latents)
        if networks.target_value_network is None:
            # A step's return is its reward, plus the absorbing reward from a termination to the horizon.
            remaining_steps = np.arange(self.horizon, dtype=np.float32)[::-1, None]
            absorbing_reward = (1 - prediction.continue_probability) * prediction.absorbing_reward
            returns = prediction.reward + absorbing_reward * remaining_steps
            continuation_discount = prediction.continue_probability
        else:
            next_values = VALUE_SCALE * networks.target_value_network(next_latents)[..., 0]
            next_values = self._clip_values(next_values, world_model)
            returns = compute_imagined_returns(prediction, next_values, self.discount, self.td_lambda)
            continuation_discount = jax.lax.stop_gradient(self.discount * prediction.continue_probability)
        weights = jnp.cumprod(
            jnp.concatenate([initial_states.is_usable[None], continuation_discount[:-1]]), 0
        )
        scaled_returns = returns / jnp.maximum(networks.return_std, 1) if self.scale_returns else returns
        loss = -jnp.mean(weights * (scaled_returns + self.entropy_coefficient * entropy))
        mean_reward = world_model.reward_scaler.denormalize_values(prediction.reward.mean())
        metrics = {"imagined_reward": mean_reward, "entropy": entropy.mean()}
        latents = jnp.concatenate([initial_states.latent[None], next_latents[:-1]])
        return loss, (ValueTargets(latents, returns, weights), metrics)

    def _clip_values(self, values: Array, world_model: NormalizedWorldModel) -> Array:
        """Clip to the returns of the extreme rewards so far, which include 0 after any termination."""
        bounds = world_model.reward_bounds
        rewards = jnp.append(bounds, (1 - world_model.has_terminated) * bounds[0])
        low = world_model.reward_scaler(rewards.min()) / (1 - self.discount)
        high = world_model.reward_scaler(rewards.max()) / (1 - self.discount)
        return values.clip(low, high)


def compute_imagined_returns(
    prediction: HeadPrediction, next_values: Array, discount: float, td_lambda: float
) -> Array:
    """Return the λ-return of each step of rollouts, including the absorbing rewards after a termination."""
    absorbing_reward = (1 - prediction.continue_probability) * prediction.absorbing_reward
    reward = prediction.reward + absorbing_reward * discount / (1 - discount)
    return compute_lambda_returns(reward, discount * prediction.continue_probability, next_values, td_lambda)


def compute_value_loss(value_network: MLP, targets: ValueTargets) -> tuple[Array, Metrics]:
    errors = value_network(targets.latents)[..., 0] - targets.returns / VALUE_SCALE
    loss = jnp.mean(targets.weights * errors**2)
    return loss, {"value_loss": loss}
