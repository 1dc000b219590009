"""Reading several tags a row: as lists, as joined names, or as columns of 0 and 1."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._inputs.tags import read_indicator
from ..._labels import NO_LABEL
from ..._utils.arrays import is_tensor
from ..._utils.messages import first_few
from ..._utils.typing import ArrayLike, IntArray
from ..categories import label_key, merge_spellings
from ..dataset import Dataset, Request, TagSet, counted, shorten
from ..tags import tag_label, to_labels
from .table import Table, as_text

_PRESENT = ("1", "true", "yes", "y", "x", "✓", "✔")
_ABSENT = ("0", "false", "no", "n")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_SEPARATORS = ("|", ";", "#", ",", "/", "+", "&", "\n", " ")
_N_TESTED_LABELS = 5000  # the commonest. A bound on cost.
_MAX_REPEATING = 0.25  # the share of the rows that may name one tag twice
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)

_NOT_TAGS = (
    "{} holds {}, such as {!r}. These are not supported: only one class or one set of tags for a "
    "whole row is."
)


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def label_text(cell: Any) -> str:
    """Spell a cell of the labels as a CSV file would have it."""
    if not isinstance(cell, _COLLECTIONS):
        return as_text(cell)
    return json.dumps(cell, default=_plain, ensure_ascii=False)


def has_lists(values: ArrayLike) -> bool:
    """Whether labels in memory are a sequence of lists, or of sets."""
    is_flat = np.iterable(values) and len(getattr(values, "shape", (0,))) == 1
    if not is_flat or is_tensor(values) or getattr(getattr(values, "dtype", 0), "kind", "O") != "O":
        return False
    cells = values.to_list() if hasattr(values, "to_list") else values  # as polars nests Series
    return any(isinstance(cell, _COLLECTIONS) for cell in cells)


def _unquoted(quoted: str) -> str:
    """Undo Python's escapes. Nothing is evaluated."""
    return re.sub(r"\\([\\'\"])", r"\1", quoted[1:-1])


def parse_list(text: str) -> list[Any] | None:
    """Return the entries of a list as JSON, Python, NumPy or a database writes it, or None."""
    text = text.strip()
    if text == "set()":
        return []
    brackets = text[:1] + text[-1:]
    # (1, 2) may well name a class, but ('a', 'b') is Python's.
    if not (brackets in ("[]", "{}") or text == "()" or (brackets == "()" and text[1] in "'\"")):
        return None
    try:
        content = json.loads(text)
    except ValueError:
        pass
    else:
        return content if isinstance(content, list) else [content] if content else []
    bare = _QUOTED.sub("", text)
    if re.search(r"[\[{]|(?<!\w)\(\s*\d+,|^\s*:", bare[1:]):
        return [[text]]  # which is nested, as spans are
    if bare != text and not re.search(r"\w", re.sub(r"np\.str_", "", bare)):
        return list(map(_unquoted, _QUOTED.findall(text)))
    entries = re.sub(r"np\.\w+\((.*?)\)", r"\1", text[1:-1])
    are_numbers = re.fullmatch(r"[\d.\s]+", entries)
    parts = entries.split() if are_numbers else entries.split(",")
    return [part.strip().strip('"').removesuffix("." if are_numbers else "") for part in parts]


def split_tags(text: str, separator: str | None) -> list[Any]:
    """Return the entries of one cell, be it a list, joined tags, or one tag."""
    if (entries := parse_list(text)) is not None:
        return entries
    return text.split(separator) if separator else [text]


def as_tag_labels(cells: IntArray, names: list[str], request: Request) -> tuple[list[str], TagSet]:
    tags = TagSet(names, is_indicator=True, separator=request.tag_separator)
    return to_labels(cells, names).values("").tolist(), tags


def read_matrix(labels: ArrayLike, request: Request, name: str) -> tuple[list[str], TagSet]:
    """Read an indicator matrix."""
    markers = [float(text) for text in request.unlabeled if re.fullmatch(r"-?\d+(\.\d*)?", text)]
    names, cells = read_indicator(labels, name, unlabeled=[*markers, *request.unlabeled])
    return as_tag_labels(cells, list(map(as_text, names.tolist())), request)


def _read_marks(
    columns: Sequence[Sequence[str]], names: list[str], request: Request, notes: list[str]
) -> IntArray:
    """Return the cells of columns that say yes or no. Where none says no, a blank cell does."""
    counts = [Counter(column) for column in columns]
    keys = {text: label_key(text) for column in counts for text in column}
    meanings = dict.fromkeys(_PRESENT, 1) | dict.fromkeys(_ABSENT, 0)
    meanings[""] = NO_LABEL if set(keys.values()) & set(_ABSENT) else 0
    meanings |= dict.fromkeys(["na", "nan", *map(label_key, request.unlabeled)], NO_LABEL)
    for name, column in zip(names, counts, strict=True):
        if others := [shorten(text, 40) for text in column if keys[text] not in meanings]:
            raise ValueError(
                f"With several --label-column, each is a tag and must hold 0 or 1, but {name!r} "
                f"has {first_few(others)}. Name a value that means 'unknown' with --unlabeled."
            )
    cells = np.array([[meanings[keys[text]] for text in column] for column in columns], np.int8).T
    if n_unknown := int((cells == NO_LABEL).sum()):
        notes.append(f"Treated as unknown: {counted(n_unknown, 'cell')} of the tags' columns.")
    return cells


def read_tag_columns(table: Table, request: Request, notes: list[str]) -> tuple[list[str], TagSet]:
    wanted = [request.label_column or "", *request.more_label_columns]
    names = [table.names[table.find(name)] for name in wanted]
    cells = _read_marks([table.texts(name) or [] for name in names], names, request, notes)
    return as_tag_labels(cells, names, request)


def _refuse_joined_tags(labels: Iterable[str], where: str) -> None:
    """A class that merely has a comma in its name has parts that no other label has."""
    texts = {label_key(text, exact=True) for text in labels} - {""}
    for separator in _SEPARATORS:
        split = {text: {label_key(part) for part in text.split(separator)} - {""} for text in texts}
        sets = set(map(frozenset, split.values())) - {frozenset()}
        n_labels_with = Counter(part for parts in sets for part in parts)
        joined = sorted(text for text, parts in split.items() if len(parts) > 1)
        shared = [text for text in joined if min(map(n_labels_with.__getitem__, split[text])) > 1]
        # A fixed number of parts is a hierarchy or a grid. Names share words all the time.
        is_tag_like = len(set(map(len, sets))) > 1 and (
            separator != " " or len(sets) > 1.5 * len(n_labels_with)
        )
        if is_tag_like and shared and 2 * len(shared) >= len(joined):
            raise ValueError(
                f"{where} has cells that look like several tags, such as "
                f"{first_few([shorten(text, 60) for text in shared], 3)}. Pass --tag-separator "
                f"{separator!r} to read them so, or --exact-labels if each cell is one class."
            )


def _parse_cells(counts: Counter[str], request: Request) -> dict[str, list[Any]] | None:
    """Return each labelled cell's entries, or None if the cells are classes."""
    blanks = set(map(label_key, request.unlabeled))
    # Joining no tags gives an empty cell, but the list of none is [].
    blanks |= set() if request.tag_separator else {""}
    texts = [text for text in counts if label_key(text) not in blanks]
    if not request.tag_separator:
        lists = [text for text in texts if parse_list(text) is not None]
        are_all_lists = len(lists) == len(texts)
        if any(map(_QUOTED.search, lists)):
            are_lists = are_all_lists or not request.exact_labels
        else:  # without quotation marks, [0, 10] or [unknown] may well name a class
            have_entries = (len(parse_list(text) or ()) != 1 or text[1].isdigit() for text in lists)
            are_lists = are_all_lists and not request.exact_labels and any(have_entries)
        if not are_lists:
            return None
    return {text: split_tags(text, request.tag_separator) for text in texts}


def _are_vectors(entries: dict[str, list[str]]) -> bool:
    """Whether the lists are rows of an indicator matrix, and not the numbers of tags."""
    lengths = {len(values) for values in entries.values()}
    keys = {label_key(value) for values in entries.values() for value in values}
    return len(lengths) == 1 and lengths != {1} and keys <= {"0", "1", "true", "false", ""}


def with_tags(data: Dataset, request: Request, notes: list[str]) -> Dataset:
    """If the cells of the labels hold tags, give each row the label of its set."""
    if data.tags is not None:
        return data
    where, counts = f"The label column of {request.labels or request.input}", Counter(data.labels)
    if not (parsed := _parse_cells(counts, request)):
        if not request.exact_labels:
            _refuse_joined_tags(dict(counts.most_common(_N_TESTED_LABELS)), where)
        return data
    for text, values in parsed.items():
        if any(isinstance(value, list | dict) for value in values):
            raise ValueError(_NOT_TAGS.format(where, "spans or nested labels", shorten(text, 80)))
    entries = {text: list(map(as_text, values)) for text, values in parsed.items()}

    if not request.tag_separator and all(len(values) == 1 for values in entries.values()):
        labels = [entries[text][0] if text in entries else "" for text in data.labels]
        return replace(data, labels=labels, label_values=None)
    if _are_vectors(entries):
        names = list(map(str, range(len(next(iter(entries.values()))))))
        rows = [entries.get(text) or ["nan"] * len(names) for text in data.labels]
        cells = _read_marks(list(zip(*rows, strict=True)), names, request, notes)
        labels, tags = as_tag_labels(cells, names, request)
        return replace(data, labels=labels, tags=tags)

    named = {text: [value for value in values if value.strip()] for text, values in entries.items()}
    repeating = [text for text, values in named.items() if len(set(values)) < len(values)]
    if sum(counts[text] for text in repeating) > _MAX_REPEATING * len(data):
        example = shorten(repeating[0], 80)
        raise ValueError(_NOT_TAGS.format(where, "a label for each token", example))
    return _with_named_tags(data, named, counts, request, notes)


def _with_named_tags(
    data: Dataset,
    named: dict[str, list[str]],
    counts: Counter[str],
    request: Request,
    notes: list[str],
) -> Dataset:
    # Trimmed first, as the space after a comma is no other spelling.
    typed = [value.strip() for text in data.labels for value in named.get(text, ())]
    merged = merge_spellings(typed, "label", notes, exact=request.exact_labels)
    name_of = dict(zip(typed, merged.values(), strict=True))
    label_of = {
        text: tag_label(filter(None, (name_of[value.strip()] for value in values)))
        for text, values in named.items()
    }
    if n_empty := sum(counts[text] for text in named if not text.strip()):
        notes.append(
            f"Taken to have no tags: {counted(n_empty, 'row')} with an empty cell. If nobody has "
            "labelled them, pass --unlabeled=''."
        )
    if n_blank := len(data) - sum(counts[text] for text in named):
        notes.append(f"Treated as unlabelled: {counted(n_blank, 'row')} without a label.")
    tags = TagSet(merged.names, is_indicator=False, separator=request.tag_separator)
    return replace(data, labels=[label_of.get(text, "") for text in data.labels], tags=tags)


class TagSpelling:
    """From the tags of an answer to its label. A tag may be new."""

    def __init__(self, tags: TagSet, known: Iterable[str], *, is_exact: bool) -> None:
        self.tags, self.is_exact = tags, is_exact
        self.by_key = {self.key(name): name for name in dict.fromkeys([*known, *tags.names])}

    def key(self, text: str) -> str:
        return label_key(text, exact=self.is_exact)

    def split(self, text: str) -> list[str]:
        """Without a separator of the data's own, the usual ones join tags."""
        if self.key(text) in self.by_key:
            return [text]
        entries = split_tags(text, self.tags.separator)
        if any(isinstance(entry, list | dict) for entry in entries):
            raise ValueError(f"The answer {text!r:.60} is not a list of tags.")
        if entries == [text]:
            entries = re.split(r"[,;|]", text)
        return [name for name in map(as_text, entries) if self.key(name)]

    def label(self, typed: Iterable[str]) -> str:
        return tag_label(self.by_key.setdefault(self.key(name), name.strip()) for name in typed)
