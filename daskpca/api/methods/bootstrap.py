"""``PCA.bootstrap``: a rough fit of more components, and the scores from the same read."""

import math
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr

from daskpca.api.base import Estimator, explaining_gaps
from daskpca.engine.keeping.rows import row_sums
from daskpca.fitting import one_field
from daskpca.fitting.outcome import Outcome
from daskpca.inputs import Input, kind_of
from daskpca.inputs.coords import COMPONENT, component_coords, described
from daskpca.model.decomposition import Decomposition
from daskpca.model.statistics.bootstrap import SKETCH, Reduction, Resampler, block_length, interval
from daskpca.numerics.fold import Collect
from daskpca.numerics.sample_weights import OnlyRows
from daskpca.numerics.tiles import Tile, complete_tiles
from daskpca.solvers.problem import Problem
from daskpca.thresholds import thresholds

# The resamples are drawn within the span of more components than the model has.
_SPARE_COMPONENTS = 20
_MOST_FOR_FULL_RANK = 100  # data of no higher rank gets all its components
_ROUGH_TOL = 0.02  # for the last of them, which leaves the first far better


def bootstrap(model: Estimator, X: Any, n: int, block: int | None, level: float) -> xr.Dataset:
    """Return an interval for each share of the variance, and each pattern's congruence."""
    own, request = model._decomposition, model._fitted.request
    _check(own, n, block, level)
    if request.impute:
        X = model._model.fill(X)
    data, order = kind_of(X).match(X, model._layout)
    data = data.with_known_rows()
    problem = _wider_problem(model, data, order)
    k = len(own.axes)
    with explaining_gaps(data, problem.progress), one_field.fit(problem) as outcome:
        fitted, wide = outcome.fitted, outcome.fitted.decomposition
        assert wide is not None
        length = block or block_length(fitted.n_samples, wide.autocorrelation[:k])
        if 2 * length > fitted.n_samples:
            raise ValueError(
                f"block={block} is too long for {fitted.n_samples} samples. Give a shorter one."
            )
        rows = _reduced(outcome, _rows_to_resample(_in_time_order(data), length), k)
    targets = (own.components if order is None else own.components[:, order]) @ wide.components.T
    resampler = Resampler(rows, wide, targets, request.center)
    shares, congruences = resampler.members(n, length, request.seed)
    centre = resampler.shares_of_all()
    if request.impute:  # filled values vary less, which the model's own shares allow for
        shares, centre = shares * own.shares / centre, own.shares
    quantiles = interval(level, fitted.n_samples / length)
    lower, upper = np.quantile(shares, quantiles, axis=0).clip(0, 1)
    columns = {
        "explained_variance_ratio": (centre, "fraction of the variance of the data"),
        "lower": (lower, "lower end of its interval"),
        "upper": (upper, "upper end of its interval"),
        "congruence": (np.median(congruences, axis=0), "median congruence of the matched pattern"),
    }
    variables = {
        name: (COMPONENT, v, described(title, "1")) for name, (v, title) in columns.items()
    }
    return xr.Dataset(variables, component_coords(k), {"n": n, "block": length, "level": level})


def _check(model: Decomposition, n: Any, block: Any, level: Any) -> None:
    if model.rotation is not None:
        raise ValueError("The bootstrap is about unrotated components. Run it before rotate.")
    if not math.isclose(model.evenness, 1):
        raise ValueError("The bootstrap draws all samples alike. Fit without sample_weight.")
    if not (isinstance(n, Integral) and int(n) >= 2):
        raise ValueError(f"n={n!r} is not possible. Give a number of resamples, such as 200.")
    if not (block is None or (isinstance(block, Integral) and int(block) >= 1)):
        raise ValueError(f"block={block!r} is not possible. Give a number of samples, or None.")
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level={level!r} is not possible. Give a share, such as 0.95.")


def _wider_problem(model: Estimator, data: Input, order: np.ndarray | None) -> Problem:
    """Return the model's own problem on this data, with more components and a rough tolerance."""
    own = model._decomposition
    request = model._fitted.request
    grouping = model._layout.grouping
    k = len(own.axes)
    rank = min(own.preprocessing.n_samples, len(own.preprocessing.columns))
    request = request._replace(
        weights=request.weights if order is None else request.weights[order],
        n_components=rank if rank <= _MOST_FOR_FULL_RANK else min(2 * k + _SPARE_COMPONENTS, rank),
        missing="mask" if request.impute else request.missing,
        tol=_ROUGH_TOL,
        max_passes=math.inf,
    )
    timing = grouping.timing_of_fit(grouping.required(data.samples)) if grouping else None
    progress = model._model.progress
    after = SKETCH + 2 * k  # the sketch and the totals of a ``Reduction``
    if len(own.preprocessing.columns) < data.matrix.p:
        after += request.k or 0  # a copy of the components that includes the masked features
    return Problem(
        data.matrix, request, "auto", progress, data.runs, timing, True, vectors_after=after
    )


def _in_time_order(data: Input) -> np.ndarray:
    """Return the rows of the matrix, with each member's times in turn."""
    samples = data.samples
    return np.arange(data.matrix.nominal_n) if samples is None else samples.rows_in_time_order()


def _rows_to_resample(rows: np.ndarray, block: int) -> np.ndarray:
    """Return all the rows or, of very many, long runs from places that keep step with no cycle."""
    most = max(thresholds.resampled_rows, 50 * block)
    if len(rows) <= most:
        return rows
    run = 10 * block if block > 1 else 1
    starts = np.random.default_rng(0).choice(len(rows) // run, most // run, replace=False)
    return rows[(run * np.sort(starts)[:, None] + np.arange(run)).ravel()]


def _reduced(outcome: Outcome, rows: np.ndarray, k: int) -> np.ndarray:
    """Return what resampling needs of each of these rows that has data, in their order."""
    problem, reader = outcome.run.problem, outcome.run.reader
    by_feature = reader.has_all and reader.kept is not None and reader.kept.by_feature
    wide, n = outcome.model_of_tiles, problem.matrix.nominal_n
    reduction = Reduction(wide, k, problem.request.standardize is True, problem.request.seed)
    staged = outcome.prepared.reader(by_feature).uncapped()
    staged = staged.with_stage(OnlyRows(np.bincount(rows, minlength=n) > 0))
    if by_feature:
        found, values = row_sums(staged.with_stage(_complete_columns), reduction)
    else:
        tiles = staged.read(Collect, reduction) or ()
        found = np.concatenate([tile.rows for tile in tiles])
        values = np.concatenate([tile.values for tile in tiles])
    places = np.empty(n, dtype=int)
    places[rows] = np.arange(len(rows))
    return values[np.argsort(places[found])]


def _complete_columns(tile: Tile) -> Iterator[Tile]:
    return complete_tiles(tile, dense=True, by_feature=True)
