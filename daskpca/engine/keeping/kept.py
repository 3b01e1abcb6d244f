"""A matrix that is read once and kept, decoded and without its masked cells, for later passes."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from daskpca.engine.checksums import NO_CHECKSUM, Checksum, sum_of
from daskpca.engine.executors import Executor, Graph, Held, Inputs, stop_if_cancelled
from daskpca.engine.keeping.bundles import (
    Bundle,
    Change,
    NotKept,
    Receipt,
    TileForm,
    bundle_of,
    changed,
)
from daskpca.engine.keeping.exchange import Exchange, Target, TileLayout
from daskpca.engine.keeping.store import Allowance, NoRoomError
from daskpca.engine.machine import Machine, Room
from daskpca.engine.pass_log import PassLog
from daskpca.engine.progress import Progress
from daskpca.engine.reading.assignments import (
    Assignment,
    ReadResult,
    Strip,
    StripReader,
    Strips,
    assign,
    in_relay,
)
from daskpca.engine.reading.strips import ReadOptions, StripBuilder
from daskpca.errors import InputChangedError, LostDataError
from daskpca.numerics import buffers
from daskpca.numerics.arrays import is_sparse
from daskpca.numerics.tiles import cached_height
from daskpca.thresholds import thresholds

_BUNDLES_OF_A_THREAD = 4


class Keeping(NamedTuple):
    """The way in which a matrix is kept."""

    by_feature: bool
    """The direction of the kept tiles."""
    read_by_feature: bool
    """The direction in which the source is read. If it is the other one, there is an exchange."""
    complete: bool
    """Whether masked rows and columns are dropped, and any other gap is an error."""
    room: Room
    """The room in all processes together."""
    working_memory: float = 0.0
    """The bytes that each process needs to work in, beside what it keeps."""
    verify: bool = False
    """Whether to take a checksum of each chunk."""
    witness: bool = False
    """Whether each checksum comes with its witness, for a checkpoint."""


class _Entry(NamedTuple):
    """One task's share of the matrix: a bundle or, if it had no room, strips of the source."""

    bundle: Held | None
    receipt: Receipt | None
    assignment: Assignment | None = None


TileFilter = Callable[[int, tuple[int, int]], bool]
"""Says whether a pass takes a tile, from its number among all, and its lowest and highest line."""


class Kept:
    """The bundles of one fit, wherever the executor holds them.

    ``progress`` makes a progress bar from a label and a number of steps.
    """

    def __init__(
        self,
        builder: StripBuilder,
        how: Keeping,
        machine: Machine,
        executor: Executor,
        progress: Callable[[str, int], Progress],
        log: PassLog,
    ) -> None:
        self.by_feature = how.by_feature
        self.change: Held | None = None
        """What has been applied to the tiles, and must be to any that is made again."""
        self.checksum = NO_CHECKSUM
        """The checksum of the source's chunks that were kept."""
        self._builder = builder
        self._how = how
        self._machine = machine
        self._executor = executor
        self._progress = progress
        self._log = log
        self._first_checksum: Checksum | None = None
        self._entries: list[_Entry] = []
        self._of_source = Strips([], 0)
        self._cannot_turn = False

    @property
    def is_whole(self) -> bool:
        """Whether there was room for all of the matrix."""
        return bool(self._entries) and all(entry.bundle for entry in self._entries)

    @property
    def used(self) -> Room:
        """The memory and the disk that the bundles take."""
        return sum((entry.receipt.room for entry in self._entries if entry.receipt), Room())

    @property
    def n_tiles(self) -> int:
        return sum(len(entry.receipt.extents) for entry in self._entries if entry.receipt)

    @property
    def can_change(self) -> bool:
        """Whether all tiles are kept, dense and complete, and in the type of the results."""
        matrix = self._builder.matrix
        types = set().union(*(entry.receipt.types for entry in self._entries if entry.receipt))
        is_dense = not any(is_sparse(source.meta) for source in matrix.sources)
        return self.is_whole and self._how.complete and is_dense and types == {matrix.dtype}

    def serves(self, by_feature: bool) -> bool:
        """Whether a pass in this direction would find any of its tiles here."""
        return by_feature == self.by_feature and any(entry.bundle for entry in self._entries)

    def fill(self) -> None:
        """Read the source, and keep as much of it as there is room for."""
        self.release()
        how = self._how
        strips = self._builder.strips(
            ReadOptions(how.read_by_feature, how.verify, witness=how.witness)
        )
        if how.read_by_feature == self.by_feature:
            self._entries, was_read = self._keep_as_read(strips)
        else:
            self._entries = self._keep_by_exchange(strips, how.room, "reading")
            was_read = True
        if was_read and not self._builder.matrix.is_kept:
            self._log.reads += 1
        self.checksum = sum_of(entry.receipt.checksum for entry in self._entries if entry.receipt)
        if self.is_whole:
            if self._first_checksum not in (None, self.checksum):
                raise InputChangedError
            self._first_checksum = self.checksum

    def turn(self, by_feature: bool) -> None:
        """Exchange the tiles for those of this direction, if there is room for both at once."""
        if by_feature == self.by_feature or not self.is_whole or self._cannot_turn:
            return
        strips = self.strips()
        room = self._how.room.without(self.used)
        self.by_feature = not self.by_feature
        entries = []
        try:
            entries = self._keep_by_exchange(strips, room, "turning")
        finally:
            if not entries:
                self.by_feature = not self.by_feature
        self._cannot_turn = not entries
        if entries:
            self.release()
            self._entries = entries

    def restore(self, error: LostDataError) -> None:
        """After a loss, read the source again unless Dask can make every bundle anew."""
        bundles = [entry.bundle for entry in self._entries if entry.bundle]
        if isinstance(error, SpoiltDataError) or any(map(self._executor.is_lost, bundles)):
            self.fill()

    def release(self) -> None:
        """Let the workers drop all bundles."""
        for entry in self._entries:
            if entry.bundle:
                entry.bundle.release()
        self._entries = []

    def apply(self, change: Change) -> list:
        """Change every tile in place, and return the notes."""
        self.change = Held(change)
        function = functools.partial(_change_all, self.change, self.by_feature)
        bundles = [entry.bundle for entry in self._entries]
        bar = self._progress("preparing", 0)
        notes = of_each(self._executor, bundles, function, bar, self.change)
        return list(itertools.chain.from_iterable(notes))

    def strips(self, takes_tile: TileFilter | None = None) -> Strips:
        """Return a strip for each bundle with a wanted tile, and the source's for the rest."""
        strips = []
        numbers = itertools.count()
        for bundle, receipt, assignment in self._entries:
            if bundle is None or receipt is None:
                assert assignment is not None
                strips += self._read_with_change(assignment.strips)
                continue
            wanted = list(range(len(receipt.extents)))
            if takes_tile:
                wanted = [i for i in wanted if takes_tile(next(numbers), receipt.extents[i])]
                if not wanted:
                    continue
            read = _FromBundle(bundle, wanted, receipt.checksum.total, self.change, self.by_feature)
            needs = (bundle, self.change) if self.change else (bundle,)
            strips.append(Strip(read, needs, bundle.future, is_kept=True))
        if self.is_whole:
            return Strips(strips, self._builder.matrix.nbytes / max(len(strips), 1), at_hand=True)
        return self._of_source._replace(strips=strips)

    def with_change(self, strips: Strips) -> Strips:
        """Return strips of the source that get the change which the kept tiles have had."""
        return strips._replace(strips=self._read_with_change(strips.strips))

    def _read_with_change(self, strips: Sequence[Strip]) -> list[Strip]:
        """Return strips of the source that give values like those of the kept tiles.

        ``apply`` overwrites the kept tiles and not the source, so whatever is read from the source
        afterwards must go through the same function.
        """
        change = self.change
        if change is None:
            return list(strips)
        return [
            strip._replace(
                read=_Changed(strip.read, self._form, change), needs=(*strip.needs, change)
            )
            for strip in strips
        ]

    @property
    def _form(self) -> TileForm:
        """The form of tiles that are kept without an exchange: so tall that no pass joins them."""
        matrix = self._builder.matrix
        length = matrix.nominal_n if self.by_feature else matrix.p
        size = max(thresholds.strip_bytes, cached_height(length) * length * matrix.itemsize)
        return TileForm(self.by_feature, self._how.complete, size)

    def _keep_as_read(self, strips: Strips) -> tuple[list[_Entry], bool]:
        """Keep strips in their own direction.

        Return the entries, and whether that counts as a read: not if the tasks without room gave up
        before they read anything.
        """
        slots = self._executor.slots()
        assignments = assign(strips, self._executor, slots, self._bundle_bytes(len(slots)))
        form = self._form
        allowance = self._allowance(self._how.room)
        calls = []
        for assignment in in_relay(assignments, self._executor):
            # A task tries if it has room for half, since a mask may drop that much. It always
            # tries if Dask has computed its chunks, since that work is spent already.
            size = len(assignment.strips) * strips.strip_bytes
            least = 0 if strips.upstream.computes else size / 2
            calls.append(assignment.call(bundle_of, form, allowance, least))
        graph = Graph.of("keep", calls, strips.upstream)
        with self._progress("reading", len(strips.strips)) as progress:
            bundles = self._executor.hold(graph, list(graph.calls), progress)

        self._of_source = strips._replace(strips=[])
        receipts = self._receipts(bundles)
        unkept = [receipt for receipt in receipts if isinstance(receipt, NotKept)]
        entries = [
            _Entry(None, None, assignment)
            if isinstance(receipt, NotKept)
            else _Entry(bundle, receipt)
            for bundle, receipt, assignment in zip(bundles, receipts, assignments, strict=True)
        ]
        return entries, not unkept or any(one.was_read for one in unkept)

    def _keep_by_exchange(self, strips: Strips, room: Room, label: str) -> list[_Entry]:
        """Keep strips in the other direction. Return no entries unless there is room for all."""
        matrix = self._builder.matrix
        executor = self._executor
        slots = executor.slots()
        addresses = list(dict.fromkeys(slots))
        n_lines = matrix.nominal_n if self.by_feature else matrix.p
        layout = TileLayout(n_lines, tuple(map(addresses.index, slots)))
        allowance = self._allowance(room)
        block = self._machine.block_bytes(matrix.nbytes / n_lines)
        form = TileForm(not self.by_feature, self._how.complete, block)
        # Parcels leave only when their task ends, so tasks are short where there are parcels.
        assignments = assign(strips, executor, slots, block if len(addresses) > 1 else 4 * block)
        count = math.ceil(matrix.nbytes / self._bundle_bytes(len(slots)) / len(addresses))

        targets = {}
        try:
            for owner, address in enumerate(addresses):
                targets[address] = executor.put(
                    Target(layout, owner, allowance, form.by_feature), address
                )
            assignments = in_relay(assignments, executor, are_pinned=True)
            graph, keys = Exchange(form, targets).graph(assignments, slots, strips.upstream, count)
            with self._progress(label, len(strips.strips)) as progress:
                bundles = executor.hold(graph, keys, progress)
        except NoRoomError:
            return []
        finally:
            for target in targets.values():
                target.release()
        return list(map(_Entry, bundles, self._receipts(bundles)))

    def _allowance(self, room: Room) -> Allowance:
        size = self._builder.matrix.nbytes
        return Allowance.of(room, size, self._machine, self._how.working_memory)

    def _bundle_bytes(self, threads: int) -> float:
        """Return a bundle's size: small enough to move at once, and for several on each thread."""
        several = self._builder.matrix.nbytes / (_BUNDLES_OF_A_THREAD * threads)
        return max(min(self._machine.movable_bytes, several), 1)

    def _receipts(self, bundles: list[Held]) -> list[Any]:
        """Return the receipt of each bundle. Bundles whose masks differ are refused."""
        receipts = of_each(self._executor, bundles, _receipt, Progress("counting", False))
        masks = [own.mask for own in receipts if isinstance(own, Receipt) and own.mask]
        for mask in masks[1:]:
            masks[0].require_same(mask, self.by_feature)
        return receipts


def of_each(
    executor: Executor, bundles: Sequence[Any], function: Callable, bar: Progress, *needs: Held
) -> list:
    """Return ``function(bundle, inputs)`` of each held bundle, computed where that lies."""
    strips = [
        Strip(
            functools.partial(_applied, function, number, bundle), (bundle, *needs), bundle.future
        )
        for number, bundle in enumerate(bundles)
    ]
    assignments = assign(Strips(strips, 0, at_hand=True), executor, executor.slots())
    with bar:
        found = executor.map(
            Graph.of(bar.label, [assignment.call(_all_of) for assignment in assignments]), bar
        )
    numbered = itertools.chain.from_iterable(found)
    return [result for _, result in sorted(numbered, key=operator.itemgetter(0))]


def _applied(function: Callable, number: int, bundle: Held, inputs: Inputs) -> Iterator[Any]:
    yield number, function(bundle.of(inputs), inputs)


def _all_of(reader: StripReader, inputs: Inputs) -> list:
    with buffers.reusing():
        return list(reader.results(inputs))


def _receipt(bundle: Bundle | NotKept, inputs: Inputs) -> Receipt | NotKept:
    return bundle if isinstance(bundle, NotKept) else bundle.receipt()


def _change_all(change: Held, by_feature: bool, bundle: Bundle | NotKept, inputs: Inputs) -> list:
    notes = []
    for tile in _require_kept(bundle).tiles:
        stop_if_cancelled()
        note = tile.change(change.of(inputs), by_feature)
        if not note:  # an earlier run of this task has changed it, and its note was lost
            raise SpoiltDataError
        notes += note
    return notes


def _require_kept(bundle: Bundle | NotKept) -> Bundle:
    if isinstance(bundle, NotKept):  # Dask made it again, on a worker that had no room for it
        raise SpoiltDataError
    return bundle


class SpoiltDataError(LostDataError):
    """After the loss of a worker, some kept tiles are of no use, and all must be kept anew."""


@dataclass(frozen=True)
class _FromBundle:
    """Reads some tiles of a bundle."""

    bundle: Held
    wanted: list[int]
    checksum: int
    change: Held | None
    by_feature: bool

    def __call__(self, inputs: Inputs) -> Iterator[ReadResult]:
        bundle = _require_kept(self.bundle.of(inputs))
        if bundle.checksum.total != self.checksum:  # Dask made it again, from other values
            raise InputChangedError
        n_lines = bundle.n_lines
        for number in self.wanted:
            stop_if_cancelled()
            tile = bundle.tiles[number]
            if self.change:
                tile.change(self.change.of(inputs), self.by_feature)
            yield ReadResult(tile.read(), NO_CHECKSUM, n_lines)
            n_lines = 0
        if n_lines:
            yield ReadResult(None, NO_CHECKSUM, n_lines)


@dataclass(frozen=True)
class _Changed:
    """Reads a strip of the source, and applies the change that kept tiles have had."""

    read: Callable[[Inputs], Iterator[ReadResult]]
    form: TileForm
    change: Held

    def __call__(self, inputs: Inputs) -> Iterator[ReadResult]:
        for lines, checksum, n_lines in self.read(inputs):
            yield ReadResult(None, checksum, n_lines)
            for tile in self.form.tiles([lines] if lines else []):
                new, _ = changed(tile, self.change.of(inputs), self.form.by_feature)
                yield ReadResult(new, NO_CHECKSUM, 0)
