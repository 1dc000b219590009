"""Transition estimators that share no code with this package's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

from samples import NAMES, T3, noisy_blobs, noisy_images, tiny_network
from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier

X, TRUE, NOISY = noisy_blobs(900)


class Minimal(BaseEstimator):
    def fit(self, X, y, label_groups=None):
        self.groups_ = label_groups
        self.classes_, self.transition_matrix_ = NAMES[::-1], T3[::-1, ::-1]
        return self


class Local(Minimal):
    def predict_transition(self, X):
        return np.where(X[:, -1, None, None] > 0, self.transition_matrix_, np.eye(3))


class Constant(Local):
    def __noisyt_is_local__(self):
        return False


class WithPosterior(BaseEstimator):
    """Is sure that each row is of the class after its true one."""

    def fit(self, X, y):
        self.transition_matrix_ = T3
        return self

    def __noisyt_fit__(self, X, y):
        self.fit(X, y)
        proba = np.eye(3)[(TRUE + 1) % 3]
        return {"class_proba": proba, "posterior": proba}


class Demanding(Minimal):
    def __noisyt_check_fit__(self, n_samples, n_features, n_classes, device):
        raise MemoryError(f"{n_samples} x {n_features}, {n_classes} classes")


@pytest.mark.parametrize("estimator", [Minimal(), Local(), Constant()], ids=repr)
def test_the_classifier_uses_its_matrices_in_the_order_of_the_labels(estimator):
    model = NoiseCorrectedClassifier(transition=estimator, random_state=0)
    model = pickle.loads(pickle.dumps(model.fit(X, NAMES[NOISY], label_groups=np.arange(900))))
    assert_allclose(model.transition_matrix_, T3, atol=1e-9)
    assert len(model.transition_estimator_.groups_) == 900
    proba = model.predict_proba(X)
    is_noisy = X[:, -1:] > 0 if type(estimator) is Local else True
    assert_allclose(model.predict_noisy_proba(X), np.where(is_noisy, proba @ T3, proba), atol=1e-9)


def test_the_classifier_trains_on_its_posterior():
    model = NoiseCorrectedClassifier(LogisticRegression(), transition=WithPosterior()).fit(X, NOISY)
    assert model.score(X, (TRUE + 1) % 3) > 0.99


def test_it_may_refuse_a_fit_before_the_warm_up():
    model = NoiseCorrectedClassifier(tiny_network, transition=Demanding(), augment=pytest.fail)
    with pytest.raises(MemoryError, match="100 x 16, 3 classes"):
        model.fit(*noisy_images(100)[::2])


class FirstColumns(BaseEstimator):
    """Forwards all attributes to another estimator, and has a class as a parameter."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, X, y):
        self.fitted_ = self.inner(random_state=0).fit(X[:, :3], y)
        return self

    def __getattr__(self, name):
        return getattr(vars(self).get("fitted_") or self.inner(), name)


def test_a_wrapper_is_fitted_by_its_own_fit(tmp_path):
    wrapper = FirstColumns(HOCTransitionEstimator)
    model = NoiseCorrectedClassifier("mlp", transition=wrapper, max_epochs=1)
    model.set_params(checkpoint_dir=tmp_path).fit(X, NOISY)
    assert model.transition_estimator_.n_features_in_ == 3
