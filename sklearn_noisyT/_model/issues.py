"""From the posterior to a list of label issues, and a class to suggest for each row."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from .._inputs.labels import NO_LABEL
from .._utils.arrays import to_host
from .._utils.typing import FloatArray, IntArray
from .posterior import ClassPosterior

_MAX_SHIFT = 10.0  # in log odds


class LabelIssues(NamedTuple):
    error_proba: FloatArray  # (n,)
    rows: IntArray  # worst first
    suggested_classes: IntArray  # (n,)


def find_issues(posterior: ClassPosterior, labels: IntArray, threshold: float) -> LabelIssues:
    """List the rows whose chance of an error is above the threshold.

    A listed row is offered the likeliest class other than its label, which may itself still be the
    likeliest of all. Any other row gets its likeliest class.
    """
    error_proba = posterior.error_proba(labels)
    rows = np.flatnonzero(error_proba > threshold)
    rows = rows[np.argsort(-error_proba[rows], kind="stable")]

    listed = posterior[rows]
    others = np.where(listed.candidates.column_classes() == labels[rows, None], -1, listed.proba)
    suggested = posterior.likeliest_classes()
    suggested[rows] = to_host(listed.candidates.argmax(others))
    return LabelIssues(error_proba, rows, suggested)


def best_threshold(posterior: ClassPosterior, labels: IntArray, upper_bound: float) -> float:
    """Return the threshold with the best expected F1.

    The share of errors is taken to be the geometric mean of the estimate and its upper bound, and
    all rows' log odds are raised alike to match. With those chances p, sorted downwards, the first
    k rows have an F1 of about::

        2 Σ_{i <= k} p[i] / (k + Σ p)
    """
    error_proba = np.sort(posterior.error_proba(labels)[labels != NO_LABEL])[::-1]
    if not len(error_proba):
        return 0.5
    log_odds = logit(error_proba.clip(1e-7, 1 - 1e-7))
    share = np.sqrt(error_proba.mean() * max(upper_bound, 0))

    def excess(shift: float) -> float:
        return expit(log_odds + shift).mean() - share

    shift = 0.0
    if excess(0) < 0:
        shift = brentq(excess, 0, _MAX_SHIFT) if excess(_MAX_SHIFT) > 0 else _MAX_SHIFT
    chances = expit(log_odds + shift)
    f1 = 2 * np.cumsum(chances) / (np.arange(1, len(chances) + 1) + chances.sum())
    # An empty list has an F1 of 1 if there is no error, and of 0 otherwise.
    if np.prod(1 - chances) > f1.max():
        return max(float(error_proba[0]), 0.5)
    return float(np.append(error_proba, 0)[np.argmax(f1) + 1])
