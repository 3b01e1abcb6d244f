"""The model read as a Gaussian: probabilistic PCA (Tipping and Bishop, 1999)."""

import math
from typing import NamedTuple

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.model.request import FLOOR
from daskpca.numerics.arrays import Array, namespace, to_device_of


def shrinkage(model: Decomposition) -> float:
    """The variance that noise alone gives a component, taken off each when gaps are filled.

    It is the mean of the sample variances that were not kept, which with fewer samples than
    features is far more than ``noise_variance``. This is what keeps the filling from overfitting.
    """
    others = model.residual_rank
    noise = model.residual_variance / others if others > 0 else model.variances[-1]
    return max(float(noise), FLOOR * model.variances[0])


def posterior(observed: Array, unseen: Array, variances: np.ndarray, noise: float) -> Array:
    """Expected noise-free coordinates of rows with gaps: (S (I - G) + I)⁻¹ S y.

    y is each row's ``observed`` part along the axes, G the Gram matrix of the axes over its gaps
    (``unseen``), and S the diagonal matrix of signal-to-noise ratios.
    """
    system, signal = _posterior_system(unseen, variances, noise)
    return namespace(observed).linalg.solve(system, (signal * observed)[..., None])[..., 0]


def _posterior_system(unseen: Array, variances: np.ndarray, noise: float) -> tuple[Array, Array]:
    identity = namespace(unseen).eye(len(variances))
    signal = to_device_of(unseen, np.maximum(variances / noise - 1, 0))
    return signal[:, None] * (identity - unseen) + identity, signal


class Density(NamedTuple):
    """The log-density of samples in their original units."""

    variances: np.ndarray
    noise: float
    dimension: int
    log_factor: float

    @classmethod
    def of(cls, model: Decomposition) -> "Density":
        factor = model.preprocessing.factor[model.preprocessing.factor != 0]
        # Without a floor, a model of exactly low rank would have no density at all.
        floor = max(FLOOR**2 * model.variances[0], float(np.finfo(np.float64).tiny))
        variances = np.maximum(model.variances, floor)
        # Where no direction is left for the noise, any value up to the last variance will do.
        noise = model.noise_variance if len(variances) < len(factor) else variances[-1]
        return cls(variances, max(float(noise), floor), len(factor), float(np.log(factor).sum()))

    def of_complete(self, coordinates: Array, errors: Array) -> Array:
        others = self.dimension - len(self.variances)
        distances = (coordinates**2 / to_device_of(coordinates, self.variances)).sum(axis=1)
        if others > 0:
            distances += errors / self.noise
        log_volume = np.log(self.variances).sum() + others * math.log(self.noise)
        return self.log_factor - (distances + log_volume + self.dimension * math.log(math.tau)) / 2

    def of_gappy(
        self, observed: Array, unseen: Array, norms: Array, gaps: Array, log_factor_of_gaps: Array
    ) -> Array:
        """The marginal density of the observed entries."""
        expected = posterior(observed, unseen, self.variances, self.noise)
        distances = (norms - (observed * expected).sum(axis=1)).clip(0) / self.noise
        system, _ = _posterior_system(unseen, self.variances, self.noise)
        log_volume = namespace(observed).linalg.slogdet(system)[1]
        log_volume += (self.dimension - gaps) * math.log(math.tau * self.noise)
        return self.log_factor - log_factor_of_gaps - (distances + log_volume) / 2


def covariance(model: Decomposition) -> np.ndarray:
    """The model's covariance in original units; NaN for features that it leaves out."""
    return _power(model, model.variances, model.noise_variance, 1)


def precision(model: Decomposition) -> np.ndarray:
    density = Density.of(model)
    return _power(model, density.variances, density.noise, -1)


def _power(model: Decomposition, variances: np.ndarray, noise: float, exponent: int) -> np.ndarray:
    """(Vᵀ (Λ - σ²) V + σ² I) to the power ±1, in the data's units."""
    preprocessing = model.preprocessing
    axes = preprocessing.full_width(model.axes, 0.0)
    matrix = (axes.T * (variances**exponent - noise**exponent)) @ axes
    matrix[np.diag_indices_from(matrix)] += noise**exponent
    factor = np.where(preprocessing.factor != 0, preprocessing.factor, np.nan)
    unit = preprocessing.full_width(factor) ** -exponent
    matrix *= unit
    matrix *= unit[:, None]
    return matrix
