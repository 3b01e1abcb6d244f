"""The decoding of a raster whose bands are each packed in their own way."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.engine.sources.places import Places
from daskpca.inputs.storage.attributes import decoded_attrs, describes_storage, numbers_in
from daskpca.inputs.storage.decoding import Decoding, OutOfRange, decoding_for
from daskpca.inputs.storage.description import Description, Format, of_labelled
from daskpca.inputs.storage.packing import Packing

_BAND = "band"
_FOR_ONE_BAND = {"scales": "scale_factor", "offsets": "add_offset"}


@dataclass(frozen=True)
class BandDecoding:
    """A separate decoding for each band along one axis."""

    axis: int
    decodings: tuple[Decoding, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{decoding.dtype for decoding in self.decodings})

    def __call__(self, chunk: np.ndarray, places: Places) -> np.ndarray:
        values = np.empty(chunk.shape, self.dtype)
        stored_bands = np.moveaxis(chunk, self.axis, 0)
        bands = np.moveaxis(values, self.axis, 0)
        for place, band in enumerate(places[self.axis]):
            bands[place : place + 1] = self.decodings[band](stored_bands[place : place + 1])
        return values

    def lazily(self, array: da.Array) -> da.Array:
        """Return the Dask array with each block decoded."""
        return array.map_blocks(self._decode_block, meta=np.empty((0,) * array.ndim, self.dtype))

    def _decode_block(self, block: np.ndarray, block_info: Any = None) -> np.ndarray:
        return self(block, tuple(range(*ends) for ends in block_info[0]["array-location"]))


def band_decoding(
    about: Description,
    shape: Sequence[int],
    coords: Mapping[Hashable, xr.DataArray],
    what: str,
    outside: OutOfRange,
) -> BandDecoding | Decoding | None:
    """Return the decoding of a raster with ``scales`` or ``offsets``; None if it needs none."""
    is_pending = any(key in about.attrs for key in _FOR_ONE_BAND)
    if is_pending and Packing.of(about.stored_dtype, about.encoding).rescales:
        raise ValueError(
            f"{what} is packed by band, and xarray has undone only the part that all bands share. "
            "Open the file with mask_and_scale=False, or with daskpca.open."
        )
    described = _each_band(about)
    decodings = [decoding_for(band, what, outside) for band in described]
    if not any(decodings):
        return None
    unchanged = Decoding(Packing.of(about.dtype, {}))
    labels = coords[_BAND] if _BAND in coords else None  # noqa: SIM401 (get would make some up)
    axis, bands = _bands_held(about, shape, labels, len(described), what)
    held = tuple(decodings[band] or unchanged for band in bands)
    return held[0] if axis is None else BandDecoding(axis, held)


def with_attributes_of_bands(dataset: xr.Dataset) -> xr.Dataset:
    """Give each band of a raster that ``to_dataset("band")`` has split its packing and markers.

    xarray leaves those attributes on the Dataset. Any other Dataset is returned as it is.
    """
    storage = {key: value for key, value in dataset.attrs.items() if describes_storage(key)}
    names = [
        name
        for name, array in dataset.data_vars.items()
        if of_labelled(array).format is Format.RASTER
        and not any(map(describes_storage, array.attrs))
    ]
    if not (storage and names):
        return dataset
    count = _count_bands(storage)
    if count is None:
        own_attrs = [storage] * len(names)
    else:
        bands = _bands_labelled(names, dataset.attrs, count, "The Dataset")
        own_attrs = [_of_band(storage, band) for band in bands]
    mended = dataset.copy()
    mended.attrs = decoded_attrs(dataset.attrs)
    for name, attrs in zip(names, own_attrs, strict=True):
        mended.variables[name].attrs.update(attrs)
    return mended


def _count_bands(attrs: Mapping) -> int | None:
    """Return how many bands the attributes give a packing for; None if all share one."""
    return min((len(numbers_in(attrs[key])) for key in _FOR_ONE_BAND if key in attrs), default=None)


def _each_band(about: Description) -> list[Description]:
    """Return the description that each of the file's bands would have by itself."""
    count = _count_bands({**about.encoding, **about.attrs}) or 0
    return [
        dataclasses.replace(
            about, attrs=_of_band(about.attrs, band), encoding=_of_band(about.encoding, band)
        )
        for band in range(count)
    ]


def _of_band(attrs: Mapping, band: int) -> dict:
    """Return the attributes with the lists of packing replaced by one band's own numbers."""
    own = dict(attrs)
    for key, single in _FOR_ONE_BAND.items():
        if key in own:
            own[single] = numbers_in(own.pop(key))[band]
    return own


def _bands_held(
    about: Description, shape: Sequence[int], labels: xr.DataArray | None, count: int, what: str
) -> tuple[int | None, Sequence[int]]:
    """Return the axis of the bands, if any, and the file's band at each position along it."""
    if labels is None:
        if _BAND in about.dims and shape[about.dims.index(_BAND)] == count:
            return about.dims.index(_BAND), range(count)
        raise _unknown_bands(count, what)
    own = np.ravel(labels).tolist()
    is_several_rasters = labels.dims == (_BAND,) and len(set(own)) < len(own)
    if labels.ndim > 1 or is_several_rasters:
        raise _unknown_bands(count, what)
    axis = about.dims.index(labels.dims[0]) if labels.ndim else None
    return axis, _bands_labelled(own, about.attrs, count, what)


def _bands_labelled(labels: Sequence[Hashable], attrs: Mapping, count: int, what: str) -> list[int]:
    """Return which of the file's bands, from 0, have these numbers or descriptions.

    Selecting and reordering bands leave the attributes as they were, so position says nothing.
    """
    numbers: list[Hashable] = list(range(1, count + 1))
    descriptions = np.ravel(attrs.get("long_name", [])).tolist()
    for known in (numbers, descriptions):
        if len(set(known)) == count and set(known).issuperset(labels):
            return [known.index(label) for label in labels]
    raise _unknown_bands(count, what)


def _unknown_bands(count: int, what: str) -> ValueError:
    return ValueError(
        f"{what} has the attribute scales or offsets, with the packing of {count} bands, and no "
        "band numbers that say which of them it holds. Open the raster with mask_and_scale=True. "
        "If its values are unpacked already, delete those attributes."
    )
