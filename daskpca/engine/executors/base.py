"""The interface of an executor: it holds values where they were made, and runs calls on them."""

import abc
import functools
import itertools
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dask.delayed import Delayed
from dask.typing import Key

from daskpca.engine import dask_internals
from daskpca.engine.dask_internals import Tasks
from daskpca.engine.executors.allocator import reusing_freed_memory
from daskpca.engine.progress import Progress

Inputs = Mapping[Key, Any]
"""The values that a call needs, by their keys."""

Address = str | None
"""A process that runs calls: the address of a worker. None is this process, or any."""


def new_name(word: str) -> str:
    """Return a unique name for some tasks. The dashboard shows the word."""
    return f"daskpca-{word}-{uuid.uuid4().hex}"


class Held:
    """A value that calls can need without carrying it.

    It is either an operand that this process has, which goes to each worker once, or the result
    of a call, which stays on its worker. Only the key is pickled.
    """

    def __init__(self, value: Any = None, key: Key | None = None, future: Any = None) -> None:
        self.key = key or new_name("operand")
        self.value = value
        self.future = future

    def of(self, inputs: Inputs) -> Any:
        """Return the value, inside a call that needs it."""
        return inputs[self.key]

    def release(self) -> None:
        """Let the workers drop the value now. A traceback would otherwise keep it there."""
        if self.future is not None:
            self.future.release()
            self.future = None

    def __reduce__(self) -> tuple:
        return Held, (None, self.key)


class Call(NamedTuple):
    """A unit of work: a function of ``Inputs``, which hold the values of its ``needs``."""

    function: Callable[[Inputs], Any]
    needs: tuple[Key | Held, ...] = ()
    """Held values, other calls of the same graph, or tasks upstream."""
    address: Address = None
    """Where the call should run."""
    pinned: bool = False
    """Whether the call must not run anywhere else."""

    @property
    def held(self) -> list[Held]:
        return [need for need in self.needs if isinstance(need, Held)]


class Upstream(NamedTuple):
    """The tasks of the user's Dask arrays that calls may need."""

    tasks: Mapping[Key, Any] = {}
    computes: bool = False
    """Whether Dask has to run any of them, as opposed to handing over constants."""
    annotated: Sequence[Any] = ()
    """The arrays that the tasks are from, if those have annotations to keep."""


class Graph(NamedTuple):
    """Some calls by their keys, and the user's tasks that they may need."""

    calls: Mapping[Key, Call]
    upstream: Upstream = Upstream()

    @classmethod
    def of(cls, word: str, calls: Sequence[Call], upstream: Upstream = Upstream()) -> "Graph":  # noqa: B008
        """Return the graph of calls that do not need each other. ``word`` names their tasks."""
        name = new_name(word)
        return cls({(name, number): call for number, call in enumerate(calls)}, upstream)

    @property
    def last_key(self) -> Key:
        """The key of the last call, which after ``with_merges`` gives the whole result."""
        return list(self.calls)[-1]

    def with_merges(self, merge: Call) -> "Graph":
        """Return the graph with a tree of further calls, which merge the results in pairs."""
        calls = dict(self.calls)
        level = list(self.calls)
        name = new_name("merge")
        numbers = itertools.count()
        while len(level) > 1:
            above: list[Key] = []
            for first, second in zip(level[::2], level[1::2], strict=False):
                key = (name, next(numbers))
                calls[key] = merging(merge, first, second)
                above.append(key)
            level = above + level[2 * len(above) :]
        return Graph(calls, self.upstream)

    def tasks(self) -> Tasks:
        """Return the calls as Dask's tasks. A held value that has no future goes inside them."""
        tasks: Tasks = {}
        for key, call in self.calls.items():
            remote = {held.key: held.future for held in call.held if held.future is not None}
            constants = {held.key: held.value for held in call.held if held.future is None}
            names = {future.key: name for name, future in remote.items()}
            needs = [need for need in call.needs if not isinstance(need, Held)]
            body = functools.partial(_with_held, call.function, constants, names)
            tasks[key] = dask_internals.task_with_inputs(key, body, (*needs, *names))
            tasks.update({future.key: future for future in remote.values()})
        return tasks

    def delayed(self, keys: Sequence[Key]) -> list[Delayed]:
        """Return the results of some calls, as lazy values."""
        tasks = {**self.upstream.tasks, **self.tasks()}
        return dask_internals.as_delayed(keys, tasks, self.upstream.annotated)


def _with_held(
    function: Callable[[Inputs], Any], constants: Inputs, names: Mapping[Key, Key], inputs: Inputs
) -> Any:
    """Call a function with its inputs and the held values that came inside its task.

    ``names`` has the key under which the function knows each future.
    """
    renamed = {names.get(key, key): value for key, value in inputs.items()}
    with reusing_freed_memory():
        return function({**constants, **renamed})


def merging(merge: Call, first: Key | Held, second: Key | Held) -> Call:
    """Return the call that merges two results. The call ``merge`` gives the function for that."""
    function = functools.partial(_merged, merge.function, _key_of(first), _key_of(second))
    return Call(function, (*merge.needs, first, second))


def _key_of(need: Key | Held) -> Key:
    return need.key if isinstance(need, Held) else need


def _merged(merge: Callable[[Inputs], Callable], first: Key, second: Key, inputs: Inputs) -> Any:
    return merge(inputs)(inputs[first], inputs[second])


def called_here(call: Call) -> Any:
    """Run a call that needs only values which this process has, and return its result."""
    return call.function({held.key: held.value for held in call.held})


class Executor(abc.ABC):
    """Runs calls, and holds their results.

    After a failure or Ctrl-C, a method returns only once no call is running.
    """

    can_hold: bool
    """Whether results can stay where they were made."""
    may_lose: bool = False
    """Whether a held result may be lost, and then be made again from the source."""

    @abc.abstractmethod
    def slots(self) -> list[Address]:
        """Return the address of each thread. Different addresses take turns in the list."""

    @abc.abstractmethod
    def task_count(self, size: float, threads: int) -> int:
        """Return in how many tasks ``threads`` threads should read ``size`` bytes of a source."""

    @abc.abstractmethod
    def hold(self, graph: Graph, keys: Sequence[Key], progress: Progress) -> list[Held]:
        """Run a graph, and leave the results of these calls where they were made."""

    @abc.abstractmethod
    def gather(self, held: Sequence[Held]) -> list:
        """Bring held results to this process, and return their values."""

    @abc.abstractmethod
    def fold(self, graph: Graph, merge: Call, progress: Progress, shrinks: bool = True) -> Any:
        """Run a graph, and return the results of all its calls, merged into one.

        ``merge`` gives the function that merges two. ``shrinks`` is false if that only joins them.
        """

    @abc.abstractmethod
    def compute(self, collections: list, progress: Progress, retry: bool = True) -> list:
        """Compute as ``dask.compute`` does. With ``retry``, a task that fails is tried again."""

    def map(self, graph: Graph, progress: Progress) -> list:
        """Run a graph, and return the result of each call."""
        results = self.hold(graph, list(graph.calls), progress)
        try:
            return self.gather(results)
        finally:
            for result in results:
                result.release()

    def put(self, value: Any, address: Address) -> Held:
        """Hold a value at one address. Unlike a result, it cannot be made again if it is lost."""
        return Held(value)

    def addresses_of(self, futures: Sequence[Any]) -> list[Address]:
        """Return where each future has its value. A future or an address may be None."""
        return [None] * len(futures)

    def is_lost(self, held: Held) -> bool:
        """Whether a value has gone with its worker, and Dask cannot make it again."""
        return False

    def send(self, held: Held) -> None:
        """Make an operand ready for calls, here or in a lazy result."""
        return

    def close(self) -> None:
        """Release all that was held or sent."""
        return
