"""Passes over whole columns, which can be centred and scaled as soon as they are read.

They find the components on the side of the samples, where ZZᵀ has the eigenvalues of ZᵀZ. One
more pass turns its eigenvectors U into the loadings UᵀZ.
"""

import abc
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.model.decomposition import Spectrum
from daskpca.model.request import Request
from daskpca.numerics.arrays import Array, densify, namespace, spread_columns, to_device_of, to_host
from daskpca.numerics.fold import Fold
from daskpca.numerics.linalg import singular_pairs
from daskpca.numerics.moments import Moments, measure
from daskpca.numerics.shifting import Scratch
from daskpca.numerics.tiles import Tile, complete_tiles, require_same


class ScaledColumns(NamedTuple):
    """Whole columns of Z, over the root of n - 1: ``(shifted - offset) * factor``."""

    shifted: Array
    offset: Array
    factor: Array

    def dense(self) -> Array:
        """This uses up ``shifted``."""
        values = densify(self.shifted)
        values -= self.offset
        values *= self.factor
        return values

    def loadings(self, vectors: Array) -> Array:
        return (vectors @ self.shifted - vectors.sum(axis=1)[:, None] * self.offset) * self.factor

    def scores(self, loadings: Array) -> Array:
        weighted = loadings * self.factor
        return (self.shifted @ weighted.T - weighted @ self.offset).T


class ColumnSums(NamedTuple):
    samples: np.ndarray
    """The rows that have data."""
    moments: tuple[Moments, ...]
    loadings: tuple[np.ndarray | None, ...]
    """Like the moments, of each tile in turn."""
    total: Array

    def joined_moments(self) -> Moments:
        arrays = zip(
            *((m.columns, m.origin, m.offset, m.squares) for m in self.moments), strict=True
        )
        columns, origin, offset, squares = map(self.in_order, arrays)
        return Moments(len(self.samples), columns, origin, offset, squares)

    def in_order(self, parts: tuple) -> np.ndarray:
        order = np.argsort(np.concatenate([moments.columns for moments in self.moments]))
        return np.concatenate(parts, axis=-1).take(order, axis=-1)


class ColumnFold(Fold[ColumnSums]):
    """``vectors`` are over all samples, with data or not. Z is multiplied by ``unit``."""

    by_feature, dense = True, False

    def __init__(
        self,
        previous: ColumnSums | None,
        request: Request,
        vectors: np.ndarray | None = None,
        unit: float = 1.0,
    ) -> None:
        self.summary, self._request, self._scratch = previous, request, Scratch()
        self._vectors, self._unit = vectors, unit

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile, self.dense, by_feature=True):
            moments, shifted = measure(part, self._scratch)
            offset = moments.offset if self._request.center else -moments.origin
            factor = self._request.scaling(moments).to_covariance * self._unit
            columns = ScaledColumns(
                shifted, to_device_of(shifted, offset), to_device_of(shifted, factor)
            )
            vectors = (
                None
                if self._vectors is None
                else to_device_of(shifted, self._vectors[:, part.rows])
            )
            total, loadings = self._summarise(columns, vectors)
            self.absorb(ColumnSums(part.rows, (moments,), (loadings,), total))

    @abc.abstractmethod
    def _summarise(self, columns: ScaledColumns, vectors: Array) -> tuple[Array, np.ndarray | None]:
        """The columns' share of the total, and their loadings."""

    def _combine(self, first: Array, second: Array) -> Array:
        return first + second

    def merge(self, first: ColumnSums, second: ColumnSums) -> ColumnSums:
        lines = int(first.moments[0].columns[0]), int(second.moments[0].columns[0])
        require_same(first.samples, second.samples, lines, by_feature=True)
        total = self._combine(first.total, second.total)
        return ColumnSums(
            first.samples, first.moments + second.moments, first.loadings + second.loadings, total
        )


class GramProductFold(ColumnFold):
    """U Z Zᵀ and, in the last columns, U Z Zᵀ Uᵀ computed from U Z."""

    name = "product"

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> tuple[Array, None]:
        loadings = columns.loadings(vectors)
        return namespace(loadings).concatenate(
            [columns.scores(loadings), loadings @ loadings.T], axis=1
        ), None


class LoadingsFold(ColumnFold):
    name = "loadings"

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> tuple[float, np.ndarray]:
        return 0.0, to_host(columns.loadings(vectors))


def first_pass(
    reader: Reader, request: Request, fold: type[ColumnFold], vectors: np.ndarray | None = None
) -> tuple[Moments, np.ndarray, np.ndarray]:
    """The moments, the rows that have data, and the fold's total for a matrix of trace 1."""
    sums = reader.read(fold, request, vectors)
    moments = sums.joined_moments() if sums else None
    scaling = request.checked(moments)
    assert sums and moments
    return moments, sums.samples, to_host(sums.total) / scaling.total


@dataclass(frozen=True)
class ImplicitGram:
    """ZZᵀ over the samples that have data, scaled to trace 1."""

    reader: Reader
    request: Request
    samples: np.ndarray
    total: float
    float32_pays = False

    def can_multiply(self) -> bool:
        return self.reader.can_read(True, spare=self.reader.passes_per_read(True))

    def __call__(self, rows: np.ndarray, float32: bool) -> tuple[np.ndarray, float]:
        vectors = spread_columns(rows, self.samples, self.reader.matrix.nominal_n)
        sums = self.reader.read(GramProductFold, self.request, vectors, self.total**-0.5)
        assert sums is not None
        product, energy = np.split(to_host(sums.total), [rows.shape[1]], axis=1)
        return product.copy(), 2 * float(np.linalg.norm(rows @ product.T - energy, 2))


def with_loadings(
    reader: Reader, request: Request, moments: Moments, samples: np.ndarray, found: Spectrum
) -> Spectrum:
    """Replace the sample-side vectors of the kept components by axes, in one pass."""
    scaling = request.scaling(moments)
    kept = min(request.choose(found.nonzero(scaling), scaling), len(found.axes), scaling.max_rank)
    sums = reader.read(
        LoadingsFold, request, spread_columns(found.axes[:kept], samples, reader.matrix.nominal_n)
    )
    assert sums is not None
    # The SVD of the loadings makes them orthonormal, and can only improve the variances.
    deviations, axes = singular_pairs(sums.in_order(sums.loadings).compress(scaling.active, axis=1))
    variances = np.concatenate([deviations**2, found.variances[kept:]])
    return found._replace(
        variances=np.minimum.accumulate(variances), axes=scaling.with_inactive(axes)
    )
