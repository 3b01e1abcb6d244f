"""The scores of pixels as GDAL reads them, from GeoTIFF and from NetCDF."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr
from clusters import Cluster
from commands import in_an_empty_folder, refusal, run  # noqa: F401
from rasterio.control import GroundControlPoint
from rasters import (
    BANDS,
    CRS,
    TRANSFORM,
    assert_same_scores,
    bands_in,
    cloudy,
    save,
    scikit_learns_scores,
    with_gaps,
)

import daskpca
from daskpca import PCA

# rioxarray's own use of the affine package
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:rioxarray")

SCENE = cloudy()
EXPECTED = scikit_learns_scores(with_gaps(SCENE))
FIT = "fit scene.tif model.zarr -k 3 --missing drop_samples"


@pytest.fixture
def model():
    save("scene.tif", SCENE, names=BANDS)
    run(FIT)


def assert_is_the_image(path, transform=TRANSFORM, crs=CRS, expected=EXPECTED):
    with rasterio.open(path) as file:
        assert (file.crs, file.transform) == (crs, transform)
        assert np.isnan(file.nodatavals).all()
        assert_same_scores(file.read(), expected)


def test_a_cloudy_scene_to_a_geotiff_in_two_commands(model):
    run("transform model.zarr scene.tif scores.tif")
    assert_is_the_image("scores.tif")
    with rasterio.open("scores.tif") as file:
        assert file.descriptions == ("pca0", "pca1", "pca2")


def test_gdal_opens_the_scores_in_netcdf(model):
    run("transform model.zarr scene.tif scores.nc")
    run(FIT.replace("model.zarr", "model.nc"))
    assert_is_the_image("scores.nc")
    assert_is_the_image("netcdf:model.nc:scores")
    with rasterio.open("scores.nc") as file:
        assert [file.tags(n)["NETCDF_DIM_component"] for n in file.indexes] == ["1", "2", "3"]
    run("transform model.nc scene.tif scores.tif")
    assert_is_the_image("scores.tif")


def test_chunks_that_cut_across_the_tiles_of_the_output(set_thresholds):
    values = cloudy(300, 530)
    save("scene.tif", values, tiled=True, blockxsize=48, blockysize=80)
    set_thresholds(strip_bytes=100_000, kept_for_scores_bytes=100_000)
    assert max(daskpca.open("scene.tif").chunksizes["y"]) < 256
    run(FIT)
    run("transform model.zarr scene.tif scores.tif")
    expected = scikit_learns_scores(with_gaps(values))
    assert_is_the_image("scores.tif", expected=expected)
    stored = xr.open_zarr("model.zarr")["scores"].transpose("component", ...)
    assert_same_scores(stored.to_numpy(), expected)


def test_a_scene_in_the_next_zone_keeps_its_own_place(model):
    elsewhere = rasterio.Affine(30, 0, 250_000, 0, -30, 5_100_000)
    save("next.tif", SCENE[::-1], names=BANDS[::-1], crs="EPSG:32634", transform=elsewhere)
    for output in "scores.tif", "scores.nc":
        run(f"transform model.zarr next.tif {output}")
        assert_is_the_image(output, elsewhere, "EPSG:32634")


def test_a_scene_of_other_bands_is_told_which_the_model_has(model):
    save("numbered.tif", SCENE)
    assert "labelled 'blue', 'green'" in refusal("transform model.zarr numbered.tif scores.tif")


@pytest.mark.parametrize("output", ["scores.tif", "scores.nc"])
def test_a_region_keeps_its_place(model, output):
    run(f"transform model.zarr scene.tif {output} --sel x=400100:400300 --sel y=5199700:5199950")
    moved = TRANSFORM @ rasterio.Affine.translation(10, 5)
    assert_is_the_image(output, moved, expected=EXPECTED[:, 5:30, 10:30])


def test_a_model_of_some_bands_takes_them_from_a_whole_scene():
    save("scene.tif", SCENE, names=BANDS)
    run(f"{FIT} --sel band=green,red,nir,swir")
    run("transform model.zarr scene.tif scores.tif")
    assert_is_the_image("scores.tif", expected=scikit_learns_scores(with_gaps(SCENE[1:])))


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (TRANSFORM @ rasterio.Affine.rotation(30), CRS),
        (rasterio.Affine(1 / 3600, 0, 15.1, 0, -1 / 3600, 47.3), "EPSG:4326"),
        (rasterio.Affine(10, 0, 400_000, 0, 10, 5_200_000), CRS),
    ],
    ids=["rotated", "degrees", "south at the top"],
)
def test_any_transform_is_kept(transform, crs):
    save("scene.tif", SCENE, transform=transform, crs=crs)
    run(FIT)
    run("transform model.zarr scene.tif scores.tif")
    assert_is_the_image("scores.tif", transform, crs)


def test_control_points_are_kept():
    points = [(0, 0, 15, 47), (0, 56, 15.2, 47.1), (40, 0, 15.1, 46.8)]
    gcps = [GroundControlPoint(*point) for point in points]
    save("scene.tif", SCENE, transform=None, crs="EPSG:4326", gcps=gcps)
    run(FIT)
    run("transform model.zarr scene.tif scores.tif")
    with rasterio.open("scores.tif") as file:
        found, crs = file.gcps
    assert ([(p.row, p.col, p.x, p.y) for p in found], crs) == (points, "EPSG:4326")


def test_a_plain_tiff_gives_a_plain_tiff():
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        save("scene.tif", SCENE, transform=None, crs=None)
    assert run(FIT).stderr.count("no geotransform") == 1
    run("transform model.zarr scene.tif scores.tif")
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        assert_is_the_image("scores.tif", rasterio.Affine.identity(), None)


def test_rioxarray_writes_the_scores_of_a_loaded_model(model):
    scores = PCA.from_zarr("model.zarr").transform(daskpca.open("scene.tif"))
    scores.transpose("component", ...).rio.write_nodata(np.nan).rio.to_raster("scores.tif")
    assert_is_the_image("scores.tif")


def test_a_mosaic_on_a_cluster(tmp_path_factory):
    save("west.tif", SCENE[:, :, :24])
    save("east.tif", SCENE[:, :, 24:], corner=(0, 24))
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        there = f"--scheduler {cluster.address}"
        run(f"fit *.tif model.zarr -k 3 --missing drop_samples {there}")
        run(f"transform model.zarr east.tif west.tif scores.tif {there}")
    assert_is_the_image("scores.tif")


def test_only_an_untouched_output_is_replaced(model):
    line = "transform model.zarr scene.tif scores.tif"
    run(line)
    assert "--overwrite" in refusal(line)
    run(f"{line} --overwrite")
    Path("scores.tif.ovr").touch()
    assert "scores.tif.ovr" in refusal(f"{line} --overwrite")
    Path("scores.tif.ovr").unlink()
    with rasterio.open("scores.tif", "r+") as file:
        file.write(bands_in("scores.tif")[::-1])
    assert "left alone" in refusal(f"{line} --overwrite")
    save("scores.tif", SCENE)
    assert "left alone" in refusal(f"{line} --overwrite")


def test_what_a_geotiff_cannot_hold_is_refused(model):
    save("again.tif", SCENE, names=BANDS)
    np.save("matrix.npy", SCENE[0])
    run("fit matrix.npy matrix.zarr -k 2")
    uneven = xr.DataArray(SCENE, {"y": np.arange(40) ** 2, "x": np.arange(56)}, ["band", "y", "x"])
    uneven.to_netcdf("uneven.nc")
    run("fit uneven.nc uneven.zarr -k 2")
    assert ".zarr" in refusal("fit scene.tif model.tif -k 2")
    assert "over y and x" in refusal("transform matrix.zarr matrix.npy out.tif")
    assert "evenly spaced" in refusal("transform uneven.zarr uneven.nc out.tif")
    assert "cannot grow" in refusal("transform model.zarr scene.tif out.tif --append")
    stacked = "transform model.zarr scene.tif again.tif out.tif --concat-dim scene"
    assert "one image" in refusal(stacked)
