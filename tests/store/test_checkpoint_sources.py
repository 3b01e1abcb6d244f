"""A checkpoint belongs to one source, and to one version of what it has summarised."""

import contextlib
import shutil
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from clusters import Cluster, Logged, planted
from commands import in_an_empty_folder  # noqa: F401
from numpy.testing import assert_allclose
from platforms import posix_only
from references import assert_right, reference
from resuming import eager, interrupt_at

import daskpca
from daskpca import MCA, PCA
from daskpca.engine import Reader
from daskpca.store import commit

X = planted(240, 60)
OTHER_FIT = "of another fit, which differs in the values of the data"


@pytest.fixture(autouse=True)
def written_after_every_segment(set_thresholds):
    set_thresholds(**eager, strip_bytes=1, most_kept_bytes=0)
    with dask.config.set(num_workers=1):
        yield


def model(**options):
    return PCA(3, checkpoint="work", **options)


def interrupted(fitter, *data, segments=5):
    with interrupt_at(segments), pytest.raises(KeyboardInterrupt):
        fitter.fit(*data)


def field(values):
    return xr.DataArray(values, {"time": np.arange(len(values))}, ("time", "x"), name="sst")


def write_zarr(values, rows):
    if Path("x.zarr").exists():
        zarr.open_array("x.zarr/sst")[rows] = values[rows]
    else:
        field(values).to_zarr("x.zarr", encoding={"sst": {"chunks": (10, 60)}}, consolidated=False)


def write_netcdf(values, rows):
    with dask.config.set(scheduler="sync"):
        for top in range(0, 240, 10)[rows.start // 10 : rows.stop // 10]:
            field(values)[top : top + 10].to_netcdf("new.nc")
            Path("new.nc").replace(f"x{top:03}.nc")


def write_parquet(values, rows):
    for top in range(0, 240, 10)[rows.start // 10 : rows.stop // 10]:
        pd.DataFrame(values[top : top + 10]).rename(columns=str).to_parquet(f"x{top:03}.parquet")


def write_npy(values, rows):
    np.save("x.npy", values)


def write_hdf5(values, rows):
    with h5py.File("new.h5", "w") as file:
        file.create_dataset("sst", data=values, chunks=(10, 60))
    Path("new.h5").replace("x.h5")


WAYS = {
    "open Zarr": (write_zarr, lambda: daskpca.open("x.zarr")),
    "zarr.Array": (write_zarr, lambda: zarr.open_array("x.zarr/sst")),
    "da.from_zarr": (write_zarr, lambda: da.from_zarr("x.zarr/sst")),
    "arithmetic": (write_zarr, lambda: daskpca.open("x.zarr") + 1),
    "xarray": (write_zarr, lambda: xr.open_zarr("x.zarr", consolidated=False)),
    "xarray's arithmetic": (write_zarr, lambda: xr.open_zarr("x.zarr", consolidated=False) + 1),
    "Dask's arithmetic": (write_zarr, lambda: da.from_zarr("x.zarr/sst") + 1),
    "NetCDF files": (write_netcdf, lambda: daskpca.open("x*.nc")),
    "Parquet": (write_parquet, lambda: daskpca.open("x*.parquet")),
    "memory map": (write_npy, lambda: np.load("x.npy", mmap_mode="r")),
    "h5py": (write_hdf5, lambda: h5py.File("x.h5")["sst"]),
}


def with_other(rows):
    values = X.copy()
    values[rows] *= 3
    return values


@pytest.mark.parametrize("way", WAYS)
def test_a_summarised_chunk_may_not_change_but_another_may(way, set_thresholds):
    set_thresholds(strip_bytes=10 * 60 * 8)
    write, opened = WAYS[way]
    write(X, slice(0, 240))
    interrupted(model(), opened(), segments=8)
    early, late = slice(10, 20), slice(230, 240)  # the first is not among the three samples
    write(with_other(early), early)
    with pytest.raises(ValueError, match=OTHER_FIT):
        model().fit(opened())
    if way == "Parquet":  # a file's rows cannot be compared, so it must be the file that it was
        shutil.rmtree("work")
        write(X, early)
        interrupted(model(), opened(), segments=8)
    else:
        write(X, early)
    write(with_other(late), late)
    with interrupt_at(-1) as segments:
        assert_right(model().fit(opened()), reference(with_other(late)))
    assert len(segments) == 24 - 8


def test_a_change_is_seen_on_a_cluster_in_a_fit_of_several_passes(tmp_path, set_thresholds):
    set_thresholds(most_kept_bytes=np.inf)
    write_zarr(X, None)
    with Cluster(tmp_path):
        interrupted(model(solver="krylov"), daskpca.open("x.zarr"), segments=2)
        write_zarr(with_other(slice(10, 20)), slice(10, 20))
        with pytest.raises(ValueError, match=OTHER_FIT):
            model(solver="krylov").fit(daskpca.open("x.zarr"))


def land_but_for_a_lake(values):
    values = values.copy()
    values[:, :15] = values[:, 30:] = np.nan
    return values


@pytest.mark.parametrize("name", [None, False], ids=["hashed name", "random name"])
def test_two_variables_that_are_mostly_land_are_told_apart(name):
    sst, salinity = (da.from_array(land_but_for_a_lake(v), (10, 15), name=name) for v in (X, 2 * X))
    interrupted(model(), sst)
    with pytest.raises(ValueError, match=OTHER_FIT):
        model().fit(salinity)


def test_another_file_is_refused_though_it_starts_alike():
    zarr.create_array("a.zarr", data=X, chunks=(10, 60))
    zarr.create_array("b.zarr", data=with_other(slice(200, 210)), chunks=(10, 60))
    interrupted(model(), zarr.open_array("a.zarr"))
    with pytest.raises(ValueError, match="or its source"):
        model().fit(zarr.open_array("b.zarr"))


def test_an_array_in_memory_is_compared_whole():
    interrupted(model(solver="krylov"), X, segments=1)
    with pytest.raises(ValueError, match=OTHER_FIT):
        model(solver="krylov").fit(with_other(slice(77, 78)))


def test_a_graph_of_another_name_resumes_if_it_has_the_same_values():
    interrupted(model(), da.from_array(X, (10, -1), name="first"))
    with interrupt_at(-1) as segments:
        assert_right(model().fit(da.from_array(X, (10, -1), name="second")), reference(X))
    assert len(segments) == 24 - 5


@contextlib.contextmanager
def meanwhile(action, before_segment):
    """Run something else while a fit is under way."""
    fold, count = Reader._fold, []

    def folding(*arguments):
        count.append(None)
        if len(count) == before_segment + 1:
            with mock.patch.object(Reader, "_fold", fold):
                action()
        return fold(*arguments)

    with mock.patch.object(Reader, "_fold", folding):
        yield


def test_the_second_of_two_fits_that_start_on_one_path_is_refused():
    sst, salinity = (da.from_array(values, (10, -1)) for values in (X, 2 * X))
    with (
        meanwhile(lambda: interrupted(model(), sst), 0),
        pytest.raises(ValueError, match=OTHER_FIT),
    ):
        model().fit(salinity)
    with interrupt_at(-1) as segments:
        assert_right(model().fit(sst), reference(X))
    assert len(segments) == 24 - 5


def test_a_run_goes_on_when_another_has_ended_and_removed_the_folder():
    data = da.from_array(X, (10, -1))
    another_run = meanwhile(lambda: model().fit(data), 3)
    with interrupt_at(24 + 5), another_run, pytest.raises(KeyboardInterrupt):
        model().fit(data)
    with interrupt_at(-1) as segments:
        assert_right(model().fit(data), reference(X))
    assert len(segments) == 24 - 8
    assert not Path("work").exists()


@pytest.mark.parametrize("pattern", ["*.npz", "*.json"])
@pytest.mark.parametrize("length", [0, 50])
def test_a_file_that_was_cut_short_is_made_again(pattern, length):
    interrupted(model(), data := da.from_array(X, (10, -1)))
    (file,) = Path("work").glob(pattern)
    file.write_bytes(file.read_bytes()[:length])
    assert_right(model().fit(data), reference(X))
    assert not Path("work").exists()


def test_a_full_disk_does_not_end_the_fit(monkeypatch):
    monkeypatch.setattr(commit, "put", mock.Mock(side_effect=OSError(28, "No space left")))
    with pytest.warns(RuntimeWarning, match="No space left.*goes on") as warned:
        assert_right(model().fit(da.from_array(X, (10, -1))), reference(X))
    assert len(warned) == 1


@posix_only
def test_a_folder_that_existed_becomes_private():
    Path("work").mkdir(0o755)
    interrupted(model(), da.from_array(X, (10, -1)))
    assert Path("work").stat().st_mode & 0o077 == 0


def test_it_covers_the_fit_that_fills_the_gaps_of_an_mca(tmp_path):
    gappy = np.where(np.random.default_rng(0).random((60, 20)) < 0.1, np.nan, X[:60, :20])
    x, y = Logged(gappy, tmp_path / "log"), da.from_array(X[:60, 20:], -1)
    mca = MCA(2, missing=("impute", "mask"), solver="gram", checkpoint="work")
    assert "gaps of X are filled first" in repr(mca.plan(x.chunked(-1), y))
    with interrupt_at(-1) as segments:
        expected = mca.fit(x.chunked(-1), y).singular_values_
    whole = len(x.reads())
    interrupted(mca, x.chunked(-1), y, segments=len(segments) - 1)
    before = len(x.reads())
    assert_allclose(mca.fit(x.chunked(-1), y).singular_values_, expected, rtol=1e-9)
    assert len(x.reads()) - before < min(whole / 4, 8)
    assert not Path("work").exists()
