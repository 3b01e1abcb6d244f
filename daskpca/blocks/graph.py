"""The task graph of one pass: folds over groups of chunks, then a tree of merges.

A chunk that needs nothing but its own few tasks is read inside the fold that summarises it.
Then no chunk waits in memory or crosses the network, and one summary serves many chunks.
"""

import itertools
import math
import uuid
from collections import Counter
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask.core import flatten, get_dependencies, istask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from daskpca.blocks.fold import Fold, Job, Partial, Piece, Source, merge_partials
from daskpca.blocks.matrix import Matrix
from daskpca.blocks.runtime import Machine

HELD_BYTES = 32 * 2**20
"""How much a task may have waiting, where its chunks are made by other tasks."""

# Tasks stay short, so that the bar moves, Ctrl-C is prompt and a lost worker costs little.
_TASK_BYTES = 256 * 2**20
_TASK_CHUNKS = 256
_OWN_TASKS = 32


class ChunkGraph:
    """The optimised graph of a matrix's chunks, and which tasks serve one chunk alone."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        keys = [key for part in matrix.parts for key in flatten(part.__dask_keys__())]
        layers = HighLevelGraph.merge(*(part.__dask_graph__() for part in matrix.parts))
        self.tasks = dict(da.Array.__dask_optimize__(layers, keys))
        needs = {key: get_dependencies(self.tasks, key) for key in self.tasks}
        self._needs = needs
        self._users = Counter(itertools.chain(keys, *needs.values()))
        self.recipes = {key: self._recipe(key) for key in keys}
        self.independent = self._chunks_are_independent()

    def _recipe(self, chunk: Key) -> tuple[dict[Key, Any], set[Key]]:
        """The tasks that only this chunk needs, and the keys that they need in turn."""
        own, shared, todo = {}, set(), [chunk]
        while todo:
            key = todo.pop()
            if self._users[key] == 1 and not self._is_remote(key) and len(own) < _OWN_TASKS:
                own[key] = self.tasks[key]
                todo.extend(self._needs[key])
            else:
                shared.add(key)
        return own, shared

    def _is_remote(self, key: Key) -> bool:
        """Whether this is the future of a persisted or scattered value."""
        return key not in self.tasks or isinstance(self.tasks[key], TaskRef)

    def _chunks_are_independent(self) -> bool:
        """Whether all that chunks share is constants, or is held for the whole pass anyway."""
        uses = Counter(key for _, shared in self.recipes.values() for key in shared)
        return all(
            (count == len(self.recipes) > 1)
            or not (self._is_remote(key) or istask(self.tasks[key]))
            for key, count in uses.items()
        )


@dataclass(frozen=True)
class Pass:
    """One read of every chunk: all of each strip, or slice ``cut`` of its ``cuts``."""

    chunks: ChunkGraph
    machine: Machine
    fold: type[Fold]
    by_feature: bool = False
    verify: bool = False
    cut: int = 0
    cuts: int = 1

    def graph(self, shared: Delayed, initial: Delayed) -> Delayed:
        """``shared`` is ``(prepare, *operands)``; the result, like ``initial``, a ``Partial``."""
        token = uuid.uuid4().hex
        tasks = {**self.chunks.tasks, **shared.dask, **initial.dask}
        groups = self._groups(self._strips(tasks, f"daskpca-read-{token}"))
        ends: list[Any] = []
        for lane in _deal(list(enumerate(groups)), self._lanes(len(groups))):
            previous = DataNode(None, Partial(None)) if ends else TaskRef(initial.key)
            for i, strips in lane:
                key, job = (f"daskpca-{self.fold.name}-{token}", i), self._job(strips)
                inputs = map(TaskRef, job.inputs)
                tasks[key] = Task(key, job, TaskRef(shared.key), previous, *inputs)
                previous = TaskRef(key)
            ends.append(previous)
        root = self._tree(tasks, ends, TaskRef(shared.key), f"daskpca-merge-{token}")
        return Delayed(root, _needed(tasks, root))

    def _strips(self, tasks: dict[Key, Any], name: str) -> list[list[Source]]:
        matrix = self.chunks.matrix
        grid = [
            [
                Piece(rows, columns, self.by_feature, self.cut, self.cuts)
                for columns in matrix.column_spans
            ]
            for rows in matrix.row_spans
        ]
        strips = zip(*grid, strict=True) if self.by_feature else grid
        return [[self._source(piece, tasks, name) for piece in strip] for strip in strips]

    def _source(self, piece: Piece, tasks: dict[Key, Any], name: str) -> Source:
        key = (name, piece.columns.part, *piece.rows.index, *piece.columns.index)
        task = Task(key, piece, TaskRef(self._chunk_key(piece)))
        if self.chunks.independent:
            own, _ = self.chunks.recipes[self._chunk_key(piece)]
            return Source(piece, key, {**own, key: task})
        tasks[key] = task
        return Source(piece, key, {})

    def _chunk_key(self, piece: Piece) -> Key:
        part = self.chunks.matrix.parts[piece.columns.part]
        return (part.name, *piece.rows.index, *piece.columns.index)

    def _groups(self, strips: list[list[Source]]) -> list[list[list[Source]]]:
        """Strips dealt to tasks, in a number that keeps all threads busy to the end."""
        matrix, threads = self.chunks.matrix, self.machine.threads
        strip_bytes = (
            math.prod(matrix.strip_shape(self.by_feature)) * matrix.value_bytes / self.cuts
        )
        room = _TASK_BYTES if self.chunks.independent else HELD_BYTES
        per_task = max(1, min(room // max(strip_bytes, 1), _TASK_CHUNKS // len(strips[0])))
        rounds = math.ceil(len(strips) / per_task / threads)
        return _deal(strips, threads * max(rounds, 4 if self.machine.is_cluster else 1))

    def _lanes(self, groups: int) -> int:
        """Into how many chains of tasks the groups go, each task going on from the last.

        A chain for each thread keeps one summary for each, however long the data. On a cluster
        every task stands alone, so that workers can come and go.
        """
        chained = self.chunks.independent and not self.machine.is_cluster
        return self.machine.threads if chained else groups

    def _job(self, strips: list[list[Source]]) -> Job:
        matrix = self.chunks.matrix
        inputs: set[Key] = set()
        for source in itertools.chain(*strips):
            _, shared = self.chunks.recipes[self._chunk_key(source.piece)]
            inputs |= shared if source.tasks else {source.key}
        _, width = matrix.strip_shape(self.by_feature)
        return Job(self.fold, strips, tuple(inputs), width, matrix.dtype, self.verify)

    def _tree(self, tasks: dict[Key, Any], level: list[TaskRef], shared: TaskRef, name: str) -> Key:
        numbers = itertools.count()
        while len(level) > 1:
            above = []
            for first, second in zip(level[::2], level[1::2], strict=False):
                key = (name, next(numbers))
                tasks[key] = Task(key, merge_partials, self.fold, shared, first, second)
                above.append(TaskRef(key))
            level = above + level[2 * len(above) :]
        return level[0].key


def _deal(items: list, count: int) -> list[list]:
    """At most ``count`` runs of neighbours, of nearly equal length."""
    count = min(count, len(items))
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def _needed(tasks: dict[Key, Any], root: Key) -> dict[Key, Any]:
    needed, todo = {}, [root]
    while todo:
        key = todo.pop()
        if key in tasks and key not in needed:
            needed[key] = tasks[key]
            todo.extend(get_dependencies(tasks, key))
    return needed
