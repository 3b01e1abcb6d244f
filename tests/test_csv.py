"""CSV files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, correlated

import daskpca
from daskpca import PCA

TABLE = pd.DataFrame(correlated(40, 3).round(3), columns=["height", "mass", 'the "age"'])
CLEAN, VARIANCES = TABLE.to_csv(index=False), Reference(TABLE, 2).variances
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
TOTALS = ",".join(f"{total:.1f}" for total in TABLE.sum()) + "\n"

SAME = {
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "empty rows": "".join([HEADER, *ROWS[:5], "\n", ",,\n", *ROWS[5:], ",,\n"]),
    "a title": "Measurements\n" + CLEAN,
    "the names that DuckDB gives": "column0,column1,column2\n" + "".join(ROWS),
    "no header": "".join(ROWS),
    "the index of pandas": TABLE.to_csv(),
    "an empty last column": CLEAN.replace("\n", ",\n"),
}
CURED = {
    "decimal commas": (TABLE.to_csv(index=False, sep=";", decimal=","), "decimal commas"),
    "a title in a spreadsheet": ("Measurements,,\n" + CLEAN, "For a title"),
    "falling numbers for names": ("4000,3998,3996\n" + "".join(ROWS), "names of the columns"),
    "numbers for names": ("0,1,2\n" + "".join(ROWS), "names of the columns"),
}


def save(text, name="data [1].csv"):
    Path(name).write_bytes(text.encode())
    return name


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_the_same_result(text):
    model = PCA(2)
    scores = model.fit_transform(daskpca.open(save(text))).compute()
    close(model.explained_variance_, VARIANCES)
    close(scores, Reference(TABLE, 2).scores(TABLE))


@pytest.mark.parametrize(("text", "cause"), CURED.values(), ids=CURED)
def test_a_message_whose_cure_works(text, cause):
    message = refusal(f"fit {save(text, 'data.csv')} out.zarr -k 2")
    assert cause in message
    cure = shlex.split(re.search(r"--csv-options '[^']*'", message)[0])
    run("fit data.csv out.zarr -k 2", *cure)
    close(PCA.from_zarr("out.zarr").explained_variance_, VARIANCES)


def test_a_row_of_totals_is_refused():
    assert "totals" in refusal(f"fit {save(CLEAN + TOTALS, 'data.csv')} out.zarr -k 2")
    labelled = TABLE.rename_axis("name").rename("n{}".format).to_csv() + "Total," + TOTALS
    assert "totals" in refusal(f"fit {save(labelled, 'data.csv')} out.zarr -k 2 --keep name")


@pytest.mark.parametrize("copies", [1, 1500])
def test_one_stray_cell_is_named(copies):
    rows = ROWS * copies
    rows[-3] = "1.5,n.d.,2.5\n"
    message = refusal(f"fit {save(''.join([HEADER, *rows]), 'data.csv')} out.zarr -k 2")
    assert all(word in message for word in ("n.d.", "mass", str(len(rows) - 1)))


def test_whole_numbers_that_turn_into_fractions_are_not_rounded():
    values = np.vstack([np.tile([[1, 5], [2, 3], [4, 4]], (8000, 1)), [[2.5, 0.25]]])
    save("a,b\n" + "".join(f"{a:g},{b:g}\n" for a, b in values), "data.csv")
    close(fitted("data.csv -k 2")["explained_variance"], Reference(values, 2).variances, 1e-12)


def test_ids_stay_as_they_were_written_across_files():
    ids = ["007", "NA", "#3", *(f"s{i}" for i in range(37))]
    table = TABLE.assign(id=ids)
    save(table[:25].to_csv(index=False), "a.csv")
    Path("b.tsv.gz").write_bytes(
        gzip.compress(table[25:].iloc[:, ::-1].to_csv(index=False, sep="\t").encode())
    )
    assert "--keep id" in refusal("fit a.csv b.tsv.gz out.zarr -k 2")
    assert (
        'columns: height, mass, the "age"'
        in run("fit a.csv b.tsv.gz out.zarr -k 2 --keep id").stdout
    )
    run("transform out.zarr a.csv b.tsv.gz scores.parquet --keep id")
    scores = pd.read_parquet("scores.parquet")
    assert list(scores.pop("id")) == ids
    close(scores, Reference(TABLE, 2).scores(TABLE))


@pytest.mark.parametrize("last", ["1,2\n", "   \n", "1,2,3,4\n", "d,e,f,g\n1,2,3,4\n5,1,2,2\n"])
def test_a_line_of_another_length_is_named(last):
    assert "Line: 42" in refusal(f"fit {save(CLEAN + last, 'data.csv')} out.zarr -k 2")


@pytest.mark.parametrize("text", [HEADER + TOTALS + "".join(ROWS), CLEAN + TOTALS + ROWS[0]])
def test_totals_that_are_not_last_are_refused(text):
    assert "totals" in refusal(f"fit {save(text, 'data.csv')} out.zarr -k 2")


@pytest.mark.parametrize(
    "ids",
    [
        ["'s-Hertogenbosch", "Rome", "Sant'", "Riga"],
        ["02-01-11", "03-01-11", "04-01-11", "05-01-11"],
        ["02/01/2024", "03/01/2024", "04/01/2024", "05/01/2024"],
        ["1", "2", "0xA", "4"],
        [*(f"r{i}" for i in range(24_000)), 'Smith, "J"'],
    ],
    ids=range(5),
)
def test_labels_are_never_rewritten(ids):
    table = pd.DataFrame({"id": ids, "a": np.arange(len(ids)) % 3, "b": 0.5})
    assert list(daskpca.open(save(table.to_csv(index=False)), keep="id").compute().index) == ids


def test_a_late_label_that_is_no_whole_number_has_a_cure():
    ids = [*map(str, range(24_000)), "007"]
    save(pd.DataFrame({"id": ids, "a": np.arange(24_001) % 3}).to_csv(index=False), "data.csv")
    message = refusal("fit data.csv out.zarr -k 1 --keep id --no-scores")
    assert "'007'" in message
    cure = shlex.split(re.search(r"--csv-options '[^']*'", message)[0])
    run("fit data.csv out.zarr -k 1 --keep id", *cure)
    assert xr.open_zarr("out.zarr")["id"].values.tolist() == ids


def test_two_labels_and_one_in_the_names_of_folders():
    table = TABLE.assign(id=range(40), lang=["de"] * 15 + ["en gb"] * 25)
    table.to_parquet("hive", partition_cols=["lang"], index=False)
    run("fit hive out.zarr -k 2 --keep id --keep lang")
    run("plot out.zarr out.png")
    run("transform out.zarr hive scores.parquet --keep id --keep lang")
    scores = pd.read_parquet("scores.parquet")
    assert scores[["id", "lang"]].values.tolist() == table[["id", "lang"]].values.tolist()
