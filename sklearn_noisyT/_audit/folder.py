"""An audit's folder: going on from its record, and writing all its files."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from .._stored.audit_folder import read_first_folder
from .._utils.files import draft_folder
from . import storage
from .dataset import (
    CLEANED,
    DUPLICATES,
    FREE_NAMES,
    ISSUES,
    LABELS,
    MATRIX,
    MOVES,
    OUTLIERS,
    RECORD,
    REPORT,
    REVIEW,
    STATE,
    TASK_CONFIG,
    TASKS,
    Dataset,
)
from .findings import Findings
from .record import Record, add_to_record, read_record
from .review import Review
from .tags import names_in
from .writers import label_studio, spreadsheets
from .writers.copies import copy_name, write_copy
from .writers.moves import moves_table
from .writers.outputs import (
    Destination,
    aside_name,
    choose_names,
    draft_state,
    edited_issues,
    has_same_origin,
    write_results,
)
from .writers.report import batch_pictures, render_report

_MAX_LOST_SHARE = 0.1  # of a record's answers, if it is to be about data from elsewhere


def default_folder(name: str) -> Path:
    """For a review that was given none. The same data leads to the same one, and so goes on."""
    return Path(f"{name}-audit")


def recorded_classes(folder: Path, data: Dataset) -> list[str]:
    """A file may carry along a class or a tag that an earlier answer has added."""
    return sorted(names_in((one.label for one in read_record(folder / RECORD).answers), data))


def _is_about(record: Record, review: Review, destination: Destination) -> bool:
    """Whether a folder's record is about these labels, which may have moved or grown since."""
    applied = Review(review.analysis, record)
    if has_same_origin(destination) or applied.draws:
        return True
    # Labels of another kind can agree by chance, so an answer may be lost only with its row.
    n_before = max((len(draw.chances) for draw in record.draws), default=0)
    n_removed = max(n_before - len(review.analysis.data), 0)
    return applied.n_unmatched <= min(n_removed, _MAX_LOST_SHARE * len(applied.answers))


def continue_record(review: Review, destination: Destination) -> Review:
    """Take in the folder's draws and answers. Return the same review if there is nothing new."""
    record = read_record(destination.out / RECORD)
    if not (record.draws or record.answers or review.record.draws or review.record.answers):
        first = read_first_folder(destination.out)
        record = storage.first_record(first, has_own_state=False) if first else record
    if not _is_about(record, review, destination):
        return review
    merged = record.merged(review.record)
    return review if merged.sizes == review.record.sizes else Review(review.analysis, merged)


def _draft_copy(findings: Findings, drafts: Path, notes: list[str]) -> Path | None:
    """Write the user's table with its new column. The other results don't depend on that."""
    if (original := findings.data.original) is None:
        return None
    name, draft = Path(original.path).name, drafts / copy_name(original)
    if not all(part.is_unchanged() for part in original.parts):
        notes.append(
            f"{name} has moved or changed since it was read, so there is no copy of it with these "
            "labels. For one, audit it again into this folder."
        )
        return None
    try:
        write_copy(findings, draft)
    except OSError:
        raise
    except Exception as error:  # of which each format's library has its own
        notes.append(f"There is no copy of {name} with the cleaned labels: {error}")
        return None
    return draft


def write_folder(
    findings: Findings, batch: list[int], settings: storage.Settings, destination: Destination
) -> dict[str, Any]:
    """Return the summary as it was written, with the files' names and any notes about them."""
    destination.out.mkdir(parents=True, exist_ok=True)
    assert destination.origin is not None
    analysis = findings.review.analysis
    write_state = partial(storage.write_analysis, analysis, settings, destination.origin)
    # The state holds the data. While that goes to the disk, the other files are made.
    with draft_folder(destination.out) as drafts, ThreadPoolExecutor(1) as writer:
        state = writer.submit(draft_state, write_state, drafts / STATE)
        notes = list(findings.summary["notes"])
        copy = _draft_copy(findings, drafts, notes)
        return _write_files(findings, batch, destination, state, copy, notes)


def _write_files(
    findings: Findings,
    batch: list[int],
    destination: Destination,
    state: Future[Path],
    copy: Path | None,
    notes: list[str],
) -> dict[str, Any]:
    review, origin, out = findings.review, destination.origin, destination.out
    assert origin is not None
    review_table = spreadsheets.review_table(findings, batch, findings.true_labels)
    review_csv = spreadsheets.table_csv(review_table)
    numbers = findings.data.numbers()
    recorded = {
        (str(numbers[row]), spreadsheets.as_inert(answer.label))
        for row, history in review.histories.items()
        for answer in history
        if answer.label
    }
    usual = [*FREE_NAMES, *([] if findings.data.class_depths is None else [MOVES])]
    wanted = {name: name for name in usual} | ({CLEANED: copy.name} if copy else {})
    names = choose_names(destination, wanted, recorded, notes)
    record = out / RECORD
    is_other = record.exists() and not _is_about(read_record(record), review, destination)
    if is_other:
        notes.append(
            f"The folder's record is about other labels, and was kept as {aside_name(out)}."
        )
    edited = edited_issues(destination, notes)
    summary = findings.summary | {"notes": notes, "files": names}
    pictures = batch_pictures(findings.data, batch)
    files = {
        **edited,
        MATRIX: spreadsheets.matrix_csv(findings),
        ISSUES: spreadsheets.table_csv(spreadsheets.issues_table(findings)),
        names[LABELS]: spreadsheets.table_csv(spreadsheets.labels_table(findings)),
        names[REVIEW]: review_csv,
        names[OUTLIERS]: spreadsheets.table_csv(spreadsheets.outliers_table(findings)),
        names[DUPLICATES]: spreadsheets.table_csv(spreadsheets.duplicates_table(findings)),
        names[TASKS]: label_studio.tasks_json(findings, batch, pictures),
        names[TASK_CONFIG]: label_studio.config_xml(findings),
        REPORT: render_report(findings, summary, batch, origin, pictures),
    }
    if MOVES in names:
        files[names[MOVES]] = spreadsheets.table_csv(moves_table(findings))

    # The record comes first, so that no file ever shows a draw or an answer that it lacks.
    if is_other:
        record.rename(out / aside_name(out))
    add_to_record(record, review.record)
    finished = {STATE: state.result()} | ({names[CLEANED]: copy} if copy else {})
    write_results(destination, summary, files, finished)
    return summary
