"""The findings as one self-contained web page."""

import base64
import hashlib
import re
from typing import Any

import jinja2
import numpy as np

from ..._utils.typing import FloatArray
from ..dataset import counted, shorten
from ..findings import Findings
from ..summary import count_flips, largest_cells
from .review_form import review_form
from .rows import describe_row
from .wording import basis, headline, noun, percent, range_name

_N_ISSUES = 100
_N_OUTLIERS = _N_DUPLICATES = 12
_TABLE_CLASSES = 15  # beyond this many, a table of the whole matrix outgrows the page
_MAP_CELLS = 5000
_THUMBNAIL = 160
_TEXT_LENGTH = 400
_WORD_END = re.compile(r"(?<=[ _/.:,;|>])(?=.)|(?<=[a-z])(?=[A-Z][a-z])")


def _most_confused(flips: FloatArray) -> list[int]:
    """Choose classes by whole pairs, so that the table shows where their labels go."""
    if len(flips) <= _TABLE_CLASSES:
        return list(range(len(flips)))
    chosen: set[int] = set()
    for cell in largest_cells(flips, flips.max() / 1000, _MAP_CELLS):
        if len(chosen | set(cell)) > _TABLE_CLASSES:
            break
        chosen |= set(cell)
    return sorted(chosen or range(_TABLE_CLASSES))


def _matrix(findings: Findings) -> dict[str, Any]:
    summary, T = findings.summary, findings.transition
    sizes = np.array(summary["class_prior"]) * sum(summary["class_counts"])
    in_table = _most_confused(count_flips(T, sizes))
    by_class = [
        {"name": summary["classes"][i], "n_labels": round(sizes[i]), "noise_rate": 1 - T[i, i]}
        for i in np.argsort(np.diag(T), kind="stable")
    ]
    return {
        "T": T,
        "in_table": in_table,
        "map_cells": largest_cells(T, 0.005, _MAP_CELLS) if len(in_table) < len(T) else [],
        # Flips are shaded against the largest, but not so that a trace of noise looks alarming.
        "full_shade": max(count_flips(T, np.ones(len(T))).max(), 0.2),
        "by_class": by_class,
    }


def _lists(findings: Findings, listed: list[int]) -> dict[str, Any]:
    def describe(row: int, **more: Any) -> dict[str, Any]:
        return describe_row(findings, row, size=_THUMBNAIL, length=_TEXT_LENGTH) | more

    outliers = list(findings.outliers.items())[:_N_OUTLIERS]
    return {
        "issues": [
            describe(row, suggested=findings.suggested[row], probability=findings.error_proba[row])
            for row in listed
        ],
        "n_open_issues": len(findings.open_issues()),
        "outliers": [describe(row, distance=distance) for row, distance in outliers],
        "duplicates": [
            describe(row) for pair in findings.duplicates[:_N_DUPLICATES] for row in pair
        ],
    }


def render_report(findings: Findings, origin: str) -> bytes:
    loader = jinja2.PackageLoader(__package__, "page")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent, counted=counted, shorten=shorten, words=_WORD_END.split
    )
    script, style = (
        loader.get_source(environment, name)[0] for name in ("review.js", "report.css")
    )
    summary, listed = findings.summary, findings.open_issues()[:_N_ISSUES]
    page = environment.get_template("report.html").render(
        summary,
        **_matrix(findings),
        **_lists(findings, listed),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        form=review_form(findings, listed, origin),
        n_sample=len(findings.sample),
        headline=headline(summary),
        noun=noun(summary),
        range_name=range_name(summary),
        basis=basis(summary),
        has_spreadsheet_rows=bool(findings.data.spreadsheet_rows),
    )
    return page.encode(errors="backslashreplace")
