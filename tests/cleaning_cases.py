"""Data and reviewers with which a certificate or an interval is most likely to fail.

The tests run a few of each. For the whole simulation: python tests/cleaning_cases.py
"""

import copy
import warnings

import numpy as np
from joblib import Parallel, delayed

from sklearn_noisyT import Audit, UnreliableEstimateWarning

N_ROWS, MAX_ERROR = 600, 0.05
N_ALLOWED = int(N_ROWS * MAX_ERROR)


def _blobs(rng, gap):
    true = rng.integers(3, size=N_ROWS)
    return rng.normal(size=(N_ROWS, 8)) + gap * np.eye(8)[true], true


def _flipped(true, rows):
    given = true.copy()
    given[rows] = (true[rows] + 1) % 3
    return given


def useless_features(rng):
    X, true = _blobs(rng, gap=0)
    return X, true, _flipped(true, np.arange(N_ROWS // 7))


def confident_rule(rng):
    X, true = _blobs(rng, gap=4)
    return X, true, _flipped(true, (true == 0) & (X[:, 7] > -0.3))


def just_above(rng):
    """One error too many, and nothing to find the errors by."""
    X, true = _blobs(rng, gap=0)
    return X, true, _flipped(true, np.arange(N_ALLOWED + 1))


def just_above_and_hidden(rng):
    """The features agree with every label, also with the wrong ones."""
    X, given = _blobs(rng, gap=6)
    return X, _flipped(given, np.arange(N_ALLOWED + 1)), given


def overlapping_classes(rng):
    X, true = _blobs(rng, gap=1.8)
    return X, true, _flipped(true, np.arange(N_ROWS // 5))


def unequal_copies(rng):
    """Copies share their label, but not always their class."""
    X, given = (np.repeat(values[: N_ROWS // 3], 3, axis=0) for values in _blobs(rng, gap=4))
    return X, _flipped(given, rng.choice(N_ROWS, 2 * N_ALLOWED, replace=False)), given


CASES = [
    useless_features,
    confident_rule,
    just_above,
    just_above_and_hidden,
    overlapping_classes,
    unequal_copies,
]


def careful(audit, true, rng):
    rows = audit.ask(50)
    audit.tell(rows, true[rows])
    return len(rows)


def unruly(audit, true, rng):
    """Stops within a batch, can't tell some errors, answers unasked, and changes an answer."""
    rows = audit.ask(rng.integers(40, 90))
    rows = rows[: rng.integers(30, 90)]
    if not len(rows):
        return 0
    is_wrong = audit.labels != true
    answers = np.where(is_wrong[rows] & (rng.random(len(rows)) < 0.1), None, true[rows])
    audit.tell(rows, np.r_[(true[rows[0]] + 1) % 3, answers[1:]])
    unasked = np.r_[rows[0], rng.permutation(np.flatnonzero(is_wrong))[:1]]
    audit.tell(unasked, true[unasked])
    return len(rows)


def first_audit(case, seed):
    X, true, given = case(np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore", category=UnreliableEstimateWarning):
        return Audit(X, given, max_error=MAX_ERROR, random_state=seed), true


def review_to_the_end(first, true, reviewer, seed):
    """Return whether the certificate is false, whether each interval holds, and the reviews."""
    audit, rng, holds, n_reviews = copy.deepcopy(first), np.random.default_rng(seed), [], 0
    audit._review.analysis.about["seed"] = seed  # for new draws without a new fit
    while n_rows := reviewer(audit, true, rng):
        n_reviews += n_rows
        share, (low, high) = np.mean(audit.labels != true), audit.errors_left_range
        holds.append(low - 1e-9 <= share <= high + 1e-9)
    assert audit.is_certified
    return share > MAX_ERROR, holds, n_reviews


def _run(case, reviewer, seed):
    is_false, holds, n_reviews = review_to_the_end(*first_audit(case, seed), reviewer, seed)
    return is_false, np.mean(holds), holds[0], holds[-1], n_reviews


if __name__ == "__main__":
    print("case, false certificates, intervals that hold (all, first, last), reviews")
    results = []
    for case in CASES:
        runs = (delayed(_run)(case, (careful, unruly)[seed % 2], seed) for seed in range(100))
        results.append(np.mean(Parallel(n_jobs=-1)(runs), axis=0))
        print(case.__name__, *results[-1].round(3), sep=", ", flush=True)
    print("all", *np.mean(results, axis=0).round(3), sep=", ")
