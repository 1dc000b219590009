"""Drawing the rows to check."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from samples import (
    allow_doubts,
    hidden_noise,
    noisy_blobs,
)
from sklearn_noisyT import (
    HOCTransitionEstimator,
    UnreliableEstimateWarning,
)

HIDDEN = hidden_noise(2000)
HOC = HOCTransitionEstimator(random_state=0)


def fit(sample, **params):
    return clone(HOC).fit(sample.X, sample.noisy, **params)


def test_rows_are_drawn_with_the_stated_chances(blobs):
    fitted = fit(blobs.part(slice(300)))
    draws = [fitted.sample_for_review(60, random_state=seed) for seed in range(2000)]
    proba = draws[0].proba
    assert {len(set(draw.rows)) for draw in draws} == {60}
    assert 0 < proba.min() < proba.max() <= 1
    shares = np.bincount(np.concatenate([draw.rows for draw in draws])) / 2000
    assert_allclose(shares, proba, atol=0.04)
    doubt = fitted.label_error_proba_ * (1 - fitted.label_error_proba_)
    assert proba[doubt.argmax()] > 2 * proba[doubt.argmin()]


def test_each_class_appears():
    sample = noisy_blobs(1500, prior=[0.48, 0.48, 0.04])
    fitted = fit(sample)
    for seed in range(20):
        rows = fitted.sample_for_review(50, random_state=seed).rows
        assert set(fitted.suggested_labels_[rows]) == {0, 1, 2}


@allow_doubts
def test_a_second_round_adds_to_the_first():
    first = fit(HIDDEN).sample_for_review(100, random_state=0)
    once = fit(HIDDEN, verified=HIDDEN.answers(first.rows), review_proba=first.proba)
    second = once.sample_for_review(300, random_state=0)
    assert len(set(first.rows) | set(second.rows)) == 400
    assert second.proba.sum() == pytest.approx(400, rel=0.03)
    verified = HIDDEN.answers(np.r_[first.rows, second.rows])
    twice = fit(HIDDEN, verified=verified, review_proba=second.proba)
    assert HIDDEN.is_in_range_of(twice)
    assert np.ptp(twice.noise_rate_range_) < 0.6 * np.ptp(once.noise_rate_range_)


def test_hand_picked_rows_keep_the_chance_1(blobs):
    review = fit(blobs, verified=blobs.answers(slice(100))).sample_for_review(50)
    assert review.rows.min() >= 100
    assert_array_equal(review.proba[:100], 1)
    assert review.proba[100:].sum() == pytest.approx(50)


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("size", [600, 1950, 2000])
def test_a_review_may_stop_early(size):
    review = fit(HIDDEN).sample_for_review(size, random_state=0)
    fitted = fit(HIDDEN, verified=HIDDEN.answers(review.rows[:150]), review_proba=review.proba)
    assert HIDDEN.is_in_range_of(fitted)
    assert np.ptp(fitted.noise_rate_range_) < 0.12
    assert HIDDEN.error(fitted.transition_matrix_) < 0.1


@allow_doubts
def test_a_samples_corrections_are_no_sample():
    review = fit(HIDDEN).sample_for_review(200, random_state=0)
    corrected = review.rows[(HIDDEN.true != HIDDEN.noisy)[review.rows]]
    with pytest.warns(UnreliableEstimateWarning, match="only the corrections"):
        fitted = fit(HIDDEN, verified=HIDDEN.answers(corrected), review_proba=review.proba)
    assert HIDDEN.is_in_range_of(fitted)


def test_unlabelled_rows_take_few_places(blobs):
    y = np.where(np.arange(1500) < 300, blobs.noisy, -1)
    review = clone(HOC).set_params(unlabeled=[-1]).fit(blobs.X, y).sample_for_review(100)
    assert 0 < review.proba[300:].sum() < 12


def test_all_rows_and_no_more(blobs):
    fitted = fit(blobs)
    review = fitted.sample_for_review(1500)
    assert_array_equal(np.sort(review.rows), np.arange(1500))
    assert_allclose(review.proba, 1, rtol=1e-5)
    with pytest.raises(ValueError, match="only 1,500 rows"):
        fitted.sample_for_review(1501)
    with pytest.raises(ValueError, match="n must be an integer"):
        fitted.sample_for_review(0.1)
