"""Results in Zarr's store objects: Icechunk's, obstore's and Zarr's own."""

import dask.array as da
import icechunk
import numpy as np
import obstore.store
import pytest
import xarray as xr
import zarr
from labelled import field
from zarr.storage import LocalStore, MemoryStore, ObjectStore

from daskpca import PCA

DATA = field()


@pytest.fixture(scope="module")
def model():
    return PCA(2, weights="coslat").fit(DATA)


@pytest.fixture
def repository(tmp_path):
    return icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / "repo")))


@pytest.fixture(params=["icechunk", "obstore", "memory", "local"])
def store(request, tmp_path):
    if request.param == "icechunk":
        return request.getfixturevalue("repository").writable_session("main").store
    if request.param == "obstore":
        return ObjectStore(obstore.store.LocalStore(tmp_path))
    return MemoryStore() if request.param == "memory" else LocalStore(tmp_path)


def test_round_trip_with_lazy_scores(model, store):
    model.to_zarr(store, DATA.chunk(time=7))
    xr.testing.assert_identical(PCA.from_zarr(store).to_dataset(), model.to_dataset())
    scores = xr.open_zarr(store, consolidated=False).scores
    np.testing.assert_allclose(scores, model.transform(DATA), atol=1e-9)
    with pytest.raises(FileExistsError, match="holds a result already"):
        model.to_zarr(store)


def test_a_failed_write_leaves_nothing_and_can_be_repeated(model, store):
    def fail(_):
        with pytest.raises(ValueError, match="not a daskpca store"):
            PCA.from_zarr(store)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        model.to_zarr(
            store, DATA.copy(data=da.from_array(DATA.data).map_blocks(fail, meta=DATA.data[:0]))
        )
    assert not list(zarr.open_group(store))
    model.to_zarr(store)
    assert PCA.from_zarr(store).n_components_ == 2


def test_other_content_is_left_alone(model, store):
    zarr.create_array(store, name="mine", data=np.arange(3))
    with pytest.raises(FileExistsError, match="left alone"):
        model.to_zarr(store, overwrite=True)
    assert list(zarr.open_group(store)) == ["mine"]


def test_icechunk_keeps_each_version(model, repository):
    versions = []
    for one in (model, model.truncate(1)):
        session = repository.writable_session("main")
        one.to_zarr(session.store, overwrite=True)
        versions.append(session.commit("fit"))
    stores = [repository.readonly_session(snapshot_id=version).store for version in versions]
    assert [PCA.from_zarr(store).n_components_ for store in stores] == [2, 1]
    with pytest.raises(ValueError, match="read-only"):
        model.to_zarr(stores[0], overwrite=True)


@pytest.mark.parametrize("opened", [str, LocalStore])
def test_a_lost_or_corrupt_chunk_is_named(model, opened, tmp_path):
    model.to_zarr(LocalStore(tmp_path))
    assert PCA.from_zarr(opened(tmp_path)).n_components_ == 2
    chunk = tmp_path / "center/c/0/0"
    chunk.write_bytes(chunk.read_bytes()[:-9] + bytes(9))
    with pytest.raises(ValueError, match=r"store at .* is damaged: its chunk center/c/0/0"):
        PCA.from_zarr(opened(tmp_path))
    chunk.unlink()
    with pytest.raises(ValueError, match=r"incomplete: .*center.* is missing"):
        PCA.from_zarr(opened(tmp_path))


def test_a_name_of_240_characters(model, tmp_path):
    for _ in range(2):
        model.to_zarr(path := tmp_path / ("x" * 235 + ".zarr"), DATA.chunk(), overwrite=True)
    assert PCA.from_zarr(path).n_components_ == 2
