"""Passes over whole columns, which can be centred and scaled as soon as they are read.

They find the components on the side of the samples, where ZZᵀ has the eigenvalues of ZᵀZ. One
more pass turns its eigenvectors U into the loadings UᵀZ. Z is the preprocessed data: centred,
scaled and weighted, as ``Preprocessing`` defines it.
"""

import abc
import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskpca.engine import Held, Reader
from daskpca.model.decomposition import Spectrum
from daskpca.model.request import Request
from daskpca.numerics.arrays import (
    Array,
    as_slice,
    densify,
    namespace,
    spread_columns,
    to_device_of,
    to_host,
)
from daskpca.numerics.fold import Fold
from daskpca.numerics.moments import Moments, measure
from daskpca.numerics.shifts import Scratch, needed_shift
from daskpca.numerics.subspace import Rounding
from daskpca.numerics.tiles import Tile, complete_tiles, require_same
from daskpca.solvers.centring import Centring
from daskpca.solvers.loadings import count_with_axes, with_axes
from daskpca.solvers.problem import Problem


class ScaledColumns(NamedTuple):
    """Whole columns of Z / √(n - 1), held as ``(shifted - offset) * factor``."""

    shifted: Array
    offset: Array
    factor: Array

    def dense(self) -> Array:
        """Return the scaled columns as one array. This may overwrite ``shifted``."""
        values = densify(self.shifted)
        values -= self.offset
        values *= self.factor
        return values

    def loadings(self, vectors: Array, totals: Array) -> Array:
        """Return the columns' products with vectors over the samples, whose sums are ``totals``."""
        loadings = vectors @ self.shifted
        loadings -= totals[:, None] * self.offset
        loadings *= self.factor
        return loadings

    def scores(self, loadings: Array, out: Array) -> Array:
        """Return the samples' products with vectors over these columns, as a view of ``out``."""
        weighted = (loadings * self.factor).astype(out.dtype, copy=False)
        if sparse.issparse(self.shifted):
            out[...] = self.shifted @ weighted.T
        else:
            namespace(out).matmul(self.shifted, weighted.T, out=out)
        out -= weighted @ self.offset
        return out.T


class ColumnSums(NamedTuple):
    """The summary of a pass over whole columns."""

    samples: np.ndarray
    """The rows that have data."""
    column: int
    """The index of one of the columns, for an error to name if another has other rows."""
    total: Array
    moments: tuple[Moments, ...] = ()
    """The moments of each tile, if the pass measured them."""
    loadings: tuple[Tile, ...] = ()
    """The loadings of each tile, if the pass computed them."""

    def joined_moments(self) -> Moments:
        """Return the tiles' moments as one record, in the order of the columns."""
        parts = [(m.columns, m.origin, m.offset, m.squares) for m in self.moments]
        joined = [np.concatenate(each) for each in zip(*parts, strict=True)]
        order = np.argsort(joined[0], kind="stable")
        columns, origin, offset, squares = (array[order] for array in joined)
        return Moments(
            len(self.samples), columns, origin, offset, squares, 0, self.moments[0].weighed
        )

    def joined_loadings(self) -> np.ndarray:
        """Return the tiles' loadings as one float64 matrix, over the columns that have data."""
        columns = np.sort(np.concatenate([tile.columns for tile in self.loadings]), kind="stable")
        joined = np.empty((len(self.loadings[0].values), len(columns)))
        for tile in self.loadings:
            joined[:, as_slice(np.searchsorted(columns, tile.columns))] = tile.values
        return joined


class KnownColumns(NamedTuple):
    """Each column's shift and scale from the first pass, so that later ones need not measure.

    Every worker gets all of it, so an array whose values are all equal is cut to one.
    """

    columns: np.ndarray | range
    shift: np.ndarray
    """What to subtract from each column. Its type is the one in which to multiply."""
    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, centring: Centring, float32: bool) -> "KnownColumns":
        """Return the shifts and scales of a centring, in float32 or in float64."""
        shift, offset = centring.shift_and_offset(float32)
        rows = []
        # The factors stay in float64, since equal ones would all round the same way.
        for row in (shift, offset.astype(shift.dtype), centring.scaling.to_unit_trace):
            is_constant = (row == row[0]).all()
            rows.append(row[:1].copy() if is_constant else row)
        columns = as_slice(centring.moments.columns)
        if isinstance(columns, slice):
            return cls(range(columns.start, columns.stop), *rows)
        return cls(columns, *rows)

    def places(self, tile: Tile) -> np.ndarray | slice:
        """Return the positions of a tile's columns among the known ones."""
        if isinstance(self.columns, range):
            places = tile.columns - self.columns.start
        else:
            places = np.searchsorted(self.columns, tile.columns)
        return as_slice(places.clip(0, len(self.columns) - 1))

    def scaled(self, tile: Tile, scratch: Scratch) -> ScaledColumns:
        """Return a tile's columns, centred and scaled, valid until ``scratch`` is used again."""
        places = self.places(tile)
        shift, offset, factor = (
            np.broadcast_to(row, len(self.columns))[places]
            for row in (self.shift, self.offset, self.factor)
        )
        shifted = scratch.shifted(tile.values, shift)
        return ScaledColumns(shifted, to_device_of(shifted, offset), to_device_of(shifted, factor))


class ColumnFold(Fold[ColumnSums]):
    """A fold that scales each tile of columns, and sums what a subclass makes of it.

    ``scales`` is the request in a first pass, which measures each column, and later what that
    found. ``vectors`` are over all samples, with data or not.
    """

    by_feature = True
    dense = False
    """Whether sparse tiles must be made dense first."""

    def __init__(
        self,
        previous: ColumnSums | None,
        scales: Request | KnownColumns,
        vectors: np.ndarray | None = None,
    ) -> None:
        self.summary = previous
        self._scales = scales
        self._vectors = vectors
        self._scratch = Scratch()
        self._first: Tile | None = None
        self._own_vectors: Array = None
        self._total: Array = None
        self._scores: Array = None
        self._moments: list[Moments] = []
        self._loadings: list[Tile] = []
        self._columns = np.empty(0, dtype=int)

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile, self.dense, by_feature=True):
            if self._first is None:
                self._first = part.with_values(None)
            lines = int(self._first.columns[0]), int(part.columns[0])
            require_same(self._first.rows, part.rows, lines, by_feature=True)
            self._columns = part.columns
            self._summarise(self._scaled(part), self._vectors_for(part))

    def _scaled(self, tile: Tile) -> ScaledColumns:
        """Return a tile's columns, centred and scaled. In a first pass, also note their moments."""
        if isinstance(self._scales, KnownColumns):
            return self._scales.scaled(tile, self._scratch)
        moments, shifted = measure(tile, self._scratch, needed_shift(tile.values))
        self._moments.append(moments)
        offset = moments.offset if self._scales.center else -moments.origin
        factor = self._scales.scaling(moments).to_covariance
        return ScaledColumns(shifted, to_device_of(shifted, offset), to_device_of(shifted, factor))

    def _vectors_for(self, tile: Tile) -> Array:
        """Return the vectors over the rows that have data, on the tile's device."""
        if self._own_vectors is None and self._vectors is not None:
            own = np.ascontiguousarray(self._vectors[:, as_slice(tile.rows)])
            self._own_vectors = to_device_of(tile.values, own)
            self._vector_sums = self._own_vectors.sum(axis=1, dtype=np.float64).astype(own.dtype)
        return self._own_vectors

    @abc.abstractmethod
    def _summarise(self, columns: ScaledColumns, vectors: Array) -> None:
        """Take one tile's scaled columns into the summary."""

    def _add_to_total(self, part: Array) -> None:
        if self._total is None:
            self._total = part.astype(np.float64)
        else:
            self._total += part

    def _add_scores(self, columns: ScaledColumns, loadings: Array) -> None:
        """Add to the total what these columns contribute to the scores on the loadings."""
        if self._scores is None:  # one buffer serves every tile
            shape = columns.shifted.shape[0], len(loadings)
            dtype = np.result_type(loadings.dtype, columns.offset.dtype)
            self._scores = namespace(loadings).empty(shape, dtype)
        self._add_to_total(columns.scores(loadings, self._scores))

    def _whole_total(self) -> Array:
        """Return the total as it goes into the summary."""
        return self._total

    def _combine(self, first: Array, second: Array) -> Array:
        """Return the merger of two totals, or None for a fold that keeps no total."""
        return None if first is None else first + second

    def result(self) -> ColumnSums | None:
        if self._first is None:
            return self.summary
        own = ColumnSums(
            samples=self._first.rows,
            column=int(self._first.columns[0]),
            total=self._whole_total(),
            moments=tuple(self._moments),
            loadings=tuple(self._loadings),
        )
        return self.merge(self.summary, own) if self.summary else own

    def merge(self, first: ColumnSums, second: ColumnSums) -> ColumnSums:
        require_same(first.samples, second.samples, (first.column, second.column), by_feature=True)
        return first._replace(
            total=self._combine(first.total, second.total),
            moments=first.moments + second.moments,
            loadings=first.loadings + second.loadings,
        )


class GramProductFold(ColumnFold):
    """A fold whose total is U Z Zᵀ and, in its last columns, U Z Zᵀ Uᵀ computed from U Z."""

    name = "product"
    in_cache = True
    _energy: Array = 0.0

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> None:
        loadings = columns.loadings(vectors, self._vector_sums)
        precise = loadings.astype(np.float64, copy=False)
        self._energy = self._energy + precise @ precise.T
        self._add_scores(columns, loadings)

    def _whole_total(self) -> Array:
        return namespace(self._total).concatenate([self._total, self._energy], axis=1)


class LoadingsFold(ColumnFold):
    """A fold that collects the loadings U Z, tile by tile."""

    name = "loadings"
    in_cache = True

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> None:
        self._loadings_of(columns, vectors)

    def _loadings_of(self, columns: ScaledColumns, vectors: Array) -> Array:
        """Return one tile's loadings, and collect them for the summary."""
        loadings = columns.loadings(vectors, self._vector_sums)
        self._loadings.append(Tile(to_host(loadings), np.arange(len(loadings)), self._columns))
        return loadings


class LoadingsAndScoresFold(LoadingsFold):
    """A fold that collects the loadings U Z, and sums the samples' scores on them, U Z Zᵀ."""

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> None:
        self._add_scores(columns, self._loadings_of(columns, vectors))


def wants_coordinates(problem: Problem) -> bool:
    """Return whether the pass for the loadings should find the scores too, which saves a pass."""
    return problem.is_plain and (problem.with_scores or problem.runs is not None)


def first_pass(
    reader: Reader, request: Request, fold: type[ColumnFold], vectors: np.ndarray | None = None
) -> tuple[Moments, np.ndarray, np.ndarray]:
    """Make a first pass by columns, which measures them as it goes.

    Return the moments, the rows that have data, and the fold's total for a matrix of trace 1.
    """
    sums = reader.read(fold, request, vectors)
    moments = sums.joined_moments() if sums else None
    scaling = request.checked_scaling(moments)
    assert sums and moments
    return moments, sums.samples, to_host(sums.total) / scaling.total


@dataclass(frozen=True)
class ImplicitGram:
    """ZZᵀ, scaled to trace 1, as an operator over the samples that have data."""

    reader: Reader
    centring: Centring
    samples: np.ndarray
    _known: dict[bool, Held] = field(default_factory=dict)

    @property
    def float32_pays(self) -> bool:
        return self.centring.float32_pays

    def can_multiply(self) -> bool:
        """Return whether ``max_passes`` allows a product, and then the pass for the loadings."""
        return self.reader.can_read(True, spare=self.reader.passes_per_read(True))

    def __call__(self, rows: np.ndarray, float32: bool) -> tuple[np.ndarray, Rounding]:
        sums = self.read(GramProductFold, rows, float32)
        product, energy = np.split(to_host(sums.total), [rows.shape[1]], axis=1)
        return product.copy(), Rounding.shown_by(rows, product, energy)

    def known_columns(self, float32: bool) -> Held:
        """Return the shifts and scales of the columns, which go to each worker once."""
        if float32 not in self._known:
            self._known[float32] = Held(KnownColumns.of(self.centring, float32))
        return self._known[float32]

    def read(self, fold: type[ColumnFold], vectors: np.ndarray, float32: bool) -> ColumnSums:
        """Return the sums from one pass in which ``fold`` multiplies the data by some vectors.

        Each row of ``vectors`` has a value for each sample with data. Masked samples get zeros.
        """
        padded = spread_columns(vectors, self.samples, self.reader.matrix.nominal_n)
        padded = padded.astype(np.float32 if float32 else np.float64)
        sums = self.reader.in_float32(float32).read(fold, self.known_columns(float32), padded)
        assert sums is not None
        return sums

    def with_loadings(
        self, found: Spectrum, with_coordinates: bool, float32: bool = False
    ) -> tuple[Spectrum, Tile | None]:
        """Replace the sample-side vectors of the kept components by axes, in one pass.

        Return that spectrum and, if asked, the samples' coordinates along the axes. The coordinates
        are in the type in which they were multiplied.
        """
        scaling = self.centring.scaling
        fold = LoadingsAndScoresFold if with_coordinates else LoadingsFold
        sums = self.read(fold, found.axes[: count_with_axes(found, self.centring)], float32)
        loadings = sums.joined_loadings()
        scores = sums.total
        del sums

        found, mixing = with_axes(found, loadings, scaling)
        if not with_coordinates:
            return found, None
        unit = math.sqrt(scaling.total * scaling.mass.degrees_of_freedom)
        values = ((mixing @ scores).T * unit).astype(np.float32 if float32 else np.float64)
        return found, Tile(values, self.samples, np.arange(len(found.axes)))
