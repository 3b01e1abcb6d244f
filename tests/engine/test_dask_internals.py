"""What daskpca assumes of Dask beyond its documentation. A failure here names what has changed."""

import inspect
import operator
import re
import threading
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
import zarr
from clusters import until
from distributed.metrics import context_meter

import daskpca
from daskpca.engine import dask_internals as internals

STARTED, RELEASED = threading.Event(), threading.Event()


@pytest.fixture(scope="module")
def cluster():
    options = {
        "processes": False,
        "n_workers": 1,
        "threads_per_worker": 1,
        "dashboard_address": None,
    }
    with distributed.LocalCluster(protocol="tcp://", host="127.0.0.1", **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


def test_no_other_module_uses_them():
    marks = r"task_spec|highlevelgraph|dask\.core|dask\.base|dask\.callbacks|__dask_optimize__"
    marks += r"|_worker\.|_scheduler\.|\._meta\b"
    sources = Path(daskpca.__file__).parent.rglob("*.py")
    assert {path.name for path in sources if re.search(marks, path.read_text())} == {
        "dask_internals.py"
    }


def test_each_has_a_test():
    functions = inspect.getmembers(internals, inspect.isfunction)
    own = [
        name for name, one in functions if one.__module__ == internals.__name__ and name[0] != "_"
    ]
    assert [name for name in own if f"internals.{name}" not in Path(__file__).read_text()] == []


def test_tasks_can_be_built_culled_and_run():
    two = internals.constant("two", (len, "not a task"))
    tasks = {
        **two.dask,
        "size": internals.task("size", len, "two"),
        "unused": internals.task("unused", int),
    }
    tasks["both"] = internals.task_with_inputs(
        "both", lambda size, inputs: (size, dict(inputs)), ["two"], "size"
    )
    graph, expected = internals.as_delayed(["both"], tasks)[0], (2, {"two": (len, "not a task")})
    assert set(graph.dask) == {"two", "size", "both"}
    assert graph.compute() == expected
    assert internals.run({"size": tasks["size"]}, "size", {"two": "abc"}) == 3


def test_an_aliased_value_reaches_each_partition():
    frame = dd.from_pandas(pd.DataFrame({"a": [1, 2]}), 2)
    added = frame.map_partitions(
        operator.add, internals.aliased(internals.constant("c", 5)), meta=frame
    )
    assert added.a.compute().tolist() == [6, 7]


def test_an_optimised_graph_tells_what_each_task_needs():
    source = da.from_array(np.arange(4.0), 2)
    array = source - source.sum()
    keys = [(array.name, 0), (array.name, 1)]
    tasks = internals.optimised([array], keys)
    needed = set(internals.reachable(keys[:1], lambda key: internals.dependencies(tasks, key)))
    assert needed == set(tasks) - {keys[1]}
    constants = {key for key in tasks if not internals.is_computed(tasks, key)}
    assert constants == {(source.name, 0), (source.name, 1)}
    assert internals.run(tasks, keys[1], {}).tolist() == [-4, -3]


def test_futures_stay_in_an_optimised_graph(client):
    persisted = da.ones(2, chunks=1).persist()
    array = persisted + 1
    tasks = internals.optimised([array], [(array.name, 0), (array.name, 1)])
    assert {key for key in tasks if internals.is_remote(tasks, key)} == {
        (persisted.name, i) for i in (0, 1)
    }


def test_what_an_untouched_array_wraps():
    stored = zarr.zeros((4, 4), chunks=(2, 4))
    lazy = da.from_zarr(stored)
    assert internals.wrapped_array(lazy) is stored
    assert lazy.name.startswith("from-zarr-")
    assert [internals.wrapped_array(other) for other in (lazy + 0, lazy[1:], lazy.T)] == [None] * 3
    assert [one is stored for one in internals.wrapped_arrays(lazy.T + 1)] == [True]


def test_which_graphs_only_rearrange_what_they_wrap():
    stored = zarr.array(np.arange(24.0).reshape(6, 4), chunks=(2, 2))
    whole = da.from_zarr(stored)
    rearranged = [whole[1:, [3, 0]], whole.T[None, ::-1], da.concatenate([whole, whole[:1]])]
    for array in (*rearranged, whole.rechunk(3, method="tasks")):
        assert internals.only_rearranged(array) == {whole.name: stored}
        assert internals.wrapped_arrays(array) == [stored]
        blocks = internals.chunks_of(array, {whole.name: -stored[...]})
        np.testing.assert_array_equal(np.block(blocks), -array.compute())
    with dask.annotate(retries=2):
        annotated = whole[1:]
    for array in (whole + 1, whole.astype("f4"), whole[whole[:, 0] > 3], annotated):
        assert not internals.only_rearranged(array)


def test_a_span_adds_up_the_metrics_of_its_tasks(client):
    with distributed.span("counting") as span:
        client.gather([client.submit(context_meter.digest_metric, "x", n, "bytes") for n in (3, 4)])
    until(lambda: client.run_on_scheduler(internals.sum_metric, span, "x") == 7)


def test_which_arrays_are_in_memory(client):
    lazy = da.ones(4, chunks=2)
    arrays = lazy, lazy + 1, lazy.persist(), lazy.persist(scheduler="sync")
    assert list(map(internals.is_in_memory, arrays)) == [False, False, True, True]


def test_a_worker_has_a_folder_to_spill_to(client):
    assert all(Path(folder).is_dir() for folder in client.run(internals.spill_folder).values())


def test_the_active_scheduler(client):
    assert internals.active_scheduler(lazy=True) == (client.get, client)
    assert internals.active_scheduler(lazy=False) == (dask.threaded.get, None)
    with dask.config.set(scheduler="synchronous"):
        assert internals.active_scheduler(lazy=True) == (dask.get, None)


def test_callbacks_tell_progress_and_the_task_that_failed():
    counts, running = [], []
    one = dask.delayed(int, name="one")(1)
    with pytest.raises(ZeroDivisionError):
        failing = dask.delayed(divmod)(one, 0, dask_key_name="failing")
        internals.compute_watched(
            [failing, one], lambda *pair: counts.append(pair), running, scheduler="sync"
        )
    assert counts[0][0] < counts[0][1]
    assert running == ["failing"]


def test_the_scheduler_counts_and_blames_tasks(client):
    with distributed.span("test") as span:
        done = client.submit(int, key="done")
        failed = client.submit(abs, client.submit(divmod, done, 0, key="culprit"))
    distributed.wait(failed)
    assert client.run_on_scheduler(internals.count_tasks, span) == (1, 3)
    assert client.run_on_scheduler(internals.blame, [failed.key]) == ["culprit"]
    assert [client.run_on_scheduler(internals.is_known, key) for key in ("done", "x")] == [
        True,
        False,
    ]


def wait_until_cancelled():
    STARTED.set()
    until(lambda: internals.is_cancelled(distributed.get_worker()))
    RELEASED.set()


def test_a_task_learns_that_it_is_cancelled(client):
    with distributed.span("test") as span:
        future = client.submit(wait_until_cancelled)
    until(STARTED.is_set)
    assert not any(client.run(internals.is_idle, span).values())
    future.cancel()
    until(lambda: RELEASED.is_set() and all(client.run(internals.is_idle, span).values()))


def test_the_reasons_for_a_cancellation(client):
    lost = client.scatter({"value": 1})["value"]
    client.cancel(lost, force=True)
    until(lambda: not client.run_on_scheduler(internals.is_known, "value"))
    with pytest.raises(distributed.client.FutureCancelledError) as caught:
        client.submit(abs, lost).result()
    assert internals.cancellation(caught.value) == "data"
    assert '"scheduler-connection-lost"' in inspect.getsource(distributed.Client)


def test_tasks_run_where_they_are_placed(client):
    (address,) = list(client.nthreads())[:1]
    tasks = {name: internals.task(name, int) for name in ("loose", "pinned", "free", "unused")}
    places = {"loose": (address, False), "pinned": (address, True)}
    graph = internals.placed_graph(keys := ["loose", "pinned", "free"], tasks, places)
    futures = client.get(graph, keys, sync=False)
    client.gather(futures)

    def restrictions(dask_scheduler):
        known = {key: dask_scheduler.tasks[key] for key in keys}
        return {key: (t.worker_restrictions, t.loose_restrictions) for key, t in known.items()}

    expected = {"loose": ({address}, True), "pinned": ({address}, False), "free": (None, False)}
    assert client.run_on_scheduler(restrictions) == expected
    assert internals.future_of({"free": futures[2]}, "free") is futures[2]
    assert internals.future_of(tasks, "free") is None


def test_only_an_untouched_from_map_shows_its_function():
    def part(number):
        return pd.DataFrame({"a": [number], "b": [0]})

    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_map(part, range(3), meta=part(0), enforce_metadata=False)
    assert internals.mapped_function(frame) is part
    for changed in (frame[["a"]], frame.partitions[1:], frame.partitions[1:].optimize(), frame + 1):
        assert internals.mapped_function(changed) is None


def test_annotations_are_found_in_any_layer():
    with dask.annotate(retries=5):
        annotated = da.ones(4, chunks=2)
    assert internals.annotations([annotated + 1, da.zeros(3)]) == [("retries", 5)]


def test_every_task_of_a_local_scheduler_is_wrapped():
    get = internals.with_tasks_wrapped(dask.get, lambda task, inputs: 10 * task(inputs))
    assert dask.delayed(abs)(dask.delayed(abs)(-1)).compute(scheduler=get) == 100


def test_what_a_graph_slices_can_be_replaced():
    stored = zarr.array(np.ones((4, 3)), chunks=(2, 3))
    array = da.from_zarr(stored) + 1
    assert internals.with_wrapped(array, lambda name, wrapped: wrapped) is array
    replaced = internals.with_wrapped(array, lambda name, wrapped: np.full((4, 3), 5.0))
    assert (replaced.compute() == 6).all()
    assert (array.compute() == 2).all()
