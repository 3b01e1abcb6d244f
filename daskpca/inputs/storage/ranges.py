"""The range of stored values that can be data, and the error for a value outside it."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from daskpca.inputs.storage.attributes import RANGE, numbers_in
from daskpca.inputs.storage.description import Description
from daskpca.inputs.storage.packing import Packing


@dataclass(frozen=True)
class ValidRange:
    """The lowest and highest valid values, with the words of the error for any other."""

    low: float
    high: float
    finding: str
    """The error's words before the value that was found."""
    advice: str

    def outside(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def refusal(self, value: float) -> ValueError:
        return ValueError(f"{self.finding} {value:.10g}. {self.advice}")

    def unpacked(self, packing: Packing) -> "ValidRange":
        """Return the same range for values that were unpacked already."""
        low, high = sorted([packing.unpack(self.low), packing.unpack(self.high)])
        return dataclasses.replace(self, low=low, high=high)


def stated_range(about: Description, packing: Packing, what: str) -> ValidRange | None:
    """Return the range in the attributes; None if there is none, or the values were computed."""
    stated = {key: numbers_in(about.attrs.get(key)) for key in RANGE}
    if about.format is None or not any(stated.values()):
        return None
    both = stated["valid_range"] or [-math.inf, math.inf]
    ends = [(stated["valid_min"] or both)[0], (stated["valid_max"] or both)[-1]]
    is_integer = packing.dtype.kind != "f"
    # CF states the range in packed units. Decimals beside packed integers are in real ones.
    if is_integer and all(isinstance(end, float | np.floating) for end in ends):
        low, high = sorted(packing.pack(end) for end in ends)
    else:
        low, high = sorted(float(packing.as_stored(end)) for end in ends)
    margin = 0.5 if is_integer else 0.0  # for the rounding of values that were unpacked already
    shown = " and ".join(
        f"{key}={np.squeeze(about.attrs[key]).tolist()}" for key in RANGE if stated[key]
    )
    return ValidRange(
        low - margin,
        high + margin,
        f"{what} has {shown}, and holds values outside it, such as",
        "They may be missing data, or the range may be wrong. To mask them, use data.where(...) on "
        "the xarray data, or --valid-range mask. To ignore the range, delete that attribute, or "
        "use --valid-range ignore. daskpca.open takes these as valid_range.",
    )


def range_below_saturation(fill: int, what: str) -> ValidRange:
    """Return the range that excludes an unsigned type's largest value, which is ambiguous.

    In NetCDF it may be the default fill, or a saturated sensor's reading.
    """
    return ValidRange(
        -math.inf,
        fill - 0.5,
        f"{what} has no _FillValue, and holds",
        f"It is stored as {fill}, which is netCDF's default for values that were never written, "
        "and also the largest of its type, as a saturated sensor records. If it is missing data, "
        f"set the attribute missing_value={fill}, or use --valid-range mask. If it is real, set "
        f"valid_max={fill}, or use --valid-range ignore. daskpca.open takes these as valid_range.",
    )
