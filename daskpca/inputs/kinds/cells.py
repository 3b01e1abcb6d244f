"""AnnData: in memory, backed or lazy, dense or sparse. Its genes are a table's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix, collections
from daskpca.inputs.export import labelled_matrix
from daskpca.inputs.kinds.base import Input, is_instance
from daskpca.inputs.kinds.tables import TableInput
from daskpca.inputs.layout import Layout
from daskpca.inputs.tables.cell_matrices import KEEP, source_of_matrix
from daskpca.inputs.tables.columns import find_columns
from daskpca.inputs.wording import number_type
from daskpca.numerics.arrays import Array, densify


@dataclass(frozen=True, eq=False)
class Genes:
    """Some genes of an AnnData object, from one of its layers. A view would copy or load them."""

    adata: Any
    layer: str | None = None
    mask: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class CellInput(TableInput):
    """What is made for each cell comes as pandas tables, in memory as the cells' own labels are."""

    adata: Any

    @staticmethod
    def accepts(data: Any) -> bool:
        return isinstance(data, Genes) or is_instance(data, "anndata", "AnnData")

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        genes = data if isinstance(data, Genes) else Genes(data)
        values = genes.adata.X if genes.layer is None else genes.adata.layers[genes.layer]
        if values is None:
            raise ValueError("This AnnData has no X. Set it, or give daskpca.pp.pca a layer.")
        number_type(values.dtype, "X")
        names = pd.Index(genes.adata.var_names)
        chosen = np.arange(len(names)) if genes.mask is None else np.flatnonzero(genes.mask)
        if like and like.columns is not None and not names[chosen].equals(like.columns):
            chosen = np.sort(find_columns(names, like.columns, "The data"))
        matrix = Matrix.of(
            [source_of_matrix(values).with_columns(chosen)], lazy=isinstance(values, da.Array)
        )
        return cls.labelling(
            Layout.of_table(names[chosen]), matrix, _cells(genes.adata), genes.adata
        )

    @classmethod
    def labelled(cls, data: Any) -> xr.DataArray:
        own = cls.of(data)
        values = own.matrix.arrays[0].map_blocks(
            densify, meta=np.empty((0, 0), own.matrix.sources[0].dtype)
        )
        return labelled_matrix(values, "values", own.index, own.columns)["values"]

    def scores(self, values: Array, attrs: dict) -> pd.DataFrame:
        return super().scores(self._loaded(values), attrs)

    def per_sample(self, values: Array, name: str, attrs: dict) -> pd.Series:
        return super().per_sample(self._loaded(values), name, attrs)

    def like(self, parts: Sequence[Array]) -> Any:
        genes = pd.DataFrame(index=self.columns)
        return type(self.adata)(parts[0], obs=pd.DataFrame(index=self.adata.obs_names), var=genes)

    def _loaded(self, values: Array) -> np.ndarray:
        return collections.loaded([values], self.matrix.machine())[0]

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        return labelled_matrix(result.X, name, result.obs_names, result.var_names)


def _cells(adata: Any) -> pd.DataFrame:
    """No columns, and an index of the cells' names and of whatever is kept with them."""
    index = pd.Index(adata.obs_names)
    if kept := [adata.obs[name].array for name in adata.uns.get(KEEP, ())]:
        index = pd.MultiIndex.from_arrays(
            [index, *kept], names=[index.name or "cell", *adata.uns[KEEP]]
        )
    return pd.DataFrame(index=index)
