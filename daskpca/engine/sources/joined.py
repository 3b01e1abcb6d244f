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
    """The sources, one after another along an axis. Neighbouring views of one source become one."""
    parts: list[Source] = []
    for source in sources:
        parts += source.parts if isinstance(source, Joined) and source.axis == axis else [source]
    runs: list[list] = []
    for part in [part for part in parts if part.shape[axis]] or parts[:1]:
        if runs and _differ_only_along(runs[-1][0], part, axis):
            runs[-1].append(part)
        else:
            runs.append([part])
    merged = [run[0] if len(run) == 1 else _merged(run, axis) for run in runs]
    return merged[0] if len(merged) == 1 else Joined(merged, axis)


def _differ_only_along(first: Source, second: Source, axis: int) -> bool:
    if not (isinstance(first, View) and isinstance(second, View)):
        return False
    if first.source is not second.source or first.axes != second.axes or first.axes[axis] is None:
        return False
    pairs = enumerate(zip(first.places, second.places, strict=True))
    return all(arithmetic.are_same(*pair) for own, pair in pairs if own != first.axes[axis])


def _merged(views: list[View], axis: int) -> View:
    first = views[0]
    along = first.axes[axis]
    assert along is not None
    places = list(first.places)
    places[along] = arithmetic.one_after_another([view.places[along] for view in views])
    return View(first.source, tuple(places), first.axes)


def is_scrambled(source: Source) -> bool:
    """Whether its order keeps returning to stored chunks, which would be read again each time."""
    if isinstance(source, Joined):
        visits = Counter(id(part.source) for part in source.parts if isinstance(part, View))
        return max(visits.values(), default=0) > 2 or any(map(is_scrambled, source.parts))
    if not isinstance(source, View):
        return False
    returns = map(arithmetic.count_returns, source.places, source.source.smallest_chunk([0]))
    return max(returns) > 1 or is_scrambled(source.source)


class Joined(ScatteredSource):
    """Dense sources that differ in length only along one axis."""

    def __init__(self, parts: Sequence[Source], axis: int) -> None:
        self.parts = list(parts)
        self.axis = axis
        self._starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
        shape = list(parts[0].shape)
        shape[axis] = self._starts[-1]
        self.shape = tuple(shape)
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self._read_like(*parts)

    def take(self, places: Places) -> np.ndarray:
        shares = self._shares(places)
        if len(shares) == 1:
            part, own = shares[0]
            return part.take(own).astype(self.dtype, copy=False)
        out = buffers.empty(tuple(map(len, places)), self.dtype)
        along_axis = np.moveaxis(out, self.axis, 0)
        top = 0
        with looking_ahead(self.requests(places), is_noting()):
            for part, own in shares:
                values = np.moveaxis(part.take(own), self.axis, 0)
                along_axis[top : top + len(values)] = values
                top += len(values)
        return out

    def requests(self, places: Places) -> Iterator[Request]:
        for part, own in self._shares(places):
            yield from part.requests(own)

    def selected(self, places: Places) -> Source:
        """It holds only the parts that it needs, and so is small to send to a worker."""
        return join([part.selected(own) for part, own in self._shares(places)], self.axis)

    def marked(self) -> Marked | None:
        parts = all_marked(self.parts)
        if parts is None:
            return None
        return Marked(Joined([one.source for one in parts], self.axis), parts[0].mark)

    def derivation(self) -> object:
        return self.axis, [part.derivation() for part in self.parts]

    def smallest_chunk(self, sample_axes: Sequence[int]) -> StoredChunk:
        grains = [part.smallest_chunk(sample_axes) for part in self.parts]
        grain = [max(lengths, key=longest) for lengths in zip(*grains, strict=True)]
        grain[self.axis] = self._lengths([own[self.axis] for own in grains])
        return grain

    def _lengths(self, of_parts: list[Lengths]) -> Lengths:
        if set(of_parts) == {1}:
            return 1
        sizes = (part.shape[self.axis] for part in self.parts)
        return tuple(itertools.chain.from_iterable(map(lengths_along, sizes, of_parts)))

    def _shares(self, places: Places) -> list[tuple[Source, Places]]:
        """In their order, the runs of places that lie in one part each."""
        before, after = places[: self.axis], places[self.axis + 1 :]
        runs = self._runs(places[self.axis]) if len(places[self.axis]) else [(0, range(0))]
        return [(self.parts[number], (*before, indices, *after)) for number, indices in runs]

    def _runs(self, indices: Indices) -> Iterator[tuple[int, Indices]]:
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
        for number, run in zip(
            numbers[[0, *edges]].tolist(), np.split(indices, edges), strict=True
        ):
            yield number, arithmetic.compact_indices(run - self._starts[number])
