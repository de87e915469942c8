"""Recursive filtering that imports `scipy.signal` only for long signals."""

import numpy as np
import scipy  # imports its submodules lazily
from numpy.typing import ArrayLike, NDArray

# Importing `scipy.signal` loads `scipy.stats` and takes over 0.5 s. LAPACK filters about half as fast, which
# costs an identification less than that import up to this length.
MAX_LAPACK_SAMPLE_COUNT = 12_000


def apply_filter(
    numerator: ArrayLike, denominator: ArrayLike, signals: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Filter `signals`, [..., sample_count], from rest, as `scipy.signal.lfilter` does.

    The coefficients are those of z⁰, z⁻¹, ..., and `denominator[0]` must be 1.
    """
    numerator, denominator = np.asarray(numerator, dtype=float), np.asarray(denominator, dtype=float)
    if (sample_count := signals.shape[-1]) > MAX_LAPACK_SAMPLE_COUNT:
        return np.asarray(scipy.signal.lfilter(numerator, denominator, signals))
    outputs = np.empty(signals.shape)
    if not outputs.size:
        return outputs
    rows = outputs.reshape(-1, sample_count)
    for row, signal in zip(rows, signals.reshape(rows.shape), strict=True):
        row[:] = np.convolve(signal, numerator)[:sample_count]
    if len(denominator) == 1:
        return outputs
    # The recursion is a banded triangular system. OpenBLAS solves its transposed form faster.
    band = denominator[None, ::-1].repeat(sample_count, axis=0).T
    solution, _ = scipy.linalg.lapack.dtbtrs(band, rows.T, uplo="U", trans="T", diag="U", overwrite_b=True)
    return np.asarray(solution.T.reshape(signals.shape))
