"""Kept tiles, and bundles of them. A bundle is what one task leaves where it ran."""

import math
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from daskpca.engine.checksums import NO_CHECKSUM, Checksum
from daskpca.engine.executors import Inputs
from daskpca.engine.keeping.store import Allowance, KeptArray, NoRoomError, Store, kept_again
from daskpca.engine.machine import Room
from daskpca.engine.reading.assignments import StripReader, Tally
from daskpca.numerics import buffers
from daskpca.numerics.arrays import Array
from daskpca.numerics.tiles import Tile, complete_tiles, require_same, retile, usual_height
from daskpca.thresholds import thresholds

Change = Callable[[Tile], tuple[Array, Any]]
"""A function that returns new values for a tile, of the same shape and type, and a note."""


class Positions(NamedTuple):
    """Ascending positions, compressed from one bit each, so that they are small to send."""

    bits: bytes

    @classmethod
    def of(cls, positions: np.ndarray) -> "Positions":
        present = np.zeros(positions[-1] + 1, dtype=bool)
        present[positions] = True
        return cls(zlib.compress(np.packbits(present).data, level=1))

    def unpacked(self) -> np.ndarray:
        return np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(self.bits), np.uint8)))


class LineRanges(NamedTuple):
    """Line numbers as ranges of consecutive ones.

    A number for each line could take more memory than the few values of a pixel.
    """

    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, lines: np.ndarray) -> "LineRanges":
        lasts = np.flatnonzero(np.diff(lines) != 1)
        return cls(lines[np.append(0, lasts + 1)], lines[np.append(lasts, -1)] + 1)

    def unpacked(self) -> np.ndarray:
        lengths = self.stops - self.starts
        lines = np.repeat(self.stops - lengths.cumsum(), lengths)
        lines += np.arange(len(lines))
        return lines


class Mask(NamedTuple):
    """The positions at which a line has data, and the number of that line."""

    across: Positions
    line: int

    @classmethod
    def of(cls, lines: Tile) -> "Mask":
        """Return the mask of some lines, all of which have data in the same positions."""
        return cls(Positions.of(lines.columns), int(lines.rows[0]))

    def require_same(self, other: "Mask", by_feature: bool) -> None:
        """Raise the error for a gap if another line has data in other positions."""
        if self.across != other.across:
            both = self.across.unpacked(), other.across.unpacked()
            require_same(*both, (self.line, other.line), by_feature)


class KeptTile:
    """Some whole lines of the matrix, kept as rows.

    ``lines`` has their numbers. ``across`` has the positions along them that were kept, and is
    shared with the other tiles.
    """

    def __init__(
        self,
        values: KeptArray,
        lines: np.ndarray | LineRanges,
        across: np.ndarray,
        complete: bool,
        is_changed: bool = False,
    ) -> None:
        self.values = values
        self.across = across
        self.is_changed = is_changed
        self._lines = lines if isinstance(lines, LineRanges) else LineRanges.of(lines)
        self._complete = complete
        self._lock = threading.Lock()

    @property
    def lines(self) -> np.ndarray:
        """The number of each of the tile's lines."""
        return self._lines.unpacked()

    @property
    def extent(self) -> tuple[int, int]:
        """The numbers of the tile's lowest and highest line."""
        return int(self._lines.starts.min()), int(self._lines.stops.max()) - 1

    def has_any(self, lines: np.ndarray) -> bool:
        """Whether the tile holds any of these ascending lines."""
        before_starts = np.searchsorted(lines, self._lines.starts)
        return bool((np.searchsorted(lines, self._lines.stops) > before_starts).any())

    def read(self) -> Tile:
        return Tile(self.values.read(), self.lines, self.across, self._complete)

    def change(self, change: Change, by_feature: bool) -> list:
        """Apply a change in place, and return its note in a list: empty if it was done before."""
        with self._lock:
            if self.is_changed:
                return []
            lines, note = changed(self.read(), change, by_feature)
            self.values.overwrite(lines.values)
            self.is_changed = True
            return [note]

    def __reduce__(self) -> tuple:
        with self._lock:  # with a copy, as the values may change while they are on their way
            values = self.values.read().copy()
            is_changed = self.is_changed
        other_arguments = (self._lines, self.across, self._complete, is_changed)
        return _unpickled, (values, self.values.allowance, *other_arguments)


def _unpickled(values: Array, allowance: Allowance, *other_arguments: Any) -> KeptTile:
    return KeptTile(kept_again(values, allowance), *other_arguments)


def changed(lines: Tile, change: Change, by_feature: bool) -> tuple[Tile, Any]:
    """Return some lines after a change, and its note. The change sees samples by features."""
    values, note = change(lines.transposed() if by_feature else lines)
    return lines.with_values(values.T if by_feature else values), note


class Receipt(NamedTuple):
    """What the client knows of a bundle, which itself stays where it was made."""

    extents: list[tuple[int, int]]
    """The lowest and the highest line of each tile."""
    mask: Mask | None
    room: Room
    checksum: Checksum
    types: set[np.dtype]


class Bundle:
    """Some kept tiles, with the checksum and the count of the lines that they came from."""

    def __init__(
        self, tiles: list[KeptTile], checksum: Checksum = NO_CHECKSUM, n_lines: int = 0
    ) -> None:
        self.tiles = tiles
        self.checksum = checksum
        self.n_lines = n_lines

    def receipt(self) -> Receipt:
        """Return the facts of the bundle that the client needs."""
        mask = None
        if self.tiles:
            mask = Mask(Positions.of(self.tiles[0].across), self.tiles[0].extent[0])
        room = sum((tile.values.room for tile in self.tiles), Room())
        types = {tile.values.dtype for tile in self.tiles}
        return Receipt([tile.extent for tile in self.tiles], mask, room, self.checksum, types)

    def __sizeof__(self) -> int:
        return sum(tile.values.__sizeof__() for tile in self.tiles)


class NotKept(NamedTuple):
    """What a task returns, instead of a bundle, if there was no room."""

    was_read: bool
    """Whether the task had begun to read when it found that out."""


class TileForm(NamedTuple):
    """The way in which strips become the tiles that are kept."""

    by_feature: bool
    complete: bool
    """Whether masked rows and columns are dropped, and any other gap is an error."""
    tile_bytes: float = 0.0
    """How large a tile should be at the least, where there are enough lines."""

    def tiles(self, strips: Iterable[Tile]) -> Iterator[Tile]:
        """Yield the lines of some strips in tiles of this form, as rows."""
        for lines in retile(strips, self._height):
            if not self.complete:
                yield lines
            elif self.by_feature:
                columns = complete_tiles(lines.transposed(), by_feature=True)
                yield from (tile.transposed() for tile in columns)
            else:
                yield from complete_tiles(lines)
            del lines  # not kept alive while the next are read

    def _height(self, strip: Tile) -> int:
        if not isinstance(strip.values, np.ndarray):
            return usual_height(strip)
        line_bytes = strip.values.shape[1] * strip.values.itemsize
        return min(math.ceil(self.tile_bytes / line_bytes), thresholds.most_tile_rows)


def bundle_of(
    form: TileForm, allowance: Allowance, least_room: float, reader: StripReader, inputs: Inputs
) -> Bundle | NotKept:
    """Read some strips and keep them in the direction in which they come."""
    store = Store.of(allowance)
    if not store.has_room(least_room):
        return NotKept(was_read=False)
    tally = Tally()
    kept: list[KeptTile] = []
    try:
        with buffers.reusing():
            for tile in form.tiles(reader.tiles(inputs, tally)):
                across = tile.columns
                if kept:
                    across = kept[0].across
                    one_line_of_each = (kept[0].extent[0], int(tile.rows[0]))
                    require_same(across, tile.columns, one_line_of_each, form.by_feature)
                values = KeptArray.of(tile.values, store)
                kept.append(KeptTile(values, tile.rows, across, tile.complete))
                del tile  # not kept alive while the next is read
    except NoRoomError:
        return NotKept(was_read=True)
    return Bundle(kept, tally.checksum, tally.n_lines)
