"""The answers of a live review. Each is on disk before anything else knows of it."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..answers import FINAL, UNDO, RecordedAnswer, Verdict, verdict_of
from ..categories import label_key, merge_spellings
from ..readers.tag_answers import TagSpelling
from ..record import Record, add_to_record, read_record
from ..review import Review
from ..storage import Settings
from ..tags import names_in
from ..writers.cards import given_labels


class Action(NamedTuple):
    """One answer for one row or several, or its undoing."""

    id: str
    kind: str
    reviewer: str
    rows: Sequence[int]
    label: str | None
    comment: str | None
    n_seen: int  # for a final answer: the entries of the row's history that the reviewer saw


class AnswerStore:
    """Keeps each row's verdict up to date, without the slow work that follows from the answers.

    Hold ``lock`` to use it.
    """

    def __init__(self, review: Review, path: Path, settings: Settings) -> None:
        self.analysis, self.path, self.settings = review.analysis, path, settings
        self.lock = threading.RLock()
        self.record = review.record
        self._stamp: tuple[int, int] | None = None
        self.catch_up()

    def _file_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size

    def catch_up(self) -> None:
        """Take in what another program, such as ``noisyt audit``, has added to the file."""
        if (stamp := self._file_stamp()) == self._stamp:
            return
        self.record = read_record(self.path).merged(self.record)
        self.histories = Review(self.analysis, self.record).histories
        self.verdicts: dict[int, Verdict] = {}
        self.corrected: set[int] = set()  # the rows whose answer is not their given label
        self.disputed: set[int] = set()
        for row in self.histories:
            self._judge(row)
        labels = [answer.label for answer in self.record.answers if answer.label is not None]
        names = [*labels, *self.analysis.label_codes[1], *self.analysis.names]
        self._classes = {self._key(name): name for name in dict.fromkeys(names) if name}
        data, is_exact = self.analysis.data, self.settings.exact_labels
        self._tags = data.tags and TagSpelling(data.tags, names_in(labels, data), is_exact=is_exact)
        reviewers = (answer.reviewer for answer in self.record.answers)
        self._reviewers = {label_key(name): name for name in reviewers if name}
        self._stamp = stamp

    def _judge(self, row: int) -> None:
        self.verdicts.pop(row, None)
        self.corrected.discard(row)
        self.disputed.discard(row)
        if (verdict := verdict_of(self.histories[row])) is None:
            return
        self.verdicts[row] = verdict
        given = given_labels(self.analysis, row)
        if given and verdict.label not in (None, *given):
            self.corrected.add(row)
        if verdict.is_disputed:
            self.disputed.add(row)

    def _key(self, label: str) -> str:
        return label_key(label, exact=self.settings.exact_labels)

    def _class_named(self, typed: str) -> str:
        if self._tags:
            return self._tags.label(self._tags.split(typed))
        if self._key(typed) in self._classes:
            return self._classes[self._key(typed)]
        names = merge_spellings([typed], "label", [], self.settings.unlabeled, exact=True).names
        if not names:
            raise ValueError(
                f"{typed!r:.60} means that a row has no label, so it can't be a class."
            )
        return self._classes.setdefault(self._key(typed), names[0])

    def reviewer_named(self, typed: str) -> str:
        """Ann and ann are one person."""
        return self._reviewers.setdefault(label_key(typed), typed)

    def has(self, action: Action) -> bool:
        is_undo = action.kind == UNDO
        return any(
            (one.kind == UNDO) == is_undo for row in action.rows for one in self._of(action, row)
        )

    def _of(self, action: Action, row: int) -> list[RecordedAnswer]:
        history = self.histories.get(row, [])
        return [one for one in history if (one.id, one.reviewer) == (action.id, action.reviewer)]

    def add(self, action: Action) -> None:
        """Raise a ValueError if the answer is refused, and an OSError if it can't be written."""
        rows = action.rows
        if action.kind == UNDO:
            rows = [row for row in rows if self._of(action, row)]
        if action.kind == FINAL:
            self._check_seen(action)
        label = None if action.label is None else self._class_named(action.label)
        record = self.record.with_answers(
            dict.fromkeys(rows, label),
            self.analysis.row_keys,
            action.reviewer,
            action.kind,
            action.id,
            action.comment,
        )
        new = record.answers[len(self.record.answers) :]
        self._write(Record(answers=new))
        self.record = record
        for answer in new:
            self.histories.setdefault(answer.row, []).append(answer)
            self._judge(answer.row)

    def _check_seen(self, action: Action) -> None:
        for row in action.rows:
            unseen = self.histories.get(row, [])[action.n_seen :]
            if any(answer.reviewer != action.reviewer for answer in unseen):
                raise ValueError(
                    f"Someone else has just answered row {self.analysis.data.numbers()[row]}. "
                    "Open it again to see that answer."
                )

    def add_batches(self, record: Record) -> None:
        """Keep a record's new draws, batches and tests."""
        self.catch_up()
        new = record.beyond(self.record)
        self._write(new)
        self.record = self.record.adding(new.draws, new.batches, new.tests)

    def _write(self, new: Record) -> None:
        if any(new.sizes):
            add_to_record(self.path, new)
            self._stamp = self._file_stamp()
