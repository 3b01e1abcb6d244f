"""AnnData in all its forms, and the other containers that the command opens."""

import shutil

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, field
from scipy import sparse

import daskpca
from daskpca import PCA

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(RANDOM.gamma(0.3, 1, (80, 3)) @ RANDOM.random((3, 14))).astype(np.float32)
GENES, CELLS = [f"g{i}" for i in range(14)], [f"cell{i}" for i in range(80)]
MARKED = np.arange(14) % 3 > 0
MATRICES = {"dense": np.asarray, "csr": sparse.csr_matrix, "csc": sparse.csc_array}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:anndata", "ignore::UserWarning:zarr")


@pytest.fixture(autouse=True)
def small_chunks(set_thresholds):
    set_thresholds(strip_bytes=300)


def cells(matrix="csr", place="memory", genes=slice(None)):
    obs = pd.DataFrame({"kind": pd.Categorical(["T", "B"] * 40)}, pd.Index(CELLS, dtype=object))
    var = pd.DataFrame({"highly_variable": MARKED}, pd.Index(GENES, dtype=object)).iloc[genes]
    values = MATRICES[matrix](COUNTS[:, genes])
    data, name = (
        anndata.AnnData(values, obs, var, layers={"twice": 2 * values}),
        f"{RANDOM.integers(1e9)}",
    )
    if place == "memory":
        return data
    if place == "dask":
        return anndata.AnnData(da.from_array(values, (30, 14), asarray=False), obs, var)
    data.write_zarr(path := f"{name}.zarr") if place == "zarr" else data.write_h5ad(
        path := f"{name}.h5ad"
    )
    return (
        anndata.read_h5ad(path, backed="r")
        if place == "backed"
        else anndata.experimental.read_lazy(path)
        if place == "zarr"
        else daskpca.open(path)
    )


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("place", ["memory", "backed", "zarr", "dask", "opened"])
def test_genes_are_matched_by_name(matrix, place):
    some, expected = [9, 2, 5, 11, 3], Reference(COUNTS[:, [9, 2, 5, 11, 3]], 2, standardize=True)
    model = PCA(2, standardize=True).fit(cells(matrix, place, some))
    close(model.explained_variance_, expected.variances)
    scores = model.transform(data := cells(matrix, place))
    close(scores, expected.scores(COUNTS[:, some]), 1e-5)
    assert list(scores.index) == CELLS and list(model.patterns()) == [GENES[i] for i in some]
    rebuilt = model.denoise(data)
    close(rebuilt[:, list(model.variables_)].X, expected.denoised(COUNTS[:, some]), 1e-5)
    with pytest.raises(ValueError, match=r"lacks the column.* 'g9'"):
        model.transform(cells(matrix, place, slice(6)))


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("place", ["memory", "backed", "zarr", "dask"])
def test_scanpys_contract(matrix, place):
    data, expected = cells(matrix, place), Reference(COUNTS[:, MARKED], 3)
    assert daskpca.pp.pca(data, 3) is None
    close(data.obsm["X_pca"], expected.scores(COUNTS[:, MARKED]), 1e-5)
    close(data.varm["PCs"][MARKED], expected.components.T, 1e-6)
    assert data.obsm["X_pca"].dtype == np.float32 and not data.varm["PCs"][~MARKED].any()
    close(data.uns["pca"]["variance_ratio"], expected.variances / expected.spectrum.sum())
    assert data.uns["pca"]["params"] == {
        "zero_center": True,
        "mask_var": "highly_variable",
        "use_highly_variable": True,
    }


def test_layers_masks_keys_and_copies():
    data = cells()
    copy = daskpca.pp.pca(data, layer="twice", mask_var=None, key_added="p", copy=True)
    close(copy.uns["p"]["variance"], Reference(2 * COUNTS, 13).variances)
    assert copy.obsm["p"].shape == (80, 13) and "p" in copy.varm and not (data.obsm or data.uns)
    copy.write_h5ad("saved.h5ad")
    for options, message in [
        ({"layer": "raw"}, "no layer 'raw'"),
        ({"mask_var": "x"}, "no column of var"),
        ({"mask_var": [True]}, "each of 14"),
    ]:
        with pytest.raises(ValueError, match=message):
            daskpca.pp.pca(data, 2, **options)


def test_standardising_makes_no_more_than_a_tile_dense(monkeypatch, set_thresholds):
    set_thresholds(most_tile_rows=8, float32_values=0)
    heights, toarray = [0], sparse.csr_array.toarray
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda m, **o: (heights.append(m.shape[0]), toarray(m, **o))[1]
    )
    daskpca.pp.pca(data := cells(), 2, standardize=True)
    close(
        data.uns["pca"]["variance"],
        Reference(COUNTS[:, MARKED], 2, standardize=True).variances,
        1e-6,
    )
    assert max(heights) < 80


@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr", "cells.zarr.zip"])
def test_the_command_reads_anndata(matrix, name):
    cells(matrix).write_h5ad("cells.h5ad", compression="gzip")
    cells(matrix).write_zarr("cells.zarr")
    shutil.make_archive("cells.zarr", "zip", "cells.zarr")
    close(fitted(f"{name} -k 2")["explained_variance"], Reference(COUNTS, 2).variances)
    close(
        fitted(f"{name} -k 2 --var g7 --var g1 --var g3")["explained_variance"],
        Reference(COUNTS[:, [1, 3, 7]], 2).variances,
    )
    run(f"transform out.zarr {name} scores.csv --keep kind")
    table = pd.read_csv("scores.csv")
    assert (list(table.cell), list(table.kind)) == (CELLS, ["T", "B"] * 40)
    close(table[["pca0", "pca1"]], xr.open_zarr("out.zarr").scores, 1e-5)


@pytest.mark.parametrize("folder", [".", "sst.zarr"])
def test_zipped_zarr(folder):
    field().to_zarr("sst.zarr", consolidated=False)
    shutil.make_archive("sst", "zip", "sst.zarr" if folder == "." else ".", folder)
    close(fitted("sst.zip -k 2")["explained_variance"], Reference(field(), 2).variances)


def test_netcdf_groups():
    sea, air = field(), field(seed=1, name="t")
    groups = {"/": xr.Dataset(coords=sea.coords), "/ocean/surface": sea.to_dataset()}
    xr.DataTree.from_dict(groups).to_netcdf("one.nc")
    xr.DataTree.from_dict(groups | {"/air": air.to_dataset()}).to_netcdf("two.nc")
    for line in ("one.nc", "two.nc --var sst", "two.nc --var /ocean/surface/sst"):
        close(fitted(f"{line} -k 2 --weights area --sel lat=-90:90")["n_samples"], 24)
        close(fitted(f"{line} -k 2")["explained_variance"], Reference(sea, 2).variances)
    run("transform out.zarr two.nc scores.nc")
    assert "'air/t'" in refusal("fit two.nc other.nc -k 2")
