"""A pass as calls: each reads strips, cuts them into tiles and summarises those with a fold."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from daskpca.engine.checksums import NO_CHECKSUM, Checksum
from daskpca.engine.executors import Call, Graph, Held, Inputs, Upstream
from daskpca.engine.reading.assignments import Assignment, StripReader, Tally
from daskpca.numerics import buffers
from daskpca.numerics.arrays import densify, to_host
from daskpca.numerics.fold import Fold, Stage
from daskpca.numerics.serialization import map_leaves
from daskpca.numerics.tiles import Tile, height_in_cache, retile


class Work(NamedTuple):
    """All that the tasks of a pass share. A stage or an operand that outlasts the pass is held."""

    fold: type[Fold]
    operands: tuple
    stages: tuple
    wanted_rows: np.ndarray
    """Rows to copy on the way, in ascending order."""
    on_gpu: bool = False

    @property
    def held(self) -> tuple[Held, ...]:
        """The operands and the stages that are held."""
        return tuple(one for one in (*self.operands, *self.stages) if isinstance(one, Held))

    def with_values(self, inputs: Inputs | None = None) -> "Work":
        """Return the work with each ``Held`` replaced by its value.

        The values are those of a call's ``inputs``, or else this process's own.
        """

        def value(one: Any) -> Any:
            if not isinstance(one, Held):
                return one
            return one.value if inputs is None else one.of(inputs)

        return self._replace(
            operands=tuple(map(value, self.operands)), stages=tuple(map(value, self.stages))
        )


class Partial(NamedTuple):
    """The outcome of some or all of a pass. When two merge, all but the summaries are added."""

    summary: Any = None
    checksum: Checksum = NO_CHECKSUM
    n_lines: int = 0
    copied: tuple[Tile, ...] = ()
    """The copies of the ``wanted_rows``."""


def pass_graph(
    work: Held, previous: Held | None, assignments: list[Assignment], upstream: Upstream
) -> Graph:
    """Return a graph with a call for each assignment. The first goes on from ``previous``."""
    calls = []
    for number, assignment in enumerate(assignments):
        call = assignment.call(_summarise, work, previous if number == 0 else None)
        calls.append(call._replace(needs=(*call.needs, *work.value.held)))
    return Graph.of(work.value.fold.name, calls, upstream)


def merge_call(work: Held) -> Call:
    """Return the call that gives the function which merges two outcomes."""
    operands = [one for one in work.value.operands if isinstance(one, Held)]
    return Call(functools.partial(_merger, work), (work, *operands))


def _merger(held: Held, inputs: Inputs) -> Callable[[Partial, Partial], Partial]:
    return functools.partial(merge, held.of(inputs)._replace(stages=()).with_values(inputs))


def _summarise(held: Held, previous: Held | None, reader: StripReader, inputs: Inputs) -> Partial:
    work = held.of(inputs).with_values(inputs)
    start = None if previous is None else previous.of(inputs)
    tally = Tally()
    with buffers.reusing():
        return summarise(work, start, reader.tiles(inputs, tally), tally)


# Overflow and infinity are looked for in the results, and explained there.
@np.errstate(over="ignore", invalid="ignore")
def summarise(work: Work, previous: Any, strips: Iterable[Tile], tally: Tally) -> Partial:
    """Fold some strips, and return the outcome. Their reader fills the ``tally`` meanwhile."""
    fold = work.fold(previous, *work.operands)
    copied: list[Tile] = []
    for tile in retile(strips, height_in_cache if fold.in_cache else None):
        tile = tile.transposed() if fold.by_feature else tile
        copied += _copies(tile, work.wanted_rows)
        feed(fold.add, work.stages, tile)
        del tile  # it may be a view of a chunk that is done with
    outcome = Partial(fold.result(), tally.checksum, tally.n_lines, tuple(copied))
    return map_leaves(to_host, outcome) if work.on_gpu else outcome  # the client may have no GPU


@np.errstate(over="ignore", invalid="ignore")
def merge(work: Work, first: Partial, second: Partial) -> Partial:
    """Return the outcome of the strips of both outcomes together."""
    if first.summary is None:
        summary = second.summary
    elif second.summary is None:
        summary = first.summary
    else:
        summary = work.fold(None, *work.operands).merge(first.summary, second.summary)
    return Partial(
        summary,
        first.checksum + second.checksum,
        first.n_lines + second.n_lines,
        first.copied + second.copied,
    )


def feed(take: Callable[[Tile], Any], stages: tuple[Stage, ...], tile: Tile) -> None:
    """Put a tile through the stages, and hand what comes out to ``take``."""
    if not stages:
        take(tile)
        return
    for changed in stages[0](tile):
        feed(take, stages[1:], changed)


def _copies(tile: Tile, wanted: np.ndarray) -> Iterator[Tile]:
    """Yield a dense copy, on the host, of the wanted rows that a tile has."""
    if not len(wanted):
        return
    found = np.isin(tile.rows, wanted)
    if found.any():
        rows = tile.take(found)
        yield rows.with_values(to_host(densify(rows.values)))
