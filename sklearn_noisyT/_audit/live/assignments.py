"""Which reviewer gets which rows."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..._utils.typing import BoolArray
from ..answers import FINAL
from .store import AnswerStore

# This share of the answered rows goes to a second reviewer, if there is one. By judgement: a review
# of 500 rows then shows the agreement to about ten points.
SECOND_SHARE = 0.1
# Such rows take at most one in so many of a reviewer's, so a newcomer does not begin with them all.
SECOND_SPACING = 5
# The rows of a page that has been silent for so many seconds go to others.
SILENCE = 30.0


@dataclass
class _Reviewer:
    rows: list[int] = field(default_factory=list)
    last_seen: float = 0.0
    n_since_second: int = 0


class Assignments:
    """Hands out the rows of a batch in its order. Hold the store's lock to use it."""

    def __init__(self, store: AnswerStore, is_double: BoolArray) -> None:
        self.store, self.is_double = store, is_double
        self.batch: list[int] = []  # empty once the work is done
        self._reviewers: dict[str, _Reviewer] = {}

    def present(self) -> list[str]:
        now, reviewers = time.monotonic(), self._reviewers
        self._reviewers = {n: one for n, one in reviewers.items() if now - one.last_seen < SILENCE}
        return list(self._reviewers)

    def held(self, but_by: str | None = None) -> set[int]:
        names = [name for name in self.present() if name != but_by]
        return {row for name in names for row in self._reviewers[name].rows}

    def waiting(self) -> list[int]:
        """Return the batch's rows that nobody has answered or holds."""
        held = self.held()
        return [row for row in self.batch if row not in self.store.verdicts and row not in held]

    def _needs(self, row: int, name: str) -> bool:
        if (verdict := self.store.verdicts.get(row)) is None:
            return True
        first, *others = verdict.standing
        is_alone = not others and first.kind != FINAL and first.label is not None
        return bool(self.is_double[row]) and is_alone and first.reviewer != name

    def _seconds(self, name: str) -> Iterator[int]:
        held = self.held()
        rows = (row for row in reversed(self.store.verdicts) if self.is_double[row])
        return (row for row in rows if row not in held and self._needs(row, name))

    def rows_for(self, name: str, shown: Sequence[int], n_more: int) -> list[int]:
        """Return a reviewer's rows: those on the page that are still wanted, and ``n_more``."""
        taken = self.held(but_by=name)
        reviewer = self._reviewers.setdefault(name, _Reviewer())
        reviewer.last_seen = time.monotonic()
        rows = dict.fromkeys([*reviewer.rows, *shown] if self.batch else [])
        reviewer.rows = [row for row in rows if row not in taken and self._needs(row, name)]

        n_missing = n_more - len(set(reviewer.rows) - set(shown)) if self.batch else 0
        waiting, seconds = iter(self.waiting()), self._seconds(name)
        for _ in range(n_missing):
            reviewer.n_since_second += 1
            row = next(seconds, None) if reviewer.n_since_second >= SECOND_SPACING else None
            if row is not None:
                reviewer.n_since_second = 0
            elif (row := next(waiting, None)) is None:
                break
            reviewer.rows.append(row)
        return list(reviewer.rows)
