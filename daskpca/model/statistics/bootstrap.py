"""The circular block bootstrap (Politis and Romano, 1992), on the samples' leading scores.

A resample's covariance is decomposed in the space of many more components than are asked about.
What lies outside it raises each variance a little. That is added to second order, from a random
sketch of each sample's residual.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import linear_sum_assignment

from daskpca.model.decomposition import Decomposition
from daskpca.numerics.arrays import as_slice, to_device_of, to_host
from daskpca.numerics.linalg import project_out, top_eigenpairs
from daskpca.numerics.shifts import Scratch
from daskpca.numerics.tiles import Tile, complete_tiles

SKETCH = 32
_LONGER = 1.5  # than the block that is best for a variance, because coverage suffers from bias


def block_length(n: int, lag_one: np.ndarray) -> int:
    """Carlstein's (1986), for the squares of the most persistent score."""
    squares = min(float(np.nanmax(lag_one**2, initial=0)), 0.9999)
    best = (1.5 * n) ** (1 / 3) * (2 * squares / (1 - squares**2)) ** (2 / 3)
    return int(np.clip(round(_LONGER * best), 1, max(n // 5, 1)))


def interval(level: float, blocks: float) -> tuple[float, float]:
    """The two quantiles, set wider for few blocks as Student's t is (Hesterberg, 2015)."""
    reach = math.sqrt(blocks / (blocks - 1)) * special.stdtrit(blocks - 1, (1 + level) / 2)
    return float(special.ndtr(-reach)), float(special.ndtr(reach))


class Reduction:
    """A stage that gives a sample's scores, its sketch, and its share in each total.

    A share of the variance is divided by the total variance. With standardising that is fixed, and
    it is each pattern's own features whose variances move the share.
    """

    def __init__(self, wide: Decomposition, k: int, standardize: bool, seed: int) -> None:
        own, random = wide.preprocessing, np.random.default_rng([seed, 2])
        sketch = random.standard_normal((SKETCH, len(own.columns))) / math.sqrt(SKETCH)
        project_out(sketch, wide.axes)
        self._own, self._axes, self._sketch = own, wide.axes, sketch
        weights = np.where(own.weights > 0, own.weights, np.inf)
        self._totals = (wide.axes[:k] / weights) ** 2 if standardize else np.ones((1, len(weights)))

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in complete_tiles(tile, dense=True):
            rows = self.partial(part)
            yield Tile(rows, part.rows, np.arange(rows.shape[1]))

    def partial(self, tile: Tile) -> np.ndarray:
        """The sums over the columns of a complete, dense tile."""
        places = as_slice(np.searchsorted(self._own.columns, tile.columns))
        values, offset = self._own.select(places).forward(tile.values, np.dtype(float), Scratch())
        values -= offset
        sums = [
            values @ to_device_of(values, own[:, places]).T for own in (self._axes, self._sketch)
        ]
        values *= values
        sums.append(values @ to_device_of(values, self._totals[:, places]).T)
        return np.hstack(list(map(to_host, sums)))

    @staticmethod
    def combine(parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.sum(parts, axis=0)


class Resampler(NamedTuple):
    """``rows`` are from a ``Reduction``, in the order of time. They may be only some of all."""

    rows: np.ndarray
    wide: Decomposition
    targets: np.ndarray
    """The patterns to match, in the space of ``wide``."""
    centred: bool

    def members(self, n: int, block: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Each resample's shares of the variance, and its congruences."""
        random, size = np.random.default_rng([seed, 3]), len(self.rows)
        whole, found = self._moments(np.ones(size)), []
        for _ in range(n):
            starts = random.integers(size, size=math.ceil(size / block))
            drawn = (starts[:, None] + np.arange(block)).ravel()[:size] % size
            found.append(self._member(self._moments(np.bincount(drawn, minlength=size)), whole))
        shares, congruences = map(np.array, zip(*found, strict=True))
        return shares, congruences

    def shares_of_all(self) -> np.ndarray:
        whole = self._moments(np.ones(len(self.rows)))
        return self._member(whole, whole)[0]

    def _moments(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The covariances of the scores with themselves and the sketch, and the totals."""
        m, size, drawn = len(self.wide.axes), len(counts), np.flatnonzero(counts)
        rows, counts = self.rows[drawn], counts[drawn]
        means = counts @ rows / size
        mean, squares = means[: m + SKETCH] * self.centred, means[m + SKETCH :]
        products = (counts * rows[:, :m].T) @ rows[:, : m + SKETCH] - size * np.outer(
            mean[:m], mean
        )
        return products / (size - 1), squares * (1 - mean @ mean / self.wide.total_variance)

    def _member(self, own: tuple, whole: tuple) -> tuple[np.ndarray, np.ndarray]:
        m, wide = len(self.wide.axes), self.wide
        # Resamples of some of the samples stray further than those of all would.
        damping = math.sqrt(min(len(self.rows) / wide.preprocessing.n_samples, 1))
        centre = whole[0] if damping == 1 else np.eye(m, m + SKETCH) * wide.variances[:, None]
        covariance = centre + damping * (own[0] - whole[0])
        totals = wide.total_variance * (1 + damping * (own[1] / whole[1] - 1))
        variances, vectors = top_eigenpairs(covariance[:, :m])
        congruence = np.abs(self.targets @ vectors.T)
        targets, matches = linear_sum_assignment(congruence, maximize=True)
        variances = variances[matches].clip(1e-30 * variances[0])
        outside = np.square(vectors[matches] @ covariance[:, m:] / variances[:, None]).sum(axis=1)
        # The root of λ = λ₀ + c² / λ, for a coupling c to directions of next to no variance.
        growth = (1 + np.sqrt(1 + 4 * outside)) / 2
        return variances * growth / totals, congruence[targets, matches] / np.sqrt(
            1 + outside / growth**2
        )
