"""What is read from the exports of labelling tools and of data libraries."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from export_cases import (
    NAMES,
    annotation,
    noisy_table,
    picture,
    read,
    save_label_studio,
    save_lines,
    save_pictures,
)
from sklearn_noisyT._audit.analysis import prepare
from sklearn_noisyT._audit.dataset import Request
from sklearn_noisyT._audit.pictures import Pictures

TABLE = noisy_table(24)[0]
LABELS, FEATURES = TABLE.label.tolist(), list(TABLE)[:-1]
TEXTS = [f"The parcel with the number {row} never came" for row in range(24)]
FORMS = ["JSON", "JSON-MIN", "CSV"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_label_studios_annotations_are_votes(form):
    skipped = annotation(3, "login", was_cancelled=True)
    tasks = [
        ({"body": text}, [annotation(1, label), annotation(2, "billing"), skipped])
        for text, label in zip(TEXTS, LABELS, strict=True)
    ]
    data, notes = read(save_label_studio(form, [*tasks, ({"body": "Nobody has seen this"}, [])]))
    assert data.are_votes
    assert (data.labels[:-1:2], data.labels[1::2], data.labels[-1]) == (
        LABELS,
        ["billing"] * 24,
        "",
    )
    assert (data.ids[:3], data.sources[:3]) == (["501", "501", "502"], ["1", "2", "1"])
    assert data.texts[:-1:2] == TEXTS
    assert "--label-column 'topic'" in notes


@pytest.mark.parametrize("form", FORMS)
def test_label_studios_own_columns_are_no_features(form):
    rows = TABLE[FEATURES].to_dict("records")
    tasks = [(row, [annotation(1, label)]) for row, label in zip(rows, LABELS, strict=True)]
    data, _ = read(save_label_studio(form, tasks))
    assert (data.labels, data.are_votes, data.ids[0]) == (LABELS, False, "501")
    assert data.features.equals(TABLE[FEATURES])


@pytest.mark.parametrize("form", FORMS)
def test_several_choices_in_label_studio_are_tags(form):
    tasks = [({"text": TEXTS[row]}, [annotation(1, *NAMES[: row % 3 + 1])]) for row in range(24)]
    data, _ = read(save_label_studio(form, tasks))
    assert data.tags.names == NAMES.tolist()
    assert data.labels[:2] == ['["billing"]', '["billing", "login"]']


def test_an_export_is_joined_on_the_users_id_and_not_on_its_tasks():
    TABLE[FEATURES].assign(item_id=range(501, 525)).to_csv("X.csv", index=False)
    tasks = [({"item_id": 501 + row}, [annotation(1, LABELS[row])]) for row in range(24)]
    assert read("X.csv", save_label_studio("JSON", tasks[::-1]))[0].labels == LABELS


def test_label_studios_other_results():
    def task(row, value, **data):
        return data, [annotation(1, result=[{"from_name": "label", "value": value}])]

    tasks = [
        task(row, {"taxonomy": [["a", str(row % 2)]]}, id=row, label="old") for row in range(9)
    ]
    data, _ = read(save_label_studio("JSON", tasks))
    assert (data.labels[:2], data.ids[:2]) == (["a / 0", "a / 1"], ["0", "1"])
    spans = [task(row, {"start": 0, "end": 3, "labels": ["a"]}, text="abc") for row in range(9)]
    with pytest.raises(ValueError, match="spans or nested labels"):
        read(save_label_studio("JSON", spans))


@pytest.mark.parametrize(
    "address",
    [
        "/data/upload/7/0a1b2c3d-{}",
        "/data/local-files/?d=shots/{}",
        "s3://bucket/2024/{}",
        "https://example.org/shots/{}?signature=1",
    ],
)
def test_a_pictures_address_leads_to_its_file(address):
    save_pictures("f/a b.png", "f/c.png")
    cells = [address.format(name) for name in ("a%20b.png", "c.png")]
    tasks = [({"image": cell}, [annotation(1, cell[-6])]) for cell in cells]
    data, _ = read("f", save_label_studio("JSON", tasks), image_column="image")
    assert data.images == [Path("f/a b.png"), Path("f/c.png")]


def test_two_addresses_never_lead_to_one_file():
    save_pictures("f/1.png")
    Path("t.csv").write_text("image,label\ns3://b/cat/1.png,cat\ns3://b/dog/1.png,dog\n")
    with pytest.raises(ValueError, match="are not in"):
        read("f", "t.csv", image_column="image")


def doccano(labels):
    return [
        {"id": row, "text": TEXTS[row], "label": [label] if label else [], "Comments": []}
        for row, label in enumerate(labels)
    ]


def test_doccanos_lists_of_one_or_none():
    data, _ = read(save_lines("all.jsonl", doccano(["", *LABELS[1:]])))
    assert (data.labels, data.tags, data.texts) == (["", *LABELS[1:]], None, TEXTS)
    assert read("all.jsonl", tag_separator=",")[0].labels[0] == "[]"


def test_doccanos_file_for_each_member_is_votes():
    os.mkdir("d")
    save_lines("d/a.jsonl", doccano(LABELS))
    save_lines("d/b.jsonl", doccano(LABELS[::-1]))
    data, _ = read("d")
    assert (data.are_votes, data.labels) == (True, LABELS + LABELS[::-1])
    assert data.sources == ["a"] * 24 + ["b"] * 24


@pytest.mark.parametrize("has_task_ids", [False, True])
def test_tolokas_results(has_task_ids):
    items = np.arange(24) // 3
    table = pd.DataFrame(
        {
            "INPUT:size": items * 1.5,
            "OUTPUT:result": ["01", "02"] * 12,
            "OUTPUT:is_blurry": ["true", "false", "false"] * 8,
            "GOLDEN:result": np.where(items == 0, "01", ""),
            "HINT:text": "",
            "ASSIGNMENT:task_id": items,
            "ASSIGNMENT:worker_id": list("abc") * 8,
            "ASSIGNMENT:status": ["APPROVED"] * 23 + ["REJECTED"],
        }
    )
    table = table if has_task_ids else table.drop(columns="ASSIGNMENT:task_id")
    table.to_csv("t.tsv", sep="\t", index=False)
    data, notes = read("t.tsv")
    assert (data.are_votes, data.feature_names) == (True, ["INPUT:size"])
    assert data.labels == [*table["OUTPUT:result"][:-1], ""]
    assert pd.factorize(pd.Series(data.ids))[0].tolist() == items.tolist()
    assert "1 answer that you rejected" in notes


@pytest.mark.parametrize("is_form", [False, True])
def test_mechanical_turks_results(is_form):
    table = pd.DataFrame({"HITId": np.arange(24) // 3, "WorkerId": list("abc") * 8})
    table["WorkTimeInSeconds"], table["Input.text"] = range(24), np.repeat(TEXTS[:8], 3)
    if is_form:
        table["Answer.taskAnswers"] = [json.dumps([{"kind": {"label": one}}]) for one in LABELS]
    else:
        table["Answer.kind"], table["Answer.comment"] = LABELS, ["hard"] + [""] * 23
    # The rows lack the cells of the last two columns.
    Path("t.csv").write_text(table.to_csv(index=False).replace("\n", ",Approve,Reject\n", 1)[:-1])
    data, _ = read("t.csv")
    assert (data.are_votes, data.labels, data.texts[3]) == (True, LABELS, TEXTS[1])


def test_an_export_that_went_through_a_spreadsheet():
    rows = [f"H{row // 3},{row % 3},{row // 3}.5,{LABELS[row]}" for row in range(24)]
    Path("t.csv").write_text("\n".join(["HIT ID,worker_id,input.x,ANSWER.kind", ",,-,", *rows, ""]))
    data, _ = read("t.csv")
    assert (data.are_votes, data.labels, data.feature_names) == (True, LABELS, ["Input.x"])
    assert data.original.rows.tolist() == [-1, *range(24)]


def test_an_export_with_two_questions_asks_which():
    table = pd.DataFrame({"HITId": range(24), "WorkerId": "a", "Input.x": TABLE.f0})
    table.assign(**{"Answer.a": LABELS, "Answer.b": LABELS[::-1]}).to_csv("t.csv", index=False)
    with pytest.raises(ValueError, match=r"--label-column.*'Answer\.a', 'Answer\.b'\.$"):
        read("t.csv")
    assert read("t.csv", label_column="Answer.b")[0].feature_names == ["Input.x"]


def test_ground_truths_manifest():
    records = [
        {"source": text, "job": 0, "job-metadata": {"class-name": label, "confidence": 0.9}}
        for text, label in zip(TEXTS, LABELS, strict=True)
    ]
    data, _ = read(save_lines("output.manifest", records))
    assert (data.labels, data.texts) == (LABELS, TEXTS)
    records = [
        {"source": "a", "job": codes, "job-metadata": {"class-map": {n: NAMES[n] for n in codes}}}
        for codes in ([0, 2], [1])
    ]
    data, _ = read(save_lines("output.manifest", records))
    assert data.labels == ['["billing", "shipping"]', '["login"]']


@pytest.mark.parametrize("form", ["{}", '{{"version": 1, "data": {}}}'])
def test_a_json_array(form):
    Path("t.json").write_text(form.format(TABLE.to_json(orient="records", indent=1)))
    data, _ = read("t.json")
    assert data.labels == LABELS
    assert data.features.equals(TABLE[FEATURES])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.to_json(), "orient='records'"),
        ("[1, 2]", "an object for each row"),
        ('[\n{"label": 1},\n{"lab', "Line 3 of t.json is not JSON"),
        ('{"label": 1}\n\n{"lab', "Line 3 of t.json is not JSON"),
        ('{"label": 1}\n[2]\n', "Line 2 of t.json must hold one object"),
    ],
)
def test_json_that_is_no_table(content, message):
    Path("t.json").write_text(content)
    with pytest.raises(ValueError, match=message):
        read("t.json")


def hub_table(codes, names=("z", "y")):
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
    cells = [{"bytes": picture(10 * row), "path": None} for row in range(len(codes))]
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"image": cells, "label": codes}, metadata=about)


def test_a_hub_data_set_has_its_names_splits_and_pictures():
    os.makedirs("d/data")
    pq.write_table(hub_table([0, 1, 1]), "d/data/train-00000-of-00001.parquet")
    pq.write_table(hub_table([-1, 0], ["y", "z"]), "d/data/hard-00000-of-00001.parquet")
    Path("d/README.md").write_text("")
    data, _ = read("d")
    assert (data.labels, data.splits) == (["", *"yzyy"], ["hard"] * 2 + ["train"] * 3)

    stored = data.take([4, 1]).images.to_plain()
    assert [one.getpixel((0, 0))[0] for one in Pictures.from_plain(stored)] == [20, 10]
    pq.write_table(hub_table([0, 0, 0, 0]), "d/data/hard-00000-of-00001.parquet")
    assert list(Pictures.from_plain(stored)) == [None, None]


def test_faults_in_a_hub_data_set():
    table = hub_table([0, 1])
    cells = pa.array([{"bytes": b"cut", "path": None}, table["image"][1].as_py()])
    pq.write_table(table.set_column(0, "image", cells), "t.parquet")
    assert read("t.parquet")[0].empty_rows == [0]
    pq.write_table(hub_table([0, 2]), "t.parquet")
    with pytest.raises(ValueError, match="has the class 2, but its ClassLabel"):
        read("t.parquet")


@pytest.mark.skipif(pl.__version__.startswith(("1.0.", "1.1.")), reason="needs partition_by")
def test_a_folder_that_polars_partitioned():
    table = TABLE.assign(label=np.arange(24) % 3, part=["a/b", "007"] * 12)
    pl.from_pandas(table).write_parquet("d", partition_by=["label", "part"])
    data, _ = read("d", id_column="f0", source_column="part")
    found = zip(map(float, data.ids), map(int, data.labels), data.sources, strict=True)
    assert sorted(found) == sorted(zip(table.f0, table.label, table.part, strict=True))


@pytest.mark.parametrize(
    ("mark", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_that_keeps_its_earlier_versions_is_refused(mark, kind):
    TABLE.to_parquet("d", partition_cols=["label"])
    Path("d", mark).parent.mkdir()
    Path("d", mark).write_text("{}")
    for folder in (".", "d", "d/label=login"):
        with pytest.raises(ValueError, match=f"{kind} format.*current version"):
            read(folder)


def test_a_folder_with_a_file_for_each_split():
    os.mkdir("d")
    TABLE[:20].to_csv("d/a.csv", index=False)
    TABLE[20:].to_csv("d/b.csv", index=False)
    with pytest.raises(ValueError, match="Give one of them as INPUT"):
        read("d")
    os.rename("d/a.csv", "d/train.csv")
    TABLE[FEATURES][20:].to_csv("d/test.csv", index=False)
    data, _ = read("d")
    assert (data.labels, data.splits) == ([""] * 4 + LABELS[:20], ["test"] * 4 + ["train"] * 20)
    assert data.features.f0.tolist() == np.roll(TABLE.f0, 4).tolist()


def copy_name(source, number):
    return f"{source}_jpg.rf.{number:032x}.jpg"


@pytest.mark.parametrize("has_table", [False, True])
def test_roboflows_folders(has_table):
    rows = [
        ("test", "b", "Unlabeled"),
        *(("train", "a", "cat"), ("train", "a", "cat"), ("train", "a", "dog")),
        ("valid", "c", "dog"),
    ]
    for number, (split, source, label) in enumerate(rows):
        save_pictures(Path("d", split, "" if has_table else label, copy_name(source, number)))
        if has_table:
            file, classes = Path("d", split, "_classes.csv"), ["Unlabeled", "cat", "dog"]
            start = file.read_text() if file.exists() else ", ".join(["filename", *classes])
            marks = [str(int(label == name)) for name in classes]
            file.write_text(f"{start}\n{', '.join([copy_name(source, number), *marks])}")
    data, _ = read("d")
    assert (data.labels, data.tags) == (["", "cat", "cat", "dog", "dog"], None)
    assert data.splits == [split for split, _, _ in rows]
    assert pd.factorize(pd.Series(data.groups))[0].tolist() == [0, 1, 1, 2, 3]


def test_roboflows_tags():
    save_pictures("d/train/a.jpg", "d/train/b.jpg")
    Path("d/train/_classes.csv").write_text("filename, cat, dog\na.jpg, 1, 1\nb.jpg, 0, 1\n")
    assert read("d")[0].labels == ['["cat", "dog"]', '["dog"]']


def as_items(table):
    table.to_csv("t.csv", index=False)
    options = {"id_column": "item", "source_column": "who"}
    return prepare(read("t.csv", **options)[0], Request(Path("t.csv"), **options), [])


def test_further_answers_and_control_columns_of_any_platform_are_no_features():
    rng, items = np.random.default_rng(0), np.arange(120) // 3
    votes = pd.DataFrame(rng.random((120, 5)) < 0.5).add_prefix("box")
    votes = votes.assign(item=items, who=list("abc") * 40, label=NAMES[items % 3])
    size = np.where(items == 7, np.nan, items % 7)
    found = as_items(votes.assign(known=votes.label.where(items < 12), size=size))
    assert (len(found.used), found.data.feature_names) == (40, ["size"])
    # Where labels have nothing to do with the id, the rows are visits, say, with their symptoms.
    assert as_items(votes.assign(label=rng.choice(NAMES, 120))).votes is None
