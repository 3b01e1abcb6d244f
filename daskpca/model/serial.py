"""Each component's correlation from one time to the next, from runs of consecutive samples."""

import numpy as np

from daskpca.model.decomposition import Decomposition
from daskpca.model.projection import Projector
from daskpca.numerics import buffers
from daskpca.numerics.fold import Stage
from daskpca.numerics.tiles import Tile, split

_FEWEST_STEPS = 2
_VALUES_AT_ONCE = 2**21


def autocorrelation(
    model: Decomposition, runs: np.ndarray, sampled: Tile, impute: bool, stage: Stage | None
) -> np.ndarray:
    """The lag-1 correlation r of each score z, or NaN if too few neighbours have data.

    It follows from var(z[t+1] - z[t]) = 2 λ (1 - r). The variance λ is known from all of the
    data, so a few runs give 1 - r to a few percent even where r is near 1.
    """
    unknown = np.full(len(model.variances), np.nan)
    if not sampled.values.size:
        return unknown
    projector = Projector(model, impute=impute, stage=stage, dtype=sampled.values.dtype)
    height = max(_VALUES_AT_ONCE // len(sampled.columns), 16)
    with buffers.reusing():  # a few rows at a time, so that little fresh memory is touched
        scores = np.concatenate([projector.whole(part) for part in split(sampled, height)])
    scores = scores[np.searchsorted(sampled.rows, runs)].astype(np.float64)
    steps = np.diff(scores, axis=1).reshape(-1, len(unknown))
    steps = steps[np.isfinite(steps[:, 0])]
    if len(steps) < _FEWEST_STEPS:
        return unknown
    variances = np.where(model.empty, np.inf, model.variances)
    return (1 - steps.var(axis=0) / variances / 2).clip(-1, 1)
