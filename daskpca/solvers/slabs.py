"""Passes over whole columns, which can be centred and scaled as soon as they are read.

They find the components on the side of the samples, where ``ZZᵀ`` has the covariance's
eigenvalues. One more pass turns those vectors into loadings.
"""

import abc
import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.arrays import Array, beside, densify, gram, to_host
from daskpca.blocks import Fold, Reader
from daskpca.errors import BadValueError
from daskpca.linalg import singular_pairs
from daskpca.moments import Moments, measure
from daskpca.request import Request
from daskpca.result import Spectrum, widen
from daskpca.shifting import Scratch
from daskpca.solvers.tsqr import compact, singular_spectrum
from daskpca.tiles import CompleteTile, Tile, complete_tiles


class Slab(NamedTuple):
    """Whole columns in the space of the decomposition: ``(shifted - offset) * gain``."""

    shifted: Array
    offset: Array
    gain: Array

    def dense(self) -> Array:
        """This uses up ``shifted``."""
        values = densify(self.shifted)
        values -= self.offset
        values *= self.gain
        return values

    def loadings(self, vectors: Array) -> Array:
        return (vectors @ self.shifted - vectors.sum(axis=1)[:, None] * self.offset) * self.gain

    def scores(self, loadings: Array) -> Array:
        weighted = loadings * self.gain
        return (self.shifted @ weighted.T - weighted @ self.offset).T


class Columns(NamedTuple):
    """What is known of some features."""

    positions: np.ndarray
    moments: Moments
    loadings: np.ndarray | None


class SlabSums(NamedTuple):
    samples: np.ndarray
    """Which samples are present."""
    columns: tuple[Columns, ...]
    total: Array

    def moments(self, p: int) -> Moments:
        order = self._order()
        live = np.zeros(p, dtype=bool)
        live[np.concatenate([part.positions for part in self.columns])] = True
        fields = zip(*((m.origin, m.offset, m.squares) for _, m, _ in self.columns), strict=True)
        origin, offset, squares = (np.concatenate(field)[order] for field in fields)
        return Moments(int(self.samples.sum()), live, origin, offset, squares)

    def loadings(self) -> np.ndarray:
        return np.concatenate([part.loadings for part in self.columns], axis=1)[:, self._order()]  # type: ignore[misc]

    def _order(self) -> np.ndarray:
        return np.argsort(np.concatenate([part.positions for part in self.columns]))


class SlabFold(Fold[SlabSums]):
    """``vectors`` are over all samples, present or not. Sums are scaled by ``unit`` squared."""

    dense = False

    def __init__(
        self,
        previous: SlabSums | None,
        request: Request,
        vectors: np.ndarray | None = None,
        unit: float = 1.0,
    ) -> None:
        self._sums, self._request, self._scratch = previous, request, Scratch()
        self._vectors, self._unit = vectors, unit

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile, self.dense):
            moments, slab = self._standardise(part)
            vectors = None
            if self._vectors is not None:
                vectors = beside(slab.shifted, self._vectors.compress(part.live, axis=1))
            total, loadings = self._summarise(slab, vectors)
            sums = SlabSums(part.live, (Columns(part.rows, moments, loadings),), total)
            self._sums = self.merge(self._sums, sums) if self._sums else sums

    def _standardise(self, tile: CompleteTile) -> tuple[Moments, Slab]:
        values = tile.values.T
        values = sparse.csr_array(values) if sparse.issparse(values) else values
        upright = CompleteTile(values, np.arange(values.shape[0]), np.ones(len(tile.rows), bool))
        moments, shifted = measure(upright, self._scratch)
        weights = self._request.weights
        request = self._request._replace(weights=None if weights is None else weights[tile.rows])
        offset = moments.offset if request.center else -moments.origin
        gain = request.scaling(moments).gain * self._unit / math.sqrt(max(moments.n - 1, 1))
        return moments, Slab(shifted, beside(shifted, offset), beside(shifted, gain))

    @abc.abstractmethod
    def _summarise(self, slab: Slab, vectors: Array) -> tuple[Array, np.ndarray | None]:
        """The slab's share of the total, and its loadings."""

    def _combine(self, first: Array, second: Array) -> Array:
        return first + second

    def result(self) -> SlabSums | None:
        return self._sums

    def merge(self, first: SlabSums, second: SlabSums) -> SlabSums:
        differs = first.samples != second.samples
        if differs.any():
            sample = int(differs.argmax())
            lacking = second if first.samples[sample] else first
            raise BadValueError(False, int(lacking.columns[0].positions[0]), sample)
        total = self._combine(first.total, second.total)
        return SlabSums(first.samples, first.columns + second.columns, total)


class GramFold(SlabFold):
    name, dense = "gram", True

    def _summarise(self, slab: Slab, vectors: Array) -> tuple[Array, None]:
        return gram(slab.dense().T), None


class GramFactorFold(SlabFold):
    """Rows whose Gram matrix is ``ZZᵀ``: slower, but nothing is squared."""

    name, dense = "gram-qr", True

    def _summarise(self, slab: Slab, vectors: Array) -> tuple[Array, None]:
        return slab.dense().T.copy(), None

    def _combine(self, first: Array, second: Array) -> Array:
        return compact([first, second], slack=2)


class GramProductFold(SlabFold):
    """``U Z Zᵀ`` and, in the last columns, ``U Z Zᵀ Uᵀ`` computed from ``U Z``."""

    name = "product"

    def _summarise(self, slab: Slab, vectors: Array) -> tuple[Array, None]:
        loadings = slab.loadings(vectors)
        return np.concatenate([slab.scores(loadings), loadings @ loadings.T], axis=1), None


class LoadingsFold(SlabFold):
    name = "loadings"

    def _summarise(self, slab: Slab, vectors: Array) -> tuple[float, np.ndarray]:
        return 0.0, to_host(slab.loadings(vectors))


class FirstPass(NamedTuple):
    moments: Moments
    samples: np.ndarray
    """Which samples are present."""
    total: np.ndarray
    """The fold's, for a matrix of trace 1."""


def first_pass(
    reader: Reader, request: Request, fold: type[SlabFold], vectors: np.ndarray | None = None
) -> FirstPass:
    sums = reader.read(fold, request, vectors)
    found = request.checked(
        FirstPass(sums.moments(reader.matrix.p), sums.samples, sums.total) if sums else None
    )
    return found._replace(total=to_host(found.total) / request.scaling(found.moments).total)


class ImplicitGram:
    """``ZZᵀ`` over the samples that are present, scaled to trace 1."""

    single = False

    def __init__(self, reader: Reader, request: Request, samples: np.ndarray, total: float) -> None:
        self._reader, self._request, self._samples = reader, request, samples
        self._unit = 1 / math.sqrt(total)

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        sums = self._reader.read(
            GramProductFold, self._request, widen(rows, self._samples), self._unit
        )
        assert sums is not None
        product, energy = np.split(to_host(sums.total), [rows.shape[1]], axis=1)
        return product.copy(), 2 * float(np.linalg.norm(rows @ product.T - energy, 2))


def with_loadings(
    reader: Reader, request: Request, moments: Moments, samples: np.ndarray, found: Spectrum
) -> Spectrum:
    """Replace the sample-side vectors of the kept components by axes, in one pass."""
    scaling = request.scaling(moments)
    kept = min(request.choose(found.nonzero(scaling), scaling), len(found.axes), scaling.max_rank)
    sums = reader.read(LoadingsFold, request, widen(found.axes[:kept], samples))
    assert sums is not None
    # The SVD of the loadings makes them orthonormal, and can only improve the variances.
    deviations, axes = singular_pairs(sums.loadings().compress(scaling.active, axis=1))
    refined = singular_spectrum(deviations, widen(axes, scaling.active))
    variances = np.concatenate([refined.variances, found.variances[kept:]])
    return found._replace(variances=np.minimum.accumulate(variances), axes=refined.axes)
