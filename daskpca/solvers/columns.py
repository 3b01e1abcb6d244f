"""Passes over whole columns, which can be centred and scaled as soon as they are read.

They find the components on the side of the samples, where ZZᵀ has the eigenvalues of ZᵀZ. One
more pass turns its eigenvectors U into the loadings UᵀZ.
"""

import abc
import operator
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
from daskpca.solvers.centring import Centring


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
    columns: tuple[np.ndarray, ...]
    moments: tuple[Moments, ...]
    loadings: tuple[np.ndarray | None, ...]
    """Like the columns and the moments, of each tile in turn."""
    total: Array

    def joined_moments(self) -> Moments:
        arrays = zip(
            *((m.columns, m.origin, m.offset, m.squares) for m in self.moments), strict=True
        )
        columns, origin, offset, squares = map(self.in_order, arrays)
        return Moments(
            len(self.samples), columns, origin, offset, squares, 0, self.moments[0].weighed
        )

    def in_order(self, parts: tuple) -> np.ndarray:
        columns, joined = np.concatenate(self.columns), np.concatenate(parts, axis=-1)
        return joined if (np.diff(columns) > 0).all() else joined.take(np.argsort(columns), axis=-1)


class KnownColumns(NamedTuple):
    """What the first pass has found, so that later ones need not measure it again."""

    columns: np.ndarray
    shift: np.ndarray
    """In the type in which to multiply."""
    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, centring: Centring, float32: bool, factor: np.ndarray) -> "KnownColumns":
        shift, offset = centring.shift_and_offset(float32)
        return cls(
            centring.moments.columns, shift, offset.astype(shift.dtype), factor.astype(shift.dtype)
        )

    def places(self, tile: Tile) -> np.ndarray:
        return np.searchsorted(self.columns, tile.columns).clip(max=len(self.columns) - 1)

    def scaled(self, tile: Tile, scratch: Scratch) -> ScaledColumns:
        places = self.places(tile)
        shifted = scratch.shifted(tile.values, self.shift[places])
        offset, factor = (to_device_of(shifted, part[places]) for part in self[2:])
        return ScaledColumns(shifted, offset, factor)


class ColumnFold(Fold[ColumnSums]):
    """``vectors`` are over all samples, with data or not."""

    by_feature, dense = True, False

    def __init__(
        self,
        previous: ColumnSums | None,
        request: Request,
        vectors: np.ndarray | None = None,
        known: KnownColumns | None = None,
    ) -> None:
        self.summary, self._request, self._scratch = previous, request, Scratch()
        self._vectors, self._known = vectors, known

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile, self.dense, by_feature=True):
            moments, columns = self._scaled(part)
            total, loadings = self._summarise(columns, self._vectors_for(part))
            self.absorb(ColumnSums(part.rows, (part.columns,), moments, (loadings,), total))

    def _scaled(self, tile: Tile) -> tuple[tuple[Moments, ...], ScaledColumns]:
        if self._known:
            return (), self._known.scaled(tile, self._scratch)
        moments, shifted = measure(tile, self._scratch)
        offset = moments.offset if self._request.center else -moments.origin
        factor = self._request.scaling(moments).to_covariance
        on_device = (to_device_of(shifted, part) for part in (offset, factor))
        return (moments,), ScaledColumns(shifted, *on_device)

    def _vectors_for(self, tile: Tile) -> Array:
        if self._vectors is None:
            return None
        every = len(tile.rows) == self._vectors.shape[1] and (np.diff(tile.rows) == 1).all()
        return to_device_of(tile.values, self._vectors if every else self._vectors[:, tile.rows])

    @abc.abstractmethod
    def _summarise(self, columns: ScaledColumns, vectors: Array) -> tuple[Array, np.ndarray | None]:
        """The columns' share of the total, and their loadings."""

    def _combine(self, first: Array, second: Array) -> Array:
        return namespace(first).add(first, second, dtype=np.float64)

    def merge(self, first: ColumnSums, second: ColumnSums) -> ColumnSums:
        lines = int(first.columns[0][0]), int(second.columns[0][0])
        require_same(first.samples, second.samples, lines, by_feature=True)
        each = map(operator.add, first[1:4], second[1:4])
        return ColumnSums._make([first.samples, *each, self._combine(first.total, second.total)])


class GramProductFold(ColumnFold):
    """U Z Zᵀ and, in the last columns, U Z Zᵀ Uᵀ computed from U Z."""

    name, in_cache = "product", True

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> tuple[Array, None]:
        loadings = columns.loadings(vectors)
        precise = loadings.astype(np.float64, copy=False)
        parts = [columns.scores(loadings), precise @ precise.T]
        return namespace(loadings).concatenate(parts, axis=1), None


class LoadingsFold(ColumnFold):
    name, in_cache = "loadings", True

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
    centring: Centring
    samples: np.ndarray

    @property
    def float32_pays(self) -> bool:
        return self.centring.float32_pays

    def can_multiply(self) -> bool:
        return self.reader.can_read(True, spare=self.reader.passes_per_read(True))

    def __call__(self, rows: np.ndarray, float32: bool) -> tuple[np.ndarray, float]:
        sums = self.read(GramProductFold, rows, float32)
        product, energy = np.split(to_host(sums.total), [rows.shape[1]], axis=1)
        return product.copy(), 2 * float(np.linalg.norm(rows @ product.T - energy, 2))

    def read(self, fold: type[ColumnFold], rows: np.ndarray, float32: bool) -> ColumnSums:
        known = KnownColumns.of(self.centring, float32, self.centring.scaling.to_unit_trace)
        vectors = spread_columns(rows, self.samples, self.reader.matrix.nominal_n)
        operands = self.centring.request, vectors.astype(known.shift.dtype), known
        sums = self.reader.in_float32(float32).read(fold, *operands)
        assert sums is not None
        return sums

    def with_loadings(self, found: Spectrum, float32: bool = False) -> Spectrum:
        """Replace the sample-side vectors of the kept components by axes, in one pass."""
        request, scaling = self.centring.request, self.centring.scaling
        wanted = request.choose(found.nonzero(scaling), scaling)
        kept = min(wanted, len(found.axes), scaling.max_rank)
        sums = self.read(LoadingsFold, found.axes[:kept], float32)
        loadings = sums.in_order(sums.loadings)
        loadings = loadings if scaling.active.all() else loadings.compress(scaling.active, axis=1)
        # The SVD of the loadings makes them orthonormal, and can only improve the variances.
        deviations, axes = singular_pairs(loadings.astype(np.float64, copy=False))
        variances = np.concatenate([deviations**2 * scaling.total, found.variances[kept:]])
        axes = scaling.with_inactive(axes)
        return found._replace(variances=np.minimum.accumulate(variances), axes=axes)
