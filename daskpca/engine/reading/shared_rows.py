"""The chunks along the samples in which several sources, side by side, are all read."""

import math
from collections.abc import Sequence

from daskpca.engine.sources import Source
from daskpca.engine.sources.base import Chunks, joined_lengths, longest


def shared_rows(sources: Sequence[Source], own_chunks: list[Chunks], sample_ndim: int) -> Chunks:
    """Return the chunks of the largest source that is not in memory, joined if they are short.

    Each of their edges cuts the taller stored chunks of other sources, which are then decoded once
    more. So they are joined until they are as tall as those, or take as much memory as one of
    those, for which there must be room anyway.
    """
    sizes = [(not source.in_memory, math.prod(source.shape)) for source in sources]
    place = sizes.index(max(sizes))
    largest = sources[place]
    rows = own_chunks[place][:sample_ndim]
    if not largest.decoded_bytes or not math.prod(largest.shape):
        return rows
    *outer, inner = rows
    taller = [source for source in sources if _stored_height(source, sample_ndim) > max(inner)]
    if not taller:
        return rows

    tallest = max(_stored_height(source, sample_ndim) for source in taller)
    bulkiest = max(source.decoded_bytes for source in taller)
    row_bytes = math.prod(largest.shape[sample_ndim:]) * largest.value_bytes
    strip_bytes = math.prod(map(max, rows)) * row_bytes
    count = math.ceil(min(tallest / max(inner), bulkiest / strip_bytes))
    return (*outer, joined_lengths(inner, count))


def _stored_height(source: Source, sample_ndim: int) -> int:
    """Return the length of a source's stored chunks along its last axis of samples, or 0."""
    if not source.decoded_bytes:
        return 0
    axis = sample_ndim - 1
    stored = source.smallest_chunk(range(sample_ndim))
    return min(longest(stored[axis]), source.shape[axis])
