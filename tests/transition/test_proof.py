"""What counts as proof of noise, and what is done to labels and probabilities without it."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict

from samples import allow_doubts, noisy_blobs
from sklearn_noisyT import (
    Audit,
    HOCTransitionEstimator,
    NoiseCorrectedClassifier,
    UnreliableEstimateWarning,
    metrics,
    noise,
)
from sklearn_noisyT._model import chance

N = 2000


def fit(X, y, **given):
    return HOCTransitionEstimator(random_state=0).fit(X, y, **given)


def chance_outcomes(kind):
    """Every label is right. There are 2 N rows."""
    rng = np.random.default_rng(0)
    flags, G = rng.integers(2, size=(2 * N, 2)), rng.normal(size=(2 * N, 4))
    if kind == "stars":
        return G, np.digitize(2 * G[:, 0] + G[:, 1] + rng.logistic(size=2 * N), [-3, -1.5, 0, 2])
    if kind == "a smooth risk":
        return G, (rng.random(2 * N) < expit(G[:, 0] + G[:, 1] / 2)).astype(int)
    chances = 0.08 + 0.35 * flags[:, 0] + 0.25 * flags.prod(axis=1)
    if kind == "yes or no":
        chances = np.where(flags[:, 0], 0.7, 0.25)
    return np.c_[flags, G], (rng.random(2 * N) < chances).astype(int)


KINDS = ["churn", "yes or no", "stars", "a smooth risk"]


@pytest.mark.slow_after(1)
@allow_doubts
@pytest.mark.parametrize("kind", KINDS)
def test_chance_proves_no_noise_and_changes_no_label(kind):
    X, y = (array[:N] for array in chance_outcomes(kind))
    audit = Audit(X, y)
    assert audit.summary["noise_rate"] > 0.1
    assert audit.summary["noise_rate_range"][0] == audit.summary["n_changed"] == 0
    assert_array_equal(audit.labels, y)
    assert "Changed no label, as the data does not prove" in str(audit)


@pytest.mark.slow_after(1)
@allow_doubts
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "backbone",
    [
        "linear",
        pytest.param("mlp", marks=pytest.mark.slow),
        pytest.param(LogisticRegression(), marks=pytest.mark.slow),
        pytest.param(HistGradientBoostingClassifier(max_iter=30), marks=pytest.mark.slow),
    ],
    ids=lambda backbone: str(backbone)[:8],
)
def test_chance_keeps_its_probabilities(kind, backbone):
    X, y = chance_outcomes(kind)

    def loss(**settings):
        model = NoiseCorrectedClassifier(backbone, random_state=0, **settings).fit(X[:N], y[:N])
        return log_loss(y[N:], model.predict_proba(X[N:]))

    assert loss() < 1.05 * loss(correction="none")


def test_two_overlapping_species_prove_no_noise():
    X, y = load_iris(return_X_y=True)
    assert fit(X[:, :2], y).noise_rate_range_[0] == 0


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(("n_classes", "gap"), [(2, 3), (3, 40), (30, 10)])
def test_a_level_share_among_rows_that_differ_is_proof(n_classes, gap):
    T = noise.symmetric_matrix(n_classes, 0.15)
    X, true, y = noisy_blobs(1500, T, gap=gap, n_features=30)
    audit = Audit(X, y)
    assert audit.summary["noise_rate_range"][0] > 0.05
    assert np.mean(audit.labels != true) < 0.03
    assert audit.summary["n_changed"] == np.sum(audit.labels != y)
    assert f"Changed {audit.summary['n_changed']} labels" in str(audit)
    assert f"Changed {audit.summary['n_changed']} labels" in audit._repr_html_()


def test_no_more_labels_change_than_the_proven_errors_can_pay_for(monkeypatch):
    X, true, y = noisy_blobs(1000, noise.symmetric_matrix(3, 0.3), gap=40)
    monkeypatch.setattr(chance, "plausible_range", lambda *_: (0.05, 0.4))
    labels = Audit(X, y).labels
    assert 95 <= np.sum(labels != y) <= 100
    assert_array_equal(labels[labels != y], true[labels != y])


@pytest.mark.parametrize(("signal", "is_proof"), [(2.5, False), (4, True)])
def test_proof_takes_more_than_the_usual_level_of_a_test(signal, is_proof, monkeypatch):
    X, _, y = noisy_blobs(1500, noise.symmetric_matrix(2, 0.15), gap=3, n_features=30)
    monkeypatch.setattr(chance, "_noise_signal", lambda *_: signal)
    assert (fit(X, y).noise_rate_range_[0] > 0) == is_proof


def test_many_discrete_columns_are_proof():
    rng = np.random.default_rng(0)
    true = rng.integers(4, size=N)
    X = rng.random((N, 60)) < rng.choice([0.2, 0.8], (4, 60))[true]
    assert fit(X, noise.flip_pairs(true, 0.15, random_state=1)).noise_rate_range_[0] > 0.1


@pytest.mark.slow_after(1)
@allow_doubts
@pytest.mark.parametrize("shift", [4, 4.75, 5])
def test_noise_between_two_classes_leaves_the_overlap_of_others_alone(shift):
    T = np.eye(4)
    T[0, :2] = 0.6, 0.4
    X, true, y = noisy_blobs(3000, T)
    X[true == 3, 2:4] += shift, -shift  # which puts the class beside the third, or on it
    audit = Audit(X, y)
    labels, n_proven = audit.labels, len(y) * audit.summary["noise_rate_range"][0]
    # The overlap lowers the range's low end, and at most twice the proven errors are changed.
    n_corrected = np.sum(labels[true == 0] == 0) - np.sum(y[true == 0] == 0)
    assert n_corrected > 0.9 * min(np.sum(y != true), 2 * n_proven) > 50
    assert np.mean(labels[true > 1] != y[true > 1]) < 0.02


def test_errors_that_were_picked_by_hand_prove_nothing_about_other_rows():
    X, y, _ = noisy_blobs(1000, gap=1.2)
    audit = Audit(X, y)
    rows = audit.issues.row[:5].to_numpy()
    audit.tell(rows, (y[rows] + 1) % 3)
    assert_array_equal(np.flatnonzero(audit.labels != y), np.sort(rows))


@pytest.mark.parametrize("hidden", [0.6, 0.8, 0.9])
def test_the_range_holds_hidden_positives_without_a_warning(hidden):
    X, _, y = sample = noisy_blobs(N, np.array([[1, 0], [hidden, 1 - hidden]]), gap=4)
    low, high = fit(X, y).noise_rate_range_
    assert low - 0.02 < sample.noise_rate < high + 0.02


@pytest.mark.parametrize("has_features", [True, False])
def test_a_models_hard_predictions_prove_no_noise(has_features):
    X, y, predicted = noisy_blobs(1000, gap=0.5)
    found = fit(X if has_features else None, y, class_proba=np.eye(3)[predicted])
    assert found.noise_rate_range_[0] == 0
    assert metrics.estimate_accuracy(predicted, X, y).accuracy == np.mean(predicted == y)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("min_samples_leaf", [1, 2])
def test_probabilities_that_saw_the_labels_get_no_weight(min_samples_leaf, blobs):
    X, _, y = blobs
    forest = RandomForestClassifier(30, min_samples_leaf=min_samples_leaf, random_state=0)
    with pytest.warns(UnreliableEstimateWarning, match="got no weight"):
        found = fit(X, y, class_proba=forest.fit(X, y).predict_proba(X))
    assert_array_equal(found.transition_matrix_, fit(X, y).transition_matrix_)
    honest = cross_val_predict(forest, X, y, method="predict_proba")
    assert blobs.error(fit(X, y, class_proba=honest).transition_matrix_) < 0.02


def test_without_features_such_probabilities_get_a_warning(blobs):
    proba = (
        RandomForestClassifier(30, random_state=0).fit(blobs.X, blobs.noisy).predict_proba(blobs.X)
    )
    with pytest.warns(UnreliableEstimateWarning, match="predicts nearly every label"):
        fit(None, blobs.noisy, class_proba=proba)
