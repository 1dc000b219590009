"""The default estimate: its accuracy, its label issues, and how far it says to trust it."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import f1_score
from sklearn.neighbors import NearestNeighbors

from samples import NAMES, T3, Sample, allow_doubts, noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator, UnreliableEstimateWarning, noise
from sklearn_noisyT._model.calibration import CALIBRATION_STEPS


def fit(sample, **parameters):
    return HOCTransitionEstimator(random_state=0, **parameters).fit(sample.X, sample.noisy)


def test_rows_are_true_classes_and_columns_given_labels(blobs):
    found = fit(blobs._replace(noisy=NAMES[blobs.noisy]))
    assert_array_equal(found.classes_, NAMES)
    assert blobs.error(found.transition_matrix_) < 0.015
    assert_allclose(found.class_prior_, np.bincount(blobs.true) / 1500, atol=0.005)
    assert_array_equal(found.predict_transition(blobs.X[:2])[1], found.transition_matrix_)


def test_overlap_is_not_taken_for_noise():
    sample = noisy_blobs(6000, np.eye(3), gap=2.3)
    assert fit(sample, refine=False).noise_rate_ > 0.05
    refined = fit(sample)
    assert refined.noise_rate_ < 0.02
    assert refined.noise_rate_range_[0] == 0


@pytest.mark.parametrize("load", [load_digits, load_wine, load_breast_cancer])
def test_unscaled_real_features(load):
    X, y = load(return_X_y=True)
    sample = Sample(X, y, noise.flip_pairs(y, 0.2, random_state=0))
    assert sample.error(fit(sample).transition_matrix_) < 0.07


def test_sixty_percent_noise():
    sample = noisy_blobs(5000, noise.symmetric_matrix(10, 0.6), gap=4)
    assert fit(sample).noise_rate_ == pytest.approx(np.mean(sample.true != sample.noisy), abs=0.015)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("seed", range(3))
def test_the_flip_rate_of_a_rare_class(seed):
    T = noise.symmetric_matrix(4, 0.3)
    sample = noisy_blobs(6000, T, gap=4, prior=[0.015, 0.285, 0.3, 0.4], seed=seed)
    kept = np.mean(sample.noisy[sample.true == 0] == 0)
    assert fit(sample).transition_matrix_[0, 0] == pytest.approx(kept, abs=0.1)


def test_noise_that_follows_the_features_is_not_absorbed():
    X, true, _ = noisy_blobs(6000, np.eye(4), gap=3.5, n_features=20)
    sample = Sample(X, true, noise.flip_instance_dependent(X, true, 0.4, random_state=0))
    assert fit(sample).noise_rate_ == pytest.approx(0.4, abs=0.03)


def test_label_issues_agree_with_the_matrix_and_with_the_truth(blobs):
    found = fit(blobs)
    wrong = found.label_error_proba_
    assert wrong.mean() == pytest.approx(found.noise_rate_, abs=1e-5)
    assert set(found.label_issues_) == set(np.flatnonzero(wrong > 0.5))
    assert (np.diff(wrong[found.label_issues_]) <= 0).all()
    assert f1_score(blobs.true != blobs.noisy, wrong > 0.5) > 0.99
    assert np.mean(found.suggested_labels_ == blobs.true) > 0.995


def test_error_probabilities_are_calibrated():
    sample = noisy_blobs(20_000, noise.symmetric_matrix(3, 0.3), gap=2)
    proba, wrong = fit(sample).label_error_proba_, sample.true != sample.noisy
    bins = np.minimum(5 * proba, 4).astype(int)
    assert_allclose(np.bincount(bins, proba - wrong) / np.bincount(bins), 0, atol=0.06)


def test_the_range_holds_the_rate_and_widens_with_overlap():
    widths = []
    for gap in (5, 2):
        sample = noisy_blobs(4000, gap=gap)
        low, high = fit(sample).noise_rate_range_
        assert low <= np.mean(sample.true != sample.noisy) <= high
        widths.append(high - low)
    assert widths[0] < 0.02 < 0.05 < widths[1]


@pytest.mark.slow
@pytest.mark.parametrize(("refine", "gap"), [(True, 5), (True, 3), (False, 6)])
def test_standard_errors_cover_the_matrix(refine, gap):
    T, settings = 0.85 * T3 + 0.05, {} if refine else {"refine": False, "max_iter": 300}
    fits = [fit(noisy_blobs(1000, T, gap=gap, seed=seed), **settings) for seed in range(25)]
    errors = np.array([(one.transition_matrix_ - T) / one.transition_matrix_std_ for one in fits])
    assert np.mean(np.abs(errors) < 1.96) >= 0.9
    assert errors.std() > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("gap", [5, 2.5])
def test_clusterability_is_found_without_true_labels(gap):
    sample = noisy_blobs(8000, gap=gap)
    neighbours = NearestNeighbors(n_neighbors=2).fit(sample.X).kneighbors()[1]
    shared = sample.true[neighbours] == sample.true[:, None]
    found = fit(sample, metric="euclidean")
    assert found.clusterability_ == pytest.approx(shared.all(axis=1).mean(), abs=0.06)
    assert np.diag(found.soft_clusterability_matrix_).mean() == pytest.approx(
        shared.mean(), abs=0.05
    )


@pytest.mark.parametrize("refine", [True, False])
def test_shuffled_labels_get_one_warning_and_no_range(blobs, refine):
    shuffled = blobs._replace(noisy=np.random.default_rng(0).permutation(blobs.noisy))
    with pytest.warns(UnreliableEstimateWarning, match="say little or nothing") as caught:
        found = fit(shuffled, refine=refine)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert found.noise_rate_range_ == (0, 1)


@pytest.mark.parametrize("n_rows", [200, 600, 601, 3000])
def test_constant_features_show_nothing(n_rows):
    labels = np.random.default_rng(0).integers(3, size=n_rows)
    with pytest.warns(UnreliableEstimateWarning, match="say little or nothing"):
        found = HOCTransitionEstimator(random_state=0).fit(np.ones((n_rows, 3)), labels)
    assert found.noise_rate_range_ == (0, 1)


@pytest.mark.parametrize(
    ("T", "gap", "message"),
    [
        # With such overlap the noise is not proven.
        ([[0.35, 0.65, 0], [0, 1, 0], [0, 0, 1]], 1.5, "not diagonal-dominant: classes 0"),
        ([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]], 5, "can't tell the labels"),
    ],
)
def test_a_matrix_that_means_little_gets_a_warning(T, gap, message):
    with pytest.warns(UnreliableEstimateWarning, match=message):
        fit(noisy_blobs(3000, np.array(T), gap=gap))


def test_small_classes_are_named(blobs):
    labels = np.r_[NAMES[blobs.noisy[3:]], ["yak"] * 3]
    with pytest.warns(UnreliableEstimateWarning, match="'yak' have too few rows"):
        fit(blobs._replace(noisy=labels))


@pytest.mark.parametrize("refine", [True, False])
def test_a_bad_annotator_among_twenty_ranks_last(refine):
    X, true, noisy = noisy_blobs(6000, noise.symmetric_matrix(3, 0.15), gap=3.5)
    sources = np.char.add("annotator ", (np.arange(6000) % 20).astype(str))
    bad = sources == "annotator 7"
    noisy[bad] = noise.flip_pairs(true[bad], 0.35, random_state=0)
    sources[:2] = "newcomer"
    found = HOCTransitionEstimator(refine=refine, random_state=0).fit(X, noisy, sources=sources)
    worst = found.source_noise_rates_.argmax()
    assert found.sources_[worst] == "annotator 7"
    assert Sample(X, true, noisy).part(bad).error(found.source_transition_matrices_[worst]) < 0.1
    assert_allclose(found.source_transition_matrices_[-1], found.transition_matrix_, atol=0.15)
    assert not hasattr(found.fit(X, noisy), "sources_")


@pytest.mark.slow_after(1)
@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("marker", [-1, None, np.nan])
def test_rows_without_a_label_get_one_suggested(refine, marker):
    sample = noisy_blobs(4000)
    labels = np.where(np.arange(4000) < 2000, sample.noisy, marker)
    found = fit(sample._replace(noisy=labels), unlabeled=[marker], refine=refine)
    assert_array_equal(found.classes_, [0, 1, 2])
    assert sample.part(slice(2000)).error(found.transition_matrix_) < 0.06
    assert np.mean(found.suggested_labels_[2000:] == sample.true[2000:]) > (0.99 if refine else 0.8)
    assert not found.label_error_proba_[2000:].any()


@pytest.mark.parametrize("seed", range(5))
def test_a_flip_is_found_with_fewer_rows_than_features(seed):
    X, true, _ = noisy_blobs(50, np.eye(2), gap=25, n_features=400, seed=seed)
    found = fit(Sample(X, true, np.r_[1 - true[0], true[1:]]))
    assert found.label_issues_.tolist() == [0]


@pytest.mark.slow
def test_weak_features_do_not_shift_the_class_sizes():
    priors = [
        fit(noisy_blobs(5000, noise.symmetric_matrix(2, 0.38), gap=1.3, seed=seed)).class_prior_[0]
        for seed in range(6)
    ]
    assert np.median(np.abs(np.subtract(priors, 0.5))) < 0.03


@allow_doubts
@pytest.mark.parametrize(
    ("n_rows", "n_classes", "gap"), [(1500, 3, 0.8), (600, 8, 1.5), (2000, 2, 0.7), (400, 20, 3)]
)
@pytest.mark.parametrize("seed", range(3))
def test_the_range_does_not_accuse_clean_labels_with_weak_features(n_rows, n_classes, gap, seed):
    sample = noisy_blobs(n_rows, np.eye(n_classes), gap=gap, n_features=20, seed=seed)
    assert fit(sample, class_model=None).noise_rate_range_[0] == 0


def test_a_rare_class_that_the_features_miss_is_not_taken_for_a_large_one():
    sample = noisy_blobs(1500, noise.symmetric_matrix(3, 0.08), gap=3, prior=[0.7, 0.28, 0.02])
    sample.X[:, 2] = 0
    with warnings.catch_warnings(action="ignore"):
        assert fit(sample).class_prior_[2] < 0.1


def test_n_iter_counts_the_solvers_steps(blobs, monkeypatch):
    assert 3 < fit(blobs).n_iter_ < CALIBRATION_STEPS
    monkeypatch.setattr("sklearn_noisyT._model.calibration.CALIBRATION_STEPS", 3)
    assert fit(blobs).n_iter_ == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_iter": 5, "zeta": 0.5}, "max_iter, zeta have no effect with refine=True"),
        ({"local_size": 50}, "local_size has no effect with local=False"),
        ({"refine": False, "max_iter": 200, "n_rounds": 3}, "without a sample_size"),
        ({"local": True, "local_size": 400}, "capped at 250"),
    ],
)
def test_a_setting_without_effect_is_named(blobs, settings, message):
    with pytest.warns(UserWarning, match=message):
        fit(blobs, **settings)
