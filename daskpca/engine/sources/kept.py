"""A Dask array whose values have been kept."""

from daskpca.engine.sources.lazy import DaskSource


class KeptSource(DaskSource):
    """A Dask array whose values daskpca has kept already.

    A pass over it is no read of the user's source, and keeping it again gains nothing.
    """
