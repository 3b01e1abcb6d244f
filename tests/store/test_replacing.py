"""daskpca replaces only what it wrote and what is still as it wrote it, in every format."""

import csv
import errno
import shutil
from pathlib import Path
from xml.etree import ElementTree

import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from commands import files, in_an_empty_folder, refusal, run  # noqa: F401
from fixture_data import assert_fitted_on, reference, sea
from matplotlib.figure import Figure
from PIL import Image
from platforms import posix_only

from daskpca import MCA, PCA
from daskpca.inputs.files.location import locate
from daskpca.store.formats import pictures
from daskpca.store.outputs import Output

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

DATA = Path(__file__).parents[1] / "data"
SST = sea(range(24))
SCORES = xr.DataArray(
    reference(SST)[2], {"time": SST.time, "component": [1, 2, 3]}, ("time", "component"), "scores"
)
READERS = {
    "x.zarr": lambda path: xr.open_zarr(path).scores,
    "x.nc": lambda path: xr.load_dataset(path).scores,
    "x.csv": lambda path: pd.read_csv(path, index_col="time", float_precision="round_trip"),
    "x.parquet": lambda path: pd.read_parquet(path).set_index("time"),
    "x.parquet/": lambda path: pd.read_parquet(path).set_index("time"),
    "x.npy": np.load,
}


def write(path, scores=SCORES, overwrite=True):
    output = Output(path, overwrite)
    output.check(only_scores=True)
    output.write_scores(scores)


def assert_left_alone(path, scores=SCORES):
    before = files()
    with pytest.raises(FileExistsError, match="left alone"):
        write(path, scores)
    assert files() == before


@posix_only
@pytest.mark.parametrize("path", READERS)
def test_an_untouched_output_is_replaced_wherever_it_was_moved(path):
    write(f"first/{path}", 2 * SCORES[:9, :2])
    Path("first").rename("second")
    Path("second", path).chmod(0o700)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(f"second/{path}", overwrite=False)
    write(f"second/{path}")
    np.testing.assert_array_equal(READERS[path](f"second/{path}"), SCORES)
    assert list(Path("second").iterdir()) == [Path("second", path)]
    assert Path("second", path).stat().st_mode & 0o077 == 0


def in_netcdf(edit):
    def change(path):
        with netCDF4.Dataset(path, "a") as file:
            edit(file)

    return change


def in_text(edit):
    return lambda path: Path(path).write_text(edit(Path(path).read_text()))


def in_pandas(edit):
    quoted = {"index": False, "quoting": csv.QUOTE_NONNUMERIC}
    return lambda path: edit(pd.read_csv(path)).to_csv(path, **quoted)


def in_arrow(edit):
    return lambda path: pq.write_table(edit(pq.read_table(path)), path)


def in_zarr(edit):
    return lambda path: edit(zarr.open_group(path, use_consolidated=False))


def edit_in_place(path):
    np.load(path, mmap_mode="r+")[3, 1] += 1


MINE = xr.Dataset({"mine": ("time", np.arange(24.0))})
NOTES = pa.array(["note"] * 24)
# Those that daskpca can tell in an output of version 0.2 too, which has no seal.
EDITS = {
    "variable": ("x.nc", lambda path: MINE.to_netcdf(path, mode="a")),
    "attribute": ("x.nc", in_netcdf(lambda file: file.setncattr("title", "mine"))),
    "a variable's": ("x.nc", in_netcdf(lambda file: file["scores"].setncattr("long_name", "x"))),
    "group": ("x.nc", in_netcdf(lambda file: file.createGroup("mine"))),
    "rewritten": ("x.nc", lambda path: xr.load_dataset(path).roll(time=1).to_netcdf(path)),
    "last column": ("x.csv", in_pandas(lambda table: table.assign(note="mine"))),
    "first column": ("x.csv", in_pandas(lambda table: table.reset_index())),
    "smoothed": ("x.csv", in_pandas(lambda table: table.assign(pca0=table.pca0.round()))),
    "row": ("x.csv", in_text(lambda text: text + '"2030-01-01",1.0,2.0,3.0\n')),
    "label": ("x.csv", in_text(lambda text: text.replace("2001-05-01", "2001-05-16"))),
    "Parquet's last column": ("x.parquet", in_arrow(lambda t: t.append_column("note", NOTES))),
    "Parquet's first column": ("x.parquet", in_arrow(lambda t: t.add_column(0, "note", NOTES))),
    "Parquet's rows": ("x.parquet", in_arrow(lambda table: table.slice(3))),
    "value": ("x.npy", edit_in_place),
    "saved again": ("x.npy", lambda path: np.save(path, -np.load(path))),
}
SEALED_EDITS = {
    "NetCDF's value": ("x.nc", in_netcdf(lambda file: file["scores"].__setitem__(0, 1))),
    "Zarr's value": ("x.zarr", in_zarr(lambda root: root["scores"].__setitem__((3, 1), 1))),
    "Zarr's attribute": ("x.zarr", in_zarr(lambda root: root.attrs.update(title="mine"))),
    "an array's": ("x.zarr", in_zarr(lambda root: root["time"].attrs.update(note="mine"))),
    "Zarr's months": ("x.zarr", lambda path: SCORES.to_zarr(path, append_dim="time")),
    "Zarr's variable": ("x.zarr", lambda path: MINE.to_zarr(path, mode="a")),
    "file among shards": ("x.parquet/", lambda path: Path(path, "_notes").touch()),
    "shard": (
        "x.parquet/",
        lambda path: in_arrow(lambda table: table.slice(3))(f"{path}part-000000.parquet"),
    ),
}


@pytest.mark.parametrize("name", EDITS | SEALED_EDITS)
def test_an_output_that_was_changed_is_left_alone(name):
    path, edit = (EDITS | SEALED_EDITS)[name]
    write(path)
    edit(path)
    assert_left_alone(path)


@pytest.mark.parametrize("name", EDITS)
def test_one_of_version_0_2_too(name):
    path, edit = EDITS[name]
    shutil.copy(DATA / "outputs-0.2" / f"scores{Path(path).suffix}", path)
    edit(path)
    assert_left_alone(path)


def test_untouched_outputs_of_version_0_2_are_replaced():
    shutil.copytree(DATA / "outputs-0.2", ".", dirs_exist_ok=True)
    shutil.copytree(DATA / "format2.zarr", "eof.zarr")
    sea(range(30)).to_netcdf("longer.nc")
    for suffix in ("nc", "csv", "parquet", "npy"):
        run(f"transform eof.nc longer.nc scores.{suffix} --overwrite")
        found = np.asarray(READERS[f"x.{suffix}"](f"scores.{suffix}"))
        assert len(found) == 30
        np.testing.assert_allclose(found[:24], SCORES, atol=1e-9)
    for result in ("eof.nc", "eof.zarr"):
        run(f"fit longer.nc {result} -k 1 --overwrite")
    assert PCA.from_netcdf("eof.nc").n_samples_ == PCA.from_zarr("eof.zarr").n_samples_ == 30


@pytest.mark.parametrize("path", ["outputs-0.2/eof.nc", "format3.nc"])
def test_netcdf_results_of_every_format_load(path):
    assert_fitted_on(PCA.from_netcdf(DATA / path), SST)


OTHERS = {
    "quoted header": ("x.csv", lambda path: Path(path).write_text('"id","pca0"\n1,2.0\n')),
    "scores of another tool": (
        "x.csv",
        lambda path: Path(path).write_text('"time","pca0","pca1","pca2"\n"2000-01-01",1.0,2,3\n'),
    ),
    "matrix of the same shape": ("x.npy", lambda path: np.save(path, np.ones((24, 3)))),
    "table": ("x.parquet", lambda path: pd.DataFrame({"pca0": [1.0]}).to_parquet(path)),
    "shards": ("x.parquet/", lambda path: pq.write_to_dataset(pa.table({"pca0": [1.0]}), path)),
    "file for shards": ("x.parquet/", lambda path: write("x.parquet")),
    "shards for a file": ("x.parquet", lambda path: write("x.parquet/")),
    **{f"empty {path}": (path, lambda path: Path(path).touch()) for path in READERS},
}


@pytest.mark.parametrize(("path", "make"), OTHERS.values(), ids=OTHERS)
def test_what_others_wrote_is_left_alone(path, make):
    make(path)
    assert_left_alone(path)


def test_a_file_that_is_changed_during_the_write_is_spared():
    def meanwhile(block):
        with Path("x.csv").open("a") as file:
            file.write("mine\n")
        return block

    write("x.csv")
    lazy = SCORES.chunk().data.map_blocks(meanwhile, meta=SCORES.data[:0])
    with pytest.raises(FileExistsError, match="changed since"):
        write("x.csv", SCORES.copy(data=lazy))
    assert Path("x.csv").read_text().endswith("mine\n")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_seal_of_a_csv_file_changes_no_number(dtype):
    values = np.array([[np.nan, np.nan], [0, 1e-7 / 3], [np.pi, -1e30]], dtype)
    for _ in range(2):
        write("x.csv", values)
    found = pd.read_csv("x.csv", float_precision="round_trip")
    np.testing.assert_array_equal(found.to_numpy().astype(dtype), values)
    np.testing.assert_array_equal(pa.csv.read_csv("x.csv").to_pandas(), found)


@pytest.mark.parametrize("path", ["eof.zarr", "eof.nc"])
@pytest.mark.parametrize("consolidated", [True, False])
def test_a_model_loads_after_xarray_has_appended_to_its_scores(path, consolidated):
    model = PCA(3, weights="coslat").fit(SST)
    labelled = SST[:1].assign_coords(note=("time", [7]))
    later = model.transform(sea(range(24, 27))).rename("scores")
    later[1] = np.nan  # xarray writes no chunk for this
    if path == "eof.zarr":
        model.to_zarr(path, labelled)
        later.to_zarr(path, append_dim="time", consolidated=consolidated)
        assert_fitted_on(PCA.from_zarr(path), SST)
    else:
        model.to_netcdf(path, SST)
        stored = xr.load_dataset(path)
        scores = xr.concat([stored.scores, later], "time", coords="minimal", compat="override")
        stored.drop_dims("time").assign(scores=scores).to_netcdf(path)
        assert_fitted_on(PCA.from_netcdf(path), SST)
    assert_left_alone(path)


def test_so_does_a_model_of_two_fields():
    model = MCA(2).fit(SST, SST[:, 1:])
    model.to_zarr("mca.zarr", SST, SST[:, 1:])
    model.transform(sea(range(24, 27))).rename("x_scores").to_zarr("mca.zarr", append_dim="time")
    np.testing.assert_array_equal(MCA.from_zarr("mca.zarr").x_components_, model.x_components_)


@pytest.fixture(scope="module")
def figure():
    return Figure((0.5, 0.5), facecolor="red")


@pytest.mark.parametrize("name", ["a.png", "a.pdf", "a.svg", "a.jpg", "a.eps"])
def test_only_an_untouched_picture_is_replaced(figure, name):
    for _ in range(2):
        pictures.write(locate(name, None), figure)
    if name in ("a.png", "a.jpg"):
        Image.open(name).verify()
        assert Image.open(name).getpixel((5, 5))[0] > 250
    if name == "a.svg":
        assert ElementTree.parse(name).getroot().tag.endswith("svg")
    if name == "a.pdf":
        content = Path(name).read_bytes()
        assert content[int(content.split()[-2]) :].startswith(b"xref")
    with Path(name).open("ab") as file:
        file.write(b"retouched")
    with pytest.raises(FileExistsError, match="left alone"):
        pictures.write(locate(name, None), figure)


def test_a_full_disk_leaves_the_earlier_picture(figure, monkeypatch):
    def write_a_stub(path, content):
        with path.open("wb") as file:
            file.write(content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    shutil.copy(DATA / "format3.nc", "eof.nc")
    figure.savefig("mine.png")
    assert "left alone" in refusal("plot eof.nc mine.png")
    pictures.write(locate("page.png", None), figure)
    monkeypatch.setattr("daskpca.plotting.summary", lambda *_, **__: None)
    monkeypatch.setattr(Path, "write_bytes", write_a_stub)
    assert "No space left on device while writing" in refusal("plot eof.nc page.png")
