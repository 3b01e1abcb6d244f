"""What the user asked for, in plain numbers, and what follows from it for given data."""

import math
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.special import gammaln

from daskpca.arrays import EPS
from daskpca.moments import Moments

ComponentCount = int | float | Literal["mle"] | None

FLOOR = 100 * EPS
"""No variance λ is asked to be better than ``FLOOR * sqrt(λ₁ λ)``: LAPACK's SVD is not."""

_EMPTIED = 1e-6  # of the median variance


class _Measured(Protocol):
    @property
    def moments(self) -> Moments: ...


M = TypeVar("M", bound=_Measured)


class Scaling(NamedTuple):
    """How the live features become the matrix that is decomposed: ``(X - mean) * gain``."""

    n: int
    mean: np.ndarray
    scale: np.ndarray
    gain: np.ndarray
    variances: np.ndarray
    """Of each column of that matrix."""
    max_rank: int

    @property
    def active(self) -> np.ndarray:
        return self.variances > 0

    @property
    def total(self) -> float:
        return float(self.variances.sum())


class Request(NamedTuple):
    n_components: ComponentCount = None
    center: bool = True
    standardize: bool = False
    weights: np.ndarray | None = None
    impute: bool = False
    tol: float = 1e-6
    max_passes: int | None = None
    seed: int = 0

    @property
    def k(self) -> int | None:
        """The number of components, if it is known before the spectrum is."""
        return self.n_components if isinstance(self.n_components, int) else None

    @property
    def fraction(self) -> float | None:
        return self.n_components if isinstance(self.n_components, float) else None

    @property
    def whole_spectrum(self) -> bool:
        return self.n_components is None or self.n_components == "mle"

    def scaling(self, moments: Moments) -> Scaling:
        """The scaling for the rows seen so far. Unlike ``checked`` it refuses nothing."""
        degrees = max(moments.n - 1, 1)
        mean, variances = moments.mean, moments.squares / degrees
        scale = np.ones_like(mean)
        if self.standardize:
            # A spread of a few last digits is the rounding of a constant, not a signal.
            varies = np.sqrt(variances) > 4 * EPS * np.abs(mean)
            variances = variances * varies
            scale[varies] = np.sqrt(variances[varies])
        if not self.center:
            mean, variances = np.zeros_like(mean), variances + mean**2 * (moments.n / degrees)
        gain = 1 / scale if self.weights is None else self.weights[moments.live] / scale
        variances = variances * gain * gain
        active = variances > 0
        max_rank = min(moments.n - self.center, int(active.sum()))
        return Scaling(moments.n, mean, scale, np.where(active, gain, 0), variances, max_rank)

    def checked(self, summary: M | None) -> M:
        """The summary of all of the data, or the reason why they cannot be decomposed."""
        if summary is None:
            raise ValueError(
                "The input has no samples, or every value in it is missing or masked. "
                "Check the selection, and the fill value of the source."
            )
        moments = summary.moments
        self.check_size(moments.n, len(moments.origin))
        if self.weights is not None and np.isnan(self.weights[moments.live]).any():
            raise ValueError(
                "weights is NaN at a feature that has data. Give it a weight; 0 leaves it out. "
                'With "coslat", its latitude is missing or beyond ±90°: weight by "area" instead.'
            )
        with np.errstate(all="ignore"):
            self._check_range(moments, self.scaling(moments))
        return summary

    def _check_range(self, moments: Moments, scaling: Scaling) -> None:
        underflows = (moments.squares < 1e-306) & (moments.offset != 0)
        too_small = underflows.any() and (self.standardize or scaling.total < 1e-290)
        if too_small or not math.isfinite(scaling.total):
            raise ValueError(
                "The variance of the input is beyond the range of float64. Rescale it so that "
                "its spread lies between 1e-150 and 1e150."
            )
        if scaling.total == 0:
            raise ValueError(
                "The input has no variance: every feature is constant or has weight 0. "
                "Check the selection and the sample dimensions."
            )

    def check_size(self, n: int | None, p: int) -> None:
        """Refuse too few samples or features; ``n`` is None while it is unknown."""
        if n is not None and n < 2:
            raise ValueError(
                f"The input has {'1 sample' if n else 'no samples'}, and a variance needs at "
                "least 2. Check the selection and the sample dimensions."
            )
        most = p if n is None else min(n, p)
        if self.k is not None and self.k > most:
            samples = "" if n is None else f"{n} samples and "
            raise ValueError(
                f"n_components={self.k} is too large for {samples}{p} feature(s) with data. "
                f"Ask for at most {most}."
            )

    def choose(self, variances: np.ndarray, scaling: Scaling) -> int:
        """How many components to keep, given the leading variances."""
        if self.k is not None:
            return self.k
        if self.fraction is not None:
            return count_for(self.fraction, variances, scaling.total)
        if self.n_components == "mle":
            return _most_likely_count(variances, scaling)
        return min(scaling.n, len(scaling.mean))

    def allowed_error(self, variances: np.ndarray, largest: float) -> np.ndarray:
        """How far each variance may be from the true one."""
        variances = np.maximum(variances, 0)
        return np.maximum(self.tol * variances, FLOOR * math.sqrt(largest) * np.sqrt(variances))


def count_for(fraction: float, variances: np.ndarray, total: float) -> int:
    """The fewest leading variances that make up the fraction, or all if they do not."""
    reached = np.searchsorted(np.cumsum(variances), fraction * total * (1 - 8 * EPS))
    return min(int(reached) + 1, len(variances))


def _most_likely_count(variances: np.ndarray, scaling: Scaling) -> int:
    """Minka's choice of dimension (NIPS 2000), by Laplace's approximation of the evidence."""
    n, p = scaling.n, len(scaling.mean)
    spectrum = variances[variances > 8 * EPS * variances[0]] / variances[0]
    if n <= p and len(spectrum) > (middle := scaling.max_rank // 2):
        # Removing a climatology or a trend empties a few directions among the samples.
        spectrum = spectrum[spectrum > _EMPTIED * spectrum[middle]]
    elif len(spectrum) < min(n - 1, p):
        return len(spectrum)  # no noise in some direction, so the rank itself is the answer
    if len(spectrum) == 1:
        return 1
    # Isotropic noise looks the same transposed, which covers fewer samples than features.
    return int(np.argmax(_log_evidence(spectrum, max(n, p)))) + 1


def _log_evidence(spectrum: np.ndarray, n: int) -> np.ndarray:
    """For every count from 1 to d - 1, in O(d²) altogether."""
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
