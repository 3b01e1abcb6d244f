"""A Dask graph as plain tasks, and a way to keep a reduction from holding all of its input."""

import functools
import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import dask.array as da
import dask.core
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key

Tasks = dict[Key, Any]

_REDUCTION_TASKS = 9


def optimised(arrays: Iterable[da.Array], keys: list[Key]) -> Tasks:
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    # The optimiser drops futures, and a lazy result needs them to keep their data alive.
    futures = {
        key: value
        for layer in graph.layers.values()
        if layer.is_materialized()
        for key, value in layer.items()
        if isinstance(value, TaskRef) and value.key == key
    }
    return {**da.Array.__dask_optimize__(graph, keys), **futures}


def dependencies(tasks: Tasks, key: Key) -> Collection[Key]:
    """Unlike Dask's function, this also gives the futures that are not in ``tasks``."""
    task = tasks.get(key)
    if isinstance(task, Task | Alias):
        return task.dependencies
    if isinstance(task, TaskRef):
        return {task.key} - {key}
    return dask.core.get_dependencies(tasks, key) if key in tasks else ()


def is_remote(tasks: Tasks, key: Key) -> bool:
    """Whether this is the future of a persisted or scattered value."""
    return key not in tasks or isinstance(tasks[key], TaskRef)


def is_computed(tasks: Tasks, key: Key) -> bool:
    return not is_remote(tasks, key) and bool(
        dask.core.istask(tasks[key]) or dependencies(tasks, key)
    )


def count_users(tasks: Tasks, outputs: list[Key]) -> Counter[Key]:
    return Counter(itertools.chain(outputs, *(dependencies(tasks, key) for key in tasks)))


def reachable(start: Iterable[Key], needs: Callable[[Key], Iterable[Key]]) -> Iterable[Key]:
    """Each key once, and after a key that needs it."""
    seen, todo = set(), list(start)
    while todo:
        if (key := todo.pop()) not in seen:
            seen.add(key)
            yield key
            todo.extend(needs(key))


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
    *flags, done = _waiting_for(reductions)
    changed |= {task.key: task for task in (*flags, done)}
    roots = [key for key in twice if not _first_few(inputs(key))]
    changed |= {key: _rewired(tasks, key, key, {}, done.ref()) for key in roots}
    # What follows the barrier of a shuffle must run on the worker that the shuffle names.
    barriers = {key for key in reductions if getattr(tasks[key], "block_fusion", False)}
    return tasks | changed, {done.key} | (reductions - barriers)


def _with_copies(tasks: Tasks, keys: set[Key], copied: set[Key]) -> Tasks:
    """The copies, and those of ``keys`` that now use them."""
    name = f"daskpca-preread-{uuid.uuid4().hex}"
    copies: dict[Key, Key] = {key: (name, i) for i, key in enumerate(copied)}
    return {
        copies.get(key, key): _rewired(tasks, key, copies.get(key, key), copies)
        for key in keys
        if key in copied or not copied.isdisjoint(dependencies(tasks, key))
    }


def _waiting_for(keys: set[Key]) -> list[Task]:
    """A task for each, so that their values need not gather on one worker, and one for all."""
    name = f"daskpca-wait-{uuid.uuid4().hex}"
    flags = [Task((name, i), _wait, TaskRef(key)) for i, key in enumerate(keys)]
    return [*flags, Task(f"{name}-all", _wait, *(flag.ref() for flag in flags))]


def _first_few(keys: Iterable[Key]) -> list[Key]:
    return list(itertools.islice(keys, _REDUCTION_TASKS))


def _rewired(tasks: Tasks, key: Key, name: Key, renamed: Mapping[Key, Key], *more: TaskRef) -> Task:
    needs = tuple(dependencies(tasks, key))
    arguments = [TaskRef(renamed.get(need, need)) for need in needs]
    return Task(name, functools.partial(_run, key, tasks[key], needs), *arguments, *more)


def _run(key: Key, task: Any, needs: tuple[Key, ...], *values: Any) -> Any:
    return dask.core.get({key: task}, [key], cache=dict(zip(needs, values, strict=False)))[0]


def _wait(*_values: Any) -> None:
    """Ends once its arguments are there."""
