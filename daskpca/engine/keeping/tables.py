"""A lazy table that is computed once and kept, so that every row stays with its label.

A join or a shuffle orders its rows anew each time that it is computed.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from daskpca.engine.checksums import checksum_of
from daskpca.engine.executors import Call, Graph, Held, Inputs, Upstream, stop_if_cancelled
from daskpca.engine.executors.base import new_name
from daskpca.engine.keeping.kept import of_each
from daskpca.engine.keeping.store import Allowance, KeptArray, NoRoomError, Store
from daskpca.engine.machine import Machine
from daskpca.engine.progress import Progress
from daskpca.engine.retries import resumed
from daskpca.errors import InputChangedError

Part = Delayed | Callable[[], Iterable[Any]]
"""A partition of a Dask DataFrame, or a function that gives a part of a table batch by batch."""

ValuesOf = Callable[[Any], np.ndarray]
"""A function that returns the matrix of a batch's numbers."""


class _Batch(NamedTuple):
    """One batch of a table, as it is kept."""

    labels: Any
    values: KeptArray | None
    """The batch's numbers, or None if there was no room."""
    checksum: int


class _Batches:
    """What one task has kept of its part."""

    def __init__(self, batches: list[_Batch]) -> None:
        self.batches = batches

    def __sizeof__(self) -> int:
        size = 0
        for batch in self.batches:
            size += batch.labels.nbytes
            if batch.values is not None:
                size += batch.values.__sizeof__()
        return size


class _Receipt(NamedTuple):
    """What the client knows of a batch."""

    part: int
    number: int
    length: int
    is_kept: bool
    checksum: int


class KeptTable:
    """The labels of all rows and, as far as there was room, their values."""

    def __init__(self, parts: Sequence[Part], values_of: ValuesOf, like: np.ndarray) -> None:
        """Read the table and keep it. ``like`` has the width and the type of its values."""
        self._parts = parts
        self._values_of = values_of
        self._like = like
        machine = Machine.detect()
        executor = machine.executor()
        self._executor = executor
        room = machine.modest_room()
        allowance = Allowance.of(room, room.memory + room.disk, machine)
        graph = Graph.of(
            "keep", [_keeping(part, values_of, allowance) for part in parts], _upstream(parts)
        )
        with Progress("reading", None) as bar:
            self._held = executor.hold(graph, list(graph.calls), bar)
        described = of_each(executor, self._held, _described, Progress("counting", False))
        self._receipts = [
            _Receipt(part, number, *facts)
            for part, own in enumerate(described)
            for number, facts in enumerate(own)
        ]

    @property
    def is_whole(self) -> bool:
        """Whether there was room for the values of all rows."""
        return bool(self._receipts) and all(batch.is_kept for batch in self._receipts)

    def values(self) -> da.Array:
        """Return the values as a Dask array, with a chunk for each batch.

        If not all were kept, each part is a chunk instead, which is computed again and checked.
        """
        if not self._receipts:
            return da.from_array(self._like)
        if not self.is_whole:
            return da.concatenate([self._again(part) for part in range(len(self._parts))])
        name = new_name("values")
        calls: dict[Any, Call] = {
            (name, i, 0): self._call(_values, batch) for i, batch in enumerate(self._receipts)
        }
        chunks = tuple(batch.length for batch in self._receipts), self._like.shape[1:]
        return da.Array(Graph(calls).tasks(), name, chunks, meta=self._like)

    def mapped(self, function: Callable[[Any, np.ndarray], Any]) -> list[Delayed]:
        """Return a lazy ``function(labels, values)`` of each batch. All must have been kept."""
        shared = Held(function)
        self._executor.send(shared)
        calls = [self._call(_mapped, batch, shared) for batch in self._receipts]
        graph = Graph.of("project", calls)
        return [Graph({key: call}).delayed([key])[0] for key, call in graph.calls.items()]

    def labels(self) -> list:
        """Bring the labels of each batch to this process, and return them."""
        found = of_each(self._executor, self._held, _all_labels, Progress("labels", False))
        batches = [batch for own in found for batch in own]
        if [checksum for _, checksum in batches] != [batch.checksum for batch in self._receipts]:
            raise InputChangedError
        return [labels for labels, _ in batches]

    def _call(self, function: Callable, batch: _Receipt, *more: Held) -> Call:
        held = self._held[batch.part]
        return Call(functools.partial(function, held, batch, *more), (held, *more))

    def _again(self, number: int) -> da.Array:
        """Return a part's values as a lazy array that computes the part again, and checks it."""
        receipts = [batch for batch in self._receipts if batch.part == number]
        part = self._parts[number]
        checksums = [batch.checksum for batch in receipts]
        read = _partition_again if isinstance(part, Delayed) else _batches_again
        values = dask.delayed(read, pure=False)(part, self._values_of, checksums)
        shape = sum(batch.length for batch in receipts), self._like.shape[1]
        return da.from_delayed(values, shape, meta=self._like)


def _upstream(parts: Sequence[Part]) -> Upstream:
    graphs = {id(part.dask): part.dask for part in parts if isinstance(part, Delayed)}
    tasks = {key: task for graph in graphs.values() for key, task in graph.items()}
    return Upstream(tasks, computes=bool(tasks))


def _keeping(part: Part, values_of: ValuesOf, allowance: Allowance) -> Call:
    """Return the call that reads a part and keeps its batches."""
    if isinstance(part, Delayed):
        return Call(functools.partial(_keep_partition, part.key, values_of, allowance), (part.key,))
    return Call(functools.partial(_keep_batches, part, values_of, allowance))


def _keep_partition(
    key: Any, values_of: ValuesOf, allowance: Allowance, inputs: Inputs
) -> _Batches:
    return _Batches([_kept(inputs[key], values_of, Store.of(allowance))])


def _keep_batches(part: Callable, values_of: ValuesOf, allowance: Allowance, _: Inputs) -> _Batches:
    store = Store.of(allowance)
    return _Batches([_kept(batch, values_of, store) for batch in resumed(part)])


def _kept(table: Any, values_of: ValuesOf, store: Store) -> _Batch:
    stop_if_cancelled()
    values = values_of(table)
    try:
        kept = KeptArray.of(values, store)
    except NoRoomError:
        kept = None
    return _Batch(table.index, kept, checksum_of(values, ()))


def _described(own: _Batches, inputs: Inputs) -> list[tuple[int, bool, int]]:
    """Return each batch's length, whether its values were kept, and its checksum."""
    return [(len(labels), values is not None, checksum) for labels, values, checksum in own.batches]


def _all_labels(own: _Batches, inputs: Inputs) -> list[tuple[Any, int]]:
    return [(batch.labels, batch.checksum) for batch in own.batches]


def _same_batch(held: Held, receipt: _Receipt, inputs: Inputs) -> _Batch:
    """Return a kept batch, after checking that it is the one that was first read.

    A part that Dask made again, after the loss of its worker, may be in another order.
    """
    batch = held.of(inputs).batches[receipt.number]
    if batch.checksum != receipt.checksum or batch.values is None:
        raise InputChangedError
    return batch


def _values(held: Held, receipt: _Receipt, inputs: Inputs) -> np.ndarray:
    return _same_batch(held, receipt, inputs).values.read()  # type: ignore[union-attr]


def _mapped(held: Held, receipt: _Receipt, function: Held, inputs: Inputs) -> Any:
    labels = _same_batch(held, receipt, inputs).labels
    return function.of(inputs)(labels, _values(held, receipt, inputs))


def _partition_again(partition: Any, values_of: ValuesOf, checksums: list[int]) -> np.ndarray:
    return _batches_again(lambda: [partition], values_of, checksums)


def _batches_again(part: Callable, values_of: ValuesOf, checksums: list[int]) -> np.ndarray:
    """Read a part again, and return its values if they have the checksums that they had."""
    batches = [values_of(batch) for batch in part()]
    if [checksum_of(values, ()) for values in batches] != checksums:
        raise InputChangedError
    return batches[0] if len(batches) == 1 else np.concatenate(batches)
