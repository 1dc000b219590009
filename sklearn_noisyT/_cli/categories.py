"""From labels and sources as they were typed to one name for each."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._utils.messages import first_few
from .._utils.validation.labels import NO_LABEL, check_class_count
from .dataset import MAX_CLASSES, counted

_INVISIBLE = dict.fromkeys([0, 0x200B, 0xFEFF])
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


@dataclass(frozen=True)
class Categories:
    """The names in the order that people expect, and each row's index or ``NO_LABEL``."""

    names: list[str]
    codes: np.ndarray

    def values(self, missing: str | None = None) -> np.ndarray:
        return np.array([*self.names, missing], dtype=object)[self.codes]


def _trim(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()  # a folder's name may be any bytes
    return unicodedata.normalize("NFC", text.translate(_INVISIBLE)).strip()


def _key(text: str) -> str:
    text = " ".join(_trim(text).translate(_FULL_WIDTH).casefold().split())
    # A column of whole numbers that has gaps is often saved as 1.0, 2.0.
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def natural_order(name: str) -> tuple[list[object], str]:
    """Sort class2 before class10."""
    parts = re.split(r"((?:^-)?\d{1,30})", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def merge_spellings(
    typed: Sequence[str], noun: str, notes: list[str], blanks: Sequence[str] = ()
) -> Categories:
    spellings = defaultdict(list)
    for text, _ in Counter(typed).most_common():
        spellings[_key(text)].append(text)
    for blank in ("", *blanks):
        spellings.pop(_key(blank), None)
    groups = sorted(spellings.values(), key=lambda group: natural_order(_trim(group[0])))
    if merged := [group for group in groups if len(group) > 1]:
        examples = "; ".join(first_few(group) for group in merged[:5])
        notes.append(
            f"Spellings of {counted(len(merged), noun)} differ only in case, spaces or a final "
            f"'.0', and were merged: {examples}{'; ...' if len(merged) > 5 else ''}."
        )
    code = {text: index for index, group in enumerate(groups) for text in group}
    codes = np.array([code.get(text, NO_LABEL) for text in typed], dtype=int)
    return Categories([_trim(group[0]) for group in groups], codes)


def read_classes(typed: Sequence[str], blanks: Sequence[str], notes: list[str]) -> Categories:
    classes = merge_spellings(typed, "label", notes, blanks)
    check_class_count(np.array(classes.names, dtype=object), classes.codes, "The set of labels")
    if len(classes.names) > MAX_CLASSES:
        raise ValueError(f"There are {len(classes.names):,} classes; the limit is {MAX_CLASSES:,}.")
    bare = {_key(name) for name in classes.names}
    if twins := [name for name in classes.names if name[-1] in ".,;" and _key(name[:-1]) in bare]:
        notes.append(
            f"Kept apart, though only the last mark differs from another: {first_few(twins)}."
        )
    if n_blank := int((classes.codes == NO_LABEL).sum()):
        notes.append(f"Treated as unlabelled: {counted(n_blank, 'row')} without a label.")
    if [name for name in classes.names if name.startswith("-")] == ["-1"] and "0" in classes.names:
        notes.append("-1 was taken as a class. If it means 'no label', pass --unlabeled=-1.")
    return classes
