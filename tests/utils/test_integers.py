"""32-bit integers, which NumPy 1.26 makes by default on Windows."""

import numpy as np
import pytest
import torch

from sklearn_noisyT import HOCTransitionEstimator, NoiseCorrectedClassifier
from sklearn_noisyT._inputs import labels
from sklearn_noisyT._labels.candidates import SampledClasses
from sklearn_noisyT._model.evidence import sources
from sklearn_noisyT._model.posterior import ClassPosterior
from sklearn_noisyT._model.state import State
from sklearn_noisyT._utils import memory
from sklearn_noisyT._utils.arrays import place


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32"])
def test_integers_reach_torch_as_int64_and_stay_narrow_on_the_host(dtype):
    indices = np.arange(3, dtype=dtype)
    assert place(indices, "cpu").dtype == torch.int64
    assert place(indices, None) is indices


def test_32_bit_labels_train_a_network(blobs, monkeypatch):
    class WindowsNumPy:
        def __getattr__(self, name):
            return getattr(np, name)

        def full(self, shape, value):
            return np.full(shape, value, dtype=np.int32)

    estimator = NoiseCorrectedClassifier("mlp", recipe="joint", max_epochs=2, random_state=0)
    expected = estimator.fit(blobs.X, blobs.noisy).transition_matrix_
    monkeypatch.setattr(labels, "np", WindowsNumPy())
    assert labels.encode_labels(blobs.noisy)[1].dtype == np.int32
    found = estimator.fit(blobs.X, blobs.noisy).transition_matrix_
    np.testing.assert_array_equal(found, expected)


def test_the_cells_of_many_sources_do_not_overflow():
    n_classes, last = 1000, np.array([999], dtype=np.int32)
    proba = np.zeros((1, 1))
    candidates = SampledClasses(n_classes, last[:, None], proba)
    cells = sources._cells(
        State.of_separate_rows(
            np.arange(n_classes), last, ClassPosterior(candidates, proba, proba)
        ),
        3 * last,
    )
    assert cells.item() == (3 * 999 + 1) * n_classes**2 - 1


def test_32_bit_settings_do_not_overflow_the_memory_check(monkeypatch):
    def refusal(integer):
        sizes = {"sample_size": integer(10**6), "local_size": integer(1000)}
        with pytest.raises(MemoryError) as refused:
            HOCTransitionEstimator(local=True, **sizes)._require_fit_memory(10**7, 400, 10, None)
        return str(refused.value)

    monkeypatch.setattr(memory, "available_memory", lambda: 10**9)
    assert refusal(np.int32) == refusal(int)
