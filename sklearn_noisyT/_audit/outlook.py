"""The first entries of summary.json: the errors left, the work to come, and the certificate."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._model.cleaning.planning import errors_after
from .._model.intervals import CONFIDENCE
from .answers import ACCEPTED, agreement
from .dataset import counted
from .progress import Progress

_DIGITS = 6
_N_PAST_POINTS, _N_FUTURE_POINTS = 200, 21
# Without a target, the curve reaches this many reviews an expected error, of which so many are
# random.
_REVIEWS_PER_ERROR, _RANDOM_SHARE = 2, 0.2

_ASSUMPTION = "It takes the reviewers' answers as true, and holds for these rows alone."
_BY_COUNTING = "Counting: it holds even if every row without an answer is wrong."
_BY_TEST = (
    "The labels were fixed, and rows were then drawn uniformly without replacement for a "
    "sequential likelihood-ratio test, which stays valid however often it is looked at. A drawn "
    "row without an answer counted as wrong."
)


def rounded(values: Any) -> Any:
    return np.round(np.asarray(values, dtype=float), _DIGITS).tolist()


def outlook(progress: Progress) -> dict[str, Any]:
    labelling, (estimate, low, high) = progress.labelling, progress.errors_left
    plans = [plan for plan in map(labelling.plan_for, labelling.errors_left) if plan is not None]
    n_reviews = [plan.n_reviews for plan in plans]
    return {
        "errors_left": rounded(estimate),
        "errors_left_range": rounded([low, high]),
        "errors_left_is_measured": labelling.is_measured,
        "n_errors_left": round(labelling.errors_left.estimate),
        "max_error": progress.max_error,
        "is_certified": labelling.is_certified,
        "reviews_needed": n_reviews[0] if plans else None,
        "reviews_needed_range": [min(n_reviews), max(n_reviews)] if plans else None,
        "errors_left_curve": {"so_far": _so_far(progress), "expected": _expected(progress)},
    }


def _so_far(progress: Progress) -> list[list[float]]:
    """Return, for each batch and for now: the rows answered, the errors left, and their range."""
    review = progress.review
    # A range of 0 to 1 means that nothing could be estimated yet.
    estimated = [batch for batch in review.batches if tuple(batch.errors_left[1:]) != (0, 1)]
    errors = {batch.n_answered: batch.errors_left for batch in estimated}
    past = sorted(number for number in errors if number < len(review.answers))
    errors[len(review.answers)] = progress.errors_left
    numbers = [*past[:: len(past) // _N_PAST_POINTS + 1], len(review.answers)]
    return [[number, *rounded(errors[number])] for number in numbers]


def _expected(progress: Progress) -> list[list[float]]:
    """Return the same figures from now on, if the estimate or either end of its range is right."""
    labelling, n_rows = progress.labelling, len(progress.guesses)
    if (plan := labelling.plan) is not None:
        n_picked, n_drawn = plan.n_picked, plan.n_drawn
    else:
        n_reviews = min(_REVIEWS_PER_ERROR * labelling.errors_left.high, labelling.is_open.sum())
        n_picked, n_drawn = int((1 - _RANDOM_SHARE) * n_reviews), int(_RANDOM_SHARE * n_reviews)
    if not n_picked + n_drawn:
        return []
    steps = np.linspace(0, 1, _N_FUTURE_POINTS)
    picked, drawn = np.unique(np.outer([n_picked, n_drawn], steps).astype(int), axis=1)
    curves = []
    for n_errors in labelling.errors_left:
        n_left = errors_after(labelling.open_doubts(n_errors), picked, drawn)
        curves.append(np.maximum(n_errors - n_left[0] + n_left, 0) / n_rows)
    numbers = (len(progress.review.answers) + picked + drawn).tolist()
    shares = rounded(np.transpose(curves))
    return [[number, *figures] for number, figures in zip(numbers, shares, strict=True)]


def certificate(progress: Progress) -> dict[str, Any] | None:
    labelling, review = progress.labelling, progress.review
    if progress.max_error is None or not labelling.is_certified:
        return None
    n_rows, test = len(progress.guesses), labelling.test
    is_counted = n_rows - len(review.true_labels) == labelling.most_errors
    labels = "labels" if review.state.votes is None else "items' labels"
    wrong = (
        f"{labels} are wrong" if review.state.tags is None else "rows have a missing or wrong tag"
    )
    reviewing = _reviewing(progress)
    text = "\n".join(progress.names_of(labelling.labels))
    return {
        "claim": (
            f"With {CONFIDENCE:.0%} confidence, at most {100 * progress.max_error:.6g}% of these "
            f"{n_rows:,} {wrong}."
        ),
        "max_error": progress.max_error,
        "confidence": CONFIDENCE,
        "method": _BY_COUNTING if is_counted else _BY_TEST,
        "assumption": " ".join([_ASSUMPTION, *_doubts_of_answers(reviewing, progress.max_error)]),
        "n_rows": n_rows,
        "n_verified": len(review.true_labels),
        "n_cannot_tell": labelling.n_unknown - review.n_disputed,
        **reviewing,
        "n_tested": len(test.is_wrong),
        "n_wrong_in_test": int(test.is_wrong.sum()),
        "n_wrong_at_most": labelling.most_errors,
        "labels_sha256": hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest(),
    }


def _reviewing(progress: Progress) -> dict[str, Any]:
    """Return what is known of the answers' own quality, if anything is."""
    verdicts = progress.review.verdicts.values()
    entries = {
        "reviewer_agreement": agreement(progress.review.histories.values()),
        "n_disputed": progress.review.n_disputed,
        "n_accepted": sum(all(one.kind == ACCEPTED for one in v.standing) for v in verdicts),
    }
    return {name: value for name, value in entries.items() if value}


def describe_agreement(found: dict[str, Any]) -> str:
    low, high = found["share_range"]
    return (
        f"Reviewers agreed on {found['n_agreed']:,} of the {counted(found['n_rows'], 'row')} that "
        f"two of them answered independently ({low:.0%} to {high:.0%} of such rows)."
    )


def _doubts_of_answers(reviewing: dict[str, Any], max_error: float) -> Iterator[str]:
    if found := reviewing.get("reviewer_agreement"):
        yield describe_agreement(found)
        # Of two answers that differ, at least one is wrong.
        if (1 - found["share_range"][1]) / 2 > max_error:
            yield "So the reviewers themselves err more often than the target allows."
    if n_accepted := reviewing.get("n_accepted"):
        yield f"For {counted(n_accepted, 'row')}, a reviewer saw our suggestion and accepted it."


def describe_unknown(n_cannot_tell: int, n_disputed: int) -> str:
    """Name the rows that count as wrong for want of a class."""
    parts = [
        f"nobody could tell the class of {counted(n_cannot_tell, 'row')}" if n_cannot_tell else "",
        f"reviewers disagree on {counted(n_disputed, 'row')}" if n_disputed else "",
    ]
    return " and ".join(filter(None, parts))


def why_no_certificate(progress: Progress) -> str | None:
    """Return a warning's text if there is a target that no further answer can reach."""
    labelling, review = progress.labelling, progress.review
    if progress.max_error is None or labelling.plan is not None:
        return None
    unknown = describe_unknown(labelling.n_unknown - review.n_disputed, review.n_disputed)
    return (
        f"The labels are not certified, and can't be: {unknown} of the {len(review.answers):,} so "
        "far. Such rows count as wrong, and at that rate they alone exceed max_error. Answer them, "
        "or allow more errors."
    )
