"""Validation of the classifier's X, which may be a torch Dataset."""

from sklearn.base import BaseEstimator

from .._utils.arrays import is_dataset
from .._utils.typing import ArrayLike
from .._utils.validation.features import check_features


def check_array_or_dataset(X: ArrayLike, estimator: BaseEstimator, *, reset: bool) -> ArrayLike:
    """Record the features' number and names on the estimator (``reset``), or compare them."""
    if not is_dataset(X):
        return check_features(X, estimator, reset=reset, nd=True, keep_device=True)
    from torch.utils.data import IterableDataset

    if not hasattr(X, "__len__") or isinstance(X, IterableDataset) or not len(X):
        raise ValueError("A Dataset must have a length above 0, and items that can be indexed.")
    return X


def dataset_labels(dataset: ArrayLike) -> ArrayLike:
    """Return the second element of each item."""
    first = dataset[0]
    if not isinstance(first, tuple | list) or len(first) < 2:
        raise ValueError("Pass y, or a Dataset whose items are (input, label).")
    return [dataset[index][1] for index in range(len(dataset))]
