"""How many requests a server gets at once, and how one that fails is tried again."""

import asyncio
import functools
import random
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from daskpca.engine import retries
from daskpca.thresholds import thresholds

T = TypeVar("T")

MOST_OPEN = 128
_FIRST_OPEN = 32
_TRIES = 8
_CAUTIOUS_GROWTH = 0.25


class BusyError(ConnectionError):
    """A server has asked for a pause, perhaps of a stated length."""

    def __init__(self, message: str, status: int, seconds: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.seconds = seconds

    def __reduce__(self) -> tuple:
        return type(self), (str(self), self.status), vars(self)


class Throttle:
    """The limit on open requests. It grows with each reply, and halves when the server is busy."""

    def __init__(self) -> None:
        self._limit: float = _FIRST_OPEN
        self._open = 0
        self._halvings = 0
        self._waiting: deque[asyncio.Future] = deque()

    async def run(self, request: Callable[[], Awaitable[T]]) -> T:
        """The result of a request, which is made in its turn, and again after a passing failure."""
        failures = 0
        while True:
            try:
                return await self._try_once(request, is_urgent=failures > 0)
            except Exception as error:
                failures += 1
                if retries.is_lasting(error) or failures == _TRIES:
                    raise
                pause = _pause_after(error, failures)
            await asyncio.sleep(pause)

    async def _try_once(self, request: Callable[[], Awaitable[T]], is_urgent: bool) -> T:
        await self._take_turn(is_urgent)
        halvings = self._halvings
        try:
            result = await request()
        except Exception as error:
            # Requests that were open together fail together, and count as one sign.
            if retries.is_busy(error) and halvings == self._halvings:
                self._limit = max(min(self._limit, self._open) / 2, 1)
                self._halvings += 1
            raise
        else:
            growth = _CAUTIOUS_GROWTH if self._halvings else 1
            self._limit = min(self._limit + growth, MOST_OPEN)
            return result
        finally:
            self._end_turn()

    async def _take_turn(self, is_urgent: bool) -> None:
        """Wait until a request may start. One that has failed goes first, as a thread needs it."""
        turn = asyncio.get_running_loop().create_future()
        if is_urgent:
            self._waiting.appendleft(turn)
        else:
            self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():  # it was admitted just before
                self._end_turn()
            raise

    def _end_turn(self) -> None:
        self._open -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._open + 1 <= self._limit:
            turn = self._waiting.popleft()
            if not turn.cancelled():
                self._open += 1
                turn.set_result(None)


@functools.lru_cache(maxsize=256)
def throttle_of(server: str, loop: asyncio.AbstractEventLoop) -> Throttle:
    """The throttle that all of this process's requests to a server share."""
    return Throttle()


def _pause_after(error: Exception, failures: int) -> float:
    """The seconds before the next try: twice as many each time, and uneven, to spread the tries."""
    pause = thresholds.retry_seconds * 2 ** (failures - 1) * random.uniform(0.5, 1)
    if isinstance(error, BusyError):
        return max(pause, min(error.seconds, thresholds.patience_seconds))
    return pause
