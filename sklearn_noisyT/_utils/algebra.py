"""Small pieces of algebra on rows and probabilities."""

import numpy as np
import scipy.sparse as sp
from array_api_compat import array_namespace

from .arrays import is_sparse
from .typing import ArrayT, FloatArray, IntArray

_MIN_LOGIT = -40


def normalize_rows(weights: ArrayT) -> ArrayT:
    """Divide by the sum over the last axis."""
    return weights / weights.sum(axis=-1, keepdims=True)


def softmax(logits: ArrayT) -> ArrayT:
    """Softmax over the last axis, with no result below about ``exp(-40)``.

    Unlike SciPy's, it takes tensors, and gives neither zeros nor denormal numbers.
    """
    xp = array_namespace(logits, use_compat=False)  # the standard has no ``out``
    values = logits - xp.amax(logits, axis=-1, keepdims=True)
    xp.clip(values, _MIN_LOGIT, None, out=values)
    xp.exp(values, out=values)
    values /= values.sum(axis=-1, keepdims=True)
    return values


def softmax_gradient(proba: FloatArray, gradient: FloatArray) -> FloatArray:
    """Turn the gradient g in ``proba = softmax(z)`` into that in z: ``proba * (g - g . proba)``."""
    return proba * (gradient - (gradient * proba).sum(axis=-1, keepdims=True))


def squared_norms(points: "ArrayT | sp.csr_array") -> ArrayT:
    """Return each row's squared length; for sparse rows, as a NumPy array."""
    if is_sparse(points):
        return points.multiply(points).sum(axis=1).ravel()
    return array_namespace(points).einsum("ij,ij->i", points, points)


def unit_rows(points: "ArrayT | sp.csr_array") -> ArrayT:
    """Scale rows to length 1, into a new array. All-zero rows stay as they are."""
    norms = squared_norms(points) ** 0.5
    norms[norms == 0] = 1
    if is_sparse(points):
        return sp.csr_array(points.multiply(1 / norms[:, None]))
    return points / norms[:, None]


def sum_by(codes: IntArray, values: FloatArray, n_codes: int) -> FloatArray:
    """Return the (n_codes,) sums of the values that have each code."""
    return np.bincount(codes, values, n_codes).astype(float, copy=False)
