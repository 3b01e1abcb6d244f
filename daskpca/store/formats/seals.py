"""The seal of an output that is one file: a checksum, kept in the file itself.

It tells a file that is as daskpca wrote it from any other, wherever the file has been copied. Each
format has a slot for it that the format's readers pass over.
"""

import io
import re
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

_BLOCK_BYTES = 2**20


class Seal(NamedTuple):
    origin: int
    """Which model made the values, and how; 0 if that is not known. It has 32 bits."""
    checksum: int
    """The CRC-32 of the file, with 0 in the place of this number."""


class Notation(NamedTuple):
    """How the 64 bits of a seal are written."""

    digits: bytes
    width: int

    @property
    def blank(self) -> bytes:
        """What a writer leaves in the slot."""
        return self.spelled(Seal(0, 0))

    def spelled(self, seal: Seal) -> bytes:
        number, base = seal.origin << 32 | seal.checksum, len(self.digits)
        places = reversed(range(self.width))
        return bytes(self.digits[number // base**place % base] for place in places)

    def parsed(self, text: bytes) -> Seal:
        number = 0
        for character in text:
            number = number * len(self.digits) + self.digits.index(character)
        return Seal(*divmod(number, 2**32))


DECIMAL = Notation(b"0123456789", 20)
WHITESPACE = Notation(b" \t", 64)

LABEL = b"daskpca seal "
"""What comes before the digits, in a format that has room for text."""


class Slot(NamedTuple):
    """Where a file's seal is."""

    offset: int
    notation: Notation = DECIMAL


def add_slot_at_end(path: Path) -> None:
    """Make room for a seal in a file whose readers go by offsets, and never reach its end."""
    with path.open("ab") as ending:
        ending.write(LABEL + DECIMAL.blank)


def slot_at_end(file: BinaryIO) -> Slot | None:
    """The slot that `add_slot_at_end` made, if the file still ends with it."""
    start = file.seek(0, io.SEEK_END) - DECIMAL.width
    file.seek(max(start - len(LABEL), 0))
    return Slot(start) if re.fullmatch(LABEL + rb"\d{20}", file.read()) else None


def stamp(path: Path, slot: Slot, origin: int) -> None:
    """Seal a file that is otherwise complete."""
    with path.open("r+b") as file:
        seal = _due(file, slot, origin)
        file.seek(slot.offset)
        file.write(slot.notation.spelled(seal))


def intact(file: BinaryIO, slot: Slot) -> Seal | None:
    """The file's seal, if the file is still as it was sealed."""
    file.seek(slot.offset)
    seal = slot.notation.parsed(file.read(slot.notation.width))
    return seal if seal.origin < 2**32 and seal == _due(file, slot, seal.origin) else None


def _due(file: BinaryIO, slot: Slot, origin: int) -> Seal:
    """The seal that the file's content calls for."""
    checksum = 0
    file.seek(0)
    for start in range(0, slot.offset, _BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, slot.offset - start)), checksum)
    checksum = zlib.crc32(slot.notation.spelled(Seal(origin, 0)), checksum)
    file.seek(slot.offset + slot.notation.width)
    while block := file.read(_BLOCK_BYTES):
        checksum = zlib.crc32(block, checksum)
    return Seal(origin, checksum)
