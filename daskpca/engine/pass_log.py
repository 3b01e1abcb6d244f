"""The one log of a fit's passes: it counts them, caps them, and checks them against each other."""

import math
from collections.abc import Hashable

import numpy as np

from daskpca.engine.checksums import Checksum
from daskpca.engine.reading.fold_calls import Partial
from daskpca.errors import InputChangedError, Message, Option
from daskpca.numerics.tiles import Tile

_NO_ROWS = np.empty(0, dtype=int)


class PassLog:
    """The log of a fit's passes. ``passes`` counts all, and ``reads`` those over the source.

    With ``verify``, every pass must see the same chunks as the first.
    """

    def __init__(self, limit: float = math.inf, verify: bool = False) -> None:
        self.limit = limit
        self.verify = verify
        self.passes = 0
        self.reads = 0
        self.wanted_rows = _NO_ROWS
        """The rows that the next pass should copy, for ``copied_rows``."""
        self._n_rows: int | None = None
        self._copied: tuple[np.ndarray, tuple[Tile, ...]] = _NO_ROWS, ()
        self._checksums: dict[Hashable, Checksum] = {}

    @property
    def n_rows(self) -> int:
        """How many rows the first pass saw, with or without data, if it went by rows."""
        return self._n_rows or 0

    def successor(self) -> "PassLog":
        """Return a new log without a cap, whose passes must see the same data as this one's."""
        log = PassLog(verify=self.verify and bool(self._checksums))
        log._checksums = self._checksums
        return log

    def begin(self, passes: int, of_source: bool = True) -> int:
        """Count the passes of one trip through the data, and return the number of the first."""
        if self.passes + passes > self.limit:
            needs = f" is too few: this fit needs at least {self.passes + passes}. Raise it."
            raise ValueError(Message(Option("max_passes", self.limit), needs))
        self.passes += passes
        if of_source:
            self.reads += passes
        return self.passes - passes + 1

    def end(self, slices: list[Partial], chunks: Hashable = None) -> None:
        """Note the outcome of each slice of the data, and check that the data has not changed.

        Checksums are compared only among passes with the same ``chunks``, which is any name for the
        set of chunks that was read.
        """
        if self._n_rows is None:
            self._n_rows = sum(one.n_lines for one in slices)
        if len(self.wanted_rows):
            tiles = tuple(tile for one in slices for tile in one.copied)
            self._copied = (self.wanted_rows, tiles)
            self.wanted_rows = _NO_ROWS
        if not self.verify:
            return
        expected = self._checksums.setdefault(chunks, slices[0].checksum)
        if any(one.checksum != expected for one in slices):
            raise InputChangedError

    def forget_checksum(self, chunks: Hashable) -> None:
        """Let this name stand for another set of chunks from now on."""
        self._checksums.pop(chunks, None)

    def copied_rows(self) -> Tile:
        """Return the rows that were last wanted, before any stage, in the pass's columns."""
        rows, tiles = self._copied
        dtype = np.result_type(np.float32, *{tile.values.dtype for tile in tiles})
        distinct = {(tile.columns[0], len(tile.columns)): tile.columns for tile in tiles}
        columns = np.unique(np.concatenate([_NO_ROWS, *distinct.values()]))
        values = np.full((len(rows), len(columns)), np.nan, dtype)
        for tile in tiles:
            own_rows = np.searchsorted(rows, tile.rows)
            if np.array_equal(tile.columns, columns):
                values[own_rows] = tile.values
            else:
                values[np.ix_(own_rows, np.searchsorted(columns, tile.columns))] = tile.values
        return Tile(values, rows, columns)
