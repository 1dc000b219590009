"""The findings as CSV files, in which users' text can't become a formula."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from ..dataset import shorten
from ..findings import Findings

Columns = dict[str, Any]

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


def _table(columns: Columns) -> bytes:
    return _csv(chain([columns], zip(*columns.values(), strict=True)))


def _texts(values: Sequence[str] | None, rows: Sequence[int]) -> list[str] | None:
    return None if values is None else [as_inert(values[row]) for row in rows]


def _about_rows(findings: Findings, rows: Sequence[int], own: Columns) -> Columns:
    """Put a file's own columns between those that identify a row and those that show it."""
    data, numbers = findings.data, findings.data.numbers()
    texts = data.texts and [as_inert(shorten(data.texts[row], _TEXT_LENGTH)) for row in rows]
    in_spreadsheet = data.spreadsheet_rows and [data.spreadsheet_rows[row] for row in rows]
    columns = {
        "row": [numbers[row] for row in rows],
        "id": _texts(data.ids, rows),
        "given_label": _texts(findings.given, rows),
        **own,
        "source": _texts(data.sources, rows),
        "text": texts,
        "spreadsheet_row": in_spreadsheet,
    }
    return {name: values for name, values in columns.items() if values is not None}


def _suggestion_columns(findings: Findings, rows: Sequence[int]) -> Columns:
    chances = findings.error_proba[rows].tolist()
    return {
        "suggested_label": _texts(findings.suggested, rows),
        "probability": ["" if math.isnan(chance) else f"{chance:.4f}" for chance in chances],
    }


def matrix_csv(findings: Findings) -> bytes:
    names = [as_inert(name) for name in findings.summary["classes"]]
    zero = "0.000000" if len(names) <= _MAX_PADDED_CLASSES else "0"

    def as_cells(name: str, shares: np.ndarray) -> list[str]:
        cells = [zero] * len(shares)
        for index in np.flatnonzero(shares.round(6)).tolist():
            cells[index] = f"{shares[index]:.6f}"
        return [name, *cells]

    return _csv(chain([["true_class", *names]], map(as_cells, names, findings.transition)))


def issues_csv(findings: Findings) -> bytes:
    rows = findings.issues
    columns = _about_rows(findings, rows, _suggestion_columns(findings, rows))
    if findings.true_labels:
        columns["verified"] = [row in findings.true_labels for row in rows]
    return _table(columns)


def labels_csv(findings: Findings) -> bytes:
    rows = list(range(len(findings.data)))
    own = _suggestion_columns(findings, rows)
    own["verified"] = [row in findings.true_labels for row in rows]
    own["label"] = _texts(findings.best_labels(), rows)
    # Without the texts, which would be cut short, and so be no use for training.
    without_texts = replace(findings, data=replace(findings.data, texts=None))
    return _table(_about_rows(without_texts, rows, own))


def review_columns(findings: Findings, rows: Sequence[int]) -> Columns:
    own: Columns = {
        "true_label": [as_inert(findings.true_labels.get(row, "")) for row in rows],
        "review_proba": [f"{chance:.6g}" for chance in findings.chances[rows].tolist()],
    }
    return _about_rows(findings, rows, own)


def review_csv(findings: Findings) -> bytes:
    """The answers so far follow the new rows, so that one file always holds them all."""
    return _table(review_columns(findings, [*findings.sample, *findings.true_labels]))


def outliers_csv(findings: Findings) -> bytes:
    distances = [f"{distance:.3f}" for distance in findings.outliers.values()]
    return _table(_about_rows(findings, list(findings.outliers), {"distance": distances}))
