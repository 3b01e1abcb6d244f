"""The search for the count of components that predicts hidden values best."""

import math
from typing import NamedTuple

import numpy as np

from daskpca.errors import TooLargeError
from daskpca.fitting.gaps.em import EM, STEADY, State

Errors = dict[int, float]
"""Of each count that was tried."""

_ONE_BY_ONE = 8  # up to this count, every one is tried
_MORE_FOR_ALL_VALUES = 1.4

# Ratios of errors
_TIE = 1.002
_FLAT = 1.005
_STEEP = 1.05
_RISE = 1.1


class Validation(NamedTuple):
    errors: tuple[tuple[int, float], ...] = ()
    """Each count that was tried, in ascending order, and its error."""
    cut_short: bool = False
    """Whether ``max_passes`` ended the search."""


def cross_validated(trial: EM, start: State) -> tuple[State, Validation]:
    """A state from which to fit the chosen count. ``trial`` is EM with some values hidden."""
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
    """The count, or a short stride from the largest so far if a long one would be refused."""
    try:
        trial.strategy.require_room_for(k)
    except TooLargeError:
        return min(k, math.ceil(1.2 * largest) or 1)
    return k


def _has_passes_left(trial: EM) -> bool:
    """A trial takes at least two."""
    return trial.reader.can_read(spare=trial.spare + trial.reader.passes_per_read())


def _tried(trial: EM, state: State) -> tuple[State, float]:
    """The state and its error, once a pass no longer lowers that."""
    state = trial.step(state)  # this one still fills from the earlier count
    error = math.inf
    while True:
        state = trial.step(state)
        previous, error = error, _rms_error(trial, state)
        has_settled = error * _TIE >= previous or state.change <= STEADY
        if has_settled or not trial.reader.can_read(spare=trial.spare):
            return state, error


def _rms_error(trial: EM, state: State) -> float:
    """The error at the hidden values: in the data's units or standardised, and weighted."""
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
    """The smallest count whose error is about the least."""
    least = min(errors.values())
    margin = _TIE if min(errors, key=errors.__getitem__) <= _ONE_BY_ONE else _FLAT
    return min(k for k, error in errors.items() if error <= margin * least)


def _for_all_values(errors: Errors) -> int:
    """The best count, or a larger one: all the values bear more than what the hiding leaves.

    Where the error drops sharply at the best count, the data has just so many components.
    """
    best = _best_count(errors)
    if best <= _ONE_BY_ONE or errors[max(k for k in errors if k < best)] > _STEEP * errors[best]:
        return best
    return round(_MORE_FOR_ALL_VALUES * best)


def _next_count(errors: Errors, most: int) -> int | None:
    """The count to try next: a stride beyond all so far, or else one beside the best."""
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
    """The error has bumps on its way down, so only a clear rise or a long flat ends the strides."""
    counts, flat_from = sorted(errors), _best_count(errors)
    has_risen = min(errors[k] for k in counts[-3:]) > _RISE * min(errors.values())
    return not has_risen and counts[-1] < min(5 * flat_from + 5, flat_from + 40)


def _after_a_stride(errors: Errors) -> int:
    """Twice the largest count while the error falls steeply, and otherwise 1.4 times."""
    last = max(errors)
    if last < _ONE_BY_ONE:
        return last + 1
    earlier = max(k for k in errors if k <= 0.75 * last)
    if errors[earlier] > _STEEP * errors[last]:
        return 2 * last
    return math.ceil(1.4 * last)
