"""The strips of a pass, and their assignment to tasks."""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, NamedTuple

from dask.typing import Key

from daskpca.engine import dask_internals
from daskpca.engine.checksums import NO_CHECKSUM, Checksum
from daskpca.engine.executors import Address, Call, Executor, Held, Inputs, Upstream
from daskpca.engine.executors.threads import step_done
from daskpca.engine.fetching.lookahead import Fetching, Lookahead, Relay, served
from daskpca.engine.fetching.requests import Request
from daskpca.numerics.tiles import Tile
from daskpca.thresholds import thresholds

_FEW_TASKS = 32  # computing this many tasks twice is not worth avoiding


class ReadResult(NamedTuple):
    """What reading a strip gives: some whole lines of the matrix, and their checksum."""

    lines: Tile | None
    """The lines as rows, so transposed if they are columns. None if there are only counts."""
    checksum: Checksum
    n_lines: int
    """How many lines were read, with those that were left out for having no data."""


class Fetches(NamedTuple):
    """The requests that a strip makes over a network, and the way in which they are fetched."""

    requests: Callable[[], Iterable[Request]]
    how: Fetching


class Strip(NamedTuple):
    """The way in which a task gets some whole lines: all at once, or batch by batch."""

    read: Callable[[Inputs], Iterator[ReadResult]]
    needs: tuple[Key | Held, ...] = ()
    """The keys and the held values that ``read`` needs in its inputs."""
    future: Any = None
    """The future of the value that the strip is made from, if that is on a worker already."""
    fetches: Fetches | None = None
    is_kept: bool = False
    """Whether it is a bundle of kept tiles, which stands for many strips of the source."""


class Strips(NamedTuple):
    """All the strips that one pass reads."""

    strips: Sequence[Strip]
    strip_bytes: float
    """The size of one strip."""
    chunks_each: int = 1
    """How many chunks each strip has."""
    upstream: Upstream = Upstream()
    most_waiting: float = math.inf
    """How many bytes of strips one task may take, if Dask holds them all before it starts."""
    at_hand: bool = False
    """Whether the strips are in memory or were kept, so that reading them takes a steady time."""

    def take(self, start: int, count: int) -> "Strips":
        """Take ``count`` strips, and more where that avoids recomputing shared tasks."""
        total = len(self.strips)
        if self.upstream.computes:
            usual = 1.1 * self._work(self.strips) / total
            while start + count < total:
                if self._work(self.strips[start : start + count]) <= usual * count + _FEW_TASKS:
                    break
                count *= 2
        return self._replace(strips=self.strips[start : start + count])

    def _work(self, strips: Sequence[Strip]) -> int:
        """Return how many chunks and Dask tasks it takes to read some of the strips."""
        keys = [need for strip in strips for need in strip.needs if not isinstance(need, Held)]
        needs_of = functools.partial(dask_internals.dependencies, self.upstream.tasks)
        n_tasks = sum(1 for _ in dask_internals.reachable(keys, needs_of))
        return len(strips) * self.chunks_each + n_tasks


class RelayTurn(NamedTuple):
    """A task's turn in a ``Relay``, in which each task starts the requests of the next."""

    relay: Held
    number: int
    threads: int
    """How many of the relay's tasks run at once."""


class Assignment(NamedTuple):
    """The strips that one task reads, and the address at which it should run."""

    strips: Sequence[Strip]
    address: Address
    turn: RelayTurn | None = None

    @property
    def fetches(self) -> list[Fetches]:
        return [strip.fetches for strip in self.strips if strip.fetches]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Call:
        """Return the call of ``function(*arguments, reader, inputs)``, with a reader of the strips.

        The call needs each argument that is held.
        """
        reader = StripReader([strip.read for strip in self.strips], self.fetches, self.turn)
        held = [argument for argument in arguments if isinstance(argument, Held)]
        if self.turn:
            held.append(self.turn.relay)
        needs = dict.fromkeys([*held, *(need for strip in self.strips for need in strip.needs)])
        return Call(functools.partial(function, *arguments, reader), tuple(needs), self.address)


class StripReader:
    """Reads some strips inside a task, while their bytes are fetched ahead.

    ``reads`` has the function that reads each strip, and ``fetches`` the network requests of those
    strips that are remote. With a ``turn``, the requests come from a ``Relay`` instead, so that the
    task before this one can start them.
    """

    def __init__(
        self,
        reads: list[Callable[[Inputs], Iterator[ReadResult]]],
        fetches: Sequence[Fetches] = (),
        turn: RelayTurn | None = None,
    ) -> None:
        self._reads = reads
        self._fetches = fetches
        self._turn = turn

    def tiles(self, inputs: Inputs, tally: "Tally") -> Iterator[Tile]:
        """Yield the lines of each strip as rows, and count them in the ``tally``."""
        with self._lookahead(inputs) as lookahead:
            for read in self._reads:
                for lines, checksum, count in served(lookahead, read(inputs)):
                    tally.checksum += checksum
                    tally.n_lines += count
                    if lines is not None:
                        yield lines
                    del lines  # not kept alive while the next are read
                step_done()

    def _lookahead(self, inputs: Inputs) -> AbstractContextManager[Lookahead]:
        if self._turn:
            return self._turn.relay.of(inputs).leg(self._turn.number)
        how = self._fetches[0].how if self._fetches else Fetching(0)
        return closing(Lookahead(_requests(self._fetches), how))

    def results(self, inputs: Inputs) -> Iterator[Any]:
        """Yield what each ``read`` gives, for strips that stand for other work than reading."""
        for read in self._reads:
            yield from read(inputs)


def _requests(fetches: Sequence[Fetches]) -> Iterator[Request]:
    for one in fetches:
        yield from one.requests()


class Tally:
    """The checksum and the number of the lines that a task has read so far."""

    checksum = NO_CHECKSUM
    n_lines = 0


def assign(
    strips: Strips, executor: Executor, slots: list[Address], most_bytes: float = math.inf
) -> list[Assignment]:
    """Assign strips to as few tasks as keep all threads busy, with at most ``most_bytes`` each.

    A strip that lies on a worker goes to a task there.
    """
    by_address = defaultdict(list)
    addresses = executor.addresses_of([strip.future for strip in strips.strips])
    for strip, address in zip(strips.strips, addresses, strict=True):
        by_address[address].append(strip)

    assignments: list[Assignment] = []
    for address, own in by_address.items():
        threads = slots
        if address:
            threads = [address] * max(slots.count(address), 1)
        count = _task_count(strips, len(own), most_bytes)
        if address is None:
            count = max(count, executor.task_count(len(own) * strips.strip_bytes, len(threads)))
        count = min(len(threads) * math.ceil(count / len(threads)), len(own))
        if address is None and strips.most_waiting < math.inf:
            threads = [None]  # Dask knows best where their chunks will be
        groups = _groups(own, count, strips.at_hand)
        assignments += map(Assignment, groups, itertools.cycle(threads))
    return assignments


def in_relay(
    assignments: list[Assignment], executor: Executor, are_pinned: bool = False
) -> list[Assignment]:
    """Link the tasks at each address, so that each starts the first requests of the next.

    They stay unlinked where Dask may run the next one on another worker.
    """
    how = next((one.how for assignment in assignments for one in assignment.fetches), None)
    if how is None or (executor.may_lose and not are_pinned):
        return assignments
    slots = executor.slots()
    linked = list(assignments)
    for address in {assignment.address for assignment in assignments}:
        own = [
            number for number, assignment in enumerate(assignments) if assignment.address == address
        ]
        plans = [functools.partial(_requests, assignments[number].fetches) for number in own]
        threads = max(slots.count(address), 1)
        relay = executor.put(Relay(plans, how, threads), address)
        for turn, number in enumerate(own):
            linked[number] = assignments[number]._replace(turn=RelayTurn(relay, turn, threads))
    return linked


def _task_count(strips: Strips, n_strips: int, most_bytes: float) -> int:
    """Return the fewest tasks that have room for this many strips."""
    each = min(most_bytes, strips.most_waiting) / max(strips.strip_bytes, 1)
    if strips.most_waiting < math.inf:
        each = min(each, thresholds.task_chunks / strips.chunks_each)
    return math.ceil(n_strips / max(1, int(min(each, n_strips))))


def _groups(strips: list[Strip], count: int, at_hand: bool) -> list[list[Strip]]:
    """Divide strips into at most ``count`` groups of nearly equal work.

    Those of the source stay with their neighbours. Kept ones are dealt in turn, since they are
    larger than those, and lie in memory first and then on disk.
    """
    dealt = [strip for strip in strips if at_hand or strip.is_kept]
    others = [strip for strip in strips if not (at_hand or strip.is_kept)]
    ends = [len(others) * i // count for i in range(count + 1)]
    groups = [dealt[i::count] + others[ends[i] : ends[i + 1]] for i in range(count)]
    return [group for group in groups if group]
