"""Takes the graph of the input apart: what each chunk needs for itself, and what chunks share."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from dask.core import flatten
from dask.typing import Key

from daskpca.blocks.matrix import Matrix
from daskpca.blocks.tasks import (
    Tasks,
    count_users,
    dependencies,
    is_computed,
    is_remote,
    optimised,
    reachable,
    rereading,
)

_OWN_TASKS = 32
_HELD_SHARE = 1 / 8  # of the memory: a matrix this small is held rather than read twice


class Recipe(NamedTuple):
    own: Tasks
    """The tasks that read this chunk and no other, and those that go on from them."""
    shared: tuple[Key, ...]
    """What they need in turn, which is left to Dask."""


class ChunkGraph:
    """The optimised graph of a matrix's chunks, with a recipe for each."""

    def __init__(self, matrix: Matrix, memory: float) -> None:
        self.matrix = matrix
        keys = [key for part in matrix.parts for key in flatten(part.__dask_keys__())]
        self.tasks = optimised(matrix.parts, keys)
        self._known: set[Key] = set()
        if matrix.nominal_n * matrix.p * matrix.value_bytes > _HELD_SHARE * memory:
            self.tasks, self._known = rereading(self.tasks, keys)
        self._users = count_users(self.tasks, keys)
        self.recipes = {key: self._recipe(key) for key in keys}
        self.independent = self._chunks_are_independent()

    def _recipe(self, chunk: Key) -> Recipe:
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
        return Recipe(own, tuple(inputs - own.keys()))

    def _private(self, keys: Iterable[Key]) -> list[Key]:
        return [key for key in keys if self._users[key] == 1 and not is_remote(self.tasks, key)]

    def _is_constant(self, key: Key) -> bool:
        return key in self._known or not (
            is_remote(self.tasks, key) or is_computed(self.tasks, key)
        )

    def _chunks_are_independent(self) -> bool:
        """Whether all that chunks share is constants, or is held for the whole pass anyway."""
        uses = Counter(key for recipe in self.recipes.values() for key in recipe.shared)
        bands = max(2, len(self.matrix.row_spans))
        return all(count >= bands or self._is_constant(key) for key, count in uses.items())
