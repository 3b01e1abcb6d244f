"""The model read as a Gaussian: probabilistic PCA (Tipping and Bishop, 1999)."""

import math
from typing import NamedTuple

import numpy as np

from daskpca.arrays import Array, beside, namespace
from daskpca.request import FLOOR
from daskpca.result import Result


def shrinkage(result: Result) -> float:
    """The variance that noise alone gives a component, taken off each when gaps are filled.

    It is the mean of the sample variances that were not kept, which with fewer samples than
    features is far more than ``noise_variance``. This is what keeps the filling from overfitting.
    """
    others = min(result.n_samples - 1, int(np.count_nonzero(result.gain))) - len(result.variances)
    noise = result.residual_variance / others if others > 0 else result.variances[-1]
    return max(float(noise), FLOOR * result.variances[0])


def posterior(observed: Array, unseen: Array, variances: np.ndarray, noise: float) -> Array:
    """Expected noise-free coordinates of rows with gaps.

    ``observed`` is each row's observed part along the axes, and ``unseen`` the Gram matrix of
    the axes over its gaps.
    """
    system, signal = _posterior_system(unseen, variances, noise)
    return namespace(observed).linalg.solve(system, (signal * observed)[..., None])[..., 0]


def _posterior_system(unseen: Array, variances: np.ndarray, noise: float) -> tuple[Array, Array]:
    identity = namespace(unseen).eye(len(variances))
    signal = beside(unseen, np.maximum(variances / noise - 1, 0))
    return signal[:, None] * (identity - unseen) + identity, signal


class Density(NamedTuple):
    """The log-density of samples in their original units."""

    variances: np.ndarray
    noise: float
    dimension: int
    log_gain: float

    @classmethod
    def of(cls, result: Result) -> "Density":
        gain = result.gain[result.gain != 0]
        # Without a floor, a model of exactly low rank would have no density at all.
        floor = max(FLOOR**2 * result.variances[0], float(np.finfo(np.float64).tiny))
        variances = np.maximum(result.variances, floor)
        # Where no direction is left for the noise, any value up to the last variance will do.
        noise = result.noise_variance if len(variances) < len(gain) else variances[-1]
        return cls(variances, max(float(noise), floor), len(gain), float(np.log(gain).sum()))

    def of_complete(self, coordinates: Array, errors: Array) -> Array:
        others = self.dimension - len(self.variances)
        distances = (coordinates**2 / beside(coordinates, self.variances)).sum(axis=1)
        if others > 0:
            distances += errors / self.noise
        log_volume = np.log(self.variances).sum() + others * math.log(self.noise)
        return self.log_gain - (distances + log_volume + self.dimension * math.log(math.tau)) / 2

    def of_gappy(
        self, observed: Array, unseen: Array, norms: Array, gaps: Array, log_gain_of_gaps: Array
    ) -> Array:
        """The marginal density of the observed entries."""
        expected = posterior(observed, unseen, self.variances, self.noise)
        distances = (norms - (observed * expected).sum(axis=1)).clip(0) / self.noise
        system, _ = _posterior_system(unseen, self.variances, self.noise)
        log_volume = namespace(observed).linalg.slogdet(system)[1]
        log_volume += (self.dimension - gaps) * math.log(math.tau * self.noise)
        return self.log_gain - log_gain_of_gaps - (distances + log_volume) / 2


def covariance(result: Result) -> np.ndarray:
    """The model's covariance in original units; NaN for features that it leaves out."""
    return _power(result, result.variances, result.noise_variance, 1)


def precision(result: Result) -> np.ndarray:
    density = Density.of(result)
    return _power(result, density.variances, density.noise, -1)


def _power(result: Result, variances: np.ndarray, noise: float, exponent: int) -> np.ndarray:
    matrix = (result.axes.T * (variances**exponent - noise**exponent)) @ result.axes
    matrix[np.diag_indices_from(matrix)] += noise**exponent
    unit = np.where(result.gain != 0, result.gain, np.nan) ** -exponent
    matrix *= unit
    matrix *= unit[:, None]
    return matrix
