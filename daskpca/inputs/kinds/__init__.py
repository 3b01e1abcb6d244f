"""An adapter for each kind of container. A new kind is a subclass of ``Input`` and a line here."""

from typing import Any

from daskpca.inputs.kinds.arrays import ArrayInput, StoredInput
from daskpca.inputs.kinds.base import Input
from daskpca.inputs.kinds.dask_tables import DaskTableInput, MovedTableInput
from daskpca.inputs.kinds.fields import FieldInput
from daskpca.inputs.kinds.tables import ArrowInput, TableInput

KINDS: list[type[Input]] = [
    FieldInput,
    TableInput,
    MovedTableInput,
    DaskTableInput,
    ArrowInput,
    StoredInput,
    ArrayInput,
]


def kind_of(data: Any) -> type[Input]:
    """The first adapter that takes this container."""
    for kind in KINDS:
        if kind.accepts(data):
            return kind
    raise TypeError(
        f"PCA takes an array, a DataFrame, a DataArray or a Dataset, and not a "
        f"{type(data).__name__}. Open or convert it first, as with xarray.open_zarr."
    )
