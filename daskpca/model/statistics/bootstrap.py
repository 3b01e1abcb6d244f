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
"""How many random directions the sketch of a residual has."""
# Blocks are this much longer than is best for a variance, because coverage suffers from bias.
_LONGER = 1.5


def block_length(n: int, lag_one: np.ndarray) -> int:
    """Return a block length by Carlstein's (1986) rule, for the most persistent score, squared."""
    squares = min(float(np.nanmax(lag_one**2, initial=0)), 0.9999)
    best = (1.5 * n) ** (1 / 3) * (2 * squares / (1 - squares**2)) ** (2 / 3)
    return int(np.clip(round(_LONGER * best), 1, max(n // 5, 1)))


def interval(level: float, blocks: float) -> tuple[float, float]:
    """Return the two quantiles of a confidence interval at this level.

    They are set wider for few blocks, as Student's t is (Hesterberg, 2015).
    """
    reach = math.sqrt(blocks / (blocks - 1)) * special.stdtrit(blocks - 1, (1 + level) / 2)
    return float(special.ndtr(-reach)), float(special.ndtr(reach))


class Reduction:
    """A stage that gives a sample's scores, its sketch, and its share in each total.

    A share of the variance is divided by the total variance. With standardising that is fixed, and
    it is each pattern's own features whose variances move the share.
    """

    def __init__(self, wide: Decomposition, k: int, standardize: bool, seed: int) -> None:
        own = wide.preprocessing
        random = np.random.default_rng([seed, 2])
        sketch = random.standard_normal((SKETCH, len(own.columns))) / math.sqrt(SKETCH)
        project_out(sketch, wide.axes)
        self._own = own
        self._axes = wide.axes
        self._sketch = sketch
        weights = np.where(own.weights > 0, own.weights, np.inf)
        self._totals = (wide.axes[:k] / weights) ** 2 if standardize else np.ones((1, len(weights)))

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in complete_tiles(tile, dense=True):
            rows = self.partial(part)
            yield Tile(rows, part.rows, np.arange(rows.shape[1]))

    def partial(self, tile: Tile) -> np.ndarray:
        """Return each row's sums over the columns of a complete, dense tile."""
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
        """Return the total of the sums of tiles that share their rows."""
        return np.sum(parts, axis=0)


class Resampler(NamedTuple):
    """A maker of resamples from reduced rows.

    ``rows`` are from a ``Reduction``, in the order of time. They may be only some of the samples.
    """

    rows: np.ndarray
    wide: Decomposition
    """The model with many more components than are asked about."""
    targets: np.ndarray
    """The patterns to match, in the space of ``wide``."""
    centred: bool

    def members(self, n: int, block: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw n resamples. Return their shares of the variance, and their congruences."""
        random = np.random.default_rng([seed, 3])
        size = len(self.rows)
        whole = self._moments(np.ones(size))
        found = []
        for _ in range(n):
            starts = random.integers(size, size=math.ceil(size / block))
            drawn = (starts[:, None] + np.arange(block)).ravel()[:size] % size
            found.append(self._member(self._moments(np.bincount(drawn, minlength=size)), whole))
        shares, congruences = map(np.array, zip(*found, strict=True))
        return shares, congruences

    def shares_of_all(self) -> np.ndarray:
        """Return the shares of the variance that the rows give without resampling."""
        whole = self._moments(np.ones(len(self.rows)))
        return self._member(whole, whole)[0]

    def _moments(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores' covariances with themselves and the sketch, and the totals.

        ``counts`` says how often each row was drawn.
        """
        m = len(self.wide.axes)
        size = len(counts)
        drawn = np.flatnonzero(counts)
        rows, counts = self.rows[drawn], counts[drawn]
        means = counts @ rows / size
        mean = means[: m + SKETCH] if self.centred else np.zeros(m + SKETCH)
        squares = means[m + SKETCH :]
        about_zero = (counts * rows[:, :m].T) @ rows[:, : m + SKETCH]
        products = about_zero - size * np.outer(mean[:m], mean)
        return products / (size - 1), squares * (1 - mean @ mean / self.wide.total_variance)

    def _member(self, own: tuple, whole: tuple) -> tuple[np.ndarray, np.ndarray]:
        """Return one resample's shares and congruences, from its moments and those of all rows."""
        wide = self.wide
        m = len(wide.axes)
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
        shares = variances * growth / totals
        congruences = congruence[targets, matches] / np.sqrt(1 + outside / growth**2)
        return shares, congruences
