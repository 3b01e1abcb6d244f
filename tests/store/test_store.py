"""Writing and reading a store: streaming, paths, and what is refused."""

import json
import os
import shutil

import dask
import dask.array as da
import numpy as np
import pytest
import stores
import xarray as xr
import zarr
from platforms import posix_only
from stores import check_target

from daskpca.credentials import redact
from daskpca.store.format_version import FORMAT

pytestmark = pytest.mark.filterwarnings("error")


def result(value=1.0):
    return xr.Dataset({"v": ("x", np.full(3, value))})


def value_at(path):
    return stores.read(path)[0].v.values[0]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.zarr"


@pytest.fixture
def written(path):
    stores.write(path, result(), {"summary": result(5.0)})
    return path


def edit_root(path, edit):
    root = json.loads((path / "zarr.json").read_text())
    edit(root)
    (path / "zarr.json").write_text(json.dumps(root))


def test_groups_come_back_and_open_in_plain_xarray(path):
    summary = xr.Dataset({"r": (("x", "y"), np.eye(2)), "n": 7}, attrs={"kind": "tsqr"})
    dataset = result()
    stores.write(path, dataset, {"summary": summary})
    root, groups = stores.read(path)
    xr.testing.assert_identical(root, dataset.assign_attrs(daskpca_format=FORMAT))
    assert list(groups) == ["summary"]
    xr.testing.assert_identical(groups["summary"], summary)
    xr.testing.assert_equal(xr.open_zarr(path), dataset)
    xr.testing.assert_equal(xr.open_zarr(path, group="summary"), summary)
    assert zarr.open_consolidated(path).metadata.zarr_format == 3
    assert dataset.attrs == {}


def test_reading_loads_no_values_and_a_damaged_chunk_is_an_error(written):
    chunk = written / "v/c/0"
    chunk.write_bytes(chunk.read_bytes()[:-1] + b"?")
    root, _ = stores.read(written)
    assert root.v.chunks is None
    with pytest.raises(RuntimeError, match="checksum"):
        root.load()


def test_lazy_variables_share_one_read_of_their_source(path):
    reads = []

    def read(block):
        reads.append(block[0])
        return block

    source = da.arange(40.0, chunks=10).map_blocks(read, meta=np.empty(0))
    dataset = xr.Dataset({"a": ("x", source + 1), "b": ("x", source * 2)})
    stores.write(path, dataset, {"more": xr.Dataset({"c": ("x", -source)})})
    assert sorted(reads) == [0, 10, 20, 30]
    root, groups = stores.read(path)
    x = np.arange(40.0)
    np.testing.assert_array_equal([root.a, root.b, groups["more"].c], [x + 1, x * 2, -x])


@pytest.mark.parametrize("chunks", [((3, 0, 9, 1, 7), (1, 4)), (1, 5), (20, 1)])
def test_any_chunking_gives_the_same_single_file(path, chunks):
    numbers = np.arange(100, dtype="float32").reshape(20, 5)
    stores.write(path, xr.Dataset({"v": (("t", "x"), da.from_array(numbers, chunks))}))
    np.testing.assert_array_equal(xr.open_zarr(path).v.values, numbers, strict=True)
    assert [chunk.name for chunk in path.glob("v/c/*/*")] == ["0"]


def test_time_steps_merge_into_chunks_of_a_few_megabytes(path):
    steps = da.arange(40.0, chunks=1)[:, None] * np.ones(2**15)  # a quarter MiB each
    eager = np.arange(40.0)[:, None] * np.ones(2**15)
    stores.write(path, xr.Dataset({"lazy": (("t", "x"), steps), "eager": (("t", "x"), eager)}))
    for array in xr.open_zarr(path).values():
        assert array.chunks == ((16, 16, 8), (2**15,))
        np.testing.assert_array_equal(array, eager)


def test_a_huge_chunk_is_split(path):
    zeros = da.zeros((3, 2**23), chunks=-1)  # 192 MiB
    stores.write(path, xr.Dataset({"v": (("t", "x"), zeros)}))
    assert xr.open_zarr(path).v.chunks == ((2, 1), (2**23,))


def test_all_missing_and_empty_variables_are_whole(path):
    dataset = xr.Dataset({"nan": ("x", da.full(3, np.nan)), "zero": ("x", [0, 0, 0])})
    dataset["none"] = (("t", "x"), da.zeros((0, 3)))
    stores.write(path, dataset)
    xr.testing.assert_equal(stores.read(path)[0], dataset)


def test_chunks_written_to_another_machine_are_noticed(path, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("worker")

    def stream_elsewhere(sources, targets, progress):
        dask.compute(sources[0].to_zarr(elsewhere, compute=False))

    monkeypatch.setattr("daskpca.engine.write_tasks.stream_to", stream_elsewhere)
    with pytest.raises(OSError, match=r"v/c/0 .*did not arrive.*every worker shares"):
        stores.write(path, result().chunk())
    assert not list(path.parent.iterdir())


@posix_only
def test_ways_to_name_a_local_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    name = "new/a [1] *?#::b.zarr"
    stores.write(f"~/{name}", result())
    (tmp_path / "link").symlink_to(tmp_path / name)
    stores.write("link", result(2.0), overwrite=True)
    assert (tmp_path / "link").is_symlink()
    for path in (name, f"{name}/", tmp_path / name, f"file://{tmp_path}/{name}"):
        assert value_at(path) == 2.0


@pytest.mark.parametrize("path", [{}, None, b"result.zarr"])
def test_other_kinds_of_path_are_refused(path):
    for call in (stores.read, check_target, lambda path: stores.write(path, result())):
        with pytest.raises(TypeError, match=r"str, an os\.PathLike or a URL"):
            call(path)


def test_the_store_gets_ordinary_permissions(written):
    (written.parent / "plain").mkdir()
    assert written.stat().st_mode == (written.parent / "plain").stat().st_mode


def test_an_empty_folder_is_a_free_path(path):
    path.mkdir()
    (path / ".DS_Store").touch()
    stores.write(path, result())
    assert value_at(path) == 1.0


def test_checking_a_target_writes_nothing(tmp_path):
    check_target(tmp_path / "a/b/result.zarr")
    assert not list(tmp_path.iterdir())


def test_paths_that_could_not_be_written_are_refused_early(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="working directory"):
        check_target(".")
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError, match="file is a file"):
        check_target(tmp_path / "file/deep/result.zarr")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    with pytest.raises(PermissionError, match="no permission"):
        check_target(tmp_path / "result.zarr")


def assert_left_alone(path, message, overwrite=True):
    before = snapshot(path.parent)
    with pytest.raises(FileExistsError, match=message):
        check_target(path, overwrite=overwrite)
    with pytest.raises(FileExistsError, match=message):
        stores.write(path, result(9.0), overwrite=overwrite)
    assert snapshot(path.parent) == before


def test_replacing_a_result_takes_overwrite(written):
    assert_left_alone(written, "already exists.*overwrite=True", overwrite=False)
    (written / "v/.DS_Store").touch()
    stores.write(written, result(2.0), overwrite=True)
    assert value_at(written) == 2.0
    assert not (written / "summary").exists()
    assert list(written.parent.iterdir()) == [written]


def test_a_store_can_be_written_over_itself_from_a_lazy_read(written):
    stores.write(written, xr.open_zarr(written) + 1, overwrite=True)
    assert value_at(written) == 2.0


@pytest.mark.parametrize("name", ["notes.txt", "v/notes.txt", "v/c/1", "summary/.hidden"])
def test_overwrite_spares_a_store_with_a_users_file(written, name):
    (written / name).write_text("mine")
    assert_left_alone(written, f"holds {name}")


def test_overwrite_spares_a_variable_that_the_user_appended(written):
    with pytest.warns(UserWarning, match="Consolidated"):
        xr.Dataset({"mine": ("x", [1, 2, 3])}).to_zarr(written, mode="a")
    assert_left_alone(written, "already exists")


FOREIGN = {
    "file": lambda path: path.write_text("mine"),
    "folder": lambda path: (path / "photos").mkdir(parents=True),
    "group": lambda path: result().to_zarr(path, consolidated=False),
    "format 2 group": lambda path: result().to_zarr(path, zarr_format=2),
    "array": lambda path: zarr.save_array(path, np.ones(2)),
}


@pytest.mark.parametrize("make", FOREIGN.values(), ids=FOREIGN)
def test_something_else_is_neither_read_nor_replaced(path, make):
    make(path)
    with pytest.raises(ValueError, match="not a daskpca store"):
        stores.read(path)
    assert_left_alone(path, "not a daskpca store")


def test_a_newer_format_is_neither_read_nor_replaced(written):
    edit_root(written, lambda root: root["attributes"].update(daskpca_format=FORMAT + 1))
    with pytest.raises(ValueError, match=rf"newer store format {FORMAT + 1}.*Upgrade"):
        stores.read(written)
    assert_left_alone(written, "newer store format")


DAMAGE = {
    "no root": lambda path: (path / "zarr.json").unlink(),
    "half a root": lambda path: (path / "zarr.json").write_text('{"attrib'),
    "no recipe": lambda path: edit_root(path, lambda r: r["attributes"].pop("daskpca_labels")),
    "no chunk": lambda path: (path / "v/c/0").unlink(),
    "no chunk in a group": lambda path: (path / "summary/v/c/0").unlink(),
    "no variable": lambda path: shutil.rmtree(path / "v"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_an_incomplete_store_is_not_read(written, damage):
    damage(written)
    with pytest.raises(ValueError, match="is incomplete"):
        stores.read(written)


def test_a_store_that_lost_a_chunk_can_be_replaced(written):
    (written / "v/c/0").unlink()
    stores.write(written, result(2.0), overwrite=True)
    assert value_at(written) == 2.0


def test_nothing_there(path):
    with pytest.raises(FileNotFoundError, match=r"no store at .*result\.zarr\.$"):
        stores.read(path)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("s3://bucket/a@b/c.zarr", None, "s3://bucket/a@b/c.zarr"),
        ("/data/what?.zarr", None, "/data/what?.zarr"),
        ("no s3://id:se/cr@et@bucket/x here", None, "no s3://***@bucket/x here"),
        ("https://token@host/x", None, "https://***@host/x"),
        ("'https://host/x?sig=abc&v=1' failed", None, "'https://host/x?***' failed"),
        ("bad key=hunter2", {"client_kwargs": {"password": "hunter2"}}, "bad key=***"),
        ("Bearer%20long-token", {"headers": [("X", "long-token")], "anon": False}, "Bearer%20***"),
        ("a bad a", {"key": "a", "secret": ""}, "*** bad ***"),
        ("http://host:9 is down", {"endpoint_url": "http://host:9"}, "http://host:9 is down"),
    ],
)
def test_redact(text, options, expected):
    assert redact(text, options) == expected
