"""Each scorer against its definition, and the interface against a new scorer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.neighbors import NearestNeighbors

from gradients import assert_gradient
from samples import T3, Sample, many_classes, noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator, noise
from sklearn_noisyT._estimate import refined
from sklearn_noisyT._features.order import order_samples
from sklearn_noisyT._features.projection import project
from sklearn_noisyT._features.space import Rows
from sklearn_noisyT._scores import SCORERS, make_scorers
from sklearn_noisyT._scores.base import VOTE_FLOOR, ClassScorer
from sklearn_noisyT._scores.fold_ridge import FoldRidgeScorer
from sklearn_noisyT._scores.models import forward_logistic_loss
from sklearn_noisyT._scores.neighbors import NeighborScorer
from sklearn_noisyT._scores.reference import ReferenceSet
from sklearn_noisyT._scores.ridge import RIDGE_PENALTY_GRID, RidgeScorer
from sklearn_noisyT._scores.targets import hard_targets, unmixed_targets
from sklearn_noisyT._utils.arrays import place_like


def fit_reference(X, y, scorers, acts=None, groups=None):
    rng, rows = np.random.default_rng(0), np.arange(len(y))
    acts = rows if acts is None else acts
    order = order_samples(y, y.max() + 1, rows, rows < 0, acts, groups, rng)
    reference, _, queries = ReferenceSet.fit(Rows(X), order, scorers, "euclidean", "exact", rng)
    return order, reference, queries


def target_matrix(targets):
    return (targets.class_shares + targets.table[targets.codes[:-1]]).astype(float)


def test_ridge_scores_are_those_of_a_refit_without_the_rows_representative():
    X, _, y = noisy_blobs(70, gap=2)
    # Rows 60 to 64 share a group with an earlier row, and the last five have no label.
    groups, y = np.r_[np.arange(60), np.arange(5), np.arange(60, 65)], np.r_[y[:65], [-1] * 5]
    ridge = RidgeScorer()
    order, reference, own_queries = fit_reference(X, y, [ridge], groups)
    others = reference.prepare_queries(Rows(X), order.select(slice(60, None)), None)
    targets = unmixed_targets(own_queries.labels, T3)
    scorer = reference.fit_targets(targets)
    found = np.vstack([scorer.score(queries)[0] for queries in (own_queries, others)])

    features = project(X, reference.space.projection, order.indices).astype(float)
    Y = target_matrix(targets)
    assert (order.left_out[60:] >= 0).sum() == (order.left_out < 0).sum() == 5
    for position, left_out in enumerate(order.left_out):
        kept = np.flatnonzero(np.arange(60) != left_out)
        refit = Ridge(alpha=ridge.alpha).fit(features[kept], Y[kept])
        expected = refit.predict(features[[position]])[0] - Y[kept].mean(axis=0)
        assert_allclose(found[position], expected, atol=1e-5)


def test_with_groups_ridge_scores_are_those_of_a_refit_without_the_fold():
    X, _, y = noisy_blobs(200, gap=2)
    groups, ridge = np.minimum(np.arange(200) // 9, 15), FoldRidgeScorer()
    order, reference, own_queries = fit_reference(X, y, [ridge], groups=groups)
    n_reference, folds = order.n_representatives, order.left_out % 5
    assert n_reference < 200  # as one group is larger than a fold
    assert len(set(zip(groups[order.indices], folds, strict=True))) == 16
    others = reference.prepare_queries(Rows(X), order.select(slice(n_reference, None)), None)
    targets = unmixed_targets(own_queries.labels, T3)
    scorer = reference.fit_targets(targets)
    found = np.vstack([scorer.score(queries)[0] for queries in (own_queries, others)])

    features = project(X, reference.space.projection, order.indices).astype(float)
    Y = target_matrix(targets)
    for fold in range(5):
        kept = np.flatnonzero(folds[:n_reference] != fold)
        refit = Ridge(alpha=ridge.alpha).fit(features[kept], Y[kept])
        expected = refit.predict(features[folds == fold]) - Y[kept].mean(axis=0)
        assert_allclose(found[folds == fold], expected, atol=1e-4)


def test_the_ridge_penalty_has_the_least_generalised_cross_validation_error():
    X, _, y = noisy_blobs(80, gap=2, n_features=30)
    ridge = RidgeScorer()
    order, reference, _ = fit_reference(X, y, [ridge])
    features = project(X, reference.space.projection, order.indices).astype(float)
    features -= features.mean(axis=0)
    gram, Y = features.T @ features, np.eye(3)[order.labels]

    def error(alpha):
        hat = features @ np.linalg.solve(gram + alpha * np.eye(30), features.T) + 1 / 80
        return ((Y - hat @ Y) ** 2).sum() / (1 - np.trace(hat) / 80) ** 2

    alphas = np.logspace(*RIDGE_PENALTY_GRID) * np.trace(gram) / 30
    assert alphas[0] < ridge.alpha < alphas[-1]
    assert ridge.alpha == pytest.approx(min(alphas, key=error), rel=1e-4)


@pytest.mark.parametrize("many", [False, True])
def test_neighbor_scores_are_the_mean_target_of_the_unmasked_others(many):
    X, _, y = many_classes(1500) if many else noisy_blobs(300, gap=2)
    order, reference, queries = fit_reference(X, y, [NeighborScorer("exact")])
    training_mask = np.arange(len(y)) % 5 > 0
    transition = noise.pair_flip_matrix(order.n_classes, 0.2)
    targets = unmixed_targets(queries.labels, transition, training_mask)
    near, far = reference.fit_targets(targets).score(queries)

    for score, k in ((near, 6 if many else 10), (far, 12 if many else 40)):
        search = NearestNeighbors(n_neighbors=k).fit(reference.space.index.points)
        neighbors = search.kneighbors(return_distance=False)
        weights = training_mask[neighbors] / training_mask[neighbors].sum(axis=1, keepdims=True)
        mean = np.einsum("nk,nkc->nc", weights, target_matrix(targets)[neighbors])
        expected = queries.candidates.select(mean.clip(0)) + VOTE_FLOOR
        assert_allclose(np.exp(score), expected, atol=0.01)


def test_unmixed_targets_are_about_the_true_class_on_average():
    _, true, noisy = noisy_blobs(30_000)
    Y = target_matrix(unmixed_targets(noisy, T3))
    assert_allclose([Y[true == c].mean(axis=0) for c in range(3)], np.eye(3), atol=0.03)


def test_hard_targets_are_weighted_to_the_class_sizes():
    targets = hard_targets(np.repeat([0, 1], [900, 100]), 2, np.array([500.0, 500.0]))
    assert_allclose(target_matrix(targets).mean(axis=0), [0.5, 0.5], atol=0.005)


@pytest.mark.parametrize("scorer", make_scorers("exact"), ids=lambda scorer: type(scorer).__name__)
def test_no_scorer_reads_a_rows_own_target(scorer):
    X, _, y = noisy_blobs(200, gap=2)
    _, reference, queries = fit_reference(X, np.where(np.arange(200) % 4, y, -1), [scorer])
    targets = unmixed_targets(queries.labels, T3)
    before = reference.fit_targets(targets).score(queries)
    # The mean target, which every score may know, is left as it was.
    targets.codes[0] = (queries.labels[0] + 1) % 3
    after = reference.fit_targets(targets).score(queries)
    for old, new in zip(before, after, strict=True):
        assert np.abs(new[0] - old[0]).max() < 0.3 * np.abs(new[1:] - old[1:]).max()


class LastColumnScorer(ClassScorer):
    """Reads the class off X's last column."""

    def fit(self, reference, unlabeled, rng):
        return self.prepare_queries(reference)

    def prepare_queries(self, samples):
        classes = np.rint(samples.X[samples.order.indices, -1] * 1e6).astype(int)
        return {"last_column": place_like(np.eye(3)[classes], samples.points)}

    def score(self, targets, coef, queries):
        return [queries.candidates.select(self.predict_labels(queries))]

    def get_state(self):
        return {}

    @classmethod
    def from_state(cls, state, space, labels):
        return cls()

    def predict_labels(self, queries):
        return queries.inputs["last_column"]


@pytest.mark.parametrize("sample_size", [None, 1000])
def test_a_new_scorer_needs_only_to_be_listed(sample_size, monkeypatch):
    X, true, noisy = noisy_blobs(2000, gap=1.5)
    X = np.column_stack([X, true / 1e6])  # too small for the other scorers to notice
    estimator = HOCTransitionEstimator(metric="euclidean", sample_size=sample_size, random_state=0)
    estimator.set_params(class_model=None)
    assert np.mean(estimator.fit(X, noisy).suggested_labels_ == true) < 0.92
    monkeypatch.setitem(SCORERS, "last_column", LastColumnScorer)
    monkeypatch.setattr(
        refined, "make_scorers", lambda *given: [*make_scorers(*given), LastColumnScorer()]
    )
    assert np.mean(estimator.fit(X, noisy).suggested_labels_ == true) > 0.995
    assert Sample(X, true, noisy).error(estimator.transition_matrix_) < 0.02
    assert np.mean(estimator.predict_label_errors(X, noisy).suggested_labels == true) > 0.995


def test_the_gradient_of_the_forward_logistic_loss():
    X, _, y = noisy_blobs(50, gap=1, n_features=4)
    parameters = np.random.default_rng(0).normal(size=(8, 3))
    assert_gradient(
        lambda x: forward_logistic_loss(x, X, y, 2.0), parameters, step=1e-5, tolerance=1e-6
    )
