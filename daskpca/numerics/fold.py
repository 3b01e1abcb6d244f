"""What a pass does with its tiles: stages change them, and a fold summarises them."""

import abc
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from daskpca.numerics.tiles import Tile

S = TypeVar("S")


class Stage(Protocol):
    """A step that every tile goes through before a fold. It never changes the tile's values."""

    def __call__(self, tile: Tile) -> Iterable[Tile]: ...


class ColumnRange(NamedTuple):
    """A stage that keeps the columns in a range."""

    columns: range

    def __call__(self, tile: Tile) -> Iterable[Tile]:
        part = tile.within(self.columns)
        if len(part.columns):
            yield part


class Fold(abc.ABC, Generic[S]):
    """A summary of the tiles of one task, which goes on from ``previous`` if there is one.

    The engine deals tiles to tasks as it likes, and may run a task twice. So two laws hold:

    - How tiles are grouped, and how summaries are merged, changes the result only by rounding.
    - A fold changes only what it made itself: never a tile, ``previous``, an operand or an
      argument of ``merge``. Nor does its summary refer to a tile's values.
    """

    name: ClassVar[str]
    """The label on the progress bar and the dashboard."""
    by_feature: ClassVar[bool] = False
    """Whether it wants tiles of whole columns, rather than of whole rows."""

    in_cache: ClassVar[bool] = False
    """Whether it does so little with each value that tiles should stay in the processor's cache."""

    joins: ClassVar[bool] = False
    """Whether merging only joins summaries, so that each should go straight to the client."""

    summary: S | None

    def __init__(self, previous: S | None, *operands: Any) -> None:
        self.summary = previous

    @abc.abstractmethod
    def add(self, tile: Tile) -> None:
        """Take one tile into the summary."""

    @abc.abstractmethod
    def merge(self, first: S, second: S) -> S:
        """Return the summary of the tiles of both summaries."""

    def result(self) -> S | None:
        """Return the summary, or None if no tile had data."""
        return self.summary

    def absorb(self, part: S) -> None:
        """Merge one tile's summary into the running one."""
        self.summary = part if self.summary is None else self.merge(self.summary, part)


class Collect(Fold[tuple]):
    """A fold that gathers a function's results, which must be far smaller than the tiles."""

    name = "collect"
    joins = True

    def __init__(self, previous: tuple | None, function: Stage) -> None:
        self.summary = previous
        self._function = function

    def add(self, tile: Tile) -> None:
        self.absorb(tuple(self._function(tile)))

    def merge(self, first: tuple, second: tuple) -> tuple:
        return first + second


class CollectColumns(Collect):
    """A ``Collect`` over tiles of whole columns."""

    by_feature = in_cache = True
