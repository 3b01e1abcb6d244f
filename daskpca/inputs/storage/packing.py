"""How numbers are packed into stored values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daskpca.inputs.storage.attributes import numbers_in, text_of
from daskpca.numerics.arrays import float_type


@dataclass(frozen=True)
class Packing:
    """The rule that a number is ``stored * scale + offset``.

    A scale of 1 and an offset of 0 are None.
    """

    declared: np.dtype
    """The type that the file states."""
    dtype: np.dtype
    """The type that the stored bits really have, which ``_Unsigned`` can make another."""
    scale: Any
    offset: Any
    unpacked_dtype: np.dtype

    @classmethod
    def of(cls, dtype: np.dtype, attrs: Mapping) -> Self:
        """Return the packing that these attributes state for values of this type."""
        declared = dtype.newbyteorder("=")
        real = _with_stated_sign(declared, text_of(attrs.get("_Unsigned")))
        scales = numbers_in(attrs.get("scale_factor"))[:1]
        offsets = numbers_in(attrs.get("add_offset"))[:1]
        scale = scales[0] if scales and scales[0] != 1 else None
        offset = offsets[0] if offsets and offsets[0] != 0 else None
        if scale is None and offset is None:
            return cls(declared, real, None, None, float_type(real))
        # As in CF, the attributes have the type of the unpacked numbers.
        unpacked = float_type(real, *(number.dtype for number in scales + offsets))
        return cls(declared, real, scale, offset, unpacked)

    @property
    def rescales(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def changes_values(self) -> bool:
        return self.rescales or self.dtype != self.declared

    @property
    def half_step(self) -> float:
        """Half the distance between the numbers of neighbouring stored integers."""
        return abs(self._step) / 2 if self.dtype.kind in "iu" else 0.0

    @np.errstate(over="ignore")
    def as_stored(self, number: Any) -> Any:
        """Return an attribute's number in the stored type.

        In float32, 1e20 is not the 1e20 of float64.
        """
        if self.dtype.kind == "f":
            return self.dtype.type(number)
        if self.dtype == self.declared:
            return number
        limits = np.iinfo(self.declared)
        if limits.min <= number <= limits.max:  # it has the bits of the other sign too
            return self.declared.type(number).view(self.dtype)
        return number

    def unpack(self, stored: Any) -> float:
        return float(stored) * self._step + float(self.offset or 0)

    def pack(self, number: Any) -> float:
        return (float(number) - float(self.offset or 0)) / self._step

    @property
    def _step(self) -> float:
        return 1.0 if self.scale is None else float(self.scale)


def _with_stated_sign(dtype: np.dtype, unsigned: str) -> np.dtype:
    """Return the integer type with the sign that the attribute ``_Unsigned`` states.

    Classic NetCDF has no unsigned integers, and OPeNDAP no signed bytes.
    """
    kind = {"true": "u", "false": "i"}.get(unsigned.lower())
    if kind is None or dtype.kind not in "iu":
        return dtype
    return np.dtype(f"{kind}{dtype.itemsize}")
