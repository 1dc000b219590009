"""How far an estimate can be trusted."""

from dataclasses import replace

import numpy as np

from .._utils.messages import first_few
from .._utils.typing import BoolArray, FloatArray, IntArray
from .posterior import ClassPosterior

# The standard errors above chance at which the features count as informative, and noise as proven.
# By judgement: chance should next to never pass.
MIN_SIGNAL = 3.5
# Two labels can't be told apart if their scores differ by fewer standard errors than this, though
# each has this many rows. Set by judgement.
MIN_PAIR_SIGNAL = 2.0
MIN_PAIR_ROWS = 100
# Given probabilities have seen the labels if they predict more than the first share of them, and
# our own scores less than the second. So they have if the noise with them is by the third share
# under what our own scores prove. Set by judgement.
MEMORIZED_AGREEMENT = 0.99
OWN_AGREEMENT = 0.97
HIDDEN_NOISE = 0.02
# One model is clearly worse than another if by so many standard errors. By judgement: the usual
# level of a test.
CLEAR_ERRORS = 2.0
# Below these, T is called nearly singular, and a class too small. Set by judgement.
MIN_SINGULAR_VALUE = 0.05
MIN_CLASS_SIZE = 10
MEMORIZED = (
    "The given probabilities agree with labels that the features show to be wrong, as those of a "
    "model that was trained on these rows do. So they got no weight. Pass out-of-fold ones as "
    "class_proba, and likewise as the y_pred of estimate_accuracy."
)
PERHAPS_MEMORIZED = (
    "class_proba predicts nearly every label. Either the labels are clean, or its model was "
    "trained on these rows and hides their errors. Only useful features in X could tell."
)


def signal_rows(n_classes: int) -> slice:
    """Return the first rows, which are enough for ``signal_strength``."""
    return slice(2**22 // n_classes)


def signal_strength(scores: FloatArray, labels: IntArray) -> float:
    """Return by how many standard errors (n, K) scores favour the given labels over chance.

    With the scores s centred by column, a row's gain is ``s[label]`` less its mean over a random
    label. The result is ``Σ gain / sqrt(2 Σ gain^2)``. The 2 is there because two rows that are
    each other's neighbours are one coincidence, not two.
    """
    label_shares = np.bincount(labels, minlength=scores.shape[1]) / len(labels)
    centered = scores - scores.mean(axis=0)
    at_label = centered[np.arange(len(labels)), labels]
    gains = at_label - centered @ label_shares.astype(scores.dtype)
    return float(gains.sum(dtype=float) / np.sqrt(2 * np.square(gains).sum(dtype=float) + 1e-12))


def is_informative(signal: float) -> bool:
    return signal >= MIN_SIGNAL


def excess_signal(row_losses: FloatArray, other_losses: FloatArray) -> float:
    """Return the paired z statistic of two models' (n,) losses on the same rows.

    The variance counts one more row that differs by 1, so that a trifle is never clear.
    """
    excess = row_losses - other_losses
    return float(excess.sum() / np.sqrt(excess @ excess + 1))


def is_clearly_greater(row_losses: FloatArray, other_losses: FloatArray) -> bool:
    return excess_signal(row_losses, other_losses) > CLEAR_ERRORS


def looks_memorized(agreement: float, own_agreement: float) -> bool:
    """Whether a model predicts nearly all labels, where our own scores miss more than a few."""
    return agreement > MEMORIZED_AGREEMENT and own_agreement < OWN_AGREEMENT


def standard_errors(
    posterior: ClassPosterior, labels: IntArray, weights: FloatArray, transition: FloatArray
) -> FloatArray:
    """Return (K, K) binomial standard errors, widened by the information lost with the classes.

    Of the ``Σ q`` rows behind an entry, where q is the posterior, the likelihood's curvature counts
    only ``Σ q^2``. Each count is taken for a Poisson variable, and the delta method does the rest.
    """
    counts = posterior.counts(labels, weights)
    squared_counts = replace(posterior, proba=posterior.proba**2).counts(labels, weights)
    known_share = (squared_counts + 1) / (counts + 1)
    class_sizes = counts.sum(axis=1, keepdims=True) + 2
    variances = (transition + 1 / class_sizes) / class_sizes / known_share
    return row_share_errors(variances, transition)


def row_share_errors(variances: FloatArray, transition: FloatArray) -> FloatArray:
    """Return T's standard errors, from the (K, K) variances of its counts over the class sizes."""
    # Each row sums to 1, so an entry's error is shared with the others in its row.
    other_variances = variances.sum(axis=1, keepdims=True) - variances
    total = variances * (1 - transition) ** 2 + other_variances * transition**2
    return np.minimum(np.sqrt(total), 0.5)


def inseparable_classes(posterior: ClassPosterior, labels: IntArray) -> BoolArray:
    """Mark each label for which there is another that the features can't tell from it.

    That holds for labels a and b if, by a two-sample z test, class a is as probable among the rows
    with label b as among those with label a, and the other way round.
    """
    candidates, class_proba = posterior.candidates, posterior.class_proba
    sizes = np.maximum(np.bincount(labels, minlength=candidates.n_classes), 1)
    means = candidates.sum_by_class_and_label(class_proba, labels) / sizes
    mean_squares = candidates.sum_by_class_and_label(class_proba**2, labels) / sizes
    variances = np.maximum(mean_squares - means**2, 0) / sizes

    gaps = np.abs(np.diag(means)[:, None] - means)
    gap_errors = np.sqrt(np.diag(variances)[:, None] + variances)
    is_alike = gaps <= MIN_PAIR_SIGNAL * gap_errors
    is_alike &= (sizes >= MIN_PAIR_ROWS) & ~np.eye(len(sizes), dtype=bool)
    return np.any(is_alike & is_alike.T, axis=1)


def matrix_doubts(
    transition: FloatArray, classes: np.ndarray, is_proven: bool = False
) -> list[str]:
    """Return each reason for doubt that T itself gives.

    Where the noise is proven, a class may mostly get another label, as when most positives are
    unmarked, so long as it gets its own more often than any other class does.
    """
    reasons, own = [], np.diag(transition)
    is_doubted = own < transition.max(axis=1)
    if is_proven:
        is_doubted &= own < transition.max(axis=0)
    not_dominant = classes[is_doubted]
    if len(not_dominant):
        reasons.append(
            f"The matrix is not diagonal-dominant: classes {first_few(not_dominant)} get another "
            "label more often than their own, so classes may have been mistaken for one another."
        )
    if np.linalg.svd(transition, compute_uv=False)[-1] < MIN_SINGULAR_VALUE:
        reasons.append("The matrix is nearly singular: the labels can't tell some classes apart.")
    return reasons


def score_doubts(
    posterior: ClassPosterior, labels: IntArray, classes: np.ndarray, signal: float
) -> list[str]:
    """Return each reason for doubt that the class scores of some labelled rows give."""
    if not is_informative(signal):
        return [
            "The features say little or nothing about the labels: check that X and y are in the "
            "same order, or use better features or more rows."
        ]
    if (is_alike := inseparable_classes(posterior, labels)).any():
        return [
            f"The features can't tell the labels {first_few(classes[is_alike])} from some other "
            "label, so the noise between them is unknown."
        ]
    return []
