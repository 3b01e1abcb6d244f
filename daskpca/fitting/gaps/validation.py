"""The search for the count of components that predicts hidden values best."""

import math
from typing import NamedTuple

import numpy as np

from daskpca.errors import TooLargeError
from daskpca.fitting.gaps.em import EM, STEADY, State

Errors = dict[int, float]
"""The error at the hidden values, for each count that was tried."""

_ONE_BY_ONE = 8  # up to this count, every one is tried
_MORE_FOR_ALL_VALUES = 1.4

# Ratios of two errors
_TIE = 1.002  # below this, they count as equal
_FLAT = 1.005  # the same, among large counts
_STEEP = 1.05  # above this, the error is falling steeply
_RISE = 1.1  # above this, the error has clearly risen from its least


class Validation(NamedTuple):
    """The result of the search."""

    errors: tuple[tuple[int, float], ...] = ()
    """Each count that was tried, in ascending order, and its error."""
    cut_short: bool = False
    """Whether ``max_passes`` ended the search."""


def cross_validated(trial: EM, start: State) -> tuple[State, Validation]:
    """Return a state from which to fit the chosen count, and the errors of all that were tried.

    ``trial`` is EM with some values hidden.
    """
    most = trial.most_components(start.baseline)
    state = best = start
    errors: Errors = {}
    k: int | None = 1
    while k is not None and (not errors or _has_passes_left(trial)):
        if k < max(errors, default=0):  # the strides are over
            state = best
        k = _within_memory(trial, k, max(errors, default=0))
        state, errors[k] = _tried(trial, state._replace(k=k))
        if k == _best_count(errors):
            best = state
        k = _next_count(errors, most)

    chosen = min(_for_all_values(errors), max(errors))
    if chosen not in errors and _has_passes_left(trial):
        best, errors[chosen] = _tried(trial, best._replace(k=chosen))
    if chosen not in errors or errors[chosen] > _TIE * min(errors.values()):
        chosen = _best_count(errors)
    validation = Validation(tuple(sorted(errors.items())), cut_short=k is not None)
    return best._replace(k=chosen, history=()), validation


def _within_memory(trial: EM, k: int, largest: int) -> int:
    """Return k if it fits in memory, or else a short stride from the largest count so far."""
    try:
        trial.strategy.require_room_for(k)
    except TooLargeError:
        return min(k, math.ceil(1.2 * largest) or 1)
    return k


def _has_passes_left(trial: EM) -> bool:
    """Return whether ``max_passes`` allows another trial, which takes at least two passes."""
    return trial.reader.can_read(spare=trial.spare + trial.reader.passes_per_read())


def _tried(trial: EM, state: State) -> tuple[State, float]:
    """Step until a pass no longer lowers the error, and return that state and its error."""
    state = trial.step(state)  # this one still fills from the earlier count
    error = math.inf
    while True:
        state = trial.step(state)
        previous, error = error, _rms_error(trial, state)
        has_settled = error * _TIE >= previous or state.change <= STEADY
        if has_settled or not trial.reader.can_read(spare=trial.spare):
            return state, error


def _rms_error(trial: EM, state: State) -> float:
    """Return the weighted RMS error at the hidden values, in the data's units or standardised."""
    assert state.misses is not None and state.predictor is not None
    count = state.misses.counts.sum()
    if not count:
        raise ValueError("There are too few values to hide any. Give a number of components.")
    request = trial.problem.request
    weights = request.weights[trial.columns]
    factors = weights / np.sqrt(np.mean(weights[weights > 0] ** 2))
    if request.standardize:
        factors /= trial.seen.scale[trial.columns]
    return math.sqrt(state.misses.squares @ (factors / state.predictor.unit) ** 2 / count)


def _best_count(errors: Errors) -> int:
    """Return the smallest count whose error is about the least."""
    least = min(errors.values())
    count_of_least = min(errors, key=lambda k: errors[k])
    margin = _TIE if count_of_least <= _ONE_BY_ONE else _FLAT
    return min(k for k, error in errors.items() if error <= margin * least)


def _for_all_values(errors: Errors) -> int:
    """Return the best count or a larger one, to fit when no values are hidden.

    All the values bear more components than those that the hiding leaves. But where the error drops
    sharply at the best count, the data has just that many.
    """
    best = _best_count(errors)
    if best <= _ONE_BY_ONE or errors[max(k for k in errors if k < best)] > _STEEP * errors[best]:
        return best
    return round(_MORE_FOR_ALL_VALUES * best)


def _next_count(errors: Errors, most: int) -> int | None:
    """Return the count to try next: a stride beyond all so far, one beside the best, or None."""
    if max(errors) < most and _may_fall_further(errors):
        return min(_after_a_stride(errors), most)
    best = _best_count(errors)
    below = max((k for k in errors if k < best), default=best)
    if best - below > max(1, best / 8):
        return (below + best) // 2
    above = min((k for k in errors if k > best), default=best)
    if above - best > max(1, best / 2):
        return (best + above) // 2
    return None


def _may_fall_further(errors: Errors) -> bool:
    """Return whether larger counts are worth trying.

    The error has bumps on its way down, so only a clear rise or a long flat ends the strides.
    """
    counts = sorted(errors)
    flat_from = _best_count(errors)
    has_risen = min(errors[k] for k in counts[-3:]) > _RISE * min(errors.values())
    return not has_risen and counts[-1] < min(5 * flat_from + 5, flat_from + 40)


def _after_a_stride(errors: Errors) -> int:
    """Return the next larger count: twice the last while the error falls steeply, or 1.4 times.

    Small counts go up by one.
    """
    last = max(errors)
    if last < _ONE_BY_ONE:
        return last + 1
    earlier = max(k for k in errors if k <= 0.75 * last)
    if errors[earlier] > _STEEP * errors[last]:
        return 2 * last
    return math.ceil(1.4 * last)
