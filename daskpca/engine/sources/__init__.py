"""Where chunks come from. A new source is a subclass of ``Source`` in a file of its own."""

from daskpca.engine.sources.base import Source
from daskpca.engine.sources.lazy import DaskSource
from daskpca.engine.sources.memory import MemorySource
from daskpca.engine.sources.sliced import SlicedSource

__all__ = ["DaskSource", "MemorySource", "SlicedSource", "Source"]
