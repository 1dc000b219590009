"""Class scores from other models: the automatic ones, the user's, and given probabilities."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from samples import NAMES, Sample, allow_doubts, noisy_blobs, noisy_texts, orders, text_model
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    UnreliableEstimateWarning,
    noise,
)

both_estimators = pytest.mark.parametrize(
    "make",
    [
        HOCTransitionEstimator,
        lambda **settings: ManifoldTransitionEstimator(max_epochs=2, **settings),
    ],
    ids=["hoc", "manifold"],
)


def hoc(**settings):
    return HOCTransitionEstimator(random_state=0, **settings)


def true_rate(sample):
    return pytest.approx(np.mean(sample.true != sample.noisy), abs=0.025)


def hard_table(name, n_rows=1500):
    """The class is a function of the columns that ridge regression and neighbours can't follow."""
    X = np.random.default_rng(0).standard_normal((n_rows, 12))
    return {
        "ordered": (X, np.digitize(X[:, 0] + X[:, 1], [-0.6, 0.6])),
        "skewed": (np.exp(2.5 * X), (X[:, 0] > X[:, 1] + X[:, 2]).astype(int)),
        "interaction": (X, (X[:, 0] * X[:, 1] > 0).astype(int)),
    }[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ordered", "skewed", "interaction"])
@pytest.mark.parametrize("rate", [0, 0.15])
def test_what_a_model_can_explain_is_not_called_noise(name, rate):
    X, true = hard_table(name)
    sample = Sample(X, true, noise.flip_pairs(true, rate, random_state=0))
    found = hoc().fit(X, sample.noisy)
    assert found.noise_rate_ == true_rate(sample)
    assert found.noise_rate_range_[0] <= np.mean(sample.noisy != true)


@allow_doubts
def test_none_adds_no_model_and_embeddings_get_none():
    assert hoc(class_model=None).fit(*hard_table("ordered")).noise_rate_ > 0.1
    X, _, y = noisy_blobs(1500, gap=3, n_features=100)
    expected = hoc(class_model=None).fit(X, y).label_error_proba_
    assert_array_equal(hoc().fit(X, y).label_error_proba_, expected)


@pytest.mark.slow_after(1)
@both_estimators
@pytest.mark.parametrize("model", ["auto", HistGradientBoostingClassifier(max_iter=30)], ids=str)
def test_a_table_with_categories_dates_and_missing_cells(make, model):
    sample = orders(1500)
    X = sample.X if model == "auto" else sample.X.drop(columns="placed")
    found = make(class_model=model, random_state=0).fit(X, NAMES[sample.noisy])
    assert found.noise_rate_ == true_rate(sample)
    assert list(found.feature_names_in_) == list(X.columns)
    assert found.predict_transition(X[:3]).shape == (3, 2, 2)


@pytest.mark.slow_after(1)
@both_estimators
@pytest.mark.parametrize("form", [list, np.array, pd.Series], ids=lambda form: form.__name__)
def test_raw_text(make, form):
    sample = noisy_texts(900)
    found = make(class_model=text_model(), random_state=0).fit(form(sample.X), sample.noisy)
    assert sample.error(found.transition_matrix_) < 0.06
    assert found.transform(form(sample.X[:2])).shape == (2, 9)


def test_a_text_column_is_read_by_a_model_or_else_named():
    sample = noisy_texts(900)
    table = pd.DataFrame({"text": sample.X, "weak": noisy_blobs(900, gap=1.5).X[:, 0]})
    steps = text_model()
    model = make_pipeline(make_column_transformer((steps[0], "text")), steps[1])
    assert hoc(class_model=model).fit(table, sample.noisy).noise_rate_ == true_rate(sample)
    with pytest.warns(UserWarning) as caught:
        hoc().fit(table, sample.noisy)
    assert "'text'" in str(caught[0].message)


def test_a_model_without_probabilities():
    sample = noisy_texts(900)
    model = make_pipeline(text_model()[0], LinearSVC())
    assert hoc(class_model=model).fit(sample.X, sample.noisy).noise_rate_ == true_rate(sample)


def test_a_useless_model_or_useless_probabilities_get_no_weight(blobs):
    expected = hoc().fit(blobs.X, blobs.noisy).transition_matrix_
    random = np.random.default_rng(0).dirichlet(np.ones(3), len(blobs.X))
    for found in (
        hoc(class_model=DummyClassifier(strategy="stratified")).fit(blobs.X, blobs.noisy),
        hoc().fit(blobs.X, blobs.noisy, class_proba=random),
    ):
        assert_allclose(found.transition_matrix_, expected, atol=0.005)


class Spy(ClassifierMixin, BaseEstimator):
    """Refuses to predict a row whose first column it has seen."""

    def fit(self, X, y):
        self.seen_, self.classes_ = X[:, 0], np.unique(y)
        return self

    def predict_proba(self, X):
        assert not np.isin(X[:, 0], self.seen_).any()
        return np.full((len(X), len(self.classes_)), 1 / len(self.classes_))


@pytest.mark.parametrize("by", ["copies", "groups"])
def test_copies_and_groups_stay_in_one_fold(by):
    groups = np.arange(400).repeat(3)
    sample = noisy_blobs(400).part(groups)
    if by == "groups":
        sample.X[:, 1:] += np.random.default_rng(0).normal(0, 0.01, (1200, 11))
    found = hoc(class_model=Spy()).fit(sample.X, sample.noisy, groups if by == "groups" else None)
    assert found.noise_rate_ == true_rate(sample)


def test_copies_of_a_text_do_not_vouch_for_each_other():
    sample = noisy_texts(500).part(np.arange(500).repeat(3))
    model = make_pipeline(text_model()[0], KNeighborsClassifier(3))
    assert hoc(class_model=model).fit(sample.X, sample.noisy).noise_rate_ > 0.15


def oracle(sample):
    return (
        0.85 * np.eye(3)[sample.true]
        + np.random.default_rng(0).dirichlet([1] * 3, len(sample.X)) * 0.15
    )


@pytest.mark.parametrize("with_features", [False, True])
@pytest.mark.parametrize("sample_size", [None, 500])
def test_probabilities_from_elsewhere(with_features, sample_size):
    sample = noisy_blobs(1200, gap=1)
    found = hoc(sample_size=sample_size)
    found.fit(sample.X if with_features else None, sample.noisy, class_proba=oracle(sample))
    assert sample.error(found.transition_matrix_) < 0.02
    assert np.mean(found.suggested_labels_ == sample.true) > 0.99


def test_probabilities_follow_their_column_names_and_are_routed():
    sample = noisy_blobs(900, gap=1)
    named = pd.DataFrame(oracle(sample), columns=NAMES).iloc[:, ::-1]
    pipeline = make_pipeline(StandardScaler(), ManifoldTransitionEstimator(max_epochs=1))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline.fit(sample.X, NAMES[sample.noisy], class_proba=named)
    assert sample.error(pipeline[-1].transition_matrix_) < 0.03


def test_probabilities_that_have_seen_the_labels_are_doubted(blobs):
    with pytest.warns(UnreliableEstimateWarning, match="out-of-fold"):
        hoc().fit(blobs.X, blobs.noisy, class_proba=np.eye(3)[blobs.noisy])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda proba: proba[1:], "a row for each label"),
        (lambda proba: proba[:, :2], "a column for each class"),
        (np.log, "softmax"),
        (lambda proba: np.where(proba == proba.max(), np.nan, proba), "sum to 1"),
        (lambda proba: pd.DataFrame(proba, columns=["0", "1", "x"]), "columns of class_proba"),
    ],
)
def test_bad_probabilities_are_named(blobs, spoil, message):
    with pytest.raises(ValueError, match=message):
        hoc().fit(blobs.X, blobs.noisy, class_proba=spoil(oracle(blobs)))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("boosting", "class_model"),
        (LogisticRegression, "an instance"),
        (StandardScaler(), "predict_proba or decision_function"),
        (FrozenEstimator(LogisticRegression()), "class_proba"),
    ],
)
def test_a_bad_model_is_named(blobs, model, message):
    with pytest.raises(ValueError, match=message):
        hoc(class_model=model).fit(blobs.X, blobs.noisy)


def test_a_pickle_with_models_names_nothing_private():
    X, y = hard_table("ordered", 600)
    found = hoc(class_model=LogisticRegression()).fit(X, y)
    assert b"sklearn_noisyT._" not in pickle.dumps(found)
    assert not hasattr(found.class_model, "coef_")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("seed", range(8))
def test_useless_features_do_not_spoil_good_probabilities(seed):
    sample = noisy_blobs(450, noise.symmetric_matrix(3, 0.2), gap=0, n_features=3, seed=seed)
    found = hoc(class_model=None).fit(sample.X, sample.noisy, class_proba=oracle(sample))
    assert found.noise_rate_ == true_rate(sample)


@pytest.mark.slow
def test_the_global_output_setting_changes_nothing():
    X, y = hard_table("ordered", 400)
    with sklearn.config_context(transform_output="pandas"):
        found = hoc(n_jobs=1).fit(X, y).predict_label_errors(X + 0.1, y).posterior
    assert_array_equal(found, hoc().fit(X, y).predict_label_errors(X + 0.1, y).posterior)


def test_a_model_that_fails_on_a_fold_is_named():
    X, _, y = orders(300)
    model = make_pipeline(OneHotEncoder(), LogisticRegression())
    with pytest.raises(ValueError, match=r"(?s)cross-fitted.*unknown categories"):
        hoc(class_model=model).fit(X[["price"]], y)
