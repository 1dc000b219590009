"""How far an estimate can be trusted."""

import numpy as np

from .._algebra import joint_counts, normalise_rows, unmixing_matrix
from .._checks.arrays import first_few
from .refinement import Evidence

_MIN_SIGNAL = 3.5  # standard errors above chance
_MIN_SINGULAR_VALUE = 0.05
_MIN_CLASS_SIZE = 10
# The share of the overlap that the likelihood may still mistake for noise.
_OVERLAP_ALLOWANCE = 0.2


def signal_strength(scores: np.ndarray, labels: np.ndarray) -> float:
    """By how many standard errors leave-one-out scores favour the given label over chance."""
    shares = np.bincount(labels, minlength=scores.shape[1]) / len(labels)
    centred = scores[: len(labels)] - scores[: len(labels)].mean(axis=0)
    gains = centred[np.arange(len(labels)), labels] - centred @ shares.astype(scores.dtype)
    # Twice the variance: two rows that vouch for each other are one coincidence, not two.
    return float(gains.sum(dtype=float) / np.sqrt(2 * np.square(gains).sum(dtype=float) + 1e-12))


def standard_errors(posterior: np.ndarray, labels: np.ndarray, T: np.ndarray) -> np.ndarray:
    """Binomial standard errors, widened by the information lost with the true classes.

    Of the ``sum(q)`` rows behind an entry, the likelihood's curvature counts only ``sum(q^2)``.
    """
    counts = joint_counts(posterior, labels)
    known_share = (joint_counts(posterior**2, labels) + 1) / (counts + 1)
    sizes = counts.sum(axis=1, keepdims=True) + 2
    variances = (T + 1 / sizes) / sizes / known_share
    # Each row sums to 1, so an entry's error is shared with the others in its row.
    others = variances.sum(axis=1, keepdims=True) - variances
    return np.minimum(np.sqrt(variances * (1 - T) ** 2 + others * T**2), 0.5)


def noise_rate_range(
    evidence: Evidence, rate: float, n_labels: int, informative: bool
) -> tuple[float, float]:
    overlap = max(evidence.most_errors - evidence.fewest_errors, 0)
    margin = np.sqrt(max(overlap, 1 / n_labels) / n_labels) * 2
    low = evidence.fewest_errors - _OVERLAP_ALLOWANCE * overlap - margin if informative else 0
    high = evidence.most_errors + margin if informative else 1
    return float(np.clip(low, 0, rate)), float(np.clip(high, rate, 1))


def clusterability(triples: np.ndarray, T: np.ndarray) -> tuple[float, np.ndarray]:
    """Estimate how often a row's neighbours share its true class, from noisy labels alone.

    A one-hot label times the inverse of T is an unbiased guess at the one-hot true class, and the
    three labels are independent given their classes. Returns the share of rows whose two
    neighbours both do, and P(a neighbour's class | the row's class).
    """
    n_classes = len(T)
    inverse = unmixing_matrix(T, damping=1e-4)
    distinct, counts = np.unique(triples[: 2**23 // n_classes], axis=0, return_counts=True)
    own, first, second = inverse[distinct.T]
    share = counts @ (own * first * second).sum(axis=1) / counts.sum()
    joint = (own * counts[:, None]).T @ (first + second)
    return float(np.clip(share, 0, 1)), normalise_rows(np.maximum(joint, 1e-12))


def soft_clusterability(
    prior: np.ndarray, own: np.ndarray, neighbour: np.ndarray
) -> tuple[float, np.ndarray]:
    """The same two figures from the soft model, in which ``neighbour = soft @ own``."""
    soft = normalise_rows(np.maximum(neighbour @ unmixing_matrix(own, damping=1e-4), 1e-12))
    return float(prior @ np.diag(soft) ** 2), soft


def is_informative(signal: float) -> bool:
    return signal >= _MIN_SIGNAL


def list_doubts(
    T: np.ndarray, classes: np.ndarray, labels: np.ndarray, signal: float = np.inf
) -> list[str]:
    """Return the reasons, if any, why T means little."""
    doubts = []
    if not is_informative(signal):
        doubts.append(
            "The features say little or nothing about the labels: check that X and y are in the "
            "same order, or use better features or more rows."
        )
    outvoted = classes[np.diag(T) < T.max(axis=1)]
    if len(outvoted):
        doubts.append(
            f"The matrix is not diagonal-dominant: classes {first_few(outvoted)} get another label "
            "more often than their own, so classes may have been mistaken for one another."
        )
    if np.linalg.svd(T, compute_uv=False)[-1] < _MIN_SINGULAR_VALUE:
        doubts.append("The matrix is nearly singular: the labels can't tell some classes apart.")
    small = classes[np.bincount(labels, minlength=len(classes)) < _MIN_CLASS_SIZE]
    if len(small):
        doubts.append(
            f"Classes {first_few(small)} have too few rows: under {_MIN_CLASS_SIZE}, copies aside."
        )
    return doubts


def describe(doubts: list[str]) -> str:
    return " ".join(["The estimate is unreliable.", *doubts])
