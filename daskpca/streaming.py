"""Adds a batch of samples to what a model has seen."""

import dataclasses
import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskpca.arrays import take_columns
from daskpca.blocks import Machine, Matrix, Reader
from daskpca.errors import BadValueError, require_memory
from daskpca.fitting import Fit
from daskpca.footprint import Footprint
from daskpca.request import Request
from daskpca.solvers import STREAMS, Summary, covariance
from daskpca.tiles import Tile


class _InModelOrder(NamedTuple):
    columns: np.ndarray

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        yield Tile(take_columns(tile.values, self.columns), tile.rows)


def extend(
    before: Fit | None,
    matrix: Matrix,
    order: np.ndarray | None,
    request: Request,
    solver: str,
    progress: bool | None,
    in_time: bool,
) -> Fit:
    """Add a batch, whose j-th feature is the model's ``order[j]``."""
    request.check_size(None, matrix.p)
    solver = _stream_solver(before, solver)
    if before:
        _require_continuable(before, request, solver)
    footprint = Footprint.of(solver, matrix, request, Machine.detect(matrix.lazy), by_feature=False)
    _require_room(footprint, before.n_samples if before else 0)
    reader = _reader(matrix, order, footprint, progress)
    try:
        summary = STREAMS[solver].extend(reader, request, _summary_for(solver, before))
    except BadValueError as error:
        column = error.column if order is None else int(np.argsort(order)[error.column])
        raise BadValueError(error.infinite, error.row, column) from None
    if summary and not math.isfinite(summary.moments.squares.sum()):
        request.checked(summary)
    passes = max(reader.passes, before.passes if before else 0)
    resolution = max(matrix.resolution, before.resolution if before else 0)
    seen = reader.n_rows + (before.n_samples + before.n_left_out if before else 0)
    left_out = seen - (summary.moments.n if summary else 0)
    in_time = in_time or bool(before and before.in_time)
    extended = Fit(request, solver, passes, resolution, summary, None, left_out, in_time)
    asks_otherwise = before and _asks_otherwise(before.request, request)
    if asks_otherwise and summary and summary.may_miss(request.tol):
        _ = extended.result  # if the summary is too rough for that, the model stays as it was
    return extended


def _stream_solver(before: Fit | None, solver: str) -> str:
    """By default TSQR, since a batch cannot be read again should the covariance be too rough."""
    if solver != "auto":
        return solver
    return "gradient" if before and before.solver == "gradient" else "tsqr"


def _require_continuable(before: Fit, request: Request, solver: str) -> None:
    if before.solved is not None and before.summary is None:
        raise ValueError(
            "This model has no summary for partial_fit to continue: it was truncated or rotated, "
            "or fit was given no more samples than features, or used gram, krylov or imputing. "
            "Start anew with partial_fit itself, which is exact by default, and with "
            'solver="gradient" needs little memory.'
        )
    old = before.request
    if solver != before.solver and (before.solver, solver) != ("covariance", "tsqr"):
        kept = f'solver="{before.solver}"'
    elif solver == "gradient" and request.center != old.center:
        kept = f"center={old.center}"
    elif solver == "gradient" and not _is_within(request, old):
        kept = f"n_components={old.n_components}"
    else:
        return
    raise ValueError(f"This model's summary was made with {kept}. Keep that, or start anew.")


def _is_within(new: Request, old: Request) -> bool:
    """Whether the new request is sure to need no more components than the old one."""
    if old.whole_spectrum or new.whole_spectrum:
        return old.whole_spectrum
    return (new.k or 0) <= (old.k or 0) and (new.fraction or 0) <= (old.fraction or 0)


def _asks_otherwise(old: Request, new: Request) -> bool:
    before, now = (np.nan_to_num(1 if one.weights is None else one.weights) for one in (old, new))
    same_weights = np.array_equal(before, now)
    return not same_weights or old._replace(weights=None) != new._replace(weights=None)


def _summary_for(solver: str, before: Fit | None) -> Summary | None:
    if before is None or before.summary is None:
        return None
    return before.summary if solver == before.solver else covariance.as_factor(before.summary)


def _reader(
    matrix: Matrix, order: np.ndarray | None, footprint: Footprint, progress: bool | None
) -> Reader:
    reader = Reader(matrix, footprint.machine, footprint.strip_limit, progress)
    reader.prepare = None if order is None else _InModelOrder(np.argsort(order))
    return reader


def _require_room(footprint: Footprint, samples_before: int) -> None:
    footprint = dataclasses.replace(footprint, n=footprint.n + samples_before)
    cure = "Ask for fewer components, or use smaller batches."
    if operator.le(*dataclasses.replace(footprint, solver="gradient").peak()):
        cure = 'Use solver="gradient", which streams in the memory of a few times k vectors.'
    what = f"partial_fit of {footprint.n:,} samples with {footprint.matrix.p:,} features"
    require_memory(what, *footprint.peak(), cure)
