"""Products with the covariance, ``Xᵀ(XQ)``, from one read and without ever forming it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.errors import InputChangedError
from daskpca.model.request import Request
from daskpca.numerics import moments as running
from daskpca.numerics.arrays import Array, namespace, to_device_of, to_host
from daskpca.numerics.fold import Fold
from daskpca.numerics.linalg import accumulate
from daskpca.numerics.moments import Moments, moments_about
from daskpca.numerics.shifts import Scratch, Shifted, approximate_mean, sums_and_squares
from daskpca.numerics.subspace import Rounding
from daskpca.numerics.tiles import Tile, complete_tiles
from daskpca.solvers.centring import Centring

_TILES_IN_FLOAT32 = 8  # how many tiles' products are summed before the sum moves to float64


class Survey(NamedTuple):
    """The result of an iteration's first pass."""

    moments: Moments
    product: Array
    """The product of the probes with the centred scatter."""


class SurveyFold(Fold[Survey]):
    """A fold for a first pass: the moments, and a product that does not need them beforehand."""

    name = "survey"
    in_cache = True

    def __init__(self, previous: Survey | None, probes: np.ndarray) -> None:
        self._probes = probes
        self._live_probes: Array = None
        self._scratch = Scratch()
        self._moments = previous.moments if previous else None
        self._product: Array = previous.product.copy() if previous else None

    def add(self, tile: Tile) -> None:
        for part in complete_tiles(tile):
            self._add(part)

    def _add(self, tile: Tile) -> None:
        values = tile.values
        probes = self._probes_for(tile.columns, values)
        shift = self._shift_for(values).astype(probes.dtype)
        # The moments are final, so they are in float64 even where the product is not.
        sums = sums_and_squares(values, shift.astype(np.float64), self._scratch)
        moments = moments_about(tile, shift, *sums)
        self._moments, between = running.extend(self._moments, moments)
        if self._product is None:
            self._product = namespace(values).zeros_like(probes)
        shifted = Shifted(values, shift, self._scratch)
        shifted.add_combined(self._product, shifted.along(probes))
        rows = np.concatenate([between, math.sqrt(moments.n) * moments.offset[None]])
        rows = to_device_of(values, rows, probes.dtype)
        along = probes @ rows.T
        along[:, -1] *= -1  # the tile's distance from its shift is not part of the scatter
        accumulate(self._product, along, rows)

    def _shift_for(self, values: Array) -> np.ndarray:
        """Return a tile's shift: 0 once the data is seen to lie around 0, to save subtractions."""
        seen = self._moments
        if seen is None or len(seen.columns) != values.shape[1]:
            return approximate_mean(values)
        if (seen.weight * seen.mean**2 <= seen.squares).all():
            return np.zeros(values.shape[1])
        return approximate_mean(values)

    def _probes_for(self, columns: np.ndarray, like: Array) -> Array:
        """Return the probes over the columns that have data, on the device of ``like``."""
        if self._live_probes is None:
            probes = self._probes
            if len(columns) != probes.shape[1]:
                probes = probes.take(columns, axis=1)
            self._live_probes = to_device_of(like, probes)
        return self._live_probes

    def result(self) -> Survey | None:
        return Survey(self._moments, self._product) if self._moments else None

    def merge(self, first: Survey, second: Survey) -> Survey:
        moments, between = first.moments.merge(second.moments)
        product = first.product + second.product
        row = to_device_of(product, between[None], product.dtype)
        accumulate(product, self._probes_for(moments.columns, product) @ row.T, row)
        return Survey(moments, product)


def survey(reader: Reader, request: Request, probes: np.ndarray) -> Survey:
    """Return the moments, and the probes' product with the scatter about the requested centre."""
    found = reader.read(SurveyFold, probes)
    request.checked_scaling(found.moments if found else None)
    assert found is not None
    moments = found.moments
    product = to_host(found.product)
    if not request.center:
        along = probes[:, moments.columns] @ moments.mean
        product = product + np.outer(along, moments.weight * moments.mean)
    return Survey(moments, product)


class Probes(NamedTuple):
    """The vectors that a pass multiplies by the scatter, and how that pass centres its tiles."""

    vectors: np.ndarray
    shift: np.ndarray
    along_offset: np.ndarray
    """The vectors' products with what the shift leaves of the mean."""
    complete: bool
    """Whether the first pass found nothing missing."""


class Sums(NamedTuple):
    """The sums ``YᵀB``, ``YᵀY`` and ``Yᵀ1``, for shifted values B and their scores Y."""

    product: Array
    energy: Array
    total: Array


class ProductFold(Fold[Sums]):
    """A fold that multiplies the probes by the scatter, once the mean is known."""

    name = "product"
    in_cache = True

    def __init__(self, previous: Sums | None, probes: Probes) -> None:
        self._probes = probes
        self._scratch = Scratch()
        self._previous = previous
        self._carried: Array = None
        self._sums: Sums | None = None
        self._tiles = 0

    def add(self, tile: Tile) -> None:
        parts = [tile] if self._probes.complete else complete_tiles(tile)
        for part in parts:
            self._add(part)

    def _add(self, tile: Tile) -> None:
        vectors, shift, along_offset, _ = self._probes
        values = tile.values
        if values.shape[1] != len(shift):
            raise InputChangedError
        xp = namespace(values)
        vectors = to_device_of(values, vectors)
        width = len(vectors)
        self._probes = self._probes._replace(vectors=vectors)
        if self._sums is None:
            self._sums = Sums(xp.zeros_like(vectors), xp.zeros((width, width)), xp.zeros(width))
        shifted = Shifted(values, shift, self._scratch)
        scores = shifted.along(vectors) - to_device_of(values, along_offset, shift.dtype)
        product, energy, total = self._sums
        weighed = scores if tile.mass is None else _with_weighted_mean(scores, tile.mass.total)
        shifted.add_combined(product, weighed)
        energy += weighed.astype(np.float64).T @ scores.astype(np.float64)
        total += weighed.sum(axis=0, dtype=np.float64)
        self._tiles += 1
        if self._tiles % _TILES_IN_FLOAT32 == 0 and product.dtype == np.float32:
            # The sum moves to a total in float64 before its rounding adds up.
            if self._carried is None:
                self._carried = xp.zeros(product.shape)
            self._carried += product
            product[...] = 0

    def result(self) -> Sums | None:
        if self._sums is None:
            return self._previous
        if self._carried is not None:
            self._sums.product[...] += self._carried
            self._carried = None
        return self.merge(self._previous, self._sums) if self._previous else self._sums

    def merge(self, first: Sums, second: Sums) -> Sums:
        """Return the sums of both in float64, even if each task summed in float32."""
        add = namespace(first.product).add
        return Sums(*(add(a, b, dtype=np.float64) for a, b in zip(first, second, strict=True)))


def _with_weighted_mean(scores: Array, weight: float) -> Array:
    """Return the scores with their mean scaled to count by the tile's weight, not its height."""
    return scores + (weight / len(scores) - 1) * scores.mean(axis=0)


@dataclass(frozen=True)
class ImplicitCovariance:
    """The preprocessed data's covariance, scaled to trace 1. Each product with it takes a pass."""

    reader: Reader
    centring: Centring

    @property
    def float32_pays(self) -> bool:
        return self.centring.float32_pays

    def can_multiply(self) -> bool:
        return self.reader.can_read()

    def __call__(self, rows: np.ndarray, float32: bool) -> tuple[np.ndarray, Rounding]:
        moments, matrix, scaling = self.centring.moments, self.reader.matrix, self.centring.scaling
        degrees = scaling.mass.degrees_of_freedom
        unit = scaling.to_unit_trace * math.sqrt(degrees)
        shift, offset = self.centring.shift_and_offset(float32)
        vectors = np.multiply(rows, unit, out=np.empty(rows.shape, shift.dtype))
        complete = (moments.n, len(moments.columns)) == (matrix.n, matrix.p)
        probes = Probes(vectors, shift, rows @ (unit * offset), complete)
        sums = self.reader.in_float32(float32).read(ProductFold, probes)
        assert sums is not None
        product, energy, total = (np.require(to_host(part), float, "W") for part in sums)
        accumulate(product, -total[:, None], offset[None])
        product *= unit / degrees
        return product, Rounding.shown_by(rows, product, energy / degrees)
