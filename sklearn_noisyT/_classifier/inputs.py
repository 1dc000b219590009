"""Validation of the classifier's X, which may be a table, raw text or a torch Dataset."""

import sys
from dataclasses import dataclass, replace
from typing import Self

from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from .._transition.base import BaseTransitionEstimator
from .._transition.inputs import is_model
from .._utils.arrays import count_rows, is_dataset
from .._utils.typing import ArrayLike, RowFunction
from .._utils.validation.encoding import PLAIN_ARRAY, Encoding, encode, fit_encoding, is_plain
from .adapter import unfrozen
from .precomputed import split_precomputed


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
            is_model(inner.class_model) or not is_plain(self.encoding)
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
