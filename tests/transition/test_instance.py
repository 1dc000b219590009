"""A matrix for each row: local HOC and the manifold estimator."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from samples import NAMES, noisy_blobs, regional_blobs
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    noise,
)
from sklearn_noisyT._consensus import local_sets
from sklearn_noisyT._consensus.local_sets import blend, choose_sets
from sklearn_noisyT._training.meidtm import ManifoldObjective
from sklearn_noisyT._transition.manifold import training

SAMPLE, ROWS = regional_blobs(6000)
TRAIN, NEW = SAMPLE.part(slice(4000)), SAMPLE.part(slice(4000, None))
REFINED = HOCTransitionEstimator(local=True, random_state=0)
PUBLISHED = HOCTransitionEstimator(local=True, refine=False, max_iter=200, random_state=0)
MANIFOLD = ManifoldTransitionEstimator(max_epochs=3, random_state=0)


def row_error(matrices):
    return np.abs(matrices[np.arange(2000), NEW.true] - ROWS[4000:]).sum(axis=1).mean()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "settings", "bound"),
    [
        (REFINED, {}, 0.1),
        (REFINED, {"sample_size": 2000}, 0.15),
        (PUBLISHED, {}, 0.25),
        (MANIFOLD, {}, 0.15),
        (MANIFOLD, {"head": "linear", "affinity": "binary"}, 0.25),
        (MANIFOLD, {"head": "low_rank"}, 0.2),
        (MANIFOLD, {"class_scores": "joint"}, 0.2),
    ],
)
def test_new_rows_get_their_regions_matrix(estimator, settings, bound):
    """The best constant matrix has an error of 0.4."""
    fitted = clone(estimator).set_params(**settings).fit(TRAIN.X, NAMES[TRAIN.noisy])
    matrices = fitted.predict_transition(NEW.X)
    assert_allclose(matrices.sum(axis=2), 1)
    assert row_error(matrices) < bound
    assert estimator is PUBLISHED or TRAIN.error(fitted.transition_matrix_) < 0.05


@pytest.mark.parametrize("estimator", [REFINED, MANIFOLD])
def test_constant_noise_stays_nearly_constant(estimator):
    X, true, noisy = noisy_blobs(4000)
    fitted = clone(estimator).fit(X, noisy)
    own_rows = fitted.predict_transition(X)[np.arange(4000), true]
    assert np.abs(own_rows - fitted.transition_matrix_[true]).mean() < 0.025


def test_a_head_that_only_memorises_gives_way_to_the_global_matrix():
    X, _, noisy = noisy_blobs(1500, n_features=100)
    fitted = clone(MANIFOLD).fit(X, noisy)
    matrices = fitted.predict_transition(X)
    assert np.ptp(matrices, axis=0).max() < 1e-6
    assert_allclose(matrices[0], fitted.transition_matrix_, atol=0.02)
    unchecked = fitted.set_params(validation_fraction=0).fit(X, noisy)
    assert np.ptp(unchecked.predict_transition(X), axis=0).max() > 0.2


@pytest.mark.parametrize("estimator", [REFINED, PUBLISHED])
def test_fit_transform_does_not_let_a_label_explain_itself(estimator):
    X, true, noisy = regional_blobs(2000)[0]
    fitted = clone(estimator).set_params(
        local_size=30, n_local_sets=None if estimator.refine else 100
    )
    inside = X[:, -1] > 0

    def tell_tale(flat):
        kept = flat.reshape(-1, 3, 3)[np.arange(2000), true, true]
        return kept[inside & (noisy == true)].mean() - kept[inside & (noisy != true)].mean()

    assert abs(tell_tale(fitted.fit_transform(X, noisy))) < 0.012 < tell_tale(fitted.transform(X))


def test_local_sets_start_from_uncovered_rows_and_the_rest_get_the_global_matrix():
    centres, members, _ = choose_sets(TRAIN.X, 25, 100, np.random.default_rng(0))
    assert not any(centre in members[:index] for index, centre in enumerate(centres))
    fitted = clone(PUBLISHED).set_params(n_local_sets=1).fit(TRAIN.X, TRAIN.noisy)
    is_global = (fitted.predict_transition(TRAIN.X) == fitted.transition_matrix_).all(axis=(1, 2))
    assert (~is_global).sum() == pytest.approx(250, abs=1)


def test_local_sets_heed_the_settings_of_the_solver(monkeypatch):
    sizes, steps = [], []
    search, solve = local_sets.neighbors_within, local_sets.solve_consensus
    monkeypatch.setattr(
        local_sets, "neighbors_within", lambda *args: sizes.append(len(args[1])) or search(*args)
    )
    monkeypatch.setattr(
        local_sets, "solve_consensus", lambda *a, **k: steps.append(a[1]) or solve(*a, **k)
    )
    settings = {"n_local_sets": 2, "sample_size": 200, "n_rounds": 30, "max_iter": 120}
    clone(PUBLISHED).set_params(**settings).fit(TRAIN.X, TRAIN.noisy)
    assert (sizes, steps) == ([200] * 60, [120])


def test_blending_clips_its_weight():
    blended = blend(np.eye(2)[None], np.array([[0.9, 0.1]]), np.full((2, 2), 0.5), zeta=0.5)
    assert_allclose(blended[0], [[1, 0], [0.2, 0.8]])


def test_distilling_keeps_the_sure_rows_and_half_of_each_class():
    objective = ManifoldObjective.from_estimator(ManifoldTransitionEstimator(max_flip_rate=0.6))
    kept = objective.distill(
        np.array([0.9, 0.95, 0.85, 0.7, 0.5, 0.6]), np.array([0, 0, 0, 0, 1, 1])
    )
    assert_array_equal(kept, [True, True, True, False, False, True])


@pytest.mark.slow
def test_each_graph_setting_matters_but_the_scale_of_x_does_not():
    def matrices(scale=1.0, **settings):
        fitted = clone(MANIFOLD).set_params(**settings)
        return fitted.fit(scale * TRAIN.X[:1500], TRAIN.noisy[:1500]).transform(scale * NEW.X)

    usual = matrices()
    assert np.abs(matrices(scale=300.0) - usual).max() < 1e-3
    for settings in ({"lam": 0}, {"n_neighbors": 20}, {"sigma": 0.4}, {"between_weight": 1}):
        assert np.abs(matrices(**settings) - usual).max() > 0.005, settings


@pytest.mark.slow
def test_a_grid_prepares_each_fold_once_and_its_score_finds_the_better_matrices(
    tmp_path, monkeypatch
):
    calls, prepare = [], training.prepare_head_input
    monkeypatch.setattr(
        training, "prepare_head_input", lambda *given: calls.append(1) or prepare(*given)
    )
    cached = clone(MANIFOLD).set_params(memory=str(tmp_path))
    grid = {"lam": [1000, 0.3], "n_neighbors": [5, 9]}
    search = GridSearchCV(cached, grid, cv=2).fit(TRAIN.X, TRAIN.noisy)
    assert len(calls) == 3
    assert search.best_params_["lam"] == 0.3
    uncached = clone(MANIFOLD).set_params(**search.best_params_).fit(TRAIN.X, TRAIN.noisy)
    from_cache = cached.set_params(**search.best_params_).fit(TRAIN.X, TRAIN.noisy)
    assert_array_equal(from_cache.transform(NEW.X), uncached.transform(NEW.X))
    assert len(calls) == 4


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("estimator", [REFINED, MANIFOLD])
def test_many_classes_fit_without_a_matrix_a_row(estimator):
    sample = noisy_blobs(4000, noise.pair_flip_matrix(150, 0.2), gap=7, n_features=150)
    fitted = clone(estimator)
    tracemalloc.start()
    fitted.fit(sample.X, sample.noisy)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 4000 * 150**2 / 2
    kept = fitted.predict_transition(sample.X[:50])[
        np.arange(50), sample.true[:50], sample.true[:50]
    ]
    assert kept.mean() == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("estimator", [REFINED, PUBLISHED, MANIFOLD])
def test_unlabelled_rows_and_copies_take_part(estimator):
    X, labels = np.tile(TRAIN.X[:1500], (2, 1)), np.r_[TRAIN.noisy[:1500], TRAIN.noisy[:1500]]
    labels[::3] = -1
    fitted = clone(estimator).set_params(unlabeled=[-1])
    assert_allclose(fitted.fit_transform(X, labels).sum(axis=1), 3)
    assert row_error(fitted.predict_transition(NEW.X)) < 0.37
