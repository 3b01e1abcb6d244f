"""The loop that steps a subspace method until each wanted variance is within the tolerance."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from daskpca.errors import Message, Option, ToleranceError
from daskpca.model.decomposition import Spectrum
from daskpca.model.preprocessing import Scaling
from daskpca.model.request import FLOOR, Request, count_for
from daskpca.numerics.arrays import EPS, EPS32
from daskpca.numerics.linalg import Directions, project_out
from daskpca.numerics.subspace import Ritz, Rounding, Subspace
from daskpca.solvers.base import Strategy
from daskpca.solvers.problem import FIRST_GUESS, Problem
from daskpca.thresholds import thresholds

_SAFETY = 2  # a single vector's rounding is measured from few numbers
_MAX_STALLED = 100  # passes without progress
_OVER_FORECAST = 1.5  # steps that an iteration takes, for each one that its rate foretells
_PRODUCTS = 2.6  # flops for each vector and value, in the two products of a pass
_ORTHOGONALISING = 100  # flops for each entry of a vector, against each other vector
_CACHED_LENGTH = 30_000  # longer vectors leave the cache, and their tiles have few rows
_LONG_SLOWNESS = 2  # how much slower products with such vectors are
_SPARSE_SLOWNESS = 10  # how much slower a sparse product is, for each stored value


class TooSlowError(Exception):
    """An iteration needs more steps than its strategy's ``patience``."""


def assumptions(problem: Problem) -> tuple[str, ...]:
    """Return what the expected cost of an iteration rests on, in words for the plan."""
    decay = "the spectrum decays; a flat one takes more passes"
    if problem.request.fraction:
        return decay, f"about {problem.k} components reach the fraction"
    return (decay,)


def multiplying_flops(problem: Problem, steps: float, width: int, size: int) -> float:
    """Return the flops of ``steps`` products with ``width`` vectors of length ``size``."""
    each = _SPARSE_SLOWNESS if problem.matrix.sparse else problem.precision
    if size > _CACHED_LENGTH:
        each *= _LONG_SLOWNESS
    return steps * width * _PRODUCTS * each * problem.values


def orthogonalising_flops(steps: float, width: int, size: int) -> float:
    """Return the flops of keeping ``steps`` blocks of such vectors orthogonal."""
    return steps * _ORTHOGONALISING * width**2 * size


def products_flops(problem: Problem, steps: float, width: int, size: int) -> float:
    """Return the flops of multiplying by vectors, and of keeping the same ones orthogonal."""
    multiplying = multiplying_flops(problem, steps, width, size)
    return multiplying + orthogonalising_flops(steps, width, size)


class Operator(Protocol):
    """A symmetric matrix of trace 1 that costs one pass to multiply by."""

    @property
    def float32_pays(self) -> bool: ...

    def can_multiply(self) -> bool:
        """Return whether ``max_passes`` allows another product."""

    def __call__(self, rows: np.ndarray, float32: bool) -> tuple[np.ndarray, Rounding]:
        """Return the rows' product with the matrix, and the rounding in it."""


class State(NamedTuple):
    """The state of an iteration between two steps. Variances are shares of the total."""

    subspace: Subspace
    locked: Spectrum
    """Leading pairs that are exact, and are projected out of every product."""
    wanted: int
    """How many components are sought, with the locked ones."""
    float32: bool
    errors: np.ndarray = np.empty(0)
    """Bounds on the errors of the subspace's Ritz values."""
    history: tuple[float, ...] = ()
    """The variance that the wanted components captured after each step."""
    best_excess: float = math.inf
    """The lowest that the worst error has been, as a multiple of what is allowed."""
    stalled: int = 0
    """How many steps have passed since ``best_excess`` fell."""
    converged: bool = False


@dataclass(frozen=True)
class Iteration:
    """A run of a subspace method, restarted from its best vectors when something must change.

    There are three reasons: a fraction needs more components than are being sought; float32
    rounds too much; or the smallest wanted variance is lost in the rounding of the largest.
    Then the largest are locked and projected out, which removes their rounding with them.
    """

    method: type[Subspace]
    width_for: Callable[[int], int]
    operator: Operator
    directions: Directions
    request: Request
    strategy: Strategy
    scaling: Scaling

    def start(self, block: np.ndarray, guess: int = FIRST_GUESS) -> State:
        """Return the state before the first step, from a block of starting vectors.

        ``guess`` is how many components a fraction of the variance is expected to take.
        """
        request, most = self.request, self.scaling.max_rank
        asked = guess if request.fraction else (request.k or most)
        wanted = min(asked, most)
        locked = Spectrum(np.empty(0), np.empty((0, block.shape[1])), np.empty(0))
        return State(
            self._subspace(block, locked, wanted), locked, wanted, self.operator.float32_pays
        )

    def run(self, state: State) -> State:
        """Step until the tolerance is met or ``max_passes`` is reached, and return that state."""
        state = self.step(state)
        while not state.converged and self.operator.can_multiply():
            self._require_progress(state)
            state = self.step(state)
        return state

    def _require_progress(self, state: State) -> None:
        """Raise ``TooSlowError`` if the steps so far, or those still expected, cost too much."""
        patience = self.strategy.patience
        if len(state.history) > max(2 * patience, thresholds.least_patience):
            raise TooSlowError
        if state.best_excess < math.inf and not self.request.fraction:
            k = state.wanted - len(state.locked.axes)
            # The error bound hardly falls until near the end, so this forecasts all the steps.
            in_all = _OVER_FORECAST * state.subspace.ritz.steps_to_gain(state.best_excess, k)
            if in_all - len(state.history) > patience:
                raise TooSlowError

    def spectrum(self, state: State) -> Spectrum:
        """Return the leading eigenpairs, in the data's units."""
        variances, axes, errors, _ = self._with_locked(state, len(state.errors))
        # Locking does not remove the rounding that the largest components leave in the scores.
        errors = errors + 8 * EPS * np.sqrt(variances[0] * variances.clip(0))
        total = self.scaling.total
        history = tuple(total * captured for captured in state.history)
        return Spectrum(variances * total, axes, errors * total, history)

    def step(self, state: State) -> State:
        """Return the state after one product, with its errors, and restarted if that is due."""

        def product(rows: np.ndarray) -> tuple[np.ndarray, Rounding]:
            images, rounding = self.operator(rows, state.float32)
            project_out(images, state.locked.axes)
            return images, rounding

        subspace = state.subspace.step(product, self.directions, state.locked.axes)
        ritz = subspace.ritz
        bounds = ritz.error_bounds()
        errors = bounds + _rounding_of_each(ritz, state.float32)
        if state.float32:  # the measure misses what its two computations share, such as the shift
            errors += EPS32 / 4 * np.abs(ritz.values)
        k = self._count(state, ritz)
        wanted = self._wanted(state, ritz.values + bounds)
        excess = self._excess(state, ritz.values[:k], errors[:k])
        progressed = excess < 0.99 * state.best_excess
        # A first step cannot show what the start left out.
        is_trusted = ritz.exact or bool(state.history)
        after = state._replace(
            subspace=subspace,
            errors=errors,
            history=(*state.history, float(state.locked.variances.sum() + ritz.values[:k].sum())),
            best_excess=excess if progressed else state.best_excess,
            stalled=0 if progressed else state.stalled + 1,
            converged=excess <= 1 and wanted == state.wanted and is_trusted,
        )
        if after.converged or not self.operator.can_multiply():
            return after
        if not (len(state.errors) or ritz.exact):
            # Random vectors show far too little variance in their first step, and so would make
            # a fraction seem to need far too many components.
            wanted = state.wanted
        return self._restarted_if_due(after, wanted, (ritz.values + bounds)[:k])

    def _restarted_if_due(self, state: State, wanted: int, upper: np.ndarray) -> State:
        """Return the state, restarted if it must be; raise if the iteration is stuck.

        ``upper`` bounds the variances that must converge.
        """
        ritz = state.subspace.ritz
        k = len(upper)
        lost_in_rounding = (
            self._excess(state, upper, 2 * _rounding_of_each(ritz, state.float32)[:k]) > 1
        )
        if state.float32 and (lost_in_rounding or state.stalled > _MAX_STALLED // 10):
            return self._restarted(state._replace(float32=False), wanted, lock=0)
        if wanted > state.wanted:
            return self._restarted(state, wanted, lock=0)
        if lost_in_rounding:
            lock = self._lockable(state, k)
            if lock:
                return self._restarted(state, wanted, lock)
        if state.stalled > _MAX_STALLED or ritz.exact:
            template = (
                "The iteration stopped making progress short of {}. Use a solver that does not "
                "iterate, or a larger {}."
            )
            tol = Option("tol", self.request.tol)
            raise ToleranceError(Message.filled(template, tol, Option("tol")))
        return state

    def _restarted(self, state: State, wanted: int, lock: int) -> State:
        """Return a fresh state from the Ritz vectors, with the first ``lock`` of them locked."""
        locked = self._with_locked(state, lock)
        subspace = self._subspace(state.subspace.vectors()[lock:], locked, wanted)
        return State(subspace, locked, wanted, state.float32, history=state.history)

    def _subspace(self, block: np.ndarray, locked: Spectrum, wanted: int) -> Subspace:
        """Start the method from a block, cut or padded to the width that is needed."""
        width = min(self.width_for(wanted - len(locked.axes)), self.directions.size)
        if self.request.fraction:
            self.strategy.require_room_for(wanted)
        block = self.directions.orthonormalise(self.directions.padded(block, width), locked.axes)
        return self.method.start(block, self.directions.size - len(locked.axes))

    def _count(self, state: State, ritz: Ritz) -> int:
        """Return how many of the Ritz values must converge."""
        k = state.wanted - len(state.locked.axes)
        fraction = self.request.fraction
        if fraction is None:
            return k
        return count_for(fraction - state.locked.variances.sum(), ritz.values[:k], 1)

    def _wanted(self, state: State, upper: np.ndarray) -> int:
        """Return how many components to seek from now on.

        The number grows if even the ``upper`` bounds of the variances miss the fraction.
        """
        fraction = self.request.fraction
        if fraction is None:
            return state.wanted
        most = upper[: state.wanted - len(state.locked.axes)]
        short = fraction - state.locked.variances.sum() - most.sum()
        if short <= 8 * EPS:
            return state.wanted
        at_least = state.wanted + short / max(most[-1], EPS)
        return int(min(max(2 * state.wanted, 1.5 * at_least), self.scaling.max_rank))

    def _excess(self, state: State, values: np.ndarray, errors: np.ndarray) -> float:
        """Return the worst error, as a multiple of what is allowed."""
        largest = max(values[0], *state.locked.variances[:1], 0)
        allowed = self.request.allowed_error(values, largest)
        return float((errors / np.maximum(allowed, FLOOR**2 * largest)).max())

    def _lockable(self, state: State, k: int) -> int:
        """Return how many leading pairs can be locked. Inexact ones would leak into the rest."""
        ritz = state.subspace.ritz
        rounding = _rounding(state.subspace.ritz)
        count = min(int((ritz.values >= 1e-3 * ritz.values[0]).sum()), k - 1)
        while count and self._excess(state, ritz.values[:count], np.full(count, rounding)) > 1:
            count -= 1
        return count if ritz.exact or (ritz.residuals[:count] <= 4 * rounding).all() else 0

    def _with_locked(self, state: State, count: int) -> Spectrum:
        """Return the locked pairs, followed by the first ``count`` Ritz pairs."""
        locked, subspace = state.locked, state.subspace
        return Spectrum(
            np.concatenate([locked.variances, subspace.ritz.values[:count]]),
            np.concatenate([locked.axes, subspace.vectors()[:count]]),
            np.concatenate([locked.errors, state.errors[:count]]),
        )


def _rounding(ritz: Ritz) -> float:
    """Return how much rounding may have moved any of the Ritz values."""
    return ritz.rounding.overall + 32 * EPS * abs(ritz.values[0])


def _rounding_of_each(ritz: Ritz, float32: bool) -> np.ndarray:
    """Return how much rounding may have moved each Ritz value.

    In float32 that is the rounding in its own vector's products, plus a term of second order.
    """
    overall = np.full(len(ritz.values), _rounding(ritz))
    if not float32:
        return overall
    second_order = overall**2 / np.maximum(ritz.values, overall)
    return np.minimum(_SAFETY * ritz.rounding.each + second_order, overall)
