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
    """``passes`` counts all passes, and ``reads`` how often the source was read.

    With ``verify``, every pass must see the same chunks as the first.
    """

    def __init__(self, limit: float = math.inf, verify: bool = False) -> None:
        self.limit, self.verify = limit, verify
        self.passes = self.reads = 0
        self.wanted_rows = _NO_ROWS
        """For the next pass to copy."""
        self._n_rows: int | None = None
        self._copied: tuple[np.ndarray, tuple[Tile, ...]] = _NO_ROWS, ()
        self._checksums: dict[Hashable, Checksum] = {}

    @property
    def n_rows(self) -> int:
        """How many the first pass saw, with or without data, if it went by rows."""
        return self._n_rows or 0

    def successor(self) -> "PassLog":
        """A log without a cap, whose passes must see the same data."""
        log = PassLog(verify=self.verify and bool(self._checksums))
        log._checksums = self._checksums
        return log

    def begin(self, passes: int, of_source: bool = True) -> int:
        """Enter a read in this many slices, and return the number of its first pass."""
        if self.passes + passes > self.limit:
            needs = f" is too few: this fit needs at least {self.passes + passes}. Raise it."
            raise ValueError(Message(Option("max_passes", self.limit), needs))
        self.passes += passes
        self.reads += passes * of_source
        return self.passes - passes + 1

    def end(self, slices: list[Partial], chunks: Hashable = None) -> None:
        """``chunks`` tells which chunks were read, if not all passes read the same ones."""
        if self._n_rows is None:
            self._n_rows = sum(one.n_lines for one in slices)
        if len(self.wanted_rows):
            self._copied = self.wanted_rows, sum((one.copied for one in slices), ())
            self.wanted_rows = _NO_ROWS
        if not self.verify:
            return
        expected = self._checksums.setdefault(chunks, slices[0].checksum)
        if any(one.checksum != expected for one in slices):
            raise InputChangedError

    def copied_rows(self) -> Tile:
        """The rows that were last wanted, before any stage, over the columns that the pass had."""
        rows, tiles = self._copied
        dtype = np.result_type(np.float32, *{tile.values.dtype for tile in tiles})
        distinct = {(tile.columns[0], len(tile.columns)): tile.columns for tile in tiles}
        columns = np.unique(np.concatenate([_NO_ROWS, *distinct.values()]))
        values = np.full((len(rows), len(columns)), np.nan, dtype)
        for tile in tiles:
            places = np.searchsorted(rows, tile.rows), np.searchsorted(columns, tile.columns)
            in_order = np.array_equal(tile.columns, columns)
            values[places[0] if in_order else np.ix_(*places)] = tile.values
        return Tile(values, rows, columns)
