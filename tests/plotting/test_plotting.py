"""The plots draw the right numbers, for every kind of model and container."""

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from daskpca import PCA, plotting

X = np.random.default_rng(0).normal(size=(40, 12)) * np.arange(12, 0, -1)
SCORES = X[:, :3]
STANDARD = SCORES / SCORES.std(0, ddof=1)
AWKWARD = ["$x_1$", "_hidden", r"$\nosuchcommand$"]


@pytest.fixture(scope="module")
def model():
    return PCA(4).fit(X)


def gridded(lon=(0.0, 10, 20, 30)):
    values = X.reshape(40, 3, 4).copy()
    values[:, 0, 1] = np.nan
    coords = {"time": pd.date_range("2000", periods=40), "lat": [10.0, 0, -10], "lon": list(lon)}
    return xr.DataArray(values, coords, name="sst")


def first_pattern(field):
    model = PCA(1).fit(field)
    return plotting.components(model).axes[0], model.patterns()[0]


def regressions(values):
    """Of each column on each standardised score, with the sign that daskpca chooses."""
    _, singular, axes = np.linalg.svd(values - values.mean(0), full_matrices=False)
    signs = np.sign(axes[np.arange(len(axes)), abs(axes).argmax(1)])
    return axes * (signs * singular)[:, None] / (len(values) - 1) ** 0.5


def test_scree(model):
    variances = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2
    percent = 100 * variances[:4] / variances.sum()
    ax = plotting.scree(model, n_effective=8)
    line, _, (bars,) = ax.containers[0]
    assert_allclose(line.get_ydata().astype(float), percent)
    assert_allclose(
        [np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()], percent * (2 / 8) ** 0.5
    )
    (total,) = [line for line in ax.lines if line.get_color() == "C1"]
    assert_allclose(total.get_ydata(), percent.cumsum())
    assert ax.figure.axes == [ax]


def test_norths_bars_stay_between_nothing_and_everything():
    ax = plotting.scree(PCA(2).fit(X * np.r_[10, np.ones(11)]), n_effective=1)
    first, second = (bar[:, 1] for bar in ax.containers[0][2][0].get_segments())
    assert_allclose(first, [0, 100])
    assert second[0] == 0 and second[1] < 10
    assert ax.get_ylim() == (0, 100)


@pytest.mark.parametrize("shared", [False, True])
def test_the_plane_of_two_scores_is_not_stretched(shared):
    ax = plt.subplots(2, sharex=shared, sharey=shared)[1][0]
    plotting.scatter(SCORES * [5, 1, 1], ax=ax).figure.canvas.draw()
    across, up = np.diff(ax.transData.transform([(0, 0), (1, 1)]), axis=0)[0]
    assert across == pytest.approx(up, rel=1e-2)


def test_nor_is_the_space_of_three():
    ax = plotting.scatter(SCORES * [5, 1, 1], components=(1, 2, 3))
    spans = np.ptp([ax.get_xlim(), ax.get_ylim(), ax.get_zlim()], axis=1)
    assert_allclose(spans / ax.get_box_aspect(), spans[0] / ax.get_box_aspect()[0])


def test_scree_shows_norths_verdict():
    basis = np.linalg.qr(X - X.mean(0))[0][:, :4]
    ax = plotting.scree(PCA(4).fit(basis * [10, 5, 4.9, 1]), n_effective=40)
    filled, hollow = ax.lines[-2:]
    assert (list(filled.get_xdata()), list(hollow.get_xdata())) == ([1, 4], [2, 3])
    assert (filled.get_mfc(), hollow.get_mfc()) == ("C0", "white")
    legend = ax.get_legend()
    assert [text.get_text() for text in legend.get_texts()][:2] == ["separable", "not separable"]


def test_a_rotated_model_is_drawn_without_norths_errors(model):
    rotated = model.rotate()
    (each,) = plotting.scree(rotated).containers
    assert not each.has_yerr
    np.testing.assert_allclose(each[0].get_ydata(), 100 * rotated.explained_variance_ratio_)
    assert "rotated" in plotting.summary(rotated).get_suptitle()


def test_one_selected_component_is_a_series():
    scores = xr.DataArray(np.eye(3), {"component": [1, 2, 3]}, ("time", "component"))
    ax = plotting.series(scores.sel(component=2))
    assert_allclose(ax.lines[0].get_ydata(), [0, 3**0.5, 0])
    assert ax.get_ylabel() == "PC 2 (std. dev.)"


@pytest.mark.parametrize("whiten", [False, True])
def test_new_scores_are_in_the_standard_deviations_of_the_model(whiten):
    model = PCA(2, whiten=whiten).fit(X)
    scores = model.transform(X)
    line = plotting.series(scores[:5], 2, model=model).lines[0]
    assert_allclose(line.get_ydata(), scores[:5, 1] / scores[:, 1].std(ddof=1))


def test_a_single_sample_keeps_its_units():
    ax = plotting.series(SCORES[:1], 1)
    assert (ax.get_ylabel(), ax.lines[0].get_ydata()) == ("PC 1", SCORES[0, 0])


def test_many_dates_get_a_colour_bar():
    times = xr.date_range("2000", periods=41, freq="MS")
    scores = xr.DataArray(np.ones((41, 2)), {"time": times}, ("time", "component"))
    bar = plotting.scatter(scores, "time").figure.axes[1]
    assert [tick.get_text() for tick in bar.get_yticklabels()][::4] == ["2000-01-01", "2003-05-01"]


def test_convergence(model):
    iterated = PCA(2, solver="gradient").fit(X)
    assert_array_equal(
        plotting.convergence(iterated).lines[0].get_ydata(), iterated.variance_history_
    )
    with pytest.raises(ValueError, match="does not iterate"):
        plotting.convergence(model)


@pytest.mark.parametrize("name", ["scree", "components", "convergence", "summary"])
def test_an_unfitted_model_is_refused(name):
    with pytest.raises(NotFittedError):
        getattr(plotting, name)(PCA())


def test_a_map_is_upright_centred_on_zero_and_shows_land():
    ax, pattern = first_pattern(gridded().transpose("time", "lon", "lat"))
    (mesh,) = ax.collections
    assert_allclose(mesh.get_array().filled(np.nan), pattern.sortby("lat").transpose("lat", "lon"))
    assert mesh.get_clim() == (-abs(pattern).max(), abs(pattern).max())
    assert mesh.cmap.get_bad().tolist() == [0.75, 0.75, 0.75, 1]


@pytest.mark.parametrize(
    ("lon", "limits"), [((0, 10, 340, 350), (-25, 15)), ((-175, -165, 165, 175), (160, 200))]
)
def test_a_region_across_the_end_of_the_longitudes_is_in_one_piece(lon, limits):
    assert first_pattern(gridded(lon))[0].get_xlim() == limits


def test_a_curvilinear_grid_across_the_date_line_is_not_smeared():
    row, column = np.mgrid[:20, :40]
    east, lat = 160 + column + 0.3 * row, row + 0.2 * column
    field = xr.DataArray(
        np.multiply.outer([-1.0, 0, 1], east - 150),
        {"lat": (("y", "x"), lat), "lon": (("y", "x"), (east + 180) % 360 - 180)},
        ("time", "y", "x"),
    )
    (mesh,) = first_pattern(field)[0].collections
    longitudes = mesh.get_coordinates()[1:, 1:, 0]
    implied = mesh.get_array() + 150
    assert np.abs(implied - longitudes).max() < 1.5  # a cell is 1° wide and 1.3° across
    assert 0.3 < implied.mask.mean() < 0.4  # the corners beside the sheared grid


def test_a_grid_whose_positions_are_all_fill_values_is_an_image():
    nowhere = (("y", "x"), np.full((3, 4), 1e36))
    field = xr.DataArray(X.reshape(40, 3, 4), {"lat": nowhere, "lon": nowhere}, ("time", "y", "x"))
    ax, pattern = first_pattern(field)
    assert_allclose(ax.images[0].get_array(), pattern)


def test_stations_are_dots():
    where = {"lat": ("station", np.arange(12.0)), "lon": ("station", np.arange(12.0) ** 2)}
    ax, pattern = first_pattern(xr.DataArray(X, where, ("time", "station")))
    assert_allclose(ax.collections[0].get_offsets(), np.c_[pattern.lon, pattern.lat])
    assert_allclose(ax.collections[0].get_array(), pattern)


def test_the_strongest_level_is_drawn_and_named():
    depth = xr.DataArray([1, 5, 2], {"depth": ("depth", [0.0, 50, 100], {"units": "m"})})
    ax, pattern = first_pattern(gridded() * depth)
    assert ax.get_title().endswith("depth = 50 m")
    assert_allclose(ax.collections[0].get_array().filled(np.nan), pattern.sel(depth=50)[::-1])


def test_each_variable_has_a_panel():
    field = gridded()
    dataset = xr.Dataset(
        {
            "sst": field,
            "zonal": field.mean("lon"),
            "index": field[:, 1, 1].drop_vars(["lat", "lon"]),
        }
    )
    figure = plotting.components(PCA(2).fit(dataset), 2)
    assert [ax.get_title().split(", ")[1] for ax in figure.axes] == ["sst", "zonal", "index"]


def test_images_in_the_callers_axes(model):
    figure, axes = plt.subplots(1, 2)
    assert plotting.components(model, [4, 1], image_shape=(3, 4), ax=axes) is figure
    assert_allclose(axes[0].images[0].get_array(), regressions(X)[3].reshape(3, 4))
    with pytest.raises(ValueError, match="need 3 axes"):
        plotting.components(model, ax=axes)
    with pytest.raises(ValueError, match="has 12 features"):
        plotting.components(model, image_shape=(8, 8))
    with pytest.raises(ValueError, match="components 1 to 4"):
        plotting.components(model, 0)


def test_loadings_are_bars_with_the_names_as_written():
    model = PCA(1).fit(pd.DataFrame(SCORES, columns=AWKWARD))
    figure = plotting.components(model)
    figure.canvas.draw()  # a formula that is not valid would raise
    assert [label.get_text() for label in figure.axes[0].get_xticklabels()] == AWKWARD
    assert_allclose([bar.get_height() for bar in figure.axes[0].patches], regressions(SCORES)[0])


def test_the_bars_of_standardised_columns_are_their_correlations_with_the_score():
    model = PCA(1, standardize=True).fit(X)
    (ax,) = plotting.components(model).axes
    expected = np.corrcoef(model.transform(X).T, X.T)[0, 1:]
    assert_allclose([bar.get_height() for bar in ax.patches], expected)
    assert ax.get_ylabel() == "Pattern\n(s.d. per s.d. of score)"


def test_pressure_increases_downwards_in_sections_and_profiles():
    coords = {"lat": [0.0, 10, 20], "p": ("p", [1000, 850, 500, 200], {"units": "hPa"})}
    section = xr.DataArray(X.reshape(40, 3, 4), coords, ("time", "lat", "p"))
    ax, _ = first_pattern(section)
    assert (ax.get_ylabel(), ax.get_ylim()) == ("p (hPa)", (1075, 50))
    assert_allclose(ax.collections[0].get_array(), regressions(X)[0].reshape(3, 4).T[::-1])
    ax, _ = first_pattern(section.isel(lat=0))
    assert ax.yaxis_inverted()
    assert_allclose(ax.lines[0].get_xydata(), np.c_[regressions(X[:, :4])[0], section.p])


def test_biplot_names_the_ten_largest_loadings():
    names = [*AWKWARD, *"abcdefghi"]
    model = PCA(3).fit(pd.DataFrame(X, columns=names))
    scores = (X - X.mean(0)) @ model.components_.T
    ax = plotting.biplot(model, da.from_array(scores), components=(3, 1))
    ax.figure.canvas.draw()
    assert_allclose(ax.collections[0].get_offsets(), scores[:, [2, 0]])
    tips = model.components_[[2, 0]].T * float(ax.get_title().split("× ")[1])
    largest = np.argsort(-np.hypot(*tips.T))[:10]
    assert_allclose(np.c_[ax.collections[1].U, ax.collections[1].V], tips[largest])
    named = {text.get_text(): text.xy for text in ax.texts}
    assert_allclose([named[names[at]] for at in largest], tips[largest])
    with pytest.raises(ValueError, match="two components"):
        plotting.biplot(model, scores, components=(1, 2, 3))


def test_lags_of_maps_share_a_colour_scale():
    coords = {"lag": [0, 3, 6], "lat": [0.0, 10], "lon": [0.0, 10]}
    model = PCA(2).fit(xr.DataArray(X.reshape(40, 3, 2, 2), coords, ("time", *coords)))
    *panels, _bar = plotting.lags(model, 2).axes
    expected = regressions(X)[1].reshape(3, 2, 2)
    assert [ax.get_title()[-7:] for ax in panels] == ["lag = 0", "lag = 3", "lag = 6"]
    assert_allclose([ax.collections[0].get_array() for ax in panels], expected)
    assert_allclose([ax.collections[0].norm.vmax for ax in panels], abs(expected).max())
    assert ", lag = " in plotting.components(model, 1).axes[0].get_title()


def test_lags_of_a_row_of_features_are_an_image(model):
    coords = {"lon": [0.0, 10, 20, 30], "lag": pd.to_timedelta([0, 5, 10], "D")}
    extended = PCA(1).fit(xr.DataArray(X.reshape(40, 4, 3), coords, ("time", *coords)))
    (ax,) = plotting.lags(extended).axes
    assert_allclose(ax.collections[0].get_array(), regressions(X)[0].reshape(4, 3).T)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["0 days", "5 days", "10 days"]
    with pytest.raises(ValueError, match="no feature dimension 'lag'"):
        plotting.lags(model)


def test_a_figure_that_a_notebook_displayed_is_not_left_for_the_end_of_the_cell(model, monkeypatch):
    figure = plotting.components(model)
    figure._repr_mimebundle_(include=None, exclude=None)
    assert plt.get_fignums() == [figure.number]
    monkeypatch.setattr(plt, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    assert figure._repr_mimebundle_(include=None, exclude=None) == {}
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        pd.DataFrame,
        zarr.array,
        lambda values: da.from_array(values, chunks=7),
        lambda values: (lazy := da.from_array(values, chunks=(7, 3)))[lazy[:, 0] < 1e9],
        lambda values: dd.from_pandas(pd.DataFrame(values), npartitions=3),
        lambda values: xr.DataArray(values.T, dims=("component", "row")),
    ],
)
def test_scores_in_any_container_are_thinned_with_their_classes(set_thresholds, container):
    set_thresholds(plotted_samples=20)
    kept = SCORES[::11, 1]
    line = plotting.series(container(SCORES), 2).lines[0]
    assert_allclose(line.get_xydata(), np.c_[np.arange(40)[::11], kept / kept.std(ddof=1)])
    classes = da.from_array(np.arange(40) * 2, chunks=9)
    ax = plotting.scatter(container(SCORES), classes, (3, 1))
    assert_allclose(ax.collections[0].get_offsets(), SCORES[::11, [2, 0]])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "22", "44", "66"]


def test_scores_larger_than_memory_are_not_loaded():
    scores = da.broadcast_to(da.ones(3), (10**11, 3), chunks=(10**10, 3))
    assert 40_000 < len(plotting.scatter(scores).collections[0].get_offsets()) <= 50_000


def test_series_in_time_order():
    times = pd.date_range("2000", periods=40, tz="Europe/Oslo")
    line = plotting.series(pd.DataFrame(SCORES, times)[::-1]).lines[0]
    assert_array_equal(line.get_xdata(), times.tz_convert(None))
    assert_allclose(line.get_ydata(), STANDARD[:, 0])


def test_series_on_a_model_calendar_whose_index_repeats():
    dates = xr.date_range("2000", periods=40, freq="MS", calendar="360_day")
    coords = {"time": np.zeros(40), "centre": ("time", dates)}
    scores = xr.DataArray(SCORES, coords, ("time", "component"))
    ax = plotting.series(scores)
    assert_allclose(ax.lines[0].get_xdata(), 2000 + np.arange(40) / 12)
    assert ax.get_xticklabels()[0].get_text() == "2000-01-01"
    assert_array_equal(plotting.series(scores.drop_vars("centre")).lines[0].get_xdata(), range(40))


def test_series_of_an_ensemble():
    scores = xr.DataArray(SCORES.reshape(10, 4, 3), dims=("member", "time", "component"))
    *members, mean, _zero = plotting.series(scores, 1).lines
    assert_allclose([line.get_ydata() for line in members], STANDARD[:, 0].reshape(10, 4))
    assert_allclose(mean.get_ydata(), STANDARD[:, 0].reshape(10, 4).mean(0))
    assert mean.get_linewidth() > 3 * members[0].get_linewidth()


def test_scatter_by_named_classes():
    names = np.resize(AWKWARD, 40)
    scores = xr.DataArray(SCORES, {"kind": ("row", names)}, ("row", "component"))
    ax = plotting.scatter(scores, "kind")
    ax.figure.canvas.draw()
    legend = ax.get_legend()
    entries = zip(legend.get_texts(), legend.legend_handles, strict=True)
    colours = {text.get_text(): handle.get_color() for text, handle in entries}
    assert_allclose(ax.collections[0].get_facecolor()[:, :3], [colours[name] for name in names])


def test_scatter_in_three_dimensions_by_a_number():
    ax = plotting.scatter(SCORES, X[:, 5], (1, 2, 3))
    assert (ax.name, ax.get_zlabel()) == ("3d", "PC 3")
    assert_allclose(ax.collections[0].get_array(), X[:, 5])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((SCORES, None, (1,)), "two or three"),
        ((SCORES, None, (1, 4)), "components 1 to 3"),
        ((SCORES, [1, 2]), "2 values for 40 samples"),
        ((SCORES[:, 0],), "not 1-D"),
        ((gridded(),), "'component' dimension"),
    ],
)
def test_scatter_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        plotting.scatter(*arguments)


def test_summary_page():
    field = gridded().rename(AWKWARD[2]).assign_attrs(units=AWKWARD[2])
    model = PCA(2, solver="gradient").fit(field)
    figure = plotting.summary(model, model.transform(field))
    figure.canvas.draw()
    titles = [ax.get_title().split(" (")[0] for ax in figure.axes if ax.get_title()]
    assert titles == ["Explained variance", "Convergence", "Scores", "Component 1", "Component 2"]
    assert AWKWARD[2] in figure.get_suptitle()


def test_summary_of_one_component_without_scores():
    titles = [ax.get_title().split(" (")[0] for ax in plotting.summary(PCA(1).fit(X)).axes]
    assert [title for title in titles if title] == ["Explained variance", "Component 1"]
