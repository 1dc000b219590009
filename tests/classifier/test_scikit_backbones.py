"""Other libraries' classifiers as backbones: their classes, their clones and their arguments."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC

from samples import NAMES, allow_doubts, noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier

pytestmark = [allow_doubts, pytest.mark.models]

X, TRUE, NOISY = noisy_blobs(900, gap=4)
HELD_OUT = noisy_blobs(200, gap=4, seed=1)
TABLE = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(["a", "b"])[np.arange(900) % 2])


def corrected(backbone, **settings):
    return NoiseCorrectedClassifier(backbone, random_state=0, **settings)


def booster(library, **settings):
    module = pytest.importorskip(library)
    settings |= {"n_estimators": 40, "max_depth": 2, "learning_rate": 0.3}
    if library == "catboost":
        return module.CatBoostClassifier(
            verbose=0, allow_writing_files=False, thread_count=1, **settings
        )
    if library == "lightgbm":
        return module.LGBMClassifier(verbose=-1, n_jobs=1, **settings)
    return module.XGBClassifier(n_jobs=1, **settings)


each_library = pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost"])


class WithoutGaps(LogisticRegression):
    def fit(self, X, y):
        assert len(np.unique(y)) == np.max(y) + 1
        return super().fit(X, y)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("library", ["xgboost", "lightgbm", "catboost", None])
@pytest.mark.parametrize("correction", ["forward", "none"])
def test_a_label_that_no_row_truly_has(library, correction):
    labels = np.where(np.arange(900) < 20, 1, 2 * TRUE)
    backbone = WithoutGaps() if library is None else booster(library)
    weights = np.where(labels == 1, int(correction == "forward" or library is None), 1)
    model = corrected(backbone, correction=correction).fit(X, labels, sample_weight=weights)
    assert model.score(X, 2 * TRUE) > 0.95
    assert_array_equal(model.classes_[model.estimator_.predict(X).ravel()], model.predict(X))


def test_a_label_that_the_answers_took_from_every_row():
    labels = np.where(np.arange(900) < 5, 1, 2 * TRUE)
    verified = np.where(np.arange(900) < 30, 2 * TRUE, np.nan)
    model = corrected(booster("xgboost")).fit(X, labels, verified=verified)
    assert model.score(X, 2 * TRUE) > 0.95


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("names", [[2, 1], ["usual", "rare"]])
@pytest.mark.parametrize("library", [None, "lightgbm", "catboost"])
def test_class_weights_name_the_users_labels(names, library):
    rng = np.random.default_rng(0)
    is_rare = rng.random(1500) < 0.1
    Z, y = rng.normal(size=(1500, 3)) + 1.2 * is_rare[:, None], np.array(names)[1 * is_rare]
    weights = {"class_weights" if library == "catboost" else "class_weight": {names[1]: 9}}
    last = LogisticRegression(**weights) if library is None else booster(library, **weights)
    model = corrected(make_pipeline(StandardScaler(), last)).fit(Z, y)
    assert np.mean(model.predict(Z[is_rare]) == names[1]) > 0.75


def test_class_weights_in_a_class_model_follow_the_classes_of_each_fold():
    labels = np.where(np.arange(900) == 0, "aardvark", NAMES[NOISY])
    model = LogisticRegression(class_weight={NAMES[0]: 3}, max_iter=1000)
    folds = HOCTransitionEstimator(class_model=model).fit(X, labels)._input_model["fold_models"]
    found = sorted(list(fold["model"].class_weight.values()) for fold in folds)
    assert found == [[1, 3, 1, 1]] * 4 + [[3, 1, 1]]
    with pytest.raises(ValueError, match="class_weight names 0"):
        corrected(LogisticRegression(class_weight={0: 3})).fit(X, NAMES[NOISY])


@pytest.mark.slow
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_catboost_with_categories_in_a_search(in_pipeline):
    backbone = booster("catboost", cat_features=["kind"])
    backbone = make_pipeline(FunctionTransformer(), backbone) if in_pipeline else backbone
    name = "backbone__catboostclassifier__max_depth" if in_pipeline else "backbone__max_depth"
    search = GridSearchCV(corrected(backbone), {name: [3]}, cv=2, error_score="raise")
    best = search.fit(TABLE, NAMES[NOISY]).best_estimator_
    assert pickle.loads(pickle.dumps(best)).score(TABLE, NAMES[TRUE]) > 0.93
    assert not hasattr(clone(best), "estimator_")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "backbone",
    [
        CalibratedClassifierCV(LinearSVC()),
        VotingClassifier([("one", LogisticRegression())], voting="soft"),
        make_pipeline(StandardScaler(), BaggingClassifier(LogisticRegression(), 2)),
    ],
    ids=["calibrated", "voting", "bagging"],
)
def test_routing_does_not_change_a_meta_estimators_fit(backbone):
    expected = corrected(backbone).fit(X, NOISY).predict_proba(X)
    with sklearn.config_context(enable_metadata_routing=True):
        assert_allclose(corrected(backbone).fit(X, NOISY).predict_proba(X), expected)


@pytest.mark.slow_after(1)
@each_library
@pytest.mark.filterwarnings("ignore:.*eval_set.*deprecated")
def test_early_stopping_on_a_validation_set_with_the_users_labels(library):
    """The set's labels are all wrong, so the first round is the best."""
    model = corrected(booster(library, early_stopping_rounds=3), recipe="once")
    quiet = {"verbose": False} if library == "xgboost" else {}
    names = {"xgboost": "best_iteration"}.get(library, "best_iteration_")
    for shift, stops_at_once in [(0, False), (1, True)]:
        eval_set = [(HELD_OUT.X, NAMES[(HELD_OUT.true + shift) % 3])]
        model.fit(X, NAMES[NOISY], eval_set=eval_set, **quiet)
        assert (getattr(model.estimator_, names) <= 1) == stops_at_once
    assert len(model.transition_estimator_._input_model["fold_models"]) == 5
    assert "_class_model_params" not in vars(model.transition_estimator_)


class Recording(LogisticRegression):
    def fit(self, X, y, sample_weight=None, first_column=None, X_val=None, y_val=None):
        assert_allclose(first_column, X[:, 0])
        self.validation_ = X_val, y_val
        return super().fit(X, y, sample_weight)


def test_arguments_follow_their_rows_through_a_pipeline_and_a_search():
    with sklearn.config_context(enable_metadata_routing=True):
        last = Recording().set_fit_request(first_column=True, X_val=True, y_val=True)
        backbone = make_pipeline(FunctionTransformer(np.negative), last, transform_input=["X_val"])
        assert (
            cross_val_score(
                corrected(backbone),
                X,
                NOISY,
                cv=2,
                params={"first_column": -X[:, 0], "X_val": X[:9]},
            ).min()
            > 0.6
        )
    params = {"recording__first_column": -X[:, 0], "X_val": X, "y_val": NAMES[TRUE]}
    X_val, y_val = corrected(backbone).fit(X, NAMES[NOISY], **params).estimator_[-1].validation_
    assert_array_equal(X_val, -X)
    assert_array_equal(y_val, TRUE)


def test_each_tag_gets_its_column_of_a_validation_set():
    Y = np.eye(3, dtype=int)[TRUE]
    model = corrected(Recording()).fit(X, Y, first_column=X[:, 0], X_val=X[:9], y_val=Y[:9])
    assert_array_equal(np.transpose([one.validation_[1] for one in model.estimator_]), Y[:9])


def test_arguments_that_do_not_fit_say_why():
    with pytest.raises(TypeError, match=r"unknown arguments \['eval_set'\]"):
        corrected("linear").fit(X, NOISY, eval_set=[])
    with pytest.raises(ValueError, match="labels 'yak' are not in the training rows' classes"):
        corrected(Recording(), correction="none").fit(X, NAMES[NOISY], y_val=["yak"])
    with pytest.raises(TypeError, match="must hold pairs"):
        corrected(Recording()).fit(X, NOISY, eval_set=X)
