"""Transition matrices that arrive as columns of X, from an earlier step of a Pipeline."""

import numpy as np

from .._utils.algebra import normalize_rows
from .._utils.arrays import is_dataset, to_dense, to_host
from .._utils.blocks import row_blocks
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, BoolArray, FloatArray, Matrix, RowFunction

_USE_PASSTHROUGH = (
    "X holds nothing but transition matrices, so there are no features to learn from. Give the "
    "transition estimator before this step passthrough=True, and this one transition='precomputed'."
)


def _as_matrices(columns: Matrix, n_classes: int) -> FloatArray:
    return np.array(to_dense(to_host(columns)), dtype=float).reshape(-1, n_classes, n_classes)


def _are_stochastic(matrices: FloatArray) -> BoolArray:
    is_distribution = (matrices >= 0).all(axis=2) & (abs(matrices.sum(axis=2) - 1) < 0.02)
    return is_distribution.all(axis=1)


def refuse_bare_matrices(X: ArrayLike, column_names: np.ndarray | None, n_classes: int) -> None:
    """Notice a transition estimator's output, but not features that happen to sum to 1."""
    if X is None or is_dataset(X) or X.shape[1:] != (n_classes**2,):
        return
    if column_names is not None and all(name.startswith("T[") for name in column_names):
        raise ValueError(_USE_PASSTHROUGH)
    matrices = _as_matrices(X[:20], n_classes)
    mean = matrices.mean(axis=0)
    is_dominant = (np.diagonal(mean) >= mean.max(axis=1)).all()
    is_steady = len(matrices) > 1 and (matrices.std(axis=0) < 0.2).all()
    has_fractions = (matrices % 1 > 0).any()
    if _are_stochastic(matrices).all() and is_dominant and is_steady and has_fractions:
        raise ValueError(_USE_PASSTHROUGH)


def split_precomputed(X: ArrayLike, n_classes: int) -> tuple[Matrix, RowFunction]:
    """Return the features, and a function from rows to the matrices in X's last columns."""
    n_columns = n_classes**2
    is_array = X is not None and not is_dataset(X)
    if is_array and X.shape[1:] == (n_columns,):
        raise ValueError(_USE_PASSTHROUGH)
    advice = (
        f"transition='precomputed' reads a {n_classes} x {n_classes} matrix from each row's last "
        f"{n_columns} columns, as a transition estimator with passthrough=True writes it, but "
    )
    if not is_array or X.ndim != 2 or X.shape[1] < n_columns:
        raise ValueError(advice + "X is not a table of numbers that wide.")
    columns = X[:, -n_columns:]
    for block in row_blocks(X.shape[0], n_columns):
        bad = np.flatnonzero(~_are_stochastic(_as_matrices(columns[block], n_classes)))
        if len(bad):
            raise ValueError(advice + f"rows {first_few(bad + block.start)} have none there.")
    return X[:, :-n_columns], lambda rows: normalize_rows(_as_matrices(columns[rows], n_classes))
