"""Two inputs as matrices of the same samples, in the same order."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskpca.engine import Matrix
from daskpca.inputs.coords import Indexers, as_slices, taken
from daskpca.inputs.kinds import Input
from daskpca.inputs.phrases import listing
from daskpca.inputs.time import joins
from daskpca.inputs.time.axis import SampleAxis
from daskpca.inputs.time.sample_groups import times_in_base

_WHO = "X and Y"


class Shared(NamedTuple):
    """An input, restricted to the samples that the other input has too."""

    data: Input
    matrix: Matrix
    samples: SampleAxis | None
    places: Indexers | None = None
    """The positions of the shared samples in the input; None if they are all, in order."""

    def lost_from(self, period: tuple) -> bool:
        """Return whether the join has dropped any of the input's samples in this period."""
        before, after = self.data.samples, self.samples
        if before is None or after is None or before.time is None:
            return False
        return times_in_base(before, period).sum() > times_in_base(after, period).sum()

    def own_row(self, row: int) -> int:
        """Convert a row of the shared matrix to the row of the input."""
        if self.places is None:
            return row
        places = list(self.places.values())
        at = np.unravel_index(row, [len(along) for along in places])
        own = [along[i] for along, i in zip(places, at, strict=True)]
        return int(np.ravel_multi_index(own, _sample_shape(self.data)))


def paired(x: Input, y: Input) -> list[Shared]:
    """Return both inputs on their shared samples: by label or, if either has none, by position."""
    if x.matrix.sample_ndim != y.matrix.sample_ndim:
        dims = " and ".join(f"({listing(own.layout.sample_dims)})" for own in (x, y))
        raise ValueError(f"{_WHO} have their samples along {dims}. Give both the same sample_dims.")
    x, y = x.with_known_rows(), y.with_known_rows()
    places = shared_places(x, y)
    if places is not None:
        return [_taken(x, places[0]), _taken(y, places[1])]
    if _sample_shape(x) != _sample_shape(y):
        raise ValueError(
            f"{_WHO} have {x.matrix.n:,} and {y.matrix.n:,} samples, and no labels on both "
            "sides to join them by. Give both the same samples, or labels."
        )
    return [Shared(own, own.matrix, own.samples) for own in (x, y)]


def shared_places(x: Input, y: Input) -> tuple[Indexers, Indexers] | None:
    """Return the positions of the shared samples in each input; None unless both have labels."""
    first, second = x.samples, y.samples
    if first is None or second is None or len(first.dims) != len(second.dims):
        return None
    if joins.named_alike(first.labels, second.labels).dims != first.dims:
        raise ValueError(
            f"{_WHO} have their samples along ({listing(first.dims)}) and "
            f"({listing(second.dims)}). Rename them alike, and give them as sample_dims."
        )
    return joins.shared_samples(_labelled(first, second), _labelled(second, first), _WHO)


def rows_of(data: Any, read: Input, places: Indexers) -> Any:
    """Return some samples of a pandas table or of xarray data, which was ``read`` as this input."""
    if isinstance(data, pd.DataFrame):
        (rows,) = places.values()
        return data.iloc[rows]
    assert read.samples is not None
    return taken(read.samples.recorded(data), places)


def within(places: Indexers, wanted: np.ndarray) -> Indexers:
    """Return the positions that some wanted sample has. The mask has an axis for each dimension."""
    kept = {}
    for axis, dim in enumerate(places):
        others = tuple(other for other in range(wanted.ndim) if other != axis)
        kept[dim] = places[dim][wanted.any(axis=others)]
    return kept


def _labelled(own: SampleAxis, other: SampleAxis) -> SampleAxis:
    """Return the axis, without a table's index if that cannot be matched to ``other``.

    An index that only counts rows matches only another table's. A MultiIndex matches another
    MultiIndex, or dates.
    """
    if isinstance(own.index, pd.MultiIndex):
        is_alike = isinstance(other.labels_along(other.dims[0]), pd.MultiIndex)
        is_label = is_alike or (own.stamps is not None and other.stamps is not None)
    else:
        is_label = bool(own.labels.coords) or other.index is not None
    return own if is_label else SampleAxis(own.labels, own.labels)


def _sample_shape(data: Input) -> tuple[int, ...]:
    return data.matrix.sources[0].shape[: data.matrix.sample_ndim]


def _taken(data: Input, places: Indexers) -> Shared:
    """Return the input restricted to the samples at these positions."""
    samples = data.samples
    matrix = data.matrix
    assert samples is not None
    for dim, along in as_slices(places, samples.labels.sizes).items():
        matrix = matrix.taken(samples.dims.index(dim), along)
    return Shared(data, matrix, samples.taken(places), places)
