"""What the report's script needs to go through rows, and to save the answers."""

import hashlib
import json
from typing import Any

from ..findings import Findings
from .rows import cells_of, describe_row
from .spreadsheets import as_inert, review_columns

_PICTURE = 320
_TEXT_LENGTH = 3000


def review_form(findings: Findings, listed: list[int], origin: str) -> dict[str, Any]:
    """Give the sample first, and then the listed rows that are not in it, with suggestions."""
    drawn, ranks = set(findings.sample), {row: rank for rank, row in enumerate(listed)}
    rows = [*findings.sample, *(row for row in listed if row not in drawn)]
    columns = review_columns(findings, [*rows, *findings.true_labels])
    records = [list(map(str, record)) for record in zip(*columns.values(), strict=True)]
    classes = findings.summary["classes"]
    items = [
        {
            **describe_row(findings, row, size=_PICTURE, length=_TEXT_LENGTH),
            "cells": cells,
            "isDrawn": row in drawn,
            "suggested": None if row in drawn else findings.suggested[row],
            "rank": ranks.get(row),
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
