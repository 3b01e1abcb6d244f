"""Tries a read again, because disks and networks fail now and then."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from daskpca.errors import BadValueError, InputChangedError
from daskpca.thresholds import thresholds

T = TypeVar("T")

RETRIES = 3
_LONGEST_WAIT = 25  # times the first

# Libraries give their failures to read every type there is, so it is the others that are listed.
_LASTING = (
    *(
        BadValueError,
        InputChangedError,
        TypeError,
        LookupError,
        AttributeError,
        AssertionError,
        ImportError,
    ),
    *(MemoryError, CancelledError, FileNotFoundError, PermissionError),
)


def waits(retries: int = RETRIES) -> list[float]:
    """The seconds before each further try."""
    return [thresholds.retry_seconds * min(5**i, _LONGEST_WAIT) for i in range(retries)]


def retried(retries: int, read: Callable[..., T], *arguments: Any) -> T:
    failures = 0
    while True:
        try:
            return read(*arguments)
        except Exception as error:
            _wait_or_raise(error, failures := failures + 1, retries)


def resumed(batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """The batches of a reader that can only start from the top. No row comes twice."""
    given = failures = 0
    while True:
        try:
            seen = 0
            for batch in batches():
                new, seen = batch[given - seen :] if given > seen else batch, seen + len(batch)
                if seen > given:
                    given = seen
                    yield new
            return
        except Exception as error:
            _wait_or_raise(error, failures := failures + 1, RETRIES)


def _wait_or_raise(error: Exception, failures: int, retries: int) -> None:
    is_refusal = type(error) is ValueError  # and not, say, the JSONDecodeError of a short reply
    if is_refusal or isinstance(error, _LASTING) or hasattr(error, "daskpca_tries"):
        raise error
    if failures > retries:
        error.daskpca_tries = failures  # type: ignore[attr-defined]  # no caller tries again
        raise error
    time.sleep(waits(retries)[failures - 1])
