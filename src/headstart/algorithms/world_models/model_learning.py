"""The architecture of a world model, and its loss on sequences with the leading axes (time, batch)."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.lax import stop_gradient

from headstart.core.config import Config, declare_option
from headstart.core.transition import Transition
from headstart.core.updates import Metrics
from headstart.dynamics.latent.autoencoder import ObservationAutoencoder
from headstart.dynamics.latent.model import LatentDynamicsModel, NormalizedWorldModel
from headstart.dynamics.latent.rssm import RSSM, DiagonalGaussian
from headstart.networks.layers import MLP, Activation
from headstart.networks.normalizers import ObservationNormalizer
from headstart.parallel.devices import is_cpu_default

LAYER_METAVAR = "CHANNELS:KERNEL:STRIDE[:PADDING]"


class WorldModelConfig(Config):
    """The architecture of the world model."""

    belief_size: int = declare_option(64, "Size of the deterministic part of the latent.", at_least=1)
    stochastic_size: int = declare_option(
        12, "Size of the stochastic part of the latent.", key="state_size", at_least=1
    )
    hidden_size: int = declare_option(
        64, "Hidden layer size of the dynamics and the heads.", key="model_width", at_least=1
    )
    embedding_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Layer sizes of the encoder of vector observations.", key="embedding", at_least=1
    )
    convolutions: tuple[str, ...] = declare_option(
        (), "Layers that encode images. Default: chosen by image size.", LAYER_METAVAR
    )
    deconvolutions: tuple[str, ...] = declare_option(
        (), "Layers that decode images, listed from the image toward the latent.", LAYER_METAVAR
    )
    activation: Activation = declare_option("silu", "Activation function of every network.")
    learning_rate: float = declare_option(
        3e-3, "Peak learning rate of the world model.", key="model_learning_rate", above=0
    )
    uses_symlog: bool = declare_option(
        False, "Predict the reward's signed logarithm, which limits the effect of outliers.", key="symlog"
    )
    image_bits: int = declare_option(
        8, "Bits kept per pixel. The others are replaced by noise.", at_least=1, at_most=8
    )

    def create_model(
        self, normalizer: ObservationNormalizer, rng: np.random.Generator
    ) -> LatentDynamicsModel:
        latent_size = self.belief_size + self.stochastic_size
        autoencoder = ObservationAutoencoder(
            normalizer,
            latent_size,
            self.embedding_sizes,
            self.convolutions,
            self.deconvolutions,
            self.activation,
            rng,
        )
        rssm = RSSM(
            self.belief_size,
            self.stochastic_size,
            self.hidden_size,
            normalizer.action_space.size,
            autoencoder.embedding_size,
            self.activation,
            rng,
        )
        heads = MLP([latent_size, self.hidden_size, self.hidden_size, 3], self.activation, rng, 0.1)
        return LatentDynamicsModel(autoencoder, rssm, heads)


class WorldModelLossConfig(Config):
    """The weights of the terms of the world model's loss."""

    kl_scale: float = declare_option(
        0.03, "Weight of the KL term relative to the squared errors.", at_least=0
    )
    kl_balance: float = declare_option(
        0.8, "Fraction of the KL gradient that trains the prior; 0.5 is the plain KL.", at_least=0, at_most=1
    )
    free_nats: float = declare_option(1.0, "Lower bound of each step's KL term.", at_least=0)
    global_prior_weight: float = declare_option(
        0.0, "Weight of the posterior's KL from a standard normal.", key="global_prior", at_least=0
    )
    overshooting_kl_weight: float = declare_option(
        0.0, "Weight of the KL of multi-step predictions.", key="overshooting", at_least=0
    )
    overshooting_reward_weight: float = declare_option(
        0.0, "Weight of the reward error of multi-step predictions.", key="overshooting_reward", at_least=0
    )
    overshooting_distance: int = declare_option(10, "Maximum length of multi-step predictions.", at_least=1)
    image_weight: float = declare_option(
        1.0, "Weight of an image's mean squared error; 0 sums over its pixels.", at_least=0
    )
    decoded_fraction: float = declare_option(
        0.25, "Fraction of the frames that are decoded.", key="decoded_share", above=0, at_most=1
    )

    def compute_loss(
        self, world_model: NormalizedWorldModel, batch: Transition, key: Array
    ) -> tuple[Array, tuple[Array, Metrics]]:
        """Return the total loss, with the posterior latents and the terms of the loss."""
        autoencoder, rssm = world_model.model.autoencoder, world_model.model.rssm
        pixel_key, state_key, decoder_key, overshooting_key = jax.random.split(key, 4)
        pixel_keys = jax.random.split(pixel_key, len(batch.is_first))

        def encode_step(inputs: tuple[Any, Array]) -> Array:
            return autoencoder.encode_observation(world_model.normalize_observation(*inputs))

        encode_steps = _map_over_time(encode_step) if autoencoder.image_decoders else jax.vmap(encode_step)
        embeddings = encode_steps((batch.next_obs, pixel_keys))
        noise = rssm.sample_noise(state_key, *batch.is_first.shape)
        latents, posterior = rssm.filter_sequences(batch.action, embeddings, batch.is_first, noise)
        prior = rssm.compute_prior(latents)

        observation_loss = self.compute_observation_loss(
            world_model, latents, batch.next_obs, pixel_keys, decoder_key
        )
        losses = {"observation_loss": observation_loss} | compute_head_losses(world_model, latents, batch)
        losses["kl_loss"] = self.compute_kl_loss(posterior, prior)
        if self.overshooting_kl_weight or self.overshooting_reward_weight:
            kl_loss, reward_loss = self.compute_overshooting_losses(
                world_model, latents, posterior, batch, overshooting_key
            )
            losses["kl_loss"] += self.overshooting_kl_weight * kl_loss
            losses["reward_loss"] += self.overshooting_reward_weight * reward_loss
        total = sum(loss * (self.kl_scale if name == "kl_loss" else 1) for name, loss in losses.items())
        return jnp.asarray(total), (latents, losses)

    def compute_observation_loss(
        self,
        world_model: NormalizedWorldModel,
        latents: Array,
        obs: Any,
        pixel_keys: Array | None,
        key: Array,
    ) -> Array:
        """Return the reconstruction error. Images are decoded at a random subset of steps, without bias.

        `pixel_keys` holds the key of each step's dequantization noise.
        """
        autoencoder = world_model.model.autoencoder
        vector_error = autoencoder.decode_vector(latents) - world_model.normalize_observation(obs).vector
        vector_loss = (vector_error**2).sum(-1).mean()
        decoders = autoencoder.image_decoders
        if not decoders:
            return vector_loss

        def compute_image_loss(inputs: tuple[dict[str, Array], Any]) -> Array:
            features, (step_obs, pixel_key) = inputs
            loss = jnp.zeros(())
            for name, image in world_model.normalize_observation(step_obs, pixel_key).images.items():
                weight = self.image_weight or math.prod(image.shape[-3:])
                loss += weight * jnp.mean((decoders[name].apply_outer_layers(features[name]) - image) ** 2)
            return loss

        decoded_count = math.ceil(self.decoded_fraction * len(latents))
        step_indices = jax.random.permutation(key, len(latents))[:decoded_count]
        features = {
            name: decoder.apply_inner_layers(latents[step_indices]) for name, decoder in decoders.items()
        }
        targets = jax.tree.map(lambda leaf: leaf[step_indices], (obs, pixel_keys))
        return vector_loss + _map_over_time(compute_image_loss)((features, targets)).mean()

    def compute_kl_loss(self, posterior: DiagonalGaussian, prior: DiagonalGaussian) -> Array:
        """Return the mean KL, floored at `free_nats`. `kl_balance` changes only its gradient."""
        kl = posterior.compute_kl_divergence(prior)
        if imbalance := 2 * self.kl_balance - 1:
            prior_term = stop_gradient(posterior).compute_kl_divergence(prior)
            posterior_term = posterior.compute_kl_divergence(stop_gradient(prior))
            kl += imbalance * (prior_term - posterior_term)
        loss = jnp.maximum(kl, self.free_nats).mean()
        if self.global_prior_weight:
            loss += self.global_prior_weight * posterior.compute_kl_divergence(DiagonalGaussian(0, 1)).mean()
        return loss

    def compute_overshooting_losses(
        self,
        world_model: NormalizedWorldModel,
        latents: Array,
        posterior: DiagonalGaussian,
        batch: Transition,
        key: Array,
    ) -> tuple[Array, Array]:
        """Return the KL and reward error of open-loop predictions from each latent, within its episode."""
        rssm, distance = world_model.model.rssm, self.overshooting_distance
        length, batch_size = batch.is_first.shape

        def predict_step(carry: tuple[Any, ...], key: Array) -> tuple[tuple[Any, ...], Array]:
            latents, is_valid, sequences = carry
            sequences = jax.tree.map(lambda leaf: jnp.roll(leaf, -1, 0), sequences)
            action, reward_target, is_first, target_posterior = sequences
            latents = rssm.compute_prior_step(latents, action, rssm.sample_noise(key, length, batch_size))
            is_valid &= ~is_first  # This also masks steps that `roll` wraps around from the start.
            kl = jnp.maximum(
                target_posterior.compute_kl_divergence(rssm.compute_prior(latents)), self.free_nats
            )
            reward_error = (world_model.model.heads(latents)[..., 0] - reward_target) ** 2
            return (latents, is_valid, sequences), jnp.stack([kl, reward_error]).sum((1, 2), where=is_valid)

        reward_targets = world_model.compute_reward_target(batch.reward)
        sequences = batch.action, reward_targets, batch.is_first, stop_gradient(posterior)
        initial_carry = stop_gradient(latents), jnp.ones((length, batch_size), bool), sequences
        _, step_losses = jax.lax.scan(predict_step, initial_carry, jax.random.split(key, distance))
        kl_sum, reward_error_sum = step_losses.sum(0)
        scale = length / distance / (batch_size * (length - 1) * distance)
        return scale * kl_sum, scale * reward_error_sum


def compute_head_losses(world_model: NormalizedWorldModel, latents: Array, batch: Transition) -> Metrics:
    """Return the reward and termination losses. The first step of an episode has neither target."""
    reward, continue_logit, failure_logit = jnp.moveaxis(world_model.model.heads(latents), -1, 0)
    termination_losses = optax.sigmoid_binary_cross_entropy(continue_logit, 1 - batch.terminated)
    if world_model.has_failures:
        termination_losses += batch.terminated * optax.sigmoid_binary_cross_entropy(
            failure_logit, batch.failed
        )
    reward_losses = (reward - world_model.compute_reward_target(batch.reward)) ** 2
    return {
        "reward_loss": reward_losses.mean(where=~batch.is_first),
        "end_loss": termination_losses.mean(where=~batch.is_first),
    }


def _map_over_time(function: Callable[[Any], Array]) -> Callable[[Any], Array]:
    """Return `vmap(function)`. On a CPU, steps run in turn and are rematerialized, to stay in its cache."""
    if not is_cpu_default():
        return jax.vmap(function)
    return lambda steps: jax.lax.map(jax.checkpoint(function, prevent_cse=False), steps)
