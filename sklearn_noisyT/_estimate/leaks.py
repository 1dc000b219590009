"""Leaving out the columns that give the label away, and so would vouch for every wrong one.

Such a column predicts the labels, and contradicts next to none. So does an honest column where the
labels are clean. The two are told apart by the column's kind, or else by the other columns.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._features.duplicates import hash_rows
from .._inputs.encoding import Encoding
from .._inputs.tables import Column, as_leaks, as_numbers, as_table, encode_table
from .._labels import NO_LABEL
from .._model.results import noise_rate, noise_rate_range
from .._utils.execution import no_progress
from .._utils.messages import first_few, warn_caller
from .._utils.typing import ArrayLike, BoolArray, FloatArray, IntArray
from ..exceptions import UnreliableEstimateWarning
from .inputs import Inputs
from .refined import ScoreSettings, estimate_refined
from .training_set import make_training_set

if TYPE_CHECKING:
    import pandas as pd

_SAMPLE_ROWS, _ROWS_PER_CLASS = 5000, 20
_MIN_ROWS = 20
_FEW, _NEXT_TO_NONE = 0.02, 0.002  # shares of the labels
_MAX_CHANGES = 0.25  # of those that a random order has
_CLOSE_KAPPA = 0.6  # which a copy of the labels has if about a fifth of it is random
_N_SETS = 20  # the commonest sets of tags, which are searched as classes
_TIME_NAME = re.compile(r"(?i)timestamp|epoch|created|updated|saved|modified|[_ ]at$")


class Leaks(NamedTuple):
    """Positions of a table's columns."""

    certain: Sequence[int] = ()
    possible: Sequence[int] = ()  # which agree with nearly every label, and may be honest
    rough: Sequence[int] = ()  # which agree with most labels, though the others prove some wrong
    noise_without_rough: float = 0.0

    def doubts(self, names: Sequence[object], advice: str) -> list[str]:
        """Return a warning's text for each kind that is not certain."""
        ending = f"If they were derived from the labels, they hide the wrong ones: {advice}."
        doubts = []
        if self.possible:
            named = first_few([names[index] for index in self.possible], 10)
            doubts.append(f"The columns {named} agree with nearly every label. {ending}")
        if self.rough:
            named = first_few([names[index] for index in self.rough], 10)
            doubts.append(
                f"Without the columns {named}, at least {self.noise_without_rough:.0%} of the "
                f"labels look wrong. {ending}"
            )
        return doubts

    def as_possible(self) -> "Leaks":
        """For where the certain ones have to stay."""
        return self._replace(certain=(), possible=[*self.certain, *self.possible])


class _Column(NamedTuple):
    position: int
    values: FloatArray  # of the sample's rows; a category's are its codes
    tells_time: bool  # whether it may record when a row was labelled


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
    import pandas as pd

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


def _certain_leaks(suspects: list[_Column], labels: IntArray) -> list[int]:
    """Return the times that separate classes, and the columns that together encode the label."""
    import pandas as pd

    times = [
        c.position for c in suspects if c.tells_time and _share_isolated(c, labels, _NEXT_TO_NONE)
    ]
    found = {c.position: _value_by_class(c, labels, _NEXT_TO_NONE) for c in suspects}
    codes = {position: values for position, values in found.items() if values is not None}
    n_told_apart = (
        len(pd.DataFrame(codes).iloc[np.unique(labels)].drop_duplicates()) if codes else 0
    )
    is_copy = n_told_apart >= 0.9 * len(np.unique(labels))
    return list(dict.fromkeys([*times, *(codes if is_copy else ())]))


def _other_one_hot_columns(
    table: "pd.DataFrame", columns: dict[int, Column], rows: IntArray, labels: IntArray
) -> list[int]:
    """If two classes are one column of a one-hot encoding, return the encoding's other columns.

    Each of them alone says little. But exactly one of them is set wherever the label is not.
    """
    if labels.max() != 1:
        return []
    marks = {}
    for position, described in columns.items():
        values = as_numbers(table.iloc[rows, position], described)
        if described["kind"] == "number" and np.isin(values, (0, 1)).all():
            marks[position] = values == 1

    def covering(is_class: BoolArray) -> list[int]:
        found = [p for p, is_set in marks.items() if is_set[~is_class].mean() <= _NEXT_TO_NONE]
        n_set = sum((marks[position].astype(int) for position in found), np.zeros(len(labels)))
        is_exact = np.mean(n_set[is_class] != 1) <= _NEXT_TO_NONE
        return [position for position in found if is_exact and marks[position].any()]

    first, second = covering(labels == 0), covering(labels == 1)
    # Columns that cover both classes encode a category of their own, which may be honest.
    return [] if first and second else first + second


class _Trials:
    """Fits to a sample of the rows, each without some of the columns."""

    def __init__(self, sample: "pd.DataFrame", columns: list[Column], labels: IntArray) -> None:
        self.sample, self.columns = sample, columns
        self.classes, self.labels = np.unique(labels, return_inverse=True)
        self.without = cache(self._without)

    def _without(self, *positions: int) -> tuple[float, float]:
        """Return the estimate, and the least noise that the other columns show."""
        X = encode_table(self.sample, as_leaks(self.columns, positions))
        if not X.shape[1]:
            return 0, 0
        rng, size = np.random.default_rng(0), len(X)
        with no_progress():
            data = make_training_set(
                Inputs(X, X, None, []), self.labels, len(self.classes), rng, reference_size=size
            )
            estimate = estimate_refined(data.rows, data.order, ScoreSettings(), rng, size)
        state = estimate.first_state(self.classes, data.rows)
        return noise_rate(state), noise_rate_range(state)[0]

    def hide_noise(self, tested: list[int], leaks: list[int]) -> bool:
        """Whether the other columns prove more noise than is found with these. No leak is used."""
        least = self.without(*leaks, *tested)[1] if tested else 0
        return least > _FEW and least > self.without(*leaks)[0] + _FEW

    def may_hide_noise(self, tested: list[int], leaks: list[int]) -> bool:
        return self.without(*leaks, *tested)[0] > self.without(*leaks)[0] + _FEW


def _screen(
    table: "pd.DataFrame", columns: dict[int, Column], rows: IntArray, labels: IntArray
) -> tuple[list[_Column], list[int]]:
    """Return the columns that agree with nearly every label, and those that agree with most."""
    suspects, close = [], []
    for position, described in columns.items():
        cells = table.iloc[:, position]
        column = _Column(position, as_numbers(cells.iloc[rows], described), tells_time=False)
        if _is_suspect(column, labels):
            tells_time = (
                described["kind"] == "date"
                or bool(_TIME_NAME.search(str(cells.name)))
                or (
                    described["kind"] == "number"
                    and _follows_the_rows(as_numbers(cells, described))
                )
            )
            suspects.append(column._replace(tells_time=tells_time))
        elif _is_close(column, labels):
            close.append(position)
    return suspects, close


def find_leaks(
    table: "pd.DataFrame",
    columns: list[Column],
    labels: IntArray,
    positions: Sequence[int] | None = None,
) -> Leaks:
    """Search the columns at ``positions``, or all. ``labels`` are (n,) codes or (n, L) cells."""
    if labels.ndim == 2:
        return _find_tag_leaks(table, columns, labels, positions)
    labeled = np.flatnonzero(labels != NO_LABEL)
    size = max(_SAMPLE_ROWS, _ROWS_PER_CLASS * (labels.max() + 1))
    rows = np.random.default_rng(0).permutation(labeled)[:size]
    labels = labels[rows]
    if len(rows) < _MIN_ROWS or not np.ptp(labels):
        return Leaks()
    positions = range(len(columns)) if positions is None else positions
    searched = {index: columns[index] for index in positions if columns[index]["kind"] != "ignored"}
    suspects, close = _screen(table, searched, rows, labels)
    one_hot = _other_one_hot_columns(table, searched, rows, labels)
    close = [position for position in close if position not in one_hot]
    if not suspects and not close:
        return Leaks(one_hot)
    trials = _Trials(table.iloc[rows], columns, labels)

    leaks, possible = list(dict.fromkeys([*_certain_leaks(suspects, labels), *one_hot])), []
    suspects = [column for column in suspects if column.position not in leaks]
    tested = [column.position for column in suspects]
    decisive = [c.position for c in suspects if _share_isolated(c, labels, _FEW) > 0.9]
    # A close column may be all that shows the noise, or may itself hide it.
    if tested and (trials.hide_noise(tested, leaks) or trials.hide_noise(tested + close, leaks)):
        leaks += tested
    elif decisive and trials.may_hide_noise(tested, leaks):
        possible = decisive
    if trials.hide_noise(close, leaks):
        return Leaks(leaks, possible, close, trials.without(*leaks, *close)[1])
    return Leaks(leaks, possible)


def _find_tag_leaks(
    table: "pd.DataFrame", columns: list[Column], cells: IntArray, positions: Sequence[int] | None
) -> Leaks:
    """The commonest sets of tags are searched as classes.

    Besides, a column that the given tags decide, such as their number or the first of them, would
    vouch for some of their errors, even if it tells few sets apart.
    """
    _, firsts, sets, sizes = np.unique(
        hash_rows(cells), return_index=True, return_inverse=True, return_counts=True
    )
    commonest = np.argsort(-sizes, kind="stable")[: min(_N_SETS, (sizes >= _MIN_ROWS).sum())]
    codes = np.full(len(sizes), NO_LABEL)
    codes[commonest] = np.arange(len(commonest))
    is_labeled = (cells != NO_LABEL).any(axis=1)
    leaks = find_leaks(table, columns, np.where(is_labeled, codes[sets], NO_LABEL), positions)

    is_repeat = (firsts[sets] != np.arange(len(sets))) & (cells != NO_LABEL).all(axis=1)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(is_repeat))[:_SAMPLE_ROWS]

    def is_decided(index: int) -> bool:
        own, first = (
            np.nan_to_num(as_numbers(table.iloc[some, index], columns[index]), nan=np.inf)
            for some in (rows, firsts[sets[rows]])
        )
        n_differing_by_chance = np.count_nonzero(own != np.roll(first, 1))
        return bool(n_differing_by_chance >= _MIN_ROWS and np.mean(own != first) <= _NEXT_TO_NONE)

    searched = range(len(columns)) if positions is None else positions
    decided = [i for i in searched if columns[i]["kind"] != "ignored" and is_decided(i)]
    certain = sorted({*leaks.certain, *decided})
    return leaks._replace(certain=certain, possible=sorted({*leaks.possible} - {*certain}))


def without_leaks(X: ArrayLike, encoding: Encoding, labels: IntArray) -> Encoding:
    """Return an encoding without the columns of a DataFrame that give the label away, and warn."""
    table, columns = as_table(X), encoding["columns"]
    if table is None or columns is None:
        return encoding
    leaks, names = find_leaks(table, columns, labels), table.columns.tolist()
    if len(leaks.certain) == sum(column["kind"] != "ignored" for column in columns):
        leaks = leaks.as_possible()
    for doubt in leaks.doubts(names, "drop them from X"):
        warn_caller(doubt, UnreliableEstimateWarning)
    if not leaks.certain:
        return encoding
    warn_caller(
        f"The columns {first_few([names[index] for index in leaks.certain], 10)} of X give the "
        "label away, so the noise was estimated without them. Keep them from any model too."
    )
    return encoding | {"columns": as_leaks(columns, leaks.certain)}
