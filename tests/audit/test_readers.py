"""What ``noisyt audit`` reads from files as people save them."""

import gzip
import os
import pickle
import re
import struct
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import safetensors.torch
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from sklearn_noisyT._audit import dataset
from sklearn_noisyT._audit.categories import missing_marks, read_classes
from sklearn_noisyT._audit.dataset import Request
from sklearn_noisyT._audit.readers import formats, table
from sklearn_noisyT._audit.readers.formats import read_table
from sklearn_noisyT._audit.readers.inputs import read_dataset
from sklearn_noisyT.embedding._images import open_image

X = np.random.default_rng(0).normal(scale=900, size=(24, 2)).round(2)
LABELS = ["NA", "None", "007", "café"] * 6
FRAME = pd.DataFrame({"width": X[:, 0], "height": X[:, 1], "fruit_kind": LABELS})
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines(keepends=True)
GERMAN = str.maketrans(",.", ".,")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def read(name, labels=None, **options):
    notes = []
    request = Request(Path(name), labels and Path(labels), **options)
    return read_dataset(request, notes), " ".join(notes)


SAVED = {
    "clean": CLEAN,
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "thousands commas": FRAME.to_csv(index=False, float_format="{:,.2f}".format),
    "thousands points": FRAME.to_csv(
        index=False, sep=";", float_format=lambda x: f"{x:,.2f}".translate(GERMAN)
    ),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "sep line": "sep=|\n" + FRAME.to_csv(index=False, sep="|"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "empty rows": "\n" + HEADER + "\n,,\n".join(LINES) + ",,\n \n",
    "title": "Fruit kind,,\nHarvest, north field\n\n" + CLEAN,
    "header spelling": " WIDTH , Height,Fruit Kind \n" + "".join(LINES),
    "spaces": CLEAN.replace(",", ", "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "no final line end": CLEAN.rstrip(),
    "totals without a line end": CLEAN + "Total,12.5",
    "totals": CLEAN + "Total,12.5,\n",
    "pandas index": FRAME.to_csv(),
    "R row names": FRAME.to_csv(index_label=False),
    "shuffled counter": FRAME.assign(n=np.arange(24) * 7 % 24).to_csv(index=False),
    "id": FRAME.assign(FarmID=[3, 8] * 12).to_csv(index=False),
    "late trailing separators": CLEAN + ",,,,,,\n",
    "remarks": FRAME.assign(remark='ripe, "very"\nsweet; 3').to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_gives_the_data_of_the_clean_file(form):
    data, _ = read(save("t.CSV", SAVED[form]), label_column="fruit_kind")
    assert data.labels == LABELS
    assert_array_equal(data.features, X)


def test_what_was_assumed_is_noted():
    frame = FRAME.assign(id=range(100, 124), colour="red")
    frame.loc[3, "width"] = frame.loc[5, ["width", "height"]] = np.nan
    content = ("Harvest\n\n" + frame.to_csv(index=False)).encode("cp1252")
    data, notes = read(save("t.csv", content), label_column="fruit_kind")
    for part in ["1252", "Row 3 was", "id: 'id'", "every row: 'colour'", "1 cell of 'width'"]:
        assert part in notes
    assert np.isnan(data.features["width"][3])
    assert (data.ids[0], data.spreadsheet_rows[0], data.empty_rows) == ("100", 4, [5])


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_file_without_a_header(name):
    (FRAME.to_csv if name == "t.csv" else FRAME.to_excel)(name, header=False, index=False)
    data, _ = read(name, label_column="column 3")
    assert data.labels == LABELS
    assert_array_equal(data.features, X)
    with pytest.raises(ValueError, match="It has 'column 1', 'column 2', 'column 3'"):
        read(name)


def test_a_wider_row_further_down_is_no_header():
    lines = ["sort,words,,,", *(f"{label},note {row},,," for row, label in enumerate(LABELS))]
    lines[9] = "NA,label,two,three,four"
    with pytest.raises(ValueError, match="It has 'sort', 'words'"):
        read(save("t.csv", "\n".join([*lines[:9], "NA,a,b,c,d", *lines[10:]])))
    lines[0] = "label,words,,,"
    assert len(read(save("t.csv", "\n".join(lines)), text_column="words")[0]) == 24


def test_the_column_called_id_comes_before_other_ids():
    frame = FRAME.assign(annotation_id=np.roll(range(24), 1), ID=range(24))
    assert (
        read(save("t.csv", frame.to_csv(index=False)), label_column="fruit_kind")[0].id_name == "ID"
    )


@pytest.mark.parametrize(
    ("labels", "exact", "marks"),
    [
        (["1", "2.0", "NA", "null", ""], False, ["NA", "null"]),
        (["TRUE", "FALSE", "NA"], False, ["NA"]),
        (["1", "2", "NA"], True, []),
        (["EU", "AS", "NA"], False, []),
        (["1", "None"], False, []),
    ],
)
def test_na_is_no_label_only_among_numbers(labels, exact, marks):
    request = Request(Path("t"), exact_labels=exact)
    assert missing_marks(dataset.Dataset(labels), request, []) == marks


def test_an_escaped_line_end_in_a_workbook():
    FRAME.assign(fruit_kind=["a_x000D_", "a"] * 12).to_excel("t.xlsx", index=False)
    assert read("t.xlsx", label_column="fruit_kind")[0].labels[:2] == ["a\r", "a"]


def test_texts_keep_their_leading_zeros():
    FRAME.assign(code=["007", "7", "010"] * 8).to_parquet("t.parquet")
    codes = read("t.parquet", label_column="fruit_kind")[0].features.code
    assert codes[:3].tolist() == ["007", "7", "010"]


def test_columns_can_be_chosen_and_ignored():
    save("t.csv", FRAME.assign(year=range(2000, 2024), ripe=[True, False] * 12).to_csv(index=False))
    data, _ = read("t.csv", label_column="fruit_kind", feature_column=["YEAR", "ripe"])
    assert data.features[:2].values.tolist() == [[2000, 1], [2001, 0]]
    data, _ = read("t.csv", label_column="fruit_kind", ignore_column=["width"])
    assert data.feature_names == ["height", "ripe"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows below it"),
        (CLEAN.replace("fruit_kind", "sort"), "no column 'fruit_kind'. It has 'width', 'height'"),
        (CLEAN.replace("width", "fruit_kind"), "2 columns named"),
        (CLEAN + "about 3,1,NA\n", "Row 26 of t.csv has 'about 3' in the column 'width'"),
        (CLEAN + "1,5,2,NA\n", "Row 26 of t.csv has 4 cells"),
        (HEADER + "1,5,2,NA\n" * 9, "Row 2 of t.csv has 4 cells"),
        (HEADER + '1,2,"NA\n' + "".join(LINES), "Line 2 of t.csv opens a quotation mark"),
        (CLEAN + '1,2,"a\n3,4,"b c\n', "Line 26 of t.csv opens a quotation mark"),
        (CLEAN + "1,2,a\n" * 2000 + "1," * 20 + "a\n", "Row 2026 of t.csv has 21 cells"),
        ("note,fruit_kind\nred,a\ngreen,b\n", "no features.*--text-column"),
        (CLEAN + "1.5,2", "cut off in the middle of row 26"),
        (CLEAN + "1.5,2,caf", "cut off in the middle of row 26"),
        (CLEAN + '1.5,2,"caf', "Line 26 of t.csv opens a quotation mark"),
        (b"PK\x03\x04rest", "not a text file"),
    ],
)
def test_a_fault_in_a_table_is_named(content, message):
    with pytest.raises(ValueError, match=message):
        read(save("t.csv", content), label_column="fruit_kind")


def test_a_guessed_encoding_is_noted():
    save("t.csv", CLEAN.replace("café", "яблоко").encode("cp1251"))
    assert re.search("Windows-1252.*--encoding", read("t.csv", label_column="fruit_kind")[1])
    with pytest.raises(ValueError, match=r"t\.csv is not utf-8 text"):
        read("t.csv", label_column="fruit_kind", encoding="utf-8")
    save("t.csv", CLEAN.encode("utf-8-sig"))
    assert read("t.csv", label_column="width", encoding="utf8")[0].labels[0] == str(X[0, 0])


def test_a_number_far_down_is_read_as_those_at_the_top():
    save("t.csv", "a;b;label\n" + "1,5;7;x\n" * 1500 + "1.234,5;1.000;y\n#DIV/0!;NA;y\n")
    assert_array_equal(read("t.csv")[0].features[-3:], [[1.5, 7], [1234.5, 1000], [np.nan] * 2])


@pytest.mark.parametrize("n_pairs", range(700, 900, 40))
def test_rows_with_fewer_bytes_than_padded_cells_are_read(n_pairs):
    save("t.csv", "a;b;label\n" + "1,5;7;x\n2,5;8;y\n" * n_pairs)
    data, _ = read("t.csv")
    assert data.labels == ["x", "y"] * n_pairs
    assert_array_equal(data.features, [[1.5, 7], [2.5, 8]] * n_pairs)


def save_parts(name):
    os.mkdir(name)
    FRAME[:10].to_parquet(f"{name}/part-2.parquet", index=False)
    FRAME[10:].to_parquet(f"{name}/part-10.parquet", index=False)
    save(f"{name}/_SUCCESS", "")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.jsonl", lambda name: FRAME.to_json(name, orient="records", lines=True)),
        ("t.jsonl.gz", lambda name: FRAME.to_json(name, orient="records", lines=True)),
        ("t.TSV.gz", lambda name: FRAME.to_csv(name, sep="\t", encoding="utf-16")),
        ("t.parquet", save_parts),
        ("t", lambda name: FRAME.to_parquet(name, partition_cols=["fruit_kind"])),
    ],
)
def test_other_formats_give_the_same_rows(name, write):
    write(name)
    data, _ = read(name, label_column="fruit_kind")
    rows = list(zip(data.features.values.tolist(), data.labels, strict=True))
    expected = list(zip(X.tolist(), LABELS, strict=True))
    assert sorted(rows) == sorted(expected) if name == "t" else rows == expected


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx", "t.jsonl"])
def test_categories_and_dates_are_features(name):
    days = pd.Series(pd.date_range("2024-01-05", periods=24, freq="5D"))
    frame = FRAME.assign(
        plan=["free", "Free ", "pro", None] * 6,
        doors=["2", "4", "5 or more"] * 8,
        born=days.mask(days.index == 1),
        paid=days.dt.strftime("%d/%m/%Y"),
    )
    {
        "csv": frame.to_csv,
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
        "jsonl": lambda name: frame.to_json(name, orient="records", lines=True, date_format="iso"),
    }[name[2:]](name)
    features = read(name, label_column="fruit_kind")[0].features
    assert features["plan"].cat.codes[:4].tolist() == [0, 0, 1, -1]
    assert features["doors"].tolist() == frame["doors"].tolist()
    assert features["born"].tolist() == frame["born"].tolist()
    assert features["paid"].tolist() == days.tolist()


def test_dates_that_can_be_read_two_ways_are_noted():
    save("t.csv", FRAME.assign(day=["01/02/2024", "03/04/2024"] * 12).to_csv())
    assert (
        "such as 01/02/2024, were read month first" in read("t.csv", label_column="fruit_kind")[1]
    )


@pytest.mark.parametrize(
    ("cell", "flag"),
    [("It broke after {} days of use", "--text-column"), ("a/{}.JPG", "--image-column")],
)
def test_a_column_that_was_not_named_raises_a_doubt(cell, flag):
    frame = FRAME.assign(content=[cell.format(row) for row in range(24)])
    save("t.csv", frame.to_csv())
    (doubt,) = read("t.csv", label_column="fruit_kind")[0].doubts
    assert f"{flag} 'content'" in doubt
    assert not read("t.csv", label_column="fruit_kind", ignore_column=["content"])[0].doubts
    with pytest.raises(ValueError, match=f"no features.*pass {flag} 'content'.$"):
        read("t.csv", label_column="fruit_kind", ignore_column=["width", "height"])


@pytest.mark.parametrize(
    ("exact", "names"),
    [(False, ["1", "1.1", "1.10", "a"]), (True, ["1", "1.00", "1.1", "1.10", "A", "a"])],
)
def test_numbers_case_and_spreadsheet_errors_in_labels(exact, names):
    typed = ["1", "1", "1.00", "1.1", "1.10", "a", "a", "A", "#N/A", "#REF!", "#DIV/0!"]
    classes = read_classes(typed, Request(Path("t"), exact_labels=exact), [])
    assert (sorted(classes.names), classes.codes[-3:].tolist()) == (names, [-1] * 3)


def test_texts_survive_quotes_and_length():
    texts = ['"Fine" she said', '"never closed', "a, b; c", "long " * 40_000, " "]
    save("t.tsv", "label\ttext\n" + "".join(f"a\t{text}\n" for text in texts))
    pd.DataFrame({"label": "a", "text": texts}).to_csv("t.csv", index=False)
    for name in ("t.tsv", "t.csv"):
        data, _ = read(name, text_column="text")
        assert (data.texts[:4], data.empty_rows) == (texts[:4], [4])
    save("t.tsv", 'label\ttext\na\t"open\nb\t12"\n')
    assert read("t.tsv", text_column="text")[0].texts == ['"open', '12"']
    save("t.csv", "label,text\nа,яблоко\n".encode("cp1251"))
    assert read("t.csv", text_column="text", encoding="cp1251")[0].texts == ["яблоко"]


def test_a_workbook_is_read_as_it_is_shown():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Data")
    for row in [["Harvest"], [], [None, *FRAME]] + [[None, *row] for row in FRAME.values]:
        sheet.append(row)
    sheet["D6"], sheet["D6"].number_format = 7, "000"
    book.copy_worksheet(sheet)["D4"] = "plum"
    book.save("t.xlsx")
    data, notes = read("t.xlsx", label_column="fruit_kind")
    assert (data.labels, data.spreadsheet_rows[0]) == (LABELS, 4)
    assert_array_equal(data.features, X)
    assert "'Data Copy' with --sheet" in notes
    assert read("t.xlsx", label_column="fruit_kind", sheet="data copy")[0].labels[0] == "plum"


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_column_may_hold_whole_embeddings(name):
    labels = pd.array([1, None, 2] * 8, dtype="Int64")
    frame = pd.DataFrame({"vector": X.tolist(), "label": labels}, index=np.arange(24) % 5)
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_csv(name)
    data, _ = read(name)
    assert data.labels == ["1", "", "2"] * 8
    assert_allclose(data.features, X, rtol=1e-6)


def test_labels_are_merged_by_case_and_spaces_only():
    notes = []
    typed = ["Cat", "cat ", "cat", "cat", "7", "007", "7.0", "10", "", " ", "?", "NA", "NA."]
    classes = read_classes(typed, Request(Path("t"), unlabeled=["?"]), notes)
    assert classes.names == ["007", "7", "10", "cat", "NA", "NA."]
    assert classes.codes.tolist() == [3, 3, 3, 3, 1, 0, 1, 2, -1, -1, -1, 4, 5]
    merged, apart, blank = notes
    assert "'cat', 'Cat', 'cat '" in merged
    assert "'NA.'" in apart
    assert "3 rows without a label" in blank


TENSORS = {"embeddings": torch.tensor(X), "labels": torch.arange(24) % 3}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("d.npz", lambda name: np.savez(name, X=X, X_test=X[:3], y=np.arange(24.0) % 3)),
        ("d.npz", lambda name: np.savez_compressed(name, X[:, :, None], np.arange(24) % 3)),
        ("d.pt", lambda name: torch.save(TENSORS, name)),
        ("d.pt", lambda name: torch.save(tuple(TENSORS.values()), name)),
        ("d.pt", lambda name: torch.save({**TENSORS, "labels": list("012") * 8}, name)),
        ("d.safetensors", lambda name: safetensors.torch.save_file(TENSORS, name)),
    ],
)
def test_one_file_may_hold_features_and_labels(name, write):
    write(name)
    data, _ = read(name)
    assert data.labels == list("012") * 8
    assert_array_equal(data.features, X)


def test_features_come_in_every_form():
    np.save("y.npy", LABELS)
    sp.save_npz("sparse.npz", sp.csr_matrix(X))
    torch.save(torch.tensor(X, dtype=torch.bfloat16, requires_grad=True), "half.pt")
    np.savetxt("bare.csv", X, delimiter=",")
    pd.DataFrame(X).to_csv("numbered.csv")
    for name in ("sparse.npz", "half.pt", "bare.csv", "numbered.csv"):
        data, _ = read(name, "y.npy")
        assert data.labels == LABELS
        assert_allclose(sp.csr_array(data.features).toarray(), X, rtol=0.01)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("y.txt", "\n".join(LABELS)),
        ("y.txt", "\r\n".join(LABELS) + "\r\n\r\n"),
        ("y.csv", FRAME["fruit_kind"].to_csv(index=False)),
        ("y.csv", pd.Series(LABELS).to_csv(index=False)),
        ("y.csv", pd.Series(LABELS).to_csv()),
        ("y.csv", pd.DataFrame({"note": "x", "Label": LABELS}).to_csv(index=False, sep=";")),
    ],
)
def test_labels_come_in_every_form(name, content):
    np.save("X.npy", X)
    assert read("X.npy", save(name, content))[0].labels == LABELS


def test_a_new_table_format_needs_only_a_reader(monkeypatch):
    def read_lines(path, request, notes):
        return table.Table(path, ["label"], [[line[1:] for line in path.read_text().split()]])

    monkeypatch.setitem(formats.TABLE_READERS, ".marked", read_lines)
    np.save("X.npy", X[:3])
    assert read("X.npy", save("y.marked", "*a *b *a"))[0].labels == ["a", "b", "a"]


def test_an_empty_line_is_a_row_without_a_label():
    np.save("X.npy", X[:4])
    assert read("X.npy", save("y.txt", "a, b\n\nc\n\n"))[0].labels == ["a, b", "", "c", ""]


def read_joined(name, label_ids, ids=range(24), **options):
    FRAME.drop(columns="fruit_kind").assign(**{name: list(ids)}).to_csv("X.csv", index=False)
    labels = [LABELS[number % 24] for number in label_ids]
    pd.DataFrame({name: np.array(label_ids, float), "label": labels}).to_csv("y.csv", index=False)
    return read("X.csv", "y.csv", **options)


@pytest.mark.parametrize(("name", "named"), [("id", None), ("file", "file"), ("file", None)])
def test_two_tables_are_joined_by_their_ids(name, named):
    data, notes = read_joined(name, np.roll(range(24), 1), id_column=named)
    assert data.labels == LABELS
    assert_array_equal(data.features, X)
    assert f"by their ids, in {name!r}" in notes


def test_two_columns_that_could_join_get_a_warning():
    assert read_joined("id", range(24))[0].doubts == []
    labels = {"id": range(24), "item_id": np.roll(range(24), 1), "label": np.roll(LABELS, 1)}
    pd.DataFrame(labels).to_csv("y.csv", index=False)
    assert "'item_id' of y.csv holds the same ids" in read("X.csv", "y.csv")[0].doubts[0]
    data, _ = read("X.csv", "y.csv", id_column="item_id")
    assert (data.labels, data.doubts) == (LABELS, [])


@pytest.mark.parametrize(
    "form",
    ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%d.%m.%y", "%m/%d/%y", "%d-%b-%y", "%d/%m/%y %H:%M"],
)
def test_dates_in_many_spellings(form):
    days = pd.date_range("2024-05-20", periods=24, freq="9D")
    FRAME.assign(day=days.strftime(form)).to_csv("t.csv", index=False)
    assert read("t.csv", label_column="fruit_kind")[0].features.day.tolist() == days.tolist()


def test_nested_json_objects_become_columns():
    rows = [
        {"label": label, "a": {"b": {"c": x[0]}, "d": x[1]}}
        for label, x in zip(LABELS, X, strict=True)
    ]
    pd.DataFrame(rows).to_json("t.jsonl", orient="records", lines=True)
    data, _ = read("t.jsonl")
    assert data.feature_names == ["a.b.c", "a.d"]
    assert data.features.to_numpy() == pytest.approx(X[:, :2])


def test_ids_without_a_match_are_named():
    data, notes = read_joined("id", [99, *range(23, 1, -1)])
    assert data.labels == ["", "", *LABELS[2:]]
    assert "no label: '0', '1'." in notes
    assert "left out: '99'." in notes
    with pytest.raises(ValueError, match=r"Most ids don't match: X\.csv has '0'"):
        read_joined("id", range(22, 46))
    with pytest.raises(ValueError, match=r"y\.csv repeats the ids '5'"):
        read_joined("id", [5, *range(23)])
    with pytest.raises(ValueError, match=r"X\.csv repeats the ids '5'"):
        read_joined("id", range(24), ids=[5, *range(23)])


def test_a_join_by_position_is_said_aloud():
    np.save("X.npy", X)
    FRAME.assign(name=range(24), by="me").to_csv("y.csv")
    options = {"label_column": "fruit_kind", "id_column": "name", "source_column": "by"}
    data, notes = read("X.npy", "y.csv", **options)
    assert (data.labels, data.ids[3], data.sources[3]) == (LABELS, "3", "me")
    assert "by position" in notes
    np.savez("X.npz", X=X, name=np.arange(24)[::-1])
    assert read("X.npz", "y.csv", **options)[0].labels == LABELS[::-1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["X.npy"], "holds no labels"),
        (["y.npy", "X.npy"], "Did you mean it as LABELS"),
        (["X.npy", "X.npy"], "must hold 0, 1"),
        (["X.npy", "short.csv"], "X.npy has 24 rows, but short.csv has 23 labels"),
        (["two.npz", "y.npy"], r"'a \(24, 2\)', 'b \(24, 2\)'.*--feature-column"),
        (["X.npy", "absent.npy"], "absent.npy does not exist"),
        (["cut.npy", "y.npy"], "cut.npy is truncated"),
        (["X.npy", "cut.npy"], "cut.npy is truncated"),
        (["cut.csv.gz"], "cut.csv.gz: Compressed file ended"),
        (["bad.jsonl"], "Line 1 of bad.jsonl is not JSON"),
        (["t.xml"], "Save it as .csv"),
        *(([f"bad.{kind}"], f"bad.{kind}") for kind in ("npy", "pt", "safetensors", "pq", "xlsx")),
    ],
)
def test_a_fault_in_the_files_is_named(files, message):
    np.save("X.npy", X)
    np.save("y.npy", LABELS)
    save("cut.npy", Path("X.npy").read_bytes()[:-9])
    save("cut.csv.gz", gzip.compress(CLEAN.encode())[:-30])
    np.savez("two.npz", a=X, b=X)
    save("short.csv", "\n".join(["label", *LABELS[1:]]))
    if files[0].startswith(("bad", "t.")):
        save(files[0], "something else")
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        read(*files)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_objects_are_never_unpickled():
    objects = np.array([[MakesAFolder()] * 2])
    np.save("d.npy", objects)
    np.savez("d.npz", X=objects, y=[1])
    torch.save(MakesAFolder(), "d.pt")
    save("plain.npy", pickle.dumps(MakesAFolder()))
    for name in ("d.npy", "d.npz", "d.pt", "plain.npy"):
        with pytest.raises(ValueError, match=r"never loaded|not written by numpy"):
            read(name)
    assert not os.path.exists("unpickled")


def test_the_limits_are_applied_before_reading():
    # Sparse files, which take no room.
    for name, size in [("t.csv", dataset.MAX_CSV_BYTES), ("t.xlsx", dataset.MAX_XLSX_BYTES)]:
        os.truncate(save(name, ""), size + 1)
        with pytest.raises(ValueError, match="the limit for its format"):
            read(name)
    np.lib.format.open_memmap("X.npy", "w+", np.float16, (dataset.MAX_ROWS + 1, 2)).flush()
    with pytest.raises(ValueError, match="over 2,000,000 rows"):
        read("X.npy")
    with pytest.raises(ValueError, match=r"t\.csv has 10,001 classes; the limit is 10,000"):
        read_classes([str(row // 3) for row in range(30_003)], Request(Path("t.csv")), [])
    assert "10,000 classes" in dataset.LIMITS


def save_images(*names):
    for name in names:
        os.makedirs(os.path.dirname(name), exist_ok=True)
        Image.new("RGB", (4, 4)).save(name)


def test_a_folder_is_read_past_its_clutter():
    save_images("f/cat/10.png", "f/cat/2.JPG", "f/dog/old/1.webp", "f/loose.png", "f/.trash/1.png")
    for name in ("f/cat/Thumbs.db", "f/cat/._2.JPG", "f/dog/cut.jpg", "f/notes.pdf"):
        save(name, "no image")
    os.symlink("..", "f/cat/loop")
    data, notes = read("f")
    assert data.ids == ["cat/2.JPG", "cat/10.png", "dog/old/1.webp", "loose.png"]
    assert data.labels == ["cat", "cat", "dog", ""]
    assert "1 file of other kinds: 'notes.pdf'" in notes
    assert "1 unreadable image: 'dog/cut.jpg'" in notes


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        ("seg_train/cat seg_train/dog seg_test/cat", "cat dog cat"),
        ("training_set/training_set/cat eval/cat eval/dog", "cat cat dog"),
        ("TrainSet/cat TrainSet/dog test2017 val/cat", "cat dog - cat"),
        ("all/cat all/dog", "cat dog"),
        ("car/red train/red train/blue", "car train train"),
        ("train test_tube toy_train car", "train test_tube toy_train car"),
        ("cat/train cat/test dog/train", "cat cat dog"),
    ],
)
def test_splits_are_no_classes(folders, labels):
    names = [f"{folder}/1.png" for folder in folders.split()]
    save_images(*(f"f/{name}" for name in names))
    data, _ = read("f")
    assert [data.labels[data.ids.index(name)] or "-" for name in names] == labels.split()


def test_a_folder_without_classes_is_explained():
    save_images("f/train/1.png", "f/test/1.png", *(f"g/{a}/{b}/1.png" for a in "ab" for b in "xy"))
    for folder in "f", "f/train":
        with pytest.raises(ValueError, match="a subfolder of images for each class"):
            read(folder)
    assert "If those are the classes" in read("g")[0].doubts[0]


def test_a_table_may_name_images():
    save_images("f/in/1.png", "f/in/2.png")
    rows = "file,label\nin/1.png,a\nin\\2.png,b\nin/3.png,a\n"
    for files in [save("f/t.csv", rows)], ["f", save("t.csv", rows)]:
        data, notes = read(*files, image_column="file")
        assert (data.images[1], data.ids[0], data.empty_rows) == (
            Path("f/in/2.png"),
            "in/1.png",
            [2],
        )
        assert "1 unreadable image: 'in/3.png'" in notes
    with pytest.raises(ValueError, match="Give their folder as INPUT"):
        read("t.csv", image_column="file")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright_in_spite_of_a_mistyped_tag(orientation):
    tags = [(274, 3, 1, bytes([orientation])), (282, 2, 3, b"72")]
    picture = Image.fromarray(np.arange(72, dtype="u1").reshape(4, 6, 3))
    for name, n_tags in ("sound.png", 1), ("odd.png", 2):
        entries = b"".join(struct.pack("<HHI4s", *tag) for tag in tags[:n_tags])
        picture.save(name, exif=b"II*\0\x08\0\0\0" + bytes([n_tags, 0]) + entries + bytes(4))
    with Image.open("sound.png") as sound:
        assert_array_equal(open_image("odd.png", 0), ImageOps.exif_transpose(sound))


@pytest.mark.slow
@pytest.mark.parametrize("note", ["plain", "two\nlines, and more"])
def test_a_file_that_pandas_reads_in_threads_keeps_its_rows(note, tmp_path):
    numbers = np.arange(300_000)
    table = pd.DataFrame({"x": numbers / 7, "note": note, "label": numbers % 3})
    table["label"] = "00" + table.label.astype(str)
    table.to_csv(path := tmp_path / "t.csv", index=False)
    found = read_table(path, Request(path), [], has_features=True)
    assert found.texts("label") == table.label.tolist()
    assert found.texts("note") == table.note.tolist()
    np.testing.assert_allclose(found.column("x"), table.x)
