"""Results as NetCDF, and scores as CSV, Parquet and .npy."""

import csv
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import files, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import close, correlated, curvilinear, field

from daskpca import PCA

SST = field()
ODD = {
    "note": {"a": [1, None]},
    "flag": True,
    "$ % ": np.nan,
    "scale_factor_note": "é",
    "big": 2**70,
}
LABELS = pd.Index(["=1+1", "-x", "plain", "007", 'a,"b', "@é"], name="% name")
INPUTS = {
    "field": SST.assign_attrs(ODD).chunk(time=7),
    "one level": SST.expand_dims(level=[500.0], axis=1),
    "360 days": SST.convert_calendar("360_day", align_on="date"),
    "fractions of a second": SST.assign_coords(
        time=SST.time.astype("M8[ns]") + pd.Timedelta(microseconds=1234)
    ),
    "ensemble": xr.concat([SST, SST**2], pd.Index(["a", "b"], name="member")).chunk(
        member=1, time=10
    ),
    "curvilinear": curvilinear().assign_coords(start=np.datetime64("NaT", "ns"), wet=True),
    "stations": SST.stack(station=["lat", "lon"]),
    "Dataset": xr.Dataset({"a b": SST, "-c": SST[:, 0].drop_vars("lat")}),
    "table": pd.DataFrame(correlated(6, 6), LABELS, [*"abcd", 1, (2, 3)]),
    "matrix": correlated(30, 4).astype("f4"),
}


@pytest.mark.parametrize("name", INPUTS)
def test_netcdf_holds_all_that_a_store_does(name):
    data = INPUTS[name]
    model = PCA(2, sample_dims=("member", "time") if name == "ensemble" else None).fit(data)
    model.to_netcdf("eof.nc", data)
    model.to_zarr("eof.zarr", data)
    loaded, stored, plain = (
        PCA.from_netcdf("eof.nc"),
        xr.open_zarr("eof.zarr"),
        xr.load_dataset("eof.nc"),
    )
    xr.testing.assert_identical(loaded.to_dataset(data), PCA.from_zarr("eof.zarr").to_dataset(data))
    close(
        plain["scores"].transpose(..., "component")
        if name != "ensemble"
        else plain["scores"].transpose("member", ...),
        stored["scores"],
    )
    if "time" in stored and name != "fractions of a second":
        assert plain.indexes["time"].equals(stored.indexes["time"])


def test_a_netcdf_model_goes_on_and_keeps_its_baseline():
    X = correlated(60, 4)
    PCA(2).fit(X[:30]).to_netcdf("stream.nc")
    close(
        PCA.from_netcdf("stream.nc").partial_fit(X[30:]).explained_variance_,
        PCA(2).fit(X).explained_variance_,
    )
    model = PCA(2, anomalies="season", detrend=True).fit(SST).rotate()
    model.to_netcdf("anomalies.nc")
    close(PCA.from_netcdf("anomalies.nc").denoise(SST), model.denoise(SST))


def test_only_a_result_is_loaded_or_replaced():
    SST.to_netcdf("sst.nc")
    model = PCA(2).fit(SST)
    model.to_netcdf("eof.nc")
    xr.load_dataset("eof.nc")[["patterns"]].to_netcdf("root.nc")
    before = files()
    refusals = {
        "is not a result": lambda: PCA.from_netcdf("sst.nc"),
        "lost its group|another program": lambda: PCA.from_netcdf("root.nc"),
        "no file": lambda: PCA.from_netcdf("absent.nc"),
        "Use from_netcdf": lambda: PCA.from_zarr("eof.nc"),
        "left alone": lambda: model.to_netcdf("sst.nc", overwrite=True),
        "overwrite=True": lambda: model.to_netcdf("eof.nc"),
        "End it in .nc": lambda: model.to_netcdf("eof.zarr"),
        "use to_netcdf": lambda: model.to_zarr("other.nc"),
    }
    for message, call in refusals.items():
        with pytest.raises((ValueError, OSError), match=message):
            call()
    assert files() == before
    model.truncate(1).to_netcdf("eof.nc", overwrite=True)
    assert PCA.from_netcdf("eof.nc").n_components_ == 1


READERS = {
    "nc": lambda path: xr.load_dataset(path)["scores"],
    "csv": lambda path: pd.read_csv(path, parse_dates=["time"], index_col="time"),
    "parquet": lambda path: pd.read_parquet(path).set_index("time"),
    "npy": np.load,
}


@pytest.mark.parametrize("suffix", READERS)
def test_scores_in_every_format_are_whole_or_absent(suffix, set_thresholds):
    set_thresholds(strip_bytes=1000)
    SST.to_netcdf("sst.nc")
    SST.where(SST[-1, 0, 0] != SST).to_netcdf("gap.nc")
    run("fit sst.nc eof.nc -k 2")
    line = f"transform eof.nc {{}} out/index.{suffix}"
    assert "has a gap" in refusal(line.format("gap.nc"))
    run(line.format("sst.nc"))
    found = READERS[suffix](f"out/index.{suffix}")
    close(found, PCA(2).fit_transform(SST))
    if isinstance(found, pd.DataFrame):
        assert list(found.index) == list(SST.indexes["time"]) and list(found) == ["pca0", "pca1"]
    assert "--overwrite" in refusal(line.format("sst.nc"))
    assert "has a gap" in refusal(line.format("gap.nc --overwrite"))
    run(line.format("sst.nc --overwrite"))


def test_files_of_others_and_formats_that_do_not_suit_are_refused():
    np.save("a.npy", correlated(9, 4))
    np.save("b.npy", correlated(9, 4))
    Path("notes.csv").write_text("a,b\n1,2\n")
    pd.DataFrame({"a": [1]}).to_parquet("table.parquet")
    run("fit a.npy pca.zarr -k 2")
    for output in ("b.npy", "notes.csv", "table.parquet"):
        assert "left alone" in refusal(f"transform pca.zarr a.npy {output} --overwrite")
    assert "can hold only scores" in refusal("fit a.npy pca.csv -k 2")
    assert "can hold only scores" in refusal("transform pca.zarr a.npy smooth.npy --denoise")
    assert "does not write" in refusal("transform pca.zarr a.npy scores.xlsx")


def test_names_in_a_csv_stay_text():
    named = xr.DataArray(correlated(6, 3), {"=who": LABELS.to_numpy()}, ("=who", "x"), "v")
    named.to_zarr("named.zarr", consolidated=False)
    run("fit named.zarr pca.zarr -k 1")
    run("transform pca.zarr named.zarr scores.csv")
    with Path("scores.csv").open(encoding="utf-8") as file:
        names, scores = zip(*csv.reader(file, quoting=csv.QUOTE_NONNUMERIC), strict=True)
    assert names == ("'=who", "'=1+1", "'-x", "plain", "007", 'a,"b', "'@é")
    close(scores[1:], PCA(1).fit_transform(named)[:, 0])


def test_large_lazy_results_are_streamed_into_netcdf(monkeypatch):
    monkeypatch.setattr("daskpca.engine.dask_arrays._CHUNK_BYTES", 100)
    X = da.from_array(correlated(100, 4), (7, 3))
    model = PCA(2).fit(X)
    model.to_netcdf("pca.nc", X)
    close(xr.load_dataset("pca.nc")["scores"], model.transform(X))
