"""Small pieces of algebra on rows, probabilities and transition matrices."""

import numpy as np
import scipy.sparse as sp
from array_api_compat import array_namespace
from scipy.optimize import linear_sum_assignment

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


def transition_from_counts(counts: FloatArray) -> FloatArray:
    """Normalise (K, K) counts by true class and given label.

    A class with less than one row is filled up to one on the diagonal, so that an empty class gets
    a row of the identity.
    """
    missing = np.maximum(1 - counts.sum(axis=1), 0)
    return normalize_rows(counts + np.diag(missing))


def invert_transition(transition: ArrayT, damping: float = 0.0) -> ArrayT:
    """Invert a matrix T of shape (K, K), or a batch of them.

    Row j of the inverse is an unbiased estimate of the one-hot true class of a row with label j.
    With ``damping`` δ > 0, the result is shrunk towards the identity, so that a singular T does no
    harm. It minimises ``|T U - I|^2 + δ |U - I|^2``::

        U = (T' T + δ I)^-1 (T' + δ I)

    Damping takes NumPy arrays. Without it, a singular T raises its library's ``LinAlgError``.
    """
    xp = array_namespace(transition)
    if not damping:
        return xp.linalg.inv(transition)
    damped_identity = damping * xp.eye(transition.shape[-1])
    transposed = xp.matrix_transpose(transition)
    return xp.linalg.solve(transposed @ transition + damped_identity, transposed + damped_identity)


def dominant_order(transition: FloatArray) -> IntArray:
    """Return the order of rows that puts the most weight on the diagonal."""
    return linear_sum_assignment(transition.T, maximize=True)[1]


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
