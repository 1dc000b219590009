"""The user's table with the cleaned labels, the moves of pictures, and tasks for Label Studio."""

import copy
import gzip
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest

from export_cases import (
    NAMES,
    annotation,
    noisy_table,
    read,
    save_label_studio,
    save_lines,
    save_pictures,
)
from sklearn_noisyT import Audit
from sklearn_noisyT._audit.writers.copies import copy_name, write_copy
from sklearn_noisyT._audit.writers.moves import moves_table
from sklearn_noisyT._utils.files import draft_folder

TABLE, TRUE = noisy_table()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_labels(data, labels):
    """Stand in for an audit's findings, whose fit would take longer than all else here."""
    names = data.tags.names if data.tags else sorted(set(data.labels) - {""})
    return SimpleNamespace(
        data=data,
        names=names,
        given=np.array(data.labels),
        best_labels=lambda: np.array(labels, dtype=object),
        review=SimpleNamespace(
            analysis=SimpleNamespace(names=names), is_verified=np.zeros(len(labels), dtype=bool)
        ),
    )


def give_back(files, labels, **options):
    data, _ = read(*files, **options)
    write_copy(with_labels(data, labels), name := Path(copy_name(data.original)))
    return name


@pytest.mark.parametrize(
    ("encoding", "before", "after"),
    [
        (
            "cp1252",
            'sep=;\r\nCafé\r\nx;label\r\n"007";a\r\n\r\n1,50;"b\nc";;\r\n2\r\nTotal;3\r\n',
            'sep=;\r\nCafé\r\nx;label;cleaned_label\r\n"007";a;"b\nc"\r\n\r\n1,50;"b\nc";a\r\n'
            "2;;'=new\r\nTotal;3;\r\n",
        ),
        (
            "utf-16",
            'label\tx\na\t"1\nb\t2\n\t3',
            'label\tx\tcleaned_label\na\t"1\t"b\nc"\nb\t2\ta\n\t3\t\'=new',
        ),
        (
            "utf-8-sig",
            "x,label\nr1,1,é\nr2,2,a\nr3,3,a\n",
            'x,label,cleaned_label\nr1,1,é,"b\nc"\nr2,2,a,a\nr3,3,a,\'=new\n',
        ),
    ],
    ids=["a spreadsheet's", "without quoting", "R's"],
)
def test_a_text_file_keeps_its_bytes(encoding, before, after):
    Path("t.csv").write_bytes(before.encode(encoding))
    assert give_back(["t.csv"], ["b\nc", "a", "=new"]).read_bytes() == after.encode(encoding)


def test_a_packed_file_without_a_header():
    Path("t.csv.gz").write_bytes(gzip.compress(b"1.5,-\n2.5,+\n"))
    name = give_back(["t.csv.gz"], ["+", "-"], label_column="column 2")
    assert (name.name, gzip.decompress(name.read_bytes())) == (
        "cleaned.csv.gz",
        b"1.5,-,+\n2.5,+,-\n",
    )


@pytest.mark.parametrize(
    ("given", "labels", "cleaned"),
    [
        ([1, 2, None], ["2", "7", ""], [2, 7, None]),
        (["1", "2", "2"], ["2", "1", "1"], ["2", "1", "1"]),
        ([["a"], ["b"], []], ["b", "a", "a"], [["b"], ["a"], ["a"]]),
        ([[1, 2], [2], []], ['["1"]', "[]", '["1", "2"]'], [[1], [], [1, 2]]),
    ],
)
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_the_new_column_has_the_type_of_the_labels(suffix, given, labels, cleaned):
    pa, pq = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    records = [{"id": 2**60 + n, "a": {"b": 0.5}, "label": one} for n, one in enumerate(given)]
    if suffix == "jsonl":
        name = give_back([save_lines("t.jsonl", records)], labels)
        found = list(map(json.loads, name.read_text().splitlines()))
    else:
        pq.write_table(pa.Table.from_pylist(records), "t.parquet")
        found = pq.read_table(give_back(["t.parquet"], labels)).to_pylist()
    assert found == [
        one | {"cleaned_label": new} for one, new in zip(records, cleaned, strict=True)
    ]


def test_a_workbook_keeps_its_sheets_and_formats():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Data")
    for row in (["Title"], ["x", "label"], [7, "a"], [], [8, "b"]):
        sheet.append(row)
    sheet["A3"].number_format = "000"
    book.save("t.xlsx")
    book = openpyxl.load_workbook(give_back(["t.xlsx"], ["b", "=1+1"]))
    cells = [cell.value for cell in book["Data"]["C"]]
    assert cells == [None, "cleaned_label", "b", None, "=1+1"]
    assert (book["Data"]["C5"].data_type, book["Data"]["A3"].number_format) == ("s", "000")
    assert book.worksheets[0]["A1"].value == "Read me"


def test_the_table_of_labels_is_given_back_in_its_own_order():
    Path("X.csv").write_text("id,x\n1,0.5\n2,0.7\n3,0.1\n")
    Path("y.csv").write_text("id,label\n3,a\n9,a\n1,b\n")
    name = give_back(["X.csv", "y.csv"], ["one", "two", "three"])
    assert name.read_text() == "id,label,cleaned_label\n3,a,three\n9,a,\n1,b,one\n"


@pytest.mark.models
def test_a_saved_hugging_face_data_set_loads_again():
    datasets = pytest.importorskip("datasets")
    whole = datasets.Dataset.from_dict({"x": [0.5, 1.5, 2.5], "label": [0, 1, -1]})
    whole = whole.cast_column("label", datasets.ClassLabel(names=["z", "y"]))
    datasets.DatasetDict(train=whole, hard=whole).save_to_disk("d")
    datasets.load_from_disk("d").map(lambda row: {"x": 0})  # which leaves caches there
    assert read("d")[0].splits == ["train"] * 3 + ["hard"] * 3
    cleaned = datasets.load_from_disk(give_back(["d"], ["z", "y", "", "y", "new", "z"]))
    assert cleaned["train"].to_dict() == whole.to_dict() | {"cleaned_label": [0, 1, -1]}
    assert cleaned["hard"].to_dict()["cleaned_label"] == [1, 2, 0]
    assert cleaned["train"].features["cleaned_label"].names == ["z", "y", "new"]


def test_each_task_of_label_studio_gets_its_consensus():
    tasks = [({}, [annotation(user, name) for user in range(3)]) for name in TRUE[:60]]
    tasks[0][1][0] = annotation(0, NAMES[TRUE[0] != NAMES][0])
    Audit(save_label_studio("JSON", [*tasks, ({}, [])]), out="out")
    cleaned = json.loads(Path("out/cleaned.json").read_bytes())
    assert [task["data"].pop("cleaned_label") for task in cleaned][:60] == TRUE[:60].tolist()
    assert cleaned == json.loads(Path("export.json").read_bytes())


@pytest.mark.slow
def test_a_folders_copy_is_renewed_and_never_read_as_data():
    TABLE.to_parquet("d", partition_cols=["label"])
    for _ in range(2):
        assert Audit("d", out="d/out").summary["n_rows"] == 300
    assert sorted(Path("d/out").glob("cleaned*")) == [Path("d/out/cleaned")]
    cleaned = pd.read_parquet("d/out/cleaned").merge(TABLE.assign(true=TRUE), on=["f0", "f1"])
    assert np.mean(cleaned.cleaned_label == cleaned.true) > 0.98


def test_the_copy_follows_the_answers_as_long_as_its_original_is_there():
    TABLE.to_csv("t.csv", index=False)
    Audit("t.csv", out="out", class_model=None)
    audit = Audit.load("out")
    audit.tell([0], ["new"])
    audit.save("out")
    cleaned = pd.read_csv("out/cleaned.csv")
    assert cleaned.pop("cleaned_label").tolist() == ["new", *audit.labels[1:]]
    assert cleaned.equals(pd.read_csv("t.csv"))
    again, _ = read("out/cleaned.csv", label_column="cleaned_label")
    assert (again.feature_names, again.original.new_column) == (list(TABLE)[:-1], "cleaned_label_2")

    before = Path("out/cleaned.csv").read_bytes()
    TABLE[::-1].to_csv("t.csv", index=False)
    audit.save("out")
    assert "t.csv has moved or changed" in str(audit)
    assert {file.name: file.read_bytes() for file in Path("out").glob("cleaned*")} == {
        "cleaned-outdated.csv": before
    }


def test_a_copy_that_fails_costs_no_other_result(monkeypatch):
    TABLE.to_excel("t.xlsx", index=False)
    monkeypatch.setattr(openpyxl.Workbook, "save", lambda *_: {}["style"])
    audit = Audit("t.xlsx", out="out", class_model=None)
    assert "There is no copy of t.xlsx with the cleaned labels: 'style'" in str(audit)
    assert Path("out/labels.csv").exists() and not list(Path("out").glob("cleaned*"))


def test_no_move_replaces_a_picture_or_leaves_the_folder():
    names = ["test/cat/1.png", "train/Dog/1.png", "train/cat/1.png", "train/cat/a/2.png"]
    save_pictures(*(f"f/{name}" for name in [*names, "train/loose.png"]))
    data, _ = read("f")
    data = replace(data, labels=[label.lower() for label in data.labels])
    wanted = dict(zip(names, ["../x", "dog", "dog", "dog"], strict=True))
    moves = moves_table(with_labels(data, [wanted.get(name, "cat") for name in data.ids]))
    assert dict(zip(moves["from"], moves["to"], strict=True)) == {
        "test/cat/1.png": "test/_._x/1.png",
        "train/cat/1.png": "train/Dog/1-2.png",
        "train/cat/a/2.png": "train/Dog/a/2.png",
        "train/loose.png": "train/cat/loose.png",
    }


@pytest.fixture(scope="module")
def first_audit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    table = TABLE.assign(id=[f"0{row}" for row in range(300)])
    table.replace({"label": {"login": "<$5>"}}).to_csv(folder / "t.csv", index=False)
    Audit(folder / "t.csv", out=folder / "out", class_model=None)
    return folder


def test_the_setup_for_label_studio_shows_what_the_tasks_have(first_audit):
    tasks = json.loads((first_audit / "out/label_studio_tasks.json").read_bytes())
    asked = pd.read_csv(first_audit / "out/review.csv").row.tolist()
    assert [task["data"]["row"] for task in tasks] == asked
    view = ElementTree.parse(first_audit / "out/label_studio_config.xml")
    assert view.find("Text").get("value") == "$cells"
    assert f"f0: {TABLE.f0[asked[0]]}" in tasks[0]["data"]["cells"]
    choices = {choice.get("alias"): choice.get("value") for choice in view.iter("Choice")}
    assert list(choices) == ["<$5>", "billing", "shipping", "?"]
    assert "$" not in choices["<$5>"]


@pytest.mark.parametrize("form", ["JSON", "JSON-MIN", "CSV"])
def test_label_studios_export_gives_the_answers(form, first_audit):
    def by(user, label, second=0):
        return annotation(user, label, name="true_label", second=second)

    tasks = json.loads((first_audit / "out/label_studio_tasks.json").read_bytes())
    rows, true = [task["data"]["row"] for task in tasks], np.where(TRUE == "login", "<$5>", TRUE)
    done = [(task["data"], [by(1, true[row])]) for task, row in zip(tasks, rows, strict=True)]
    done[0][1].append(by(1, "a later answer", second=9))
    done[1][1].append(by(2, "another opinion"))
    done[2][1][0] = by(1, "?")
    done[-1][1].clear()
    audit = Audit(first_audit / "t.csv", verified=save_label_studio(form, done), class_model=None)
    summary, verified = audit.summary, audit.table.query("verified").label.to_dict()
    assert verified == {row: true[row] for row in rows[3:-1]} | {rows[0]: "a later answer"}
    assert (summary["n_disputed"], summary["n_cannot_tell"]) == (1, 1)
    assert summary["has_guarantee"]

    other = copy.deepcopy(done)
    other[5][0]["item_id"] = "elsewhere"
    with pytest.raises(ValueError, match="belongs to other data"):
        Audit(first_audit / "t.csv", verified=save_label_studio(form, other))


def test_a_killed_runs_drafts_go_and_a_running_ones_stay():
    code = (
        "import os, pathlib; from sklearn_noisyT._utils.files import draft_folder\n"
        "with draft_folder(pathlib.Path()) as d: (d / 'half').touch(); os._exit(9)"
    )
    subprocess.run([sys.executable, "-c", code], check=False)
    assert len(os.listdir()) == 1
    os.mkdir(".noisyt-my notes")
    with draft_folder(Path()) as first, draft_folder(Path()) as second:
        assert set(os.listdir()) == {first.name, second.name, ".noisyt-my notes"}
    assert os.listdir() == [".noisyt-my notes"]
