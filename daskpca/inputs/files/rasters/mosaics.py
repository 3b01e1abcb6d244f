"""A mosaic: scenes that lie side by side on one grid of pixels, as one source."""

import bisect
import copy
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskpca.engine.fetching.requests import Request
from daskpca.engine.sources import Source
from daskpca.engine.sources.base import View, longest
from daskpca.engine.sources.places import Indices, Places, extent_of, shifted
from daskpca.inputs.files.rasters.sources import WindowSource
from daskpca.numerics import buffers
from daskpca.numerics.arrays import float_type


class Placed(NamedTuple):
    """One scene, and the rows and columns of the mosaic that it covers."""

    name: str
    source: Source
    rows: range
    columns: range

    def within(self, rows: range, columns: range) -> "Placed | None":
        """With only those of these rows and columns that it covers; None if there are none."""
        rows = range(max(rows.start, self.rows.start), min(rows.stop, self.rows.stop))
        columns = range(
            max(columns.start, self.columns.start), min(columns.stop, self.columns.stop)
        )
        return self._replace(rows=rows, columns=columns) if rows and columns else None

    def places_in(self, rows: range, columns: range) -> Places:
        """Its rows and columns, counted from the corner of a rectangle."""
        return shifted(self.rows, -rows.start), shifted(self.columns, -columns.start)


class Mosaic(WindowSource):
    """It is NaN where no scene has data. A pixel that two scenes have counts once."""

    def __init__(self, scenes: Sequence[Placed]) -> None:
        self._scenes = list(scenes)
        sources = [scene.source for scene in scenes]
        height = max(scene.rows.stop for scene in scenes)
        width = max(scene.columns.stop for scene in scenes)
        self.shape = (sources[0].shape[0], height, width)
        dtypes = {source.dtype for source in sources}
        self.dtype = sources[0].dtype if len(scenes) == 1 else float_type(*dtypes)
        blocks = [
            [longest(lengths) for lengths in source.smallest_chunk([1, 2])] for source in sources
        ]
        self.stored_chunk = (
            self.shape[0],
            _lengths([scene.rows for scene in scenes], [block[1] for block in blocks]),
            _lengths([scene.columns for scene in scenes], [block[2] for block in blocks]),
        )
        self._read_like(*sources)

    def derivation(self) -> object:
        return [(scene.source.derivation(), scene.rows, scene.columns) for scene in self._scenes]

    def selected(self, places: Places) -> Source:
        """It holds only the scenes that it needs, and so is small to send to a worker."""
        if not all(map(len, places)):
            return super().selected(places)
        box = [extent_of(line) for line in places[1:]]
        smaller = copy.copy(self)
        smaller._scenes = [scene for scene in self._scenes if scene.within(*box)]
        smaller.origins = [one for scene in smaller._scenes for one in scene.source.origins]
        return View(smaller, places, range(self.ndim))

    def window_requests(self, bands: Indices, rows: range, columns: range) -> Iterator[Request]:
        for part, own in self._parts(bands, rows, columns):
            yield from part.source.requests(own)

    def window(self, bands: Indices, rows: range, columns: range) -> np.ndarray:
        parts = list(self._parts(bands, rows, columns))
        if len(parts) == 1:
            part, own = parts[0]
            if (part.rows, part.columns) == (rows, columns):
                return part.source.take(own).astype(self.dtype, copy=False)
        out = buffers.empty((len(bands), len(rows), len(columns)), self.dtype)
        out.fill(np.nan)
        for number, (part, own) in enumerate(parts):
            down, across = (slice(at[0], at[-1] + 1) for at in part.places_in(rows, columns))
            beneath = [p.name for p, _ in parts[:number] if p.within(part.rows, part.columns)]
            values = part.source.take(own)
            if beneath:
                values = _merged(out[:, down, across], values, " or ".join(beneath), part.name)
            out[:, down, across] = values
        return out

    def _parts(
        self, bands: Indices, rows: range, columns: range
    ) -> Iterator[tuple[Placed, Places]]:
        """What each scene covers of a window, and which of its own places that is."""
        for scene in self._scenes:
            part = scene.within(rows, columns)
            if part is not None:
                yield part, (bands, *part.places_in(scene.rows, scene.columns))


def _merged(earlier: np.ndarray, later: np.ndarray, first: str, second: str) -> np.ndarray:
    """The values of two scenes that overlap. Where both have one, they must agree."""
    if (np.less(earlier, later) | np.greater(earlier, later)).any():
        raise ValueError(
            f"{second} overlaps {first} and has other values there, so either could be meant. "
            "Merge them first: `rio merge A.tif B.tif merged.tif` keeps A's values, and "
            "`gdal_merge` keeps B's."
        )
    return np.where(np.isnan(earlier), later, earlier)


def _lengths(extents: list[range], blocks: list[int]) -> tuple[int, ...]:
    """The lengths of the chunks along one axis. They end where the scenes' own blocks do."""
    ends = {
        end
        for extent, block in set(zip(extents, blocks, strict=True))
        for end in (*extent[::block], extent.stop)
    }
    ordered = sorted(ends)
    longest_block = max(blocks)
    cuts = [0]
    while cuts[-1] < ordered[-1]:
        furthest = cuts[-1] + longest_block
        end = ordered[bisect.bisect_right(ordered, furthest) - 1]
        cuts.append(end if end > cuts[-1] else furthest)  # there is none in a gap between scenes
    return tuple(np.diff(cuts).tolist())
