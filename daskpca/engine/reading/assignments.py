"""The strips of a pass, and how they are dealt to tasks."""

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

_FEW_TASKS = 32


class ReadResult(NamedTuple):
    """Some whole lines of the matrix."""

    lines: Tile | None
    """As rows, so transposed if they are columns. None if there is only something to count."""
    checksum: Checksum
    n_lines: int
    """With those that were left out for having no data."""


class Fetches(NamedTuple):
    """What a strip asks of a network."""

    requests: Callable[[], Iterable[Request]]
    how: Fetching


class Strip(NamedTuple):
    """How a task gets some whole lines: all at once, or batch by batch if they are many."""

    read: Callable[[Inputs], Iterator[ReadResult]]
    needs: tuple[Key | Held, ...] = ()
    future: Any = None
    """That of the value which it is made from, if it is on a worker already."""
    fetches: Fetches | None = None


class Strips(NamedTuple):
    """All that one pass reads."""

    strips: Sequence[Strip]
    strip_bytes: float
    chunks_each: int = 1
    upstream: Upstream = Upstream()
    most_waiting: float = math.inf
    """How many bytes of them a task may take, where Dask holds them all before it starts."""
    at_hand: bool = False
    """Whether they are in memory or were kept, so that reading them takes a steady time."""

    def stretch(self, start: int, count: int) -> "Strips":
        """Take ``count`` strips, and more where that avoids recomputing shared tasks."""
        total = len(self.strips)
        usual = self.upstream.computes and 1.1 * self._work(self.strips) / total
        while usual and start + count < total:
            if self._work(self.strips[start : start + count]) <= usual * count + _FEW_TASKS:
                break
            count *= 2
        return self._replace(strips=self.strips[start : start + count])

    def _work(self, strips: Sequence[Strip]) -> int:
        """How many chunks and tasks they take."""
        keys = [need for strip in strips for need in strip.needs if not isinstance(need, Held)]
        needs_of = functools.partial(dask_internals.dependencies, self.upstream.tasks)
        return len(strips) * self.chunks_each + sum(
            1 for _ in dask_internals.reachable(keys, needs_of)
        )


class RelayTurn(NamedTuple):
    """A task's place in a ``Relay``."""

    relay: Held
    number: int
    threads: int
    """How many of the relay's tasks run at once."""


class Assignment(NamedTuple):
    """The strips that one task is dealt, and where it should run."""

    strips: Sequence[Strip]
    address: Address
    leg: RelayTurn | None = None

    @property
    def fetches(self) -> list[Fetches]:
        return [strip.fetches for strip in self.strips if strip.fetches]

    def call(self, function: Callable[..., Any], *arguments: Any) -> Call:
        """The call of ``function(*arguments, lines, inputs)``. It needs each held argument."""
        lines = StripReader([strip.read for strip in self.strips], self.fetches, self.leg)
        held = [argument for argument in arguments if isinstance(argument, Held)]
        if self.leg:
            held.append(self.leg.relay)
        needs = dict.fromkeys([*held, *(need for strip in self.strips for need in strip.needs)])
        return Call(functools.partial(function, *arguments, lines), tuple(needs), self.address)


class StripReader:
    """Reads some strips inside a task, while their bytes are fetched ahead."""

    def __init__(
        self,
        reads: list[Callable[[Inputs], Iterator[ReadResult]]],
        fetches: Sequence[Fetches] = (),
        leg: RelayTurn | None = None,
    ) -> None:
        self._reads = reads
        self._wants = fetches
        self._leg = leg

    def tiles(self, inputs: Inputs, tally: "Tally") -> Iterator[Tile]:
        """Their lines, as rows."""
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
        if self._leg:
            return self._leg.relay.of(inputs).leg(self._leg.number)
        how = self._wants[0].how if self._wants else Fetching(0)
        return closing(Lookahead(_requests(self._wants), how))

    def results(self, inputs: Inputs) -> Iterator[Any]:
        """What they give, for strips that stand for other work than reading."""
        for read in self._reads:
            yield from read(inputs)


def _requests(fetches: Sequence[Fetches]) -> Iterator[Request]:
    for one in fetches:
        yield from one.requests()


class Tally:
    """What has been read so far."""

    checksum = NO_CHECKSUM
    n_lines = 0


def assign(
    strips: Strips, executor: Executor, slots: list[Address], most_bytes: float = math.inf
) -> list[Assignment]:
    """Deal strips to as few tasks as keep all threads busy, with at most so many bytes for each.

    A strip that lies on a worker goes to a task there.
    """
    by_address = defaultdict(list)
    addresses = executor.addresses_of([strip.future for strip in strips.strips])
    for strip, address in zip(strips.strips, addresses, strict=True):
        by_address[address].append(strip)

    assignments: list[Assignment] = []
    for address, own in by_address.items():
        threads: list[Address] = [address] * max(slots.count(address), 1) if address else slots
        count = _task_count(strips, len(own), most_bytes)
        if address is None:
            count = max(count, executor.task_count(len(own) * strips.strip_bytes, len(threads)))
        count = min(len(threads) * math.ceil(count / len(threads)), len(own))
        if address is None and strips.most_waiting < math.inf:
            threads = [None]  # Dask knows best where their chunks will be
        # Kept strips lie in memory first and then on disk, so each task takes some of both.
        groups = [own[i::count] for i in range(count)] if strips.at_hand else _runs(own, count)
        assignments += map(Assignment, groups, itertools.cycle(threads))
    return assignments


def in_relay(
    assignments: list[Assignment], executor: Executor, are_pinned: bool = False
) -> list[Assignment]:
    """Let each task start the first requests of the next in its place, which then need not wait.

    That is in vain where Dask may run the next one on another worker.
    """
    how = next((one.how for assignment in assignments for one in assignment.fetches), None)
    if how is None or (executor.may_lose and not are_pinned):
        return assignments
    slots, linked = executor.slots(), list(assignments)
    for address in {assignment.address for assignment in assignments}:
        own = [
            number for number, assignment in enumerate(assignments) if assignment.address == address
        ]
        plans = [functools.partial(_requests, assignments[number].fetches) for number in own]
        threads = max(slots.count(address), 1)
        relay = executor.put(Relay(plans, how, threads), address)
        for turn, number in enumerate(own):
            linked[number] = assignments[number]._replace(leg=RelayTurn(relay, turn, threads))
    return linked


def _task_count(strips: Strips, n_strips: int, most_bytes: float) -> int:
    """The fewest tasks that have room for so many strips."""
    each = min(most_bytes, strips.most_waiting) / max(strips.strip_bytes, 1)
    if strips.most_waiting < math.inf:
        each = min(each, thresholds.task_chunks / strips.chunks_each)
    return math.ceil(n_strips / max(1, int(min(each, n_strips))))


def _runs(strips: list[Strip], count: int) -> list[list[Strip]]:
    """So many runs of neighbours, of nearly equal length."""
    ends = [len(strips) * i // count for i in range(count + 1)]
    return [strips[start:stop] for start, stop in itertools.pairwise(ends)]
