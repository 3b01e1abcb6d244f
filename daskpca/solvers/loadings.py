"""Turns the loadings UᵀZ of eigenvectors U on the side of the samples into the axes."""

import numpy as np

from daskpca.model.decomposition import Spectrum
from daskpca.model.preprocessing import Scaling
from daskpca.model.request import FLOOR
from daskpca.numerics.arrays import spread_columns
from daskpca.numerics.linalg import combine_in_place, signs, singular_pairs, svd_by_cholesky
from daskpca.solvers.centring import Centring


def count_with_axes(found: Spectrum, centring: Centring) -> int:
    """Return how many of a spectrum's components are kept, and so need loadings."""
    scaling = centring.scaling
    wanted = centring.request.choose(found.nonzero(scaling), scaling)
    return min(wanted, len(found.axes), scaling.max_rank)


def with_axes(
    found: Spectrum, loadings: np.ndarray, scaling: Scaling
) -> tuple[Spectrum, np.ndarray]:
    """Return the spectrum with axes, and the mixing of the loadings that gives those.

    The SVD of the loadings makes them orthonormal, and can only improve the variances. The
    loadings may be overwritten.
    """
    deviations, mixing, axes = _orthonormalised(loadings, scaling.active)
    turns = signs(axes)[:, None]
    axes *= turns
    variances = np.concatenate([deviations**2 * scaling.total, found.variances[len(loadings) :]])
    return found._replace(variances=np.minimum.accumulate(variances), axes=axes), mixing * turns


def _orthonormalised(loadings: np.ndarray, active: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the loadings' singular values, a mixing of their rows, and the axes that it gives.

    The loadings may be overwritten. They are 0 outside the ``active`` columns, as the axes are.
    """
    svd = svd_by_cholesky(loadings)
    if svd is not None:
        deviations, mixing = svd
        return deviations, mixing, combine_in_place(loadings, mixing)
    deviations, axes = singular_pairs(loadings.compress(active, axis=1))
    axes = spread_columns(axes, active, len(active))
    squares = np.where(deviations > FLOOR * deviations[0], deviations**2, np.inf)
    return deviations, axes @ loadings.T / squares[:, None], axes
