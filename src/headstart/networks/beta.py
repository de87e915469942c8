"""The Beta distribution on a bounded interval (see Chou, Maturana and Scherer 2017)."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import betaln, digamma

from headstart.core.errors import InputError

BOUNDARY_EPSILON = 1e-6  # Values are clipped this far inside (0, 1), so that their logarithms are finite.


def sample_beta(key: Array, shape: tuple[int, ...], a: Any, b: Any, same_on_batch: bool = False) -> Array:
    """Draw reparameterized samples from Beta(a, b), with `a` and `b` broadcast to `shape`.

    If `same_on_batch` is true, one row is drawn and repeated along the first axis.
    """
    sample_shape = (1, *shape[1:]) if same_on_batch and shape else tuple(shape)
    for name, concentration in (("a", a), ("b", b)):
        if not isinstance(concentration, jax.core.Tracer) and not (np.asarray(concentration) > 0).all():
            raise InputError(f"Beta distribution: expected {name} > 0, got {np.min(concentration):g}.")
        if not _is_broadcastable(np.shape(concentration), sample_shape):
            hint = " With same_on_batch, all rows share their parameters." if same_on_batch else ""
            raise InputError(
                f"Beta distribution: {name} has the shape {np.shape(concentration)}; expected a shape "
                f"that broadcasts to {sample_shape}.{hint}"
            )
    samples = jax.random.beta(key, jnp.asarray(a), jnp.asarray(b), sample_shape, jnp.float32)
    return jnp.broadcast_to(samples, shape)


def _is_broadcastable(shape: tuple[int, ...], target_shape: tuple[int, ...]) -> bool:
    size_pairs = zip(reversed(shape), reversed(target_shape), strict=False)
    return len(shape) <= len(target_shape) and all(size in (1, target) for size, target in size_pairs)


@dataclass(frozen=True)
class Beta:
    """Independent Beta variables along the last axis, each scaled to the interval [low, high]."""

    alpha: Any
    beta: Any
    low: Any = 0.0
    high: Any = 1.0

    def __post_init__(self) -> None:
        if not (np.isfinite(self._width) & (self._width > 0)).all():
            raise InputError(
                f"Beta distribution: expected a finite range with low < high, got low={self.low} and "
                f"high={self.high}."
            )

    @classmethod
    def from_outputs(cls, outputs: Array, low: Any, high: Any, min_concentration: float = 1.0) -> Self:
        """Create the distribution from network outputs of shape (..., 2 * action size).

        With `min_concentration < 1`, the density can peak at the bounds.
        """
        alpha, beta = jnp.split(min_concentration + jax.nn.softplus(outputs), 2, axis=-1)
        return cls(alpha, beta, low, high)

    @property
    def mean(self) -> Array:
        return self.low + self._width * self.alpha / (self.alpha + self.beta)

    @property
    def deterministic_action(self) -> Array:
        return self.mean

    @property
    def std(self) -> Array:
        total = self.alpha + self.beta
        return self._width * jnp.sqrt(self.alpha * self.beta / (total**2 * (total + 1)))

    @property
    def log_std(self) -> Array:
        return jnp.log(self.std)

    @property
    def entropy(self) -> Array:
        """The differential entropy in nats, summed over the last axis."""
        a, b = self.alpha, self.beta
        unit_entropy = (
            betaln(a, b) - (a - 1) * digamma(a) - (b - 1) * digamma(b) + (a + b - 2) * digamma(a + b)
        )
        return jnp.atleast_1d(unit_entropy + np.log(self._width)).sum(-1)

    def log_density(self, action: Array) -> Array:
        """Return the log density, summed over the last axis. It is finite at the bounds too."""
        a, b = self.alpha, self.beta
        fraction = jnp.clip((action - self.low) / self._width, BOUNDARY_EPSILON, 1 - BOUNDARY_EPSILON)
        unit_log_density = (a - 1) * jnp.log(fraction) + (b - 1) * jnp.log1p(-fraction) - betaln(a, b)
        return jnp.atleast_1d(unit_log_density - np.log(self._width)).sum(-1)

    def sample(
        self,
        key: Array,
        deterministic: bool = False,
        reparameterize: bool = True,
        return_log_prob: bool = True,
    ) -> tuple[Array, Any]:
        """Return an action and its log density.

        Args:
            deterministic: Return the mean, and ignore `key`.
            reparameterize: Let gradients flow from the sample to `alpha` and `beta`.
            return_log_prob: If false, return `None` for the log density.
        """
        action = self.mean
        if not deterministic:
            fraction = sample_beta(key, action.shape, self.alpha, self.beta)
            if not reparameterize:
                fraction = jax.lax.stop_gradient(fraction)
            action = self.low + self._width * fraction
        return action, self.log_density(action) if return_log_prob else None

    @property
    def _width(self) -> Any:
        return np.subtract(self.high, self.low, dtype=np.float32)
