"""Keeps a reduction in the input's graph from holding all of that input."""

import functools
import itertools
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from dask.typing import Key

from daskpca.engine import dask_internals
from daskpca.engine.dask_internals import Tasks, dependencies, is_computed, reachable

_REDUCTION_TASKS = 9


def count_users(tasks: Tasks, outputs: list[Key]) -> Counter[Key]:
    return Counter(itertools.chain(outputs, *(dependencies(tasks, key) for key in tasks)))


def rereading(tasks: Tasks, outputs: list[Key]) -> tuple[Tasks, set[Key]]:
    """Reads ``X`` twice in ``X - X.mean(0)``, where Dask would hold it until the mean is known.

    The reductions get their own copies of the tasks that they share with the outputs, and the
    originals wait for them. Also gives the keys that are known before that second read.
    """
    users = count_users(tasks, outputs)

    def inputs(key: Key) -> Iterable[Key]:
        return (need for need in dependencies(tasks, key) if is_computed(tasks, need))

    @functools.cache
    def is_reduction(key: Key) -> bool:
        """Whether many tasks go into it, and several use it."""
        ancestors = reachable([key], lambda key: _first_few(inputs(key)))
        return users[key] > 1 and len(_first_few(ancestors)) == _REDUCTION_TASKS

    after = set(reachable(outputs, lambda key: () if is_reduction(key) else inputs(key)))
    reductions = set(filter(is_reduction, after))
    before = set(reachable(reductions, inputs))
    if not (twice := (before & after) - reductions):
        return tasks, set()
    changed = _with_copies(tasks, before, twice)
    done = f"daskpca-wait-{uuid.uuid4().hex}"
    changed |= _waiting_for(reductions, done)
    roots = [key for key in twice if not _first_few(inputs(key))]
    changed |= {key: _rewired(tasks, key, key, {}, done) for key in roots}
    # What follows the barrier of a shuffle must run on the worker that the shuffle names.
    barriers = {key for key in reductions if dask_internals.is_shuffle_barrier(tasks, key)}
    return tasks | changed, {done} | (reductions - barriers)


def _with_copies(tasks: Tasks, keys: set[Key], copied: set[Key]) -> Tasks:
    """The copies, and those of ``keys`` that now use them."""
    name = f"daskpca-preread-{uuid.uuid4().hex}"
    copies: dict[Key, Key] = {key: (name, i) for i, key in enumerate(copied)}
    return {
        copies.get(key, key): _rewired(tasks, key, copies.get(key, key), copies)
        for key in keys
        if key in copied or not copied.isdisjoint(dependencies(tasks, key))
    }


def _waiting_for(keys: set[Key], name: str) -> Tasks:
    """A task for each, so that their values need not gather on one worker, and one for all."""
    flags: Tasks = {
        (name, i): dask_internals.task((name, i), _wait, key) for i, key in enumerate(keys)
    }
    return flags | {name: dask_internals.task(name, _wait, *flags)}


def _first_few(keys: Iterable[Key]) -> list[Key]:
    return list(itertools.islice(keys, _REDUCTION_TASKS))


def _rewired(tasks: Tasks, key: Key, name: Key, renamed: Mapping[Key, Key], *more: Key) -> Any:
    needs = tuple(dependencies(tasks, key))
    arguments = [renamed.get(need, need) for need in needs]
    return dask_internals.task(
        name, functools.partial(_run, key, tasks[key], needs), *arguments, *more
    )


def _run(key: Key, task: Any, needs: tuple[Key, ...], *values: Any) -> Any:
    return dask_internals.run({key: task}, key, dict(zip(needs, values, strict=False)))


def _wait(*_values: Any) -> None:
    """Ends once its arguments are there."""
