"""The correction of the posterior that verified rows teach, and applying it to any rows.

For a row with the label y, the class probabilities p and the posterior q::

    logits[c] = log q[c] + weights . ([c = y], log q[c], log p[c], log g[c])
                + pairs[y, c] + Σ_j kernel(row, landmark j) coef[j, c] + point . refit[:, c]
    corrected = q + support (softmax(logits) - q)

There is a g for each of the user's models or given probabilities, which may know more than the
labels could show. The last term is the class scores as refitted to the answers, times their weight.

The kernel compares the rows' leading principal components, and their p. The support is near 0 for
a row if none that was about as doubtful has been verified, and otherwise near 1.
"""

import math
from dataclasses import replace
from typing import NamedTuple, TypedDict

import numpy as np

from ...._labels import NO_LABEL
from ...._labels.matrices import PROBABILITY_FLOOR
from ...._utils.algebra import softmax, squared_norms
from ...._utils.arrays import column_major, to_dense, to_host
from ...._utils.blocks import map_blocks, row_blocks
from ...._utils.typing import FloatArray, IntArray
from ...posterior import ClassPosterior
from ...state import State

# The prior standard deviations of the term of a class, and of the two kernels' terms. Nearby values
# do as well.
CLASS_PRIOR_SCALE = 0.5
POINT_PRIOR_SCALE = 1.5
PROBA_PRIOR_SCALE = 1.0


class Landmarks(TypedDict):
    """The verified rows with which others are compared. It is stored, so its keys stay."""

    points: FloatArray  # (r, d): their first components
    root_proba: FloatArray  # (r, K): the square root of p
    gamma: float  # of the Gaussian kernel on the points


class Coefficients(TypedDict):
    """The module's equation names these. They are stored, so the keys stay."""

    weights: FloatArray  # (n_scores,)
    pairs: FloatArray  # (K + 1, K): the last row, for no label, is zero
    coef: FloatArray  # (r, K)
    refit: FloatArray  # (n_components, K)


class Correction(TypedDict):
    """It is stored in pickles, so its keys stay."""

    landmarks: Landmarks
    coefficients: Coefficients
    doubt_quantiles: FloatArray  # (n_quantiles,), ascending
    support: FloatArray  # (2 n_quantiles + 1,): by ``doubt_ranks``


class CorrectionInput(NamedTuple):
    posterior: ClassPosterior
    labels: IntArray  # (n,)
    points: FloatArray  # (n, d)
    given_probas: tuple[FloatArray, ...] = ()  # (n, K) each

    @classmethod
    def of(cls, state: State) -> "CorrectionInput":
        """Without features, all rows have the same point."""
        points = np.zeros((len(state.labels), 1), "f2") if state.points is None else state.points
        return cls(state.posterior, state.labels, points, state.given_probas)

    def select(self, rows: IntArray | slice) -> "CorrectionInput":
        given = tuple(proba[rows] for proba in self.given_probas)
        return CorrectionInput(self.posterior[rows], self.labels[rows], self.points[rows], given)

    def with_candidate(self, classes: IntArray) -> "CorrectionInput":
        return self._replace(posterior=self.posterior.with_candidate(classes))

    def without_labels(self) -> "CorrectionInput":
        posterior = replace(self.posterior, proba=self.posterior.class_proba)
        return self._replace(posterior=posterior, labels=np.full_like(self.labels, NO_LABEL))


def doubts(posterior: ClassPosterior, labels: IntArray) -> FloatArray:
    """Return the chance that each label is wrong, or without one, that the likeliest class is."""
    return np.where(
        labels == NO_LABEL, 1 - posterior.proba.max(axis=1), posterior.error_proba(labels)
    )


def doubt_ranks(quantiles: FloatArray, values: FloatArray) -> IntArray:
    """Return twice each value's rank among the quantiles. A tie gets the middle rank."""
    return np.searchsorted(quantiles, values, "left") + np.searchsorted(quantiles, values, "right")


def root_proba(posterior: ClassPosterior) -> FloatArray:
    return to_dense(posterior.candidates.to_matrix(np.sqrt(posterior.class_proba)))


def kernel(landmarks: Landmarks, rows: CorrectionInput) -> FloatArray:
    """Return the (n, r) prior covariance between a class's logit in the rows and the landmarks."""
    points = rows.points[:, : landmarks["points"].shape[1]]
    by_point = _gaussian(points, landmarks["points"], landmarks["gamma"], POINT_PRIOR_SCALE)
    by_point += _gaussian(
        root_proba(rows.posterior),
        landmarks["root_proba"],
        2,
        PROBA_PRIOR_SCALE,
        are_unit=True,
    )
    by_point += CLASS_PRIOR_SCALE**2
    return by_point


def _gaussian(
    points: FloatArray, others: FloatArray, gamma: float, scale: float, *, are_unit: bool = False
) -> FloatArray:
    """Return ``scale^2 exp(-gamma |a - b|^2)``, for all pairs of a point and another.

    With two more columns, one product gives the exponent. With scikit-learn's ``rbf_kernel``, a
    correction takes twice as long.
    """
    points, others = points.astype(np.float32), others.astype(np.float32)
    own_norms, other_norms = (
        np.ones(len(a), "f4") if are_unit else squared_norms(a) for a in (points, others)
    )
    log_variance = 2 * math.log(scale)
    left = np.column_stack([points, own_norms, np.ones_like(own_norms)])
    right = np.column_stack(
        [2 * gamma * others, np.full_like(other_norms, -gamma), log_variance - gamma * other_norms]
    )
    exponents = left @ right.T
    if not are_unit:  # as rounding may leave far points above it
        np.minimum(exponents, log_variance, out=exponents)
    return np.exp(exponents, out=exponents)


def correction_scores(rows: CorrectionInput) -> FloatArray:
    """Return the (n_scores, n, m) terms that have weights. With no label, p stands for [c = y]."""
    posterior, candidates = rows.posterior, rows.posterior.candidates
    is_label = np.where(
        rows.labels[:, None] == NO_LABEL, posterior.class_proba, candidates.one_hot(rows.labels)
    )
    given = [to_host(candidates.select(proba)) for proba in rows.given_probas]
    probas = posterior.proba, posterior.class_proba, *given
    floor = PROBABILITY_FLOOR / candidates.n_classes
    return np.stack([is_label, *(np.log(proba + floor) for proba in probas)])


def correct(correction: Correction | None, rows: CorrectionInput) -> ClassPosterior:
    """Return the corrected posterior, whose class probabilities stay as they were.

    Among many classes, each row gains as a candidate the class whose logit rises most.
    """
    if correction is None:
        return rows.posterior
    landmarks, coefficients = correction["landmarks"], correction["coefficients"]

    def correct_block(block: slice) -> ClassPosterior:
        part = rows.select(block)
        part = part._replace(points=part.points.astype(np.float32))
        class_shifts = np.vstack(
            [
                kernel(landmarks, part.select(few)) @ coefficients["coef"]
                for few in row_blocks(len(part.labels), len(landmarks["points"]), 2**18)
            ]
        )
        class_shifts += part.points @ coefficients["refit"]
        part = part.with_candidate(class_shifts.argmax(axis=1))
        posterior, candidates = part.posterior, part.posterior.candidates
        scores = correction_scores(part)
        logits = scores[1] + np.tensordot(coefficients["weights"], scores, axes=1)
        logits += candidates.take_rows(coefficients["pairs"], part.labels)
        logits += candidates.select(class_shifts)
        proba = softmax(to_host(column_major(candidates.without_repeats(logits))))

        ranks = doubt_ranks(correction["doubt_quantiles"], doubts(posterior, part.labels))
        support = correction["support"][ranks, None]
        return replace(posterior, proba=(1 - support) * posterior.proba + support * proba)

    blocks = row_blocks(len(rows.labels), rows.posterior.candidates.n_classes + 40, 2**18)
    return ClassPosterior.concatenate(map_blocks(correct_block, blocks))
