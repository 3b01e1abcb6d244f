"""Takes the graph of the input apart: what each chunk needs for itself, and what chunks share."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from dask.typing import Key

from daskpca.engine import dask_internals
from daskpca.engine.dask_internals import Tasks, dependencies, is_computed, is_remote, reachable
from daskpca.engine.matrix import Matrix
from daskpca.engine.retries import RETRIES

_OWN_TASKS = 32
_REDUCED_TASKS = 9  # a task that so many go into, and that several use, is a reduction


class ChunkTasks(NamedTuple):
    """How a task gets one chunk."""

    key: Key
    own: Tasks
    """The tasks that read this chunk and no other, and those that go on from them."""
    shared: tuple[Key, ...]
    """What they need in turn, which is left to Dask."""
    origin: Key | None = None
    """The value on a worker that it is made from, unless it is read or generated."""

    def load(self, inputs: Mapping[Key, Any]) -> Any:
        needed = {key: inputs[key] for key in self.shared}
        return dask_internals.run(self.own, self.key, needed) if self.own else needed[self.key]


class ChunkGraph:
    """The graph of a matrix's chunks, with a recipe for each.

    A graph that says where its tasks must run is left whole, and Dask makes every chunk. That
    gives the same values, more slowly and in more memory.
    """

    def __init__(self, matrix: Matrix) -> None:
        self._matrix, self._names = matrix, [array.name for array in matrix.arrays]
        keys: list[Key] = [
            (a.name, *index) for a in matrix.arrays for index in np.ndindex(a.numblocks)
        ]
        self._users: Counter[Key] = Counter()
        asked = [v for name, v in dask_internals.annotations(matrix.arrays) if name == "retries"]
        self.retries = max([RETRIES, *(count for count in asked if isinstance(count, int))])
        self.annotated = matrix.arrays if matrix.is_placed else []
        if self.annotated:
            self._leave_whole(keys)
        else:
            self._take_apart(keys)
        shared = {key for recipe in self._recipes.values() for key in recipe.shared}
        self.shares_work = any(is_computed(self.tasks, key) for key in shared)

    def recipe(self, part: int, index: tuple[int, ...]) -> ChunkTasks:
        return self._recipes[self._names[part], *index]

    def waits_for_itself(self) -> bool:
        """Whether chunks need a reduction of their own source, as in ``X - X.mean(0)``.

        Dask then holds all of that source until the reduction is done. The first chunk tells.
        """

        def inputs(key: Key) -> list[Key]:
            return [need for need in dependencies(self.tasks, key) if is_computed(self.tasks, need)]

        def is_reduction(key: Key) -> bool:
            many = itertools.islice(reachable([key], inputs), _REDUCED_TASKS - 1, None)
            return self._users[key] > 1 and next(many, None) is not None

        first = list(itertools.islice(self._recipes, 1))
        own = set(reachable(first, lambda key: () if is_reduction(key) else inputs(key)))
        reductions = set(filter(is_reduction, own))
        return not (own - reductions).isdisjoint(reachable(reductions, inputs))

    def _leave_whole(self, keys: list[Key]) -> None:
        self.tasks = {k: v for a in self._matrix.arrays for k, v in a.__dask_graph__().items()}
        self._recipes, self.independent = {key: ChunkTasks(key, {}, (key,)) for key in keys}, False

    def _take_apart(self, keys: list[Key]) -> None:
        self.tasks = dask_internals.optimised(self._matrix.arrays, keys)
        needs = (dependencies(self.tasks, key) for key in self.tasks)
        self._users = Counter(itertools.chain(keys, *needs))
        self._recipes = {key: self._recipe(key) for key in keys}
        self.independent = self._chunks_are_independent()

    def _recipe(self, chunk: Key) -> ChunkTasks:
        """Tasks that only rearrange shared values stay Dask's: a shuffle must place its own."""
        tasks, own = self.tasks, {}
        tree = reachable(
            self._private([chunk]), lambda key: self._private(dependencies(tasks, key))
        )
        for key in reversed(list(itertools.islice(tree, _OWN_TASKS))):
            needs = dependencies(tasks, key)
            follows = any(need in own for need in needs) or all(map(self._is_constant, needs))
            if follows and not self._is_constant(key):
                own[key] = tasks[key]
        inputs = {chunk}.union(*(dependencies(tasks, key) for key in own)) - own.keys()
        own |= {key: tasks[key] for key in self._private(inputs) if not is_computed(tasks, key)}
        shared = tuple(inputs - own.keys())
        return ChunkTasks(chunk, own, shared, self._origin(own, shared))

    def _origin(self, own: Tasks, shared: tuple[Key, ...]) -> Key | None:
        """Of the persisted values that a chunk needs, the one that fewest others need."""
        remote = [key for key in shared if is_remote(self.tasks, key)]
        if not remote or any(self._reads_or_generates(key) for key in own):
            return None
        return min(remote, key=self._users.__getitem__)

    def _reads_or_generates(self, key: Key) -> bool:
        return is_computed(self.tasks, key) and all(
            map(self._is_constant, dependencies(self.tasks, key))
        )

    def _private(self, keys: Iterable[Key]) -> list[Key]:
        return [key for key in keys if self._users[key] == 1 and not is_remote(self.tasks, key)]

    def _is_constant(self, key: Key) -> bool:
        return not (is_remote(self.tasks, key) or is_computed(self.tasks, key))

    def _chunks_are_independent(self) -> bool:
        """Whether all that chunks share is there already, or is held for the whole pass anyway."""
        uses = Counter(key for recipe in self._recipes.values() for key in recipe.shared)
        strips = max(2, self._matrix.n_strips(by_feature=False))
        return all(
            count >= strips or not is_computed(self.tasks, key) for key, count in uses.items()
        )
