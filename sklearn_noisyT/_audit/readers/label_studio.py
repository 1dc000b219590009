"""Label Studio's tasks as rows, and its results as cells.

Its JSON export has an object for each task. Its JSON-MIN and CSV have a row for each annotation,
so the tasks are turned into such rows too.
"""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..answers import OWN
from ..original import Record
from .lists import label_text
from .table import Table, as_cells, name_key

# Those that JSON-MIN and CSV add to a task's data and answers.
COLUMNS = (
    *("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"),
    *("agreement", "history"),
)
_RESULT = re.compile(r'\[?\{"(choices": ?\[["\]]|taxonomy": ?\[|rating": ?\d+\})')  # as a CSV cell


def are_tasks(records: list[Record]) -> bool:
    return all(
        isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)
        for record in records
    )


def as_answer(value: Any) -> Any:
    """Return one class as it is and several as a list. Spans and boxes stay as they are."""
    if isinstance(value, str) and _RESULT.match(value):
        with suppress(ValueError):
            value = json.loads(value)
    result = value[0] if isinstance(value, list) and len(value) == 1 else value
    if not isinstance(result, dict):
        return value
    if list(result) == ["text"] and isinstance(result["text"], list):
        return "\n".join(result["text"])
    if "rating" in result:
        return result["rating"]
    if "start" in result or not result.keys() & {"choices", "taxonomy"}:
        return value
    classes = result.get("choices") or [" / ".join(path) for path in result.get("taxonomy", [])]
    return classes[0] if len(classes) == 1 else classes or None


def _annotation_row(annotation: Record, spellings: dict[str, str]) -> tuple[Record, Record]:
    """Return an annotation's answers by the name of their control, and what else is known of it.

    ``spellings`` collects the controls' names, which may have been respelt during the project.
    """
    results: dict[str, list[Any]] = {}
    for result in annotation.get("result") or []:
        if name := result.get("from_name"):  # which a relation lacks
            name = spellings.setdefault(name_key(name).rstrip("."), name)
            results.setdefault(name, []).append(result.get("value"))
    annotator = annotation.get("completed_by")
    if isinstance(annotator, dict):
        annotator = annotator.get("email") or annotator.get("id")
    about = {"annotator": annotator, "annotation_id": annotation.get("id")}
    about |= {name: annotation.get(name) for name in ("updated_at", "lead_time")}
    return {name: as_answer(values) for name, values in results.items()}, about


def task_rows(tasks: list[Record]) -> tuple[list[tuple[int, Record]], list[str]]:
    """Return the rows, each with its task's position, and the names of the answers.

    A task that nobody has annotated, or that was only skipped, gives a row without answers.
    """
    spellings: dict[str, str] = {}
    annotations = [
        (number, *_annotation_row(annotation, spellings))
        for number, task in enumerate(tasks)
        for annotation in [one for one in task["annotations"] if not one.get("was_cancelled")]
        or [{}]
    ]
    names = list(dict.fromkeys(name for _, answers, _ in annotations for name in answers))
    own_ids = {str(task["data"]["id"]) for task in tasks if "id" in task["data"]}
    taken = {*names, *annotations[0][2], *(() if len(own_ids) == len(tasks) else ["id"])}

    def data_of(number: int) -> Record:
        data = tasks[number]["data"]
        renamed = {f"_data_{name}" if name in taken else name: data[name] for name in data}
        return {"id": tasks[number].get("id", number), **renamed}

    return [(n, data_of(n) | answers | about) for n, answers, about in annotations], names


def simplify_results(table: Table) -> None:
    """JSON-MIN and CSV have one choice as a text, but several as an object."""
    for name in [name for name in table.names if name.endswith(".choices")]:
        whole, several = name.removesuffix(".choices"), table.column(name)
        table.put(name, np.full(len(table), None))
        singles = table.column(whole) if whole in table.names else [None] * len(several)
        table.put(whole, as_cells([a or b for a, b in zip(several, singles, strict=True)]))
    for name, cells in zip(table.names, table.columns, strict=True):
        if cells.dtype == object and table.names.count(name) == 1:
            table.put(name, as_cells(list(map(as_answer, cells))))


def answer_tables(export: Table) -> list[Table]:
    """Turn the export of an audit's tasks into a file of answers for each annotator.

    So annotators who disagree are seen to, as on the live page. Of one annotator's annotations of
    a row, the latest counts.
    """
    if not {"row", "given_label"} <= set(export.names):
        raise ValueError(
            f"{export.path} is Label Studio's export of other tasks than an audit's. Import "
            "label_studio_tasks.json, and export that project."
        )
    cells = pd.DataFrame({name: map(label_text, export.column(name)) for name in export.names})
    # In a labelling setup of the user's own, the choices have another name.
    known = (*COLUMNS, "row", "given_label", "item_id", "text", "image", "cells", "comment")
    others = [name for name in cells if name not in known and not name.endswith(".choices")]
    if "true_label" not in others and len(others) > 1:
        raise ValueError(f"{export.path} has the answers {others}. Name one of them true_label.")
    if not others:
        return []
    answers = cells.filter(["row", "item_id", "given_label", "text", "comment"]).assign(
        true_label=cells.get("true_label", cells[others[0]]),
        reviewer="Label Studio user " + cells.annotator,
        answer_kind=OWN,
        answer_id=cells.get("updated_at", "") + " " + cells.annotation_id,
    )
    answers = answers[answers.true_label != ""].rename(columns={"item_id": "id"})
    latest = answers.sort_values("answer_id").drop_duplicates(["reviewer", "row"], keep="last")
    return [
        Table(export.path, list(own), [as_cells(own[name].tolist()) for name in own])
        for _, own in latest.sort_index().groupby("reviewer")
    ]
