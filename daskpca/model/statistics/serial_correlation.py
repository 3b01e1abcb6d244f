"""How samples depend on time: on the one before, and on the time of year.

Both are judged from a few rows, which the first pass copies on its way.
"""

import numpy as np
from scipy import special

from daskpca.model.decomposition import Decomposition
from daskpca.model.projection import Projector
from daskpca.model.request import Missing
from daskpca.numerics import buffers
from daskpca.numerics.fold import Stage
from daskpca.numerics.tiles import Tile, split

_FEWEST_STEPS = 2
_VALUES_AT_ONCE = 2**21
_SCATTERED_ROWS = 40
_GOLDEN = (5**0.5 - 1) / 2
_FEWEST_YEARS = 1.5


def sampled_scores(
    model: Decomposition, sampled: Tile, missing: Missing, stage: Stage | None
) -> np.ndarray:
    """Return the scores of the rows that the first pass copied; NaN if it copied nothing."""
    if not sampled.values.size:
        return np.full((len(sampled.rows), len(model.variances)), np.nan)
    projector = Projector(model, missing=missing, stage=stage, dtype=sampled.values.dtype)
    height = max(_VALUES_AT_ONCE // len(sampled.columns), 16)
    with buffers.reusing():  # a few rows at a time, so that little fresh memory is touched
        return np.concatenate([projector.whole(part) for part in split(sampled, height)])


def lag_one(values: np.ndarray, runs: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the lag-1 correlation r of each column z, or NaN if too few neighbours have data.

    Each line of ``runs`` lists rows that follow each other. r follows from
    var(z[t+1] - z[t]) = 2 var(z) (1 - r). As ``variances`` are known from all of the data, a few
    runs give 1 - r to a few percent even where r is near 1.
    """
    count, sums, squares = np.zeros((3, values.shape[1]))
    for run in runs:
        steps = np.diff(values[run].astype(np.float64), axis=0)
        seen = np.isfinite(steps)
        steps[~seen] = 0
        count += seen.sum(axis=0)
        sums += steps.sum(axis=0)
        squares += np.einsum("ij,ij->j", steps, steps)
    count[count < _FEWEST_STEPS] = np.nan
    spread = (squares - sums**2 / count) / (count - 1)
    return (1 - spread / np.where(variances > 0, variances, np.inf) / 2).clip(-1, 1)


def scattered_rows(n: int) -> np.ndarray:
    """Return the indices of a few of n rows, at distances that keep step with no cycle."""
    return np.unique((np.arange(_SCATTERED_ROWS) * _GOLDEN % 1 * n).astype(int))


def seasonal_share(score: np.ndarray, years: np.ndarray) -> float:
    """Return the share of a score's variance that follows the time of year.

    It is 0 if chance could explain it.

    ``years`` are the samples' times, with a fraction. The cycle is two harmonics.
    """
    known = np.isfinite(score + years)
    score, years = score[known], years[known]
    if len(score) < 12 or np.ptp(years) < _FEWEST_YEARS or not score.var():
        return 0.0
    angles = np.outer(2 * np.pi * (years % 1), [1, 2])
    waves = np.column_stack([np.cos(angles), np.sin(angles)])
    waves, score = waves - waves.mean(axis=0), score - score.mean()
    if np.abs(waves).max() < 0.1:  # one sample a year
        return 0.0
    fitted = waves @ np.linalg.lstsq(waves, score, rcond=1e-3)[0]
    share = min(float(fitted @ fitted / (score @ score)), 1.0)
    return share if special.betainc((len(score) - 5) / 2, 2, 1 - share) < 1e-4 else 0.0
