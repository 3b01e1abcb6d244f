"""Each component's correlation from one time to the next, from runs of consecutive samples."""

import numpy as np

from daskpca.projection import Projector
from daskpca.result import Result
from daskpca.tiles import Tile

_FEWEST_STEPS = 2


def autocorrelation(result: Result, runs: np.ndarray, sampled: Tile | None) -> np.ndarray:
    """The lag-1 correlation r of each score z, or NaN if too few neighbours have data.

    It follows from var(z[t+1] - z[t]) = 2 λ (1 - r). The variance λ is known from all of the
    data, so a few runs give 1 - r to a few percent even where r is near 1.
    """
    unknown = np.full(len(result.variances), np.nan)
    if sampled is None or not runs.size:
        return unknown
    columns = [np.arange(len(result.mean))]
    projector = Projector.of(result, "scores", columns, impute=result.filled > 0)
    scores = projector.whole(sampled, np.dtype(np.float64))[np.searchsorted(sampled.rows, runs)]
    steps = np.diff(scores, axis=1).reshape(-1, len(unknown))
    steps = steps[np.isfinite(steps[:, 0])]
    if len(steps) < _FEWEST_STEPS:
        return unknown
    variances = np.where(result.empty, np.inf, result.variances)
    return (1 - steps.var(axis=0) / variances / 2).clip(-1, 1)
