"""Index arithmetic: which places of an array are wanted, and which chunks hold them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Region = tuple[slice, ...]
"""A slice for each axis."""
Indices = range | np.ndarray
"""The places along one axis: a range of neighbours, or any others in an array."""
Places = tuple[Indices, ...]
"""For each axis, the places along it. All their combinations are meant."""
Lengths = int | tuple[int, ...]
"""Along one axis, the length of the chunks or, where they differ, the length of each."""


def places_of(region: Region, shape: Sequence[int]) -> Places:
    """Return the places of a region of an array of this shape."""
    ranges = (range(*own.indices(size)) for own, size in zip(region, shape, strict=True))
    return tuple(map(compact_indices, ranges))


def everywhere(shape: Sequence[int]) -> Places:
    """Return all the places of an array of this shape."""
    return tuple(map(range, shape))


def compact_indices(places: Indices) -> Indices:
    """Return indices as a range if they are neighbours in rising order, and otherwise an array."""
    if not len(places):
        return range(0)
    if isinstance(places, range):
        return places if places.step == 1 else compact_indices(as_array(places))
    if (np.diff(places) == 1).all():
        return range(int(places[0]), int(places[-1]) + 1)
    return places.astype(np.intp, copy=False)


def as_array(indices: Indices) -> np.ndarray:
    return (
        np.arange(indices.start, indices.stop, indices.step)
        if isinstance(indices, range)
        else indices
    )


def as_index(indices: Indices) -> slice | np.ndarray:
    """Return indices in a form that NumPy takes: a slice if possible, since that copies nothing."""
    return slice(indices.start, indices.stop) if isinstance(indices, range) else indices


def picked(indices: Indices, some: Indices) -> Indices:
    """Return ``indices[some]``."""
    if isinstance(indices, range):
        return shifted(some, indices.start)
    return compact_indices(indices[as_index(some)])


def shifted(indices: Indices, by: int) -> Indices:
    """Return ``indices + by``."""
    return (
        range(indices.start + by, indices.stop + by) if isinstance(indices, range) else indices + by
    )


def one_after_another(several: Sequence[Indices]) -> Indices:
    """Return the concatenation of several sets of indices."""
    return compact_indices(np.concatenate([as_array(indices) for indices in several]))


def are_same(first: Indices, second: Indices) -> bool:
    if isinstance(first, range) and isinstance(second, range):
        return first == second
    return np.array_equal(as_array(first), as_array(second))


def extent_of(indices: Indices) -> range:
    """Return the shortest range that holds all the indices."""
    return (
        indices if isinstance(indices, range) else range(int(indices.min()), int(indices.max()) + 1)
    )


def take_places(values: np.ndarray, places: Places) -> np.ndarray:
    """Return these places of an array in memory. Slices are taken first, as they copy nothing."""
    values = values[tuple(as_index(at) if isinstance(at, range) else slice(None) for at in places)]
    for axis, indices in enumerate(places):
        if not isinstance(indices, range):
            values = values.take(indices, axis)
    return values


def put_places(out: np.ndarray, places: Places, values: object) -> None:
    """Write values, or one value, into these places of an array."""
    if sum(not isinstance(indices, range) for indices in places) > 1:
        out[np.ix_(*map(as_array, places))] = values
    else:
        out[tuple(map(as_index, places))] = values


class Overlap(NamedTuple):
    """Along one axis, what a chunk and some wanted places share."""

    chunk: int
    in_chunk: Indices
    in_wanted: Indices


def overlaps(wanted: Indices, lengths: Lengths) -> list[Overlap]:
    """Return the overlap with each chunk that holds a wanted place, in the order of the chunks."""
    if not len(wanted):
        return []
    if isinstance(wanted, range) and isinstance(lengths, int):
        return _overlaps_of_range(wanted, lengths)
    places = as_array(wanted)
    chunks, within = _chunks_of(places, lengths)
    order = np.argsort(chunks, kind="stable")
    groups = np.split(order, 1 + np.flatnonzero(np.diff(chunks[order])))
    return [
        Overlap(int(chunks[own[0]]), compact_indices(within[own]), compact_indices(own))
        for own in groups
    ]


def _overlaps_of_range(wanted: range, length: int) -> list[Overlap]:
    found = []
    for chunk in range(wanted.start // length, (wanted.stop - 1) // length + 1):
        origin = chunk * length
        shared = range(max(wanted.start, origin), min(wanted.stop, origin + length))
        found.append(Overlap(chunk, shifted(shared, -origin), shifted(shared, -wanted.start)))
    return found


def _chunks_of(places: np.ndarray, lengths: Lengths) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each place, the number of its chunk and its place within that."""
    if isinstance(lengths, int):
        return np.divmod(places, lengths)
    starts = np.cumsum([0, *lengths])
    chunks = np.searchsorted(starts, places, side="right") - 1
    return chunks, places - starts[chunks]


def start_of(chunk: int, lengths: Lengths) -> int:
    """Return the first place of the chunk of this number."""
    return chunk * lengths if isinstance(lengths, int) else sum(lengths[:chunk])


def lengths_within(indices: Indices, lengths: Lengths) -> Lengths:
    """Return the chunk lengths of a selection: a chunk starts wherever the stored one changes."""
    if lengths == 1 or not len(indices):
        return 1
    if isinstance(indices, range) and isinstance(lengths, int):
        if indices.start % lengths == 0:
            return min(lengths, len(indices))
        return tuple(len(one.in_chunk) for one in _overlaps_of_range(indices, lengths))
    chunks, _ = _chunks_of(as_array(indices), lengths)
    edges = [0, *(1 + np.flatnonzero(np.diff(chunks))).tolist(), len(indices)]
    return tuple(stop - start for start, stop in itertools.pairwise(edges))


def count_returns(indices: Indices, lengths: Lengths) -> int:
    """Return how often the indices come back to a chunk that they have left."""
    if isinstance(indices, range):
        return 0
    chunks, _ = _chunks_of(indices, lengths)
    return 1 + int(np.count_nonzero(np.diff(chunks))) - len(np.unique(chunks))
