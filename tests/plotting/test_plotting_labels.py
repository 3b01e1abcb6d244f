"""Axes and legends say what the data says, in its own words."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from daskpca import MCA, PCA, plotting

X = np.random.default_rng(0).normal(size=(20, 3))
NAMES = ["Oslo", "_Lima", r"$\nosuchcommand$"]


def ticks_of(ax):
    ax.figure.canvas.draw()  # a formula that is not valid would raise
    return [tick.get_text() for tick in ax.get_xticklabels()]


def pattern_of(coords, **attrs):
    field = xr.DataArray(X, coords, ("time", "place"), name="t", attrs=attrs)
    return plotting.components(PCA(1).fit(field)).axes[0]


@pytest.mark.parametrize(
    "coords",
    [
        {"place": np.array(NAMES, "S")},
        {"place": pd.CategoricalIndex(NAMES)},
        {"name": ("place", NAMES)},
        {"place": [1, 2, 3], "kind": ("place", list("aab")), "name": ("place", NAMES)},
    ],
)
def test_features_and_samples_are_named(coords):
    assert ticks_of(pattern_of(coords)) == NAMES
    assert ticks_of(plotting.series(xr.DataArray(X[:3], coords, ("place", "component")))) == NAMES


def test_samples_with_two_labels():
    rows = pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["site", "visit"])
    assert ticks_of(plotting.series(pd.DataFrame(X[:3], rows))) == ["a, 1", "a, 2", "b, 1"]


def test_of_many_names_some_are_shown_where_they_belong():
    ax = plotting.series(pd.DataFrame(np.tile(X, (5, 1)), [f"s{i}" for i in range(100)]))
    assert ticks_of(ax) == [f"s{i}" for i in ax.get_xticks()]
    assert len(ax.get_xticks()) == 12


def test_numbered_bands_lie_at_their_wavelengths():
    ax = pattern_of({"place": [1, 2, 3], "length": ("place", [490, 560, 842], {"units": "nm"})})
    assert ax.get_xlabel() == "length (nm)"
    assert_allclose(ax.lines[0].get_xdata(), [490, 560, 842])


def test_features_that_are_dates_have_a_time_axis():
    dates = pd.to_datetime(["2000", "2001", "2005"])
    ax = plotting.components(
        PCA(1, sample_dims="dim_0").fit(xr.DataArray(X).assign_coords(dim_1=dates))
    ).axes[0]
    assert_allclose(np.diff(ax.lines[0].get_xdata()), [366, 1461])
    assert "2002" in ticks_of(ax)


def test_a_known_angle_is_called_so_whatever_its_name():
    lat = ("YAX_SUBSET", [0.0, 10, 20], {"units": "degrees_north"})
    lon = ("XAX", [0.0, 10], {"units": "degrees_east"})
    depth = ("ZAX", [0.0, 50], {"units": "m", "positive": "down", "long_name": "depth"})

    def titles(**coords):
        shape = [len(values) for _, values, _ in coords.values()]
        ax = plotting.map(xr.DataArray(np.ones(shape), coords, list(coords)))
        return ax.get_xlabel(), ax.get_ylabel()

    assert titles(YAX_SUBSET=lat, XAX=lon) == ("longitude (°)", "latitude (°)")
    assert titles(YAX_SUBSET=lat, ZAX=depth) == ("latitude (°)", "depth (m)")
    assert titles(YAX_SUBSET=lat)[0] == "latitude (°)"
    assert titles(rlat=("rlat", [0.0, 1], {}))[0] == "rotated latitude (°)"


@pytest.mark.parametrize("units", ["", " ", "1", 1, "unitless"])
def test_blank_units_are_left_out(units):
    assert pattern_of({}, units=units).get_ylabel() == "t\n(per s.d. of score)"
    scores = xr.DataArray(X, dims=("time", "component"), attrs={"units": units})
    assert plotting.scatter(scores).get_xlabel() == "PC 1"


@pytest.mark.parametrize(
    ("names", "legend"),
    [(NAMES[1:], NAMES[1:]), (["z", "z"], ["X: z", "Y: z"]), ([None, "z"], ["X", "Y: z"])],
)
def test_the_legend_of_two_fields_names_them(names, legend):
    fields = [xr.DataArray(X, dims=("time", "place"), name=name) for name in names]
    model = MCA(1).fit(*fields)
    figure = plotting.summary(model, model.transform(*fields))
    figure.canvas.draw()
    assert [text.get_text() for text in figure.axes[-1].get_legend().get_texts()] == legend


def test_many_variables_of_one_field_leave_room_for_the_other():
    field = xr.DataArray(X, dims=("time", "place"), name="other")
    model = MCA(1).fit(xr.Dataset(dict.fromkeys("abcd", field)), field)
    titles = [ax.get_title().split(", ")[-1] for ax in plotting.summary(model).axes[1:]]
    assert titles == ["X: a", "X: b", "Y: other"]
