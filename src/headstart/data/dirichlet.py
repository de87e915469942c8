"""Truncated Dirichlet-process priors by stick-breaking, and the variational Poisson mixture.

Blei and Jordan 2006, "Variational inference for Dirichlet process mixtures".
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaln, digamma, gammaln, logsumexp

from headstart.core.errors import InputError

Floats = NDArray[np.float64]


class Draw(NamedTuple):
    sticks: Floats  # T - 1 of them, each Beta(1, concentration)
    weights: Floats
    rates: Floats
    assignments: NDArray[np.int64]


class PoissonMixture(NamedTuple):
    """The variational posterior."""

    weights: Floats  # their means
    rates: Floats
    responsibilities: Floats  # for each count, the probability of each component
    sticks: tuple[Floats, Floats]  # the parameters of their Beta distributions
    gammas: tuple[Floats, Floats]  # the shape and the rate of each component's Gamma distribution
    bounds: list[float]  # the evidence lower bound after each round


def stick_weights(sticks: ArrayLike) -> Floats:
    """T weights from T - 1 sticks. Sums of logs keep the last from rounding below zero."""
    sticks = np.asarray(sticks, np.float64)
    with np.errstate(divide="ignore"):
        return np.exp(_log_weights(np.log(sticks), np.log1p(-sticks)))


def _log_weights(log_taken: Floats, log_left: Floats) -> Floats:
    return np.concatenate([log_taken, [0]]) + np.concatenate([[0], np.cumsum(log_left)])


@dataclass(frozen=True)
class StickBreaking:
    """A prior for a mixture of up to `truncation` Poisson rates, each drawn from Gamma(shape, rate)."""

    concentration: float
    shape: float
    rate: float
    truncation: int

    def __post_init__(self) -> None:
        if not all(0 < value < np.inf for value in vars(self).values()) or self.truncation % 1:
            raise InputError(
                "The concentration, shape and rate must be positive, "
                "and the truncation a whole number from 1."
            )

    def sample(self, rng: np.random.Generator, size: int = 0) -> Draw:
        """One mixture, and the assignments of `size` observations to its components."""
        sticks = rng.beta(1, self.concentration, self.truncation - 1)
        weights, rates = stick_weights(sticks), rng.standard_gamma(self.shape, self.truncation) / self.rate
        return Draw(sticks, weights, rates, rng.choice(self.truncation, size, p=weights))

    def fit(self, counts: ArrayLike, tolerance: float = 1e-7, most_rounds: int = 1000) -> PoissonMixture:
        """Coordinate ascent from starts of 1 to T components, keeping the highest bound."""
        observed = np.asarray(counts, float).ravel()
        if (
            not observed.size
            or not (np.isfinite(observed) & (observed >= 0) & (observed == observed.round())).all()
        ):
            raise InputError("A Poisson mixture is fitted to counts: one or more whole numbers from 0.")
        values, places, repeats = np.unique(observed, return_inverse=True, return_counts=True)
        scale = np.sqrt(values) - np.sqrt(values[0])  # on which Poisson noise is even
        starts = (
            np.minimum(scale / (scale[-1] or 1) * k, k - 1).astype(int) for k in range(1, self.truncation + 1)
        )
        fits = [
            self._ascend(values, repeats, np.eye(self.truncation)[start], tolerance, most_rounds)
            for start in starts
        ]
        best = max(fits, key=lambda fit: fit.bounds[-1])
        return best._replace(responsibilities=best.responsibilities[places])

    def _ascend(
        self, values: Floats, repeats: Any, shares: Floats, tolerance: float, rounds: int
    ) -> PoissonMixture:
        """Equal counts have equal responsibilities, so each distinct value is worked once."""
        bounds: list[float] = []
        shares = shares[:, np.argsort(-(repeats @ shares), kind="stable")]  # the prior favours early sticks
        for _ in range(rounds):
            sizes = repeats @ shares
            taken, left = 1 + sizes[:-1], self.concentration + sizes[:0:-1].cumsum()[::-1]
            shape, rate = self.shape + (repeats * values) @ shares, self.rate + sizes

            log_taken, log_left = (
                digamma(taken) - digamma(taken + left),
                digamma(left) - digamma(taken + left),
            )
            log_rate = digamma(shape) - np.log(rate)
            scores = _log_weights(log_taken, log_left) + values[:, None] * log_rate - shape / rate
            evidence = logsumexp(scores, axis=1)
            shares = np.exp(scores - evidence[:, None])

            stick_kl = betaln(1, self.concentration) - betaln(taken, left)
            stick_kl += (taken - 1) * log_taken + (left - self.concentration) * log_left
            rate_kl = (shape - self.shape) * digamma(shape) - gammaln(shape) + gammaln(self.shape)
            rate_kl += self.shape * np.log(rate / self.rate) + shape * (self.rate / rate - 1)
            bounds.append(float(repeats @ (evidence - gammaln(values + 1)) - stick_kl.sum() - rate_kl.sum()))
            if len(bounds) > 1 and bounds[-1] - bounds[-2] < tolerance * abs(bounds[-1]):
                break
        weights = stick_weights(taken / (taken + left))
        return PoissonMixture(weights, shape / rate, shares, (taken, left), (shape, rate), bounds)
