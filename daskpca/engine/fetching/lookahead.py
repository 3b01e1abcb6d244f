"""Starts the requests of a task before it needs them, within a budget of bytes."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from daskpca.engine.executors import count_fetched, stop_if_cancelled
from daskpca.engine.fetching.requests import Content, Memo, Request
from daskpca.engine.fetching.throttle import MOST_OPEN
from daskpca.thresholds import thresholds

T = TypeVar("T")

_POLL_SECONDS = 0.25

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

    def __init__(self, plan: Iterable[Request], how: Fetching) -> None:
        self._plan = iter(plan)
        self._next = next(self._plan, None)
        self._how = how
        self._started: dict[Request, Future[Reply]] = {}
        self._uses: Counter[Request] = Counter()
        self._size = 0
        self._taken_early: set[Request] = set()
        self._callback: Callable[[], None] | None = None

    def after_last_start(self, callback: Callable[[], None]) -> None:
        """Have something called once, when all of the plan is under way."""
        self._callback = callback

    def fill(self, share: float = 1.0) -> None:
        """Start as many of the next requests as there is room for in this share of the budget."""
        while self._next is not None:
            request = self._next
            if request in self._taken_early:
                self._taken_early.remove(request)
            elif request in self._started or self._has_room(request, share):
                self._start(request)
            else:
                return
            self._next = next(self._plan, None)
        if self._callback:
            callback, self._callback = self._callback, None
            callback()

    def take(self, request: Request) -> Reply:
        """Wait for a reply. One that is out of turn, or is wanted again, is fetched now."""
        self.fill()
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
        self.fill()
        return reply

    def close(self) -> None:
        """Cancel all that was started and not taken."""
        self._next = self._callback = None
        for future in self._started.values():
            future.cancel()
        self._started.clear()

    def _has_room(self, request: Request, share: float) -> bool:
        if not self._started:
            return True
        fits = self._size + request.size <= share * self._how.budget
        return fits and len(self._started) < share * 2 * MOST_OPEN

    def _start(self, request: Request) -> None:
        self._uses[request] += 1
        if request not in self._started:
            assert request.client is not None
            self._started[request] = request.client.start(_reply_to(request, self._how))
            self._size += request.size

    def _release(self, request: Request) -> None:
        self._uses[request] -= 1
        if not self._uses[request]:
            del self._uses[request]
            self._started.pop(request).cancel()
            self._size -= request.size


async def _reply_to(request: Request, how: Fetching) -> Reply:
    client, version = request.client, None
    assert client is not None
    if how.with_versions:
        ask = functools.partial(client.version, request.key)
        version = await how.memo.answer((client, request.key, "version"), ask)
    return Reply(await request.fetch(client, how.memo), version)


class Relay:
    """Where a task leaves the first requests of the next, so that no task starts by waiting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._begun: set[int] = set()
        self._prepared: dict[int, Lookahead] = {}

    def __reduce__(self) -> tuple:
        return Relay, ()

    def __del__(self) -> None:
        for lookahead in self._prepared.values():
            lookahead.close()

    def prepare(self, task: int, new_lookahead: Callable[[], Lookahead]) -> None:
        """Start a task's first requests, in half a budget, unless it has begun."""
        with self._lock:
            if task not in self._begun and task not in self._prepared:
                self._prepared[task] = new_lookahead()
                self._prepared[task].fill(share=0.5)

    def begin(self, task: int) -> Lookahead | None:
        """What was prepared for a task, if anything."""
        with self._lock:
            self._begun.add(task)
            return self._prepared.pop(task, None)


def served(lookahead: Lookahead, steps: Iterator[T]) -> Iterator[T]:
    """The steps, whose reads take from the lookahead. What runs between them does not."""
    while True:
        with _as_current(lookahead):
            step = [next(steps, _END)]
        if step[0] is _END:
            return
        yield step.pop()  # type: ignore[misc]  # not kept alive while the next is read


_END = object()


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
