import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from samples import NAMES, T3, noisy_blobs
from sklearn_noisyT import metrics, noise

TRUE = NAMES.repeat(10_000)


@pytest.mark.parametrize(
    ("flip", "setting", "expected"),
    [
        (noise.flip_symmetric, 0.4, [[0.6, 0.2, 0.2], [0.2, 0.6, 0.2], [0.2, 0.2, 0.6]]),
        (noise.flip_pairs, 0.3, [[0.7, 0.3, 0], [0, 0.7, 0.3], [0.3, 0, 0.7]]),
        (noise.flip_by_matrix, T3, T3),
    ],
)
def test_flips_follow_their_matrix(flip, setting, expected):
    noisy = flip(TRUE, setting, random_state=0)
    assert_allclose(metrics.realised_transition_matrix(TRUE, noisy), expected, atol=0.015)
    assert_array_equal(noisy, flip(TRUE, setting, random_state=0))


def test_labels_order_the_matrix():
    noisy = noise.flip_by_matrix(TRUE, T3, labels=NAMES[::-1], random_state=0)
    assert_allclose(metrics.realised_transition_matrix(TRUE, noisy), T3[::-1, ::-1], atol=0.015)
    assert_allclose(
        metrics.realised_transition_matrix(TRUE, noisy, labels=NAMES[::-1]), T3, atol=0.015
    )


@given(n_classes=st.integers(2, 6), rate=st.floats(0, 0.47), per_class=st.booleans())
def test_instance_noise_keeps_its_cap(n_classes, rate, per_class):
    X, true, _ = noisy_blobs(200, np.eye(n_classes))
    _, rows = noise.flip_instance_dependent(
        X, true, rate, per_class=per_class, return_distributions=True, random_state=0
    )
    assert (rows >= 0).all()
    assert_allclose(rows.sum(axis=1), 1)
    own = np.arange(n_classes) == true[:, None]
    assert (np.where(own, 0, rows).max(axis=1) <= 0.9 * rows[own] + 1e-9).all()


@pytest.mark.parametrize("per_class", [False, True])
def test_instance_noise_is_drawn_from_distributions_that_follow_the_features(per_class):
    X, true = np.tile(np.eye(2) * 5, (10_000, 1)), np.arange(4).repeat(5000)
    noisy, rows = noise.flip_instance_dependent(
        X, true, 0.3, per_class=per_class, cap=None, return_distributions=True, random_state=0
    )
    rates = 1 - rows[np.arange(len(true)), true]
    assert (rates.mean(), rates.std()) == pytest.approx((0.3, 0.1), abs=0.005)
    assert_allclose(np.bincount(noisy) / len(true), rows.mean(axis=0), atol=0.01)
    odds = np.log(rows[:, 2] / rows[:, 3])
    assert odds[0] == pytest.approx(odds[2])
    assert odds[0] != pytest.approx(odds[1])
    assert (odds[0] != pytest.approx(odds[5000])) == per_class


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: noise.flip_by_matrix(TRUE, T3.T), "transpose"),
        (lambda: noise.flip_by_matrix(TRUE, T3 / 2), "sum to 1"),
        (lambda: noise.flip_by_matrix(TRUE, np.eye(4)), "labels="),
        (lambda: noise.flip_pairs(TRUE, 30), "rate"),
        (lambda: noise.flip_instance_dependent(np.eye(2), [0, 1], 0.49), "cap"),
        (lambda: metrics.transition_matrix_error(T3, np.eye(2)), "shape"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_matrix_error_is_the_mean_l1_distance_of_rows():
    assert metrics.transition_matrix_error(T3, np.eye(3)) == pytest.approx(0.4)
