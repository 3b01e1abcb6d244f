"""Takes the input's Dask graph apart into the tasks of each chunk, and those that chunks share."""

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

_MOST_OWN_TASKS = 32  # of one chunk; any further ones are left to Dask
_REDUCED_TASKS = 9  # a task counts as a reduction if this many go into it, and several use it


class ChunkTasks(NamedTuple):
    """The Dask tasks that make one chunk."""

    key: Key
    own: Tasks
    """The tasks that serve this chunk alone. They run inside the task that reads it."""
    shared: tuple[Key, ...]
    """The keys that those need in turn, which Dask computes."""
    origin: Key | None = None
    """The key of the value on a worker that the chunk is made from, if there is one."""

    def load(self, inputs: Mapping[Key, Any]) -> Any:
        """Compute the chunk on this thread, from the values of the shared keys."""
        needed = {key: inputs[key] for key in self.shared}
        return dask_internals.run(self.own, self.key, needed) if self.own else needed[self.key]


class ChunkGraph:
    """The Dask graph of a matrix, divided into the tasks of each chunk.

    A graph that says where its tasks must run is left whole, and Dask makes every chunk. That
    gives the same values, more slowly and in more memory.
    """

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._names = [array.name for array in matrix.arrays]
        keys: list[Key] = [
            (a.name, *index) for a in matrix.arrays for index in np.ndindex(a.numblocks)
        ]
        self._users: Counter[Key] = Counter()
        """How many tasks need each key. The matrix itself counts as a user of each chunk."""
        asked = [v for name, v in dask_internals.annotations(matrix.arrays) if name == "retries"]
        self.retries = max([RETRIES, *(count for count in asked if isinstance(count, int))])
        self.annotated = matrix.arrays if matrix.is_placed else []
        if self.annotated:
            self._leave_whole(keys)
        else:
            self._take_apart(keys)
        shared = {key for chunk in self._chunks.values() for key in chunk.shared}
        self.shares_work = any(is_computed(self.tasks, key) for key in shared)

    def tasks_of(self, source_number: int, index: tuple[int, ...]) -> ChunkTasks:
        """Return the tasks that make one chunk of one of the matrix's sources."""
        return self._chunks[self._names[source_number], *index]

    def waits_for_itself(self) -> bool:
        """Whether chunks need a reduction of their own source, as in ``X - X.mean(0)``.

        Dask then holds all of that source until the reduction is done. Only the first chunk is
        examined.
        """

        def inputs(key: Key) -> list[Key]:
            return [need for need in dependencies(self.tasks, key) if is_computed(self.tasks, need)]

        def is_reduction(key: Key) -> bool:
            if self._users[key] <= 1:
                return False
            upstream = list(itertools.islice(reachable([key], inputs), _REDUCED_TASKS))
            return len(upstream) == _REDUCED_TASKS

        first = list(itertools.islice(self._chunks, 1))
        own = set(reachable(first, lambda key: () if is_reduction(key) else inputs(key)))
        reductions = set(filter(is_reduction, own))
        return not (own - reductions).isdisjoint(reachable(reductions, inputs))

    def _leave_whole(self, keys: list[Key]) -> None:
        self.tasks = {k: v for a in self._matrix.arrays for k, v in a.__dask_graph__().items()}
        self._chunks = {key: ChunkTasks(key, own={}, shared=(key,)) for key in keys}
        self.independent = False

    def _take_apart(self, keys: list[Key]) -> None:
        self.tasks = dask_internals.optimised(self._matrix.arrays, keys)
        needs = (dependencies(self.tasks, key) for key in self.tasks)
        self._users = Counter(itertools.chain(keys, *needs))
        self._chunks = {key: self._chunk_tasks(key) for key in keys}
        self.independent = self._chunks_are_independent()

    def _chunk_tasks(self, chunk: Key) -> ChunkTasks:
        """Find a chunk's own tasks: those that read or generate it, and those that follow them.

        Tasks that only rearrange shared values are left to Dask, since a shuffle must place its
        own.
        """
        tasks = self.tasks
        own = {}
        tree = reachable(
            self._private([chunk]), lambda key: self._private(dependencies(tasks, key))
        )
        for key in reversed(list(itertools.islice(tree, _MOST_OWN_TASKS))):
            needs = dependencies(tasks, key)
            follows = any(need in own for need in needs) or all(map(self._is_constant, needs))
            if follows and not self._is_constant(key):
                own[key] = tasks[key]
        inputs = {chunk}.union(*(dependencies(tasks, key) for key in own)) - own.keys()
        own |= {key: tasks[key] for key in self._private(inputs) if not is_computed(tasks, key)}
        shared = tuple(inputs - own.keys())
        return ChunkTasks(chunk, own, shared, self._origin(own, shared))

    def _origin(self, own: Tasks, shared: tuple[Key, ...]) -> Key | None:
        """Return the persisted value that a chunk needs and fewest other chunks do, or None."""
        remote = [key for key in shared if is_remote(self.tasks, key)]
        if not remote or any(self._reads_or_generates(key) for key in own):
            return None
        return min(remote, key=self._users.__getitem__)

    def _reads_or_generates(self, key: Key) -> bool:
        """Whether a task computes its value from constants alone."""
        return is_computed(self.tasks, key) and all(
            map(self._is_constant, dependencies(self.tasks, key))
        )

    def _private(self, keys: Iterable[Key]) -> list[Key]:
        """Return the keys that have only one user, and are not futures."""
        return [key for key in keys if self._users[key] == 1 and not is_remote(self.tasks, key)]

    def _is_constant(self, key: Key) -> bool:
        return not (is_remote(self.tasks, key) or is_computed(self.tasks, key))

    def _chunks_are_independent(self) -> bool:
        """Whether each value that chunks share exists already, or is held for a whole pass."""
        uses = Counter(key for chunk in self._chunks.values() for key in chunk.shared)
        strips = max(2, self._matrix.n_strips(by_feature=False))
        return all(
            count >= strips or not is_computed(self.tasks, key) for key, count in uses.items()
        )
