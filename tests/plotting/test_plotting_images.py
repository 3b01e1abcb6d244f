"""The scores of pixels are images, the right way up."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.backend_bases import MouseEvent
from numpy.testing import assert_allclose

from daskpca import MCA, PCA, plotting

GRID = {"y": 5e6 - 30 * np.arange(20), "x": 4e5 + 30 * np.arange(30)}
VALUES = np.random.default_rng(0).normal(size=(20, 30, 4)) * [4, 3, 2, 1]
VALUES[2, 3] = np.nan
SCORES = xr.DataArray(VALUES[..., :3], {**GRID, "component": [1, 2, 3]})
STANDARD = VALUES / np.nanstd(VALUES, axis=(0, 1), ddof=1)


def shown_at(ax, x, y):
    """What a pointer finds at this place of the axes' image."""
    ax.apply_aspect()
    event = MouseEvent("motion_notify_event", ax.figure.canvas, *ax.transData.transform((x, y)))
    return ax.images[0].get_cursor_data(event)


def test_the_summary_of_a_scene():
    scene = xr.DataArray(VALUES, {**GRID, "band": list("abcd")})
    model = PCA(3, sample_dims=["y", "x"]).fit(scene)
    scores = model.transform(scene)
    figure = plotting.summary(model, scores.chunk(7))
    composite, *images = [ax for ax in figure.axes if ax.images]
    assert [ax.get_title() for ax in images] == [f"Scores of PC {n}" for n in "123"]
    for ax, expected in zip(images, (scores / scores.std(["y", "x"], ddof=1)).T, strict=True):
        assert shown_at(ax, GRID["x"][25], GRID["y"][4]) == pytest.approx(expected[25, 4])
        assert not ax.yaxis_inverted() and ax.get_aspect() == 1 and not ax.lines
    low, high = np.nanpercentile(scores, [2, 98], axis=(0, 1))
    colour = ((scores[4, 25] - low) / (high - low)).clip(0, 1)
    assert_allclose(shown_at(composite, GRID["x"][25], GRID["y"][4]), colour)
    assert_allclose(shown_at(composite, GRID["x"][3], GRID["y"][2]), 0.75)


@pytest.mark.parametrize(
    "arranged",
    [
        lambda scores: scores.transpose("component", "x", "y"),
        lambda scores: scores.sortby("y"),
        lambda scores: scores.stack(pixel=["y", "x"]).dropna("pixel"),
        lambda scores: scores.stack(pixel=["x", "y"]).T.to_pandas(),
        lambda scores: scores.expand_dims(time=pd.to_datetime(["2020"])),
        lambda scores: scores.rename(y="northing", x="easting"),
    ],
)
def test_however_the_pixels_are_arranged(arranged):
    ax = plotting.series(arranged(SCORES), 2)
    assert shown_at(ax, GRID["x"][25], GRID["y"][4]) == pytest.approx(STANDARD[4, 25, 1])
    assert not ax.yaxis_inverted()


def test_a_scene_in_degrees():
    scores = SCORES.assign_coords(y=50 - np.arange(20) / 100, x=np.arange(30) / 100)
    ax = plotting.series(scores.rename(y="lat", x="lon"), 1)
    assert shown_at(ax, 0.25, 49.96) == pytest.approx(STANDARD[4, 25, 0])


@pytest.mark.parametrize("dims", [("y", "x"), ("dim_0", "dim_1")])
def test_without_coordinates_the_first_row_is_at_the_top(dims):
    ax = plotting.series(xr.DataArray(VALUES, dims=(*dims, "component")), 1)
    assert shown_at(ax, 25, 4) == pytest.approx(STANDARD[4, 25, 0])
    assert ax.yaxis_inverted()


def test_a_few_bright_pixels_do_not_set_the_scale():
    bright = SCORES.copy()
    bright[0, :3] = 300
    image = plotting.series(bright, 1).images[0]
    assert image.get_clim()[1] < image.get_array().max() / 10


def test_of_several_scenes_the_first_is_drawn_and_named():
    times = pd.Index(pd.to_datetime(["2020-05-01", "2020-06-01"]), name="time")
    scenes = xr.concat([SCORES, -SCORES], times).rename(component="band")
    model = PCA(1, sample_dims=["time", "y", "x"]).fit(scenes)
    scores = model.transform(scenes)
    assert plotting.summary(model, scores).axes[-1].get_title().endswith("time = 2020-05-01")
    assert not plotting.series(scores).images


def test_two_scenes_have_an_image_each():
    before, after = (xr.DataArray(v, GRID, ("y", "x", "band")) for v in (VALUES, VALUES**3))
    model = MCA(1, sample_dims=["y", "x"]).fit(before.rename("before"), after.rename("after"))
    figure = plotting.summary(model, model.transform(before, after))
    titles = [ax.get_title() for ax in figure.axes if ax.images]
    assert titles == ["Scores of PC 1, before", "Scores of PC 1, after"]


def test_a_scene_larger_than_memory_is_not_loaded(set_thresholds):
    set_thresholds(plotted_pixels=80_000)
    values = da.broadcast_to(da.ones(3), (10**6, 10**6, 3), chunks=(500_000, 500_000, 3))
    ax = plotting.series(xr.DataArray(values, dims=("y", "x", "component")))
    assert ax.images[0].get_array().shape == (100, 100, 3)
