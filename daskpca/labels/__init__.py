"""From the user's containers to a matrix, and back with their labels."""

from daskpca.labels.export import to_xarray
from daskpca.labels.inputs import Input, is_dask_frame
from daskpca.labels.layout import Layout
from daskpca.labels.reading import match, read

__all__ = ["Input", "Layout", "is_dask_frame", "match", "read", "to_xarray"]
