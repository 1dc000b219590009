"""What ``noisyt audit`` reads from files as people save them."""

import os
import pickle
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import safetensors.torch
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from sklearn_noisyT._cli import dataset
from sklearn_noisyT._cli.categories import read_classes
from sklearn_noisyT._cli.dataset import Request
from sklearn_noisyT._cli.readers import table
from sklearn_noisyT._cli.readers.inputs import read_dataset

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
    request = Request(Path(name), Path("out"), labels and Path(labels), **options)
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
    "totals": CLEAN + "Total,12.5,\n",
    "pandas index": FRAME.to_csv(),
    "R row names": FRAME.to_csv(index_label=False),
    "shuffled counter": FRAME.assign(n=np.arange(24) * 7 % 24).to_csv(index=False),
    "id": FRAME.assign(FarmID=[3, 8] * 12).to_csv(index=False),
    "label codes": FRAME.assign(code=[3, 1, 0, 2] * 6).to_csv(index=False),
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
    for part in ["1252", "Row 3 was", "id: 'id'", "numeric: 'colour'", "1 missing number in 'w"]:
        assert part in notes
    assert data.features[3, 0] == frame["width"].median()
    assert (data.ids[0], data.spreadsheet_rows[0], data.empty_rows) == ("100", 4, [5])


def test_columns_can_be_chosen_and_ignored():
    save("t.csv", FRAME.assign(year=range(2000, 2024), ripe=[True, False] * 12).to_csv(index=False))
    data, _ = read("t.csv", label_column="fruit_kind", feature_column=["YEAR", "ripe"])
    assert data.features[:2].tolist() == [[2000, 1], [2001, 0]]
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
        (CLEAN.replace("café", "яблоко").encode("cp1251"), "Line 5 .* --encoding"),
        (CLEAN.encode() + b"1,2,caf\xe9\n", "Line 26 of t.csv is not utf-8"),
        ("note,fruit_kind\nred,a\ngreen,b\n", "no numeric features.*--text-column"),
        (b"PK\x03\x04rest", "not a text file"),
    ],
)
def test_a_fault_in_a_table_is_named(content, message):
    with pytest.raises(ValueError, match=message):
        read(save("t.csv", content), label_column="fruit_kind")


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
    classes = read_classes(typed, ["?"], notes)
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
    def read_lines(path):
        return table.Table(path, ["label"], [[line[1:] for line in path.read_text().split()]])

    monkeypatch.setitem(table.TABLE_READERS, ".marked", read_lines)
    np.save("X.npy", X[:3])
    assert read("X.npy", save("y.marked", "*a *b *a"))[0].labels == ["a", "b", "a"]


def test_an_empty_line_is_a_row_without_a_label():
    np.save("X.npy", X[:4])
    assert read("X.npy", save("y.txt", "a, b\n\nc\n\n"))[0].labels == ["a, b", "", "c", ""]


def test_two_tables_are_matched_by_their_ids():
    frame = FRAME.assign(id=[f"f{row}" for row in range(24)])
    frame.drop(columns="fruit_kind").to_csv("X.csv", index=False)
    frame[["id", "fruit_kind"]][::-1].to_csv("y.csv", index=False)
    assert read("X.csv", "y.csv")[0].labels == LABELS


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["X.npy"], "holds no labels"),
        (["y.npy", "X.npy"], "Did you mean it as LABELS"),
        (["X.npy", "X.npy"], "one-hot"),
        (["X.npy", "short.csv"], "X.npy has 24 rows, but short.csv has 23 labels"),
        (["two.npz", "y.npy"], r"'a \(24, 2\)', 'b \(24, 2\)'.*--feature-column"),
        (["X.npy", "absent.npy"], "absent.npy does not exist"),
        (["t.json"], "Save it as .csv"),
        *(([f"bad.{kind}"], f"bad.{kind}") for kind in ("npy", "pt", "safetensors", "pq", "xlsx")),
    ],
)
def test_a_fault_in_the_files_is_named(files, message):
    np.save("X.npy", X)
    np.save("y.npy", LABELS)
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
    with pytest.raises(ValueError, match="1,001 classes"):
        read_classes([str(row // 3) for row in range(3003)], [], [])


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


def test_a_folder_without_classes_is_explained():
    save_images("f/train/cat/1.png", "f/test/cat/1.png")
    with pytest.raises(ValueError, match="Audit one of them"):
        read("f")
    with pytest.raises(ValueError, match="a subfolder of images for each class"):
        read("f/train/cat")
