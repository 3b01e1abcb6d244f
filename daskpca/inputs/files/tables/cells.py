"""An AnnData file or store, with its matrix lazy and only the labels that are wanted."""

from typing import Any

import numpy as np
import pandas as pd
import zarr

from daskpca.errors import require
from daskpca.inputs.files.formats import naming
from daskpca.inputs.files.location import Location
from daskpca.inputs.files.tables.column_choice import Columns
from daskpca.inputs.tables.cell_matrices import KEEP, SparseGroup
from daskpca.inputs.tables.columns import find_columns
from daskpca.inputs.wording import listing


def open_cells(source: Location, columns: Columns) -> Any:
    anndata = require("anndata", "anndata")
    with naming(source):
        root = (
            require("h5py", "anndata").File(source.root)
            if source.url is None and source.is_file()
            else zarr.open_group(source.zarr_store(read_only=True), mode="r")
        )
        if "X" not in root:
            raise ValueError(f"{source} has no X. Fit one of its layers with daskpca.pp.pca.")
        cells, genes = _labels(root["obs"], columns.keep), _labels(root["var"], ())
        chosen = np.arange(len(genes))
        if columns.fitted and list(columns.fitted) != list(genes.index):
            chosen = np.sort(find_columns(genes.index, pd.Index(columns.fitted), str(source)))
        uns = {KEEP: list(columns.keep)} if columns.keep else None
        return anndata.AnnData(
            _matrix(root["X"], chosen), obs=cells, var=genes.iloc[chosen], uns=uns
        )


def _labels(group: Any, names: Any) -> pd.DataFrame:
    read, index = require("anndata.io", "anndata").read_elem, group.attrs["_index"]
    if lacking := [name for name in names if name not in group]:
        raise ValueError(
            f"obs has no column {listing(lacking)}. It has {listing(group.attrs['column-order'])}."
        )
    labels = pd.Index(read(group[index]), name=None if index == "_index" else index)
    return pd.DataFrame({name: read(group[name]) for name in names}, labels)


def _matrix(element: Any, genes: np.ndarray) -> Any:
    if hasattr(element, "dtype"):
        dense = require("anndata.experimental", "anndata").read_elem_lazy(element)
        dense = dense.rechunk({0: "auto"}) if not element.chunks else dense
        return dense if len(genes) == dense.shape[1] else dense[:, genes]
    source = SparseGroup(element).with_columns(genes)
    return source.lazy(source.chunks([0]))
