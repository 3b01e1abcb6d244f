"""CSV files as people save them give the clean file's result, or a message that names the cause."""

import csv
import gzip
import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from commands import fitted, in_an_empty_folder, refusal, run  # noqa: F401
from labelled import Reference, close, correlated
from numpy.testing import assert_array_equal

import daskpca

TABLE = pd.DataFrame(correlated(40, 3).round(3), columns=["height", "mass", 'the "age"'])
CLEAN = TABLE.to_csv(index=False)
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
TOTALS = ",".join(f"{total:.1f}" for total in TABLE.sum()) + "\n"

NAMED = TABLE.rename_axis("name").rename("n{}".format)


def savetxt(**options):
    text = io.StringIO()
    np.savetxt(text, TABLE, **options)
    return text.getvalue()


def write_table(separator, quote):
    """As R does: the header has no cell above the names of the rows."""
    names = [quote + name.replace('"', '\\"' if quote else '"') + quote for name in TABLE]
    rows = [[f"{quote}row {i}{quote}", *row.strip().split(",")] for i, row in enumerate(ROWS)]
    return "".join(separator.join(cells) + "\n" for cells in [names, *rows])


SAME = {
    "semicolons": TABLE.to_csv(index=False, sep=";"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "bars": TABLE.to_csv(index=False, sep="|"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "decimal commas in quotes": TABLE.to_csv(index=False, decimal=","),
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9).replace("5\n", "5\r").rstrip(),
    "empty rows": "".join([HEADER, *ROWS[:5], "\n", ",,\n", "  \n", *ROWS[5:], ",,\n", "\t\n"]),
    "a title": "Measurements\n" + CLEAN,
    "a title in a spreadsheet": "Measurements,,\n,,\nSite 4, 2024\n" + CLEAN,
    "comments above": "# made by x, y, z\n# on Monday\n" + CLEAN,
    "plus signs": TABLE.to_csv(index=False, float_format="%+.3f"),
    "padded cells": HEADER + "".join(ROWS).replace(",", " , "),
    "every cell in quotes": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "the index of pandas": TABLE.to_csv(),
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "a separator after each row": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "savetxt with a header": savetxt(header=" ".join(TABLE).replace('the "age"', "age")),
    "savetxt with commas": savetxt(header=HEADER.strip(), delimiter=","),
    "write.table": write_table(" ", '"'),
    "write.table with tabs": write_table("\t", ""),
}
NAMELESS = {
    "no header": "".join(ROWS),
    "savetxt": savetxt(),
    "aligned columns": savetxt(fmt="%12.3f"),
    "the names that stand for none": "column0,column1,column2\n" + "".join(ROWS),
}
CURED = {
    "falling numbers for names": ("4000,3998,3996\n" + "".join(ROWS), "names of the columns"),
    "numbers for names": ("0,1,2\n" + "".join(ROWS), "names of the columns"),
    "ids for names": ("7157,672,1956\n" + "".join(ROWS), "names of the columns"),
    "a full title": ("Site,four,north\n" + CLEAN, "'height' in line 2"),
    "a comment below": (CLEAN + "# the end\n", "line 42"),
    "a mark of gaps": (CLEAN + "?,?,?\n", "'?' in line 42"),
    "cp1252": (CLEAN.replace("mass", "µg").encode("cp1252"), "encoding"),
    "UTF-16": (CLEAN.replace(",", "\t").encode("utf-16"), "encoding"),
    "UTF-16 without a mark": (CLEAN.encode("utf-16-le"), "encoding"),
}


def save(content, name="data [1].csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read(content, **options):
    return daskpca.open(save(content), **options).compute()


def first_cure(message):
    return shlex.split(re.search(r"--csv-options '[^']*'", message)[0])


@pytest.mark.parametrize("name", [*SAME, *NAMELESS])
def test_the_same_table(name):
    table = read((SAME | NAMELESS)[name])
    assert_array_equal(table, TABLE)
    if name in NAMELESS:
        assert list(table) == ["column0", "column1", "column2"]
    else:
        assert list(table)[:2] == ["height", "mass"] and table.columns[2] in ('the "age"', "age")


@pytest.mark.parametrize(("content", "cause"), CURED.values(), ids=CURED)
def test_a_message_whose_cure_works(content, cause):
    message = refusal(f"fit {save(content, 'data.csv')} out.zarr -k 2")
    assert cause in message
    options = json.loads(first_cure(message)[1])
    assert_array_equal(read(content, csv_options=options).dropna(), TABLE)


def test_a_text_name_beside_numbers_asks_for_the_header():
    text = "sample,400,410\n" + "".join(f"s{i},{i % 7},{i % 3}\n" for i in range(9))
    for keep in ("", "--keep sample"):
        assert '"header": true' in refusal(f"fit {save(text, 'data.csv')} out.zarr -k 1 {keep}")
    assert list(read(text, keep="sample", csv_options={"header": True})) == ["400", "410"]
    assert len(read(text.partition("\n")[2], keep="column0")) == 9


def test_a_first_row_of_data_is_never_dropped():
    assert len(read("5,,\n" + "".join(ROWS))) == 41
    assert len(read("s0,,\ns1,1,2\n", keep="column0", csv_options={"header": False})) == 2
    with pytest.raises(ValueError, match="names of the columns"):
        read("#DIV/0!,1.5,0.5\n" + "".join(ROWS))


def test_no_matrix_of_savetxt_is_taken_for_names():
    for width in range(2, 7):
        values = np.vstack([np.arange(width), correlated(5, width)])
        np.savetxt("data.txt", values)
        assert_array_equal(daskpca.open("data.txt").compute(), values)


def test_names_that_differ_in_case_or_repeat():
    assert list(read("t,T,t\n1,2,3\n")) == ["t", "T", "t_1"]


def test_gaps_truths_and_other_options():
    table = read("a,b\nn/a,TRUE\n1, NA\n#N/A,false\n-999,True\n", csv_options={"nullstr": "-999"})
    assert_array_equal(table, [[np.nan, 1], [1, np.nan], [np.nan, 0], [np.nan, 1]])
    options = {"delim": "::", "quote": "'", "comment": "%", "skip": 1}
    table = read("1,2\nid::a\n'x::%'::2.5 % note\n% note\ny::3\n", keep="id", csv_options=options)
    assert table["a"].to_dict() == {"x::%": 2.5, "y": 3}
    with pytest.raises(ValueError, match="an encoding that Python knows"):
        read(CLEAN, csv_options={"encoding": "excel"})


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a;b\n42.000;0,5\n950;1.234,5\n", [[42_000, 0.5], [950, 1234.5]]),
        ("a;b\n42.000;0.5\n950;1'234.5\n", [[42, 0.5], [950, 1234.5]]),
        ('a,b\n"42,000",0.5\n950,"1,234,567"\n', [[42_000, 0.5], [950, 1_234_567]]),
        ("a;b\n42\xa0000;−0,5\n950;1 234,5\n", [[42_000, -0.5], [950, 1234.5]]),
        ("a,b\n42.000,1\n950,2\n", [[42, 1], [950, 2]]),
        ("a\tb\n42.000\t1\n950.125\t2\n", [[42, 1], [950.125, 2]]),
    ],
)
def test_a_decimal_mark_that_the_file_shows(text, values):
    assert_array_equal(read(text), values)


@pytest.mark.parametrize("rows_above", [1, 25_000])
@pytest.mark.parametrize(
    ("separator", "cell"), [(";", "42.000"), ("\t", "42.000"), (";", "42,000"), (",", '"42,000"')]
)
def test_a_number_with_two_readings(separator, cell, rows_above):
    text = ("a b\n" + "950 1\n" * rows_above + f"{cell} 2\n").replace(" ", separator)
    with pytest.raises(ValueError, match=rf"in line {rows_above + 2}, column 'a'.*thousands"):
        read(text)
    mark = cell.strip('"')[2]
    assert read(text, csv_options={"thousands": mark})["a"].iloc[-1] == 42_000
    assert read(text, csv_options={"decimal_separator": mark})["a"].iloc[-1] == 42


def test_a_damaged_archive_is_refused():
    packed = gzip.compress(CLEAN.encode(), compresslevel=0)
    changed = packed.replace(ROWS[3].encode(), ROWS[3][::-1].lstrip().encode() + b"\n")
    for content in (changed, packed[:-6]):
        assert "is damaged" in refusal(f"fit {save(content, 'data.csv.gz')} out.zarr -k 2")


@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL:", "Average", "Mean (n=40)", "Summe"])
@pytest.mark.parametrize("choice", [{"keep": "name"}, {"variables": ["height", "mass"]}])
def test_a_summary_is_refused_by_its_label(label, choice):
    header, *rows = NAMED.to_csv().splitlines(keepends=True)
    for place in (0, 39, 40):
        text = "".join([header, *rows[:place], f"{label},400,400,400\n", *rows[place:]])
        with pytest.raises(ValueError, match=rf"Line {place + 2} .* labelled '{label[:4]}"):
            read(text, **choice)


def test_a_total_below_numbered_rows_is_refused():
    with pytest.raises(ValueError, match="labelled 'Total'"):
        read(TABLE.to_csv() + "Total," + TOTALS)


def test_rows_that_only_resemble_summaries_are_fitted():
    counts = "a,b,c\n1,2,0\n3,1,1\n0,2,2\n2,0,1\n1,1,1\n7,6,5\n"
    assert len(read(counts)) == 6
    ratings = "rating,a\nAverage,1\nGood,2\nTotal Recall,4\nAverage,3\n"
    assert len(read(ratings, keep="rating")) == 4


def test_a_quote_that_is_never_closed_swallows_no_rows():
    text = 'a,id\n1,"open\n2,x\n3,"y"\n4,5" disk\n'
    with pytest.raises(ValueError, match="quote on line 2"):
        read(text, keep="id")
    assert len(read(text, keep="id", csv_options={"quote": ""})) == 4


def test_a_late_value_in_a_column_without_a_name_is_not_lost():
    text = "a,b,\n" + "1,2,\n" * 21_000 + "1,2,3\n"
    with pytest.raises(ValueError, match="'3' in a column without a name"):
        read(text)
    assert len(read(text, keep="column2")) == 21_001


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


@pytest.mark.parametrize("last", ["1,2\n", "1,2,3,4\n", "d,e,f,g\n1,2,3,4\n5,1,2,2\n"])
def test_a_line_of_another_length_is_named(last):
    assert "line 42" in refusal(f"fit {save(CLEAN + last, 'data.csv')} out.zarr -k 2")


@pytest.mark.parametrize(
    "ids",
    [
        ["'s-Hertogenbosch", "Rome", "Sant'", "Riga"],
        ["02-01-11", "03-01-11", "04-01-11", "05-01-11"],
        ["02/01/2024", "03/01/2024", "04/01/2024", "05/01/2024"],
        ["1", "2", "0xA", "4"],
        ["2001-02-28", "2001-02-29", "2001-02-30", "2001-03-01"],
        ["two\nlines", 'a "b"\n\n,,\nc', "NA", " padded "],
        [*(f"r{i}" for i in range(24_000)), 'Smith, "J"'],
    ],
    ids=range(7),
)
def test_labels_are_never_rewritten(ids):
    table = pd.DataFrame({"id": ids, "a": np.arange(len(ids)) % 3, "b": 0.5})
    assert list(daskpca.open(save(table.to_csv(index=False)), keep="id").compute().index) == ids


def test_a_late_label_that_is_no_whole_number_has_a_cure():
    ids = [*map(str, range(24_000)), "007"]
    save(pd.DataFrame({"id": ids, "a": np.arange(24_001) % 3}).to_csv(index=False), "data.csv")
    message = refusal("fit data.csv out.zarr -k 1 --keep id --no-scores")
    assert "'007'" in message
    run("fit data.csv out.zarr -k 1 --keep id", *first_cure(message))
    assert xr.open_zarr("out.zarr")["id"].values.tolist() == ids
