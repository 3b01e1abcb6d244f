"""GeoTIFF files as a source: layouts, gaps, files of one band, mosaics and URLs."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rioxarray
from buckets import SECRET
from commands import fitted, in_an_empty_folder, refusal  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.enums import ColorInterp
from rasters import (
    BANDS,
    TRANSFORM,
    assert_same_scores,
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
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}


def scores_of(raster):
    scores = PCA(3, missing="drop_samples").fit_transform(raster)
    return scores.transpose("component", "y", "x").to_numpy()


@pytest.mark.parametrize(
    "layout",
    [
        {},
        TILES | {"compress": "deflate", "predictor": 2},
        TILES | {"interleave": "band", "sparse_ok": True},
        {"interleave": "band", "compress": "lzw", "blockysize": 7},
        {"bigtiff": "yes", "endianness": "big"},
    ],
    ids=["strips", "deflated tiles", "sparse tiles by band", "strips by band", "big-endian"],
)
def test_the_pixels_are_the_samples(layout):
    save("scene.tif", SCENE, **layout)
    raster = daskpca.open("scene.tif")
    assert_array_equal(raster, with_gaps(SCENE))
    assert_same_scores(scores_of(raster), scikit_learns_scores(with_gaps(SCENE)))


def test_it_is_labelled_as_rioxarray_labels_it():
    save("scene.tif", SCENE)
    raster = daskpca.open("scene.tif")
    with rioxarray.open_rasterio("scene.tif", masked=True) as theirs:
        for dim in theirs.dims:
            assert_array_equal(raster[dim], theirs[dim])
        assert (raster.rio.crs, raster.rio.transform()) == (theirs.rio.crs, TRANSFORM)
        assert_same_scores(scores_of(theirs), scores_of(raster))


def test_a_cloud_is_refused_with_the_way_on():
    save("scene.tif", SCENE)
    assert "--missing drop_samples" in refusal("fit scene.tif out.zarr -k 2")


def test_each_band_is_unpacked_by_its_own_scale():
    save("scene.tif", SCENE)
    scales, offsets = np.array([[1e-3, 1e-3, 1e-2, 1, 2], [0, -0.1, 0, 5, 0]])
    with rasterio.open("scene.tif", "r+") as file:
        file.scales, file.offsets = scales, offsets
    expected = with_gaps(SCENE) * scales[:, None, None] + offsets[:, None, None]
    assert_allclose(daskpca.open("scene.tif"), expected, rtol=1e-7)


@pytest.mark.parametrize("nodata", [np.nan, -9999, float(np.finfo(np.float32).min)])
def test_the_nodata_of_floats_is_a_gap(nodata):
    save("scene.tif", np.where(SCENE == 0, nodata, SCENE.astype(np.float32)), nodata=nodata)
    assert_array_equal(daskpca.open("scene.tif"), with_gaps(SCENE))


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_mask_marks_gaps(is_inside):
    has_data = SCENE.all(axis=0)
    save("scene.tif", SCENE, nodata=None)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_inside), rasterio.open("scene.tif", "r+") as file:
        file.write_mask(has_data)
    assert_array_equal(daskpca.open("scene.tif"), np.where(has_data, SCENE, np.nan))


def test_transparency_marks_gaps_and_is_no_feature():
    colours = (SCENE[:3] // 32).astype(np.uint8)
    has_data = SCENE.all(axis=0)
    save("scene.tif", np.vstack([colours, [255 * has_data]]).astype(np.uint8), nodata=None)
    assert_array_equal(daskpca.open("scene.tif"), np.where(has_data, colours, np.nan))


def test_a_fourth_band_that_gdal_has_marked_as_alpha_is_data():
    values = (SCENE[:4] // 32).astype(np.uint8)
    save("scene.tif", values, nodata=None)
    with rasterio.open("scene.tif") as file:
        assert file.colorinterp[3] == ColorInterp.alpha
    assert_array_equal(daskpca.open("scene.tif"), values)


@pytest.mark.parametrize("bands", [["red", "nir"], [3, 4]])
def test_a_selection_takes_bands_and_a_region(bands):
    save("scene.tif", SCENE, names=BANDS, **TILES)
    region = {"x": slice(400_100, 400_300), "y": slice(5_199_700, 5_199_950)}
    raster = daskpca.open("scene.tif", sel={"band": bands} | region)
    assert raster["band"].values.tolist() == ["red", "nir"]
    assert_array_equal(raster, with_gaps(SCENE)[2:4, 5:30, 10:30])
    assert raster.rio.transform() == TRANSFORM @ rasterio.Affine.translation(10, 5)


def test_a_range_of_degrees_takes_no_pixel_beside_it():
    save("scene.tif", SCENE, crs="EPSG:4326", transform=rasterio.Affine(1e-5, 0, 15, 0, -1e-5, 47))
    region = {"lon": slice(15.0001, 15.0003), "lat": slice(46.9997, 46.99995)}
    assert_array_equal(daskpca.open("scene.tif", sel=region), with_gaps(SCENE)[:, 5:30, 10:30])


def test_files_of_one_band_are_named_by_what_tells_them_apart():
    for number, band in zip((2, 3, 4, 5, 10), SCENE, strict=True):
        save(f"LC08_2021_B{number}.TIF", band[None])
    raster = daskpca.open("LC08_*.TIF")
    assert raster["band"].values.tolist() == ["B2", "B3", "B4", "B5", "B10"]
    assert_array_equal(raster, with_gaps(SCENE))


def test_a_mosaic_has_each_pixel_once_and_gaps_between_its_files():
    Path("tiles").mkdir()
    save("tiles/a.tif", SCENE[:, 20:, :30], corner=(20, 0), names=BANDS, **TILES)
    save("tiles/b.tif", SCENE[:, :25, :33], names=BANDS)
    save("tiles/c.tif", SCENE[::-1, :25, 30:], corner=(0, 30), names=BANDS[::-1], **TILES)
    expected = with_gaps(SCENE)
    expected[:, 25:, 30:] = np.nan
    raster = daskpca.open("tiles")
    assert raster.rio.transform() == TRANSFORM
    assert_array_equal(raster, expected)
    assert_same_scores(scores_of(raster), scikit_learns_scores(expected))


def test_a_mosaic_of_files_of_one_band():
    for name, band in zip(BANDS, SCENE, strict=True):
        save(f"west_{name}.tif", band[None, :, :20])
        save(f"east_{name}.tif", band[None, :, 20:], corner=(0, 20))
    assert_array_equal(daskpca.open("*.tif").sel(band=list(BANDS)), with_gaps(SCENE))


def test_scenes_of_the_same_pixels_are_pooled_or_joined_as_asked():
    later = cloudy(seed=1)
    save("may.tif", SCENE)
    save("june.tif", later)
    message = refusal("fit may.tif june.tif out.zarr -k 2")
    assert "--concat-dim scene" in message and "--concat-dim band" in message
    whole = int(SCENE.all(axis=0).sum())
    for dim, shape in ("scene", (2 * whole, 5)), ("band", (whole, 10)):
        found = fitted(f"may.tif june.tif -k 2 --missing drop_samples --concat-dim {dim}")
        assert (found["n_samples"], found["n_features"]) == shape


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"crs": "EPSG:32634"}, "its CRS is EPSG:32634"),
        ({"transform": TRANSFORM @ rasterio.Affine.scale(2)}, "its pixels are 20 × 20"),
        ({"corner": (0, 56.5)}, "a part of a pixel"),
        ({"corner": (0, 56), "names": BANDS}, "has the bands"),
        ({"corner": (3, 3)}, "overlaps"),
    ],
)
def test_files_that_make_no_mosaic_are_refused(other, cause):
    save("a.tif", SCENE)
    save("b.tif", SCENE, **other)
    assert cause in refusal("fit a.tif b.tif out.zarr -k 2 --missing drop_samples")


def test_other_refusals_name_their_cause():
    save("scene.tif", SCENE)
    save("radar.tif", SCENE.astype(np.complex64))
    np.save("matrix.npy", SCENE[0])
    Path("cut.tif").write_bytes(Path("scene.tif").read_bytes()[:9000])
    assert "complex" in refusal("fit radar.tif out.zarr -k 2")
    assert "Give one kind" in refusal("fit scene.tif matrix.npy out.zarr -k 2")
    assert "has bands" in refusal("fit scene.tif out.zarr -k 2 --var red")
    assert "cut short" in refusal("fit cut.tif out.zarr -k 2 --missing drop_samples")


@pytest.mark.parametrize("cloud", ["http", "s3"])
@pytest.mark.parametrize("interleave", ["pixel", "band"])
def test_a_file_at_a_url(server, cloud, interleave):
    Path("bucket").mkdir()
    save("bucket/scene.tif", SCENE, compress="deflate", interleave=interleave, **TILES)
    url, options = server.address(cloud, "bucket/scene.tif")
    raster = daskpca.open(url, storage_options=options)
    assert SECRET not in repr(raster)
    assert_same_scores(scores_of(raster), scikit_learns_scores(with_gaps(SCENE)))
