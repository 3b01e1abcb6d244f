"""The decoding of a raster whose bands are each packed in their own way."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.engine.sources.base import Region
from daskpca.inputs.storage.attributes import numbers_in
from daskpca.inputs.storage.decoding import Decoding, OutOfRange, decoding_for
from daskpca.inputs.storage.description import Description
from daskpca.inputs.storage.packing import Packing

_BAND = "band"
_FOR_ONE_BAND = {"scales": "scale_factor", "offsets": "add_offset"}


@dataclass(frozen=True)
class BandDecoding:
    """A decoding for each place along one axis."""

    axis: int
    decodings: tuple[Decoding, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{decoding.dtype for decoding in self.decodings})

    def __call__(self, chunk: np.ndarray, region: Region) -> np.ndarray:
        values = np.empty(chunk.shape, self.dtype)
        stored_bands = np.moveaxis(chunk, self.axis, 0)
        bands = np.moveaxis(values, self.axis, 0)
        for place, decoding in enumerate(self.decodings[region[self.axis]]):
            bands[place : place + 1] = decoding(stored_bands[place : place + 1])
        return values

    def lazily(self, array: da.Array) -> da.Array:
        return array.map_blocks(self._decode_block, meta=np.empty((0,) * array.ndim, self.dtype))

    def _decode_block(self, block: np.ndarray, block_info: Any = None) -> np.ndarray:
        return self(block, tuple(slice(*ends) for ends in block_info[0]["array-location"]))


def band_decoding(
    about: Description,
    shape: Sequence[int],
    coords: Mapping[Hashable, xr.DataArray],
    what: str,
    outside: OutOfRange,
) -> BandDecoding | Decoding | None:
    """What is left to do to a raster with ``scales`` or ``offsets``; None if nothing is."""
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
    axis, bands = _bands_held(about, shape, coords.get(_BAND), len(described), what)
    held = tuple(decodings[band] or unchanged for band in bands)
    return held[0] if axis is None else BandDecoding(axis, held)


def _each_band(about: Description) -> list[Description]:
    """The description that each of the file's bands would have by itself."""
    both = {**about.encoding, **about.attrs}
    count = min(len(numbers_in(both[key])) for key in _FOR_ONE_BAND if key in both)
    return [
        dataclasses.replace(
            about, attrs=_of_band(about.attrs, band), encoding=_of_band(about.encoding, band)
        )
        for band in range(count)
    ]


def _of_band(attrs: Mapping, band: int) -> dict:
    own = dict(attrs)
    for key, single in _FOR_ONE_BAND.items():
        if key in own:
            own[single] = numbers_in(own.pop(key))[band]
    return own


def _bands_held(
    about: Description, shape: Sequence[int], labels: xr.DataArray | None, count: int, what: str
) -> tuple[int | None, Sequence[int]]:
    """The axis of the bands, if there is one, and the file's band at each place along it, from 0.

    Selecting bands leaves the attributes whole, so the labels, which count from 1, say which.
    """
    if labels is not None and labels.ndim <= 1 and labels.dtype.kind in "iu":
        bands = np.ravel(labels).astype(int) - 1
        are_joined = labels.dims == (_BAND,) and len(set(bands)) < len(bands)
        if ((bands >= 0) & (bands < count)).all() and not are_joined:
            return (about.dims.index(labels.dims[0]) if labels.ndim else None), bands.tolist()
    if _BAND in about.dims and shape[about.dims.index(_BAND)] == count:
        return about.dims.index(_BAND), range(count)
    raise ValueError(
        f"{what} has the attribute scales or offsets, with the packing of {count} bands, and no "
        f"dimension {_BAND!r} whose labels say which of them it holds. Open the raster with "
        "mask_and_scale=True. If its values are unpacked already, delete those attributes."
    )
