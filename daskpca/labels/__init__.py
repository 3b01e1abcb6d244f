"""From the user's containers to a matrix, and back with their labels."""

from daskpca.labels.export import to_table, to_xarray
from daskpca.labels.inputs import Input
from daskpca.labels.layout import Layout
from daskpca.labels.reading import match, read

__all__ = ["Input", "Layout", "match", "read", "to_table", "to_xarray"]
