"""Passes over a matrix: all that a solver sees of the engine."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import dask
import numpy as np
from dask.delayed import Delayed

from daskpca.engine.checkpoints.identity import Auditor
from daskpca.engine.checkpoints.journal import Journal, Pass
from daskpca.engine.checksums import NO_CHECKSUM, Checksum, Witness, sum_of
from daskpca.engine.executors import Executor, Graph, Held, Inputs
from daskpca.engine.keeping.bundles import Change
from daskpca.engine.keeping.kept import Keeping, Kept
from daskpca.engine.machine import ATTEMPTS, Machine, Room
from daskpca.engine.matrix import Matrix
from daskpca.engine.pass_log import PassLog
from daskpca.engine.progress import Progress
from daskpca.engine.reading import fold_calls
from daskpca.engine.reading.assignments import StripReader, Strips, Tally, assign
from daskpca.engine.reading.fold_calls import Partial, Work
from daskpca.engine.reading.strips import ReadOptions, StripBuilder
from daskpca.errors import LostDataError
from daskpca.numerics.arrays import as_matrix
from daskpca.numerics.fold import ColumnRange, Fold, Stage
from daskpca.numerics.tiles import Tile

S = TypeVar("S")

_LEAST_SAMPLED = 2  # tiles or strips


@dataclass(frozen=True)
class Reader:
    """Makes passes: it gives a fold the whole matrix, in tiles that have been through stages.

    Where a strip of chunks does not fit in memory it is read several times, a slice at a time,
    and each of those counts as a pass. Readers that derive from one another share their log, their
    executor and what is kept.
    """

    builder: StripBuilder
    machine: Machine
    executor: Executor
    log: PassLog
    progress: bool | None = None
    journal: Journal | None = None
    auditor: Auditor | None = None
    """Checks the journal's entries against the matrix."""
    kept: Kept | None = None
    stages: tuple[Held, ...] = ()
    float32_stages: tuple[Held, ...] = ()
    """The same stages, in their quicker forms for folds that round to float32."""
    stride: int = 1
    """If above 1, a pass takes one tile in this many, and does not count in the fit's log."""
    columns: range | None = None
    """If set, a pass skips the kept tiles that have none of these columns."""

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        machine: Machine,
        log: PassLog | None = None,
        progress: bool | None = None,
        journal: Journal | None = None,
    ) -> "Reader":
        """Return a reader of a matrix that has no stages, and has kept nothing yet."""
        log = log or PassLog()
        if matrix.is_kept:
            log.reads += 1  # the read that kept it
        builder = StripBuilder(matrix, machine.threads, machine.ahead_bytes(matrix.decoded_bytes))
        reader = cls(builder, machine, machine.executor(), log, progress)
        if journal is None:
            return reader
        return dataclasses.replace(
            reader, journal=journal, auditor=Auditor(matrix, reader._witnesses_of)
        )

    @property
    def matrix(self) -> Matrix:
        return self.builder.matrix

    def on(self, machine: Machine) -> "Reader":
        """Return a reader of the same data, whose passes have this machine's threads and memory."""
        if machine is self.machine:
            return self
        # A cluster's threads are fixed, and its executor holds what has been sent to them.
        executor = self.executor if machine.client else machine.executor()
        return dataclasses.replace(self, machine=machine, executor=executor)

    def close(self) -> None:
        """Drop all that is kept or was sent. A traceback would otherwise hold on to it."""
        if self.kept:
            self.kept.release()
        self.executor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    # Keeping

    def keeping(self, how: Keeping) -> "Reader":
        """Read and keep as much of the matrix as there is room for, and return a reader of that."""
        self.log.forget_checksum(chunks=True)  # of what an earlier keeping had left out
        witness = self._wants_witnesses
        verify = how.verify or witness or self.executor.may_lose
        kept = Kept(
            self.builder,
            how._replace(verify=verify, witness=witness),
            self.machine,
            self.executor,
            self.bar,
            self.log,
        )
        reader = dataclasses.replace(self, kept=kept)
        noting = self.journal.while_keeping() if self.journal else contextlib.nullcontext()
        with noting:
            reader.despite_losses(kept.fill)
        if self.auditor:
            self.auditor.has_seen(kept.checksum.witnesses)
        self.log.verify = not kept.is_whole
        return reader

    @property
    def has_all(self) -> bool:
        """Whether all of the matrix is kept."""
        return self.kept is not None and self.kept.is_whole

    @property
    def kept_room(self) -> Room:
        """The memory and the disk that the kept tiles take."""
        return self.kept.used if self.kept else Room()

    def change_kept(self, change: Change, is_a_pass: bool) -> list:
        """Change every kept tile in place, for all its readers, and return the change's notes.

        A change replaces a stage that each pass would repeat. All passes must then go in the
        direction of the tiles.
        """
        assert self.kept is not None and self.kept.can_change and not self.stages
        self.log.begin(int(is_a_pass), of_source=False)
        return self.despite_losses(functools.partial(self.kept.apply, change))

    def despite_losses(self, work: Callable[[], S]) -> S:
        """Call ``work``, and call it again if a worker dies with what Dask cannot make anew."""
        loss = None
        for _ in range(ATTEMPTS):
            try:
                if loss and self.kept:
                    self.kept.restore(loss)
                return work()
            except LostDataError as error:
                loss = error
        assert loss is not None
        raise loss

    # Other readers of the same matrix

    def uncapped(self) -> "Reader":
        """Return a reader for work after the fit, whose passes are neither counted nor capped."""
        return dataclasses.replace(self, log=self.log.successor(), journal=None)

    def with_stage(self, stage: Stage, in_float32: Stage | None = None) -> "Reader":
        """Return a reader with one more stage, after the others.

        ``in_float32`` is a quicker form of the stage, for folds that round to float32 anyway.
        """
        exact = Held(stage)
        quick = Held(in_float32) if in_float32 else exact
        return dataclasses.replace(
            self, stages=(*self.stages, exact), float32_stages=(*self.float32_stages, quick)
        )

    def of_columns(self, columns: range) -> "Reader":
        """Return a reader of a range of columns. The others are dropped before any stage."""
        first = Held(ColumnRange(columns))
        return dataclasses.replace(
            self,
            stages=(first, *self.stages),
            float32_stages=(first, *self.float32_stages),
            columns=columns,
        )

    def without_stages(self) -> "Reader":
        """Return a reader of all the columns, with no stage."""
        return dataclasses.replace(self, stages=(), float32_stages=(), columns=None)

    def in_float32(self, float32: bool = True) -> "Reader":
        """Return a reader that uses the stages' float32 forms, if ``float32`` is true."""
        return dataclasses.replace(self, stages=self.float32_stages) if float32 else self

    def sampled(self, by_feature: bool, stride: int) -> "Reader | None":
        """Return a reader of one tile in every ``stride``.

        Return None if that would leave too few tiles, or would need a read of the source.
        """
        if self.kept and self._finds_kept(by_feature):
            count = self.kept.n_tiles
        elif self.matrix.in_memory:
            count = len(self.builder.strips(ReadOptions(by_feature)).strips)
        else:
            return None
        if count < _LEAST_SAMPLED * stride:
            return None
        return dataclasses.replace(self, stride=stride, log=PassLog())

    # Passes

    def passes_per_read(self, by_feature: bool = False) -> int:
        """Return how many passes it takes to see all the data in this direction."""
        if self.has_all and (self._finds_kept(by_feature) or self.matrix.can_turn):
            return 1
        return self.matrix.n_slices(by_feature, self.machine.strip_limit)

    def can_read(self, by_feature: bool = False, spare: int = 0) -> bool:
        """Whether ``max_passes`` allows another read, with ``spare`` passes left after it."""
        return self.log.passes + self.passes_per_read(by_feature) + spare <= self.log.limit

    def read(self, fold: type[Fold[S]], *operands: Any, previous: S | None = None) -> S | None:
        """Return the summary of all the data by ``fold(previous, *operands)``, or None if no data.

        An operand that many passes share should be ``Held``, and then goes to each worker once.
        """
        self._turn_kept(fold.by_feature)
        slices = self._slices(fold.by_feature)
        work = self._work(fold, operands)
        is_kept = self._finds_kept(fold.by_feature) or self.matrix.is_kept
        first = self.log.begin(len(slices), of_source=not is_kept)
        summary = previous
        tallies: list[Partial] = []
        for number, options in enumerate(slices, first):
            label = f"pass {number}: {fold.name}" if self.stride == 1 else f"sampling {fold.name}"
            start = previous if number == first else None
            outcome = self.despite_losses(functools.partial(self._run, options, work, start, label))
            if number != first:
                outcome = fold_calls.merge(work.with_values(), Partial(summary), outcome)
            summary = outcome.summary
            tallies.append(outcome._replace(summary=None))
        used_kept = self.kept is not None and self.kept.serves(fold.by_feature)
        self.log.end(tallies, used_kept)
        return summary

    def read_later(self, fold: type[Fold], *operands: Any) -> Delayed:
        """Return the summary of a pass as a lazy value, which the user computes."""
        work = Held(self._work(fold, operands))
        outcomes = []
        for held in (*work.value.held, work):
            self.executor.send(held)
        for options in self._slices(fold.by_feature):
            strips = self.builder.strips(options)
            assignments = assign(strips, self.executor, self.executor.slots())
            graph = fold_calls.pass_graph(work, None, assignments, strips.upstream)
            tree = graph.with_merges(fold_calls.merge_call(work))
            outcomes += tree.delayed([tree.last_key])
        outcome, *others = outcomes
        for other in others:
            whole = self.machine.share(work.value.with_values())
            outcome = dask.delayed(fold_calls.merge)(whole, outcome, other)
        return outcome.summary

    def strips(self, options: ReadOptions) -> Strips:
        """Return the strips of a pass: kept tiles if there are any, or else the source's."""
        if self.kept and self.kept.serves(options.by_feature):
            skips_some = self.stride > 1 or (self.columns is not None and options.by_feature)
            return self.kept.strips(self._takes_tile if skips_some else None)
        strips = self.builder.strips(options)
        some = strips.strips[self.stride // 2 :: self.stride]
        strips = strips._replace(strips=some, at_hand=self.matrix.in_memory)
        return self.kept.with_change(strips) if self.kept else strips

    def bar(self, label: str, steps: int = 0) -> Progress:
        """Return a progress bar, which also gives the journal its chances to write."""
        tick = self.journal.flush_if_due if self.journal else None
        return Progress(label, self.progress, steps, tick)

    def _takes_tile(self, number: int, extent: tuple[int, int]) -> bool:
        """Whether a pass takes a kept tile, given its number and its lowest and highest line."""
        lowest, highest = extent
        columns = self.columns if self.kept and self.kept.by_feature else None
        if columns is not None and (highest < columns.start or lowest >= columns.stop):
            return False
        return number % self.stride == self.stride // 2

    def _finds_kept(self, by_feature: bool) -> bool:
        """Whether a pass in this direction needs only kept tiles, and not the source."""
        return self.kept is not None and self.kept.is_whole and self.kept.serves(by_feature)

    def _turn_kept(self, by_feature: bool) -> None:
        """Turn the kept tiles to this direction, if they lie in the other and can be turned."""
        kept = self.kept
        if kept is None or kept.by_feature == by_feature:
            return
        assert kept.change is None, "changed tiles serve passes in their own direction only"
        if kept.is_whole and self.matrix.can_turn:
            self.despite_losses(functools.partial(kept.turn, by_feature))
            if kept.by_feature != by_feature:  # there was no room, so passes read the source
                self.log.verify = True

    def _work(self, fold: type[Fold], operands: tuple) -> Work:
        return Work(fold, operands, self.stages, self.log.wanted_rows, self.matrix.on_gpu)

    def _slices(self, by_feature: bool) -> list[ReadOptions]:
        """Return the options of each pass that is needed to see all the data in this direction."""
        if self.kept and self.kept.serves(by_feature):
            return [ReadOptions(by_feature)]
        n_slices = self.matrix.n_slices(by_feature, self.machine.strip_limit)
        witness = self._wants_witnesses
        verify = witness or (self.log.verify and not self.matrix.in_memory)
        return [
            ReadOptions(by_feature, verify, number, n_slices, witness) for number in range(n_slices)
        ]

    @property
    def _wants_witnesses(self) -> bool:
        """Whether a checkpoint needs witnesses. It has a checksum of all of an array in memory."""
        return self.journal is not None and not self.matrix.in_memory

    def _witnesses_of(self, chunks: list[tuple[int, int]]) -> tuple[Witness, ...]:
        """Read these chunks and return their witnesses. That does not count as a pass."""
        strips = self.builder.witnessing(chunks)
        assignments = assign(strips, self.executor, self.executor.slots())
        calls = [assignment.call(_checksum_of_strips) for assignment in assignments]
        with self.bar("checking", len(chunks)) as bar:
            found = self.executor.map(Graph.of("check", calls, strips.upstream), bar)
        return sum_of(found).witnesses

    def _run(self, options: ReadOptions, work: Work, previous: Any, label: str) -> Partial:
        """Make one pass, through the journal if there is one."""
        if self._is_one_small_array:
            return self._run_here(work, previous)
        strips = self.strips(options)
        run = functools.partial(self._fold, work, previous, label)
        if self.journal is None or self.auditor is None:
            return run(strips)
        assert previous is None
        change = self.kept.change.value if self.kept and self.kept.change else None
        asked = (options, self.stride, change)
        kept = self.kept.checksum if self.kept else NO_CHECKSUM
        one = Pass(asked, strips, work, run, self.auditor, kept.witnesses)
        return self.journal.one_pass(one, self.machine.threads)

    @property
    def _is_one_small_array(self) -> bool:
        """Whether making tasks would take longer than the pass, and nothing has to watch it."""
        is_watched = self.progress or self.journal
        return self.matrix.is_small and len(self.matrix.sources) == 1 and not is_watched

    def _run_here(self, work: Work, previous: Any) -> Partial:
        """Make a pass over one small array on this thread, without any task."""
        (source,) = self.matrix.sources
        n, p = self.matrix.nominal_n, self.matrix.p
        values = as_matrix(source[(slice(None),) * source.ndim], (n, p))
        whole = Tile(values, np.arange(n), np.arange(p))
        lines = whole.transposed() if work.fold.by_feature else whole
        tally = Tally()
        tally.n_lines = len(lines.rows)
        return fold_calls.summarise(work.with_values(), previous, [lines], tally)

    def _fold(self, work: Work, previous: Any, label: str, strips: Strips) -> Partial:
        """Summarise some strips in the executor's tasks."""
        if not strips.strips:
            return Partial(previous)
        held = Held(work)
        start = None if previous is None else Held(previous)
        assignments = assign(strips, self.executor, self.executor.slots())
        graph = fold_calls.pass_graph(held, start, assignments, strips.upstream)
        try:
            with self.bar(label, len(strips.strips)) as bar:
                shrinks = not work.fold.by_feature and not work.fold.joins
                return self.executor.fold(graph, fold_calls.merge_call(held), bar, shrinks)
        finally:
            held.release()
            if start:
                start.release()


def _checksum_of_strips(reader: StripReader, inputs: Inputs) -> Checksum:
    tally = Tally()
    for _ in reader.tiles(inputs, tally):
        pass
    return tally.checksum
