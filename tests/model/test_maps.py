"""Maps of any field on any series, their p-values, and what else interprets a model."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled import Reference, close, coslat, field, nothing_computed
from references import SOLVERS, counted, reads_of_each
from scipy import signal, stats

from daskpca import PCA

SST = field(96)
RAIN = field(120, 1, "rain", "mm", np.array([-10.0, 10]), np.arange(4) * 20.0, land=False)
RAIN = (
    (RAIN + 3 * np.cos(RAIN.time.dt.month) + 0.02 * xr.DataArray(range(120), dims="time"))
    .assign_attrs(units="mm")
    .rename("rain")
)
MODEL = PCA(3, whiten=True).fit(SST)
SCORES = MODEL.transform(SST)


def by_xarray(data, series):
    data, series = xr.align(data, series)
    variance = series.where(data.notnull()).var("time", ddof=1)
    return xr.cov(series, data, "time") / variance, xr.corr(series, data, "time")


def assert_maps(model, data, series, expected, tolerance=1e-9):
    for found, right in zip(
        (model.regression(data, series), model.correlation(data, series)), expected, strict=True
    ):
        close(found, right.transpose(*found.dims), tolerance)


def anomalies(data):
    data = (data.groupby("time.month") - data.groupby("time.month").mean()).drop_vars("month")
    return data - xr.polyval(data.time, data.polyfit("time", 1).polyfit_coefficients)


FORMS = {
    "as it is": lambda rain: rain,
    "later": lambda rain: rain[30:],
    "reversed": lambda rain: rain[::-1],
    "time last, lazy": lambda rain: rain.transpose(..., "time").chunk(time=7, lon=3),
    "winters": lambda rain: rain[rain.time.dt.season == "DJF"].chunk(time=5),
    "gaps and land": lambda rain: (
        rain.where(rain < rain.quantile(0.9)).where(rain.lon != 20).chunk(time=9)
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_another_field_is_joined_on_its_times(form):
    assert_maps(MODEL, form(RAIN), SCORES, by_xarray(form(RAIN), SCORES))


def test_a_map_has_the_name_the_grid_and_the_units_of_its_field():
    found = MODEL.regression(RAIN, SCORES)
    assert (found.name, found.dims, found.units) == ("rain", ("component", "lat", "lon"), "mm")
    xr.testing.assert_identical(found.lon, RAIN.lon)
    assert PCA(2).fit(SST).regression(RAIN, PCA(2).fit_transform(SST)).units == "(mm)/(K)"
    assert set(
        MODEL.correlation(xr.Dataset({"a": RAIN, "b": RAIN[:, 0].drop_vars("lat")}), SCORES)
    ) == {"a", "b"}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_field_loses_its_own_seasons_and_trend(form):
    model = PCA(3, anomalies="month", detrend=True)
    scores, rain = model.fit_transform(SST), form(RAIN)
    joined = xr.align(rain.compute(), scores)[0]
    assert_maps(model, rain, scores, by_xarray(anomalies(joined), scores), 1e-7)


def test_a_base_period_counts_beyond_the_shared_times():
    model = PCA(2, anomalies="month", base_period=("2000", "2002")).fit(SST)
    months, scores = RAIN.groupby("time.month"), model.transform(SST[48:])
    expected = months - RAIN[:36].groupby("time.month").mean()
    assert_maps(model, RAIN, scores, by_xarray(expected, scores))


@pytest.mark.parametrize("options", [{}, {"anomalies": "month", "detrend": True}])
@pytest.mark.parametrize("method", ["regression", "significance"])
def test_the_field_is_read_once(options, method):
    model = PCA(2, **options).fit(SST)
    values, reads = counted(RAIN[:96].to_numpy(), (10, 1, 4))
    getattr(model, method)(RAIN[:96].copy(data=values), model.transform(SST))
    assert reads_of_each(values, reads) == 1


def test_large_float32_fields(set_thresholds):
    set_thresholds(float32_values=0)
    model, rain = PCA(3, anomalies="month", detrend=True), (RAIN[:96] + 280).astype("f4")
    scores = model.fit_transform(SST)
    assert_maps(
        model, rain.chunk(time=20), scores, by_xarray(anomalies(rain.astype(float)), scores), 1e-6
    )


def test_any_index_in_any_container():
    index = SST.isel(lat=0, lon=0, drop=True).drop_attrs()
    expected = by_xarray(RAIN, index)
    other_calendar = index.convert_calendar("noleap").rename(time="valid_time")
    for series in (index, index.to_series(), index.to_series().rename_axis(None), other_calendar):
        assert_maps(MODEL, RAIN, series, expected)
        assert MODEL.regression(RAIN, series).dims == ("lat", "lon")
    assert_maps(MODEL, RAIN[:96], index.to_numpy(), expected)
    named = pd.DataFrame({"nino": index.to_series(), "nao": -index.to_series()})
    close(MODEL.correlation(RAIN, named).sel(component="nao"), -expected[1])
    holed = index.where(index.time.dt.year != 2003)
    assert_maps(MODEL, RAIN, holed, by_xarray(RAIN, holed.dropna("time")))


def test_tables_and_matrices():
    table = RAIN[:, 0].to_pandas().rename(columns=str).sample(frac=1, random_state=0)
    expected = by_xarray(RAIN[:, 0], SCORES)[1]
    for data in (table, dd.from_pandas(table, 3)):
        found = MODEL.correlation(data, SCORES)
        assert (list(found.index), list(found)) == (["pca0", "pca1", "pca2"], list(table))
        close(found, expected)
    for data in (RAIN[:96, 0].to_numpy(), da.from_array(RAIN[:96, 0].to_numpy(), 20)):
        close(MODEL.correlation(data, SCORES), expected)


def test_an_ensemble_is_pooled():
    members = xr.concat([SST, field(96, 5)], pd.Index(["a", "b"], name="member"))
    model = PCA(2, sample_dims=("member", "time")).fit(members)
    scores, other = model.transform(members), (members**2)[::-1].transpose("time", ...)
    close(model.correlation(other, scores), xr.corr(scores, other, ["member", "time"]))


def test_means_are_joined_wherever_they_are_stamped():
    expected = by_xarray(RAIN, SCORES)
    middle = RAIN.assign_coords(
        time=RAIN.time + pd.to_timedelta(12 * RAIN.time.dt.days_in_month.data, "h")
    )
    counted_months = RAIN.assign_coords(
        time=("time", np.arange(120) + 480.5, {"units": "months since 1960-1-1"})
    )
    absolute = RAIN.assign_coords(
        time=(
            "time",
            middle.time.dt.strftime("%Y%m%d.5").astype(float).data,
            {"units": "day as %Y%m%d.%f"},
        )
    )
    for rain in (
        middle,
        middle.convert_calendar("360_day", align_on="date"),
        counted_months,
        absolute,
    ):
        assert_maps(MODEL, rain, SCORES, expected)
        close(
            PCA(2, anomalies="month").fit(rain).components_,
            PCA(2, anomalies="month").fit(RAIN).components_,
        )


def test_joins_that_would_mislead_are_refused():
    refusals = {
        "share no label": RAIN[96:],
        "time steps, of 1 and 28 days": RAIN.resample(time="D").ffill(),
        "time steps, of 28 and 365 days": RAIN.resample(time="YS").mean(),
        "labels repeat": xr.concat([RAIN, RAIN], "time"),
        "120 and 96 samples": RAIN.drop_vars("time"),
        r"infinity at time=2000-01-01": RAIN.where(RAIN.time > RAIN.time[0], np.inf),
    }
    for message, data in refusals.items():
        with pytest.raises(ValueError, match=message):
            MODEL.regression(data, SCORES)


def red_noise(n, p, r, seed):
    values = signal.lfilter(
        [1], [1, -r], np.random.default_rng(seed).normal(size=(n + 50, p)), axis=0
    )
    return xr.DataArray(
        values[50:], {"time": xr.date_range("1950", periods=n, freq="MS")}, ("time", "x")
    )


@pytest.mark.parametrize("options", [{}, {"anomalies": "month", "detrend": True}])
@pytest.mark.parametrize(
    ("n", "p", "r"), [(120, 3000, 0.8), (480, 3000, 0.8), (6000, 1000, 0.8), (60, 3000, 0)]
)
def test_independent_red_noise_is_significant_in_one_cell_of_twenty(n, p, r, options):
    model = PCA(3, **options)
    scores = model.fit_transform(red_noise(n, 6, r, 0))
    assert 0.03 < (model.significance(red_noise(n, p, r, 1), scores) < 0.05).mean() < 0.08


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_significance_allows_for_gaps(share):
    model, noise = PCA(3), red_noise(480, 3000, 0.8, 1)
    scores = model.fit_transform(red_noise(480, 6, 0.8, 0))
    p = model.significance(
        noise.where(np.random.default_rng(2).random(noise.shape) > share), scores
    )
    assert 0.03 < (p < 0.05).mean() < 0.08


def test_samples_that_are_not_times_get_students_test():
    X = SST[:, 0].to_numpy()
    model = PCA(2).fit(X)
    expected = [stats.pearsonr(X, score[:, None], axis=0).pvalue for score in model.transform(X).T]
    close(model.significance(X), expected)


def test_significance_needs_no_scores_of_the_fitted_variable():
    close(MODEL.significance(SST.chunk(time=10)[:, ::-1]), MODEL.significance(SST, SCORES))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"anomalies": "month"}])
def test_patterns_are_regressions_on_standardised_scores(solver, options):
    model = PCA(
        3, weights="coslat", solver=solver, tol=1e-12 if solver != "covariance" else 1e-9, **options
    )
    scores = model.fit_transform(SST.chunk(time=30)).compute()
    data = (
        SST.groupby("time.month") - SST.groupby("time.month").mean()
        if "anomalies" in options
        else SST
    )
    with nothing_computed():
        patterns = model.patterns()
    close(patterns, xr.cov(scores / scores.std("time", ddof=1), data, "time"), 1e-5)
    assert (patterns.name, patterns.units) == ("sst", "K")
    close(model.to_dataset()["patterns"], patterns)


def test_patterns_of_a_table_are_its_loadings():
    table = SST[:, 0].to_pandas()
    model = PCA(2).fit(table)
    assert model.patterns().columns.equals(table.columns)
    close(model.patterns(), model.components_ * np.sqrt(model.explained_variance_)[:, None])


def test_variance_share_is_about_the_mean_of_the_other_data():
    weights = np.repeat(coslat(SST.lat.to_numpy()), 6)
    model, reference, other = (
        PCA(3, weights="coslat", whiten=True).fit(SST),
        Reference(SST, 3, weights),
        field(40, 7) + 5,
    )
    total = np.nansum(other.var("time").to_numpy().ravel() * weights**2)
    close(
        model.variance_share(other[:, ::-1].chunk(time=9)),
        reference.scores(other).var(axis=0) / total,
    )
    for one in (model, model.rotate(), model.rotate(loadings="scaled")):
        close(one.variance_share(SST), one.explained_variance_ratio_)


@pytest.mark.parametrize("rotate", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_orient(rotate, sign, tmp_path):
    model, at = MODEL.rotate() if rotate else MODEL, {"lat": 44, "lon": -58}
    turned = model.orient(2, **{"positive_at" if sign > 0 else "negative_at": at})
    turned.to_zarr(tmp_path / "turned.zarr")
    loaded = PCA.from_zarr(tmp_path / "turned.zarr")
    flip = np.array([1, sign * np.sign(model.patterns()[1, 3, 5].item()), 1])
    close(loaded.patterns(), model.patterns() * flip[:, None, None])
    close(loaded.transform(SST), model.transform(SST) * flip)
    close(loaded.denoise(SST), model.denoise(SST))


def test_orient_by_name_and_by_number():
    table = SST[:, 0].to_pandas().set_axis(list("abcdef"), axis=1)
    assert PCA(2).fit(table).orient(1, negative_at="c").components_[0, 2] < 0
    assert PCA(2).fit(table.to_numpy()).orient(2, positive_at=4).components_[1, 4] > 0


def test_orient_refuses_what_names_no_place():
    small = PCA(2).fit(field(lat=np.arange(5.0), lon=np.arange(6.0)))
    refusals = {
        "no component 3": lambda: small.orient(3, positive_at=0),
        "one of positive_at": lambda: small.orient(1),
        "no data near": lambda: small.orient(1, positive_at={"lat": 65, "lon": -20}),
        "says nothing of 'lon'": lambda: small.orient(1, positive_at={"lat": 1}),
        "no coordinate 'x'": lambda: small.orient(1, positive_at={"x": 1}),
        "masked": lambda: small.orient(1, positive_at=8),
        "names no feature": lambda: small.orient(1, positive_at="north"),
    }
    for message, call in refusals.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("chunks", [None, {"time": 20}, {"time": 50, "lon": 2}])
@pytest.mark.parametrize("missing", ["mask", "impute"])
def test_fill_leaves_observed_values_untouched(chunks, missing):
    cloudy = SST.where(np.random.default_rng(0).random(SST.shape) > 0.15)
    model = PCA(12, missing=missing, detrend=True).fit(cloudy if missing == "impute" else SST)
    filled = model.fill(cloudy.chunk(chunks) if chunks else cloudy)
    assert bool(filled.chunks) == bool(chunks)
    xr.testing.assert_identical(filled.where(cloudy.notnull()), cloudy)
    xr.testing.assert_equal(filled.isnull(), SST.isnull())
    assert (filled - SST).where(cloudy.isnull()).std() < 0.3 * SST.std("time").mean()


def test_fill_reads_once_and_keeps_tables():
    table = SST[:, 0].to_pandas()
    model, holed = PCA(3).fit(table), table.mask(table > 12)
    pd.testing.assert_frame_equal(model.fill(holed).mask(holed.isna()), holed)
    values, reads = counted(holed.to_numpy(), (20, 3))
    close(model.fill(values).compute(), model.fill(holed))
    assert reads_of_each(values, reads) == 1
