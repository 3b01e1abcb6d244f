"""Moves chunks to the GPU, where the solvers then summarise them."""

import functools
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from daskpca.engine import Machine
from daskpca.errors import require
from daskpca.inputs import cf
from daskpca.inputs.kinds.dask_tables import DaskTableInput, MovedFrame
from daskpca.inputs.storage import stored_arrays
from daskpca.numerics.arrays import Array, OnWorkersGpu, as_matrix


def to_gpu(data: Any) -> Any:
    """The same data, with each chunk sent to the GPU as it is read.

    The solvers then work on the GPU. Fitted attributes stay NumPy, and scores are CuPy. The
    ``gpu`` extra installs CuPy for CUDA 12; any other CuPy does as well.

    Parameters
    ----------
    data : Dask array, Dask DataFrame, DataArray or Dataset
        The data to fit or to project.

    Returns
    -------
    the same kind of container, with CuPy chunks
        A Dask DataFrame cannot hold those. It is marked instead: ``fit`` moves its values, and
        the other methods work on the CPU.
    """
    return moved(data, not Machine.detect().shares_this_gpu)


def moved(data: Any, to_workers: bool) -> Any:
    """Return the data with its chunks bound for a GPU.

    With ``to_workers`` the GPUs are a cluster's, and this process needs neither one nor CuPy.
    """
    if not to_workers:
        require("cupy", "gpu")
    if DaskTableInput.accepts(data):
        return MovedFrame(data, functools.partial(moved, to_workers=to_workers))
    if isinstance(data, xr.Dataset):
        numeric = [
            name for name in cf.features(cf.with_grid(data)) if data[name].dtype.kind in "biuf"
        ]
        return data.assign({name: moved(data[name], to_workers) for name in numeric})
    if isinstance(data, xr.DataArray):
        decoded = stored_arrays.lazily_decoded(data, data.dims[:1])
        return decoded.copy(deep=False, data=moved(decoded.data, to_workers))
    if not isinstance(data, da.Array):
        raise TypeError(
            f"Only a Dask array or DataFrame, a DataArray or a Dataset can go to the GPU, not a "
            f"{type(data).__name__}. Convert it to one of these."
        )
    empty = np.empty((0,) * data.ndim, data.dtype.newbyteorder("="))
    meta = empty.view(OnWorkersGpu) if to_workers else require("cupy", "gpu").asarray(empty)
    return data.map_blocks(_upload, meta=meta)


def _upload(chunk: np.ndarray) -> Array:
    return require("cupy", "gpu").asarray(as_matrix(chunk, chunk.shape))
