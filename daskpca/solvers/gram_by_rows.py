"""Products with the samples' Gram matrix, ``(UZ)Zᵀ``, from two passes over whole rows.

An iteration on the covariance holds many blocks of vectors over the features, and one over whole
columns needs all the data kept. This needs neither: only one block, UZ, is ever as long as a row.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.errors import InputChangedError
from daskpca.model.decomposition import Spectrum
from daskpca.numerics.arrays import Array, namespace, spread_columns, to_device_of, to_host
from daskpca.numerics.fold import Collect, Fold
from daskpca.numerics.linalg import accumulate, panels
from daskpca.numerics.shifts import Scratch, Shifted
from daskpca.numerics.subspace import Rounding
from daskpca.numerics.tiles import Tile, complete_tiles, join
from daskpca.solvers.centring import Centring
from daskpca.solvers.loadings import count_with_axes, with_axes


class Factors(NamedTuple):
    """The vectors that a pass multiplies the tiles by, and the row that it subtracts first."""

    vectors: np.ndarray
    shift: np.ndarray

    def parts(self, tile: Tile) -> Iterator[Tile]:
        """Yield the tile without its masked cells, which must be those of the first pass."""
        for part in complete_tiles(tile):
            if len(part.columns) != len(self.shift):
                raise InputChangedError
            yield part


class Combination(NamedTuple):
    """Weighted sums of the shifted rows, and the sum of the weights in each."""

    rows: Array
    weights: np.ndarray


class CombinationFold(Fold[Combination]):
    """A fold that sums the shifted rows, weighted by each of some vectors over all samples."""

    name = "loadings"
    in_cache = True

    def __init__(self, previous: Combination | None, factors: Factors) -> None:
        self.summary = previous
        self._factors = factors
        self._scratch = Scratch()
        self._own: Combination | None = None

    def add(self, tile: Tile) -> None:
        vectors, shift = self._factors
        for part in self._factors.parts(tile):
            if self._own is None:
                rows = namespace(part.values).zeros((len(vectors), len(shift)), shift.dtype)
                self._own = Combination(rows, np.zeros(len(vectors)))
            weights = vectors[:, part.rows]
            shifted = Shifted(part.values, shift, self._scratch)
            shifted.add_combined(self._own.rows, to_device_of(part.values, weights.T))
            self._own.weights[...] += weights.sum(axis=1, dtype=np.float64)

    def result(self) -> Combination | None:
        if self.summary is None or self._own is None:
            return self.summary or self._own
        return self.merge(self.summary, self._own)

    def merge(self, first: Combination, second: Combination) -> Combination:
        return Combination(first.rows + second.rows, first.weights + second.weights)


class ProjectionFold(Collect):
    """A ``Collect`` for a ``Projection``."""

    name = "product"
    in_cache = True


class Projection(NamedTuple):
    """Gives the products of a tile's shifted rows with some vectors over the features."""

    factors: Factors

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        vectors, shift = self.factors
        for part in self.factors.parts(tile):
            shifted = Shifted(part.values, shift, Scratch())
            products = shifted.along(to_device_of(part.values, vectors))
            yield Tile(to_host(products), part.rows, np.arange(len(vectors)))


@dataclass(frozen=True)
class GramByRows:
    """ZZᵀ, scaled to trace 1, as an operator over all samples. One without data is a row of 0."""

    reader: Reader
    centring: Centring
    with_coordinates: bool

    @property
    def float32_pays(self) -> bool:
        return self.centring.float32_pays

    def can_multiply(self) -> bool:
        """Return whether ``max_passes`` allows two passes, and then those that end the fit."""
        others = 3 if self.with_coordinates else 2
        return self.reader.can_read(spare=others * self.reader.passes_per_read())

    def __call__(self, rows: np.ndarray, float32: bool) -> tuple[np.ndarray, Rounding]:
        loadings = self._loadings(rows, float32)
        energy = _gram_in_float64(loadings)
        loadings *= self.centring.scaling.to_unit_trace
        scores = self._centred_products(loadings, float32)
        product = spread_columns(scores.values.T, scores.rows, rows.shape[1]).copy()
        return product, Rounding.shown_by(rows, product, energy)

    def with_loadings(self, found: Spectrum) -> tuple[Spectrum, Tile | None]:
        """Replace the sample-side vectors of the kept components by axes.

        Return that spectrum and, if wanted, the samples' coordinates along the axes. Each takes a
        pass in float64, since the variances are the squares of long sums.
        """
        scaling = self.centring.scaling
        vectors = found.axes[: count_with_axes(found, self.centring)]
        found, _ = with_axes(found, self._loadings(vectors, float32=False), scaling)
        if not self.with_coordinates:
            return found, None
        return found, self._centred_products(found.axes * scaling.factor, float32=False)

    def _loadings(self, vectors: np.ndarray, float32: bool) -> np.ndarray:
        """Return UZ for vectors U over the samples, in the type in which it was multiplied."""
        shift, offset = self.centring.shift_and_offset(float32)
        factors = Factors(vectors.astype(shift.dtype), shift)
        found = self.reader.in_float32(float32).read(CombinationFold, factors)
        assert found is not None
        loadings = np.require(to_host(found.rows), requirements="W")
        accumulate(loadings, -found.weights[:, None], offset[None])
        loadings *= self.centring.scaling.to_unit_trace
        return loadings

    def _centred_products(self, vectors: np.ndarray, float32: bool) -> Tile:
        """Return the products of the centred samples that have data with vectors over features."""
        shift, offset = self.centring.shift_and_offset(float32)
        projection = Projection(Factors(vectors, shift))
        tiles = self.reader.in_float32(float32).read(ProjectionFold, projection)
        assert tiles is not None
        joined = join(list(tiles))
        joined = joined.take(np.argsort(joined.rows))
        along_offset = vectors @ offset.astype(vectors.dtype)
        return joined.with_values(joined.values.astype(np.float64) - along_offset)


def _gram_in_float64(rows: np.ndarray) -> np.ndarray:
    """Return ``rows @ rows.T``, without a copy of all the rows in float64."""
    total = np.zeros((len(rows), len(rows)))
    for columns in panels(rows.shape[1]):
        panel = rows[:, columns].astype(np.float64)
        total += panel @ panel.T
    return total
