"""A checkpoint: a folder of a journal's entries, and a file that says which fit owns them."""

import dataclasses
import importlib.metadata
import json
import re
import secrets
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from daskpca.engine import Matrix
from daskpca.engine.checkpoints.identity import graph_name_of, identity_of
from daskpca.engine.checkpoints.journal import Journal
from daskpca.errors import InputChangedError, Message, Option
from daskpca.inputs.files.location import Location
from daskpca.numerics.serialization import digest
from daskpca.solvers.problem import Problem
from daskpca.store import commit

_OWNER = r"daskpca-checkpoint(-[a-z]+)?\.json"
_ENTRY = r"([0-9a-f]{8}-)?[0-9a-f]{40}\.npz"
_OWN_NAME = re.compile(rf"\.?({_OWNER}|{_ENTRY})(\.partial-[0-9a-f]+)?")
_VALUES = "the values of the data"


class _Owner(NamedTuple):
    """The fit that a checkpoint is of."""

    facts: dict[str, str]
    """Digests of all that a later run must repeat, by the names that a refusal calls them."""
    graph_names: list[str]
    seeds: list[int]
    token: str
    """Drawn by its first run. The name of each of its entries starts with it."""


class Checkpoint:
    """Of some problems, such as the two of a CCA. Nothing is written for the first seconds.

    A fit that comes before another, as a gap filler does, shares its folder under another ``step``.
    """

    def __init__(
        self,
        location: Location,
        problems: Sequence[Problem],
        asked: Mapping[str, Any],
        step: str = "",
    ) -> None:
        """``asked`` is what else tells this fit from others. This refuses another's checkpoint."""
        self._location = location
        self._owner_file = f"daskpca-checkpoint-{step}.json" if step else "daskpca-checkpoint.json"
        self._has_warned = False
        names = self._checked_names()
        commit.check_reachable(location / self._owner_file)
        self._owner = _Owner(
            {name: digest(value) for name, value in _facts(problems, asked).items()},
            [graph_name_of(problem.matrix) for problem in problems],
            [problem.request.seed for problem in problems],
            secrets.token_hex(4),
        )
        earlier = self._stored_owner()
        self._is_resumed = earlier is not None
        if earlier:
            self._require_same_facts(earlier)
            self._owner = earlier
        elif self._owner_file in names:  # it was cut short, and its entries are of no use
            self._remove([self._owner_file])
        self._inherited = set(filter(self._is_own_entry, names))
        self._entries = set(self._inherited)
        self.problems = [
            dataclasses.replace(problem, request=problem.request._replace(seed=seed))
            for problem, seed in zip(problems, self._owner.seeds, strict=True)
        ]
        """With the seeds of the first run."""

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        """The checkpoint is removed if the block succeeds, and otherwise brought up to date."""
        journal = Journal(self)
        try:
            yield journal
        except BaseException as error:
            if not _refuses_the_input(error):
                with suppress(Exception):  # the first error says more
                    journal.flush()
                raise
            if not self._is_resumed:  # the next call will differ
                self._remove_all()
                raise
            self._remove(self._entries - self._inherited)
            if isinstance(error, InputChangedError):
                raise self._of_another(_VALUES) from None
            raise
        self._remove_all()

    def get(self, name: str) -> bytes | None:
        file = self._file_of(name)
        return self._location.get(file) if file in self._entries else None

    def put(self, name: str, content: bytes) -> None:
        """Write an entry if that can be done. The fit is worth more than its checkpoint."""
        try:
            if self._claim():
                commit.put(self._location, self._file_of(name), content)
                self._entries.add(self._file_of(name))
            else:
                self._warn("another run of this fit is using it")
        except OSError as error:
            self._warn(str(error))

    def _claim(self) -> bool:
        """Whether this fit owns the checkpoint. It takes one that nobody owns."""
        owner = self._stored_owner()
        if owner is None:
            if self._location.url is None:  # it holds some of the samples
                folder = Path(self._location.root)
                folder.mkdir(0o700, parents=True, exist_ok=True)
                folder.chmod(0o700)
            content = json.dumps(self._owner._asdict()).encode()
            with suppress(FileExistsError):
                self._location.put(self._owner_file, content, mode="create")
            owner = self._stored_owner()
        if owner is None or owner.token == self._owner.token:
            return owner is not None
        self._require_same_facts(owner)
        if owner.graph_names != self._owner.graph_names:
            raise self._of_another(_VALUES)
        return False

    def _stored_owner(self) -> _Owner | None:
        """None if there is none, or its file is not whole."""
        try:
            stored = json.loads(self._location.get(self._owner_file) or b"")
        except ValueError:
            return None
        if stored.keys() != set(_Owner._fields):
            raise self._of_another("the version of daskpca")
        return _Owner(**stored)

    def _file_of(self, name: str) -> str:
        return f"{self._owner.token}-{name}.npz"

    def _is_own_entry(self, file: str) -> bool:
        return file.startswith(self._owner.token)

    def _checked_names(self) -> set[str]:
        names = self._location.entries()
        if self._location.is_file() or not all(map(_OWN_NAME.fullmatch, names)):
            raise FileExistsError(
                Message(
                    f"{self._location} holds something else than a daskpca checkpoint, and is left "
                    "alone. Give ",
                    Option("checkpoint"),
                    " a path of its own.",
                )
            )
        return names

    def _require_same_facts(self, other: _Owner) -> None:
        facts = self._owner.facts
        differing = [name for name, value in facts.items() if other.facts.get(name) != value]
        if differing:
            raise self._of_another(", ".join(differing))

    def _of_another(self, what: str) -> ValueError:
        return ValueError(
            f"The checkpoint at {self._location} is of another fit, which differs in {what}. It is "
            "left alone. Repeat that call exactly, choose another path, or delete it."
        )

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = (
                f"The checkpoint at {self._location} was not written: {cause}. The fit goes on."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _remove_all(self) -> None:
        """Remove what is this fit's and, if no owner is left, whatever dead runs have left."""
        with suppress(OSError, ValueError):
            owner = self._stored_owner()
            is_own = owner is not None and owner.token == self._owner.token
            self._remove([*self._entries, self._owner_file] if is_own else self._entries)
            names = self._location.entries()
            if not any(re.fullmatch(_OWNER, name) for name in names):
                self._remove(filter(_OWN_NAME.fullmatch, names))
                if self._location.url is None:
                    Path(self._location.root).rmdir()

    def _remove(self, names: Iterable[str]) -> None:
        with suppress(OSError):  # the fit is worth more than tidiness
            for name in names:
                self._location.delete(name)


def _refuses_the_input(error: BaseException) -> bool:
    """Unlike a lack of memory, or a failed read, which has a note that names its chunk."""
    may_pass = isinstance(error, MemoryError) or hasattr(error, "__notes__")
    return isinstance(error, ValueError) and not may_pass


def _facts(problems: Sequence[Problem], asked: Mapping[str, Any]) -> dict[str, Any]:
    """By the names that a refusal calls them."""
    each = [
        {
            **problem.request._replace(seed=0)._asdict(),
            "solver": problem.solver,
            "the anomalies or the times": (problem.timing, problem.runs),
            "sample_weight": problem.samples,
            "the shape or the chunks of the data": _layout(problem.matrix),
            "the values of the data or its source": identity_of(problem.matrix),
        }
        for problem in problems
    ]
    version = {"the version of daskpca": importlib.metadata.version("daskpca")}
    return {name: [own[name] for own in each] for name in each[0]} | dict(asked) | version


def _layout(matrix: Matrix) -> str:
    return repr((matrix.chunks, matrix.sample_ndim, [s.dtype.name for s in matrix.sources]))
