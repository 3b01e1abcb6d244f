"""Finds a classic NetCDF file that was cut short, whose rest the library would read as zeros.

The header is laid out as in the "File Format Specifications" of the NetCDF User's Guide.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}


def require_whole(source: Any) -> None:
    """Refuse a classic file that ends before its last value. Any other source passes."""
    if not isinstance(source, str) or not (path := Path(source)).is_file():
        return
    with path.open("rb") as file:
        magic = file.read(4)
        if magic not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
            return
        promised = _Header(file, version=magic[3]).end_of_data()
    if (size := path.stat().st_size) < promised:
        raise ValueError(
            f"{path} is truncated: it has {size:,} bytes, and its header promises {promised:,}. "
            "Download or copy it again, or wait until it is written."
        )


class _Header:
    """A reader that goes once through the header of a classic file, from just after its magic."""

    def __init__(self, file: BinaryIO, version: int) -> None:
        self._file = file
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def end_of_data(self) -> int:
        """Read the header, and return the size in bytes that the file must have."""
        records = self._number(self._count_bytes)
        if records == 256**self._count_bytes - 1:  # a stream, whose length is that of the file
            records = 0
        lengths = [self._number(self._count_bytes) for _ in self._named_items()]
        self._skip_attributes()
        variables = [self._variable(lengths) for _ in self._named_items()]
        in_record = [size for _, size, has_records in variables if has_records]
        # Each variable's part of a record is padded, unless it is the only one.
        stride = in_record[0] if len(in_record) == 1 else sum(map(_padded, in_record))
        ends = [self._file.tell()]
        for start, size, has_records in variables:
            if not has_records:
                ends.append(start + size)
            elif records:
                ends.append(start + (records - 1) * stride + size)
        return max(ends)

    def _variable(self, lengths: list[int]) -> tuple[int, int, bool]:
        """Return a variable's start, its size or one record's, and whether it has records."""
        rank = self._number(self._count_bytes)
        shape = [lengths[self._number(self._count_bytes)] for _ in range(rank)]
        self._skip_attributes()
        size = _TYPE_BYTES[self._number(4)] * math.prod(length or 1 for length in shape)
        self._number(self._count_bytes)  # the stated size, which overflows in large files
        return self._number(self._offset_bytes), size, 0 in shape

    def _skip_attributes(self) -> None:
        for _ in self._named_items():
            self._skip(_TYPE_BYTES[self._number(4)])

    def _named_items(self) -> Iterator[None]:
        """Yield once for each item of a list, with the file just past the item's name."""
        self._number(4)  # the list's tag
        for _ in range(self._number(self._count_bytes)):
            self._skip(1)
            yield

    def _skip(self, item_bytes: int) -> None:
        """Read a count, and skip that many items of this size and their padding."""
        self._file.seek(_padded(item_bytes * self._number(self._count_bytes)), 1)

    def _number(self, size: int) -> int:
        if len(content := self._file.read(size)) < size:
            raise ValueError(f"{self._file.name} is truncated in its header. Copy it again.")
        return int.from_bytes(content, "big")


def _padded(size: int) -> int:
    """Round a size up to a multiple of four bytes."""
    return -(-size // 4) * 4
