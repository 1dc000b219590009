"""Leaving out the columns that give the label away, and so would vouch for every wrong one.

Such a column predicts the labels, and contradicts next to none. So does an honest column where the
labels are clean. The two are told apart by the column's kind, or else by the other columns.
"""

import re
import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._labels import NO_LABEL
from .._transition.hoc import HOCTransitionEstimator
from .._utils.messages import first_few
from .._utils.typing import BoolArray, FloatArray, IntArray
from .categories import Categories
from .dataset import Dataset, Request

_SAMPLE_ROWS, _ROWS_PER_CLASS = 5000, 20
_MIN_ROWS = 20
_FEW, _NEXT_TO_NONE = 0.02, 0.002  # shares of the labels
_MAX_CHANGES = 0.25  # of those that a random order has
_CLOSE_KAPPA = 0.6  # which a copy of the labels has if about a fifth of it is random
_TIME_NAME = re.compile(r"(?i)timestamp|epoch|created|updated|saved|modified|[_ ]at$")
_ADVICE = (
    "If they were derived from the labels, they hide the wrong ones: name them with "
    "--ignore-column."
)


class _Column(NamedTuple):
    name: str
    values: FloatArray  # of the sample's rows; a category's are its codes
    tells_time: bool  # whether it may record when a row was labelled


def _as_numbers(column: pd.Series) -> FloatArray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return np.where(column.isna(), np.nan, column.cat.codes)
    if column.dtype.kind == "M":
        return (column - column.min()).dt.total_seconds().to_numpy()
    return column.to_numpy()


def _follows_the_rows(values: FloatArray) -> bool:
    steps = np.sign(np.diff(values[~np.isnan(values)]))
    n_steps = np.count_nonzero(steps)
    return bool(n_steps >= _MIN_ROWS and abs(steps.sum()) > 0.9 * n_steps)


def _readings(values: FloatArray, labels: IntArray) -> list[tuple[FloatArray, IntArray]]:
    """A missing cell may be a gap in a leak, or be the leak, as a date of cancellation is."""
    is_known = ~np.isnan(values)
    readings = [(np.nan_to_num(values, nan=np.inf), labels)]
    if len(values) / 2 < is_known.sum() < len(values):
        readings.append((values[is_known], labels[is_known]))
    return readings


def _value_by_class(column: _Column, labels: IntArray, tolerance: float) -> FloatArray | None:
    """Return the (K,) values of a column that is a function of the label, or None."""
    n_classes = labels.max() + 1
    for values, known in _readings(column.values, labels):
        if len(np.unique(values)) <= 2 * n_classes + 2:
            usual = pd.Series(values).groupby(known).quantile(0.5, interpolation="lower")
            by_class = usual.reindex(range(n_classes)).to_numpy()
            if usual.nunique() > 1 and np.mean(by_class[known] != values) <= tolerance:
                return by_class
    return None


def _isolated_classes(column: _Column, labels: IntArray, tolerance: float) -> BoolArray:
    """Mark the classes whose labels form runs when sorted by the column, with no odd one out."""
    n_classes = labels.max() + 1
    is_isolated = np.zeros(n_classes, dtype=bool)

    def count(*classes: IntArray) -> IntArray:
        return np.bincount(np.concatenate(classes), minlength=n_classes)

    for values, known in _readings(column.values, labels):
        ordered, sizes = known[np.argsort(values, kind="stable")], count(known)
        before, own, after = ordered[:-2], ordered[1:-1], ordered[2:]
        changes, is_odd = own != after, (before == after) & (own != after)
        n_changes, n_odd = count(own[changes], after[changes]), count(own[is_odd], after[is_odd])
        by_chance = 2 * sizes * (1 - sizes / len(known))
        is_isolated |= (n_changes < _MAX_CHANGES * by_chance) & (n_odd <= tolerance * sizes)
    return is_isolated


def _share_isolated(column: _Column, labels: IntArray, tolerance: float) -> float:
    return float(_isolated_classes(column, labels, tolerance)[labels].mean())


def _is_suspect(column: _Column, labels: IntArray) -> bool:
    """A few rows of a rare class may lie together by chance."""
    return (
        _share_isolated(column, labels, _FEW) * len(labels) >= _MIN_ROWS / 2
        or _value_by_class(column, labels, _FEW) is not None
    )


def _is_close(column: _Column, labels: IntArray) -> bool:
    """Whether rows that are adjacent in the column mostly share their label, by Cohen's kappa."""
    ordered = labels[np.argsort(column.values, kind="stable")]
    by_chance = np.sum((np.bincount(labels) / len(labels)) ** 2)
    return np.mean(ordered[1:] == ordered[:-1]) - by_chance > _CLOSE_KAPPA * (1 - by_chance)


def _certain_leaks(suspects: list[_Column], labels: IntArray) -> list[str]:
    """Return the times that separate classes, and the columns that together encode the label."""
    times = [c.name for c in suspects if c.tells_time and _share_isolated(c, labels, _NEXT_TO_NONE)]
    found = {column.name: _value_by_class(column, labels, _NEXT_TO_NONE) for column in suspects}
    codes = {name: values for name, values in found.items() if values is not None}
    n_told_apart = (
        len(pd.DataFrame(codes).iloc[np.unique(labels)].drop_duplicates()) if codes else 0
    )
    is_copy = n_told_apart >= 0.9 * len(np.unique(labels))
    return list(dict.fromkeys([*times, *(codes if is_copy else ())]))


class _Trials:
    """Fits to a sample of the rows, each without some of the columns."""

    def __init__(self, sample: pd.DataFrame, labels: IntArray, request: Request) -> None:
        self.sample, self.labels, self.request = sample, labels, request
        self.without = cache(self._without)

    def _without(self, *names: str) -> tuple[float, float]:
        """Return the estimate, and the least noise that the other columns show."""
        if len(names) == self.sample.shape[1]:
            return 0, 0
        estimator = HOCTransitionEstimator(
            device=self.request.device, random_state=self.request.seed
        )
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(self.sample.drop(columns=list(names)), self.labels)
        return estimator.noise_rate_, estimator.noise_rate_range_[0]

    def hide_noise(self, names: list[str], leaks: list[str]) -> bool:
        """Whether the other columns prove more noise than is found with these. No leak is used."""
        least = self.without(*leaks, *names)[1] if names else 0
        return least > _FEW and least > self.without(*leaks)[0] + _FEW

    def may_hide_noise(self, names: list[str], leaks: list[str]) -> bool:
        return self.without(*leaks, *names)[0] > self.without(*leaks)[0] + _FEW


def _screen(data: Dataset, rows: IntArray, labels: IntArray) -> tuple[list[_Column], list[str]]:
    """Return the columns that agree with nearly every label, and those that agree with most."""
    frame, suspects, close = data.features, [], []
    for name in filter(frame.columns.__contains__, data.feature_names):
        values = _as_numbers(frame[name])
        if _is_suspect(column := _Column(name, values[rows], tells_time=False), labels):
            is_named = frame[name].dtype.kind == "M" or bool(_TIME_NAME.search(name))
            suspects.append(column._replace(tells_time=is_named or _follows_the_rows(values)))
        elif _is_close(column, labels):
            close.append(name)
    return suspects, close


def leave_out_leaks(data: Dataset, classes: Categories, request: Request, notes: list[str]) -> None:
    """Change the features of ``data``, if they are a table's. Chosen ones only get a warning."""
    labeled = np.flatnonzero(classes.codes != NO_LABEL)
    is_ours = isinstance(data.features, pd.DataFrame) and not request.has_class_model
    if not is_ours or len(labeled) < _MIN_ROWS:
        return
    size = max(_SAMPLE_ROWS, _ROWS_PER_CLASS * len(classes.names))
    rows = np.random.default_rng(request.seed).permutation(labeled)[:size]
    labels = classes.codes[rows]
    suspects, close = _screen(data, rows, labels)
    trials = _Trials(data.features.iloc[rows], labels, request)

    leaks = _certain_leaks(suspects, labels)
    suspects = [column for column in suspects if column.name not in leaks]
    names = [column.name for column in suspects]
    decisive = [c.name for c in suspects if _share_isolated(c, labels, _FEW) > 0.9]
    # A close column may be all that shows the noise, or may itself hide it.
    if names and (trials.hide_noise(names, leaks) or trials.hide_noise(names + close, leaks)):
        leaks += names
    elif decisive and trials.may_hide_noise(names, leaks):
        data.doubts.append(_may_leak(decisive))
    if trials.hide_noise(close, leaks):
        data.doubts.append(
            f"Without the columns {first_few(close, 10)}, at least "
            f"{trials.without(*leaks, *close)[1]:.0%} of the labels look wrong. {_ADVICE}"
        )
    if leaks and request.feature_column:
        data.doubts.append(_may_leak(leaks))
    elif leaks:
        _leave_out(data, leaks, request, notes)


def _may_leak(names: list[str]) -> str:
    return f"The columns {first_few(names, 10)} agree with nearly every label. {_ADVICE}"


def _leave_out(data: Dataset, leaks: list[str], request: Request, notes: list[str]) -> None:
    note = f"Not used as features, as they give the label away: {first_few(leaks, 10)}."
    if len(leaks) == data.features.shape[1]:
        raise ValueError(
            f"{request.input} has no features. {note} To audit a column of text or of images, "
            "name it with --text-column or --image-column."
        )
    notes.append(note)
    data.features = data.features.drop(columns=leaks)
    data.feature_names = [name for name in data.feature_names if name not in leaks]
