"""Each component's correlation from one time to the next, from runs of consecutive samples."""

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.model.projection import Projector
from daskpca.numerics.tiles import Tile

_FEWEST_STEPS = 2


def autocorrelation(
    model: Decomposition, runs: np.ndarray, sampled: Tile, impute: bool
) -> np.ndarray:
    """The lag-1 correlation r of each score z, or NaN if too few neighbours have data.

    It follows from var(z[t+1] - z[t]) = 2 λ (1 - r). The variance λ is known from all of the
    data, so a few runs give 1 - r to a few percent even where r is near 1.
    """
    unknown = np.full(len(model.variances), np.nan)
    scores = Projector(model, impute=impute).whole(sampled)[np.searchsorted(sampled.rows, runs)]
    steps = np.diff(scores, axis=1).reshape(-1, len(unknown))
    steps = steps[np.isfinite(steps[:, 0])]
    if len(steps) < _FEWEST_STEPS:
        return unknown
    variances = np.where(model.empty, np.inf, model.variances)
    return (1 - steps.var(axis=0) / variances / 2).clip(-1, 1)
