"""Reading a column of cells as numbers, however they are written."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_MISSING = frozenset(["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."])
_TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_SAMPLE_ROWS = 1000
_LONGEST = 100


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping} '’]\d{{3}})+)"
    return re.compile(rf"[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_PLAIN = {mark: re.compile(rf"-?\d+([{mark}]\d+)?") for mark in _PATTERNS}  # for speed


def _tidy(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).casefold().replace("−", "-")
    text = re.sub(r"^\s*([-+]?)[$€£¥]\s*|\s*[$€£¥%]\s*$", r"\1", text).strip()
    return re.sub(r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2", text)  # an accountant's negatives


def decimal_mark(columns: Iterable[Sequence[Any]]) -> str | None:
    """Return the mark that most cells prove. 1.234 proves nothing, and 1.25 a point."""
    lead = 0
    for cell in (cell for column in columns for cell in column[:_SAMPLE_ROWS]):
        if isinstance(cell, str) and len(cell) <= _LONGEST and ("." in cell or "," in cell):
            point, comma = (bool(pattern.fullmatch(_tidy(cell))) for pattern in _PATTERNS.values())
            lead += point - comma
            if abs(lead) > 20:
                break
    return None if not lead else "." if lead > 0 else ","


def _number(cell: Any, mark: str) -> float:
    """Return NaN for a missing value, and infinity for anything that is no number."""
    if isinstance(cell, int | float):
        return float(cell)
    if not isinstance(cell, str) or len(cell) > _LONGEST:
        return np.nan if cell is None else np.inf
    if _PLAIN[mark].fullmatch(cell):
        return float(cell.replace(",", "."))
    text = _tidy(cell)
    if _PATTERNS[mark].fullmatch(text):
        return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(",", "."))
    return np.nan if text in _MISSING else _TRUTHS.get(text, np.inf)


def as_numbers(column: Sequence[Any], mark: str) -> np.ndarray:
    """Return floats: NaN where a value is missing, and infinity where it is no number."""
    if mark == ".":
        try:
            return np.array(column, dtype=float)
        except (TypeError, ValueError):
            pass
    return np.array([_number(cell, mark) for cell in column])


def as_vector(cell: Any) -> np.ndarray | None:
    """Read a cell that holds a whole embedding, as a list or as text in brackets."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        cell = cell.strip("[] ").replace(",", " ").split()
    try:
        return np.array(cell, dtype=np.float32) if np.ndim(cell) == 1 and len(cell) else None
    except (TypeError, ValueError):
        return None
