"""A write under way, as its tasks see it."""

import re
import secrets
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from daskpca.store.places import Place
from daskpca.store.refusals import NOT_SHARED

CLAIM = ".daskpca-claim"

_WRITER_THREADS = 4
# What daskpca and Zarr call a file until it is whole.
_UNFINISHED = re.compile(r"\..*\.partial-[0-9a-f]{12}|.*\.[0-9a-f]{32}\.partial")


def new_token() -> bytes:
    """Return a random value that tells one writer's claim from any other's."""
    return secrets.token_hex(16).encode()


@dataclass(frozen=True)
class Draft:
    """A place that is this writer's for as long as the key `claim` holds its `token`."""

    place: Place
    claim: str | None
    """The name of that key. It is None in an Icechunk session, which no other writer can reach."""
    token: bytes = field(default_factory=new_token)

    def is_held(self) -> bool:
        """Return whether the claim is still this writer's."""
        return self.claim is None or self.place.get(self.claim) == self.token

    def require_held(self) -> None:
        """Refuse to write unless the claim is held: a task may have outlived its save."""
        if not self.is_held():
            raise OSError(
                f"{self.place} was prepared, and is not there to write to, or another writer has "
                f"taken it over. {NOT_SHARED}"
            )

    def release(self) -> None:
        """Delete the claim."""
        if self.claim is not None:
            self.place.delete(self.claim)


def is_unfinished(key: str) -> bool:
    """Return whether a key is the temporary file of a write, which a killed process leaves."""
    return _UNFINISHED.fullmatch(key.rpartition("/")[2]) is not None


def in_threads(function: Callable[[Any], Any], items: Iterable) -> list:
    """Call a function on each item in a few threads, and return the results in order.

    On failure or Ctrl-C, this waits for the calls under way. Zarr works on a thread of its own,
    which would otherwise go on writing after the clean-up.
    """
    # The pool forgets a thread whose start is interrupted, so none works until all have started.
    started = threading.Event()
    pool = ThreadPoolExecutor(_WRITER_THREADS, initializer=started.wait)
    try:
        results = pool.map(function, items)
        started.set()
        return list(results)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        started.set()
        pool.shutdown()
