"""The chunks along the samples in which several sources, side by side, are all read."""

import math
from collections.abc import Sequence

from daskpca.engine.sources import Source
from daskpca.engine.sources.base import Chunks, joined_lengths, longest
from daskpca.thresholds import thresholds

_WASTE = 0.25  # the share of the values that may be decoded a second time
_MOST_STRIPS = 4  # times the usual size, up to which a strip grows to avoid that


def shared_rows(sources: Sequence[Source], own_chunks: list[Chunks], sample_ndim: int) -> Chunks:
    """Return the chunks of the largest source that is not in memory, joined if they are short.

    Each of their edges cuts the taller stored chunks of other sources, which are then decoded once
    more. So they are joined until that happens seldom, or until they would take too much memory.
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

    heights = [_stored_height(source, sample_ndim) for source in taller]
    cut = sum(math.prod(one.shape) * height for one, height in zip(taller, heights, strict=True))
    seldom = cut / (_WASTE * sum(math.prod(source.shape) for source in sources))
    wanted = math.ceil(min(seldom, max(heights)) / max(inner))

    strip_values = math.prod(map(max, rows)) * math.prod(largest.shape[sample_ndim:])
    room = max(_MOST_STRIPS * thresholds.strip_bytes, *(one.decoded_bytes for one in taller))
    affordable = int(room // (strip_values * largest.value_bytes))
    count = max(min(wanted, affordable), 1)
    return (*outer, joined_lengths(inner, count))


def _stored_height(source: Source, sample_ndim: int) -> int:
    """Return the length of a source's stored chunks along its last axis of samples, or 0."""
    if not source.decoded_bytes:
        return 0
    axis = sample_ndim - 1
    stored = source.smallest_chunk(range(sample_ndim))
    return min(longest(stored[axis]), source.shape[axis])
