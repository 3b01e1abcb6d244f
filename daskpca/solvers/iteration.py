"""Drives an iterative method until each wanted variance is within the tolerance."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from daskpca.arrays import EPS, EPS_SINGLE
from daskpca.blocks import Reader
from daskpca.errors import ToleranceError, require_memory
from daskpca.linalg import Directions, project_out
from daskpca.request import FLOOR, Request, Scaling, count_for
from daskpca.result import Spectrum
from daskpca.solvers.ritz import Method, Ritz

FIRST_GUESS = 16
"""How many components are sought first, when a fraction of the variance is asked for."""

_PATIENCE = 100  # passes without progress


class Operator(Protocol):
    """A covariance of trace 1 that costs one pass to multiply by."""

    single: bool
    """Whether products are in float32. The iteration turns this off if they are too rough."""

    def __call__(self, rows: np.ndarray) -> tuple[np.ndarray, float]: ...


class Iteration:
    """Runs the method, and restarts it from its best vectors when something must change.

    There are three reasons: a fraction needs more components than are being sought; float32
    is too rough; or the smallest wanted variance is lost in the rounding of the largest. Then
    the largest are locked and projected out, which removes their rounding with them.
    """

    def __init__(
        self,
        method: Method,
        width_for: Callable[[int], int],
        operator: Operator,
        directions: Directions,
        reader: Reader,
        request: Request,
        scaling: Scaling,
        guess: int = FIRST_GUESS,
    ) -> None:
        self._method, self._width_for, self._operator = method, width_for, operator
        self._directions, self._reader, self._request = directions, reader, request
        self._total, self._max_rank = scaling.total, scaling.max_rank
        first = guess if request.fraction else request.k or scaling.max_rank
        self._wanted = min(first, scaling.max_rank)
        self._locked = Spectrum(np.empty(0), np.empty((0, len(directions.active))), np.empty(0))
        self._history: list[float] = []
        self.converged = False

    def run(self, start: list[np.ndarray]) -> Spectrum:
        """``start`` is emptied, so that its one array can be freed."""
        while True:
            ritz, errors, finished = self._stage(start)
            if finished:
                return self._in_own_units(self._with_locked(ritz, errors, len(ritz.values)))
            del ritz  # it holds the method's basis

    def _in_own_units(self, found: Spectrum) -> Spectrum:
        # Locking does not remove the rounding that the largest components leave in the scores.
        errors = found.errors + 8 * EPS * np.sqrt(found.variances[0] * found.variances.clip(0))
        total = self._total
        history = tuple(total * captured for captured in self._history)
        return Spectrum(found.variances * total, found.axes, errors * total, history)

    def _stage(self, start: list[np.ndarray]) -> tuple[Ritz, np.ndarray, bool]:
        """Step until finished, or until a restart is due; its start is then put in ``start``."""
        steps = self._method(
            self._product, self._block(start.pop()), self._directions, self._locked.axes
        )
        best, stalled = math.inf, 0
        for ritz in steps:
            bounds = ritz.error_bounds()
            rounding = ritz.rounding + 32 * EPS * abs(ritz.values[0])
            errors, k = bounds + rounding, self._count(ritz)
            # The measured rounding misses what its two computations share, such as the shift's.
            errors += self._operator.single * EPS_SINGLE / 4 * np.abs(ritz.values)
            self._history.append(float(self._locked.variances.sum() + ritz.values[:k].sum()))
            widened = self._widen_if_short(ritz, bounds)
            excess = self._excess(ritz.values[:k], errors[:k])
            # A single step cannot show what the start left out.
            self.converged = excess <= 1 and not widened and (ritz.exact or len(self._history) > 1)
            if self.converged or self._reader.passes >= (self._request.max_passes or math.inf):
                return ritz, errors, True
            best, stalled = (excess, 0) if excess < 0.99 * best else (best, stalled + 1)
            too_rough = self._excess((ritz.values + bounds)[:k], np.full(k, 2 * rounding)) > 1
            locking = 0
            if self._operator.single and (too_rough or stalled > _PATIENCE // 10):
                self._operator.single = False
            elif not widened and not (too_rough and (locking := self._lockable(ritz, rounding, k))):
                if stalled > _PATIENCE:
                    break
                continue
            start.append(ritz.vectors()[locking:])
            self._locked = self._with_locked(ritz, errors, locking)
            return ritz, errors, False
        raise ToleranceError(
            f"The iteration stopped making progress short of tol={self._request.tol:g}. "
            'Use solver="tsqr", or a larger tol.'
        )

    def _product(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        product, rounding = self._operator(rows)
        project_out(product, self._locked.axes)
        return product, rounding

    def _block(self, start: np.ndarray) -> np.ndarray:
        width = min(self._width_for(self._wanted - len(self._locked.axes)), self._directions.size)
        if self._request.fraction:  # only now is it known how many that takes
            require_memory(
                f"Seeking {self._wanted} components for n_components={self._request.fraction}",
                8 * 8 * width * start.shape[1],
                self._reader.machine.client_memory,
                "Ask for a smaller fraction, or for a count.",
            )
        if len(start) != width:
            start = np.concatenate(
                [start[:width], self._directions.random(max(0, width - len(start)))]
            )
        return self._directions.orthonormalise(start, self._locked.axes)

    def _count(self, ritz: Ritz) -> int:
        """How many of the Ritz values must converge."""
        k = self._wanted - len(self._locked.axes)
        if self._request.fraction is None:
            return k
        return count_for(self._request.fraction - self._locked.variances.sum(), ritz.values[:k], 1)

    def _widen_if_short(self, ritz: Ritz, bounds: np.ndarray) -> bool:
        if self._request.fraction is None or self._wanted == self._max_rank:
            return False
        most = (ritz.values + bounds)[: self._wanted - len(self._locked.axes)]
        missing = self._request.fraction - self._locked.variances.sum() - most.sum()
        if missing <= 8 * EPS:
            return False
        at_least = self._wanted + missing / max(most[-1], EPS)
        self._wanted = int(min(max(2 * self._wanted, 1.5 * at_least), self._max_rank))
        return True

    def _excess(self, values: np.ndarray, errors: np.ndarray) -> float:
        """The worst error, as a multiple of what is allowed."""
        largest = max(values[0], *self._locked.variances[:1], 0)
        allowed = np.maximum(self._request.allowed_error(values, largest), FLOOR**2 * largest)
        return float((errors / allowed).max())

    def _lockable(self, ritz: Ritz, rounding: float, k: int) -> int:
        """How many leading pairs can be locked: they must be exact, or they leak into the rest."""
        count = min(int((ritz.values >= 1e-3 * ritz.values[0]).sum()), k - 1)
        while count and self._excess(ritz.values[:count], np.full(count, rounding)) > 1:
            count -= 1
        return count if ritz.exact or (ritz.residuals[:count] <= 4 * rounding).all() else 0

    def _with_locked(self, ritz: Ritz, errors: np.ndarray, count: int) -> Spectrum:
        return Spectrum(
            np.concatenate([self._locked.variances, ritz.values[:count]]),
            np.concatenate([self._locked.axes, ritz.vectors()[:count]]),
            np.concatenate([self._locked.errors, errors[:count]]),
        )
