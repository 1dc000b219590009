"""Rows with several tags, whose true values are known."""

from typing import NamedTuple

import numpy as np

from sklearn_noisyT import noise

TAGS = ["food", "price", "service", "view"]
MISSING, SPURIOUS = np.array([0.1, 0.2, 0.3, 0.4]), np.array([0.05, 0.0, 0.02, 0.0])


class Tagged(NamedTuple):
    X: np.ndarray
    true: np.ndarray
    noisy: np.ndarray


def tagged(n_rows, shares=(0.4, 0.3, 0.3, 0.2), gap=6, missing=MISSING, spurious=SPURIOUS, seed=0):
    """Each tag moves its rows by ``gap`` along a column of its own."""
    rng = np.random.default_rng(seed)
    true = (rng.random((n_rows, len(shares))) < shares).astype(int)
    X = rng.normal(size=(n_rows, len(shares) + 8))
    X[:, : len(shares)] += gap * true
    return Tagged(X, true, noise.flip_tags(true, missing, spurious, random_state=seed + 1000))


def realised_rates(true, noisy):
    """Return the missing and the spurious rates."""
    missing, spurious = ((true == side) & (noisy != side) for side in (1, 0))
    return missing.sum(axis=0) / true.sum(axis=0), spurious.sum(axis=0) / (1 - true).sum(axis=0)


def as_lists(cells, names=TAGS):
    return [[name for name, cell in zip(names, row, strict=True) if cell] for row in cells]
