"""What the command makes of each kind of source."""

import http.server
import pickle
import threading
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import daskpca

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


def opened(*paths, variables=(), sample_dims=()):
    return daskpca.open(*paths, variables=variables, sample_dims=sample_dims)


def saved(folder, *parts):
    paths = [folder / f"{number}.nc" for number in range(len(parts))]
    for part, path in zip(parts, paths, strict=True):
        part.to_netcdf(path)
    return paths


@pytest.fixture
def sst():
    values = np.random.default_rng(0).normal(280, 2, (12, 3, 4)).round(1)
    values[:, 0, 0] = np.nan
    coords = {
        "time": pd.date_range("2000-01-01", periods=12, freq="MS"),
        "lat": [-10.0, 0, 10],
        "lon": [0.0, 10, 20, 30],
    }
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


@pytest.fixture
def matrix():
    return np.random.default_rng(1).integers(0, 5, (40, 6)).astype("float32")


@pytest.fixture
def table(matrix):
    return pd.DataFrame(matrix, columns=list("abcdef"))


@pytest.fixture
def served(tmp_path):
    """The URL of tmp_path on a web server that, like most, lists no folders."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(404)

        def log_message(self, *args):
            pass

    handler = partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_group(tmp_path, sst, zarr_format, consolidated, recwarn):
    sst.to_zarr(tmp_path, zarr_format=zarr_format, consolidated=consolidated)
    recwarn.clear()
    field = opened(tmp_path)
    assert isinstance(field.data, da.Array)
    xr.testing.assert_identical(field, sst)
    assert not recwarn


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "int16", "scale_factor": 0.1, "add_offset": 280.0, "_FillValue": -9999},
        {"_FillValue": 1e20},
        {},
    ],
)
def test_bare_zarr_array_is_decoded(tmp_path, sst, zarr_format, encoding):
    sst.to_zarr(tmp_path, zarr_format=zarr_format, encoding={"sst": encoding})
    field = opened(tmp_path / "sst")
    xr.testing.assert_allclose(field, sst.drop_vars(sst.coords), rtol=1e-12)
    assert field.attrs == {"units": "K"}


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"shards": (20, 6)}])
def test_nameless_zarr_matrix_keeps_its_zeros(tmp_path, matrix, layout):
    zarr.create_array(tmp_path, data=matrix, chunks=(5, 3), fill_value=0, **layout)
    array = opened(tmp_path)
    assert isinstance(array, da.Array)
    assert_array_equal(array, matrix)


def test_zarr_group_without_dimension_names(tmp_path, matrix):
    group = zarr.create_group(tmp_path)
    group.create_array("X", data=matrix)
    group.create_array("y", data=matrix[:, 0])
    assert_array_equal(opened(tmp_path), matrix)
    group.create_array("Z", data=matrix[:7])
    with pytest.raises(ValueError, match="Add one of them to the path: X, Z, y"):
        opened(tmp_path)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_over_http(tmp_path, served, sst, zarr_format):
    sst.to_zarr(tmp_path / "sst.zarr", zarr_format=zarr_format)
    xr.testing.assert_identical(opened(f"{served}/sst.zarr"), sst)
    assert_array_equal(opened(f"{served}/sst.zarr/sst"), sst)


def test_what_http_cannot_serve(tmp_path, served, sst):
    sst.to_zarr(tmp_path / "sst.zarr", consolidated=False)
    sst.to_netcdf(tmp_path / "sst.nc", format="NETCDF3_64BIT")
    with pytest.raises(ValueError, match="consolidate"):
        opened(f"{served}/sst.zarr")
    with pytest.raises(ValueError, match="Download it"):
        opened(f"{served}/sst.nc")
    with pytest.raises(FileNotFoundError, match="Found nothing at"):
        opened(f"{served}/other.zarr")


@pytest.mark.parametrize(
    ("encoding", "shape"),
    [
        ({"contiguous": True}, (5, 3, 4)),
        ({"chunksizes": (2, 3, 2)}, (4, 3, 2)),
        ({"chunksizes": (12, 1, 2)}, (12, 1, 2)),
    ],
)
def test_chunks_are_whole_stored_chunks_up_to_a_band(
    tmp_path, sst, set_thresholds, encoding, shape
):
    set_thresholds(strip_bytes=5 * sst[0].nbytes)
    sst.to_netcdf(tmp_path / "sst.nc", encoding={"sst": encoding})
    assert opened(tmp_path / "sst.nc").data.chunksize == shape


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_files_split_along_time_in_any_order(tmp_path, sst, calendar):
    sst = sst.convert_calendar(calendar, align_on="date")
    xr.testing.assert_identical(opened(*saved(tmp_path, sst[9:], sst[:4], sst[4:9])), sst)


def test_files_that_overlap_in_time_are_refused(tmp_path, sst):
    with pytest.raises(ValueError, match=r"0\.nc and .*1\.nc both hold the time 2000-07.*member"):
        opened(*saved(tmp_path, sst[:7], sst[6:]))


def test_files_with_a_scalar_time(tmp_path, sst):
    xr.testing.assert_identical(opened(*saved(tmp_path, sst[2], sst[0], sst[1])), sst[:3])


def test_files_split_by_member_and_time(tmp_path, sst):
    runs = xr.concat([sst, sst + 1], pd.Index([1, 2], name="member"))
    paths = saved(tmp_path, runs[0, 6:], runs[1, :6], runs[0, :6], runs[1, 6:])
    xr.testing.assert_equal(opened(*paths, sample_dims=["member", "time"]), runs)
    xr.testing.assert_equal(opened(*paths[::2], sample_dims=["member", "time"]), runs[:1])


def test_one_variable_per_file(tmp_path, sst):
    air = (sst + 1).rename("air").assign_coords(height=2.0)
    paths = saved(tmp_path, air[6:], sst.assign_coords(height=0.0), air[:6])
    expected = xr.merge([sst, air.drop_vars("height")])
    xr.testing.assert_equal(opened(*paths, variables=["sst", "air"]), expected)
    with pytest.raises(
        ValueError, match=r"several variables: 'air', 'sst'\. Choose with variables"
    ):
        opened(*paths)
    xr.testing.assert_equal(opened(*paths, variables=["air"]), air)
    with pytest.raises(ValueError, match=r"1\.nc has times that the other files lack"):
        opened(*paths[:2], variables=["air"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part.assign_coords(lon=part.lon + 5), r"1\.nc is on another grid: its 'lon'"),
        (lambda part: part.isel(lat=[0, 1]), "another grid: 'lat' has 2"),
        (lambda part: part.isel(lat=0), "dimensions"),
        (lambda part: part.assign_attrs(units="degC"), "units 'K' in .* and 'degC' in"),
        (lambda part: part.rename("air"), "another grid: its 'time'"),
    ],
)
def test_files_that_disagree_are_refused(tmp_path, sst, change, message):
    other = change(sst[6:])
    with pytest.raises(ValueError, match=message):
        opened(*saved(tmp_path, sst[:6], other), variables=list({"sst", other.name}))


def test_time_that_xarray_cannot_decode(tmp_path, sst):
    sst["time"] = ("time", np.arange(12.0), {"units": "months since 2000-01-01"})
    xr.testing.assert_identical(opened(*saved(tmp_path, sst[6:], sst[:6])), sst)


def test_times_from_different_origins_are_not_passed_off_as_one_axis(tmp_path, sst):
    parts = [
        part.assign_coords(time=("time", np.arange(6.0), {"units": f"months since {start}"}))
        for part, start in [(sst[:6], "2000-01-01"), (sst[6:], "2000-07-01")]
    ]
    with pytest.raises(ValueError, match=r"2000-01-01.*2000-07-01.*same units and calendar"):
        opened(*saved(tmp_path, *parts))


def test_obvious_variable_keeps_a_latitude_stored_as_data(tmp_path, sst):
    latitude = (("y", "x"), np.arange(12.0).reshape(3, 4), {"units": "degrees_north"})
    field = (("time", "y", "x"), sst.values)
    dataset = xr.Dataset({"sst": field, "TLAT": latitude, "area": (("y", "x"), np.ones((3, 4)))})
    chosen = opened(*saved(tmp_path, dataset))
    assert (chosen.name, list(chosen.coords)) == ("sst", ["TLAT"])


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy_is_read_in_slices_and_travels_as_a_path(tmp_path, monkeypatch, set_thresholds, order):
    values = np.random.default_rng(2).normal(size=(4000, 20)).astype(">f8", order=order)
    np.save(tmp_path / "x.npy", values)
    set_thresholds(strip_bytes=values.nbytes // 4)
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(opened("x.npy"))
    monkeypatch.chdir(tmp_path.parent)
    array = pickle.loads(sent)
    assert len(sent) < values.nbytes / 50
    assert array.chunksize == (1000, 20)
    assert_array_equal(array, values)


def test_npy_files_are_stacked_and_images_keep_their_shape(tmp_path, matrix):
    images = matrix.reshape(40, 2, 3)
    np.save(tmp_path / "b.npy", images[:30])
    np.save(tmp_path / "a.npy", images[30:])
    field = opened(tmp_path / "b.npy", tmp_path / "a.npy")
    xr.testing.assert_identical(field, xr.DataArray(images, dims=["sample", "dim_1", "dim_2"]))


def test_parquet_files_and_folders(tmp_path, table):
    (tmp_path / "folder").mkdir()
    table[:10].to_parquet(tmp_path / "folder/0.parquet")
    table[10:30].to_parquet(tmp_path / "folder/1.parquet")
    table[30:].iloc[:, ::-1].to_parquet(tmp_path / "rest[1].data")
    frame = opened(tmp_path / "folder", tmp_path / "rest[1].data")
    assert_array_equal(frame.compute(), table)
    chosen = opened(tmp_path / "folder", variables=["c", "a"])
    assert_array_equal(chosen.compute(), table.loc[:29, ["c", "a"]])


def test_parquet_columns_that_cannot_be_fitted(tmp_path, table):
    table.assign(city="Oslo").to_parquet(tmp_path / "text.parquet")
    table.drop(columns="f").to_parquet(tmp_path / "short.parquet")
    with pytest.raises(ValueError, match=r"numbers in 'city'\..*keep=\['city'\].* with variables"):
        opened(tmp_path / "text.parquet")
    with pytest.raises(ValueError, match=r"short\.parquet has no column 'f'\. It has 'a'"):
        opened(tmp_path / "text.parquet", tmp_path / "short.parquet", variables=["a", "f"])
    with pytest.raises(ValueError, match="Leave out sample_dims"):
        opened(tmp_path / "short.parquet", sample_dims=["a"])
