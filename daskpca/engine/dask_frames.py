"""Operations on Dask DataFrames, partition by partition."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from daskpca.engine.dask_arrays import in_groups
from daskpca.engine.dask_internals import aliased
from daskpca.engine.executors.blas import blas_shared_by
from daskpca.engine.machine import Machine


def map_partitions(frame: Any, function: Callable[[Any], Any]) -> Any:
    """Apply a function to each partition, lazily. It may hold a large model, and is sent once."""
    meta = function(no_rows(frame))
    shared = Machine.detect().share(function)
    return frame.map_partitions(_applied, aliased(shared), meta=meta)


def no_rows(frame: Any) -> Any:
    """Return an empty pandas frame with a Dask frame's columns and types."""
    from dask.dataframe.utils import make_meta  # needs pyarrow, which the frame proves is there

    return make_meta(frame)


def first_rows(frame: Any) -> Any:
    """Return the first row of the first partition that has any, as a pandas frame."""
    heads = (frame.partitions[i].compute()[:1] for i in range(frame.npartitions))
    return next((head for head in heads if len(head)), no_rows(frame))


def _applied(partition: Any, function: Callable[[Any], Any]) -> Any:
    return function(partition)


def in_order(frame: Any, batches: Iterable) -> Iterator:
    """Yield a frame's rows in order, for a writer in this process.

    A cluster computes a few partitions at a time. Otherwise ``batches`` gives the same rows, and
    each batch is made while the one before it is used.
    """
    machine = Machine.detect()
    if machine.client:
        for partitions in in_groups(frame.to_delayed(), machine.threads):
            yield from machine.compute(list(partitions), "writing", None)
        return
    batches = iter(batches)
    with blas_shared_by(2), ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(next, batches, None)
        while (batch := ahead.result()) is not None:
            ahead = pool.submit(next, batches, None)
            yield batch
