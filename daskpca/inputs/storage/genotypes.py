"""Refuses the arrays of VCF Zarr that look like numbers to fit, and are not."""

import math

from daskpca.inputs.storage.description import Description, Format
from daskpca.inputs.storage.ranges import ValidRange

_CALLS = "call_genotype"
_DOSAGES = (
    "Fit dosages: give daskpca.open, or the command, the whole store and no variable. A missing "
    "call is then a gap."
)


def require_no_allele_indexes(about: Description, ndim: int, what: str) -> None:
    """Refuse genotype calls, which say which allele each copy of a chromosome has."""
    has_ploidy = "ploidy" in about.dims or (about.name == _CALLS and ndim == 3)
    if has_ploidy and about.stored_dtype.kind == "i":
        raise ValueError(
            f"{what} holds the genotype calls of VCF Zarr. Those number alleles and are no "
            f"quantities, and -1 marks a missing call. {_DOSAGES}"
        )


def range_of_calls(about: Description, what: str) -> ValidRange | None:
    """Return the valid range of VCF Zarr's integers for each call; None for other data.

    It also holds for anything that was made from genotype calls.
    """
    finding = f"{what} is from VCF Zarr, where -1 marks a missing value and -2 padding, and holds"
    if about.name == _CALLS:
        return ValidRange(0, math.inf, finding, f"{_DOSAGES} If these are dosages, rename them.")
    is_field = str(about.name).startswith("call_") or about.format is Format.ZARR
    has_calls = {"variants", "samples"}.issubset(about.dims)
    if is_field and has_calls and about.stored_dtype.kind == "i":
        advice = (
            "To mask negative values, use data.where(data >= 0) on the xarray data, or "
            "--valid-range mask. If they are real, use data.astype(float).drop_encoding(), or "
            "--valid-range ignore."
        )
        return ValidRange(0, math.inf, finding, advice)
    return None
