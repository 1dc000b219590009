"""Reading a person's answers for ``--verified``, and checking that they are about this data."""

import difflib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._utils.messages import first_few
from ..answers import FINAL, OWN
from ..categories import id_key, is_error_value, label_key
from ..dataset import Dataset, Request, TagSet, shorten
from .exports import LABEL_STUDIO
from .formats import holds_arrays, read_table, reading
from .label_studio import answer_tables
from .lists import label_text
from .numbers import as_numbers
from .table import LABEL_NAMES, Table, as_cells, find_usual_name, has_name, name_key
from .tag_answers import TagSpelling

_GUARD = re.compile(r"(?:^|(?<=[;\t\r\n]))'(?=[\s\"]*[=+@＝＋－＠-]|[\t\r\n])")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,10}")
_SCIENTIFIC = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_TRUTHS = ("true", "false")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What is read as a number, a date or a formula, and saved in another form.
_CONVERTED = re.compile(rf"(?i)([-+$€£(\d\s.,:/%)]|(?<=\d)[et]|{_MONTH})+|[=+@-].*")
_ANSWER_NAMES = ("truelabel", "trueclass", "correctlabel", "correctedlabel", "verifiedlabel")
_CANNOT_TELL = re.compile(r"\?|(can.?t|cannot) tell")
_REMARK = re.compile(
    r"[\W_]*|ok(ay)?|y|n|yes|no|x|true|false|correct|right|wrong|incorrect|keep|same|skip|unsure"
    r"|not sure|unknown|unclear|n/?a|nan|none|null|idk|dunno|(i )?don.?t know"
    r"|maybe|ambiguous|blurry|unreadable|duplicate|delete|remove"
)


def unguarded(cell: str) -> str:
    """Take off the apostrophes that kept a cell from being a formula."""
    return _GUARD.sub("", cell)


def may_have_become(original: str, cell: str) -> bool:
    """Whether a cell can be what is left of the original, as 7 is of 007, or 2-Jan of 1-2."""
    if original == cell or label_key(original) == label_key(unguarded(cell)):
        return True
    if _PLAIN_INTEGER.fullmatch(original := original.strip()):
        return re.sub(r"[,.\s'’]", "", cell) == original
    if original.isdecimal():  # of which 15 digits are kept, or only those that are shown
        digits = re.sub(r"[,.\s'’]", "", cell).lstrip("0")
        return original.lstrip("0")[:14] == digits[:14] or bool(_SCIENTIFIC.fullmatch(cell))
    if original.casefold() in _TRUTHS:  # which are translated
        return cell.isupper() and cell.casefold() not in _TRUTHS
    is_result = bool(re.search(r"\d", cell)) or is_error_value(cell)
    return is_result and bool(_CONVERTED.fullmatch(original)) and not original.isalpha()


class FileAnswer(NamedTuple):
    label: str | None  # None for "can't tell"
    reviewer: str
    kind: str
    id: str | None  # which the report's form gives each answer
    comment: str | None


@dataclass
class Answers:
    """Rows are numbered as in the dataset."""

    files: list[tuple[str, dict[int, FileAnswer]]] = field(default_factory=list)  # with its name
    hand_picked: set[int] = field(default_factory=set)
    drawn: dict[int, float] = field(default_factory=dict)  # each one's chance, answered or not

    @property
    def labels(self) -> dict[int, str | None]:
        return {row: answer.label for _, file in self.files for row, answer in file.items()}


def _other_data(table: Table, index: int, fault: str) -> ValueError:
    return ValueError(
        f"{table.locate(index)} {fault}. So that file belongs to other data, or the data has "
        "changed, or the file's columns were sorted one by one."
    )


def _column(table: Table, *names: str | None) -> list[str] | None:
    return table.texts(next((name for name in names if has_name(table.names, name)), None))


def _answer_column(table: Table, data: Dataset, request: Request) -> list[str]:
    name = find_usual_name(table.names, _ANSWER_NAMES)
    # In labels.csv, "label" holds our suggestions, which nobody has checked.
    is_ours = any(has_name(table.names, name) for name in ("given_label", "suggested_label"))
    if name is None and not is_ours and len(table.names) == 2 and len(table) < len(data):
        name = find_usual_name(table.names, [*LABEL_NAMES, name_key(request.label_column or "y")])
    if name is None:
        raise ValueError(
            f"{table.path} needs a column 'true_label' with the answers. It has "
            f"{first_few(table.names, 12)}."
        )
    return list(map(label_text, table.columns[table.find(name)]))


def _find_rows(table: Table, data: Dataset, wanted: list[int]) -> dict[int, int]:
    """Return the dataset's row for each wanted row of the table."""
    ways = [
        ("row", _column(table, "row"), data.numbers()),
        ("id", _column(table, "id", data.id_name), data.ids),
        ("spreadsheet_row", _column(table, "spreadsheet_row"), data.spreadsheet_rows),
    ]
    lookups = []
    for name, cells, keys in ways:
        if cells is not None and keys is not None:
            rows_of = defaultdict(list)
            for row, key in enumerate(keys):
                rows_of[id_key(str(key))].append(row)
            lookups.append((name, cells, rows_of))
    if not lookups:
        lack = "" if data.ids else " The data has no ids: name their column with --id-column."
        raise ValueError(f"{table.path} needs a column 'row' or 'id' to identify the rows.{lack}")

    rows = {}
    for index in wanted:
        name, cells, rows_of = next((way for way in lookups if way[1][index].strip()), lookups[0])
        cell = cells[index] if name == "id" else re.sub(r"[, '](?=\d{3})", "", cells[index])
        found = rows_of.get(id_key(cell)) or rows_of.get(id_key(unguarded(cell)), [])
        if not found:
            raise _other_data(table, index, f"has the {name} {cell!r:.60}, which the data lacks")
        if len(found) > 1:
            raise ValueError(f"{table.locate(index)} has the id {cell!r}, as {len(found)} rows do.")
        rows[index] = found[0]
    return rows


def _letters(text: str) -> str:
    """Return the start of a text, in the letters that any encoding keeps."""
    return re.sub(r"[^a-z]", "", shorten(text, 200).lower())[:40]


def _check_rows(table: Table, data: Dataset, rows: dict[int, int]) -> None:
    checks = [
        ("id", _column(table, "id", data.id_name), data.ids),
        ("given_label", _column(table, "given_label"), data.labels),
        ("text", _column(table, "text"), data.texts),
    ]
    for name, cells, originals in checks:
        for index, row in rows.items() if cells and originals else ():
            assert cells is not None and originals is not None
            cell, original = cells[index].strip(), originals[row]
            is_same_text = name == "text" and _letters(cell) == _letters(original)
            if cell and not (is_same_text or may_have_become(original, cell)):
                fault = f"has the {name} {cell!r:.60}, but the data has {original!r:.60} there"
                raise _other_data(table, index, fault)


class _ClassNames:
    """From what a person has typed to the name of a class, which may be a new one."""

    def __init__(self, names: Sequence[str], request: Request) -> None:
        self.is_exact = request.exact_labels
        self.by_key = {self.key(name): name for name in names}
        self.blanks = {self.key(text) for text in ("", *request.unlabeled)}
        self.new: list[str] = []

    def key(self, text: str) -> str:
        return label_key(unguarded(text), exact=self.is_exact)

    def find(
        self, typed: str, saved_as: dict[str, set[str]], place: str, *, is_chosen: bool
    ) -> str | None:
        """``saved_as`` has the classes behind each spelling in the file's column given_label.

        A new class that was chosen in the report's form is neither a remark nor a typing error.
        """
        key = self.key(typed)
        found = saved_as.get(key) or ({self.by_key[key]} if key in self.by_key else set())
        if not found and key.isdecimal():
            found = {name for name in self.by_key.values() if name.lstrip("0") == key.lstrip("0")}
        if len(found) > 1:
            raise ValueError(
                f"{place} has {typed!r}, which may be {first_few(sorted(found))}. Format the "
                "column as text, and type it again."
            )
        if not found and _CANNOT_TELL.fullmatch(key.casefold()):
            return None
        if found:
            return next(iter(found))
        if not is_chosen:
            self._check_new(typed.strip(), key, place)
        self.by_key[key] = unguarded(typed).strip()
        self.new.append(self.by_key[key])
        return self.by_key[key]

    def _check_new(self, typed: str, key: str, place: str) -> None:
        start = f"{place} has the true_label {typed!r:.60}, which is no class."
        parts = re.split(r"\s*[/,;|?]\s*|\s+or\s+", key)
        if len(parts) > 1 and all(part in self.by_key for part in parts if part):
            raise ValueError(f"{start} Write one class alone, or leave the cell empty.")
        if _REMARK.fullmatch(key.casefold()) or is_error_value(typed):
            raise ValueError(
                f"{start} Write the class even where the label is right, or ? if you can't tell."
            )
        lower = {other.casefold(): name for other, name in self.by_key.items()}
        for close in difflib.get_close_matches(key.casefold(), lower, n=1, cutoff=0.65):
            if re.sub(r"\d+", "", close) != re.sub(r"\d+", "", key.casefold()):
                raise ValueError(
                    f"{start} Did you mean {lower[close]!r}? If it is a new class, give it a name "
                    "that differs more."
                )


class _TagNames(_ClassNames):
    """From what a person has typed to the label of a set of tags."""

    def __init__(self, names: Sequence[str], request: Request, tags: TagSet) -> None:
        super().__init__(names, request)
        self.spelling = TagSpelling(tags, names, is_exact=self.is_exact)

    def find(
        self, typed: str, saved_as: dict[str, set[str]], place: str, *, is_chosen: bool
    ) -> str | None:
        key = self.key(typed)
        if key not in self.by_key and _CANNOT_TELL.fullmatch(key.casefold()):
            return None
        if key not in self.by_key and _REMARK.fullmatch(key.casefold()) and key != "[]":
            raise ValueError(
                f"{place} has the true_label {typed!r:.60}, which is no tag. Write all the row's "
                "tags, or [] if it has none, or ? if you can't tell."
            )
        find_one = partial(super().find, saved_as={}, place=place, is_chosen=is_chosen)
        tags = self.spelling.split(unguarded(typed))
        names = [name if name in self.spelling.names else find_one(name) for name in tags]
        return None if None in names else self.spelling.label(filter(None, names))

    def _check_new(self, typed: str, key: str, place: str) -> None:
        parts = re.split(r"[\W_]+", key)
        if len(parts) > 1 and all(part in self.by_key for part in parts):
            raise ValueError(f"{place} has {typed!r:.60}. Put a comma between two tags.")
        super()._check_new(typed, key, place)


def _read_chances(table: Table) -> np.ndarray:
    """A row without a chance was added by hand, and has 1."""
    cells = _column(table, "review_proba") or [""] * len(table)
    chances = as_numbers(as_cells([cell.replace(",", ".") for cell in cells]), ".")
    chances /= [100 if "%" in cell else 1 for cell in cells]
    for index in np.flatnonzero((chances <= 0) | (chances > 1)).tolist():
        raise ValueError(
            f"{table.locate(index)} has the review_proba {cells[index]!r}, but a chance lies above "
            "0 and up to 1. Leave that column as the audit wrote it."
        )
    return np.nan_to_num(chances, nan=1)


def _read_file(table: Table, data: Dataset, classes: _ClassNames, request: Request) -> Answers:
    typed, chances = _answer_column(table, data, request), _read_chances(table)
    answered = [
        index for index, cell in enumerate(typed) if classes.key(cell) not in classes.blanks
    ]
    rows = _find_rows(table, data, sorted({*answered, *np.flatnonzero(chances < 1).tolist()}))
    _check_rows(table, data, rows)
    saved_as = defaultdict(set)
    for index, cell in enumerate(_column(table, "given_label") or ()):
        if index in rows and data.labels[rows[index]]:
            saved_as[classes.key(cell)].add(data.labels[rows[index]])

    file_name = shorten(table.path.name, 255)
    answers: dict[int, FileAnswer] = {}
    reviewers, kinds, ids, comments = (
        list(map(unguarded, _column(table, name) or [""] * len(table)))
        for name in ("reviewer", "answer_kind", "answer_id", "comment")
    )
    for index in answered:
        name = classes.find(typed[index], saved_as, table.locate(index), is_chosen=bool(ids[index]))
        reviewer = shorten(reviewers[index], 255)
        kind = OWN if reviewer and kinds[index] == OWN else FINAL
        answer = FileAnswer(
            name, reviewer or file_name, kind, ids[index] or None, comments[index] or None
        )
        if (earlier := answers.setdefault(rows[index], answer)).label != name:
            raise ValueError(
                f"{table.locate(index)} has the true_label {name!r}, but an earlier one gives that "
                f"row {earlier.label!r}."
            )
    return Answers(
        [(file_name, answers)],
        hand_picked={rows[index] for index in answered if chances[index] == 1},
        drawn={row: chances[index] for index, row in rows.items() if chances[index] < 1},
    )


def _open(path: Path, notes: list[str]) -> list[Table]:
    if holds_arrays(path) or path.is_dir():
        raise ValueError(f"--verified takes a table, such as review.csv, but got {path}.")
    # These names mark the header. The options for INPUT, such as --sheet, don't apply.
    names = Request(path, label_column="true_label", id_column="id", source_column="row")
    table = read_table(path, names, notes)
    return answer_tables(table) if table.tool == LABEL_STUDIO else [table]


def read_answers(
    files: Sequence[Path],
    data: Dataset,
    names: Sequence[str],
    request: Request,
    notes: list[str],
) -> Answers:
    """``data`` has each label under the name of its class."""
    answers = Answers()
    classes = _TagNames(names, request, data.tags) if data.tags else _ClassNames(names, request)
    for path in files:
        with reading(path):
            by_reviewer = [_read_file(one, data, classes, request) for one in _open(path, notes)]
        if not any(found.labels for found in by_reviewer):
            notes.append(f"{path.name} has no answers yet in its column 'true_label'.")
        for found in by_reviewer:
            answers.hand_picked |= found.hand_picked
            answers.drawn |= found.drawn
            answers.files += found.files
    if classes.new:
        notes.append(
            f"Only the answers have the classes {first_few(classes.new, 20)}. If those are "
            "remarks, write the class in their cells, and pass the file again."
        )
    return answers
