"""The classifier's X: a table, raw text or a Dataset, and matrices that come as its columns."""

import sys
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from .._estimate.inputs import is_model
from .._inputs.encoding import PLAIN_ARRAY, Encoding, encode, fit_encoding, is_plain
from .._transition.base import BaseTransitionEstimator
from .._utils.algebra import normalize_rows
from .._utils.arrays import count_rows, is_dataset, to_dense, to_host
from .._utils.blocks import row_blocks
from .._utils.messages import first_few
from .._utils.typing import ArrayLike, BoolArray, FloatArray, Matrix, RowFunction
from .adapter import unfrozen

_USE_PASSTHROUGH = (
    "X holds nothing but transition matrices, so there are no features to learn from. Give the "
    "transition estimator before this step passthrough=True, and this one transition='precomputed'."
)


@dataclass(frozen=True)
class ClassifierInput:
    """X in the forms that a backbone or a transition estimator may read. One at least is there."""

    encoding: Encoding
    features: ArrayLike  # finite numbers or a Dataset; None if only the user's model can read X
    given: ArrayLike = None  # X as the user gave it, if it is a DataFrame or there are no features

    def __len__(self) -> int:
        return count_rows(self.given if self.features is None else self.features)

    def for_backbone(self, reads_given: bool) -> ArrayLike:
        return self.given if reads_given and self.given is not None else self.features

    def for_estimator(self, estimator: BaseEstimator) -> ArrayLike:
        """Ours encode a table themselves, and pass it on to their ``class_model``."""
        inner = unfrozen(estimator)
        reads_given = isinstance(inner, BaseTransitionEstimator) and (
            is_model(inner.class_model)
            or not is_plain(self.encoding)
            # One that was fitted to an array would warn of the columns' names.
            or not inner.__sklearn_is_fitted__()
            or inner._input_model["encoding"]["columns"] is not None
        )
        return self.for_backbone(reads_given or self.features is None)

    def split_precomputed(self, n_classes: int) -> tuple[Self, RowFunction]:
        """Take the matrices out of the last columns."""
        features, matrices = split_precomputed(self.features, n_classes)
        given = self.given
        if given is not None:
            given = _safe_indexing(given, list(range(given.shape[1] - n_classes**2)), axis=1)
        return replace(self, features=features, given=given), matrices


def read_training_input(X: ArrayLike, estimator: BaseEstimator, has_model: bool) -> ClassifierInput:
    """Record the columns' number and names on the estimator. See ``fit_encoding``."""
    if is_dataset(X):
        return ClassifierInput(PLAIN_ARRAY, _check_dataset(X))
    encoding, features = fit_encoding(X, estimator, has_model=has_model, nd=True, keep_device=True)
    return _with_given(X, encoding, features)


def read_new_input(X: ArrayLike, estimator: BaseEstimator, encoding: Encoding) -> ClassifierInput:
    if is_dataset(X):
        return ClassifierInput(PLAIN_ARRAY, _check_dataset(X))
    return _with_given(X, encoding, encode(X, estimator, encoding, nd=True, keep_device=True))


def _with_given(X: ArrayLike, encoding: Encoding, features: ArrayLike) -> ClassifierInput:
    keeps_given = features is None or hasattr(X, "columns")
    return ClassifierInput(encoding, features, X if keeps_given else None)


def _check_dataset(X: ArrayLike) -> ArrayLike:
    from torch.utils.data import IterableDataset

    if not hasattr(X, "__len__") or isinstance(X, IterableDataset) or not len(X):
        raise ValueError("A Dataset must have a length above 0, and items that can be indexed.")
    return X


def refuse_loader(X: ArrayLike) -> None:
    if isinstance(X, getattr(sys.modules.get("torch.utils.data"), "DataLoader", ())):
        raise ValueError(
            "X is a DataLoader, but the classifier draws its own batches. Pass loader.dataset as "
            "X, and give the loader's batch_size and collate_fn to the classifier."
        )


def read_labels(X: ArrayLike, y: ArrayLike) -> tuple[ArrayLike, int | None]:
    """Return y, or else a Dataset's labels and their position, if its items are tuples."""
    if y is not None or not is_dataset(X):
        return y, None
    from .._training.items import label_place  # which loads torch

    place = label_place(X[0])
    return [X[row][place] for row in range(len(X))], place if isinstance(place, int) else None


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
