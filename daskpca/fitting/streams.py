"""Adds a batch of samples to what a model has seen."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from daskpca.engine import Machine, Matrix, Reader
from daskpca.errors import BadValueError, Message, Option, require_memory
from daskpca.fitting.planning.estimates import Estimate
from daskpca.model.counts import OnlyCounts
from daskpca.model.decomposition import assemble
from daskpca.model.fitted import Fitted
from daskpca.model.request import Request
from daskpca.model.summary import Summary
from daskpca.numerics.tiles import Tile
from daskpca.solvers import registry
from daskpca.solvers.base import Strategy, StreamingSolver
from daskpca.solvers.problem import Problem
from daskpca.solvers.samples import Samples

_LEAN = Option("solver", registry.LEAN_STREAM.name)


class InModelOrder:
    """A stage that puts a batch's features in the model's order.

    The batch's j-th feature is the model's ``order[j]``.
    """

    def __init__(self, order: np.ndarray) -> None:
        self.columns = np.argsort(order)

    def __call__(self, tile: Tile) -> Iterator[Tile]:
        yield tile.take_columns(self.columns)._replace(columns=tile.columns)


def extend(
    before: Fitted | None,
    matrix: Matrix,
    order: np.ndarray | None,
    request: Request,
    name: str,
    progress: bool | None,
    in_time: bool,
    samples: Samples,
) -> Fitted:
    """Return the record of a stream with one more batch, by the solver of this ``name``.

    A batch that is refused leaves ``before`` as it was.
    """
    request.check_size(None, matrix.p)
    solver = registry.for_stream(name, before.solver if before else None)
    summary = _summary_for(solver, before, request) if before else None
    before = before or Fitted(request, solver.name, 0, 0, resolution=0.0, in_time=False)
    machine = matrix.machine()
    _require_room(solver, Problem(matrix, request, earlier_samples=before.n_samples), machine)
    reader = samples.present(Reader.of(matrix, machine, progress=progress))
    if request.distribution:
        reader = reader.with_stage(OnlyCounts(request.distribution))
    if order is not None:
        reader = reader.with_stage(InModelOrder(order))
    try:
        summary = solver.extend(samples.weighed(reader), request, summary)
    except BadValueError as error:
        column = error.column if order is None else int(np.argsort(order)[error.column])
        raise BadValueError(error.infinite, error.row, column) from None
    finally:
        reader.close()
    if summary and not math.isfinite(summary.moments.squares.sum()):
        request.checked_scaling(summary.moments)
    n = summary.moments.n if summary else 0
    extended = Fitted(
        request=request,
        solver=solver.name,
        n_passes=max(reader.log.passes, before.n_passes),
        n_samples=n,
        n_left_out=before.n_samples + before.n_left_out + reader.log.n_rows - n - samples.n_absent,
        weight_unit=samples.unit,
        resolution=max(matrix.resolution, before.resolution),
        in_time=in_time or before.in_time,
        summary=summary,
    )
    # A new request that the summary may be too rough for is refused now, and not on first use.
    at_risk = summary and summary.may_miss(request.tol) and _differs(before.request, request)
    return decomposed(extended) if at_risk else extended


def decomposed(fitted: Fitted) -> Fitted:
    """Return a stream's record with the components of its samples so far."""
    if fitted.decomposition is not None or fitted.summary is None:
        return fitted
    summary, request = fitted.summary, fitted.request
    request.checked_scaling(summary.moments)
    spectrum = registry.STREAMS[fitted.solver].spectrum(summary, request)
    model = assemble(spectrum, summary.moments, request, fitted.resolution)
    if fitted.in_time:  # the samples are gone, so their serial correlation cannot be found
        model = dataclasses.replace(model, autocorrelation=np.full(len(model.variances), np.nan))
    return dataclasses.replace(fitted, decomposition=model)


def without_samples(fitted: Fitted) -> Fitted:
    """Return the record for saving, with a summary from which no sample can be recovered."""
    if fitted.summary is None:
        return fitted
    return dataclasses.replace(
        fitted, summary=registry.STREAMS[fitted.solver].without_samples(fitted.summary)
    )


def _summary_for(solver: StreamingSolver, before: Fitted, request: Request) -> Summary | None:
    """Return the earlier summary in a form that the solver can extend, or raise why not."""
    if before.solver not in registry.STREAMS and before.n_samples > len(request.weights):
        lacks = f"This model was fitted by {before.solver}, which keeps no summary for partial_fit."
        cure = Option("solver", "covariance")
        raise ValueError(Message(lacks, " Fit it with ", cure, ", which does."))
    if before.summary is None and before.n_samples:
        lacks = (
            "This model has no summary for partial_fit to continue: it was truncated, rotated or "
            "oriented, or fit was given gaps or no more samples than features, or its solver "
            "keeps none. Start anew with partial_fit itself, which is exact by default, and with "
        )
        raise ValueError(Message(lacks, _LEAN, " needs little memory."))
    if before.summary is None:
        return None
    summary = solver.take_over(before.summary, registry.STREAMS[before.solver])
    fixed = solver.fixed_by_summary(before.request, request)
    if summary is not None and not fixed:
        return summary
    if summary is not None and fixed:
        kept = Option(fixed, getattr(before.request, fixed))
    else:
        kept = Option("solver", before.solver)
    raise ValueError(
        Message("This model's summary was made with ", kept, ". Keep that, or start anew.")
    )


def _differs(old: Request, new: Request) -> bool:
    """Return whether two requests differ in any parameter."""
    if not np.array_equal(old.weights, new.weights, equal_nan=True):
        return True
    return any(
        getattr(old, name) != getattr(new, name) for name in Request._fields if name != "weights"
    )


def _require_room(solver: StreamingSolver, problem: Problem, machine: Machine) -> None:
    """Refuse a batch whose summary would not fit in memory."""
    needed, available, _ = Estimate(problem, Strategy(solver, machine)).footprint
    if needed <= available:
        return
    advice: str = "Ask for fewer components, or use smaller batches."
    if Estimate(problem, Strategy(registry.LEAN_STREAM, machine)).fits:
        advice = Message("Use ", _LEAN, ", which streams in the memory of a few times k vectors.")
    work = f"partial_fit of {problem.n:,} samples with {problem.p:,} features"
    require_memory(work, needed, available, advice)
