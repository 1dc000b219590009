"""Choosing the columns of a table that are features, and giving each its type."""

import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._inputs.tables import describe_columns
from ..._utils.messages import first_few
from ..categories import merge_spellings
from ..cells import Cells, plain_column
from ..dataset import Dataset, Request, counted
from .numbers import MISSING, SAMPLE_ROWS, as_numbers, as_vector, decimal_mark
from .table import Table, as_text, is_index_name

_MAX_MIXED_LEVELS = 20  # as in 1, 2, 3 and "4 or more"
IMAGE_PATH = r"(?i)\.(?:jpe?g|png|gif|bmp|webp|tiff?|p[bgp]m|heic|avif)$"
_DATE = r"\d{4}[-/. ]+\w{1,9}[-/., ]+\d|(\d\d?|[^\W\d]{3,9})[-/. ]+\w{1,9}[-/., ]+\d\d"
_MIN_ROWS_FOR_A_PATTERN = 20
_MIN_EMBEDDING_WIDTH = 50  # so many features beside a text or a path were likely made from it
_MAX_SHOWN_FRACTIONS = 250  # more such columns are an embedding, which nobody reads


class Unusable(Enum):
    """Why a column is no feature. The values complete "Not used as features, being"."""

    EMPTY = "empty"
    INDEX = "an index or id"
    CONSTANT = "the same in every row"
    NAMES = "text that seldom recurs"
    PROSE = "free text"
    PATHS = "paths of images"


_FLAGS = {Unusable.PROSE: "--text-column", Unusable.PATHS: "--image-column"}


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


def _is_day_first(texts: pd.Series, name: str, notes: list[str]) -> bool:
    """A number above 12 shows where the day stands. Dates with dots begin with it."""
    numbers = texts.str.extract(r"^(\d\d?)[-/. ]+(\d\d?)[-/. ]").dropna().astype(int)
    n_first, n_second = (numbers > 12).sum()
    if n_first or n_second or numbers.empty:
        return bool(n_first > n_second)
    example = texts[numbers.index[0]]
    is_day_first = bool(re.match(r"\d+\.", example))
    first = "day" if is_day_first else "month"
    notes.append(f"The dates in {name!r}, such as {example}, were read {first} first.")
    return is_day_first


def _read_dates(texts: pd.Series, name: str, notes: list[str]) -> pd.Series | None:
    """Return the dates, if nearly all cells are dates."""
    texts = texts.mask(texts.isin([*MISSING, "NaT"]))
    sample = texts.dropna()[:SAMPLE_ROWS]
    if not len(sample) or sample.str.match(_DATE).mean() < 0.9:
        return None
    remarks: list[str] = []
    is_day_first = _is_day_first(texts.dropna().drop_duplicates(), name, remarks)
    parse = partial(pd.to_datetime, dayfirst=is_day_first, errors="coerce", utc=True)
    with warnings.catch_warnings(action="ignore"):  # that the first date shows no format
        dates = parse(texts)
        # Parsing each cell by itself takes 30 times as long, so only the odd ones get that.
        odd = texts[dates.isna() & texts.notna()]
        dates = dates.fillna(parse(odd, format="mixed").dt.as_unit(dates.dt.unit))
    if dates.count() < 0.9 * texts.count():
        return None
    notes += remarks
    if n_unread := texts.count() - dates.count():
        notes.append(f"In {name!r}, {n_unread:,} cells are unlike the dates, and count as missing.")
    return dates.dt.tz_localize(None)


def kind_of_text(texts: pd.Series) -> Unusable:
    sample = texts[texts != ""][:SAMPLE_ROWS]
    if sample.str.contains(IMAGE_PATH).mean() > 0.5:
        return Unusable.PATHS
    if sample.is_unique and sample.str.fullmatch(r"\S*\d\S*").all():
        return Unusable.INDEX
    # Chinese, Japanese and Thai have no spaces, and about two letters a word.
    n_words = sample.str.count(r"[^\W\d]+(?:\W*\s|\W*$)") + sample.str.count("[ก-๛ぁ-鿿]") / 2
    return Unusable.PROSE if n_words.median() >= 4 else Unusable.NAMES


def _declared_categories(column: Any) -> pd.Series | Unusable:
    """Keep a DataFrame's categories, which may be numbers, and may have an order."""
    values = column.reset_index(drop=True).cat.rename_categories(as_text)
    return Unusable.NAMES if describe_columns(values.to_frame())[0]["kind"] == "ignored" else values


def _has_leading_zeros(cells: np.ndarray) -> bool:
    texts = {cell for cell in cells if isinstance(cell, str)} if cells.dtype == object else ()
    return any(re.fullmatch(r"0\d+", text) for text in texts)


def read_column(place: Place, mark: str, notes: list[str]) -> pd.Series | Unusable:
    """Return a column as numbers, dates or categories, or else why it can't be."""
    cells, name = place.table.columns[place.position], place.table.names[place.position]
    original = place.table.originals and place.table.originals[place.position]
    if isinstance(getattr(original, "dtype", None), pd.CategoricalDtype):
        return _declared_categories(original)
    numbers = as_numbers(cells, mark)
    is_other = np.isinf(numbers)
    if np.isnan(numbers).all():
        return Unusable.EMPTY
    # A text file has no types, but elsewhere a text such as 007 was not saved as a number.
    is_code = place.table.sample is None and _has_leading_zeros(cells)
    if not is_other.any() and not is_code:
        return pd.Series(numbers, copy=False)

    texts = pd.Series([as_text(cell).strip() for cell in cells], dtype=object)
    has_few_others = not is_code and is_other.sum() <= np.isfinite(numbers).sum()
    if has_few_others and texts.nunique() > _MAX_MIXED_LEVELS:
        raise place.refuse(int(is_other.argmax()), "a number")
    if (dates := _read_dates(texts, name, notes)) is not None:
        return dates
    levels = merge_spellings(texts.tolist(), "category", [])
    values = pd.Series(pd.Categorical.from_codes(levels.codes, levels.names))
    if describe_columns(values.to_frame())[0]["kind"] == "ignored":
        return kind_of_text(texts)
    return values if values.nunique(dropna=False) > 1 else Unusable.CONSTANT


def _counts_rows(column: pd.Series) -> bool:
    """Whether whole numbers are all different, and either rise or leave no gap."""
    if column.dtype.kind != "f" or len(column) < _MIN_ROWS_FOR_A_PATTERN:
        return False
    values = column.to_numpy()
    if not (values == values.round()).all():
        return False
    return bool((np.diff(values) > 0).all() or (np.diff(np.sort(values)) == 1).all())


def _candidates(table: Table, request: Request) -> list[int]:
    taken = {table.find(name) for name in [*request.named_columns(), *request.ignore_column]}
    chosen = sorted({table.find(name) for name in request.feature_column})
    if both := [table.names[index] for index in chosen if index in taken]:
        raise ValueError(f"The column {both[0]!r} can't be a feature and have another role too.")
    taken |= {index for index, name in enumerate(table.names) if name in table.unused}
    return chosen or [index for index in range(len(table.names)) if index not in taken]


def _unproven_mark(table: Table, columns: Sequence[Any], notes: list[str]) -> str:
    mark = "," if table.separator == ";" else "."
    cells = (cell for column in columns for cell in column[:SAMPLE_ROWS] if isinstance(cell, str))
    doubtful = next((cell for cell in cells if re.fullmatch(r"-?\d{1,3}[.,]\d{3}", cell)), None)
    if doubtful and (mark == "," or "," in doubtful):
        notes.append(f"Numbers such as {doubtful} were read with {mark!r} as the decimal mark.")
    return mark


def _note_gaps(data: Dataset, notes: list[str]) -> None:
    missing = data.features.isna()
    is_empty = missing.all(axis=1).to_numpy()
    data.empty_rows = sorted({*data.empty_rows, *np.flatnonzero(is_empty).tolist()})
    sizes = missing[~is_empty].sum()
    if sizes.any():
        notes.append(
            f"{counted(sizes.sum(), 'cell')} of {first_few(sizes.index[sizes > 0])} had no value."
        )


def _advice(left_out: dict[Unusable, list[str]]) -> list[str]:
    return [
        f"To audit the {kind.value} in {name!r}, pass {flag} {name!r}."
        for kind, flag in _FLAGS.items()
        for name in left_out.get(kind, [])[:1]
    ]


def _holds_fractions(cells: np.ndarray) -> bool:
    return cells.dtype.kind == "f" and bool((abs(np.modf(cells[:SAMPLE_ROWS])[0]) > 0).any())


def shown_cells(table: Table, request: Request) -> Cells | None:
    """Keep the columns that could be features, whether or not they are, but no embedding."""
    names, columns = table.names, table.columns
    shown = [index for index in _candidates(table, request) if as_vector(columns[index][0]) is None]
    fractions = {index for index in shown if _holds_fractions(columns[index])}
    if len(fractions) > _MAX_SHOWN_FRACTIONS:
        shown = [index for index in shown if index not in fractions]
    shown = [index for index in shown if names[index]]
    if not shown:
        return None
    rows = np.arange(len(table))
    if table.lines and any(columns[index].dtype != object for index in shown):
        places = [{"name": names[index], "position": index} for index in shown]
        return Cells(places, rows, table.lines)
    return Cells([plain_column(names[index], columns[index]) for index in shown], rows)


def add_features(data: Dataset, table: Table, request: Request, notes: list[str]) -> None:
    """Set the features to a DataFrame. Only votes may leave all their text unused."""
    candidates = _candidates(table, request)
    typed = {index: (table.sample or table.columns)[index] for index in candidates}
    usual_mark = decimal_mark(typed.values()) or _unproven_mark(table, [*typed.values()], notes)
    columns: dict[str, Any] = {}
    left_out: dict[Unusable, list[str]] = defaultdict(list)
    for index in candidates:
        place, name = Place(table, index), table.names[index]
        key = name if name not in columns else f"{name} (column {index + 1})"
        if (vectors := read_vectors(place)) is not None:
            columns.update({f"{key}[{index}, {j}]": values for j, values in enumerate(vectors.T)})
            data.feature_names.append(key)
            continue
        if name and is_index_name(name) and not request.feature_column:
            left_out[Unusable.INDEX].append(name)
            continue
        column = read_column(place, decimal_mark([typed[index]]) or usual_mark, notes)
        if column is Unusable.EMPTY and not name:
            continue
        if not request.feature_column and (
            not name or (isinstance(column, pd.Series) and _counts_rows(column))
        ):
            column = Unusable.INDEX
        if isinstance(column, Unusable):
            left_out[column].append(name or "(unnamed)")
        else:
            columns[key] = column
            data.feature_names.append(key)

    remarks = [
        f"Not used as features, being {reason.value}: {first_few(names, 10)}."
        for reason, names in left_out.items()
    ]
    advice = _advice(left_out)
    if not columns and not data.are_votes and (advice or Unusable.NAMES in left_out):
        alone = "To measure the labels alone, name such columns with --ignore-column."
        advice = advice or ["To audit a column of text, name it with --text-column."]
        raise ValueError(" ".join([f"{table.path} has no features.", *remarks, alone, *advice]))
    notes.extend(remarks)
    if advice and 0 < len(columns) < _MIN_EMBEDDING_WIDTH:
        data.doubts.append(
            "The labels may rest on a column that was not used, and what it explains then counts "
            f"as noise. {' '.join(advice)} If it does not matter, name it with --ignore-column."
        )
    else:
        notes.extend(advice)
    if columns:
        data.features = pd.DataFrame(columns, copy=False)
        _note_gaps(data, notes)


def add_columns_as_given(data: Dataset, table: Table, request: Request) -> None:
    """For the user's own model, which may read what we can't."""
    columns = table.originals or [pd.Series(cells).infer_objects() for cells in table.columns]
    chosen = [columns[index] for index in _candidates(table, request)]
    data.feature_names = [table.names[index] for index in _candidates(table, request)]
    data.features = pd.concat(chosen, axis=1, keys=data.feature_names).reset_index(drop=True)
