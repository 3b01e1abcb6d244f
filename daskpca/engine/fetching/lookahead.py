"""Starts the requests of a task before it needs them, within a budget of bytes."""

import itertools
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from daskpca.engine.executors import count_fetched, stop_if_cancelled
from daskpca.engine.fetching.requests import Content, Memo, Request, version_of
from daskpca.engine.fetching.throttle import MOST_OPEN
from daskpca.thresholds import thresholds

T = TypeVar("T")

Plan = Callable[[], Iterable[Request]]
"""Gives the requests of a task, in the order in which it needs them."""

ASSURED_SHARE = 1 / 4
"""The share of its budget that a running task may use even while later tasks fill the relay."""

_POLL_SECONDS = 0.25
_MOST_PREPARED = 8  # tasks for each thread

_this_thread = threading.local()


@dataclass(frozen=True)
class Fetching:
    """How the tasks of one pass fetch."""

    budget: float
    """How many bytes each task may have on their way or waiting. It always may have one request."""
    with_versions: bool = False
    """Whether each file's version is asked for before its bytes, for a checkpoint."""
    memo: Memo = field(default_factory=Memo)


class Reply(NamedTuple):
    contents: list[Content]
    version: str | None


class Lookahead:
    """The replies to a planned series of requests. Only one thread at a time uses it."""

    def __init__(
        self, plan: Iterable[Request], how: Fetching, relay: "Relay | None" = None
    ) -> None:
        self.size = 0
        """The bytes of the requests that are on their way or waiting."""
        self._plan = iter(plan)
        self._next = next(self._plan, None)
        self._how = how
        self._relay = relay
        self._started: dict[Request, Future[Reply]] = {}
        self._uses: Counter[Request] = Counter()
        self._taken_early: set[Request] = set()

    def fill(self, is_needed: bool = True) -> bool:
        """Start as many of the next requests as there is room for, and return whether that is all.

        If a reply ``is_needed`` now, one is started in any case.
        """
        while self._next is not None:
            request = self._next
            if request in self._taken_early:
                self._taken_early.remove(request)
            elif request in self._started or self._has_room(request, is_needed):
                self._start(request)
            else:
                return False
            self._next = next(self._plan, None)
        return True

    def take(self, request: Request) -> Reply:
        """Wait for a reply. One that is out of turn, or is wanted again, is fetched now."""
        self._go_ahead()
        if request not in self._started:
            self._taken_early.add(request)
            self._start(request)
        future = self._started[request]
        try:
            while not future.done():
                stop_if_cancelled()
                wait([future], _POLL_SECONDS)
        finally:
            self._release(request)
        reply = future.result()
        count_fetched(sum(len(content) for content in reply.contents if content is not None))
        self._go_ahead()
        return reply

    def close(self) -> None:
        """Cancel all that was started and not taken."""
        self._next = None
        for future in self._started.values():
            future.cancel()
        self._started.clear()
        self.size = 0

    def _go_ahead(self) -> None:
        if self.fill() and self._relay:
            self._relay.prepare_next()

    def _has_room(self, request: Request, is_needed: bool) -> bool:
        if is_needed and not self._started:
            return True
        share = (self.size + request.size) / max(self._how.budget, 1)
        if share > 1 or len(self._started) >= 2 * MOST_OPEN:
            return False
        if self._relay is None or (is_needed and share <= ASSURED_SHARE):
            return True
        return self._relay.has_room(request.size)

    def _start(self, request: Request) -> None:
        self._uses[request] += 1
        if request not in self._started:
            assert request.client is not None
            self._started[request] = request.client.start(_reply_to(request, self._how))
            self.size += request.size

    def _release(self, request: Request) -> None:
        self._uses[request] -= 1
        if not self._uses[request]:
            del self._uses[request]
            self._started.pop(request).cancel()
            self.size -= request.size


async def _reply_to(request: Request, how: Fetching) -> Reply:
    client, version = request.client, None
    assert client is not None
    if how.with_versions:
        version = await version_of(client, request.key, how.memo)
    return Reply(await request.fetch(client, how.memo), version)


class Relay:
    """The lookaheads of the tasks that one process runs in turn, within the budget of its threads.

    A task that has started all its own requests starts those of the next, which then need not wait.
    """

    def __init__(self, plans: Sequence[Plan], how: Fetching, threads: int) -> None:
        self._plans = plans
        self._how = how
        self._threads = threads
        self._lock = threading.RLock()
        self._waiting: dict[int, Lookahead | None] = dict.fromkeys(range(len(plans)))
        self._under_way: dict[int, Lookahead] = {}

    def __reduce__(self) -> tuple:
        return Relay, (self._plans, self._how, self._threads)

    @contextmanager
    def leg(self, task: int) -> Iterator[Lookahead]:
        """The lookahead of a task, with whatever was started for it."""
        with self._lock:
            lookahead = self._waiting.pop(task, None) or self._new_lookahead(task)
        try:
            yield lookahead
        except BaseException:
            self._abandon()
            raise
        finally:
            lookahead.close()
            with self._lock:
                self._under_way.pop(task, None)

    def has_room(self, size: int) -> bool:
        with self._lock:
            held = sum(lookahead.size for lookahead in self._under_way.values())
        return held + size <= self._threads * self._how.budget

    def prepare_next(self) -> None:
        """Start the requests of the tasks that are next, as far as there is room."""
        with self._lock:
            for task in list(itertools.islice(self._waiting, _MOST_PREPARED * self._threads)):
                lookahead = self._waiting[task] or self._new_lookahead(task)
                self._waiting[task] = lookahead
                if not lookahead.fill(is_needed=False):
                    return

    def _new_lookahead(self, task: int) -> Lookahead:
        # Without a cycle, what was fetched for a task that never reads goes with the pass.
        self._under_way[task] = Lookahead(self._plans[task](), self._how, weakref.proxy(self))
        return self._under_way[task]

    def _abandon(self) -> None:
        """Cancel what was started for later tasks, which may never run after a failure."""
        with self._lock:
            for task, lookahead in self._waiting.items():
                if lookahead is not None:
                    lookahead.close()
                    del self._under_way[task]
            self._waiting.clear()


def served(lookahead: Lookahead, steps: Iterator[T]) -> Iterator[T]:
    """The steps, whose reads take from the lookahead. What runs between them does not."""
    while True:
        with _as_current(lookahead):
            step = list(itertools.islice(steps, 1))
        if not step:
            return
        yield step.pop()  # not kept alive while the next is read


@contextmanager
def lookahead_for(plan: Iterable[Request], with_versions: bool = False) -> Iterator[Lookahead]:
    """The lookahead of the task that is reading, or else a modest one for just this plan."""
    current = getattr(_this_thread, "lookahead", None)
    if current is not None:
        yield current
        return
    with closing(Lookahead(plan, Fetching(2 * thresholds.strip_bytes, with_versions))) as own:
        yield own


@contextmanager
def looking_ahead(plan: Iterable[Request], with_versions: bool = False) -> Iterator[None]:
    """Let the reads in this block share a lookahead."""
    with lookahead_for(plan, with_versions) as lookahead, _as_current(lookahead):
        yield


@contextmanager
def _as_current(lookahead: Lookahead) -> Iterator[None]:
    outer = getattr(_this_thread, "lookahead", None)
    _this_thread.lookahead = lookahead
    try:
        yield
    finally:
        _this_thread.lookahead = outer
