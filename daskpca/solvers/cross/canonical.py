"""Carries out a canonical correlation analysis: two fits, and a pass over their scores."""

import dataclasses
from collections.abc import Iterator, Sequence

from daskpca.engine import Matrix, Reader, kept_rows
from daskpca.engine.journal import Journal
from daskpca.engine.sources import DaskSource
from daskpca.errors import BadValueError, Message, Option
from daskpca.model.baseline import Anomalies
from daskpca.model.coupled import Coupled, canonical
from daskpca.model.fitted import Fitted
from daskpca.model.projection import Projector
from daskpca.numerics.arrays import namespace, to_host
from daskpca.numerics.tiles import Tile
from daskpca.solvers import fitting
from daskpca.solvers.covariance import ScatterFold
from daskpca.solvers.cross.fitting import samples_of_both
from daskpca.solvers.job import Job


def fit(jobs: Sequence[Job], k: int, journal: Journal | None) -> Coupled:
    """A bad value's column is counted as if the fields lay side by side."""
    fields, scores = [], []
    for number, job in enumerate(jobs):
        try:
            fitted, own = _with_scores(job, journal and journal.of_part(number))
        except BadValueError as error:
            column = error.column + number * jobs[0].matrix.p
            raise BadValueError(error.infinite, error.row, column) from None
        fields.append(fitted)
        scores.append(own)
    both = scores[0].beside(scores[1])
    reader = Reader.of(both, both.machine(), progress=jobs[0].progress).with_stage(_of_both)
    summary = reader.read(ScatterFold, jobs[0].request._replace(standardize=False))
    n = summary.moments.n if summary else 0
    if 0 < n < max(field.n_samples for field in fields):  # some samples are of one field alone
        samples = samples_of_both(both, scores[0].p)
        found = fit([dataclasses.replace(job, samples=samples) for job in jobs], k, journal)
        return found._replace(n_passes=found.n_passes + max(field.n_passes for field in fields))
    _require_room(n, [own.p for own in scores], k)
    assert summary is not None
    return canonical(fields, summary.matrix / (n - 1), k)


def _with_scores(job: Job, journal: Journal | None) -> tuple[Fitted, Matrix]:
    """Without the components that hold nothing."""
    fitted, reader = fitting.fit(job, journal)
    assert fitted.decomposition is not None
    model = fitted.decomposition.truncated(max(int((~fitted.decomposition.empty).sum()), 1))
    stage = None
    if fitted.baseline and job.timing:  # a group of samples that were left out has no mean
        stage = Anomalies(fitted.baseline, job.timing, lenient=True)
    values = kept_rows.scores(reader, Projector(model, stage=stage), "row {}, column {}".format)
    matrix = Matrix.of([DaskSource(values)], job.matrix.sample_ndim, job.matrix.lazy)
    return dataclasses.replace(fitted, decomposition=model), matrix


def _of_both(tile: Tile) -> Iterator[Tile]:
    if (present := to_host(namespace(tile.values).isfinite(tile.values).all(axis=1))).any():
        yield tile.take(present)


def _require_room(n: int, counts: list[int], k: int) -> None:
    found = f"The fields have {counts[0]} and {counts[1]} components, "
    if min(counts) < k:
        ways = "too few for {}. Lower it, or raise {}.", Option("n_components", k), Option("n_pca")
        raise ValueError(Message(found, Message.filled(*ways)))
    if sum(counts) >= n:
        why = f"with which any {n} samples have correlations of 1. Lower "
        raise ValueError(Message(found, why, Option("n_pca"), "."))
