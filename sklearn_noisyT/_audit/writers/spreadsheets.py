"""The findings as tables, and those as CSV files in which users' text can't become a formula."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from ..._utils.typing import IntArray
from ..dataset import shorten
from ..findings import Findings
from ..tag_findings import TagFindings
from ..tags import tag_label

Columns = dict[str, Any]

LABEL_COLUMNS = (
    "given_label",
    "suggested_label",
    "label",
    "true_label",
    "other_label",
    "add",
    "remove",
)
_TEXT_COLUMNS = (*LABEL_COLUMNS, "id", "source", "text", "comment", "split", "from", "to")
_NUMBER_FORMATS = {"probability": ".4f", "distance": ".3f"}

_TEXT_LENGTH = 1000
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")
# Where Excel expects semicolons, it starts a cell after each one, inside quotation marks too.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[=+@＝＋－＠-])|^(?=[\t\r\n])")
_MAX_PADDED_CLASSES = 1000  # with more, nearly all of the matrix is zeros


@lru_cache(maxsize=2**16)
def as_inert(text: str) -> str:
    return text if _NUMBER.fullmatch(text) else _FORMULA.sub("'", text)


def _csv(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    # Without the byte-order mark, Excel garbles anything but ASCII.
    encoding = "utf-8" if text.getvalue().isascii() else "utf-8-sig"
    return text.getvalue().encode(encoding, errors="backslashreplace")


def _rates_csv(tags: list[dict[str, Any]]) -> bytes:
    rates = ("missing_rate", "spurious_rate")
    header = ["tag", *(rate + end for rate in rates for end in ("", "_low", "_high"))]

    def as_row(tag: dict[str, Any]) -> list[str]:
        figures = [figure for rate in rates for figure in (tag[rate], *tag[f"{rate}_range"])]
        return [as_inert(tag["name"]), *(f"{figure:.6f}" for figure in figures)]

    return _csv(chain([header], map(as_row, tags)))


def matrix_csv(findings: Findings) -> bytes:
    if findings.summary["has_tags"]:
        return _rates_csv(findings.summary["tags"])
    names = [as_inert(name) for name in findings.summary["classes"]]
    zero = "0.000000" if len(names) <= _MAX_PADDED_CLASSES else "0"

    def as_row(name: str, shares: np.ndarray) -> list[str]:
        cells = [zero] * len(shares)
        for index in np.flatnonzero(shares.round(6)).tolist():
            cells[index] = f"{shares[index]:.6f}"
        return [name, *cells]

    return _csv(chain([["true_class", *names]], map(as_row, names, findings.transition)))


def as_cells(columns: Columns) -> Columns:
    """Spell each value as a CSV file has it."""
    cells = dict(columns)
    for name, values in columns.items():
        if name in _TEXT_COLUMNS:
            cells[name] = list(map(as_inert, values))
        elif form := _NUMBER_FORMATS.get(name):
            cells[name] = ["" if math.isnan(x) else format(x, form) for x in values.tolist()]
    return cells


def table_csv(columns: Columns) -> bytes:
    return _csv(chain([columns], zip(*as_cells(columns).values(), strict=True)))


def _about_rows(
    findings: Findings, rows: IntArray, own: Columns, *, has_text: bool = True
) -> Columns:
    """Put a table's own columns between those that identify a row and those that show it."""
    data, positions = findings.data, rows.tolist()

    def select(values: Sequence[Any] | None) -> list[Any] | None:
        return [values[row] for row in positions] if values else None

    texts = select(data.texts) if has_text else None
    columns = {
        "row": select(data.numbers()),
        "id": select(data.ids),
        "given_label": findings.given[rows],
        **own,
        "split": select(data.splits),
        "source": select(data.sources),
        "text": texts and [shorten(text, _TEXT_LENGTH) for text in texts],
        "spreadsheet_row": select(data.spreadsheet_rows),
    }
    return {name: values for name, values in columns.items() if values is not None}


def _suggestions(findings: Findings, rows: IntArray) -> Columns:
    return {"suggested_label": findings.suggested[rows], "probability": findings.error_proba[rows]}


def issues_table(findings: Findings) -> Columns:
    own = _suggestions(findings, findings.issues)
    if isinstance(findings, TagFindings):
        changes = [findings.changes(row) for row in findings.issues.tolist()]
        own["add"] = [tag_label(added) for added, _ in changes]
        own["remove"] = [tag_label(removed) for _, removed in changes]
    columns = _about_rows(findings, findings.issues, own)
    if findings.true_labels:
        columns["verified"] = findings.review.is_verified[findings.issues]
    return columns


def labels_table(findings: Findings) -> Columns:
    rows = np.arange(len(findings.data))
    own = {"verified": findings.review.is_verified, "label": findings.best_labels()}
    comments = {
        row: "\n".join(answer.comment for answer in verdict.standing if answer.comment)
        for row, verdict in findings.review.verdicts.items()
    }
    if any(comments.values()):
        own["comment"] = np.array([comments.get(row, "") for row in rows.tolist()], dtype=object)
    # Without the texts, which would be cut short, and so be no use for training.
    return _about_rows(findings, rows, _suggestions(findings, rows) | own, has_text=False)


def review_table(findings: Findings, asked: Sequence[int], answered: Iterable[int]) -> Columns:
    """The answers so far follow the rows that are asked, so that one file always holds them all."""
    rows = np.array([*asked, *answered], dtype=int)
    own = {"true_label": [findings.true_labels.get(row, "") for row in rows.tolist()]}
    return _about_rows(findings, rows, own)


def outliers_table(findings: Findings) -> Columns:
    rows, distances = np.array([*findings.outliers], int), np.array([*findings.outliers.values()])
    return _about_rows(findings, rows, {"distance": distances})


def duplicates_table(findings: Findings) -> Columns:
    members, numbers = findings.review.analysis.duplicates.members, findings.data.numbers()
    own = {
        "set": members.set.to_numpy(),
        "match": members.match.to_numpy(dtype=object),
        "other_row": [numbers[row] for row in members.other_row.tolist()],
        "other_label": findings.given[members.other_row.to_numpy()],
    }
    if findings.data.splits:
        own["spans_splits"] = members.spans_splits.to_numpy()
    return _about_rows(findings, members.row.to_numpy(), own)
