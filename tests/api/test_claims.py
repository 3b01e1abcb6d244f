"""A model, a summary, a plot and a message claim only what is true."""

import os
import pickle
import re
import subprocess
import sys

import cartopy.crs
import dask
import dask.array as da
import dask.dataframe as dd
import iris_sample_data
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import in_an_empty_folder, refusal  # noqa: F401
from labelled import Reference, close, correlated, field
from references import SOLVERS, assert_right, planted, reference
from scipy.signal import lfilter

from daskpca import PCA, TooLargeError, plotting

WIDE = np.random.default_rng(0).normal(size=(30, 200)) * (np.arange(200) >= 40)


@pytest.fixture(autouse=True)
def no_display():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def test_a_fit_of_wide_data_keeps_no_summary():
    model = PCA(2).fit(WIDE)
    model.to_zarr("pca.zarr")
    assert not os.path.exists("pca.zarr/summary")  # noqa: PTH110
    assert len(pickle.dumps(model)) < WIDE.nbytes / 3
    with pytest.raises(ValueError, match=r"no more samples than features.*partial_fit itself"):
        model.partial_fit(WIDE)


def arrays_in(model):
    """All that a pickle of it and a store of it hold, as rows as wide as the data."""
    buffers = []
    pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    model.to_zarr("pca.zarr", overwrite=True)
    stored = xr.open_zarr("pca.zarr", group="summary")
    found = [np.frombuffer(buffer.raw(), "u1") for buffer in buffers]
    p = model.n_features_in_
    pickled = [one.view("f8").reshape(-1, p) for one in found if one.size % (8 * p) == 0]
    return np.vstack([stored.matrix, stored.origin, *pickled])


@pytest.mark.parametrize("solver", ["auto", "covariance", "gradient"])
@pytest.mark.parametrize("batches", [1, 3, 30])
@pytest.mark.parametrize("X", [WIDE, WIDE[:, 30:55]], ids=["wide", "tall"])
def test_a_summary_holds_nothing_of_a_single_sample(solver, batches, X):
    """Other samples with the same mean and covariance give the same model, but for signs."""
    ones = np.ones((len(X), 1))
    basis = np.linalg.qr(np.hstack([ones, np.random.default_rng(1).normal(size=(30, 29))]))[0]
    twin = (
        X.mean(axis=0) + basis[:, 1:] @ np.linalg.svd(basis[:, 1:].T @ X)[0].T @ basis[:, 1:].T @ X
    )
    models = [PCA(10, solver=solver), PCA(10, solver=solver)]
    for model, values in zip(models, (X, twin), strict=True):
        for batch in np.array_split(values, batches):
            model.partial_fit(batch)
    held, of_twin = map(arrays_in, models)
    close(np.abs(held), np.abs(of_twin), 1e-6)
    resumed = pickle.loads(pickle.dumps(models[0])).partial_fit(X + 1)
    if solver != "gradient":
        assert_right(resumed, reference(np.vstack([X, X + 1])))


def with_gaps(X, share):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def many_modes(n, p):
    random = np.random.default_rng(0)
    signal = random.normal(size=(n, 60)) * np.arange(1, 61) ** -0.8 @ random.normal(size=(60, p))
    return signal + 0.3 * random.normal(size=(n, p))


@pytest.mark.parametrize("share", [0.2, 0.4, 0.6])
@pytest.mark.parametrize(
    ("k", "p", "standardize"), [(3, 200, False), (8, 30, False), (3, 200, True), (0.7, 200, False)]
)
def test_filling_gaps_does_not_inflate_the_shares(share, k, p, standardize):
    X = many_modes(300, p)
    variances = reference(X, standardize=standardize).variances
    model = PCA(k, missing="impute", standardize=standardize).fit(with_gaps(X, share))
    assert model.explained_variance_ratio_[0] == pytest.approx(
        variances[0] / variances.sum(), abs=0.02
    )
    assert model.explained_variance_[0] == pytest.approx(variances[0], rel=0.1)
    assert (
        k >= 1
        or model.explained_variance_ratio_[:-1].sum() < k <= model.explained_variance_ratio_.sum()
    )
    model.to_zarr("pca.zarr")
    for one in (model, PCA.from_zarr("pca.zarr")):
        assert one.error_estimate_ == np.inf
        filled = re.search(r"([\d.]+)% of the values were gaps", str(one))
        assert float(filled[1]) == pytest.approx(100 * share, abs=1)
        assert "error estimate" not in str(one)


@pytest.mark.parametrize("method", ["regression", "correlation"])
def test_a_map_of_another_field_needs_scores(method):
    model = PCA(2).fit(field().assign_coords(depth=5.0))
    for other in (field(seed=1, name="rain", units="mm"), field().assign_coords(depth=50.0)):
        with pytest.raises(ValueError, match=r"fitted on 'sst'.*scores.*rename"):
            getattr(model, method)(other)


def test_norths_test_on_monthly_anomalies():
    sst = xr.load_dataset(f"{iris_sample_data.path}/ostia_monthly.nc").surface_temperature
    anomalies = sst.groupby("time.month") - sst.groupby("time.month").mean()
    model = PCA(6, weights="coslat").fit(anomalies)
    scores = model.transform(anomalies)
    r = xr.corr(scores, scores.shift(time=1), "time")
    north = model.north_test()
    np.testing.assert_allclose(north.n_effective, 54 * (1 - r**2) / (1 + r**2), rtol=0.25)
    assert north.separable.values.tolist() == [True, True, False, False, False, False]
    assert model.north_test(54).separable.sum() == 3


def red_noise(n=400, p=12):
    """Three modes with lag-1 correlations of 0.9, 0.5 and 0."""
    random = np.random.default_rng(0)
    series = [lfilter([(1 - r * r) ** 0.5], [1, -r], random.normal(size=n)) for r in (0.9, 0.5, 0)]
    values = np.transpose(series) * [9, 3, 1] @ np.linalg.qr(random.normal(size=(p, 3)))[0].T
    return xr.DataArray(values, {"time": pd.date_range("2000", periods=n)}, ("time", "x"))


def expected_sizes(data):
    scores = Reference(data, 3).scores(data)
    r = np.array([np.corrcoef(z[1:], z[:-1])[0, 1] for z in scores.T])
    return len(data) * (1 - r**2) / (1 + r**2)


SERIES = {
    "steps": lambda data: data.chunk(time=1),
    "columns": lambda data: data.chunk(x=5, time=70),
    "shuffled": lambda data: data[np.random.default_rng(0).permutation(len(data))],
    "table": lambda data: data.to_pandas(),
    "with a lost sample": lambda data: data.where(data.time != data.time[9]),
}


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("change", SERIES.values(), ids=SERIES)
def test_each_component_has_its_own_effective_sample_size(solver, change):
    data = red_noise(200)
    sizes = PCA(3, solver=solver).fit(change(data)).north_test().n_effective
    np.testing.assert_allclose(sizes, expected_sizes(data), rtol=0.1)


@pytest.mark.parametrize("dims", [("member", "time"), ("time", "member")])
def test_long_ensembles_are_judged_by_runs_of_their_times(dims):
    data = red_noise(20_000)
    members = xr.DataArray(data.values.reshape(4, 5000, -1), dims=("member", "time", "x"))
    PCA(3, sample_dims=dims).fit(members.chunk(time=700, member=3)).to_zarr("pca.zarr")
    sizes = PCA.from_zarr("pca.zarr").truncate(2).north_test().n_effective
    np.testing.assert_allclose(sizes, expected_sizes(data)[:2], rtol=0.15)


def test_a_model_that_cannot_know_asks_and_draws_no_bars():
    data = red_noise()
    frame = dd.from_pandas(data.to_pandas(), 2)
    for model in (PCA(3).partial_fit(data), PCA(3).fit(data).partial_fit(data), PCA(3).fit(frame)):
        with pytest.raises(ValueError, match="Give n_effective"):
            model.north_test()
        assert not plotting.scree(model).containers[0].has_yerr
        assert plotting.scree(model, n_effective=9).containers[0].has_yerr
    assert (PCA(3).partial_fit(data.values).north_test().n_effective == 400).all()


def test_a_map_on_cartopys_axes_is_where_its_cells_are():
    projection, data = (
        cartopy.crs.NorthPolarStereo(),
        field(lat=np.arange(40.0, 90, 10), lon=np.arange(6.0)),
    )
    ax = plt.axes(projection=projection)
    plotting.components(PCA(1).fit(data), ax=[ax])
    (mesh,) = ax.collections
    corner = (mesh.get_transform() - ax.transData).transform(mesh.get_coordinates()[0, 0])
    close(corner, projection.transform_point(-0.5, 35, cartopy.crs.PlateCarree()))
    with pytest.raises(ValueError, match="needs a latitude and a longitude"):
        plotting.components(PCA(1).fit(data.drop_vars("lon")), ax=[ax])


@pytest.mark.parametrize("name", ["eof.h5", "eof.GRIB", "eof.xlsx", "eof.png"])
def test_a_zarr_store_never_goes_by_another_formats_name(name):
    field().to_netcdf("x.nc")
    assert "End the name in .zarr" in refusal(f"fit x.nc {name} -k 2")
    with pytest.raises(ValueError, match=r"End the name in \.zarr"):
        PCA(2).fit(field()).to_zarr(name)


@pytest.mark.parametrize("units", ["degC", "K", "degrees Fahrenheit"])
def test_departures_of_a_temperature_are_marked_as_differences(units):
    data = field(units=units)
    model = PCA(2).fit(data)
    result = model.to_dataset(data)
    regression = PCA(2, whiten=True).fit(data).regression(data)
    for departure in (
        model.transform(data),
        result.singular_values,
        result.explained_variance,
        regression,
    ):
        assert departure.units_metadata == "temperature: difference"
    for temperature in (result.center, model.denoise(data)):
        assert "units_metadata" not in temperature.attrs


def test_a_stream_never_ends():
    batch, model = planted(10_000, 128), PCA(3)
    with dask.config.set({"daskpca.memory": "340 MB"}):
        for _ in range(15):
            model.partial_fit(batch)
    assert model.n_samples_ == 150_000


@pytest.mark.parametrize("chunks", [(5_000, 20_000), (100, 20_000), (100_000, 2_000)])
def test_advice_on_memory_works(chunks):
    shape = (100_000, 20_000)
    with dask.config.set({"daskpca.memory": "450 MB", "num_workers": 2}):
        with pytest.raises(TooLargeError) as caught:
            PCA(2_000).plan(da.empty(shape, chunks=chunks, dtype="f4"))
        advice = str(caught.value).replace(",", "")
        k = int(re.search(r"p to n_components=(\d+)", advice)[1])
        rows = re.search(r"chunks of at most (\d+) whole", advice)
        PCA(k).plan(da.empty(shape, chunks=(int(rows[1]), -1) if rows else chunks, dtype="f4"))


def test_advice_on_a_gap_in_a_stream_works():
    with pytest.raises(ValueError, match="partial_fit cannot estimate") as caught:
        PCA(2).partial_fit(with_gaps(correlated(20, 4), 0.1))
    assert "impute" not in str(caught.value)


@pytest.mark.parametrize("solver", ["auto", "gram"])
@pytest.mark.parametrize("chunks", [-1, 10])
def test_gaps_that_fill_whole_slices_are_named(solver, chunks):
    data, early = field(), field().time < field().time[20]
    versions = xr.concat([data.where(early), data.where(~early)], pd.Index([1, 5], name="expver"))
    with pytest.raises(ValueError, match=r"whole slices of 'expver'.*mean\('expver'\)") as caught:
        PCA(2, solver=solver).fit(versions.chunk(time=chunks))
    assert "impute" not in str(caught.value)
    close(PCA(2).fit(versions.mean("expver")).explained_variance_, Reference(data, 2).variances)
    with pytest.raises(ValueError, match="no 'air' at all"):
        PCA(2, solver=solver).fit(
            xr.Dataset({"sst": data, "air": data.where(early)}).chunk(time=chunks)
        )


def test_dasks_query_planning_is_one_clear_error():
    program = "import daskpca, dask.array as da; daskpca.PCA(1).fit(da.ones((3, 3)))"
    env = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    run = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert "array.query-planning. Turn it off" in run.stderr.splitlines()[-1]


DAYS = pd.date_range("2000-01-01", periods=240)
RED = lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=(240, 3)) * [3, 2, 1], axis=0)
IN_TIME = {
    "years": (pd.DataFrame(RED, pd.RangeIndex(1781, 2021, name="year")), None),
    "date objects": (pd.DataFrame(RED, DAYS.date), None),
    "text": (pd.DataFrame(RED, DAYS.strftime("%Y-%m-%d")), None),
    "durations": (pd.DataFrame(RED, DAYS - DAYS[0]), None),
    "a coordinate": (xr.DataArray(RED, {"taken": ("sample", DAYS)}, ("sample", "x")), None),
    "months of years": (
        xr.DataArray(RED.reshape(20, 12, 3), dims=("year", "month", "x")),
        ("month", "year"),
    ),
}


@pytest.mark.parametrize(("data", "dims"), IN_TIME.values(), ids=IN_TIME)
def test_north_knows_times_in_other_forms(data, dims):
    sizes = PCA(2, sample_dims=dims).fit(data).north_test()["n_effective"]
    assert (sizes < 60).all()  # 240 (1 - 0.81) / (1 + 0.81) is 25


def test_cells_on_the_seam_of_a_projection_stay_visible():
    ax = plt.figure().add_subplot(projection=cartopy.crs.Robinson())
    plotting.components(PCA(1).fit(field()), ax=ax)
    assert ax.collections[0].get_cmap().get_bad()[3] == 0
    assert ax.get_facecolor() == (0.75, 0.75, 0.75, 1)
