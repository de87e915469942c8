"""The tanh-squashed Gaussian distribution of continuous actions."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.networks.layers import Scaler

LOG_STD_RANGE = (-5, 2)


class TanhGaussian(NamedTuple):
    """The distribution of `tanh(u)` for a diagonal Gaussian `u`. Both fields have the shape (..., action)."""

    mean: Array
    log_std: Array

    @classmethod
    def from_outputs(cls, outputs: Array, scaler: Scaler | None = None) -> Self:
        """Split network outputs into mean and clipped log std. `scaler` denormalizes `u`."""
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        log_std = log_std.clip(*LOG_STD_RANGE)
        if scaler is None:
            return cls(mean, log_std)
        return cls(scaler.denormalize_values(mean), log_std + jnp.log(scaler.std))

    @property
    def deterministic_action(self) -> Array:
        return jnp.tanh(self.mean)

    def sample(self, key: Array, *sample_shape: int) -> tuple[Array, Array]:
        """Return reparameterized actions and their log densities, with `sample_shape` as leading axes."""
        noise = jax.random.normal(key, (*sample_shape, *self.mean.shape))
        pre_tanh = self.mean + jnp.exp(self.log_std) * noise
        return jnp.tanh(pre_tanh), self._compute_log_density(pre_tanh)

    def log_density(self, action: Array) -> Array:
        """Return the log density of actions in [-1, 1]. It is finite at the bounds too."""
        pre_tanh = jnp.arctanh(action.clip(-1 + 1e-6, 1 - 1e-6))
        return self._replace(mean=self.mean.clip(-9, 9))._compute_log_density(pre_tanh)

    def _compute_log_density(self, pre_tanh: Array) -> Array:
        standardized = (pre_tanh - self.mean) * jnp.exp(-self.log_std)
        gaussian_log_density = jax.scipy.stats.norm.logpdf(standardized) - self.log_std
        # log(1 - tanh²), in a form without cancellation.
        log_jacobian = 2 * (np.log(2) - pre_tanh - jax.nn.softplus(-2 * pre_tanh))
        return (gaussian_log_density - log_jacobian).sum(-1)
