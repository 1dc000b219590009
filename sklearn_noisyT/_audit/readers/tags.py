"""Reading several tags a row: as lists, as joined names, or as columns of 0 and 1."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._inputs.tags import read_indicator
from ..._labels import NO_LABEL
from ..._utils.messages import first_few
from ..._utils.typing import ArrayLike, IntArray
from ..categories import is_error_value, label_key, merge_spellings, note_twins
from ..dataset import Dataset, Request, TagSet, counted, shorten
from ..tags import tag_label, to_labels
from .lists import ListText, look_like_tags, parse_list, parse_strict_list
from .table import Table, as_text

_PRESENT = ("1", "true", "yes", "y")
_ABSENT = ("0", "false", "no", "n")
_MARKS = ("x", "✓", "✔")
_NO_LIST = ("", "na", "nan", "none", "null")
_SEPARATORS = ("|", ";", "#", ",", "/", "+", "&", "\n", " ")
_N_TESTED_LABELS = 5000  # the commonest. A bound on cost.
_MAX_REPEATING = 0.25  # the share of the rows that may name one tag twice

_NOT_TAGS = (
    "{} holds {}, such as {!r}. These are not supported: only one class or one set of tags for a "
    "whole row is."
)


def as_tag_labels(cells: IntArray, names: list[str], request: Request) -> tuple[list[str], TagSet]:
    tags = TagSet(names, is_indicator=True, separator=request.tag_separator)
    return to_labels(cells, names).values("").tolist(), tags


def read_matrix(labels: ArrayLike, request: Request, name: str) -> tuple[list[str], TagSet]:
    """Read an indicator matrix."""
    markers = [float(text) for text in request.unlabeled if re.fullmatch(r"-?\d+(\.\d*)?", text)]
    names, cells = read_indicator(labels, name, unlabeled=[*markers, *request.unlabeled])
    return as_tag_labels(cells, list(map(as_text, names.tolist())), request)


def _read_marks(column: Sequence[str], name: str, request: Request) -> IntArray:
    """Return the cells of a column that says yes or no. Where it never says no, a blank does."""
    keys = {text: label_key(text) for text in set(column)}
    counts = Counter(keys[text] for text in column)
    unlabeled = dict.fromkeys(["na", "nan", *map(label_key, request.unlabeled)], NO_LABEL)
    meanings = dict.fromkeys(_PRESENT + _MARKS, 1) | dict.fromkeys(_ABSENT, 0) | unlabeled
    if others := [shorten(key, 40) for key in counts if key and key not in meanings]:
        raise ValueError(
            f"With several --label-column, each is a tag and must hold 0 or 1, but {name!r} has "
            f"{first_few(others)}. Name a value that means 'unknown' with --unlabeled."
        )
    n_yes, n_marks, n_no = (sum(counts[k] for k in kind) for kind in (_PRESENT, _MARKS, _ABSENT))
    if "" not in meanings and 0 < n_no < min(n_yes, counts[""]):
        raise ValueError(
            f"The tag {name!r} has {counts['']:,} blank cells, and only {n_no:,} that say no. Fill "
            "the blanks with 0 if the tag is absent there, or pass --unlabeled='' if it is unknown."
        )
    meanings.setdefault("", NO_LABEL if n_no and not n_marks else 0)
    return np.array([meanings[keys[text]] for text in column], dtype=np.int8)


def _read_columns(
    columns: Iterable[Sequence[str]], names: list[str], request: Request, notes: list[str]
) -> tuple[list[str], TagSet]:
    pairs = zip(columns, names, strict=True)
    cells = np.column_stack([_read_marks(column, name, request) for column, name in pairs])
    if n_unknown := int((cells == NO_LABEL).sum()):
        notes.append(f"Treated as unknown: {counted(n_unknown, 'cell')} of the tags' columns.")
    return as_tag_labels(cells, names, request)


def read_tag_columns(table: Table, request: Request, notes: list[str]) -> tuple[list[str], TagSet]:
    wanted = [request.label_column or "", *request.more_label_columns]
    names = [table.names[table.find(name)] for name in wanted]
    return _read_columns((table.texts(name) or [] for name in names), names, request, notes)


def _refuse_joined_tags(counts: Counter[str], where: str) -> None:
    texts = [text for text, _ in counts.most_common(_N_TESTED_LABELS) if text.strip()]
    for separator in _SEPARATORS:
        split = [list(filter(None, map(label_key, text.split(separator)))) for text in texts]
        # Names share words all the time, but then there are more words than names.
        if separator == " " and len(split) <= 1.5 * len({word for s in split for word in s}):
            continue
        if joined := look_like_tags(filter(None, split)):
            shown = [shorten(text, 60) for text, parts in zip(texts, split, strict=True) if parts]
            raise ValueError(
                f"{where} has cells that look like several tags, such as "
                f"{first_few([shown[index] for index in joined], 3)}. Pass --tag-separator "
                f"{separator!r} to read them so, or --exact-labels if each cell is one class."
            )


def _are_vectors(lists: Iterable[list[Any]], request: Request) -> bool:
    """Whether the lists are rows of an indicator matrix, and not the numbers of tags."""
    lists = list(lists)
    keys = {label_key(as_text(value)) for values in lists for value in values}
    keys -= {"0", "1", "true", "false", *_NO_LIST, *map(label_key, request.unlabeled)}
    return not keys and len(set(map(len, lists))) == 1 and len(lists[0]) > 1


def _are_lists(lists: dict[str, list[Any]], n_others: int, request: Request) -> bool:
    """Without quotation marks, [0, 10] or [Home, Garden] may well name a class."""
    if any(isinstance(text, ListText) for text in lists):
        return True
    if any(parse_strict_list(text) and re.search("['\"]", text) for text in lists):
        return not (n_others and request.exact_labels)
    if n_others or request.exact_labels or not lists:
        return False
    names = [list(map(as_text, values)) for values in lists.values()]
    are_numbers = all(name.isdecimal() for values in names for name in values)
    return (
        any(isinstance(value, list) for values in lists.values() for value in values)
        or (are_numbers and set(map(len, names)) != {2})
        or _are_vectors(lists.values(), request)
        or bool(look_like_tags(names))
    )


def _parse_cells(counts: Counter[str], request: Request, where: str) -> dict[str, list[Any]]:
    """Return each labelled cell's entries, or nothing if the cells are classes."""
    unlabeled, separator = set(map(label_key, request.unlabeled)), request.tag_separator
    texts = [text for text in counts if not (label_key(text) in unlabeled or is_error_value(text))]
    # Joining no tags gives an empty cell, but the list of none is [].
    texts = [text for text in texts if separator or label_key(text) not in _NO_LIST]
    parse = parse_strict_list if separator else parse_list
    parsed = {text: parse(label_key(text, exact=True)) for text in texts}
    lists = {text: entries for text, entries in parsed.items() if entries is not None}
    others = [text for text in texts if text not in lists]
    if not (separator or _are_lists(lists, len(others), request)):
        return {}
    if broken := [text for text in others if re.search("\\[['\"]", text)]:
        raise ValueError(f"{where} has a list that can't be read: {shorten(broken[0], 80)!r}.")
    return lists | {text: text.split(separator) if separator else [text] for text in others}


def with_tags(data: Dataset, request: Request, notes: list[str]) -> Dataset:
    """If the cells of the labels hold tags, give each row the label of its set."""
    if data.tags is not None:
        return data
    where, counts = f"The label column of {request.labels or request.input}", Counter(data.labels)
    if not (parsed := _parse_cells(counts, request, where)):
        if not request.exact_labels:
            _refuse_joined_tags(counts, where)
        return data
    for text, values in parsed.items():
        if any(isinstance(value, list | dict) for value in values):
            raise ValueError(_NOT_TAGS.format(where, "spans or nested labels", shorten(text, 80)))
    entries = {text: list(map(as_text, values)) for text, values in parsed.items()}

    sizes, n_names = set(map(len, entries.values())), len({*map(tuple, entries.values())} - {()})
    # Lists of one class, as doccano writes them, are empty for a row that nobody has labelled.
    if not request.tag_separator and (sizes == {1} or (sizes == {0, 1} and n_names > 1)):
        if 0 in sizes:
            notes.append(
                "No list of labels has several, so each was read as a class, and an empty one as "
                "no label. If they are tags, pass --tag-separator ','."
            )
        labels = [(entries.get(text) or [""])[0] for text in data.labels]
        return replace(data, labels=labels, label_values=None)
    if _are_vectors(entries.values(), request):
        names = list(map(str, range(len(next(iter(entries.values()))))))
        rows = [[v or "nan" for v in entries.get(text, [""] * len(names))] for text in data.labels]
        labels, tags = _read_columns(zip(*rows, strict=True), names, request, notes)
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
    note_twins(merged.names, notes)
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
