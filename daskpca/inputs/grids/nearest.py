"""The one search for the nearest cell: for places, for regions and for pictures."""

import numpy as np
from scipy.spatial import KDTree

from daskpca.inputs.grids import geography

_FAR = 1e9  # where a point without a position is put
_RADIUS = 180 / np.pi  # so that short distances on the sphere are degrees


class Cells:
    """Points among which to find the nearest. Each is a row of numbers, such as ``on_globe``'s."""

    def __init__(self, points: np.ndarray) -> None:
        self._tree = KDTree(np.nan_to_num(points, nan=_FAR), balanced_tree=False)

    def nearest(self, points: np.ndarray, reach: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's distance to its nearest cell, and that cell; -1 beyond ``reach``."""
        apart, found = self._tree.query(np.nan_to_num(points, nan=_FAR), distance_upper_bound=reach)
        return apart, np.where(np.isinf(apart), -1, found)

    def spacing(self, cells: np.ndarray, neighbours: int) -> np.ndarray:
        """Return the distance from each of these cells to the last of its ``neighbours``."""
        rank = min(neighbours + 1, self._tree.n)  # the nearest is the cell itself
        return self._tree.query(self._tree.data[cells], [rank])[0][..., 0]


def on_globe(lon: np.ndarray | float, lat: np.ndarray | float = 0.0) -> np.ndarray:
    """Return places as points in space, where neither the date line nor a pole is a seam."""
    return _RADIUS * geography.on_sphere(*np.broadcast_arrays(lon, lat))


def as_degrees(distance: float) -> float:
    """Convert a distance between points of ``on_globe`` to degrees along the surface."""
    return 2 * _RADIUS * float(np.arcsin(min(distance / (2 * _RADIUS), 1)))
