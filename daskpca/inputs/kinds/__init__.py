"""An adapter for each kind of container. A new kind is a subclass of ``Input`` and a line here."""

from typing import Any

from daskpca.inputs.kinds.anndata_objects import BackedSparseInput, CellInput
from daskpca.inputs.kinds.arrays import ArrayInput, StoredInput
from daskpca.inputs.kinds.base import Input
from daskpca.inputs.kinds.columnar import ArrowInput, PolarsInput
from daskpca.inputs.kinds.dask_tables import DaskTableInput, MovedTableInput
from daskpca.inputs.kinds.fields import FieldInput
from daskpca.inputs.kinds.kept_tables import KeptFrameInput
from daskpca.inputs.kinds.streams import ArrowDatasetInput, LazyPolarsInput, OpenedInput
from daskpca.inputs.kinds.tables import TableInput

KINDS: list[type[Input]] = [
    FieldInput,
    TableInput,
    KeptFrameInput,
    MovedTableInput,
    OpenedInput,
    DaskTableInput,
    ArrowInput,
    ArrowDatasetInput,
    PolarsInput,
    LazyPolarsInput,
    CellInput,
    BackedSparseInput,
    StoredInput,
    ArrayInput,
]


def kind_of(data: Any) -> type[Input]:
    """Return the first adapter that accepts this container."""
    for kind in KINDS:
        if kind.accepts(data):
            return kind
    raise TypeError(
        "PCA takes an array (NumPy, sparse, Dask, Zarr, HDF5), a DataFrame or table (pandas, Dask, "
        "Polars, Arrow), a DataArray, a Dataset or an AnnData, and not a "
        f"{type(data).__name__}. Convert it, or open files with daskpca.open."
    )
