"""Regularised EM for scattered gaps (Josse and Husson, 2012).

Each pass fills the gaps from the current model and multiplies the model's axes by the
covariance of the filled rows, which gives the next model. The solver then runs on tiles that
are filled from the last one. The filled matrix exists only a tile at a time.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.errors import ToleranceError
from daskpca.fitting.gaps import momentum
from daskpca.fitting.gaps.validation import Hiding, error_of
from daskpca.model.decomposition import Decomposition, Spectrum, assemble
from daskpca.model.gaps import as_if_complete, restored, understatement
from daskpca.model.projection import values_for_gaps
from daskpca.model.reconstruction import ColumnFiller, MeanFiller, RowFiller
from daskpca.model.request import Request, count_for
from daskpca.numerics.arrays import EPS, spread_columns
from daskpca.numerics.fold import Collect, Stage
from daskpca.numerics.linalg import Directions, singular_pairs, top_eigenpairs
from daskpca.numerics.moments import Moments
from daskpca.numerics.observed import Observed, ObservedFold
from daskpca.numerics.subspace import block_width
from daskpca.numerics.tiles import tile_height
from daskpca.solvers.base import Cost, Strategy
from daskpca.solvers.implicit import survey
from daskpca.solvers.problem import FIRST_GUESS, Problem

STEADY = 1e-3
"""EM stops once a pass changes the residual variance, and every kept one, by less than this."""
DEFAULT_FRACTION = 0.95
"""Of the variance, that gaps are filled from when no number of components is given."""

_MOST_PASSES = 1000

_ROUGH = 0.01  # in the place of STEADY, for each count that cross-validation tries
_TIE, _FLAT, _RISE = 1.002, 1.005, 1.1  # times the least error


def passes(request: Request) -> tuple[int, int]:
    """How many the filling takes at the least, and usually."""
    return (6, 100) if request.cross_validates else (2, 15)


def with_filling(cost: Cost, problem: Problem) -> Cost:
    note = (
        f"filling the gaps takes about {passes(problem.request)[1]} passes; more if they are large"
    )
    block = min(block_width(problem.k), problem.p) * problem.p
    rows = min(tile_height(problem.p), problem.n)
    filling = 4 * rows * problem.p + values_for_gaps(problem.k, rows, problem.p)
    models = 4 * block + 8 * problem.k * problem.p  # of this step and the last, and their momentum
    return cost._replace(
        per_task=max(cost.per_task, 2 * block) + filling,
        held=cost.held + models,
        solving=max(cost.solving, 6 * block, filling) + models,
        assumptions=(*cost.assumptions, note),
    )


class Filling(NamedTuple):
    """The state of EM. Without a model, there is nothing to fill."""

    model: Decomposition | None = None
    """Of the filled data."""
    filled: float = 0.0
    scale: np.ndarray | None = None
    """For standardising. The solver cannot find it, because filled values vary less."""
    axes: np.ndarray = np.empty((0, 0))
    """The model's and some spare ones, over all features."""
    k: int = FIRST_GUESS
    most_k: float = math.inf
    change: float = 0.0
    history: tuple[float, ...] = ()
    ahead: Decomposition | None = None
    """The model moved on along its last step. The next pass fills from this."""
    run: int = 0
    """How many steps in a row have gone the same way."""
    validation: tuple[tuple[int, float], ...] = ()
    """Each count that was tried, and its error."""
    constants: np.ndarray = np.empty(0)
    """The value of each feature that is constant, and NaN for the others."""
    cut_short: bool = False
    """Whether ``max_passes`` ended those trials."""

    def stage(self, reader: Reader, by_feature: bool) -> Stage | None:
        """What fills the gaps. For whole columns, that takes a pass to prepare."""
        if self.model is None:
            return None
        filler = RowFiller(self.model)
        if not by_feature:
            return filler
        coordinates = np.full((reader.matrix.nominal_n, len(self.model.axes)), np.nan)
        for tile in reader.read(Collect, filler.coordinates) or ():
            coordinates[tile.rows] = tile.values
        return ColumnFiller(coordinates, filler.patterns)

    def scaled(self, request: Request) -> Request:
        if self.scale is None:
            return request
        return request._replace(
            standardize=False, weights=np.isnan(self.constants) * request.weights / self.scale
        )

    def for_solver(self, request: Request) -> Request:
        """What to ask of the filled data, so that the ``finished`` model is as requested."""
        if request.cross_validates:
            return self.scaled(request)._replace(n_components=self.k)
        if not (self.model and request.fraction):
            return self.scaled(request)
        whole = as_if_complete(self.model).total_variance / self.model.total_variance
        rest = 0.99 * (1 - request.fraction) * whole / understatement(self.model)[-1]
        return self.scaled(request)._replace(n_components=max(1 - rest, request.fraction))

    def finished(self, solved: Decomposition, request: Request) -> Decomposition:
        if self.model is None:
            return solved
        solved, own = restored(solved, understatement(self.model)), solved.preprocessing
        if self.scale is not None:
            constants = self.constants[own.columns]
            own = dataclasses.replace(
                own,
                mean=np.where(np.isnan(constants), own.mean, constants),
                scale=self.scale[own.columns],
                weights=request.weights[own.columns],
            )
        reached = request.fraction and solved.shares.sum() >= request.fraction
        return dataclasses.replace(
            solved.truncated(request.fraction) if reached else solved, preprocessing=own
        )


def fill_gaps(reader: Reader, problem: Problem, strategy: Strategy, solver_passes: int) -> Filling:
    """Run EM, leaving the solver its share of ``max_passes``."""
    request, seen = problem.request, reader.read(ObservedFold)
    if seen is None or not (seen.filled or request.cross_validates):
        return Filling()
    spare = solver_passes + strategy.by_feature * reader.passes_per_read()
    directions = Directions((seen.counts > 0) & (request.weights > 0), request.seed)
    scale, axes = seen.scale if request.standardize else None, np.empty((0, problem.p))
    state = Filling(
        None,
        seen.filled,
        scale,
        axes,
        request.k or FIRST_GUESS,
        constants=np.where(seen.varies, np.nan, seen.means),
    )
    em = _EM(problem, strategy, seen, directions, spare)
    if request.cross_validates:
        state = _cross_validated(em, reader, state)
        if not seen.filled:
            return Filling(k=state.k, validation=state.validation)
    return em.run(state, reader, STEADY)


class _EM(NamedTuple):
    problem: Problem
    strategy: Strategy
    seen: Observed
    directions: Directions
    spare: int
    """Passes to leave for what follows."""

    def run(self, state: Filling, reader: Reader, steady: float) -> Filling:
        """One step at least."""
        for _ in range(_MOST_PASSES):
            if not self.problem.request.k:
                self.strategy.require_room_for(state.k)
            state = _step(state, reader, self.problem, self.seen, self.directions)
            if state.change <= steady or not reader.can_read(spare=self.spare):
                return state
        raise ToleranceError("Filling the gaps does not settle. Ask for fewer components.")


def _cross_validated(em: _EM, reader: Reader, start: Filling) -> Filling:
    """The state of the count that predicts hidden values best. Each goes on from the one before."""
    request, each = em.problem.request, reader.passes_per_read()
    hiding = Hiding.of(reader, em.seen, request.seed)
    hidden = reader.with_stage(hiding)
    trial = em._replace(seen=hidden.read(ObservedFold) or em.seen, spare=em.spare + 2 * each)
    weights = np.nan_to_num(request.weights) * em.directions.active
    unit = weights / np.sqrt(np.mean(weights[em.directions.active] ** 2))
    unit /= em.seen.scale if request.standardize else 1
    state, best, errors = start._replace(k=0), start, dict[int, float]()
    while not errors or (_may_improve(errors) and reader.can_read(spare=trial.spare)):
        state = trial.run(state._replace(k=max(state.k + 1, int(1.2 * state.k))), hidden, _ROUGH)
        assert state.model is not None
        if errors and len(state.model.axes) < state.k:  # the data has no more
            break
        errors[state.k] = error_of(reader, hiding, state.model, unit)
        if len(errors) == 1 or errors[state.k] * _TIE < errors[best.k]:
            best = state
    cut_short = _may_improve(errors) and not reader.can_read(spare=trial.spare)
    return best._replace(validation=tuple(errors.items()), history=(), cut_short=cut_short)


def _may_improve(errors: dict[int, float]) -> bool:
    """The error has bumps on its way down, so only a clear rise or a long flat ends the search."""
    least = min(errors.values())
    flat_from = min(k for k, error in errors.items() if error <= _FLAT * least)
    has_risen = min(list(errors.values())[-3:]) > _RISE * least
    return not has_risen and max(errors) < min(5 * flat_from + 5, flat_from + 40)


def _step(
    state: Filling, reader: Reader, problem: Problem, seen: Observed, directions: Directions
) -> Filling:
    request, share = state.scaled(problem.request), seen.share(directions.active)
    means = np.where(seen.counts, seen.means, np.nan)
    filler = RowFiller(state.ahead) if state.ahead else MeanFiller(means)
    axes = directions.orthonormalise(directions.padded(state.axes, block_width(state.k)))
    moments, found = _power_step(problem.samples.weighed(reader.with_stage(filler)), request, axes)
    scaling, k, most = request.scaling(moments), state.k, state.most_k
    if fraction := request.fraction or (DEFAULT_FRACTION if request.whole_spectrum else None):
        k = int(min(count_for(fraction, found.variances, scaling.total), most))
        # Once the fraction is reached the count may only fall, or it could swing for ever.
        most = k if found.variances.sum() >= fraction * scaling.total else most
    # More components than a row or column has values would fit them all, and leave no noise.
    fewer = request._replace(n_components=max(1, min(k, int(share * scaling.max_rank))))
    model = dataclasses.replace(assemble(found, moments, fewer), observed=share)
    ahead, run = momentum.ahead(state.model, state.ahead, model, state.run)
    return state._replace(
        model=model,
        ahead=ahead,
        run=run,
        scale=None if state.scale is None else _complete_scale(model, moments, request, seen),
        axes=spread_columns(found.axes, moments.columns, len(request.weights)),
        k=k,
        most_k=most,
        change=_change(state.ahead, model),
        history=(*state.history, float(model.variances.sum())),
    )


def _power_step(reader: Reader, request: Request, axes: np.ndarray) -> tuple[Moments, Spectrum]:
    """The moments of the filled rows, and Nyström's C Q (Qᵀ C Q)⁻¹ Qᵀ C for their covariance C."""
    probes = axes * np.nan_to_num(request.weights)
    probes /= np.abs(probes).max()
    moments, product = survey(reader, request, probes)
    values, mixing = top_eigenpairs(probes[:, moments.columns] @ product.T)
    sound = values > 100 * EPS * values[0]
    rows = (mixing[sound] / np.sqrt(values[sound])[:, None]) @ product
    deviations, axes = singular_pairs(rows * request.scaling(moments).to_covariance)
    return moments, Spectrum(deviations**2, axes, np.zeros_like(deviations))


def _complete_scale(
    model: Decomposition, moments: Moments, request: Request, seen: Observed
) -> np.ndarray:
    """Each feature's standard deviation, had its gaps been observed.

    ``moments`` are the filled features'. Their residuals come from the observed values alone.
    """
    factors, squares, own = understatement(model), model.axes**2, model.preprocessing
    residual = np.maximum(request.scaling(moments).variances - model.variances @ squares, 0)
    growth = (
        factors[-1] * model.observed * (seen.n - 1) / np.maximum(seen.counts[own.columns] - 1, 1)
    )
    hidden = ((factors[:-1] - 1) * model.variances) @ squares + (growth - 1) * residual
    filled = moments.squares / moments.mass.degrees_of_freedom * own.factor**2
    spread = own.full_width(own.back(np.sqrt(np.maximum(filled + hidden, 0))))
    return np.where(seen.varies & (spread > 0), spread, seen.scale)


def _change(before: Decomposition | None, after: Decomposition) -> float:
    if before is None or len(before.variances) != len(after.variances):
        return math.inf
    before, after = as_if_complete(before), as_if_complete(after)
    old, new = (np.append(model.variances, model.residual_variance) for model in (before, after))
    # The constant lets data of exactly low rank stop, whose residual falls without end.
    return float(np.max(np.abs(new - old) / (new + 1e-8 * after.total_variance)))
