"""Small pieces of algebra on probabilities and transition matrices."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment

from ._backend import Array, namespace


def normalise_rows(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax(logits: Array) -> Array:
    """Softmax with no denormal results, which slow every later product several times over."""
    xp = namespace(logits)
    shifted = logits - xp.amax(logits, axis=-1, keepdims=True)
    xp.exp(xp.clip(shifted, -40, None, out=shifted), out=shifted)
    shifted /= shifted.sum(axis=-1, keepdims=True)
    return shifted


def matrix_from_counts(counts: np.ndarray) -> np.ndarray:
    """Normalise counts. A class that next to no row belongs to gets a row of the identity."""
    missing = np.maximum(1 - counts.sum(axis=1), 0)
    return normalise_rows(counts + np.diag(missing))


def unmixing_matrix(T: np.ndarray, damping: float = 0.03) -> np.ndarray:
    """Invert T or a batch, damped towards the identity so that a singular T does no harm."""
    damped = damping * np.eye(T.shape[-1])
    transposed = np.swapaxes(T, -1, -2)
    return np.linalg.solve(transposed @ T + damped, transposed + damped)


def dominant_order(T: np.ndarray) -> np.ndarray:
    """Return the order of rows that puts the most weight on the diagonal."""
    return linear_sum_assignment(T.T, maximize=True)[1]


def squared_norms(points: Any) -> np.ndarray:
    if sp.issparse(points):
        return np.asarray(points.multiply(points).sum(axis=1)).ravel()
    return namespace(points).einsum("ij,ij->i", points, points)


def unit_rows(points: Any) -> Any:
    """Scale rows to length 1, into a new array. All-zero rows stay as they are."""
    norms = squared_norms(points) ** 0.5
    norms[norms == 0] = 1
    if sp.issparse(points):
        return sp.csr_array(points.multiply(1 / norms[:, None]))
    return points / norms[:, None]


def to_dense(values: Any) -> np.ndarray:
    return values.toarray() if sp.issparse(values) else values
