"""The algebra of transition matrices, and a test of which predictions fit labels better."""

import numpy as np
from array_api_compat import array_namespace
from scipy.optimize import linear_sum_assignment

from .._utils.algebra import normalize_rows
from .._utils.typing import ArrayT, FloatArray, IntArray

# Added to a model's probability before the logarithm. By judgement: trees and neighbours give exact
# zeros, and no model is right more than 999 times in 1,000 about noisy labels.
PROBABILITY_FLOOR = 1e-3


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


def widen_matrices(
    matrices: FloatArray, positions: IntArray, n_classes: int, fill: float
) -> FloatArray:
    """Put the rows and columns of (..., k, k) matrices at ``positions`` among more classes."""
    widened = np.full((*matrices.shape[:-2], n_classes, n_classes), fill)
    widened[..., positions[:, None], positions] = matrices
    return widened


def agreement_gain(predicted: IntArray, baseline: IntArray, labels: IntArray) -> float:
    """Return by how many standard errors one prediction has the label more often than another.

    This is McNemar's statistic. Unlike a likelihood, it does not reward a model for learning where
    the noise is, as long as the true class stays the commonest label.
    """
    gains = (predicted == labels).astype(int) - (baseline == labels)
    return float(gains.sum() / np.sqrt(max(np.abs(gains).sum(), 1)))
