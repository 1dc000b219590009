"""Cleaning to a target. True labels stand in for the person."""

import copy
import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.model_selection import cross_validate

import cleaning_cases as cases
from samples import NAMES, allow_doubts, noisy_blobs
from sklearn_noisyT import Audit, HOCTransitionEstimator, NoiseCorrectedClassifier, metrics
from sklearn_noisyT.plot import ErrorsLeftDisplay

X, TRUE, GIVEN = cases.confident_rule(np.random.default_rng(0))
IS_WRONG = GIVEN != TRUE


@pytest.fixture(scope="module")
def unchecked():
    return Audit(X, GIVEN, max_error=0.05)


@pytest.fixture
def audit(unchecked):
    return copy.deepcopy(unchecked)


@pytest.fixture(scope="module")
def certified(unchecked):
    audit = copy.deepcopy(unchecked)
    review(audit, TRUE)
    return audit


def review(audit, true, size=50, limit=np.inf):
    asked = []
    while len(asked) < limit and len(rows := audit.ask(size)):
        assert len(rows) <= size
        audit.tell(rows, true[rows])
        asked += list(rows)
    assert len(set(asked)) == len(asked)
    return asked


@pytest.mark.sweep
@pytest.mark.slow
@allow_doubts
def test_certificates_and_intervals_hold():
    """The quick form of the simulation in cleaning_cases.py."""
    are_false, holds = [], []
    for case in cases.CASES:
        first, true = cases.first_audit(case, 0)
        for seed in range(6):  # a run's intervals miss together, so fewer runs would show little
            reviewer = (cases.careful, cases.unruly)[seed % 2]
            is_false, held, _ = cases.review_to_the_end(first, true, reviewer, seed)
            are_false.append(is_false)
            holds += held
    assert np.mean(are_false) <= 0.06
    assert np.mean(holds) >= 0.94


def test_a_rules_errors_are_mended_in_rows_that_nobody_saw(unchecked, certified):
    assert_array_equal(unchecked.labels, GIVEN)
    assert certified.is_certified
    assert (len(certified.ask(50)), certified.reviews_needed) == (0, 0)
    is_unseen = ~certified.table.verified
    assert is_unseen.mean() > 0.6
    assert np.mean(certified.labels[IS_WRONG & is_unseen] == 0) > 0.8
    low, high = certified.errors_left_range
    assert low <= np.mean(certified.labels != TRUE) <= high <= 0.05


def test_corrections_that_nobody_asked_for_lead_to_similar_rows():
    X, given, _ = noisy_blobs(3000)
    is_wrong = np.arange(3000) < 45
    X[is_wrong, 5] += 6
    given[is_wrong], X[is_wrong, :3] = 0, X[is_wrong, :3] % 1 + [5, 0, 0]
    true, audit = np.where(is_wrong, 1, given), Audit(X, given)
    audit.tell(range(4), true[:4])
    assert audit.summary["n_changed"] == 0
    review(audit, true, size=20, limit=80)
    assert np.mean(audit.labels[is_wrong] == 1) > 0.8


def test_right_labels_of_overlapping_classes_stay():
    X, true, _ = noisy_blobs(1500, gap=1.5)
    audit = Audit(X, true)
    for _ in range(6):
        review(audit, true, limit=1)
        assert_array_equal(audit.labels, true)


def test_one_wrong_random_row_does_not_make_all_labels_wrong():
    audit = Audit(X, TRUE)
    for row in audit.ask(10):
        audit.tell([row], [np.setdiff1d(TRUE, TRUE[row])[0]])
        if audit.summary["errors_left_is_measured"]:
            break
    assert audit.summary["errors_left_is_measured"]
    assert audit.errors_left < 0.5
    assert not np.signbit(audit.summary["noise_rate_range"]).any()


def test_a_small_sample_proves_good_labels():
    X, true, _ = noisy_blobs(5000)
    audit = Audit(X, true, max_error=0.02)
    assert not audit.is_certified
    forecast, n_reviews = audit.reviews_needed, len(review(audit, true))
    # Fewer right rows than log(0.05) / log(0.98) can't prove it.
    assert 149 <= n_reviews < 250
    assert forecast == pytest.approx(n_reviews, rel=0.25)
    assert audit.is_certified


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("max_error", [0, 0.3, np.float32(0.99)])
def test_any_target_is_reached(max_error):
    audit = Audit(X[:150], GIVEN[:150], max_error=max_error)
    n_reviews = len(review(audit, TRUE))
    assert audit.is_certified
    assert np.mean(audit.labels != TRUE[:150]) <= max_error
    assert (n_reviews == 150) == (max_error == 0)
    assert json.loads(json.dumps(audit.summary))["certificate"]["n_verified"] == n_reviews


@pytest.mark.slow
def test_batches_of_one_row():
    audit = Audit(X, GIVEN, max_error=0.2)
    for _ in range(150):
        if not review(audit, TRUE, size=1, limit=1):
            break
        low, high = audit.errors_left_range
        assert low <= np.mean(audit.labels != TRUE) <= high or audit.summary["n_verified"] < 3
    assert audit.is_certified


def unlabelled():
    return (X, np.where(np.arange(600) % 3 > 0, None, NAMES[GIVEN])), {}, NAMES[TRUE]


def only_probabilities():
    proba = 0.6 * np.eye(3)[TRUE] + 0.4 * np.random.default_rng(0).dirichlet(np.ones(3), 600)
    return (None, GIVEN), {"class_proba": proba}, TRUE


def votes():
    rng, items = np.random.default_rng(0), np.tile(np.arange(600), 3)
    labels = np.where(rng.random(1800) < 0.75, TRUE[items], rng.integers(3, size=1800))
    table = pd.DataFrame({"task": items, "worker": np.arange(3).repeat(600), "label": labels})
    return (table,), {}, TRUE[items]


def rows_without_features():
    table = pd.DataFrame(X).add_prefix("f").assign(label=GIVEN)
    table.iloc[:60, :-1] = np.nan
    table.loc[:59, "label"] = (TRUE[:60] + 1) % 3
    return (table,), {}, TRUE


@pytest.mark.slow_after(1)
@allow_doubts
@pytest.mark.parametrize("form", [unlabelled, only_probabilities, votes, rows_without_features])
def test_every_kind_of_data_is_certified(form):
    arguments, keywords, true = form()
    audit = Audit(*arguments, **keywords, max_error=0.05)
    assert len(review(audit, true)) < 500
    assert audit.is_certified
    low, high = audit.errors_left_range
    assert low <= np.mean(audit.labels != true) <= high <= 0.05


def test_a_batch_is_varied_and_has_no_copies():
    original = np.arange(600) % 150
    audit = Audit(X[original], GIVEN[original], max_error=0.05)
    while len(rows := audit.ask(60)):
        assert len(set(original[rows])) == len(rows)
        audit.tell(rows, TRUE[original[rows]])
    assert audit.is_certified


def test_rows_that_nobody_can_tell_count_as_wrong(audit):
    with pytest.warns(UserWarning, match="not certified, and can't be"):
        review(audit, np.where(IS_WRONG, None, TRUE))
    assert (audit.is_certified, audit.reviews_needed) == (False, None)
    assert "that can't be done" in str(audit)
    rows = np.flatnonzero(IS_WRONG)
    audit.tell(rows, TRUE[rows])
    review(audit, TRUE)
    assert audit.is_certified


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "is_possible"), [(0.02, True), (0.15, False)])
def test_a_steady_share_of_such_rows_is_planned_for(rate, is_possible, recwarn):
    X, true, given = noisy_blobs(6000)
    audit = Audit(X, given, max_error=0.05)
    answers = np.where(np.random.default_rng(0).random(6000) < rate, None, true)
    assert len(review(audit, answers)) < 1000
    assert (audit.is_certified, len(recwarn)) == (is_possible, not is_possible)


def test_changed_answers_can_end_a_certificate(certified):
    audit, rows = copy.deepcopy(certified), np.flatnonzero(certified.table.verified)
    audit.tell(rows, (TRUE[rows] + 1) % 3)
    assert (audit.is_certified, audit.summary["certificate"]) == (False, None)
    assert len(audit.ask(10)) == 10
    audit.tell(rows, TRUE[rows])
    assert audit.summary["certificate"] == certified.summary["certificate"]


def test_an_answer_after_the_certificate_changes_one_label(certified):
    audit, row = copy.deepcopy(certified), np.flatnonzero(~certified.table.verified)[0]
    audit.tell([row], [7])
    assert np.flatnonzero(audit.labels != certified.labels).tolist() == [row]
    assert audit.is_certified


@pytest.mark.slow
def test_errors_that_only_the_test_finds_start_a_new_one():
    X, given, _ = noisy_blobs(20_000)
    audit = Audit(X, given, max_error=0.02)
    first = review(audit, given, limit=1)
    # A rule's errors, in a corner that the first rows have missed.
    corners = (given == 0)[:, None] & (X[first][given[first] == 0].max(axis=0) < X)
    is_wrong = corners[:, corners.sum(axis=0).argmax()]
    assert is_wrong.mean() > 0.04
    true = np.where(is_wrong, 1, given)
    review(audit, true)
    assert audit.is_certified
    assert len(audit._review.tests) > 1
    assert np.mean(audit.labels != true) <= 0.02
    assert audit.summary["n_changed"] > is_wrong.sum() / 2


def test_stopping_and_resuming_changes_nothing(audit, certified, tmp_path):
    for number in range(30):
        if not len(rows := audit.ask(50)):
            break
        if number % 2:
            audit = pickle.loads(pickle.dumps(audit))
        else:
            audit._settings = audit._settings._replace(review_size=50)
            audit.save(tmp_path)
            audit = Audit.load(tmp_path)
        assert_array_equal(audit.ask(50), rows)
        audit.tell(rows, TRUE[rows])
    assert audit.summary == certified.summary


@pytest.mark.slow
def test_the_loop_through_files(run, result):
    table, options = pd.DataFrame(X).assign(label=NAMES[GIVEN]), ("--max-error", "0.05")
    found = run(table, *options)
    assert "Not certified to have at most 5% wrong" in found.said.splitlines()[1]
    for number in range(12):
        batch = result("review.csv")
        is_asked = batch.true_label == ""
        if not is_asked.any():
            break
        batch.loc[is_asked, "true_label"] = NAMES[TRUE[batch.row[is_asked].astype(int)]]
        if number == 0:
            batch.loc[3, "true_label"] = "?"
        batch.to_csv("answers.csv", index=False)
        found = run(None, *options, "--verified", "answers.csv")

    labels, certificate = result("labels.csv").label, found.certificate
    assert np.mean(labels != NAMES[TRUE]) <= found.errors_left_range[1] <= 0.05
    assert certificate["labels_sha256"] == hashlib.sha256("\n".join(labels).encode()).hexdigest()
    assert (certificate["n_rows"], certificate["n_cannot_tell"]) == (600, 1)
    assert certificate["n_wrong_at_most"] <= 30
    assert "of the labels to use are wrong" in found.said.splitlines()[0]
    assert found.said.splitlines()[1] == f"Certified: {certificate['claim']}"
    assert certificate["labels_sha256"] in Path("out/report.html").read_text(encoding="utf-8")

    assert not run(None, "--max-error", "0.001").is_certified
    assert run(None, *options).certificate == certificate
    assert not run(pd.concat([table, table[:1]]), *options).is_certified


@pytest.mark.parametrize("max_error", [-0.1, 1, 2, np.nan, "2%", True, [0.1]])
def test_a_bad_target(max_error):
    with pytest.raises(ValueError, match="max_error or --max-error must be a share"):
        Audit(X, GIVEN, max_error=max_error)


def test_the_curve_has_each_batch_and_leads_to_the_target(audit):
    estimates = [audit.errors_left]
    for _ in range(2):
        review(audit, TRUE, size=25, limit=1)
        estimates.append(audit.errors_left)
    lines = ErrorsLeftDisplay.from_audit(
        audit, ax=pytest.importorskip("matplotlib.figure").Figure().subplots()
    ).lines_
    assert lines["so far"].get_xdata().tolist() == [0, 25, 50]
    assert lines["so far"].get_ydata() == pytest.approx(estimates, abs=1e-6)
    assert lines["expected"].get_xdata()[[0, -1]].tolist() == [50, 50 + audit.reviews_needed]
    assert lines["expected"].get_ydata()[0] == pytest.approx(audit.errors_left, abs=1e-6)
    assert lines["expected"].get_ydata()[-1] < lines["target"].get_ydata()[0] == 0.05


@pytest.mark.slow
def test_estimators_and_metrics_take_an_audits_answers(certified):
    estimator = HOCTransitionEstimator(random_state=0).fit(X, GIVEN, verified=certified)
    low, high = estimator.noise_rate_range_
    assert low <= IS_WRONG.mean() <= high < low + 0.12
    classifier = NoiseCorrectedClassifier(random_state=0).fit(X, GIVEN, verified=certified)
    assert classifier.score(X, TRUE) > 0.95
    found = metrics.estimate_accuracy(GIVEN, X, GIVEN, verified=certified, random_state=0)
    low, high = found.accuracy_range
    assert low <= 1 - IS_WRONG.mean() <= high < low + 0.12


def test_a_users_estimator_gets_the_answers_as_an_array(certified):
    class Counting(BaseEstimator):
        def fit(self, X, y, verified=None):
            self.n_answers_, self.transition_matrix_ = pd.notna(verified).sum(), np.eye(3)
            return self

    classifier = NoiseCorrectedClassifier(transition=Counting()).fit(X, GIVEN, verified=certified)
    assert classifier.transition_estimator_.n_answers_ == certified.summary["n_verified"]


def test_an_audit_serves_only_its_own_labels(certified):
    estimator = HOCTransitionEstimator()
    with pytest.raises(ValueError, match="audit of other labels than y"):
        estimator.fit(X, certified.labels, verified=certified)
    with pytest.raises(ValueError, match="review_proba must be None"):
        estimator.fit(X, GIVEN, verified=certified, review_proba="uniform")
    with pytest.raises(ValueError, match="as in cross-validation"):
        cross_validate(NoiseCorrectedClassifier(), X, GIVEN, params={"verified": certified})
    answers = certified.table.label.where(certified.table.verified)
    assert NoiseCorrectedClassifier().fit(X, GIVEN, verified=answers).score(X, TRUE) > 0.9
