"""Passes over a matrix: all that a solver sees of the engine."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, TypeVar

import dask
from dask.delayed import Delayed

from daskpca.engine import running, task
from daskpca.engine.budget import Budget
from daskpca.engine.graph import pass_graph
from daskpca.engine.journal import Journal
from daskpca.engine.kept import Keeping, Kept
from daskpca.engine.machine import Machine, despite_lost_operands
from daskpca.engine.matrix import Matrix
from daskpca.engine.passes import PassLog
from daskpca.engine.strips import Chunked, Strips, Sweep
from daskpca.numerics.fold import Fold, Stage

S = TypeVar("S")

_LEAST_SAMPLED_STRIPS = 2


@dataclass(frozen=True)
class Reader:
    """Gives a fold the whole matrix, in tiles that have been through the ``stages``.

    Where a strip of chunks does not fit in memory it is read several times, a slice at a time,
    and each of those counts as a pass. Readers that derive from one another share their log.
    """

    source: Chunked | Kept
    machine: Machine
    log: PassLog
    progress: bool | None = None
    stages: tuple[Stage, ...] = ()
    float32_stages: tuple[Stage, ...] = ()
    stride: int = 1
    """Above 1, a pass takes only every so many strips, and is not entered in the log."""
    journal: Journal | None = None

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        machine: Machine,
        log: PassLog | None = None,
        progress: bool | None = None,
    ) -> "Reader":
        return cls(Chunked(matrix, machine.threads), machine, log or PassLog(), progress)

    @property
    def matrix(self) -> Matrix:
        return self.source.matrix

    @property
    def has_kept(self) -> bool:
        """Whether a pass by rows would spare the source some reading."""
        return self.source.holds(False) or (
            isinstance(self.source, Kept) and not self.source.by_feature
        )

    def keeping(self, how: Keeping, budget: Budget) -> "Reader":
        """One whose passes use what the budget has room for, which this reads."""
        assert isinstance(self.source, Chunked)
        how = how._replace(verify=True) if self.journal else how
        kept = Kept(self.source, how, budget, self.machine, self.progress, self.journal)
        if self.journal and kept.is_whole:
            self.journal.confirm(kept.checksum)
        self.log.reads += kept.was_read
        self.log.verify = not kept.is_whole
        return dataclasses.replace(self, source=kept)

    def persisted(self) -> "Reader":
        """One whose chunks the workers of a cluster hold, from now on."""
        self.log.reads += 1
        source = Chunked(self.matrix.persisted(self.machine), self.machine.threads, is_kept=True)
        return dataclasses.replace(self, source=source)

    def release(self) -> None:
        """Let a cluster's workers drop the data now. A traceback would keep it there."""
        if self.machine.is_cluster and self.source.holds(False):
            self.machine.release(self.matrix.arrays)

    def uncapped(self) -> "Reader":
        """One for work after the fit, which its log neither counts nor caps."""
        return dataclasses.replace(self, log=self.log.successor(), journal=None)

    def with_stage(self, stage: Stage, in_float32: Stage | None = None) -> "Reader":
        """``in_float32`` is a quicker form of it, for folds that round to float32 anyway."""
        quick = (*self.float32_stages, in_float32 or stage)
        return dataclasses.replace(self, stages=(*self.stages, stage), float32_stages=quick)

    def with_first_stage(self, stage: Stage) -> "Reader":
        stages, quick = (stage, *self.stages), (stage, *self.float32_stages)
        return dataclasses.replace(self, stages=stages, float32_stages=quick)

    def in_float32(self, float32: bool = True) -> "Reader":
        return dataclasses.replace(self, stages=self.float32_stages) if float32 else self

    def sampled(self, by_feature: bool, stride: int) -> "Reader | None":
        """One for a share of the lines; None if those are few, or would have to be read."""
        if not (self.matrix.in_memory or self.source.holds(by_feature)):
            return None
        enough = len(self.source.strips(Sweep(by_feature)).strips) >= _LEAST_SAMPLED_STRIPS * stride
        return dataclasses.replace(self, stride=stride, log=PassLog()) if enough else None

    def passes_per_read(self, by_feature: bool = False) -> int:
        if isinstance(self.source, Kept) and self.source.holds(by_feature):
            return 1
        return self.matrix.cuts(by_feature, self.machine.strip_limit)

    def can_read(self, by_feature: bool = False, spare: int = 0) -> bool:
        """Whether ``max_passes`` allows another read, with ``spare`` passes left after it."""
        return self.log.passes + self.passes_per_read(by_feature) + spare <= self.log.limit

    def read(self, fold: type[Fold[S]], *operands: Any, previous: S | None = None) -> S | None:
        """Summarise all the data with ``fold(previous, *operands)``; None if there is no data."""
        sweeps, work = self._sweeps(fold), self._work(fold, operands)
        first = self.log.begin(len(sweeps), not self.source.holds(fold.by_feature))
        slices: list[task.Partial] = []
        for number, sweep in enumerate(sweeps, first):
            label = f"pass {number}: {fold.name}" if self.stride == 1 else f"sampling {fold.name}"
            slices.append(self._run(sweep, work, None if slices else previous, label))
            if len(slices) > 1:  # only the last holds a summary, which is that of all
                summary = task.merge(work, *slices[-2:]).summary
                slices[-2:] = (
                    slices[-2]._replace(summary=None),
                    slices[-1]._replace(summary=summary),
                )
        self.log.end(slices, isinstance(self.source, Kept) and fold.by_feature)
        return slices[-1].summary

    def read_later(self, fold: type[Fold], *operands: Any) -> Delayed:
        """The summary of a pass, to be computed when the user asks for it."""
        work = self._work(fold, operands)
        strips = map(self.source.strips, self._sweeps(fold))
        first, *others = (pass_graph(one, self.machine, work, task.Partial()) for one in strips)
        for other in others:
            first = dask.delayed(task.merge)(self.machine.share(work), first, other)
        return first.summary

    def _work(self, fold: type[Fold], operands: tuple) -> task.Work:
        return task.Work(fold, operands, self.stages, self.log.wanted_rows, self.matrix.on_gpu)

    def _sweeps(self, fold: type[Fold]) -> list[Sweep]:
        cuts = self.passes_per_read(fold.by_feature)
        verify = self.log.verify and not self.matrix.in_memory
        return [Sweep(fold.by_feature, verify, cut, cuts) for cut in range(cuts)]

    def _run(self, sweep: Sweep, work: task.Work, previous: Any, label: str) -> task.Partial:
        strips = self.source.strips(sweep)
        strips = strips._replace(strips=strips.strips[self.stride // 2 :: self.stride])

        def run(some: Strips) -> task.Partial:
            how = some, work, previous, self.machine, label, self.progress
            return despite_lost_operands(functools.partial(running.one_pass, *how))

        if self.journal is None:
            return run(strips)
        assert previous is None
        strips = strips._replace(
            at_hand=self.matrix.in_memory or self.source.holds(sweep.by_feature)
        )
        return self.journal.one_pass((sweep, self.stride), strips, work, self.machine.threads, run)
