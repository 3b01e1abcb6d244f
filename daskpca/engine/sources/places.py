"""Index arithmetic: which places of an array are wanted, and which chunks hold them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Region = tuple[slice, ...]
Line = range | np.ndarray
"""Places along one axis: a range of neighbours, or any others in an array."""
Places = tuple[Line, ...]
"""For each axis, the places along it. All their combinations are meant."""
Lengths = int | tuple[int, ...]
"""Along one axis, the length of the chunks or, where they differ, the length of each."""


def places_of(region: Region, shape: Sequence[int]) -> Places:
    ranges = (range(*part.indices(size)) for part, size in zip(region, shape, strict=True))
    return tuple(map(as_line, ranges))


def everywhere(shape: Sequence[int]) -> Places:
    return tuple(map(range, shape))


def as_line(places: Line) -> Line:
    """A range if the places are neighbours in rising order, and otherwise an array."""
    if not len(places):
        return range(0)
    if isinstance(places, range):
        return places if places.step == 1 else as_line(as_array(places))
    if (np.diff(places) == 1).all():
        return range(int(places[0]), int(places[-1]) + 1)
    return places.astype(np.intp, copy=False)


def as_array(line: Line) -> np.ndarray:
    return np.arange(line.start, line.stop, line.step) if isinstance(line, range) else line


def as_index(line: Line) -> slice | np.ndarray:
    """What NumPy takes these places by, without a copy if it can."""
    return slice(line.start, line.stop) if isinstance(line, range) else line


def picked(line: Line, some: Line) -> Line:
    """Some of a line's places, by their numbers within it."""
    if isinstance(line, range):
        return shifted(some, line.start)
    return as_line(line[as_index(some)])


def shifted(line: Line, by: int) -> Line:
    return range(line.start + by, line.stop + by) if isinstance(line, range) else line + by


def one_after_another(lines: Sequence[Line]) -> Line:
    return as_line(np.concatenate([as_array(line) for line in lines]))


def are_same(first: Line, second: Line) -> bool:
    if isinstance(first, range) and isinstance(second, range):
        return first == second
    return np.array_equal(as_array(first), as_array(second))


def extent_of(line: Line) -> range:
    """The shortest range that holds all of a line."""
    return line if isinstance(line, range) else range(int(line.min()), int(line.max()) + 1)


def take_places(values: np.ndarray, places: Places) -> np.ndarray:
    """These places of an array in memory. The axes that a slice cuts go first, as that is free."""
    values = values[tuple(as_index(at) if isinstance(at, range) else slice(None) for at in places)]
    for axis, line in enumerate(places):
        if not isinstance(line, range):
            values = values.take(line, axis)
    return values


def put_places(out: np.ndarray, places: Places, values: object) -> None:
    """Write values, or one value, into these places of an array."""
    if sum(not isinstance(line, range) for line in places) > 1:
        out[np.ix_(*map(as_array, places))] = values
    else:
        out[tuple(map(as_index, places))] = values


class Overlap(NamedTuple):
    """Along one axis, what a chunk and some wanted places share."""

    chunk: int
    in_chunk: Line
    in_wanted: Line


def overlaps(wanted: Line, lengths: Lengths) -> list[Overlap]:
    """One for each chunk that holds any of the places, in the order of the chunks."""
    if not len(wanted):
        return []
    if isinstance(wanted, range) and isinstance(lengths, int):
        return _overlaps_of_range(wanted, lengths)
    places = as_array(wanted)
    chunks, within = _chunks_of(places, lengths)
    order = np.argsort(chunks, kind="stable")
    groups = np.split(order, 1 + np.flatnonzero(np.diff(chunks[order])))
    return [Overlap(int(chunks[own[0]]), as_line(within[own]), as_line(own)) for own in groups]


def _overlaps_of_range(wanted: range, length: int) -> list[Overlap]:
    found = []
    for chunk in range(wanted.start // length, (wanted.stop - 1) // length + 1):
        origin = chunk * length
        shared = range(max(wanted.start, origin), min(wanted.stop, origin + length))
        found.append(Overlap(chunk, shifted(shared, -origin), shifted(shared, -wanted.start)))
    return found


def _chunks_of(places: np.ndarray, lengths: Lengths) -> tuple[np.ndarray, np.ndarray]:
    """For each place, its chunk and its place within that."""
    if isinstance(lengths, int):
        return np.divmod(places, lengths)
    starts = np.cumsum([0, *lengths])
    chunks = np.searchsorted(starts, places, side="right") - 1
    return chunks, places - starts[chunks]


def start_of(chunk: int, lengths: Lengths) -> int:
    return chunk * lengths if isinstance(lengths, int) else sum(lengths[:chunk])


def lengths_within(line: Line, lengths: Lengths) -> Lengths:
    """The lengths of the runs of a line's places that lie in one chunk each."""
    if lengths == 1 or not len(line):
        return 1
    if isinstance(line, range) and isinstance(lengths, int):
        if line.start % lengths == 0:
            return min(lengths, len(line))
        return tuple(len(one.in_chunk) for one in _overlaps_of_range(line, lengths))
    chunks, _ = _chunks_of(as_array(line), lengths)
    edges = [0, *(1 + np.flatnonzero(np.diff(chunks))).tolist(), len(line)]
    return tuple(stop - start for start, stop in itertools.pairwise(edges))


def count_returns(line: Line, lengths: Lengths) -> int:
    """How often a line comes back to a chunk that it has left."""
    if isinstance(line, range):
        return 0
    chunks, _ = _chunks_of(line, lengths)
    return 1 + int(np.count_nonzero(np.diff(chunks))) - len(np.unique(chunks))
