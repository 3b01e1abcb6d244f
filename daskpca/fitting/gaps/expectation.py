"""One pass of EM: it fills each row's gaps, and sums up all that the next model needs."""

import operator
from typing import Any, NamedTuple

import numpy as np

from daskpca.fitting.gaps.baseline import BaselineSums, sums_for_baseline
from daskpca.fitting.gaps.hidden_values import Hiding
from daskpca.fitting.gaps.predictor import Predictor, rows_at_once
from daskpca.numerics.arrays import (
    Array,
    column_squares,
    empty_like,
    namespace,
    to_device_of,
    to_host,
)
from daskpca.numerics.fold import Fold
from daskpca.numerics.tiles import Tile, dense_tiles, split


class Guess(NamedTuple):
    """What a pass of EM is given: the model to fill from, and what to sum."""

    predictor: Predictor
    probes: np.ndarray
    """The vectors that are multiplied by the scatter of the filled rows."""
    weights: np.ndarray | None = None
    """The samples' weights, if they have any."""
    hiding: Hiding | None = None
    start: np.ndarray | None = None
    """Each row's coordinates from which conjugate gradients go on, if they are known."""
    returns_coordinates: bool = False


class FilledSums(NamedTuple):
    """Weighted sums over the filled departures F, and over their scores Y on the probes."""

    n: int
    weight: float
    squared_weight: float
    totals: np.ndarray
    squares: np.ndarray
    score_totals: np.ndarray
    energy: np.ndarray
    """YᵀY."""
    product: np.ndarray
    """YᵀF."""


class Misses(NamedTuple):
    """For each feature, how many values were hidden, and the squared errors of their estimates."""

    counts: np.ndarray
    squares: np.ndarray


class Expectation(NamedTuple):
    """The summary of a pass. What the guess did not ask for is None, or empty."""

    filled: FilledSums
    misses: Misses | None
    residual_sums: BaselineSums | None = None
    """The sums of what the predictor leaves of the observed values, for the next baseline."""
    coordinate_sums: BaselineSums | None = None
    """The same sums of the samples' coordinates."""
    coordinates: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    """Pairs of some rows and their coordinates."""


class ExpectationFold(Fold[Expectation]):
    """A fold for the E step, which fills each row's gaps and sums the filled rows."""

    name = "filling"
    in_cache = True

    def __init__(self, previous: Expectation | None, guess: Guess) -> None:
        self.summary = previous
        self._guess = guess

    def add(self, tile: Tile) -> None:
        for dense in dense_tiles(tile):
            for part in split(dense, rows_at_once(len(dense.columns))):
                self.absorb(self._of_rows(part))

    def merge(self, first: Expectation, second: Expectation) -> Expectation:
        return Expectation(
            filled=_added(first.filled, second.filled),
            misses=_added(first.misses, second.misses),
            residual_sums=_merged(first.residual_sums, second.residual_sums),
            coordinate_sums=_merged(first.coordinate_sums, second.coordinate_sums),
            coordinates=first.coordinates + second.coordinates,
        )

    def _of_rows(self, tile: Tile) -> Expectation:
        """Return the summary of a few dense rows."""
        guess, predictor = self._guess, self._guess.predictor
        xp = namespace(tile.values)
        live = predictor.live_part(tile)
        departures, known = predictor.departures(live)
        weights = to_host(known.any(axis=1)).astype(np.float64)
        if guess.weights is not None:
            weights *= guess.weights[tile.rows]

        hidden = None
        if guess.hiding is not None:
            hidden = known & guess.hiding.hidden(live)
            known ^= hidden
        observed = empty_like(departures, departures.shape, departures.dtype)
        observed[...] = known
        coordinates = self._coordinates(departures, observed, tile.rows)

        filled = empty_like(departures, departures.shape, departures.dtype)
        axes = to_device_of(filled, predictor.axes)
        xp.matmul(coordinates, axes, out=filled)
        residuals = xp.subtract(departures, filled, out=departures)
        misses = None if hidden is None else _misses(residuals, observed, hidden, axes)
        residuals *= observed
        filled += residuals

        coordinates = to_host(coordinates)
        present = weights > 0
        found = Expectation(self._filled_sums(filled, weights), misses)
        if guess.returns_coordinates:
            found = found._replace(coordinates=((tile.rows[present], coordinates[present]),))
        timing = predictor.level.timing
        if timing is None:
            return found
        samples = tile.rows, weights, timing
        everywhere = np.ones((len(weights), 1))
        return found._replace(
            residual_sums=sums_for_baseline(to_host(residuals), to_host(observed), *samples),
            coordinate_sums=sums_for_baseline(coordinates, everywhere, *samples),
        )

    def _coordinates(self, departures: Array, observed: Array, rows: np.ndarray) -> Array:
        """Return the rows' coordinates, from their values that are neither gaps nor hidden."""
        guess = self._guess
        if guess.hiding is not None:
            shown = empty_like(departures, departures.shape, departures.dtype)
            departures = namespace(shown).multiply(departures, observed, out=shown)
        start = None if guess.start is None else to_device_of(departures, guess.start[rows])
        return guess.predictor.coordinates(departures, observed, start)

    def _filled_sums(self, filled: Array, weights: np.ndarray) -> FilledSums:
        """Return the sums of the filled rows, which are overwritten.

        Rows without data are 0, and have weight 0.
        """
        roots = to_device_of(filled, np.sqrt(weights), filled.dtype)
        if self._guess.weights is not None:
            filled *= roots[:, None]
        scores = filled @ to_device_of(filled, self._guess.probes).T
        exact_scores = to_host(scores).astype(np.float64)
        return FilledSums(
            n=int(np.count_nonzero(weights)),
            weight=float(weights.sum()),
            squared_weight=float(weights @ weights),
            totals=_on_host(roots @ filled),
            squares=_on_host(column_squares(filled, filled.dtype)),
            score_totals=np.sqrt(weights) @ exact_scores,
            energy=exact_scores.T @ exact_scores,
            product=_on_host(scores.T @ filled),
        )


def _misses(residuals: Array, observed: Array, hidden: Array, axes: Array) -> Misses:
    """Return the errors at hidden values of what ``fill`` gives: the filled row's projection."""
    rows = to_device_of(hidden, np.flatnonzero(to_host(hidden.any(axis=1))))
    errors, hidden, work = residuals[rows], hidden[rows], observed[rows]
    work *= errors
    errors -= namespace(work).matmul(work @ axes.T, axes, out=work)
    errors *= hidden
    squares = column_squares(errors, errors.dtype)
    counts = hidden.sum(axis=0, dtype=np.uint16)  # there are at most 4096 rows
    return Misses(to_host(counts).astype(int), _on_host(squares))


def _on_host(sums: Array) -> np.ndarray:
    """Return one tile's sums on the host in float64, in which those of many tiles are added."""
    return to_host(sums).astype(np.float64, copy=False)


def _added(first: Any, second: Any) -> Any:
    """Return the sum of two records of sums, which may both be None."""
    return None if first is None else first._make(map(operator.add, first, second))


def _merged(first: Any, second: Any) -> BaselineSums | None:
    if first is None or second is None:
        return None
    return first.merge(second)
