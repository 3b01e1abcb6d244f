"""What is not a feature, or not a row, stays out: in Python and in the command alike."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, correlated, field, flat

from daskpca import PCA

SST, OTHER = field(), 50 * field(seed=1)
EXPECTED = Reference(SST, 2).variances

ANCILLARY = {
    "named by the data": ({"ancillary_variables": "extra count"}, {}),
    "a measure of the cells": ({"cell_measures": "volume: extra"}, {}),
    "flag values": ({}, {"flag_values": [0, 1], "flag_meanings": "good bad"}),
    "flag masks": ({}, {"flag_masks": [1, 2]}),
    "standard error": ({}, {"standard_name": "sea_surface_temperature standard_error"}),
    "quality flag": ({}, {"standard_name": "quality_flag"}),
}


@pytest.mark.parametrize(("own", "other"), ANCILLARY.values(), ids=ANCILLARY)
def test_ancillary_variables_are_left_out_unless_chosen(own, other):
    data = xr.Dataset({"sst": SST.assign_attrs(own), "extra": OTHER.assign_attrs(other, units="K")})
    data.to_netcdf("x.nc")
    close(PCA(2).fit(data).explained_variance_, EXPECTED)
    close(fitted("x.nc -k 2")["explained_variance"], EXPECTED)
    assert PCA(2).fit(data[["extra"]]).variables_ == ("extra",)
    both = Reference(np.hstack([flat(SST), flat(OTHER)]), 2)
    close(fitted("x.nc -k 2 --var sst --var extra")["explained_variance"], both.variances)
    close(PCA.from_zarr("out.zarr").transform(data).var("time", ddof=1), both.variances)


@pytest.mark.parametrize("order", [["sst", "date"], ["date", "sst"]])
def test_no_units_beside_units_are_different_units(order):
    data = SST.to_dataset().assign(date=("time", 20000101 + 100 * np.arange(24)))[order]
    with pytest.raises(ValueError, match=r"different units.*'date' in none.*Leave out"):
        PCA(2).fit(data)
    data.to_netcdf("x.nc")
    close(fitted("x.nc -k 2")["explained_variance"], EXPECTED)


ENSEMBLES = {
    **{name: (name, {}) for name in ("member", "member_id", "realization", "number", "ens")},
    "standard name": ("e", {"e": ("e", [1, 2], {"standard_name": "realization"})}),
    "axis": ("e", {"e": ("e", [1, 2], {"axis": "E"})}),
    "leads": ("step", {"step": pd.to_timedelta([1, 2], "D")}),
}


@pytest.mark.parametrize(("dim", "coords"), ENSEMBLES.values(), ids=ENSEMBLES)
def test_an_ensemble_is_refused_with_both_readings(dim, coords):
    data = xr.concat([SST, OTHER], dim).assign_coords(coords)
    with pytest.raises(
        ValueError, match=rf"sample_dims=\['{dim}', 'time'\].*sample_dims=\['time'\]"
    ):
        PCA(2).fit(data)
    pooled, joined = np.vstack([flat(SST), flat(OTHER)]), np.hstack([flat(SST), flat(OTHER)])
    for dims, matrix in [([dim, "time"], pooled), (["time"], joined)]:
        model = PCA(2, sample_dims=dims).fit(data)
        close(model.explained_variance_, Reference(matrix, 2).variances)
    close(PCA(2).fit(data[:1]).explained_variance_, EXPECTED)


def test_an_ensemble_in_the_command():
    xr.concat([SST, OTHER], "member").to_netcdf("x.nc")
    assert "Give --sample-dim member --sample-dim time to pool" in refusal("fit x.nc pca.zarr -k 2")
    assert fitted("x.nc -k 2 --sample-dim member --sample-dim time")["n_samples"] == 48
    run("transform out.zarr x.nc scores.zarr")


TABLE = pd.DataFrame(correlated(40, 3), columns=list("abc"))


def parquet(path, table):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table.to_parquet(path, index=False)


@pytest.mark.parametrize("stray", ["_temporary/0/2.parquet", ".old/2.parquet", ".2.parquet", None])
def test_a_parquet_folder_has_the_rows_that_pyarrow_reads(stray):
    parquet("t/0.parquet", TABLE[:10])
    footer = pq.read_metadata("t/0.parquet")
    footer.set_file_path("0.parquet")
    footer.write_metadata_file("t/_metadata")  # stale from here on
    parquet("t/part/000001_0", TABLE[10:][["c", "a", "b"]])
    Path("t/_SUCCESS").touch()
    if stray:
        parquet(f"t/{stray}", 9 * TABLE)
    assert len(pq.read_table("t")) == 40
    close(fitted("t -k 2")["explained_variance"], Reference(TABLE, 2).variances)


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/x", "Hudi"),
    ],
)
def test_a_versioned_table_is_refused(log, kind):
    parquet("t/year=2020/0.parquet", TABLE)
    Path("t", log).parent.mkdir()
    Path("t", log).touch()
    for source in ("t", "t/year=2020"):
        assert f"is a {kind} table" in refusal(f"fit {source} pca.zarr -k 2")


def test_a_column_that_only_some_files_have_is_named():
    parquet("t/0.parquet", TABLE)
    parquet("t/1.parquet", TABLE.assign(d=1.0))
    assert "0.parquet has no column 'd'" in refusal("fit t pca.zarr -k 2")


def test_a_clock_and_an_error_that_only_its_long_name_marks_are_left_out():
    error = OTHER.assign_attrs(long_name="Estimated error standard deviation of analysed_sst")
    data = xr.Dataset(
        {"sst": SST.drop_attrs(), "err": error, "date": ("time", 20000101 + 100 * np.arange(24))}
    )
    close(PCA(2).fit(data).explained_variance_, EXPECTED)


@pytest.mark.parametrize("name", ["long", "clon", "ulat"])
def test_data_that_is_only_named_like_a_position_is_fitted(name):
    data = xr.Dataset({"short": SST, name: OTHER}).drop_attrs()
    assert PCA(2).fit(data).variables_ == ("short", name)


@pytest.mark.parametrize(
    ("dim", "labels"),
    [
        *((dim, {}) for dim in ("M", "nens", "ensemble0", "perturbationNumber", "gcm", "lead")),
        ("z", {"z": ["r1i1p1f1", "r2i1p1f1"]}),
        ("z", {"member": ("z", [1, 2])}),
    ],
)
def test_ensembles_under_other_names(dim, labels):
    with pytest.raises(ValueError, match="is an ensemble along"):
        PCA(2).fit(xr.concat([SST, OTHER], dim).assign_coords(labels))


def test_the_units_of_all_files_are_compared():
    for i, attrs in enumerate([{}, {"units": "K"}, {"units": "degC"}]):
        SST[8 * i : 8 * i + 8].drop_attrs(deep=False).assign_attrs(attrs).to_netcdf(f"{i}.nc")
    assert "the units 'K' in" in refusal("fit 0.nc 1.nc 2.nc out.zarr -k 2")


def test_a_stream_takes_no_other_level():
    model = PCA(2).partial_fit(SST.assign_coords(isobaricInhPa=500))
    with pytest.raises(ValueError, match="another 'isobaricInhPa'"):
        model.partial_fit(OTHER.assign_coords(isobaricInhPa=850))
    close(model.explained_variance_, EXPECTED)
