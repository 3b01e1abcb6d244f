"""What a pass does with its tiles: stages change them, and a fold summarises them."""

import abc
from collections.abc import Iterable
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from daskpca.numerics.tiles import Tile

S = TypeVar("S")


class Stage(Protocol):
    """A step on every tile, on its way to any fold. It leaves the tile's own values alone."""

    def __call__(self, tile: Tile) -> Iterable[Tile]: ...


class ColumnRange(NamedTuple):
    """A stage that keeps the columns in a range."""

    columns: range

    def __call__(self, tile: Tile) -> Iterable[Tile]:
        part = tile.within(self.columns)
        if len(part.columns):
            yield part


class Fold(abc.ABC, Generic[S]):
    """Summarises the tiles of one task, going on from ``previous`` if there is one.

    The engine deals tiles to tasks as it likes, and may run a task twice. So two laws hold:

    - How tiles are grouped, and how summaries are merged, changes the result only by rounding.
    - A fold changes only what it made itself: never a tile, ``previous``, an operand or an
      argument of ``merge``. Nor does its summary refer to a tile's values.
    """

    name: ClassVar[str]
    """Shown on the progress bar and the dashboard."""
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
    def add(self, tile: Tile) -> None: ...

    @abc.abstractmethod
    def merge(self, first: S, second: S) -> S: ...

    def result(self) -> S | None:
        """The summary, or None if no tile had data."""
        return self.summary

    def absorb(self, part: S) -> None:
        """For folds that summarise each tile by itself."""
        self.summary = part if self.summary is None else self.merge(self.summary, part)


class Collect(Fold[tuple]):
    """Gathers what a function makes of each tile, which must be far smaller than the tile."""

    name, joins = "collect", True

    def __init__(self, previous: tuple | None, function: Stage) -> None:
        self.summary, self._function = previous, function

    def add(self, tile: Tile) -> None:
        self.absorb(tuple(self._function(tile)))

    def merge(self, first: tuple, second: tuple) -> tuple:
        return first + second


class CollectColumns(Collect):
    by_feature = in_cache = True
