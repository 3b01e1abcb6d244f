"""A decomposition applied to rows: their scores, projection errors or likelihoods.

Z is the preprocessed data: centred, scaled and weighted, as ``Preprocessing`` defines it.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from daskpca.errors import BadValueError
from daskpca.model import posterior
from daskpca.model.baseline import Anomalies
from daskpca.model.counts import OnlyCounts
from daskpca.model.decomposition import Decomposition
from daskpca.model.gaps import as_if_complete
from daskpca.model.precision import suffices_for_scores
from daskpca.model.preprocessing import Preprocessing
from daskpca.model.request import Missing
from daskpca.model.statistics.likelihood import Density
from daskpca.numerics.arrays import (
    Array,
    all_finite,
    as_slice,
    namespace,
    row_squares,
    thin_product,
    to_device_of,
)
from daskpca.numerics.fold import Stage
from daskpca.numerics.shifts import Scratch
from daskpca.numerics.sparse import products
from daskpca.numerics.tiles import Tile, dense_tiles, split

_SYSTEM_VALUES = 2**20

Quantity = Literal["scores", "error", "likelihood"]


class RowSums(NamedTuple):
    """For each row of Z, sums over some of its columns. Gaps count as zero."""

    coordinates: Array
    """The products with the axes."""
    norms: Array
    """The sums of squares."""
    gaps: Array
    """The number of gaps."""
    gap_column: Array
    """The column of one of the gaps, for an error to name."""
    log_factors: Array
    """The sum over the gaps of the logarithms of the features' factors."""
    unseen: Array
    """The Gram matrix of the axes over the gaps: k × k, or 0 × 0 where gaps are errors."""

    def take(self, rows: Array) -> "RowSums":
        return RowSums(*(sums[rows] for sums in self))


class Projector:
    """A map from rows to one quantity each, from whole rows or from sums over their chunks.

    ``order`` says which of the model's features each column of the data is. Any other feature is a
    gap in every row. The data is checked by ``counts``, if that is given, and goes through the
    ``stage`` first. Scores are counted from the coordinates ``origin``.

    ``missing`` says what a row with gaps gives: NaN for "drop_samples", what it gives with the
    means in them for "mean", what its observed values tell for "impute", and otherwise an error.
    With ``lenient``, a gap or an infinity that would be an error gives NaN.
    """

    def __init__(
        self,
        model: Decomposition,
        quantity: Quantity = "scores",
        *,
        order: np.ndarray | None = None,
        whiten: bool = False,
        missing: Missing = "mask",
        dtype: np.dtype | None = None,
        stage: Stage | None = None,
        origin: np.ndarray | None = None,
        lenient: bool = False,
        counts: OnlyCounts | None = None,
    ) -> None:
        impute = missing == "impute"
        self._stage = stage
        self._lenient = lenient
        self._counts = counts
        self._drops_rows_with_gaps = missing == "drop_samples"
        self._fills_gaps_with_means = missing == "mean"
        self._impute = impute
        self._quantity = quantity
        self._k = len(model.variances)
        self.dtype = np.dtype(dtype)
        self.width = self._k if quantity == "scores" else 1
        self.sums_per_row = self._k + 4
        if impute:
            self.sums_per_row += self._k**2
        own = model.preprocessing
        columns = _columns_in_data(own, order)
        # A gap drops its sample even where the feature has no weight, as it did in the fit.
        used = (
            np.arange(len(own.columns))
            if self._drops_rows_with_gaps
            else np.flatnonzero(own.factor)
        )
        self._lacking = self._sums_of_lacking(model, used[columns[used] < 0])
        used = used[columns[used] >= 0]
        used = used[np.argsort(columns[used])]
        in_float32 = (
            dtype == np.float32
            and quantity == "scores"
            and not impute
            and suffices_for_scores(model)
        )
        if in_float32 and isinstance(stage, Anomalies):
            self._stage = stage.in_float32()
        self._preprocessing = own.select(used, columns[used])
        # The place of each of the data's columns among the used ones; -1 for all others.
        self._places = np.full(columns.max(initial=0) + 2, -1)
        self._places[columns[used]] = np.arange(len(used))
        self._axes = _taken(model.axes, used, np.float32 if in_float32 else np.float64)
        self._score_matrix = model.score_matrix(whiten)
        self._scores_are_coordinates = model.rotation is None and not whiten
        self._scores_of_origin = None
        if quantity == "scores" and origin is not None and origin.any():
            self._scores_of_origin = origin @ self._score_matrix
        gaussian = as_if_complete(model)
        self._signal = posterior.signal_to_noise(gaussian.variances, posterior.shrinkage(gaussian))
        self._density = Density.of(gaussian)

    def _sums_of_lacking(self, model: Decomposition, places: np.ndarray) -> RowSums | None:
        """Return what these features, which the data lacks, add to each row's sums."""
        if not len(places):
            return None
        own = model.preprocessing.select(places)
        axes = model.axes[:, places]
        sums = self._zeros(np, 1)
        sums.gaps[:] = len(places)
        if self._impute:
            sums.unseen[:] = axes @ axes.T
            sums.log_factors[:] = np.log(own.factor).sum()
        else:
            sums.coordinates[:] = axes @ own.at_gaps
            sums.norms[:] = own.at_gaps @ own.at_gaps
        return sums

    def __sizeof__(self) -> int:
        return self._axes.nbytes

    def whole(self, strip: Tile) -> Array:
        """Return the quantity for a strip of whole rows."""
        out = namespace(strip.values).empty((len(strip.rows), self.width), dtype=self.dtype)
        top = 0
        for tile, sums, scaled in self._tile_sums(strip):
            out[top : top + len(tile.rows)] = self.finish(sums, tile.rows, scaled)
            top += len(tile.rows)
        return out

    def partial(self, chunk: Tile) -> RowSums:
        """Return the sums over one chunk's columns, for ``combine`` and then ``finish``."""
        xp = namespace(chunk.values)
        parts = [sums for _, sums, _ in self._tile_sums(chunk)] or [self._zeros(xp, 0)]
        return RowSums(*map(xp.concatenate, zip(*parts, strict=True)))

    @staticmethod
    def combine(parts: Sequence[RowSums]) -> RowSums:
        """Return the total of the sums of chunks that share their rows."""
        xp = namespace(parts[0].norms)
        total = RowSums(*(sum(sums[1:], sums[0]) for sums in zip(*parts, strict=True)))
        return total._replace(gap_column=xp.stack([part.gap_column for part in parts]).max(axis=0))

    def finish(self, sums: RowSums, rows: np.ndarray, scaled: Array | None = None) -> Array:
        """Return the quantity, from sums over all the columns.

        ``scaled`` holds the rows of Z if they are at hand, which makes small errors exact.
        """
        if self._lacking is not None:
            lacking = RowSums(*(to_device_of(sums.gaps, part) for part in self._lacking))
            sums = RowSums(*map(operator.add, sums, lacking))
            scaled = None
        absent = sums.gaps == self._density.dimension
        gappy = (sums.gaps > 0) & ~absent
        if self._fills_gaps_with_means:
            gappy[:] = False
        elif self._drops_rows_with_gaps or (self._lenient and not self._impute):
            absent |= gappy
            gappy[:] = False
        if not self._impute and gappy.any():
            row = int(gappy.argmax())
            raise BadValueError(False, int(rows[row]), int(sums.gap_column[row]))
        out = self._of_complete_rows(sums, scaled)
        if gappy.any():
            out[gappy] = self._of_gappy_rows(sums.take(gappy))
        if self._scores_of_origin is not None:
            out -= to_device_of(out, self._scores_of_origin)
        out[absent] = math.nan
        return out.astype(self.dtype, copy=False)

    def _tile_sums(self, chunk: Tile) -> Iterator[tuple[Tile, RowSums, Array | None]]:
        """Yield each tile of a chunk, its sums and, if they are dense, its rows of Z."""
        preprocessing, axes = self._preprocessing, self._axes
        scratch = Scratch()
        taken, places = self._shared(chunk.columns)
        if not np.array_equal(places, np.arange(len(preprocessing.columns))):
            own = as_slice(places)
            preprocessing, axes = preprocessing.select(own), axes[:, own]
        for tile in self._tiles(chunk, taken):
            stays_sparse = sparse.issparse(tile.values) and all_finite(tile.values)
            parts = [tile] if stays_sparse else dense_tiles(tile)
            for part in parts:
                sums, scaled = self._sums(part, preprocessing, axes, scratch)
                yield part, sums, scaled

    def _shared(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return where the columns that the model uses lie: among these, and among its own."""
        places = self._places.take(columns, mode="clip")
        taken = np.flatnonzero(places >= 0)
        return taken, places[taken]

    def _tiles(self, chunk: Tile, taken: np.ndarray) -> Iterator[Tile]:
        """Yield a chunk's ``taken`` columns in small tiles, checked and through the stage."""
        tiles = split(chunk)
        if self._stage is not None and namespace(chunk.values) is np:
            rows = rows_with_a_baseline(self._k, len(chunk.columns))
            tiles = _split_each(tiles, rows)
        if self._impute:
            tiles = _split_each(tiles, rows_with_gaps(self._k))
        for part in tiles:
            tile = part if len(taken) == len(part.columns) else part.take_columns(taken)
            if self._counts is not None:
                self._counts.check(tile)
            if self._stage is None or not len(taken):  # such as a chunk that is all land
                yield tile
            else:
                yield from itertools.chain.from_iterable(map(self._stage, dense_tiles(tile)))

    def _zeros(self, xp: Array, rows: int) -> RowSums:
        side = self._k if self._impute else 0
        norms, gaps, gap_column, log_factors = xp.zeros((4, rows))
        coordinates = xp.zeros((rows, self._k))
        unseen = xp.zeros((rows, side, side))
        return RowSums(coordinates, norms, gaps, gap_column, log_factors, unseen)

    @np.errstate(invalid="ignore", over="ignore")
    def _sums(
        self, tile: Tile, preprocessing: Preprocessing, axes: Array, scratch: Scratch
    ) -> tuple[RowSums, Array | None]:
        """Return one tile's sums and, if the tile is dense, its preprocessed values.

        Gaps are looked for only if the product with the axes is not finite, so that complete data
        pays nothing for them.
        """
        xp = namespace(tile.values)
        sums = self._zeros(xp, len(tile.rows))
        scaled, offset = preprocessing.forward(tile.values, axes.dtype, scratch)
        axes = to_device_of(scaled, axes)
        is_dense = not sparse.issparse(scaled)
        times = thin_product if is_dense else products.times
        xp.subtract(times(scaled, axes.T), axes @ offset, out=sums.coordinates)
        if is_dense and self._drops_rows_with_gaps:
            self._note_dropped(tile, sums)
        elif is_dense and not all_finite(sums.coordinates):
            # Fill the gaps in Z itself, which is scaled - offset, and multiply again.
            scaled -= offset
            offset = xp.zeros_like(offset)
            gaps = self._note_gaps(tile, preprocessing, axes, sums)
            means = to_device_of(scaled, preprocessing.at_gaps, scaled.dtype)
            xp.copyto(scaled, means if self._fills_gaps_with_means else 0, where=gaps)
            sums.coordinates[:] = scaled @ axes.T
        if self._quantity != "scores":
            # The squared length of each row of scaled - offset, which keeps sparse rows sparse.
            sums.norms[:] = row_squares(scaled) - 2 * (scaled @ offset) + offset @ offset
        return sums, scaled if is_dense else None

    def _note_dropped(self, tile: Tile, sums: RowSums) -> None:
        """Enter a gap for each row that has any. Its coordinates are NaN already."""
        sums.gaps[:] = ~namespace(sums.gaps).isfinite(sums.coordinates[:, 0])
        if not self._lenient and sums.gaps.any():
            tile.require_no_infinity()

    def _note_gaps(
        self, tile: Tile, preprocessing: Preprocessing, axes: Array, sums: RowSums
    ) -> Array:
        """Enter in ``sums`` what is missing from each row, and return where that is."""
        xp = namespace(axes)
        gaps = xp.isnan(tile.values)
        bad = xp.isinf(tile.values)
        if not (self._impute or self._fills_gaps_with_means):
            bad |= gaps & ~gaps.all(axis=1, keepdims=True)
        if self._lenient:
            gaps |= bad
        elif bad.any():
            raise tile.first_bad_value(bad)
        sums.gaps[:] = gaps.sum(axis=1)
        first_gaps = to_device_of(axes, tile.columns)[gaps.argmax(axis=1)]
        sums.gap_column[:] = xp.where(gaps.any(axis=1), first_gaps, 0)
        if self._impute:
            sums.unseen[:] = posterior.masked_grams(gaps, axes)
        if self._impute and self._quantity == "likelihood":
            sums.log_factors[:] = gaps @ to_device_of(axes, np.log(preprocessing.factor))
        return gaps

    def _of_complete_rows(self, sums: RowSums, scaled: Array | None) -> Array:
        """Return the quantity for each row, as if it had no gaps."""
        coordinates = sums.coordinates
        if self._quantity == "scores" and self._scores_are_coordinates:
            return coordinates.copy()
        if self._quantity == "scores":
            return thin_product(coordinates, to_device_of(coordinates, self._score_matrix))
        if scaled is None:
            errors = (sums.norms - row_squares(coordinates)).clip(0)
        else:
            errors = row_squares(
                scaled - thin_product(coordinates, to_device_of(scaled, self._axes))
            )
        if self._quantity == "likelihood":
            return self._density.of_complete(coordinates, errors)[:, None]
        return errors[:, None]

    def _of_gappy_rows(self, sums: RowSums) -> Array:
        """Return the quantity for rows with gaps: each is filled with its expectation first."""
        xp = namespace(sums.norms)
        observed, unseen = sums.coordinates, sums.unseen
        if self._quantity == "likelihood":
            return self._density.of_gappy(
                observed, unseen, sums.norms, sums.gaps, sums.log_factors
            )[:, None]
        filled = observed + xp.einsum("rij,rj->ri", unseen, self._expected(sums))
        if self._quantity == "scores":
            return filled @ to_device_of(filled, self._score_matrix)
        on_observed = filled - xp.einsum("rij,rj->ri", unseen, filled)
        errors = sums.norms + (filled * (on_observed - 2 * observed)).sum(axis=1)
        return errors.clip(0)[:, None]

    def _expected(self, sums: RowSums) -> Array:
        """Return the coordinates that the model expects of each row, given its observed values."""
        grams = namespace(sums.unseen).eye(self._k) - sums.unseen
        return posterior.exact_coordinates(sums.coordinates, grams, self._signal)


def _split_each(tiles: Iterator[Tile], height: int) -> Iterator[Tile]:
    for tile in tiles:
        yield from split(tile, height)


def _columns_in_data(model: Preprocessing, order: np.ndarray | None) -> np.ndarray:
    """Return each of the model's columns' index in the data, or -1 if the data lacks it."""
    if order is None:
        return model.columns
    places = np.full(model.n_features, -1)
    places[order] = np.arange(len(order))
    return places[model.columns]


def _taken(axes: np.ndarray, places: np.ndarray, dtype: type) -> np.ndarray:
    """Return some columns of the axes in this type, with no copy that is not needed."""
    if np.array_equal(places, np.arange(axes.shape[1])):
        return axes.astype(dtype, copy=False)
    taken: np.ndarray = np.empty((len(axes), len(places)), dtype)
    for row, axis in zip(taken, axes, strict=True):
        row[:] = axis[places]
    return taken


def rows_with_a_baseline(k: int, width: int) -> int:
    """Return how many rows have a baseline subtracted at once, in three float64 copies."""
    return max(_SYSTEM_VALUES // 2 // max(width, 1), min(k, 32))


def rows_with_gaps(k: int) -> int:
    """Return how many rows with gaps are worked on at once. Each has its own k × k system."""
    return max(1, _SYSTEM_VALUES // k**2)


def values_for_gaps(k: int, rows: int, p: int) -> int:
    """Return the memory for rows with gaps, in float64 values.

    It holds several copies of the systems, and the axes' products in pairs.
    """
    return 7 * min(rows, rows_with_gaps(k)) * k**2 + 2 * k**2 * min(p, posterior.columns_at_once(k))
