"""Finds the samples of a source that an earlier output lacks, by reading only their labels."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from daskpca.errors import Message, Option
from daskpca.inputs import kind_of
from daskpca.inputs.coords import taken
from daskpca.store.earlier_outputs import EarlierOutput
from daskpca.store.tagged_json import is_cftime

_MONTH_LENGTH = len("2000-01")
_SURELY_MONTHLY = 2  # two days in a row may lie in two months


class NewSamples(NamedTuple):
    """The samples that an earlier output lacks."""

    data: Any
    dim: str
    """The dimension along which they follow the earlier samples."""
    has_forerunner: bool = False
    """Whether the data starts with a sample that is not new, and is there to show the step."""

    def through(self, apply: Callable[[Any], Any]) -> Any:
        """Apply a model's method to the data, and return its result for the new samples alone."""
        result = apply(self.data)
        return result.isel({self.dim: slice(1, None)}) if self.has_forerunner else result


def new_samples(
    data: Any, sample_dims: Sequence[Hashable], earlier: EarlierOutput
) -> NewSamples | None:
    """Return the samples whose labels the earlier output lacks, or None if it has them all."""
    if isinstance(data, xr.DataArray | xr.Dataset):
        return _new_in_field(data, sample_dims, earlier)
    if hasattr(data, "map_partitions") and data.index.name is not None:
        return _new_in_table(data, earlier)
    raise _unlabelled_error()


def _new_in_field(
    data: Any, sample_dims: Sequence[Hashable], earlier: EarlierOutput
) -> NewSamples | None:
    new_positions = {}
    for dim in sample_dims:
        if dim in data.indexes:
            earlier.require_comparable(data[dim])
            new_positions[dim] = np.flatnonzero(_are_new(data.indexes[dim], str(dim), earlier))
    if not new_positions:
        raise _unlabelled_error()
    growing = [dim for dim in new_positions if len(new_positions[dim])]
    if not growing:
        return None
    dim = growing[0]
    for other in new_positions.keys() - {dim}:
        stored = earlier.labels(str(other))
        if other in growing or stored is None or stored.nunique() != data.sizes[other]:
            raise ValueError(
                f"The source differs from {earlier.location} along both {dim!r} and {other!r}, "
                "and samples are appended along one dimension. Select the labels that the output "
                "has along the other."
            )
    new = new_positions[dim]
    if len(new) == 1 and new[0] > 0:  # one date alone does not tell a day from a month
        with_previous = np.array([new[0] - 1, new[0]])
        return NewSamples(taken(data, {dim: with_previous}), str(dim), has_forerunner=True)
    return NewSamples(taken(data, {dim: new}), str(dim))


def _new_in_table(table: Any, earlier: EarlierOutput) -> NewSamples | None:
    labels, name = table.index.compute(), str(table.index.name)
    new = labels[_are_new(labels, name, earlier)]
    if new.empty:
        return None
    return NewSamples(kind_of(table).map(functools.partial(_rows_among, new), table), name)


def _rows_among(labels: pd.Index, table: pd.DataFrame) -> pd.DataFrame:
    return table[labels.get_indexer(table.index) >= 0]


def _are_new(labels: pd.Index, name: str, earlier: EarlierOutput) -> np.ndarray:
    """Return whether the output lacks each label. New dates must all follow the stored ones."""
    stored = earlier.labels(name)
    if stored is None:
        raise ValueError(
            f"{earlier.location} has no labels named {name!r}, by which new samples are told. Give "
            "the sources and options that made it, or choose another path."
        )
    if not labels.is_unique:
        raise ValueError(
            f"The source's {name!r} repeats {labels[labels.duplicated()][0]}, so it does not tell "
            "which samples are new. Write all of the output again."
        )
    own = _comparable(labels, like=labels)
    stored = _comparable(stored, like=labels)
    is_new = ~own.isin(stored)
    if is_new.any() and (labels.dtype.kind == "M" or is_cftime(labels[0])):
        _require_later(own[is_new].min(), stored, earlier.location)
    return is_new


def _require_later(first: Any, stored: pd.Index, output: object) -> None:
    """Refuse new dates that do not go on from the stored ones."""
    new, last = (str(date).removesuffix("+00:00") for date in (first, stored.max()))
    if first < stored.max():
        raise ValueError(
            f"The source has a sample at {new}, which {output} lacks, though it goes on to {last}. "
            "Samples are appended only at the end: select those that come later, or write all of "
            "it again."
        )
    months = stored.unique().astype(str).str[:_MONTH_LENGTH]
    if len(months) > _SURELY_MONTHLY and months.is_unique and new[:_MONTH_LENGTH] in months:
        raise ValueError(
            f"{output} has one sample for a month, and that of {new} already, dated {last}. Select "
            "the months that come later, or write all of it again."
        )


def _comparable(labels: pd.Index, like: pd.Index) -> pd.Index:
    """Return labels in one form, whether they come from a source, a store or a CSV file's text."""
    if like.dtype.kind == "M":
        return pd.to_datetime(labels.astype(str), format="ISO8601", utc=True)
    if like.dtype.kind in "iuf":
        numbers = pd.Index(pd.to_numeric(labels.to_numpy()))
        return numbers.astype(np.float32) if like.dtype == np.float32 else numbers
    return pd.Index(list(map(str, labels)), dtype=object)


def _unlabelled_error() -> ValueError:
    return ValueError(
        Message(
            "The samples have no labels that tell which of them are new. Give a source with a time "
            "coordinate, or a table with one column of dates or ids for ",
            Option("keep"),
            ".",
        )
    )
