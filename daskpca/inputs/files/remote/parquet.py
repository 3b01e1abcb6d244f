"""Plans the requests for some row groups of a remote Parquet file, and serves pyarrow from them."""

import bisect
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from daskpca.engine.fetching.clients import ByteRange
from daskpca.engine.fetching.lookahead import Lookahead
from daskpca.engine.fetching.requests import Ranges
from daskpca.inputs.files.remote.blocks import Cursor, RemoteFile
from daskpca.thresholds import thresholds

_MOST_COLUMNS_SHARING = 8  # a request's size, so that wide tables do not hold too much at once


class _Piece(NamedTuple):
    """Some of a column of a row group. They sort in the order in which pyarrow needs them."""

    group: int
    progress: float
    """What share of its column comes before it."""
    part: ByteRange


def requests_for(
    file: RemoteFile, footer: Any, groups: Sequence[int], names: Collection[str]
) -> list[Ranges]:
    """The requests for some columns of some row groups, in the order in which they are read."""
    columns = _columns_of(footer, names)
    pieces = [piece for group in groups for piece in _pieces(footer, group, columns)]
    requests = []
    parts: list[ByteRange] = []
    size = 0
    for piece in sorted(pieces):
        if parts and size + piece.part.size > thresholds.request_bytes:
            requests.append(Ranges(file.client, file.key, size, tuple(parts), file.version))
            parts = []
            size = 0
        parts.append(piece.part)
        size += piece.part.size
    if parts:
        requests.append(Ranges(file.client, file.key, size, tuple(parts), file.version))
    return requests


def _columns_of(footer: Any, names: Collection[str]) -> list[int]:
    """The numbers of Parquet's columns for these of Arrow's. A nested one has a longer path."""
    top_level = set(footer.schema.to_arrow_schema().names)
    numbers = []
    for number in range(footer.num_columns):
        name = footer.schema.column(number).path
        while name not in top_level and "." in name:
            name = name.rpartition(".")[0]
        if name in names:
            numbers.append(number)
    return numbers


def _pieces(footer: Any, group: int, columns: list[int]) -> Iterator[_Piece]:
    most = thresholds.request_bytes // min(len(columns) or 1, _MOST_COLUMNS_SHARING)
    for column in map(footer.row_group(group).column, columns):
        start, size = column.data_page_offset, column.total_compressed_size
        if column.has_dictionary_page and 0 < column.dictionary_page_offset < start:
            start = column.dictionary_page_offset
        for top in range(0, size, max(most, 1)):
            yield _Piece(group, top / size, ByteRange(start + top, min(max(most, 1), size - top)))


class PlannedCursor(Cursor):
    """A file whose planned ranges come from a lookahead. Each is dropped once it has been read."""

    def __init__(self, file: RemoteFile, plan: list[Ranges], lookahead: Lookahead) -> None:
        super().__init__(file)
        self.version: str | None = None
        """The file's version, if the lookahead has asked for it."""
        self._untaken = iter(plan)
        self._lookahead = lookahead
        self._planned = sorted(part for request in plan for part in request.ranges if part)
        self._held: dict[ByteRange | None, Any] = {}
        self._done: set[ByteRange] = set()

    def _bytes(self, part: ByteRange) -> Any:
        found = []
        while part.size:
            content = self._start_of(part)
            if not len(content):
                break
            found.append(content)
            part = ByteRange(part.offset + len(content), part.size - len(content))
        return found[0] if len(found) == 1 else b"".join(found)

    def _start_of(self, part: ByteRange) -> Any:
        """As many of these bytes as one planned range has."""
        number = bisect.bisect_right(self._planned, part.offset, key=lambda own: own.offset) - 1
        planned = self._planned[number] if number >= 0 else None
        if planned is None or planned.stop <= part.offset or planned in self._done:
            return self.file.read(part)
        while planned not in self._held:
            request = next(self._untaken)
            contents, self.version = self._lookahead.take(request)
            self._held.update(zip(request.ranges, contents, strict=True))
        content = self._held[planned]
        if part.stop >= planned.stop:
            del self._held[planned]
            self._done.add(planned)
        return content[part.offset - planned.offset : part.stop - planned.offset]
