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
    """What a file records of its own making: by which model, and with what content."""

    origin: int
    """A 32-bit checksum of the model and options that made the values; 0 if they are unknown."""
    checksum: int
    """The CRC-32 of the file, with 0 in the place of this number."""


class Notation(NamedTuple):
    """A way to write the 64 bits of a seal: `width` characters, each one of the `digits`."""

    digits: bytes
    width: int

    @property
    def blank(self) -> bytes:
        """The text that a writer leaves in the slot, for `stamp` to replace."""
        return self.encode(Seal(0, 0))

    def encode(self, seal: Seal) -> bytes:
        number = seal.origin << 32 | seal.checksum
        base = len(self.digits)
        places = reversed(range(self.width))
        return bytes(self.digits[number // base**place % base] for place in places)

    def decode(self, text: bytes) -> Seal:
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
    """Return the slot that `add_slot_at_end` made, or None if the file does not end with one."""
    start = file.seek(0, io.SEEK_END) - DECIMAL.width
    file.seek(max(start - len(LABEL), 0))
    return Slot(start) if re.fullmatch(LABEL + rb"\d{20}", file.read()) else None


def stamp(path: Path, slot: Slot, origin: int) -> None:
    """Seal a file that is otherwise complete."""
    with path.open("r+b") as file:
        seal = _expected_seal(file, slot, origin)
        file.seek(slot.offset)
        file.write(slot.notation.encode(seal))


def read_if_intact(file: BinaryIO, slot: Slot) -> Seal | None:
    """Return the file's seal, or None if the file has been changed since it was sealed."""
    file.seek(slot.offset)
    seal = slot.notation.decode(file.read(slot.notation.width))
    return seal if seal.origin < 2**32 and seal == _expected_seal(file, slot, seal.origin) else None


def _expected_seal(file: BinaryIO, slot: Slot, origin: int) -> Seal:
    """Return the seal that matches the file's present content."""
    checksum = 0
    file.seek(0)
    for start in range(0, slot.offset, _BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, slot.offset - start)), checksum)
    checksum = zlib.crc32(slot.notation.encode(Seal(origin, 0)), checksum)
    file.seek(slot.offset + slot.notation.width)
    while block := file.read(_BLOCK_BYTES):
        checksum = zlib.crc32(block, checksum)
    return Seal(origin, checksum)
