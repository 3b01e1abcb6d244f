"""``daskpca.open``: files as lazy data, just as the command reads them."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal

from daskpca.errors import Message, Option
from daskpca.inputs.files import Opening, open_sources
from daskpca.inputs.files.selection import Selection
from daskpca.inputs.files.store_objects import is_store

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
    sel: Mapping[Hashable, Any] | None = None,
    months: int | Iterable[int] | None = None,
) -> Any:
    """Open files as lazy, labelled data for any method, which reads them by the fastest path.

    This gives what the command reads: see :ref:`cli:sources` and :ref:`cli:selections`. Chunks of
    Zarr and of deflated NetCDF-4 are decoded straight into reused memory, on all threads. Other
    layouts go through their format's library, and give the same values.

    Parameters
    ----------
    *sources : paths, URLs, patterns, or lists of these
        Zarr, NetCDF, HDF5, GeoTIFF, Parquet, CSV, AnnData, VCF Zarr or .npy. Several are joined
        along the samples. A Zarr store may also be an object: a store, a group, a mapper or a
        session of Icechunk. A pattern may be in a URL, as ``"s3://bucket/sst/*.nc"`` is.
        See :doc:`buckets`.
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
    sel : mapping, optional
        For some coordinates a label, a list of labels or a slice, both of whose ends count, as in
        ``{"lat": slice(20, 80), "level": [500, 850]}``. Nothing else is read or costs any memory.
    months : number or numbers, optional
        Take only these months, such as ``[12, 1, 2]``.

    Returns
    -------
    DataArray, Dataset, Dask DataFrame, AnnData or Dask array
        For one variable, several, a table, single cells, and a matrix without names.
    """
    if valid_range not in (None, "mask", "ignore"):
        raise ValueError(Message(Option("valid_range", valid_range), ' is not "mask" or "ignore".'))
    selection = Selection.of(sel, months)
    given = [one for source in sources for one in _listed(source)]
    if not given:
        raise ValueError("There is nothing to open. Give at least one path or URL.")
    how = Opening(
        variables=_listed(variables),
        sample_dims=_listed(sample_dims),
        storage_options=storage_options,
        valid_range=valid_range,
        concat_dim=concat_dim,
        keep=_listed(keep),
        csv_options=csv_options,
        layer=layer,
    )
    return open_sources(given, how, selection=selection)


def _listed(given: Any) -> list:
    if given is None:
        return []
    is_one = isinstance(given, str) or is_store(given) or not isinstance(given, Iterable)
    return [given] if is_one else list(given)
