"""The findings as one self-contained web page."""

import base64
import hashlib
import io
import json
import re
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from ..._utils.typing import FloatArray
from ...embedding._images import open_image
from ..dataset import Dataset, counted, shorten
from ..findings import Findings, count_flips, largest_cells
from .chart import chart
from .spreadsheets import as_cells, as_inert, review_table
from .wording import basis, changes, errors_left, given_noise, headline, percent, target

_REVIEW_PICTURE, _REVIEW_TEXT_LENGTH = 320, 3000
_N_ISSUES = 100
_N_OUTLIERS = _N_DUPLICATES = 12
_TABLE_CLASSES = 15  # beyond this many, a table of the whole matrix outgrows the page
_MAP_CELLS = 5000
_THUMBNAIL = 160
_TEXT_LENGTH = 400
_WORD_END = re.compile(r"(?<=[ _/.:,;|>])(?=.)|(?<=[a-z])(?=[A-Z][a-z])")


def _thumbnail(picture: Any, row: int, size: int) -> str | None:
    try:
        image = open_image(picture, row, draft=size).copy()
    except ValueError:  # as the file may be gone when an audit is loaded
        return None
    image.thumbnail((size, size))
    content = io.BytesIO()
    # The pixels alone: a photograph's metadata may say where it was taken.
    image.info.clear()
    kind = "png" if max(image.size) <= 64 else "jpeg"  # whose blocks would show when enlarged
    image.save(content, kind, quality=80)
    return f"data:image/{kind};base64," + base64.b64encode(content.getvalue()).decode()


def _as_shown(cell: Any) -> str:
    if pd.isna(cell):
        return "–"
    if isinstance(cell, float):
        return f"{cell:.0f}" if abs(cell) >= 1e5 else f"{cell:.5g}"
    return shorten(str(cell).removesuffix(" 00:00:00"), 100)


def cells_of(data: Dataset, rows: list[int]) -> list[list[tuple[str, str]]]:
    """Return the first named features of each row. An embedding has none."""
    if not isinstance(data.features, pd.DataFrame):
        return [[] for _ in rows]
    names, values = list(data.features), data.features.iloc[rows].to_numpy(dtype=object)
    return [list(zip(names, map(_as_shown, row), strict=True)) for row in values]


def describe_row(findings: Findings, row: int, *, size: int, length: int) -> dict[str, Any]:
    """``size`` bounds the picture's sides, and ``length`` the text."""
    data = findings.data
    return {
        "row": (data.spreadsheet_rows or data.numbers())[row],
        "given": findings.given[row],
        "id": data.ids and shorten(data.ids[row], length),
        "source": data.sources and shorten(data.sources[row], length),
        "text": data.texts and shorten(data.texts[row], length),
        "thumbnail": data.images and _thumbnail(data.images[row], row, size),
    }


def review_form(findings: Findings, rows: list[int], origin: str) -> dict[str, Any]:
    """No row has a suggestion, which would sway the answers and show which rows are random."""
    columns = as_cells(review_table(findings, rows))
    records = [list(map(str, record)) for record in zip(*columns.values(), strict=True)]
    classes = findings.summary["classes"]
    items = [
        {
            **describe_row(findings, row, size=_REVIEW_PICTURE, length=_REVIEW_TEXT_LENGTH),
            "cells": cells,
        }
        for row, cells in zip(rows, cells_of(findings.data, rows), strict=True)
    ]
    return {
        # Progress is stored under these: which labels were audited, and which rows are asked.
        "origin": origin[:16],
        "key": hashlib.sha256(json.dumps([records, classes]).encode()).hexdigest()[:16],
        "classes": classes,
        "savedClasses": [as_inert(name) for name in classes],
        "header": list(columns),
        "records": records,  # of the items, and then of the earlier answers
        "items": items,
    }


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
            describe(row) for pair in findings.duplicates[:_N_DUPLICATES].tolist() for row in pair
        ],
    }


def render_report(
    findings: Findings, summary: dict[str, Any], batch: list[int], origin: str
) -> bytes:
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
    listed = findings.open_issues()[:_N_ISSUES].tolist()
    page = environment.get_template("report.html").render(
        summary,
        **_matrix(findings),
        **_lists(findings, listed),
        style=style,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        form=review_form(findings, batch, origin),
        chart=chart(summary),
        headline=headline(summary),
        errors_left_text=errors_left(summary),
        target=target(summary),
        given_noise=given_noise(summary),
        basis=basis(summary),
        changes=changes(summary),
        has_spreadsheet_rows=bool(findings.data.spreadsheet_rows),
    )
    return page.encode(errors="backslashreplace")
