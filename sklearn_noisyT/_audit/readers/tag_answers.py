"""From an answer about a row's tags, as it was typed or passed, to its label."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._inputs.labels import missing_mask
from ..._inputs.tags import read_indicator
from ..._labels import NO_LABEL
from ..._utils.arrays import to_host
from ..._utils.messages import first_few
from ..._utils.typing import ArrayLike
from ..categories import is_plain_integer, label_key
from ..dataset import TagSet
from ..tags import tag_label
from .lists import label_text, parse_list
from .table import as_cells, as_text

_TRUTHS = ("0", "1", "true", "false")


class TagSpelling:
    """A tag may be new. Numbers that are no tags' names are a row of an indicator matrix."""

    def __init__(self, tags: TagSet, known: Iterable[str], *, is_exact: bool) -> None:
        self.tags, self.is_exact = tags, is_exact
        self.names = dict.fromkeys([*known, *tags.names])
        self.by_key = {self.key(name): name for name in self.names}

    def key(self, text: str) -> str:
        return label_key(text, exact=self.is_exact)

    def split(self, text: str) -> list[str]:
        """Return the tags in a text. The usual separators serve besides the data's own."""
        if self.key(text) in self.by_key:
            return [text]
        parts = text.split(self.tags.separator) if self.tags.separator else [text]
        are_known = all(self.key(part) in self.by_key for part in parts)
        entries = parts if are_known else parse_list(text)
        if entries is None:
            entries = parts if len(parts) > 1 else re.split(r"[,;|]", text)
        elif not are_known and not re.search("['\"]", text) and self._are_cells(entries):
            values = [entry if entry is None else float(entry) for entry in entries]
            return self._present(np.array([values], dtype=float))[0] or []

        names = [name for name in map(as_text, entries) if self.key(name)]
        is_nested = any(isinstance(entry, list | dict) for entry in entries)
        new = [name for name in names if self.key(name) not in self.by_key]
        if is_nested or any(label_key(name) in _TRUTHS for name in new):
            raise ValueError(
                f"The answer {text!r:.60} names no tags. Give a list of the row's true tags, such "
                f"as {first_few(self.tags.names, 3)}."
            )
        return names

    def _are_cells(self, entries: list[Any]) -> bool:
        texts = [label_key(as_text(entry)) for entry in entries]
        are_marks = all(text in ("0", "1", "") for text in texts) or all(
            isinstance(entry, bool) for entry in entries
        )
        may_be_tags = len(set(texts)) == len(texts) and set(texts) <= set(self.tags.names)
        is_whole_row = len(texts) == len(self.tags.names)
        return are_marks and is_whole_row and (self.tags.is_indicator or not may_be_tags)

    def _present(self, matrix: ArrayLike) -> list[list[str] | None]:
        """Return each row's tags, or None if all its cells are unknown."""
        columns, cells = read_indicator(matrix, "answers")
        names, known = list(map(as_text, columns.tolist())), self.tags.names
        is_unnamed = np.array_equal(columns, np.arange(len(names))) and set(names) != set(known)
        if is_unnamed:
            is_sorted = known == sorted(known) or all(map(is_plain_integer, known))
            if len(names) != len(known) or not (self.tags.is_indicator or is_sorted):
                raise ValueError(
                    f"The columns of answers must be the {len(known)} tags {first_few(known)}. "
                    "Name them in a DataFrame, or give lists of tags."
                )
            names = known
        is_unknown = cells == NO_LABEL
        is_partial = is_unknown.any(axis=1) & ~is_unknown.all(axis=1)
        if is_partial.any() or set(known) - set(names):
            raise ValueError(
                "The answers leave some tags unknown. Give all of a row's tags, or none for "
                '"can\'t tell".'
            )
        tags = np.array(names, dtype=object)
        return [None if row[0] == NO_LABEL else tags[row == 1].tolist() for row in cells]

    def label(self, typed: Iterable[str]) -> str:
        return tag_label(
            name if name in self.names else self.by_key.setdefault(self.key(name), name.strip())
            for name in typed
        )

    def _tags_of(self, answer: Any) -> list[str] | None:
        has_marks = isinstance(answer, pd.Series) and not any(isinstance(v, str) for v in answer)
        if isinstance(answer, Mapping) or (has_marks and answer.index.dtype.kind != "i"):
            return self._present(pd.DataFrame([dict(answer)]))[0]
        answer = to_host(answer)
        if not isinstance(answer, str) and np.iterable(answer):
            return self.split(label_text(list(answer)))
        return None if missing_mask(as_cells([answer]))[0] else self.split(as_text(answer))

    def labels(self, answers: ArrayLike) -> np.ndarray:
        """Return the label of each of ``tell``'s answers, or None for "can't tell"."""
        is_matrix = len(getattr(answers, "shape", ())) == 2
        if is_matrix and isinstance(answers, np.ndarray):
            is_matrix = not any(isinstance(value, str) for value in answers[:1].ravel())
        if is_matrix:
            found = self._present(answers)
        else:
            found = list(map(self._tags_of, getattr(answers, "to_list", lambda: answers)()))
        return as_cells([None if tags is None else self.label(tags) for tags in found])
