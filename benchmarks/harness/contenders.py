"""What is timed. Each function imports and prepares what it needs, and returns the work.

The work gives the variances, if it finds any.
"""

from collections.abc import Callable
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import zarr

from benchmarks.datasets import fields
from benchmarks.datasets.fields import Daily
from benchmarks.datasets.matrices import K
from benchmarks.datasets.topics import Cells

Work = Callable[[], np.ndarray | None]


def daskpca(path: Path, solver: str = "auto", memory: str | None = None) -> Work:
    from daskpca import PCA

    dask.config.set({"daskpca.memory": memory})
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


def daskpca_field(field: Daily, by_xarray: bool = False) -> Work:
    import daskpca

    model = daskpca.PCA(fields.K, weights="coslat", anomalies="month")
    opened = field.open if by_xarray else lambda: daskpca.open(field.sources)
    return lambda: model.fit(opened()).explained_variance_


def by_hand(field: Daily) -> Work:
    from sklearn.decomposition import PCA

    model = PCA(fields.K, random_state=0, copy=False)
    return lambda: model.fit(fields.anomalies_by_hand(field.open().load())).explained_variance_


def xeofs_field(field: Daily) -> Work:
    from xeofs.single import EOF

    def work() -> np.ndarray:
        months = field.open().load().groupby("time.month")
        model = EOF(n_modes=fields.K, use_coslat=True, random_state=0)
        return (
            model.fit((months - months.mean()).drop_vars("month"), "time").explained_variance().data
        )

    return work


def daskpca_cells(cells: Cells) -> Work:
    from daskpca import PCA

    cells.lazy()
    return lambda: PCA(cells.k).fit(cells.lazy()).explained_variance_


def scanpy_cells(cells: Cells) -> Work:
    import scanpy as sc

    def variances(values: da.Array) -> np.ndarray:
        data = sc.AnnData(values)
        sc.pp.pca(data, n_comps=cells.k, svd_solver="covariance_eigh")
        return data.uns["pca"]["variance"]

    variances(cells.lazy()[:2000])  # compiles its kernels
    return lambda: variances(cells.lazy())
