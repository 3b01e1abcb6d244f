"""For a model that fills gaps, a feature that new data lacks is a gap."""

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import in_an_empty_folder, refusal, run  # noqa: F401
from numpy.testing import assert_allclose
from references import planted

from daskpca import PCA

VALUES = planted(48, 24, modes=3, dtype=np.float64)
TABLE = pd.DataFrame(VALUES[:, :8], columns=list("abcdefgh")).rename(index=str)
FIELD = xr.DataArray(
    VALUES.reshape(48, 4, 6),
    {
        "time": pd.date_range("2000", periods=48, freq="MS"),
        "lat": [0.1, 10.1, 20.1, 30.1],
        "lon": np.arange(0.0, 360, 60),
    },
    name="sst",
)
PAIR = xr.Dataset({"sst": FIELD, "zonal": FIELD.mean("lon") ** 2 / 280})
STATIONS = xr.DataArray(TABLE.to_numpy(), {"name": ("site", list(TABLE))}, ("time", "site"))

SOME = TABLE[list("gcabe")].assign(other=1.0)
GAPPY = TABLE.assign(d=np.nan, f=np.nan, h=np.nan)
NORTH = FIELD.isel(lat=[3, 2, 1], lon=slice(1, None))
WIDER = xr.concat([NORTH, NORTH[:, :1].assign_coords(lat=[40.1])], "lat")
MASKED = FIELD.where((FIELD.lat > 1) & (FIELD.lon > 0))

# What is fitted, new data that lacks some of that, and the same with gaps in their place.
CASES = {
    "columns": (TABLE, SOME, GAPPY),
    "Dask DataFrame": (TABLE, dd.from_pandas(SOME, 1, sort=False), GAPPY),
    "genes": (TABLE, anndata.AnnData(SOME), GAPPY),
    "region": (FIELD, NORTH.chunk(lon=2), MASKED),
    "shifted region": (FIELD, WIDER, MASKED),
    "other longitudes": (
        FIELD,
        NORTH.assign_coords(lon=(NORTH.lon + 180) % 360 - 180, lat=NORTH.lat.astype("f4")),
        MASKED,
    ),
    "variable": (PAIR, PAIR[["sst"]], PAIR.assign(zonal=PAIR.zonal * np.nan)),
    "stations": (
        STATIONS,
        STATIONS[:, [7, 0, 1, 2]],
        STATIONS.where(STATIONS["name"].isin([*"abch"])),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_it_counts_as_a_gap(case, missing):
    fitted, lacking, gappy = case
    model = PCA(3, missing=missing, center=missing == "impute").fit(fitted)
    for method in (model.transform, model.reconstruction_error, model.score_samples):
        assert_allclose(np.asarray(method(lacking)), method(gappy), rtol=1e-6, atol=1e-8)


def test_maps_and_anomalies_of_a_loaded_model():
    PCA(3, missing="mean", anomalies="month").fit(FIELD).to_netcdf("model.nc")
    model = PCA.from_netcdf("model.nc")
    xr.testing.assert_allclose(model.denoise(NORTH), model.denoise(MASKED).reindex_like(NORTH))
    for lacking in (NORTH, NORTH.chunk(time=20)):
        xr.testing.assert_allclose(model.regression(lacking), model.regression(MASKED))


def test_refusals():
    with pytest.raises(ValueError, match="lacks 5 of the model's 8 features, such as column 'd'"):
        PCA(2, missing="mean").fit(TABLE).transform(TABLE[list("abc")])
    model = PCA(2, missing="mean").fit(FIELD)
    with pytest.raises(ValueError, match=r"lacks 18 of the model's 24 features, such as lat=10\.1"):
        model.transform(FIELD[:, :1])
    with pytest.raises(ValueError, match="'lat' has none of the model's labels"):
        model.transform(FIELD.assign_coords(lat=FIELD.lat + 5))
    with pytest.raises(ValueError, match="lacks the column"):
        PCA(2, missing="drop_samples").fit(TABLE).transform(SOME)


def test_masked_features_do_not_count_towards_the_half():
    model = PCA(2, missing="mean").fit(FIELD.where(FIELD.lat < 1))
    assert_allclose(model.transform(FIELD[:, :1]), model.transform(FIELD))


@pytest.mark.parametrize("name", ["some.csv", "some.parquet", "some.h5ad", "some.nc"])
def test_the_command_says_how_many_are_lacking(name):
    fitted, _, gappy = CASES["variable" if name == "some.nc" else "columns"]
    SOME.to_csv("some.csv", index=False)
    SOME.to_parquet("some.parquet")
    anndata.AnnData(SOME).write_h5ad("some.h5ad")
    FIELD.to_netcdf("some.nc")
    model = PCA(2, missing="mean").fit(fitted)
    model.to_zarr("model.zarr")
    assert "features, which count as gaps" in run(f"transform model.zarr {name} out.npy").stderr
    assert_allclose(np.load("out.npy"), model.transform(gappy), atol=1e-9)
