"""The outcomes of a fit's passes, written down so that the same fit can go on after a kill.

A solver is a deterministic function of those outcomes. So no solver saves its state: a second run
starts from the top, and is given the outcome of every pass that it asks for in the same way.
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
_LEAST_SEGMENTS = 20  # of a pass over the source
_MOST_LOST_READS = 2
_MOST_GROWTH = 8  # of one segment over the last, whose speed may have been luck


class Shelf(Protocol):
    """The storage of a journal's entries. Each entry is whole or absent."""

    def get(self, name: str) -> bytes | None:
        """Return the content of an entry, or None if there is none of that name."""

    def put(self, name: str, content: bytes) -> None:
        """Write an entry, in the place of any of that name."""


class Entry(NamedTuple):
    """What is written down of one pass, which may be unfinished."""

    outcome: fold_calls.Partial
    done: int
    """How many strips the outcome covers."""
    layout: tuple[int, float]
    """How many strips the pass has, and their size. That depends on what could be kept."""
    checksum: int
    testimony: Testimony


class Pass(NamedTuple):
    """A pass, as the journal needs to know it."""

    asked: Any
    """What tells this pass from others of the same work."""
    strips: Strips
    work: fold_calls.Work
    run: Callable[[Strips], fold_calls.Partial]
    auditor: Auditor
    kept: tuple[Witness, ...]
    """The witnesses of the chunks that are kept."""


class Journal:
    """Writes down the outcome of each pass, and gives it back when the same pass is asked for."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._unwritten: dict[str, bytes] = {}
        self._started = time.monotonic()
        self._written = self._started
        self._write_seconds = 0.0
        self._field = 0
        self._at_hand_is_quick = False

    def of_field(self, number: int) -> "Journal":
        """Switch to the matrix of another field, and return this journal.

        The passes of two fields may be asked for in the same way, and must not share entries.
        """
        self._field = number
        return self

    def one_pass(self, one: Pass, threads: int) -> fold_calls.Partial:
        """Return the outcome of a pass.

        The strips that no entry covers are run in segments, and their outcome is written down.
        """
        work = one.work.with_values()
        strips = one.strips
        name = digest((self._field, one.asked, work))
        layout = len(strips.strips), float(strips.strip_bytes)
        outcome = fold_calls.Partial()
        done = 0
        entry: Entry | None = self._entry(name)
        if entry and (entry.done == entry.layout[0] or entry.layout == layout):
            one.auditor.confirm(entry.testimony)
            checksum = Checksum(entry.checksum, tuple(entry.testimony.chunks()))
            outcome = entry.outcome._replace(checksum=checksum)
            done = entry.done
            if done == entry.layout[0]:
                return outcome
        for segment in self._segments(strips, done, threads):
            outcome = fold_calls.merge(work, outcome, one.run(segment))
            done += len(segment.strips)
            if done == layout[0] or self._seconds_left() <= 0:
                witnesses = dict.fromkeys(outcome.checksum.witnesses + one.kept)
                testimony = Testimony.of(one.auditor.graph_name, witnesses)
                bare = outcome._replace(checksum=None)  # type: ignore[arg-type]
                self._note(name, Entry(bare, done, layout, outcome.checksum.total, testimony))
        return outcome

    @property
    def may_keep(self) -> bool:
        """Whether to keep data. That stops after two runs were killed while they read it."""
        return self._lost_reads() < _MOST_LOST_READS

    @contextmanager
    def while_keeping(self) -> Iterator[None]:
        """Count the read in this block as killed, until the block has ended well."""
        name = digest((self._field, "lost reads"))
        self._note(name, self._lost_reads() + 1)
        yield
        self._note(name, 0)

    def flush_if_due(self) -> None:
        if self._unwritten and self._seconds_left() <= 0:
            self.flush()

    def flush(self) -> None:
        """Write all entries that are waiting."""
        start = time.monotonic()
        for name in list(self._unwritten):
            self._shelf.put(name, self._unwritten[name])
            del self._unwritten[name]
        self._written = time.monotonic()
        self._write_seconds = self._written - start

    def _lost_reads(self) -> int:
        """Return how many runs in a row were killed while they read the data to keep it."""
        return self._entry(digest((self._field, "lost reads"))) or 0

    def _segments(self, strips: Strips, done: int, threads: int) -> Iterator[Strips]:
        """Yield the strips after the first ``done`` in segments, each to end when a write is due.

        A source may slow down, so no segment takes much of it.
        """
        total = len(strips.strips)
        most = total if strips.at_hand else max(total // _LEAST_SEGMENTS, 4 * threads)
        count = total if strips.at_hand and self._at_hand_is_quick else threads
        began = time.monotonic()
        while done < total:
            segment = strips.take(done, min(count, most))
            start = time.monotonic()
            yield segment
            done += len(segment.strips)
            count = self._next_count(segment, start, threads)
        if strips.at_hand:
            self._at_hand_is_quick = time.monotonic() - began < thresholds.checkpoint_seconds[0]

    def _entry(self, name: str) -> Any:
        """Return a written entry, or None if it is absent or damaged."""
        content = self._shelf.get(name)
        if content is None:
            return None
        try:
            return unpack(content)
        except (BadZipFile, EOFError, ValueError):  # a crash of the disk has cut it short
            return None

    def _note(self, name: str, entry: Any) -> None:
        """Add an entry to those that wait, and write them if that is due."""
        self._unwritten[name] = pack(entry)  # now, because solvers change what they are given
        waiting = sum(map(len, self._unwritten.values()))
        if self._seconds_left() <= 0 or waiting > thresholds.unwritten_bytes:
            self.flush()

    def _seconds_left(self) -> float:
        """Return the time until a write is due.

        The interval grows with the time that the job has run: a young job has little to lose.
        """
        least, most = thresholds.checkpoint_seconds
        usual = min(max((self._written - self._started) / 2, least), most)
        interval = max(usual, _WORK_PER_WRITE * self._write_seconds) if most else 0
        return self._written + interval - time.monotonic()

    def _next_count(self, last: Strips, start: float, threads: int) -> int:
        """Return how many strips will end when a write is due, and keep all threads busy."""
        left = self._seconds_left()
        if left <= 0:
            left = thresholds.checkpoint_seconds[0]
        growth = min(left / max(time.monotonic() - start, 1e-9), _MOST_GROWTH)
        return threads * max(1, math.ceil(growth * len(last.strips) / threads))
