"""Strips that are kept turned by a right angle, so that passes the other way need not gather."""

import threading

import numpy as np

from daskpca.numerics.tiles import Tile, cached_height


class Turned:
    """Takes tiles of whole lines, from any thread, and puts each value into a crosswise tile."""

    def __init__(self, n_lines: int) -> None:
        self._n_lines, self._width = n_lines, cached_height(n_lines)
        self._present = np.zeros(n_lines, dtype=bool)
        self._panels: list[np.ndarray] = []
        self._lock = threading.Lock()
        self.like: Tile | None = None
        """The labels of the first tile, whose columns all must have."""

    def claim(self, tile: Tile) -> Tile:
        """Make room for tiles like this one, unless that is done. Returns ``like``."""
        with self._lock:
            if self.like is None:
                lefts, size = range(0, len(tile.columns), self._width), len(tile.columns)
                shapes = [(self._n_lines, min(self._width, size - left)) for left in lefts]
                # One allocation, which the system can back with huge pages as it is filled.
                memory = np.empty(self._n_lines * size, tile.values.dtype)
                parts = np.split(memory, [self._n_lines * left for left in lefts[1:]])
                self._panels = list(map(np.reshape, parts, shapes))
                self.like = tile.with_values(None)
            return self.like

    def add(self, tile: Tile) -> None:
        rows = tile.rows
        self._present[rows] = True
        where = slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
        for number, panel in enumerate(self._panels):
            panel[where] = tile.values[:, number * self._width : (number + 1) * self._width]

    def tiles(self) -> list[Tile]:
        """With the crosswise lines as rows."""
        rows, found = np.flatnonzero(self._present), []
        for number, panel in enumerate(self._panels):
            assert self.like is not None
            if len(rows) < self._n_lines:
                panel[: len(rows)] = panel[rows]
            columns = self.like.columns[number * self._width : (number + 1) * self._width]
            found.append(Tile(panel[: len(rows)], rows, columns, self.like.complete).transposed())
        return found
