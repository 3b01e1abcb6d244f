"""A row never parts from its label, nor a column from its name, nor a model from itself."""

import itertools

import dask
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import sklearn
import stores
import xarray as xr
from commands import in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, correlated, field
from platforms import linux_only
from references import scratch_files

from daskpca import PCA, plotting

TABLE = pd.DataFrame(correlated(400, 4), pd.Index(np.arange(400) * 7, name="id"), list("abcd"))
REFERENCE = Reference(TABLE, 2)
SCORES = pd.DataFrame(REFERENCE.scores(TABLE), TABLE.index)


def joined():
    left, right = (dd.from_pandas(TABLE[list(part)], 8).clear_divisions() for part in ("ab", "cd"))
    return left.join(right)


def reshuffled():
    """Every computation gives each partition's rows in another order."""
    seeds = itertools.count()
    frame = dd.from_pandas(TABLE, 4).clear_divisions()
    return frame.map_partitions(
        lambda part: part.sample(frac=1, random_state=next(seeds)), meta=frame
    )


@linux_only
@pytest.mark.parametrize("make", [joined, reshuffled])
@pytest.mark.parametrize("memory", [None, "20 kB"], ids=["held", "set aside on disk"])
def test_saved_scores_keep_their_rows(make, memory, tmp_path):
    model = PCA(2).fit(make())
    with dask.config.set({"daskpca.memory": memory, "temporary_directory": str(tmp_path)}):
        model.to_zarr("pca.zarr", make())
        lazy = model.to_dataset(make()).scores
        assert bool(scratch_files(tmp_path)) == bool(memory)
    for scores in (xr.open_zarr("pca.zarr").scores, lazy):
        close(scores.sortby("id"), SCORES)


def test_classes_follow_their_rows_into_a_plot():
    plt.switch_backend("agg")
    scores = PCA(2).fit(TABLE).transform(reshuffled())
    dots = plotting.scatter(scores, SCORES[0][::-1]).collections[0]
    close(dots.get_array(), dots.get_offsets()[:, 0])
    with pytest.raises(ValueError, match="matched to the scores by its index"):
        plotting.scatter(scores, SCORES[0][1:])
    plt.close("all")


def test_partitions_whose_columns_come_in_another_order():
    TABLE[:150].to_csv("0.csv", index=False)
    TABLE[150:][list("cadb")].to_csv("1.csv", index=False)
    frame = dd.read_csv("*.csv")
    model = PCA(2).fit(frame)
    close(model.explained_variance_, REFERENCE.variances)
    close(model.transform(frame).compute(), SCORES)
    close(model.denoise(frame).compute(), REFERENCE.denoised(TABLE))
    close(model.correlation(frame), model.correlation(TABLE))
    close(model.score(frame), model.score(TABLE))
    TABLE[150:].rename(columns={"d": "e"}).to_csv("1.csv", index=False)
    with pytest.raises(ValueError, match=r"partition of the data lacks the column.*'d'"):
        PCA(2).fit(dd.read_csv("*.csv"))


def test_pandas_output_keeps_the_labels():
    model = PCA(2).set_output(transform="pandas")
    close(model.fit_transform(reshuffled()).loc[TABLE.index], SCORES)
    data = field().chunk(time=5)
    scores = model.fit_transform(data)
    assert list(scores) == ["pca0", "pca1"]
    assert scores.index.equals(data.indexes["time"])
    members = xr.concat([data, 2 * data], pd.Index(["x", "y"], name="member"))
    close(model.transform(members).loc["x"], scores)
    close(model.transform(data[3]), scores[3:4])
    with sklearn.config_context(transform_output="pandas"):
        assert PCA(2).fit_transform(data).index.equals(data.indexes["time"])


def test_a_store_that_is_replaced_while_it_loads_is_an_error(monkeypatch):
    first, second = PCA(2).fit(TABLE), PCA(2).fit(-TABLE)
    first.to_zarr("pca.zarr", TABLE)
    opened = xr.open_zarr

    def overwritten_meanwhile(*arguments, **options):
        monkeypatch.setattr(xr, "open_zarr", opened)
        dataset = opened(*arguments, **options)
        second.to_zarr("pca.zarr", TABLE, overwrite=True)
        return dataset

    monkeypatch.setattr(xr, "open_zarr", overwritten_meanwhile)
    with pytest.raises(OSError, match="replaced while it was being read"):
        PCA.from_zarr("pca.zarr")
    close(PCA.from_zarr("pca.zarr").mean_, -TABLE.mean())


@pytest.mark.parametrize("calendar", ["standard", "proleptic_gregorian"])
def test_files_on_both_sides_of_the_year_2262(calendar):
    times = xr.date_range("2250", periods=24, freq="YS", calendar=calendar, use_cftime=True)
    data = field().assign_coords(time=times)
    data[:10].to_netcdf("early.nc"), data[10:].to_netcdf("late.nc")
    assert run("fit late.nc early.nc pca.zarr -k 2").stderr == ""
    scores = stores.read("pca.zarr")[0].scores
    assert list(scores.indexes["time"]) == list(times)
    close(scores, Reference(data, 2).scores(data))


def test_files_of_other_calendars_or_levels_are_refused():
    data = field().assign_coords(plev=500)
    data[:12].to_netcdf("0.nc")
    data[12:].convert_calendar("noleap").to_netcdf("1.nc")
    assert "'noleap' in" in refusal("fit 0.nc 1.nc pca.zarr -k 2")
    data[12:].assign_coords(plev=850).to_netcdf("2.nc")
    assert "another 'plev'" in refusal("fit 0.nc 2.nc pca.zarr -k 2")
