"""The least and the most noise that a tag's labels allow, and the estimate between the two.

As in ``_model.bounds``, the likelihood gives the lower bound, and cells that always had their
likelier class would give the upper one. Pairs of rates are (spurious, missing), by true class.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..._utils.typing import BoolArray, FloatArray, IntArray
from ..bounds import DOUBT_FACTOR, RANGE_ERRORS, SCALING_STEPS, SHARPENING
from ..diagnostics import is_informative, signal_strength
from .calibration import TagCalibration, TagData

# The share of the gap between the bounds that is taken for noise. People err most where a tag is in
# doubt, which the likelihood can't tell from overlap. Set on the benchmarks' sets.
OVERLAP_SHARE = 0.25


class TagEvidence(NamedTuple):
    """``P(the tag is true | scores, label) = sigmoid(logit + evidence[label])``."""

    evidence: FloatArray  # (3,): of the labels 0 and 1, and 0 for an unknown cell
    n_least: float  # the wrong cells at the lower bound
    rate_ranges: FloatArray  # (2, 2)
    has_signal: bool


def fit_evidence(model: TagCalibration, data: TagData) -> TagEvidence:
    logits, labels = model.logits(data.scores), data.labels
    has_signal = bool(labels.any()) and is_informative(
        signal_strength(np.column_stack([0 * logits, logits]), labels)
    )
    rates = np.array([model.spurious, model.missing])
    evidence = np.log([rates[1] / (1 - rates[0]), (1 - rates[1]) / rates[0], 1])

    least, most = np.zeros((2, 2))  # wrong cells, by their label
    for label, sign in ((0, 1), (1, -1)):
        # The log odds of the class that the label denies.
        against = sign * logits[labels == label]
        shift = float(sign * evidence[label])
        least[label] = expit(against + shift).sum()
        most[label] = max(expit(SHARPENING * against).sum(), least[label])
        wanted = least[label] + has_signal * OVERLAP_SHARE * (most[label] - least[label])
        for _ in range(SCALING_STEPS):
            shift += float(np.log((wanted + 1e-3) / (expit(against + shift).sum() + 1e-3)))
        if not has_signal:  # so the scores may order the cells, but never overrule a label
            shift = min(shift, -float(against.max(initial=-np.inf)) - 1e-3)
        evidence[label] = sign * shift

    ranges = np.array([[0.0, 1.0], [0.0, 1.0]])
    if has_signal:
        for true, sign in ((0, -1), (1, 1)):
            is_wrong = labels != true
            ranges[true] = _rate_range(expit(sign * logits), is_wrong, rates[true], most, true)
    return TagEvidence(evidence, least.sum(), ranges, has_signal)


def _rate_range(
    proba: FloatArray, is_wrong: BoolArray, rate: float, most: FloatArray, true: int
) -> tuple[float, float]:
    """Return the plausible range of the share of one true class that gets the other label.

    ``proba`` is each cell's chance of that class, and ``is_wrong`` marks the other label. Only the
    clearer half of the class tells noise from overlap. Over those m cells::

        low = rate - DOUBT_FACTOR mean(1 - proba) - RANGE_ERRORS[0] error
        high = max(the upper bound, their share of the other label) + RANGE_ERRORS[1] error
    """
    n_clear = int(proba.sum() / 2) + 1
    clear: IntArray = np.argpartition(-proba, n_clear - 1)[:n_clear]
    seen = (is_wrong[clear].sum() + 1) / (n_clear + 2)
    error = np.sqrt(seen * (1 - seen) / n_clear)
    low = min(rate, seen) - DOUBT_FACTOR * (1 - proba[clear]).mean() - RANGE_ERRORS[0] * error

    n_kept = np.count_nonzero(~is_wrong) - most[true]
    upper_bound = most[1 - true] / max(most[1 - true] + n_kept, 1)
    return max(low, 0), min(max(upper_bound, seen) + RANGE_ERRORS[1] * error, 1)
