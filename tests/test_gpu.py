"""The CUDA path: on a simulated device everywhere, and on a real one where there is one."""

import gc
import pickle
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from samples import (
    T3,
    allow_doubts,
    hidden_noise,
    many_classes,
    noisy_blobs,
    regional_blobs,
    regional_many_classes,
)
from simulated_gpu import simulated_gpu
from sklearn_noisyT import (
    HOCTransitionEstimator,
    ManifoldTransitionEstimator,
    NoiseCorrectedClassifier,
)
from sklearn_noisyT._estimate import refined
from sklearn_noisyT._features import near_copies, projection
from sklearn_noisyT._features.exact import exact_neighbors, torch_neighbors
from sklearn_noisyT._labels.candidates import SampledClasses
from sklearn_noisyT._training.linear import solver
from sklearn_noisyT._utils.algebra import unit_rows
from sklearn_noisyT._utils.arrays import to_device, to_host

REGIONAL = regional_blobs(2000)[0]
HOC = HOCTransitionEstimator(random_state=0)
LOCAL = HOCTransitionEstimator(local=True, random_state=0)
LOCAL_SETS = HOCTransitionEstimator(local=True, refine=False, max_iter=50, random_state=0)
MANIFOLD = ManifoldTransitionEstimator(max_epochs=1, random_state=0)
LINEAR = NoiseCorrectedClassifier(random_state=0)


def changed(estimator, **settings):
    return clone(estimator).set_params(**settings)


def row_noise(fitted, X):
    is_classifier = isinstance(fitted, NoiseCorrectedClassifier)
    return fitted.predict_noisy_proba(X) if is_classifier else fitted.predict_transition(X)


@pytest.mark.slow_after(1)
@pytest.mark.parametrize(
    "case", ["plain", "published", "many classes", "sampled", "unlabelled", "ties"]
)
def test_the_estimate_is_that_of_numpy(case, cuda):
    X, _, y = many_classes(2000) if case == "many classes" else noisy_blobs(2000, gap=3)
    parameters = {
        "published": {"refine": False, "sample_size": 1500, "n_rounds": 2},
        "sampled": {"sample_size": 1000},
        "unlabelled": {"unlabeled": [-1]},
    }.get(case, {})
    y = np.where(np.arange(len(y)) % 3, y, -1) if case == "unlabelled" else y
    X = (X[:, :4].round() if case == "ties" else X).astype(np.float16)
    estimator = HOCTransitionEstimator(random_state=0, **parameters)
    expected = clone(estimator).fit(X, y)
    found = estimator.fit(torch.tensor(X, device=cuda), torch.tensor(y, device=cuda))
    assert_array_equal(found.classes_, expected.classes_)
    assert_allclose(found.transition_matrix_, expected.transition_matrix_, atol=0.005)
    assert np.abs(found.label_error_proba_ - expected.label_error_proba_).mean() < 0.002


@pytest.mark.slow
@allow_doubts
@pytest.mark.parametrize(
    ("estimator", "many", "tolerance"),
    [
        (changed(LOCAL, sample_size=1500), False, 0.01),
        (LOCAL, True, 0.04),  # rounding can change a self-trained class; another seed gives 0.1
        (LOCAL_SETS, False, 0.01),
        # A real device draws other edges.
        (MANIFOLD, False, 0.1),
        (MANIFOLD, True, 0.1),
        (LINEAR, False, 0.01),
        (changed(LINEAR, correction="reweight"), False, 0.01),
    ],
)
def test_each_rows_noise_is_that_of_numpy(estimator, many, tolerance, cuda):
    X, _, y = regional_many_classes() if many else REGIONAL
    expected = row_noise(changed(estimator, device="cpu").fit(X, y), X[:200])
    assert np.ptp(expected, axis=0).max() > 0.1
    tensor = torch.tensor(X, device=cuda)
    found = row_noise(clone(estimator).fit(tensor, y), tensor[:200])
    assert np.abs(found - expected).sum(axis=-1).mean() < tolerance


def test_the_score_is_the_same_wherever_the_rows_are(cuda):
    fitted = clone(MANIFOLD).fit(REGIONAL.X, REGIONAL.noisy)
    found = fitted.score(torch.tensor(REGIONAL.X, device=cuda), REGIONAL.noisy)
    assert found == pytest.approx(fitted.score(REGIONAL.X, REGIONAL.noisy), abs=1e-4)


@pytest.mark.slow
def test_a_pipeline_step_and_a_scikit_backbone_get_arrays(cuda):
    X = torch.tensor(REGIONAL.X, device=cuda)
    passed = changed(LOCAL, passthrough=True).fit_transform(X, REGIONAL.noisy)
    assert_array_equal(passed[:, :6], REGIONAL.X)
    fitted = changed(LINEAR, backbone=LogisticRegression()).fit(X, REGIONAL.noisy)
    assert fitted.score(X, REGIONAL.true) > 0.95


def test_the_hosts_share_of_a_fit_runs_in_threads(cuda, monkeypatch):
    threads, agreement = set(), projection._label_agreement

    def noting_the_thread(*arguments):
        threads.add(threading.current_thread())
        return agreement(*arguments)

    monkeypatch.setattr(projection, "_label_agreement", noting_the_thread)
    changed(HOC, n_jobs=2).fit(torch.tensor(REGIONAL.X, device=cuda), REGIONAL.noisy)
    assert threads and threading.main_thread() not in threads


def test_nan_is_refused_where_it_is(cuda):
    X = torch.ones(50, 2, dtype=torch.bfloat16, device=cuda)
    X[30] = torch.nan
    with pytest.raises(ValueError, match="first in rows 30"):
        HOCTransitionEstimator().fit(X, np.arange(50) % 2)


@pytest.mark.parametrize("offset", [0, 20], ids=["spread", "crowded"])
def test_half_precision_does_not_change_the_neighbours(offset, cuda):
    points = unit_rows(noisy_blobs(1500, n_features=64).X.astype(np.float32) + offset)
    tensor = torch.tensor(points, device=cuda)
    found = torch_neighbors(tensor, tensor, 10, "cosine").cpu().numpy()
    expected = exact_neighbors(points, points, 10, "cosine")
    assert (found[:, :, None] == expected[:, None]).any(axis=2).mean() > 0.995


def test_the_torch_path_runs_on_cpu_tensors_too(blobs):
    estimator = HOCTransitionEstimator(random_state=0)
    found = changed(estimator, algorithm="torch").fit(torch.tensor(blobs.X), blobs.noisy)
    expected = estimator.fit(blobs.X, blobs.noisy)
    assert_allclose(found.transition_matrix_, expected.transition_matrix_, atol=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        LOCAL,
        MANIFOLD,
        changed(LINEAR, correction="reweight", alpha=1),
        changed(LINEAR, backbone="mlp", recipe="joint", max_epochs=2, batch_size=512),
    ],
)
def test_no_more_than_a_sample_of_the_embeddings_leaves_the_device(estimator, monkeypatch):
    monkeypatch.setattr(projection, "_SAMPLE_SIZE", 0)
    monkeypatch.setattr(solver, "_SAMPLE_SIZE", 0)
    monkeypatch.setattr(refined, "choose_models", lambda *_: [])  # see the next test
    X, _, y = regional_blobs(5000)[0]
    X = np.column_stack([X, np.zeros((5000, 71))])
    with simulated_gpu() as gpu:
        tensor = torch.tensor(X, device="cuda")
        fitted = clone(estimator)
        if hasattr(fitted, "metric"):
            fitted.set_params(metric="euclidean")
        row_noise(fitted.fit(tensor, y), tensor)
    # Two samples of 2,000 rows at most, the one that near-copies are sought in, and some weights.
    n_rows = sum(shape[0] for shape in gpu.downloads if shape[1:] == (77,) and shape[0] > 256)
    assert 2000 <= n_rows <= 4000 + near_copies.SAMPLE_FACTOR * 5000**0.5


@pytest.mark.slow
def test_the_trial_of_models_takes_a_sample_of_a_bounded_size(monkeypatch):
    monkeypatch.setattr(projection, "_SAMPLE_SIZE", 0)
    monkeypatch.setattr("sklearn_noisyT._scores.automatic.TRIAL_ROWS", (1000, 1000))
    monkeypatch.setattr(near_copies, "SAMPLE_FACTOR", 40)  # so that this sample is at its bound too

    def downloaded_rows(n_rows):
        X, _, y = noisy_blobs(n_rows, n_features=77)
        with simulated_gpu() as gpu:
            HOCTransitionEstimator(random_state=0).fit(torch.tensor(X, device="cuda"), y)
        return sum(shape[0] for shape in gpu.downloads if shape[1:] == (77,))

    assert downloaded_rows(4000) == downloaded_rows(6000) > 0


@pytest.mark.slow
@allow_doubts
def test_the_devices_free_memory_does_not_change_a_fit():
    X, _, y = many_classes(3000)

    def fit(free_bytes):
        with simulated_gpu(), pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "mem_get_info", lambda _: (free_bytes, 10**11))
            return changed(HOC, device="cuda").fit(X, y).transition_matrix_

    assert_array_equal(fit(15 * 10**6), fit(10**11))


def test_a_seed_draws_the_same_classes_on_the_device_as_on_the_host(monkeypatch):
    class Drawn(Exception):
        pass

    def stop(parts):
        raise Drawn(np.vstack([to_host(part.classes[:, -1:]) for part in parts]))

    def drawn(device):
        with simulated_gpu(), pytest.raises(Drawn) as stopped:
            changed(HOC, device=device).fit(X, np.arange(3000) % 500)
        return stopped.value.args[0]

    monkeypatch.setattr(SampledClasses, "concatenate", stop)
    X = noisy_blobs(3000).X
    assert_array_equal(drawn("cuda"), drawn("cpu"))


@allow_doubts
def test_a_fit_runs_with_deterministic_algorithms(cuda, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(True)
    X, true, y = many_classes(2000)
    fitted = changed(HOC, device=cuda).fit(X, y)
    assert fitted.label_error_proba_.mean() == pytest.approx(np.mean(true != y), abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [LOCAL, LOCAL_SETS, MANIFOLD], ids=["local", "sets", "head"])
@pytest.mark.parametrize("kind", ["float64", "int64", "int64 tensor"])
def test_mps_takes_wide_numbers_and_keeps_their_precision(estimator, kind):
    # In float32, the offset would make all rows equal.
    X = (100 * REGIONAL.X).astype(kind.split()[0]) + 10**12
    estimator = changed(estimator, metric="euclidean")
    expected = row_noise(changed(estimator, device="cpu").fit(X, REGIONAL.noisy), X[:200])
    assert np.ptp(expected, axis=0).max() > 0.1
    with simulated_gpu("mps") as gpu:
        X = torch.tensor(X, device="mps") if "tensor" in kind else X
        found = row_noise(estimator.set_params(device="mps").fit(X, REGIONAL.noisy), X[:200])
    assert gpu.peak > 0
    assert np.abs(found - expected).sum(axis=-1).mean() < 0.02


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_the_linear_backbone_takes_wide_numbers_on_mps(dtype):
    X = (100 * REGIONAL.X).astype(dtype) + 10**12
    with simulated_gpu("mps"):
        fitted = changed(LINEAR, device="mps", alpha=1).fit(X, REGIONAL.noisy)
        assert fitted.score(X, REGIONAL.true) > 0.95


def test_a_float64_tensor_is_cast_on_its_way_to_mps():
    with simulated_gpu("mps"):
        assert to_device(torch.tensor(T3), "mps").dtype == torch.float32


@pytest.mark.parametrize("estimator", [LOCAL, MANIFOLD, changed(LINEAR, backbone="mlp")])
def test_a_fit_too_large_for_the_device_is_refused(estimator):
    with simulated_gpu() as gpu, pytest.raises(MemoryError, match=r"MB on cuda:0, but 1\.0 MB"):
        gpu.capacity = 10**6
        changed(estimator, device="cuda").fit(REGIONAL.X, REGIONAL.noisy)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [LOCAL, LOCAL_SETS, MANIFOLD, changed(LINEAR, backbone="mlp", recipe="staged", max_epochs=2)],
)
def test_what_a_gpu_fitted_predicts_without_one(estimator):
    with simulated_gpu() as gpu:
        fitted = changed(estimator, device="cuda").fit(REGIONAL.X, REGIONAL.noisy)
        expected, stored = row_noise(fitted, REGIONAL.X), pickle.dumps(fitted)
    gc.collect()
    assert gpu.peak > gpu.held == 0
    found = row_noise(pickle.loads(stored).set_params(device="cuda:9"), REGIONAL.X)
    assert np.abs(found - expected).mean() < 1e-3


def test_the_simulated_device_keeps_cudas_rules():
    with simulated_gpu():
        there, here = torch.tensor(T3, device="cuda"), torch.tensor(T3)
        assert (there @ there).is_cuda and there.cpu().is_cpu
        for wrong in (there.numpy, lambda: there + here, lambda: here[there.argmax(dim=0)]):
            with pytest.raises(AssertionError):
                wrong()


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [LOCAL, MANIFOLD, LINEAR, changed(LINEAR, backbone="mlp", recipe="dividemix", max_epochs=3)],
    ids=["local", "manifold", "linear", "dividemix"],
)
def test_verified_rows_correct_a_fit_on_the_device(estimator, cuda):
    sample = hidden_noise(1000)
    X, y = (torch.tensor(values, device=cuda) for values in (sample.X, sample.noisy))
    verified = torch.tensor(sample.review(150)["verified"].astype(float), device=cuda)
    fitted = clone(estimator).fit(X, y, verified=verified, review_proba="uniform")
    assert sample.error(fitted.transition_matrix_) < 0.12
    assert row_noise(fitted, X).min() >= 0
