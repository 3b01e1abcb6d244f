"""Every use of Dask that its documentation does not promise. Each has a test of its own.

The rest of the engine treats a graph as a mapping of keys to opaque tasks.

A function that takes ``dask_scheduler`` or ``dask_worker`` runs in that process, and Dask supplies
the argument by its name. A ``span`` is the id of a group of tasks that Dask accounts for together.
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
    """Return a task that calls ``function`` with the values of other tasks."""
    return Task(key, function, *map(TaskRef, arguments))


def task_with_inputs(key: Key, function: Callable, inputs: Sequence[Key], *arguments: Key) -> Any:
    """Return a task like ``task``'s, whose last argument maps the ``inputs`` to their values."""
    return task(key, functools.partial(_call_with_inputs, function, inputs), *arguments, *inputs)


def _call_with_inputs(function: Callable, keys: Sequence[Key], *values: Any) -> Any:
    count = len(values) - len(keys)
    return function(*values[:count], dict(zip(keys, values[count:], strict=True)))


def constant(key: str, value: Any) -> Delayed:
    """Return a value as a ``Delayed`` that Dask neither searches for tasks nor hashes."""
    return Delayed(key, {key: DataNode(key, value)})


def aliased(value: Delayed) -> Delayed:
    """Return an alias of a lazy value, to be an argument of ``map_partitions``.

    That function moves its arguments to other keys, which only an alias survives.
    """
    key = f"{value.key}-alias"
    return Delayed(key, {**value.dask, key: value.key})


def placed_graph(
    keys: Sequence[Key],
    tasks: Tasks,
    addresses: Mapping[Key, tuple[str, bool]] = {},
    arrays: Sequence[Any] = (),
) -> HighLevelGraph:
    """Return the tasks that these keys need, as a graph with annotations.

    ``addresses`` gives some tasks a worker, and says whether they may run nowhere else. The tasks
    of the ``arrays`` stay in their own layers, which hold their annotations.
    """
    layers = {}
    layer_needs = {}
    for array in arrays:
        layers.update(array.dask.layers)
        layer_needs.update({name: set(own) for name, own in array.dask.dependencies.items()})
    keys_of_arrays = {key for layer in layers.values() for key in layer}
    needed = reachable(keys, lambda key: dependencies(tasks, key))
    own_tasks = {key: tasks[key] for key in needed if key in tasks and key not in keys_of_arrays}

    name = str(keys[0])
    layer_needs[name] = set(layers)
    layers[name] = MaterializedLayer(own_tasks, annotations=_placing(addresses))
    graph = HighLevelGraph(layers, layer_needs)
    return graph.cull(set(keys)) if arrays else graph


def _placing(addresses: Mapping[Key, tuple[str, bool]]) -> dict[str, Callable] | None:
    """Return the annotations that send tasks to their workers."""
    if not addresses:
        return None
    workers = {key: [address] for key, (address, _) in addresses.items()}
    may_move = {key: not is_pinned for key, (_, is_pinned) in addresses.items()}
    return {
        "workers": functools.partial(_entry, workers),
        "allow_other_workers": functools.partial(_entry, may_move),
    }


def _entry(values: Mapping[Key, Any], key: Key) -> Any:
    return values.get(key)


def as_delayed(keys: Sequence[Key], tasks: Tasks, arrays: Sequence[Any] = ()) -> list[Delayed]:
    """Return the lazy values of these keys, which share one graph."""
    graph = placed_graph(keys, tasks, arrays=arrays)
    layer = next(name for name, tasks in graph.layers.items() if keys[0] in tasks)
    return [Delayed(key, graph, layer=layer) for key in keys]


def with_tasks_wrapped(get: Callable, wrapper: Callable) -> Callable:
    """Return a local scheduler that runs each task as ``wrapper(task, values of its inputs)``."""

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
    """Compute one key of a small graph on this thread, given the values of its ``inputs``."""
    return dask.core.get(tasks, [key], cache=dict(inputs))[0]


# Taking graphs apart


def _layers(array: da.Array) -> Mapping[str, Any]:
    """Return the layers of an array's graph. With array.query-planning, graphs have none."""
    graph = array.dask
    return graph.layers if isinstance(graph, HighLevelGraph) else {}


def optimised(arrays: Iterable[da.Array], keys: list[Key]) -> Tasks:
    """Return the tasks that make these keys of some arrays, as Dask's optimiser leaves them."""
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    # The optimiser drops futures, and a lazy result needs them to keep their data alive.
    futures = {}
    for layer in graph.layers.values():
        if not layer.is_materialized():
            continue
        for key, value in layer.items():
            if isinstance(value, TaskRef) and value.key == key:
                futures[key] = value
    return {**da.Array.__dask_optimize__(graph, keys), **futures}


def dependencies(tasks: Mapping[Key, Any], key: Key) -> Collection[Key]:
    """Return the keys that a task needs.

    Unlike Dask's function, this includes futures that are not in ``tasks``.
    """
    found = tasks.get(key)
    if isinstance(found, Task | Alias):
        return found.dependencies
    if isinstance(found, TaskRef):
        return {found.key} - {key}
    return dask.core.get_dependencies(tasks, key) if key in tasks else ()


def is_remote(tasks: Tasks, key: Key) -> bool:
    """Whether a key is the future of a persisted or scattered value."""
    return key not in tasks or isinstance(tasks[key], TaskRef)


def future_of(tasks: Mapping[Key, Any], key: Key) -> Any:
    """Return the future that stands for this key, or None."""
    found = tasks.get(key)
    return found if isinstance(found, TaskRef) and found.key == key else None


def is_computed(tasks: Tasks, key: Key) -> bool:
    """Whether a key's value has to be computed, and is neither a constant nor a future."""
    if is_remote(tasks, key):
        return False
    return bool(dask.core.istask(tasks[key]) or dependencies(tasks, key))


def annotations(arrays: Iterable[da.Array]) -> list[tuple[str, Any]]:
    """Return the name and value of each ``dask.annotate`` on any of the arrays' tasks."""
    layers = (layer for array in arrays for layer in _layers(array).values())
    return [item for layer in layers for item in (layer.annotations or {}).items()]


def wrapped_array(array: da.Array) -> Any:
    """Return what ``da.from_array`` or ``da.from_zarr`` slices to make this array, or None."""
    layers = _layers(array)
    original = f"original-{array.name}"
    untouched = layers.keys() == {original, array.name} and not annotations([array])
    return layers[original].get(original) if untouched else None


def wrapped_arrays(array: da.Array) -> list[Any]:
    """Return what every ``da.from_array`` in this array's graph slices."""
    layers = _layers(array)
    return [layer.get(name) for name, layer in layers.items() if str(name).startswith("original-")]


def with_wrapped(array: da.Array, replace: Callable[[str, Any], Any]) -> da.Array:
    """Return the same array, in which each ``da.from_array`` slices ``replace(name, wrapped)``."""
    replaced = {}
    for key, layer in _layers(array).items():
        if str(key).startswith("original-") and key in layer:
            wrapped = replace(key.removeprefix("original-"), layer[key])
            if wrapped is not layer[key]:
                replaced[key] = MaterializedLayer({key: wrapped}, layer.annotations)
    if not replaced:
        return array
    graph = HighLevelGraph({**_layers(array), **replaced}, array.dask.dependencies)
    return da.Array(graph, array.name, array.chunks, meta=da.utils.meta_from_array(array))


def only_rearranged(array: da.Array) -> dict[str, Any]:
    """Return what each ``da.from_array`` in a graph slices, by the name of the array it makes.

    The result is empty if the graph does more than to slice, transpose, join and rechunk those.
    """
    layers = _layers(array)
    wrapped = {
        name: layers[f"original-{name}"].get(f"original-{name}")
        for name in layers
        if f"original-{name}" in layers
    }
    others = [name for name in layers if str(name).removeprefix("original-") not in wrapped]
    if annotations([array]) or not all(_REARRANGING.fullmatch(str(name)) for name in others):
        return {}
    return wrapped


def chunks_of(array: da.Array, stand_ins: Mapping[str, Any]) -> list:
    """Return the array's chunks in nested lists, made from stand-ins for the arrays it slices.

    ``stand_ins`` has the keys of ``only_rearranged``. Only the tasks that the chunks need are made
    and run.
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
    """Return the function that ``dd.from_map`` calls to make this frame.

    Return None if the frame was made in another way, or changed afterwards.
    """
    is_plain = type(frame.expr).__name__ == "FromMap" and frame.expr.operand("_partitions") is None
    return frame.expr.operand("func") if is_plain else None


def is_in_memory(array: da.Array) -> bool:
    """Whether an array's chunks are values or futures, as after ``persist``."""
    layers = list(_layers(array).values())
    if len(layers) != 1 or not layers[0].is_materialized():
        return False
    return not any(isinstance(v, Task | Alias) or dask.core.istask(v) for v in layers[0].values())


def reachable(start: Iterable[Key], needs: Callable[[Key], Iterable[Key]]) -> Iterable[Key]:
    """Yield once each key that ``start`` has or needs, and always after a key that needs it."""
    seen = set()
    todo = list(start)
    while todo:
        key = todo.pop()
        if key not in seen:
            seen.add(key)
            yield key
            todo.extend(needs(key))


# The schedulers of this machine


def active_scheduler(lazy: bool) -> tuple[Callable, Any]:
    """Return the function that computes graphs, and its ``distributed.Client`` or None."""
    # Dask is asked only where the answer matters. In a worker's task, asking for the default
    # scheduler would open a client, and elsewhere it would import distributed, which is slow.
    is_named = dask.config.get("scheduler", None) not in (None, "dask.distributed", "distributed")
    may_have_client = lazy and "distributed" in sys.modules
    get = get_scheduler() if is_named or may_have_client else None
    if get is None:
        return dask.threaded.get, None
    owner = getattr(get, "__self__", None)
    return get, owner if hasattr(owner, "scheduler_info") else None


def compute_watched(
    collections: list, advance: Callable[[int, int], None], running: list[Key], **options: Any
) -> list:
    """Compute on a local scheduler, and call ``advance(done, total)`` after each task.

    The keys of the tasks that were running at the end, as after a failure, are added to
    ``running``.
    """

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
    """Return "scheduler" or "data" if the loss of that cancelled a future, and otherwise None."""
    groups = getattr(error, "error_groups", None)
    if groups:  # several futures were cancelled
        error = groups[0].errors[0]
    reason = getattr(error, "reason", None)
    if reason in ("already forgotten", "lost dependencies", "unknown"):
        return "data"
    return "scheduler" if reason == "scheduler-connection-lost" else None


def count_tasks(span: str, dask_scheduler: Any) -> tuple[int, int]:
    """Return how many tasks of one of Dask's spans are done, and how many there are."""
    found = dask_scheduler.extensions["spans"].spans.get(span)
    states = found.states if found else {}
    done = sum(states.get(state, 0) for state in ("memory", "released", "forgotten"))
    return done, sum(states.values())


def sum_metric(span: str, name: str, dask_scheduler: Any) -> float:
    """Return the total that a span's tasks have reported for the metric of this name."""
    found = dask_scheduler.extensions["spans"].spans.get(span)
    metrics = found.cumulative_worker_metrics if found else {}
    # Each key is a tuple of labels, among which is the metric's name.
    return sum(value for labels, value in metrics.items() if name in labels)


def blame(keys: list[Key], dask_scheduler: Any) -> list[Key]:
    """Return the keys of the tasks whose errors made these tasks fail."""
    tasks = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    return list({task.exception_blame.key for task in tasks if task.exception_blame})


def is_known(key: Key, dask_scheduler: Any) -> bool:
    """Whether the scheduler has received the task of this key."""
    return key in dask_scheduler.tasks


def is_idle(span: str, dask_worker: Any) -> bool:
    """Whether a worker has no task of this span that runs or may yet run."""
    busy = ("waiting", "ready", "constrained", "executing", "long-running", "cancelled")
    return not any(t.span_id == span and t.state in busy for t in dask_worker.state.tasks.values())


def spill_folder(dask_worker: Any) -> str:
    """Return the folder in which a worker puts data on disk."""
    return dask_worker.local_directory


def is_cancelled(dask_worker: Any) -> bool:
    """Whether the calling task is no longer wanted."""
    return dask_worker.state.tasks[dask_worker.get_current_task()].state == "cancelled"
