"""Labels, names and attributes survive a store, and mean something in plain xarray."""

import datetime as dt
import enum
import json
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import cftime
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import stores
import xarray as xr

from daskpca.store.format_version import FORMAT
from daskpca.store.groups import to_plain

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def round_trip(tmp_path):
    """Write a Dataset, and give it back as daskpca reads it and as plain xarray does."""

    def write_and_open(dataset, groups=None):
        path = tmp_path / "result.zarr"
        stores.write(path, dataset, groups or {})
        loaded, _ = stores.read(path)
        assert loaded.attrs.pop("daskpca_format") == FORMAT
        return loaded.load(), xr.open_zarr(path).load()

    return write_and_open


def along(labels):
    return xr.Dataset({"v": ("x", np.arange(len(labels), dtype=float))}, {"x": labels})


def objects(*items):
    return pd.Index(list(items), dtype=object, tupleize_cols=False)


def dates(*texts, unit="ns"):
    return np.array(texts, f"datetime64[{unit}]")


BERLIN = pd.DatetimeIndex(["2021-03-28 01:00", "2021-03-28 03:00"], tz="Europe/Berlin")
IN_UTC = dates("2021-03-28T00", "2021-03-28T01")
DAYS_360 = [cftime.Datetime360Day(1860, 2, 30), cftime.Datetime360Day(2099, 6, 1, 0, 0, 0, 7)]
NANOSECONDS = dates("1700-01-01T00:00:00.000000001", "2200-01-01", "NaT")

# The labels, and what plain xarray shows for them.
LABELS = {
    "float32": (np.float32([0.1, np.nan]), np.float32([0.1, np.nan])),
    "uint64": (np.uint64([0, 2**64 - 1]), np.uint64([0, 2**64 - 1])),
    "bool": (np.array([True, False]), [True, False]),
    "fixed-width text": (np.array(["a", "äöü", ""], "U7"), ["a", "äöü", ""]),
    "numpy strings": (np.array(["a", "b"], np.dtypes.StringDType()), ["a", "b"]),
    "object text": (objects("a", "b"), ["a", "b"]),
    "text from a foreign file name": (objects("a\udcff", "b"), ["a\\udcff", "b"]),
    "pandas text": (pd.Index(["a", "b"]), ["a", "b"]),
    "pandas string": (pd.Index(["a", "b"], dtype="string"), ["a", "b"]),
    "arrow string": (pd.Index(["a", "b"], dtype="string[pyarrow]"), ["a", "b"]),
    "nullable int": (pd.Index([1, 2], dtype="Int64"), [1, 2]),
    "nullable int, gap": (pd.Index([2**60 + 1, None], dtype="Int64"), [str(2**60 + 1), "<NA>"]),
    "bytes": (np.array([b"a", b"\xff"]), ["a", "\\xff"]),
    "mixed": (
        objects(1, "1", ("t", 2), 2.5, None, b"b"),
        ["1'", "1", "('t', 2)", "2.5", "None", "b"],
    ),
    "tuples": (objects(("a", 1), ("b", 2)), ["('a', 1)", "('b', 2)"]),
    "date objects": (objects(dt.date(2000, 1, 2)), ["2000-01-02"]),
    "keys": (objects(Decimal("1.10"), UUID(int=1)), ["1.10", str(UUID(int=1))]),
    "categorical": (pd.CategoricalIndex(["b", "a"], ["c", "b", "a"], ordered=True), ["b", "a"]),
    "categorical numbers": (pd.CategoricalIndex([3, 1]), [3, 1]),
    "categorical, gap": (pd.CategoricalIndex([3, None]), ["3", "nan"]),
    "bins": (pd.CategoricalIndex(pd.cut([1, 7], [0, 5, 9, 12])), ["(0, 5]", "(5, 9]"]),
    "interval": (pd.interval_range(0.0, 1.0, 2, closed="left"), ["[0.0, 0.5)", "[0.5, 1.0)"]),
    "period": (pd.period_range("2000Q1", periods=2, freq="Q-NOV"), dates("1999-12", "2000-03")),
    "time zone": (BERLIN, IN_UTC),
    "fixed offset": (BERLIN.tz_convert(dt.timezone(dt.timedelta(hours=-3))), IN_UTC),
    "nanoseconds": (NANOSECONDS, NANOSECONDS),
    "seconds": (dates("2000-01-01", unit="s"), dates("2000-01-01")),
    "beyond nanoseconds": (dates("2370-01-01", unit="s"), [146097 * 86400]),
    "timedelta": (np.array([1, "NaT"], "m8[ms]"), np.array([1, "NaT"], "m8[ms]")),
    "360-day calendar": (DAYS_360[:1], DAYS_360[:1]),
    "cftime, standard": ([cftime.DatetimeGregorian(2000, 1, 1)], dates("2000-01-01")),
    "empty": (np.array([], "U1"), []),
}


@pytest.mark.parametrize(("labels", "shown"), LABELS.values(), ids=LABELS)
def test_labels_survive_and_show_in_plain_xarray(round_trip, labels, shown):
    dataset = along(labels)
    dataset = dataset.assign_coords(other=dataset.x.variable.to_base_variable())
    loaded, plain = round_trip(dataset)
    xr.testing.assert_identical(loaded, dataset)
    pd.testing.assert_index_equal(loaded.indexes["x"], dataset.indexes["x"])
    assert list(map(type, loaded.indexes["x"])) == list(map(type, dataset.indexes["x"]))
    assert (loaded.x.dtype, loaded.other.dtype) == (dataset.x.dtype, dataset.other.dtype)
    np.testing.assert_array_equal(plain.x.values, shown)
    assert set(plain.coords) == {"x", "other"}


def test_model_calendars_keep_microseconds_and_distant_years(round_trip):
    distant = [cftime.DatetimeGregorian(850, 1, 1), cftime.DatetimeGregorian(2500, 1, 1)]
    dataset = xr.Dataset(coords={"fine": DAYS_360, "distant": distant})
    xr.testing.assert_identical(round_trip(dataset)[0], dataset)


def test_missing_text_is_not_confused_with_its_spelling(round_trip):
    labels = pd.Index(["<NA>", None, ""], dtype="string", name="x")
    pd.testing.assert_index_equal(round_trip(along(labels))[0].indexes["x"], labels)


def test_a_time_zone_without_a_name_keeps_its_instants(round_trip):
    loaded, _ = round_trip(along(BERLIN.tz_convert("dateutil/Europe/Berlin")))
    assert list(loaded.indexes["x"]) == list(BERLIN)


def test_scalar_two_dimensional_and_lazy_coordinates(round_trip):
    coords = {
        "height": 2.0,
        "run": "r1",
        "start": np.datetime64("2000-01-01", "ns"),
        "model_start": DAYS_360[0],
        "region": (("y", "x"), [["a", "b"], ["c", "d"]]),
        "lat": (("y", "x"), da.ones((2, 2), chunks=1)),
        "seen": ("x", da.from_array(IN_UTC, chunks=1)),
    }
    dataset = xr.Dataset({"v": (("y", "x"), np.eye(2, dtype=bool))}, coords)
    loaded, plain = round_trip(dataset)
    xr.testing.assert_identical(loaded, dataset)
    xr.testing.assert_equal(plain, dataset)


@pytest.mark.filterwarnings("ignore:DatetimeIndex.values returning")  # in the comparison
def test_multiindex_is_restored_and_its_levels_are_plain_coordinates(round_trip):
    levels = [pd.Categorical(["b", "a"]), BERLIN, [7, 7]]
    index = pd.MultiIndex.from_arrays(levels, names=["site", "valid time", "n"])
    dataset = xr.Dataset(
        {"v": ("x", [1.0, 2.0])}, xr.Coordinates.from_pandas_multiindex(index, "x")
    )
    dataset.n.attrs["units"] = "m"
    loaded, plain = round_trip(dataset)
    xr.testing.assert_identical(loaded, dataset)
    pd.testing.assert_index_equal(loaded.indexes["x"], index)
    assert list(plain.v.site.values) == ["b", "a"]
    np.testing.assert_array_equal(plain.v.valid_time, IN_UTC)


def test_a_stacked_field_unstacks_after_loading(round_trip):
    field = xr.Dataset(
        {"v": (("time", "site"), [[1.0, 2.0], [3.0, 4.0]])}, {"time": DAYS_360, "site": ["b", "a"]}
    )
    stacked = field.stack(sample=["time", "site"])
    xr.testing.assert_identical(round_trip(stacked)[0].unstack(), stacked.unstack())


def test_awkward_names(round_trip):
    names = {
        "u (m/s)": "u (m_s)_2",
        "u (m_s)": "u (m_s)",
        "sea temp [K]": "sea temp [K]",
        "zarr.json": "zarr.json_2",
        "summary": "summary_2",
        "../up": "_._up",
        "__x": "_x",
        "": "_",
        7: "7",
        ("a", 1): "('a', 1)",
        "é" * 300: "é" * 100,
    }
    dataset = xr.Dataset({name: ("a/b", [float(i)]) for i, name in enumerate(names)})
    dataset = dataset.assign_coords({"a/b": [5], "site name": ("a/b", ["x"]), 3: 1.5})
    loaded, plain = round_trip(dataset, {"summary": xr.Dataset()})
    xr.testing.assert_identical(loaded, dataset)
    assert list(loaded.data_vars) == list(names)
    assert {key: v.item() for key, v in plain.items()} == {
        key: i for i, key in enumerate(names.values())
    }
    assert set(plain.coords) == {"a_b", "site_name", "3"}


@pytest.mark.parametrize(("platform", "keys"), [("linux", ["T", "t"]), ("darwin", ["T", "t_2"])])
def test_names_that_differ_in_case_are_kept_where_folders_can(monkeypatch, platform, keys):
    monkeypatch.setattr("daskpca.store.groups.sys", SimpleNamespace(platform=platform))
    assert list(to_plain(xr.Dataset({"T": 1.0, "t": 2.0})).arrays) == keys


def test_attributes_are_restored_with_their_types_and_stored_as_strict_json(round_trip, tmp_path):
    attrs = {
        "path": Path("data/in.nc"),
        "when": dt.datetime(2020, 1, 2, 3, tzinfo=dt.UTC),
        "numpy when": np.datetime64("2020-01-02", "ns"),
        "nested": {"range": np.float32([0.1, 2]), 3: [np.int16(1), (None, True)]},
        "matrix": np.eye(2, dtype="uint8"),
        "nan": float("nan"),
        "limits": [-np.inf, np.float64(0.1)],
        "raw": b"\x00\xff",
        "lag": pd.Timedelta(5, "ns"),
        "coordinates": "v",
        "original_coordinates": "kept",
        "_NCProperties": "version=2",
        "daskpca_labels": "from an earlier store",
        ("not", "text"): 1j,
    }
    loaded, plain = round_trip(xr.Dataset({"v": ("x", [1.0], attrs)}, attrs=attrs))
    assert repr(loaded.attrs) == repr(loaded.v.attrs) == repr(attrs)
    assert plain.attrs["path"] == str(Path("data/in.nc"))
    assert plain.v.attrs["matrix"] == [[1, 0], [0, 1]]
    assert list(plain.data_vars) == ["v"]
    for document in tmp_path.rglob("zarr.json"):
        json.loads(document.read_text(), parse_constant=pytest.fail)


class Colour(enum.Enum):
    RED = 1


def test_an_attribute_of_an_unknown_type_becomes_text(round_trip):
    loaded, _ = round_trip(xr.Dataset(attrs={"colour": Colour.RED}))
    assert loaded.attrs == {"colour": "Colour.RED"}


def test_a_label_of_an_unknown_type_is_refused_with_nothing_written(tmp_path):
    with pytest.raises(TypeError, match=r"Colour\.RED.*cannot be stored"):
        stores.write(tmp_path / "result.zarr", along(objects(Colour.RED)))
    assert not list(tmp_path.iterdir())


def test_attributes_that_xarray_would_act_on_change_no_value(round_trip):
    attrs = {"_FillValue": 1, "missing_value": 2, "scale_factor": 0.5, "add_offset": 9.0}
    attrs |= {"dtype": "bool", "_Unsigned": "true", "bounds": "x_bnds", "grid_mapping": "crs"}
    dataset = along(np.int8([-1, 1, 2]))
    dataset.x.attrs = dataset.v.attrs = attrs
    loaded, plain = round_trip(dataset)
    xr.testing.assert_identical(loaded, dataset)
    xr.testing.assert_equal(plain, dataset)
    assert plain.x.attrs == {f"original_{key}": value for key, value in attrs.items()}


def test_dates_with_leftover_units(round_trip):
    dataset = along(IN_UTC)
    dataset.x.attrs = {"units": "days since 1900-01-01", "calendar": "noleap", "axis": "T"}
    loaded, plain = round_trip(dataset)
    xr.testing.assert_identical(loaded, dataset)
    np.testing.assert_array_equal(plain.x, IN_UTC)


@pytest.mark.parametrize("units", ["months since 1960-01-01", "years since the flood"])
def test_a_time_axis_that_xarray_cannot_decode(round_trip, units):
    dataset = along([0.5, 1.5])
    dataset.x.attrs["units"] = units
    loaded, plain = round_trip(dataset)
    xr.testing.assert_identical(loaded, dataset)
    assert list(plain.x.values) == [0.5, 1.5]
    assert plain.x.attrs == {"original_units": units}


def test_an_undecoded_time_axis_stays_numeric_and_shows_as_dates(round_trip):
    dataset = along([0, 31])
    dataset.x.attrs["units"] = "days since 2000-01-01"
    dataset.v.attrs["units"] = "days"
    loaded, plain = round_trip(dataset)
    xr.testing.assert_identical(loaded, dataset)
    np.testing.assert_array_equal(plain.x, dates("2000-01", "2000-02"))


@pytest.mark.parametrize("lazy", [False, True])
def test_float64_comes_back_bit_for_bit_whatever_the_inherited_encoding(round_trip, lazy):
    bits = np.random.default_rng(0).integers(2**64, size=4096, dtype="uint64")
    numbers = np.append(bits.view("float64"), [-0.0, np.inf, 5e-324])
    dataset = xr.Dataset({"v": ("x", numbers), "big": ("y", np.array([1.5], ">f8"))})
    dataset = dataset.assign_coords(y=["a long name"])
    dataset = dataset.chunk() if lazy else dataset
    dataset.v.encoding = {"dtype": "int16", "scale_factor": 0.1, "chunks": (7,), "compressor": 1}
    dataset.y.encoding = {"dtype": "S2"}
    loaded, plain = round_trip(dataset)
    assert loaded.v.values.tobytes() == numbers.tobytes()
    np.testing.assert_array_equal(plain.v, numbers)
    assert plain.big.sel(y="a long name") == 1.5
    assert loaded.v.encoding == {}
    assert dataset.v.encoding["dtype"] == "int16"
