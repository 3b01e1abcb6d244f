"""``pp.pca`` with scanpy's parameters, and what scanpy's later steps rely on."""

import importlib.util

import anndata
import numpy as np
import pandas as pd
import pytest
from labelled import Reference, close, correlated
from scipy import sparse

import daskpca

X = correlated(30, 6)
LATENT = correlated(30, 4) ** 2
MARKED = np.array([True, False, True, True, False, True])


def cells():
    var = pd.DataFrame({"highly_variable": MARKED, "other": ~MARKED}, list("abcdef"))
    return anndata.AnnData(
        sparse.csr_matrix(X), var=var, layers={"twice": 2 * X}, obsm={"latent": LATENT}
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True},
        {"whiten": True},
        {"weights": np.arange(1.0, 5)},
        {"standardize": True, "whiten": True, "weights": np.arange(1.0, 5)},
        {"standardize": True, "zero_center": False},
    ],
    ids=str,
)
def test_the_loadings_project_as_ingest_does(options):
    daskpca.pp.pca(adata := cells(), 2, dtype="float64", **options)
    mean = X.mean(0) if adata.uns["pca"]["params"]["zero_center"] else 0
    close((X - mean) @ adata.varm["PCs"], adata.obsm["X_pca"])
    assert adata.obsm["X_pca"].dtype == np.float64


def test_the_unit_vectors_of_standardised_genes():
    adata = daskpca.pp.pca(cells(), 2, standardize=True, copy=True)
    expected = Reference(X[:, MARKED], 2, standardize=True)
    close(adata.uns["pca"]["components"][MARKED], expected.components.T)
    close(adata.obsm["X_pca"], expected.scores(X[:, MARKED]), 1e-5)


@pytest.mark.parametrize(
    ("options", "values", "record"),
    [
        ({"mask": "var.other"}, X[:, ~MARKED], {"mask_var": "other"}),
        ({"mask": None, "use": "X", "rng": np.random.default_rng(1)}, X, {"mask_var": None}),
        ({"mask": ~MARKED, "rng": 3}, X[:, ~MARKED], {}),
        ({"use": "layers.twice"}, 2 * X[:, MARKED], {"layer": "twice"}),
        ({"use": "obsm.latent"}, LATENT, {"obsm": "latent", "mask_var": None}),
        ({"obsm": "latent"}, LATENT, {"obsm": "latent"}),
    ],
)
def test_what_is_fitted(options, values, record):
    adata, expected = cells(), Reference(values, 2)
    daskpca.pp.pca(adata, 2, **options)
    close(adata.obsm["X_pca"], expected.scores(values), 1e-5)
    assert {key: adata.uns["pca"]["params"][key] for key in record} == record
    assert ("PCs" in adata.varm) != ("obsm" in record)
    if "obsm" in record:
        close(adata.uns["pca"]["components"], expected.components.T)


@pytest.mark.parametrize(
    ("out", "keys"),
    [
        ("obsm.p", (["p"], ["p"], ["p"])),
        ({"embedding": "obsm.p"}, (["p"], [], ["p"])),
        ({"embedding": "obsm.X_pca", "loadings": "varm.q"}, (["X_pca"], ["q"], ["pca"])),
        (True, ([], [], [])),
    ],
)
def test_where_the_results_go(out, keys):
    adata = cells()
    del adata.obsm["latent"]
    result = daskpca.pp.pca(adata, 2, out=out)
    assert (list(adata.obsm), list(adata.varm), list(adata.uns)) == keys
    scores = result.embedding if out is True else adata.obsm[keys[0][0]]
    close(scores, Reference(X[:, MARKED], 2).scores(X[:, MARKED]), 1e-5)


@pytest.mark.skipif(not importlib.util.find_spec("anndata.acc"), reason="needs anndata 0.13")
def test_accessors():
    from anndata.acc import A

    adata = cells()
    daskpca.pp.pca(adata, 2, use=A.layers["twice"], mask=A.var["other"], out=A.obsm["p"])
    close(adata.uns["p"]["variance"], Reference(2 * X[:, ~MARKED], 2).variances)
    assert adata.uns["p"]["params"]["mask_var"] == "other"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use": "twice"}, 'use must name "X" or "layers.KEY"'),
        ({"use": "X.twice"}, 'use must name "X" or "layers.KEY"'),
        ({"use": "obsm.umap"}, "no array in obsm named 'umap'"),
        ({"use": "X", "layer": "twice"}, "only one of use"),
        ({"obsm": "latent", "mask": MARKED}, "A mask chooses genes"),
        ({"mask": MARKED, "mask_var": MARKED}, "only one of mask"),
        ({"out": "varm.p"}, 'out must name "obsm.KEY"'),
        ({"out": {"loadings": "varm.p"}}, 'must have "embedding"'),
    ],
)
def test_parameters_at_odds(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        daskpca.pp.pca(cells(), 2, **options)
