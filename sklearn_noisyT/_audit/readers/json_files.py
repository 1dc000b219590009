"""Reading JSON arrays and JSON Lines."""

from pathlib import Path

import numpy as np

from ..dataset import Request, check_row_count
from ..original import Part, parse_json
from .label_studio import are_tasks, task_rows
from .table import Table, as_cells, flatten
from .text import read_text


def read_json(path: Path, request: Request, notes: list[str]) -> Table:
    text = read_text(path, request.encoding, notes)
    records = parse_json(text.content, path)[1]
    has_tasks = are_tasks(records)
    if has_tasks:
        numbered, answers = task_rows(records)
    else:
        numbered, answers = [(number, row) for number, row in enumerate(records) if row], None
    check_row_count(len(numbered), path)
    rows = [flatten(row) for _, row in numbered]
    if not (names := list(dict.fromkeys(name for row in rows for name in row))):
        raise ValueError(f"{path} is empty.")
    return Table(
        path,
        names,
        [as_cells([row.get(name) for row in rows]) for name in names],
        parts=[Part.of(path, "json", len(records), encoding=text.encoding, has_tasks=has_tasks)],
        records=np.array([number for number, _ in numbered]),
        answers=answers,
    )
