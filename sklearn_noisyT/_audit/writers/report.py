"""The findings as one self-contained web page."""

import base64
import hashlib
import json
from typing import Any

import numpy as np

from ..._utils.typing import FloatArray
from ..dataset import Dataset, shorten
from ..findings import Findings, count_flips, largest_cells
from ..tag_findings import TagFindings
from ..tags import tags_in
from .cards import button_classes, card, encode_picture
from .chart import chart
from .pages import SHARED_SCRIPTS, SHARED_STYLES, TEMPLATES, joined, policy_source
from .spreadsheets import as_cells, review_table
from .wording import (
    about_splits,
    basis,
    changes,
    errors_left,
    given_noise,
    headline,
    target,
    votes_agreement,
)

_REVIEW_PICTURE = 320
_N_EARLIER = 200  # the latest answered rows that the form can show again
_N_ISSUES = 100
_N_OUTLIERS = _N_DUPLICATES = 12
_TABLE_CLASSES = 15  # beyond this many, a table of the whole matrix outgrows the page
_MAP_CELLS = 5000
_THUMBNAIL = 160
_TEXT_LENGTH = 400


def _picture(data: Dataset, row: int, size: int) -> str | None:
    if not (picture := data.images and encode_picture(data.images[row], row, size)):
        return None
    return f"data:{picture[1]};base64,{base64.b64encode(picture[0]).decode()}"


def batch_pictures(data: Dataset, batch: list[int]) -> dict[int, str | None]:
    return {row: _picture(data, row, _REVIEW_PICTURE) for row in batch}


def _list_tags(label: str) -> str:
    return ", ".join(tags_in(label)) or ("no tags" if label else "")


def describe_row(findings: Findings, row: int) -> dict[str, Any]:
    data = findings.data
    return {
        "row": data.numbers()[row],
        "spreadsheet_row": data.spreadsheet_rows and data.spreadsheet_rows[row],
        "given": findings.given[row] if data.tags is None else _list_tags(findings.given[row]),
        "id": data.ids and shorten(data.ids[row], _TEXT_LENGTH),
        "source": data.sources and shorten(data.sources[row], _TEXT_LENGTH),
        "split": data.splits and data.splits[row],
        "text": data.texts and shorten(data.texts[row], _TEXT_LENGTH),
        "thumbnail": _picture(data, row, _THUMBNAIL),
    }


def review_form(
    findings: Findings, batch: list[int], origin: str, pictures: dict[int, str | None]
) -> dict[str, Any]:
    """The cards are those of the batch, and then of the latest answers."""
    review, verdicts = findings.review, findings.review.verdicts
    answered = sorted(verdicts, key=lambda row: verdicts[row].standing[-1].time)
    table = as_cells(review_table(findings, batch, answered))
    records = [list(map(str, record)) for record in zip(*table.values(), strict=True)]
    shown = [*batch, *reversed(answered[-_N_EARLIER:])]
    pictures = pictures | batch_pictures(
        findings.data, [row for row in shown if row not in pictures]
    )
    cards = [card(review, row, verdicts.get(row)) | {"picture": pictures[row]} for row in shown]
    return {
        # Progress is stored under these: which labels were audited, and which rows are asked.
        "origin": origin[:16],
        "key": hashlib.sha256(json.dumps(records).encode()).hexdigest()[:16],
        "classes": findings.summary["classes"],
        "buttons": button_classes(review.analysis),
        "hasPictures": bool(findings.data.images),
        "header": list(table),
        "records": list(zip([*batch, *answered], records, strict=True)),
        "nAsked": len(batch),
        "cards": cards,
        "recordedIds": list(filter(None, dict.fromkeys(one.id for one in review.record.answers))),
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
        return describe_row(findings, row) | more

    def suggestion(row: int) -> dict[str, Any]:
        found = {"suggested": findings.suggested[row], "probability": findings.error_proba[row]}
        if isinstance(findings, TagFindings):
            found["added"], found["removed"] = map(", ".join, findings.changes(row))
        return found

    outliers = list(findings.outliers.items())[:_N_OUTLIERS]
    leaks = findings.review.analysis.duplicates.leaked_pairs(_N_DUPLICATES)
    return {
        "issues": [describe(row, **suggestion(row)) for row in listed],
        "n_open_issues": len(findings.open_issues()),
        "outliers": [describe(row, distance=distance) for row, distance in outliers],
        "duplicates": [
            describe(row) for pair in findings.duplicates[:_N_DUPLICATES].tolist() for row in pair
        ],
        "leaks": [describe(row) for pair in leaks for row in pair],
    }


def render_report(
    findings: Findings,
    summary: dict[str, Any],
    batch: list[int],
    origin: str,
    pictures: dict[int, str | None] | None = None,
) -> bytes:
    """``pictures`` has those of ``batch_pictures`` that were made already."""
    script = joined(*SHARED_SCRIPTS, "offline.js")
    listed = findings.open_issues()[:_N_ISSUES].tolist()
    page = TEMPLATES.get_template("report.html").render(
        summary,
        **({} if summary["has_tags"] else _matrix(findings)),
        **_lists(findings, listed),
        style=joined(*SHARED_STYLES, "report.css"),
        script=script,
        script_source=policy_source(script),
        form=review_form(findings, batch, origin, pictures or {}),
        chart=chart(summary),
        headline=headline(summary),
        errors_left_text=errors_left(summary),
        target=target(summary),
        given_noise=given_noise(summary),
        basis=basis(summary),
        changes=changes(summary),
        split_sentences=about_splits(summary),
        votes_agreement=votes_agreement(summary),
    )
    return page.encode(errors="backslashreplace")
