"""The one log of a fit's passes: it counts them, caps them, and checks them against each other."""

import math
from collections.abc import Hashable

import numpy as np

from daskpca.engine.task import Partial
from daskpca.errors import InputChangedError, Message, Option
from daskpca.numerics.tiles import Tile

_NO_ROWS = np.empty(0, dtype=int)


class PassLog:
    """``passes`` counts all passes, and ``reads`` how often the source was read.

    With ``verify``, every pass must see the same chunks as the first. That pass also counts the
    rows, and copies the ``wanted_rows``.
    """

    def __init__(
        self, limit: float = math.inf, verify: bool = False, wanted_rows: np.ndarray = _NO_ROWS
    ) -> None:
        self.limit, self.verify, self._wanted_rows = limit, verify, wanted_rows
        self.passes = self.reads = 0
        self._first: Partial | None = None
        self._checksums: dict[Hashable, int] = {}

    @property
    def wanted_rows(self) -> np.ndarray:
        """For the next pass to copy."""
        return self._wanted_rows if self._first is None else _NO_ROWS

    @property
    def n_rows(self) -> int:
        """How many the first pass saw, with or without data, if it went by rows."""
        return self._first.n_lines if self._first else 0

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
        if self._first is None:
            copied = sum((one.copied for one in slices), ())
            self._first = Partial(None, 0, sum(one.n_lines for one in slices), copied)
        if not self.verify:
            return
        expected = self._checksums.setdefault(chunks, slices[0].checksum)
        if any(one.checksum != expected for one in slices):
            raise InputChangedError

    def copied_rows(self) -> Tile:
        """The wanted rows as the first pass found them, over the columns that it had."""
        tiles, rows = self._first.copied if self._first else (), self._wanted_rows
        dtype = np.result_type(np.float32, *{tile.values.dtype for tile in tiles})
        distinct = {(tile.columns[0], len(tile.columns)): tile.columns for tile in tiles}
        columns = np.unique(np.concatenate([_NO_ROWS, *distinct.values()]))
        values = np.full((len(rows), len(columns)), np.nan, dtype)
        for tile in tiles:
            places = np.searchsorted(rows, tile.rows), np.searchsorted(columns, tile.columns)
            in_order = np.array_equal(tile.columns, columns)
            values[places[0] if in_order else np.ix_(*places)] = tile.values
        return Tile(values, rows, columns)
