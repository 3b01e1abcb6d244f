"""Gives a fitted model the baseline of other data, or none."""

import dataclasses
from collections.abc import Callable

import numpy as np

from daskpca.engine import Matrix, PassLog, Reader
from daskpca.engine.keeping import rows
from daskpca.errors import BadValueError
from daskpca.fitting.baselines import find_baseline, values_to_find
from daskpca.fitting.gaps.whole_features import OnlyColumns
from daskpca.fitting.gaps.whole_samples import WholeRows
from daskpca.fitting.map_passes import modest_keeping
from daskpca.fitting.planning.memory import Demand, Route, within_memory
from daskpca.model.baseline import Baseline, Timing
from daskpca.model.counts import OnlyCounts
from daskpca.model.fitted import Fitted
from daskpca.model.projection import Projector
from daskpca.numerics.arrays import Array


def without_baseline(fitted: Fitted) -> Fitted:
    """Return the model for data that is anomalies already, from which it subtracts nothing."""
    assert fitted.decomposition is not None
    zeros = np.zeros(len(fitted.decomposition.preprocessing.columns))
    changed = _with_means(fitted, zeros, zeros if fitted.request.missing == "mean" else None)
    request = fitted.request._replace(center=False)
    return dataclasses.replace(changed, request=request, baseline=None, baseline_from="nothing")


def with_own_baseline(
    fitted: Fitted,
    matrix: Matrix,
    order: np.ndarray | None,
    timing: Timing | None,
    progress: bool | None,
    projector_for: Callable[[Fitted], Projector] | None = None,
) -> tuple[Fitted, Array | None]:
    """Return the model with the baseline of another matrix, and perhaps that matrix's scores.

    The matrix is read once. Without a timing, its baseline is its means. The scores are None unless
    the matrix could be kept, and ``projector_for`` is given to make the new model's projector.
    """
    assert fitted.decomposition is not None
    order = np.arange(matrix.p) if order is None else order
    live = np.isin(order, fitted.decomposition.preprocessing.columns)
    own_timing = timing or Timing.of_one_group(matrix.nominal_n)
    _require_more_samples_than_terms(matrix, own_timing)
    reader, by_feature = _reader(fitted, matrix, timing, progress, projector_for is not None)
    with reader:
        complete = not fitted.request.fills_gaps
        found = find_baseline(_usable(reader, fitted, live), own_timing, complete, by_feature)
        empty = live & np.isnan(found.means).all(axis=0)
        if empty.sum() == live.sum():
            raise ValueError("No sample has values from which to take a baseline. Check the data.")
        if complete and empty.any():
            raise BadValueError(False, 0, int(empty.argmax()))
        rebased = _rebased(fitted, found.placed(order, len(fitted.request.weights)), bool(timing))
        if projector_for is None or not reader.has_all:
            return rebased, None
        return rebased, rows.of_each_row(reader, projector_for(rebased))


def _require_more_samples_than_terms(matrix: Matrix, timing: Timing) -> None:
    # A trend's intercept is not a term of its own beside the means.
    free_terms = timing.n_terms - 1 if timing.detrend else timing.n_terms
    if matrix.nominal_n <= free_terms:
        raise ValueError(
            f"The data has {matrix.nominal_n} sample(s), which would be their own baseline and "
            "leave no anomalies. Give a longer series, or keep the model's baseline."
        )


def _reader(
    fitted: Fitted, matrix: Matrix, timing: Timing | None, progress: bool | None, with_scores: bool
) -> tuple[Reader, bool]:
    """Return a reader of the matrix, and whether to read by feature.

    That direction is taken where rows would need more reads, or too much memory.
    """
    assert fitted.decomposition is not None
    labelled_lines = matrix.nominal_n if timing else 0
    timing = timing or Timing.of_one_group(matrix.nominal_n)
    baseline = timing.n_terms * matrix.p
    finding = values_to_find(timing, not fitted.request.fills_gaps) * matrix.p
    model = 2 * fitted.decomposition.axes.size + 2 * baseline
    by_rows = Demand(
        per_task=finding,
        held=2 * finding,
        solving=2 * finding,
        shared=model,
        tile_copies=2,
        labelled_lines=labelled_lines,
    )
    by_columns = by_rows._replace(per_task=baseline, held=baseline, solving=2 * baseline)

    machine, found = within_memory(None, matrix, by_rows)
    reads_by_rows = matrix.n_slices(False, machine.strip_limit)
    reads_by_columns = matrix.n_slices(True, machine.strip_limit)
    may_turn = fitted.request.missing != "drop_samples"
    by_feature = may_turn and (reads_by_columns < reads_by_rows or not found.fits)
    route = Route(by_feature, by_feature if with_scores else None)
    demand = by_columns if by_feature else by_rows
    machine, found = within_memory("This baseline", matrix, demand, route)

    reader = Reader.of(matrix, machine, PassLog(), progress)
    keeping = modest_keeping(reader, found.working, False, by_feature) if with_scores else None
    if keeping:
        reader = reader.keeping(keeping)
    return reader, by_feature


def _usable(reader: Reader, fitted: Fitted, live: np.ndarray) -> Reader:
    """Return a reader of the features that the model uses, and the samples that get scores."""
    drops = fitted.request.missing == "drop_samples"
    reader = reader.with_stage(WholeRows(live) if drops else OnlyColumns(live))
    if fitted.request.distribution:
        return reader.with_stage(OnlyCounts(fitted.request.distribution))
    return reader


def _rebased(fitted: Fitted, found: Baseline, has_anomalies: bool) -> Fitted:
    """Return the model with the baseline that was found in other data.

    A feature that the data lacks keeps its mean. Its anomalies are unknown, and so are gaps.
    """
    assert fitted.decomposition is not None and found.mean is not None
    own = fitted.decomposition.preprocessing
    if has_anomalies:
        observed = np.nan_to_num(found.mean[own.columns])
        if found.base_mean is not None:
            found.base_mean[own.columns] = np.nan_to_num(found.base_mean[own.columns])
    else:
        observed = found.means[0, own.columns]
        before = own.mean if own.gap_values is None else own.gap_values
        observed = np.where(np.isnan(observed), before, observed)
    if fitted.request.center:
        changed = _with_means(fitted, observed, None)
    else:
        changed = _with_means(fitted, own.mean, None if own.gap_values is None else observed)
    baseline = found if has_anomalies else None
    return dataclasses.replace(changed, baseline=baseline, baseline_from="other data")


def _with_means(fitted: Fitted, mean: np.ndarray, gap_values: np.ndarray | None) -> Fitted:
    """Return the model with other means, and no summary, since no samples could be added."""
    model = fitted.decomposition
    assert model is not None
    preprocessing = dataclasses.replace(model.preprocessing, mean=mean, gap_values=gap_values)
    model = dataclasses.replace(model, preprocessing=preprocessing)
    return dataclasses.replace(fitted, decomposition=model, summary=None)
