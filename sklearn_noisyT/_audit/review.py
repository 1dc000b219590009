"""Reading a record against today's data: which answers apply, and what the draws may prove."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._labels import NO_LABEL
from .._model.evidence import Evidence, update
from .._model.evidence.answers import Answers, with_copies
from .._model.evidence.answers.training import MIN_CHECKED_SHARE
from .._model.intervals import Draw
from .._model.state import State
from .._model.tags.answers import wrong_rows
from .._utils.execution import execution_context
from .._utils.typing import BoolArray, FloatArray, IntArray
from .analysis import Analysis
from .answers import RecordedAnswer, Verdict, verdict_of
from .record import Record, RecordedBatch, RecordedDraw, RecordedTest
from .tags import names_in, tags_in, to_cells

# With fewer answers, a draw says less of the noise rate than the labels' plausible range does.
_MIN_DRAWN_ANSWERS = 10


@dataclass(frozen=True)
class Review:
    """An audit at one moment. Rows are those of the analysis's data."""

    analysis: Analysis
    record: Record

    def with_record(self, record: Record) -> "Review":
        """For a record that has the same answers, and so the same state."""
        review = Review(self.analysis, record)
        kept = ("state", "_places", "histories", "verdicts", "answers")
        vars(review).update({name: getattr(self, name) for name in kept})
        return review

    def generator(self, *purpose: object) -> np.random.Generator:
        """Return a repeatable generator, unlike any that may have made or shuffled the data."""
        key = json.dumps([self.analysis.about["seed"], self.analysis.labels_digest(), *purpose])
        return np.random.default_rng(list(hashlib.sha256(key.encode()).digest()))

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
            for _, _, row, key, *_ in self.record.answers
        ]

    @cached_property
    def histories(self) -> dict[int, list[RecordedAnswer]]:
        """All entries for each row, oldest first."""
        histories: dict[int, list[RecordedAnswer]] = {}
        for row, answer in zip(self._places, self.record.answers, strict=True):
            if row is not None:
                histories.setdefault(row, []).append(answer)
        return histories

    @cached_property
    def verdicts(self) -> dict[int, Verdict]:
        verdicts = {row: verdict_of(history) for row, history in self.histories.items()}
        return {row: verdict for row, verdict in verdicts.items() if verdict}

    @cached_property
    def answers(self) -> dict[int, str | None]:
        """Each answered row's class. A row on which reviewers disagree counts as "can't tell"."""
        return {row: verdict.label for row, verdict in self.verdicts.items()}

    @cached_property
    def n_disputed(self) -> int:
        return sum(verdict.is_disputed for verdict in self.verdicts.values())

    @cached_property
    def _row_of_key(self) -> dict[int, int]:
        keys, rows, counts = np.unique(
            self.analysis.row_keys, return_index=True, return_counts=True
        )
        return dict(zip(keys[counts == 1].tolist(), rows[counts == 1].tolist(), strict=True))

    @cached_property
    def true_labels(self) -> dict[int, str]:
        return {row: name for row, name in self.answers.items() if name is not None}

    @cached_property
    def answered_names(self) -> list[str]:
        """The classes, or the tags, that the answers have."""
        return names_in(self.true_labels.values(), self.analysis.data)

    @property
    def n_unmatched(self) -> int:
        """The number of rows that were answered, and have no answer in today's data."""
        pairs = zip(self._places, self.record.answers, strict=True)
        return len({answer.row for row, answer in pairs if row is None} - set(self.histories))

    @cached_property
    def draws(self) -> list[RecordedDraw]:
        """The draws whose rows are all still there, in place and with the same labels.

        Rows may have been added after them. Any other change may have followed the answers.
        """
        sizes = {len(draw.chances) for draw in self.record.draws}
        digests = {size: self.analysis.labels_digest(size) for size in sizes}
        return [d for d in self.record.draws if d.labels_digest == digests[len(d.chances)]]

    @cached_property
    def batches(self) -> list[RecordedBatch]:
        """The batches whose rows are all still there, as for the draws."""
        digests = {self.analysis.labels_digest(), *(draw.labels_digest for draw in self.draws)}
        return [batch for batch in self.record.batches if batch.labels_digest in digests]

    @cached_property
    def tests(self) -> list[RecordedTest]:
        """The tests of exactly these rows."""
        return [test for test in self.record.tests if test.rows_digest == self.analysis.rows_digest]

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
    def is_open(self) -> BoolArray:
        """Whether each row has neither an answer, nor a "can't tell"."""
        return ~self._marks(self.answers)

    @cached_property
    def is_offered(self) -> BoolArray:
        """Whether each row has been in a batch."""
        return self._marks(row for batch in self.batches for row in batch.rows.tolist())

    @cached_property
    def is_asked(self) -> BoolArray:
        """Mark each batch as far as it was gone through.

        Where many rows were left blank, the others may have been picked for their answers.
        """
        is_asked = self._marks(())
        for batch in self.batches:
            is_done = ~self.is_open[batch.rows]
            shares = np.cumsum(is_done) / np.arange(1, len(is_done) + 1)
            ends = np.flatnonzero(is_done & (shares >= MIN_CHECKED_SHARE)) + 1
            is_asked[batch.rows[: ends.max(initial=0)]] = True
        return is_asked

    @cached_property
    def is_counted(self) -> BoolArray:
        """Whether each row's label is among those that the noise rate is about."""
        is_counted = self._marks(())
        is_counted[self.analysis.used] = self.analysis.fitted.state.is_labeled
        return is_counted

    @cached_property
    def reached(self) -> list[IntArray]:
        """For each draw, the rows that the noise rate's interval rests on."""
        return self._reached_among(self.is_counted, _MIN_DRAWN_ANSWERS)

    @cached_property
    def random_rows(self) -> IntArray:
        """Each draw's rows up to the first that is still open."""
        done = [draw.rows[np.cumsum(self.is_open[draw.rows]) == 0] for draw in self.draws]
        return np.concatenate([np.empty(0, dtype=int), *done])

    def reached_draws(self) -> list[Draw]:
        """Return the draws as far as they show anything of all rows, labelled or not."""
        pairs = zip(self.draws, self._reached_among(~self._marks(()), 1), strict=True)
        return [Draw(rows, self.chances_of(draw)) for draw, rows in pairs if len(rows)]

    def _reached_among(self, is_counted: BoolArray, min_answers: int) -> list[IntArray]:
        """For each draw, return the rows that an interval rests on: the first so many in its order.

        Any first rows of a draw are a random sample. One of them without an answer may have been
        passed over for its label, so the interval assumes the worst of it, as it does of a row
        that the draw could not reach. The lengths are those that make it narrowest, by the rough
        width ``unknown / n + 1 / sqrt(n)`` of n rows. What the answers say plays no part.
        """
        options = [self._options(draw, is_counted, min_answers) for draw in self.draws]
        lengths = np.zeros(len(options), dtype=int)
        for index in 2 * list(reversed(range(len(options)))):
            lengths[index] = 0
            rows, unknown = options[index]
            others = sum(one[1][length] for one, length in zip(options, lengths, strict=True))
            n_rows = np.maximum(lengths.sum() + np.arange(len(rows) + 1), 1e-9)
            lengths[index] = np.argmin((others + unknown) / n_rows + 1 / np.sqrt(n_rows))
        return [rows[:length] for (rows, _), length in zip(options, lengths, strict=True)]

    def _options(
        self, draw: RecordedDraw, is_counted: BoolArray, min_answers: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the rows that count, and how many are unknown among the first 0, 1, 2 and so on.

        That is infinite where those rows are no sample: too few, or mostly without an answer.
        """
        rows = draw.rows[is_counted[draw.rows]]
        lengths = np.arange(len(rows) + 1)
        n_answered = np.append(0, np.cumsum(self.is_verified[rows]))
        is_sample = n_answered >= np.maximum(min(min_answers, len(rows)), lengths / 2)
        is_sample &= draw.is_ordered | (lengths == len(rows))
        unreachable_share = self.n_unreachable(draw, is_counted) / np.count_nonzero(is_counted)
        unknown = lengths - n_answered + lengths * unreachable_share
        return rows, np.where(is_sample | (lengths == 0), unknown, np.inf)

    def n_unreachable(self, draw: RecordedDraw, is_counted: BoolArray) -> int:
        return int(np.count_nonzero(is_counted & ~self.is_verified & (self.chances_of(draw) == 0)))

    # The state

    @cached_property
    def state(self) -> State:
        fitted, answers = self.analysis.fitted, self.evidence()
        if answers is None:
            return self.analysis.unanswered
        with execution_context(None):
            return update(fitted.state, Evidence(votes=fitted.voting, answers=answers))

    def evidence(self) -> Answers | None:
        """Return the answers as the state takes them, for the rows that were not left out."""
        analysis, used = self.analysis, self.analysis.used
        rows = np.flatnonzero(self.is_verified[used])
        if not len(rows):
            return None
        given = [self.true_labels[row] for row in used[rows].tolist()]
        draws = [
            Draw(np.searchsorted(used, reached), self.chances_of(draw)[used])
            for draw, reached in zip(self.draws, self.reached, strict=True)
            if len(reached)
        ]
        state, true_classes = analysis.fitted.state, np.full(len(used), NO_LABEL)
        answers = Answers(state.classes, true_classes, draws, is_asked=self.is_asked[used])

        if state.tags is not None:
            cells, known = np.full_like(state.tags.labels, NO_LABEL), set(analysis.names)
            cells[rows] = to_cells(given, analysis.names)
            # A new tag has no column, but makes its row wrong.
            has_new = [not known.issuperset(tags_in(label)) for label in given]
            true_classes[rows] = wrong_rows(state.tags.labels[rows], cells[rows]) | has_new
            return answers._replace(tags=cells)

        names = list(dict.fromkeys([*state.classes.tolist(), *given]))
        if len(names) > len(state.classes):
            names = [names[index] for index in np.argsort(analysis.values(names))]
        code = {name: index for index, name in enumerate(names)}
        true_classes[rows] = [code[name] for name in given]
        return answers._replace(classes=np.array(names, dtype=object))

    def is_settled(self) -> BoolArray:
        """Mark the rows that were asked about, and the copies of those that have an answer."""
        is_settled, review = self._marks(self.answers), self.state.review
        if review is not None:
            known = with_copies(review.true_classes, self.state.copies)
            is_settled[self.analysis.used[known != NO_LABEL]] = True
        return is_settled
