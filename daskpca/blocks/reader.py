"""Passes over a matrix, counted and checked against each other."""

import dataclasses
import functools
import math
from typing import Any, TypeVar

import dask
import numpy as np
from dask.delayed import Delayed

from daskpca.blocks.fold import Fold, Partial, Prepare, merge_partials
from daskpca.blocks.graph import Pass
from daskpca.blocks.matrix import Matrix
from daskpca.blocks.recipes import ChunkGraph
from daskpca.blocks.runtime import Machine, despite_lost_operands
from daskpca.errors import BadValueError, InputChangedError
from daskpca.tiles import Tile

S = TypeVar("S")


class Reader:
    """What solvers read through. One serves a whole fit.

    A pass goes by samples, in tiles of whole rows, or ``by_feature``, in tiles of whole columns
    transposed. Where a strip of chunks that wide is above ``strip_limit`` bytes, it is read
    several times, a slice at a time.
    """

    def __init__(
        self,
        matrix: Matrix,
        machine: Machine,
        strip_limit: float = math.inf,
        progress: bool | None = None,
    ) -> None:
        self.matrix, self.machine, self.strip_limit = matrix, machine, strip_limit
        self.passes = 0
        self.by_feature = False
        self.prepare: Prepare | None = None
        """Applied to each tile before it is summarised."""
        self.wanted = np.empty(0, dtype=int)
        """Rows for the first pass to copy, in ascending order."""
        self._lines = 0
        self._sampled: list[tuple[Tile, bool]] = []
        self._progress = progress
        self._graphs: dict[bool, ChunkGraph] = {}
        self._checksums: dict[tuple[bool, int, int], int] = {}

    def read(
        self,
        fold: type[Fold[S]],
        *operands: Any,
        previous: S | None = None,
        verify: bool = True,
    ) -> S | None:
        """Summarise all the data. ``verify`` holds this pass and all later ones to the same."""
        verify = (verify or bool(self._checksums)) and not self.matrix.resident
        summary = previous
        for step in self._steps(fold, verify):
            self.passes += 1
            work = functools.partial(self._run, step, operands, summary)
            try:
                summary, checksum, lines, sampled = despite_lost_operands(work)
            except BadValueError as error:
                place = (error.row, error.column)[:: -1 if self.by_feature else 1]
                raise BadValueError(error.infinite, *place) from None
            if step.wanted is not None:
                self._lines += lines
                self._sampled += [(tile, self.by_feature) for tile in sampled]
            if step.verify:
                self._compare(step, checksum)
        return summary

    @property
    def n_rows(self) -> int:
        """With those that have no data. Known after the first pass."""
        return self._lines if self.matrix.n is None else self.matrix.n

    def sampled(self) -> Tile | None:
        """The ``wanted`` rows, as the first pass found them."""
        if not self._sampled:
            return None
        values = np.empty((len(self.wanted), self.matrix.p), self.matrix.dtype)
        for tile, by_feature in self._sampled:
            if by_feature:
                values[:, tile.rows] = tile.values.T
            else:
                values[np.searchsorted(self.wanted, tile.rows)] = tile.values
        return Tile(values, self.wanted)

    def read_later(self, fold: type[Fold], *operands: Any) -> Delayed:
        """The summary of a pass, to be computed when the user asks for it."""
        shared, nothing = self.machine.share((self.prepare, *operands)), self._start(None)
        partials = [step.graph(shared, nothing) for step in self._steps(fold, verify=False)]
        merge = dask.delayed(functools.partial(merge_partials, fold))
        return functools.reduce(lambda a, b: merge(shared, a, b), partials).summary

    def _steps(self, fold: type[Fold], verify: bool) -> list[Pass]:
        by_feature = self.by_feature
        if by_feature not in self._graphs:
            matrix = self.matrix.split(by_feature, self.machine.threads)
            self._graphs[by_feature] = ChunkGraph(matrix, self.machine.total_memory)
        cuts = self.matrix.cuts(by_feature, self.strip_limit)
        whole = Pass(
            self._graphs[by_feature],
            self.machine,
            fold,
            by_feature,
            verify,
            cuts=cuts,
            wanted=None if self._lines else self.wanted,
        )
        return [dataclasses.replace(whole, cut=cut) for cut in range(cuts)]

    def _start(self, summary: Any) -> Delayed:
        return self.machine.share(Partial(summary))

    def _run(self, step: Pass, operands: tuple, summary: Any) -> Partial:
        graph = step.graph(self.machine.share((self.prepare, *operands)), self._start(summary))
        label = f"pass {self.passes}: {step.fold.name}"
        strips = step.chunks.matrix.chunks_across(not step.by_feature)
        return self.machine.compute([graph], label, self._progress, tasks=strips)[0]

    def _compare(self, step: Pass, checksum: int) -> None:
        if self._checksums.setdefault((step.by_feature, step.cut, step.cuts), checksum) != checksum:
            raise InputChangedError
