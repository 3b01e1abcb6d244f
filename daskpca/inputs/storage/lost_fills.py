"""Finds netCDF's default fill, 9.97e36, in data on which arithmetic has changed it.

The changed fill equals no marker. But it dwarfs the real values or rounds them away, and that
shows. A huge spread alone is never refused.
"""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from daskpca.inputs.phrases import title
from daskpca.inputs.storage import stored_arrays
from daskpca.numerics.arrays import NETCDF_FILL

# The spreads that the fill can cause, also after a change of units. Others need no second look.
_LEAST_SPREAD = 1e29
_MOST_SPREAD = 1e42
_WIDEST_REAL_GAP = 1e15  # the factor between two magnitudes with no value of the feature between


def require_none(array: xr.DataArray, feature: Mapping[Hashable, int], spread: float) -> None:
    """Refuse a variable if the fill is what gives a feature this spread.

    Only where the fill could be the cause is that one feature read again.
    """
    if not _LEAST_SPREAD < spread < _MOST_SPREAD:
        return
    if _shows_fill(_observed(array.isel(feature))):
        raise ValueError(
            f"{title(array)} varies by about {spread:.0e}, because values that were never written, "
            "which netCDF sets to 9.97e36, have gone through arithmetic. Mask those first, with "
            "data.where(data < 9e36), or open the files with daskpca.open. If the values are "
            "real, divide them by 1e20 first."
        )


def _observed(array: xr.DataArray) -> np.ndarray:
    """Read one feature, and return its values without gaps and unchanged fills."""
    values = np.ravel(stored_arrays.loaded(array)).astype(np.float64)
    return values[np.isfinite(values) & (values != NETCDF_FILL)]


def _shows_fill(values: np.ndarray) -> bool:
    """Return whether a feature's values have a shape that arithmetic on the fill leaves."""
    # After an offset or anomalies, the fill is still its own size away from the real values.
    if np.isclose(np.ptp(values), NETCDF_FILL, rtol=1e-5):
        return True
    # After a factor too, it is far above them, or taking the mean has rounded them all to one.
    sizes = np.unique(np.abs(values[values != 0]))
    if (sizes[1:] > _WIDEST_REAL_GAP * sizes[:-1]).any():
        return True
    return len(values) > 2 and len(np.unique(values)) == 2 and values.min() < 0 < values.max()
