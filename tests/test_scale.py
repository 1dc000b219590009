"""Many rows, many classes, and the torch path that a GPU takes."""

import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from samples import allow_doubts, as_strict_as_a_gpu, noisy_blobs
from sklearn_noisyT import HOCTransitionEstimator, noise
from sklearn_noisyT._algebra import unit_rows
from sklearn_noisyT._hoc import panel
from sklearn_noisyT._neighbors import exact_neighbors
from sklearn_noisyT._neighbors.tensor import torch_neighbors
from sklearn_noisyT._parallel import SERIAL, start_workers


def fit(X, y, label_groups=None, **parameters):
    return HOCTransitionEstimator(random_state=0, **parameters).fit(X, y, label_groups)


def many_classes(n_rows=5000, gap=4.0):
    T = (noise.symmetric_matrix(60, 0.3) + noise.pair_flip_matrix(60, 0.3)) / 2
    return noisy_blobs(n_rows, T, gap=gap, n_features=60)


def test_rows_beyond_the_sample_are_judged_as_well():
    sample = noisy_blobs(12_000, gap=3.5)
    whole, sampled = fit(*sample[::2]), fit(*sample[::2], sample_size=3000)
    assert_allclose(sampled.transition_matrix_, whole.transition_matrix_, atol=0.01)
    assert np.mean(sampled.suggested_labels_ == whole.suggested_labels_) > 0.99


def test_a_large_memmap_is_never_copied_whole(tmp_path):
    sample = noisy_blobs(2000, n_features=512)
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float16, (150_000, 512))
    for start in range(0, len(X), 2000):
        X[start : start + 2000] = sample.X + start / 1e5
    tracemalloc.start()
    found = fit(
        X, noise.flip_pairs(np.tile(sample.true, 75), 0.2, random_state=0), sample_size=2000
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.noise_rate_ == pytest.approx(0.2, abs=0.01)
    assert peak < X.nbytes


@allow_doubts
@pytest.mark.parametrize("gap", [4, 2.5])
def test_shortlists_give_the_result_of_all_classes(monkeypatch, gap):
    sample = many_classes(gap=gap)
    listed = fit(*sample[::2])
    monkeypatch.setattr(panel, "MAX_DENSE", 100)
    dense = fit(*sample[::2])
    assert listed.noise_rate_ == pytest.approx(dense.noise_rate_, abs=0.02)
    assert sample.error(listed.transition_matrix_) < sample.error(dense.transition_matrix_) + 0.03


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "case", ["plain", "published", "many classes", "sampled", "unlabelled", "ties"]
)
def test_the_torch_path_gives_the_result_of_numpy(case, device):
    X, _, y = many_classes(3000) if case == "many classes" else noisy_blobs(3000, gap=3)
    parameters = {
        "published": {"refine": False, "sample_size": 2000, "n_rounds": 2},
        "sampled": {"sample_size": 1000},
        "unlabelled": {"unlabeled": [-1]},
    }.get(case, {})
    y = np.where(np.arange(len(y)) % 3, y, -1) if case == "unlabelled" else y
    tensor = torch.tensor(X[:, :4].round() if case == "ties" else X, device=device).half()
    expected = fit(tensor.cpu().numpy(), y, **parameters)
    with as_strict_as_a_gpu():
        found = fit(tensor, y, algorithm="torch", **parameters)
    assert_allclose(found.transition_matrix_, expected.transition_matrix_, atol=0.005)
    assert np.abs(found.label_error_proba_ - expected.label_error_proba_).mean() < 0.002


def test_a_tensor_with_nan_is_refused_where_it_is():
    X = torch.ones(50, 2, dtype=torch.bfloat16)
    X[30] = torch.nan
    with as_strict_as_a_gpu(), pytest.raises(ValueError, match="first in rows 30"):
        fit(X, np.arange(50) % 2, algorithm="torch")


def test_half_precision_does_not_change_the_neighbours():
    points = unit_rows(noisy_blobs(1500, n_features=64).X.astype(np.float32))
    tensor = torch.tensor(points)
    found = torch_neighbors(tensor, tensor, 10, "cosine", SERIAL, half=True)
    assert np.mean(found.numpy() == exact_neighbors(points, points, 10, "cosine")) > 0.999


def test_threads_follow_n_jobs_and_the_limit_that_joblib_sets():
    with start_workers(3) as workers:
        assert workers.n_threads == 3
    with threadpool_limits(1), start_workers(None) as workers:
        assert_array_equal(
            workers.map(lambda _: threading.get_ident(), range(4)), threading.get_ident()
        )


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_an_interrupt_stops_the_fit_and_its_threads(tmp_path):
    script = """
import threading, numpy as np, tqdm
from sklearn_noisyT import HOCTransitionEstimator
tqdm.tqdm.monitor_interval = 0
estimator = HOCTransitionEstimator(refine=False, algorithm="exact", n_jobs=2, verbose=1)
try:
    estimator.fit(np.random.rand(500_000, 8), np.arange(500_000) % 2)
except KeyboardInterrupt:
    print(threading.active_count(), hasattr(estimator, "classes_"))
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as process:
        assert any("Neighbours" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.communicate()[0].split() == ["1", "False"]
    assert not list(tmp_path.iterdir())
