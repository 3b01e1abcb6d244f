import subprocess
import sys
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import sparse as pydata
from references import SOLVERS, assert_right, reference
from scipy import sparse

from daskpca import PCA
from daskpca.numerics.sparse import products

FORMATS = {
    "csr_array": sparse.csr_array,
    "csc_array": sparse.csc_array,
    "csr_matrix": sparse.csr_matrix,
    "csc_matrix": sparse.csc_matrix,
    "pydata": pydata.COO.from_numpy,
}


def mostly_zeros():
    random = np.random.default_rng(0)
    X = random.poisson(0.03, (300, 80)) * np.linspace(5, 1, 80)
    X[:, 3] = 1e8 + random.standard_normal(300)  # implicit centring alone would cancel here
    X[:, 4], X[:, 5] = 7, 0
    return X


X = mostly_zeros()


def check(data, solver, standardize):
    model = PCA(4, solver=solver, standardize=standardize).fit(data)
    expected = reference(X, standardize=standardize)
    assert_right(model, expected)
    scores = expected.matrix @ model.components_.T
    np.testing.assert_allclose(model.transform(data), scores, atol=1e-7)
    errors = ((expected.matrix - scores @ model.components_) ** 2).sum(axis=1)
    np.testing.assert_allclose(model.reconstruction_error(data), errors, rtol=1e-6)
    np.testing.assert_allclose(model.denoise(data), model.denoise(X), atol=1e-7)
    np.testing.assert_allclose(model.correlation(data), model.correlation(X), atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("chunks", [None, (70, 80), (70, 30), (300, 10)])
def test_every_solver_equals_the_dense_result(solver, chunks):
    data = (
        sparse.csr_array(X)
        if chunks is None
        else da.from_array(X, chunks).map_blocks(sparse.csr_array)
    )
    check(data, solver, standardize=chunks != (70, 80))


@pytest.mark.parametrize("convert", FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("lazy", [False, True])
def test_every_format(convert, lazy):
    check(da.from_array(X, (70, 50)).map_blocks(convert) if lazy else convert(X), "krylov", True)


def test_repeated_entries_add_up_and_stay_as_they_were():
    whole = sparse.csr_array(X / 2)
    halves = sparse.csr_array(
        (np.repeat(whole.data, 2), np.repeat(whole.indices, 2), 2 * whole.indptr), X.shape
    )
    assert_right(PCA(4, standardize=True).fit(halves), reference(X, standardize=True))
    assert halves.nnz == 2 * whole.nnz


def test_a_stored_gap_is_refused_with_its_place():
    gappy = X.copy()
    gappy[200, 9] = np.nan
    with pytest.raises(ValueError, match="row 200, column 9"):
        PCA(2).fit(sparse.csr_array(gappy))


def test_the_matrix_is_never_made_dense():
    n, p = 40_000, 20_000
    matrix = sparse.random_array((n, p), density=1e-4, format="csr", rng=0)
    matrix = sparse.csr_array(matrix.multiply(1 + 100 * 0.8 ** np.arange(p)))
    tracemalloc.start()
    scores = PCA(2).fit_transform(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.shape == (n, 2)
    assert peak < n * p / 4


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_compiled_products_equal_numpys(dtype, index_type, set_thresholds):
    set_thresholds(compiled_multiplications=0)
    random = np.random.default_rng(0)
    dense = (random.poisson(0.2, (2_500, 300)) * random.random(300)).astype(dtype)
    dense[7] = dense[:, 11] = 0
    values = sparse.csr_array(dense[:, ::-1])[:, np.arange(300)[::-1]]  # with unsorted indices
    values.indices, values.indptr = (a.astype(index_type) for a in (values.indices, values.indptr))
    dense, total = dense.astype(np.float64), np.ones((300, 300))
    products.add_upper_gram(total, values)
    products.mirror_upper(total)
    np.testing.assert_allclose(total, 1 + dense.T @ dense, rtol=1e-13)
    if dtype == np.float64 and index_type == np.int32:
        right, left = random.random((300, 9)), random.random((2_500, 9))
        np.testing.assert_allclose(products.times(values, right), dense @ right, rtol=1e-13)
        np.testing.assert_allclose(products.times(values.T, left), dense.T @ left, rtol=1e-13)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_a_fit_by_the_compiled_products(solver, set_thresholds):
    set_thresholds(compiled_multiplications=0)
    check(da.from_array(X, (100, -1)).map_blocks(sparse.csr_array), solver, standardize=True)


def test_small_sparse_input_does_not_load_the_kernels():
    code = (
        "import sys, scipy.sparse, daskpca;"
        "daskpca.PCA(3).fit_transform(scipy.sparse.random_array((2000, 500), density=0.05));"
        "sys.exit('daskpca.numerics.sparse.kernels' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
