"""A model's accuracy on the true classes, from a noisy test set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from samples import (
    NAMES,
    hidden_noise,
    noisy_blobs,
)
from sklearn_noisyT import (
    metrics,
)

HIDDEN = hidden_noise(2000)


def test_random_noise_needs_no_review(blobs):
    y_pred = NAMES[np.where(np.arange(1500) % 5, blobs.true, (blobs.true + 2) % 3)]
    found = metrics.estimate_accuracy(y_pred, blobs.X, NAMES[blobs.noisy], random_state=0)
    assert found.accuracy == pytest.approx(0.8, abs=0.01)
    assert 0.7 < found.accuracy_range[0] < 0.8 < found.accuracy_range[1] < 0.9


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("predicted", [[0, 1, 2], [1, 1, 2], [0, 1, 7]])
def test_a_review_sees_through_consistent_errors(predicted):
    y_pred = np.array(predicted)[HIDDEN.true]
    truth = np.mean(y_pred == HIDDEN.true)
    found = metrics.estimate_accuracy(
        y_pred, HIDDEN.X, HIDDEN.noisy, **HIDDEN.review(200), random_state=0
    )
    low, high = found.accuracy_range
    assert low <= truth <= high < low + 0.08
    assert found.accuracy == pytest.approx(truth, abs=0.03)


def test_a_model_that_knows_more_than_the_features():
    sample = HIDDEN._replace(X=np.random.default_rng(0).standard_normal((2000, 4)))
    found = metrics.estimate_accuracy(
        sample.true, sample.X, sample.noisy, **sample.review(200), random_state=0
    )
    assert found.accuracy > 0.97


def test_all_rows_give_the_accuracy(blobs):
    found = metrics.estimate_accuracy(blobs.noisy, blobs.X, blobs.noisy, verified=blobs.true)
    assert_allclose([found.accuracy, *found.accuracy_range], 1 - blobs.noise_rate)


def test_predictions_must_be_labels(blobs):
    with pytest.raises(ValueError, match="y with y_pred must be all text or all numbers"):
        metrics.estimate_accuracy(NAMES[blobs.true], blobs.X, blobs.noisy)
    with pytest.raises(ValueError, match="y_pred has 3 rows"):
        metrics.estimate_accuracy([0, 1, 2], blobs.X, blobs.noisy)


def test_overlap_does_not_flatter_a_model():
    X, y, _ = noisy_blobs(1500, gap=1.2)
    y_pred = X[:, :3].argmax(axis=1)
    found = metrics.estimate_accuracy(y_pred, X, y, random_state=0)
    assert found.accuracy == np.mean(y_pred == y)
    assert found.accuracy_range[0] < found.accuracy < found.accuracy_range[1]
