"""The outcomes of a fit's passes, written down so that the same fit can go on after a kill.

A solver is a deterministic function of those outcomes. So no solver saves its state: a second run
starts from the top, and is handed the outcome of every pass that it asks for in the same words.
A pass that was cut short goes on from the last strip that was written down.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol
from zipfile import BadZipFile

from daskpca.engine.checkpoints.identity import Auditor, Testimony
from daskpca.engine.checksums import Checksum, Witness
from daskpca.engine.reading import fold_calls
from daskpca.engine.reading.assignments import Strips
from daskpca.numerics.serialization import digest, pack, unpack
from daskpca.thresholds import thresholds

_WORK_PER_WRITE = 25  # so that writing takes at most 4% of the time
_LEAST_STRETCHES, _MOST_LOST_READS = 20, 2
_MOST_GROWTH = 8  # of one stretch of strips over the last, whose speed may have been luck


class Shelf(Protocol):
    """Where entries lie. Each is whole or absent."""

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, content: bytes) -> None: ...


class Entry(NamedTuple):
    outcome: fold_calls.Partial
    done: int
    """How many strips it covers."""
    layout: tuple[int, float]
    """How many there are, and their size. That differs with what could be kept."""
    checksum: int
    testimony: Testimony


class Pass(NamedTuple):
    """A pass, as the journal needs to know it."""

    asked: Any
    """What tells it from other passes of the same work."""
    strips: Strips
    work: fold_calls.Work
    run: Callable[[Strips], fold_calls.Partial]
    auditor: Auditor
    kept: tuple[Witness, ...]
    """The witnesses of the chunks that are kept."""


class Journal:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._unwritten: dict[str, bytes] = {}
        self._started = self._written = time.monotonic()
        self._write_seconds, self._part, self._at_hand_is_quick = 0.0, 0, False

    def of_part(self, number: int) -> "Journal":
        """From now on for another matrix, whose passes may be asked for in the same words."""
        self._part = number
        return self

    def one_pass(self, one: Pass, threads: int) -> fold_calls.Partial:
        """The outcome of a pass. What no entry covers is run, in stretches, and written down."""
        work, strips = one.work.with_values(), one.strips
        name = digest((self._part, one.asked, work))
        layout = len(strips.strips), float(strips.strip_bytes)
        outcome, done = fold_calls.Partial(), 0
        entry: Entry | None = self._entry(name)
        if entry and (entry.done == entry.layout[0] or entry.layout == layout):
            one.auditor.confirm(entry.testimony)
            checksum = Checksum(entry.checksum, tuple(entry.testimony.chunks()))
            outcome, done = entry.outcome._replace(checksum=checksum), entry.done
            if done == entry.layout[0]:
                return outcome
        for stretch in self._stretches(strips, done, threads):
            outcome = fold_calls.merge(work, outcome, one.run(stretch))
            done += len(stretch.strips)
            if done == layout[0] or self._seconds_left() <= 0:
                witnesses = dict.fromkeys(outcome.checksum.witnesses + one.kept)
                testimony = Testimony.of(one.auditor.graph_name, witnesses)
                bare = outcome._replace(checksum=None)  # type: ignore[arg-type]
                self._note(name, Entry(bare, done, layout, outcome.checksum.total, testimony))
        return outcome

    @property
    def may_keep(self) -> bool:
        """False after two runs were killed while they read the data to keep it."""
        return self._lost_reads() < _MOST_LOST_READS

    @contextmanager
    def while_keeping(self) -> Iterator[None]:
        """Count the reading in this block as lost, until it is done."""
        name = digest((self._part, "lost reads"))
        self._note(name, self._lost_reads() + 1)
        yield
        self._note(name, 0)

    def flush_if_due(self) -> None:
        if self._unwritten and self._seconds_left() <= 0:
            self.flush()

    def flush(self) -> None:
        start = time.monotonic()
        for name in list(self._unwritten):
            self._shelf.put(name, self._unwritten[name])
            del self._unwritten[name]
        self._written = time.monotonic()
        self._write_seconds = self._written - start

    def _lost_reads(self) -> int:
        return self._entry(digest((self._part, "lost reads"))) or 0

    def _stretches(self, strips: Strips, done: int, threads: int) -> Iterator[Strips]:
        """Each should end when a write is due. A source may slow down, so none is a large part."""
        total = len(strips.strips)
        most = total if strips.at_hand else max(total // _LEAST_STRETCHES, 4 * threads)
        count = total if strips.at_hand and self._at_hand_is_quick else threads
        began = time.monotonic()
        while done < total:
            stretch, start = strips.take(done, min(count, most)), time.monotonic()
            yield stretch
            done, count = done + len(stretch.strips), self._next_count(stretch, start, threads)
        if strips.at_hand:
            self._at_hand_is_quick = time.monotonic() - began < thresholds.checkpoint_seconds[0]

    def _entry(self, name: str) -> Any:
        content = self._shelf.get(name)
        if content is None:
            return None
        try:
            return unpack(content)
        except (BadZipFile, EOFError, ValueError):  # a crash of the disk has cut it short
            return None

    def _note(self, name: str, entry: Any) -> None:
        self._unwritten[name] = pack(entry)  # now, because solvers change what they are given
        waiting = sum(map(len, self._unwritten.values()))
        if self._seconds_left() <= 0 or waiting > thresholds.unwritten_bytes:
            self.flush()

    def _seconds_left(self) -> float:
        """Until a write is due. A job that has only begun has little to lose, and may be short."""
        least, most = thresholds.checkpoint_seconds
        usual = min(max((self._written - self._started) / 2, least), most)
        interval = max(usual, _WORK_PER_WRITE * self._write_seconds) if most else 0
        return self._written + interval - time.monotonic()

    def _next_count(self, last: Strips, start: float, threads: int) -> int:
        """As many strips as will end when a write is due, and as keep all threads busy."""
        left = self._seconds_left()
        left = left if left > 0 else thresholds.checkpoint_seconds[0]
        growth = min(left / max(time.monotonic() - start, 1e-9), _MOST_GROWTH)
        return threads * max(1, math.ceil(growth * len(last.strips) / threads))
