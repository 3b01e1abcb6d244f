"""Opens many remote files at once, because each spends its time waiting."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
R = TypeVar("R")

_THREADS = 48


def side_by_side(function: Callable[[A], R], items: Sequence[A], wait: bool) -> Iterator[R]:
    """The function of each item, in their order: on threads if they ``wait`` for a network."""
    if not wait or len(items) < 2:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
