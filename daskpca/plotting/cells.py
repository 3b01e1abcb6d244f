"""Where the values of a field lie in a picture."""

from typing import NamedTuple

import numpy as np
import xarray as xr

NO_CELL = -1


class Cells(NamedTuple):
    """A mesh, given by its increasing edges, or else stations, given by their positions."""

    x: np.ndarray
    y: np.ndarray
    entries: np.ndarray
    """Which entry of the flattened field each rectangle or station shows."""

    @property
    def are_stations(self) -> bool:
        return self.entries.ndim == 1

    def values(self, field: xr.DataArray) -> np.ndarray:
        return np.append(field.to_numpy(), np.nan)[self.entries]

    def entries_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Which entry a mesh shows at each of these points."""
        bordered = np.pad(self.entries, 1, constant_values=NO_CELL)
        return bordered[np.searchsorted(self.y, y), np.searchsorted(self.x, x)]


def edges(centres: np.ndarray) -> np.ndarray:
    if len(centres) == 1:
        return centres + np.array([-0.5, 0.5])
    between = (centres[1:] + centres[:-1]) / 2
    return np.r_[2 * centres[0] - between[0], between, 2 * centres[-1] - between[-1]]
