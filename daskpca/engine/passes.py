"""The one log of a fit's passes: it counts them, caps them, and checks them against each other."""

import math

import numpy as np

from daskpca.engine.task import Partial
from daskpca.errors import InputChangedError, Message, Option
from daskpca.numerics.tiles import Tile

_NO_ROWS = np.empty(0, dtype=int)


class PassLog:
    """With ``verify``, every pass must see the same chunks as the first.

    The first pass also counts the rows, and copies the ``wanted_rows``.
    """

    def __init__(
        self, limit: float = math.inf, verify: bool = False, wanted_rows: np.ndarray = _NO_ROWS
    ) -> None:
        self.limit, self.verify, self._wanted_rows = limit, verify, wanted_rows
        self.passes = 0
        self._first: Partial | None = None

    @property
    def wanted_rows(self) -> np.ndarray:
        """For the next pass to copy."""
        return self._wanted_rows if self._first is None else _NO_ROWS

    @property
    def n_rows(self) -> int:
        """How many the first pass saw, with or without data, if it went by rows."""
        return self._first.n_rows if self._first else 0

    def begin(self, passes: int) -> int:
        """Enter a read in this many slices, and return the number of its first pass."""
        if self.passes + passes > self.limit:
            needs = f" is too few: this fit needs at least {self.passes + passes}. Raise it."
            raise ValueError(Message(Option("max_passes", self.limit), needs))
        self.passes += passes
        return self.passes - passes + 1

    def end(self, slices: list[Partial]) -> None:
        if self._first is None:
            copied = sum((one.copied for one in slices), ())
            self._first = Partial(
                None, slices[0].checksum, sum(one.n_rows for one in slices), copied
            )
        if any(one.checksum != self._first.checksum for one in slices):
            raise InputChangedError

    def copied_rows(self, p: int) -> Tile:
        """The wanted rows, as the first pass found them."""
        tiles = self._first.copied if self._first else ()
        dtype = np.result_type(np.float32, *{tile.values.dtype for tile in tiles})
        values = np.full((len(self._wanted_rows), p), np.nan, dtype)
        for tile in tiles:
            values[np.ix_(np.searchsorted(self._wanted_rows, tile.rows), tile.columns)] = (
                tile.values
            )
        return Tile(values, self._wanted_rows, np.arange(p))
