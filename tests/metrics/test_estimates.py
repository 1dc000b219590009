"""Shares, scores and the matrix from a judge's verdicts. True classes stand in for the person."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as scikit
from sklearn.metrics import f1_score, recall_score
from threadpoolctl import threadpool_info, threadpool_limits

from samples import hidden_noise, many_classes
from sklearn_noisyT import Audit, HOCTransitionEstimator, UnreliableEstimateWarning, metrics
from sklearn_noisyT._model.evidence.answers.training import Regression
from sklearn_noisyT._model.measuring.metrics import ACCURACY, MACRO_F1
from sklearn_noisyT.metrics import estimate_class_shares, estimate_score, estimate_transition_matrix
from sklearn_noisyT.metrics._functions import as_metric

N = 2000
RNG = np.random.default_rng(0)
TRUE = 1 * (RNG.random(N) < 0.6)


def judge(accuracy, true=TRUE):
    return np.where(RNG.random(len(true)) < accuracy, true, 1 - true)


LENIENT = judge(np.where(TRUE, 0.95, 0.6))
GOOD, FAIR = judge(0.9), judge(0.8)
FLATTERED = np.where(RNG.random(N) < 0.9, LENIENT, TRUE)
macro_f1 = partial(f1_score, average="macro")


def checked(size, true=TRUE, seed=0, rows=None):
    rows = np.random.default_rng(seed).choice(len(true), size, False) if rows is None else rows
    verified = np.full(len(true), None)
    verified[rows] = true[rows]
    return {"verified": verified, "review_proba": "uniform", "random_state": 0}


def holds(ends, truth):
    low, high = np.moveaxis(np.asarray(ends), -1, 0)
    return (low - 1e-9 <= truth) & (truth <= high + 1e-9)


def width(found):
    return np.ptp(found.shares_range, axis=-1).mean()


def test_a_hundred_rows_correct_a_lenient_judge():
    names = np.array(["fail", "pass"])
    found = estimate_class_shares(None, names[LENIENT], **checked(100, names[TRUE]))
    assert (found.classes.tolist(), found.has_guarantee) == (["fail", "pass"], True)
    assert holds(found.shares_range[1], TRUE.mean())
    assert not holds(found.shares_range[1], LENIENT.mean())
    assert found.shares.sum() == pytest.approx(1)
    assert_allclose(found.shares_range[0], 1 - found.shares_range[1, ::-1], atol=1e-5)


def test_features_narrow_the_interval_of_consistent_errors():
    sample = hidden_noise(2000)
    alone, found = (
        estimate_class_shares(X, sample.noisy, **checked(200, sample.true))
        for X in (None, sample.X)
    )
    assert holds(found.shares_range, np.bincount(sample.true) / 2000).all()
    assert width(found) < 0.7 * width(alone)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("as_column", [np.asarray, list, pd.Series, pl.Series, pd.DataFrame])
def test_a_judges_confidence_narrows_the_interval(as_column):
    rng = np.random.default_rng(1)
    confidence = np.where(rng.random(N) < 0.4, 0.5, 0.98) + 0.02 * rng.random(N)
    y = np.where(rng.random(N) < confidence, TRUE, 1 - TRUE)
    alone, found = (
        estimate_class_shares(X, y, **checked(300)) for X in (None, as_column(confidence))
    )
    assert holds(found.shares_range[1], TRUE.mean())
    assert width(found) < 0.9 * width(alone)


def test_the_answers_find_the_one_good_judge_among_several():
    judges = pd.DataFrame({"a": judge(0.55), "b": judge(0.95), "c": judge(0.55)}, dtype=float)
    judges.loc[::7, "a"] = np.nan
    found = estimate_class_shares(None, judges, **checked(200))
    assert holds(found.shares_range[1], TRUE.mean())
    assert width(found) < 0.65 * width(estimate_class_shares(None, judges.c, **checked(200)))
    with pytest.raises(ValueError, match="one judge's labels"):
        estimate_transition_matrix(None, judges, **checked(200))


def test_a_judge_that_favours_one_group():
    by = np.where(np.arange(N) % 2, "own model", "other")
    y = np.where(by == "other", GOOD, GOOD | judge(0.3))
    found = estimate_class_shares(None, y, by=by, **checked(400))
    truth = [TRUE[by == name].mean() for name in found.groups]
    assert found.shares.shape == (2, 2)
    assert holds(found.shares_range[:, 1], truth).all()
    assert_allclose(found.shares[:, 1], truth, atol=0.06)


def test_small_groups_borrow_strength():
    rng = np.random.default_rng(2)
    by = rng.integers(40, size=4000)
    true = 1 * (rng.random(4000) < np.linspace(0.1, 0.9, 40)[by])
    sample, truth = checked(200, true), np.bincount(by, true) / np.bincount(by)
    found = estimate_class_shares(None, judge(0.9, true), by=by, **sample)
    counted = pd.Series(sample["verified"], dtype=float).groupby(by).mean()
    assert np.abs(found.shares[:, 1] - truth).mean() < 0.4 * (counted - truth).abs().mean()
    assert holds(found.shares_range[:, 1], truth).all()


def test_groups_without_a_row_or_without_a_checked_one():
    sample = checked(100)
    names = np.where(np.arange(N) == np.flatnonzero(pd.isna(sample["verified"]))[0], "lone", "rest")
    by = pd.Categorical(names, categories=["rest", "empty", "lone"])
    found = estimate_class_shares(None, GOOD, by=by, **sample)
    assert found.groups.tolist() == ["empty", "lone", "rest"]
    assert found.shares_range[:2].tolist() == [[[0, 1], [0, 1]]] * 2
    assert_allclose(found.shares.sum(axis=1), 1)


def test_a_class_that_the_sample_never_met():
    true = np.where(np.arange(N) < 30, 2, TRUE)
    y, sample = np.where(np.arange(N) < 3, 2, GOOD), checked(100, true, rows=np.arange(30, N, 20))
    found = estimate_class_shares(None, y, **sample)
    assert found.shares_range[2, 0] == 0
    assert 0.015 < found.shares_range[2, 1] < 0.06
    ranges = estimate_transition_matrix(None, y, **sample).transition_matrix_range
    assert np.ptp(ranges[2], axis=1).min() > 0.9
    rare_recall = partial(recall_score, labels=[2], average="macro", zero_division=0)
    assert holds(estimate_score(rare_recall, y, None, y, **sample).score_range, 0.1)


@pytest.mark.parametrize("X", [None, RNG.normal(size=(N, 3))])
def test_a_judge_that_passes_every_row(X):
    passed = np.ones(N, dtype=bool)
    found = estimate_class_shares(X, passed, **checked(100, passed))
    assert (found.classes.tolist(), found.shares.tolist()) == ([True], [1])
    assert_allclose(found.shares_range, [[0.965, 1]], atol=0.005)
    found = metrics.estimate_accuracy(passed, X, passed, **checked(100, passed))
    assert_allclose([found.accuracy, *found.accuracy_range], [1, 0.965, 1], atol=0.005)
    words = np.full(N, "pass")
    found = estimate_score(
        partial(f1_score, pos_label="pass"), words, X, words, **checked(100, words)
    )
    assert_allclose(found.score_range, [0.982, 1], atol=0.005)
    found = estimate_class_shares(X, passed, **checked(100, TRUE > 0))
    assert holds(found.shares_range[1], TRUE.mean())


def test_rows_without_a_verdict_are_counted_too():
    y = np.where((TRUE == 0) & (np.arange(N) % 2 == 0), np.nan, GOOD)
    found = estimate_class_shares(None, y, **checked(200))
    assert holds(found.shares_range[1], TRUE.mean())
    assert found.shares_range[1, 1] < np.nanmean(y) - 0.05


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "metric",
    [
        scikit.precision_score,
        recall_score,
        f1_score,
        scikit.balanced_accuracy_score,
        scikit.matthews_corrcoef,
        scikit.cohen_kappa_score,
        scikit.zero_one_loss,
        partial(scikit.accuracy_score, normalize=False),
    ],
)
def test_scores_and_differences(metric):
    truth = metric(TRUE, GOOD), metric(TRUE, GOOD) - metric(TRUE, FLATTERED)
    score = partial(estimate_score, metric, GOOD, None, LENIENT, baseline=FLATTERED)
    found = score(**checked(400))
    assert holds([found.score_range, found.difference_range], np.array(truth)).all()
    assert not holds(found.score_range, metric(LENIENT, GOOD)) or metric is scikit.precision_score

    exact = score(verified=TRUE)
    assert exact.has_guarantee
    assert_allclose([exact.score, *exact.score_range], truth[0])
    assert_allclose([exact.difference, *exact.difference_range], truth[1])


def test_a_difference_is_paired():
    score = partial(estimate_score, f1_score, X=None, y=LENIENT, **checked(200))
    better = np.where(np.arange(N) % 5, FAIR, TRUE)
    found, swapped = score(better, baseline=FAIR), score(FAIR, baseline=better)
    assert found.difference_range[0] > 0
    assert np.ptp(found.difference_range) < 0.7 * np.ptp(found.score_range)
    assert_allclose(swapped.difference_range, np.negative(found.difference_range[::-1]), atol=1e-3)
    assert score(FAIR, baseline=FAIR).difference_range == (0, 0)


def test_accuracy_is_a_case_of_a_score():
    def accuracy(y_true, y_pred, sample_weight):
        return np.average(y_true == y_pred, weights=sample_weight)

    found = metrics.estimate_accuracy(GOOD, None, LENIENT, **checked(100))
    other = estimate_score(accuracy, GOOD, None, LENIENT, **checked(100))
    assert_allclose(
        [found.accuracy, *found.accuracy_range], [other.score, *other.score_range], 1e-4
    )


@pytest.mark.slow
def test_many_classes():
    X, true, y = many_classes(3000)
    y_pred, sample = np.where(np.arange(3000) % 4, true, y), checked(300, true)
    assert holds(
        estimate_score(macro_f1, y_pred, X, y, **sample).score_range, macro_f1(true, y_pred)
    )
    found = estimate_class_shares(X, y, **sample)
    assert holds(found.shares_range, np.bincount(true) / 3000).all()
    assert np.abs(found.shares - np.bincount(true) / 3000).sum() < 0.15


def quadratic_kappa(a, b, sample_weight):
    return scikit.cohen_kappa_score(a, b, weights="quadratic", sample_weight=sample_weight)


@pytest.mark.parametrize(
    ("function", "known"),
    [(macro_f1, MACRO_F1), (partial(scikit.accuracy_score), ACCURACY), (quadratic_kappa, None)],
)
def test_gradients(function, known):
    rng, metric = np.random.default_rng(0), as_metric(function, np.arange(6))
    C, direction = 1 + 50 * rng.random((6, 6)), rng.normal(size=(6, 6))
    direction -= direction.mean(axis=0)
    slope = (metric.score(C + 1e-3 * direction) - metric.score(C - 1e-3 * direction)) / 2e-3
    for one in filter(None, [metric, known]):
        assert np.vdot(one.gradient(C), direction) == pytest.approx(slope, rel=1e-4)
        assert one.score(C) == pytest.approx(metric.score(C))


def unweighted(y_true, y_pred):
    return np.mean(y_true == y_pred)


def ignores_weights(y_true, y_pred, **_):
    return np.mean(y_true == y_pred)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (scikit.roc_auc_score, "roc_auc_score.*scores or probabilities"),
        (scikit.confusion_matrix, "confusion_matrix.*one number"),
        (partial(f1_score, average=None), "f1_score.*one number"),
        (scikit.median_absolute_error, "median_absolute_error.*smoothly"),
        (unweighted, "unweighted.*sample_weight"),
        (ignores_weights, "ignores_weights.*count as two"),
        ("f1", "'f1'.*pass a function"),
    ],
)
def test_a_metric_that_cannot_be_estimated_is_refused_by_name(metric, message):
    with pytest.raises(ValueError, match=message):
        estimate_score(metric, GOOD, None, LENIENT, **checked(100))


def test_the_judges_matrix():
    found = estimate_transition_matrix(None, LENIENT, **checked(300))
    realised = metrics.realised_transition_matrix(TRUE, LENIENT)
    assert holds(found.transition_matrix_range, realised).all()
    assert np.ptp(found.transition_matrix_range, axis=2).max() < 0.15
    assert_allclose(found.transition_matrix, realised, atol=0.07)
    exact = estimate_transition_matrix(None, LENIENT, verified=TRUE).transition_matrix_range
    assert_allclose(exact, np.dstack([realised, realised]), atol=1e-5)


def test_without_verified_rows_there_is_no_guarantee(blobs):
    with pytest.warns(UnreliableEstimateWarning, match="no guarantee"):
        found = estimate_class_shares(blobs.X, blobs.noisy, random_state=0)
    assert not found.has_guarantee
    assert holds(found.shares_range, np.bincount(blobs.true) / 1500).all()
    assert width(found) < 0.15
    with pytest.warns(UnreliableEstimateWarning):
        found = estimate_class_shares(None, LENIENT)
    assert found.shares_range.tolist() == [[0, 1], [0, 1]]
    assert found.shares[1] == pytest.approx(LENIENT.mean())


@pytest.mark.parametrize(
    ("is_picked", "review_proba"),
    [(TRUE >= 0, None), (LENIENT == 0, "uniform"), (GOOD != LENIENT, "uniform")],
)
def test_rows_that_were_picked_do_not_pass_for_random(is_picked, review_proba):
    sample = checked(100, rows=np.flatnonzero(is_picked)[:100]) | {"review_proba": review_proba}
    with pytest.warns(UnreliableEstimateWarning):
        found = estimate_score(f1_score, GOOD, None, LENIENT, **sample)
    assert not found.has_guarantee
    assert np.ptp(found.score_range) > 0.8


def test_an_estimator_notices_a_sample_of_one_label(blobs):
    sample = checked(100, blobs.true, rows=np.flatnonzero(blobs.noisy == 0)[:100])
    with pytest.warns(UnreliableEstimateWarning, match="too alike"):
        HOCTransitionEstimator().fit(
            blobs.X, blobs.noisy, verified=sample["verified"], review_proba="uniform"
        )


def test_an_audit_says_which_rows_were_random():
    with pytest.warns(UnreliableEstimateWarning, match="no features"):
        audit = Audit(None, LENIENT)
    picked = np.flatnonzero(LENIENT != TRUE)[:150]
    audit.tell(picked, TRUE[picked])
    rows = audit.ask(150)
    audit.tell(rows, TRUE[rows])
    found = estimate_class_shares(None, LENIENT, verified=audit, random_state=0)
    assert found.has_guarantee
    assert holds(found.shares_range[1], TRUE.mean())
    assert_allclose(found.shares_range, audit.summary["class_shares_range"], atol=0.01)


@pytest.mark.parametrize(
    "estimate",
    [
        estimate_class_shares,
        estimate_transition_matrix,
        lambda X, y, **sample: estimate_score(f1_score, y, X, y, **sample),
    ],
)
def test_the_small_fits_run_on_one_blas_thread(estimate, monkeypatch):
    """On a busy machine, BLAS's threads made them many times slower."""
    n_threads, solve = set(), Regression.solve

    def counting(*arguments):
        n_threads.update(
            one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"
        )
        return solve(*arguments)

    monkeypatch.setattr(Regression, "solve", counting)
    true = np.arange(N) % 2
    with threadpool_limits(2, "blas"):
        estimate(None, true, **checked(50, true, 0))
    assert n_threads == {1}


@pytest.mark.slow
@pytest.mark.parametrize(("share", "accuracy"), [(0.6, 0.9), (0.02, None)])
def test_the_intervals_hold(share, accuracy):
    """A short form of the benchmark. 300 draws fall below 90% once in 1,000 times at 94%."""
    rng = np.random.default_rng(0)
    true, by = 1 * (rng.random(N) < share), rng.choice(3, N, p=[0.7, 0.25, 0.05])
    y, y_pred = (np.where(rng.random(N) < p, true, 1 - true) for p in (accuracy or 1, 0.85))
    y = y if accuracy else rng.permutation(y)
    f1, draws = f1_score(true, y_pred), []
    for seed in range(300):
        sample = checked(150, true, seed)
        groups = estimate_class_shares(None, y, by=by, **sample).shares_range[:, 1]
        found = estimate_score(f1_score, y_pred, None, y, baseline=y, **sample)
        truth = [*np.bincount(by, true) / np.bincount(by), f1, f1 - f1_score(true, y)]
        draws.append(holds([*groups, found.score_range, found.difference_range], np.array(truth)))
    assert np.mean(draws, axis=0).min() > 0.9
