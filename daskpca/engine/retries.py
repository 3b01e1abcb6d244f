"""Tries a read again, because disks and networks fail now and then."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from daskpca.errors import BadValueError, InputChangedError, ReplacedFileError
from daskpca.thresholds import thresholds

T = TypeVar("T")

RETRIES = 3
_LONGEST_WAIT = 25  # as a multiple of the first wait

BUSY = (429, 503)
"""HTTP's statuses with which a server asks for fewer requests."""
_REFUSED = (401, 403)
GONE = (404, 410)
"""HTTP's statuses for a file that does not exist."""

# Errors that another try would repeat. Those that may pass have too many types to be listed.
_LASTING = (
    AssertionError,
    AttributeError,
    BadValueError,
    CancelledError,
    FileNotFoundError,
    ImportError,
    InputChangedError,
    LookupError,
    MemoryError,
    ReplacedFileError,
    TypeError,
)
_REFUSALS_OF_OBSTORE = ("PermissionDeniedError", "UnauthenticatedError")
# How obstore and Icechunk, which are written in Rust, quote a reply.
_QUOTED_STATUS = re.compile(r"status code: (\d{3})\b|StatusCode\((\d{3})\)")


def waits(retries: int = RETRIES) -> list[float]:
    """Return the seconds to wait before each further try."""
    return [thresholds.retry_seconds * min(5**i, _LONGEST_WAIT) for i in range(retries)]


def retried(retries: int, read: Callable[..., T], *arguments: Any) -> T:
    """Return ``read(*arguments)``, and try it again after a failure that may pass."""
    failures = 0
    while True:
        try:
            return read(*arguments)
        except Exception as error:
            failures += 1
            _wait_or_raise(error, failures, retries)


def resumed(batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Yield a reader's batches, and start it again after a failure that may pass.

    The reader can only start from its first row, so the rows that were yielded are skipped.
    """
    given = 0  # rows
    failures = 0
    while True:
        try:
            seen = 0
            for batch in batches():
                new = batch[given - seen :] if given > seen else batch
                seen += len(batch)
                if seen > given:
                    given = seen
                    yield new
            return
        except Exception as error:
            failures += 1
            _wait_or_raise(error, failures, RETRIES)


def _wait_or_raise(error: Exception, failures: int, retries: int) -> None:
    if is_lasting(error):
        raise error
    if failures > retries:
        give_up(error)
        raise error
    time.sleep(waits(retries)[failures - 1])


def give_up(error: Exception) -> None:
    """Mark an error, so that no caller tries again."""
    error.daskpca_gave_up = True  # type: ignore[attr-defined]


def is_lasting(error: Exception) -> bool:
    """Whether another try would end in the same error."""
    if type(error) is ValueError:  # not its subclasses, such as a short reply's JSONDecodeError
        return True
    if isinstance(error, _LASTING) or hasattr(error, "daskpca_gave_up"):
        return True
    return is_refused(error) or _status_of(error) in GONE


def is_refused(error: Exception) -> bool:
    """Whether access was denied, in the words of any cloud's client."""
    if isinstance(error, PermissionError) or type(error).__name__ in _REFUSALS_OF_OBSTORE:
        return True
    is_from_gcsfs = type(error) is OSError and str(error).startswith("Forbidden: ")
    return is_from_gcsfs or _status_of(error) in _REFUSED


def is_busy(error: Exception) -> bool:
    """Whether a server has asked for fewer requests."""
    return _status_of(error) in BUSY


def _status_of(error: BaseException) -> int:
    """Return HTTP's status behind an error, or 0 if there is none."""
    for name in ("status", "status_code", "code"):  # of aiohttp, Azure and gcsfs
        status = getattr(error, name, None)
        if isinstance(status, int):
            return status
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # of botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    quoted = _QUOTED_STATUS.search(str(error))
    if quoted:
        return int(quoted[1] or quoted[2])
    return 0 if error.__cause__ is None else _status_of(error.__cause__)
