"""Recognising a labelling tool's export by its columns, and giving those their roles."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..dataset import counted
from ..keys import hash_texts
from . import label_studio
from .features import Unusable, kind_of_text
from .lists import label_text
from .numbers import SAMPLE_ROWS, as_numbers, as_vector
from .table import (
    LABEL_NAMES,
    Table,
    as_cells,
    as_text,
    find_usual_name,
    flatten,
    is_blank,
    is_index_name,
    name_key,
)

LABEL_STUDIO, DOCCANO = "Label Studio", "doccano"
_GROUND_TRUTH = re.compile(r"(.+)-metadata\.(class-name|class-map\..+)")


class Export(NamedTuple):
    """The columns that are not content are never features."""

    answers: list[str]  # one of which holds the labels
    content: list[str]  # which describe the item
    item: str | None = None
    annotator: str | None = None


def _starting(table: Table, prefix: str) -> list[str]:
    return [name for name in table.names if name.startswith(prefix)]


def _is_prose(cells: np.ndarray) -> bool:
    texts = pd.Series(list(map(label_text, cells[:SAMPLE_ROWS])), dtype=object)
    return bool((texts != "").any()) and kind_of_text(texts) is Unusable.PROSE


def _label_studio(table: Table, notes: list[str]) -> Export:
    _keep_rows_with(table, "id", notes)
    label_studio.simplify_results(table)
    own = [name for name in table.names if name not in label_studio.COLUMNS]
    own = [name for name in own if not name.endswith(".choices")]
    answers = _guess_answers(table, own) if table.answers is None else table.answers
    return Export(answers, [name for name in own if name not in answers], "id", "annotator")


def _guess_answers(table: Table, names: list[str]) -> list[str]:
    """JSON-MIN and CSV mix a task's data with its answers.

    Only answers differ within a task. Where nothing does, the labels are in the one column whose
    values recur, or have a usual name.
    """
    cells = pd.DataFrame({name: list(map(label_text, table.column(name))) for name in names})
    by_task = cells.groupby(np.array(table.texts("id")))
    n_differing = (by_task.nunique() > 1).sum()
    if n_differing.any():  # a stray edit of the data differs far less often than an answer
        return n_differing.index[n_differing > n_differing.max() / 10].tolist()
    recurring = [name for name in names if 1 < cells[name].nunique() <= len(by_task) / 2]
    found = recurring[0] if len(recurring) == 1 else find_usual_name(names, LABEL_NAMES)
    return [found] if found else []


def _doccano(table: Table, notes: list[str]) -> Export:
    annotator = "annotator" if "annotator" in table.names else None
    own = [name for name in table.names if name not in ("id", "label", "Comments", annotator)]
    return Export(["label"], own, "id", annotator)


def _toloka(table: Table, notes: list[str]) -> Export:
    answers, content = _starting(table, "OUTPUT:"), _starting(table, "INPUT:")
    _keep_rows_with(table, "ASSIGNMENT:worker_id", notes)
    _drop_rejected(table, "ASSIGNMENT:status", answers, notes)
    if "ASSIGNMENT:task_id" not in table.names:  # which is a choice in the download form
        inputs = zip(*(table.texts(name) or [] for name in content), strict=True)
        texts = (unicodedata.normalize("NFKC", repr(cells)) for cells in inputs)
        keys = hash_texts(texts).view(np.uint64).tolist()
        table.put("ASSIGNMENT:task_id", as_cells([f"task-{key:016x}" for key in keys]))
    # The answer that control tasks test is the one that matters.
    golden = [name for name in _starting(table, "GOLDEN:") if any(table.texts(name) or ())]
    tested = [name for name in answers if name.replace("OUTPUT", "GOLDEN", 1) in golden]
    return Export(tested or answers, content, "ASSIGNMENT:task_id", "ASSIGNMENT:worker_id")


def _mechanical_turk(table: Table, notes: list[str]) -> Export:
    if "Answer.taskAnswers" in table.names:  # a form's answers, as one object in a list
        cells = table.column("Answer.taskAnswers")
        forms = [flatten(json.loads(cell or "[{}]")[0], "Answer.") for cell in cells]
        for name in dict.fromkeys(name for form in forms for name in form):
            table.put(name, as_cells([form.get(name) for form in forms]))
    answers = [name for name in _starting(table, "Answer.") if name != "Answer.taskAnswers"]
    _keep_rows_with(table, "WorkerId", notes)
    _drop_rejected(table, "AssignmentStatus", answers, notes)
    return Export(answers, _starting(table, "Input."), "HITId", "WorkerId")


def _keep_rows_with(table: Table, name: str, notes: list[str]) -> None:
    """The tool fills that column in every row, so other rows were added by hand."""
    rows = np.flatnonzero([not is_blank(cell) for cell in table.column(name)])
    if 0 < len(rows) < len(table):
        notes.append(f"Left out {counted(len(table) - len(rows), 'row')} without {name!r}.")
        table.keep(rows)


def _drop_rejected(table: Table, status: str, answers: list[str], notes: list[str]) -> None:
    """A rejected assignment keeps its item, but has no vote."""
    if status not in table.names:
        return
    is_rejected = np.char.lower(table.texts(status) or []) == "rejected"
    if is_rejected.any():
        for name in answers:
            table.put(name, np.where(is_rejected, np.array(None), table.column(name)))
        notes.append(f"Not counted: {counted(is_rejected.sum(), 'answer')} that you rejected.")


def _ground_truth(table: Table, notes: list[str]) -> Export:
    """A job's column has the numbers of the classes, and its metadata their names."""
    matches = filter(None, map(_GROUND_TRUTH.fullmatch, table.names))
    jobs = list(dict.fromkeys(match[1] for match in matches))
    for job in jobs:
        if f"{job}-metadata.class-name" in table.names:
            table.put(job, table.column(f"{job}-metadata.class-name"))
        elif job in table.names:
            prefix = f"{job}-metadata.class-map."
            names = {
                column.removeprefix(prefix): next(filter(None, table.column(column)))
                for column in _starting(table, prefix)
            }
            lists = table.column(job)
            table.put(job, as_cells([one and [names[str(n)] for n in one] for one in lists]))
    own = [n for n in table.names if n not in jobs and not re.search(r"-metadata\.", n)]
    return Export([job for job in jobs if job in table.names], own)


class Tool(NamedTuple):
    """A name that ends in : or . stands for all columns that begin so."""

    name: str
    marks: Sequence[str]  # the columns by which its export is known
    read: Callable[[Table, list[str]], Export]
    others: Sequence[str] = ()  # further columns that the function looks for

    def respelt(self, name: str) -> str:
        """Return a column's name as the tool spells it, whatever its case and spaces."""
        for own in (*self.marks, *self.others):
            if name_key(own) == name_key(name):
                return own
        prefixes = [own for own in (*self.marks, *self.others) if own.endswith((":", "."))]
        prefix = next((own for own in prefixes if name.lower().startswith(own.lower())), "")
        return prefix + name[len(prefix) :]

    def fits(self, names: Sequence[str]) -> bool:
        found = {key for name in names for key in (name_key(name), _prefix(name_key(name)))}
        return found.issuperset(map(name_key, self.marks))


def _prefix(name: str) -> str:
    return re.sub(r"(?<=[:.]).*", "", name)


_TOOLS = [
    Tool(
        LABEL_STUDIO,
        ["id", "annotator", "annotation_id", "lead_time"],
        _label_studio,
        label_studio.COLUMNS,
    ),
    Tool(DOCCANO, ["id", "text", "label", "Comments"], _doccano),
    Tool(DOCCANO, ["id", "filename", "label", "Comments"], _doccano),
    Tool(
        "Toloka",
        ["INPUT:", "OUTPUT:", "ASSIGNMENT:worker_id"],
        _toloka,
        ["GOLDEN:", "ASSIGNMENT:task_id", "ASSIGNMENT:status"],
    ),
    Tool(
        "Mechanical Turk",
        ["HITId", "WorkerId", "Answer."],
        _mechanical_turk,
        ["Input.", "AssignmentStatus", "Answer.taskAnswers"],
    ),
]
_MANIFEST = Tool("SageMaker Ground Truth", [], _ground_truth)


def find_tool(names: Sequence[str]) -> Tool | None:
    """Return the tool whose export has these columns."""
    if any(map(_GROUND_TRUTH.fullmatch, names)):
        return _MANIFEST
    tool = next((tool for tool in _TOOLS if tool.fits(names)), None)
    # Without its capital, doccano's one mark would fit many a table that people have made.
    return None if tool and tool.name == DOCCANO and "Comments" not in names else tool


def _holds_numbers(cells: np.ndarray) -> bool:
    is_number = np.isfinite(as_numbers(as_cells(list(map(as_text, cells[:SAMPLE_ROWS]))), "."))
    return bool(is_number.mean() > 0.5) or as_vector(cells[0]) is not None


def _text_column(table: Table, content: list[str]) -> str | None:
    """Return the item's one text, unless numbers stand beside it that may be its features."""
    content = [name for name in content if not is_index_name(name)]
    if any(_holds_numbers(table.column(name)) for name in content):
        return None
    named = [name for name in content if re.fullmatch(r"(INPUT:|Input\.)?text", name)]
    texts = named or [name for name in content if _is_prose(table.column(name))]
    return texts[0] if len(texts) == 1 else None


def _label_column(table: Table, answers: list[str]) -> str | None:
    """A comment is an answer too, but most rows lack it, or it seldom recurs."""

    def holds_classes(name: str) -> bool:
        cells = list(filter(None, map(label_text, table.column(name))))
        return 2 * len(cells) > len(table) and 2 * len(set(cells)) <= len(cells)

    fitting = answers if len(answers) == 1 else list(filter(holds_classes, answers))
    usual = [name for name in fitting if re.split("[.:]", name)[-1].casefold() in LABEL_NAMES]
    return (usual or fitting)[0] if len(usual or fitting) == 1 else None


def with_export_roles(table: Table, notes: list[str]) -> Table:
    """Set a table's ``roles``, ``answers`` and ``unused`` columns, if it is an export."""
    tool = find_tool(table.names)
    if tool is None or len({tool.respelt(name) for name in table.names}) < len(table.names):
        return table
    table.tool, table.names = tool.name, list(map(tool.respelt, table.names))
    export = tool.read(table, notes)
    n_annotators = len(set(table.texts(export.annotator) or ()) - {""})
    has_repeats = len(set(table.texts(export.item) or ())) < len(table)
    roles: dict[str, Any] = {
        "label_column": _label_column(table, export.answers),
        "id_column": export.item,
        "source_column": export.annotator if n_annotators > 1 or has_repeats else None,
        "text_column": _text_column(table, export.content),
    }
    table.roles |= {role: name for role, name in roles.items() if name}
    table.answers = export.answers
    table.unused += [name for name in table.names if name not in export.content]
    notes.append(f"{table.path.name} was read as an export of {table.tool}.")
    return table
