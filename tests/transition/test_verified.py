"""Verified rows in the two estimators."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from samples import (
    NAMES,
    Sample,
    allow_doubts,
    hidden_noise,
    many_classes,
    noisy_blobs,
    regional_blobs,
)
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    UnreliableEstimateWarning,
)

HIDDEN = hidden_noise(2000)
HOC = HOCTransitionEstimator(random_state=0)
ESTIMATORS = {
    "default": HOC,
    "local": HOCTransitionEstimator(local=True, random_state=0),
    "published": HOCTransitionEstimator(refine=False, max_iter=100, random_state=0),
    "sampled": HOCTransitionEstimator(sample_size=700, random_state=0),
    "manifold": ManifoldTransitionEstimator(max_epochs=2, random_state=0),
}
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)


def fit(sample, estimator=HOC, **params):
    return clone(estimator).fit(sample.X, sample.noisy, **params)


@pytest.mark.slow_after(1)
@each_estimator
def test_a_mostly_mislabelled_class_is_recovered(estimator):
    review = HIDDEN.review(150)
    fitted = fit(HIDDEN, estimator, **review)
    assert HIDDEN.error(fitted.transition_matrix_) < 0.12
    assert np.mean(fitted.suggested_labels_ == HIDDEN.true) > 0.95
    assert HIDDEN.is_in_range_of(fitted)

    rows = pd.notna(review["verified"])
    assert_array_equal(fitted.label_error_proba_[rows], (HIDDEN.true != HIDDEN.noisy)[rows])
    assert_array_equal(fitted.suggested_labels_[rows], HIDDEN.true[rows])

    new = hidden_noise(500, seed=1)
    stored = pickle.loads(pickle.dumps(fitted))
    assert (
        np.mean(stored.predict_label_errors(new.X, new.noisy).suggested_labels == new.true) > 0.95
    )
    own_rows = stored.predict_transition(new.X)[np.arange(500), new.true]
    assert own_rows.min() >= 0
    assert own_rows[new.true == 0, 1].mean() > 0.75


@allow_doubts
def test_labels_alone_miss_that_class():
    assert HIDDEN.error(fit(HIDDEN).transition_matrix_) > 0.4


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("review_proba", [None, "uniform"])
def test_more_rows_move_the_estimate_further(review_proba):
    errors = [
        HIDDEN.error(
            fit(HIDDEN, **HIDDEN.review(n) | {"review_proba": review_proba}).transition_matrix_
        )
        for n in (0, 2, 30, 600, 2000)
    ]
    assert errors[1] > 0.7 * errors[0]
    assert errors[2] < 0.7 * errors[0]
    assert errors[3] < 0.03
    assert errors[4] < 1e-6


def with_copies(blobs, n_copied, n_copies):
    """The first 300 rows, and copies of some of their wrong ones."""
    wrong = np.flatnonzero(blobs.true != blobs.noisy)
    return blobs.part(np.r_[:300, wrong[:n_copied].repeat(n_copies)])


def test_copies_count_once_in_the_matrix_and_each_in_the_rate(blobs):
    sample = with_copies(blobs, 1, 200)
    for review in ({}, {"verified": sample.answers([0])}, sample.review(60)):
        fitted = fit(sample, **review)
        assert blobs.part(slice(300)).error(fitted.transition_matrix_) < 0.15
        assert fitted.noise_rate_ == pytest.approx(sample.noise_rate, abs=0.03)
        assert sample.is_in_range_of(fitted)


def test_the_published_rate_counts_copies_with_and_without_an_answer(blobs):
    sample, estimator = with_copies(blobs, 1, 200), ESTIMATORS["published"]
    before, after = (fit(sample, estimator, verified=one) for one in (None, sample.answers([0])))
    assert 0.3 < before.noise_rate_ == pytest.approx(after.noise_rate_, abs=0.02)


def test_an_answer_reaches_copies_but_not_the_rest_of_a_group(blobs):
    sample = with_copies(blobs, 1, 5)
    verified = np.full(305, None)
    verified[300] = sample.noisy[300]
    assert not fit(sample, verified=verified).label_error_proba_[300:].any()

    verified[301] = sample.true[301]  # so that the answers dispute it
    assert fit(sample, verified=verified).label_error_proba_[302:].min() > 0.5

    verified[301], sample.X[300:] = None, sample.X[300:] + np.arange(5)[:, None] / 100
    grouped = fit(sample, verified=verified, label_groups=np.minimum(np.arange(305), 300))
    assert grouped.label_error_proba_[302:].min() > 0.5


def test_with_all_rows_nothing_is_left_unknown(blobs):
    sample = with_copies(blobs, 20, 5)
    estimator = clone(HOC).set_params(issue_threshold="auto")
    fitted = fit(sample, estimator, verified=sample.true)
    assert blobs.part(slice(300)).error(fitted.transition_matrix_) < 1e-6
    assert_allclose(fitted.noise_rate_range_, sample.noise_rate)
    assert sample.is_in_range_of(fitted)
    assert not fitted.transition_matrix_std_.any()
    assert_array_equal(fitted.label_issues_, np.flatnonzero(sample.true != sample.noisy))


@pytest.mark.slow_after(1)
@each_estimator
def test_an_empty_review_changes_nothing(estimator, blobs):
    expected = fit(blobs, estimator)
    found = fit(blobs, estimator, verified=[None] * 1500, review_proba="uniform")
    assert_array_equal(found.label_error_proba_, expected.label_error_proba_)
    assert found.noise_rate_range_ == expected.noise_rate_range_


@pytest.mark.slow_after(1)
@each_estimator
@pytest.mark.parametrize("review_proba", [None, "uniform"])
def test_a_class_that_no_label_has_becomes_a_class(estimator, review_proba):
    X, true, _ = noisy_blobs(1500)
    sample = Sample(X, NAMES[true], np.array(["bee", "bee", "cat"])[true])
    with np.errstate(all="raise", under="ignore"):
        fitted = fit(sample, estimator, **sample.review(100) | {"review_proba": review_proba})
    assert_array_equal(fitted.classes_, NAMES)
    assert_allclose(fitted.transition_matrix_[0], [0, 1, 0], atol=0.03)
    assert np.mean(fitted.suggested_labels_ == sample.true) > 0.95


def test_class_proba_may_lack_a_new_class():
    X, true, _ = noisy_blobs(900)
    sample = Sample(X, true, np.maximum(true, 1))
    proba = 0.1 + 0.8 * np.eye(2)[sample.noisy - 1]
    found = [
        clone(HOC).fit(X, sample.noisy, class_proba=given, **sample.review(60)).label_error_proba_
        for given in (proba, pd.DataFrame(proba, columns=[1, 2]), np.c_[np.zeros(900), proba])
    ]
    assert_allclose(found[1], found[0], atol=0.01)
    assert_allclose(found[2], found[0], atol=0.01)
    assert abs(found[0].mean() - sample.noise_rate) < 0.03


@pytest.mark.slow
def test_many_classes_and_a_new_one():
    X, true, noisy = many_classes(4000, gap=6)
    X[:400] = np.random.default_rng(0).standard_normal((400, 60)) - 1
    sample = Sample(X, np.r_[[60] * 400, true[400:]], noisy)
    review = sample.review(200)
    fitted = fit(sample, **review)
    rows = pd.notna(review["verified"])
    assert_array_equal(fitted.suggested_labels_[rows], sample.true[rows])
    assert np.mean(fitted.suggested_labels_[:400] == 60) > 0.9
    assert np.mean(fitted.suggested_labels_[400:] == true[400:]) > 0.95
    assert sample.is_in_range_of(fitted)
    assert np.mean(fitted.predict_label_errors(X[:400], noisy[:400]).suggested_labels == 60) > 0.9


def test_unlabelled_rows_may_be_verified_and_are_corrected():
    is_labeled = np.arange(2000) % 2 == 0
    y = np.where(is_labeled, HIDDEN.noisy, -1)
    review = HIDDEN.review(250)
    fitted = clone(HOC).set_params(unlabeled=[-1]).fit(HIDDEN.X, y, **review)
    rows = pd.notna(review["verified"])
    assert_array_equal(fitted.suggested_labels_[rows], HIDDEN.true[rows])
    assert not fitted.label_error_proba_[~is_labeled].any()
    assert np.mean((fitted.suggested_labels_ == HIDDEN.true)[~is_labeled]) > 0.95
    assert HIDDEN.part(is_labeled).is_in_range_of(fitted)


def test_a_local_estimate_keeps_its_regions():
    sample, distributions = regional_blobs(2000)
    fitted = fit(sample, ESTIMATORS["local"], **sample.review(100))
    own_rows = fitted.predict_transition(sample.X)[np.arange(2000), sample.true]
    assert np.abs(own_rows - distributions).sum(axis=1).mean() < 0.2
    assert abs(fitted.noise_rate_ - sample.noise_rate) < 0.02


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("name", ["default", "local", "manifold"])
def test_sources_and_answers_combine(name):
    sources = np.arange(2000) % 2
    sample = HIDDEN._replace(noisy=np.where(sources, HIDDEN.true, HIDDEN.noisy))
    fitted = fit(sample, ESTIMATORS[name], sources=sources, **sample.review(300))
    assert_allclose(fitted.source_noise_rates_, [2 * sample.noise_rate, 0], atol=0.05)
    again = fitted.predict_label_errors(sample.X, sample.noisy, sources=sources)
    assert np.median(np.abs(again.label_error_proba - fitted.label_error_proba_)) < 1e-3


def test_a_graph_and_probabilities_alone(blobs):
    review = blobs.review(100)
    graph = kneighbors_graph(blobs.X, 5, mode="distance")
    on_graph = HOCTransitionEstimator(metric="precomputed", refine=False, max_iter=200)
    assert blobs.is_in_range_of(
        on_graph.set_params(random_state=0).fit(graph, blobs.noisy, **review)
    )
    proba = 0.1 + 0.7 * np.eye(3)[blobs.true]
    assert blobs.is_in_range_of(clone(HOC).fit(None, blobs.noisy, class_proba=proba, **review))


def test_an_index_in_another_order_gets_a_warning(blobs):
    verified = pd.Series(blobs.true).sort_values()
    with pytest.warns(UserWarning, match="matched by position"):
        clone(HOC).fit(blobs.X, pd.Series(blobs.noisy), verified=verified)


def test_a_dask_array_gives_the_same_answer():
    review, estimator = HIDDEN.review(150), ESTIMATORS["sampled"]
    X = da.from_array(HIDDEN.X, chunks=((700, 0, 1300), (5, 7)))
    found = clone(estimator).fit(X, HIDDEN.noisy, **review)
    expected = fit(HIDDEN, estimator, **review)
    assert_allclose(found.transition_matrix_, expected.transition_matrix_, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("review_proba", ["uniform", np.full(2000, 0.1)], ids=["uniform", "array"])
def test_a_search_over_a_pipeline_passes_the_review_on(routing, review_proba):
    params = HIDDEN.review(200) | {"review_proba": review_proba}
    if not routing:
        params = {f"hoctransitionestimator__{name}": value for name, value in params.items()}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), HOC),
        {"hoctransitionestimator__metric": ["euclidean"]},
        scoring=lambda pipeline, X, y: pipeline[-1].transition_matrix_[0, 1],
        cv=2,
    )
    with sklearn.config_context(enable_metadata_routing=routing):
        search.fit(HIDDEN.X, HIDDEN.noisy, **params)
    assert search.best_score_ > 0.8


@pytest.fixture(scope="module")
def alone():
    return fit(TestHandPicked.SAMPLE)


class TestHandPicked:
    SAMPLE = noisy_blobs(3000, gap=3)

    @pytest.mark.slow_after(1)
    @pytest.mark.parametrize("kind", ["top", "corrections", "confirmations", "top's corrections"])
    def test_they_are_not_taken_for_a_sample(self, kind, alone):
        sample, top = self.SAMPLE, np.argsort(-alone.label_error_proba_)[:200]
        is_wrong = sample.true != sample.noisy
        rows = {
            "top": top,
            "corrections": np.flatnonzero(is_wrong)[:100],
            "confirmations": np.flatnonzero(~is_wrong)[:200],
            "top's corrections": top[is_wrong[top]][::2],
        }[kind]
        fitted = fit(sample, verified=sample.answers(rows))
        assert abs(fitted.noise_rate_ - sample.noise_rate) < 0.02
        assert sample.is_in_range_of(fitted)
        assert np.ptp(fitted.noise_rate_range_) > 0.8 * np.ptp(alone.noise_rate_range_)
        assert not np.isin(rows[~is_wrong[rows]], fitted.label_issues_).any()

    def test_the_top_of_the_list_cannot_pass_for_a_sample(self, alone):
        verified = self.SAMPLE.answers(alone.label_issues_[:100])
        with pytest.warns(UnreliableEstimateWarning, match="taken as picked by hand"):
            fitted = fit(self.SAMPLE, verified=verified, review_proba="uniform")
        assert fitted.noise_rate_range_ == fit(self.SAMPLE, verified=verified).noise_rate_range_

    def test_corrections_that_the_model_cannot_explain_lift_the_range(self, blobs):
        sample = blobs._replace(noisy=(blobs.true + 1) % 3)
        with pytest.warns(UnreliableEstimateWarning, match="can't tell how many more"):
            fitted = fit(sample, verified=sample.answers(slice(40)))
        assert fitted.noise_rate_range_[1] == 1
        assert fit(sample, **sample.review(40)).noise_rate_ > 0.9

    def test_they_mix_with_drawn_rows(self, alone):
        review = alone.sample_for_review(150, random_state=0)
        top = alone.label_issues_[:150]
        verified = self.SAMPLE.answers(np.r_[review.rows, top])
        with pytest.warns(UnreliableEstimateWarning, match="the chance 1"):
            fit(self.SAMPLE, verified=verified, review_proba=review.proba)
        review.proba[top] = 1
        fitted = fit(self.SAMPLE, verified=verified, review_proba=review.proba)
        assert self.SAMPLE.is_in_range_of(fitted)
        assert np.ptp(fitted.noise_rate_range_) < 0.1

    @allow_doubts
    def test_the_top_of_the_list_shows_that_overlap_is_no_noise(self):
        X, true, _ = noisy_blobs(2000, gap=2)
        sample, estimator = Sample(X, true, true), ESTIMATORS["published"]
        alone = fit(sample, estimator)
        top = np.argsort(-alone.label_error_proba_)[:200]
        answers = sample.answers(top)
        assert fit(sample, estimator, verified=answers).noise_rate_ < 0.5 * alone.noise_rate_
