"""The task graph of one pass: folds over groups of strips, then a tree of merges.

A chunk that needs nothing but its own few tasks is read inside the fold that summarises it.
Then no chunk waits in memory or crosses the network, and one summary serves many chunks.
"""

import functools
import itertools
import math
import uuid
from collections.abc import Sequence
from typing import Any

from dask.delayed import Delayed
from dask.typing import Key

from daskpca.engine import dask_internals, task
from daskpca.engine.machine import Machine
from daskpca.engine.strips import Strip, Strips
from daskpca.thresholds import thresholds

Chain = list[list[Strip]]
"""Groups of strips. Each is a task that goes on from the summary of the one before."""


def pass_graph(strips: Strips, machine: Machine, work: task.Work, initial: task.Partial) -> Delayed:
    """A graph whose value is the ``Partial`` of all the strips, going on from ``initial``."""
    token = uuid.uuid4().hex
    shared, first, nothing = map(machine.share, (work, initial, task.Partial()))
    tasks = {**strips.tasks, **shared.dask, **first.dask, **nothing.dask}
    ends: list[Key] = []
    numbers = itertools.count()
    for chain in chains(strips, machine):
        previous = (nothing if ends else first).key
        for group in chain:
            key = (f"daskpca-{work.fold.name}-{token}", next(numbers))
            needs = tuple({need: None for strip in group for need in strip.needs})
            body = functools.partial(task.summarise, group)
            tasks[key] = dask_internals.task_with_inputs(key, body, needs, shared.key, previous)
            previous = key
        ends.append(previous)
    root = _tree(tasks, ends, shared.key, f"daskpca-merge-{token}")
    if work.on_gpu:  # the client may have none
        key = (f"daskpca-download-{token}", 0)
        tasks[key], root = dask_internals.task(key, task.on_host, root), key
    return dask_internals.as_delayed(root, tasks, strips.annotated)


def chains(strips: Strips, machine: Machine) -> list[Chain]:
    """Strips dealt to tasks, in a number that keeps all threads busy to the end.

    A chain for each thread keeps one summary for each, however long the data. On a cluster
    every task stands alone, so that workers can come and go.
    """
    room = thresholds.task_bytes if strips.independent else thresholds.waiting_bytes
    per_task = min(room // max(strips.strip_bytes, 1), thresholds.task_chunks // strips.chunks_each)
    rounds = math.ceil(len(strips.strips) / max(1, per_task) / machine.threads)
    groups = _deal(strips.strips, machine.threads * max(rounds, 4 if machine.is_cluster else 1))
    chained = strips.independent and not machine.is_cluster
    return _deal(groups, machine.threads if chained else len(groups))


def _tree(tasks: dict[Key, Any], level: list[Key], work: Key, name: str) -> Key:
    numbers = itertools.count()
    while len(level) > 1:
        above: list[Key] = []
        for pair in zip(level[::2], level[1::2], strict=False):
            above.append(key := (name, next(numbers)))
            tasks[key] = dask_internals.task(key, task.merge, work, *pair)
        level = above + level[2 * len(above) :]
    return level[0]


def _deal(items: Sequence, count: int) -> list[list]:
    """At most ``count`` runs of neighbours, of nearly equal length."""
    count = min(count, len(items))
    ends = [len(items) * i // count for i in range(count + 1)]
    return [list(items[start:stop]) for start, stop in itertools.pairwise(ends)]
