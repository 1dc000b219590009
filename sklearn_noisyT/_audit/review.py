"""Reading a record against today's data: which answers apply, and what the draws may prove."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._labels import NO_LABEL
from .._model.evidence import Evidence, update
from .._model.evidence.answers import Answers, with_copies
from .._model.intervals import Draw
from .._model.sampling import MAX_DRAWN_CHANCE, draw_rows, review_weights
from .._model.state import State
from .._utils.execution import execution_context
from .._utils.typing import BoolArray, FloatArray, IntArray
from .analysis import Analysis
from .record import Record, RecordedDraw

# With fewer answers, a draw's first rows may have been reached through the list, by chance.
_MIN_DRAWN_ANSWERS = 10


def labels_digest(analysis: Analysis, n_rows: int) -> str:
    return hashlib.sha256(analysis.label_keys[:n_rows].astype("<i8").tobytes()).hexdigest()


@dataclass(frozen=True)
class Review:
    """An audit at one moment. Rows are those of the analysis's data."""

    analysis: Analysis
    record: Record

    # What the record says of this data

    @cached_property
    def _places(self) -> list[int | None]:
        """The row of each recorded answer. It follows a row that has moved and has no equal."""
        keys, label_keys = self.analysis.row_keys, self.analysis.label_keys
        return [
            # An answer from a folder that did not keep the rows' content has only a label's key.
            row
            if row < len(keys) and key in (keys[row], label_keys[row])
            else self._row_of_key.get(key)
            for _, _, row, key, _ in self.record.answers
        ]

    @cached_property
    def answers(self) -> dict[int, str | None]:
        """Each row's latest answer."""
        pairs = zip(self._places, self.record.answers, strict=True)
        return {row: answer.label for row, answer in pairs if row is not None}

    def answers_of(self, reviewer: str) -> dict[int, str | None]:
        """Return each row's latest answer from one reviewer or file."""
        pairs = zip(self._places, self.record.answers, strict=True)
        return {row: a.label for row, a in pairs if row is not None and a.reviewer == reviewer}

    @cached_property
    def _row_of_key(self) -> dict[int, int]:
        keys, rows, counts = np.unique(
            self.analysis.row_keys, return_index=True, return_counts=True
        )
        return dict(zip(keys[counts == 1].tolist(), rows[counts == 1].tolist(), strict=True))

    @cached_property
    def true_labels(self) -> dict[int, str]:
        return {row: name for row, name in self.answers.items() if name is not None}

    @property
    def n_unmatched(self) -> int:
        """The number of rows that were answered, and have no answer in today's data."""
        pairs = zip(self._places, self.record.answers, strict=True)
        return len({answer.row for row, answer in pairs if row is None} - set(self.answers))

    @cached_property
    def draws(self) -> list[RecordedDraw]:
        """The draws whose rows are all still there, in place and with the same labels.

        Rows may have been added after them. Any other change may have followed the answers.
        """
        sizes = {len(draw.chances) for draw in self.record.draws}
        digests = {size: labels_digest(self.analysis, size) for size in sizes}
        return [d for d in self.record.draws if d.labels_digest == digests[len(d.chances)]]

    def chances_of(self, draw: RecordedDraw) -> FloatArray:
        """Return every row's chance. One that was added after the draw had none."""
        return np.pad(draw.chances, (0, len(self.analysis.data) - len(draw.chances)))

    def _marks(self, rows: Iterable[int]) -> BoolArray:
        is_marked = np.zeros(len(self.analysis.data), dtype=bool)
        is_marked[np.fromiter(rows, dtype=int)] = True
        return is_marked

    @cached_property
    def is_verified(self) -> BoolArray:
        return self._marks(self.true_labels)

    @cached_property
    def is_counted(self) -> BoolArray:
        """Whether each row's label is among those that the noise rate is about."""
        is_counted = self._marks(())
        is_counted[self.analysis.used] = self.analysis.fitted.state.is_labeled
        return is_counted

    @cached_property
    def reached(self) -> list[IntArray]:
        """For each draw, the rows that the interval rests on: the first so many in its order.

        Any first rows of a draw are a random sample. One of them without an answer may have been
        passed over for its label, so the interval assumes the worst of it, as it does of a row
        that the draw could not reach. The lengths are those that make it narrowest, by the rough
        width ``unknown / n + 1 / sqrt(n)`` of n rows. What the answers say plays no part.
        """
        options = [self._options(draw) for draw in self.draws]
        lengths = np.zeros(len(options), dtype=int)
        for index in 2 * list(reversed(range(len(options)))):
            lengths[index] = 0
            rows, unknown = options[index]
            others = sum(one[1][length] for one, length in zip(options, lengths, strict=True))
            n_rows = np.maximum(lengths.sum() + np.arange(len(rows) + 1), 1e-9)
            lengths[index] = np.argmin((others + unknown) / n_rows + 1 / np.sqrt(n_rows))
        return [rows[:length] for (rows, _), length in zip(options, lengths, strict=True)]

    def _options(self, draw: RecordedDraw) -> tuple[IntArray, FloatArray]:
        """Return the rows that count, and how many are unknown among the first 0, 1, 2 and so on.

        That is infinite where those rows are no sample: too few, or mostly without an answer.
        """
        rows = draw.rows[self.is_counted[draw.rows]]
        lengths = np.arange(len(rows) + 1)
        n_answered = np.append(0, np.cumsum(self.is_verified[rows]))
        is_sample = n_answered >= np.maximum(min(_MIN_DRAWN_ANSWERS, len(rows)), lengths / 2)
        is_sample &= draw.is_ordered | (lengths == len(rows))
        unreachable_share = self.n_unreachable(draw) / self.is_counted.sum()
        unknown = lengths - n_answered + lengths * unreachable_share
        return rows, np.where(is_sample | (lengths == 0), unknown, np.inf)

    def n_unreachable(self, draw: RecordedDraw) -> int:
        return int((self.is_counted & ~self.is_verified & (self.chances_of(draw) == 0)).sum())

    def chances(self) -> FloatArray:
        """Return each row's chance of being in any draw, or 1 if it was picked by hand."""
        never_drawn = np.ones(len(self.analysis.data))
        for draw in self.draws:
            never_drawn *= 1 - self.chances_of(draw)
        is_drawn = self._marks(row for draw in self.draws for row in draw.rows.tolist())
        return np.where(is_drawn, np.minimum(1 - never_drawn, MAX_DRAWN_CHANCE), 1)

    # The state

    @cached_property
    def state(self) -> State:
        fitted = self.analysis.fitted
        with execution_context(None):
            return update(fitted.state, Evidence(votes=fitted.voting, answers=self._evidence()))

    def _evidence(self) -> Answers | None:
        analysis, used = self.analysis, self.analysis.used
        rows = np.flatnonzero(self.is_verified[used])
        if not len(rows):
            return None
        given = [self.true_labels[row] for row in used[rows].tolist()]
        names = list(dict.fromkeys([*analysis.fitted.state.classes.tolist(), *given]))
        if len(names) > len(analysis.fitted.state.classes):
            names = [names[index] for index in np.argsort(analysis.values(names))]
        code = {name: index for index, name in enumerate(names)}
        true_classes = np.full(len(used), NO_LABEL)
        true_classes[rows] = [code[name] for name in given]
        draws = [
            Draw(np.searchsorted(used, reached), self.chances_of(draw)[used])
            for draw, reached in zip(self.draws, self.reached, strict=True)
        ]
        return Answers(np.array(names, dtype=object), true_classes, draws)

    # What to ask

    def is_settled(self) -> BoolArray:
        """Mark the rows that were asked about, and the copies of those that have an answer."""
        is_settled, review = self._marks(self.answers), self.state.review
        if review is not None:
            known = with_copies(review.true_classes, self.state.copies)
            is_settled[self.analysis.used[known != NO_LABEL]] = True
        return is_settled

    def _drawn_rows(self) -> list[int]:
        """Return the rows of the draws that could reach all of today's rows, in order."""
        n_rows = len(self.analysis.data)
        draws = [draw for draw in self.draws if len(draw.chances) == n_rows]
        rows = np.concatenate([draw.rows for draw in draws] or [np.empty(0, dtype=int)])
        return list(dict.fromkeys(rows[np.isin(rows, self.analysis.used)].tolist()))

    def n_drawn_and_asked(self) -> int:
        return sum(row in self.answers for row in self._drawn_rows())

    def with_sample(self, size: int) -> tuple["Review", list[int]]:
        """Return the next ``size`` random rows. More are drawn only if too few are waiting."""
        waiting = [row for row in self._drawn_rows() if row not in self.answers]
        is_open = ~self._marks([*self.answers, *waiting])[self.analysis.used]
        n_more = min(size - len(waiting), int(is_open.sum()))
        if n_more <= 0:
            return self, waiting[:size]
        draw = self.new_draw(n_more, is_open)
        review = Review(self.analysis, self.record.with_draw(draw))
        vars(review)["state"] = self.state  # which a draw without answers does not change
        return review, [*waiting, *draw.rows.tolist()]

    def doubts(self) -> tuple[FloatArray, FloatArray]:
        """Return the used rows' chances of an error before the answers, and their draw weights."""
        state = self.state.before_answers
        error_proba = state.posterior.error_proba(state.labels)
        return error_proba, review_weights(error_proba, state.is_labeled)

    def first_draw(self, size: int) -> RecordedDraw | None:
        """Return the draw that any audit of this data and seed begins with, if this one is new."""
        if self.record.draws or self.record.answers or not size:
            return None
        is_open = np.ones(len(self.analysis.used), dtype=bool)
        return self.new_draw(min(size, len(is_open)), is_open)

    def new_draw(self, size: int, is_open: BoolArray) -> RecordedDraw:
        """Draw among the used rows. Each draw is a fresh one, though all have one seed."""
        seeds = self.analysis.about["seed"], len(self.record.draws), len(self.true_labels)
        classes, rng = self.state.posterior.likeliest_classes(), np.random.default_rng(seeds)
        rows, chances = draw_rows(size, self.doubts()[1], is_open, classes, rng)
        return self.as_recorded(rows, chances * is_open, is_ordered=True)

    def as_recorded(self, rows: IntArray, chances: FloatArray, *, is_ordered: bool) -> RecordedDraw:
        """``rows`` and ``chances`` are by position among the used rows."""
        all_chances = np.zeros(len(self.analysis.data), dtype=np.float32)
        all_chances[self.analysis.used] = chances
        digest = labels_digest(self.analysis, len(all_chances))
        return RecordedDraw(self.analysis.used[rows], all_chances, digest, is_ordered)
