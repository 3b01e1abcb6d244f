"""Turns strips by a right angle as they are kept: rows come in, and tiles of columns stay.

The tiles are dealt to the processes in turn, and each process has a ``Target`` with room for its
own. A task reads a block of rows, writes its own process's share, and cuts a parcel for each of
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
from daskpca.engine.executors import Call, Graph, Held, Inputs, Place, Upstream
from daskpca.engine.executors.base import new_name
from daskpca.engine.keeping.bundles import Bundle, Form, KeptTile, Mask
from daskpca.engine.keeping.store import Allowance, KeptArray, NoRoomError, Space, Store
from daskpca.engine.reading.assignments import Hand, Lines, Tally
from daskpca.numerics import buffers
from daskpca.numerics.arrays import Array, densify, empty_like, namespace, to_device_of
from daskpca.numerics.tiles import Tile, cached_height

_TILES_OF_A_THREAD = 8
_ROUNDS_UNDER_WAY = 3
BLOCKS_UNDER_WAY = 2 * _ROUNDS_UNDER_WAY
"""How many blocks of parcels a thread may have waiting, on their way out and on their way in."""


class Cutting(NamedTuple):
    """How lines are cut across into tiles, and which process owns each of those."""

    n_lines: int
    owners: tuple[int, ...]
    """The number of each thread's process."""

    def cuts(self, length: int, owner: int) -> list[slice]:
        """The parts of a line of this length that an owner's tiles take."""
        for_all_threads = math.ceil(length / (_TILES_OF_A_THREAD * len(self.owners)))
        width = min(cached_height(self.n_lines), for_all_threads)
        in_turn = zip(range(0, length, width), itertools.cycle(self.owners))
        return [slice(left, min(left + width, length)) for left, own in in_turn if own == owner]


class Parcel(NamedTuple):
    """One owner's share of a block of lines. Each of its tiles takes one of the ``cuts``."""

    values: Array
    cuts: list[slice]
    lines: np.ndarray
    mask: Mask
    complete: bool

    def packed(self) -> "Parcel":
        """Without the other owners' values."""
        ends = [0, *itertools.accumulate(cut.stop - cut.start for cut in self.cuts)]
        values = empty_like(self.values, (len(self.lines), ends[-1]), self.values.dtype)
        if self.cuts:
            pieces = [self.values[:, cut] for cut in self.cuts]
            namespace(values).concatenate(pieces, axis=1, out=values)
        return self._replace(
            values=values, cuts=list(itertools.starmap(slice, itertools.pairwise(ends)))
        )


class Target:
    """The tiles of one process while they are filled, from any thread and in any order."""

    def __init__(
        self, cutting: Cutting, owner: int, allowance: Allowance, by_feature: bool
    ) -> None:
        self.cutting, self.owner = cutting, owner
        self.checksums: dict[int, Checksum] = {}
        """Of each hand that was read in this process."""
        self.pools: dict[int, Any] = defaultdict(buffers.new_pool)
        """The buffers of each thread, which would otherwise be new in every task."""
        self._allowance, self._by_feature = allowance, by_feature
        self._first: Parcel | None = None
        self._spaces: list[Space] = []
        self._present = np.zeros(cutting.n_lines, dtype=bool)
        self._lock = threading.Lock()

    def add(self, parcel: Parcel) -> None:
        """Write some lines. Writing them twice does no harm."""
        store = self._prepared_for(parcel)
        starts = np.flatnonzero(np.diff(parcel.lines, prepend=-2) != 1)
        with store.writing():
            for top, bottom in itertools.pairwise([*starts.tolist(), len(parcel.lines)]):
                line, values = int(parcel.lines[top]), parcel.values[top:bottom]
                for space, cut in zip(self._spaces, parcel.cuts, strict=True):
                    space.write(line, values[:, cut])
        self._present[parcel.lines] = True

    def _prepared_for(self, parcel: Parcel) -> Store:
        """The first parcel tells the mask and the type, and so how large the tiles are."""
        with self._lock:
            if self._first is None:
                self._store, self._dtype = Store.of(self._allowance), parcel.values.dtype
                shapes = [(self.cutting.n_lines, cut.stop - cut.start) for cut in parcel.cuts]
                self._spaces = self._store.allocate(shapes, self._dtype, namespace(parcel.values))
                self._first = parcel._replace(values=None)
        self._first.mask.require_same(parcel.mask, self._by_feature)
        if not np.can_cast(parcel.values.dtype, self._dtype):
            raise NoRoomError  # only some chunks are masked arrays of integers
        return self._store

    def bundle(self, number: int, count: int) -> Bundle:
        """One of so many bundles of its finished tiles."""
        checksum = sum_of(self.checksums.values()) if number == 0 else NO_CHECKSUM
        with self._lock:
            tiles = self._tiles
        return Bundle(tiles[number::count], checksum)

    @functools.cached_property
    def _tiles(self) -> list[KeptTile]:
        if self._first is None:
            return []
        present, positions = np.flatnonzero(self._present), self._first.mask.across.unpacked()
        cuts, tiles = self.cutting.cuts(len(positions), self.owner), []
        for space, cut in zip(self._spaces, cuts, strict=True):
            if len(present) < self.cutting.n_lines:  # some lines have no data at all
                values = space.read()
                space.write(0, values[to_device_of(values, present)])
                space.shorten(len(present))
            kept = KeptArray(self._store, [space], None, is_transposed=True)
            tiles.append(KeptTile(kept, positions[cut].copy(), present, self._first.complete))
        return tiles

    def __reduce__(self) -> tuple:
        if self._first is not None:
            raise pickle.PicklingError("The tiles of an exchange stay where they are filled.")
        return Target, (self.cutting, self.owner, self._allowance, self._by_feature)


class Exchange:
    """The graph of one exchange. ``targets`` has one for each place."""

    def __init__(self, form: Form, targets: dict[Place, Held]) -> None:
        self._form, self._targets, self._places = form, targets, list(targets)
        self._calls: dict[Key, Call] = {}
        self._reads: dict[Place, list[Key]] = defaultdict(list)
        self._names = {
            word: new_name(word) for word in ("keep", "parcel", "receive", "round", "bundle")
        }

    def graph(
        self, hands: list[Hand], slots: list[Place], upstream: Upstream, bundles_each: int
    ) -> tuple[Graph, list[Key]]:
        """The graph, and the keys of its bundles."""
        ends: list[Key] = []
        for number, some in enumerate(self._rounds(hands, slots)):
            # A round waits for an earlier one, or parcels would pile up behind a slow worker.
            waits = len(self._places) > 1 and number >= _ROUNDS_UNDER_WAY
            ends.append(self._round(some, (ends[number - _ROUNDS_UNDER_WAY],) if waits else ()))
        done = self._add("round", Call(_nothing, tuple(ends)))
        keys = []
        for number in range(bundles_each):
            for place, target in self._targets.items():
                function = functools.partial(_bundle, target, number, bundles_each)
                keys.append(self._add("bundle", Call(function, (target, done), place, pinned=True)))
        return Graph(self._calls, upstream), keys

    def _rounds(self, hands: list[Hand], slots: list[Place]) -> list[list[Hand]]:
        """A hand for each thread in each round."""
        queues = defaultdict(list)
        for hand, slot in zip(hands, itertools.cycle(slots)):
            place = hand.place if hand.place in self._targets else slot
            queues[place].append(hand._replace(place=place))
        rounds = defaultdict(list)
        for place, own in queues.items():
            for number, hand in enumerate(own):
                rounds[number // slots.count(place)].append(hand)
        return [rounds[number] for number in range(len(rounds))]

    def _round(self, hands: list[Hand], after: tuple[Key, ...]) -> Key:
        """Add the calls of a round, and return the one that ends it."""
        parcels, ends = defaultdict(list), []
        for hand in hands:
            call = hand.call(_deliver, self._form, self._targets[hand.place], len(self._calls))
            needs = (*call.needs, *after, *self._turn_of(hand))
            read = self._add("keep", call._replace(needs=needs, pinned=True))
            self._reads[hand.place].append(read)
            others = [place for place in self._places if place != hand.place]
            for place in others:
                # Dask sends a task's whole result, so each of several takes a task of its own.
                parcels[place].append(
                    self._picked(read, hand.place, place) if len(others) > 1 else read
                )
            if not others:
                ends.append(read)
        for place, keys in parcels.items():
            target = self._targets[place]
            function = functools.partial(_receive, target, keys)
            ends.append(self._add("receive", Call(function, (target, *keys), place, pinned=True)))
        return self._add("round", Call(_nothing, tuple(ends)))

    def _turn_of(self, hand: Hand) -> tuple[Key, ...]:
        """What a hand waits for, so that Dask runs the hands in the order that a relay expects."""
        if hand.leg is None or hand.leg.number < hand.leg.threads:
            return ()
        earlier = self._reads[hand.place][hand.leg.number - hand.leg.threads]
        return (self._add("round", Call(_nothing, (earlier,), hand.place, pinned=True)),)

    def _picked(self, read: Key, source: Place, destination: Place) -> Key:
        function = functools.partial(_pick, read, self._places.index(destination))
        return self._add("parcel", Call(function, (read,), source, pinned=True))

    def _add(self, word: str, call: Call) -> Key:
        key = (self._names[word], len(self._calls))
        self._calls[key] = call
        return key


Parcels = dict[int, list[Parcel]]
"""By the numbers of their owners."""


def _deliver(form: Form, held: Held, number: int, lines: Lines, inputs: Inputs) -> Parcels:
    """Read some strips, write this process's share, and return the parcels for the others."""
    target, tally = held.of(inputs), Tally()
    parcels: Parcels = {owner: [] for owner in set(target.cutting.owners) - {target.owner}}
    with buffers.reusing(target.pools[threading.get_ident()]):
        for block in form.tiles(lines.tiles(inputs, tally)):
            whole = _as_parcel(block)
            cuts_of = functools.partial(target.cutting.cuts, len(block.columns))
            target.add(whole._replace(cuts=cuts_of(target.owner)))
            for owner, own in parcels.items():
                own.append(whole._replace(cuts=cuts_of(owner)).packed())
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
