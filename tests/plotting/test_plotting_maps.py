"""Maps show the right values in the right places, on plain axes and on cartopy's."""

import io
import sys

import cartopy
import cartopy.crs as ccrs
import matplotlib.pyplot as plt
import numpy as np
import pytest
import shapefile
import xarray as xr
from numpy.testing import assert_allclose

from daskpca import MCA, PCA, plotting

EARTH = ccrs.PlateCarree()


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, tmp_path):
    monkeypatch.setitem(cartopy.config, "data_dir", tmp_path)
    monkeypatch.setitem(cartopy.config, "pre_existing_data_dir", tmp_path)
    monkeypatch.setattr(
        cartopy.io.shapereader.NEShpDownloader,
        "acquire_resource",
        lambda *_: pytest.fail("a download was started"),
    )


def grid(lat, lon):
    values = np.random.default_rng(0).normal(size=(len(lat), len(lon)))
    return xr.DataArray(values, {"lat": lat, "lon": lon}, name="z", attrs={"units": "m"})


SECTOR = grid(np.arange(20.0, 91, 10), np.arange(-80.0, 41, 10))


@pytest.fixture(scope="module")
def data():
    noise = np.random.default_rng(1).normal(size=(30, 1, *SECTOR.shape))
    return SECTOR.expand_dims(time=30, level=[500.0]).copy(data=noise)


@pytest.fixture(scope="module")
def model(data):
    return PCA(4, weights="coslat").fit(data)


def bar_label(ax):
    return ax.child_axes[0].get_ylabel()


def dots(ax):
    return np.asarray(ax.collections[-1].get_offsets()).T


def test_a_lazy_map_on_plain_axes_needs_no_cartopy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cartopy.crs", None)
    name = r"$\nosuchcommand$"
    ax = plotting.map(SECTOR.expand_dims(level=[500]).chunk(3).to_dataset(name=name))
    ax.figure.canvas.draw()
    assert_allclose(ax.collections[0].get_array(), SECTOR)
    assert (ax.get_xlim(), ax.get_ylim(), bar_label(ax)) == ((-85, 45), (15, 90), f"{name} (m)")
    with pytest.raises(ImportError, match="maps extra"):
        plotting.map(SECTOR, projection="Robinson")


def test_the_leading_components_get_a_panel_each(model):
    titles = [ax.get_title() for ax in plotting.map(model.patterns())]
    assert titles == ["Component 1", "Component 2", "Component 3"]
    assert len(plotting.map(model.patterns(), ax=plt.subplots(2, 2)[1])) == 4
    assert plotting.map(model.patterns().sel(component=[4])).get_title() == "Component 4"


def test_a_pattern_is_in_physical_units_and_covers_the_pole(model, data):
    (ax,) = plotting.components(model, 1).axes
    score = model.transform(data).sel(component=1)
    expected = (xr.cov(data, score, "time") / score.std(ddof=1)).squeeze().to_numpy()
    assert_allclose(ax.collections[0].get_array().filled(np.nan), expected[[*range(7), 6]])
    assert bar_label(ax) == "z\n(m per s.d. of score)"


def test_each_kind_of_field_has_its_colour_scale(model, data):
    def drawn(field):
        ax = plotting.map(field)
        return ax.collections[0], bar_label(ax)

    mesh, label = drawn(model.correlation(data)[0])
    assert (mesh.get_clim(), label) == ((-1, 1), "z\ncorrelation")
    mesh, label = drawn(model.significance(data)[0])
    assert label == "z\np-value"
    assert mesh.to_rgba(0.02) == mesh.to_rgba(0.049) != mesh.to_rgba(0.051)
    assert drawn(SECTOR)[0].get_clim() == (-abs(SECTOR).max(), abs(SECTOR).max())
    assert drawn(SECTOR + 280)[0].get_clim() == (SECTOR.min() + 280, SECTOR.max() + 280)
    assert sum(drawn(abs(model.regression(data)[0]))[0].get_clim()) == 0


@pytest.mark.parametrize("projection", [None, "north_polar"])
def test_stipple_is_matched_by_label(projection):
    box = (SECTOR.lat == 40) & (abs(SECTOR.lon + 10) <= 20)
    p = xr.concat([xr.where(box, 0.5, 0.01), xr.where(box, 0.04, 0.06)], "component")
    p = p.assign_coords(component=[1, 2], lon=p.lon % 360).sortby("lon").isel(lat=np.s_[::-1])
    ax = plotting.map(SECTOR.assign_coords(component=2), projection=projection, stipple=p.T.chunk())
    x, y = dots(ax)
    if projection:
        x, y, _ = EARTH.transform_points(ax.projection, x, y).T
    assert -35 <= x.min() < -32 and 12 < x.max() <= 15
    assert 35 <= y.min() < 37 and 43 < y.max() <= 45


def test_stipple_is_thinned_on_a_fine_grid_and_leaves_out_land():
    fine = grid(np.linspace(-60, 60, 400), np.linspace(0, 300, 800))
    x, y = dots(plotting.map(fine.where(fine.lon < 150), stipple=(fine > -9).where(fine.lat > 0)))
    assert 300 < len(x) < 2000 and x.max() < 150.2 and y.min() >= 0


def test_stations_are_stippled_one_by_one():
    where = {"lat": ("station", [10.0, 20, 30]), "lon": ("station", [0.0, 5, 1])}
    field = xr.DataArray([1.0, -2, 3], where, "station")
    assert dots(plotting.map(field, stipple=field > 0)).tolist() == [[0, 1], [10, 30]]


def test_a_box_across_the_date_line_is_centred_and_fills_its_map():
    pacific = grid([-20.0, 0, 20], [-170.0, -150, 150, 170])
    ax = plotting.map(pacific, projection="PlateCarree")
    assert_allclose(ax.get_extent(ccrs.PlateCarree(180)), [-40, 40, -30, 30], atol=1e-6)
    assert_allclose(ax.projection.transform_point(180, 0, EARTH), [0, 0], atol=1e-6)


def test_a_polar_map_of_the_globe_shows_one_hemisphere():
    globe = grid(np.arange(-75.0, 90, 30), np.arange(0.0, 360, 30))
    ax = plotting.map(globe, projection=ccrs.SouthPolarStereo())
    radius = ax.projection.transform_point(0, 0, EARTH)[1]
    assert_allclose([ax.get_xlim(), ax.get_ylim()], [[-radius, radius]] * 2, rtol=1e-3)


def test_a_rotated_grid_is_centred_on_its_true_position():
    pole = {
        "grid_mapping_name": "rotated_latitude_longitude",
        "grid_north_pole_latitude": 40.0,
        "grid_north_pole_longitude": -170.0,
    }
    field = grid([-1.0, 0, 1], [-1.0, 0, 1]).rename(lat="rlat", lon="rlon")
    ax = plotting.map(field.assign_coords(pole=((), 0, pole)), projection="Orthographic")
    assert_allclose(EARTH.transform_point(0, 0, ax.projection), [10, 50], atol=0.1)
    assert_allclose(ax.get_ylim(), [-167e3, 167e3], rtol=0.02)  # 1.5° each way


@pytest.mark.parametrize("draw", [plotting.components, plotting.summary])
def test_each_field_has_its_own_centre_and_an_index_no_projection(data, draw):
    atlantic = data.isel(level=0, drop=True)
    pacific = atlantic.assign_coords(lon=atlantic.lon + 200)
    index = atlantic[:, 0, :2].drop_vars(["lat", "lon"]).rename(lon="box")
    model = MCA(1).fit(atlantic, xr.Dataset({"z": pacific, "index": index}))
    first, second, third = draw(model, projection="Robinson").axes[-3:]
    assert [ax.projection.proj4_params["lon_0"] for ax in (first, second)] == [-20, -180]
    assert len(third.patches) == 2
    with pytest.raises(ValueError, match="needs a latitude and a longitude"):
        draw(PCA(1).fit(index), projection="Robinson")


def test_the_scores_of_grid_cells_are_projected_too(data):
    model = PCA(3, sample_dims=["lat", "lon"]).fit(data.squeeze())
    figure = plotting.summary(model, model.transform(data.squeeze()), projection="north_polar")
    projected = [ax.get_title() for ax in figure.axes if hasattr(ax, "coastlines")]
    assert projected == ["PC 1 red, PC 2 green, PC 3 blue"] + [f"Scores of PC {n}" for n in "123"]


def test_only_some_rows_and_columns_of_a_huge_map_are_loaded(set_thresholds):
    set_thresholds(plotted_pixels=30)
    assert_allclose(plotting.map(SECTOR.chunk(3)).collections[0].get_array(), SECTOR[::2, ::2])


def test_coastlines_are_drawn_only_from_disk(tmp_path):
    def features():
        ax = plotting.map(SECTOR, projection="north_polar")
        ax.figure.savefig(io.BytesIO(), dpi=30)
        return ax.findobj(cartopy.mpl.feature_artist.FeatureArtist)

    assert not features()
    with shapefile.Writer(tmp_path / "shapefiles/natural_earth/physical/ne_110m_coastline") as file:
        file.field("name")
        file.line([[(-20, 40), (0, 60)]])
        file.record("coast")
    assert len(features()) == 1


@pytest.mark.parametrize(
    ("field", "options", "message"),
    [
        (SECTOR.expand_dims(time=2), {}, "a map for each 'time'"),
        (xr.Dataset({"a": SECTOR, "b": SECTOR}), {}, "Select one"),
        (SECTOR, {"projection": "flat"}, "is unknown"),
        (SECTOR.drop_vars("lon"), {"projection": "Robinson"}, "needs a latitude and a longitude"),
        (SECTOR, {"stipple": SECTOR}, "p-values from 0 to 1"),
        (SECTOR, {"stipple": SECTOR[1:] > 0}, "lacks lat = 20"),
        (SECTOR, {"stipple": SECTOR.expand_dims(component=[1, 2]) > 0}, "on one grid"),
        (
            SECTOR.assign_coords(component=1),
            {"stipple": SECTOR.assign_coords(component=2) > 0},
            "lacks component = 1",
        ),
    ],
)
def test_refusals(field, options, message):
    with pytest.raises(ValueError, match=message):
        plotting.map(field, **options)
