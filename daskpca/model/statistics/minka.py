"""Minka's estimate of how many components stand out of white noise (NIPS 2000)."""

import numpy as np
from scipy.special import gammaln

from daskpca.model.preprocessing import Scaling
from daskpca.numerics.arrays import EPS

_EMPTIED = 1e-6  # of the median variance


def most_likely_count(variances: np.ndarray, scaling: Scaling) -> int:
    """Return the number of components with the most evidence under probabilistic PCA."""
    n, p = scaling.n_samples, len(scaling.mean)
    spectrum = variances[variances > 8 * EPS * variances[0]] / variances[0]
    middle = scaling.max_rank // 2
    if n <= p and len(spectrum) > middle:
        # Removing a climatology or a trend empties a few directions among the samples.
        spectrum = spectrum[spectrum > _EMPTIED * spectrum[middle]]
    elif len(spectrum) < min(n - 1, p):
        return len(spectrum)  # no noise in some direction, so the rank itself is the answer
    if len(spectrum) == 1:
        return 1
    # Isotropic noise looks the same transposed, which covers fewer samples than features.
    return int(np.argmax(_log_evidence(spectrum, max(n, p)))) + 1


def _log_evidence(spectrum: np.ndarray, n: int) -> np.ndarray:
    """Return Laplace's approximation of the log evidence for each count from 1 to d - 1.

    All of them together cost O(d²).
    """
    d = len(spectrum)
    k = np.arange(1, d)
    noise = np.cumsum(spectrum[::-1])[::-1][1:] / (d - k)
    angles = d * k - k * (k + 1) / 2
    half = (d - k + 1) / 2
    prior = np.cumsum(gammaln(half) - half * np.log(np.pi) - np.log(2))
    fit = -n / 2 * (np.cumsum(np.log(spectrum[:-1])) + (d - k) * np.log(noise))

    def log_sum(gaps: np.ndarray) -> float:
        return float(np.log(np.maximum(gaps, EPS**2)).sum())

    inverse = 1 / spectrum
    curvature = angles * np.log(n) + np.cumsum(
        [
            log_sum(spectrum[i] - spectrum[i + 1 :]) + log_sum(inverse[i] - inverse[:i])
            for i in k - 1
        ]
    )
    curvature += [(d - i) * log_sum(1 / noise[i - 1] - inverse[:i]) for i in k]
    return prior + fit + (angles + k) / 2 * np.log(2 * np.pi) - curvature / 2 - k / 2 * np.log(n)
