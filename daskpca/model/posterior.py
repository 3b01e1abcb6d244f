"""The coordinates that a model expects of rows with gaps, given their observed values.

With the axes V, their signal-to-noise ratios S, and a row z that is 0 at its gaps, these solve
(G + S⁻¹) c = V z, where G is the Gram matrix of the axes over the row's observed values.
"""

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.model.request import FLOOR
from daskpca.numerics.arrays import Array, empty_like, namespace, to_device_of

FEW_COMPONENTS = 16
"""Up to this many, forming each row's G costs no more than a few conjugate gradient steps."""

_WORTH_A_CALL = 2**20  # multiplications
_STEPS_FROM_A_START = 2
_MAX_STEPS = 50
_ERROR_OVER_NOISE = 1e-3  # in variance, for each coordinate


def shrinkage(model: Decomposition) -> float:
    """Return the variance that noise alone gives a component, which filling takes off each.

    It is the mean of the sample variances that were not kept, which with fewer samples than
    features is far more than ``noise_variance``. This is what keeps the filling from overfitting.
    """
    others = model.residual_rank
    noise = model.residual_variance / others if others > 0 else model.variances[-1]
    return max(float(noise), FLOOR * model.variances[0])


def signal_to_noise(variances: np.ndarray, noise: float) -> np.ndarray:
    """Return each variance above the noise, in units of the noise."""
    return np.maximum(variances / noise - 1, 0)


def masked_grams(mask: Array, axes: Array) -> Array:
    """Return, for each row of the mask, the Gram matrix of the axes over its marked columns."""
    xp = namespace(axes)
    k = len(axes)
    if xp is np and k > FEW_COMPONENTS and k * axes.size > _WORTH_A_CALL:
        return _grams_row_by_row(mask, axes)
    first, second = (to_device_of(axes, index) for index in np.triu_indices(k))
    pairs = xp.zeros((len(mask), len(first)))
    step = columns_at_once(k)
    for left in range(0, axes.shape[1], step):
        part = axes[:, left : left + step]
        marked = mask[:, left : left + step].astype(axes.dtype, copy=False)
        pairs += marked @ (part[first] * part[second]).T
    grams = xp.empty((len(mask), k, k))
    grams[:, first, second] = pairs
    grams[:, second, first] = pairs
    return grams


def _grams_row_by_row(mask: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Return ``masked_grams`` by one product for each row, which suits many components."""
    grams = np.empty((len(mask), len(axes), len(axes)))
    loadings = np.ascontiguousarray(axes.T)
    for gram, marks in zip(grams, mask, strict=True):
        marked = loadings.take(np.flatnonzero(marks), axis=0)
        gram[:] = marked.T @ marked
    return grams


def columns_at_once(k: int) -> int:
    """Return for how many columns at a time ``masked_grams`` multiplies the axes in pairs."""
    return max(64, 2**19 // max(k, 1) ** 2)


def systems(grams: Array, signal: np.ndarray) -> Array:
    """Return each row's matrix S G + I, a form of the system that allows for a signal of 0."""
    return to_device_of(grams, signal)[:, None] * grams + namespace(grams).eye(len(signal))


def exact_coordinates(along: Array, grams: Array, signal: np.ndarray) -> Array:
    """Return each row's expected coordinates c, from its G and from V z, which is ``along``."""
    right = to_device_of(along, signal) * along
    return namespace(along).linalg.solve(systems(grams, signal), right[..., None])[..., 0]


def iterated_coordinates(
    rows: Array, observed: Array, axes: Array, signal: np.ndarray, noise: float, start: Array | None
) -> Array:
    """Return each row's expected coordinates by conjugate gradients, which never form G.

    A step costs in proportion to k.

    ``observed`` is 1 where a row has a value, and otherwise 0. From a ``start`` it takes only a
    few steps, which EM's next pass continues. Otherwise each row goes on until its error is small
    beside the ``noise``, which is the variance of the noise in one value.
    """
    xp = namespace(rows)
    # The unknowns are c / √S, for which the matrix is √S G √S + I.
    roots = to_device_of(rows, np.sqrt(signal), rows.dtype)
    diagonal = (observed @ (axes * axes).T) * roots**2 + 1
    work = empty_like(rows, rows.shape, rows.dtype)

    def observed_part(vectors: Array) -> Array:
        xp.matmul(vectors * roots, axes, out=work)
        return xp.multiply(work, observed, out=work)

    if start is None:
        solution = xp.zeros((len(rows), len(axes)), rows.dtype)
        residual = (rows @ axes.T) * roots
        steps, enough = _MAX_STEPS, _ERROR_OVER_NOISE * noise * len(axes)
    else:
        solution = start / xp.where(roots > 0, roots, np.inf)
        unexplained = xp.subtract(rows, observed_part(solution), out=work)
        residual = (unexplained @ axes.T) * roots - solution
        steps = _STEPS_FROM_A_START
        enough = 0.0

    direction = residual / diagonal
    error = _dots(residual, direction)
    for step in range(1, steps + 1):
        goes_on = error > enough
        if not goes_on.any():
            break
        image = observed_part(direction)
        curvature = _dots(image, image) + _dots(direction, direction)
        length = error / xp.where(goes_on & (curvature > 0), curvature, np.inf)
        solution += length * direction
        if step < steps:
            residual -= length * ((image @ axes.T) * roots + direction)
            scaled = residual / diagonal
            previous, error = error, _dots(residual, scaled)
            direction = scaled + error / xp.where(goes_on, previous, np.inf) * direction
    return solution * roots


def _dots(first: Array, second: Array) -> Array:
    """Return the dot product of each pair of rows, as a column."""
    return namespace(first).einsum("ij,ij->i", first, second)[:, None]
