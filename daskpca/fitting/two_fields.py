"""Carries out a maximum covariance analysis: both fields' baselines, and then the solver."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from daskpca.engine import Matrix, Reader
from daskpca.engine.checkpoints.journal import Journal
from daskpca.errors import BadValueError, Message, Option
from daskpca.fitting.preparation import Prepared, prepare
from daskpca.fitting.run import Run, started, warn_of_cap
from daskpca.model import precision
from daskpca.model.coupled import Coupled, side_model
from daskpca.model.fitted import Fitted
from daskpca.numerics.arrays import EPS32, namespace, to_host
from daskpca.numerics.fold import Collect
from daskpca.numerics.linalg import signs
from daskpca.numerics.tiles import Tile, dense_tiles
from daskpca.solvers.cross.base import Coupling
from daskpca.solvers.problem import Problem, Side
from daskpca.solvers.samples import EQUAL, Samples

_ROUNDING = 1e-14  # a smaller singular value is noise, between fields of total variance 1


def side_by_side(x: Problem, y: Problem) -> Problem:
    """Return one problem for two fields. Their product is centred if either field is."""
    weights = np.concatenate([x.request.weights, y.request.weights])
    p, q = x.matrix.p, y.matrix.p
    for own in (x, y):
        own.request.check_size(own.matrix.n, own.matrix.p)
    sides = tuple(
        Side(start, stop, own.request._replace(weights=weights, seed=0), own.timing)
        for own, start, stop in ((x, 0, p), (y, p, p + q))
    )
    request = x.request._replace(
        weights=weights,
        center=x.request.center or y.request.center,
        standardize=False,
        missing=x.request.missing if x.request.has_gaps else y.request.missing,
    )
    timing = max(x.timing, y.timing, key=lambda own: own.n_terms if own else 0)
    matrix = x.matrix.beside(y.matrix)
    return dataclasses.replace(x, matrix=matrix, request=request, timing=timing, sides=sides)


def fit(problem: Problem, journal: Journal | None) -> Coupled:
    """Return the coupled modes of two fields. A sample that only one field has is left out.

    A fit that expects gaps looks for such samples in what it has kept. Any other fit finds them by
    one more read, after it has met one.
    """
    try:
        return _fit(problem, journal)
    except BadValueError:
        if problem.request.has_gaps:
            raise
        samples = samples_of_both(problem.matrix, problem.sides[1].start)
        if not samples.n_absent:
            raise
    coupled = _fit(dataclasses.replace(problem, samples=samples), journal)
    return coupled._replace(n_passes=coupled.n_passes + 2)


def samples_of_both(matrix: Matrix, split: int) -> Samples:
    """Return weights of 0 for samples that one field lacks, from one read.

    The first field has the columns before ``split``, and the second has the others.
    """
    present = np.ones(matrix.nominal_n)
    with Reader.of(matrix, matrix.machine()) as reader:
        for rows in reader.read(Collect, functools.partial(_one_sided, split)) or ():
            present[rows] = 0
    return EQUAL if present.all() else Samples(present, 1.0)


def _one_sided(split: int, tile: Tile) -> Iterator[np.ndarray]:
    """Yield the rows at which either field has no data."""
    for part in dense_tiles(tile):
        gaps = namespace(part.values).isnan(part.values)
        yield part.rows[to_host(gaps[:, :split].all(axis=1) | gaps[:, split:].all(axis=1))]


def _fit(problem: Problem, journal: Journal | None) -> Coupled:
    """Return the coupled modes, if every sample that counts has data in both fields."""
    with started(problem, journal) as run:
        prepared = prepare(run)
        found = _solve(run, prepared)
        if prepared.is_rounded and found.converged and found.error > problem.request.tol:
            # Rounding the kept values to float32 cost too much, so they are read again.
            run.forget()
            run.keep()
            prepared = prepare(run, may_change=False)
            found = _solve(run, prepared)
    if not found.converged:
        warn_of_cap(problem.request, f"an error estimate of {found.error:.2g}")
    return _coupled(found, run, prepared)


def _solve(run: Run, prepared: Prepared) -> Coupling:
    """Return the solver's modes, with an error that includes any rounding of the kept values."""
    problem, strategy = run.problem, run.strategy
    reader = prepared.reader(strategy.by_feature)
    if not prepared.is_rounded:
        return run.solve(reader, problem.request)
    stricter = problem.request._replace(tol=problem.request.tol - precision.ROUNDING_OF_VALUES)
    found = run.solve(reader, stricter)
    return found._replace(error=found.error + _error_of_rounded_values(found))


def _error_of_rounded_values(found: Coupling) -> float:
    """Return the relative error in the singular values that comes of values in float32.

    It is the rounding along one field's axis times the spread of the other's score, both ways.
    """
    along = [
        np.einsum("ij,ij,j->i", axes, axes, scaling.variances / scaling.total)
        for axes, scaling in zip(found.axes, found.scalings, strict=True)
    ]
    spreads = np.sqrt(along[0] * found.variances[1]) + np.sqrt(along[1] * found.variances[0])
    return float(np.max(EPS32 / 2 * spreads / found.values[: len(spreads)].clip(1e-300)))


def _coupled(found: Coupling, run: Run, prepared: Prepared) -> Coupled:
    """Return the solver's modes in the data's units, with a model for each field."""
    _require_covariance(found, run.problem)
    flips = signs(found.axes[0])[:, None]
    fields = []
    for side, scaling, axes, variances in zip(
        run.problem.sides, found.scalings, found.axes, found.variances, strict=True
    ):
        columns = np.arange(side.start, side.stop)
        baseline = prepared.baseline_of(side.columns)
        own = scaling.select(slice(None), scaling.columns - side.start)
        own = dataclasses.replace(own, n_features=len(columns))
        weights = side.request.weights[columns]
        fitted = Fitted(
            request=side.request._replace(weights=weights, seed=run.problem.request.seed),
            solver=run.strategy.solver.name,
            n_passes=run.reader.log.reads,
            n_samples=own.n_samples,
            resolution=run.problem.matrix.resolution,
            in_time=False,
            decomposition=side_model(own, axes * flips, variances * scaling.total, scaling.total),
            baseline=baseline.select(columns) if baseline else None,
            n_left_out=run.problem.matrix.nominal_n - own.n_samples,
            filled=prepared.filled_with_means(side.columns),
            n_dropped=int(np.isin(prepared.dropped, columns).sum()),
        )
        fields.append(run.with_tallies(fitted))
    unit = math.sqrt(found.scalings[0].total) * math.sqrt(found.scalings[1].total)
    return Coupled(
        fields=fields,
        values=found.values * unit,
        shares=found.values**2 / found.total,
        share_error=found.total_error / found.total,
        error=found.error,
        n_passes=run.reader.log.reads,
    )


def _require_covariance(found: Coupling, problem: Problem) -> None:
    """Refuse more modes than have any covariance, because their vectors would be arbitrary."""
    assert problem.request.k is not None
    count = int((found.values > _ROUNDING).sum())
    if count < problem.request.k:
        why = f" is too large: these fields have {count} mode(s) with any covariance."
        raise ValueError(Message(Option("n_components", problem.request.k), why, " Ask for fewer."))
