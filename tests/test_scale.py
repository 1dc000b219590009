"""Many rows and many classes."""

import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import f1_score

from samples import allow_doubts, many_classes, noisy_blobs, regional_blobs
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
    noise,
)
from sklearn_noisyT._classifier import prediction
from sklearn_noisyT._training.linear import loss, solver
from sklearn_noisyT._utils.arrays import cast
from sklearn_noisyT._utils.blocks import row_blocks


def fit(X, y, label_groups=None, **parameters):
    return HOCTransitionEstimator(random_state=0, **parameters).fit(X, y, label_groups)


def test_rows_beyond_the_sample_get_a_posterior_as_well():
    sample = noisy_blobs(12_000, gap=3.5)
    whole, sampled = fit(*sample[::2]), fit(*sample[::2], sample_size=3000)
    assert_allclose(sampled.transition_matrix_, whole.transition_matrix_, atol=0.01)
    assert np.mean(sampled.suggested_labels_ == whole.suggested_labels_) > 0.99


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    sample, path = noisy_blobs(2000, n_features=1024), tmp_path_factory.mktemp("mapped") / "X.npy"
    X = np.lib.format.open_memmap(path, "w+", np.float16, (100_000, 1024))
    for start in range(0, len(X), 2000):
        X[start : start + 2000] = sample.X + start / 1e5
    true = np.tile(sample.true, 50)
    return np.load(path, mmap_mode="r"), true, noise.flip_pairs(true, 0.2, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        HOCTransitionEstimator(),
        ManifoldTransitionEstimator(max_epochs=1),
        NoiseCorrectedClassifier(transition=noise.pair_flip_matrix(3, 0.2), alpha=10),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_large_memmap_is_never_copied_whole(mapped, estimator, monkeypatch):
    monkeypatch.setattr("sklearn_noisyT._scores.reference.REFERENCE_ROWS", 2000)
    monkeypatch.setattr(loss, "CACHE_BYTES", 2**24)
    monkeypatch.setattr(solver, "_SELECTION_ROWS", 2000)
    X, true, noisy = mapped
    clone(estimator).fit(X[:500, :12], noisy[:500])  # so that imports are not counted
    tracemalloc.start()
    found = clone(estimator).set_params(random_state=0).fit(X, noisy)
    classes = found.predict(X) if hasattr(found, "predict") else found.suggested_labels_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.mean(classes == true) > 0.98
    assert peak < X.nbytes


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize("gap", [4, 2.5])
def test_sampled_classes_give_the_result_of_all_classes(monkeypatch, gap):
    sample = many_classes(gap=gap)
    listed = fit(*sample[::2])
    for module in ("_labels.candidates", "_scores.reference"):
        monkeypatch.setattr(f"sklearn_noisyT.{module}.MAX_DENSE_CLASSES", 100)
    dense = fit(*sample[::2])
    assert listed.noise_rate_ == pytest.approx(dense.noise_rate_, abs=0.02)
    assert sample.error(listed.transition_matrix_) < sample.error(dense.transition_matrix_) + 0.03


def test_families_of_like_classes_are_not_taken_for_noise():
    rng = np.random.default_rng(0)
    true = rng.integers(100, size=10_000)
    families, members = rng.standard_normal((50, 128)), rng.standard_normal((100, 128))
    X = families[true // 2] + 0.22 * members[true] + rng.standard_normal((10_000, 128))
    noisy = noise.flip_by_matrix(true, noise.symmetric_matrix(100, 0.3), random_state=0)
    assert fit(X, noisy).noise_rate_ == pytest.approx(np.mean(noisy != true), abs=0.02)


@pytest.mark.slow
def test_wrong_labels_are_found_among_many_classes_of_uneven_sizes():
    sizes = 1 / (np.arange(150) + 2)
    T = noise.pair_flip_matrix(150, 0.2)
    sample = noisy_blobs(15_000, T, gap=4.3, n_features=150, prior=sizes / sizes.sum())
    found, wrong = fit(sample.X, sample.noisy), sample.noisy != sample.true
    assert found.noise_rate_ == pytest.approx(wrong.mean(), abs=0.01)
    assert f1_score(wrong, found.label_error_proba_ > 0.5) > 0.96


@pytest.mark.parametrize("backbone", ["linear", "mlp"])
def test_predictions_in_blocks_are_those_of_one_block(backbone, monkeypatch):
    X, _, y = regional_blobs(1000)[0]
    max_epochs = 2 if backbone == "mlp" else None
    fitted = NoiseCorrectedClassifier(backbone, max_epochs=max_epochs, random_state=0).fit(X, y)
    expected = fitted.predict_proba(X)
    monkeypatch.setattr(prediction, "row_blocks", lambda n_rows, *_: row_blocks(n_rows, 1, 333))
    assert_allclose(fitted.predict_proba(X), expected, atol=1e-6)
    assert_array_equal(fitted.predict(X), expected.argmax(axis=1))


@pytest.mark.parametrize("flush_denormals", [False, True])
def test_every_finite_half_is_widened_exactly(flush_denormals):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)]
    expected = halves.astype(np.float32)
    torch.set_flush_denormal(flush_denormals)
    try:
        found = cast(halves, "float32")
    finally:
        torch.set_flush_denormal(False)
    assert_array_equal(found.view(np.int32), expected.view(np.int32))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_halves_that_are_not_finite_are_refused(value):
    X = np.full((50, 2), np.finfo(np.float16).max, dtype=np.float16)
    X[30, 1] = value
    with pytest.raises(ValueError, match=r"first in rows 30\."):
        fit(X, np.arange(50) % 2)
