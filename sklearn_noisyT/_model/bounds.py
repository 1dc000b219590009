"""The least and the most noise that the labels allow, and the estimate between the two.

The likelihood takes every doubtful row for class overlap, which gives the lower bound. If classes
never overlapped, each row would belong to its likeliest class, which gives the upper bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._labels.candidates import CandidateClasses
from .._utils.blocks import device_blocks, sum_blocks
from .._utils.typing import Array, FloatArray
from .calibration import CalibratedModel, calibrate

# The factor on the logits that stands for classes that never overlap. By judgement: nearly an
# argmax.
SHARPENING = 10
# The share of the overlap that the likelihood calls noise even in clean labels. Checked by the
# benchmark defaults.py.
STRAY_SHARE = 0.05
# The unevenness of the flips over which the step rises from none to all, so that uniform noise is
# not inflated. Checked by the benchmark defaults.py.
UNEVENNESS_RANGE = (0.05, 0.25)
# The steps of iterative scaling that give the posterior those counts. A bound on cost.
SCALING_STEPS = 12
# The range starts below the lower bound by this factor on the doubt about the clearer rows, and by
# the first of these numbers of standard errors. It ends above the upper bound by the second. Set on
# generated data, so that it seldom excludes 0 on clean labels with weak features and few rows.
DOUBT_FACTOR = 3.0
RANGE_ERRORS = (3.0, 2.0)


class NoiseBounds(NamedTuple):
    """Shares of wrong labels."""

    lower: float
    upper: float


def posterior_counts(
    class_proba: Array, transition: FloatArray, labels: Array, candidates: CandidateClasses
) -> FloatArray:
    """Return the expected (K, K) numbers of rows by true class and given label."""

    def count(block: slice) -> FloatArray:
        posterior = candidates[block].posterior(class_proba[block], transition, labels[block])
        return candidates[block].sum_by_class_and_label(posterior, labels[block])

    block_size = max(2**17, transition.size)
    return sum_blocks(count, device_blocks(len(labels), candidates.width, block_size))


def counts_without_overlap(
    logits: Array, labels: Array, candidates: CandidateClasses
) -> FloatArray:
    """Return the (K, K) counts if each row belonged to its likeliest class, whatever its label."""
    nearly_one_hot = candidates.softmax(SHARPENING * logits)
    return candidates.sum_by_class_and_label(nearly_one_hot, labels)


def unevenness(counts: FloatArray) -> float:
    """Return from 0, if wrong labels spread evenly over the classes, to 1, if they favour some.

    It rescales the flips' L1 distance from an even spread, less what Poisson noise would give.
    """
    n_others = len(counts) - 1
    if n_others == 1:
        return 1.0
    flips = counts[~np.eye(len(counts), dtype=bool)].reshape(-1, n_others)
    even = flips.mean(axis=1, keepdims=True)
    distance = np.abs(flips - even).sum()
    distance_by_chance = np.sqrt(2 / np.pi * even).sum() * n_others
    max_distance = 2 * flips.sum() * (1 - 1 / n_others) + 1e-9
    excess = (distance - distance_by_chance) / max_distance
    return float(np.interp(excess, UNEVENNESS_RANGE, (0, 1)))


def counts_between(lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Move each flip's count from its lower bound L towards its upper bound L + G::

        r = sqrt(max(L - 1 - STRAY_SHARE G, 0) / (L + G))
        count = L + unevenness * G r / (1 + r)

    With ``r = sqrt(L / (L + G))`` and an unevenness of 1, that would be the bounds' geometric mean.
    People err most where classes overlap, so a flip that shows among clear rows is commoner still
    among doubtful ones. One that never shows there gains nothing, and neither does noise that is
    blind to which classes are alike. The diagonal keeps each label's total. All are (K, K).
    """
    gap = np.maximum(upper - lower, 1e-6)
    # One row is no evidence of a flip.
    shown = np.maximum(lower - 1 - STRAY_SHARE * gap, 0)
    ratio = np.sqrt(shown / (lower + gap))
    counts = lower + unevenness(lower) * gap * ratio / (1 + ratio)
    np.fill_diagonal(counts, 0)
    np.fill_diagonal(counts, np.maximum(lower.sum(axis=0) - counts.sum(axis=0), 0))
    return counts


def match_counts(
    wanted: FloatArray,
    class_proba: Array,
    transition: FloatArray,
    labels: Array,
    candidates: CandidateClasses,
) -> FloatArray:
    """Return (K, K) odds which, in T's place, give the posterior the ``wanted`` counts.

    This is iterative scaling from T. Among rows with one label, all odds change by one factor.
    """
    odds = transition.copy()
    for _ in range(SCALING_STEPS):
        counts = posterior_counts(class_proba, odds, labels, candidates)
        odds *= (wanted + 1e-3) / (counts + 1e-3)
        odds = np.maximum(odds / odds.max(axis=0), 1e-12)
    return odds


def plausible_range(
    bounds: NoiseBounds, class_proba: FloatArray, n_classes: int
) -> tuple[float, float]:
    """Return the plausible range of the noise rate.

    Only clear rows tell noise from overlap. Where even those are in doubt, or are few, the
    likelihood finds noise in clean labels too. With the bounds L and U, and the reference rows'
    (n, m) ``class_proba``::

        doubt = the mean of 1 - max(class_proba), over the half of the rows where that is least
        visible = 1 - L K / (K - 1)       (the share of the labels that uniform noise L spares)
        overlap = (U - L) / visible
        error = sqrt(overlap K / n)
        low = L - DOUBT_FACTOR doubt - RANGE_ERRORS[0] error / visible
        high = U + RANGE_ERRORS[1] error
    """
    n_rows = len(class_proba)
    doubt = np.sort(1 - class_proba.max(axis=1))[: n_rows // 2 + 1].mean(dtype=float)
    visible_share = max(1 - bounds.lower * n_classes / (n_classes - 1), 1e-3)
    overlap = max((bounds.upper - bounds.lower) / visible_share, 1 / n_rows)
    error = np.sqrt(overlap * n_classes / n_rows)
    errors_below, errors_above = RANGE_ERRORS
    low = bounds.lower - DOUBT_FACTOR * doubt - errors_below * error / visible_share
    high = bounds.upper + errors_above * error
    return max(float(low), 0.0), min(float(high), 1.0)


def unproven_share(low: float, rate: float) -> float:
    """Return the share of an estimated noise rate on which probabilities should not rely.

    It is ``(1 - low / rate)^2``: all if the range starts at 0, and little once much is proven, as
    the range's low end is itself cautious.
    """
    return (1 - low / rate) ** 2 if rate > 0 else 1.0


@dataclass(frozen=True)
class NoiseModel:
    calibrated: CalibratedModel
    odds: FloatArray  # (K, K): takes T's place in Bayes' rule, to reach a point between the bounds
    bounds: NoiseBounds

    @classmethod
    def fit(
        cls,
        scores: list[Array],
        labels: Array,
        candidates: CandidateClasses,
        start: FloatArray,
    ) -> "NoiseModel":
        """Calibrate (n, m) scores from T = ``start``, and move towards the upper bound."""
        calibrated = calibrate(scores, labels, candidates, start)
        logits = calibrated.logits(scores, candidates)
        class_proba = candidates.softmax(logits)

        lower = posterior_counts(class_proba, calibrated.transition, labels, candidates)
        upper = counts_without_overlap(logits, labels, candidates)
        wanted = counts_between(lower, upper)
        odds = match_counts(wanted, class_proba, calibrated.transition, labels, candidates)
        bounds = NoiseBounds(1 - np.trace(lower) / len(labels), 1 - np.trace(upper) / len(labels))
        return cls(calibrated, odds, bounds)

    def predict_posterior(
        self, scores: list[Array], labels: Array, candidates: CandidateClasses
    ) -> tuple[Array, Array]:
        """Return the (n, m) probabilities of the true classes, without and with the labels."""
        class_proba = candidates.softmax(self.calibrated.logits(scores, candidates))
        return class_proba, candidates.posterior(class_proba, self.odds, labels)
