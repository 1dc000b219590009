"""The posterior against Bayes' rule, and the counts that are made from it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

from samples import T3, regional_blobs
from sklearn_noisyT import HOCTransitionEstimator
from sklearn_noisyT._features.projection import project
from sklearn_noisyT._labels.candidates import CandidateClasses, SampledClasses
from sklearn_noisyT._model.bounds import (
    NoiseBounds,
    NoiseModel,
    counts_between,
    match_counts,
    posterior_counts,
    unevenness,
)
from sklearn_noisyT._model.calibration import CalibratedModel
from sklearn_noisyT._model.posterior import ClassPosterior

ALL = CandidateClasses(3)
CLASS_PROBA = np.array([[0.5, 0.3, 0.2]] * 3, dtype="f4")
LABELS = np.array([1, 0, -1])
# By hand: CLASS_PROBA times the label's column of T3, normalised.
POSTERIOR = np.array([[15 / 39, 24 / 39, 0], [35 / 37, 0, 2 / 37], [0.5, 0.3, 0.2]])


def test_the_model_applies_bayes_rule():
    calibrated = CalibratedModel(np.array([2.0]), np.log([1, 1, 4]), T3)
    score = np.log(CLASS_PROBA / [1, 1, 4]).astype("f4") / 2
    model = NoiseModel(calibrated, T3, NoiseBounds(0, 1))
    class_proba, posterior = model.predict_posterior([score], LABELS, ALL)
    assert_allclose(class_proba, CLASS_PROBA, atol=1e-6)
    assert_allclose(posterior, POSTERIOR, atol=1e-6)


@pytest.mark.parametrize("sampled", [False, True])
def test_what_follows_from_the_posterior(sampled):
    classes = np.array([[1, 2, 0], [0, 2, 1], [2, 0, 1]])
    candidates = SampledClasses(3, classes, np.zeros((3, 3), "f4")) if sampled else ALL
    class_proba = candidates.select(CLASS_PROBA)
    found = ClassPosterior(candidates, class_proba, candidates.posterior(class_proba, T3, LABELS))
    assert_allclose(found.proba, candidates.select(POSTERIOR), atol=1e-6)
    assert_allclose(found.error_proba(LABELS), [15 / 39, 2 / 37, 0], atol=1e-6)
    assert_array_equal(found.likeliest_classes(), [1, 0, 0])
    expected_counts = np.column_stack([POSTERIOR[1], POSTERIOR[0], np.zeros(3)])
    assert_allclose(found[:2].counts(LABELS[:2], np.ones(2)), expected_counts, atol=1e-6)


def test_a_rows_own_matrix_takes_the_place_of_the_global_one():
    transition = 0.9 * T3 + 0.1 / 3
    before = ClassPosterior(ALL, CLASS_PROBA, ALL.posterior(CLASS_PROBA, transition, LABELS))
    after = before.with_local_columns(T3.T[LABELS], transition, LABELS)
    assert_allclose(after.proba, POSTERIOR, atol=1e-4)


def test_a_frequent_flip_moves_to_about_the_geometric_mean_and_an_unseen_one_stays():
    lower = np.array([[9000.0, 1000], [0.5, 10_000]])
    upper = np.array([[8600.5, 1400], [400, 9600]])
    counts = counts_between(lower, upper)
    assert counts[0, 1] == pytest.approx(np.sqrt(1000 * 1400), rel=0.002)
    assert counts[1, 0] == 0.5
    assert_allclose(counts.sum(axis=0), lower.sum(axis=0))


def test_unevenness_tells_uniform_flips_from_pairs():
    rng, identity = np.random.default_rng(0), np.eye(10)
    assert unevenness(rng.poisson(500 * identity + 5)) == 0
    assert unevenness(rng.poisson(500 * identity + 45 * np.roll(identity, 1, axis=1))) == 1


def test_scaled_odds_give_the_wanted_counts():
    rng = np.random.default_rng(0)
    class_proba, labels = rng.dirichlet([2] * 3, 500).astype("f4"), rng.integers(3, size=500)
    wanted = posterior_counts(class_proba, 0.7 * T3 + 0.1, labels, ALL)
    odds = match_counts(wanted, class_proba, 0.7 * np.eye(3) + 0.1, labels, ALL)
    assert_allclose(posterior_counts(class_proba, odds, labels, ALL), wanted, rtol=1e-3)


def test_smoothed_matrices_follow_the_formula():
    X, _, y = regional_blobs(1000)[0]
    fitted = HOCTransitionEstimator(local=True, local_size=30, metric="euclidean", random_state=0)
    model, new = fitted.fit(X, y)._field, regional_blobs(20, seed=5)[0].X
    search = NearestNeighbors(n_neighbors=30).fit(model["points"])
    neighbors = search.kneighbors(project(new, model["projection"]), return_distance=False)
    one_hot = np.eye(3)[model["labels"]]
    counts = np.einsum(
        "k,nkc,nkl->ncl", 1 - np.arange(30) / 30, model["posterior"][neighbors], one_hot[neighbors]
    )
    counts += model["n_pseudo"] * model["T"]
    assert_allclose(
        fitted.predict_transition(new), counts / counts.sum(2, keepdims=True), atol=1e-5
    )
