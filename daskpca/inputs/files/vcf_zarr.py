"""Stores of VCF Zarr as one array of dosages: samples by variants, with gaps for missing calls."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from daskpca.engine.sources import Decoded, SlicedSource, Source, SourceArray
from daskpca.engine.sources.dosages import MISSING, Dosages
from daskpca.engine.sources.joined import join
from daskpca.inputs.files.concurrency import side_by_side
from daskpca.inputs.files.formats import Found, naming
from daskpca.inputs.files.selection import Selection
from daskpca.inputs.phrases import listing
from daskpca.inputs.storage import stored_arrays
from daskpca.inputs.storage.decoding import Decoding
from daskpca.inputs.storage.packing import Packing

NAME, SAMPLE, VARIANT = "dosage", "sample_id", "variant"

_CALLS = "call_genotype"
_LABELS = ("sample_id", "variant_contig", "variant_position", "variant_allele")
_ATTRS = {"long_name": "number of alleles other than the reference"}


def holds_dosages(sources: Sequence[Found], variables: Sequence[Hashable]) -> bool:
    """Whether the sources are VCF Zarr, and no other of their variables is asked for."""
    return set(variables) <= {NAME} and _has_calls(sources[0])


def _has_calls(source: Found) -> bool:
    return isinstance(source.node, zarr.Group) and _CALLS in source.node


def open_dosages(sources: Sequence[Found], selection: Selection) -> xr.DataArray:
    """Several stores hold other variants of the same samples, or other samples of the same ones."""
    is_remote = any(source.place is None or source.place.url for source in sources)
    parts = list(side_by_side(_dosages_in, sources, is_remote))
    data = parts[0] if len(parts) == 1 else _joined(parts, sources)
    return stored_arrays.on_dask(selection.applied_to(data, [SAMPLE]), [SAMPLE])


def _dosages_in(source: Found) -> xr.DataArray:
    group = source.node
    if not isinstance(group, zarr.Group) or not _has_calls(source):
        raise ValueError(f"{source} has no genotypes, and cannot be joined to VCF Zarr.")
    if lacking := [name for name in _LABELS if name not in group]:
        raise ValueError(
            f"{source} has genotype calls, and lacks {listing(lacking)}, which VCF Zarr has to say "
            "whose and where they are. Convert the VCF file again, as bio2zarr does."
        )
    with naming(source):
        coords = {SAMPLE: _text(_values(group, "sample_id")), **_variants(group)}
        values = SourceArray(_with_gaps(Dosages(_calls(group))).arranged([1, 0]))
        return xr.DataArray(values, coords, (SAMPLE, VARIANT), NAME, _ATTRS)


def _calls(group: zarr.Group) -> Source:
    array = _array(group, _CALLS)
    if array.ndim != 3 or array.dtype.kind != "i":
        raise ValueError(
            f"{_CALLS} is {array.dtype} of shape {array.shape}, and VCF Zarr has integers over "
            "variants, samples and ploidy there. If these are dosages, store them by another name."
        )
    values = stored_arrays.stored_values(array)
    return values if isinstance(values, Source) else SlicedSource(values, array.chunks)


def _with_gaps(dosages: Dosages) -> Source:
    return Decoded(dosages, Decoding(Packing.of(dosages.dtype, {}), markers=(MISSING,)))


def _variants(group: zarr.Group) -> dict[str, Any]:
    """Their coordinates. A label has the contig, position and alleles, as in 1:752:A:C,G."""
    contigs = _contig_names(group)[_values(group, "variant_contig")]
    positions = _values(group, "variant_position")
    reference, *others = _text(_values(group, "variant_allele")).T
    alternatives = others[0] if others else np.full(len(reference), "", dtype=object)
    for more in others[1:]:  # most are empty, as padding
        alternatives[more != ""] += "," + more[more != ""]
    labels = contigs + ":" + _text(positions) + ":" + reference + ":" + alternatives
    coords = {"variant_contig": contigs, "variant_position": positions}
    if "variant_id" in group:
        coords["variant_id"] = _text(_values(group, "variant_id"))
    return {VARIANT: labels, **{name: (VARIANT, values) for name, values in coords.items()}}


def _contig_names(group: zarr.Group) -> np.ndarray:
    """The format's first version has them in an attribute."""
    if "contig_id" in group:
        return _text(_values(group, "contig_id"))
    if "contigs" not in group.attrs:
        raise ValueError("It has no contig_id to name its contigs. Convert the VCF file again.")
    return _text(np.array(group.attrs["contigs"]))


def _array(group: zarr.Group, name: str) -> zarr.Array:
    array = group[name]
    if not isinstance(array, zarr.Array):
        raise ValueError(f"Its {name} is a group, and VCF Zarr has an array there.")
    return array


def _values(group: zarr.Group, name: str) -> np.ndarray:
    array = _array(group, name)
    stored_arrays.require_few_chunks(array)
    return np.asarray(array[...])


def _text(values: np.ndarray) -> np.ndarray:
    """As Python's strings, whichever of Zarr's types of text they were stored in."""
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8")
    return values.astype(np.dtypes.StringDType()).astype(object)


def _joined(parts: list[xr.DataArray], sources: Sequence[Found]) -> xr.DataArray:
    shared = [
        dim
        for dim in (SAMPLE, VARIANT)
        if all(part.indexes[dim].equals(parts[0].indexes[dim]) for part in parts)
    ]
    if not shared:
        raise ValueError(
            f"{listing(map(str, sources), 3)} have neither the same samples nor the same variants, "
            "in the same order. Merge them first, or fit one and project the others."
        )
    along = VARIANT if shared[0] == SAMPLE else SAMPLE
    _require_no_overlap([part.indexes[along] for part in parts], along)
    coords = dict(parts[0].coords.variables)
    for name, coord in parts[0].coords.items():
        if along in coord.dims:
            del coords[name]
            if all(name in part.coords for part in parts):
                coords[name] = xr.Variable.concat([part[name].variable for part in parts], along)
    values = join([part.data.source for part in parts], parts[0].dims.index(along))
    return xr.DataArray(SourceArray(values), coords, parts[0].dims, NAME, _ATTRS)


def _require_no_overlap(indexes: list[pd.Index], dim: str) -> None:
    first, *others = (index.unique() for index in indexes)
    labels = first.append(others)
    if not labels.is_unique:
        raise ValueError(
            f"The {dim} {labels[labels.duplicated()][0]!r} is in two of the stores, and would "
            "count twice. Give each once."
        )
