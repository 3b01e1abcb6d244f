"""Runs EM, and holds what a fit needs of it: how to fill the data, and to correct its model."""

import dataclasses
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.fitting.baselines import find_baseline
from daskpca.fitting.gaps.baseline import (
    BaselineSums,
    added_variance,
    completed,
    first_baseline,
    leaves_a_component,
    with_hidden_means,
)
from daskpca.fitting.gaps.em import EM, State, with_scale
from daskpca.fitting.gaps.hidden_values import Hiding
from daskpca.fitting.gaps.predictor import Filler, Predictor
from daskpca.fitting.gaps.validation import Validation, cross_validated
from daskpca.model import counts
from daskpca.model.baseline import Anomalies, Baseline, Timing
from daskpca.model.decomposition import Decomposition
from daskpca.model.gaps import as_if_complete, restored, understatement
from daskpca.model.request import Request
from daskpca.numerics.fold import Collect
from daskpca.numerics.observed import Observed, ObservedFold
from daskpca.solvers.base import Strategy
from daskpca.solvers.problem import FIRST_GUESS, Problem


class Filling(NamedTuple):
    """The outcome of EM. Without a model, there is nothing to fill."""

    baseline: Baseline | None = None
    """The baseline of the filled data, if anomalies are wanted."""
    model: Decomposition | None = None
    """EM's model of the filled data."""
    predictor: Predictor | None = None
    coordinates: np.ndarray | None = None
    """The coordinates of every sample, if they are known."""
    filled: float = 0.0
    """The share of the values that were gaps."""
    scale: np.ndarray | None = None
    """Each feature's scale, if standardised. The solver's would be low: filled values vary less."""
    constants: np.ndarray = np.empty(0)
    """The value of each feature that is constant, and NaN for the others."""
    k: int = FIRST_GUESS
    """The count that cross-validation chose."""
    change: float = 0.0
    """The most that the last pass changed a variance, relative to it."""
    history: tuple[float, ...] = ()
    validation: tuple[tuple[int, float], ...] = ()
    """Each count that was tried, and its error."""
    cut_short: bool = False
    """Whether ``max_passes`` ended those trials."""

    def applied_to(self, raw: Reader, by_feature: bool) -> Reader:
        """Return a reader of the data with its gaps filled, and no baseline subtracted yet.

        For whole columns, this takes a pass unless the samples' coordinates are known.
        """
        if self.predictor is None:
            return raw
        coordinates = self.coordinates
        if by_feature and coordinates is None:
            coordinates = np.full((raw.matrix.nominal_n, len(self.predictor.axes)), np.nan)
            for tile in raw.read(Collect, Filler(self.predictor, None).row_coordinates) or ():
                coordinates[tile.rows] = tile.values
        return raw.with_stage(Filler(self.predictor, coordinates, by_feature))

    def for_solver(self, request: Request) -> Request:
        """Return what to ask of the filled data, so that the ``finished`` model is as requested."""
        scaled = with_scale(request, self.scale, np.isnan(self.constants))
        if request.cross_validates:
            return scaled._replace(n_components=self.k)
        if self.model is None or request.fraction is None:
            return scaled
        whole = as_if_complete(self.model).total_variance / self.model.total_variance
        rest = 0.99 * (1 - request.fraction) * whole / understatement(self.model)[-1]
        return scaled._replace(n_components=max(1 - rest, request.fraction))

    def finished(self, solved: Decomposition, request: Request) -> Decomposition:
        """Return the solver's model of the filled data, with the variance that the gaps hide."""
        if self.model is None:
            return solved
        model = restored(solved, understatement(self.model))
        own = solved.preprocessing
        if request.fraction and model.shares.sum() >= request.fraction:
            model = model.truncated(request.fraction)
        if self.scale is None:
            return model
        constants = self.constants[own.columns]
        standardised = dataclasses.replace(
            own,
            mean=np.where(np.isnan(constants), own.mean, constants),
            scale=self.scale[own.columns],
            weights=request.weights[own.columns],
        )
        return dataclasses.replace(model, preprocessing=standardised)


def fill_gaps(raw: Reader, problem: Problem, strategy: Strategy, solver_passes: int) -> Filling:
    """Run EM on the data as it is stored, leaving the solver its share of ``max_passes``.

    If anomalies are wanted, their baseline is estimated too, and the result holds it.
    """
    request, timing = problem.request, problem.timing
    first = None
    if timing is not None:
        first = first_baseline(raw, timing._replace(weights=problem.samples.weights))
    seen = _observed(raw, first, timing)
    if seen is None or not seen.n:
        return Filling(first)

    if request.distribution:
        return _fill_counts(raw, problem, strategy, solver_passes, seen)
    return _fill(raw, problem, strategy, solver_passes, seen, first)


def _fill_counts(
    raw: Reader, problem: Problem, strategy: Strategy, solver_passes: int, seen: Observed
) -> Filling:
    """Run EM on counts. Their scales follow from the observed means, and act as weights."""
    assert problem.request.distribution is not None
    spread = np.sqrt(counts.variance_of(problem.request.distribution, seen.means))
    scale = np.where(spread > 0, spread, 1)
    weighted = dataclasses.replace(problem, request=with_scale(problem.request, scale, spread > 0))
    filling = _fill(raw, weighted, strategy, solver_passes, seen, None)
    if filling.model is None:
        return filling
    return filling._replace(scale=scale, constants=np.where(spread > 0, np.nan, seen.means))


def _fill(
    raw: Reader,
    problem: Problem,
    strategy: Strategy,
    solver_passes: int,
    seen: Observed,
    first: Baseline | None,
) -> Filling:
    """Run EM, after cross-validation if that is asked for, and return its outcome.

    ``seen`` holds the moments of the observed values, less the ``first`` baseline.
    """
    request, timing = problem.request, problem.timing
    # After EM, passes by feature need the samples' coordinates, and anomalies their baseline.
    later_reads = sum([strategy.by_feature, bool(timing)])
    spare = solver_passes + later_reads * raw.passes_per_read()
    em = EM(raw, problem, strategy, seen, np.flatnonzero(seen.counts), spare)
    state = State(request.k or FIRST_GUESS, first, seen.scale if request.standardize else None)
    validation = Validation()
    if request.cross_validates:
        state, validation = cross_validated(_with_hidden_values(em, first), state)
        if state.baseline is not None and first is not None:
            state = state._replace(baseline=with_hidden_means(state.baseline, first))

    filling = Filling(first, k=state.k)
    if seen.filled:
        filling = _filling_of(em.run(state), em)
    elif timing is not None and not timing.in_base.all():
        filling = filling._replace(baseline=_baseline(raw, problem, timing))
    return filling._replace(validation=validation.errors, cut_short=validation.cut_short)


def _baseline(reader: Reader, problem: Problem, timing: Timing) -> Baseline:
    """Return the baseline that was asked for, of data without gaps."""
    weighed = timing._replace(weights=problem.samples.weights)
    return find_baseline(reader, weighed, complete=True, by_feature=False)


def _observed(reader: Reader, baseline: Baseline | None, timing: Timing | None) -> Observed | None:
    """Return the moments of the observed values less any baseline, from one pass."""
    if baseline is not None and timing is not None:
        reader = reader.with_stage(Anomalies(baseline, timing))
    return reader.read(ObservedFold)


def _with_hidden_values(em: EM, first: Baseline | None) -> EM:
    """Return an EM for the trials, which does not see some values. This takes two passes."""
    hiding = Hiding.of(em.reader, em.seen, em.problem.request.seed)
    seen = _observed(em.reader.with_stage(hiding), first, em.problem.timing)
    assert seen is not None
    # A feature may be hidden altogether, and then stays at its mean.
    seen = seen._replace(means=np.where(seen.counts > 0, seen.means, em.seen.means))
    spare = em.spare + em.reader.passes_per_read()
    return dataclasses.replace(em, seen=seen, spare=spare, hiding=hiding)


def _filling_of(state: State, em: EM) -> Filling:
    """Return the outcome of EM's last state.

    It fills as the last pass did if that kept its coordinates, and otherwise from the last model.
    """
    assert state.model is not None and state.predictor is not None
    is_kept = state.coordinates is not None
    filling = Filling(
        model=state.model,
        predictor=state.predictor if is_kept else em.predictor(state, state.model),
        coordinates=state.coordinates,
        filled=em.seen.filled,
        scale=state.scale,
        constants=np.where(em.seen.varies, np.nan, em.seen.means),
        k=state.k,
        change=state.change,
        history=state.history,
    )
    if state.coordinate_sums is None:
        return filling
    return _with_baseline(filling, em, state.coordinate_sums)


def _with_baseline(filling: Filling, em: EM, samples: BaselineSums) -> Filling:
    """Return the filling with the wanted baseline, found in the filled data as in any other."""
    model, predictor = filling.model, filling.predictor
    timing = em.problem.timing
    assert model and predictor and predictor.level.baseline and timing
    of_em = completed(predictor.level.baseline, em.seen.scale)
    level = predictor.level._replace(baseline=of_em)
    filling = filling._replace(predictor=predictor._replace(level=level))
    filled = filling.applied_to(em.reader, by_feature=False)
    wanted = _baseline(filled, em.problem, timing)
    k = filling.k
    if em.problem.request.cross_validates and leaves_a_component(wanted, samples, model):
        k = min(k + 1, len(em.columns), em.seen.n)
    filling = filling._replace(baseline=wanted, k=k)
    if filling.scale is None:
        return filling
    scale = np.sqrt(filling.scale**2 + added_variance(wanted, of_em, samples, timing))
    return filling._replace(scale=np.where(em.seen.varies, scale, filling.scale))
