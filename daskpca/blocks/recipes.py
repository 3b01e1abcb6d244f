"""Takes the graph of the input apart: what each chunk needs for itself, and what chunks share."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import dask.array as da
from dask.core import flatten, get_dependencies, istask
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, Task, TaskRef
from dask.typing import Key

from daskpca.blocks.matrix import Matrix

_OWN_TASKS = 32
_REDUCTION_TASKS = 8
_HELD_SHARE = 1 / 8  # of the memory


class Recipe(NamedTuple):
    own: dict[Key, Any]
    """The tasks that read this chunk and no other, and those that go on from them."""
    shared: tuple[Key, ...]
    """What they need in turn, which is left to Dask."""


class ChunkGraph:
    """The optimised graph of a matrix's chunks, with a recipe for each.

    In ``X - X.mean(0)``, Dask holds every chunk of ``X`` until the mean is known. Where they
    would take much of ``memory``, the recipes read them a second time instead.
    """

    def __init__(self, matrix: Matrix, memory: float) -> None:
        self.matrix = matrix
        keys = [key for part in matrix.parts for key in flatten(part.__dask_keys__())]
        self.tasks = _optimised(matrix.parts, keys)
        self._needs = {key: dependencies(self.tasks, key) for key in self.tasks}
        fits = matrix.nominal_n * matrix.p * matrix.value_bytes <= _HELD_SHARE * memory
        self._users = self._count_users(keys, ignored=set())
        if not fits:
            self._users = self._count_users(keys, ignored=self._reductions())
        self.recipes = {key: self._recipe(key) for key in keys}
        self.independent = self._chunks_are_independent()

    def _count_users(self, chunks: list[Key], ignored: set[Key]) -> Counter[Key]:
        def needs(key: Key) -> Collection[Key]:
            return () if key in ignored else self._needs.get(key, ())

        return Counter(itertools.chain(chunks, *map(needs, reachable(chunks, needs))))

    def _reductions(self) -> set[Key]:
        """The values that many tasks go into, and that several use."""

        def computed_from(key: Key) -> Iterable[Key]:
            computed = itertools.filterfalse(self._is_constant, self._needs.get(key, ()))
            return itertools.islice(computed, _REDUCTION_TASKS)

        def is_large(key: Key) -> bool:
            ancestors = itertools.islice(reachable([key], computed_from), _REDUCTION_TASKS, None)
            return any(True for _ in ancestors)

        return {key for key, users in self._users.items() if users > 1 and is_large(key)}

    def _recipe(self, chunk: Key) -> Recipe:
        """Tasks that only rearrange shared values stay Dask's: a shuffle must place its own."""

        def private(keys: Iterable[Key]) -> list[Key]:
            return [key for key in keys if self._users[key] == 1 and not self._is_remote(key)]

        tree = reachable(private([chunk]), lambda key: private(self._needs[key]))
        own = {}
        for key in reversed(list(itertools.islice(tree, _OWN_TASKS))):
            needs = self._needs[key]
            follows = any(need in own for need in needs) or all(map(self._is_constant, needs))
            if follows and not self._is_constant(key):
                own[key] = self.tasks[key]
        inputs = {chunk}.union(*(self._needs[key] for key in own)) - own.keys()
        own |= {key: self.tasks[key] for key in private(inputs) if self._is_constant(key)}
        return Recipe(own, tuple(inputs - own.keys()))

    def _is_remote(self, key: Key) -> bool:
        """Whether this is the future of a persisted or scattered value."""
        return key not in self.tasks or isinstance(self.tasks[key], TaskRef)

    def _is_constant(self, key: Key) -> bool:
        return not (self._is_remote(key) or self._needs[key] or istask(self.tasks[key]))

    def _chunks_are_independent(self) -> bool:
        """Whether all that chunks share is constants, or is held for the whole pass anyway."""
        uses = Counter(key for recipe in self.recipes.values() for key in recipe.shared)
        bands = max(2, len(self.matrix.row_spans))
        return all(count >= bands or self._is_constant(key) for key, count in uses.items())


def _optimised(arrays: Iterable[da.Array], keys: list[Key]) -> dict[Key, Any]:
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


def dependencies(tasks: dict[Key, Any], key: Key) -> Collection[Key]:
    """Unlike Dask's function, this also gives the futures that are not in ``tasks``."""
    task = tasks.get(key)
    if isinstance(task, Task | Alias):
        return task.dependencies
    if isinstance(task, TaskRef):
        return {task.key} - {key}
    return get_dependencies(tasks, key) if key in tasks else ()


def reachable(start: Iterable[Key], needs: Callable[[Key], Iterable[Key]]) -> Iterable[Key]:
    """Each key once, and after a key that needs it."""
    seen, todo = set(), list(start)
    while todo:
        if (key := todo.pop()) not in seen:
            seen.add(key)
            yield key
            todo.extend(needs(key))
