"""Regularised EM for scattered gaps. The filled matrix exists only a tile at a time.

Each pass fills the gaps from the current model and multiplies the model's axes by the
covariance of the filled rows, which gives the next model. The solver then runs on tiles that
are filled from the last one.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskpca.arrays import EPS, all_finite, beside, namespace, to_host
from daskpca.blocks import Fold, Reader
from daskpca.errors import ToleranceError
from daskpca.gaps import as_if_complete, restored, understatement
from daskpca.linalg import Directions, singular_pairs, top_eigenpairs
from daskpca.moments import Moments
from daskpca.projection import Filler, Patterns
from daskpca.request import Request, count_for
from daskpca.result import Result, Spectrum, assemble, widen
from daskpca.solvers.implicit import survey
from daskpca.solvers.iteration import FIRST_GUESS
from daskpca.solvers.krylov import block_width
from daskpca.tiles import Tile, dense_tiles, first_bad_value

STEADY = 1e-3
"""EM stops once a pass changes the residual variance, and every kept one, by less than this."""
DEFAULT_FRACTION = 0.95
"""Of the variance, that gaps are filled from when no number of components is given."""

_MOST_PASSES = 1000


class Filling(NamedTuple):
    history: tuple[float, ...] = ()
    change: float = 0.0
    """In the last pass; above ``STEADY`` only if ``max_passes`` ended the iteration."""
    model: Result | None = None
    """Of the filled data; None if there were no gaps."""
    filled: float = 0.0
    scale: np.ndarray | None = None
    """For standardising. The solver cannot find it, because filled values vary less."""

    def for_solver(self, request: Request) -> Request:
        """What to ask of the filled data, so that the ``finished`` result is as requested."""
        if self.scale is not None:
            weights = 1 if request.weights is None else request.weights
            request = request._replace(standardize=False, weights=weights / self.scale)
        if self.model and request.fraction:
            whole = as_if_complete(self.model).total_variance / self.model.total_variance
            rest = 0.99 * (1 - request.fraction) * whole / understatement(self.model)[-1]
            return request._replace(n_components=max(1 - rest, request.fraction))
        return request

    def finished(self, result: Result, request: Request) -> Result:
        if self.model is None:
            return result
        result = dataclasses.replace(
            restored(result, understatement(self.model)), filled=self.filled
        )
        if self.scale is not None:
            scale = np.where(result.live, self.scale, np.nan)
            weights = np.where(
                result.live, 1 if request.weights is None else request.weights, np.nan
            )
            result = dataclasses.replace(result, scale=scale, weights=weights)
        if request.fraction:
            return result.truncated(
                count_for(request.fraction, result.variances, result.total_variance)
            )
        return result


def fill_gaps(reader: Reader, request: Request, solver_passes: int) -> Filling:
    """Make the reader fill gaps from now on, leaving the solver its share of ``max_passes``."""
    by_feature, reader.by_feature = reader.by_feature, False
    observed = reader.read(ObservedFold)
    filling = Filling()
    if observed is not None and observed.filled:
        reader.prepare = _MeanFiller(np.where(observed.counts, observed.means, np.nan))
        most = (request.max_passes or math.inf) - solver_passes - by_feature
        filling = _iterate(reader, request, observed, most)
        if by_feature:
            reader.prepare = _slab_filler(reader)
    reader.by_feature = by_feature
    return filling


def _iterate(reader: Reader, request: Request, seen: "Observed", most_passes: float) -> Filling:
    live, asked = seen.counts > 0, request
    scale = seen.scale if request.standardize else None
    request = Filling(scale=scale).for_solver(asked)
    fraction = request.fraction or (DEFAULT_FRACTION if request.whole_spectrum else None)
    gain = np.nan_to_num(live * (1.0 if request.weights is None else request.weights))
    share = seen.share(gain != 0)
    directions = Directions(gain != 0, request.seed)
    axes, k = np.empty((0, len(live))), request.k or FIRST_GUESS
    model: Result | None = None
    change, history, most = math.inf, [], math.inf
    while model is None or (change > STEADY and reader.passes < most_passes):
        if reader.passes > _MOST_PASSES:
            raise ToleranceError("Filling the gaps does not settle. Ask for fewer components.")
        width = block_width(k)
        axes = np.concatenate([axes[:width], directions.random(max(0, width - len(axes)))])
        moments, found = _power_step(reader, request, directions.orthonormalise(axes), gain)
        scaling = request.scaling(moments)
        if fraction:
            total = scaling.total
            k = int(min(count_for(fraction, found.variances, total), most))
            # Once the fraction is reached the count may only fall, or it could swing for ever.
            most = k if found.variances.sum() >= fraction * total else most
        previous = model
        # More components than a row or column has values would fit them all, and leave no noise.
        fewer = request._replace(n_components=max(1, min(k, int(share * scaling.max_rank))))
        model = assemble(found, moments, fewer, solver="", passes=0)
        model = dataclasses.replace(model, observed=share)
        reader.prepare, gain, axes = Filler.of(model), model.gain, widen(found.axes, moments.live)
        change = _change(previous, model)
        history.append(float(model.variances.sum()))
        if scale is not None:
            scale = _complete_scale(model, widen(scaling.variances, moments.live), seen)
            request = Filling(scale=scale).for_solver(asked)
    return Filling(tuple(history), change, model, seen.filled, scale)


def _complete_scale(model: Result, variances: np.ndarray, seen: "Observed") -> np.ndarray:
    """Each feature's standard deviation, had its gaps been observed.

    ``variances`` are the filled features'. Their residuals come from the observed values alone.
    """
    factors, squares = understatement(model), model.axes**2
    residual = np.maximum(variances - model.variances @ squares, 0)
    residual *= factors[-1] * model.observed * (seen.n - 1) / np.maximum(seen.counts - 1, 1)
    whole = (factors[:-1] * model.variances) @ squares + residual
    varies = (model.gain != 0) & (seen.scale != 1)
    return np.divide(np.sqrt(whole), model.gain, out=seen.scale, where=varies)


def _power_step(
    reader: Reader, request: Request, axes: np.ndarray, gain: np.ndarray
) -> tuple[Moments, Spectrum]:
    """The moments of the filled rows, and the Nyström approximation of their covariance."""
    probes = axes * gain
    probes /= np.abs(probes).max()
    moments, product = survey(reader, request, probes)
    scaling = request.scaling(moments)
    values, mixing = top_eigenpairs(probes.compress(moments.live, axis=1) @ product.T)
    sound = values > 100 * EPS * values[0]
    rows = (mixing[sound] / np.sqrt(values[sound])[:, None]) @ product * scaling.gain
    deviations, axes = singular_pairs(rows / math.sqrt(moments.n - 1))
    return moments, Spectrum(deviations**2, axes, np.zeros_like(deviations))


def _change(before: Result | None, after: Result) -> float:
    if before is None or len(before.variances) != len(after.variances):
        return math.inf
    before, after = as_if_complete(before), as_if_complete(after)
    old, new = (np.append(model.variances, model.residual_variance) for model in (before, after))
    # The constant lets data of exactly low rank stop, whose residual falls without end.
    return float(np.max(np.abs(new - old) / (new + 1e-8 * after.total_variance)))


class Observed(NamedTuple):
    n: int
    counts: np.ndarray
    means: np.ndarray
    squares: np.ndarray

    @property
    def filled(self) -> float:
        """The share of gaps among the values of the features and samples that have any."""
        live = self.counts[self.counts > 0]
        return float(1 - live.sum() / (self.n * len(live))) if self.n else 0.0

    @property
    def scale(self) -> np.ndarray:
        spread = np.sqrt(self.squares / np.maximum(self.counts - 1, 1))
        return np.where(spread > 4 * EPS * np.abs(self.means), spread, 1)

    def share(self, features: np.ndarray) -> float:
        """Of these features' values that are there, beyond the one that each mean uses up."""
        spare = np.sum(self.counts[features] - 1)
        return float(max(spare, 1) / max((self.n - 1) * features.sum(), 1))


class ObservedFold(Fold[Observed]):
    name = "gaps"

    def __init__(self, previous: Observed | None) -> None:
        self._observed = previous

    def add(self, tile: Tile) -> None:
        for values, rows in dense_tiles(tile):
            xp = namespace(values)
            if (infinite := xp.isinf(values)).any():
                raise first_bad_value(values, infinite, rows, np.arange(values.shape[1]))
            present = ~xp.isnan(values)
            counts = present.sum(axis=0)
            means = xp.nansum(values, axis=0, dtype=np.float64) / xp.maximum(counts, 1)
            squares = xp.nansum((values - means) ** 2, axis=0)
            own = Observed(int(present.any(axis=1).sum()), *map(to_host, (counts, means, squares)))
            self._observed = self.merge(self._observed, own) if self._observed else own

    def result(self) -> Observed | None:
        return self._observed

    def merge(self, first: Observed, second: Observed) -> Observed:
        counts, step = first.counts + second.counts, second.means - first.means
        share = second.counts / np.maximum(counts, 1)
        squares = first.squares + second.squares + first.counts * share * step**2
        return Observed(first.n + second.n, counts, first.means + share * step, squares)


class _MeanFiller(NamedTuple):
    """Where EM starts."""

    mean: np.ndarray

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for part in [tile] if all_finite(tile.values) else dense_tiles(tile):
            yield part if all_finite(part.values) else self._filled(part)

    def _filled(self, tile: Tile) -> Tile:
        xp = namespace(tile.values)
        gaps = xp.isnan(tile.values)
        gaps &= ~gaps.all(axis=1, keepdims=True)
        return Tile(xp.where(gaps, beside(gaps, self.mean), tile.values), tile.rows)


class CoordinatesFold(Fold[tuple]):
    """Collects the positions of the samples, and the coordinates that fill their gaps."""

    name = "gaps"

    def __init__(self, previous: tuple | None, filler: Filler) -> None:
        self._parts, self._filler = list(previous or ()), filler

    def add(self, tile: Tile) -> None:
        for part in self._filler.present_rows(tile):
            self._parts.append(
                (part.rows, to_host(self._filler.projector.expected_coordinates(part)))
            )

    def result(self) -> tuple:
        return tuple(self._parts)

    def merge(self, first: tuple, second: tuple) -> tuple:
        return first + second


class _SlabFiller(NamedTuple):
    """Whole columns do not tell a sample's coordinates, so those are known beforehand."""

    coordinates: np.ndarray
    patterns: Patterns

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        for values, features in dense_tiles(tile):
            xp, coordinates = namespace(values), beside(values, self.coordinates)
            guess = self.patterns.select(features).reconstruct(coordinates, np.dtype(np.float64))
            yield Tile(xp.where(xp.isnan(values), guess.T, values), features)


def _slab_filler(reader: Reader) -> _SlabFiller:
    filler, reader.prepare = reader.prepare, None
    assert isinstance(filler, Filler)
    coordinates = np.full((reader.matrix.nominal_n, filler.projector.width), np.nan)
    for rows, values in reader.read(CoordinatesFold, filler) or ():
        coordinates[rows] = values
    return _SlabFiller(coordinates, filler.patterns)
