"""Telling what one column of a table holds, and giving it the type that the estimator reads."""

import warnings
from enum import Enum
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..._utils.validation.tables import describe_columns
from ..categories import merge_spellings
from .numbers import MISSING, SAMPLE_ROWS, as_numbers, as_vector
from .table import Table, as_text

_MAX_MIXED_LEVELS = 20  # as in 1, 2, 3 and "4 or more"
_IMAGE_PATH = r"(?i)\.(?:jpe?g|png|gif|bmp|webp|tiff?|p[bgp]m|heic|avif)$"
_DATE = r"\d{1,4}[-/. ]+\w{1,9}[-/., ]+\d|[^\W\d]{3,9}\.? \d{1,2},? \d{4}"


class Unusable(Enum):
    """Why a column is no feature. The values complete "Not used as features, being"."""

    EMPTY = "empty"
    INDEX = "an index or id"
    CONSTANT = "the same in every row"
    NAMES = "text that seldom recurs"
    PROSE = "free text"
    PATHS = "paths of images"


class Place(NamedTuple):
    """A column of a table."""

    table: Table
    position: int

    def refuse(self, row: int, wanted: str) -> ValueError:
        name, cell = self.table.names[self.position], self.table.columns[self.position][row]
        return ValueError(
            f"{self.table.locate(row)} has {as_text(cell)!r:.60} in the column {name!r}, where "
            f"{wanted} belongs. Correct it, or pass --ignore-column {name!r}."
        )


def read_vectors(place: Place) -> np.ndarray | None:
    """Return the (n, d) values of a column whose cells are whole embeddings, or None."""
    cells = place.table.columns[place.position]
    if (first := as_vector(cells[0])) is None:
        return None
    values = np.empty((len(cells), len(first)), dtype=np.float32)
    for row, vector in enumerate(map(as_vector, cells)):
        if vector is None or len(vector) != len(first) or not np.isfinite(vector).all():
            raise place.refuse(row, f"a list of {len(first)} numbers")
        values[row] = vector
    return values


def _read_dates(texts: pd.Series, name: str, notes: list[str]) -> pd.Series | None:
    """Return the dates, if nearly all cells are dates in one format."""
    texts = texts.mask(texts.isin([*MISSING, "NaT"]))
    sample = texts.dropna()[:SAMPLE_ROWS]
    if not len(sample) or sample.str.match(_DATE).mean() < 0.9:
        return None
    with warnings.catch_warnings(action="ignore"):  # that the day can only come first, or last
        guesses = [guess_datetime_format(sample.iloc[0], dayfirst=first) for first in (False, True)]
    forms = ["ISO8601"] if sample.str.match(r"\d{4}-").all() else list(filter(None, guesses))
    forms += [form.replace("%B", "%b") for form in forms if "%B" in form]  # May may be either
    readings = [pd.to_datetime(texts, format=form, errors="coerce", utc=True) for form in forms]
    if not readings or (best := max(readings, key=pd.Series.count)).count() < 0.9 * texts.count():
        return None
    if any(other.count() == best.count() and not other.equals(best) for other in readings):
        notes.append(f"The dates in {name!r}, such as {sample.iloc[0]}, were read month first.")
    if n_unread := texts.count() - best.count():
        notes.append(f"In {name!r}, {n_unread:,} cells are unlike the dates, and count as missing.")
    return best.dt.tz_localize(None)


def _kind_of_text(texts: pd.Series) -> Unusable:
    sample = texts[texts != ""][:SAMPLE_ROWS]
    if sample.str.contains(_IMAGE_PATH).mean() > 0.5:
        return Unusable.PATHS
    # Chinese, Japanese and Thai have no spaces, and about two letters a word.
    n_words = sample.str.count(r"[^\W\d]+(?:\W*\s|\W*$)") + sample.str.count("[ก-๛ぁ-鿿]") / 2
    return Unusable.PROSE if n_words.median() >= 4 else Unusable.NAMES


def read_column(place: Place, mark: str, notes: list[str]) -> pd.Series | Unusable:
    """Return a column as numbers, dates or categories, or else why it can't be."""
    cells, name = place.table.columns[place.position], place.table.names[place.position]
    numbers = as_numbers(cells, mark)
    is_other = np.isinf(numbers)
    if np.isnan(numbers).all():
        return Unusable.EMPTY
    if not is_other.any():
        return pd.Series(numbers, copy=False)

    texts = pd.Series([as_text(cell).strip() for cell in cells], dtype=object)
    if is_other.sum() <= np.isfinite(numbers).sum() and texts.nunique() > _MAX_MIXED_LEVELS:
        raise place.refuse(int(is_other.argmax()), "a number")
    if (dates := _read_dates(texts, name, notes)) is not None:
        return dates
    levels = merge_spellings(texts.tolist(), "category", [])
    values = pd.Series(pd.Categorical.from_codes(levels.codes, levels.names))
    if describe_columns(values.to_frame())[0]["kind"] == "ignored":
        return _kind_of_text(texts)
    return values if values.nunique(dropna=False) > 1 else Unusable.CONSTANT
