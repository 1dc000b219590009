"""The migration of an audit's folder from before it had a state and a record.

Its labels.csv has each row's label and chance of an error, and its report has the rows of the last
draw, in order, and all answers. From those comes a rough state, in format 5 of that file.
"""

import csv
import hashlib
import io
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import upgrade

_GUARD = re.compile(r"(?:^|(?<=[;\t\r\n]))'(?=[\s\"]*[=+@＝＋－＠-]|[\t\r\n])")
_FORM = re.compile(r'<script id="form-data" type="application/json">(.*?)</script>', re.DOTALL)


class FirstFolder(NamedTuple):
    """Rows are positions in labels.csv."""

    stored: dict[str, Any]  # as in the file of an audit's state
    summary: dict[str, Any]
    transition: np.ndarray
    answers: dict[int, str]
    labels: list[str]  # the one to use for each row
    # The chances of the drawn rows that have an answer, and in their order of those that wait.
    answered_draw: dict[int, float]
    waiting_draw: dict[int, float]
    is_whole: bool  # whether no drawn row was left out of the first of those


def read_first_folder(folder: Path) -> FirstFolder | None:
    """Return None unless the folder is such a one, and has the files that this needs, unedited."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        checksums, files = summary.pop("checksums"), summary["files"]
        names = Path(files["labels.csv"]).name, "report.html", "transition_matrix.csv"
        contents = [(folder / name).read_bytes() for name in names]
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return None
    found = [hashlib.sha256(content).hexdigest() for content in contents]
    if "audit_state.npz" in checksums or found != [checksums.get(name) for name in names]:
        return None

    header, *records = _read_csv(contents[0])
    table = dict(zip(header, map(list, zip(*records, strict=True)), strict=True))
    transition = np.array([row[1:] for row in _read_csv(contents[2])[1:]], dtype=float)
    position = {number: row for row, number in enumerate(table["row"])}
    rows = np.flatnonzero(np.array(table["verified"]) == "True").tolist()
    answers = {row: table["label"][row] for row in rows}

    texts, answered_draw, waiting_draw = {}, {}, {}
    if match := _FORM.search(contents[1].decode()):
        form = json.loads(match[1])
        for index, cells in enumerate(form["records"]):
            record = dict(zip(form["header"], cells, strict=True))
            row, chance = position[record["row"]], float(record["review_proba"])
            if "text" in record:
                texts[row] = _GUARD.sub("", record["text"])
            if index < len(form["items"]) and form["items"][index]["isDrawn"]:
                waiting_draw[row] = chance
            elif row in answers and chance < 1:
                answered_draw[row] = chance

    outliers, file = {}, folder / Path(files["outliers.csv"]).name
    if file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == checksums[file.name]:
        header, *records = _read_csv(file.read_bytes())
        outliers = {cells[0]: cells[header.index("distance")] for cells in records}

    given, label = np.array(table["given_label"]), np.array(table["label"])
    changed = np.setdiff1d(np.flatnonzero((given != label) & (given != "")), rows)
    summary |= {"n_passed_over": 0, "n_unreachable": 0, "n_changed": len(changed)}
    stored = _stored_state(table, texts, outliers, summary, transition)
    stored = upgrade("audit state", stored, 5, str(folder))
    stored["origin"] = checksums["origin"]
    is_whole = summary["has_guarantee"] and not summary["n_unanswered"]
    draws = answered_draw, waiting_draw
    return FirstFolder(stored, summary, transition, answers, table["label"], *draws, is_whole)


def _read_csv(content: bytes) -> list[list[str]]:
    rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    return [[_GUARD.sub("", cell) if "'" in cell else cell for cell in row] for row in rows]


def _stored_state(
    table: dict[str, list[str]],
    texts: dict[int, str],
    outliers: dict[str, str],
    summary: dict[str, Any],
    T: np.ndarray,
) -> dict[str, Any]:
    names, n_rows = summary["classes"], len(table["row"])
    code = {name: index for index, name in enumerate(names)}
    labels, suggested = (
        np.array([code.get(name, -1) for name in table[column]])
        for column in ("given_label", "suggested_label")
    )
    # A row that was left out has no suggestion, unless none has one.
    used = np.flatnonzero((suggested >= 0) | (not summary["has_estimate"]))
    error_proba = np.array([float(cell or 0.5) for cell in table["probability"]])
    proba = _posterior(labels[used], suggested[used], error_proba[used], T, summary["class_prior"])

    position = {int(number): row for row, number in enumerate(table["row"])}
    pairs = [[position[number] for number in pair] for pair in summary["near_duplicates"]]
    odd_rows = [position[int(number)] for number in outliers]
    about = ("input", "model", "seed", "n_rows", "n_unlabeled", "n_features", "feature_columns")
    are_numbers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names)
    return {
        "data": {
            "labels": table["given_label"],
            "texts": [texts.get(row, "") for row in range(n_rows)] if texts else None,
            "ids": table.get("id"),
            "sources": table.get("source"),
            "spreadsheet_rows": list(map(int, table.get("spreadsheet_row", ()))) or None,
            "row_numbers": list(position),
            "label_values": [[name, int(name)] for name in names if are_numbers],
            "images": None,
            "cells": None,
            "predictions": [],
            "tags": None,
        },
        "names": names,
        "used": used,
        "places": np.arange(n_rows),
        "content_keys": np.zeros(n_rows, dtype=np.int64),
        "about": {name: summary[name] for name in (*about, "notes", "warnings")}
        | {"n_votes": None},
        "state": {
            "tags": None,
            "classes": np.array(names, dtype=object),
            "labels": labels[used],
            "posterior": {"class_proba": proba, "proba": proba, "sampled": None},
            "groups": np.arange(len(used)),
            "copies": np.arange(len(used)),
            "shuffled": np.random.default_rng(0).permutation(len(used)),
            "has_signal": summary["has_estimate"],
            "plausible_range": summary["noise_rate_range"],
        },
        "voting": None,
        "estimator": None,
        "outliers": np.searchsorted(used, np.array(odd_rows, dtype=int)),
        "outlier_distances": np.array(list(outliers.values()), dtype=float),
        "duplicates": np.searchsorted(used, np.array(pairs, dtype=int).reshape(-1, 2)),
        "settings": {
            "unlabeled": [],
            "exact_labels": False,
            "review_size": None,
            "max_error": None,
        },
    }


def _posterior(
    labels: np.ndarray, suggested: np.ndarray, error_proba: np.ndarray, T: np.ndarray, prior: Any
) -> np.ndarray:
    """A label's chance of being wrong goes to the suggested class, or else is spread as T says."""
    identity = np.eye(len(T), dtype=np.float32)
    flips = (np.array(prior)[:, None] * T + 1e-9).T.astype(np.float32) * (1 - identity)
    others = (flips / flips.sum(axis=1, keepdims=True))[labels]
    has_other = (suggested >= 0) & (suggested != labels)
    others[has_other] = identity[suggested[has_other]]
    wrong = np.where(labels < 0, 1, error_proba).astype(np.float32)[:, None]
    return wrong * others + (1 - wrong) * identity[labels]
