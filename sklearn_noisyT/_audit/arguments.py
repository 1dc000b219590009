"""Validation of the arguments of ``Audit`` and of its ``tell``."""

import hashlib
import json
import numbers
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._inputs.labels import as_column, missing_mask
from .._inputs.parameters import check_number, draw_seed, make_rng
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, RandomState
from .categories import label_key, merge_spellings
from .dataset import Dataset, Request
from .readers.inputs import read_dataset, read_objects
from .readers.memory import as_texts
from .readers.table import as_text
from .readers.tag_answers import TagSpelling
from .readers.tags import with_tags
from .review import Review
from .storage import Settings


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def as_path(value: Any) -> Path:
    if not is_path(value) or not os.fspath(value):
        raise ValueError(f"A path was expected; got {value!r:.60}.")
    return Path(value).expanduser()


def as_list(values: Any) -> list[Any]:
    """A repeatable flag's keyword takes one value or several."""
    if values is None:
        return []
    return [values] if is_path(values) or not np.iterable(values) else list(values)


def as_name(value: object) -> str | None:
    """A DataFrame's columns may be named by numbers."""
    return None if value is None else as_text(value)


def as_seed(random_state: RandomState) -> int:
    """Return a number, which the summary can state and the draws can use again."""
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.RandomState
    ):
        return draw_seed(make_rng(random_state))
    check_number(random_state, "random_state or --seed", 0, integer=True)
    return int(random_state)


def check_max_error(max_error: Any) -> float | None:
    if max_error is None:
        return None
    is_number = isinstance(max_error, numbers.Real) and not isinstance(max_error, bool)
    if not (is_number and 0 <= max_error < 1):
        raise ValueError(
            "max_error or --max-error must be a share of at least 0 and below 1, such as 0.02 for "
            f"2%; got {max_error!r:.60}."
        )
    return float(max_error)


def as_answer_files(verified: Any) -> list[Path]:
    files = as_list(verified)
    if not all(map(is_path, files)) or hasattr(verified, "shape"):
        raise ValueError("verified takes the paths of files. Give other answers to tell.")
    return list(dict.fromkeys(map(as_path, files)))


def check_tag_separator(separator: Any) -> str | None:
    if not (separator is None or (isinstance(separator, str) and separator)):
        raise ValueError(f"--tag-separator must be a text, such as '|'; got {separator!r:.60}.")
    return separator


def check_embeddings_file(path: Any) -> Path | None:
    if path is not None and as_path(path).suffix != ".npy":
        raise ValueError("--save-embeddings needs a file name that ends in .npy.")
    return None if path is None else as_path(path)


@contextmanager
def explaining_flags() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError) as error:
        if " --" in str(error):
            error.add_note("In Python, a flag such as --label-column is the keyword label_column=.")
        raise


def read_data(
    data: ArrayLike,
    labels: ArrayLike,
    sources: ArrayLike,
    groups: ArrayLike,
    request: Request,
    notes: list[str],
) -> Dataset:
    if is_path(data) and (labels is None or is_path(labels)):
        dataset = read_dataset(request, notes)
    elif is_path(labels):
        raise ValueError(
            f"labels is {labels!r:.60}, but a file of labels goes only with a file of data. Pass "
            "the labels themselves, or name their column with label_column=."
        )
    else:
        dataset = read_objects(request.input if is_path(data) else data, labels, request, notes)
    if sources is not None:
        if dataset.sources is not None:
            raise ValueError("Pass either sources or a source_column, and not both.")
        dataset.sources = as_texts(sources, "sources", len(dataset))
    if groups is not None:
        if dataset.groups is not None:
            raise ValueError("Pass either groups or a group_column, and not both.")
        dataset.groups = as_texts(groups, "groups", len(dataset))
    return with_tags(dataset, request, notes)


def origin_of_files(request: Request) -> str:
    """Identify which labels were audited, without giving away where they are kept."""
    paths = [str(path.resolve()) for path in (request.input, request.labels) if path]
    return _checksum([paths, request.label_column, request.sheet, *request.more_label_columns])


def origin_of_labels(data: Dataset) -> str:
    return _checksum([data.labels, data.ids])


def _checksum(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def read_told(
    rows: ArrayLike, answers: ArrayLike, review: Review, settings: Settings
) -> dict[int, str | None]:
    """Return the answers by row of the analysis's data, each under the name of its class."""
    places = review.analysis.places
    positions = as_column(rows if np.iterable(rows) else [rows], "rows")
    is_one = isinstance(answers, str) or not np.iterable(answers)
    if tags := review.analysis.data.tags:
        spelling = TagSpelling(tags, review.answered_names, is_exact=settings.exact_labels)
        is_one |= isinstance(answers, dict) or not np.iterable(rows)
        values = spelling.labels([answers] if is_one else answers)
    else:
        values = as_column([answers] if is_one else answers, "answers")
    if positions.dtype == bool:
        raise ValueError("rows must hold positions, and not a mask. Pass np.flatnonzero(mask).")
    if len(values) != len(positions):
        raise ValueError(f"There are {len(positions):,} rows, but {len(values):,} answers.")
    if not len(positions):
        return {}
    if positions.dtype.kind not in "iu":
        raise ValueError(f"rows must hold positions, as whole numbers; got {first_few(positions)}.")
    if isinstance(answers, pd.Series) and not isinstance(answers.index, pd.RangeIndex):
        index = answers.index.tolist()
        if index != positions.tolist() and set(index) == set(positions.tolist()):
            raise ValueError(
                "The index of answers has these rows in another order. Pass answers[rows] to "
                "follow the index, or answers.to_numpy() to follow the order."
            )
    is_known = (positions >= 0) & (positions < len(places))
    is_known[is_known] = places[positions[is_known]] >= 0
    if not is_known.all():
        raise ValueError(
            f"The data has no rows {first_few(positions[~is_known])}: its {len(places):,} rows are "
            "counted from 0."
        )

    find = str if tags else _ClassNames(review, settings).find
    told: dict[int, str | None] = {}
    for position, value, is_missing in zip(
        positions, values.tolist(), missing_mask(values), strict=True
    ):
        row, name = int(places[position]), None if is_missing else find(value)
        if told.setdefault(row, name) != name:
            raise ValueError(f"Row {position} has two answers: {told[row]!r} and {name!r}.")
    return told


class _ClassNames:
    """From an answer to the name of its class, which may be a new one of the labels' own type."""

    def __init__(self, review: Review, settings: Settings) -> None:
        self.analysis, self.is_exact = review.analysis, settings.exact_labels
        known = self.analysis.data.label_values or {}
        self.by_value = {value: name for name, value in known.items()}
        names = [*known, *review.true_labels.values(), *self.analysis.names]
        self.by_key: dict[str, str | None] = {self.key(name): name for name in dict.fromkeys(names)}
        self.by_key |= {self.key(blank): None for blank in ("", *settings.unlabeled)}

    def key(self, text: str) -> str:
        return label_key(text, exact=self.is_exact)

    def find(self, answer: object) -> str | None:
        has_truth_values = any(isinstance(value, bool) for value in self.by_value)
        if isinstance(answer, bool | np.bool_) and self.by_value and not has_truth_values:
            raise ValueError(
                f"The answer {answer} is no class. Give each row's true class, and not whether its "
                "label is right."
            )
        is_number = isinstance(answer, numbers.Real | np.bool_)
        text = self.by_value.get(answer, as_text(answer)) if is_number else as_text(answer)
        if self.key(text) in self.by_key:
            return self.by_key[self.key(text)]
        names = merge_spellings([text], "label", [], exact=self.is_exact).names
        values = self.analysis.values([*self.analysis.names, *names])
        is_like_labels = (
            is_number and values.dtype != object if self.by_value else isinstance(answer, str)
        )
        if not (names and is_like_labels):
            raise ValueError(
                f"The answer {answer!r:.60} is no class, and not of the type of the classes: "
                f"{first_few(self.analysis.values(self.analysis.names))}."
            )
        return self.by_key.setdefault(self.key(text), names[0])
