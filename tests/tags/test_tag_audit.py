"""Audits of rows with several tags. True tags stand in for the reviewer."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from tag_cases import TAGS, as_lists, realised_rates, tagged

from samples import allow_doubts
from sklearn_noisyT import Audit, HOCTransitionEstimator, MultiLabelTransitionEstimator
from sklearn_noisyT._audit.readers.lists import parse_list

DATA = tagged(500)
FEATURES = pd.DataFrame(DATA.X.round(3)).add_prefix("x")
LISTS, TRUE_LISTS = as_lists(DATA.noisy), as_lists(DATA.true)
COLUMNS = pd.DataFrame(DATA.noisy, columns=TAGS)
EACH_COLUMN = [part for tag in TAGS for part in ("--label-column", tag)]


def given_lists(result):
    return [json.loads(cell) if cell else None for cell in result("labels.csv").given_label]


def share_wrong(labels, true=TRUE_LISTS):
    return np.mean([list(a) != b for a, b in zip(labels, true, strict=True)])


@pytest.fixture(scope="module")
def audit():
    return Audit(FEATURES, LISTS)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    ("spell", "options"),
    [
        (json.dumps, ()),
        (str, ()),
        (lambda tags: str(np.array(tags)), ()),
        (lambda tags: str(list(np.array(tags))), ()),
        (lambda tags: str(set(tags)), ()),
        (lambda tags: str(tuple(tags)), ()),
        (lambda tags: "{" + ",".join(tags) + "}", ()),
        (lambda tags: "[" + ", ".join(tags) + "]", ()),
        (lambda tags: tags[0] if len(tags) == 1 else json.dumps(tags[::-1]), ()),
        ("#".join, ("--tag-separator", "#")),
        (" ".join, ("--tag-separator", " ")),
        (lambda tags: "".join(f"{tag}, " for tag in tags), ("--tag-separator", ",")),
    ],
)
def test_tags_in_a_cell_of_a_csv_file(spell, options, run, result, audit):
    found = run(FEATURES.assign(labels=list(map(spell, LISTS))), *options)
    assert (found.classes, given_lists(result)) == (TAGS, LISTS)
    assert found.tags == audit.summary["tags"]


@pytest.mark.parametrize("marks", [(0, 1), (0.0, 1.0), (False, True), ("no", "Yes"), ("", "x")])
def test_a_column_for_each_tag(marks, run, result, audit):
    found = run(FEATURES.join(COLUMNS.map(marks.__getitem__)), *EACH_COLUMN)
    assert (given_lists(result), found.n_features) == (LISTS, 12)
    assert found.tags == audit.summary["tags"]


@pytest.mark.parametrize("form", ["jsonl", "parquet", "pandas", "polars", "sets", "two files"])
def test_lists_in_files_and_in_memory(form, tmp_path, audit):
    table = FEATURES.assign(labels=LISTS)
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "t.parquet")
    FEATURES.to_csv(tmp_path / "x.csv", index_label="id")
    table[["labels"]][::-1].to_csv(tmp_path / "y.csv", index_label="id")
    arguments = {
        "pandas": [table],
        "polars": [pl.from_pandas(table)],
        "sets": [FEATURES, pd.Series(map(set, LISTS))],
        "two files": [tmp_path / "x.csv", tmp_path / "y.csv"],
    }.get(form, [tmp_path / f"t.{form}"])
    assert Audit(*arguments).labels.tolist() == audit.labels.tolist()


@pytest.mark.models
def test_a_hugging_face_data_set_gives_its_tags_names(audit):
    datasets = pytest.importorskip("datasets")
    codes = as_lists(DATA.noisy, range(4))
    data = datasets.Dataset.from_pandas(FEATURES.assign(labels=codes))
    assert Audit(data).labels.tolist() == [list(map(TAGS.index, tags)) for tags in audit.labels]
    named = data.cast_column("labels", datasets.Sequence(datasets.ClassLabel(names=TAGS)))
    assert Audit(named).labels.tolist() == audit.labels.tolist()


@pytest.mark.parametrize("form", [np.array, sp.csr_array, np.ndarray.tolist, pd.DataFrame, "file"])
def test_an_indicator_matrix_comes_back_as_one(form, tmp_path, audit):
    np.savez(tmp_path / "d.npz", X=FEATURES, Y=DATA.noisy)
    if form == "file":
        found = Audit(tmp_path / "d.npz", label_column="Y", feature_column="X")
    else:
        found = Audit(FEATURES, form(DATA.noisy))
    assert as_lists(found.labels) == audit.labels.tolist()


def test_blank_cells_are_unknown_and_are_filled_in(run, result):
    columns = COLUMNS.astype(float)
    columns.iloc[:30, 1] = columns.iloc[30:35] = np.nan
    found = run(FEATURES.join(columns), *EACH_COLUMN)
    assert (found.n_unlabeled, found.notes[-1][:29]) == (5, "Treated as unknown: 50 cells ")
    labels = result("labels.csv")
    assert json.loads(labels.given_label[0])["unknown"] == ["price"]
    assert ["price" in label for label in labels.label[:35]] == (DATA.true[:35, 1] == 1).tolist()
    assert Audit(FEATURES, np.where(columns.isna(), np.nan, DATA.true)).summary["n_changed"] == 0


def test_each_column_says_what_its_blanks_mean(run, result):
    columns = COLUMNS.map(["", "x"].__getitem__).assign(food=COLUMNS.food)
    columns.loc[LISTS.index([]), "view"] = "0"
    run(FEATURES.join(columns), *EACH_COLUMN)
    assert given_lists(result) == LISTS
    assert "only 1 that say no" in run(FEATURES.join(columns.replace("x", "1")), *EACH_COLUMN).said


@pytest.mark.parametrize("names", [TAGS, [3, 7, 10, 11]], ids=["names", "numbers"])
def test_gaps_and_damage_among_lists(names, run, result):
    cells = list(map(str, as_lists(DATA.noisy, names)))
    found = run(FEATURES.assign(label=["NA", "None", "", "#N/A", f"{cells[4]}\u200b", *cells[5:]]))
    assert (found.classes, found.n_unlabeled) == (list(map(str, names)), 4)
    assert Audit(FEATURES, as_lists(DATA.noisy, names), exact_labels=True).summary["has_tags"]
    assert "can't be read" in run(FEATURES.assign(label=['["food", "pri', *LISTS[1:]])).said


def test_joined_tags_in_brackets_and_rows_that_the_labels_lack(tmp_path):
    FEATURES.to_csv(tmp_path / "x.csv", index_label="id")
    joined = pd.DataFrame({"label": ["|".join(f"[{tag}]" for tag in tags) for tags in LISTS]})
    joined[100:].to_csv(tmp_path / "y.csv", index_label="id")
    summary = Audit(tmp_path / "x.csv", tmp_path / "y.csv", tag_separator="|").summary
    assert (summary["n_unlabeled"], summary["classes"]) == (100, [f"[{tag}]" for tag in TAGS])


def test_an_empty_cell_has_no_tags_unless_it_is_said_to_have_no_label(run, result):
    table = FEATURES.assign(label=list(map("|".join, LISTS)))
    assert "Taken to have no tags" in run(table, "--tag-separator", "|").said
    run(table, "--tag-separator", "|", "--unlabeled=", "--overwrite")
    assert given_lists(result) == [tags or None for tags in LISTS]


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("separator", ["#", ", ", "|", ";", " / ", " "])
def test_joined_tags_get_a_message_and_no_result(separator, run):
    table = FEATURES.assign(label=list(map(separator.join, LISTS)))
    found = run(table)
    assert f"--tag-separator {separator.strip() or ' '!r}" in found.said
    assert (found.status, Path("out").exists()) == (1, False)
    assert len(run(table, "--exact-labels").classes) == 15


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "classes",
    [
        ["tench, Tinca tinca", "crane", "goldfish, Carassius auratus"],
        ["sport/tennis", "sport/golf", "news/local", "news/world"],
        ["sport", "sport/golf", "news", "news/world"],
        ["very good", "good", "bad", "very bad"],
        ["C", "C#", "C++"],
        ["[0, 10)", "[10, 20)", "[unknown]"],
        ["[cat]", "[dog]"],
        ["spam", "not spam"],
        ["3+3", "3+4", "4+3", "4+4"],
        ["Hardware", "Software", "Hardware/Other", "Software/Other"],
        ["[0, 10]", "[10, 20]", "[20, 30]"],
        ["[0-10]", "[11-20]"],
        ["[Women's, Men's]", "Kids"],
        ["[N/A]", "[Home, Garden]", "[Toys]"],
    ],
)
def test_a_class_with_a_mark_in_its_name_is_a_class(classes, run):
    found = run(FEATURES.assign(label=np.resize(classes, 500)))
    assert (sorted(found.classes), found.has_tags) == (sorted(classes), False)


def test_a_label_in_a_list_of_one_is_a_class(run):
    found = run(FEATURES.assign(label=[[TAGS[cell]] for cell in DATA.noisy[:, 0]]))
    assert (found.classes, found.has_tags) == (TAGS[:2], False)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('[[0, 5, "PER"]]', "spans"),
        ("[(0, 5, 'PER'), (7, 9, 'LOC')]", "spans"),
        ('[{"start": 0, "end": 5, "labels": ["PER"]}]', "spans"),
        ("['O', 'O', 'B-PER']", "each token"),
        ("[0, 0, 3, 4]", "each token"),
    ],
)
def test_spans_and_tokens_are_refused_by_name(cell, message, run):
    found = run(FEATURES.assign(label=[cell, "[]"] * 250))
    assert (found.status, message in found.said) == (1, True)


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("""['it\\'s', "a, b"]""", ["it's", "a, b"]),
        ("['a]' 'b: c'\n 'd']", ["a]", "b: c", "d"]),
        ("[ 1 12]", ["1", "12"]),
        ("[0. 1.]", ["0", "1"]),
        ("[np.int64(3), np.int64(4)]", ["3", "4"]),
        ('{a,"b, c"}', ["a", "b, c"]),
        (str(["a\u200cb", "\xa0"]), ["a\u200cb", "\xa0"]),
        ("(none)", None),
    ],
)
def test_lists_as_programs_print_them(text, entries):
    assert parse_list(text) == entries


def test_what_does_not_go_with_tags_is_named(run):
    table = FEATURES.assign(label=LISTS, model=LISTS)
    assert "--prediction-column" in run(table, "--prediction-column", "model").said
    votes = pd.DataFrame(
        {"task": np.arange(500) // 5, "worker": np.arange(500) % 5, "label": LISTS}
    )
    assert "annotators' votes" in run(votes).said
    assert "'price' has '2'" in run(FEATURES.join(COLUMNS).assign(price=2), *EACH_COLUMN).said


def test_the_results_have_the_rates_and_the_changes(run, result, audit):
    found = run(FEATURES.assign(label=LISTS))
    missing = dict(zip(TAGS, realised_rates(*DATA[1:])[0], strict=True))
    rates = result("transition_matrix.csv").set_index("tag").astype(float)
    assert_allclose(rates.missing_rate[TAGS], list(missing.values()), atol=0.05)
    assert (rates.missing_rate_low[TAGS] <= list(missing.values())).all()
    assert share_wrong(audit.labels) < share_wrong(LISTS) / 2
    assert found.errors_left == pytest.approx(share_wrong(audit.labels), abs=0.04)

    for issue in audit.issues.itertuples():
        assert {*issue.given_label, *issue.add} - {*issue.remove} == {*issue.suggested_label}
    assert (
        share_wrong(audit.issues.suggested_label, [TRUE_LISTS[r] for r in audit.issues.row]) < 0.1
    )
    n_added = sum(len(json.loads(cell)) for cell in result("label_issues.csv")["add"])
    assert sum(tag["n_to_add"] for tag in found.tags) == n_added > 0
    report = Path("out/report.html").read_text(encoding="utf-8")
    assert all(words in report for words in ("Noise by tag", "<th>Add</th>", "4 tags"))


@allow_doubts
@pytest.mark.parametrize("gap", [0, 2, 6])
def test_right_tags_are_not_changed(gap):
    X, true, _ = tagged(1500, gap=gap)
    assert_array_equal(Audit(X, true).labels, true)


@allow_doubts
@pytest.mark.parametrize("gap", [3, None], ids=["features", "tags alone"])
def test_a_review_ends_in_a_certificate_that_holds(gap, tmp_path):
    X, true, noisy = tagged(1000, gap=gap or 0, missing=0.15, spurious=0.01)
    audit, n_reviews = Audit(X if gap else None, noisy, max_error=0.1), 0
    while len(rows := audit.ask(100)):
        audit.tell(rows, true[rows])
        n_reviews += len(rows)
    share = (audit.labels != true).any(axis=1).mean()
    assert (audit.is_certified, share <= audit.errors_left_range[1] <= 0.1) == (True, True)
    assert n_reviews < (350 if gap else 750)
    assert "rows have a missing or wrong tag" in audit.summary["certificate"]["claim"]

    audit.save(tmp_path)
    for again in (Audit.load(tmp_path), pickle.loads(pickle.dumps(audit))):
        assert_array_equal(again.labels, audit.labels)
        assert again.summary["tags"] == audit.summary["tags"]


def test_an_answer_may_be_spelt_in_any_way_and_may_add_a_tag():
    audit = Audit(FEATURES, COLUMNS)
    answers = [["View", "food"], {"price"}, [], None, "food, price", "view", [0, 1, 0, 1], ["wine"]]
    audit.tell(range(8), answers)
    audit.tell(8, ["food"])
    audit.tell([9], pd.DataFrame([[1, 0, 0, 0]], columns=TAGS[::-1]))
    expected = [["food", "view"], ["price"], [], ["food", "price"], ["view"], ["price", "view"]]
    table = audit.table[audit.table.verified]
    assert table.label.tolist() == [*expected, ["wine"], ["food"], ["view"]]
    assert (audit.summary["classes"][-1], audit.labels[:, -1].sum()) == ("wine", 1)
    assert 7 in audit.issues.row.tolist()
    with pytest.raises(ValueError, match="leave some tags unknown"):
        audit.tell([20], np.array([[1, np.nan, 0, 0]]))
    with pytest.raises(ValueError, match="names no tags"):
        audit.tell([20], [True])


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([pd.Series({"view": 1, "service": 0, "price": 0, "food": 0})], ["view"]),
        ([{"view": True, "service": False, "price": False, "food": False}], ["view"]),
        (pd.DataFrame([[0, 0, 0, 1, 1]], columns=[*TAGS, "wine"]), ["view", "wine"]),
        (np.array([["view"]], dtype=object), ["view"]),
        (["[0, 0, 0, 1]"], ["view"]),
    ],
)
def test_an_answer_that_names_its_cells_is_read_by_those_names(answers, expected, audit):
    audit = copy.deepcopy(audit)
    audit.tell([5], answers)
    assert audit.labels[5] == expected


@pytest.mark.parametrize("columns", [[0, 1], [1, 0], [30, 10], ["a", "A"]])
def test_an_audits_own_suggestions_can_be_told_back(columns):
    audit = Audit(FEATURES, pd.DataFrame(DATA.noisy[:, :2], columns=columns))
    table = audit.table[:100]
    audit.tell(table.row, table.suggested_label)
    assert audit.table.label[:100].tolist() == table.suggested_label.tolist()
    true = pd.DataFrame(DATA.true[:, :2], columns=columns)
    audit.tell(table.row, true[columns[::-1]][:100])
    assert_array_equal(audit.labels[:100], true[:100])


def test_columns_whose_order_is_in_doubt_must_be_named():
    audit = Audit(FEATURES, as_lists(DATA.noisy, ["t1", "t10", "t2", "t3"]))
    with pytest.raises(ValueError, match="Name them in a DataFrame"):
        audit.tell([0], np.array([[0, 1, 0, 0]]))


def test_answers_come_from_a_filled_in_file(run, result):
    run(FEATURES.assign(label=list(map("#".join, LISTS))), "--tag-separator", "#")
    review = result("review.csv")
    rows = review.row.astype(int)
    review["true_label"] = ["#".join(TRUE_LISTS[row]).upper() or "[]" for row in rows]
    review.to_csv("answers.csv", index=False)
    found = run(None, "--tag-separator", "#", "--verified", "answers.csv")
    assert (found.n_verified, found.has_guarantee, found.classes) == (125, True, TAGS)
    assert list(map(json.loads, result("labels.csv").label[rows])) == [TRUE_LISTS[r] for r in rows]
    for typed, message in (
        ("food#prise", "Did you mean 'price'"),
        ("none", "[] if it has none"),
        ("food price", "a comma"),
    ):
        review.assign(true_label=typed).to_csv("slip.csv", index=False)
        assert message in run(None, "--tag-separator", "#", "--verified", "slip.csv").said


def test_an_audit_gives_its_estimator_and_its_answers(tmp_path):
    audit = Audit(DATA.X, LISTS)
    rows = audit.ask(100)
    audit.tell(rows, [TRUE_LISTS[row] for row in rows])
    audit.save(tmp_path)
    refitted = MultiLabelTransitionEstimator(random_state=0).fit(DATA.X, COLUMNS, verified=audit)
    new = tagged(200, seed=1)
    for estimator in (audit.estimator, Audit.load(tmp_path).estimator):
        assert_allclose(estimator.missing_rate_range_, refitted.missing_rate_range_, atol=0.01)
        found = estimator.predict_label_errors(new.X, new.noisy).suggested_labels
        assert (found != new.true).mean() < 0.01
    with pytest.raises(ValueError, match="other labels"):
        MultiLabelTransitionEstimator().fit(DATA.X, DATA.true, verified=audit)
    with pytest.raises(ValueError, match="several tags"):
        HOCTransitionEstimator().fit(DATA.X, DATA.noisy[:, 0], verified=audit)


def test_a_class_model_groups_and_rows_without_features(tmp_path):
    table = FEATURES.assign(label=LISTS, patient=np.arange(500) // 2)
    Audit(table, group_column="patient", class_model=LogisticRegression(), out=tmp_path)
    assert share_wrong(Audit.load(tmp_path).table.suggested_label) < 0.05
    table.iloc[3, :12] = np.nan
    assert Audit(table, ignore_column="patient").labels[3] == LISTS[3]


def test_an_answer_holds_for_its_rows_copies():
    audit = Audit(np.vstack([DATA.X, DATA.X[:1]]), np.vstack([DATA.true, DATA.true[:1]]))
    audit.tell([0], 1 - DATA.true[:1])
    assert_array_equal(audit.labels[1:], np.vstack([DATA.true[1:], 1 - DATA.true[:1]]))


def test_copies_with_other_tags_are_listed():
    X, Y = np.vstack([DATA.X, DATA.X[:2]]), np.vstack([DATA.noisy, DATA.noisy[:2]])
    Y[-1, 0] ^= 1
    audit = Audit(X, Y)
    assert audit.summary["near_duplicates"] == [[1, 501]]
    assert audit.duplicates.row.tolist() == [0, 500, 1, 501]
