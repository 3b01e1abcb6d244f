"""What is timed. Each takes the path of a store, and returns the variances if it finds any."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import zarr

from benchmarks.data import K

Work = Callable[[], np.ndarray | None]

# Each function imports and prepares what it needs, and returns the work that is timed.


def daskpca(path: Path, solver: str = "auto") -> Work:
    from daskpca import PCA

    return lambda: PCA(K, solver=solver).fit(da.from_zarr(path)).explained_variance_


def daskpca_transform(path: Path) -> Work:
    from daskpca import PCA

    model = PCA(K).fit(zarr.open_array(path)[:1000])

    def work() -> None:
        model.transform(da.from_zarr(path)).compute()

    return work


def dask_ml(path: Path, svd_solver: str = "auto") -> Work:
    from dask_ml.decomposition import PCA

    model = PCA(K, svd_solver=svd_solver, random_state=0)
    return lambda: model.fit(da.from_zarr(path)).explained_variance_


def xeofs(path: Path) -> Work:
    import xarray as xr
    from xeofs.single import EOF

    def work() -> np.ndarray:
        values = da.from_zarr(path)
        coords = {"time": np.arange(values.shape[0]), "x": np.arange(values.shape[1])}
        model = EOF(n_modes=K, random_state=0).fit(xr.DataArray(values, coords), dim="time")
        return model.explained_variance().to_numpy()

    return work


def scanpy(path: Path) -> Work:
    import scanpy as sc

    def work() -> np.ndarray:
        data = sc.AnnData(da.from_zarr(path))
        sc.pp.pca(data, n_comps=K, svd_solver="covariance_eigh")
        return data.uns["pca"]["variance"]

    return work


def scikit_learn(path: Path) -> Work:
    from sklearn.decomposition import PCA

    return lambda: PCA(K, random_state=0).fit(zarr.open_array(path)[:]).explained_variance_


def plain_read(path: Path) -> Work:
    def work() -> None:
        values = da.from_zarr(path)
        values.map_blocks(lambda chunk: chunk[:1, :1].copy(), chunks=(1, 1), dtype="f4").compute()

    return work


def float64_product(path: Path) -> Work:
    """AᵀA of as many rows as the store has, from memory, on all cores."""
    n, p = zarr.open_array(path).shape
    block = np.random.default_rng(0).standard_normal((min(n, 10**7 // p), p))

    def work() -> None:
        for top in range(0, n, len(block)):
            rows = block[: n - top]
            _ = rows.T @ rows

    return work


CONTENDERS: dict[str, Callable[[Path], Work]] = {
    "daskpca": daskpca,
    "daskpca tsqr": partial(daskpca, solver="tsqr"),
    "daskpca transform": daskpca_transform,
    "dask-ml": dask_ml,
    "dask-ml exact": partial(dask_ml, svd_solver="full"),
    "xeofs": xeofs,
    "scanpy": scanpy,
    "scikit-learn": scikit_learn,
    "read": plain_read,
    "product": float64_product,
}
