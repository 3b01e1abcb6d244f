"""Opens AnnData files and stores as one AnnData, with lazy matrices and only the labels wanted."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from daskpca.engine.sources import Source
from daskpca.errors import Message, Option, require
from daskpca.inputs.files.formats import Found, naming
from daskpca.inputs.files.remote.anndata_matrices import source_of_remote
from daskpca.inputs.files.tables.column_choice import Columns
from daskpca.inputs.phrases import listing
from daskpca.inputs.tables.cell_matrices import KEEP, LAYER, JoinedCells, source_of_element
from daskpca.inputs.tables.columns import find_columns


def open_cells(sources: Sequence[Found], columns: Columns, layer: str | None) -> Any:
    """Return an AnnData of the files' cells in turn, with the genes in the order of the first.

    It has the layers that all the files have. Its ``X`` is theirs, or the ``layer`` that is named.
    """
    anndata = require("anndata", "anndata")
    files = [_File.of(source, columns.keep) for source in sources]
    genes = _chosen_genes(files, columns.among(files[0].genes))
    gene_columns = [file.columns_of(genes) for file in files]
    shared = [name for name in files[0].matrices if all(name in file.matrices for file in files)]
    if layer is not None or not shared:
        for file in files:
            file.require_matrix(layer or "X")
    matrices = {name: _joined_matrix(files, name, gene_columns) for name in shared}
    notes = {KEEP: list(columns.keep), LAYER: layer}
    with warnings.catch_warnings():
        # Barcodes repeat from one experiment to the next, and no result is joined by them.
        warnings.filterwarnings("ignore", "Observation names are not unique")
        return anndata.AnnData(
            matrices.get(layer or "X"),
            obs=_joined_cells(files),
            var=pd.DataFrame(index=genes),
            uns={key: note for key, note in notes.items() if note},
            layers={name: matrix for name, matrix in matrices.items() if name != "X"},
        )


@dataclass(frozen=True, eq=False)
class _File:
    """An open file or store, of which only labels have been read."""

    source: Found
    cells: pd.DataFrame
    """The index of ``obs``, with those of its columns that are kept."""
    genes: pd.Index
    matrices: dict[str, Any]
    """The layers by their names, and "X"."""

    @classmethod
    def of(cls, source: Found, keep: Sequence[str]) -> "_File":
        """Open a source, and read the names of its genes and the labels of its cells."""
        with naming(source):
            root: Any = source.node
            if root is None:
                file = source.remote.open() if source.remote else source.location.root
                root = require("h5py", "anndata").File(file)
            matrices = {name: root["layers"][name] for name in root.get("layers", ())}
            if "X" in root:
                matrices["X"] = root["X"]
            return cls(
                source,
                _read_labels(root["obs"], keep),
                _read_labels(root["var"], ()).index,
                matrices,
            )

    def source_of(self, name: str) -> Source:
        """Return the source of chunks for one of the matrices."""
        place = self.source.place
        if place is not None and place.url is None:
            return source_of_element(self.matrices[name])
        return source_of_remote(self.matrices[name], self.source.remote)

    def columns_of(self, genes: pd.Index) -> np.ndarray:
        """Return the number of the file's column for each of these genes."""
        if self.genes.equals(genes):
            return np.arange(len(genes))
        return find_columns(self.genes, genes, str(self.source))

    def require_matrix(self, name: str) -> None:
        """Refuse a file that lacks this layer, or "X"."""
        if name not in self.matrices:
            what = "X" if name == "X" else f"layer {name!r}"
            found = f"{self.source} has no {what}. It has {listing(self.matrices)}: name one with "
            raise ValueError(Message(found, Option("layer"), "."))


def _read_labels(group: Any, names: Sequence[str]) -> pd.DataFrame:
    """Read the named columns of ``obs`` or ``var``, with its index."""
    lacking = [name for name in names if name not in group]
    if lacking:
        present = map(str, group.attrs["column-order"])
        raise ValueError(f"obs has no column {listing(lacking)}. It has {listing(present)}.")
    read = require("anndata.io", "anndata").read_elem
    key = group.attrs["_index"]
    index = pd.Index(read(group[key]), name=None if key == "_index" else key)
    return pd.DataFrame({name: read(group[name]) for name in names}, index)


def _chosen_genes(files: Sequence[_File], named: Sequence[str]) -> pd.Index:
    """Return the ``named`` genes or else all genes, which every file must then share."""
    first = files[0]
    if named:
        return first.genes[np.sort(first.columns_of(pd.Index(named)))]
    for other in files[1:]:
        for has, lacks in ((first, other), (other, first)):
            extra = has.genes.difference(lacks.genes, sort=False)
            if len(extra):
                raise ValueError(
                    Message(
                        f"{lacks.source} lacks {len(extra)} of the genes in {has.source}: ",
                        f"{listing(extra, 5)}. Name the genes to fit with ",
                        Option("variables"),
                        ", or give the files the same genes.",
                    )
                )
    return first.genes


def _joined_matrix(
    files: Sequence[_File], name: str, gene_columns: Sequence[np.ndarray]
) -> da.Array:
    """Return each file's matrix of this name, one below another, as a lazy array."""
    joined = JoinedCells([file.source_of(name) for file in files], gene_columns)
    return joined.lazy(joined.chunks([0]))


def _joined_cells(files: Sequence[_File]) -> pd.DataFrame:
    """Return the files' tables of cells as one. Categorical columns stay so if the files differ."""
    cells = pd.concat([file.cells for file in files])
    categories = files[0].cells.select_dtypes("category")
    return cells.astype(dict.fromkeys(categories, "category"))
