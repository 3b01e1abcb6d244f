"""The exchange: strips of rows are read, and tiles of whole columns are kept.

The tiles belong to the processes in turn, and each process has a ``Target`` with room for its
own. A task reads a block of rows, writes its own process's share, and packs a parcel for each of
the others. So every value travels at most once. The same holds with rows and columns swapped.

A target is filled in place, so these tasks are pinned to their workers, and an exchange that loses
one is begun again. Every tile has some of every chunk, so nothing less would make one anew.
"""

import functools
import itertools
import math
import pickle
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.typing import Key

from daskpca.engine.checksums import NO_CHECKSUM, Checksum, sum_of
from daskpca.engine.executors import Address, Call, Graph, Held, Inputs, Upstream
from daskpca.engine.executors.base import new_name
from daskpca.engine.keeping.bundles import Bundle, KeptTile, Mask, TileForm
from daskpca.engine.keeping.store import Allowance, KeptArray, NoRoomError, Space, Store
from daskpca.engine.reading.assignments import Assignment, StripReader, Tally
from daskpca.numerics import buffers
from daskpca.numerics.arrays import Array, densify, empty_like, namespace, to_device_of
from daskpca.numerics.tiles import Tile, cached_height

_TILES_OF_A_THREAD = 8
_ROUNDS_UNDER_WAY = 3
BLOCKS_UNDER_WAY = 2 * _ROUNDS_UNDER_WAY
"""How many blocks of parcels a thread may have waiting, on their way out and on their way in."""


class TileLayout(NamedTuple):
    """The division of the incoming lines among the kept tiles, and the owner of each tile."""

    n_lines: int
    """How many lines come in."""
    owners: tuple[int, ...]
    """The number of each thread's process."""

    def tile_slices(self, length: int, owner: int) -> list[slice]:
        """Return the slice of a line of this length that each of an owner's tiles takes."""
        for_all_threads = math.ceil(length / (_TILES_OF_A_THREAD * len(self.owners)))
        width = min(cached_height(self.n_lines), for_all_threads)
        in_turn = zip(range(0, length, width), itertools.cycle(self.owners))
        return [slice(left, min(left + width, length)) for left, own in in_turn if own == owner]


class Parcel(NamedTuple):
    """One owner's share of a block of lines. Each of its tiles takes one of ``tile_slices``."""

    values: Array
    tile_slices: list[slice]
    lines: np.ndarray
    mask: Mask
    complete: bool

    def packed(self) -> "Parcel":
        """Return a copy without the other owners' values."""
        widths = [own.stop - own.start for own in self.tile_slices]
        ends = [0, *itertools.accumulate(widths)]
        values = empty_like(self.values, (len(self.lines), ends[-1]), self.values.dtype)
        if self.tile_slices:
            wanted = [self.values[:, own] for own in self.tile_slices]
            namespace(values).concatenate(wanted, axis=1, out=values)
        slices = [slice(start, stop) for start, stop in itertools.pairwise(ends)]
        return self._replace(values=values, tile_slices=slices)


class Target:
    """The tiles of one process while they are filled, from any thread and in any order."""

    def __init__(
        self, layout: TileLayout, owner: int, allowance: Allowance, by_feature: bool
    ) -> None:
        self.layout = layout
        self.owner = owner
        self.checksums: dict[int, Checksum] = {}
        """The checksum of each assignment that was read in this process."""
        self.pools: dict[int, Any] = defaultdict(buffers.new_pool)
        """The buffers of each thread, which would otherwise be new in every task."""
        self._allowance = allowance
        self._by_feature = by_feature
        self._first: Parcel | None = None
        self._spaces: list[Space] = []
        self._present = np.zeros(layout.n_lines, dtype=bool)
        self._lock = threading.Lock()

    def add(self, parcel: Parcel) -> None:
        """Write a parcel into the tiles. Writing one twice does no harm."""
        store = self._prepared_for(parcel)
        # Neighbouring lines are written together.
        starts = np.flatnonzero(np.diff(parcel.lines, prepend=-2) != 1)
        with store.writing():
            for top, bottom in itertools.pairwise([*starts.tolist(), len(parcel.lines)]):
                line = int(parcel.lines[top])
                values = parcel.values[top:bottom]
                for space, own_slice in zip(self._spaces, parcel.tile_slices, strict=True):
                    space.write(line, values[:, own_slice])
        self._present[parcel.lines] = True

    def _prepared_for(self, parcel: Parcel) -> Store:
        """Allocate the tiles if this is the first parcel, check the parcel, and return the store.

        Only a parcel tells the mask and the type, and so how large the tiles are.
        """
        with self._lock:
            if self._first is None:
                self._store = Store.of(self._allowance)
                self._dtype = parcel.values.dtype
                shapes = [
                    (self.layout.n_lines, own_slice.stop - own_slice.start)
                    for own_slice in parcel.tile_slices
                ]
                self._spaces = self._store.allocate(shapes, self._dtype, namespace(parcel.values))
                self._first = parcel._replace(values=None)
        self._first.mask.require_same(parcel.mask, self._by_feature)
        if not np.can_cast(parcel.values.dtype, self._dtype):
            # Integers became floats in this block alone, for its gaps. The exchange is given up.
            raise NoRoomError
        return self._store

    def bundle(self, number: int, count: int) -> Bundle:
        """Divide the finished tiles into ``count`` bundles, and return the one of this number."""
        checksum = sum_of(self.checksums.values()) if number == 0 else NO_CHECKSUM
        with self._lock:
            tiles = self._tiles
        return Bundle(tiles[number::count], checksum)

    @functools.cached_property
    def _tiles(self) -> list[KeptTile]:
        """The finished tiles, without the lines that never came."""
        if self._first is None:
            return []
        present = np.flatnonzero(self._present)
        positions = self._first.mask.across.unpacked()
        tile_slices = self.layout.tile_slices(len(positions), self.owner)
        tiles = []
        for space, own_slice in zip(self._spaces, tile_slices, strict=True):
            if len(present) < self.layout.n_lines:  # some lines have no data at all
                values = space.read()
                space.write(0, values[to_device_of(values, present)])
                space.shorten(len(present))
            kept = KeptArray(self._store, [space], None, is_transposed=True)
            tiles.append(KeptTile(kept, positions[own_slice].copy(), present, self._first.complete))
        return tiles

    def __reduce__(self) -> tuple:
        if self._first is not None:
            raise pickle.PicklingError("The tiles of an exchange stay where they are filled.")
        return Target, (self.layout, self.owner, self._allowance, self._by_feature)


class Exchange:
    """Builds the graph of one exchange. ``targets`` has the held ``Target`` of each process."""

    def __init__(self, form: TileForm, targets: dict[Address, Held]) -> None:
        self._form = form
        self._targets = targets
        self._addresses = list(targets)
        self._calls: dict[Key, Call] = {}
        self._reads: dict[Address, list[Key]] = defaultdict(list)
        self._names = {
            word: new_name(word) for word in ("keep", "parcel", "receive", "round", "bundle")
        }

    def graph(
        self,
        assignments: list[Assignment],
        slots: list[Address],
        upstream: Upstream,
        bundles_each: int,
    ) -> tuple[Graph, list[Key]]:
        """Return the graph, and the keys of its bundles."""
        ends: list[Key] = []
        for number, some in enumerate(self._rounds(assignments, slots)):
            # A round waits for an earlier one, or parcels would pile up behind a slow worker.
            after: tuple[Key, ...] = ()
            if len(self._addresses) > 1 and number >= _ROUNDS_UNDER_WAY:
                after = (ends[number - _ROUNDS_UNDER_WAY],)
            ends.append(self._round(some, after))
        done = self._add("round", Call(_nothing, tuple(ends)))
        keys = []
        for number in range(bundles_each):
            for address, target in self._targets.items():
                function = functools.partial(_bundle, target, number, bundles_each)
                keys.append(
                    self._add("bundle", Call(function, (target, done), address, pinned=True))
                )
        return Graph(self._calls, upstream), keys

    def _rounds(
        self, assignments: list[Assignment], slots: list[Address]
    ) -> list[list[Assignment]]:
        """Divide the assignments into rounds, each of which has one for each thread."""
        queues = defaultdict(list)
        for assignment, slot in zip(assignments, itertools.cycle(slots)):
            address = assignment.address if assignment.address in self._targets else slot
            queues[address].append(assignment._replace(address=address))
        rounds = defaultdict(list)
        for address, own in queues.items():
            for number, assignment in enumerate(own):
                rounds[number // slots.count(address)].append(assignment)
        return [rounds[number] for number in range(len(rounds))]

    def _round(self, assignments: list[Assignment], after: tuple[Key, ...]) -> Key:
        """Add the calls of a round, and return the key of the one that ends it."""
        parcels = defaultdict(list)
        ends = []
        for assignment in assignments:
            call = assignment.call(
                _deliver, self._form, self._targets[assignment.address], len(self._calls)
            )
            needs = (*call.needs, *after, *self._turn_of(assignment))
            read = self._add("keep", call._replace(needs=needs, pinned=True))
            self._reads[assignment.address].append(read)
            others = [address for address in self._addresses if address != assignment.address]
            for address in others:
                # Dask sends a task's whole result, so each of several takes a task of its own.
                parcels[address].append(
                    self._picked(read, assignment.address, address) if len(others) > 1 else read
                )
            if not others:
                ends.append(read)
        for address, keys in parcels.items():
            target = self._targets[address]
            function = functools.partial(_receive, target, keys)
            ends.append(self._add("receive", Call(function, (target, *keys), address, pinned=True)))
        return self._add("round", Call(_nothing, tuple(ends)))

    def _turn_of(self, assignment: Assignment) -> tuple[Key, ...]:
        """Return what an assignment waits for, so that Dask runs them in their relay's order."""
        if assignment.turn is None or assignment.turn.number < assignment.turn.threads:
            return ()
        earlier = self._reads[assignment.address][assignment.turn.number - assignment.turn.threads]
        return (self._add("round", Call(_nothing, (earlier,), assignment.address, pinned=True)),)

    def _picked(self, read: Key, source: Address, destination: Address) -> Key:
        """Add a call that picks one destination's parcels from a read, and return its key."""
        function = functools.partial(_pick, read, self._addresses.index(destination))
        return self._add("parcel", Call(function, (read,), source, pinned=True))

    def _add(self, word: str, call: Call) -> Key:
        key = (self._names[word], len(self._calls))
        self._calls[key] = call
        return key


Parcels = dict[int, list[Parcel]]
"""Lists of parcels, by the numbers of their owners."""


def _deliver(
    form: TileForm, held: Held, number: int, reader: StripReader, inputs: Inputs
) -> Parcels:
    """Read some strips, write this process's share, and return the parcels for the others."""
    target = held.of(inputs)
    tally = Tally()
    parcels: Parcels = {owner: [] for owner in set(target.layout.owners) - {target.owner}}
    with buffers.reusing(target.pools[threading.get_ident()]):
        for block in form.tiles(reader.tiles(inputs, tally)):
            whole = _as_parcel(block)
            slices_of = functools.partial(target.layout.tile_slices, len(block.columns))
            target.add(whole._replace(tile_slices=slices_of(target.owner)))
            for owner, own in parcels.items():
                own.append(whole._replace(tile_slices=slices_of(owner)).packed())
            del block, whole
    target.checksums[number] = tally.checksum
    return parcels


def _as_parcel(block: Tile) -> Parcel:
    return Parcel(densify(block.values), [], block.rows, Mask.of(block), block.complete)


def _pick(read: Key, owner: int, inputs: Inputs) -> Parcels:
    return {owner: inputs[read][owner]}


def _receive(held: Held, keys: Sequence[Key], inputs: Inputs) -> None:
    target = held.of(inputs)
    for key in keys:
        for parcel in inputs[key][target.owner]:
            target.add(parcel)


def _bundle(held: Held, number: int, count: int, inputs: Inputs) -> Bundle:
    return held.of(inputs).bundle(number, count)


def _nothing(inputs: Inputs) -> None:
    return None
