"""Stored values mean what their own format says, by every way in."""

import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from commands import fitted, in_an_empty_folder, refusal  # noqa: F401
from labelled import Reference, close, correlated

import daskpca
from daskpca import MCA, PCA
from daskpca.inputs.storage import stored_arrays

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

DIMS = ("time", "x")
COUNTS = (1000 * correlated(30, 6)).round()


def labelled(values):
    return xr.DataArray(values, dims=DIMS, name="v")


def variances(data):
    return PCA(2).fit(data).explained_variance_


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_storage(rng):
    """Values as a file has them, their attributes, and the numbers that they mean."""
    dtype = np.dtype(pick(rng, ["i1", "u1", "i2", "u2", "i4", "f4", "f8"]))
    real = dtype
    attrs = {}
    if dtype.kind != "f" and dtype.itemsize < 4 and rng.random() < 0.5:
        attrs["_Unsigned"] = pick(rng, ["true", "false"])
        real = np.dtype(f"{'u' if attrs['_Unsigned'] == 'true' else 'i'}{dtype.itemsize}")
    limits = np.iinfo("i2" if real.kind == "f" or real.itemsize == 4 else real)
    levels = np.linspace(limits.min + 5, limits.max - 5, 40).round()  # none is a default fill
    values = rng.choice(levels, (7, 5)).astype(real)
    meant = values.astype("f8")
    for key in ("_FillValue", "missing_value"):
        if rng.random() < 0.4:
            marker = rng.choice(values.ravel())
            attrs[key] = marker.view(dtype)
            meant[values == marker] = np.nan
    kind = pick(rng, [np.float32, np.float64])
    if rng.random() < 0.5:
        attrs["scale_factor"] = kind(pick(rng, [1, 0.25, -0.5]))
    if rng.random() < 0.5:
        attrs["add_offset"] = kind(pick(rng, [0, 256]))
    meant = meant * attrs.get("scale_factor", 1) + attrs.get("add_offset", 0)
    return values.view(dtype), attrs, meant


def write_netcdf(rng, values, attrs, meant):
    """In a drawn layout. The last record may be left unwritten."""
    endian = pick(rng, ["little", "big"])
    dtype = values.dtype.newbyteorder(endian[0])
    has_fill = "_FillValue" in attrs or (dtype.str[1:] in ("i2", "i4", "f4", "f8"))
    written = len(values) - int(has_fill and rng.random() < 0.5)
    meant[written:] = np.nan
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("time", len(values))
        file.createDimension("x", pick(rng, [5, 5, None]))
        variable = file.createVariable(
            "v",
            dtype,
            DIMS,
            zlib=rng.random() < 0.7,
            shuffle=rng.random() < 0.5,
            chunksizes=rng.integers(1, 5, 2),
            endian=endian,
            fill_value=attrs.get("_FillValue"),
        )
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        variable.set_auto_maskandscale(False)
        variable[:written] = values[:written]


def assert_decoded(source, meant):
    values = source[(slice(None),) * 2]
    assert values.dtype == source.dtype
    np.testing.assert_array_equal(np.where(values > 9e36, np.nan, values), meant)


def check_netcdf(seed):
    rng = np.random.default_rng(seed)
    values, attrs, meant = draw_storage(rng)
    write_netcdf(rng, values, attrs, meant)
    np.testing.assert_array_equal(daskpca.open("x.nc"), meant)
    with netCDF4.Dataset("x.nc") as file:
        assert_decoded(stored_arrays.bare_source(file["v"]), meant)
    with h5py.File("x.nc") as file:
        assert_decoded(stored_arrays.bare_source(file["v"]), meant)
    with h5netcdf.File("x.nc", "r") as file:
        assert_decoded(stored_arrays.bare_source(file["v"]), meant)
    for mask_and_scale in (True, False):
        with xr.open_dataarray("x.nc", mask_and_scale=mask_and_scale) as data:
            assert_decoded(stored_arrays.labelled_source(data), meant)


def check_zarr(seed):
    rng = np.random.default_rng(seed)
    values, attrs, meant = draw_storage(rng)
    fill = attrs.pop("_FillValue", None)
    zarr.create_group("x.zarr", zarr_format=2, overwrite=True).create_array(
        "v",
        data=values.astype(values.dtype.newbyteorder(pick(rng, "<>"))),
        chunks=(4, 3),
        order=pick(rng, "CF"),
        fill_value=fill,
        attributes={"_ARRAY_DIMENSIONS": DIMS} | {k: np.array(v).item() for k, v in attrs.items()},
    )
    np.testing.assert_array_equal(daskpca.open("x.zarr"), meant)
    assert_decoded(stored_arrays.bare_source(zarr.open_array("x.zarr/v")), meant)
    assert_decoded(
        stored_arrays.labelled_source(xr.open_zarr("x.zarr", consolidated=False).v), meant
    )


@pytest.mark.filterwarnings("ignore:variable 'v' has multiple fill values")
@pytest.mark.parametrize(("check", "count"), [(check_netcdf, 40), (check_zarr, 15)])
def test_drawn_packing_signs_and_markers(check, count):
    for seed in range(count):
        check(seed)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_deflated_netcdf_whose_unsigned_type_holds_signed_values(dtype):
    signed = (COUNTS % 200 - 100).astype(dtype.replace("u", "i"))
    signed[0, 0] = -1
    data = labelled(signed.view(dtype)).assign_attrs(_Unsigned="false")
    data.to_netcdf("x.nc", encoding={"v": {"zlib": True}})
    close(fitted("x.nc -k 2")["explained_variance"], Reference(signed, 2).variances)


def as_memory_map(values):
    np.save("x.npy", values)
    return np.load("x.npy", mmap_mode="r")


def as_zarr(values, version):
    labelled(values).to_zarr("x.zarr", zarr_format=version)
    return "x.zarr"


def as_hdf5(values):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("v", data=values, compression="gzip")
    return "x.h5"


NOT_NETCDF = {
    "memory map": as_memory_map,
    ".npy file": lambda values: daskpca.open(as_memory_map(values).filename),
    "Zarr 2 in xarray": lambda values: xr.open_zarr(as_zarr(values, 2)).v,
    "Zarr 3 in xarray": lambda values: xr.open_zarr(as_zarr(values, 3), chunks=None).v,
    "Zarr 2 opened": lambda values: daskpca.open(as_zarr(values, 2)),
    "Zarr 2 array": lambda values: zarr.open_array(as_zarr(values, 2), path="v"),
    "HDF5 in h5py": lambda values: h5py.File(as_hdf5(values))["v"],
    "HDF5 in netCDF4": lambda values: netCDF4.Dataset(as_hdf5(values))["v"],
    "HDF5 in xarray": lambda values: xr.load_dataarray(as_hdf5(values), engine="netcdf4"),
    "HDF5 opened": lambda values: daskpca.open(as_hdf5(values)),
}


@pytest.mark.parametrize("make", NOT_NETCDF.values(), ids=NOT_NETCDF)
@pytest.mark.parametrize(("dtype", "fill"), [("u2", 65535), ("i2", -32767)])
def test_only_netcdf_has_netcdfs_default_fill(make, dtype, fill):
    values = COUNTS.astype(dtype)
    values[3] = fill
    data = make(values)
    close(variances(data), Reference(values, 2).variances)
    source = (
        stored_arrays.labelled_source(data)
        if hasattr(data, "coords")
        else stored_arrays.bare_source(data)
    )
    assert source.dtype == source[:2, :2].dtype == dtype  # narrow integers stay narrow


def test_integers_that_are_only_checked_stay_narrow():
    attrs = {"valid_range": np.int8([0, 100]), "scale_factor": 1.0, "add_offset": 0.0}
    labelled((COUNTS % 100).astype("i1")).assign_attrs(attrs).to_netcdf("x.nc")
    assert daskpca.open("x.nc").compute().dtype == "i1"


def test_a_customary_fill_value_of_plain_hdf5_is_missing_in_opened_files_too():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("v", (30, 6), "i2", chunks=(5, 6), fillvalue=-9999)[:20] = COUNTS[:20]
    close(variances(daskpca.open("x.h5")), Reference(COUNTS[:20], 2).variances)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_zarr_array_of_float16_is_fitted_without_a_warning():
    values = (COUNTS / 1000).astype("f2")
    stored = zarr.create_array("x.zarr", data=values)
    close(variances(stored), Reference(values.astype(float), 2).variances)


NETCDF_WAYS = {
    "opened": lambda: daskpca.open("x.nc"),
    "xarray": lambda: xr.load_dataarray("x.nc"),
    "h5netcdf": lambda: xr.load_dataarray("x.nc", engine="h5netcdf"),
    "netCDF4": lambda: netCDF4.Dataset("x.nc")["v"],
    "h5py": lambda: h5py.File("x.nc")["v"],
}


@pytest.fixture
def saturated():
    values = COUNTS.astype("u2")
    values[3] = 65535
    labelled(values).to_netcdf("x.nc")
    return values


@pytest.mark.parametrize("way_in", NETCDF_WAYS.values(), ids=NETCDF_WAYS)
def test_in_netcdf_the_largest_unsigned_value_can_be_read_in_two_ways(saturated, way_in):
    with pytest.raises(ValueError, match=r"holds 65535.*missing_value=65535.*valid_max=65535"):
        variances(way_in())


def test_both_readings_of_the_largest_unsigned_value(saturated):
    as_data = Reference(saturated, 2).variances
    as_missing = Reference(np.delete(saturated, 3, axis=0), 2).variances
    data = xr.load_dataarray("x.nc")
    close(variances(data.assign_attrs(valid_max=65535)), as_data)
    close(variances(data.assign_attrs(missing_value=65535)), as_missing)
    close(variances(data.assign_attrs(valid_range=[0, 60000])), as_missing)
    close(fitted("x.nc -k 2 --valid-range ignore")["explained_variance"], as_data)
    close(fitted("x.nc -k 2 --valid-range mask")["explained_variance"], as_missing)


@pytest.mark.parametrize("way_in", NETCDF_WAYS.values(), ids=NETCDF_WAYS)
def test_the_error_about_a_gap_names_netcdfs_default_fill(way_in):
    values = COUNTS.astype("i2")
    values[3, 2] = -32767
    labelled(values).to_netcdf("x.nc")
    with pytest.raises(ValueError, match=r"has a gap.*stored -32767 counts as missing.*_FillValue"):
        variances(way_in())
    cured = xr.load_dataarray("x.nc").assign_attrs(_FillValue=np.nan)
    close(variances(cured), Reference(values, 2).variances)


def test_classic_netcdf_has_its_default_fill_with_scipys_engine():
    values = COUNTS.astype("i2")
    values[-1] = -32767
    labelled(values).to_netcdf("x.nc", engine="scipy")
    data = xr.load_dataarray("x.nc", engine="scipy")
    close(variances(data), Reference(values[:-1], 2).variances)


FILL = 9.969209968386869e36
MONTHS = xr.date_range("2000", periods=30, freq="MS")
ARITHMETIC = {
    "a factor": lambda data: data / 9.81,
    "weights": lambda data: data * np.linspace(0.1, 0.9, 6),
    "anomalies": lambda data: data - data.mean("time"),
    "anomalies and a factor": lambda data: 0.01 * (data - data.mean("time")),
    "monthly anomalies": lambda d: d.groupby("time.month") - d.groupby("time.month").mean(),
    "a running mean": lambda data: data.chunk().rolling(time=3, min_periods=1).mean(),
}


@pytest.mark.parametrize("compute", ARITHMETIC.values(), ids=ARITHMETIC)
def test_netcdfs_fill_is_found_after_arithmetic(compute):
    data = labelled(COUNTS.astype("f4")).assign_coords(time=MONTHS)
    data[11, 2:] = FILL
    with pytest.raises(ValueError, match=r"never\s+written"):
        PCA(2).fit(xr.Dataset({"other": labelled(COUNTS), "v": compute(data)}))
    with pytest.raises(ValueError, match=r"never\s+written"):
        MCA(1).fit(labelled(COUNTS).assign_coords(time=MONTHS), compute(data))


@pytest.mark.parametrize("size", [1e27, 1e33, 1e38])
@pytest.mark.parametrize("values", [COUNTS, COUNTS % 2, np.exp(COUNTS / 500 - 20)], ids=range(3))
def test_huge_real_values_are_fitted(values, size):
    close(variances(labelled(size * values)), Reference(size * values, 2).variances)


@pytest.mark.parametrize(
    "values",
    [1e33 * (2.0 * (COUNTS % 2) - 1), np.where(COUNTS % 2, 1e30 * COUNTS, 1.0)],
    ids=["two signs", "a floor"],
)
def test_real_values_that_look_like_the_fill_have_a_cure(values):
    with pytest.raises(ValueError, match="If the values are real, divide them by 1e20"):
        variances(labelled(values))
    close(variances(labelled(values) / 1e20), Reference(values / 1e20, 2).variances)


def test_opened_floats_have_no_default_fill_left_for_arithmetic():
    values = COUNTS.copy()
    values[-1] = FILL
    labelled(values).to_netcdf("x.nc", encoding={"v": {"_FillValue": None}})
    close(variances(daskpca.open("x.nc") / 2), Reference(COUNTS[:-1] / 2, 2).variances)


def test_packed_areas_in_a_file_of_their_own_are_decoded():
    sizes = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, np.nan]])
    values = np.where(np.isnan(sizes), np.nan, COUNTS.reshape(30, 2, 3))
    data = xr.DataArray(values, {"time": MONTHS}, ("time", "y", "x"), "v")
    data.assign_attrs(cell_measures="area: a").to_netcdf("v.nc")
    packing = {"dtype": "i2", "scale_factor": 0.5, "add_offset": 3.0, "_FillValue": 99}
    xr.Dataset({"a": (("y", "x"), sizes)}).to_netcdf("a.nc", encoding={"a": packing | {"zlib": 1}})
    opened = daskpca.open("v.nc", "a.nc")
    close(opened.coords["a"], sizes)
    expected = Reference(values, 2, np.sqrt(sizes / 3)).variances
    close(PCA(2, weights="area").fit(opened).explained_variance_, expected)


def test_stored_text_is_refused_as_text():
    with pytest.raises(ValueError, match="holds text"):
        PCA(1).fit(zarr.create_array("x.zarr", shape=(3, 2), dtype=str))
