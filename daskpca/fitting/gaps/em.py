"""The steps of EM: each fills the gaps from one model, in one pass, and makes the next."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskpca.engine import Reader
from daskpca.engine.executors.blas import blas_shared_by
from daskpca.errors import ToleranceError
from daskpca.fitting.gaps import momentum
from daskpca.fitting.gaps.baseline import BaselineSums, refitted
from daskpca.fitting.gaps.cost import keeps_coordinates, n_probes
from daskpca.fitting.gaps.expectation import Expectation, ExpectationFold, Guess, Misses
from daskpca.fitting.gaps.hidden_values import Hiding
from daskpca.fitting.gaps.predictor import Level, Predictor
from daskpca.fitting.gaps.spectrum import filled_moments, filled_spectrum
from daskpca.model import posterior, precision
from daskpca.model.baseline import Baseline
from daskpca.model.decomposition import Decomposition, Spectrum, assemble
from daskpca.model.gaps import as_if_complete, understatement
from daskpca.model.harmonics import N_WAVES
from daskpca.model.preprocessing import Scaling
from daskpca.model.request import Request, count_for
from daskpca.numerics.linalg import Directions
from daskpca.numerics.moments import Moments
from daskpca.numerics.observed import Observed
from daskpca.solvers.base import Strategy
from daskpca.solvers.problem import Problem

STEADY = 1e-3
"""EM stops once a pass changes the residual variance, and every kept one, by less than this."""
DEFAULT_FRACTION = 0.95
"""The share of the variance that gaps are filled from, if no number of components is given."""

_MAX_PASSES = 1000


class State(NamedTuple):
    """The state of EM between two passes."""

    k: int
    """How many components are sought."""
    baseline: Baseline | None
    scale: np.ndarray | None
    """Each feature's scale, if standardised. The solver's would be low: filled values vary less."""
    model: Decomposition | None = None
    """The model of the data as the last pass filled it."""
    ahead: Decomposition | None = None
    """That model moved on along its last step. The next pass fills from this."""
    streak: int = 0
    """How many steps in a row have gone the same way."""
    axes: np.ndarray | None = None
    """The model's axes, and some spare ones."""
    most_k: float = math.inf
    """The count that a fraction of the variance may no longer exceed."""
    predictor: Predictor | None = None
    """What the last pass filled from."""
    coordinates: np.ndarray | None = None
    """Each sample's coordinates in the last pass, if they are kept; NaN if it has no data."""
    misses: Misses | None = None
    """The errors of the last pass at the hidden values."""
    coordinate_sums: BaselineSums | None = None
    """The last pass's sums for each group of samples, if there is a baseline."""
    change: float = math.inf
    """The most that the last pass changed a variance, relative to it."""
    history: tuple[float, ...] = ()


@dataclass(frozen=True)
class EM:
    """The EM algorithm for one problem, with all that stays the same from step to step."""

    reader: Reader
    problem: Problem
    strategy: Strategy
    seen: Observed
    """The moments of the values that are not hidden, less the first baseline."""
    columns: np.ndarray
    """The features that have data."""
    spare: int
    """How many passes to leave for what follows."""
    hiding: Hiding | None = None

    def run(self, state: State) -> State:
        """Step until a pass changes little or ``max_passes`` is reached, and return that state."""
        for _ in range(_MAX_PASSES):
            state = self.step(state)
            if state.change <= STEADY or not self.reader.can_read(spare=self.spare):
                return state
        raise ToleranceError("Filling the gaps does not settle. Ask for fewer components.")

    def most_components(self, baseline: Baseline | None) -> int:
        """Return the most components that the observed values can bear.

        More than a row or a column has values would fit them all, and leave no noise.
        """
        rank = min(self.seen.n - self._spent(baseline), int(self._first_scaling.active.sum()))
        return max(1, int(self._observed_share(baseline) * rank))

    def predictor(self, state: State, model: Decomposition, dtype: type = np.float64) -> Predictor:
        """Return the predictor of one of the state's models."""
        own = model.preprocessing
        level = Level(own.full_width(own.mean), state.baseline, self.problem.timing)
        return Predictor.of(model, level, self.seen.scale, dtype)

    def step(self, state: State) -> State:
        """Return the state after one more pass."""
        if not self.problem.request.k:
            self.strategy.require_room_for(state.k)
        # BLAS threads spin for a while after a product, and would take cores from the next pass.
        with blas_shared_by(2):
            guess = self._guess(state)
        found = self.reader.read(ExpectationFold, guess)
        assert found is not None
        with blas_shared_by(2):
            return self._next_state(state, guess, found)

    def _next_state(self, state: State, guess: Guess, found: Expectation) -> State:
        """Return the state that follows from a pass's sums. This is the M step."""
        request = self._request(state.scale)
        moments = filled_moments(found.filled, guess.predictor)
        scaling = request.scaling(moments)
        spectrum = filled_spectrum(found.filled, guess, scaling)

        k, most_k = _count(state, request, spectrum, scaling)
        baseline = state.baseline
        if found.residual_sums is not None and found.coordinate_sums is not None:
            baseline = refitted(guess.predictor, found.residual_sums, found.coordinate_sums)
        model = self._model(spectrum, moments, request, k, baseline)
        ahead, streak = momentum.ahead(state.model, state.ahead, model, state.streak)
        scale = None if state.scale is None else self._complete_scale(model, moments, scaling)
        return State(
            k=k,
            baseline=baseline,
            scale=scale,
            model=model,
            ahead=ahead,
            streak=streak,
            axes=spectrum.axes,
            most_k=most_k,
            predictor=guess.predictor,
            coordinates=self._coordinates(found),
            misses=found.misses,
            coordinate_sums=found.coordinate_sums,
            change=_change(state.ahead, model),
            history=(*state.history, float(model.variances.sum())),
        )

    def _guess(self, state: State) -> Guess:
        """Return what the next pass needs: how to fill the gaps, and which vectors to multiply."""
        if state.ahead is None:
            first = self._first_scaling
            means = first.full_width(self.seen.means[self.columns])
            level = Level(means, state.baseline, self.problem.timing)
            predictor = Predictor.without_axes(first, first.total, level, self.seen.scale)
        else:
            in_float32 = precision.suffices_for_filling(state.ahead, self.problem.values)
            predictor = self.predictor(state, state.ahead, np.float32 if in_float32 else np.float64)
        start = None
        iterates = len(predictor.axes) > posterior.FEW_COMPONENTS
        if iterates and state.predictor is not None and state.coordinates is not None:
            start = predictor.carried_over(np.nan_to_num(state.coordinates), state.predictor)
        return Guess(
            predictor=predictor,
            probes=self._probes(state).astype(predictor.axes.dtype, copy=False),
            weights=self.problem.samples.weights,
            hiding=self.hiding,
            start=start,
            returns_coordinates=keeps_coordinates(self.problem) and len(predictor.axes) > 0,
        )

    def _probes(self, state: State) -> np.ndarray:
        """Return the last pass's axes, with random ones if more are needed."""
        count = n_probes(state.k, self.problem.request)
        axes = np.empty((0, len(self.columns))) if state.axes is None else state.axes[:count]
        missing = min(count, self._directions.size, self.seen.n) - len(axes)
        if missing <= 0:
            return axes
        more = self._directions.orthonormalise(self._directions.random(missing), axes)
        return np.concatenate([axes, more])

    def _request(self, scale: np.ndarray | None) -> Request:
        """Return the request for the filled departures. A baseline replaces their centring."""
        request = with_scale(self.problem.request, scale, self.seen.varies)
        return request if self.problem.timing is None else request._replace(center=False)

    @cached_property
    def _first_scaling(self) -> Scaling:
        """The scaling for the observed values. It raises if they cannot be decomposed."""
        seen, columns = self.seen, self.columns
        squares = (seen.squares * seen.varies)[columns]
        moments = Moments(seen.n, columns, seen.means[columns], np.zeros(len(columns)), squares)
        request = self.problem.request
        scale = seen.scale if request.standardize else None
        return with_scale(request, scale, seen.varies).checked_scaling(moments)

    @cached_property
    def _directions(self) -> Directions:
        return Directions(self._first_scaling.active, self.problem.request.seed)

    def _spent(self, baseline: Baseline | None) -> int:
        """Return how many values of a complete feature its mean, or its baseline, uses up."""
        return int(_terms(baseline, self.columns).max())

    def _observed_share(self, baseline: Baseline | None) -> float:
        """Return the share of the values that are observed, beyond those that the means use up."""
        active = self._first_scaling.active
        spare = (self.seen.counts[self.columns] - _terms(baseline, self.columns))[active].clip(0)
        if_complete = (self.seen.n - self._spent(baseline)) * active.sum()
        return min(float(max(spare.sum(), 1) / max(if_complete, 1)), 1.0)

    def _model(
        self,
        spectrum: Spectrum,
        moments: Moments,
        request: Request,
        k: int,
        baseline: Baseline | None,
    ) -> Decomposition:
        """Return the model of the filled data, with at most k components."""
        k = min(k, self.most_components(baseline))
        model = assemble(spectrum, moments, request._replace(n_components=k))
        # The noise is spread over only as many directions as the baseline leaves.
        n_samples = max(moments.n + 1 - self._spent(baseline), 2)
        return dataclasses.replace(
            model,
            preprocessing=dataclasses.replace(model.preprocessing, n_samples=n_samples),
            observed=self._observed_share(baseline),
        )

    def _complete_scale(
        self, model: Decomposition, moments: Moments, scaling: Scaling
    ) -> np.ndarray:
        """Return each feature's standard deviation, had its gaps been observed."""
        seen, own = self.seen, model.preprocessing
        factors = understatement(model)
        squares = model.axes**2
        residual = np.maximum(scaling.variances - model.variances @ squares, 0)
        # A feature's residual comes from its observed values alone.
        observed = np.maximum(seen.counts[self.columns] - 1, 1) / (seen.n - 1)
        growth = factors[-1] * model.observed / observed
        hidden = ((factors[:-1] - 1) * model.variances) @ squares + (growth - 1) * residual
        filled = moments.squares / moments.mass.degrees_of_freedom * own.factor**2
        spread = own.full_width(own.back(np.sqrt(np.maximum(filled + hidden, 0))))
        # What EM's baseline leaves of a feature may be only rounding, which must not be enlarged.
        return np.where(seen.varies & (spread > 1e-6 * seen.scale), spread, seen.scale)

    def _coordinates(self, found: Expectation) -> np.ndarray | None:
        """Return a pass's coordinates with a row for every sample, or None if it gave none."""
        if not found.coordinates:
            return None
        width = found.coordinates[0][1].shape[1]
        coordinates = np.full((self.reader.matrix.nominal_n, width), np.nan)
        for rows, values in found.coordinates:
            coordinates[rows] = values
        return coordinates


def with_scale(request: Request, scale: np.ndarray | None, varies: np.ndarray) -> Request:
    """Return the request with a known scale as weights, in the place of standardising.

    Constant features get weight 0, since standardising would leave them out.
    """
    if scale is None:
        return request
    return request._replace(standardize=False, weights=varies * request.weights / scale)


def _terms(baseline: Baseline | None, columns: np.ndarray) -> np.ndarray:
    """Return how many numbers the mean or the baseline has, for each of these features."""
    if baseline is None:
        return np.ones(len(columns), dtype=int)
    each = 1 if baseline.harmonics is None else 1 + N_WAVES
    slopes = 1 if len(baseline.trend) else 0
    return each * (~np.isnan(baseline.means)).sum(axis=0)[columns] + slopes


def _count(
    state: State, request: Request, spectrum: Spectrum, scaling: Scaling
) -> tuple[int, float]:
    """Return how many components are sought next, and the most that may ever be."""
    fraction = DEFAULT_FRACTION if request.whole_spectrum else request.fraction
    if fraction is None:
        return state.k, state.most_k
    k = int(min(count_for(fraction, spectrum.variances, scaling.total), state.most_k))
    if spectrum.variances.sum() < fraction * scaling.total:
        return k, state.most_k
    # Once the fraction is reached the count may only fall, or it could swing for ever.
    return k, k


def _change(before: Decomposition | None, after: Decomposition) -> float:
    """Return the largest relative change of the residual variance, or of a kept one."""
    if before is None or len(before.variances) != len(after.variances):
        return math.inf
    before, after = as_if_complete(before), as_if_complete(after)
    old = np.append(before.variances, before.residual_variance)
    new = np.append(after.variances, after.residual_variance)
    # The constant lets data of exactly low rank stop, whose residual falls without end.
    return float(np.max(np.abs(new - old) / (new + 1e-8 * after.total_variance)))
