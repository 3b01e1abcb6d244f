"""A fitted model applied to rows: scores, errors, likelihoods, filled gaps, reconstructions."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from daskpca.arrays import (
    Array,
    all_finite,
    beside,
    namespace,
    row_squares,
    take_columns,
    thin_product,
    to_host,
)
from daskpca.errors import BadValueError
from daskpca.gaps import as_if_complete
from daskpca.likelihood import Density, posterior, shrinkage
from daskpca.result import Result
from daskpca.shifting import Scratch, mostly_filled
from daskpca.tiles import Tile, dense_tiles, first_bad_value, split

Quantity = Literal["scores", "error", "likelihood"]

# Columns of the per-row sums that follow the k coordinates. All add up across slabs, but for
# the last, of which the largest is kept.
_NORM, _LOG_GAIN, _GAPS, _GAP_COLUMN = -4, -3, -2, -1


class Slab(NamedTuple):
    """The part of a model that belongs to some of the columns, less those that it ignores."""

    kept: np.ndarray | None
    """Places among those columns; None for all of them."""
    columns: np.ndarray
    mean: np.ndarray
    gain: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, result: Result, gain: np.ndarray, columns: np.ndarray, dtype: np.dtype) -> "Slab":
        used = gain[columns] != 0
        columns = columns[used]
        axes = result.axes.take(columns, axis=1).astype(dtype, copy=False)
        kept = None if used.all() else np.flatnonzero(used)
        return cls(kept, columns, result.mean[columns], gain[columns], axes)

    def select(self, tile: Tile) -> Tile:
        return tile if self.kept is None else Tile(take_columns(tile.values, self.kept), tile.rows)

    def standardise(self, values: Array, scratch: Scratch) -> tuple[Array, Array]:
        """The values in the space of the decomposition, as a matrix less a row."""
        shift = self.mean.astype(self.axes.dtype)
        if sparse.issparse(values):
            shift = shift * mostly_filled(values)
        scaled = scratch.subtract(values, shift)
        if (self.gain != 1).any():
            gain = beside(values, self.gain, shift.dtype)
            if sparse.issparse(scaled):
                scaled = sparse.csr_array(scaled.multiply(gain))
            else:
                scaled *= gain
        return scaled, beside(values, (self.mean - shift) * self.gain, shift.dtype)


class Projector(NamedTuple):
    """Computes one quantity for each row, from whole rows or from sums over slabs of columns."""

    quantity: Quantity
    slabs: tuple[Slab, ...]
    score_matrix: np.ndarray
    variances: np.ndarray
    ridge: float | None
    """Regularises the solution on the observed entries; None when gaps are errors."""
    density: Density

    @classmethod
    def of(
        cls,
        result: Result,
        quantity: Quantity,
        slabs: list[np.ndarray],
        *,
        whiten: bool = False,
        impute: bool = False,
        dtype: np.dtype | None = None,
    ) -> "Projector":
        gain, gaussian = result.gain, as_if_complete(result)
        single = dtype == np.float32 and quantity == "scores" and _single_suffices(result)
        working = np.dtype(np.float32 if single and not impute else np.float64)
        return cls(
            quantity,
            tuple(Slab.of(result, gain, columns, working) for columns in slabs),
            result.score_matrix(whiten),
            gaussian.variances,
            shrinkage(gaussian) if impute else None,
            Density.of(gaussian),
        )

    @property
    def width(self) -> int:
        return len(self.variances) if self.quantity == "scores" else 1

    @property
    def sums_width(self) -> int:
        k = len(self.variances)
        return k + 4 + (0 if self.ridge is None else k * k)

    def whole(self, block: Tile, dtype: np.dtype) -> Array:
        """The quantity for rows that are all there."""
        out = namespace(block.values).empty((len(block.rows), self.width), dtype=dtype)
        top = 0
        for tile, sums, scaled in self._tile_sums(block, self.slabs[0]):
            out[top : top + len(sums)] = self.finish(sums, tile.rows, scaled)
            top += len(sums)
        return out

    def partial(self, block: Tile, slab: int) -> Array:
        """Sums over one slab, for ``combine`` and then ``finish``."""
        xp = namespace(block.values)
        parts = [sums for _, sums, _ in self._tile_sums(block, self.slabs[slab])]
        return xp.concatenate(parts) if parts else xp.empty((0, self.sums_width))

    @staticmethod
    def combine(sums: Array, axis: int | tuple[int, ...], keepdims: bool = False) -> Array:
        total = sums.sum(axis=axis, keepdims=keepdims)
        total[..., _GAP_COLUMN] = sums[..., _GAP_COLUMN].max(axis=axis, keepdims=keepdims)
        return total

    def _tile_sums(self, block: Tile, slab: Slab) -> Iterator[tuple[Tile, Array, Array | None]]:
        """Each tile, its sums and, if they are dense, its standardised values."""
        scratch = Scratch()
        for part in split(block):
            tile = slab.select(part)
            stays_sparse = sparse.issparse(tile.values) and all_finite(tile.values)
            for piece in [tile] if stays_sparse else dense_tiles(tile):
                yield piece, *self._sums(piece, slab, scratch)

    @np.errstate(invalid="ignore", over="ignore")
    def _sums(self, tile: Tile, slab: Slab, scratch: Scratch) -> tuple[Array, Array | None]:
        xp, k = namespace(tile.values), len(self.variances)
        sums = xp.zeros((len(tile.rows), self.sums_width))
        scaled, offset = slab.standardise(tile.values, scratch)
        axes = beside(scaled, slab.axes)
        coordinates = thin_product(scaled, axes.T) - axes @ offset
        is_dense = not sparse.issparse(scaled)
        if is_dense and not all_finite(coordinates):
            scaled -= offset
            offset = xp.zeros_like(offset)
            self._set_gaps_aside(tile, slab, scaled, sums)
            coordinates = scaled @ axes.T
        sums[:, :k] = coordinates
        if self.quantity != "scores":
            sums[:, _NORM] = row_squares(scaled) - 2 * (scaled @ offset) + offset @ offset
        return sums, scaled if is_dense else None

    def _set_gaps_aside(self, tile: Tile, slab: Slab, scaled: Array, sums: Array) -> None:
        """Zero the gaps in ``scaled``, and note in ``sums`` what is missing from each row."""
        xp, k = namespace(scaled), len(self.variances)
        gaps = xp.isnan(tile.values)
        bad = xp.isinf(tile.values)
        if self.ridge is None:
            bad |= gaps & ~gaps.all(axis=1, keepdims=True)
        if bad.any():
            raise first_bad_value(tile.values, bad, tile.rows, slab.columns)
        scaled[gaps] = 0
        sums[:, _GAPS] = gaps.sum(axis=1)
        sums[:, _GAP_COLUMN] = beside(scaled, slab.columns)[gaps.argmax(axis=1)] * gaps.any(axis=1)
        if self.ridge is not None:
            missing, axes = gaps.astype(np.float64), beside(scaled, slab.axes)
            sums[:, _LOG_GAIN] = missing @ beside(scaled, np.log(slab.gain))
            for i in range(k):
                sums[:, k * (i + 1) : k * (i + 2)] = missing @ (axes * axes[i]).T

    def finish(self, sums: Array, rows: np.ndarray, scaled: Array | None = None) -> Array:
        """The quantity from sums over all columns. ``scaled`` makes small errors exact."""
        k, gaps = len(self.variances), sums[:, _GAPS]
        absent = gaps == self.density.dimension
        gappy = (gaps > 0) & ~absent
        if self.ridge is None and gappy.any():
            row = int(gappy.argmax())
            raise BadValueError(False, int(rows[row]), int(sums[row, _GAP_COLUMN]))
        out = self._of_complete_rows(sums[:, :k], sums[:, _NORM], scaled)
        if gappy.any():
            out[gappy] = self._of_gappy_rows(sums[gappy])
        out[absent] = math.nan
        return out

    def _of_complete_rows(self, coordinates: Array, norms: Array, scaled: Array | None) -> Array:
        if self.quantity == "scores":
            return thin_product(coordinates, beside(coordinates, self.score_matrix))
        if scaled is None:
            errors = (norms - row_squares(coordinates)).clip(0)
        else:
            errors = row_squares(
                scaled - thin_product(coordinates, beside(scaled, self.slabs[0].axes))
            )
        if self.quantity == "likelihood":
            return self.density.of_complete(coordinates, errors)[:, None]
        return errors[:, None]

    def _of_gappy_rows(self, sums: Array) -> Array:
        xp = namespace(sums)
        observed, unseen = self._observed_and_unseen(sums)
        if self.quantity == "likelihood":
            totals = sums[:, _NORM], sums[:, _GAPS], sums[:, _LOG_GAIN]
            return self.density.of_gappy(observed, unseen, *totals)[:, None]
        filled = observed + xp.einsum("rij,rj->ri", unseen, self._expected(sums))
        if self.quantity == "scores":
            return filled @ beside(sums, self.score_matrix)
        on_observed = filled - xp.einsum("rij,rj->ri", unseen, filled)
        errors = sums[:, _NORM] + (filled * (on_observed - 2 * observed)).sum(axis=1)
        return errors.clip(0)[:, None]

    def _observed_and_unseen(self, sums: Array) -> tuple[Array, Array]:
        """For each row, its observed part along the axes, and the axes' Gram matrix in its gaps."""
        k = len(self.variances)
        return sums[:, :k], sums[:, k:_NORM].reshape(-1, k, k)

    def _expected(self, sums: Array) -> Array:
        assert self.ridge is not None
        return posterior(*self._observed_and_unseen(sums), self.variances, self.ridge)

    def expected_coordinates(self, tile: Tile) -> Array:
        """For dense whole rows: the coordinates from which their gaps are filled."""
        return self._expected(self.partial(tile, 0))


def _single_suffices(result: Result) -> bool:
    """Whether scores computed in float32 are about as good as float32 can hold them."""
    spreads = np.sqrt(result.variances)
    extremes = np.abs(np.concatenate([spreads, result.gain[result.gain != 0]]))
    in_range = extremes.min() > 1e-15 and extremes.max() < 1e15
    return bool(in_range and spreads[0] < 30 * spreads[-1])


class Patterns(NamedTuple):
    """Takes scores back to original units: ``scores @ matrix + mean``."""

    matrix: np.ndarray
    mean: np.ndarray

    @classmethod
    def of(cls, result: Result, whiten: bool = False) -> "Patterns":
        """From the scores that users see."""
        along_axes = cls.along_axes(result)
        return cls(result.coordinate_matrix(whiten) @ along_axes.matrix, along_axes.mean)

    @classmethod
    def along_axes(cls, result: Result) -> "Patterns":
        gain = result.gain  # a feature of weight 0 comes back as its mean
        inverse = np.divide(1, gain, out=np.zeros_like(gain), where=gain != 0)
        return cls(result.axes * inverse, result.mean)

    def select(self, columns: np.ndarray) -> "Patterns":
        return Patterns(self.matrix.take(columns, axis=1), self.mean[columns])

    def reconstruct(self, scores: Array, dtype: np.dtype) -> Array:
        out = namespace(scores).empty((len(scores), len(self.mean)), dtype=dtype)
        matrix, mean = beside(scores, self.matrix), beside(scores, self.mean)
        step = max(1, 2**20 // max(1, len(self.mean)))
        for top in range(0, len(scores), step):
            out[top : top + step] = thin_product(scores[top : top + step], matrix) + mean
        return out


class Filler(NamedTuple):
    """Fills the gaps in whole rows with what a model expects there."""

    projector: Projector
    patterns: Patterns

    @classmethod
    def of(cls, result: Result) -> "Filler":
        columns = [np.arange(len(result.mean))]
        return cls(
            Projector.of(result, "scores", columns, impute=True), Patterns.along_axes(result)
        )

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        if all_finite(tile.values):
            yield tile
            return
        for part in self.present_rows(tile):
            xp, expected = namespace(part.values), self.projector.expected_coordinates(part)
            guess = self.patterns.reconstruct(expected, np.dtype(np.float64))
            yield Tile(xp.where(xp.isnan(part.values), guess, part.values), part.rows)

    @staticmethod
    def present_rows(tile: Tile) -> Iterator[Tile]:
        """Dense tiles without the rows that are all NaN."""
        for part in dense_tiles(tile):
            present = ~to_host(namespace(part.values).isnan(part.values).all(axis=1))
            if present.any():
                yield part if present.all() else part.take(present)
