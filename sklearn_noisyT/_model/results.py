"""What is read from a state: the noise rate and its range, the label issues, and the doubts."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from .._labels.matrices import transition_from_counts
from .._utils.arrays import to_host
from .._utils.messages import first_few, warn_caller
from .._utils.typing import BoolArray, FloatArray, IntArray
from ..exceptions import UnreliableEstimateWarning
from .diagnostics import MIN_CLASS_SIZE, matrix_doubts, row_share_errors, standard_errors
from .intervals import RowValues
from .posterior import ClassPosterior
from .state import State

_MAX_SHIFT = 10.0  # in log odds
_ROUNDING = 1e-9

_FALSE_CHANCES = (
    "The verified rows can't have been drawn with the chances in review_proba: they are too many, "
    "too near the top of the list, too alike, or only the corrections. So all were taken as picked "
    "by hand, and the range has no guarantee. Record the drawn rows whose labels were right too, "
    "and give each row that was picked by hand the chance 1."
)
_HIDDEN_ERRORS = (
    "The verified rows show errors that the features and labels do not, but rows that were picked "
    "by hand can't tell how many more there are. Check a random sample."
)


def _n_labels(state: State) -> FloatArray:
    """Return the (n,) number of labels of each row: 0 or 1, or its votes."""
    return (state.is_labeled if state.votes is None else state.votes.per_item).astype(float)


def _n_wrong(state: State, posterior: ClassPosterior, rows: IntArray | slice) -> FloatArray:
    """Return the expected number of wrong labels in each of some rows, given their posterior."""
    if state.votes is None:
        return posterior.error_proba(state.labels[rows])
    n_right = state.votes.tallies()[rows].multiply(posterior.proba).sum(axis=1)
    return np.maximum(state.votes.per_item[rows] - n_right, 0)


def _rate_of_matrix(state: State) -> float:
    return float(1 - state.class_prior @ np.diag(state.transition))


def noise_rate(state: State) -> float:
    """Return the share of wrong labels. Unlike in T, every row counts, copies too."""
    n_wrong = _n_wrong(state, state.posterior, slice(None))
    rate = n_wrong.sum() / _n_labels(state).sum()
    if state.solution is not None:
        # The published method has a rate of its own, to which only the copies' part is added.
        rate += _rate_of_matrix(state) - np.average(n_wrong, weights=state.weights)
    return float(np.clip(rate, 0, 1))


def noise_rate_range(state: State) -> tuple[float, float]:
    """Return a 95% confidence interval if rows were drawn, and otherwise the plausible range.

    Copies and hand-picked rows prove nothing about other rows. So the range that the labels gave
    only grows by the distance that they have moved the rate, and is then cut to what is possible.
    """
    rate, before = noise_rate(state), state.before_answers
    first_rate = _rate_of_matrix(before)
    low = min(before.plausible_range[0], first_rate) + min(rate - first_rate, 0)
    high = max(before.plausible_range[1], first_rate) + max(rate - first_rate, 0)
    if state.review is not None:
        least, most = _measured_range(state)
        if state.review.has_guarantee:
            low, high = least, most
        else:
            low, high = max(low, least), most if state.review.has_hidden_errors else min(high, most)
    return float(np.clip(low, 0, rate)), float(np.clip(high, rate, 1))


def _measured_range(state: State, is_counted: BoolArray | bool = True) -> tuple[float, float]:
    """If rows were drawn this is a 95% confidence interval, and otherwise all that is possible."""
    review, sizes = state.review, _n_labels(state) * is_counted
    assert review is not None
    n_wrong = _n_wrong(state, state.posterior, slice(None)) * is_counted
    known = np.where(review.is_verified, n_wrong, np.nan)
    if review.sample is None:
        low, high = np.nansum(known), np.nansum(known) + sizes @ ~review.is_verified
    else:
        expected = state.without_own_answers(partial(_n_wrong, state)) * is_counted
        low, high = review.sample.total_range(RowValues(expected, known, 0 * sizes, sizes))
    return float(low / sizes.sum()), float(high / sizes.sum())


def noise_of_rows(state: State, is_counted: BoolArray) -> tuple[float, tuple[float, float] | None]:
    """Return the share of wrong labels among some rows, and with drawn rows its 95% interval."""
    n_wrong = _n_wrong(state, state.posterior, slice(None))
    rate = float(n_wrong[is_counted].sum() / _n_labels(state)[is_counted].sum())
    if state.review is None or not state.review.has_guarantee:
        return rate, None
    low, high = _measured_range(state, is_counted)
    return float(np.clip(rate, low, high)), (low, high)


def matrix_errors(state: State) -> FloatArray:
    """Return T's (K, K) standard errors: from sampling, or with drawn rows its whole error.

    That adds T's distance from the difference estimator, which has no bias, to that estimator's
    variance. As a cell's few residuals may all be small by chance, a count's variance is at least
    what the model expects, and one more drawn row is shared among each class's cells.
    """
    review, transition, weights = state.review, state.transition, state.weights
    if review is None or not review.has_guarantee:
        return standard_errors(state.posterior, state.labels, weights, transition)
    sample, rows = review.sample, review.held_out_rows
    if sample is None or review.is_verified[state.is_labeled].all():
        return np.zeros_like(transition)
    held_out = review.held_out().with_candidate(review.true_classes[rows])
    residuals = held_out.candidates.one_hot(review.true_classes[rows]) - held_out.proba
    residuals *= weights[rows, None]

    def sum_answered(values: FloatArray, factors: FloatArray) -> FloatArray:
        weighted = values * factors[rows, None]
        return held_out.candidates.sum_by_class_and_label(weighted, state.labels[rows])

    posterior, labels = state.posterior, np.maximum(state.labels, 0)
    factors = weights**2 / np.where(sample.chances > 0, sample.chances, 1)
    expected = posterior.proba * (1 - posterior.proba) * factors[:, None].astype(np.float32)
    expected_variances = posterior.candidates.sum_by_class_and_label(expected, labels)
    variances = np.maximum(sum_answered(residuals**2, sample.spreads**2), expected_variances)
    variances += np.mean((weights * sample.spreads)[sample.is_drawn] ** 2) / len(transition)
    # A row that was passed over, or could not be drawn, may be of any class.
    unknown = (sample.direct + sample.weights) * weights * ~review.is_verified
    variances += np.bincount(labels, unknown, len(transition)) ** 2 / 4

    shift = sum_answered(residuals, sample.direct + sample.weights - 1)
    unbiased = transition_from_counts(np.maximum(state.counts + shift, 0))
    class_sizes = np.maximum(state.counts.sum(axis=1, keepdims=True), 1)
    errors = row_share_errors(variances / class_sizes**2, transition)
    return np.minimum(np.hypot(errors, transition - unbiased), 1)


class LabelIssues(NamedTuple):
    error_proba: FloatArray  # (n,)
    rows: IntArray  # worst first
    suggested_classes: IntArray  # (n,)


def find_issues(state: State, threshold: float) -> LabelIssues:
    """List the rows whose chance of an error is above the threshold.

    A listed row is offered the likeliest class other than its label, which may itself still be the
    likeliest of all. Any other row gets its likeliest class.
    """
    posterior, labels = state.posterior, state.labels
    error_proba = posterior.error_proba(labels)
    rows = np.flatnonzero(error_proba > threshold)
    rows = rows[np.argsort(-error_proba[rows], kind="stable")]

    listed = posterior[rows]
    others = np.where(listed.candidates.column_classes() == labels[rows, None], -1, listed.proba)
    suggested = posterior.likeliest_classes()
    suggested[rows] = to_host(listed.candidates.argmax(others))
    return LabelIssues(error_proba, rows, suggested)


def proven_share(state: State) -> float:
    """Return the share of the noise that its range proves."""
    rate, (low, _) = noise_rate(state), noise_rate_range(state)
    return float(np.clip((low - _ROUNDING) / max(rate, _ROUNDING), 0, 1))


def proven_errors(state: State, issues: LabelIssues) -> IntArray:
    """Return the listed rows whose suggestion beats their label even at the range's low end.

    There, the odds of every error are taken to be ``proven_share`` times what they are. At most
    twice as many rows are returned as are proven wrong: with more, changing them all could add more
    errors than it removes. The state must have no answers.
    """
    rows, share = issues.rows, proven_share(state)
    suggested = state.posterior[rows].chance_of(issues.suggested_classes[rows])
    is_proven = share * suggested > 1 - issues.error_proba[rows]
    if state.overlapping is not None:
        is_proven &= ~state.overlapping[issues.suggested_classes[rows], state.labels[rows]]
    n_proven = share * issues.error_proba.sum(dtype=float)
    return rows[is_proven & (np.cumsum(is_proven) <= 2 * n_proven)]


def best_threshold(state: State) -> float:
    """Return the threshold with the best expected F1 on the rows that have no answer.

    The share of errors is taken to be the geometric mean of the estimate and its upper bound, and
    all rows' log odds are raised alike to match. With those chances p, sorted downwards, the first
    k rows have an F1 of about::

        2 Σ_{i <= k} p[i] / (k + Σ p)
    """
    is_open, upper_bound = state.is_labeled, state.most_noise
    if state.review is not None:
        is_open &= ~state.review.is_verified
        if state.review.has_guarantee:
            upper_bound = 0  # as no noise is hidden any more
    error_proba = np.sort(state.posterior.error_proba(state.labels)[is_open])[::-1]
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


def unreliability_warning(state: State) -> str | None:
    """Return a warning's text with each reason why the estimate means little, or None."""
    reasons = _find_doubts(state)
    return " ".join(["The estimate is unreliable.", *reasons]) if reasons else None


def warn_if_unreliable(state: State) -> None:
    if message := unreliability_warning(state):
        warn_caller(message, UnreliableEstimateWarning)


def _find_doubts(state: State) -> list[str]:
    review, classes = state.review, state.classes
    class_sizes = np.bincount(np.maximum(state.labels, 0), state.weights, len(classes))
    is_new = class_sizes[:, None] == 0
    if review is not None:
        if review.has_false_chances:
            return [_FALSE_CHANCES]
        if review.has_guarantee:
            return []  # as the range and the standard errors tell all that is unknown
        if review.has_hidden_errors:
            return [_HIDDEN_ERRORS]
        n_answers = np.bincount(review.true_classes[review.is_verified], minlength=len(classes))
        class_sizes = np.maximum(class_sizes, n_answers)
    # Their own steps have judged the matrices and the sizes.
    if state.votes is not None or state.tags is not None:
        return list(state.doubts)

    # What the answers have shown is no reason for doubt.
    transition = np.where(is_new, np.eye(len(classes)), state.before_answers.transition)
    reasons = [*state.doubts, *matrix_doubts(transition, classes, state.plausible_range[0] > 0)]
    if len(small := classes[class_sizes.round(3) < MIN_CLASS_SIZE]):
        reasons.append(
            f"Classes {first_few(small)} have too few rows: under {MIN_CLASS_SIZE}, copies aside."
        )
    return reasons
