"""The bands of a GeoTIFF file as a source, which reads whole tiles or strips through GDAL."""

import abc
import math
from collections.abc import Iterator

import numpy as np
import xarray as xr

from daskpca.engine.fetching.clients import ByteRange
from daskpca.engine.fetching.lookahead import lookahead_for
from daskpca.engine.fetching.requests import Ranges, Request
from daskpca.engine.sources import Source
from daskpca.engine.sources.origins import is_noting
from daskpca.engine.sources.places import Indices, Places, Region, as_index, places_of
from daskpca.inputs.files import bare
from daskpca.inputs.files.rasters.files import Fetched
from daskpca.inputs.files.rasters.headers import Header
from daskpca.inputs.grids.rasters import BAND, DIMS
from daskpca.inputs.storage import stored_arrays
from daskpca.inputs.storage.description import FORMAT, Format
from daskpca.numerics import buffers
from daskpca.numerics.arrays import float_type
from daskpca.thresholds import thresholds


class WindowSource(Source):
    """A source over bands, rows and columns, which reads any bands of one rectangle at once."""

    @abc.abstractmethod
    def window(self, bands: Indices, rows: range, columns: range) -> np.ndarray: ...

    @abc.abstractmethod
    def window_requests(self, bands: Indices, rows: range, columns: range) -> Iterator[Request]: ...

    def __getitem__(self, region: Region) -> np.ndarray:
        return self.take(places_of(region, self.shape))

    def take(self, places: Places) -> np.ndarray:
        bands, rows, columns = places
        if not all(map(len, places)):
            return np.empty(tuple(map(len, places)), self.dtype)
        if isinstance(rows, range) and isinstance(columns, range):
            return self.window(bands, rows, columns)
        return super().take(places)

    def requests(self, places: Places) -> Iterator[Request]:
        bands, rows, columns = places
        if self.is_remote and isinstance(rows, range) and isinstance(columns, range):
            yield from self.window_requests(bands, rows, columns)


def decoded_source(header: Header) -> Source:
    """The numbers in a file's bands: unpacked, and with NaN wherever it has no data."""
    source = GeoTiffSource(header)
    attrs: dict[str, object] = {}
    if any((band.scale, band.offset) != (1, 0) for band in header.bands):
        attrs["scales"] = [band.scale for band in header.bands]
        attrs["offsets"] = [band.offset for band in header.bands]
    if header.nodata is not None:
        attrs["_FillValue"] = _in_type(header.nodata, header.dtype)
    variable = bare.lazy_variable(DIMS, source, attrs, {FORMAT: Format.RASTER})
    array = xr.DataArray(variable, {BAND: np.arange(1, len(header.bands) + 1)})
    array.encoding = variable.encoding
    return stored_arrays.labelled_source(array, origin=str(header.file))


def _in_type(number: float, dtype: np.dtype) -> np.number:
    """The number as one of the pixels' own type if it can be, which is compared far sooner."""
    if dtype.kind in "iu" and number.is_integer():
        limits = np.iinfo(dtype)
        if limits.min <= number <= limits.max:
            return dtype.type(number)
    return np.float64(number)


class GeoTiffSource(WindowSource):
    """The stored values of the bands that hold data, with NaN where a mask or alpha hides them."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._numbers = np.array([band.number for band in header.bands])
        self._is_masked = header.has_mask or header.alpha is not None
        self.origins = self._files = header.file.origins()
        self.shape = (len(header.bands), *header.shape)
        self.dtype = float_type(header.dtype) if self._is_masked else header.dtype
        # A pixel's bands are one sample, so they are read together even where they lie apart.
        self.stored_chunk = (len(header.bands), *header.block)
        self.decoded_bytes = math.prod(header.block) * header.bands_in_block * header.dtype.itemsize
        self.is_remote = bool(header.file.remote)
        self.is_plain = not (header.is_compressed or self.is_remote)

    def derivation(self) -> object:
        return self._header.alpha, self._header.has_mask

    def window(self, bands: Indices, rows: range, columns: range) -> np.ndarray:
        header = self._header
        window = (rows.start, rows.stop), (columns.start, columns.stop)
        values = buffers.empty((len(bands), len(rows), len(columns)), self.dtype)
        for file in self._files[1:] if self.is_remote else self._files:
            file.will_read()
        with header.file.opened(self._fetch(bands, rows, columns)) as dataset:
            dataset.read(self._numbers[as_index(bands)].tolist(), out=values, window=window)
            if header.alpha is not None:
                np.copyto(values, np.nan, where=dataset.read(header.alpha, window=window) == 0)
            if header.has_mask:
                np.copyto(values, np.nan, where=dataset.read_masks(1, window=window) == 0)
        return values

    def window_requests(self, bands: Indices, rows: range, columns: range) -> Iterator[Ranges]:
        file = self._files[0]
        parts: list[ByteRange] = []
        size = 0
        for part in self._ranges(bands, rows, columns):
            if parts and size + part.size > thresholds.request_bytes:
                yield Ranges(file.client, file.address(""), size, tuple(parts), file.opened_version)
                parts = []
                size = 0
            parts.append(part)
            size += part.size
        if parts:
            yield Ranges(file.client, file.address(""), size, tuple(parts), file.opened_version)

    def _ranges(self, bands: Indices, rows: range, columns: range) -> list[ByteRange]:
        """Where the blocks of a window lie in a remote file, in the file's order."""
        header = self._header
        assert header.block_ranges is not None
        blocks = header.block_ranges
        if header.bands_in_block == 1:
            numbers = self._numbers[as_index(bands)].tolist()
            if header.alpha is not None:
                numbers.append(header.alpha)
            blocks = blocks[[number - 1 for number in numbers]]
        touched = [
            slice(line.start // length, math.ceil(line.stop / length))
            for line, length in zip((rows, columns), header.block, strict=True)
        ]
        pairs = blocks[:, *touched].reshape(-1, 2).tolist()
        return sorted(ByteRange(offset, size) for offset, size in pairs if size)

    def _fetch(self, bands: Indices, rows: range, columns: range) -> Fetched:
        """The blocks of a window of a remote file. GDAL would ask for them one after another."""
        fetched: dict = {}
        if not self.is_remote:
            return fetched
        plan = list(self.window_requests(bands, rows, columns))
        with lookahead_for(plan, is_noting()) as lookahead:
            for request in plan:
                contents, version = lookahead.take(request)
                fetched.update(zip(request.ranges, contents, strict=True))
                if version is not None:
                    self._files[0].has_read("", version)
        return fetched
