import numpy as np
import torch
from numpy.testing import assert_allclose

from samples import T3
from sklearn_noisyT._labels.matrices import invert_transition


def test_the_inverse_of_arrays_tensors_and_batches():
    assert_allclose(invert_transition(T3) @ T3, np.eye(3), atol=1e-12)
    assert_allclose(invert_transition(torch.tensor(T3)[None])[0], invert_transition(T3))


def test_the_damped_inverse_is_the_least_squares_solution_even_for_a_singular_matrix():
    singular, identity = T3[[0, 0, 2]], np.eye(3)
    stacked = np.vstack([singular, 0.2 * identity]), np.vstack([identity, 0.2 * identity])
    assert_allclose(invert_transition(singular, 0.2**2), np.linalg.lstsq(*stacked, rcond=None)[0])
