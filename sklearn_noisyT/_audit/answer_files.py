"""Adding the answers of files to a record, and the draw that they come from if it lacks that."""

import numpy as np

from .._model.sampling import contradicts_chances, review_weights
from .._utils.typing import BoolArray, FloatArray, IntArray
from .answers import FINAL, History, describe_overruled, overruled
from .batches import with_first_batch
from .categories import label_key
from .progress import Progress
from .readers.answers import Answers, FileAnswer
from .record import RecordedDraw
from .review import Review

# The record knows a file's draws if it has this share of their rows. Judgement: an unrelated draw
# shares as many only if it takes nearly all rows.
_MIN_KNOWN_SHARE = 0.9
_MIN_CHECKED_SHARE = 0.9  # of the top of the list, as a few rows may have been skipped
_MAX_ERRORS = 4  # the standard errors by which a whole sample may miss the number of rows


def with_file_answers(
    progress: Progress, found: Answers, batch_size: int, notes: list[str]
) -> Review:
    review, listed = progress.review, list(found.drawn)
    record = review.record
    recorded = [row for draw in record.draws for row in draw.rows.tolist()]
    if not listed:
        record = with_first_batch(progress, found.labels, batch_size).review.record
    elif np.isin(listed, recorded).mean() < _MIN_KNOWN_SHARE:
        if draw := _listed_draw(review, found):
            record = record.adding([draw])
        else:
            notes.append(
                "The rows with a review_proba are not a whole sample of this data, and count as "
                "picked by hand. Keep the rows that have no answer in the file."
            )

    review = Review(review.analysis, record)
    for name, answers in found.files:
        review = _with_file(review, name, answers, notes)
    return review


def _with_file(
    review: Review, name: str, answers: dict[int, FileAnswer], notes: list[str]
) -> Review:
    """Record those answers that are new, and say which earlier ones that changes or leaves."""
    reviewers = {
        label_key(one.reviewer): one.reviewer for one in review.record.answers if one.reviewer
    }
    # Whether each answer is what already counts for its row.
    is_current = {
        row: (verdict := review.verdicts.get(row)) is not None
        and (verdict.label, verdict.is_disputed) == (answer.label, False)
        for row, answer in answers.items()
    }
    carries_answers = any(is_current.values())
    has_only_changes = not carries_answers and all(row in review.histories for row in answers)

    record, n_outdated, replaced = review.record, 0, []
    for row, answer in answers.items():
        answer = answer._replace(
            reviewer=reviewers.get(label_key(answer.reviewer), answer.reviewer)
        )
        verdict = review.verdicts.get(row)
        is_deliberate = (
            has_only_changes if verdict and not verdict.is_disputed else not carries_answers
        )
        if _is_new(answer, review.histories.get(row, []), is_deliberate=is_deliberate):
            if answer.kind == FINAL:
                person = None if answer.reviewer == name else answer.reviewer
                replaced += overruled(verdict, answer.label, person)
            record = record.with_answers({row: answer.label}, review.analysis.row_keys, *answer[1:])
        else:
            standing = verdict.standing if verdict else []
            n_outdated += all(one.label != answer.label for one in standing)

    if replaced:
        notes.append(f"{name} replaces {describe_overruled(replaced)}.")
    if n_outdated:
        notes.append(
            f"Later answers have replaced {n_outdated:,} of those in {name}. To go back to them, "
            "pass a file of another name with only their row and true_label."
        )
    return Review(review.analysis, record)


def _is_new(answer: FileAnswer, history: History, *, is_deliberate: bool) -> bool:
    """A class that the row has had before is taken to be carried along, unless it is deliberate."""
    equal = [one for one in history if one.label == answer.label]
    if answer.id is None:
        is_repeated = any(one.reviewer == answer.reviewer for one in equal)
        return not equal or (is_deliberate and not is_repeated)
    # Ids begin with the time of the answer.
    own_ids = [one.id for one in history if one.id and one.reviewer == answer.reviewer]
    return answer.id >= max(own_ids, default="") and all(one.id != answer.id for one in equal)


def _listed_draw(review: Review, found: Answers) -> RecordedDraw | None:
    """Rebuild a draw from the rows with a review_proba, unless those can't be all of one.

    The files have the chances of the drawn rows, on which the estimate rests. The others' only set
    the margin for what the sample missed, and follow from the weights that make a draw.
    """
    used, state = review.analysis.used, review.state.before_answers
    error_proba = state.posterior.error_proba(state.labels)
    weights = review_weights(error_proba, state.is_labeled)
    answered = [row for row, name in found.labels.items() if name is not None]
    stated = np.array([found.drawn.get(row, 0) for row in used.tolist()])
    is_picked = np.isin(used, list(found.hand_picked))
    is_picked[_checked_top(error_proba, np.isin(used, answered), is_picked)] = True
    is_drawn = (stated > 0) & ~is_picked
    if not (rows := np.flatnonzero(is_drawn & review.is_counted[used])).size:
        return None

    chances = np.where(is_drawn, stated, weights * np.mean(stated[rows] / weights[rows]))
    chances = np.minimum(chances, stated.max())
    chances[is_picked] = 0
    # Rows after the last drawn one may have been added since.
    chances[np.flatnonzero(stated).max() + 1 :] = 0

    # Each drawn row stands for 1 / chance rows. They come to too few if some were deleted.
    stands_for, n_rows = 1 / chances[rows], np.count_nonzero(chances[review.is_counted[used]])
    error = np.sqrt(len(rows) * stands_for.var()) + stands_for.max()
    if stands_for.sum() < n_rows - _MAX_ERRORS * error:
        return None
    if contradicts_chances(np.where(chances > 0, chances, 1), is_drawn, error_proba):
        return None
    all_chances = np.zeros(len(review.analysis.data), dtype=np.float32)
    all_chances[used] = chances
    digest = review.analysis.labels_digest()
    return RecordedDraw(used[is_drawn], all_chances, digest, is_ordered=False)


def _checked_top(error_proba: FloatArray, is_verified: BoolArray, is_picked: BoolArray) -> IntArray:
    """Return the top of the list, as far as it was checked by hand.

    Its drawn rows would have been checked anyway. As drawn rows, they would count twice.
    """
    ranking = np.argsort(-error_proba, kind="stable")
    shares = np.cumsum(is_verified[ranking]) / np.arange(1, len(ranking) + 1)
    ends = np.flatnonzero((shares >= _MIN_CHECKED_SHARE) & is_picked[ranking])
    top = ranking[: ends.max(initial=0)]
    return top[is_verified[top]]
