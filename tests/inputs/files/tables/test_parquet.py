"""Parquet files and folders give the rows, the names and the labels that pyarrow reads."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, run  # noqa: F401
from labelled import Reference, close, correlated
from numpy.testing import assert_array_equal

import daskpca
from daskpca import PCA

X = correlated(12, 4).astype(np.float16).astype(float)
TABLE = pd.DataFrame(X, columns=list("abcd"))
YEARS = TABLE.set_axis(pd.RangeIndex(1990, 2002, name="year"))
EXPECTED = Reference(X, 2)


@pytest.fixture(autouse=True)
def batches_of_four_rows(set_thresholds):
    set_thresholds(strip_bytes=4 * 4 * 16)


def shards(*tables, suffix=".parquet"):
    Path("shards").mkdir()
    for number, table in enumerate(tables):
        table = pa.table(table)
        pq.write_table(table, f"shards/{number}{suffix}", row_group_size=5)
    return "shards"


def assert_same_labels(source, expected):
    table = daskpca.open(source).compute()
    assert (list(table.index), table.index.name) == (list(expected), expected.name)


@pytest.mark.parametrize("index", [pd.RangeIndex(1, 13), YEARS.index, pd.RangeIndex(24, 0, -2)])
@pytest.mark.parametrize(
    "cuts", [[(0, 12)], [(6, 6)], [(0, 4)], [(0, 5), (5, 7)], [(0, 3), (6, 3)]]
)
def test_slices_of_a_table_with_a_range_index(index, cuts):
    whole = pa.table(TABLE.set_axis(index))
    folder = shards(*(whole.slice(*cut) for cut in cuts))
    assert_same_labels(folder, pq.read_table(folder).to_pandas().index)


def test_partitions_of_a_table_with_a_range_index():
    YEARS.assign(half=[0] * 6 + [1] * 6).to_parquet("hive", partition_cols=["half"])
    assert_same_labels("hive", YEARS.index)
    assert_same_labels("hive/half=1", pd.RangeIndex(6))
    run("fit hive out.zarr -k 2 --keep year")
    assert_array_equal(xr.open_zarr("out.zarr")["year"], YEARS.index)


@pytest.mark.parametrize(
    ("parts", "labels"),
    [
        ([YEARS[:5], YEARS[5:5], YEARS[5:]], YEARS.index),
        ([YEARS.iloc[[0, 1, 3]], YEARS[5:]], YEARS.index.delete([2, 4])),
        ([TABLE[:6], TABLE[:6]], pd.RangeIndex(12)),
        ([TABLE[8:], TABLE[2:4]], pd.Index([8, 9, 10, 11, 2, 3])),
    ],
)
def test_files_that_each_have_their_own_index(parts, labels):
    assert_same_labels(shards(*parts), labels)


def vectors(values, kind):
    lists = pa.FixedSizeListArray.from_arrays(values.astype(np.float32).ravel(), 4)
    if kind == "tensor":
        return pa.FixedShapeTensorArray.from_numpy_ndarray(values.reshape(-1, 2, 2))
    return lists.cast(kind)


@pytest.mark.parametrize(
    "kinds",
    [
        (pa.list_(pa.float32()), pa.large_list(pa.float32())),
        (pa.list_(pa.float16(), 4), pa.list_(pa.float32(), 4)),
        (pa.list_(pa.float64(), 4), pa.list_(pa.float16())),
        ("tensor", "tensor"),
        ("tensor", pa.large_list(pa.float32())),
    ],
    ids=str,
)
def test_vectors_of_different_types(kinds):
    folder = shards({"emb": vectors(X[:5], kinds[0])}, {"emb": vectors(X[5:], kinds[1])})
    model = PCA(2)
    close(model.fit_transform(daskpca.open(folder)).compute(), EXPECTED.scores(X), 1e-5)
    close(model.explained_variance_, EXPECTED.variances)


def test_tensors_in_memory():
    model = PCA(2).fit(pa.table({"emb": vectors(X, "tensor")}))
    close(model.explained_variance_, EXPECTED.variances)


def test_numbers_of_different_types_lose_nothing():
    first = {"a": pa.array([1, 2], pa.int8()), "b": [True, False], "c": np.float16([1, 2])}
    second = {"c": [1 + 2**-30], "b": [7], "a": [0.5]}
    table = daskpca.open(shards(first, second)).compute()
    assert_array_equal(table, [[1, 1, 1], [2, 0, 2], [0.5, 7, 1 + 2**-30]])


def test_types_that_cannot_be_joined():
    folder = shards({"a": [1.0], "id": [1]}, {"a": [2.0], "id": ["x"]})
    with pytest.raises(ValueError, match=r"'id' holds int64 in .*0\.parquet, and string in"):
        daskpca.open(folder, keep="id")


def test_files_without_a_suffix():
    shards(TABLE[:5], TABLE[5:], suffix="_0")
    Path("shards/_SUCCESS").touch()
    assert_array_equal(daskpca.open("shards").compute(), X)


def test_columns_named_by_numbers():
    table = pd.DataFrame(X, columns=[3, 2, 1, 0])
    shards(table[:5], table[5:])
    pd.testing.assert_frame_equal(daskpca.open("shards").compute(), table)
    kept = daskpca.open("shards", variables=[0, 3], keep=1).compute()
    assert_array_equal(kept.reset_index(), table[[1, 0, 3]])
    close(
        fitted("shards -k 2 --var 3 --var 2 --var 1 --var 0")["explained_variance"],
        EXPECTED.variances,
    )
    run("transform out.zarr shards scores.npy")
    close(np.load("scores.npy"), EXPECTED.scores(X))
    close(PCA.from_zarr("out.zarr").transform(table), EXPECTED.scores(X))


@pytest.mark.parametrize("nulls", [pa.nulls(6), pa.nulls(6, pa.float64())], ids=["null", "float"])
@pytest.mark.parametrize(
    "ids",
    [
        pa.array(list("uvwxyz")),
        pa.array([2**62 + i for i in range(6)]),
        pa.array(list("uuvvww")).dictionary_encode(),
    ],
    ids=["text", "whole", "categories"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_labels_that_are_all_null_in_one_file(nulls, ids, order):
    labels = [nulls, ids][::order]
    halves = pa.table(TABLE[:6]), pa.table(TABLE[6:])
    shards(*(half.append_column("id", own) for half, own in zip(halves, labels, strict=True)))
    run("fit shards out.zarr -k 2 --keep id")
    run("transform out.zarr shards scores.parquet --keep id")
    written = pq.read_table("scores.parquet")["id"].to_pylist()
    assert written == labels[0].to_pylist() + labels[1].to_pylist()


def test_two_labels_and_one_in_the_names_of_folders():
    languages = ["de"] * 5 + ["en gb"] * 5 + [None] * 2
    table = pa.table(TABLE.assign(id=range(12), lang=languages))
    pq.write_to_dataset(table, "hive", partition_cols=["lang"])
    run("fit hive out.zarr -k 2 --keep id --keep lang")
    run("plot out.zarr out.png")
    run("transform out.zarr hive scores.parquet --keep id --keep lang")
    assert pq.read_table("scores.parquet").sort_by("id")["lang"].to_pylist() == languages
