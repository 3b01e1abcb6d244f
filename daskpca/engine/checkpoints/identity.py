"""Tells whether a matrix is the one that a checkpoint has summarised, and is still as it was."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from dask.tokenize import tokenize
from dask.utils import key_split

from daskpca.engine.checksums import Witness, checksum_of
from daskpca.engine.matrix import Matrix
from daskpca.engine.sources import DaskSource, Source
from daskpca.engine.sources.origins import FileVersion
from daskpca.errors import InputChangedError
from daskpca.numerics.arrays import as_matrix
from daskpca.numerics.serialization import digest

_REQUESTS_AT_ONCE = 32
_VALUES_AT_ONCE = 2**22
# A UUID with its dashes, or one of version 4 without. One hash in 64 looks like the second.
_RANDOM_NAME = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-|-[0-9a-f]{12}4[0-9a-f]{3}[89ab][0-9a-f]{15}"
)


def identity_of(matrix: Matrix) -> str:
    """Return a digest of where a matrix is stored, and of all its values that are in memory."""
    facts: list[object] = [origin.name for origin in matrix.origins]
    for source in matrix.sources:
        if source.in_memory:
            facts += _checksums_of(source)
    return digest(facts)


def _checksums_of(source: Source) -> Iterator[int]:
    """Yield the checksums of an array in memory, some rows at a time, as each may need a copy."""
    length, *others = source.shape
    step = length if source.density else _VALUES_AT_ONCE // max(math.prod(others), 1)
    for top in range(0, length, max(step, 1)):
        values = source[slice(top, top + max(step, 1)), *(slice(0, size) for size in others)]
        yield checksum_of(as_matrix(values, (values.shape[0], math.prod(others))), ())


def graph_name_of(matrix: Matrix) -> str:
    """Return a digest of the names of the user's Dask arrays, and of what other sources select.

    A graph with a random name has another in each run, so only its operations count.
    """
    names: list[object] = []
    for source in matrix.sources:
        if isinstance(source, DaskSource):
            layers = list(map(str, source.array.dask.layers))
            is_random = any(_RANDOM_NAME.search(layer) for layer in layers)
            names.append(sorted(map(key_split, layers)) if is_random else source.array.name)
        else:
            names.append(tokenize(source.derivation()))
    return digest(names)


class Testimony(NamedTuple):
    """The record of which data an entry of a journal has summarised."""

    graph_name: str
    witnesses: str
    """The witness of each chunk, as JSON, which is far quicker to store than many tuples."""

    @classmethod
    def of(cls, graph_name: str, witnesses: Iterable[Witness]) -> "Testimony":
        return cls(graph_name, json.dumps(list(witnesses)))

    def chunks(self) -> list[Witness]:
        """Return the witness of each chunk."""
        return [
            Witness(tuple(chunk), checksum, varies, tuple(FileVersion(*file) for file in files))
            for chunk, checksum, varies, files in json.loads(self.witnesses)
        ]


class Auditor:
    """Checks that the matrix is still as a testimony says, and reads as little as it can.

    A chunk is read again if one of its files has changed, or if its graph has another name. So
    are three others, since the same files may have been turned into other values.

    ``read`` reads some chunks of the matrix now, and returns their witnesses.
    """

    def __init__(
        self, matrix: Matrix, read: Callable[[list[tuple[int, int]]], Sequence[Witness]]
    ) -> None:
        self.graph_name = graph_name_of(matrix)
        self._matrix = matrix
        self._read = read
        self._origins = {origin.name: origin for origin in matrix.origins}
        self._versions: dict[tuple[str, str], str] = {}
        self._checksums: dict[tuple[int, int], int] = {}
        self._has_sampled = False

    def has_seen(self, witnesses: Iterable[Witness]) -> None:
        """Note chunks that this run has read."""
        self._checksums.update((witness.chunk, witness.checksum) for witness in witnesses)

    def confirm(self, testimony: Testimony) -> None:
        """Raise ``InputChangedError`` unless every chunk is as the testimony says."""
        witnesses = testimony.chunks()
        self._compare([one for one in witnesses if one.chunk in self._checksums])
        unseen = [one for one in witnesses if one.chunk not in self._checksums]
        rewritten = self._rewritten(unseen)
        if self._matrix.stream and self._origins:
            # A table's checksums ignore the order of its values, so its files must be unchanged.
            if rewritten:
                raise InputChangedError
            return
        if unseen and not self._has_sampled:
            self._has_sampled = True
            self._compare(_sample(unseen))
        self._compare(rewritten if testimony.graph_name == self.graph_name else unseen)

    def _compare(self, witnesses: list[Witness]) -> None:
        """Raise ``InputChangedError`` unless these chunks have their witnesses' checksums now."""
        unread = {one.chunk for one in witnesses} - self._checksums.keys()
        if unread:
            self.has_seen(self._read(sorted(unread)))
        if any(self._checksums[one.chunk] != one.checksum for one in witnesses):
            raise InputChangedError

    def _rewritten(self, witnesses: list[Witness]) -> list[Witness]:
        """Return the witnesses of the chunks with a file that has another version now."""
        files = {(file.origin, file.key) for one in witnesses for file in one.files}
        unknown = list(files - self._versions.keys())
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            self._versions.update(zip(unknown, pool.map(self._version, unknown), strict=True))
        return [
            one
            for one in witnesses
            if any(self._versions[file.origin, file.key] != file.version for file in one.files)
        ]

    def _version(self, file: tuple[str, str]) -> str:
        name, key = file
        return self._origins[name].version(key) if name in self._origins else "unknown"


def _sample(witnesses: list[Witness]) -> list[Witness]:
    """Return the first, the middle and the last witness, of those whose values vary if any do."""
    telling = sorted([one for one in witnesses if one.varies] or witnesses)
    return [telling[0], telling[len(telling) // 2], telling[-1]]
