"""A checkpoint: a folder of a journal's entries, and one file that says whose they are."""

import dataclasses
import importlib.metadata
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from daskpca.engine import Matrix
from daskpca.engine.checksums import fingerprint
from daskpca.engine.journal import Journal
from daskpca.errors import InputChangedError, Message, Option
from daskpca.inputs.files.location import Location
from daskpca.numerics.packing import digest
from daskpca.solvers.problem import Problem
from daskpca.store import commit

_OWNER = "daskpca-checkpoint.json"
_OWN_NAME = re.compile(rf"\.?([0-9a-f]{{40}}\.npz|{re.escape(_OWNER)})(\.partial-[0-9a-f]+)?")


class Checkpoint:
    """Of some problems, such as the two of a CCA. Nothing is written for the first seconds."""

    def __init__(
        self, location: Location, problems: Sequence[Problem], asked: Mapping[str, Any]
    ) -> None:
        """``asked`` is what else tells this fit from others. This refuses another's checkpoint."""
        self._location, self._matrices = location, [problem.matrix for problem in problems]
        self._facts = {name: digest(value) for name, value in _facts(problems, asked).items()}
        self._names = self._own_names()
        commit.check_reachable(location / _OWNER)
        self._seeds = [problem.request.seed for problem in problems]
        if self._is_resumed:
            self._take_over(json.loads(location.get(_OWNER) or b"{}"))
        self.problems = [
            dataclasses.replace(problem, request=problem.request._replace(seed=seed))
            for problem, seed in zip(problems, self._seeds, strict=True)
        ]
        """With the seeds of the first run."""

    @contextmanager
    def journal(self) -> Iterator[Journal]:
        """The checkpoint is removed if the block succeeds, and otherwise brought up to date."""
        journal, inherited = Journal(self), set(self._names)
        try:
            yield journal
        except BaseException as error:
            if not _refuses_the_input(error):
                with suppress(Exception):  # the first error says more
                    journal.flush()
                raise
            self._remove(self._names - inherited)  # the next call will differ
            if isinstance(error, InputChangedError) and _OWNER in inherited:
                raise self.other_data() from None
            raise
        self._remove(self._names)

    def get(self, name: str) -> bytes | None:
        return self._location.get(f"{name}.npz") if f"{name}.npz" in self._names else None

    def put(self, name: str, content: bytes) -> None:
        if not self._is_resumed:
            if self._location.url is None:  # it holds some of the samples
                Path(self._location.root).mkdir(0o700, parents=True, exist_ok=True)
            owner = {"facts": self._facts, "values": self._fingerprints, "seeds": self._seeds}
            self._write(_OWNER, json.dumps(owner).encode())
        self._write(f"{name}.npz", content)

    def other_data(self) -> Exception:
        return self._of_another("the values of the data")

    @property
    def _is_resumed(self) -> bool:
        return _OWNER in self._names

    @cached_property
    def _fingerprints(self) -> list[list[int]]:
        return [fingerprint(matrix, matrix.machine()) for matrix in self._matrices]

    def _own_names(self) -> set[str]:
        location, names = self._location, self._location.entries()
        is_headless = _OWNER not in names and any(not name.startswith(".") for name in names)
        if location.is_file() or is_headless or not all(map(_OWN_NAME.fullmatch, names)):
            raise FileExistsError(
                Message(
                    f"{location} holds something else than a daskpca checkpoint, and is left "
                    "alone. Give ",
                    Option("checkpoint"),
                    " a path of its own.",
                )
            )
        return names

    def _take_over(self, owner: Mapping[str, Any]) -> None:
        if differing := [n for n, value in self._facts.items() if owner["facts"].get(n) != value]:
            raise self._of_another(", ".join(differing))
        if owner["values"] != self._fingerprints:
            raise self.other_data()
        self._seeds = owner["seeds"]

    def _of_another(self, what: str) -> ValueError:
        return ValueError(
            f"The checkpoint at {self._location} is of another fit, which differs in {what}. It is "
            "left alone. Repeat that call exactly, choose another path, or delete it."
        )

    def _write(self, name: str, content: bytes) -> None:
        commit.put(self._location, name, content)
        self._names.add(name)

    def _remove(self, names: set[str]) -> None:
        with suppress(OSError):  # the fit is worth more than tidiness
            for name in sorted(names, key=_OWNER.__eq__):
                self._location.delete(name)
            if self._location.url is None:
                Path(self._location.root).rmdir()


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
        }
        for problem in problems
    ]
    version = {"the version of daskpca": importlib.metadata.version("daskpca")}
    return {name: [own[name] for own in each] for name in each[0]} | dict(asked) | version


def _layout(matrix: Matrix) -> str:
    return repr((matrix.chunks, matrix.sample_ndim, [s.dtype.name for s in matrix.sources]))
