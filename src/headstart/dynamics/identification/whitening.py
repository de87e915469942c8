"""The noise model: a predictor from exponentially weighted sums of the past, at several time scales.

It is linear in its coefficients, so it has no local minima, and its few terms cover sensor noise, drifts
and loads that pass through the plant.
"""

from functools import cache

import numpy as np

from headstart.dynamics.linear_filter import apply_filter
from headstart.dynamics.transfer_function import FloatArray

# (lag in samples, pole) of each term z^−lag / (1 − pole·z⁻¹).
TERMS = ((1, 0.0), (1, 0.5), (2, 0.0), (1, 0.75), (1, 0.9), (1, 0.96), (1, 0.985), (1, 0.995))
MIN_MEMORIES_PER_RECORDING = 8


def count_terms(sample_count: int) -> int:
    """Return how many of `TERMS` a recording of `sample_count` samples supports."""
    return max(sum((1 - pole) * sample_count >= MIN_MEMORIES_PER_RECORDING for _, pole in TERMS), 1)


def compute_past_features(signal: FloatArray, term_count: int = len(TERMS)) -> FloatArray:
    """Return each term applied to `signal`: [term_count, sample_count], strictly causal."""
    features = np.zeros((term_count, len(signal)))
    for feature, (lag, pole) in zip(features, TERMS, strict=False):
        if len(signal) > lag:
            feature[lag:] = apply_filter([1.0], [1.0, -pole], signal[:-lag]) if pole else signal[:-lag]
    return features


def build_whitening_filter(coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the numerator and denominator of 1 − Σ coefficient·term."""
    numerators, denominator = _expand_terms(len(coefficients))
    return denominator - coefficients @ numerators, denominator


@cache
def _expand_terms(term_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the terms' numerators over their common denominator."""
    poles = [pole for _, pole in TERMS[:term_count]]
    numerators = np.zeros((term_count, term_count + 2))
    for index, (lag, _) in enumerate(TERMS[:term_count]):
        numerators[index, lag : lag + term_count] = np.poly(poles[:index] + poles[index + 1 :])
    return numerators, np.append(np.poly(poles), 0.0)
