"""The likelihood against its formula, its gradients, and the fit against a known model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from gradients import assert_gradient
from samples import T3
from sklearn_noisyT._labels.candidates import (
    MAX_DENSE_CLASSES,
    CandidateClasses,
    candidates_from_scores,
)
from sklearn_noisyT._model.calibration import calibrate, discounted_transition
from sklearn_noisyT._model.likelihood import (
    BIAS_PRECISION,
    WEIGHT_PRECISION,
    LabelLikelihood,
    balance_prior,
    pooling_prior,
)

TRANSITION = 0.9 * T3 + 0.1 / 3


def random_likelihood(n_classes, n_rows=60):
    rng = np.random.default_rng(0)
    labels = rng.integers(n_classes, size=n_rows)
    scores = rng.normal(size=(2, n_rows, n_classes)).astype("f4")
    candidates = CandidateClasses(n_classes)
    if n_classes > MAX_DENSE_CLASSES:
        candidates = candidates_from_scores(scores[0], labels, rng)
    likelihood = LabelLikelihood([candidates.select(score) for score in scores], labels, candidates)
    return likelihood, scores, labels, rng.normal(size=2 + n_classes)


def test_the_value_and_the_counts_follow_the_formula():
    likelihood, scores, labels, parameters = random_likelihood(3)
    weights, bias = parameters[:2], parameters[2:]
    centered = scores - scores.mean(axis=1, keepdims=True)
    centered -= centered.mean(axis=2, keepdims=True)
    logits = np.tensordot(weights / centered.std(axis=(1, 2)), centered, 1) + bias
    joint = softmax(logits, axis=1) * TRANSITION.T[labels]
    bias_offsets = bias - np.log((np.bincount(labels) + 0.5) / 60)
    log_prior = (
        -(WEIGHT_PRECISION * weights @ weights + BIAS_PRECISION * bias_offsets @ bias_offsets) / 2
    )
    counts = (joint / joint.sum(axis=1, keepdims=True)).T @ np.eye(3)[labels]

    found = likelihood.evaluate(weights, bias, TRANSITION)
    assert found.value == pytest.approx(np.log(joint.sum(axis=1)).sum() + log_prior, rel=1e-5)
    assert_allclose(found.counts - likelihood.pseudo_counts, counts, rtol=1e-4)


@pytest.mark.parametrize("n_classes", [3, 50], ids=["all classes", "sampled classes"])
def test_the_gradient_in_the_weights_and_the_bias(n_classes):
    likelihood, _, _, parameters = random_likelihood(n_classes)
    transition = 0.6 * np.eye(n_classes) + 0.3 * np.roll(np.eye(n_classes), 1, 1) + 0.1 / n_classes
    assert_gradient(
        lambda x: likelihood.evaluate(x[:2], x[2:], transition),
        parameters,
        step=0.01,
        tolerance=1e-3,
    )


def test_the_gradient_with_the_matrix_and_its_priors():
    likelihood, _, _, parameters = random_likelihood(3)

    def evaluate(x):
        return likelihood.evaluate_with_transition(x[:2], x[2:5], x[5:].reshape(3, 3), T3)

    assert_gradient(
        evaluate, np.r_[parameters, np.log(TRANSITION).ravel()], step=0.01, tolerance=1e-3
    )


def test_the_balance_priors_gradient():
    shares = np.array([0.5, 0.3, 0.2])
    assert_gradient(lambda T: balance_prior(T, T3, shares), TRANSITION, step=1e-6, tolerance=1e-6)


@pytest.mark.parametrize("rows_per_cell", [10, np.inf], ids=["jointly", "alternately"])
def test_calibration_recovers_the_model_and_ignores_a_useless_score(rows_per_cell, monkeypatch):
    monkeypatch.setattr("sklearn_noisyT._model.calibration.MIN_ROWS_PER_CELL", rows_per_cell)
    rng = np.random.default_rng(0)
    useful, useless = rng.normal(2, 1, size=(2, 30_000, 3)).astype("f4")
    label_proba = softmax(5 * useful + [1, 0, -1], axis=1) @ TRANSITION
    labels = (label_proba.cumsum(axis=1) < rng.random((30_000, 1))).sum(axis=1)
    found = calibrate([useful, useless], labels, CandidateClasses(3), 0.7 * np.eye(3) + 0.1)
    assert_allclose(found.transition, TRANSITION, atol=0.015)
    assert_allclose(found.weights, [5, 0], atol=0.4)
    assert_allclose(found.bias - found.bias.mean(), [1, 0, -1], atol=0.15)


def test_discounting_spreads_one_row_of_each_flip():
    counts = np.array([[7, 3, 0], [0.5, 9.5, 0], [0, 0, 10]])
    expected = [[0.7, 0.25, 0.05], [0.025, 0.95, 0.025], [0, 0, 1]]
    assert_allclose(discounted_transition(counts), expected)


def test_the_pooling_prior_is_zero_for_equal_flip_rates_and_has_its_gradient():
    shares = np.array([0.5, 0.3, 0.2])
    assert pooling_prior(0.7 * np.eye(3) + 0.1, shares)[0] == pytest.approx(0)
    assert pooling_prior(TRANSITION, shares)[0] < -1
    assert_gradient(lambda T: pooling_prior(T, shares), TRANSITION, step=1e-6, tolerance=1e-5)
