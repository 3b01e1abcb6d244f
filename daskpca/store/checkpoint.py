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

_OWNER_FILE = r"daskpca-checkpoint(-[a-z]+)?\.json"
_ENTRY_FILE = r"([0-9a-f]{8}-)?[0-9a-f]{40}\.npz"
# Either of those, whole or still under its temporary name.
_CHECKPOINT_FILE = re.compile(rf"\.?({_OWNER_FILE}|{_ENTRY_FILE})(\.partial-[0-9a-f]+)?")
_VALUES = "the values of the data"


class _Owner(NamedTuple):
    """The identity of the fit that a checkpoint belongs to."""

    facts: dict[str, str]
    """A digest of each thing that a later run must repeat, keyed by its name in an error."""
    graph_names: list[str]
    seeds: list[int]
    token: str
    """A random prefix for the names of the fit's entries, drawn by its first run."""


class Checkpoint:
    """The stored progress of one fit, which may have several problems, as a CCA has two.

    Nothing is written in the first seconds of a fit. A fit that comes before another, as a gap
    filler does, shares the folder under another ``step``.
    """

    def __init__(
        self,
        location: Location,
        problems: Sequence[Problem],
        asked: Mapping[str, Any],
        step: str = "",
    ) -> None:
        """Start or resume the checkpoint at a location, and refuse one of another fit.

        ``asked`` holds whatever tells this fit from others, apart from its problems.
        """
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
        self._inherited = {name for name in names if name.startswith(self._owner.token)}
        self._entries = set(self._inherited)
        self.problems = [
            dataclasses.replace(problem, request=problem.request._replace(seed=seed))
            for problem, seed in zip(problems, self._owner.seeds, strict=True)
        ]
        """The problems to solve, with the seeds of the first run."""

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        """Yield the journal that records the fit's passes in this checkpoint.

        The checkpoint is removed if the block succeeds, and brought up to date if the block is
        interrupted. If the input is refused, what this run has added is removed.
        """
        journal = Journal(self)
        try:
            yield journal
        except BaseException as error:
            if not _is_input_refusal(error):
                with suppress(Exception):  # the first error says more
                    journal.flush()
                raise
            if not self._is_resumed:  # the user must change the call, so nothing can be resumed
                self._remove_all()
                raise
            self._remove(self._entries - self._inherited)
            if isinstance(error, InputChangedError):
                raise self._other_fit_error(_VALUES) from None
            raise
        self._remove_all()

    def get(self, name: str) -> bytes | None:
        """Return the content of an entry, or None if there is none of that name."""
        file = self._file_of(name)
        return self._location.get(file) if file in self._entries else None

    def put(self, name: str, content: bytes) -> None:
        """Write an entry, or warn if that fails: the fit is worth more than its checkpoint."""
        try:
            if self._claim():
                commit.put(self._location, self._file_of(name), content)
                self._entries.add(self._file_of(name))
            else:
                self._warn("another run of this fit is using it")
        except OSError as error:
            self._warn(str(error))

    def _claim(self) -> bool:
        """Take the checkpoint if nobody owns it, and return whether this run owns it."""
        owner = self._stored_owner()
        if owner is None:
            if self._location.url is None:  # entries may hold samples, so the folder is private
                folder = Path(self._location.root)
                folder.mkdir(0o700, parents=True, exist_ok=True)
                folder.chmod(0o700)
            content = json.dumps(self._owner._asdict()).encode()
            with suppress(FileExistsError):
                self._location.put(self._owner_file, content, mode="create")
            owner = self._stored_owner()
        if owner is None:
            return False
        if owner.token == self._owner.token:
            return True
        self._require_same_facts(owner)
        if owner.graph_names != self._owner.graph_names:
            raise self._other_fit_error(_VALUES)
        return False

    def _stored_owner(self) -> _Owner | None:
        """Return the owner on record, or None if its file is absent or was cut short."""
        try:
            stored = json.loads(self._location.get(self._owner_file) or b"")
        except ValueError:
            return None
        if stored.keys() != set(_Owner._fields):
            raise self._other_fit_error("the version of daskpca")
        return _Owner(**stored)

    def _file_of(self, name: str) -> str:
        return f"{self._owner.token}-{name}.npz"

    def _checked_names(self) -> set[str]:
        """Return the names in the folder, and refuse a place that holds anything else."""
        names = self._location.entries()
        if self._location.is_file() or not all(map(_CHECKPOINT_FILE.fullmatch, names)):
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
            raise self._other_fit_error(", ".join(differing))

    def _other_fit_error(self, what: str) -> ValueError:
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
        """Remove this fit's files and, if no owner is left, whatever killed runs have left."""
        with suppress(OSError, ValueError):
            owner = self._stored_owner()
            own_files = list(self._entries)
            if owner is not None and owner.token == self._owner.token:
                own_files.append(self._owner_file)
            self._remove(own_files)
            names = self._location.entries()
            if not any(re.fullmatch(_OWNER_FILE, name) for name in names):
                self._remove(filter(_CHECKPOINT_FILE.fullmatch, names))
                if self._location.url is None:
                    Path(self._location.root).rmdir()

    def _remove(self, names: Iterable[str]) -> None:
        with suppress(OSError):  # the fit is worth more than tidiness
            for name in names:
                self._location.delete(name)


def _is_input_refusal(error: BaseException) -> bool:
    """Return whether the error refuses the input, so that the same call would fail again.

    A lack of memory may pass. So may a failed read, which has a note that names its chunk.
    """
    may_pass = isinstance(error, MemoryError) or hasattr(error, "__notes__")
    return isinstance(error, ValueError) and not may_pass


def _facts(problems: Sequence[Problem], asked: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that a later run must repeat, keyed by what an error calls each thing."""
    per_problem = [
        {
            **problem.request._replace(seed=0)._asdict(),
            "solver": problem.solver,
            "the anomalies or the times": (problem.timing, problem.runs),
            "sample_weight": problem.samples,
            "the shape or the chunks of the data": _chunk_layout(problem.matrix),
            "the values of the data or its source": identity_of(problem.matrix),
        }
        for problem in problems
    ]
    facts: dict[str, Any] = {name: [own[name] for own in per_problem] for name in per_problem[0]}
    facts.update(asked)
    facts["the version of daskpca"] = importlib.metadata.version("daskpca")
    return facts


def _chunk_layout(matrix: Matrix) -> str:
    return repr((matrix.chunks, matrix.sample_ndim, [s.dtype.name for s in matrix.sources]))
