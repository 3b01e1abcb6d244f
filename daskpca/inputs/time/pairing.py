"""Two inputs as matrices of the same samples, in the same order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix
from daskpca.inputs.kinds import Input, kind_of
from daskpca.inputs.time import joining, times
from daskpca.inputs.wording import listing

_WHO = "X and Y"


class Shared(NamedTuple):
    """An input, on the samples that the other has too."""

    data: Input
    matrix: Matrix
    samples: xr.DataArray | None
    indexers: Sequence[np.ndarray] = ()
    """For each sample axis, where those lie in the input."""

    def lost_from(self, period: tuple) -> bool:
        """Whether the join has cost it any sample of this period."""
        counts = []
        for samples in (self.data.samples, self.samples):
            time = None if samples is None else times.find_time(samples)
            counts.append(0 if time is None else times.within(times.as_index(time), period).sum())
        return counts[0] > counts[1]

    def own_row(self, row: int) -> int:
        if not self.indexers:
            return row
        at = np.unravel_index(row, [len(places) for places in self.indexers])
        shape = self.data.matrix.sources[0].shape[: len(at)]
        return int(
            np.ravel_multi_index([p[i] for p, i in zip(self.indexers, at, strict=True)], shape)
        )


def paired(x: Input, y: Input) -> list[Shared]:
    """By their labels or, if either has none, by position."""
    if x.matrix.sample_ndim != y.matrix.sample_ndim:
        dims = " and ".join(f"({listing(own.layout.sample_dims)})" for own in (x, y))
        raise ValueError(f"{_WHO} have their samples along {dims}. Give both the same sample_dims.")
    x, y = x.with_known_rows(), y.with_known_rows()
    first, second = _labels(x, y), _labels(y, x)
    if first is None or second is None:
        if len({own.matrix.sources[0].shape[: x.matrix.sample_ndim] for own in (x, y)}) > 1:
            raise ValueError(
                f"{_WHO} have {x.matrix.n:,} and {y.matrix.n:,} samples, and no labels on both "
                "sides to join them by. Give both the same samples, or labels."
            )
        return [Shared(own, own.matrix, own.samples) for own in (x, y)]
    indexers = _shared(first, second)
    return [_taken(own, places) for own, places in zip((x, y), indexers, strict=True)]


def _labels(own: Input, other: Input) -> xr.DataArray | None:
    """An index that only numbers a table's rows is still a label beside another table's."""
    if own.index is None or own.samples is None or own.samples.coords or other.index is None:
        return own.samples
    return own.samples.assign_coords({own.samples.dims[0]: own.index.to_numpy()})


def paired_scores(x: Any, y: Any) -> tuple[Any, Any]:
    """Labelled scores on the samples that both have, each with its own labels."""
    if (
        not all(isinstance(own, xr.DataArray | pd.DataFrame) for own in (x, y))
        or not x.ndim == y.ndim > 1
    ):
        return x, y
    first, second = (
        kind_of(own).read(own, own.dims[:-1] if isinstance(own, xr.DataArray) else None)
        for own in (x, y)
    )
    labels: list[Any] = [_labels(first, second), _labels(second, first)]
    x, y = (
        own.iloc[at[0]]
        if isinstance(own, pd.DataFrame)
        else joining.taken(own, dict(zip(own.dims, at, strict=False)))
        for own, at in zip((x, y), _shared(*labels), strict=True)
    )
    return x, y


def _shared(first: xr.DataArray, second: xr.DataArray) -> list[list[np.ndarray]]:
    """The places of the shared samples along each axis of each."""
    second = joining.named_alike(first, second)
    if second.dims != first.dims:
        raise ValueError(
            f"{_WHO} have their samples along ({listing(first.dims)}) and "
            f"({listing(second.dims)}). Rename them alike, and give them as sample_dims."
        )
    return [list(own.values()) for own in joining.shared_samples(first, second, first.dims, _WHO)]


def _taken(data: Input, indexers: list[np.ndarray]) -> Shared:
    samples = data.samples
    assert samples is not None
    matrix, by_dim = data.matrix, dict(zip(samples.dims, indexers, strict=True))
    for dim, places in joining.quickest(by_dim, samples.sizes).items():
        matrix = matrix.taken(samples.dims.index(dim), places)
    return Shared(data, matrix, joining.taken(samples, by_dim), indexers)
