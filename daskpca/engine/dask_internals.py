"""Every use of Dask that its documentation does not promise. Each has a test of its own.

The rest of the engine treats a graph as a mapping of keys to opaque tasks.
"""

import functools
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import dask.core
import dask.threaded
from dask._task_spec import convert_legacy_graph
from dask.base import get_scheduler
from dask.callbacks import local_callbacks
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.typing import Key

Tasks = dict[Key, Any]

_REARRANGING = re.compile(r"(getitem|transpose|concatenate|rechunk-(merge|split))-[0-9a-f]{32}")

# Building graphs


def task(key: Key, function: Callable, *arguments: Key) -> Any:
    """``function`` of the values of other tasks."""
    return Task(key, function, *map(TaskRef, arguments))


def task_with_inputs(key: Key, function: Callable, inputs: Sequence[Key], *arguments: Key) -> Any:
    """As ``task``, with one more argument: a mapping from the ``inputs`` to their values."""
    return task(key, functools.partial(_call_with_inputs, function, inputs), *arguments, *inputs)


def _call_with_inputs(function: Callable, keys: Sequence[Key], *values: Any) -> Any:
    count = len(values) - len(keys)
    return function(*values[:count], dict(zip(keys, values[count:], strict=True)))


def constant(key: str, value: Any) -> Delayed:
    """A value that Dask neither searches for tasks nor hashes."""
    return Delayed(key, {key: DataNode(key, value)})


def aliased(value: Delayed) -> Delayed:
    """``map_partitions`` moves an argument to another key, which only an alias survives."""
    key = f"{value.key}-alias"
    return Delayed(key, {**value.dask, key: value.key})


def placed_graph(
    keys: Sequence[Key],
    tasks: Tasks,
    places: Mapping[Key, tuple[str, bool]] = {},
    arrays: Sequence[Any] = (),
) -> HighLevelGraph:
    """The tasks that these keys need, as a graph with annotations.

    ``places`` gives some tasks a worker, and says whether they may run nowhere else. The tasks of
    the ``arrays`` stay in their own layers, which hold their annotations.
    """
    layers = {name: layer for array in arrays for name, layer in array.dask.layers.items()}
    below = {name: set(own) for array in arrays for name, own in array.dask.dependencies.items()}
    theirs = {key for layer in layers.values() for key in layer}
    needed = reachable(keys, lambda key: dependencies(tasks, key))
    own = {key: tasks[key] for key in needed if key in tasks and key not in theirs}
    where = {
        "workers": functools.partial(_entry, {key: [at] for key, (at, _) in places.items()}),
        "allow_other_workers": functools.partial(
            _entry, {key: not is_pinned for key, (_, is_pinned) in places.items()}
        ),
    }
    name = str(keys[0])
    below[name] = set(layers)
    layers[name] = MaterializedLayer(own, annotations=where if places else None)
    return (
        HighLevelGraph(layers, below).cull(set(keys)) if arrays else HighLevelGraph(layers, below)
    )


def _entry(values: Mapping[Key, Any], key: Key) -> Any:
    return values.get(key)


def as_delayed(keys: Sequence[Key], tasks: Tasks, arrays: Sequence[Any] = ()) -> list[Delayed]:
    """The values of these keys, which share one graph."""
    graph = placed_graph(keys, tasks, arrays=arrays)
    layer = next(name for name, tasks in graph.layers.items() if keys[0] in tasks)
    return [Delayed(key, graph, layer=layer) for key in keys]


def with_tasks_wrapped(get: Callable, wrapper: Callable) -> Callable:
    """A local scheduler that runs each task as ``wrapper(task, values of its inputs)``."""

    def wrapped_get(graph: Any, keys: Any, **options: Any) -> Any:
        tasks = convert_legacy_graph(
            graph if isinstance(graph, Mapping) else graph.__dask_graph__()
        )
        for key, node in tasks.items():
            if isinstance(node, Task):
                body = functools.partial(wrapper, node)
                tasks[key] = task_with_inputs(key, body, tuple(node.dependencies))
        return get(tasks, keys, **options)

    return wrapped_get


def run(tasks: Tasks, key: Key, inputs: Mapping[Key, Any]) -> Any:
    """The value of one of a few tasks, computed on this thread."""
    return dask.core.get(tasks, [key], cache=dict(inputs))[0]


# Taking graphs apart


def optimised(arrays: Iterable[da.Array], keys: list[Key]) -> Tasks:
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


def dependencies(tasks: Mapping[Key, Any], key: Key) -> Collection[Key]:
    """Unlike Dask's function, this also gives the futures that are not in ``tasks``."""
    found = tasks.get(key)
    if isinstance(found, Task | Alias):
        return found.dependencies
    if isinstance(found, TaskRef):
        return {found.key} - {key}
    return dask.core.get_dependencies(tasks, key) if key in tasks else ()


def is_remote(tasks: Tasks, key: Key) -> bool:
    """Whether this is the future of a persisted or scattered value."""
    return key not in tasks or isinstance(tasks[key], TaskRef)


def future_of(tasks: Mapping[Key, Any], key: Key) -> Any:
    """The future that stands for this key, or None."""
    found = tasks.get(key)
    return found if isinstance(found, TaskRef) and found.key == key else None


def is_computed(tasks: Tasks, key: Key) -> bool:
    return not is_remote(tasks, key) and bool(
        dask.core.istask(tasks[key]) or dependencies(tasks, key)
    )


def annotations(arrays: Iterable[da.Array]) -> list[tuple[str, Any]]:
    """What ``dask.annotate`` has said of any of their tasks."""
    layers = (layer for array in arrays for layer in getattr(array.dask, "layers", {}).values())
    return [item for layer in layers for item in (layer.annotations or {}).items()]


def wrapped_array(array: da.Array) -> Any:
    """What ``da.from_array`` or ``da.from_zarr`` slices to make this array; else None."""
    layers = getattr(array.dask, "layers", {})
    original = f"original-{array.name}"
    untouched = layers.keys() == {original, array.name} and not annotations([array])
    return layers[original].get(original) if untouched else None


def wrapped_arrays(array: da.Array) -> list[Any]:
    """What every ``da.from_array`` in this array's graph slices."""
    layers = getattr(array.dask, "layers", {})
    return [layer.get(name) for name, layer in layers.items() if str(name).startswith("original-")]


def only_rearranged(array: da.Array) -> dict[str, Any]:
    """What each ``da.from_array`` in this array's graph slices, by the name of the array it makes.

    It is empty if the graph does more than to slice, turn, join and rechunk those.
    """
    layers = getattr(array.dask, "layers", {})
    wrapped = {
        name: layers[f"original-{name}"].get(f"original-{name}")
        for name in layers
        if f"original-{name}" in layers
    }
    others = [name for name in layers if str(name).removeprefix("original-") not in wrapped]
    if annotations([array]) or not all(_REARRANGING.fullmatch(str(name)) for name in others):
        return {}
    return wrapped


def blocks_of(array: da.Array, stand_ins: Mapping[str, Any]) -> list:
    """The array's blocks in nested lists, with stand-ins for what ``only_rearranged`` has found.

    Only the tasks that the blocks need are made and run.
    """
    keys = array.__dask_keys__()
    tasks = convert_legacy_graph(array.dask.cull(set(dask.core.flatten(keys))).to_dict())
    values = {f"original-{name}": stand_in for name, stand_in in stand_ins.items()}

    def value_of(key: Any) -> Any:
        if isinstance(key, list):
            return list(map(value_of, key))
        if key not in values:
            task = tasks[key]
            values[key] = task({need: value_of(need) for need in task.dependencies})
        return values[key]

    return value_of(keys)


def mapped_function(frame: Any) -> Any:
    """What ``dd.from_map`` calls to make this frame; None if anything else has a part in it."""
    is_plain = type(frame.expr).__name__ == "FromMap" and frame.expr.operand("_partitions") is None
    return frame.expr.operand("func") if is_plain else None


def is_in_memory(array: da.Array) -> bool:
    """Whether its chunks are values or futures, as after ``persist``."""
    layers = list(getattr(array.dask, "layers", {}).values())
    if len(layers) != 1 or not layers[0].is_materialized():
        return False
    return not any(isinstance(v, Task | Alias) or dask.core.istask(v) for v in layers[0].values())


def reachable(start: Iterable[Key], needs: Callable[[Key], Iterable[Key]]) -> Iterable[Key]:
    """Each key once, and after a key that needs it."""
    seen, todo = set(), list(start)
    while todo:
        if (key := todo.pop()) not in seen:
            seen.add(key)
            yield key
            todo.extend(needs(key))


# The schedulers of this machine


def active_scheduler(lazy: bool) -> tuple[Callable, Any]:
    """The function that computes graphs, and the ``distributed.Client`` behind it, if any."""
    # In a worker's task, merely asking for the default scheduler would open a client.
    named = dask.config.get("scheduler", None) not in (None, "dask.distributed", "distributed")
    # Nor is it asked where no client can exist, as that would import distributed, slowly.
    get = (
        get_scheduler() if named or (lazy and "distributed" in sys.modules) else None
    ) or dask.threaded.get
    owner = getattr(get, "__self__", None)
    return get, owner if hasattr(owner, "scheduler_info") else None


def compute_watched(
    collections: list, advance: Callable[[int, int], None], running: list[Key], **options: Any
) -> list:
    """``advance`` gets the tasks done and their total; ``running`` the ones left unfinished."""

    def after_task(_key: Any, _result: Any, _graph: Any, state: dict, _worker: Any) -> None:
        left = sum(len(state[stage]) for stage in ("waiting", "ready", "running"))
        advance(len(state["finished"]), len(state["finished"]) + left)

    def finish(_graph: Any, state: dict, _failed: bool) -> None:
        running.extend(state.get("running", ()))

    with local_callbacks() as others:
        callbacks = [*others, (None, None, None, after_task, finish)]
        return list(dask.compute(*collections, callbacks=callbacks, **options))


# A cluster. The functions that take its scheduler or a worker run there.


def cancellation(error: BaseException) -> str | None:
    """Why a future was cancelled: its "scheduler" or its "data" was lost, or neither."""
    if groups := getattr(error, "error_groups", None):  # of several futures
        error = groups[0].errors[0]
    reason = getattr(error, "reason", None)
    if reason in ("already forgotten", "lost dependencies", "unknown"):
        return "data"
    return "scheduler" if reason == "scheduler-connection-lost" else None


def count_tasks(span: str, dask_scheduler: Any) -> tuple[int, int]:
    """How many tasks of a span are done, and how many there are."""
    found = dask_scheduler.extensions["spans"].spans.get(span)
    states = found.states if found else {}
    done = sum(states.get(state, 0) for state in ("memory", "released", "forgotten"))
    return done, sum(states.values())


def sum_metric(span: str, activity: str, dask_scheduler: Any) -> float:
    """The total of a metric that the tasks of a span have reported."""
    found = dask_scheduler.extensions["spans"].spans.get(span)
    metrics = found.cumulative_worker_metrics if found else {}
    return sum(value for key, value in metrics.items() if activity in key)


def blame(keys: list[Key], dask_scheduler: Any) -> list[Key]:
    """The tasks whose errors failed these."""
    tasks = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    return list({task.exception_blame.key for task in tasks if task.exception_blame})


def is_known(key: Key, dask_scheduler: Any) -> bool:
    return key in dask_scheduler.tasks


def is_idle(span: str, dask_worker: Any) -> bool:
    busy = ("waiting", "ready", "constrained", "executing", "long-running", "cancelled")
    return not any(t.span_id == span and t.state in busy for t in dask_worker.state.tasks.values())


def spill_folder(dask_worker: Any) -> str:
    return dask_worker.local_directory


def is_cancelled(dask_worker: Any) -> bool:
    """Whether the task that asks is no longer wanted."""
    return dask_worker.state.tasks[dask_worker.get_current_task()].state == "cancelled"
