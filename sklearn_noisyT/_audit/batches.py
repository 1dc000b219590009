"""The next rows to check: the most useful ones, mixed with random ones."""

from collections.abc import Collection, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from .._model.cleaning.picking import N_CANDIDATES, like_corrections, rank_rows, varied_order
from .._utils.typing import IntArray
from .progress import Progress
from .record import RecordedBatch, RecordedDraw, RecordedTest

# Of the first m rows, about ``factor * m ** power`` are random: 4 in 10 of 50, and 2 in 10 of
# 1,000. By judgement: an interval gains less from each further row.
RANDOM_ROWS = (1.1, 0.75)
# With a target they are fewer, as its test will add many of its own.
RANDOM_ROWS_BEFORE_TEST = (1.5, 0.65)
# No test begins before random rows have shown whether the model is blind to many errors. They are
# this share of the test's. By judgement: that seldom misses three times the errors that may stay.
PILOT_SHARE = 0.25
# Nor does it begin while the errors left are over this multiple of those that may stay, as they
# would blur its draws, and could no longer be mended by learning. Set by judgement.
MAX_EXCESS = 1.5
# The least number of the random rows before a test, and of a draw. Set by judgement.
FEW_ROWS = 25
# The least size of a batch near the end, where each one may be the last. Set by judgement.
LAST_ROWS = 10
# Without a target, a row is worth picking if it has this doubt. The work is done once there is no
# such row, and the interval ends below this share of the rows. Both are set by judgement.
MIN_DOUBT = 0.05
CLEAN_ENOUGH = 0.01


def next_batch(progress: Progress, n: int, at_least: int = 0) -> tuple[Progress, list[int]]:
    """Return up to n rows, and the progress whose record has them and their draws.

    The same answers give the same rows, and a smaller batch is the beginning of a larger one. A
    batch is short near the end of a stage, but has ``at_least`` rows while there is work.
    """
    review = progress.review
    n_random = int(np.count_nonzero(~review.is_open[_drawn_rows(progress)]))
    suspects = review.analysis.used[like_corrections(review.state)]
    stage = _stage(progress, n_random, has_suspects=bool(review.is_open[suspects].any()))
    if stage is None:
        return next_batch(_with_fixed_labels(progress), n, at_least)

    n = min(n, max(stage.n_rows, at_least), int(review.is_open.sum()))
    if not (n and stage.n_rows):
        return progress, []
    sampler = _Sampler(progress)
    random_places = _random_places(progress, n, n_random, stage.random_share)
    rows = _mix(progress, sampler, suspects, random_places)
    batch = RecordedBatch(
        np.array(rows), review.analysis.labels_digest(), len(review.answers), progress.errors_left
    )
    return progress.with_record(review.record.adding(sampler.new_draws, [batch])), rows


class _Stage(NamedTuple):
    n_rows: int  # the most that a batch should have; 0 if the work is done
    random_share: float | None = None  # None to follow RANDOM_ROWS


def _stage(progress: Progress, n_random: int, *, has_suspects: bool) -> _Stage | None:
    """Say what the review needs next. None means that a test should begin."""
    labelling, n_rows = progress.labelling, len(progress.guesses)
    if progress.max_error is None:
        doubts = labelling.open_doubts(labelling.errors_left.estimate)
        if doubts.max(initial=0) >= MIN_DOUBT or has_suspects:
            # Only random rows narrow the intervals of shares and scores.
            return _Stage(n_rows, 1.0 if progress.review.analysis.is_for_measuring else None)
        is_clean = labelling.is_measured and progress.errors_left[2] <= CLEAN_ENOUGH
        return _Stage(0 if is_clean else n_rows, 1.0)
    if (plan := labelling.plan) is None or labelling.is_certified:
        return _Stage(0)
    if progress.test is not None:
        return _Stage(max(plan.n_reviews, LAST_ROWS), plan.n_drawn / plan.n_reviews)
    if plan.n_picked > plan.n_drawn or has_suspects or _is_far_off(progress):
        # A test begins before the picks end, so that its draws can show how many more are needed.
        return _Stage(max(plan.n_picked - plan.n_drawn, 2 * FEW_ROWS))
    if (n_missing := max(FEW_ROWS, int(PILOT_SHARE * plan.n_drawn)) - n_random) > 0:
        return _Stage(max(n_missing, LAST_ROWS), 1.0)
    return None


def with_first_batch(progress: Progress, answered: Collection[int], size: int) -> Progress:
    """Record the first batch, if an equal audit has asked these rows, as before a restart."""
    record = progress.review.record
    if record.draws or record.answers or not answered:
        return progress
    asked, rows = next_batch(progress, max(size, len(answered)))
    return asked if 2 * len(set(rows) & set(answered)) > len(answered) else progress


def _is_far_off(progress: Progress) -> bool:
    return progress.errors_left[0] > MAX_EXCESS * (progress.max_error or 0)


def _with_fixed_labels(progress: Progress) -> Progress:
    review = progress.review
    digest, n_answers = review.analysis.rows_digest, len(review.record.answers)
    test = RecordedTest.of(progress.guesses, progress.names, digest, n_answers)
    return progress.with_record(review.record.adding(tests=[test]))


def _drawn_rows(progress: Progress) -> IntArray:
    """Return the rows of the draws that go on, in order: the test's, or else those of no test."""
    review, test = progress.review, progress.test and progress.test.name
    n_rows = len(review.is_open)
    draws = [draw for draw in review.draws if len(draw.chances) == n_rows and draw.test == test]
    return np.concatenate([np.empty(0, dtype=int), *(draw.rows for draw in draws)])


def _random_places(progress: Progress, n: int, n_random: int, share: float | None) -> list[bool]:
    """Say which of n places get a random row. They are evenly spread, but follow no pattern."""
    review, places = progress.review, np.arange(1, n + 1)
    if share is None:
        factor, power = RANDOM_ROWS if progress.max_error is None else RANDOM_ROWS_BEFORE_TEST
        n_asked = max(int((review.is_offered & ~review.is_open).sum()), n_random)
        n_wanted = factor * (n_asked + places) ** power - n_random
    else:
        n_wanted = share * places
    n_wanted -= review.generator("places", len(review.answers)).random(n)
    is_random, n_taken = [], 0
    for number in n_wanted.tolist():
        is_random.append(share == 1 or number > n_taken)
        n_taken += is_random[-1]
    return is_random


class _Sampler:
    """Yields the drawn rows that wait, and then those of new draws, which it keeps."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.new_draws: list[RecordedDraw] = []

    def __iter__(self) -> Iterator[int]:
        progress, review = self.progress, self.progress.review
        drawn, is_in_pool = _drawn_rows(progress), review.is_open.copy()
        rows, n_drawn = drawn[review.is_open[drawn]].tolist(), len(drawn)
        test, plan = progress.test, progress.labelling.plan
        for number in count(len(review.record.draws)):
            yield from rows
            is_in_pool[rows] = False
            if not (pool := np.flatnonzero(is_in_pool)).size:
                return
            # Draws are few, since each keeps a value for every row.
            size = min(max(FEW_ROWS, (plan.n_drawn if test and plan else n_drawn) // 2), len(pool))
            generator = review.generator("draw", number, len(pool))
            draw = RecordedDraw(
                generator.choice(pool, size, replace=False),
                (is_in_pool * (size / len(pool))).astype(np.float32),
                review.analysis.labels_digest(),
                is_ordered=True,
            )
            if test and plan:
                draw = draw._replace(test=test.name, ratio=plan.ratio)
            self.new_draws.append(draw)
            rows, n_drawn = draw.rows.tolist(), n_drawn + size


def _picks(progress: Progress, copies: IntArray, suspects: IntArray) -> Iterator[int]:
    """A row's value is the number of errors that its answer is expected to mend directly."""
    review, labelling = progress.review, progress.labelling
    used, points = review.analysis.used, review.state.points
    values = labelling.doubts + 1e-9
    values[suspects] = np.maximum(values[suspects], 0.5)
    values *= review.is_open
    # Whoever could not tell a row can't tell its copies.
    values[np.isin(copies, copies[~review.is_open & ~review.is_verified])] *= 1e-3
    is_learning = progress.test is None  # fixed labels follow neither copies nor similar rows
    if is_learning:
        values[:] = np.bincount(copies, values)[copies] * review.is_open
    ranking = rank_rows(values, copies)

    if is_learning and points is not None and len(ranking):
        candidates, ranking = ranking[:N_CANDIDATES], ranking[N_CANDIDATES:]
        # A row that was left out of the fit borrows the next one's point.
        places = np.minimum(np.searchsorted(used, candidates), len(used) - 1)
        yield from (int(candidates[i]) for i in varied_order(values[candidates], points[places]))
    yield from map(int, ranking)


def _mix(
    progress: Progress, sampler: _Sampler, suspects: IntArray, random_places: list[bool]
) -> list[int]:
    used, n_rows = progress.review.analysis.used, len(progress.review.is_open)
    copies = n_rows + np.arange(n_rows)
    copies[used] = progress.review.state.copies
    drawn, picked = iter(sampler), _picks(progress, copies, suspects)
    batch: dict[int, int] = {}  # each row, by the number that it shares with its copies

    for is_random in random_places:
        row = (
            next((row for row in drawn if batch.get(copies[row]) != row), None)
            if is_random
            else None
        )
        if row is None or copies[row] in batch:  # in which case it waits for the next batch
            row = next((row for row in picked if copies[row] not in batch), None)
        if row is not None:
            batch[copies[row]] = row
    return list(batch.values())
