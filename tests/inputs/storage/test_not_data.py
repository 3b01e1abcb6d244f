"""What a source marks as not data is missing, by every way in."""

import os
import tracemalloc
from pathlib import Path

import dask
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from commands import fitted, in_an_empty_folder, refusal  # noqa: F401
from labelled import Reference, close, correlated

from daskpca import PCA

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

COUNTS = (100 * correlated(30, 6)).round()
WRITTEN = np.arange(30) != 11
LAND = np.arange(6) == 2


def write(dtype, attrs, marker=None, form="NETCDF4", values=COUNTS):
    """One record is never written, and one cell holds the marker."""
    with netCDF4.Dataset("x.nc", "w", format=form) as file:
        file.createDimension("time", None), file.createDimension("x", 6)
        variable = file.createVariable(
            "v", dtype, ("time", "x"), fill_value=attrs.get("_FillValue")
        )
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        variable.set_auto_maskandscale(False)
        stored = values if marker is None else np.where(LAND, marker, values)
        for row in np.flatnonzero(WRITTEN):
            variable[row] = stored[row].astype(dtype)


def in_python(data):
    model = PCA(2).fit(data)
    assert np.isnan(np.asarray(model.transform(data))[11]).all()
    assert "left out: 1 sample with no data" in str(model)
    return model.explained_variance_


def with_xarray(**options):
    with xr.open_dataset("x.nc", **options) as data:
        return in_python(data)


def with_netcdf4():
    with netCDF4.Dataset("x.nc") as file:
        variances = in_python(file["v"])
        assert np.ma.isMaskedArray(file["v"][:])  # its settings are as they were
        return variances


def with_h5py():
    with h5py.File("x.nc") as file:
        return in_python(file["v"])


WAYS_IN = {
    "xarray": with_xarray,
    "chunks": lambda: with_xarray(chunks={"time": 7}),
    "undecoded": lambda: with_xarray(decode_cf=False),
    "loaded": lambda: in_python(xr.load_dataarray("x.nc")),
    "netCDF4": with_netcdf4,
    "h5py": with_h5py,
    "command": lambda: fitted("x.nc -k 2")["explained_variance"],
}
each_way_in = pytest.mark.parametrize("way_in", WAYS_IN.values(), ids=WAYS_IN)
PACKED = {"scale_factor": 0.01, "add_offset": 280.0}

MARKS = {
    "float default": ("f4", {}, None),
    "double default": ("f8", {}, None),
    "integer default": ("i4", {}, None),
    "packed default": ("i2", PACKED, None),
    "fill value": ("f4", {"_FillValue": -999}, -999),
    "packed fill value": ("i2", {**PACKED, "_FillValue": -999}, -999),
    "missing value in another type": ("f4", {"missing_value": np.float64(1e20)}, 1e20),
    "nodata": ("f4", {"nodata": -9999}, -9999),
    "nodata as text": ("f4", {"NoDataValue": "-9999"}, -9999),
    "packed nodata": ("i2", {**PACKED, "nodata": -9999}, -9999),
    "fill outside a range": ("i2", {**PACKED, "valid_range": np.int16([0, 2000])}, None),
    "range in real units": ("i2", {**PACKED, "valid_range": np.float32([280, 300])}, None),
}


@each_way_in
@pytest.mark.parametrize(("dtype", "attrs", "marker"), MARKS.values(), ids=MARKS)
def test_one_decoding(way_in, dtype, attrs, marker):
    write(dtype, attrs, marker)
    values = COUNTS[WRITTEN][:, ~LAND if marker else slice(None)] * attrs.get("scale_factor", 1)
    close(way_in(), Reference(values, 2).variances)


def test_the_default_fill_outlives_attributes():
    write("f4", {})
    data = xr.load_dataarray("x.nc")
    for changed in (data.astype("f8"), data - 273.15, data.to_numpy(), data.to_pandas()):
        close(in_python(changed), Reference(COUNTS[WRITTEN], 2).variances, 1e-6)


def test_bytes_have_no_default_fill_and_may_be_unsigned():
    values = (COUNTS % 256).clip(1)
    values[0, 0] = 255
    stored = xr.DataArray(values.astype("u1").view("i1"), dims=("time", "x"), name="v")
    stored.assign_attrs(_Unsigned="true").to_netcdf("x.nc")
    with netCDF4.Dataset("x.nc") as file:
        close(PCA(2).fit(file["v"]).explained_variance_, Reference(values, 2).variances)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{"dtype": "i2", "_FillValue": -999, **PACKED}, {"_FillValue": 1e20}]
)
def test_a_zarr_array_that_xarray_wrote(zarr_format, encoding):
    values = np.where(WRITTEN[:, None], 280 + COUNTS / 100, np.nan)
    data = xr.DataArray(values, dims=("time", "x"), name="v")
    data.to_zarr("x.zarr", zarr_format=zarr_format, encoding={"v": encoding})
    expected = Reference(values[WRITTEN], 2).variances
    close(in_python(zarr.open_array("x.zarr/v")), expected)
    close(fitted("x.zarr/v -k 2")["explained_variance"], expected)


@pytest.mark.parametrize(
    ("fill", "is_data"), [(0, True), (2.5, True), (-9999, False), (1e20, False)]
)
def test_what_zarr_gives_for_unwritten_chunks(fill, is_data):
    array = zarr.create_array("x.zarr", shape=(30, 6), chunks=(10, 6), dtype="f4", fill_value=fill)
    array[:20] = COUNTS[:20]
    expected = Reference(array[:] if is_data else COUNTS[:20], 2).variances
    close(PCA(2).fit(array).explained_variance_, expected)


@pytest.mark.parametrize("chunks", [{}, {"time": 7}])
def test_a_rasters_outputs_carry_a_true_tag(chunks):
    raster = xr.DataArray(np.where(LAND, -9999, COUNTS).astype("i2"), dims=("time", "x"))
    raster.attrs = {"nodata": -9999, "nodatavals": (-9999.0,), "STATISTICS_MINIMUM": 3}
    raster = raster.chunk(chunks) if chunks else raster
    model = PCA(2).fit(raster)
    close(model.explained_variance_, Reference(COUNTS[:, ~LAND], 2).variances)
    for output in (model.denoise(raster), model.inverse_transform(model.transform(raster))):
        assert list(output.attrs) == ["nodata"]
        assert np.isnan(output.nodata) and output[:, 2].isnull().all()


RANGES = {
    "valid_range": ("f4", {"valid_range": [200.0, 2000.0]}),
    "valid_min": ("f4", {"valid_min": 200.0}),
    "packed": ("i2", {**PACKED, "valid_range": np.int16([200, 2000])}),
}


@each_way_in
@pytest.mark.parametrize(("dtype", "attrs"), RANGES.values(), ids=RANGES)
def test_values_outside_a_stated_range_are_refused(way_in, dtype, attrs):
    write(dtype, attrs, -999)
    with pytest.raises((ValueError, AssertionError), match=r"valid_(range|min)=.*mask.*ignore"):
        way_in()


def test_both_ways_past_a_stated_range():
    values = np.where(LAND, -COUNTS, COUNTS)
    write("f4", {"valid_range": [200.0, 2000.0]}, values=values)
    masked, ignored = (Reference(v[WRITTEN], 2).variances for v in (values[:, ~LAND], values))
    close(fitted("x.nc -k 2 --valid-range mask")["explained_variance"], masked)
    close(fitted("x.nc -k 2 --valid-range ignore")["explained_variance"], ignored)
    data = xr.load_dataarray("x.nc")
    close(in_python(data.where(data >= 200)), masked)
    with xr.set_options(keep_attrs=True):  # the range says nothing of values that were changed
        close(in_python(data - 500), ignored)
    del data.attrs["valid_range"]
    close(in_python(data), ignored)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("way_in", ["xarray", "chunks", "netCDF4", "command"])
def test_a_classic_file_that_was_cut_short(form, way_in):
    write("f4", {"units": "K"}, form=form)
    close(WAYS_IN[way_in](), Reference(COUNTS[WRITTEN], 2).variances)
    for size in (-1 + (whole := Path("x.nc").stat().st_size), int(0.6 * whole)):
        os.truncate("x.nc", size)
        with pytest.raises((ValueError, AssertionError), match=r"x\.nc is truncated"):
            WAYS_IN[way_in]()


@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_a_whole_classic_file_with_padded_variables_passes(unlimited):
    short = ("time", "x"), COUNTS[:, :3].astype("i2")
    data = xr.Dataset({"v": short}, {"flag": ("time", np.zeros(30, "i1")), "x": list("abc")})
    for dataset in (data, data.drop_vars("flag")):
        dataset.to_netcdf("x.nc", format="NETCDF3_CLASSIC", unlimited_dims=unlimited)
        assert fitted("x.nc -k 2")["n_samples"] == 30
    os.truncate("x.nc", 40)
    assert "truncated" in refusal("fit x.nc pca.zarr -k 2")


def test_samples_without_data_are_counted_in_streams_and_stores():
    values = np.where(WRITTEN[:, None], COUNTS, np.nan)
    PCA(2).fit(values).partial_fit(values[10:13]).to_zarr("pca.zarr")
    assert "left out: 3 samples" in str(PCA.from_zarr("pca.zarr").partial_fit(values[11:12]))


class Watched:
    """No more than a shape, a dtype and slicing."""

    def __init__(self, values):
        self._values, self.shape, self.dtype, self.sizes = values, values.shape, values.dtype, []

    def __getitem__(self, key):
        self.sizes.append(self._values[key].size)
        return self._values[key].copy()


@pytest.fixture(scope="module")
def tall():
    return np.tile(correlated(1000, 32), (600, 1))


def test_anything_sliceable_is_read_in_slices_and_not_by_plan(tall):
    source = Watched(tall)
    PCA(2).plan(source)
    assert not source.sizes
    close(PCA(2).fit(source).components_, Reference(tall[:1000], 2).components)
    assert sum(source.sizes) == tall.size > 4 * max(source.sizes)


@pytest.mark.parametrize("wrap", [lambda X: X, np.asarray, lambda X: xr.DataArray(X)])
def test_a_memory_map_above_the_limit(tall, wrap):
    np.save("x.npy", tall)
    mapped = wrap(np.load("x.npy", mmap_mode="r"))
    with dask.config.set({"daskpca.memory": 280_000_000 + int(0.9 * tall.nbytes)}):
        tracemalloc.start()
        model = PCA(2).fit(mapped)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < tall.nbytes / 2
    close(model.components_, Reference(tall[:1000], 2).components)


def test_changes_to_a_private_memory_map_stay():
    np.save("x.npy", COUNTS)
    mapped = np.load("x.npy", mmap_mode="c")
    mapped *= 2
    close(PCA(2).fit(mapped).explained_variance_, 4 * Reference(COUNTS, 2).variances)
    close(mapped, 2 * COUNTS)


def test_plan_leaves_a_small_file_unread():
    write("f4", {})
    with xr.open_dataarray("x.nc") as data:
        PCA(2).plan(data)
        assert "values with dtype" in repr(data)  # how xarray shows what is still on disk


@pytest.mark.parametrize("name", ["GDAL_NODATA", "CodeMissingValue", "data_ignore_value"])
def test_markers_under_the_names_of_other_programs(name):
    data = xr.DataArray(np.where(LAND, -9999.0, COUNTS), dims=("time", "x"), attrs={name: "-9999"})
    close(PCA(2).fit(data).explained_variance_, Reference(COUNTS[:, ~LAND], 2).variances)


def test_other_wrappers_of_a_packed_variable():
    write("i2", {"scale_factor": 0.5}, form="NETCDF4_CLASSIC")
    expected = Reference(COUNTS[WRITTEN] / 2, 2).variances
    with netCDF4.MFDataset(["x.nc"]) as files:
        close(in_python(files["v"]), expected)
    with xr.open_dataset("x.nc") as data:
        close(in_python(data["v"].variable), expected)


def test_floats_that_may_be_unpacked_already_are_refused():
    write("i2", {"scale_factor": 0.5})
    with xr.open_dataset("x.nc", mask_and_scale=False) as data:
        by_hand = (0.5 * data["v"][:10]).assign_attrs(data["v"].attrs)
    with pytest.raises(ValueError, match="may be unpacked already"):
        PCA(2).fit(by_hand)
    close(PCA(2).fit(by_hand.drop_attrs()).explained_variance_, Reference(by_hand, 2).variances)


@pytest.mark.parametrize("standardize", [False, True])
def test_the_default_fill_is_refused_once_arithmetic_has_changed_it(standardize):
    write("f4", {})
    data = xr.load_dataset("x.nc")["v"]
    with pytest.raises(ValueError, match=r"never\s+written"):
        PCA(2, standardize=standardize).fit(data - data.mean("time"))
    masked = data.where(data < 9e36)
    close(in_python(masked - masked.mean("time")), Reference(COUNTS[WRITTEN], 2).variances, 1e-6)
