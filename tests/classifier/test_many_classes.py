"""Among many classes, T(x) is used without making a whole matrix for each row."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator

from samples import regional_many_classes
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
)
from sklearn_noisyT._classifier.adapter import read_noise
from sklearn_noisyT._labels.candidates import CandidateClasses
from sklearn_noisyT._transition.base import BaseTransitionEstimator

X, TRUE, NOISY = regional_many_classes()
FEW = slice(300)


@pytest.fixture(scope="module", params=["smoothed", "manifold"])
def estimator(request):
    if request.param == "smoothed":
        return HOCTransitionEstimator(local=True, random_state=0).fit(X, NOISY)
    return ManifoldTransitionEstimator(max_epochs=2, random_state=0).fit(X, NOISY)


@pytest.fixture
def matrices(estimator, monkeypatch):
    """The matrices of a few rows. No more can be made after these."""
    matrices = estimator.predict_transition(X[FEW])
    assert np.ptp(matrices, axis=0).max() > 0.3
    monkeypatch.setattr(BaseTransitionEstimator, "_predict_matrices", None)
    return matrices


def classifier(estimator, **settings):
    return NoiseCorrectedClassifier(transition=FrozenEstimator(estimator), **settings)


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [0.01, 1000], ids=["sure", "unsure"])
def test_the_noisy_probabilities_are_those_of_whole_matrices(estimator, matrices, alpha):
    model = classifier(estimator, alpha=alpha).fit(X, NOISY)
    expected = np.einsum("nc,ncl->nl", model.predict_proba(X[FEW]), matrices)
    assert_allclose(model.predict_noisy_proba(X[FEW]), expected, atol=1e-3)


@pytest.mark.slow
def test_a_frozen_estimator_gives_the_columns_of_the_label_and_the_true_class(estimator, matrices):
    columns = read_noise(estimator, X, estimator.classes_, NOISY).columns(FEW)
    rows = np.arange(len(matrices))
    for classes in (TRUE[FEW], NOISY[FEW]):
        assert_allclose(columns[rows, classes], matrices[rows, classes, NOISY[FEW]], atol=1e-4)


@pytest.mark.slow_after(1)
def test_new_labels_are_judged_by_the_columns_of_the_matrices(estimator, matrices):
    with estimator._using_field(X) as field:
        columns = field.columns(X[FEW], NOISY[FEW], None, CandidateClasses(60))
    assert_allclose(columns, matrices[np.arange(len(matrices)), :, NOISY[FEW]], atol=1e-5)
    found = estimator.predict_label_errors(X[FEW] + 0.01, NOISY[FEW])
    assert np.mean(found.suggested_labels == TRUE[FEW]) > np.mean(NOISY[FEW] == TRUE[FEW])


def test_rows_on_a_device_give_the_same(estimator, cuda):
    expected = (
        classifier(estimator, alpha=1, device="cpu").fit(X, NOISY).predict_noisy_proba(X[FEW])
    )
    tensor = torch.tensor(X, device=cuda)
    found = classifier(estimator, alpha=1).fit(tensor, NOISY).predict_noisy_proba(tensor[FEW])
    assert np.abs(found - expected).sum(axis=1).mean() < 0.02
