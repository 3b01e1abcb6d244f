"""The scores alone, as a .npy file. The seal is spelled in the whitespace that pads its header."""

import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from daskpca.inputs.files.location import Location
from daskpca.store.formats.seals import WHITESPACE, Slot

_HEADER_BYTES = 256  # a multiple of 64, as the format asks
_SEALED_HEADER = re.compile(rb"\x93NUMPY.*\t([ \t]{64})\n", re.DOTALL)
_VALUES_AT_ONCE = 2**20
_SAME_SCORE = 1e-5  # of the largest nearby; two versions of daskpca round differently


def write(path: Path, tables: Iterable[pd.DataFrame], sizes: dict[str, int]) -> None:
    """The `sizes` of the scores need to be right only once all the tables have been made."""
    k = list(sizes.values())[-1]
    with path.open("wb") as file:
        file.seek(_HEADER_BYTES)
        for table in tables:
            values = np.ascontiguousarray(table.iloc[:, -k:])
            file.write(values.data)
        file.seek(0)
        file.write(_header(values.dtype, tuple(sizes.values())))


def find_slot(file: BinaryIO) -> Slot | None:
    match = _SEALED_HEADER.fullmatch(file.read(_HEADER_BYTES))
    return None if match is None else Slot(match.start(1), WHITESPACE)


def is_dispensable(location: Location, replacement: Path | None) -> bool:
    """Whether the replacement begins with the file's own rows."""
    with location.fs.open(location.root) as file:
        shape, dtype = _matrix_of_floats(file)
        if not shape or replacement is None:
            return bool(shape)
        new = np.load(replacement, mmap_mode="r")
        if new.shape[1:] != shape[1:] or len(new) < shape[0]:
            return False
        expected = new[: shape[0]].reshape(-1)
        for start in range(0, expected.size, _VALUES_AT_ONCE):
            part = expected[start : start + _VALUES_AT_ONCE]
            content = file.read(part.size * dtype.itemsize)
            if len(content) != part.size * dtype.itemsize:
                return False
            tolerance = _SAME_SCORE * np.abs(np.nan_to_num(part)).max()
            found = np.frombuffer(content, dtype)
            if not np.allclose(found, part, rtol=0, atol=tolerance, equal_nan=True):
                return False
        return not file.read(1)


def may_hold_scores(location: Location, k: int) -> bool:
    """Whether the file is sealed, or else is as wide as these scores."""
    with location.fs.open(location.root) as file:
        if find_slot(file) is not None:
            return True
        file.seek(0)
        return _matrix_of_floats(file)[0][-1:] == (k,)


def _matrix_of_floats(file: BinaryIO) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type in the header that is read. The shape is () unless it suits scores."""
    try:
        npy.read_magic(file)
        shape, is_fortran, dtype = npy.read_array_header_1_0(file)
    except ValueError:
        return (), np.dtype(float)
    return (shape if dtype.kind == "f" and not is_fortran else ()), dtype


def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    facts = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    start = npy.magic(1, 0)
    length = _HEADER_BYTES - len(start) - 2
    ending = b"\t" + WHITESPACE.blank + b"\n"
    text = repr(facts).encode().ljust(length - len(ending)) + ending
    return start + struct.pack("<H", length) + text
