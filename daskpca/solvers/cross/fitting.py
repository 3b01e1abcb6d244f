"""Carries out a maximum covariance analysis: both fields' baselines, and then the solver."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import numpy as np

from daskpca.engine import Matrix, Reader
from daskpca.engine.journal import Journal
from daskpca.errors import BadValueError, Message, Option
from daskpca.model.baseline import Anomalies, Baseline
from daskpca.model.coupled import Coupled, side_model
from daskpca.model.fitted import Fitted
from daskpca.numerics.arrays import namespace, to_host
from daskpca.numerics.fold import Collect
from daskpca.numerics.linalg import signs
from daskpca.numerics.packing import digest
from daskpca.numerics.tiles import Tile, dense_tiles
from daskpca.solvers.climatology import find_baseline
from daskpca.solvers.cross.base import Coupling, only
from daskpca.solvers.dropping import without_gappy_features
from daskpca.solvers.fitting import Run, started, warn_of_cap
from daskpca.solvers.job import Job
from daskpca.solvers.problem import Side
from daskpca.solvers.samples import EQUAL, Samples

_ROUNDING = 1e-14  # of a singular value, between fields of total variance 1


def side_by_side(x: Job, y: Job) -> Job:
    """One job of both fields' own. A product of the two is centred if either is."""
    weights, (p, q) = (
        np.concatenate([x.request.weights, y.request.weights]),
        (x.matrix.p, y.matrix.p),
    )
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
        missing="drop" if x.request.drop or y.request.drop else "mask",
    )
    timing = max(x.timing, y.timing, key=lambda own: own.n_groups if own else 0)
    matrix = x.matrix.beside(y.matrix)
    return dataclasses.replace(x, matrix=matrix, request=request, timing=timing, sides=sides)


def fit(job: Job, journal: Journal | None) -> Coupled:
    """A sample that only one field has data for is left out. Finding those takes a read."""
    if not job.request.drop:  # which would take such a sample for a gap in every feature
        try:
            return _fit(job, journal)
        except BadValueError:
            if not (job := _on_samples_of_both(job)).samples.n_absent:
                raise
    else:
        job = _on_samples_of_both(job)
    coupled = _fit(job, journal)
    return coupled._replace(n_passes=coupled.n_passes + (1 if job.request.drop else 2))


def _on_samples_of_both(job: Job) -> Job:
    return dataclasses.replace(job, samples=samples_of_both(job.matrix, job.sides[1].start))


def samples_of_both(matrix: Matrix, split: int) -> Samples:
    """With weight 0 where the columns before the ``split``, or those after it, have no data."""
    reader, present = Reader.of(matrix, matrix.machine()), np.ones(matrix.nominal_n)
    for rows in reader.read(Collect, functools.partial(_one_sided, split)) or ():
        present[rows] = 0
    return EQUAL if present.all() else Samples(present, 1.0)


def _one_sided(split: int, tile: Tile) -> Iterator[np.ndarray]:
    for part in dense_tiles(tile):
        gaps = namespace(part.values).isnan(part.values)
        yield part.rows[to_host(gaps[:, :split].all(axis=1) | gaps[:, split:].all(axis=1))]


def _fit(job: Job, journal: Journal | None) -> Coupled:
    with started(job, journal) as run:
        reader, dropped = job.samples.present(run.reader), np.empty(0, dtype=int)
        if job.request.drop:
            masks = [side.mask(job.matrix.p) for side in job.sides if side.request.drop]
            reader, dropped = without_gappy_features(reader, np.any(masks, axis=0))
        reader, baselines = _of_anomalies(reader, run)
        found = run.choice.solver.solve(reader, run.choice.problem)
        run.reader.release()
    if not found.converged:
        warn_of_cap(job.request, f"an error estimate of {found.error:.2g}")
    return _coupled(found, run, baselines, dropped)


def _of_anomalies(reader: Reader, run: Run) -> tuple[Reader, list[Baseline | None]]:
    """One baseline serves both fields, unless they are given different options."""
    sides, problem, raw = run.job.sides, run.choice.problem, reader
    alike = digest(sides[0].timing) == digest(sides[1].timing)
    baselines: list[Baseline | None] = [None, None]
    for number, side in enumerate(sides[:1] if alike else sides):
        if side.timing is None:
            continue
        own = raw if alike else only(raw, side)
        found = find_baseline(own, side.timing, True, problem.baseline_by_feature)
        if alike:
            baselines = [found, found]
        else:
            mask = side.mask(problem.p)
            means, trend = np.where(mask, found.means, 0), np.where(mask, found.trend, 0)
            found = Baseline(means, trend, found.base_mean)
            baselines[number] = found
        stage = Anomalies(found, side.timing, problem.by_feature)
        reader = reader.with_stage(stage, stage.in_float32())
    return reader, baselines


def _coupled(
    found: Coupling, run: Run, baselines: list[Baseline | None], dropped: np.ndarray
) -> Coupled:
    _require_covariance(found, run.job)
    flips, fields = signs(found.axes[0])[:, None], []
    for side, scaling, axes, variances, baseline in zip(
        run.job.sides, found.scalings, found.axes, found.variances, baselines, strict=True
    ):
        columns = np.arange(side.start, side.stop)
        own = scaling.select(slice(None), scaling.columns - side.start)
        own = dataclasses.replace(own, n_features=len(columns))
        fitted = Fitted(
            side.request._replace(weights=side.request.weights[columns], seed=run.job.request.seed),
            run.choice.solver.name,
            run.reader.log.reads,
            own.n_samples,
            run.job.matrix.resolution,
            in_time=False,
            decomposition=side_model(own, axes * flips, variances * scaling.total, scaling.total),
            baseline=baseline and baseline.select(columns),
            n_left_out=run.job.matrix.nominal_n - own.n_samples,
            n_dropped=int(np.isin(dropped, columns).sum()),
        )
        fields.append(run.with_tallies(fitted))
    unit = math.sqrt(found.scalings[0].total) * math.sqrt(found.scalings[1].total)
    shares, doubt = found.values**2 / found.total, found.total_error / found.total
    return Coupled(fields, found.values * unit, shares, doubt, found.error, run.reader.log.reads)


def _require_covariance(found: Coupling, job: Job) -> None:
    """The vectors of a mode that is only rounding would be arbitrary."""
    assert job.request.k is not None
    if (count := int((found.values > _ROUNDING).sum())) < job.request.k:
        why = f" is too large: these fields have {count} mode(s) with any covariance."
        raise ValueError(Message(Option("n_components", job.request.k), why, " Ask for fewer."))
