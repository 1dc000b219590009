"""Scores of a confusion matrix C, with their gradients.

Its K rows are the true classes. It may have one more column, for predictions that are no class.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._utils.typing import FloatArray

_STEP = 1e-8  # of a finite difference, as a share of all rows
_TOLERANCE = 1e-2  # relative, within which two finite differences agree

Score = Callable[[FloatArray], float]


class Metric(NamedTuple):
    score: Score
    # Up to a constant in each column, as the number of rows with each prediction is known.
    gradient: Callable[[FloatArray], FloatArray]


def _accuracy(C: FloatArray) -> float:
    return np.trace(C) / C.sum()


def _sizes(C: FloatArray) -> FloatArray:
    """Return each class's true plus predicted rows."""
    return C.sum(axis=1) + C.sum(axis=0)[: len(C)]


def _macro_f1(C: FloatArray) -> float:
    """The mean over the classes of ``2 hits / size``."""
    sizes = _sizes(C)
    return float(np.mean(2 * np.diag(C)[sizes > 0] / sizes[sizes > 0]))


def _macro_f1_gradient(C: FloatArray) -> FloatArray:
    sizes = np.maximum(_sizes(C), 1e-9)[:, None]
    return 2 * (np.eye(*C.shape) / sizes - np.diag(C)[:, None] / sizes**2) / len(C)


ACCURACY = Metric(_accuracy, lambda C: np.eye(*C.shape) / C.sum())
MACRO_F1 = Metric(_macro_f1, _macro_f1_gradient)


def by_finite_differences(score: Score) -> Metric:
    return Metric(score, partial(_gradient, score))


def _gradient(score: Score, C: FloatArray) -> FloatArray:
    """Return it for the classes that are predicted, from about 3 K evaluations, or else from K².

    Most scores read only the diagonal of C and its sums. Off the diagonal, their gradient is a term
    for the row plus one for the column. A step in a random direction shows whether that is so.
    """
    base, step, columns = score(C), _STEP * C.sum(), np.flatnonzero(C.any(axis=0)).tolist()
    gradient, classes = np.zeros_like(C), range(len(C))

    def slope(row: int, column: int) -> float:
        moved = C.copy()
        moved[row, column] += step
        return (score(moved) - base) / step

    if len(columns) > 3:
        first, second, third = columns[:3]
        by_row = np.array([slope(row, first) for row in classes])
        by_column = np.array([slope(second, column) for column in columns]) - by_row[second]
        # These two were read on the diagonal.
        by_row[first] = slope(first, third) - by_column[2]
        by_column[1] = slope(third, second) - by_row[third]
        gradient[:, columns] = by_row[:, None] + by_column
        gradient[columns, columns] = [slope(column, column) for column in columns]

        ahead, behind = np.random.default_rng(0).random((2, *C.shape)) * C.any(axis=0) * step
        terms = gradient * (ahead - behind)
        error = score(C + ahead) - score(C + behind) - terms.sum()
        if abs(error) <= _TOLERANCE * np.linalg.norm(terms):
            return gradient
    gradient[:, columns] = [[slope(row, column) for column in columns] for row in classes]
    return gradient
