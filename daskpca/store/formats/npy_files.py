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
# Relative to the largest score nearby. Two versions of daskpca round differently.
_SCORE_TOLERANCE = 1e-5


def write(path: Path, tables: Iterable[pd.DataFrame], sizes: dict[str, int]) -> None:
    """Write the scores in the tables, without their labels.

    The header is written last, so `sizes` need be right only once all the tables have been made.
    """
    k = list(sizes.values())[-1]
    with path.open("wb") as file:
        file.seek(_HEADER_BYTES)
        for table in tables:
            values = np.ascontiguousarray(table.iloc[:, -k:])
            file.write(values.data)
        file.seek(0)
        file.write(_header(values.dtype, tuple(sizes.values())))


def find_slot(file: BinaryIO) -> Slot | None:
    """Return where the seal is in the header, or None if the header has none."""
    match = _SEALED_HEADER.fullmatch(file.read(_HEADER_BYTES))
    return None if match is None else Slot(match.start(1), WHITESPACE)


def is_dispensable(location: Location, replacement: Path | None) -> bool:
    """Return whether the file holds floats, and the replacement begins with its rows."""
    with location.fs.open(location.root) as file:
        shape, dtype = _read_header(file)
        if not shape:
            return False
        if replacement is None:
            return True
        new = np.load(replacement, mmap_mode="r")
        if new.shape[1:] != shape[1:] or len(new) < shape[0]:
            return False
        expected = new[: shape[0]].reshape(-1)
        for start in range(0, expected.size, _VALUES_AT_ONCE):
            batch = expected[start : start + _VALUES_AT_ONCE]
            content = file.read(batch.size * dtype.itemsize)
            if len(content) != batch.size * dtype.itemsize:
                return False
            tolerance = _SCORE_TOLERANCE * np.abs(np.nan_to_num(batch)).max()
            found = np.frombuffer(content, dtype)
            if not np.allclose(found, batch, rtol=0, atol=tolerance, equal_nan=True):
                return False
        return not file.read(1)


def may_hold_scores(location: Location, k: int) -> bool:
    """Return whether the file is sealed, or else holds floats in rows of `k`."""
    with location.fs.open(location.root) as file:
        if find_slot(file) is not None:
            return True
        file.seek(0)
        shape, _ = _read_header(file)
        return bool(shape) and shape[-1] == k


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and type in the header. The shape is () unless it is of C-order floats."""
    try:
        npy.read_magic(file)
        shape, is_fortran, dtype = npy.read_array_header_1_0(file)
    except ValueError:
        return (), np.dtype(float)
    if dtype.kind != "f" or is_fortran:
        return (), dtype
    return shape, dtype


def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    """Return a header of version 1.0 whose padding has room for a seal."""
    facts = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    start = npy.magic(1, 0)
    length = _HEADER_BYTES - len(start) - 2
    ending = b"\t" + WHITESPACE.blank + b"\n"
    text = repr(facts).encode().ljust(length - len(ending)) + ending
    return start + struct.pack("<H", length) + text
