"""MultiLabelTransitionEstimator, against known true tags."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks
from tag_cases import TAGS, as_lists, realised_rates, tagged

from samples import allow_doubts, noisy_blobs
from sklearn_noisyT import MultiLabelTransitionEstimator, UnreliableEstimateWarning, noise
from sklearn_noisyT._estimate.tags import estimate
from sklearn_noisyT._model.tags.calibration import (
    TagCalibration,
    TagData,
    _gradient_and_information,
)

DATA = tagged(2000)


def fit(X, Y, class_model=None, **given):
    return MultiLabelTransitionEstimator(class_model=class_model, random_state=0).fit(X, Y, **given)


def precision(found, true, noisy):
    return average_precision_score((true != noisy).ravel(), found.ravel())


@pytest.fixture(scope="module")
def fitted():
    return fit(DATA.X, DATA.noisy)


def test_each_tags_two_rates_are_found(fitted):
    missing, spurious = realised_rates(DATA.true, DATA.noisy)
    assert_allclose(fitted.transition_matrix_[:, 1, 0], missing, atol=0.025)
    assert_allclose(fitted.transition_matrix_[:, 0, 1], spurious, atol=0.01)
    assert_allclose(fitted.transition_matrix_.sum(axis=2), 1)
    assert_array_equal(fitted.missing_rate_, fitted.transition_matrix_[:, 1, 0])
    assert_allclose(fitted.class_prior_, DATA.true.mean(axis=0), atol=0.015)
    low, high = fitted.missing_rate_range_.T
    assert ((low > 0) & (low < missing) & (missing < high) & (high < low + 0.3)).all()
    low, high = fitted.spurious_rate_range_.T
    assert ((low <= spurious) & (spurious < high)).all()


def test_the_wrong_cells_and_their_rows_are_found(fitted):
    is_wrong = (DATA.true != DATA.noisy).any(axis=1)
    assert precision(fitted.label_error_proba_, *DATA[1:]) > 0.97
    assert fitted.noise_rate_ == pytest.approx(is_wrong.mean(), abs=0.02)
    assert 0 < fitted.noise_rate_range_[0] < is_wrong.mean() < fitted.noise_rate_range_[1]
    assert is_wrong[fitted.label_issues_].mean() > 0.95
    assert is_wrong[fitted.label_issues_].sum() > 0.95 * is_wrong.sum()
    assert (fitted.suggested_labels_ != DATA.true).mean() < 0.005
    doubts = 1 - np.prod(1 - fitted.label_error_proba_[fitted.label_issues_], axis=1)
    assert np.diff(doubts).max() < 1e-6


def test_the_gradient_is_that_of_the_likelihood():
    rng = np.random.default_rng(0)
    data = TagData(rng.normal(size=(2, 200)).astype("f4"), (rng.random(200) < 0.3).astype("i1"))

    def log_likelihood(parameters):
        model = TagCalibration.of(parameters, data.share)
        p = expit(parameters[:2] @ data.scores + model.intercept)
        given = model.spurious * (1 - p) + (1 - model.missing) * p
        return np.log(np.where(data.labels, given, 1 - given)).sum()

    at = np.array([1.0, -0.5, 0.3, -1, -0.5])
    slopes = [(log_likelihood(at + s) - log_likelihood(at - s)) / 2e-5 for s in 1e-5 * np.eye(5)]
    assert_allclose(_gradient_and_information(data, at)[0], slopes, rtol=1e-3)


@pytest.mark.parametrize(
    "form",
    [sp.csr_matrix, sp.coo_array, torch.tensor, np.ndarray.tolist, pd.DataFrame, lambda Y: Y > 0],
)
def test_every_form_of_an_indicator_matrix_gives_one_result(form, fitted):
    assert_array_equal(fit(DATA.X, form(DATA.noisy)).label_error_proba_, fitted.label_error_proba_)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_their_names(table):
    def named(values, order=slice(None)):
        return table(dict(list(zip(TAGS, values.T, strict=True))[order]))

    verified = np.where(np.arange(2000)[:, None] < 50, DATA.true, np.nan)
    proba, backwards = expit(DATA.X[:, :4] - 3), slice(None, None, -1)
    expected = fit(DATA.X, DATA.noisy, class_proba=proba, verified=verified)
    given = {"class_proba": named(proba, backwards), "verified": named(verified, backwards)}
    found = fit(DATA.X, named(DATA.noisy), **given)
    assert found.classes_.tolist() == TAGS
    assert_array_equal(found.label_error_proba_, expected.label_error_proba_)


@pytest.mark.parametrize("marker", [np.nan, None, pd.NA, -1])
def test_an_unknown_cell_is_no_absent_tag(marker):
    is_unknown = np.random.default_rng(7).random(DATA.true.shape) < 0.4
    is_unknown[:20] = True
    Y = np.where(is_unknown, np.array(marker), DATA.noisy)
    found = MultiLabelTransitionEstimator(unlabeled=[-1], random_state=0).fit(DATA.X, Y)
    assert_allclose(found.missing_rate_, realised_rates(*DATA[1:])[0], atol=0.06)
    assert not found.label_error_proba_[is_unknown].any()
    assert (found.suggested_labels_ == DATA.true)[is_unknown].mean() > 0.98


@allow_doubts
def test_a_rare_tag_borrows_the_others_rate():
    """Its own 12 given tags can't show that as many are missing."""
    X, _, Y = tagged(1500, [0.3] * 6 + [0.016], gap=3, missing=0.5, spurious=0)
    together, alone = (fit(X, tags).missing_rate_[-1] for tags in (Y, Y[:, -1:]))
    assert abs(together - 0.5) < 0.6 * abs(alone - 0.5)


def test_a_rows_other_tags_are_evidence():
    """The features are weak, but the last tag always goes with the first two."""
    X, true, _ = tagged(3000, [0.3, 0.3, 0.3], gap=1.5, missing=0, spurious=0)
    true[:, 1] = true[:, 2] = true[:, 0]
    Y = noise.flip_tags(true, 0.25, random_state=5)
    together, alone = (fit(X, tags).label_error_proba_[:, -1] for tags in (Y, Y[:, -1:]))
    assert precision(together, true[:, -1], Y[:, -1]) > 0.8
    assert precision(alone, true[:, -1], Y[:, -1]) < 0.5


def test_swapped_tags_do_not_vouch_for_one_another():
    X, true, noisy = noisy_blobs(1500)
    found = fit(X, np.eye(3)[noisy])
    assert precision(found.label_error_proba_, np.eye(3)[true], np.eye(3)[noisy]) > 0.95
    missing = realised_rates(np.eye(3)[true], np.eye(3)[noisy])[0]
    assert_allclose(found.missing_rate_, missing, atol=0.04)


@pytest.mark.parametrize("share", [0, 0.003, 0.05, 0.5, 1])
def test_a_tag_that_the_features_do_not_show_does_no_harm(share):
    other = np.random.default_rng(1).random(2000) < share
    with pytest.warns(UnreliableEstimateWarning, match="nothing about the tags 4"):
        found = fit(DATA.X, np.column_stack([DATA.noisy, other]))
    assert_array_equal(found.suggested_labels_[:, 4], other)
    assert found.missing_rate_range_[4].tolist() == [0, 1]
    assert_allclose(found.missing_rate_[:4], realised_rates(*DATA[1:])[0], atol=0.025)
    wrong = np.column_stack([DATA.true != DATA.noisy, np.zeros(2000)])
    assert precision(found.label_error_proba_, wrong, 0) > 0.97


@allow_doubts
@pytest.mark.parametrize("kind", ["clean", "overlap", "logistic", "few columns"])
def test_right_tags_prove_no_noise(kind):
    X, Y, _ = tagged(4000, gap=2 if kind == "overlap" else 6)
    rng = np.random.default_rng(2)
    if kind == "logistic":
        X = rng.normal(size=X.shape)
        Y = rng.random(Y.shape) < expit(4 * X[:, :4] - 2)
    elif kind == "few columns":
        X[:, :4] = 4 * Y
        Y = rng.random(Y.shape) < np.where(Y, 0.75, 0.1)
    found = fit(X, Y)
    assert not found.missing_rate_range_[:, 0].any()
    assert not found.spurious_rate_range_[:, 0].any()
    assert found.noise_rate_range_[0] == 0


def test_new_rows_are_judged_and_training_rows_as_they_were(fitted):
    fitted, new = pickle.loads(pickle.dumps(fitted)), tagged(500, seed=1)
    found = fitted.predict_label_errors(new.X, new.noisy)
    assert precision(found.label_error_proba, *new[1:]) > 0.97
    assert (new.true != new.noisy)[found.label_issues].any(axis=1).mean() > 0.95
    assert_allclose(abs(found.posterior - new.noisy), found.label_error_proba)
    again = fitted.predict_label_errors(DATA.X[:300], DATA.noisy[:300]).label_error_proba
    # The stored rows have half precision, so a few of them find another neighbour.
    assert np.isclose(again, fitted.label_error_proba_[:300], atol=1e-3).mean() > 0.99


def test_rows_beyond_the_reference_set_are_judged(monkeypatch):
    monkeypatch.setattr(estimate, "REFERENCE_ROWS", 800)
    assert precision(fit(DATA.X, DATA.noisy).label_error_proba_, *DATA[1:]) > 0.96


@pytest.mark.parametrize("kind", ["copies", "groups"])
def test_related_rows_do_not_vouch_for_one_another(kind):
    X, true, Y = (np.repeat(part, 8, axis=0) for part in tagged(400))
    groups = np.arange(3200) // 8 if kind == "groups" else None
    if kind == "groups":  # each has a mark of its own, by which its rows find one another
        rng = np.random.default_rng(0)
        marks = rng.normal(size=(400, 100))[groups]
        X = np.hstack([X, marks]) + 0.5 * rng.normal(size=(3200, 112))
        assert precision(fit(X, Y).label_error_proba_, true, Y) < 0.8
    assert precision(fit(X, Y, groups=groups).label_error_proba_, true, Y) > 0.85


def test_given_probabilities_serve_with_or_without_features():
    proba = expit(6 * DATA.X[:, :4] - 18)
    as_sklearn_has_them = [np.column_stack([1 - p, p]) for p in proba.T]
    for X, given in ((None, proba), (DATA.X[:, 4:], as_sklearn_has_them)):
        found = fit(X, DATA.noisy, class_proba=given)
        assert precision(found.label_error_proba_, *DATA[1:]) > 0.95
        again = found.predict_label_errors(X, DATA.noisy, class_proba=proba)
        assert precision(again.label_error_proba, *DATA[1:]) > 0.95


def test_probabilities_that_have_seen_the_tags_hide_nothing(fitted):
    with pytest.warns(UnreliableEstimateWarning, match="got no weight"):
        found = fit(DATA.X, DATA.noisy, class_proba=0.05 + 0.9 * DATA.noisy)
    assert_array_equal(found.label_error_proba_, fitted.label_error_proba_)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "derive",
    [lambda tags: "service" in tags, "|".join, len, lambda tags: [*tags, "none"][0]],
    ids=["one tag", "all tags", "their number", "the first"],
)
def test_a_column_that_gives_tags_away_is_left_out(derive):
    column = list(map(derive, as_lists(DATA.noisy)))
    with pytest.warns(UserWarning, match="'copy' of X give the label away"):
        found = fit(pd.DataFrame(DATA.X).add_prefix("x").assign(copy=column), DATA.noisy)
    assert_allclose(found.missing_rate_, realised_rates(*DATA[1:])[0], atol=0.03)


def test_columns_that_are_named_by_numbers_are_matched_too():
    table = pd.DataFrame(DATA.noisy, columns=[2, 0, 3, 1])
    found = fit(DATA.X, table)
    assert found.score(DATA.X, table[[0, 1, 2, 3]]) == found.score(DATA.X, DATA.noisy)


def test_a_class_model_reads_raw_text():
    texts = [f"{' '.join(tags)} w{row % 50} r{row}" for row, tags in enumerate(as_lists(DATA.true))]
    model = make_pipeline(CountVectorizer(min_df=5), LogisticRegression())
    found = fit(texts[:600], DATA.noisy[:600], model)
    new = found.predict_label_errors(texts[600:], DATA.noisy[600:]).label_error_proba
    assert precision(new, DATA.true[600:], DATA.noisy[600:]) > 0.95


def hidden_errors(n_rows=1500):
    """In a third of the space, the first tag is never given. The tags alone can't show that."""
    X, true, _ = tagged(n_rows)
    X[:, -1] *= 3
    return X, true, true * np.column_stack([X[:, -1] < 1.3, np.ones((n_rows, 3))]).astype(int)


def test_verified_rows_are_facts_and_teach_about_the_others():
    X, true, Y = hidden_errors()
    before = fit(X, Y)
    sample = before.sample_for_review(200, random_state=0)
    verified = np.full(Y.shape, np.nan)
    verified[sample.rows] = true[sample.rows]
    found = fit(X, Y, verified=verified, review_proba=sample.proba)
    assert_array_equal(found.label_error_proba_[sample.rows], (true != Y)[sample.rows])
    missing = realised_rates(true, Y)[0][0]
    assert before.missing_rate_[0] < missing / 2
    assert found.missing_rate_[0] == pytest.approx(missing, abs=0.08)
    assert found.missing_rate_range_[0, 0] < missing < found.missing_rate_range_[0, 1]
    assert found.predict_label_errors(X + 0.01, Y).label_error_proba[:, 0].sum() > 0.7 * (
        (true != Y).sum()
    )
    assert not set(found.sample_for_review(500).rows) & set(sample.rows)


def test_a_single_checked_cell_is_a_fact():
    verified = np.full(DATA.true.shape, np.nan)
    verified[7, 1] = 1 - DATA.true[7, 1]
    found = fit(DATA.X, DATA.noisy, verified=verified)
    assert found.suggested_labels_[7].tolist() == (DATA.true[7] ^ [0, 1, 0, 0]).tolist()


def test_rows_that_were_picked_for_their_errors_prove_nothing(fitted):
    is_picked = (DATA.true != DATA.noisy).any(axis=1) & (np.arange(2000) < 400)
    verified = np.where(is_picked[:, None], DATA.true, np.nan)
    with pytest.warns(UnreliableEstimateWarning, match="can't have been drawn"):
        found = fit(DATA.X, DATA.noisy, verified=verified, review_proba="uniform")
    assert found.noise_rate_ == pytest.approx(fitted.noise_rate_, abs=0.02)


@pytest.mark.sweep
@pytest.mark.slow
def test_the_intervals_hold_where_the_tags_hide_their_errors():
    X, true, Y = hidden_errors(1000)
    rates, holds = [*np.ravel(realised_rates(true, Y)), (true != Y).any(axis=1).mean()], []
    for seed in range(60):
        is_drawn = np.random.default_rng(seed).permutation(1000) < 100
        verified = np.where(is_drawn[:, None], true, np.nan)
        found = fit(X, Y, verified=verified, review_proba="uniform")
        ranges = [found.missing_rate_range_, found.spurious_rate_range_, found.noise_rate_range_]
        low, high = np.vstack(ranges).T
        holds.append((low <= np.add(rates, 1e-5)) & (rates <= high))
    assert np.mean(holds, axis=0).min() >= 0.9


def test_a_search_over_a_pipeline_prefers_the_features_that_show_the_tags():
    X = DATA.X[:600] * np.append(np.full(4, 0.01), np.ones(8))
    steps = StandardScaler(), MultiLabelTransitionEstimator(metric="euclidean", random_state=0)
    search = GridSearchCV(make_pipeline(*steps), {"standardscaler__with_std": [False, True]}, cv=2)
    search.fit(X, DATA.noisy[:600])
    assert search.best_params_ == {"standardscaler__with_std": True}
    assert search.best_estimator_[-1].transition_matrix_.shape == (4, 2, 2)


@pytest.mark.parametrize("groups", [None, np.arange(2000) // 4])
def test_the_result_is_the_same_on_any_threads_and_on_cuda(groups, cuda):
    expected = fit(DATA.X, DATA.noisy, groups=groups)
    threaded = clone(expected).set_params(n_jobs=3).fit(DATA.X, DATA.noisy, groups=groups)
    assert_array_equal(threaded.label_error_proba_, expected.label_error_proba_)
    found = fit(*(torch.tensor(a, device=cuda) for a in (DATA.X, DATA.noisy)), groups=groups)
    assert_allclose(found.transition_matrix_, expected.transition_matrix_, atol=0.003)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Y": as_lists(DATA.noisy)}, "MultiLabelBinarizer"),
        ({"Y": DATA.noisy[:, 0]}, "a column for each tag"),
        ({"Y": 2 * DATA.noisy - 1}, "column 0 has -1"),
        ({"Y": DATA.noisy[1:]}, "inconsistent numbers"),
        ({"Y": 0 * DATA.noisy}, "both cells"),
        ({"Y": pd.DataFrame(DATA.noisy, columns=list("abca"))}, "twice"),
        ({"X": None}, "needs a class_proba"),
        ({"class_proba": DATA.X[:, :4]}, "sigmoid"),
        ({"verified": DATA.true[:, :3]}, "each of the 4 tags"),
        ({"review_proba": "uniform"}, "verified is None"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"X": DATA.X, "Y": DATA.noisy} | changes)


class OnAnyLabels(MultiLabelTransitionEstimator):
    """scikit-learn's checks pass classes as y."""

    @staticmethod
    def as_tags(y):
        if y is None:
            return None
        column = np.asarray(y).reshape(len(np.asarray(y)), -1)[:, :1]
        return np.hstack([column == column[:1], column != column[:1]])

    def fit(self, X, y):
        return super().fit(X, self.as_tags(y))

    def score(self, X, y):
        return super().score(X, self.as_tags(y))


@allow_doubts
@checks.parametrize_with_checks([OnAnyLabels(random_state=0)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_flipped_tags_keep_their_form_and_their_unknown_cells():
    true = tagged(20_000).true
    missing, spurious = realised_rates(true, noise.flip_tags(true, [0, 0.2, 0.5, 1], 0.1))
    assert_allclose([*missing, *spurious], [0, 0.2, 0.5, 1, *[0.1] * 4], atol=0.04)
    table = pd.DataFrame({"a": [1, np.nan], "b": [0, 1]}, index=[5, 9])
    pd.testing.assert_frame_equal(noise.flip_tags(table, 1, 1), 1.0 - table)
    assert noise.flip_tags(sp.csr_array(true), missing=1).nnz == 0
    with pytest.raises(ValueError, match="one for each of 4 tags"):
        noise.flip_tags(true, [0.1, 0.2])
