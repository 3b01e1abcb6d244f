"""MCA and CCA, against a float64 SVD of the cross-covariance and QR's canonical correlations."""

import json
import pickle
from pathlib import Path

import dask
import dask.array as da
import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import in_an_empty_folder, refusal, run  # noqa: F401
from numpy.testing import assert_allclose
from references import counted, reads_of_each, reference, with_spectrum
from resuming import eager, interrupt_at
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from daskpca import CCA, MCA, PCA, plotting

SOLVERS = ["covariance", "gram", "krylov"]


def two(n=90, p=50, q=70, seed=0):
    """Six shared modes under noise, in very different units."""
    random = np.random.default_rng(seed)
    shared = random.normal(size=(n, 6)) * [8, 6, 4, 3, 2, 1]
    x, y = (shared @ random.normal(size=(6, m)) + 2 * random.normal(size=(n, m)) for m in (p, q))
    return 1e5 + 100 * x, 1e-5 * y


X, Y = two()


def assert_is_the_svd(model, x, y, tol=1e-6):
    """Of matrices that are centred and scaled already."""
    left, values, right = np.linalg.svd(x.T @ y / (len(x) - 1), full_matrices=False)
    k = model.n_components_
    assert_allclose(model.singular_values_, values[:k], rtol=tol)
    u, v = (own[:, own.any(axis=0)] for own in (model.x_components_, model.y_components_))
    signs = np.sign(np.sum(u * left.T[:k], axis=1))[:, None]
    assert_allclose(u, signs * left.T[:k], atol=1e-3)
    assert_allclose(v, signs * right[:k], atol=1e-3)
    a, b = x @ u.T, y @ v.T
    assert_allclose(
        model.correlations_, (a * b).sum(0) / np.sqrt((a * a).sum(0) * (b * b).sum(0)), 1e-5
    )
    fractions = values[:k] ** 2 / (values @ values)
    assert_allclose(
        model.squared_covariance_fraction_, fractions, 2 * tol + 4 * model.fraction_error_
    )


def centred(*matrices, **options):
    return [reference(values, **options).matrix for values in matrices]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "chunks", [None, ((20, 50), (35, 70)), ((90, 9), (90, 20)), ((7, 20), (90, 30))]
)
@pytest.mark.parametrize("keeps", [True, False])
def test_every_solver_on_any_chunks(solver, chunks, keeps, set_thresholds):
    set_thresholds(most_kept_bytes=np.inf if keeps else 0)
    data = (X, Y) if chunks is None else map(da.from_array, (X, Y), chunks)
    model = MCA(4, solver=solver).fit(*data)
    assert_is_the_svd(model, *centred(X, Y))
    assert (model.fraction_error_ > 0) == (solver == "krylov") == ("an estimate" in str(model))
    a, b = model.transform(X, Y)
    assert_allclose(
        a.T @ b / 89, np.diag(model.singular_values_), atol=1e-4 * model.singular_values_[0]
    )


@pytest.mark.parametrize("swap", [1, -1])
def test_one_small_field_beside_a_large_one(swap, set_thresholds):
    set_thresholds(few_features=10, few_samples=10)
    x, y = two(200, 8, 300)[::swap]
    x[:, 2] = y[:, 3] = np.nan
    model = MCA(3).fit(x, y)
    assert (model.solver_, model.fraction_error_) == ("covariance", 0)
    assert_is_the_svd(model, *centred(np.delete(x, 2, 1), np.delete(y, 3, 1)))


@pytest.mark.parametrize("solver", SOLVERS)
def test_each_source_is_read_once(solver):
    (x, x_reads), (y, y_reads) = counted(X, (20, 25)), counted(Y, (30, 70))
    model = MCA(3, solver=solver)
    assert model.plan(x, y).passes == 1 and not x_reads
    model.fit(x, y)
    assert reads_of_each(x, x_reads) == reads_of_each(y, y_reads) == model.n_passes_ == 1


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_values_far_below_the_largest(solver):
    x = with_spectrum(40, 60, np.logspace(0, -4, 8))
    y = x @ np.linalg.qr(np.random.default_rng(1).normal(size=(80, 60)))[0].T
    assert_allclose(MCA(8, solver=solver).fit(x, y).singular_values_, np.logspace(0, -8, 8), 1e-6)


@pytest.mark.parametrize("chunks", [(50, -1), (-1, 50)])
def test_float32_products_meet_the_tolerance(chunks, set_thresholds):
    set_thresholds(float32_values=0, most_kept_bytes=0)
    x, y = (values.astype("f4") for values in two(300, 200, 250))
    model = MCA(4, solver="krylov").fit(da.from_array(x, chunks), da.from_array(y, chunks))
    assert_is_the_svd(model, *centred(x, y))


@pytest.mark.parametrize("solver", SOLVERS)
def test_options_as_a_pair(solver):
    weights = np.linspace(1, 3, 50)
    model = MCA(3, solver=solver, standardize=(False, True), weights=(weights, None)).fit(X, Y)
    assert_is_the_svd(model, *centred(X, weights=weights), *centred(Y, standardize=True))
    assert_is_the_svd(MCA(2, solver=solver, center=False).fit(X - 1e5, Y), X - 1e5, Y)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("missing", ["mask", ("drop", "mask")])
def test_a_sample_that_one_field_lacks_is_left_out_of_both(solver, missing):
    x, y = X.copy(), Y.copy()
    x[3] = y[70] = np.nan
    x[8, 0] = 0 if missing == "mask" else np.nan
    model = MCA(3, solver=solver, missing=missing).fit(da.from_array(x, 20), y)
    x, y = np.delete(x, [3, 70], 0), np.delete(y, [3, 70], 0)
    assert_is_the_svd(model, *centred(x if missing == "mask" else x[:, 1:], y))
    assert model.n_samples_ == 88


def test_sparse_fields():
    x, y = (np.where(abs(own) > own.std(axis=0), own, 0) for own in centred(X, Y))
    for solver in SOLVERS:
        assert_is_the_svd(MCA(2, solver=solver).fit(*map(sparse.csr_array, (x, y))), *centred(x, y))


def test_gaps_are_filled_by_each_fields_own_model():
    gappy = np.where(np.random.default_rng(0).random(Y.shape) < 0.1, np.nan, Y)
    model, whole = MCA(2, missing=("mask", "impute")).fit(X, gappy), MCA(2).fit(X, Y)
    assert_allclose(model.singular_values_, whole.singular_values_, rtol=0.01)
    model.to_zarr("gappy.zarr")
    assert_allclose(
        MCA.from_zarr("gappy.zarr").transform(Y=gappy), model.transform(Y=gappy), atol=1e-12
    )


def test_tables_are_joined_by_their_index():
    x, y = pd.DataFrame(X).rename(index="s{}".format), pd.DataFrame(Y).rename(index="s{}".format)
    x, y = x[10:], y[:80].sample(frac=1, random_state=0)
    model = MCA(2).fit(x, y)
    assert_is_the_svd(model, *centred(X[10:80], Y[10:80]))
    a, b = model.transform(x, y)
    assert list(a.index) == list(b.index) == [f"s{i}" for i in range(10, 80)]


@pytest.fixture(scope="module")
def oceans():
    """Two basins of OSTIA, on different grids, periods and names for time."""
    sst = xr.load_dataset(Path(iris_sample_data.path) / "ostia_monthly.nc").surface_temperature
    sst = sst.reset_coords(drop=True)
    pacific = sst.sel(longitude=slice(130, 290))[3:, ::2, ::4].rename("pacific")
    indian = sst.sel(longitude=slice(40, 110))[:-3, ::3, ::2].rename("indian").rename(time="t")
    return pacific, indian.assign_coords(t=indian.t - np.timedelta64(14, "D"))


def by_hand(field, anomalies=True):
    values = field.astype("f8").to_numpy().reshape(48, -1)
    if anomalies:
        values = (values.reshape(4, 12, -1) - values.reshape(4, 12, -1).mean(axis=0)).reshape(
            48, -1
        )
    weights = np.repeat(
        np.sqrt(np.cos(np.radians(field.latitude.astype("f8").values))), field.shape[2]
    )
    return ((values - values.mean(axis=0)) * weights)[:, ~np.isnan(values[0])]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("anomalies", ["month", ("month", None)])
def test_two_oceans(oceans, solver, anomalies):
    pacific, indian = oceans
    model = MCA(3, solver=solver, anomalies=anomalies, weights="coslat")
    model.fit(pacific.chunk(time=10), indian.chunk(t=25))
    assert_is_the_svd(model, by_hand(pacific[:-3]), by_hand(indian[3:], anomalies == "month"))
    a, b = model.transform(pacific, indian)
    assert_allclose((a.values * b.values).sum(axis=0) / 47, model.singular_values_, rtol=1e-4)


def test_canonical_correlations_of_the_leading_components(oceans):
    pacific, indian = oceans
    model = CCA(3, n_pca=(6, 4), anomalies="month", weights="coslat").fit(
        pacific.chunk(time=9), indian
    )
    x, y = (np.linalg.svd(by_hand(f), full_matrices=False)[0] for f in (pacific[:-3], indian[3:]))
    assert_allclose(model.correlations_, np.linalg.svd(x[:, :6].T @ y[:, :4])[1][:3], rtol=1e-6)
    a, b = model.transform(pacific, indian)
    r = np.diag(model.correlations_)
    assert_allclose(np.cov(a.T, b.T), np.block([[np.eye(3), r], [r, np.eye(3)]]), atol=1e-4)
    assert_allclose(model.patterns()[0], model.regression(pacific[:-3], a), atol=1e-4)


def test_with_all_components_it_is_the_classical_analysis():
    x, y = X[:, :5], Y[:, :7]
    bases = [np.linalg.qr(own)[0] for own in centred(x, y)]
    assert_allclose(
        CCA(5, n_pca=10).fit(x, y).correlations_, np.linalg.svd(bases[0].T @ bases[1])[1]
    )


def test_homogeneous_and_heterogeneous_maps(oceans):
    pacific, indian = oceans[0][:-3], oceans[1][3:]
    model = MCA(2, anomalies="month").fit(pacific, indian)
    a, _ = model.transform(pacific, indian)
    for field, found in (
        (pacific, model.correlation(pacific)),
        (indian, model.correlation(indian, a)),
    ):
        expected = np.corrcoef(a.T, by_hand(field).T)[:2, 2:]
        assert_allclose(
            found.to_numpy()[np.isfinite(found.to_numpy())], expected.ravel(), atol=1e-4
        )
    with pytest.raises(ValueError, match="neither of the model's fields"):
        model.correlation(pacific[:, :2].rename("rain"))


@pytest.mark.parametrize("kind", [MCA, CCA])
def test_it_is_saved_printed_and_drawn(oceans, kind):
    model = kind(2, anomalies="month", weights=("area", None)).fit(*oceans)
    model.to_zarr("pair.zarr", *oceans)
    model.to_netcdf("pair.nc", *oceans)
    for copy in (
        kind.from_zarr("pair.zarr"),
        kind.from_netcdf("pair.nc"),
        pickle.loads(pickle.dumps(model)),
    ):
        xr.testing.assert_identical(copy.to_dataset(*oceans), model.to_dataset(*oceans))
        assert (str(copy), copy.get_params()) == (str(model), model.get_params())
    assert_allclose(clone(model).fit(*oceans).singular_values_, model.singular_values_)
    stored = xr.open_zarr("pair.zarr")
    assert stored.y_components.dims == ("component", "y_latitude", "y_longitude")
    assert_allclose(stored.x_scores, model.transform(*oceans)[0])
    with pytest.raises(ValueError, match=f"Load it with {kind.__name__}"):
        PCA.from_zarr("pair.zarr")
    plt.switch_backend("agg")
    page = plotting.summary(model, model.transform(*oceans))
    titles = " ".join(ax.get_title() + ax.get_title("left") for ax in page.get_axes())
    assert all(text in titles for text in ("X: pacific", "Y: indian", "Squared co"))
    plt.close("all")


def test_the_command(oceans):
    for field in oceans:
        field.to_netcdf(f"{field.name}.nc")
    line = (
        "mca pacific.nc ind*.nc out.nc -k 2 --anomalies month --weights coslat --x-sel lon=130:200"
    )
    assert "reads" in run(f"{line} --dry-run").stdout
    facts = json.loads(run(f"{line} --json").stdout)
    west = oceans[0].sel(longitude=slice(130, 200))
    assert_is_the_svd(
        model := MCA.from_netcdf("out.nc"), by_hand(west[:-3]), by_hand(oceans[1][3:])
    )
    assert facts["singular_values"] == list(model.singular_values_)
    assert "y_scores" in run("info out.nc").stdout
    run("plot out.nc out.png")
    assert "two fields" in refusal("transform out.nc pacific.nc scores.nc")


@pytest.mark.parametrize("model", [MCA(2, solver="krylov"), CCA(2, 4)], ids=["MCA", "CCA"])
def test_it_goes_on_from_a_checkpoint(model, set_thresholds):
    set_thresholds(**eager, most_kept_bytes=0)
    data = da.from_array(X, (10, -1)), da.from_array(Y[:, :50], (10, -1))
    expected, model = clone(model).fit(*data), clone(model).set_params(checkpoint="work")
    with dask.config.set(num_workers=2), interrupt_at(7), pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    assert_allclose(model.fit(*data).singular_values_, expected.singular_values_, rtol=1e-9)


def test_a_cap_on_the_passes(nothing_kept):
    (x, reads), y = counted(X, (30, -1)), da.from_array(Y, (30, -1))
    with pytest.warns(ConvergenceWarning):
        model = MCA(4, solver="krylov", max_passes=5).fit(x, y)
    assert reads_of_each(x, reads) == model.n_passes_ == 5


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (MCA(2), Y[:80], "90 and 80 samples, and no labels"),
        (MCA(60), Y, "n_components=60 is too large"),
        (MCA(3), Y[:, [0, 1, 0, 1]], r"have 2 mode\(s\) with any covariance"),
        (MCA(0.9), Y, "Give a count"),
        (MCA(2, solver="tsqr"), Y, 'not one of "auto", "gram"'),
        (MCA(2, anomalies=("month", "hour")), Y, "can be read in two ways"),
        (MCA(2), np.where(Y[5, 7] == Y, np.nan, Y), "In Y: .* gap .* row 5, column 7"),
        (CCA(2), np.where(Y[5, 7] == Y, np.nan, Y), "In Y: .* gap .* row 5, column 7"),
        (CCA(2, 45), Y, "any 90 samples have correlations of 1"),
        (CCA(3, 2), Y, "too few for n_components=3"),
    ],
)
def test_refusals(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("kind", [MCA, CCA])
def test_empty_times_of_one_field_count_in_neither(oceans, kind):
    pacific, indian = oceans
    model = kind(2, anomalies="month", detrend=True, **({"n_pca": 3} if kind is CCA else {}))
    emptied = clone(model).fit(pacific, indian.where(indian.t >= indian.t[12]))
    assert_allclose(emptied.correlations_, model.fit(pacific, indian[12:]).correlations_)


def test_an_index_that_numbers_the_rows_is_a_label_beside_another_table():
    x, y = pd.DataFrame(X, range(1900, 1990)), pd.DataFrame(Y, range(1900, 1990))
    model = MCA(2).fit(x[:70], y[20:])
    assert_is_the_svd(model, *centred(X[20:70], Y[20:70]))
    assert [len(own) for own in model.transform(x[:70], y[20:])] == [50, 50]
    assert_is_the_svd(MCA(2).fit(pd.DataFrame(X), pd.DataFrame(Y).sort_values(0)), *centred(X, Y))


def test_a_base_period_that_the_join_would_cut_is_refused(oceans):
    with pytest.raises(ValueError, match="has samples that only one field has"):
        MCA(2, anomalies="month", base_period=("2006", "2008")).fit(*oceans)
    assert MCA(2, anomalies="month", base_period=("2007", "2008")).fit(*oceans).n_samples_ == 48


def test_a_field_beside_an_index_in_python_and_in_the_command(oceans):
    pacific = oceans[0]
    index = pd.Series(pacific[:, 4, 30], pacific.time.to_index().floor("D"), name="nino")[6:]
    expected = MCA(1).fit(pacific, index)
    assert_is_the_svd(
        expected,
        *centred(pacific[6:].stack(c=["latitude", "longitude"]).dropna("c"), index.to_frame()),
    )
    pacific.to_netcdf("pacific.nc")
    index.to_csv("index.csv")
    run("mca pacific.nc index.csv out.zarr -k 1 --keep time")
    assert_allclose(MCA.from_zarr("out.zarr").singular_values_, expected.singular_values_, 1e-5)
