"""Verified rows in the classifier."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

from samples import NAMES, T3, Sample, allow_doubts, hidden_noise, noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier

HIDDEN, TEST = hidden_noise(1200), hidden_noise(600, seed=1)
NETWORK = {"backbone": "mlp", "max_epochs": 9, "batch_size": 64}
SETTINGS = {
    "linear": {},
    "backward": {"correction": "backward"},
    "reweight": {"correction": "reweight"},
    "scikit": {"backbone": LogisticRegression()},
    "scikit reweight": {"backbone": LogisticRegression(), "correction": "reweight"},
    **{name: NETWORK | {"recipe": name} for name in ("auto", "staged", "joint", "dividemix")},
}
each_setting = pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)


class FixedMatrix(BaseEstimator):
    def fit(self, X, y):
        self.transition_matrix_ = T3
        return self


def classifier(**settings):
    return NoiseCorrectedClassifier(random_state=0, **settings)


@pytest.mark.slow
@each_setting
def test_a_mostly_mislabelled_class_is_learnt(settings):
    fitted = classifier(**settings).fit(HIDDEN.X, HIDDEN.noisy, **HIDDEN.review(200))
    assert fitted.score(TEST.X, TEST.true) > 0.9
    assert fitted.transition_matrix_[0, 1] > 0.75


@pytest.mark.slow_after(1)
@allow_doubts
@pytest.mark.parametrize(
    "settings",
    [
        *SETTINGS.values(),
        {"correction": "none"},
        {"transition": T3},
        {"transition": FixedMatrix()},
        {"transition": T3, "backbone": LogisticRegression()},
        {"transition": T3, "correction": "backward"} | NETWORK,
    ],
)
def test_verified_rows_train_on_their_true_classes(settings):
    X, true, _ = noisy_blobs(500)
    fitted = classifier(**settings).fit(X, (true + 1) % 3, verified=true)
    assert fitted.score(X, true) > 0.97


def test_a_verified_row_goes_through_no_matrix(blobs):
    settings = {"alpha": 1.0, "recipe": "once"}
    expected = classifier(correction="none", **settings).fit(blobs.X, blobs.true)
    found = classifier(transition=T3, **settings).fit(blobs.X, blobs.noisy, verified=blobs.true)
    assert_allclose(found.predict_proba(blobs.X), expected.predict_proba(blobs.X), atol=0.01)


@pytest.mark.parametrize("name", ["linear", "scikit", "auto"])
def test_a_class_that_no_label_has_is_predicted(name):
    X, true, _ = noisy_blobs(900)
    sample = Sample(X, NAMES[true], np.array(["bee", "bee", "cat"])[true])
    model = classifier(class_weight="balanced", **SETTINGS[name])
    model.fit(X, sample.noisy, **sample.review(100))
    assert_array_equal(model.classes_, NAMES)
    assert model.score(X, sample.true) > 0.95


def test_an_empty_review_changes_nothing(blobs):
    expected = classifier().fit(blobs.X, blobs.noisy)
    found = classifier().fit(blobs.X, blobs.noisy, verified=np.full(1500, np.nan))
    assert_array_equal(found.coef_, expected.coef_)


def test_only_a_verified_row_may_lack_a_label(blobs):
    y = np.where(np.arange(1500) < 500, np.nan, blobs.noisy)
    fitted = classifier().fit(blobs.X, y, verified=blobs.answers(slice(500)))
    assert blobs.part(slice(500, None)).error(fitted.transition_matrix_) < 0.03
    assert fitted.score(blobs.X, blobs.true) > 0.98
    with pytest.raises(ValueError, match="not verified: 499"):
        classifier().fit(blobs.X, y, verified=blobs.answers(slice(499)))


def test_cross_validation_and_pipelines_pass_the_review_on():
    steps = HOCTransitionEstimator(passthrough=True, random_state=0), classifier()
    pipeline = make_pipeline(*steps).set_params(noisecorrectedclassifier__transition="precomputed")
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_val_predict(pipeline, HIDDEN.X, HIDDEN.noisy, cv=2, params=HIDDEN.review(300))
    assert np.mean(found == HIDDEN.true) > 0.9


def test_a_frozen_estimator_brings_its_correction():
    review = HIDDEN.review(200)
    frozen = FrozenEstimator(HOCTransitionEstimator().fit(HIDDEN.X, HIDDEN.noisy, **review))
    fitted = classifier(transition=frozen).fit(HIDDEN.X, HIDDEN.noisy, **review)
    assert fitted.score(TEST.X, TEST.true) > 0.9


def test_each_review_has_its_own_checkpoint(blobs, tmp_path):
    model = classifier(backbone="mlp", transition=T3, max_epochs=1, checkpoint_dir=tmp_path)
    confirmed = blobs.answers(np.flatnonzero(blobs.true == blobs.noisy)[:50])
    uniform = {"verified": confirmed, "review_proba": "uniform"}
    for params in ({}, {"verified": [None] * 1500}, {"verified": confirmed}, uniform, uniform):
        clone(model).fit(blobs.X, blobs.noisy, **params)
    assert len(list(tmp_path.iterdir())) == 3


def test_a_matrix_must_have_a_new_class(blobs):
    with pytest.raises(ValueError, match="verified adds the classes 7"):
        classifier(transition=T3).fit(blobs.X, blobs.noisy, verified=[7] + [None] * 1499)


@pytest.mark.parametrize("n_rows", [1, 2])
def test_a_handful_of_rows_does_not_switch_the_correction_off(n_rows, blobs):
    assert classifier().fit(blobs.X, blobs.noisy, **blobs.review(n_rows)).correction_ == "forward"
