"""A result is whole or absent, whatever happens to its writer."""

import errno
import itertools
import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import stores
import xarray as xr
from clusters import processes
from platforms import posix_only
from zarr.storage import LocalStore

from daskpca import PCA


def result(value, before_block=lambda: None):
    """An eager and a lazy variable, which tell whose result this is."""

    def block(values):
        before_block()
        return values

    lazy = da.full(4, value, chunks=4).map_blocks(block, meta=np.empty(0))
    return xr.Dataset({"eager": ("x", np.full(4, value)), "lazy": ("x", lazy)})


def value_at(path):
    """The one value in a store, as both daskpca and plain xarray read it."""
    both = stores.read(path)[0], xr.open_zarr(path, chunks=None)
    (value,) = np.unique([dataset.to_dataarray() for dataset in both])
    return value


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.zarr"


def exit_code(function, *args):
    child = processes.Process(target=function, args=args)
    child.start()
    child.join()
    return child.exitcode


def signal_at(step, number):
    """Send this process a signal just before its `step`th change to the file system."""
    steps = itertools.count()

    def hook(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir") and next(steps) == step:
            signal.pthread_kill(threading.main_thread().ident, number)

    sys.dont_write_bytecode = True
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.addaudithook(hook)


def overwrite_until(step, number, path):
    dataset = result(2.0)
    signal_at(step, number)
    try:
        stores.write(path, dataset, overwrite=True)
    except KeyboardInterrupt:
        os._exit(130)
    os._exit(0)


def interrupted_overwrites(tmp_path, number):
    """The path after an overwrite was stopped at each of its steps in turn."""
    stores.write(tmp_path / "earlier", result(1.0))
    for step in itertools.count():
        path = tmp_path / str(step) / "result.zarr"
        shutil.copytree(tmp_path / "earlier", path)
        code = exit_code(overwrite_until, step, number, path)
        if code == 0:
            return
        assert code == (130 if number == signal.SIGINT else -number)
        yield path


@posix_only
def test_a_kill_at_any_step_loses_nothing_and_leaves_nothing_that_looks_whole(tmp_path):
    outcomes = []
    for path in interrupted_overwrites(tmp_path, signal.SIGKILL):
        for leftover in path.parent.glob(".*"):
            if (leftover / "zarr.json").exists():
                assert value_at(leftover) == (1.0 if ".previous-" in leftover.name else 2.0)
            else:
                with pytest.raises(FileNotFoundError):
                    xr.open_zarr(leftover)
        if path.exists():
            outcomes.append(value_at(path))
            continue
        (survivor,) = path.parent.glob(".result.zarr.previous-*")
        with pytest.raises(FileNotFoundError, match=f"survives at .*{survivor.name}"):
            stores.read(path)
        assert value_at(survivor) == 1.0
        outcomes.append("aside")
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [1.0, "aside", 2.0]


@posix_only
def test_ctrl_c_at_any_step_leaves_one_whole_result_and_no_litter(tmp_path):
    outcomes = []
    for path in interrupted_overwrites(tmp_path, signal.SIGINT):
        assert list(path.parent.iterdir()) == [path]
        outcomes.append(value_at(path))
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [1.0, 2.0]


def save_until_killed(model, data, path):
    def die(block):
        os.kill(os.getpid(), signal.SIGKILL)

    lazy = da.from_array(data).map_blocks(die, meta=data[:0])
    model.to_zarr(path, lazy, overwrite=True)


@posix_only
def test_a_model_outlives_a_save_that_is_killed_while_streaming_scores(path):
    data = np.random.default_rng(0).normal(size=(20, 4))
    PCA(2).fit(data).to_zarr(path, data)
    assert exit_code(save_until_killed, PCA(3).fit(-2 * data), data, path) == -signal.SIGKILL
    variances = np.linalg.svd(data - data.mean(0), compute_uv=False)[:2] ** 2 / 19
    np.testing.assert_allclose(PCA.from_zarr(path).explained_variance_, variances, rtol=1e-6)
    (leftover,) = path.parent.glob(".result.zarr.partial-*")
    with pytest.raises(ValueError, match="is incomplete"):
        PCA.from_zarr(leftover)


def unreadable():
    raise OSError("unreadable chunk")


def test_a_failing_source_leaves_not_even_new_folders(tmp_path):
    with pytest.raises(OSError, match="unreadable chunk"):
        stores.write(tmp_path / "new/folders/result.zarr", result(1.0, unreadable))
    assert not list(tmp_path.iterdir())


def test_a_failed_swap_is_rolled_back(path, monkeypatch):
    stores.write(path, result(1.0))
    rename = Path.rename

    def failing_rename(source, target):
        if ".partial-" in source.name:
            raise OSError(errno.EIO, "Input/output error")
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", failing_rename)
    with pytest.raises(OSError, match="Input/output error"):
        stores.write(path, result(2.0), overwrite=True)
    assert value_at(path) == 1.0
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("variable", ["eager", "lazy"])
def test_a_full_disk_is_named_and_the_earlier_result_kept(path, monkeypatch, variable):
    stores.write(path, result(1.0))
    write_key = LocalStore.set

    async def write_to_full_disk(self, key, value):
        if key.startswith(f"{variable}/c/"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        await write_key(self, key, value)

    monkeypatch.setattr(LocalStore, "set", write_to_full_disk)
    with pytest.raises(OSError, match=r"No space left on device while writing .*result\.zarr"):
        stores.write(path, result(2.0), overwrite=True)
    assert value_at(path) == 1.0
    assert list(path.parent.iterdir()) == [path]


def overwrite_under_a_size_limit(path):
    import resource  # Windows has no such module

    noise = xr.Dataset({"v": ("x", da.random.default_rng(0).random(10**5))})
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))
    with pytest.raises(OSError, match="File too large while writing"):
        stores.write(path, noise, overwrite=True)


@posix_only
def test_a_chunk_that_the_system_cuts_off_halfway(path):
    stores.write(path, result(1.0))
    assert exit_code(overwrite_under_a_size_limit, path) == 0
    assert value_at(path) == 1.0
    assert list(path.parent.iterdir()) == [path]


def overtaking(path):
    """A result during whose write a second writer starts and finishes."""
    return result(1.0, lambda: stores.write(path, result(2.0).compute(scheduler="sync")))


def test_the_slower_of_two_writers_is_refused(path):
    with pytest.raises(FileExistsError, match="already exists"):
        stores.write(path, overtaking(path))
    assert value_at(path) == 2.0
    assert list(path.parent.iterdir()) == [path]


def test_with_overwrite_the_slower_of_two_writers_wins(path):
    stores.write(path, overtaking(path), overwrite=True)
    assert value_at(path) == 1.0
    assert list(path.parent.iterdir()) == [path]


def test_a_writer_overtaken_just_before_its_rename_is_refused(path, monkeypatch):
    rename = Path.rename

    def overtaken_rename(source, target):
        monkeypatch.undo()
        stores.write(path, result(2.0))
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", overtaken_rename)
    with pytest.raises(FileExistsError, match="another writer got there first"):
        stores.write(path, result(1.0))
    assert value_at(path) == 2.0
    assert list(path.parent.iterdir()) == [path]


def test_a_file_put_there_during_the_write_is_spared(path):
    stores.write(path, result(1.0))
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        stores.write(path, result(2.0, (path / "notes.txt").touch), overwrite=True)
    assert (path / "notes.txt").exists()
    assert value_at(path) == 1.0


def test_a_killed_workers_temporary_file_does_not_reach_the_result(path):
    def leave_half_a_chunk():
        (draft,) = path.parent.iterdir()
        (draft / "lazy" / f"0.{'1f3a' * 8}.partial").write_bytes(b"half")

    stores.write(path, result(1.0, leave_half_a_chunk))
    stores.write(path, result(2.0), overwrite=True)
    assert value_at(path) == 2


def test_a_task_that_outlives_its_save_writes_nothing(path, monkeypatch):
    late = []

    def lose_the_scheduler(sources, targets, progress):
        late.append(da.store(sources, targets, lock=False, compute=False))
        raise ConnectionError

    monkeypatch.setattr("daskpca.engine.write_tasks.stream_to", lose_the_scheduler)
    with pytest.raises(ConnectionError):
        stores.write(path, result(1.0))
    with pytest.raises(OSError, match="not there to write to"):
        late[0].compute()
    assert not list(path.parent.iterdir())
