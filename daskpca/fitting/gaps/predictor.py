"""A model in the form in which it estimates gaps, and the stage that fills them with it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskpca.model import posterior
from daskpca.model.baseline import Baseline, Timing
from daskpca.model.decomposition import Decomposition
from daskpca.model.gaps import as_if_complete
from daskpca.model.preprocessing import Preprocessing
from daskpca.numerics.arrays import (
    Array,
    all_finite,
    as_slice,
    empty_like,
    namespace,
    spread_columns,
    to_device_of,
    to_host,
)
from daskpca.numerics.tiles import Tile, dense_tiles, split


def rows_at_once(p: int) -> int:
    """Return how many rows are filled together.

    They are just enough for BLAS, because the work takes several copies of them.
    """
    rows = max(2**20 // p, min(256, 2**22 // p))
    return int(np.clip(rows, 16, 4096))


class Level(NamedTuple):
    """What is expected of a value if nothing else is known: a mean, and perhaps a baseline."""

    mean: np.ndarray
    """Each feature's mean, over all the features, and NaN at masked ones."""
    baseline: Baseline | None = None
    timing: Timing | None = None

    def at(self, tile: Tile) -> Array:
        """Return the level at each value of a tile, or as one row if all its rows share it."""
        if self.baseline is None or self.timing is None:
            return to_device_of(tile.values, self.mean[tile.columns])
        if self.timing.phase is not None:
            return to_device_of(tile.values, self._with_harmonics(tile))
        groups, places = np.unique(self.timing.group[tile.rows], return_inverse=True)
        table = self.baseline.at_time_zero(groups, as_slice(tile.columns))
        level = (table + self.mean[tile.columns])[places]
        if self.timing.detrend:
            level += np.outer(self.timing.time[tile.rows], self.baseline.trend[1, tile.columns])
        return to_device_of(tile.values, level)

    def _with_harmonics(self, tile: Tile) -> np.ndarray:
        timing = self.timing
        level = np.empty(tile.values.shape)
        assert self.baseline is not None and timing is not None and timing.phase is not None
        when = timing.group[tile.rows], timing.time[tile.rows], timing.phase[tile.rows]
        for rows, panel, block in self.baseline.in_blocks(*when, as_slice(tile.columns)):
            level[rows, panel] = block
        level += self.mean[tile.columns]
        return level


class Predictor(NamedTuple):
    """A model that expects the values ``level + coordinates @ axes / unit``.

    It works in the type of the axes.
    """

    level: Level
    columns: np.ndarray
    """The features that have data, over which the other arrays run."""
    unit: np.ndarray
    """The factors on departures from the level that give them a total variance of about 1."""
    axes: np.ndarray
    signal: np.ndarray
    """Each axis's signal-to-noise ratio."""
    noise: float
    """The variance of the noise in one value."""

    @classmethod
    def of(
        cls, model: Decomposition, level: Level, spreads: np.ndarray, dtype: DTypeLike
    ) -> "Predictor":
        """Return the predictor of a model of filled data, whose features have these spreads."""
        whole = as_if_complete(model)
        return cls(
            level=level,
            columns=model.preprocessing.columns,
            unit=_unit(model.preprocessing, model.total_variance, spreads),
            axes=model.axes.astype(dtype, copy=False),
            signal=posterior.signal_to_noise(whole.variances, posterior.shrinkage(whole)),
            noise=whole.noise_variance / model.total_variance,
        )

    @classmethod
    def without_axes(
        cls, preprocessing: Preprocessing, total: float, level: Level, spreads: np.ndarray
    ) -> "Predictor":
        """Return the predictor that EM starts from, which expects just the level."""
        columns = preprocessing.columns
        unit = _unit(preprocessing, total, spreads)
        return cls(level, columns, unit, np.empty((0, len(columns))), np.empty(0), 0.0)

    def live_part(self, tile: Tile) -> Tile:
        """Return a dense tile of whole rows without the masked features."""
        if len(tile.columns) == len(self.columns):
            return tile
        return tile.take_columns(self.columns)

    def departures(self, live: Tile) -> tuple[Array, Array]:
        """Return the scaled departures from the level, 0 at gaps, and a mask of the known ones."""
        xp = namespace(live.values)
        dtype = self.axes.dtype
        departures = empty_like(live.values, live.values.shape, np.float64)
        xp.subtract(live.values, self.level.at(live), out=departures)
        scaled = empty_like(departures, departures.shape, dtype)
        xp.multiply(departures, to_device_of(departures, self.unit), out=scaled)
        gaps = xp.isnan(scaled)
        xp.copyto(scaled, 0, where=gaps)
        return scaled, ~gaps

    def coordinates(self, departures: Array, observed: Array, start: Array | None = None) -> Array:
        """Return the coordinates that the model expects of rows, given their departures.

        ``observed`` is 1 at values. At gaps, both it and the departures are 0.
        """
        axes = to_device_of(departures, self.axes)
        if len(axes) > posterior.FEW_COMPONENTS:
            return posterior.iterated_coordinates(
                departures, observed, axes, self.signal, self.noise, start
            )
        along = departures @ axes.T
        if not len(axes):
            return along
        grams = posterior.masked_grams(observed, axes)
        return posterior.exact_coordinates(along, grams, self.signal).astype(axes.dtype)

    def carried_over(self, coordinates: np.ndarray, earlier: "Predictor") -> np.ndarray:
        """Return an earlier predictor's coordinates as coordinates along these axes."""
        rescaled = earlier.axes * (self.unit / earlier.unit).astype(earlier.axes.dtype)
        return (coordinates @ (rescaled @ self.axes.T)).astype(self.axes.dtype)


def _unit(preprocessing: Preprocessing, total: float, spreads: np.ndarray) -> np.ndarray:
    """Return the predictor's ``unit``.

    A feature of weight 0 is on no axis, but needs a unit because its mean is still to be found.
    """
    factor = preprocessing.factor
    return np.where(factor > 0, factor / np.sqrt(total), 1 / spreads[preprocessing.columns])


class Filler:
    """A stage that fills gaps with what a predictor expects, and leaves other values alone.

    Given every row's ``coordinates``, it takes whole columns too. Otherwise it finds them.
    """

    def __init__(
        self, predictor: Predictor, coordinates: np.ndarray | None, by_feature: bool = False
    ) -> None:
        self._predictor = predictor
        self._coordinates = coordinates
        self._by_feature = by_feature
        width = len(predictor.level.mean)
        self._patterns = spread_columns(predictor.axes / predictor.unit, predictor.columns, width)

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        if all_finite(tile.values):
            yield tile
            return
        for part in dense_tiles(tile, self._by_feature):
            xp = namespace(part.values)
            patterns = self._patterns
            if len(part.columns) < patterns.shape[1] or self._by_feature:
                patterns = patterns.take(part.columns, axis=1)
            coordinates = to_device_of(part.values, self._coordinates_of(part))
            filled = coordinates @ to_device_of(part.values, patterns)
            filled += self._predictor.level.at(part)
            xp.copyto(filled, part.values, where=~xp.isnan(part.values))
            yield part.with_values(filled)

    def row_coordinates(self, tile: Tile) -> Iterator[Tile]:
        """Yield the coordinates of whole rows, as tiles."""
        for part in dense_tiles(tile):
            found = self._coordinates_of(part)
            yield Tile(found, part.rows, np.arange(found.shape[1]))

    def _coordinates_of(self, tile: Tile) -> np.ndarray:
        """Return each row's coordinates. An empty sample gets NaN, and so is not filled."""
        if self._coordinates is not None:
            return self._coordinates[tile.rows]
        found = []
        for part in split(tile, rows_at_once(len(tile.columns))):
            departures, known = self._predictor.departures(self._predictor.live_part(part))
            own = self._predictor.coordinates(departures, known.astype(departures.dtype))
            found.append(np.where(to_host(known.any(axis=1))[:, None], to_host(own), np.nan))
        return np.concatenate(found)
