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
AWKWARD = ["$x_1$", "_hidden", r"$\nosuchcommand$"]


@pytest.fixture(autouse=True)
def no_display():
    plt.switch_backend("agg")
    yield
    plt.close("all")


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
    return plotting.components(model).axes[0], model.to_dataset().components[0]


def test_scree(model):
    variances = np.linalg.svd(X - X.mean(0), compute_uv=False) ** 2
    percent = 100 * variances[:4] / variances.sum()
    ax = plotting.scree(model, n_effective=8)
    line, _, (bars,) = ax.containers[0]
    assert_allclose(line.get_ydata().astype(float), percent)
    assert_allclose(
        [np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()], percent * (2 / 8) ** 0.5
    )
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), percent.cumsum())


def test_a_rotated_model_is_drawn_without_norths_errors(model):
    rotated = model.rotate()
    (each,) = plotting.scree(rotated).containers
    assert not each.has_yerr
    np.testing.assert_allclose(each[0].get_ydata(), 100 * rotated.explained_variance_ratio_)
    assert "rotated" in plotting.summary(rotated).get_suptitle()


def test_one_selected_component_is_a_series():
    scores = xr.DataArray(np.eye(3), {"component": [1, 2, 3]}, ("time", "component"))
    assert list(plotting.series(scores.sel(component=2)).lines[0].get_ydata()) == [0, 1, 0]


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
    implied = mesh.get_array() * np.linalg.norm(east - 150) + 150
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
    assert_allclose(axes[0].images[0].get_array(), model.components_[3].reshape(3, 4))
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
    assert_allclose([bar.get_height() for bar in figure.axes[0].patches], model.components_[0])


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
    line = plotting.series(container(SCORES), 2).lines[0]
    assert_allclose(line.get_xydata(), np.c_[np.arange(40), SCORES[:, 1]][::11])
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
    assert_allclose(line.get_ydata(), SCORES[:, 0])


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
    *members, _zero = plotting.series(scores, 1).lines
    assert_allclose([line.get_ydata() for line in members], scores[..., 0])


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
