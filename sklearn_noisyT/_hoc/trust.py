"""How far an estimate can be trusted."""

import numpy as np

from .._algebra import normalise_rows, unmixing_matrix
from .._checks.arrays import first_few
from .consensus import count_consensus, distinct_triples
from .refinement import Evidence
from .solver import solve_consensus

_MIN_SIGNAL = 3.5  # standard errors above chance
_MIN_SINGULAR_VALUE = 0.05
_MIN_CLASS_SIZE = 10
_N_BOOTSTRAPS, _MAX_BOOTSTRAP_CLASSES = 16, 15
_SHARED_LABELS = 1.3  # neighbouring triples are not independent; the factor is from simulation
_MIN_PAIR_SIGNAL, _AMPLE_ROWS = 2.0, 100
# The share of the overlap that the likelihood may still mistake for noise.
_OVERLAP_ALLOWANCE = 0.2


def signal_strength(scores: np.ndarray, labels: np.ndarray) -> float:
    """By how many standard errors leave-one-out scores favour the given label over chance."""
    shares = np.bincount(labels, minlength=scores.shape[1]) / len(labels)
    centred = scores[: len(labels)] - scores[: len(labels)].mean(axis=0)
    gains = centred[np.arange(len(labels)), labels] - centred @ shares.astype(scores.dtype)
    # Twice the variance: two rows that vouch for each other are one coincidence, not two.
    return float(gains.sum(dtype=float) / np.sqrt(2 * np.square(gains).sum(dtype=float) + 1e-12))


def standard_errors(evidence: Evidence, labels: np.ndarray, T: np.ndarray) -> np.ndarray:
    """Binomial standard errors, widened by the information lost with the true classes.

    Of the ``sum(q)`` rows behind an entry, the likelihood's curvature counts only ``sum(q^2)``.
    """
    counts = evidence.shortlist.counts(evidence.posterior, labels)
    known_share = (evidence.shortlist.counts(evidence.posterior**2, labels) + 1) / (counts + 1)
    sizes = counts.sum(axis=1, keepdims=True) + 2
    variances = (T + 1 / sizes) / sizes / known_share
    # Each row sums to 1, so an entry's error is shared with the others in its row.
    others = variances.sum(axis=1, keepdims=True) - variances
    return np.minimum(np.sqrt(variances * (1 - T) ** 2 + others * T**2), 0.5)


def consensus_errors(
    errors: np.ndarray, triples: np.ndarray, T: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Widen standard errors for the published method, which knows a class by two labels alone.

    With few classes and much noise its equations have a nearly flat direction, which a bootstrap
    finds and the posterior does not.
    """
    if len(T) <= _MAX_BOOTSTRAP_CLASSES:
        distinct, counts = distinct_triples(triples, len(T))
        weights = rng.gamma(counts, size=(_N_BOOTSTRAPS, len(counts)))
        batch = np.broadcast_to(distinct, (_N_BOOTSTRAPS, *distinct.shape))
        solutions = solve_consensus(count_consensus(batch, len(T), weights), 200, start=T)[0]
        errors = np.maximum(errors, np.sqrt(np.mean((solutions - T) ** 2, axis=0)))
    return np.minimum(_SHARED_LABELS * errors, 0.5)


def noise_rate_range(
    ends: np.ndarray, rate: float, n_labels: int, informative: bool
) -> tuple[float, float]:
    overlap = max(ends[1] - ends[0], 0)
    margin = np.sqrt(max(overlap, 1 / n_labels) / n_labels) * 2
    low = ends[0] - _OVERLAP_ALLOWANCE * overlap - margin if informative else 0
    high = ends[1] + margin if informative else 1
    return float(np.clip(low, 0, rate)), float(np.clip(high, rate, 1))


def clusterability(triples: np.ndarray, T: np.ndarray) -> tuple[float, np.ndarray]:
    """Estimate how often a row's neighbours share its true class, from noisy labels alone.

    A one-hot label times the inverse of T is an unbiased guess at the one-hot true class, and the
    three labels are independent given their classes. Returns the share of rows whose two
    neighbours both do, and P(a neighbour's class | the row's class).
    """
    n_classes = len(T)
    inverse = unmixing_matrix(T, damping=1e-4)
    distinct, counts = distinct_triples(triples[: 2**23 // n_classes], n_classes)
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


def inseparable_classes(evidence: Evidence, labels: np.ndarray) -> np.ndarray:
    """Find pairs of labels under which both classes' scores are the same, in ample rows."""
    shortlist, proba = evidence.shortlist, evidence.class_proba
    sizes = np.maximum(np.bincount(labels, minlength=shortlist.n_classes), 1)
    means = shortlist.counts(proba, labels) / sizes
    variances = np.maximum(shortlist.counts(proba**2, labels) / sizes - means**2, 0) / sizes
    gaps = np.abs(np.diag(means)[:, None] - means)
    alike = gaps <= _MIN_PAIR_SIGNAL * np.sqrt(np.diag(variances)[:, None] + variances)
    alike &= (sizes >= _AMPLE_ROWS) & ~np.eye(len(sizes), dtype=bool)
    return (alike & alike.T).any(axis=1)


def list_doubts(
    T: np.ndarray,
    classes: np.ndarray,
    labels: np.ndarray,
    signal: float = np.inf,
    evidence: Evidence | None = None,
) -> list[str]:
    """Return the reasons, if any, why T means little."""
    doubts = []
    if not is_informative(signal):
        doubts.append(
            "The features say little or nothing about the labels: check that X and y are in the "
            "same order, or use better features or more rows."
        )
    elif evidence is not None and (alike := inseparable_classes(evidence, labels)).any():
        doubts.append(
            f"The features can't tell the labels {first_few(classes[alike])} from some other "
            "label, so the noise between them is unknown."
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
