"""Cells that hold several values: lists as programs print them, and names that are joined."""

import ast
import csv
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..._utils.arrays import is_tensor
from ..._utils.typing import ArrayLike
from .table import as_text

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_NUMPY_SCALAR = re.compile(r"np\.\w+\((.*?)\)(?=[,\])}])")
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


class ListText(str):
    """The JSON of a cell that was a list, and not a text that merely looks like one."""

    __slots__ = ()


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def label_text(cell: Any) -> str:
    """Spell a cell of the labels as a CSV file would have it."""
    if not isinstance(cell, _COLLECTIONS) or getattr(cell, "shape", None) == ():
        return as_text(cell)
    return ListText(json.dumps(cell, default=_plain, ensure_ascii=False))


def has_lists(values: ArrayLike) -> bool:
    """Whether labels in memory are a sequence of lists, or of sets."""
    is_flat = np.iterable(values) and len(getattr(values, "shape", (0,))) == 1
    if not is_flat or is_tensor(values) or getattr(getattr(values, "dtype", 0), "kind", "O") != "O":
        return False
    cells = values.to_list() if hasattr(values, "to_list") else values  # as polars nests Series
    return any(isinstance(cell, _COLLECTIONS) for cell in cells)


def _unquoted(quoted: str) -> str:
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
        return ast.literal_eval(quoted)
    return quoted[1:-1]


def parse_strict_list(text: str) -> list[Any] | None:
    """Return the entries of JSON, or of Python's or NumPy's list of quoted names, or None."""
    text = text.strip()
    if text in ("set()", "()", "{}"):
        return []
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return None
    with suppress(ValueError):
        content = json.loads(text)
        return content if isinstance(content, list) else [content]
    text = _NUMPY_SCALAR.sub(r"\1", text)
    between = _QUOTED.sub("", text)[1:-1]
    if _QUOTED.search(text) and re.search(r"[\[{]|\(\s*\d+,|^\s*:", between):
        return [[text]]  # which is nested, as spans are
    if between == text[1:-1] or re.search(r"[^\s,]", between):
        return None
    return list(map(_unquoted, _QUOTED.findall(text)))


def parse_list(text: str) -> list[Any] | None:
    """Also read a list without quotation marks, as NumPy's numbers and databases have it."""
    text = text.strip()
    if (entries := parse_strict_list(text)) is not None or text[:1] + text[-1:] not in ("[]", "{}"):
        return entries
    inner = " ".join(_NUMPY_SCALAR.sub(r"\1", text)[1:-1].split())
    if re.fullmatch(r"(-?[\d.]+|nan|True|False| )+", inner):
        return [number.removesuffix(".") for number in inner.split()]
    return [part.strip() for part in next(csv.reader([inner], skipinitialspace=True))]


def look_like_tags(labels: Iterable[Sequence[str]]) -> list[int]:
    """Return the positions of the labels whose parts seem to be tags, or none if few do.

    A class that merely has a comma in its name has parts that no other label has. A grid of classes
    has a fixed number of parts, and in a hierarchy each part keeps its place.
    """
    labels = list(labels)
    n_labels_with = Counter(part for parts in set(map(frozenset, labels)) for part in parts)
    joined = [index for index, parts in enumerate(labels) if len(parts) > 1]
    shared = [i for i in joined if min(map(n_labels_with.__getitem__, labels[i])) > 1]
    firsts = {parts[0] for parts in labels if parts}
    change_places = any(firsts.intersection(parts[1:]) for parts in labels)
    have_any_number = len({len(parts) for parts in labels}) > 1
    return shared if change_places and have_any_number and 2 * len(shared) >= len(joined) else []
