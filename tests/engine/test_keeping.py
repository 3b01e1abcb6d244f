"""The source is read once, wherever memory or a scratch disk can keep what later passes need."""

import errno
import gc
import itertools
import os
import pickle
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled import close, field
from platforms import linux_only, posix_only
from references import assert_right, counted, planted, reads_of_each, reference, scratch_files
from scipy import sparse

from daskpca import PCA, InputChangedError
from daskpca.engine import resources
from daskpca.engine.executors.threads import Threads
from daskpca.engine.keeping.scratch import ScratchFile
from daskpca.engine.machine import Room
from daskpca.engine.reader import Reader
from daskpca.engine.reading.assignments import Strip, Strips, assign
from daskpca.fitting.planning.estimates import Estimate

pytestmark = posix_only

X = planted(120, 400)
MASKED = X.copy()
MASKED[:, 30:90] = MASKED[20:45] = np.nan
LIVE = np.delete(np.delete(X, np.s_[30:90], axis=1), np.s_[20:45], axis=0)
ROOMS = {"memory": Room(1e9), "both": Room(X.nbytes / 3, 1e9), "disk": Room(0, 1e9)}


@pytest.fixture(autouse=True)
def small_parts(set_thresholds, tmp_path, monkeypatch):
    set_thresholds(strip_bytes=1, most_tile_rows=16, float32_values=0)
    monkeypatch.setattr(resources, "scratch_room", lambda _: 1e9)  # whatever disk the tests are on
    with dask.config.set(temporary_directory=str(tmp_path)):
        yield


@pytest.fixture
def give(monkeypatch):
    def room(given):
        def allowed(estimate):
            return Room() if estimate.read_by_feature is None else given

        monkeypatch.setattr(Estimate, "room", property(allowed))

    return room


@pytest.mark.parametrize("room", ROOMS)
@pytest.mark.parametrize("chunks", [(10, 400), (120, 25), (50, 70)], ids=str)
@pytest.mark.parametrize("solver", ["tsqr", "gram", "krylov", "gradient"])
def test_a_fit_and_its_scores_read_once(solver, chunks, room, give):
    give(ROOMS[room])
    data, reads = counted(MASKED, chunks)
    model = PCA(3, solver=solver)
    scores = model.fit_transform(data)
    close(scores.compute(), model.transform(MASKED), 1e-5)
    assert scores.chunks[0] == data.chunks[0]
    assert reads_of_each(data, reads) == model.n_passes_ == 1
    assert_right(model, reference(LIVE))
    assert "read the source once, and kept" in str(model)
    assert ("on disk" in str(model)) == (room != "memory")
    assert "left out: 25 samples" in str(model)


@pytest.mark.parametrize("room", ROOMS)
@pytest.mark.parametrize("chunks", [(10, 400), (120, 25)], ids=str)
def test_gap_filling_reads_once(room, chunks, give, set_thresholds):
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    expected = PCA(3, missing="impute").fit(gappy)
    give(ROOMS[room])
    data, reads = counted(gappy, chunks)
    model = PCA(3, missing="impute", solver="gram")
    close(model.fit_transform(data), expected.transform(gappy), 1e-4)
    assert reads_of_each(data, reads) == model.n_passes_ == 1


@pytest.mark.parametrize("room", ROOMS)
def test_sparse_chunks(room, give):
    give(ROOMS[room])
    values = np.where(X > 285, X, 0)
    data, reads = counted(values, (10, 400))
    model = PCA(3, solver="krylov").fit(data.map_blocks(sparse.csr_array))
    assert_right(model, reference(values))
    assert reads_of_each(data, reads) == 1


def test_what_does_not_fit_is_reread(give):
    give(Room(X.nbytes / 2))
    data, reads = counted(MASKED, (10, 400))
    model = PCA(3, solver="gradient").fit(data)
    assert_right(model, reference(LIVE))
    assert min(reads.values()) == 1 < max(reads.values()) == model.n_passes_


def test_a_change_in_what_is_reread_is_noticed(give):
    give(Room(X.nbytes / 2))
    counter = itertools.count()
    data = da.from_array(X, (10, 400)).map_blocks(lambda x: x + next(counter), dtype="f4")
    with pytest.raises(InputChangedError):
        PCA(3, solver="gradient").fit(data)


@pytest.mark.parametrize("solver", ["auto", "gram", "krylov"])
@pytest.mark.parametrize("shortage", ["a full disk", "low memory"])
def test_a_shortage_on_the_way_costs_only_speed(
    shortage, solver, give, monkeypatch, set_thresholds
):
    set_thresholds(small_factor_values=0)
    calls, write = itertools.count(), os.pwrite

    def filling(*arguments):
        if next(calls) > 30:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(*arguments)

    if shortage == "a full disk":
        give(ROOMS["disk"])
        monkeypatch.setattr(os, "pwrite", filling)
    else:
        give(ROOMS["memory"])
        monkeypatch.setattr(resources, "free_memory", lambda: 1e12 if next(calls) < 1 else 1e6)
    data, reads = counted(MASKED, (2, 400))
    model = PCA(3, solver=solver).fit(data)
    assert_right(model, reference(LIVE))
    assert max(reads.values()) <= model.n_passes_ or model.solver_ == "tsqr"
    assert sum(reads.values()) > data.npartitions or model.solver_ == "tsqr"


@linux_only
def test_scratch_files_have_no_name_and_go_with_the_fit(give, tmp_path, monkeypatch):
    give(ROOMS["disk"])
    seen, read = [], Reader.read

    def watched(*arguments, **options):
        seen.append((len(scratch_files(tmp_path)), list(tmp_path.iterdir())))
        return read(*arguments, **options)

    monkeypatch.setattr(Reader, "read", watched)
    gc.disable()
    try:
        PCA(3, solver="gram").fit(counted(X, (10, 400))[0])
        assert seen == [(8, [])] * 2
        assert not scratch_files(tmp_path)
    finally:
        gc.enable()


def test_scores_on_disk_can_be_sent_elsewhere(set_thresholds):
    set_thresholds(kept_for_scores_bytes=0)
    model = PCA(3)
    scores = pickle.loads(pickle.dumps(model.fit_transform(counted(X.T, (50, 120))[0])))
    close(scores, model.transform(X.T), 1e-5)


def test_one_pass_keeps_nothing_and_the_plan_tells_what_others_keep():
    data = counted(X, (10, 400))[0]
    assert "kept     nothing" in str(PCA(3, solver="tsqr").plan(data))
    assert "kept" not in str(PCA(3, solver="tsqr").fit(data))
    plan = PCA(3, solver="gram").plan(data)
    assert (plan.passes, plan.all_passes, plan.kept_in_memory, plan.kept_on_disk) == (
        1,
        2,
        X.nbytes,
        0,
    )
    with dask.config.set({"daskpca.memory": "1 TB"}):
        needed = PCA(3, solver="gram").plan(data).peak_memory - X.nbytes
    with dask.config.set({"daskpca.memory": needed}):
        assert PCA(3, solver="gram").plan(data).kept_on_disk == X.nbytes


@pytest.mark.parametrize(("free", "room"), [(2e9, 1e9), (10e9, 5e9), (50e9, 41e9)])
def test_some_of_the_disk_stays_free(free, room, monkeypatch, tmp_path):
    monkeypatch.undo()
    usage = resources.shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(resources.shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(resources.psutil, "disk_partitions", lambda **_: [])
    assert resources.scratch_room(tmp_path) == room


def test_memory_and_network_disks_are_no_scratch(monkeypatch, tmp_path):
    monkeypatch.undo()
    mount = resources.psutil.disk_partitions(all=True)[0]._replace(mountpoint=str(tmp_path))
    for kind, usable in (("ext4", True), ("tmpfs", False), ("nfs4", False), ("lustre", False)):
        mounts = [mount._replace(mountpoint="/", fstype="xfs"), mount._replace(fstype=kind)]
        monkeypatch.setattr(resources.psutil, "disk_partitions", lambda mounts=mounts, **_: mounts)
        assert (resources.scratch_room(tmp_path / "not yet made") > 0) == usable


@pytest.mark.parametrize("chunks", [(10, 400), (120, 25)], ids=str)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "a gap"), (np.inf, "infinity")])
def test_a_bad_value_is_named_when_it_is_kept(chunks, value, word):
    values = X.copy()
    values[77, 333] = value
    with pytest.raises(ValueError, match=f"{word}.* at row 77, column 333"):
        PCA(3, solver="krylov").fit(da.from_array(values, chunks))


def test_chunks_whose_masks_differ_are_refused():
    values = X.copy()
    values[10:20, 5] = np.nan
    with pytest.raises(ValueError, match=r"a gap .* at row 10, column 5"):
        PCA(3, solver="gram").fit(da.from_array(values, (10, 400)))


def test_an_ensemble_whose_rows_are_not_in_order():
    data = xr.concat([field(seed=seed) for seed in range(4)], "member").transpose("time", ...)
    model = PCA(3, solver="gram", sample_dims=("time", "member"))
    scores = model.fit_transform(data.chunk(time=5, member=3))
    close(scores, PCA(3, sample_dims=("time", "member")).fit(data).transform(data))


def test_a_dask_table_is_computed_once_and_keeps_its_index():
    table, calls = pd.DataFrame(X.T, pd.RangeIndex(400, name="id") * 3), itertools.count()
    frame = dd.from_pandas(table, 4)
    shuffled = frame.map_partitions(
        lambda p: p.sample(frac=1, random_state=next(calls)), meta=frame
    )
    model = PCA(3)
    scores = model.fit_transform(shuffled).compute()
    close(scores.sort_index(), model.transform(table), 1e-5)
    assert next(calls) == 4


@pytest.mark.parametrize("transposed", [False, True])
def test_a_start_from_a_share_finds_a_mode_that_lies_outside_it(transposed, set_thresholds):
    set_thresholds(most_tile_rows=8)
    values = planted(100, 1600, dtype=np.float64)
    values[:, :2] += 200 * np.random.default_rng(1).normal(size=(100, 1))
    values = values.T if transposed else values
    model = PCA(3, solver="krylov").fit(counted(values, (8, 100) if transposed else (100, 8))[0])
    assert_right(model, reference(values))


def test_a_masked_array_in_memory_is_kept_without_its_land(set_thresholds):
    set_thresholds(threaded_values=1000)
    model = PCA(3, solver="krylov").fit(MASKED[:20])
    assert_right(model, reference(np.delete(X[:20], np.s_[30:90], axis=1)))
    assert f"kept {Room(20 * 340 * 4)}" in str(model)


def test_a_local_fit_does_not_import_distributed():
    code = (
        "import sys, dask.array as da, daskpca, daskpca.cli;"
        "daskpca.PCA(1).fit(da.random.random((9, 3), chunks=3)); print('distributed' in "
        "sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("chunks", [(100, 40), (3_000, 4)])
@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_no_pass_reads_the_scratch_file_more_than_once(solver, chunks, monkeypatch, set_thresholds):
    """Not even one that goes across the strips, as for a baseline or for scores."""
    set_thresholds(threaded_values=0, most_tile_rows=8, strip_bytes=1)
    monkeypatch.setattr(Estimate, "room", Room(0, 10**9))
    sizes, read_into = [], ScratchFile.read_into
    monkeypatch.setattr(
        ScratchFile,
        "read_into",
        lambda f, out, at: (sizes.append(out.nbytes), read_into(f, out, at)),
    )
    values = planted(3_000, 40)
    field = xr.DataArray(
        counted(values, chunks)[0], {"time": pd.date_range("2000", periods=3_000)}, ("time", "x")
    )
    model = PCA(3, solver=solver, anomalies="month")
    model.fit_transform(field)
    # Beside the passes: subtracting the baseline, the scores, and four steps on an eighth.
    assert values.nbytes < sum(sizes) <= (model._fitted.kept_passes + 2.5) * values.nbytes


def test_kept_bundles_and_strips_of_the_source_are_each_shared_evenly():
    bundles = [Strip(None, is_kept=True)] * 4
    strips = Strips([*bundles, *[Strip(None)] * 12], strip_bytes=1)
    executor = Threads(dask.get, 2)
    shares = [
        [strip.is_kept for strip in own.strips]
        for own in assign(strips, executor, executor.slots())
    ]
    assert shares == [[True] * 2 + [False] * 6] * 2
