"""The loop: review.csv, a person's answers, and ``--verified``."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from sklearn_noisyT import HOCTransitionEstimator
from sklearn_noisyT._audit.answer_files import _checked_top
from sklearn_noisyT._cli import main

X, CODES = make_blobs(600, n_features=4, centers=3, random_state=1)
NAMES = np.array(["007", "=cat", "1-2"])
TRUE = NAMES[CODES]
# Errors that the features determine, and so hide; and a few that they show.
HIDDEN = (CODES == 0) & (X[:, 0] > np.median(X[CODES == 0, 0]))
GIVEN = NAMES[(CODES + (HIDDEN | (np.arange(600) % 20 == 0))) % 3]
RATE = np.mean(GIVEN != TRUE)
TABLE = pd.DataFrame(X).assign(label=GIVEN, item_id=[f"{row:05}" for row in range(600)])


def answered(review, n=None):
    rows = review.row.astype(int)[:n]
    return review.assign(true_label=pd.Series(TRUE[rows]).reindex(review.index, fill_value=""))


def verify(run, frame, **options):
    frame.to_csv("answers.csv", index=False, **options)
    return run(None, "--verified", "answers.csv")


@pytest.fixture(scope="module")
def first_audit(tmp_path_factory):
    """Return a folder in which TABLE was audited, and a copy of that folder."""
    folder, backup = tmp_path_factory.mktemp("audited"), tmp_path_factory.mktemp("backup")
    with chdir(folder):
        TABLE.to_csv("t.csv", index=False)
        assert main(["audit", "t.csv", "--out", "out"]) == 0
    return folder, shutil.copytree(folder, backup, dirs_exist_ok=True)


@pytest.fixture
def audited(first_audit, run, monkeypatch):
    """Start as after ``run(TABLE)``, in the same folder, since an audit notes its input's path."""
    folder, backup = first_audit
    shutil.rmtree(folder)
    monkeypatch.chdir(shutil.copytree(backup, folder))


def test_checking_the_sample_reveals_hidden_errors(run, result):
    before = run(TABLE)
    assert before.noise_rate < RATE - 0.1
    assert "no guarantee" in before.said
    assert "--verified" in before.said
    review = result("review.csv")
    assert list(review)[:4] == ["row", "id", "given_label", "true_label"]
    assert (review.row.nunique(), set(review.true_label)) == (150, {""})

    after = verify(run, answered(review))
    low, high = after.noise_rate_range
    assert RATE - 0.08 < low <= RATE <= high < RATE + 0.08
    assert (after.n_verified, after.has_guarantee) == (150, True)
    assert "95% confidence interval" in after.said
    labels = result("labels.csv")
    assert set(labels.row[labels.verified == "True"]) == set(review.row)
    assert np.mean(labels.label.str.lstrip("'") == TRUE) > 0.95

    second = result("review.csv")
    assert set(second.row[second.true_label != ""]) == set(review.row)
    again = verify(run, answered(second))
    assert after.n_drawn < again.n_drawn < again.n_verified == 300
    assert low - 0.02 < again.noise_rate_range[0] <= RATE <= again.noise_rate_range[1] < high + 0.02


@pytest.mark.slow
def test_a_trip_through_a_spreadsheet_changes_nothing(run, result, audited):
    review = answered(result("review.csv"), 100)
    shutil.copytree("out", "first")
    clean = verify(run, review)
    assert (clean.n_verified, clean.has_guarantee) == (100, True)

    saved = review.replace({"007": "7", "1-2": "02-Jan", "'=cat": "=cat"})
    saved = saved.assign(id=saved.id.astype(int))
    saved = saved.sort_values("given_label").assign(remark="fine")
    saved.replace({"=cat": "'=cat"}).to_excel("answers.xlsx", index=False)
    saved.round(3).to_csv("answers.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    for name in ("answers.csv", "answers.xlsx"):
        shutil.copytree("first", "out", dirs_exist_ok=True)
        found = run(None, "--verified", name)
        assert (found.classes, found.noise_rate_range) == (clean.classes, clean.noise_rate_range)


@pytest.mark.slow
def test_answers_are_never_overwritten(run, result, audited):
    answered(result("review.csv"), 60).to_csv("out/review.csv", index=False)
    answers = Path("out/review.csv").read_bytes()
    assert "pass it with --verified" in run(None).said
    assert run(None, "--verified", "out/review.csv").files["review.csv"] == "review-2.csv"
    Path("out/label_issues.csv").write_text("row,true_label")
    found = run(None, "--overwrite")
    assert (found.files["review.csv"], found.n_verified) == ("review-2.csv", 60)
    assert Path("out/label_issues-edited.csv").read_text() == "row,true_label"
    assert Path("out/review.csv").read_bytes() == answers

    carried = Path("out/review-2.csv").read_bytes()
    other = run(TABLE.assign(item_id=TABLE.item_id + "b"))
    assert (other.n_verified, other.files["review.csv"]) == (0, "review-3.csv")
    assert "answers for 60 rows whose id, label, text or features have changed" in other.said
    assert Path("out/review-2.csv").read_bytes() == carried
    assert run(TABLE).n_drawn == found.n_drawn > 10


@pytest.mark.slow
@pytest.mark.parametrize("key", ["row", "id", "item_id", "spreadsheet_row"])
def test_rows_picked_by_hand_are_facts_but_no_sample(key, run, result, audited):
    rows = np.array([0, 1, 20])
    keys = {"row": rows, "spreadsheet_row": rows + 2}.get(key, TABLE.item_id[rows])
    found = verify(run, pd.DataFrame({key: keys, "true_label": [TRUE[0], "bird", GIVEN[20]]}))
    assert (found.n_verified, found.has_guarantee, found.classes[-1]) == (3, False, "bird")
    labels = result("labels.csv").iloc[rows]
    assert labels.label.str.lstrip("'").tolist() == [TRUE[0], "bird", GIVEN[20]]
    assert labels.probability.astype(float).tolist() == [1, 1, 0]
    assert "20" not in set(result("label_issues.csv").row)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["answers.csv", "second.csv"])
def test_a_file_that_carries_an_old_answer_along_reverts_no_correction(name, run, result, audited):
    first = answered(result("review.csv"), 20)
    verify(run, first)
    second, row = answered(result("review.csv")), int(first.row[0])
    other = NAMES[(CODES[row] + 1) % 3]
    verify(run, pd.DataFrame({"row": [row], "true_label": [other]}))

    second.to_csv(name, index=False)
    found = run(None, "--verified", name)
    assert (found.n_verified, result("labels.csv").label[row].lstrip("'")) == (170, other)
    assert f"Later answers have replaced 1 of those in {name}" in found.said
    first[:1].to_csv("back.csv", index=False)
    assert (
        "replaces 1 earlier answer, from 'answers.csv'" in run(None, "--verified", "back.csv").said
    )
    assert result("labels.csv").label[row].lstrip("'") == TRUE[row]


def test_a_sample_gives_an_estimate_where_the_features_do_not(run, result):
    table = TABLE.iloc[:, -2:].assign(x=np.random.default_rng(0).random(600))
    assert not run(table).has_estimate
    low, high = verify(run, answered(result("review.csv"))).noise_rate_range
    assert RATE - 0.15 < low <= RATE <= high < RATE + 0.15


def test_a_bad_file_of_answers_is_refused(run, result):
    run(TABLE.assign(label=pd.Series(GIVEN).replace({"=cat": "kitten"})))
    review, before = result("review.csv"), Path("out/summary.json").read_bytes()
    review["true_label"] = review.given_label
    for frame, message in [
        (review.assign(given_label="kitten"), "belongs to other data"),
        (review.assign(id=review.id[::-1].tolist()), "belongs to other data"),
        (review.assign(row=600), "the row '600', which the data lacks"),
        (review.assign(true_label="ok"), "Write the class even where the label is right"),
        (review.assign(true_label="kitten/007"), "Write one class alone"),
        (review.assign(true_label="kiten"), "Did you mean 'kitten'?"),
        (review.assign(review_proba=250), "Row 2 of answers.csv has the review_proba '250'"),
        (review.drop(columns=["row", "id", "spreadsheet_row"]), "needs a column 'row' or 'id'"),
        (pd.concat([review, review.assign(true_label="kitten")]), "an earlier one gives that row"),
        (result("labels.csv"), "needs a column 'true_label'"),
    ]:
        assert message in verify(run, frame).said
    assert Path("out/summary.json").read_bytes() == before


def holds(found, rate=RATE):
    return found.has_guarantee and found.noise_rate_range[0] <= rate <= found.noise_rate_range[1]


@pytest.fixture(params=["kept", "lost"])
def record(request):
    """Lose the folder, as when answers are passed to an audit elsewhere. The seed differs there."""
    if request.param == "kept":
        return lambda: []
    return lambda: shutil.rmtree("out") or ["--seed", "1"]


@pytest.fixture
def sample(result, request):
    """Return the rows to check. Without a record, only a file that has their chances can count."""

    def to_check():
        if request.node.callspec.params["record"] == "kept":
            return result("review.csv")
        labels = result("labels.csv").given_label
        estimator = HOCTransitionEstimator(random_state=0).fit(X[: len(labels)], labels)
        drawn = estimator.sample_for_review(len(labels) // 4, random_state=0)
        table = labels.to_frame().assign(row=labels.index, review_proba=drawn.proba)
        return table.iloc[drawn.rows].reset_index(drop=True)

    return to_check


@pytest.mark.slow_after(1)
def test_rows_that_were_added_after_the_draw_widen_the_interval(run, result, sample, record):
    run(TABLE[:450].assign(label=TRUE[:450]))
    answered(sample()).to_csv("answers.csv", index=False)
    grown = TABLE.assign(label=np.r_[TRUE[:450], NAMES[(CODES[450:] + 1) % 3]])
    found = run(grown, "--verified", "answers.csv", *record())
    assert holds(found, 0.25)
    assert 150 <= found.n_unreachable < 175
    assert "could not reach" in found.said

    again = verify(run, answered(result("review.csv")))
    assert holds(again, 0.25)
    assert (again.n_unreachable, again.noise_rate_range[0] > 0.15) == (0, True)


@pytest.mark.slow
def test_a_sorted_and_unfinished_sample_widens_the_interval(run, sample, record, audited):
    review = answered(sample()).sort_values("given_label")
    review.loc[review.given_label == "'=cat", "true_label"] = ""  # where most of the errors are
    review.to_csv("answers.csv", index=False)
    found = run(None, "--verified", "answers.csv", *record())
    assert holds(found) or not found.has_guarantee
    assert found.has_guarantee == ("drawn rows without an answer" in found.said)


@pytest.mark.slow
def test_a_sample_whose_unanswered_rows_were_deleted_is_none(run, sample, record, audited):
    review = answered(sample())
    review[review.given_label == "1-2"].to_csv("answers.csv", index=False)
    assert not run(None, "--verified", "answers.csv", *record()).has_guarantee


@pytest.mark.slow
def test_the_same_answers_in_one_file_or_in_four(run, sample, record, audited):
    shutil.copytree("out", "first")
    review, parts = answered(sample()), []
    review.to_csv("all.csv", index=False)
    whole = run(None, "--verified", "all.csv", *record())
    assert holds(whole)
    assert np.ptp(whole.noise_rate_range) < 0.15
    for part in range(4):
        review[part::4].to_csv(f"{part}.csv", index=False)
        parts += ["--verified", f"{part}.csv"]
    shutil.copytree("first", "out", dirs_exist_ok=True)
    assert run(None, *parts, *record()).noise_rate_range == whole.noise_rate_range


@pytest.mark.slow
def test_a_begun_sample_counts_in_another_folder_of_the_same_audit(run, result, audited):
    review = answered(result("review.csv"), 70)
    here = verify(run, review)
    shutil.rmtree("out")
    assert (here.n_verified, here.has_guarantee, here.n_passed_over) == (70, True, 0)
    assert verify(run, review).noise_rate_range == here.noise_rate_range


@pytest.mark.slow
def test_labels_that_were_mended_in_the_data_end_the_guarantee(run, result, audited):
    review = answered(result("review.csv"))
    verify(run, review)
    drawn = review.row.astype(int)
    found = run(TABLE.assign(label=np.where(TABLE.index.isin(drawn), TRUE, GIVEN)))
    assert (found.has_guarantee, found.n_verified) == (False, np.sum((GIVEN == TRUE)[drawn]))
    assert "count as picked by hand" in found.said


@pytest.mark.slow
def test_answers_follow_rows_that_have_moved(run, result, audited):
    verify(run, answered(result("review.csv")))
    assert not run(TABLE[::-1]).has_guarantee
    labels = result("labels.csv").query("verified == 'True'")
    assert len(labels) == 150
    assert labels.label.str.lstrip("'").tolist() == TRUE[labels.id.astype(int)].tolist()


def test_drawn_rows_at_the_checked_top_of_the_list_are_not_counted_twice():
    is_verified, is_picked = (
        np.isin(np.arange(100), rows) for rows in ([0, 1, 2, 3, 4, 50, 70], [0, 2, 4, 70])
    )
    assert _checked_top(np.linspace(1, 0, 100), is_verified, is_picked).tolist() == [0, 1, 2, 3]
