"""Dask DataFrames: their partitions mapped by a model, or taken as arrays with their index."""

import threading
import time
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskpca.engine.budget import Budget
from daskpca.engine.collections import in_batches
from daskpca.engine.dask_internals import aliased, constant
from daskpca.engine.machine import Machine, blas_shared_by, stop_if_cancelled
from daskpca.errors import InputChangedError


def map_partitions(frame: Any, function: Callable[[Any], Any]) -> Any:
    """The function of each partition. It may hold a large model, and is sent only once."""
    meta, shared = function(no_rows(frame)), Machine.detect().share(function)
    return frame.map_partitions(_applied, aliased(shared), meta=meta)


def no_rows(frame: Any) -> Any:
    from dask.dataframe.utils import make_meta  # needs pyarrow, which the frame proves is there

    return make_meta(frame)


def first_rows(frame: Any) -> Any:
    """Of the first partition that has any."""
    heads = (frame.partitions[i].compute()[:1] for i in range(frame.npartitions))
    return next((head for head in heads if len(head)), no_rows(frame))


def _applied(partition: Any, function: Callable[[Any], Any]) -> Any:
    return function(partition)


def held(frame: Any, values_of: Callable[[Any], np.ndarray]) -> Any:
    """The frame, computed once and kept where there is room, as the numbers ``values_of`` gives."""
    from dask.dataframe import from_map

    machine = Machine.detect()
    if not machine.is_this_process:
        return frame.persist() if machine.client and machine.scratch_room else frame
    parts, empty = frame.to_delayed(), no_rows(frame)
    aside = _set_aside(parts, values_of, machine)
    if any(values is None for _, values in aside):
        return frame
    meta = _Tables([(empty.index, values_of(empty))], empty)(0)
    known = frame.known_divisions and len(parts) == frame.npartitions
    options = {"meta": meta, "divisions": frame.divisions if known else None}
    return from_map(_Tables(aside, empty), range(len(aside)), **options, enforce_metadata=False)


class _Tables:
    """Makes each partition again from its index and its values."""

    def __init__(self, parts: list[tuple[Any, Any]], like: Any) -> None:
        self._parts, self._like, self._token = parts, like, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token  # or Dask would hash all of the values

    def __call__(self, number: int) -> Any:
        index, values = self._parts[number]
        return type(self._like)(values[:, :], index, self._like.columns, copy=False)


def each_batch(
    parts: Sequence[Callable[[], Iterator]], function: Callable, is_last: Callable, machine: Machine
) -> list:
    """The function of every batch of every part, in order, until a value ``is_last``.

    It is also given the seconds that the batch took to read.
    """
    ended = threading.Event()

    def job(part: Callable[[], Iterator]) -> Iterator[list]:
        found, start = [], time.perf_counter()
        for batch in () if ended.is_set() else part():
            stop_if_cancelled()
            found.append(function(batch, time.perf_counter() - start))
            start = time.perf_counter()
            if ended.is_set() or is_last(found[-1]):
                ended.set()
                break
        yield found

    jobs = list(map(job, parts))
    return [value for found in machine.run(jobs, len(jobs), "reading", None) for value in found]


def in_order(frame: Any, batches: Iterable) -> Iterator:
    """The frame's ``batches``, each made while the last is used; on a cluster, its partitions."""
    if (machine := Machine.detect()).is_cluster:
        for parts in in_batches(frame.to_delayed(), machine.threads):
            yield from machine.compute(list(parts), "writing", None)
        return
    batches = iter(batches)
    with blas_shared_by(2), ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, batches, None)
        while (batch := ahead.result()) is not None:
            ahead = pool.submit(next, batches, None)
            yield batch


def values_and_indexes(frame: Any) -> tuple[da.Array, list]:
    """The values with known lengths, and the index of each partition, from one computation.

    A join or a shuffle orders its rows anew each time. So the values are set aside as they are
    computed: by the workers of a cluster, and otherwise in memory or in a scratch file.
    """
    machine, dtype = Machine.detect(), np.result_type(*frame.dtypes)
    parts = frame.to_delayed()  # fixes the partitions, which the optimiser may otherwise regroup
    if machine.is_this_process:
        aside = _set_aside(parts, np.asarray, machine)
    else:
        parts = machine.client.persist(parts) if machine.client else parts
        indexes = machine.compute([part.index for part in parts], "counting rows", None)
        aside = [(index, None) for index in indexes]
    blocks = []
    for part, (index, values) in zip(parts, aside, strict=True):
        if values is None:
            block = dask.delayed(_values_if)(part, _digest(index))
        else:
            block = dask.delayed(_values_of)(constant(f"daskpca-kept-{uuid.uuid4().hex}", values))
        blocks.append(da.from_delayed(block, (len(index), len(frame.columns)), dtype))
    return da.concatenate(blocks), [index for index, _ in aside]


def _set_aside(parts: list, values_of: Callable, machine: Machine) -> list[tuple[Any, Any]]:
    """Each partition's index and what gives its values, or None where there was no room."""
    budget = Budget.modest(machine)

    def keep(partition: Any) -> tuple[Any, Any]:
        return partition.index, budget.keep(values_of(partition))

    return machine.compute(
        [dask.delayed(keep, pure=False)(part) for part in parts], "reading", None
    )


def _values_of(kept: Any) -> np.ndarray:
    return kept[:, :]


def _digest(index: Any) -> int:
    return zlib.crc32(repr(index.tolist()).encode())


def _values_if(partition: Any, digest: int) -> np.ndarray:
    """A partition that is made again, as after the loss of its worker, may be in another order."""
    if _digest(partition.index) != digest:
        raise InputChangedError
    return partition.to_numpy()
