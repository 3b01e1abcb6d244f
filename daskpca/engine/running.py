"""Runs work on strips: on plain threads where no strip needs a Dask task, and otherwise by Dask."""

import functools
import uuid
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from daskpca.engine import dask_internals, graph, task
from daskpca.engine.machine import Machine
from daskpca.engine.strips import Inputs, Strip, Strips

T = TypeVar("T")


def one_pass(
    strips: Strips, work: task.Work, previous: Any, machine: Machine, label: str, bar: bool | None
) -> task.Partial:
    """The summary of all the strips, going on from a ``previous`` one."""
    initial = task.Partial(previous)
    if not _needs_no_graph(strips, machine):
        root = graph.pass_graph(strips, machine, work, initial)
        return machine.compute([root], label, bar, len(strips.strips), strips.shares_work)[0]

    def steps(chain: graph.Chain, partial: task.Partial) -> Iterator[task.Partial]:
        for group in chain:
            yield (partial := task.summarise(group, work, partial, {}))

    chains = graph.chains(strips, machine)
    jobs = [steps(chain, task.Partial() if i else initial) for i, chain in enumerate(chains)]
    ends = machine.run(jobs, sum(map(len, chains)), label, bar)
    outcome = functools.reduce(functools.partial(task.merge, work), ends)
    return task.on_host(outcome) if work.on_gpu else outcome


def each(
    strips: Strips,
    function: Callable[[Strip, Inputs], T],
    machine: Machine,
    label: str,
    bar: bool | None,
) -> list[T]:
    """The function of every strip, in this process."""
    if _needs_no_graph(strips, machine):
        jobs = [map(function, [strip], [{}]) for strip in strips.strips]
        return machine.run(jobs, len(jobs), label, bar)
    name, tasks = f"daskpca-keep-{uuid.uuid4().hex}", dict(strips.tasks)
    keys = [(name, i) for i in range(len(strips.strips))]
    for key, strip in zip(keys, strips.strips, strict=True):
        body, needs = functools.partial(function, strip), tuple(dict.fromkeys(strip.needs))
        tasks[key] = dask_internals.task_with_inputs(key, body, needs)
    tasks[name] = dask_internals.task(name, _listed, *keys)
    root = dask_internals.as_delayed(name, tasks)
    return machine.compute([root], label, bar, len(keys), strips.shares_work)[0]


def _listed(*values: T) -> list[T]:
    return list(values)


def _needs_no_graph(strips: Strips, machine: Machine) -> bool:
    return machine.is_this_process and not any(strip.needs for strip in strips.strips)
