"""How data becomes the matrix that is decomposed, and how that goes back to the data's units."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from daskpca.model import counts
from daskpca.numerics.arrays import EPS, Array, spread_columns, to_device_of
from daskpca.numerics.moments import Moments
from daskpca.numerics.shifts import Scratch, mostly_filled
from daskpca.numerics.tiles import Mass

Standardize = bool | counts.Distribution


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Z = (X[:, columns] - mean) / scale * weights, whose covariance is ZᵀZ / (n - 1).

    The other columns are masked. The arrays run over ``columns`` alone.
    """

    n_samples: int
    n_features: int
    columns: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    gap_values: np.ndarray | None = field(default=None, kw_only=True)
    """What a gap counts as under ``missing="mean"``, if that is not what is subtracted."""

    @property
    def degrees_of_freedom(self) -> int:
        return max(self.n_samples - 1, 1)

    @cached_property
    def factor(self) -> np.ndarray:
        """What centred values are multiplied by; 0 for features that take no part."""
        return self.weights / self.scale

    @property
    def dimension(self) -> int:
        """How many features take part."""
        return int(np.count_nonzero(self.factor))

    def select(
        self, places: np.ndarray | slice, columns: np.ndarray | None = None
    ) -> "Preprocessing":
        """Return the preprocessing of some of its columns, counted among ``self.columns``.

        ``columns`` says where those lie in the data, if that has another order.
        """
        columns = self.columns[places] if columns is None else columns
        arrays = self.mean[places], self.scale[places], self.weights[places]
        gap_values = None if self.gap_values is None else self.gap_values[places]
        return Preprocessing(
            self.n_samples, self.n_features, columns, *arrays, gap_values=gap_values
        )

    @property
    def at_gaps(self) -> np.ndarray:
        """What a row of Z has where a gap counts as its feature's mean."""
        if self.gap_values is None:
            return np.zeros(len(self.columns))
        return (self.gap_values - self.mean) * self.factor

    def forward(self, values: Array, dtype: np.dtype, scratch: Scratch) -> tuple[Array, Array]:
        """Return a matrix and a row whose difference is Z for these values.

        The row stays apart, because subtracting all of the mean would round, or fill in zeros.
        """
        shift = self.mean.astype(dtype)
        if sparse.issparse(values):
            shift = shift * mostly_filled(values)
        scaled = scratch.subtract(values, shift)
        if (self.factor != 1).any():
            factor = to_device_of(values, self.factor, dtype)
            if sparse.issparse(scaled):
                scaled = sparse.csr_array(scaled.multiply(factor))
            else:
                scaled *= factor
        return scaled, to_device_of(values, (self.mean - shift) * self.factor, dtype)

    def back(self, rows: np.ndarray) -> np.ndarray:
        """Return rows of Z in the data's units, as departures from the mean.

        A feature that takes no part stays at its mean.
        """
        return np.divide(rows, self.factor, out=np.zeros_like(rows), where=self.factor != 0)

    def full_width(self, values: np.ndarray, masked: float = math.nan) -> np.ndarray:
        """Return values over ``columns`` spread over all features, with ``masked`` elsewhere."""
        return spread_columns(values, self.columns, self.n_features, masked)


@dataclass(frozen=True, eq=False)
class Scaling(Preprocessing):
    """The preprocessing that some moments call for, and the variances that it leads to."""

    variances: np.ndarray
    """The variance of each column of Z."""
    centred: bool
    mass: Mass

    @classmethod
    def of(
        cls, moments: Moments, weights: np.ndarray, center: bool, standardize: Standardize
    ) -> "Scaling":
        """Return the scaling for data with these moments.

        ``weights`` has an entry for every feature, masked or not.
        """
        degrees = moments.mass.degrees_of_freedom
        mean = moments.mean
        variances = moments.squares / degrees
        if isinstance(standardize, str):
            spread = np.sqrt(counts.variance_of(standardize, mean))
        else:
            spread = np.sqrt(variances)
        # A spread of a few last digits is the rounding of a constant, not a signal.
        varies = spread > 4 * EPS * np.abs(mean)
        scale = np.ones_like(mean)
        if standardize:
            scale[varies] = spread[varies]
            variances = variances * varies
        if not center:
            # A constant has no spread to be divided by, so standardising takes it out in any case.
            uncentred = varies | (not standardize)
            variances = variances + uncentred * mean**2 * (moments.weight / degrees)
            mean = np.where(uncentred, 0, mean)
        own_weights = weights[moments.columns]
        factor = own_weights / scale
        return cls(
            n_samples=moments.n,
            n_features=len(weights),
            columns=moments.columns,
            mean=mean,
            scale=scale,
            weights=own_weights,
            variances=variances * factor * factor,
            centred=center,
            mass=moments.mass,
        )

    @cached_property
    def active(self) -> np.ndarray:
        """Which columns of Z are not all zero."""
        return self.variances > 0

    @cached_property
    def total(self) -> float:
        """The total variance of Z."""
        return float(self.variances.sum())

    @cached_property
    def max_rank(self) -> int:
        """The most components that can have any variance."""
        independent_rows = self.n_samples - 1 if self.centred else self.n_samples
        return min(independent_rows, int(self.active.sum()))

    @cached_property
    def to_covariance(self) -> np.ndarray:
        """The factors on centred columns that make their Gram matrix the covariance."""
        return np.where(self.active, self.factor, 0) / math.sqrt(self.mass.degrees_of_freedom)

    @cached_property
    def to_unit_trace(self) -> np.ndarray:
        """The factors that give the covariance over its trace, which stays within range."""
        return self.to_covariance / math.sqrt(self.total)

    def with_inactive(self, axes: np.ndarray) -> np.ndarray:
        """Return axes over the active columns, widened with zeros for the others."""
        return spread_columns(axes, self.active, len(self.active))
