"""Dask DataFrames, partition by partition."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from daskpca.engine.dask_arrays import in_groups
from daskpca.engine.dask_internals import aliased
from daskpca.engine.executors.blas import blas_shared_by
from daskpca.engine.machine import Machine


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


def in_order(frame: Any, batches: Iterable) -> Iterator:
    """The frame's ``batches``, each made while the last is used; on a cluster, its partitions."""
    if (machine := Machine.detect()).client:
        for parts in in_groups(frame.to_delayed(), machine.threads):
            yield from machine.compute(list(parts), "writing", None)
        return
    batches = iter(batches)
    with blas_shared_by(2), ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, batches, None)
        while (batch := ahead.result()) is not None:
            ahead = pool.submit(next, batches, None)
            yield batch
