"""AnnData: in memory, backed or lazy, dense or sparse. Its genes are a table's columns."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from daskpca.engine import Matrix, dask_arrays
from daskpca.engine.sources import Source
from daskpca.errors import Message, Option
from daskpca.inputs.kinds.arrays import ArrayInput
from daskpca.inputs.kinds.base import Input, is_instance
from daskpca.inputs.kinds.tables import TableInput
from daskpca.inputs.layout import Layout
from daskpca.inputs.phrases import listing, number_type
from daskpca.inputs.result_labels import labelled_matrix
from daskpca.inputs.tables.cell_matrices import KEEP, LAYER, source_of_matrix
from daskpca.inputs.tables.columns import find_columns, wanted_places
from daskpca.numerics.arrays import Array, densify


@dataclass(frozen=True, eq=False)
class Genes:
    """Some genes of an AnnData object, from one of its layers. A view would copy or load them."""

    adata: Any
    layer: str | None = None
    mask: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class CellInput(TableInput):
    """An AnnData object, whose cells are the samples.

    Results for each cell come as pandas tables in memory, as the cells' own labels are.
    """

    adata: Any

    @staticmethod
    def accepts(data: Any) -> bool:
        return isinstance(data, Genes) or is_instance(data, "anndata", "AnnData")

    @classmethod
    def of(cls, data: Any, like: Layout | None = None) -> Input:
        genes = data if isinstance(data, Genes) else Genes(data, _layer_for(data, like))
        adata = genes.adata
        values = adata.X if genes.layer is None else adata.layers[genes.layer]
        if values is None:
            found = f"This AnnData has no X. Its layers are {_layers(adata)}: name one with "
            raise ValueError(Message(found, Option("layer"), "."))
        number_type(values.dtype, "X")
        names = pd.Index(adata.var_names)
        chosen = np.arange(len(names)) if genes.mask is None else np.flatnonzero(genes.mask)
        if like and like.columns is not None and not names[chosen].equals(like.columns):
            wanted = wanted_places(names, like.columns, like.may_lack is not None)
            chosen = np.sort(find_columns(names, like.columns[wanted], "The data"))
        source = source_of_matrix(values).with_columns(chosen)
        matrix = Matrix.of([source], lazy=isinstance(values, da.Array))
        layout = _layout(names[chosen], genes.layer or adata.uns.get(LAYER))
        return cls.labelling(layout, matrix, _cells(adata), adata)

    @classmethod
    def labelled(cls, data: Any) -> xr.DataArray:
        own = cls.of(data)
        meta = np.empty((0, 0), own.matrix.sources[0].dtype)
        values = own.matrix.arrays[0].map_blocks(densify, meta=meta)
        return labelled_matrix(values, "values", own.index, own.columns)["values"]

    def scores(self, values: Array, attrs: dict) -> pd.DataFrame:
        return super().scores(self._loaded(values), attrs)

    def per_sample(self, values: Array, name: str, attrs: dict) -> pd.Series:
        return super().per_sample(self._loaded(values), name, attrs)

    def like(self, parts: Sequence[Array]) -> Any:
        cells = pd.DataFrame(index=self.adata.obs_names)
        genes = pd.DataFrame(index=self.columns)
        layer = self.layout.fields[0].attrs.get("layer")
        uns = {LAYER: layer} if layer else None
        return type(self.adata)(parts[0], obs=cells, var=genes, uns=uns)

    def _loaded(self, values: Array) -> np.ndarray:
        return dask_arrays.loaded([values], self.matrix.machine())[0]

    @classmethod
    def to_xarray(cls, result: Any, name: str) -> xr.Dataset:
        return labelled_matrix(result.X, name, result.obs_names, result.var_names)


class BackedSparseInput(ArrayInput):
    """The sparse ``X`` of a backed AnnData by itself, which has no labels."""

    @staticmethod
    def accepts(data: Any) -> bool:
        return is_instance(data, "anndata.abc", "CSRDataset", "CSCDataset")

    @classmethod
    def source(cls, data: Any) -> tuple[Source, bool]:
        return source_of_matrix(data), False


def _layout(genes: pd.Index, layer: str | None) -> Layout:
    """Return a layout with the genes as columns. It records the layer, to take that of new data."""
    layout = Layout.of_table(genes)
    if layer in (None, "X"):
        return layout
    field = dataclasses.replace(layout.fields[0], attrs={"layer": layer})
    return dataclasses.replace(layout, fields=(field,))


def _layer_for(adata: Any, model: Layout | None) -> str | None:
    """Return the layer that a model was fitted on; None for ``X``, or if the user chose one."""
    layer = model.fields[0].attrs.get("layer") if model else None
    if layer is None or LAYER in adata.uns:
        return None
    if layer not in adata.layers:
        found = (
            f"The model was fitted on the layer {layer!r}, and the data's layers are "
            f"{_layers(adata)}. Give it that layer, or open it with the one to use, as with "
        )
        raise ValueError(Message(found, Option("layer", "X"), "."))
    return layer


def _layers(adata: Any) -> str:
    return listing(name for name in adata.layers if name is not None)  # None stands for X


def _cells(adata: Any) -> pd.DataFrame:
    """Return a table without columns, indexed by the cells' names and their kept ``obs``."""
    index = pd.Index(adata.obs_names)
    kept = list(adata.uns.get(KEEP, ()))
    if kept:
        levels = [index, *(adata.obs[name].array for name in kept)]
        index = pd.MultiIndex.from_arrays(levels, names=[index.name or "cell", *kept])
    return pd.DataFrame(index=index)
