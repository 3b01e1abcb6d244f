"""The model read as a Gaussian: probabilistic PCA (Tipping and Bishop, 1999)."""

import math
from typing import NamedTuple

import numpy as np

from daskpca.model import posterior
from daskpca.model.decomposition import Decomposition
from daskpca.model.request import FLOOR
from daskpca.numerics.arrays import Array, namespace, to_device_of


class Density(NamedTuple):
    """The log-density of samples in their original units."""

    variances: np.ndarray
    noise: float
    dimension: int
    log_factor: float

    @classmethod
    def of(cls, model: Decomposition) -> "Density":
        """Return the density of a model."""
        factor = model.preprocessing.factor[model.preprocessing.factor != 0]
        # Without a floor, a model of exactly low rank would have no density at all.
        floor = max(FLOOR**2 * model.variances[0], float(np.finfo(np.float64).tiny))
        variances = np.maximum(model.variances, floor)
        # Where no direction is left for the noise, any value up to the last variance will do.
        noise = model.noise_variance if len(variances) < len(factor) else variances[-1]
        return cls(variances, max(float(noise), floor), len(factor), float(np.log(factor).sum()))

    def of_complete(self, coordinates: Array, errors: Array) -> Array:
        """Return the log-density of complete rows, from their coordinates and squared errors."""
        others = self.dimension - len(self.variances)
        distances = (coordinates**2 / to_device_of(coordinates, self.variances)).sum(axis=1)
        if others > 0:
            distances += errors / self.noise
        log_volume = np.log(self.variances).sum() + others * math.log(self.noise)
        return self.log_factor - (distances + log_volume + self.dimension * math.log(math.tau)) / 2

    def of_gappy(
        self, observed: Array, unseen: Array, norms: Array, gaps: Array, log_factor_of_gaps: Array
    ) -> Array:
        """Return the marginal log-density of each row's observed entries, from its ``RowSums``."""
        xp = namespace(observed)
        signal = posterior.signal_to_noise(self.variances, self.noise)
        grams = xp.eye(len(signal)) - unseen
        expected = posterior.exact_coordinates(observed, grams, signal)
        distances = (norms - (observed * expected).sum(axis=1)).clip(0) / self.noise
        log_volume = xp.linalg.slogdet(posterior.systems(grams, signal))[1]
        log_volume += (self.dimension - gaps) * math.log(math.tau * self.noise)
        return self.log_factor - log_factor_of_gaps - (distances + log_volume) / 2


def covariance(model: Decomposition) -> np.ndarray:
    """Return the model's covariance in original units, with NaN for features that it omits."""
    return _power(model, model.variances, model.noise_variance, 1)


def precision(model: Decomposition) -> np.ndarray:
    """Return the inverse of the model's covariance, in original units."""
    density = Density.of(model)
    return _power(model, density.variances, density.noise, -1)


def _power(model: Decomposition, variances: np.ndarray, noise: float, exponent: int) -> np.ndarray:
    """Return (Vᵀ (Λ - σ²) V + σ² I) to the power ±1, in the data's units."""
    preprocessing = model.preprocessing
    axes = preprocessing.full_width(model.axes, 0.0)
    matrix = (axes.T * (variances**exponent - noise**exponent)) @ axes
    matrix[np.diag_indices_from(matrix)] += noise**exponent
    factor = np.where(preprocessing.factor != 0, preprocessing.factor, np.nan)
    unit = preprocessing.full_width(factor) ** -exponent
    matrix *= unit
    matrix *= unit[:, None]
    return matrix
