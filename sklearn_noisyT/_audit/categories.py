"""From labels and sources as they were typed to one name for each."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._inputs.labels import check_class_count
from .._labels import NO_LABEL
from .._utils.messages import first_few
from .dataset import Dataset, Request, counted, shorten

_INVISIBLE = dict.fromkeys([0, 0x200B, 0xFEFF])
_ERROR_VALUE = re.compile(r"#(N/A|NV|N/D|N/B|Н/Д|NAME\?|¿NOMBRE\?|NOM\?|[¡A-Z/0]{3,12}!)")
# How R, pandas, Stata and databases write a missing value, in lower case.
_NO_VALUE = ("na", "n/a", "<na>", "nan", "null", "none", "\\n", ".", "?")
_NUMBER_OR_TRUTH = re.compile(r"[-+]?\d+([.,]\d+)?|true|false")
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


@dataclass(frozen=True)
class Categories:
    """The names in the order that people expect, and each row's index or ``NO_LABEL``."""

    names: list[str]
    codes: np.ndarray

    def values(self, missing: str | None = None) -> np.ndarray:
        return np.array([*self.names, missing], dtype=object)[self.codes]


def is_error_value(text: str) -> bool:
    """Whether a spreadsheet put this where a formula had no result."""
    return bool(_ERROR_VALUE.fullmatch(text.strip()))


def _trim(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()  # a folder's name may be any bytes
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def _plain_number(text: str) -> str:
    """Drop a whole number's zeros after the mark. Those of 1,000 are thousands, and stay."""
    if re.fullmatch(r"-?[1-9]\d{0,2},000", text):
        return text
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


def id_key(text: str) -> str:
    """A column of whole numbers that has gaps is often saved as 1.0, 2.0."""
    text = text.strip()
    return _plain_number(text) if text.endswith(".0") else text


def label_key(text: str, *, exact: bool = False) -> str:
    """Return what all spellings of a label have in common."""
    if exact:
        return _trim(text)
    # 1.1 and 1.10 stay apart, as sections and codes are numbered like that.
    return _plain_number(" ".join(_trim(text).translate(_FULL_WIDTH).casefold().split()))


def natural_order(name: str) -> tuple[list[object], str]:
    """Sort class2 before class10."""
    parts = re.split(r"((?:^-)?\d{1,30})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def merge_spellings(
    typed: Sequence[str],
    noun: str,
    notes: list[str],
    blanks: Sequence[str] = (),
    *,
    exact: bool = False,
) -> Categories:
    spellings = defaultdict(list)
    for text, _ in Counter(typed).most_common():
        if not is_error_value(text):
            spellings[label_key(text, exact=exact)].append(text)
    for blank in ("", *blanks):
        spellings.pop(label_key(blank, exact=exact), None)
    groups = sorted(spellings.values(), key=lambda group: natural_order(_trim(group[0])))
    if merged := [group for group in groups if len(group) > 1]:
        examples = "; ".join(first_few(group) for group in merged[:5])
        notes.append(
            f"Spellings of {counted(len(merged), noun)} differ only in case, spaces or final "
            f"zeros, and were merged: {examples}{'; ...' if len(merged) > 5 else ''}."
            + ("" if exact or noun != "label" else " Pass --exact-labels to keep them apart.")
        )
    code = {text: index for index, group in enumerate(groups) for text in group}
    codes = np.array([code.get(text, NO_LABEL) for text in typed], dtype=int)
    return Categories([_trim(group[0]) for group in groups], codes)


def note_twins(names: list[str], notes: list[str]) -> None:
    bare = set(map(label_key, names))
    if twins := [name for name in names if name[-1] in ".,;" and label_key(name[:-1]) in bare]:
        notes.append(
            f"Kept apart, though only the last mark differs from another: {first_few(twins)}."
        )


def missing_marks(data: Dataset, request: Request, notes: list[str]) -> list[str]:
    """Return the labels such as NA, if all others are numbers. Among words, NA may be a class."""
    if request.exact_labels or data.tags or data.label_values:
        return []
    blanks = set(map(label_key, ["", *request.unlabeled]))
    keys = {text: label_key(text) for text in set(data.labels) if not is_error_value(text)}
    marks = sorted(text for text, key in keys.items() if key in _NO_VALUE and key not in blanks)
    others = set(keys.values()) - blanks - set(_NO_VALUE)
    if not marks or len(others) < 2 or not all(map(_NUMBER_OR_TRUTH.fullmatch, others)):
        return []
    notes.append(
        f"The labels are numbers, so {first_few(marks)} was taken to mean no label. If it is a "
        "class, pass --exact-labels."
    )
    return marks


def read_classes(typed: Sequence[str], request: Request, notes: list[str]) -> Categories:
    classes = merge_spellings(typed, "label", notes, request.unlabeled, exact=request.exact_labels)
    column = f"The label column of {request.labels or request.input}"
    check_class_count(np.array(classes.names, dtype=object), classes.codes, column)
    note_twins(classes.names, notes)
    if n_blank := int((classes.codes == NO_LABEL).sum()):
        errors = sorted(filter(is_error_value, set(typed)))
        or_error = f", or with a spreadsheet's {first_few(errors)}" if errors else ""
        notes.append(f"Treated as unlabelled: {counted(n_blank, 'row')} without a label{or_error}.")
    if [name for name in classes.names if name.startswith("-")] == ["-1"] and "0" in classes.names:
        notes.append("-1 was taken as a class. If it means 'no label', pass --unlabeled=-1.")
    return classes


def read_predictions(
    data: Dataset, names: list[str], request: Request, notes: list[str]
) -> dict[str, list[str]]:
    """Spell each model's predictions as the classes are spelt, in the order of the request."""
    by_key = {label_key(name, exact=request.exact_labels): name for name in names}
    predictions = {}
    for column in request.prediction_column:
        counts = Counter(data.predictions[column])
        found = {text: by_key.get(label_key(text, exact=request.exact_labels)) for text in counts}
        others = [text for text, _ in counts.most_common() if found[text] is None]
        n_others = sum(counts[text] for text in others)
        shown = first_few([shorten(text, 40) for text in others])
        if n_others > len(data) / 2:
            raise ValueError(
                f"The column {column!r} must hold predicted classes, such as {first_few(names)}, "
                f"but most of its rows have other values: {shown}."
            )
        if others:
            notes.append(
                f"In {counted(n_others, 'row')}, {column!r} predicts none of the labels' classes, "
                f"which counts as wrong: {shown}."
            )
        predictions[column] = [found[text] or _trim(text) for text in data.predictions[column]]
    return predictions


def is_plain_integer(name: str) -> bool:
    return bool(re.fullmatch(r"0|-?[1-9]\d{0,17}", name))


def class_values(names: Sequence[str], known: Mapping[str, Any]) -> np.ndarray:
    """Return the classes as the caller has them, or as text if one of them has no such form."""
    kind: type = type(next(iter(known.values()), None))
    takes_new = kind in (int, float) and all(map(is_plain_integer, known))
    if known and all(name in known or (takes_new and is_plain_integer(name)) for name in names):
        return np.array([known[name] if name in known else kind(name) for name in names], kind)
    return np.array(names, dtype=object)
