"""The mesh of a picture: the rectangles or dots that show a field's values."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

NO_CELL = -1


class Mesh(NamedTuple):
    """Rectangles, given by their increasing edges, or else stations, given by their positions."""

    x: np.ndarray
    y: np.ndarray
    entries: np.ndarray
    """Which entry of the flattened field each rectangle or station shows."""
    crs: Any = None
    """In which x and y are, on cartopy's axes."""
    is_raster: bool = False
    """Whether even rectangles are drawn as the pixels of an image, which is far quicker."""

    @property
    def is_stations(self) -> bool:
        return self.entries.ndim == 1

    @property
    def is_even(self) -> bool:
        """Whether the rectangles are all of one size, as far as the eye can tell."""
        steps = [np.diff(self.x), np.diff(self.y)]
        return all(np.allclose(own, own.mean(), rtol=1e-2, atol=0) for own in steps)

    def values(self, field: xr.DataArray) -> np.ndarray:
        """What each rectangle or station shows of this field."""
        return np.append(field.to_numpy(), np.nan)[self.entries]  # NO_CELL takes the last

    def entries_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Which entry the rectangles show at each of these points."""
        bordered = np.pad(self.entries, 1, constant_values=NO_CELL)
        return bordered[np.searchsorted(self.y, y), np.searchsorted(self.x, x)]


def edges(centres: np.ndarray) -> np.ndarray:
    """The edges of cells that meet halfway between these centres."""
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    between = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - between[0], between, 2 * centres[-1] - between[-1]]
