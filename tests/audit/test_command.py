"""``noisyt audit``, from its arguments to its files."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

from sklearn_noisyT._audit.arguments import origin_of_files
from sklearn_noisyT._audit.dataset import FIXED_NAMES, Request
from sklearn_noisyT._audit.writers.outputs import Destination, write_results
from sklearn_noisyT._cli import main

FILES = [
    *("audit_record.sqlite", "audit_state.npz"),
    *("cleaned.csv", "duplicates.csv", "label_issues.csv"),
    *(
        "label_studio_config.xml",
        "label_studio_tasks.json",
        "labels.csv",
        "outliers.csv",
        "report.html",
        "review.csv",
    ),
    *("summary.json", "transition_matrix.csv"),
]
X, TRUE = make_blobs(600, n_features=6, centers=3, random_state=0)
CARELESS = np.arange(600) % 2 == 0
WRONG = (TRUE == 0) & CARELESS & (np.arange(600) % 3 > 0)


def save_table(names=("9", "10", "A"), path="t.csv", **columns):
    labels = np.array(names)[TRUE + WRONG]
    frame = pd.DataFrame(X).assign(label=labels, id=[f"item {row}" for row in range(600)])
    frame.assign(**columns).to_csv(path, index=False)


def audit(*arguments):
    return main(["audit", *arguments] + ([] if "--out" in arguments else ["--out", "out"]))


def contents(folder="out"):
    return {file.name: file.read_bytes() for file in sorted(Path(folder).iterdir())}


def read_csv(name):
    with Path("out", name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def summary():
    return json.loads(Path("out/summary.json").read_bytes())


@pytest.fixture(autouse=True)
def in_folder_with_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_table()


def test_the_planted_noise_is_found(capsys):
    save_table(team=np.where(CARELESS, "night", "day"))
    assert audit("t.csv", "--source-column", "team") == 0
    assert list(contents()) == FILES
    rate = WRONG.sum() / 200

    header, *rows = read_csv("transition_matrix.csv")
    assert header[1:] == [row[0] for row in rows] == ["9", "10", "A"]
    expected = [[1 - rate, rate, 0], [0, 1, 0], [0, 0, 1]]
    assert_allclose(np.array(rows)[:, 1:].astype(float), expected, atol=0.02)

    issues = pd.read_csv("out/label_issues.csv")
    assert sorted(issues.row) == np.flatnonzero(WRONG).tolist()
    assert issues.id.tolist() == [f"item {row}" for row in issues.row]
    assert issues.spreadsheet_row.equals(issues.row + 2)
    assert (set(issues.given_label), set(issues.suggested_label)) == ({10}, {9})
    assert issues.probability.is_monotonic_decreasing

    found = summary()
    assert found["format_version"] == 1
    assert found["noise_rate"] == pytest.approx(WRONG.mean(), abs=0.01)
    assert [source["name"] for source in found["sources"]] == ["night", "day"]
    assert found["sources"][0]["noise_rate"] == pytest.approx(2 * WRONG.mean(), abs=0.02)
    assert found["confused_pairs"][0]["n_rows"] == pytest.approx(WRONG.sum(), abs=3)
    labels = pd.read_csv("out/labels.csv", dtype=str, keep_default_na=False)
    assert labels.label.tolist() == np.array(found["classes"])[TRUE].tolist()
    assert "of '9' is labelled '10'" in capsys.readouterr().out


def test_rows_without_a_label_or_features_keep_the_others_numbers():
    frame = pd.read_csv("t.csv", dtype=str, keep_default_na=False)
    frame.loc[:49, "label"], frame.iloc[50:60, :6] = "", ""
    frame.to_csv("t.csv", index=False)
    audit("t.csv")
    assert (summary()["n_rows"], summary()["n_unlabeled"]) == (590, 50)
    flagged = sorted(int(row[0]) for row in read_csv("label_issues.csv")[1:])
    assert flagged == [row for row in np.flatnonzero(WRONG) if row >= 60]


def test_no_cell_is_a_formula():
    ids = [f"{start}{row}" for row, start in enumerate(["+A", "-A", "@A", "\t=", "a;=B"] * 120)]
    save_table(("=1+1", "-1", "é"), id=ids)
    audit("t.csv")
    assert read_csv("transition_matrix.csv")[0] == ["true_class", "-1", "'=1+1", "é"]
    assert contents()["transition_matrix.csv"].startswith(b"\xef\xbb\xbf")
    rows = read_csv("label_issues.csv")[1:]
    assert {row[1].rstrip("0123456789") for row in rows} == {
        *("'+A", "'-A", "'@A", "'\t'=", "a;'=B")
    }


def test_a_doubt_is_a_line_of_the_summary(capsys):
    save_table(label=np.random.default_rng(0).choice(["a", "b"], 600))
    assert audit("t.csv") == 0
    assert "say little or nothing" in summary()["warnings"][0]
    said = capsys.readouterr().out
    assert "Warning: The estimate is unreliable" in said
    assert "%" not in said
    assert len(read_csv("label_issues.csv")) == 1
    labels = pd.read_csv("out/labels.csv")
    assert labels.label.equals(labels.given_label)
    assert labels.probability.isna().all()


@pytest.mark.slow
def test_a_second_run_gives_the_same_files_in_any_locale():
    save_table(("猫", "é", "c"))
    audit("t.csv")
    first = contents()
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    code = (
        "import sys; from sklearn_noisyT._cli import main; status = main(sys.argv[1:]);"
        "sys.exit(status or 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, "audit", "t.csv", "--out", "out"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert contents() == first


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sklearn_noisyT", "audit", "--help"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "2,000,000 rows" in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv does not exist"),
        (["t.csv", "--label-column", "id"], "Is it an id column?"),
        (["t.csv", "--text-column", "id", "--label-column", "id"], "must all differ"),
        (["t.csv", "--seed=-1"], "--seed must be"),
        (["t.csv", "--device", "gpu"], "device must be"),
        (["t.csv", "--model", "any"], "need images or a --text-column"),
        (["t.csv", "--out", "t.csv/results"], "t.csv is a file"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(arguments, message, capsys):
    assert audit(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert os.listdir() == ["t.csv"]


def test_a_wrong_argument_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["audit", "t.csv"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "--out" in line


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES[1:])
def test_an_edited_result_is_replaced_only_on_request(name, capsys):
    audit("t.csv")
    original = contents()
    Path("out", name).write_bytes(original[name].replace(b"10", b"11", 1) + b"\n")
    edited = contents()
    assert audit("t.csv") == 1
    assert f"{name} was edited" in capsys.readouterr().err
    assert contents() == edited
    assert audit("t.csv", "--overwrite") == 0
    if name not in FIXED_NAMES:  # which may hold a person's work
        assert (contents()[name], contents()[name.replace(".", "-2.")]) == (
            edited[name],
            original[name],
        )
    elif name == "label_issues.csv":
        assert contents()[name] == original[name]
        assert contents()["label_issues-edited.csv"] == edited[name]
    else:
        assert contents() == original


def test_other_peoples_files_and_other_audits_are_kept(capsys):
    table = Path("t.csv").read_bytes()
    assert audit("t.csv", "--out", ".") == 0
    save_table(path="u.csv")
    before = contents(".")
    assert before["t.csv"] == table
    assert audit("u.csv", "--out", ".") == 1
    assert audit("label_issues.csv", "--out", ".", "--overwrite") == 1
    Path("summary.json").write_text("[]")
    assert audit("t.csv", "--out", ".") == 1
    other, own_input, foreign = capsys.readouterr().err.splitlines()
    assert "audit of other labels" in other
    assert "is an input" in own_input
    assert "not from an audit" in foreign
    assert contents(".") == {**before, "summary.json": b"[]"}


def test_a_failed_write_leaves_the_earlier_results(monkeypatch, capsys):
    audit("t.csv")
    before, calls = contents(), []

    def fill_disk(descriptor):
        calls.append(descriptor)
        if len(calls) == 3:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fill_disk)
    assert audit("t.csv", "--seed", "1") == 1
    assert (
        f"No space left on device: {str(Path('out/label_issues.csv'))!r}" in capsys.readouterr().err
    )
    assert contents() == before


def test_a_file_of_the_users_with_a_new_results_name_is_kept():
    np.save("X.npy", X)
    pd.DataFrame({"label": TRUE}).to_csv("labels.csv", index=False)
    before = Path("labels.csv").read_bytes()
    assert (
        audit("X.npy", "labels.csv", "--out", ".")
        == audit("X.npy", "labels.csv", "--out", ".")
        == 0
    )
    assert Path("labels.csv").read_bytes() == before
    assert [file.name for file in Path().glob("labels-*")] == ["labels-2.csv"]


@pytest.mark.slow
def test_results_from_before_the_review_files_are_replaced():
    audit("t.csv")
    earlier = {key: value for key, value in summary().items() if key not in ("files", "checksums")}
    files = {name: contents()[name] for name in FIXED_NAMES[:3]}
    shutil.rmtree("out")
    os.mkdir("out")
    origin = origin_of_files(Request(Path("t.csv")))
    write_results(Destination(Path("out"), False, origin), earlier, files, {})
    assert audit("t.csv") == 0
    assert list(contents()) == FILES


def test_outliers_and_near_duplicates_are_found():
    rng = np.random.default_rng(0)
    odd = X.mean(axis=0) + rng.normal(0, 25, (4, 6))
    twins = [X[10], X[20] + rng.normal(0, 0.01, 6), X[30] + rng.normal(0, 0.01, 6)]
    labels = [*TRUE, 0, 1, 2, -1, (TRUE[10] + 1) % 3, (TRUE[20] + 1) % 3, TRUE[30]]
    np.savez("d.npz", X=np.vstack([X, odd, twins]), y=labels)
    audit("d.npz", "--unlabeled=-1")
    outliers = pd.read_csv("out/outliers.csv")
    assert sorted(outliers.row[:4]) == [600, 601, 602, 603]
    assert len(outliers) < 30
    assert outliers.distance.is_monotonic_decreasing
    assert summary()["near_duplicates"] == [[10, 604], [20, 605]]


@pytest.mark.parametrize("decimals", [0, 6])
def test_rows_that_are_close_by_chance_are_no_duplicates(decimals):
    rng = np.random.default_rng(0)
    true = rng.integers(2, size=2000)
    points = (rng.normal(size=(2000, 2)) + 3 * true[:, None]).round(decimals)
    np.savez("d.npz", X=points, y=true ^ (rng.random(2000) < 0.2))
    audit("d.npz")
    assert summary()["near_duplicates"] == []


@pytest.mark.slow
def test_more_than_a_thousand_classes():
    points, true = make_blobs(4404, n_features=16, centers=1101, cluster_std=0.3, random_state=0)
    np.savez("d.npz", X=points, y=true)
    assert audit("d.npz") == 0
    matrix = pd.read_csv("out/transition_matrix.csv", index_col=0)
    assert_allclose(matrix.sum(axis=1), np.ones(1101), atol=1e-3)
