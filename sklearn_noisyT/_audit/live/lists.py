"""The rows that the live page lists: answers, suggested changes, outliers and duplicates."""

from collections import defaultdict
from collections.abc import Callable

from ..analysis import Analysis
from ..answers import Verdict
from ..writers.cards import given_labels
from .session import Session
from .store import AnswerStore

Change = tuple[tuple[str, ...], str]  # the given labels, and the suggested one


def _mentions(analysis: Analysis, row: int, verdict: Verdict, query: str) -> bool:
    data = analysis.data
    texts = [data.ids and data.ids[row], data.texts and data.texts[row], data.labels[row]]
    texts += [text for one in verdict.standing for text in (one.label, one.reviewer, one.comment)]
    texts += [cell for _, cell in data.cells.of_row(row)] if data.cells else []
    return any(query in text.casefold() for text in texts if text)


def _row_numbered(analysis: Analysis, query: str) -> list[int]:
    numbers = analysis.data.numbers()
    is_number = query.isdecimal() and len(query) < 10 and int(query) in numbers
    return [numbers.index(int(query))] if is_number else []


def find_answers(store: AnswerStore, kind: str, reviewer: str, query: str) -> list[int]:
    """Return answered rows, the latest first. A row's number finds it even without an answer."""
    with store.lock:
        verdicts, corrected = dict(store.verdicts), set(store.corrected)
        reviewer = store.reviewer_named(reviewer)
    tests: dict[str, Callable[[int, Verdict], bool]] = {
        "all": lambda row, verdict: True,
        "mine": lambda row, verdict: any(one.reviewer == reviewer for one in verdict.standing),
        "corrected": lambda row, verdict: row in corrected,
        "unknown": lambda row, verdict: verdict.label is None and not verdict.is_disputed,
        "commented": lambda row, verdict: any(one.comment for one in verdict.standing),
        "disputed": lambda row, verdict: verdict.is_disputed,
    }
    if kind not in tests:
        raise ValueError(f"There is no list {kind!r:.60}.")
    rows = [row for row, verdict in verdicts.items() if tests[kind](row, verdict)]
    rows.sort(key=lambda row: verdicts[row].standing[-1].time, reverse=True)
    if not (query := query.strip().casefold()):
        return rows
    rows = [row for row in rows if _mentions(store.analysis, row, verdicts[row], query)]
    return list(dict.fromkeys([*_row_numbered(store.analysis, query), *rows]))


def suggested_changes(session: Session) -> dict[Change, list[int]]:
    """Return each change's rows, the surest first, and the change with the most rows first."""
    findings, reserved = session.findings, session.reserved()
    changes = defaultdict(list)
    for row in findings.open_issues().tolist():
        given, suggested = given_labels(findings.review.analysis, row), findings.suggested[row]
        if row not in reserved and given != [suggested]:
            changes[tuple(given), suggested].append(row)
    return dict(sorted(changes.items(), key=lambda change: -len(change[1])))
