"""A world model's prediction of a real episode, from its first observations and then the actions alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.spaces import Box
from headstart.data.log import Log
from headstart.dynamics.latent.model import NormalizedWorldModel
from headstart.dynamics.latent.policy import LatentStatePolicy
from headstart.policies.augmentation import AugmentedObservationPolicy, ObservationAugmenter
from headstart.policies.guards import GuardedPolicy
from headstart.policies.wrappers import find_policy
from headstart.reporting.figures import (
    MAX_COLUMNS,
    MEASURED_COLOR,
    SIMULATED_COLOR,
    create_figure,
    encode_data_url,
    label_axes,
)

OBSERVED_STEP_COUNT, PREDICTED_STEP_COUNT = 5, 35
MAX_PLOTTED_FRAMES = 10


class OpenLoopPrediction(NamedTuple):
    """Each array has the axes [real or predicted, time, ...]."""

    observed_step_count: int
    signals: dict[str, Any]  # in the user's units
    frames: dict[str, Any]  # channels last, from 0 to 1


def predict_longest_episode(guarded_policy: GuardedPolicy, log: Log) -> OpenLoopPrediction | None:
    """Return None unless the policy has a world model and the log has an episode of three steps."""
    latent_policy = find_policy(guarded_policy.policy, LatentStatePolicy)
    if latent_policy is None:
        return None
    rows = max(np.split(np.arange(len(log)), np.flatnonzero(log.find_segment_ends()) + 1), key=len)
    episode, world_model = (
        log.select_rows(rows[: OBSERVED_STEP_COUNT + PREDICTED_STEP_COUNT]),
        latent_policy.world_model,
    )
    if len(episode) < 3 or episode.reward is None:
        return None
    augmenter = ObservationAugmenter(None, guarded_policy.observation_space, guarded_policy.action_space)
    if augmented_policy := find_policy(guarded_policy.policy, AugmentedObservationPolicy):
        augmenter = augmented_policy.augmenter
    obs = jax.tree.map(lambda first, later: np.concatenate([first[:1], later]), episode.obs, episode.next_obs)
    actions = np.concatenate([guarded_policy.fallback_action[None], episode.action]).astype(np.float32)
    observed_count = min(OBSERVED_STEP_COUNT, len(episode) // 2)
    vectors, frames, rewards = jax.device_get(
        _unroll_model(world_model, augmenter, obs, actions, observed_count)
    )

    signals = {"reward": np.insert(np.stack([episode.reward, rewards[1:]]), 0, np.nan, axis=1)}
    names = [name for box in world_model.normalizer.select_parts(Box).values() for name in box.names]
    signals |= {
        name: vectors[..., i] for i, name in enumerate(names) if not name.startswith("/")
    }  # no history
    frames = {key: ((x - x[0].min()) / max(np.ptp(x[0]), 1e-9)).clip(0, 1) for key, x in frames.items()}
    return OpenLoopPrediction(observed_count, signals, frames)


def plot_predicted_signals(prediction: OpenLoopPrediction) -> str:
    signals = list(prediction.signals.items())[: 2 * MAX_COLUMNS]
    figure, panels = create_figure(len(signals), 2.1, min(len(signals), MAX_COLUMNS))
    for axes, (name, (real, predicted)) in zip(panels, signals, strict=True):
        axes.plot(real, color=MEASURED_COLOR, linewidth=1.2)
        axes.plot(predicted, color=SIMULATED_COLOR, linewidth=1.4)
        axes.axvline(prediction.observed_step_count, color="black", linestyle=":", linewidth=1)
        label_axes(axes, name, "steps")
    return encode_data_url(figure)


def plot_predicted_frames(prediction: OpenLoopPrediction) -> str:
    """For each image, a row of real frames above a row of predicted ones."""
    figure, panels = create_figure(len(prediction.frames), 2.7, column_count=1)
    for axes, (name, frames) in zip(panels, prediction.frames.items(), strict=True):
        times = np.linspace(prediction.observed_step_count, frames.shape[1] - 1, MAX_PLOTTED_FRAMES)
        steps = np.unique(times.round().astype(int))
        bordered = np.pad(frames[:, steps], [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=0.5)
        mosaic, (height, width) = np.vstack([np.hstack(row) for row in bordered]), bordered.shape[2:4]
        axes.imshow(mosaic if mosaic.shape[-1] == 3 else mosaic.mean(-1), cmap="gray", interpolation="none")
        label_axes(axes, name, "steps")
        axes.set_xticks(width * (np.arange(len(steps)) + 0.5), steps)
        axes.set_yticks([height / 2, 1.5 * height], ["real", "model"])
    return encode_data_url(figure)


@jax.jit
def _unroll_model(
    world_model: NormalizedWorldModel,
    augmenter: ObservationAugmenter,
    obs: Any,
    actions: Array,
    observed_count: Array,
) -> tuple[Array, dict[str, Array], Array]:
    rssm, autoencoder, normalizer = (
        world_model.model.rssm,
        world_model.model.autoencoder,
        world_model.normalizer,
    )

    def advance_step(carry: tuple[Array, Array], inputs: tuple[Any, Array, Array]) -> tuple[Any, Any]:
        (history, latent), (step_obs, action, step_index) = carry, inputs
        history, augmented = augmenter.augment_observation(
            augmenter.record_applied_action(history, action), step_obs
        )
        normalized = world_model.normalize_observation(augmented)
        encoded_action = normalizer.action_space.encode_action(action) * (step_index > 0)
        posterior = rssm.compute_posterior_step(
            latent, encoded_action, autoencoder.encode_observation(normalized)
        )
        latent = jnp.where(
            step_index <= observed_count, posterior, rssm.compute_prior_step(latent, encoded_action)
        )
        return (history, latent), (normalized.vector, normalized.images, latent)

    initial_carry = jnp.zeros(augmenter.state_size), jnp.zeros(rssm.latent_size)
    vectors, images, latents = jax.lax.scan(
        advance_step, initial_carry, (obs, actions, jnp.arange(len(actions)))
    )[1]
    vectors = jnp.stack([vectors, autoencoder.decode_vector(latents)])[
        ..., : len(normalizer.vector_moments.mean)
    ]
    frames = {key: jnp.stack([images[key], x]) for key, x in autoencoder.decode_images(latents).items()}
    rewards = world_model.reward_scaler.denormalize_values(world_model.predict_heads(latents).reward)
    return normalizer.vector_scaler.denormalize_values(vectors), frames, rewards
