"""Rasters that rioxarray opens, with their packing."""

from contextlib import ExitStack

import numpy as np
import pytest
import rasterio
import rioxarray
import xarray as xr
from commands import in_an_empty_folder  # noqa: F401
from labelled import Reference, close, correlated

import daskpca
from daskpca import PCA

pytestmark = pytest.mark.filterwarnings(
    "ignore:(Scales|Offsets) differ across bands", "ignore::PendingDeprecationWarning"
)

COUNTS = (300 * correlated(40, 3)).round()
SCALES = (0.001, 0.001, 0.01)
PIXELS = ("y", "x")


@pytest.fixture(autouse=True)
def closed_afterwards(monkeypatch):
    """rasterio prints an error for each file that is still open when Python exits."""
    open_rasterio = rioxarray.open_rasterio
    with ExitStack() as files:
        monkeypatch.setattr(
            rioxarray,
            "open_rasterio",
            lambda *args, **options: files.enter_context(open_rasterio(*args, **options)),
        )
        yield


def raster(values=COUNTS, dtype="int16", scales=None, offsets=None, nodata=None, **options):
    """The pixels, which are the rows of the values, saved as a GeoTIFF and opened."""
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    shape = {"count": 3, "height": 8, "width": 5, "dtype": dtype}
    with rasterio.open("x.tif", "w", "GTiff", nodata=nodata, **place, **shape) as file:
        file.write(values.T.reshape(3, 8, 5).astype(dtype))
        file.scales = scales or (1, 1, 1)
        file.offsets = offsets or (0, 0, 0)
    return rioxarray.open_rasterio("x.tif", **options)


def assert_fits(data, values, samples=PIXELS):
    model = PCA(2, sample_dims=samples).fit(data)
    close(model.explained_variance_, Reference(values, 2).variances, 1e-6)
    close(np.ravel(model.mean_), values.mean(axis=0), 1e-6)
    return model


@pytest.mark.parametrize(
    "options", [{}, {"chunks": {"band": 2, "y": 3}}, {"masked": True}, {"mask_and_scale": True}]
)
@pytest.mark.parametrize(
    ("scales", "offsets"), [(SCALES, (0, 0, 0)), ((1, 2, 1), (0, 5, 0)), ((2, 2, 2), (1, 2, 3))]
)
def test_bands_are_unpacked_each_in_its_own_way(options, scales, offsets):
    stored = COUNTS.copy()
    stored[7] = -9999
    data = raster(stored, scales=scales, offsets=offsets, nodata=-9999, **options)
    model = assert_fits(data, np.delete(COUNTS, 7, axis=0) * scales + offsets)
    assert not {"scales", "offsets"} & set(model.denoise(data).attrs)


def test_selected_reordered_and_renamed_bands_keep_their_scales():
    data = raster(scales=SCALES)
    values = COUNTS * SCALES
    assert_fits(data.sel(band=[3, 1]), values[:, [2, 0]])
    assert_fits(data[::-1].transpose("y", "band", "x"), values[:, ::-1])
    named = data.assign_attrs(long_name=("r", "g", "b")).assign_coords(band=["r", "g", "b"])
    assert_fits(named.sel(band=["b", "g", "r"]), values[:, ::-1])
    assert_fits(data.drop_vars("band"), values)
    assert_fits(data.stack(pixel=PIXELS), values, "pixel")
    assert_fits(data.sel(band=3), values[:, 2].reshape(8, 5), "y")


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"mask_and_scale": True}])
@pytest.mark.parametrize("scales", [SCALES, (0.5, 0.5, 0.5)])
def test_a_raster_that_is_split_into_variables_keeps_its_packing_and_nodata(options, scales):
    stored = COUNTS.copy()
    stored[7] = -9999
    split = raster(stored, scales=scales, nodata=-9999, **options).to_dataset("band")
    values = np.delete(COUNTS, 7, axis=0) * scales
    for data in (split, split[[3, 1]]):
        model = PCA(2, sample_dims=PIXELS).fit(data)
        reference = Reference(values if len(data) == 3 else values[:, [2, 0]], 2)
        close(model.explained_variance_, reference.variances, 1e-6)
    assert not split[1].attrs and "scales" not in model.denoise(data).attrs


def test_bands_that_cannot_be_told_are_refused():
    data = raster(scales=SCALES)
    for unclear in (
        data[::-1].assign_coords(band=["b", "g", "r"]),
        xr.concat([data, data], "band"),
    ):
        with pytest.raises(ValueError, match="which of them it holds"):
            PCA(2, sample_dims=PIXELS).fit(unclear)


def test_a_raster_that_xarray_saved_keeps_its_scales():
    raster(scales=SCALES, offsets=(5, 5, 5)).rename("v").to_netcdf("x.nc")
    assert_fits(daskpca.open("x.nc", sample_dims=PIXELS), COUNTS * SCALES + 5)
    assert_fits(xr.load_dataset("x.nc", mask_and_scale=False).v, COUNTS * SCALES + 5)
    with pytest.raises(ValueError, match="mask_and_scale=False"):
        PCA(2, sample_dims=PIXELS).fit(xr.load_dataset("x.nc").v)


def test_other_data_may_have_an_attribute_called_scales():
    wavelets = xr.DataArray(COUNTS, dims=("time", "band"), attrs={"scales": [1, 2, 4]})
    assert assert_fits(wavelets, COUNTS, "time").denoise(wavelets).attrs["scales"] == [1, 2, 4]


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_raster_without_packing_may_be_computed_on(dtype):
    data = raster(dtype=dtype)
    assert_fits(data, COUNTS)
    assert_fits(data.where(data.y < data.y[1]), COUNTS[10:])
    assert_fits(data / 1000, COUNTS / 1000)


def test_packed_floats_are_unpacked_unless_they_were_computed():
    data = raster(dtype="float32", scales=SCALES)
    assert_fits(data, COUNTS * SCALES)
    with pytest.raises(ValueError, match="mask_and_scale=True"):
        PCA(2, sample_dims=PIXELS).fit(data.where(data.y < data.y[1]))
    cured = rioxarray.open_rasterio("x.tif", mask_and_scale=True)
    assert_fits(cured.where(data.y < data.y[1]), COUNTS[10:] * SCALES)
