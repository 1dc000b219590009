"""Which of a row's answers count, when people change them, undo them and disagree."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from scipy.stats import binomtest

from .._model.intervals import CONFIDENCE
from .._utils.messages import first_few
from .dataset import counted

# The kinds of an answer. Records hold these values.
FINAL = "final"  # It replaces all earlier answers for its row.
OWN = "own"  # It was given without seeing others' answers, and replaces only its reviewer's.
ACCEPTED = "accepted"  # As OWN, but our suggestion was in view.
UNDO = "undo"  # It takes back the answer that has its id.


class RecordedAnswer(NamedTuple):
    time: str
    reviewer: str | None
    row: int
    row_key: int
    label: str | None
    kind: str = FINAL
    id: str | None = None  # given by a page, so that an answer that is sent twice counts once
    comment: str | None = None


History = Sequence[RecordedAnswer]  # all entries for one row, oldest first


class Verdict(NamedTuple):
    """What the answers for one row come to."""

    label: str | None  # None if nobody could tell, or if the reviewers disagree
    is_disputed: bool
    standing: list[RecordedAnswer]  # the answers that count, oldest first


def not_undone(history: History) -> list[RecordedAnswer]:
    undone = {answer.id for answer in history if answer.kind == UNDO}
    return [answer for answer in history if answer.id not in undone]


def verdict_of(history: History) -> Verdict | None:
    """Return None if no answer counts. A class prevails over another reviewer's "can't tell"."""
    standing: list[RecordedAnswer] = []
    for answer in not_undone(history):
        others = [one for one in standing if one.reviewer != answer.reviewer]
        standing = [answer] if answer.kind == FINAL else [*others, answer]
    if not standing:
        return None
    labels = {answer.label for answer in standing} - {None}
    is_disputed = len(labels) > 1
    return Verdict(labels.pop() if len(labels) == 1 else None, is_disputed, standing)


def overruled(
    verdict: Verdict | None, label: str | None, reviewer: str | None
) -> list[RecordedAnswer]:
    """Return the other reviewers' classes that a final answer would replace."""
    return [
        answer
        for answer in (verdict.standing if verdict else [])
        if answer.reviewer not in (None, reviewer) and answer.label not in (None, label)
    ]


def describe_overruled(answers: Sequence[RecordedAnswer]) -> str:
    names = first_few(list(dict.fromkeys(answer.reviewer for answer in answers)))
    return f"{counted(len(answers), 'earlier answer')}, from {names}"


def agreement(histories: Iterable[History]) -> dict[str, Any] | None:
    """Compare the classes that reviewers gave independently, so settling changes nothing here."""
    n_rows = n_agreed = 0
    for history in histories:
        own = {one.reviewer: one.label for one in not_undone(history) if one.kind != FINAL}
        labels = [label for label in own.values() if label is not None]
        if len(labels) > 1:
            n_rows += 1
            n_agreed += len(set(labels)) == 1
    if not n_rows:
        return None
    low, high = binomtest(n_agreed, n_rows).proportion_ci(CONFIDENCE)
    share_range = [round(float(low), 6), round(float(high), 6)]
    return {"n_rows": n_rows, "n_agreed": n_agreed, "share_range": share_range}
