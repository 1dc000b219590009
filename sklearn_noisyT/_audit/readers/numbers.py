"""Reading a column of cells as numbers, however they are written."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import cache
from itertools import filterfalse
from typing import Any

import numpy as np

from ..categories import is_error_value

MISSING = ("", "NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "?", "-", ".")
SAMPLE_ROWS = 1000

_MISSING_KEYS = frozenset(map(str.casefold, MISSING))
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_LONGEST = 100


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} '’]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {mark: re.compile(rf"-?\d+([{mark}]\d+)?([eE][-+]?\d+)?") for mark in _PATTERNS}


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).casefold().replace("−", "-")
    text = re.sub(r"^\s*([-+]?)[$€£¥]\s*|\s*[$€£¥%]\s*$", r"\1", text).strip()
    return re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", text)  # an accountant's negatives


def are_plain(cells: Iterable[str], mark: str) -> bool:
    """Whether each cell is missing, or is a number as programs write them."""
    return all(cell in MISSING for cell in filterfalse(_PLAIN[mark].fullmatch, cells))


def decimal_mark(columns: Iterable[Any]) -> str | None:
    """Return the mark that most cells prove. 1.234 proves nothing, and 1.25 a point."""
    lead = 0
    for cell in (cell for column in columns for cell in column[:SAMPLE_ROWS]):
        if isinstance(cell, str) and len(cell) <= _LONGEST and ("." in cell or "," in cell):
            point, comma = (bool(pattern.fullmatch(_tidy(cell))) for pattern in _PATTERNS.values())
            lead += point - comma
            if abs(lead) > 20:
                break
    return None if not lead else "." if lead > 0 else ","


def _number(cell: Any, mark: str) -> float:
    """Return NaN for a missing value, and infinity for anything that is no number."""
    if isinstance(cell, int | float | Decimal):
        return float(cell)
    if not isinstance(cell, str) or len(cell) > _LONGEST:
        return np.nan if cell is None else np.inf
    if _PLAIN[mark].fullmatch(cell):
        return float(cell.replace(",", "."))
    text = _tidy(cell)
    if _PATTERNS[mark].fullmatch(text):
        return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(",", "."))
    return np.nan if text in _MISSING_KEYS or is_error_value(cell) else _TRUTHS.get(text, np.inf)


def as_numbers(column: np.ndarray, mark: str) -> np.ndarray:
    """Return floats: NaN where a value is missing, and infinity where it is no number."""
    if mark == "." or column.dtype != object:
        with suppress(TypeError, ValueError):
            return np.asarray(column, dtype=float)
    of_text = cache(lambda text: _number(text, mark))
    return np.array([of_text(c) if isinstance(c, str) else _number(c, mark) for c in column])


def as_vector(cell: Any) -> np.ndarray | None:
    """Read a cell that holds a whole embedding, as a list or as text in brackets."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        cell = cell.strip("[] ").replace(",", " ").split()
    try:
        return np.array(cell, dtype=np.float32) if np.ndim(cell) == 1 and len(cell) else None
    except (TypeError, ValueError):
        return None
