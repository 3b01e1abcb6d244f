"""Carries out a canonical correlation analysis: two fits, and a pass over their scores."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from daskpca.engine import Matrix, Reader, row_maps
from daskpca.engine.checkpoints.journal import Journal
from daskpca.engine.sources import source_of_values
from daskpca.errors import BadValueError, Message, Option
from daskpca.fitting import one_field
from daskpca.fitting.two_fields import samples_of_both
from daskpca.model.baseline import Anomalies
from daskpca.model.coupled import Coupled, canonical
from daskpca.model.fitted import Fitted
from daskpca.model.projection import Projector
from daskpca.numerics.arrays import namespace, to_host
from daskpca.numerics.tiles import Tile
from daskpca.solvers.covariance import ScatterFold
from daskpca.solvers.problem import Problem


def fit(problems: Sequence[Problem], k: int, journal: Journal | None) -> Coupled:
    """Return k canonical modes of two fields, from a PCA of each.

    An error counts a bad value's column as if the fields lay side by side.
    """
    fields, scores = [], []
    for number, problem in enumerate(problems):
        try:
            own_journal = journal.of_field(number) if journal else None
            fitted, own = _with_scores(problem, own_journal)
        except BadValueError as error:
            column = error.column + number * problems[0].matrix.p
            raise BadValueError(error.infinite, error.row, column) from None
        fields.append(fitted)
        scores.append(own)
    both = scores[0].beside(scores[1])
    with Reader.of(both, both.machine(), progress=problems[0].progress) as reader:
        request = problems[0].request._replace(standardize=False)
        summary = reader.with_stage(_rows_of_both).read(ScatterFold, request)
    n = summary.moments.n if summary else 0
    if 0 < n < max(field.n_samples for field in fields):  # some samples are of one field alone
        samples = samples_of_both(both, scores[0].p)
        found = fit(
            [dataclasses.replace(problem, samples=samples) for problem in problems], k, journal
        )
        return found._replace(n_passes=found.n_passes + max(field.n_passes for field in fields))
    _check_counts(n, [own.p for own in scores], k)
    assert summary is not None
    return canonical(fields, summary.matrix / (n - 1), k)


def _with_scores(problem: Problem, journal: Journal | None) -> tuple[Fitted, Matrix]:
    """Fit one field. Return its model without the empty components, and its scores."""
    with one_field.fit(problem, journal) as outcome:
        fitted = outcome.fitted
        values = outcome.scores(whiten=False, dtype=np.dtype(float))
    model, matrix = fitted.decomposition, problem.matrix
    assert model is not None
    if values is None:
        stage = None
        if fitted.baseline and problem.timing:  # a group of samples that were left out has no mean
            stage = Anomalies(fitted.baseline, problem.timing, lenient=True)
        projector = Projector(model, missing=problem.request.missing, stage=stage)
        values = row_maps.project(matrix, projector, "row {}, column {}".format, matrix.machine())
    k = max(int((~model.empty).sum()), 1)
    scores = Matrix.of([source_of_values(values[..., :k])], matrix.sample_ndim, matrix.lazy)
    return dataclasses.replace(fitted, decomposition=model.truncated(k)), scores


def _rows_of_both(tile: Tile) -> Iterator[Tile]:
    """Yield the tile's rows that have scores in both fields."""
    present = to_host(namespace(tile.values).isfinite(tile.values).all(axis=1))
    if present.any():
        yield tile.take(present)


def _check_counts(n: int, counts: list[int], k: int) -> None:
    """Refuse fields with too few components for k modes, or too many for n samples."""
    found = f"The fields have {counts[0]} and {counts[1]} components, "
    if min(counts) < k:
        template = "too few for {}. Lower it, or raise {}."
        why: str = Message.filled(template, Option("n_components", k), Option("n_pca"))
        raise ValueError(Message(found, why))
    if sum(counts) >= n:
        why = f"with which any {n} samples have correlations of 1. Lower "
        raise ValueError(Message(found, why, Option("n_pca"), "."))
