"""``Audit`` in Python."""

import copy
import html
import json
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from samples import (
    NAMES,
    allow_doubts,
    hidden_noise,
    many_classes,
    noisy_blobs,
    noisy_texts,
    orders,
    text_model,
)
from sklearn_noisyT import Audit, HOCTransitionEstimator, UnreliableEstimateWarning
from sklearn_noisyT._estimate import refined

X, TRUE, NOISY = noisy_blobs(600)
TABLE = pd.DataFrame(X).add_prefix("f").assign(label=NOISY)


@pytest.fixture(scope="module")
def unchecked():
    return Audit(X, NOISY)


@pytest.fixture
def audit(unchecked):
    return copy.deepcopy(unchecked)


def answer(audit, true, n):
    rows = audit.ask(n)
    audit.tell(rows, true[rows])
    return rows


def hugging_face(table):
    return pytest.importorskip("datasets").Dataset.from_pandas(table)


FORMS = {
    "list": lambda path: (X.tolist(), NOISY.tolist()),
    "tensor": lambda path: (torch.tensor(X), torch.tensor(NOISY)),
    "sparse": lambda path: (sp.csr_array(X), pd.Series(NOISY)),
    "pandas": lambda path: (TABLE.set_axis(TABLE.index[::-1]),),
    "pandas apart": lambda path: (pd.DataFrame(X), pl.Series(NOISY)),
    "polars": lambda path: (pl.from_pandas(TABLE),),
    "datasets": lambda path: (
        hugging_face(TABLE[::-1].reset_index(drop=True)).select(range(599, -1, -1)),
    ),
    "path": lambda path: (TABLE.to_csv(path / "t.csv", index=False) or path / "t.csv",),
    "path apart": lambda path: (np.save(path / "X.npy", X) or str(path / "X.npy"), NOISY),
}


@pytest.mark.slow_after(1)
@pytest.mark.models
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_data_gives_the_same_audit(form, unchecked, tmp_path):
    found = Audit(*FORMS[form](tmp_path))
    assert found.labels.dtype.kind == "i"
    assert_array_equal(found.labels, unchecked.labels)
    assert_allclose(found.table.probability, unchecked.table.probability, atol=1e-3)


def test_the_results_are_those_of_the_estimator(audit):
    fitted = HOCTransitionEstimator(random_state=0).fit(X, NOISY)
    assert_array_equal(audit.estimator.transition_matrix_, fitted.transition_matrix_)
    assert_array_equal(audit.issues.row, fitted.label_issues_)
    assert_array_equal(audit.table.label, audit.labels)
    assert np.mean(audit.labels == TRUE) > 0.98

    rows, verified = np.arange(80), np.where(np.arange(600) < 80, TRUE, np.nan)
    audit.tell(rows, TRUE[rows])
    fitted.fit(X, NOISY, verified=verified)
    assert_allclose(audit.estimator.label_error_proba_, fitted.label_error_proba_, atol=1e-6)
    assert audit.estimator.noise_rate_range_ == pytest.approx(fitted.noise_rate_range_)


def test_a_review_without_a_target_ends_and_needs_no_refit(audit, monkeypatch):
    monkeypatch.delattr(refined.RefinedModel, "fit")
    assert_array_equal(audit.ask(30), audit.ask(50)[:30])
    asked = []
    while len(rows := answer(audit, TRUE, 40)):
        asked += list(rows)
    assert len(set(asked)) == len(asked) == audit.summary["n_verified"] < 400
    assert np.mean(audit.labels == TRUE) > 0.99
    assert np.mean(audit.labels != TRUE) <= audit.errors_left_range[1] <= 0.01
    assert (audit.is_certified, audit.reviews_needed) == (False, None)


def test_neither_the_batches_nor_their_order_matter(audit):
    other, rows = copy.deepcopy(audit), audit.ask(150)
    assert_array_equal(other.ask(150), rows)
    audit.tell(rows, TRUE[rows])
    other.tell(rows[0], (TRUE[rows[0]] + 1) % 3)
    for part in np.array_split(rows, 4)[::-1]:
        other.tell(part, TRUE[part])
    assert other.summary == audit.summary


def test_a_row_that_nobody_can_tell_is_not_asked_again_and_widens_the_interval(audit):
    other, rows = copy.deepcopy(audit), answer(audit, TRUE, 150)
    other.tell(other.ask(150), np.where(np.arange(150) % 5 == 4, None, TRUE[rows]))
    assert not np.isin(rows, other.ask(600)).any()
    assert (other.summary["n_verified"], other.summary["n_cannot_tell"]) == (120, 30)
    assert other.summary["n_passed_over"] > 0
    widths = [np.ptp(one.summary["noise_rate_range"]) for one in (audit, other)]
    assert widths[1] > widths[0] + 0.05
    assert other.errors_left_range[1] > audit.errors_left_range[1] + 0.05


def skipping_errors(audit, true, is_wrong, rng):
    rows = audit.ask(120)
    rows = rows[~(is_wrong[rows] & (rng.random(120) < 0.5))]
    audit.tell(rows, true[rows])


def picking_errors_afterwards(audit, true, is_wrong, rng):
    rows = np.union1d(audit.ask(60), np.flatnonzero(is_wrong)[::2])
    audit.tell(rows, true[rows])


@pytest.mark.sweep
@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("review", [skipping_errors, picking_errors_afterwards])
def test_the_interval_holds_for_a_reviewer_who_breaks_the_rules(review):
    X, true, noisy = hidden_noise(800)
    n_runs = 400
    first, rng, n_missed = Audit(X, noisy), np.random.default_rng(0), np.zeros(2)
    for seed in range(n_runs):
        audit = copy.deepcopy(first)
        audit._review.analysis.about["seed"] = seed  # for a new draw without a new fit
        review(audit, true, true != noisy, rng)
        low, high = audit.summary["noise_rate_range"]
        assert audit.summary["has_guarantee"]
        least, most = audit.errors_left_range
        holds = (
            low <= np.mean(true != noisy) <= high,
            least <= np.mean(true != audit.labels) <= most,
        )
        n_missed += ~np.array(holds)
    assert n_missed.max() <= 0.05 * n_runs + np.sqrt(0.05 * n_runs)


@pytest.mark.parametrize(
    ("rows", "answers", "message"),
    [
        ([0, 600], [0, 0], "no rows 600"),
        ([-1], [0], "no rows -1"),
        ([0.5], [0], "whole numbers"),
        (NOISY == 0, NOISY, "not a mask"),
        ([0, 1], [0], "2 rows, but 1 answers"),
        ([0, 1], [0, "cat"], "'cat' is no class"),
        ([0], [0.5], "0.5 is no class"),
        ([3, 3], [0, 1], "Row 3 has two answers"),
    ],
)
def test_a_bad_answer_changes_nothing(rows, answers, message, audit):
    with pytest.raises(ValueError, match=message):
        audit.tell(rows, answers)
    assert audit.summary["n_verified"] == 0


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((X,), {}, "labels is None"),
        ((X, NOISY[1:]), {}, "600 rows, but labels has 599"),
        ((X, NOISY), {"id_column": "id"}, "only in a table"),
        ((TABLE, "label"), {}, "label_column="),
        ((TABLE, NOISY), {"label_column": "label"}, "not both"),
        ((TABLE[:0],), {}, "is empty"),
        ((X, NOISY), {"verified": TRUE}, "Give other answers to tell"),
        ((X, NOISY), {"sources": [1, 2]}, "sources has 2 rows"),
        (({"a": 1}, NOISY), {}, "data must be an array"),
    ],
)
def test_bad_arguments(arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        Audit(*arguments, **keywords)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("labels", [NAMES[NOISY], NOISY.astype(str), NOISY * 5.0, NOISY > 0])
def test_labels_keep_their_type(labels):
    found = Audit(X, labels)
    found.tell([0], labels[:1])
    assert type(found.labels.tolist()[0]) is type(labels.tolist()[0])
    assert_array_equal(found.estimator.classes_, np.unique(labels))
    suggested = found.estimator.suggested_labels_
    anew = found.estimator.predict_label_errors(X, labels).suggested_labels
    assert np.mean(anew == suggested) > 0.98
    is_changed = found.labels != labels
    assert is_changed.sum() == found.summary["n_changed"] > 0
    assert_array_equal(found.labels[is_changed], suggested[is_changed])


def test_a_number_is_no_answer_for_text():
    with pytest.raises(ValueError, match="not of the type of the classes"):
        Audit(X, NAMES[NOISY]).tell([0], [1])


@pytest.mark.models
def test_a_hugging_face_data_set_keeps_its_numbers_and_shows_its_names():
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"vector": X.tolist(), "label": np.r_[-1, NOISY[1:]]})
    found = Audit(data.cast_column("label", datasets.ClassLabel(names=["z", "y", "x"])))
    assert (found.summary["classes"], found.summary["n_unlabeled"]) == (["x", "y", "z"], 1)
    found.tell([1, 2], ["z", 2])
    assert found.labels[:3].tolist() == [TRUE[0], 0, 2]


@allow_doubts
@pytest.mark.parametrize(
    "sample", [noisy_blobs(600), many_classes(3000, gap=6)], ids=["few", "many"]
)
def test_an_answer_may_name_a_new_class(sample):
    X, true = sample.X, sample.true + 1
    given, sources = np.maximum(true, 2), np.arange(len(true)) % 2
    found = Audit(X, given, sources=sources)
    rows = np.r_[found.ask(100), np.flatnonzero(true == 1)[:10]]
    found.tell(rows, true[rows])
    assert found.estimator.classes_[0] == 1
    assert np.mean(found.labels[rows] == true[rows]) == 1
    again = found.estimator.predict_label_errors(X, given, sources=sources)
    assert np.mean(again.suggested_labels == found.estimator.suggested_labels_) > 0.98
    if true.max() == 3:
        assert np.mean(found.labels == true) > 0.95


def test_an_answer_reaches_copies_which_are_then_not_picked():
    wrong = np.flatnonzero(TRUE != NOISY)[0]
    rows = np.r_[:600, [wrong] * 5]
    found = Audit(X[rows], NOISY[rows])
    found.tell([600], [(NOISY[wrong] + 1) % 3])
    assert set(found.labels[rows == wrong]) == {(NOISY[wrong] + 1) % 3}
    assert wrong not in rows[found.ask(100)]


def test_a_users_model_or_probabilities_are_used():
    texts, true, noisy = noisy_texts(400)
    assert np.mean(Audit(list(texts), noisy, class_model=text_model()).labels == true) > 0.95
    proba = 0.7 * np.eye(3)[true] + 0.3 * np.random.default_rng(0).dirichlet(np.ones(3), 400)
    assert np.mean(Audit(None, noisy, class_proba=proba).labels == true) > 0.95
    assert Audit(TABLE, class_model=LogisticRegression()).summary["n_features"] == 12


def test_useless_features_give_a_warning():
    with pytest.warns(UnreliableEstimateWarning, match="say little or nothing"):
        assert_array_equal(Audit(X[::-1], NOISY).labels, NOISY)


def votes():
    rng, items = np.random.default_rng(0), np.tile(np.arange(200), 3)
    labels = np.where(rng.random(600) < 0.7, TRUE[items], rng.integers(3, size=600))
    return pd.DataFrame({"task": items, "worker": np.arange(3).repeat(200), "label": labels}), TRUE[
        items
    ]


def test_each_vote_gets_its_items_label():
    table, true = votes()
    found = Audit(table)
    assert (len(found.labels), len(found.table), found.estimator) == (600, 200, None)
    found.tell([400], [7])
    assert found.labels[[0, 200, 400]].tolist() == [7] * 3
    assert np.mean(found.labels == true) > 0.85


def a_table():
    table, true, noisy = orders(600)
    return table.assign(label=noisy, who=np.arange(600) % 3), true


@pytest.mark.slow_after(1)
@allow_doubts
@pytest.mark.parametrize("kind", ["array", "table", "votes", "many"])
def test_a_loaded_audit_goes_on_as_the_saved_one_does(kind, tmp_path, monkeypatch):
    if kind in ("table", "votes"):
        table, true = a_table() if kind == "table" else votes()
        saved = Audit(table, source_column="who" if kind == "table" else None)
    else:
        features, true, noisy = noisy_blobs(600) if kind == "array" else many_classes(2000)
        saved = Audit(features, noisy)
    answer(saved, true, 30)
    asked = saved.ask(40)
    saved.save(tmp_path / "a")
    assert_array_equal(saved.ask(40), asked)

    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    monkeypatch.delattr(refined.RefinedModel, "fit")
    loaded = Audit.load(tmp_path / "a")
    on_disk = json.loads((tmp_path / "a/summary.json").read_bytes())
    assert loaded.summary | {"checksums": on_disk["checksums"]} == on_disk
    for one, name in ((saved, "b"), (loaded, "c")):
        assert_array_equal(answer(one, true, 40), asked)
        one.save(tmp_path / name)
    for name in ("labels.csv", "review.csv", "report.html", "outliers.csv"):
        assert (tmp_path / "b" / name).read_bytes() == (tmp_path / "c" / name).read_bytes()
    if kind in ("array", "many"):
        before, after = (
            one.estimator.predict_label_errors(features, noisy) for one in (saved, loaded)
        )
        assert_allclose(after.posterior, before.posterior, atol=1e-6)
    elif kind == "table":  # whose boosted model could only be pickled
        with pytest.raises(ValueError, match="needs a refit"):
            loaded.estimator.predict_label_errors(table, table.label)


def test_a_pickle_is_plain_and_keeps_the_answers(audit):
    answer(audit, TRUE, 40)
    content = pickle.dumps(audit)
    assert b"sklearn_noisyT._" not in content
    assert pickle.loads(content).summary == audit.summary
    assert_array_equal(pickle.loads(content).ask(20), audit.ask(20))


def test_two_copies_of_an_audit_lose_none_of_each_others_answers(audit, tmp_path):
    audit.save(tmp_path)
    other, rows = Audit.load(tmp_path), audit.ask(40)
    audit.tell(rows[:20], TRUE[rows[:20]], reviewer="first")
    other.tell(rows[20:], TRUE[rows[20:]], reviewer="second")
    for one in (audit, other, audit):
        one.save(tmp_path)
    n_drawn = audit.summary["n_drawn"]
    assert n_drawn == Audit.load(tmp_path).summary["n_drawn"] > 10

    with closing(sqlite3.connect(tmp_path / "audit_record.sqlite")) as record:
        answers = pd.read_sql("SELECT * FROM answers", record)
        drawn = pd.read_sql("SELECT * FROM drawn_rows WHERE draw = 1 ORDER BY position", record)
    assert answers.reviewer.tolist() == ["first"] * 20 + ["second"] * 20
    assert (pd.Timestamp.now("UTC") - pd.to_datetime(answers.time)).max() < pd.Timedelta("1h")
    assert np.isin(drawn.row[:n_drawn], rows).all()
    assert drawn.chance.to_numpy() == pytest.approx(len(drawn) / 600)


def test_the_answers_about_other_labels_are_kept_but_not_used(audit, tmp_path):
    answer(audit, TRUE, 40)
    audit.save(tmp_path)
    record, other = (tmp_path / "audit_record.sqlite").read_bytes(), Audit(X, TRUE)
    with pytest.raises(FileExistsError, match="other labels"):
        other.save(tmp_path)
    other.save(tmp_path, overwrite=True)
    assert Audit.load(tmp_path).summary["n_verified"] == 0
    assert (tmp_path / "audit_record-2.sqlite").read_bytes() == record


@pytest.mark.parametrize("name", ["audit_record.sqlite", "audit_state.npz"])
def test_a_damaged_file_is_named_and_kept(name, audit, tmp_path):
    with pytest.raises(FileNotFoundError, match="not an audit's folder"):
        Audit.load(tmp_path)
    audit.save(tmp_path)
    (tmp_path / name).write_bytes(damaged := (tmp_path / name).read_bytes()[:500])
    for call in (Audit.load, audit.save):
        with pytest.raises((OSError, ValueError), match=name):
            call(tmp_path)
    assert (tmp_path / name).read_bytes() == damaged


def test_a_notebook_shows_the_report_in_a_frame(tmp_path):
    found = Audit(X, np.array(["<b>", '"', "c"])[NOISY])
    frame = found._repr_html_()
    found.save(tmp_path)
    assert frame.count("<") == 2
    assert html.unescape(frame.split('"')[1]) == (tmp_path / "report.html").read_bytes().decode()


def test_an_old_file_does_not_undo_a_later_answer(tmp_path):
    file, out = tmp_path / "answers.csv", tmp_path / "out"
    file.write_text("row,true_label\n5,1\n6,1\n")
    first = Audit(X, NOISY, verified=file, out=out)
    first.tell([5], [2])
    first.save(out)
    file.write_text("row,true_label\n5,1\n6,0\n")
    again = Audit(X, NOISY, verified=file, out=out)
    assert again.labels[[5, 6]].tolist() == [2, 0]
    assert "Later answers have replaced 1 of" in str(again)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("change", ["fewer rows", "fewer columns", "a file without ids"])
def test_answers_outlast_a_change_of_the_table(change, tmp_path):
    table = pd.DataFrame(X.astype("f4")).add_prefix("x").assign(label=NOISY)
    if change != "a file without ids":
        table["id"] = [f"r{row}" for row in range(len(X))]
    first = Audit(table)
    rows = first.ask(40)
    first.tell(rows, TRUE[rows])
    first.save(tmp_path / "out")
    table.to_csv(tmp_path / "t.csv", index=False)
    data = {"fewer rows": table.drop(rows[0]), "fewer columns": table.drop(columns="x0")}
    found = Audit(data.get(change, tmp_path / "t.csv"), out=tmp_path / "out", overwrite=True)
    expected = (39, False) if change == "fewer rows" else (40, True)
    assert (found.summary["n_verified"], found.summary["has_guarantee"]) == expected


def test_rows_that_an_equal_audit_asked_are_a_sample(audit):
    rows, restarted = audit.ask(40), Audit(X, NOISY)
    for one in (audit, restarted):
        one.tell(rows, TRUE[rows])
    assert restarted.summary["has_guarantee"]
    assert restarted.summary["noise_rate_range"] == audit.summary["noise_rate_range"]


@pytest.mark.parametrize(
    ("rows", "answers", "message"),
    [
        ([3, 4], [True, False], "not whether its label is right"),
        ([3, 4], pd.Series([0, 1], index=[4, 3]), "in another order"),
    ],
)
def test_ambiguous_answers_are_refused(rows, answers, message, audit):
    with pytest.raises(ValueError, match=message):
        audit.tell(rows, answers)


@pytest.mark.models
def test_declared_classes_are_never_merged():
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"embedding": X.tolist(), "label": NOISY.tolist()})
    found = Audit(data.cast_column("label", datasets.ClassLabel(names=["a", "A", "b"])))
    found.tell(range(100), TRUE[:100])
    assert found.labels[:100].tolist() == TRUE[:100].tolist()
    assert found.summary["noise_rate"] == pytest.approx(np.mean(NOISY != TRUE), abs=0.03)
