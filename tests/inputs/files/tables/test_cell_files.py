"""Several AnnData files as one source, their layers, and their matrices by themselves."""

import pickle
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close
from numpy.testing import assert_array_equal
from scipy import sparse

import daskpca
from daskpca import PCA
from daskpca.inputs.tables import cell_matrices

COUNTS = np.random.default_rng(0).poisson(np.linspace(0.3, 4, 7), (40, 7)).astype(np.float32)
LOGS = np.log1p(COUNTS)
GENES = np.array([f"g{i}" for i in range(7)], dtype=object)
SHUFFLED = [4, 0, 6, 2, 1, 5, 3]
MATRICES = {"dense": np.asarray, "csr": sparse.csr_matrix, "csc": sparse.csc_matrix}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:anndata", "ignore::UserWarning:zarr")


@pytest.fixture(autouse=True)
def small_chunks(set_thresholds):
    set_thresholds(strip_bytes=200)


def save(name, rows=slice(None), matrix="csr", genes=slice(None), dtype=np.float32):
    """The barcodes start anew in each file."""
    make = MATRICES[matrix]
    counts = COUNTS[rows, genes]
    barcodes = pd.Index([f"c{i}" for i in range(len(counts))], dtype=object)
    plates = pd.Categorical(pd.Index([name[0]] * len(counts), dtype=object))
    adata = anndata.AnnData(
        make(counts.astype(dtype)),
        pd.DataFrame({"plate": plates}, barcodes),
        pd.DataFrame(index=pd.Index(GENES[genes], dtype=object)),
        layers={"logs": make(LOGS[rows, genes])},
    )
    if name.endswith(".zarr"):
        adata.write_zarr(name)
    else:
        adata.write_h5ad(name)
    return name


@pytest.mark.parametrize("genes", [slice(None), SHUFFLED], ids=["in order", "shuffled"])
@pytest.mark.parametrize(
    "matrices", [("csr", "csr"), ("dense", "dense"), ("csc", "csc"), ("dense", "csr")], ids=str
)
def test_files_are_joined_along_the_cells(matrices, genes):
    first = save("a.h5ad", slice(20), matrices[0], dtype=np.int16)
    second = save("b.zarr", slice(20, None), matrices[1], genes)
    adata, model, expected = daskpca.open(first, second, keep="plate"), PCA(2), Reference(COUNTS, 2)
    scores = model.fit_transform(adata)
    close(model.explained_variance_, expected.variances)
    close(scores, expected.scores(COUNTS), 1e-5)
    assert list(scores.index) == [(f"c{i}", plate) for plate in "ab" for i in range(20)]
    across_files = pickle.loads(pickle.dumps(adata.X))[18:23, 1:4].compute()
    assert_array_equal(sparse.csr_array(across_files).toarray(), COUNTS[18:23, 1:4])


def test_a_folder_is_opened_without_reading_a_matrix_and_then_read_once(monkeypatch):
    Path("plates").mkdir()
    save("plates/1.h5ad", slice(15))
    save("plates/2.h5ad", slice(15, 15))
    save("plates/3.h5ad", slice(15, None), genes=SHUFFLED)
    heights, read = [], cell_matrices.SparseGroup.__getitem__

    def counting(source, region):
        values = read(source, region)
        heights.append(values.shape[0])
        return values

    monkeypatch.setattr(cell_matrices.SparseGroup, "__getitem__", counting)
    run("fit plates out.zarr -k 2 --dry-run")
    assert sum(heights) == 0
    run("fit plates out.zarr -k 2")
    assert sum(heights) == 40
    close(xr.open_zarr("out.zarr").scores, Reference(COUNTS, 2).scores(COUNTS), 1e-5)


@pytest.mark.parametrize("files", ["a.h5ad b.h5ad", "b.h5ad a.h5ad"])
def test_files_with_different_genes(files):
    save("a.h5ad", slice(20))
    save("b.h5ad", slice(20, None), genes=[5, 1, 2, 0, 4, 6])
    message = refusal(f"fit {files} out.zarr -k 2")
    assert all(part in message for part in ("b.h5ad lacks 1 of the genes", "'g3'", "--var"))
    variances = fitted(f"{files} -k 2 --var g0 --var g5 --var g2 --keep plate")[
        "explained_variance"
    ]
    close(variances, Reference(COUNTS[:, [0, 2, 5]], 2).variances)


def test_a_model_of_a_layer_takes_that_layer_of_new_data():
    expected = Reference(LOGS, 2)
    close(fitted(f"{save('a.h5ad')} -k 2 --layer logs")["explained_variance"], expected.variances)
    run("transform out.zarr a.h5ad scores.npy")
    close(np.load("scores.npy"), expected.scores(LOGS), 1e-5)
    adata = anndata.read_h5ad("a.h5ad")
    close(PCA.from_zarr("out.zarr").transform(adata), expected.scores(LOGS), 1e-5)

    adata.X = adata.layers.pop("logs")
    adata.write_h5ad("b.h5ad")
    assert "--layer X" in refusal("transform out.zarr b.h5ad other.npy")
    run("transform out.zarr b.h5ad other.npy --layer X")
    close(np.load("other.npy"), expected.scores(LOGS), 1e-5)
    assert "b.h5ad has no layer 'logs'" in refusal("fit a.h5ad b.h5ad x.zarr -k 2 --layer logs")
    assert "Leave out --layer" in refusal("fit other.npy x.zarr -k 1 --layer logs")


def test_no_center():
    squares = np.linalg.svd(COUNTS.astype(float), compute_uv=False)[:2] ** 2
    close(fitted(f"{save('a.h5ad')} -k 2 --no-center")["explained_variance"], squares / 39)


@pytest.mark.parametrize("matrix", MATRICES)
def test_the_matrix_of_a_backed_object(matrix):
    values = anndata.read_h5ad(save("a.h5ad", matrix=matrix), backed="r").X
    model, expected = PCA(2), Reference(COUNTS, 2)
    close(model.fit_transform(values), expected.scores(COUNTS), 1e-5)
    close(model.transform(values), expected.scores(COUNTS), 1e-5)
    close(model.denoise(values), expected.denoised(COUNTS), 1e-5)
