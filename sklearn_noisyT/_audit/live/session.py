"""A live review: answers are recorded at once, and the audit follows them in the background."""

import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..answers import ACCEPTED
from ..batches import next_batch
from ..dataset import RECORD, counted
from ..findings import Findings
from ..review import Review
from .assignments import SECOND_SHARE, Assignments
from .panel import render_panel
from .store import Action, AnswerStore

if TYPE_CHECKING:
    from ..audit import Audit

# A new batch is made when so few rows wait, and has up to so many. The figures of cleaning were
# measured with batches of this size.
FEW_WAITING, BATCH_SIZE = 15, 50
# An update is followed by a pause of its own length, or of so many seconds, in which requests have
# the interpreter to themselves. Without answers, the record is looked at this often.
MIN_PAUSE, IDLE_PAUSE = 0.1, 1.0
# Writing the result files takes at most this share of the time, and waits so many seconds.
SAVING_SHARE, MIN_SAVING_PAUSE = 0.02, 5.0
OLD_FILES = "The answers are recorded, but the result files are old"


class Session:
    """Only ``update`` and ``save`` use the audit. Requests read ``findings``, which is replaced."""

    def __init__(self, audit: "Audit", folder: Path, *, overwrite: bool) -> None:
        self._audit, self.folder, self._overwrite = audit, folder, overwrite
        review = audit._review
        # A browser keeps its unsent answers under this.
        self.identity = f"{audit._origin[:16]}{review.analysis.rows_digest[:16]}"
        self.store = AnswerStore(review, folder / RECORD, audit._settings)
        is_double = review.generator("second reviewer").random(len(review.is_open)) < SECOND_SHARE
        self.assignments = Assignments(self.store, is_double)
        self.problems: dict[str, str] = {}  # by the step that failed
        self.stopped = threading.Event()
        self._wake, self._audit_lock = threading.Event(), threading.RLock()
        self._is_saved, self._next_saving = True, time.monotonic() + MIN_SAVING_PAUSE
        self._updated: Findings | None = None  # those for which the need of a batch was last judged
        self._publish()
        self.update()

    # What requests call. These never wait for an update.

    def answer(self, action: Action) -> str | None:
        """Record an action once, however often it comes. Return any remark for the reviewer."""
        with self.store.lock:
            self.store.catch_up()
            action = action._replace(reviewer=self.store.reviewer_named(action.reviewer))
            if self.store.has(action):
                return None
            left_out = self.reserved() & set(action.rows) if action.kind == ACCEPTED else set()
            self.store.add(action._replace(rows=[r for r in action.rows if r not in left_out]))
        self._wake.set()
        if not left_out:
            return None
        return f"Left out {counted(len(left_out), 'row')} that the review has reached meanwhile."

    def rows_for(self, reviewer: str, shown: Sequence[int], n_more: int) -> list[int]:
        with self.store.lock:
            rows = self.assignments.rows_for(self.store.reviewer_named(reviewer), shown, n_more)
            if self.assignments.batch and len(self.assignments.waiting()) < FEW_WAITING:
                self._wake.set()
        return rows

    def reserved(self) -> set[int]:
        """Return the rows for which no suggestion may be shown, as they are answered or asked."""
        with self.store.lock:
            rows = {*self.store.verdicts, *self.assignments.batch, *self.assignments.held()}
            draws = self.store.record.draws
        return rows.union(*(draw.rows.tolist() for draw in draws))

    def status(self) -> dict[str, Any]:
        with self.store.lock:
            return {
                "nAnswers": len(self.store.verdicts),
                "nErrors": len(self.store.corrected),
                "nDisputed": len(self.store.disputed),
                "present": self.assignments.present(),
                "isDone": not self.assignments.batch,
                "problem": " ".join(dict(self.problems).values()),
            }

    # The slow work

    def update(self) -> Findings:
        """Bring the audit up to the record, and make a new batch if one is needed."""
        audit, assignments = self._audit, self.assignments
        with self._audit_lock:
            with self.store.lock:
                self.store.catch_up()
                record = self.store.record
                n_held, n_waiting = len(assignments.held()), len(assignments.waiting())
            if record.sizes != audit._review.record.sizes:
                audit._show(Review(self.store.analysis, record))
                self._is_saved = False
            is_supplied = n_waiting >= FEW_WAITING or not assignments.batch
            if is_supplied and self._updated is audit._findings:
                return self.findings

            # The batch is likely to have the rows that reviewers hold, so it is longer by those.
            progress, rows = next_batch(
                audit._findings.progress, n_held + BATCH_SIZE, n_held + 2 * FEW_WAITING
            )
            is_needed = n_waiting < FEW_WAITING or not rows
            if is_needed:
                with self.store.lock:
                    self.store.add_batches(progress.review.record)
                audit._findings.progress = progress
            # A page that hears of the end must get the figures of the end.
            if self.findings is not audit._findings:
                self._publish()
            if is_needed:
                with self.store.lock:
                    assignments.batch = rows
            self._updated = audit._findings
            return self.findings

    def _publish(self) -> None:
        findings = self._audit._findings
        self.panel, self.findings = render_panel(findings), findings

    def set_target(self, max_error: float | None) -> None:
        with self._audit_lock:
            self._audit._set_target(max_error)
            self._is_saved = False
            self.update()
            self._next_saving = 0.0  # as the target is not in the record

    def save(self) -> None:
        """Write the result files, unless they have all answers."""
        with self._audit_lock:
            if self._is_saved:
                return
            start = time.monotonic()
            try:
                self._audit.save(self.folder, overwrite=self._overwrite)
                self._is_saved = True
            finally:
                pause = max((time.monotonic() - start) / SAVING_SHARE, MIN_SAVING_PAUSE)
                self._next_saving = time.monotonic() + pause

    def keep_up(self) -> None:
        """Run until the review stops. A failure is shown, and answers are still recorded."""
        while not self.stopped.is_set():
            self._wake.wait(IDLE_PAUSE)
            self._wake.clear()
            start, was_done = time.monotonic(), not self.assignments.batch
            self._attempt(self.update, "The figures are behind the answers")
            pause = max(time.monotonic() - start, MIN_PAUSE)
            has_just_ended = not (was_done or self.assignments.batch)
            if has_just_ended or time.monotonic() > self._next_saving:
                self._attempt(self.save, OLD_FILES)
            self.stopped.wait(pause)

    def _attempt(self, step: Callable[[], object], failure: str) -> None:
        try:
            step()
            self.problems.pop(failure, None)
        except Exception as error:
            self.problems[failure] = f"{failure}: {error}"
