"""The loop: review.csv, a person's answers, and ``--verified``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from sklearn_noisyT._audit.readers.answers import Answers
from sklearn_noisyT._audit.review import Review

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


def test_checking_the_sample_reveals_hidden_errors(run, result):
    before = run(TABLE)
    assert before.noise_rate < RATE - 0.1
    assert "no guarantee" in before.said
    assert "--verified" in before.said
    review = result("review.csv")
    assert list(review)[:5] == ["row", "id", "given_label", "true_label", "review_proba"]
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
    assert again.n_drawn + 30 > again.n_verified == 300
    assert low - 0.02 < again.noise_rate_range[0] <= RATE <= again.noise_rate_range[1] < high + 0.02


@pytest.mark.slow
def test_a_trip_through_a_spreadsheet_changes_nothing(run, result):
    run(TABLE)
    review = answered(result("review.csv"), 100)
    clean = verify(run, review)
    assert (clean.n_verified, clean.n_unanswered, clean.has_guarantee) == (100, 50, True)
    assert "skipped for being hard" in clean.said

    saved = review.replace({"007": "7", "1-2": "02-Jan", "'=cat": "=cat"})
    saved = saved.assign(id=saved.id.astype(int), review_proba=saved.review_proba.astype(float))
    saved = saved.sort_values("given_label").assign(remark="fine")
    saved.replace({"=cat": "'=cat"}).to_excel("answers.xlsx", index=False)
    for found in (
        verify(run, saved.round(3), sep=";", decimal=",", encoding="utf-16"),
        run(None, "--verified", "answers.xlsx"),
    ):
        assert found.classes == clean.classes
        # A chance that was rounded up to 1 makes a drawn row a hand-picked one.
        assert found.noise_rate_range == pytest.approx(clean.noise_rate_range, abs=0.005)


@pytest.mark.slow
def test_answers_are_never_overwritten(run, result):
    run(TABLE)
    answered(result("review.csv"), 60).to_csv("out/review.csv", index=False)
    answers = Path("out/review.csv").read_bytes()
    assert "pass it with --verified" in run(None).said
    assert run(None, "--verified", "out/review.csv").files["review.csv"] == "review-2.csv"
    carried = Path("out/review-2.csv").read_bytes()
    Path("out/label_issues.csv").write_text("row,true_label")
    found = run(None, "--overwrite")
    assert found.files["review.csv"] == "review-3.csv"
    assert "lack 60 answers that the last audit had" in found.said
    assert Path("out/label_issues-edited.csv").read_text() == "row,true_label"
    assert Path("out/review.csv").read_bytes() == answers
    assert Path("out/review-2.csv").read_bytes() == carried
    assert run(None, "--verified", "out/review-2.csv", "--review-size", "0").n_drawn == 60


@pytest.mark.slow
@pytest.mark.parametrize("key", ["row", "id", "item_id", "spreadsheet_row"])
def test_rows_picked_by_hand_are_facts_but_no_sample(key, run, result):
    run(TABLE)
    rows = np.array([0, 1, 20])
    keys = {"row": rows, "spreadsheet_row": rows + 2}.get(key, TABLE.item_id[rows])
    found = verify(run, pd.DataFrame({key: keys, "true_label": [TRUE[0], "bird", GIVEN[20]]}))
    assert (found.n_verified, found.has_guarantee, found.classes[-1]) == (3, False, "bird")
    labels = result("labels.csv").iloc[rows]
    assert labels.label.str.lstrip("'").tolist() == [TRUE[0], "bird", GIVEN[20]]
    assert labels.probability.astype(float).tolist() == [1, 1, 0]
    assert "20" not in set(result("label_issues.csv").row)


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


def test_drawn_rows_at_the_checked_top_of_the_list_are_not_counted_twice():
    sample = {1: 0.2, 3: 0.2, 50: 0.2}
    answers = Answers(dict.fromkeys([0, 1, 2, 3, 4, 50, 70], "a"), {0, 2, 4, 70}, [sample])
    chances = Review.of(answers, np.arange(100)).chances(np.linspace(1, 0, 100), np.ones(100, bool))
    assert np.flatnonzero(chances == 1).tolist() == [0, 1, 2, 3, 4, 70]
    assert chances[50] == pytest.approx(0.2)
