import gzip
import io
import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from fedopt import InputError
from fedopt.data.tables import delimited, reading, schema
from fedopt.tasks.tabular import Tabular
from tests.data.files import workbook, write
from tests.support import real_data

TABLE = """\
site,Größe,dose,city,outcome
007,171.5,1.250,Zürich,1
7,?,0.125,São Paulo,0
NA,-3,2.500,,1.0
7,1e2,NA,Zürich,0
"""
BODY = TABLE.split("\n", 1)[1]
EUROPEAN = TABLE.replace(",", ";").replace(".", ",")


CELLS = [
    ["site", "Größe", "dose", "city", "outcome"],
    ["007", 171.5, 1.25, "Zürich", 1],
    [7, "?", 0.125, "São Paulo", 0],
    ["NA", -3, 2.5, "", 1.0],
    [7, 100, "", "Zürich", 0],
]
OBJECTS = [{k: v for k, v in zip(CELLS[0], row, strict=True) if v != ""} for row in CELLS[1:]]
ARFF = """\
% A comment
@RELATION\ttrial
@attribute site string
@attribute 'Größe' integer
@attribute dose real
@attribute city {'São Paulo', Zürich}
@attribute outcome {0,1}
@data
007,171.5,1.250,Zürich,1
7,?,0.125,'São Paulo',0
{0 NA, 1 -3, 2 2.5, 3 ?, 4 1}
7,1e2,?,Zürich,0
"""
SPACED = """\
# site  Größe   dose  city        outcome
  007   171.5  1.250  Zürich      1
  7     ?\t0.125  "São Paulo" 0

  NA    -3     2.500  ""          1.0
  7     1e2    NA     Zürich      0
"""


def plan(label, client=None, **flags):
    return Tabular(label_column=label, client_column=client, **flags)._plan()


def read(content, label="outcome", client="site", **flags):
    return reading.read(write("t.csv", content), plan(label, client, **flags))


def parquet(frame):
    frame.to_parquet(content := io.BytesIO())
    return content.getvalue()


def test_a_table_reads_as_by_hand():
    rows, _ = read(TABLE)
    assert (rows.client_ids, rows.class_names) == (["007", "7", "NA"], ["0", "1"])
    expected = {
        "numbers": [[1.25, 171.5], [0.125, np.nan], [2.5, -3], [np.nan, 100]],
        "categories": [[1], [0], [-1], [1]],
        "y": [1, 0, 1, 0],
        "owners": [0, 1, 2, 1],
    }
    np.testing.assert_equal(rows.arrays, expected)
    assert rows.account.splitlines()[:5] == [
        "4 rows (UTF-8, commas, header in row 1)",
        "  site     client: 3 ids (007, 7, NA)",
        "  Größe    number: -3 to 171.5; 1 missing",
        "  dose     number: 0.125 to 2.5; 1 missing",
        "  city     category: 2 values (São Paulo, Zürich); 1 missing",
    ]


SAME = {
    "semicolons and decimal commas": EUROPEAN,
    "tabs": TABLE.replace(",", "\t"),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t"),
    "bars": TABLE.replace(",", " | "),
    **{code: TABLE.encode(code) for code in ("utf-8-sig", "utf-16", "cp1252")},
    "big-endian": ("\ufeff" + TABLE).encode("utf-16-be"),
    "CRLF": TABLE.replace("\n", "\r\n"),
    "CR": TABLE.replace("\n", "\r"),
    "blank rows": "\n" + TABLE.replace("\n", "\n\n,,,,\n  \n"),
    "title": 'Trial by site, outcome and 5" dose\nsite,outcome,,,\n\n' + TABLE,
    "all at once": ("sep=;\nStudie, März;;;;\n" + EUROPEAN).replace("\n", "\r\n").encode("cp1252"),
    "header's case": " SITE , GRÖSSE,Dose\xa0,City,  Outcome \n" + BODY,
    "margins": "".join(f",,{line},\n" for line in TABLE.splitlines()),
    "row index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(TABLE.splitlines())),
    "other order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in TABLE.splitlines()),
    "decomposed": TABLE.replace("ü", "u\u0308", 1),
    "spaces": SPACED,
    "spaces before quotes": TABLE.replace("São Paulo", '  "São Paulo"'),
    "uneven margins": TABLE.replace(",1\n", ",1,,\n"),
    "lines in quotes": "".join(f'"{line}"\r\n' for line in TABLE.splitlines()),
    "header again": TABLE.replace("\nNA", '\n\ufeff"SITE",Größe,dose,city,outcome\nNA'),
    "infinity": TABLE.replace("?", "-Inf"),
    "other spellings": TABLE.replace("Zürich", "ｚürich.", 1),
    "workbook": workbook({"notes": [["Read", "me"]], "data": [["Trial"], [], *CELLS]}),
    "JSON Lines": "\r\n".join(map(json.dumps, OBJECTS)),
    "JSON list": json.dumps(OBJECTS, indent=2, ensure_ascii=False).encode("utf-16"),
    "ARFF": ARFF,
    "gzip": gzip.compress(TABLE.encode()),
    "Parquet": parquet(
        pd.DataFrame(
            {
                "site": ["007", "7", "NA", "7"],
                "Größe": np.float32([171.5, np.nan, -3, 100]),
                "dose": [1.25, 0.125, 2.5, None],
                "city": pd.Categorical(["Zürich", "São Paulo", None, "Zürich"]),
                "outcome": [1, 0, 1, 0],
            },
            index=[5, 9, 2, 1],
        )
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_the_way_a_table_is_written_changes_nothing(form):
    (rows, digest), (plain, plain_digest) = read(SAME[form]), read(TABLE)
    np.testing.assert_equal(rows.arrays, plain.arrays)
    assert digest == plain_digest != read(TABLE.replace("171.5", "171.6"))[1]


@given(st.lists(st.floats(-1e30, 1e30), min_size=1), st.sampled_from([".", ","]), st.booleans())
def test_numbers_read_back_to_the_last_digit(tmp_path_factory, numbers, mark, grouped):
    texts = [format(number, "_" if grouped else "") for number in [0.5, *numbers]]
    number_reader = str.maketrans({".": mark, "_": "," if mark == "." else "."})
    lines = (f"{text.translate(number_reader)};{i % 2}\n" for i, text in enumerate(texts))
    path = write(tmp_path_factory.getbasetemp() / "numbers.csv", "x;y\n" + "".join(lines))
    rows = schema.interpret(delimited.read(path, ["y"]), plan("y"))
    assert rows.arrays["numbers"][1:, 0].tolist() == numbers


@pytest.mark.parametrize("text", ["1.250", "1,250"])
def test_an_ambiguous_mark_needs_a_flag_or_another_column(text):
    table = f"site;x;outcome\na;{text};0\na;2;1\n"
    with pytest.raises(InputError, match=f"row 2, column x holds '{text}'.*--tabular_decimal"):
        read(table)
    found = [read(table, decimal=mark)[0].arrays["numbers"][0, 0] for mark in ("point", "comma")]
    assert found == ([1.25, 1250] if "." in text else [1250, 1.25])
    assert read(table.replace(";0\n", ";0,0\n"))[0].arrays["numbers"][0, 0] == found[1]


@pytest.mark.parametrize(
    ("content", "changes", "message"),
    [
        ("Title\n\n" + TABLE.replace("-3", "tall"), {}, "row 6, column Größe holds 'tall'"),
        (TABLE.replace("-3", "1e99"), {}, "row 4, column Größe holds '1e99', beyond"),
        (TABLE.replace("-3", '"3,5"'), {}, "row 4, .* decimal mark is a point"),
        (TABLE.replace("1.0", "yes"), {}, "row 4, column outcome holds 'yes'"),
        (TABLE.replace("1.0", "1.5"), {}, "row 4, .*--tabular_objective=regression"),
        (TABLE.replace("\nNA", "\n"), {}, "row 4, column site is empty"),
        (TABLE[:-12], {}, "row 5 has 3 cells, but the header has 5"),
        (TABLE.replace("171.5", "171,5"), {}, "row 2 has 6 cells"),
        (TABLE.replace("São", '"São'), {}, "row 3 is cut short or has a stray quotation mark"),
        (TABLE + "Total,268.5,3.875,,2\n", {}, "the last row, 6, begins with 'Total'"),
        (TABLE.replace("dose", "city"), {}, "2 columns are called city"),
        (TABLE.replace("dose", ""), {}, "the column after Größe needs a name"),
        (TABLE, {"label": "outcom"}, "--tabular_label_column .*Did you mean outcome"),
        ("Title\n" + EUROPEAN, {"label": "outcom", "client": "sit"}, "Did you mean outcome"),
        (TABLE, {"drop_columns": ("dose,ciyt",)}, "--tabular_drop_columns .*Did you mean city"),
        (TABLE, {"drop_columns": ("dose", "city", "größe")}, "gives 0 inputs"),
        ("a,1,0\nb,2,1\n", {}, r"row 1 looks like data \(a, 1, 0\)"),
        (
            "site,x,outcome\na,$5,0\na,$7,1\n",
            {},
            "row 2, column x holds '.5', an amount with its unit",
        ),
        (
            "site,x,outcome\na,2024-01-02,0\na,,1\n",
            {},
            "a date. To test on .*--tabular_time_column=x",
        ),
        ("site,x,outcome\na,1,0\na,2,0\n", {}, "1 different labels"),
        ("site,x,outcome\n", {}, "no rows"),
        (TABLE.replace("7,1e2,NA,Zürich,0", '"7,1e2,NA,Zürich,0"'), {}, "whole line is in quotes"),
        (TABLE.replace("Zürich,0", 'Zürich,"0') + "7,1,1,a,1\n", {}, "row 5 .* stray quotation"),
        (
            TABLE.replace("São P", '"São\nP').replace("aulo", 'aulo"') + "7\n",
            {},
            "row 6 has 1 cells",
        ),
        (TABLE, {"label": "0.125", "client": None}, "no column .* header reads: site"),
        (TABLE, {"split_column": "city"}, "row 2, column city holds 'Zürich', but a split is"),
        (TABLE, {"sheet": "data"}, "--tabular_sheet is set"),
        (SAME["workbook"], {"sheet": "date"}, "--tabular_sheet is 'date', but .* notes, data"),
        (SAME["workbook"], {"label": "outcom"}, "Did you mean outcome"),
        (SAME["workbook"][:-30], {}, "cut short"),
        (workbook({"a": [*CELLS, ["Total", 268.5]]}), {}, "the last row, 6, begins with 'Total'"),
        (SAME["JSON Lines"][:-3], {}, "cut short .*line 4"),
        (SAME["JSON Lines"].replace("0.125", "[1]"), {}, "dose holds list"),
        (SAME["JSON Lines"].replace('"dose"', '"site"'), {}, "'site' occurs twice"),
        (SAME["JSON Lines"], {"header": False}, "--tabular_header is false, but"),
        (ARFF.replace("Zürich,0", "5%,0"), {}, "5% not found .* line 12"),
        (ARFF[: ARFF.index("007")], {}, "no rows"),
        (f"```csv\n{TABLE}```\n", {}, "row 7 .* a code fence"),
        ("// A note\n" + SAME["JSON Lines"], {}, "no table in JSON .line 1"),
        ("Just some words.\n", {}, "not a table"),
        (b"", {}, "is empty"),
        (TABLE.encode("utf-16")[:-1], {}, "cut short"),
        (SAME["gzip"][:-9], {}, "cut short"),
        (SAME["Parquet"][:-9], {}, "cut short"),
        (parquet(pd.DataFrame({"site": "a", "x": [[1], [2]], "outcome": 0})), {}, "x holds list"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named_with_its_cause(content, changes, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content, **changes)
    assert "t.csv" in str(caught.value)


def test_columns_can_be_declared_categorical_or_dropped():
    rows, _ = read(
        TABLE.replace("-3", "tall"), categorical_columns=("größe",), drop_columns=("DOSE",)
    )
    assert "category: 4 values (171.5, 1e2, ?, tall)" in rows.account
    assert rows.arrays["numbers"].shape == (4, 0)


def test_what_is_doubtful_is_said_each_time():
    table = "site,x,outcome\na,few,yes\nA,many,?\na,3,no\n"
    for rows, _ in (read(table), read(table)):
        said = "\n".join(rows.warnings)
        assert "A, a differ only in letter case" in said and "row 4, column x holds '3'" in said
        assert "1 of the 3 rows have no label and are left out; the first is row 3" in said
        assert rows.arrays["y"].tolist() == [1, 0]


def test_without_a_header_no_row_is_lost():
    rows, _ = read("|a note\n" + EUROPEAN.split("\n", 1)[1], label="5", client="1", header=False)
    np.testing.assert_equal(rows.arrays["numbers"], read(TABLE)[0].arrays["numbers"][:, ::-1])
    assert len(read("#1,0\n#2,1\n", label="2", client=None, header=False)[0].arrays["y"]) == 2
    book = workbook({"only": CELLS[1:]})
    np.testing.assert_equal(read(book, label="5", client="1", header=False)[0].arrays, rows.arrays)


@pytest.mark.parametrize(
    ("header", "label"),
    [("0,1,2", "2"), ("2019,2020,2021", "2021"), ("1,7,y", "y"), ("700,450.5,17", "17")],
)
def test_numbers_may_be_names(header, label):
    rows, _ = read(f"{header}\n0,1,2\n5,3,1\n2,2,1\n", label=label, client=None)
    assert rows.arrays["y"].tolist() == [1, 0, 0]


def test_a_header_that_looks_like_data_can_be_insisted_on():
    with pytest.raises(InputError, match="add --tabular_header=true"):
        read(table := "4,7,3\n0,1,2\n5,3,1\n", label="3", client=None)
    assert len(read(table, label="3", client=None, header=True)[0].arrays["y"]) == 2


def with_column(cells, name="x", delimiter=",", **changes):
    """A table with the cells, and a column z whose mark is unclear."""
    rows = [(name, "z", "y"), *((cell, "2.719", str(n % 2)) for n, cell in enumerate(cells))]
    table = "".join(delimiter.join(row) + "\n" for row in rows)
    return read(table, label="y", client=None, **changes)[0]


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (["New York", "new  york", "NewYork.", "Ｎew York", "New York"], ["New York"]),
        (["a", "A", "Ａ", "A.", "A"], ["A", "a"]),
        (["1 1/2 in", "11/2 in", "etc.", "etc..."], ["1 1/2 in", "11/2 in", "etc.", "etc..."]),
        (["10.0.0.1", "192.168.100.200", "172.116.100.101"], None),
        (["1.100.200", "2.101.300", "1.100.200"], None),
        (["1.2.3", "1.10.0", "2.0", "1.2.3"], None),
    ],
)
def test_spellings_and_codes(cells, categories):
    rows = with_column(cells)
    assert rows.schema.categories == {"x": categories or sorted(set(cells))}
    assert rows.arrays["numbers"][0].tolist() == [2.719]
    assert with_column(cells, categorical_columns=("x",)).schema.categories["x"] == sorted(
        set(cells)
    )


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1.500.000", "1.500.000"], ","),
        (["1.200.000.000", "1.200.000.000"], ","),
        (["57.808.698", "46.482.510"], ","),
        (["1.100.200", "1.100.200"], ";"),
    ],
)
def test_amounts_with_points_between_their_thousands_stay_numbers(cells, delimiter):
    rows = with_column(cells, delimiter=delimiter)
    assert rows.arrays["numbers"][0].tolist() == [float(cells[0].replace(".", "")), 2719]


def test_versions_with_one_point():
    assert with_column(["1.1", "1.10"], "app version").schema.numbers == ["z"]
    assert "If it holds versions" in with_column(["1.1", "1.2"], "app version").warnings[0]
    assert not with_column(["1.1", "1.10"], "conversion").warnings


def test_a_typed_number_keeps_its_point_beside_decimal_commas():
    frame = pd.DataFrame({"a": ["1,5", "2,5"], "b": [1.125, 2.375], "y": [0, 1]})
    rows, _ = read(parquet(frame), label="y", client=None)
    assert rows.arrays["numbers"].tolist() == [[1.5, 1.125], [2.5, 2.375]]


@pytest.mark.parametrize("name", ["body mass", "it's $HOME; (x)", "a, b", "two\nlines", "x" * 70])
def test_a_suggested_flag_can_be_pasted(name):
    table = f'"{name}",z,y\n1,1,0\n2,2,1\nmany,3,1\n'
    with pytest.raises(InputError) as caught:
        read(table, label="y", client=None)
    (flag,) = shlex.split(re.search(r"leave it out, (.*)\.$", str(caught.value))[1])
    dropped = (flag.removeprefix("--tabular_drop_columns="),)
    assert read(table, label="y", client=None, drop_columns=dropped)[0].schema.numbers == ["z"]


@given(
    st.lists(st.text('aé,;"\n ß€', max_size=6), min_size=2, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
)
@example(["", "€;"], "\t", "utf-8")
@example(["charset=windows-1252", "café"], ",", "utf-8")
def test_any_text_that_pandas_writes_reads_back(tmp_path_factory, texts, delimiter, encoding):
    # In Windows-1252 these two have the very bytes of other text in UTF-8.
    assume(encoding != "cp1252" or not any("ß€" in text or "é€€" in text for text in texts))
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    frame = pd.DataFrame({"number": range(len(texts)), "text": texts})
    frame.to_csv(path, sep=delimiter, index=False, encoding=encoding)
    assert delimited.read(path, ["text"]).texts("text").to_pylist() == texts


def test_a_cell_that_equals_the_labels_name_is_no_header():
    rows, _ = read(",x,y\n0,5,y\n1,6,n\n", label="y", client=None)
    assert rows.arrays["numbers"].tolist() == [[5], [6]]


def test_the_real_heart_table_equals_what_pandas_reads():
    path = real_data("heart_disease/heart_by_hospital.csv")
    rows, _ = reading.read(path, plan("num", "hospital"))
    frame = pd.read_csv(path, na_values="?")
    np.testing.assert_array_equal(rows.arrays["y"], frame.pop("num"))
    np.testing.assert_array_equal(rows.arrays["numbers"], frame[sorted(frame.columns[1:])])
    assert np.bincount(rows.arrays["owners"]).tolist() == [303, 294, 123, 200]


@pytest.mark.parametrize(("split", "total"), [("train", 671_585), ("test", 77_483)])
def test_the_real_table_of_emnist_sizes(split, total):
    path = real_data(f"emnist_client_sizes/emnist_{split}_num_examples.csv")
    table = delimited.read(path, ["client_id"])
    sizes = schema.ColumnProfile(column := table.column("num_examples")).values(None, "")[
        column.codes
    ]
    assert (len(table.column("client_id").texts), sizes.sum()) == (3400, total)
