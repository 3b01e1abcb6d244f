"""Passes over a matrix: all that a solver sees of the engine."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, TypeVar

import dask
from dask.delayed import Delayed

from daskpca.engine import task
from daskpca.engine.graph import pass_graph
from daskpca.engine.machine import Machine, despite_lost_operands
from daskpca.engine.matrix import Matrix
from daskpca.engine.passes import PassLog
from daskpca.engine.strips import Chunked, Sweep
from daskpca.numerics.fold import Fold, Stage

S = TypeVar("S")


@dataclass(frozen=True)
class Reader:
    """Gives a fold the whole matrix, in tiles that have been through the ``stages``.

    Where a strip of chunks does not fit in memory it is read several times, a slice at a time,
    and each of those counts as a pass. Readers that derive from one another share their log.
    """

    source: Chunked
    machine: Machine
    log: PassLog
    progress: bool | None = None
    stages: tuple[Stage, ...] = ()

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        machine: Machine,
        log: PassLog | None = None,
        progress: bool | None = None,
    ) -> "Reader":
        return cls(
            Chunked(matrix, machine.threads, machine.total_memory),
            machine,
            log or PassLog(),
            progress,
        )

    @property
    def matrix(self) -> Matrix:
        return self.source.matrix

    def with_stage(self, stage: Stage) -> "Reader":
        return dataclasses.replace(self, stages=(*self.stages, stage))

    def passes_per_read(self, by_feature: bool = False) -> int:
        return self.matrix.cuts(by_feature, self.machine.strip_limit)

    def can_read(self, by_feature: bool = False, spare: int = 0) -> bool:
        """Whether ``max_passes`` allows another read, with ``spare`` passes left after it."""
        return self.log.passes + self.passes_per_read(by_feature) + spare <= self.log.limit

    def read(self, fold: type[Fold[S]], *operands: Any, previous: S | None = None) -> S | None:
        """Summarise all the data with ``fold(previous, *operands)``; None if there is no data."""
        sweeps, work = self._sweeps(fold), self._work(fold, operands)
        slices: list[task.Partial] = []
        for number, sweep in enumerate(sweeps, self.log.begin(len(sweeps))):
            run = functools.partial(self._run, sweep, work, previous, f"pass {number}: {fold.name}")
            outcome = despite_lost_operands(run)
            previous, slices = outcome.summary, [*slices, outcome._replace(summary=None)]
        self.log.end(slices)
        return previous

    def read_later(self, fold: type[Fold], *operands: Any) -> Delayed:
        """The summary of a pass, to be computed when the user asks for it."""
        work = self._work(fold, operands)
        strips = map(self.source.strips, self._sweeps(fold))
        first, *others = (pass_graph(one, self.machine, work, task.Partial()) for one in strips)
        for other in others:
            first = dask.delayed(task.merge)(self.machine.share(work), first, other)
        return first.summary

    def _work(self, fold: type[Fold], operands: tuple) -> task.Work:
        return task.Work(fold, operands, self.stages, self.log.wanted_rows)

    def _sweeps(self, fold: type[Fold]) -> list[Sweep]:
        cuts = self.passes_per_read(fold.by_feature)
        verify = self.log.verify and not self.matrix.in_memory
        return [Sweep(fold.by_feature, verify, cut, cuts) for cut in range(cuts)]

    def _run(self, sweep: Sweep, work: task.Work, previous: Any, label: str) -> task.Partial:
        strips = self.source.strips(sweep)
        graph = pass_graph(strips, self.machine, work, task.Partial(previous))
        return self.machine.compute([graph], label, self.progress, tasks=len(strips.strips))[0]
