"""Data with known answers."""

from typing import NamedTuple

import numpy as np
import pytest

from sklearn_noisyT import metrics, noise

# Asymmetric, so that a transposed matrix fails.
T3 = np.array([[0.7, 0.3, 0.0], [0.0, 0.8, 0.2], [0.1, 0.0, 0.9]])
NAMES = np.array(["ant", "bee", "cat"])

allow_doubts = pytest.mark.filterwarnings("ignore::sklearn_noisyT.UnreliableEstimateWarning")


class Sample(NamedTuple):
    X: np.ndarray
    true: np.ndarray
    noisy: np.ndarray

    def error(self, T):
        realised = metrics.realised_transition_matrix(self.true, self.noisy)
        return metrics.transition_matrix_error(realised, T)

    def part(self, rows):
        return Sample(*(array[rows] for array in self))


def noisy_blobs(n_rows, T=T3, *, gap=5.0, n_features=12, prior=None, seed=0):
    """Unit Gaussians, each at a distance of ``gap`` along its class's own axis."""
    rng = np.random.default_rng(seed)
    true = rng.choice(len(T), n_rows, p=prior)
    X = rng.standard_normal((n_rows, n_features))
    X[np.arange(n_rows), true] += gap
    return Sample(X, true, noise.flip_by_matrix(true, T, random_state=rng))


def regional_blobs(n_rows, *, gap=4.0, seed=0):
    """Labels flip to the next class with chance 0.4 on one side of a plane, and never on the other.

    Returns the sample and each row's true distribution of labels.
    """
    X, true, _ = noisy_blobs(n_rows, gap=gap, n_features=6, seed=seed)
    X[:, -1] += 2 * np.sign(X[:, -1])
    matrices = np.array([np.eye(3), noise.pair_flip_matrix(3, 0.4)])
    distributions = matrices[(X[:, -1] > 0).astype(int), true]
    chance = np.random.default_rng(seed + 1).random((n_rows, 1))
    return Sample(X, true, (distributions.cumsum(axis=1) < chance).sum(axis=1)), distributions
