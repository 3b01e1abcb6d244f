"""Products with the cross-covariance C = XᵀY / (n - 1), which is never formed."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from daskpca.engine import Reader
from daskpca.model.preprocessing import Scaling
from daskpca.numerics.arrays import Array, spread_columns, to_device_of
from daskpca.numerics.moments import Moments
from daskpca.numerics.tiles import Tile, require_same
from daskpca.solvers.centring import Centring
from daskpca.solvers.columns import (
    ColumnFold,
    ImplicitGram,
    KnownColumns,
    LoadingsFold,
    ScaledColumns,
    first_pass,
)
from daskpca.solvers.covariance_products import ImplicitCovariance
from daskpca.solvers.cross.base import scaling_of
from daskpca.solvers.problem import Problem, Side


class Link(Protocol):
    """A way to multiply by the cross-covariance.

    ``side`` is 0 for rows over X's features, and 1 for rows over Y's.
    """

    scalings: list[Scaling]
    float32_pays: bool

    def across(self, rows: np.ndarray, side: int, float32: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the covariances of the rows' scores with the other field, and their variances."""


class ByRows:
    """A link through the covariance of both fields, of which C is a block. It takes one pass."""

    def __init__(self, reader: Reader, problem: Problem, moments: Moments) -> None:
        self.scalings = [scaling_of(side, moments) for side in problem.sides]
        weights = np.zeros(reader.matrix.p)
        for own in self.scalings:
            weights[own.columns] = own.to_unit_trace * math.sqrt(own.mass.degrees_of_freedom)
        centring = Centring(reader.matrix, problem.request._replace(weights=weights), moments)
        self._both = ImplicitCovariance(reader, centring)
        self.float32_pays = centring.float32_pays
        self._places = np.split(np.arange(len(moments.columns)), [len(self.scalings[0].columns)])

    def across(self, rows: np.ndarray, side: int, float32: bool) -> tuple[np.ndarray, np.ndarray]:
        padded = spread_columns(rows, self._places[side], sum(map(len, self._places)))
        images = self._both(padded, float32)[0] * self._both.centring.scaling.total
        variances = np.einsum("ij,ij->i", images, padded)
        own, centring = self.scalings[side], self._both.centring
        if centring.scaling.centred and not own.centred:  # the product has lost this field's mean
            mean = centring.moments.mean[self._places[side]] * own.to_unit_trace
            variances += centring.moments.weight * (rows @ mean) ** 2
        return images[:, self._places[1 - side]], variances


class ByColumns:
    """A link that finds scores in a pass over one field, and loadings in a pass over the other."""

    def __init__(self, fields: Sequence[ImplicitGram]) -> None:
        x, y = fields
        lines = int(x.centring.moments.columns[0]), int(y.centring.moments.columns[0])
        require_same(x.samples, y.samples, lines, by_feature=True)
        self._fields = fields
        self.scalings = [field.centring.scaling for field in fields]
        self.float32_pays = all(field.float32_pays for field in fields)

    def across(self, rows: np.ndarray, side: int, float32: bool) -> tuple[np.ndarray, np.ndarray]:
        field = self._fields[side]
        vectors = rows.astype(np.float32 if float32 else np.float64)
        sums = field.reader.in_float32(float32).read(
            ScoresFold, field.known_columns(float32), vectors
        )
        assert sums is not None
        scores = sums.total.astype(np.float64)
        return self.loadings(scores, 1 - side, float32), np.einsum("ij,ij->i", scores, scores)

    def loadings(self, series: np.ndarray, side: int, float32: bool = False) -> np.ndarray:
        """Return the products of series over the samples with one field's columns, in one pass."""
        sums = self._fields[side].read(LoadingsFold, series, float32)
        return sums.joined_loadings()


def surveyed(
    reader: Reader, side: Side, fold: type[ColumnFold], vectors: np.ndarray | None = None
) -> tuple[ImplicitGram, np.ndarray]:
    """Make a first pass over one field's columns. Return its operator, and the fold's total."""
    reader = reader.of_columns(side.columns)
    moments, samples, total = first_pass(reader, side.request, fold, vectors)
    return ImplicitGram(reader, Centring(reader.matrix, side.request, moments), samples), total


class ScoresFold(ColumnFold):
    """A fold that sums the samples' scores. Its ``vectors`` are over the known columns."""

    name = "scores"
    in_cache = True

    def _vectors_for(self, tile: Tile) -> Array:
        assert isinstance(self._scales, KnownColumns) and self._vectors is not None
        return to_device_of(tile.values, self._vectors[:, self._scales.places(tile)])

    def _summarise(self, columns: ScaledColumns, vectors: Array) -> None:
        self._add_scores(columns, vectors)
