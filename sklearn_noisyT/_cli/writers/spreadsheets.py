"""The findings as CSV files, in which users' text can't become a formula."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..analysis import Findings
from ..dataset import Dataset, shorten

_TEXT_LENGTH = 1000
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")
# Where Excel expects semicolons, it starts a cell after each one, inside quotation marks too.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[=+@＝＋－＠-])|^(?=[\t\r\n])")


def _as_inert(cell: Any) -> Any:
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    return _FORMULA.sub("'", cell)


def _csv(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_inert, row) for row in rows)
    # Without the byte-order mark, Excel garbles anything but ASCII.
    encoding = "utf-8" if text.getvalue().isascii() else "utf-8-sig"
    return text.getvalue().encode(encoding, errors="backslashreplace")


def matrix_csv(findings: Findings) -> bytes:
    names, T = findings.summary["classes"], findings.summary["transition_matrix"]
    rows = [[name, *(f"{p:.6f}" for p in row)] for name, row in zip(names, T, strict=True)]
    return _csv([["true_class", *names], *rows])


def issues_csv(findings: Findings, data: Dataset) -> bytes:
    issues = findings.issues

    def of_issues(values: Sequence[Any] | None) -> list[Any] | None:
        return None if values is None else [values[issue.row] for issue in issues]

    texts = of_issues(data.texts)
    columns: dict[str, Any] = {
        "row": [issue.row for issue in issues],
        "id": of_issues(data.ids),
        "given_label": [issue.given for issue in issues],
        "suggested_label": [issue.suggested for issue in issues],
        "probability": [f"{issue.probability:.4f}" for issue in issues],
        "source": of_issues(data.sources),
        "text": texts and [shorten(text, _TEXT_LENGTH) for text in texts],
        "spreadsheet_row": of_issues(data.spreadsheet_rows),
    }
    columns = {name: values for name, values in columns.items() if values is not None}
    return _csv([list(columns), *zip(*columns.values(), strict=True)])
