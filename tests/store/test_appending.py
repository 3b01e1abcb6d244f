"""``daskpca transform --append``, and scores as a folder of shards."""

import itertools
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import files, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, correlated, field
from platforms import posix_only
from test_store_faults import exit_code, signal_at

from daskpca import PCA
from daskpca.cli import main
from daskpca.store.formats import rows
from daskpca.store.formats.zarr import array_writer

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

SST = field()
REFERENCE = Reference(SST, 2)
SCORES = REFERENCE.scores(SST)
OUTPUTS = ["out.zarr", "out.nc", "out.csv", "out.parquet", "out.parquet/"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    PCA(2).fit(SST).to_netcdf(folder / "eof.nc")
    PCA(2).fit(SST[1:]).to_netcdf(folder / "other.nc")
    return folder


@pytest.fixture(autouse=True)
def with_models(models, in_an_empty_folder):  # noqa: F811
    shutil.copytree(models, ".", dirs_exist_ok=True)


def source(data):
    """A new file of the data. This process may still have the earlier ones open."""
    path = f"sst{len(list(Path().glob('sst*.nc')))}.nc"
    data.to_netcdf(path)
    return path


def append(data, output, options=""):
    return run(f"transform eof.nc {source(data)} {output} --append {options}").stdout


def refused(data, output, model="eof.nc", options=""):
    return refusal(f"transform {model} {source(data)} {output} --append {options}")


def table_of(output):
    """The scores, indexed by their labels."""
    if output.endswith((".zarr", ".nc")):
        return xr.load_dataset(
            output, engine="zarr" if "zarr" in output else None
        ).scores.to_pandas()
    table = pd.read_csv(output) if output.endswith(".csv") else pd.read_parquet(output)
    return table.set_index(table.columns[0])


@pytest.mark.parametrize("output", OUTPUTS)
def test_months_are_appended_from_the_whole_record_or_alone(output):
    hours = np.where(np.arange(24) > 9, 12, 0).astype("m8[h]")
    data = SST.assign_coords(time=SST.time + hours)
    assert append(data[:5], output).startswith("Wrote")
    assert "time: 12" in append(data[:17], output)
    append(data[17:18], output)
    append(data[10:], output)
    close(table_of(output), SCORES)
    assert list(pd.to_datetime(table_of(output).index)) == list(data.indexes["time"])
    data.to_netcdf("sst.nc")
    before = files()
    assert "no new samples" in run(f"transform eof.nc sst.nc {output} --append").stdout
    assert files() == before
    run(f"transform other.nc sst.nc {output} --overwrite")  # it is still daskpca's own


@pytest.mark.parametrize("output", OUTPUTS)
def test_what_cannot_be_appended_changes_nothing(output):
    append(SST[[0, 1, 2, 4]], output)
    assert "another model" in refused(SST[5:], output, model="other.nc")
    assert "only at the end" in refused(SST, output)
    mid_month = SST.assign_coords(time=SST.time + np.timedelta64(15, "D"))
    assert "one sample for a month" in refused(mid_month[4:], output)
    assert "has a gap" in refused(SST.where(SST[-1, 0, 0] != SST)[5:], output)


@pytest.mark.parametrize("output", ["out.zarr", "out.csv"])
def test_a_model_calendar(output):
    times = xr.date_range(
        "2000-02-30", periods=24, freq="732h", calendar="360_day", use_cftime=True
    )
    data = SST.assign_coords(time=times)
    for end in (1, 2, 24):
        append(data[:end], output)
    close(table_of(output), SCORES)
    assert list(map(str, table_of(output).index)) == list(map(str, times))


def test_samples_that_cannot_be_told_or_joined_are_refused():
    append(SST[:5].assign_coords(version=("time", [1] * 5)), "out.zarr")
    append(SST[:5], "out.csv")
    later = SST[5:].assign_coords(version=("time", [5] * 19))
    assert "'version' for each sample" in refused(SST[5:], "out.zarr")
    assert "has the columns" in refused(later, "out.csv")
    assert "calendar 'noleap'" in refused(later.convert_calendar("noleap"), "out.zarr")
    assert "other options" in refused(later, "out.zarr", options="--denoise")
    assert "no labels" in refused(SST.drop_vars("time"), "out.csv")
    assert "no labels" in refused(SST, "out.npy")
    assert "only one of" in refusal("transform eof.nc sst.nc a.nc --append --overwrite", status=2)
    Path("out.csv").write_text(Path("out.csv").read_text().replace("2000-03", "1999-03"))
    assert "changed since" in refused(SST, "out.csv")
    shutil.copy(Path(__file__).parents[1] / "data/outputs-0.2/scores.nc", "old.nc")
    assert "does not say which model" in refused(SST, "old.nc")


def test_only_the_new_samples_are_read():
    SST.chunk(time=1).to_zarr("sst.zarr")
    run("transform eof.nc sst.zarr out.zarr --sel time=:2001-08")
    for month in range(20):
        Path(f"sst.zarr/sst/c/{month}/0/0").write_bytes(b"unreadable")
    run("transform eof.nc sst.zarr out.zarr --append")
    close(table_of("out.zarr"), SCORES)


@pytest.mark.parametrize("output", ["out.zarr", "out.nc"])
def test_denoised_data(output, monkeypatch):
    monkeypatch.setattr(array_writer, "_SMALL_CHUNK_BYTES", 1000)
    for end in (7, 24):
        append(SST[:end], output, "--denoise")
    found = xr.load_dataset(output, engine="zarr" if "zarr" in output else None).sst
    close(found, REFERENCE.denoised(SST))
    xr.testing.assert_identical(found.coords, SST.coords)


@pytest.mark.parametrize("result", ["fit.zarr", "fit.nc"])
def test_the_scores_of_a_fit_go_on(result):
    SST[:12].to_netcdf("first.nc")
    SST.to_netcdf("sst.nc")
    run(f"fit first.nc {result} -k 2")
    run(f"transform {result} sst.nc {result} --append")
    close(table_of(result), Reference(SST[:12], 2).scores(SST))
    assert "another model" in refused(SST, result)
    run(f"fit first.nc {result} -k 2 --overwrite")


@pytest.mark.parametrize("output", ["out.zarr", "out.parquet"])
def test_an_ensemble(output):
    data = xr.concat([SST, 2 * SST], pd.Index(["a", "b"], name="member"))
    model = PCA(2, sample_dims=("member", "time")).fit(data)
    model.to_netcdf("eof.nc", overwrite=True)
    append(data[:, :10], output)
    assert "along both" in refused(data[:1], output)
    append(data, output)
    if output == "out.zarr":
        found = xr.open_zarr(output).scores
    else:
        found = pd.read_parquet(output).set_index(["member", "time"]).sort_index()
    close(np.reshape(found.values, (48, 2)), model.transform(data).values.reshape(48, 2))


def write_shards(X, ends):
    Path("shards").mkdir(exist_ok=True)
    for start, end in itertools.pairwise(ends):
        ids = [f"={i}" for i in range(start, end)]
        table = pd.DataFrame({"id": ids, "embedding": list(X[start:end])})
        table.to_parquet(f"shards/{start:03}.parquet")


@pytest.mark.parametrize("output", ["out.parquet/", "out.csv", "out.zarr"])
def test_rows_of_a_table_are_told_by_their_ids(output):
    X = correlated(60, 5)
    write_shards(X, [0, 20, 30])
    run("fit shards pca.zarr -k 2 --keep id --no-scores")
    run(f"transform pca.zarr shards {output} --keep id")
    write_shards(X, [30, 45, 60])
    run(f"transform pca.zarr shards {output} --keep id --append")
    found = table_of(output)
    assert [name.lstrip("'") for name in found.index] == [f"={i}" for i in range(60)]
    if output == "out.parquet/":
        assert len(os.listdir(output)) == 3  # noqa: PTH208
        found = np.stack(found["embedding"])
    close(found, Reference(X[:30], 2).scores(X))


def test_a_long_record_makes_several_shards(monkeypatch, set_thresholds):
    monkeypatch.setattr(rows, "_SHARD_BYTES", 100)
    set_thresholds(strip_bytes=500)
    append(SST, "out.parquet/")
    assert len(list(Path("out.parquet").iterdir())) > 2
    close(table_of("out.parquet/"), SCORES)
    assert table_of("out.parquet/").index.equals(SST.indexes["time"])


def test_of_two_appends_at_once_the_earlier_stops(monkeypatch):
    def overtaken(*arguments):
        monkeypatch.setattr(array_writer, "write", write)
        write(*arguments)
        append(SST[:12], "out.zarr")

    append(SST[:10], "out.zarr")
    write, longer = array_writer.write, source(SST)
    monkeypatch.setattr(array_writer, "write", overtaken)
    with pytest.raises(AssertionError, match=r"did not arrive|taken it over"):
        run(f"transform eof.nc {longer} out.zarr --append")
    close(table_of("out.zarr"), SCORES[:12])
    append(SST, "out.zarr")
    close(table_of("out.zarr"), SCORES)


def append_until(step, folder):
    os.chdir(folder)
    signal_at(step, signal.SIGKILL)
    main(["transform", "eof.nc", "sst.nc", "out.zarr", "--append"], standalone_mode=False)
    os._exit(0)


@posix_only
def test_a_kill_at_any_step_leaves_the_output_whole_and_the_next_append_works(tmp_path):
    append(SST[:10], "first.zarr")
    append(SST[:13], "first.zarr")  # so that its last chunks have room
    SST.to_netcdf("sst.nc")
    lengths = []
    for step in itertools.count():
        shutil.rmtree("out.zarr", ignore_errors=True)
        shutil.copytree("first.zarr", "out.zarr")
        code = exit_code(append_until, step, tmp_path)
        lengths.append(len(table_of("out.zarr")))
        close(table_of("out.zarr"), SCORES[: lengths[-1]])
        if code == 0:
            break
        assert code == -signal.SIGKILL
        run("transform eof.nc sst.nc out.zarr --append --sel time=:2001-04")
        close(table_of("out.zarr"), SCORES[: max(lengths[-1], 16)])
        if lengths[-1] == 13:
            assert not list(Path("out.zarr").rglob("*partial*"))
    assert [length for length, _ in itertools.groupby(lengths)] == [13, 24]
