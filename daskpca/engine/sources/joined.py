"""Several sources as one, such as the files of a series."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from daskpca.engine.fetching.lookahead import looking_ahead
from daskpca.engine.fetching.requests import Request
from daskpca.engine.sources import places as arithmetic
from daskpca.engine.sources.base import (
    Marked,
    ScatteredSource,
    Source,
    StoredChunk,
    View,
    all_marked,
    lengths_along,
    longest,
)
from daskpca.engine.sources.origins import is_noting
from daskpca.engine.sources.places import Indices, Lengths, Places
from daskpca.numerics import buffers


def join(sources: Sequence[Source], axis: int) -> Source:
    """Return the sources, one after another along an axis.

    Neighbouring views of the same source become one view.
    """
    flat: list[Source] = []
    for source in sources:
        if isinstance(source, Joined) and source.axis == axis:
            flat.extend(source.sources)
        else:
            flat.append(source)
    filled = [source for source in flat if source.shape[axis]]
    groups: list[list] = []
    for source in filled or flat[:1]:
        if groups and _differ_only_along(groups[-1][0], source, axis):
            groups[-1].append(source)
        else:
            groups.append([source])
    merged = [group[0] if len(group) == 1 else _merged(group, axis) for group in groups]
    return merged[0] if len(merged) == 1 else Joined(merged, axis)


def _differ_only_along(first: Source, second: Source, axis: int) -> bool:
    """Whether both are views of one source, with the same places on every other axis."""
    if not (isinstance(first, View) and isinstance(second, View)):
        return False
    if first.source is not second.source or first.axes != second.axes or first.axes[axis] is None:
        return False
    pairs = enumerate(zip(first.places, second.places, strict=True))
    return all(arithmetic.are_same(*pair) for own, pair in pairs if own != first.axes[axis])


def _merged(views: list[View], axis: int) -> View:
    """Return one view for several that differ only along an axis."""
    first = views[0]
    along = first.axes[axis]
    assert along is not None
    places = list(first.places)
    places[along] = arithmetic.one_after_another([view.places[along] for view in views])
    return View(first.source, tuple(places), first.axes)


def is_scrambled(source: Source) -> bool:
    """Whether a source's order keeps returning to stored chunks, which are then read again."""
    if isinstance(source, Joined):
        visits = Counter(id(own.source) for own in source.sources if isinstance(own, View))
        return max(visits.values(), default=0) > 2 or any(map(is_scrambled, source.sources))
    if not isinstance(source, View):
        return False
    returns = map(arithmetic.count_returns, source.places, source.source.smallest_chunk([0]))
    return max(returns) > 1 or is_scrambled(source.source)


class Joined(ScatteredSource):
    """Dense sources, one after another along an axis. Their other axes have the same lengths."""

    def __init__(self, sources: Sequence[Source], axis: int) -> None:
        self.sources = list(sources)
        self.axis = axis
        self._starts = list(
            itertools.accumulate((source.shape[axis] for source in sources), initial=0)
        )
        shape = list(sources[0].shape)
        shape[axis] = self._starts[-1]
        self.shape = tuple(shape)
        self.dtype = np.result_type(*{source.dtype for source in sources})
        self._read_like(*sources)

    def take(self, places: Places) -> np.ndarray:
        shares = self._shares(places)
        if len(shares) == 1:
            source, own = shares[0]
            return source.take(own).astype(self.dtype, copy=False)
        out = buffers.empty(tuple(map(len, places)), self.dtype)
        along_axis = np.moveaxis(out, self.axis, 0)
        top = 0
        with looking_ahead(self.requests(places), is_noting()):
            for source, own in shares:
                values = np.moveaxis(source.take(own), self.axis, 0)
                along_axis[top : top + len(values)] = values
                top += len(values)
        return out

    def requests(self, places: Places) -> Iterator[Request]:
        for source, own in self._shares(places):
            yield from source.requests(own)

    def selected(self, places: Places) -> Source:
        """Return the selection, with only the sources that it needs, so it is small to send."""
        return join([source.selected(own) for source, own in self._shares(places)], self.axis)

    def marked(self) -> Marked | None:
        marked = all_marked(self.sources)
        if marked is None:
            return None
        return Marked(Joined([one.source for one in marked], self.axis), marked[0].mark)

    def derivation(self) -> object:
        return self.axis, [source.derivation() for source in self.sources]

    def smallest_chunk(self, sample_axes: Sequence[int]) -> StoredChunk:
        shapes = [source.smallest_chunk(sample_axes) for source in self.sources]
        shape = [max(lengths, key=longest) for lengths in zip(*shapes, strict=True)]
        shape[self.axis] = self._lengths([own[self.axis] for own in shapes])
        return shape

    def _lengths(self, of_sources: list[Lengths]) -> Lengths:
        """Return the chunk lengths along the axis of the join, from those of each source."""
        if set(of_sources) == {1}:
            return 1
        sizes = (source.shape[self.axis] for source in self.sources)
        return tuple(itertools.chain.from_iterable(map(lengths_along, sizes, of_sources)))

    def _shares(self, places: Places) -> list[tuple[Source, Places]]:
        """Divide places among the sources: return, in order, each source with its own places."""
        before, after = places[: self.axis], places[self.axis + 1 :]
        divided = self._divided(places[self.axis]) if len(places[self.axis]) else [(0, range(0))]
        return [(self.sources[number], (*before, indices, *after)) for number, indices in divided]

    def _divided(self, indices: Indices) -> Iterator[tuple[int, Indices]]:
        """Yield a source's number and its own indices, each time the indices enter a source."""
        if isinstance(indices, range):
            first = bisect.bisect_right(self._starts, indices.start) - 1
            for number in range(first, bisect.bisect_left(self._starts, indices.stop)):
                start, stop = self._starts[number : number + 2]
                yield (
                    number,
                    range(max(indices.start, start) - start, min(indices.stop, stop) - start),
                )
            return
        numbers = np.searchsorted(self._starts, indices, side="right") - 1
        edges = 1 + np.flatnonzero(np.diff(numbers))
        for number, own in zip(
            numbers[[0, *edges]].tolist(), np.split(indices, edges), strict=True
        ):
            yield number, arithmetic.compact_indices(own - self._starts[number])
