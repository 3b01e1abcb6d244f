"""Where chunks come from. A new source is a subclass of ``Source`` in a file of its own."""

from daskpca.engine.sources.base import Source
from daskpca.engine.sources.batches import BatchSource
from daskpca.engine.sources.decoded import Decoded
from daskpca.engine.sources.formats.hdf5_files import Hdf5Source
from daskpca.engine.sources.formats.zarr_files import ZarrSource
from daskpca.engine.sources.lazy import DaskSource, source_of, source_of_values
from daskpca.engine.sources.memory import MemorySource
from daskpca.engine.sources.sliced import SlicedSource
from daskpca.engine.sources.symbolic import SourceArray

__all__ = [
    "BatchSource",
    "DaskSource",
    "Decoded",
    "Hdf5Source",
    "MemorySource",
    "SlicedSource",
    "Source",
    "SourceArray",
    "ZarrSource",
    "source_of",
    "source_of_values",
]
