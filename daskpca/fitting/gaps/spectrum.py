"""The moments and the leading eigenpairs of the filled rows, from the sums of one pass."""

import numpy as np

from daskpca.fitting.gaps.expectation import FilledSums, Guess
from daskpca.fitting.gaps.predictor import Predictor
from daskpca.model.decomposition import Spectrum
from daskpca.model.preprocessing import Scaling
from daskpca.numerics.linalg import singular_pairs, top_eigenpairs
from daskpca.numerics.moments import Moments
from daskpca.numerics.tiles import Mass


def filled_moments(sums: FilledSums, predictor: Predictor) -> Moments:
    """Return the moments of the filled rows less any baseline, in the data's units."""
    offset = sums.totals / sums.weight
    squares = np.maximum(sums.squares - sums.weight * offset**2, 0)
    return Moments(
        n=sums.n,
        columns=predictor.columns,
        origin=predictor.level.mean[predictor.columns],
        offset=offset / predictor.unit,
        squares=squares / predictor.unit / predictor.unit,
        weighed=Mass(sums.weight, sums.squared_weight),
    )


def filled_spectrum(sums: FilledSums, guess: Guess, scaling: Scaling) -> Spectrum:
    """Return the eigenpairs of Nyström's C Q (Qᵀ C Q)⁻¹ Qᵀ C, for covariance C and probes Q."""
    predictor = guess.predictor
    # The sums are about the predictor's mean, and the covariance is about the scaling's.
    centre = (scaling.mean - predictor.level.mean[predictor.columns]) * predictor.unit
    along = guess.probes @ centre
    rest = sums.score_totals - sums.weight * along
    energy = sums.energy - np.outer(rest, along) - np.outer(along, sums.score_totals)
    product = sums.product - np.column_stack([rest, along]) @ np.vstack([centre, sums.totals])
    product *= scaling.to_unit_trace / predictor.unit

    # Scores of any size count alike, and mixtures of them that are only rounding are left out.
    lengths = np.sqrt(np.maximum(energy.diagonal(), 1e-30 * energy.diagonal().max()))
    values, mixing = top_eigenpairs(energy / lengths / lengths[:, None])
    sound = values > 100 * np.finfo(guess.probes.dtype).eps * values[0]
    whitening = mixing[sound] / lengths / np.sqrt(values[sound])[:, None]
    deviations, axes = principal_axes(product, whitening)
    return Spectrum(deviations**2 * scaling.total, axes, np.zeros_like(deviations))


def principal_axes(rows: np.ndarray, mixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values and right vectors of ``mixing @ rows``, to 7 digits or more."""
    values, vectors = top_eigenpairs(mixing @ (rows @ rows.T) @ mixing.T)
    if not values[-1] > 1e-8 * values[0]:  # squaring, which is many times quicker, would lose more
        return singular_pairs(mixing @ rows)
    deviations = np.sqrt(values)
    return deviations, (vectors / deviations[:, None] @ mixing) @ rows
