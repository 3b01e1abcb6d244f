"""A model beside its data: in a group of one store, store object or repository."""

import dask.array as da
import icechunk
import numpy as np
import obstore.store
import pytest
import xarray as xr
import zarr
from commands import files, in_an_empty_folder  # noqa: F401
from labelled import Reference, close, field
from zarr.storage import LocalStore, MemoryStore, ObjectStore

from daskpca import CCA, MCA, PCA

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

SST = field().assign_coords(basin=("lon", list("aabbcc")))
SCORES = Reference(SST, 2).scores(SST)


@pytest.fixture(scope="module")
def model():
    return PCA(2).fit(SST)


def session():
    return icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")


STORES = {
    "path": lambda: "data",
    "local": lambda: LocalStore("data"),
    "obstore": lambda: ObjectStore(obstore.store.LocalStore("data", mkdir=True)),
    "memory": MemoryStore,
    "icechunk": lambda: session().store,
}


def failing(data):
    def fail(_):
        raise ZeroDivisionError

    return data.copy(data=da.from_array(data.data).map_blocks(fail, meta=data.data[:0]))


@pytest.mark.parametrize("kind", ["path", "local", "obstore"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_folder_of_other_stores_is_left_alone(model, kind, zarr_format):
    SST.drop_vars("basin").to_zarr("data/sst.zarr", zarr_format=zarr_format)
    before = files()
    for overwrite in (False, True):
        with pytest.raises(FileExistsError, match="left alone") as refusal:
            model.to_zarr(STORES[kind](), overwrite=overwrite)
        assert "delete" not in str(refusal.value)
    assert files() == before


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("kind", "zarr_format"), [*((kind, 3) for kind in STORES), ("path", 2), ("memory", 2)]
)
def test_a_model_beside_its_data(model, kind, zarr_format):
    store, data = STORES[kind](), SST.drop_vars("basin").to_dataset().assign_attrs(title="mine")
    how = {"consolidated": False} if kind == "icechunk" else {}
    data.to_zarr(store, zarr_format=zarr_format, **how)
    with pytest.raises(ZeroDivisionError):
        model.to_zarr(store, failing(SST), group="models/eof")
    model.to_zarr(store, SST.chunk(time=7), group="models/eof")
    model.truncate(1).to_zarr(store, group="/models/eof2/")
    xr.testing.assert_identical(xr.open_zarr(store, **how), data)
    close(xr.open_zarr(store, group="models/eof", **how).scores, SCORES)
    assert xr.open_zarr(store, group="models/eof2", **how).sizes["component"] == 1
    loaded = PCA.from_zarr(store, group="models/eof")
    xr.testing.assert_identical(loaded.to_dataset(), model.to_dataset())
    for group in (None, "sst", "models", "sst/eof"):
        with pytest.raises(FileExistsError, match=r"left alone|cannot hold a group"):
            model.to_zarr(store, group=group, overwrite=True)
    with pytest.raises(ValueError, match="name its group"):
        PCA.from_zarr(store)
    with pytest.raises(FileNotFoundError):
        PCA.from_zarr(store, group="absent")


@pytest.mark.parametrize(("kind", "zarr_format"), [("path", 2), ("path", 3), ("icechunk", 3)])
def test_a_group_is_replaced_whole_or_not_at_all(model, kind, zarr_format):
    store, how = STORES[kind](), {"consolidated": kind == "path"}
    xr.Dataset({"mine": 1}).to_zarr(store, zarr_format=zarr_format, **how)
    model.to_zarr(store, SST, group="eof")
    with pytest.raises(ZeroDivisionError):
        model.truncate(1).to_zarr(store, failing(SST), group="eof", overwrite=True)
    close(xr.open_zarr(store, group="eof", **how).scores, SCORES)
    model.truncate(1).to_zarr(store, group="eof", overwrite=True)
    stored = xr.open_zarr(store, group="eof", **how)
    assert "scores" not in stored and stored.sizes["component"] == 1
    zarr.open_array(store, path="eof/center")[0, 0] = 0
    with pytest.raises(FileExistsError, match="'center' has been changed"):
        model.to_zarr(store, group="eof", overwrite=True)
    assert xr.open_zarr(store, **how).mine == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("kind", "store"), [(MCA, "path"), (CCA, "icechunk")])
def test_two_fields_in_a_group_of_a_new_store(kind, store):
    store, other = STORES[store](), field(seed=1)
    model = kind(2, **({"n_pca": 3} if kind is CCA else {})).fit(SST, other)
    model.to_zarr(store, SST, other, group="a/b")
    np.testing.assert_array_equal(
        kind.from_zarr(store, group="a/b").x_components_, model.x_components_
    )
    close(xr.open_zarr(store, group="a/b").y_scores, model.transform(Y=other))


def test_a_commit_of_icechunk_holds_the_group(model):
    repository = icechunk.Repository.create(icechunk.in_memory_storage())
    for k in (2, 1):
        writing = repository.writable_session("main")
        model.truncate(k).to_zarr(writing.store, group="a/eof", overwrite=True)
        writing.commit("fit")
        store = repository.readonly_session("main").store
        assert PCA.from_zarr(store, group="a/eof").n_components_ == k


def test_a_failed_write_spares_what_was_put_beside_it(model):
    store = MemoryStore()

    def meanwhile(_):
        zarr.create_array(store, name="mine", data=np.arange(3))
        raise KeyError

    lazy = SST.copy(data=da.from_array(SST.data).map_blocks(meanwhile, meta=SST.data[:0]))
    with pytest.raises(KeyError):
        model.to_zarr(store, lazy)
    assert list(zarr.open_array(store, path="mine")[:]) == [0, 1, 2]


@pytest.mark.parametrize("group", ["..", "a/../..", "zarr.json", 3])
def test_a_group_stays_within_its_store(model, group):
    with pytest.raises((ValueError, TypeError), match="group"):
        model.to_zarr("data", group=group)
    assert not files()
