"""A fit that is killed goes on from its checkpoint, to the result of one that was not."""

import contextlib
import functools
import json
import os
import re
import signal
import zipfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from clusters import Cluster, Logged, die_once, planted, processes
from commands import CliRunner, in_an_empty_folder, main, refusal, run  # noqa: F401
from platforms import posix_only
from references import SOLVERS, assert_right, reference
from resuming import eager, fit_until_killed, interrupt_at

from daskpca import PCA
from daskpca.engine import Reader
from daskpca.numerics import serialization
from daskpca.store.outputs import Output

X = planted(240, 60)
GAPPY = np.where(np.random.default_rng(1).random(X.shape) < 0.2, np.nan, X)


@pytest.fixture(autouse=True)
def written_after_every_segment(set_thresholds):
    set_thresholds(**eager)
    with dask.config.set(num_workers=2):
        yield


def interrupted(model, data, segments):
    with interrupt_at(segments), pytest.raises(KeyboardInterrupt):
        model.fit(data)


def segments_of(model, data):
    with interrupt_at(-1) as count:
        model.fit(data)
    return len(count)


def contents(folder="work"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@posix_only
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("values", "options"),
    [(X, {}), (X, {"solver": "krylov"}), (GAPPY, {"missing": "impute"})],
    ids=["one pass", "krylov", "gaps"],
)
def test_a_killed_client_loses_only_its_last_segment(values, options, seed, tmp_path, nothing_kept):
    whole = Logged(values, tmp_path / "whole")
    expected = PCA(3, **options).fit(whole.chunked((10, -1)))
    random = np.random.default_rng(seed)
    fatal = 10 * int(random.integers(10, 24)), int(random.integers(expected.n_passes_))
    source = Logged(values, tmp_path / "log", functools.partial(die_once, *fatal))
    model = PCA(3, **options, checkpoint=tmp_path / "work")
    (client := processes.Process(target=fit_until_killed, args=(model, source))).start()
    client.join()
    assert client.exitcode == -signal.SIGKILL
    model.fit(source.chunked((10, -1)))
    np.testing.assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-9)
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-7)
    assert model.n_passes_ == expected.n_passes_
    # The second run reads three chunks to tell the data by, and a segment has two.
    assert len(source.reads()) <= len(whole.reads()) + 3 + 2
    assert not Path("work").exists()


@pytest.mark.parametrize("keeps", [True, False])
@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_every_solver_goes_on_without_doing_anything_twice(solver, keeps, set_thresholds):
    set_thresholds(most_kept_bytes=np.inf if keeps else 0, strip_bytes=1, most_tile_rows=30)
    time = pd.date_range("2000", periods=len(X), freq="MS")
    field = xr.DataArray(X, {"time": time}, ("time", "x")).chunk(time=40, x=10)
    model = PCA(3, solver=solver, anomalies="month", checkpoint="work", random_state=None)
    model.set_params(random_state=np.random.RandomState(0))
    total = segments_of(model, field)
    interrupted(model.set_params(random_state=np.random.RandomState(0)), field, total // 2)
    # Another seed is drawn, and the checkpoint's is used.
    assert segments_of(model, field) == total - total // 2
    months = X.reshape(-1, 12, 60)
    assert_right(model, reference((months - months.mean(axis=0)).reshape(X.shape)))


def test_on_a_cluster(tmp_path, nothing_kept):
    source, model = Logged(X, tmp_path / "log"), PCA(3, solver="krylov", checkpoint="work")
    with Cluster(tmp_path):
        interrupted(model, source.chunked((60, -1)), 3)
        model.fit(source.chunked((60, -1)))
    assert_right(model, reference(X))
    assert len(source.reads()) == 4 * model.n_passes_ + 3
    assert os.getpid() not in source.readers()


def test_a_mean_that_all_chunks_share_is_not_found_again_for_each_segment(tmp_path):
    data = (source := Logged(X, tmp_path / "log")).chunked((2, -1))
    assert segments_of(PCA(3, checkpoint="work"), data - data.mean(axis=0)) == 1
    assert len(source.reads()) <= 120 + 3


def changed(row):
    values = X.copy()
    values[row] += 1
    return values


@pytest.mark.parametrize(
    ("values", "options", "named"),
    [
        (changed(0), {}, "the values of the data"),
        (changed(45), {}, "the values of the data"),
        (X[:200], {}, "the shape or the chunks"),
        (X, {"n_components": 4}, "n_components"),
        (X, {"standardize": True}, "standardize"),
        (X, {"weights": np.arange(60.0)}, "weights"),
        (X, {"random_state": 1}, "random_state"),
    ],
)
@pytest.mark.parametrize("keeps", [True, False])
def test_that_of_another_fit_is_refused_and_left_alone(
    values, options, named, keeps, set_thresholds
):
    set_thresholds(most_kept_bytes=np.inf if keeps else 0, strip_bytes=1)
    model = PCA(3, solver="gram", checkpoint="work")
    interrupted(model, dask.array.from_array(X, (40, 15)), 1 if keeps else 2)
    before = contents()
    with pytest.raises(ValueError, match=f"of another fit, which differs in {named}"):
        model.set_params(**options).fit(dask.array.from_array(values, (40, 15)))
    assert contents() == before


def test_a_folder_of_other_things_is_refused():
    Path("work").mkdir()
    Path("work/notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="something else than a daskpca checkpoint"):
        PCA(3, checkpoint="work").fit(X)
    assert contents() == {"notes.txt": b"mine"}


@posix_only
def test_it_is_private_holds_no_pickle_and_ignores_a_half_written_file():
    data, model = dask.array.from_array(X, (10, -1)), PCA(3, checkpoint="work")
    interrupted(model, data, 4)
    assert Path("work").stat().st_mode & 0o077 == 0
    (entry,) = Path("work").glob("*.npz")
    with np.load(entry, allow_pickle=False) as arrays:
        assert all(arrays[name].dtype.kind in "fiu" for name in arrays)
    assert zipfile.ZipFile(entry).testzip() is None
    Path(f"work/.{entry.name}.partial-0123456789ab").write_bytes(b"half")
    assert_right(model.fit(data), reference(X))
    assert not Path("work").exists()


def test_only_tuples_are_built_from_an_entry():
    class Forged(tuple):
        __module__ = "subprocess"

    Forged.__name__ = "Popen"
    with pytest.raises(TypeError):
        serialization.unpack(serialization.pack(Forged(["true"])))


def test_a_refused_input_leaves_none_in_the_way_of_the_next_call():
    values = X.copy()
    values[200, 3] = np.nan
    with pytest.raises(ValueError, match="has a gap"):
        PCA(3, checkpoint="work").fit(dask.array.from_array(values, (10, -1)))
    assert not Path("work").exists()


def test_a_short_fit_writes_and_reads_nothing_more(set_thresholds, tmp_path):
    set_thresholds(checkpoint_seconds=(1e3, 1e3))
    source = Logged(X, tmp_path / "log")
    model = PCA(3, checkpoint="secret-place").fit(source.chunked((10, -1)))
    assert len(source.reads()) == 24
    assert "secret" not in str(model.to_dataset().attrs)


def full_disk(*_):
    raise OSError("No space left on device")


def test_the_command_keeps_a_fit_whose_save_fails(monkeypatch, tmp_path):
    np.save("x.npy", X)
    line = "fit x.npy out.nc -k 3 --no-scores --checkpoint work"
    write = Output.write
    with monkeypatch.context() as patch, dask.config.set(temporary_directory=str(tmp_path)):
        patch.setattr(
            Output, "write", lambda o, *a: (full_disk if o.format == ".nc" else write)(o, *a)
        )
        failed = CliRunner().invoke(main, line.split())
    assert failed.exit_code == 1
    rescued = re.search(r"No space left.*its model is in (\S+)\)", failed.stderr)[1]
    assert_right(PCA.from_zarr(rescued), reference(X))
    monkeypatch.setattr(Reader, "_fold", full_disk)
    run(line)
    assert_right(PCA.from_netcdf("out.nc"), reference(X))
    assert not Path("work").exists()


def test_the_command_keeps_it_apart_from_the_result():
    np.save("x.npy", X)
    assert "its own path" in refusal("fit x.npy out.zarr -k 3 --checkpoint out.zarr/work")


def test_runs_that_end_before_the_data_is_kept_get_further_in_the_end(tmp_path, set_thresholds):
    set_thresholds(strip_bytes=1)

    def cut_off(chunk, _row, _earlier):
        if len(source.reads()) > end:
            raise KeyboardInterrupt
        return chunk

    source, model = Logged(X, tmp_path / "log", cut_off), PCA(3, solver="krylov", checkpoint="work")
    for _ in range(30):
        end = len(source.reads()) + 20  # of 24 chunks
        with contextlib.suppress(KeyboardInterrupt):
            model.fit(source.chunked((10, -1)))
            break
        assert Path("work").exists()
    assert_right(model, reference(X))


def test_it_outlasts_a_read_error_of_any_type(tmp_path):
    def truncated(chunk, row, earlier):
        return json.loads("{") if row == 200 and earlier < 4 else chunk

    source, model = Logged(X, tmp_path / "log", truncated), PCA(3, checkpoint="work")
    with pytest.raises(json.JSONDecodeError):
        model.fit(source.chunked((10, -1)))
    assert_right(model.fit(source.chunked((10, -1))), reference(X))
    assert source.reads().count("50,0") == 1
