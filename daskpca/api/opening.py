"""``daskpca.open``: files as lazy data, just as the command reads them."""

import glob
import os
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

from dask.utils import natural_sort_key

from daskpca.errors import Message, Option
from daskpca.inputs.files import Opening, open_sources

Names = Hashable | Iterable[Hashable] | None


def open(
    *sources: Any,
    variables: Names = None,
    storage_options: Mapping[str, Any] | None = None,
    sample_dims: Names = None,
    concat_dim: Hashable | None = None,
    valid_range: Literal["mask", "ignore"] | None = None,
    keep: Names = None,
    csv_options: Mapping[str, Any] | None = None,
    layer: str | None = None,
) -> Any:
    """Open files as lazy, labelled data for any method, which reads them by the fastest path.

    Parameters
    ----------
    *sources : paths, URLs or patterns such as "sst/*.nc", or lists of these
        Zarr, NetCDF, Parquet, CSV, AnnData or .npy. Several are joined along the samples.
    variables : name or names, optional
        By default the one variable that holds data, or all the columns of a table.
    storage_options : mapping, optional
        fsspec's options for URLs.
    sample_dims : name or names, optional
        The dimensions along which files are joined; by default time.
    concat_dim : name, optional
        A new dimension along which to stack files of the same times, such as "member".
    valid_range : {"mask", "ignore"}, optional
        For values outside a variable's stated range, which are otherwise an error.
    keep : name or names, optional
        Columns of a table that are not fitted, and become the labels of its rows.
    csv_options : mapping, optional
        What a CSV file does not tell of its form, as in ``{"decimal_separator": ","}``.
    layer : str, optional
        The layer of AnnData files to use as ``X``.

    Returns
    -------
    DataArray, Dataset, Dask DataFrame, AnnData or Dask array
        For one variable, several, a table, single cells, and a matrix without names.
    """
    if valid_range not in (None, "mask", "ignore"):
        raise ValueError(Message(Option("valid_range", valid_range), ' is not "mask" or "ignore".'))
    paths = [path for source in sources for one in _listed(source) for path in matches(one)]
    if not paths:
        raise ValueError("There is nothing to open. Give at least one path or URL.")
    names = _listed(variables), _listed(sample_dims)
    how = Opening(
        *names, storage_options, valid_range, concat_dim, _listed(keep), csv_options, layer
    )
    return open_sources(paths, how)


def _listed(given: Any) -> list:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    return list(given) if several else [] if given is None else [given]


def matches(source: Any) -> list[str]:
    """As a shell expands a pattern. One that matches nothing is left for the error to name."""
    path = os.fspath(source)
    if "://" in path or (local := Path(path).expanduser()).exists():
        return [path]
    return sorted(glob.glob(str(local)), key=natural_sort_key) or [path]  # noqa: PTH207
